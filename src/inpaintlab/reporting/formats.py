"""Tables as Markdown and LaTeX. Every cell is escaped, so names stay text."""

import re
from collections.abc import Callable, Iterator, Sequence

from inpaintlab.reporting.tables import Table

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}


def _markdown_text(text: str) -> str:
    # An underscore inside a word is no emphasis.
    escaped = re.sub(r"[\\`*|\[\]~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _latex_text(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(LATEX))


def _cells(table: Table, escape: Callable[[str], str], bold: str) -> Iterator[list[str]]:
    for y, row in enumerate(table.rows):
        yield [(bold if (y, x) in table.best else "%s") % escape(cell) for x, cell in enumerate(row)]


def markdown(tables: Sequence[Table]) -> str:
    lines = []
    for table in tables:
        rows = [
            list(map(_markdown_text, table.header)),
            ["---"] * len(table.header),
            *_cells(table, _markdown_text, "**%s**"),
        ]
        lines += [f"## {_markdown_text(table.title)}", "", _markdown_text(table.note), ""]
        lines += [*(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join(lines)


def latex(tables: Sequence[Table]) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    for table in tables:
        lines += [
            r"\begin{table*}\centering",
            rf"\caption{{{_latex_text(table.title)}. {_latex_text(table.note)}}}",
            rf"\begin{{tabular}}{{ll{'r' * (len(table.header) - 2)}}}\toprule",
            " & ".join(map(_latex_text, table.header)) + r" \\ \midrule",
            *(" & ".join(row) + r" \\" for row in _cells(table, _latex_text, r"\textbf{%s}")),
            r"\bottomrule\end{tabular}\end{table*}",
            "",
        ]
    return "\n".join(lines)
