"""Serializes tables as CSV, Markdown and LaTeX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_QUOTED_CHARACTERS = re.compile(r'[,"\r\n]')
_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "²": r"\textsuperscript{2}",
    # At the start of a row, these would be read as options of the line break before them.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
_LATEX_TRANSLATION = str.maketrans(_LATEX_ESCAPES)


@dataclass(frozen=True)
class FormattedTable:
    """A table of plain-text cells. `is_numeric` has one flag per column, and numeric columns are right-aligned."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    is_numeric: Sequence[bool]
    notes: Sequence[str] = ()


def format_csv(table: pd.DataFrame) -> bytes:
    """The output of `to_csv(index=False)`, which is several times slower, with one difference.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    columns = [[_quote_cell(str(_escape_formula(name))), *_format_cells(column)] for name, column in table.items()]
    # A reader would skip an empty line, so a row with one empty cell is quoted.
    return ("\n".join([",".join(row) or '""' for row in zip(*columns, strict=True)]) + "\n").encode()


def _format_cells(column: pd.Series) -> list[str]:
    if column.dtype == np.float64:
        return _format_floats(column.to_numpy())
    if column.dtype in (object, "str"):
        column = pd.Series(list(map(_escape_formula, column)), dtype=object)  # `map` would turn 1 into 1.0
    cells: list[str] = column.astype(str).to_numpy(dtype=object, na_value="").tolist()
    return list(map(_quote_cell, cells)) if _QUOTED_CHARACTERS.search("".join(cells)) else cells


def _format_floats(values: NDArray[np.float64]) -> list[str]:
    """`repr` of each, and NaN as an empty cell. Arrow finds the same shortest digits faster."""
    cells = pa.array(values).cast(pa.string()).to_numpy(zero_copy_only=False)
    has_other_notation = (values == np.trunc(values)) | (np.abs(values) < 1e-4) | (np.abs(values) >= 1e9)
    cells[has_other_notation] = list(map(repr, values[has_other_notation].tolist()))
    cells[np.isnan(values)] = ""
    return list(cells.tolist())


def _quote_cell(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if _QUOTED_CHARACTERS.search(cell) else cell


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell


def format_markdown(table: FormattedTable) -> str:
    delimiter_row = "|" + "|".join("--:" if is_numeric else ":--" for is_numeric in table.is_numeric) + "|"
    header, *rows = (f"| {' | '.join(map(_escape_markdown, row))} |" for row in (table.header, *table.rows))
    blocks = [
        f"**{_escape_markdown(table.caption)}**",
        "\n".join([header, delimiter_row, *rows]),
        *map(_escape_markdown, table.notes),
    ]
    return "\n\n".join(blocks) + "\n"


def format_latex(table: FormattedTable) -> str:
    """A `table` environment, which requires the packages booktabs and adjustbox."""
    header, *rows = (" & ".join(map(_escape_latex, row)) + r" \\" for row in (table.header, *table.rows))
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{_escape_latex(table.caption)}}}",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{{''.join('r' if is_numeric else 'l' for is_numeric in table.is_numeric)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{adjustbox}",
        *(rf"\par\smallskip{{\footnotesize\raggedright {_escape_latex(note)}\par}}" for note in table.notes),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


@lru_cache(maxsize=4096)  # tables repeat their labels and rounded numbers
def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))


@lru_cache(maxsize=4096)
def _escape_latex(text: str) -> str:
    if re.fullmatch(r"[-+][0-9.]+(e[-+][0-9]+)?", text):
        return f"${text[0]}${text[1:]}"
    return " ".join(text.split()).translate(_LATEX_TRANSLATION)
