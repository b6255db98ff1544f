"""A result in words and in a table, shared by the terminal and the page."""

import json
import math
from typing import Any

from kinverify.errors import first_few
from kinverify.evaluation.metrics import RELATION_MEAN
from kinverify.reports.documents import aligned_lines

Summary = dict[str, Any]
METRICS = {"auc": "AUC", "eer": "EER", "tar_at_far_0.01": "TAR at 1% FAR", "tar_at_far_0.1": "TAR at 10% FAR"}
CASES = {"cross_photo": "two photographs", "same_photo": "one photograph"}
CASES_NOTE = (
    "Unless a row says so, the model was not told which faces share a photograph. Non-kin in one photograph are often "
    "spouses, who are nearer in age than parent and child: age is a confound that these figures cannot control."
)
SWEEP_NOTE = (
    "Each model took the point with the highest AUC on validation data of its own, which never includes its test "
    "samples. The best point on average was chosen on all the data, so quote the sweep's accuracy, not that point's."
)


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def with_error(accuracy: float, error: float | None) -> str:
    return percent(accuracy) + ("" if error is None or math.isnan(error) else f" ± {percent(error)}")


def title(summary: Summary) -> str:
    return f"{summary['method']} on {summary['data']}"


def results_table(summary: Summary) -> list[list[str]]:
    """A header, a row for each relation, and their mean if there are several. Figures are percentages."""
    published = summary["published"]
    rows = [
        (name, figures, published and published["relations"].get(name))
        for name, figures in summary["relations"].items()
    ]
    if len(rows) > 1:
        rows.append(
            ("all samples" if RELATION_MEAN in summary else "mean", summary, published and published["accuracy"])
        )
    table = [
        ["Relation", "Accuracy", *METRICS.values(), *([f"Published ({published['method']})"] if published else [])]
    ]
    for name, figures, theirs in rows:
        ours = [
            with_error(figures["accuracy"], figures["standard_error"]),
            *(percent(figures[metric]) for metric in METRICS),
        ]
        table.append([name, *ours, *([percent(theirs)] if published else [])])
    if len(rows) > 1 and RELATION_MEAN in summary:
        table.append(["mean of relations", percent(summary[RELATION_MEAN]), *[""] * (len(table[0]) - 2)])
    return table


def cases_table(summary: Summary) -> list[list[str]]:
    """A header and a row for each case, or nothing if the samples name no photographs. Figures are percentages."""
    rows = []
    for name, figures in named_cases(summary).items():
        interval, swapped = figures["auc_interval"], figures.get("non_kin_accepted_swapped")
        rows.append(
            [
                name,
                str(figures["samples"]),
                with_error(figures["accuracy"], figures["standard_error"]),
                percent(figures["auc"]) + (f" ({percent(interval[0])} to {percent(interval[1])})" if interval else ""),
                percent(figures["kin_accepted"]),
                percent(figures["non_kin_accepted"]) + ("" if swapped is None else f", swapped {percent(swapped)}"),
                percent(figures["reliability"] and figures["reliability"]["error"]),
            ]
        )
    header = ["Faces from", "Samples", "Accuracy", "AUC (95%)", "Kin accepted", "Non-kin accepted", "Calibration error"]
    return [header, *rows] if rows else []


def sweep_table(summary: Summary) -> list[list[str]]:
    """A header and a row for each point of the grid, the best first, or nothing if the run is no sweep."""
    points = summary["sweep"]["points"] if "sweep" in summary else []
    rows = [
        [
            str(number),
            *map(json.dumps, point["settings"].values()),
            percent(point["validation_auc"]),
            str(point["chosen"]),
        ]
        for number, point in sorted(enumerate(points, start=1), key=lambda each: -(each[1]["validation_auc"] or 0))
    ]
    return [["Point", *points[0]["settings"], "Validation AUC", "Models that chose it"], *rows] if rows else []


def named_cases(summary: Summary) -> dict[str, dict[str, Any]]:
    return {
        CASES[case] + suffix: figures
        for key, suffix in (("cases", ""), ("cases_told", ", model told so"))
        for case, figures in (summary.get(key) or {}).items()
    }


def controls_in_words(summary: Summary) -> dict[str, str]:
    colour, tuned, accepted = (
        summary["controls"][key] for key in ("colour_only", "test_threshold", "spouses_accepted")
    )
    return {
        "Colour alone": "Not measured: it needs images, and two folds."
        if colour is None
        else f"Comparing nothing but the faces' mean colour gives {percent(colour)}% on these samples. Well above 50% "
        "means that relatives share a photograph or a skin tone, so a method can score without seeing a likeness.",
        "Threshold picked on the test fold": "Not measured: no fold has both kin and non-kin."
        if tuned is None
        else f"That would give {percent(tuned)}% instead of {percent(summary['accuracy'])}%. It is fitted to the test "
        "data, and is only for comparison with papers that do the same.",
        "Spouses": "Not measured: these samples name no couples."
        if accepted is None
        else f"One spouse is accepted as the other's child {percent(accepted['spouses'])}% of the time, against "
        f"{percent(accepted['kin'])}% for a real child and {percent(accepted['strangers'])}% for a stranger. Spouses "
        "are not blood relatives: the nearer their rate is to a child's, the more the method sees the photograph.",
    }


def cautions(summary: Summary) -> list[str]:
    """Whatever a reader must know before quoting the figures."""
    consequence = "they were left out" if summary.get("left_out_of_testing") else "these are training figures"
    possible = {
        "generated": "Generated faces were used. These figures say nothing about real people.",
        "seen_in_training": f"{summary['seen_in_training']} test samples have a face or a family that the model was "
        f"trained on, so {consequence}.",
        "left_out_without_face": f"{summary.get('left_out_without_face')} samples have an image without a face, "
        "and were left out.",
        "left_out_of_training": f"Training samples that share a face or a family with the test samples were left out "
        f"({summary['left_out_of_training']} over all fits).",
        "unconverged": f"These stages stopped before they converged: {first_few(summary['unconverged'])}.",
        "uncalibrated": f"A model gave scores and no probability, since {summary.get('uncalibrated')}.",
    }
    return [sentence for key, sentence in possible.items() if summary.get(key)]


def protocol_in_words(summary: Summary) -> str:
    return f"Protocol: {summary['protocol']}; {summary['splits']}. Trained on {summary['trained_on']}."


def summary_text(summary: Summary) -> str:
    lines = aligned_lines(results_table(summary))
    controls = [f"{name}: {sentence}" for name, sentence in controls_in_words(summary).items()]
    heading = [f"{title(summary)}, in percent", protocol_in_words(summary), *cautions(summary)]
    if cases := cases_table(summary):
        lines += ["", *aligned_lines(cases), CASES_NOTE]
    if sweep := sweep_table(summary):
        lines += ["", *aligned_lines(sweep), SWEEP_NOTE]
    return "\n".join([*heading, "", *lines, "", *controls])
