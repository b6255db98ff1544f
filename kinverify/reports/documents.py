"""Tables with notes and plots, as text, Markdown, LaTeX and CSV. In each, a user's names stay plain text."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from kinverify.data.cells import table_bytes
from kinverify.outputs import OutputDirectory

LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "[": "{[}", "]": "{]}", "*": "{*}"},
}


@dataclass(frozen=True)
class Sheet:
    """One table as it is shown. Every cell is text."""

    title: str
    cells: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    plots: dict[str, Figure] = field(default_factory=dict)  # by file name, without its ending

    @property
    def rows(self) -> list[list[str]]:
        rows = [self.cells.columns, *self.cells.fillna("").to_numpy()]
        return [[" ".join(str(cell).split()) for cell in row] for row in rows]


def aligned_lines(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]).rstrip() for row in rows
    ]


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(LATEX))


def _paragraphs(parts: Iterable[str]) -> str:
    return "\n\n".join(parts) + "\n"


@dataclass
class Document:
    """Sheets to read, and under `data` the same figures as unrounded fractions, by the name of their CSV file."""

    sheets: list[Sheet] = field(default_factory=list)
    data: dict[str, pd.DataFrame] = field(default_factory=dict)

    def extend(self, other: "Document", **labels: str) -> None:
        """Add another's sheets, and its data with `labels` as further columns."""
        self.sheets += other.sheets
        for name, rows in other.data.items():
            labelled = rows.assign(**labels)[[*labels, *rows.columns]]
            self.data[name] = pd.concat([self.data.get(name), labelled], ignore_index=True)

    def text(self) -> str:
        def parts(sheet: Sheet) -> list[str]:
            return [
                sheet.title,
                "\n".join(aligned_lines(sheet.rows)),
                *(["\n".join(sheet.notes)] if sheet.notes else []),
            ]

        return _paragraphs(part for sheet in self.sheets for part in parts(sheet))

    def markdown(self) -> str:
        parts = []
        for sheet in self.sheets:
            header, *rows = (list(map(_markdown, row)) for row in sheet.rows)
            lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
            parts += [f"## {_markdown(sheet.title)}", "\n".join(f"| {' | '.join(line)} |" for line in lines)]
            parts += [*map(_markdown, sheet.notes), *(f"![{name}]({name}.png)" for name in sheet.plots)]
        return _paragraphs(parts)

    def latex(self) -> str:
        parts = [r"% Needs \usepackage{adjustbox,booktabs}"]
        for sheet in self.sheets:
            header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in sheet.rows)
            lines = [
                r"\begin{table*}\centering",
                rf"\caption{{{_latex(sheet.title)}}}",
                r"\begin{adjustbox}{max width=\textwidth}",
                rf"\begin{{tabular}}{{l{'r' * (sheet.cells.shape[1] - 1)}}}",
                *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
                r"\end{tabular}\end{adjustbox}",
                rf"\par\smallskip\raggedright\footnotesize {_latex(' '.join(sheet.notes))}",
                r"\end{table*}",
            ]
            parts.append("\n".join(lines))
        return _paragraphs(parts)

    def files(self) -> dict[str, bytes]:
        contents = {f"{name}.csv": table_bytes(rows) for name, rows in self.data.items()}
        for name, figure in (plot for sheet in self.sheets for plot in sheet.plots.items()):
            for ending in ("png", "pdf"):
                figure.savefig(buffer := io.BytesIO(), format=ending, dpi=150)
                contents[f"{name}.{ending}"] = buffer.getvalue()
        texts = {"table.tex": self.latex(), "table.md": self.markdown()}
        return contents | {name: text.encode(errors="backslashreplace") for name, text in texts.items()}

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        OutputDirectory(Path(folder).expanduser(), "comparison", overwrite).write_files(self.files())
