"""The figures of reports, comparisons and experiments. None shows a face from the data."""

import io
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kinverify.data.dataset import relations_of
from kinverify.data.drawing import LIGHTING, TRAITS, draw_face
from kinverify.evaluation.metrics import mean_roc
from kinverify.features.patches import FACE_SIZE

MAX_PANELS = 12
COLUMNS = 4


def _text(name: str) -> str:
    """A user's name for something, which matplotlib must not read as mathematics."""
    return name.replace("$", r"\$")


def _data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"


def _panels(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    columns, rows = min(count, COLUMNS), -(-count // COLUMNS)
    figure = Figure((width * columns + 0.6, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _by_relation(scores: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return [(_text(str(name)), rows) for name, rows in scores.groupby(relations_of(scores), sort=False)][:MAX_PANELS]


def roc_curves(scores: pd.DataFrame) -> str:
    figure, (axes,) = _panels(1, 4.2, 4.2)
    curves = {name: curve for name, rows in _by_relation(scores) if (curve := mean_roc(rows))}
    lines = [axes.plot(*curve)[0] for curve in curves.values()]
    lines += axes.plot([0, 1], [0, 1], color="gray", linestyle=":")
    axes.legend(lines, [*curves, "chance"], loc="lower right")
    _label_roc(axes)
    return _data_url(figure)


def _label_roc(axes: Axes) -> None:
    axes.set(xlabel="Non-kin accepted", ylabel="Kin accepted", xlim=(0, 1), ylim=(0, 1.005), aspect="equal")
    axes.grid(alpha=0.25)


def _line_style(number: int) -> dict[str, Any]:
    return {"color": colormaps["tab10"](number % 10), "linestyle": ("-", "--", "-.", ":")[number // 10 % 4]}


def _with_legend(figure: Figure, lines: Mapping[str, Any]) -> Figure:
    """To the right of the panels, which keep their width."""
    names = [f" {_text(name[-60:])}" for name in lines]  # a leading underscore would hide an entry
    figure.set_figwidth(figure.get_figwidth() + 0.7 + 0.07 * max(map(len, names)))
    figure.set_figheight(max(figure.get_figheight(), 0.2 * len(names) + 0.3))
    figure.legend(lines.values(), names, loc="outside right upper", fontsize="small")
    return figure


def roc_overlay(scores: Mapping[str, Sequence[pd.DataFrame]]) -> Figure:
    """A panel for each relation, with each method's mean curve over its folds and its seeds' tables."""
    relations = [name for name, _ in _by_relation(next(iter(scores.values()))[0])]
    (figure, panels), lines = _panels(len(relations), 3.8, 4.0), {}
    for number, (name, seeds) in enumerate(scores.items()):
        for axes, parts in zip(panels, zip(*map(_by_relation, seeds), strict=True), strict=True):
            if curves := [curve for _, rows in parts if (curve := mean_roc(rows))]:
                lines[name] = axes.plot(*np.mean(curves, axis=0), linewidth=1.2, **_line_style(number))[0]
    for axes, relation in zip(panels, relations, strict=True):
        axes.plot([0, 1], [0, 1], color="0.8", linewidth=0.8)
        axes.set_title(relation)
        _label_roc(axes)
    return _with_legend(figure, lines)


def sweep_lines(figures: pd.DataFrame, setting: str) -> Figure:
    """`accuracy` and its `standard_error` by `value`, as a line for each `variant` in a panel for each `relation`."""
    relations, lines = list(figures.groupby("relation", sort=False))[:MAX_PANELS], {}
    figure, panels = _panels(len(relations), 3.8, 3.2)
    numbers = pd.to_numeric(figures["value"], errors="coerce")
    for axes, (relation, rows) in zip(panels, relations, strict=True):
        for number, (name, line) in enumerate(rows.groupby("variant", sort=False)):
            across = numbers[line.index] if numbers.notna().all() else line["value"].map(_text)
            heights, errors = 100 * line["accuracy"], 100 * line["standard_error"].fillna(0)
            lines[name] = axes.errorbar(across, heights, errors, marker="o", capsize=3, **_line_style(number))
        axes.set(title=_text(relation), xlabel=_text(setting), ylabel="Accuracy, percent")
        if numbers.notna().all() and numbers.max() >= 50 * numbers.min() > 0:
            axes.set_xscale("log")
        axes.grid(alpha=0.25)
    return _with_legend(figure, lines)


def prior_lines(priors: pd.DataFrame) -> Figure:
    """Each column's prior on the father, by the round in the index."""
    figure, (axes,) = _panels(1, 4.2, 3.2)
    lines = {name: axes.plot(priors.index, column, marker="o")[0] for name, column in priors.items()}
    axes.axhline(0.5, color="0.8", linewidth=0.8, zorder=0)
    axes.set(xlabel="Round", ylabel="Prior on the father", xticks=priors.index)
    return _with_legend(figure, lines)


def score_histograms(scores: pd.DataFrame) -> str:
    relations = _by_relation(scores)
    figure, panels = _panels(len(relations), 3.8 if len(relations) < 3 else 2.4, 2.6)
    for axes, (name, rows) in zip(panels, relations, strict=True):
        edges = np.histogram_bin_edges(rows["score"], 24)
        for label, kind, colour in ((0, "non-kin", "tab:gray"), (1, "kin", "tab:blue")):
            counts, _ = np.histogram(rows["score"][rows["label"] == label], edges)
            axes.stairs(counts, edges, fill=True, alpha=0.6, color=colour, label=kind)
        axes.set(title=name, xlabel="Score")
    panels[0].set_ylabel("Samples")
    panels[0].legend(fontsize="small")
    return _data_url(figure)


def reliability_figure(cases: Mapping[str, Mapping[str, Any]]) -> Figure | None:
    """A panel for each case that has probabilities. A dot's area shows its share of the samples."""
    calibrated = {name: figures["reliability"] for name, figures in cases.items() if figures["reliability"]}
    if not calibrated:
        return None
    figure, panels = _panels(len(calibrated), 2.6, 2.9)
    for axes, (name, bins) in zip(panels, calibrated.items(), strict=True):
        axes.plot([0, 1], [0, 1], color="gray", linestyle=":")
        axes.scatter(bins["stated"], bins["observed"], 4 + 400 * np.divide(bins["samples"], sum(bins["samples"])))
        axes.set(xlabel="Stated probability", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), aspect="equal")
        axes.set_title(name, fontsize="medium")
        axes.grid(alpha=0.25)
    panels[0].set_ylabel("Share that is kin")
    return figure


def reliability_diagram(cases: Mapping[str, Mapping[str, Any]]) -> str | None:
    figure = reliability_figure(cases)
    return None if figure is None else _data_url(figure)


def patch_maps(patches: dict[str, Sequence[Sequence[float]]]) -> str | None:
    """A panel for each relation and patch size, with a dot at each patch's centre on a drawn face."""
    tables = [(name, np.array(boxes)) for name, boxes in patches.items() if len(boxes)]
    maps = [(name, size, table[table[:, 2] == size]) for name, table in tables for size in np.unique(table[:, 2])]
    if not maps:
        return None
    figure, panels = _panels(min(len(maps), MAX_PANELS), 2.3, 2.6)
    face = draw_face(np.zeros(TRAITS), np.zeros(LIGHTING), False, np.random.default_rng(0)).convert("L")
    for axes, (name, size, table) in zip(panels, maps, strict=False):
        axes.imshow(face, cmap="gray", alpha=0.45, extent=(0, FACE_SIZE, FACE_SIZE, 0))
        dots = axes.scatter(
            table[:, 0],
            table[:, 1],
            c=table[:, 3],
            s=12 + 150 * table[:, 3],
            cmap="Blues",
            vmin=0,
            vmax=1,
            edgecolors="0.3",
            linewidths=0.5,
        )
        axes.set_title(f"{_text(name)}, {size:.0f}-pixel patches", fontsize="medium")
        axes.set_axis_off()
    figure.colorbar(dots, ax=panels, shrink=0.7)
    return _data_url(figure)
