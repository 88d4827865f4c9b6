"""A result's display form: text lines, tables and images, rendered as text for a terminal or HTML for a notebook."""

import base64
import html
import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from foretick.formatting import strip_control_characters
from foretick.reporting.table_formats import FormattedTable

type TextStyle = Literal["none", "bold", "dim", "yellow", "red"]
_STYLE_CSS = {
    "none": "",
    "bold": "font-weight:bold",
    "dim": "opacity:.7",
    "yellow": "color:#b26a00",
    "red": "color:#c62828",
}
_MAX_UNWRAPPED_CELL_LENGTH = 24


@dataclass(frozen=True)
class TextLine:
    """Plain text, never markup. A command prints a red line to standard error."""

    text: str = ""
    style: TextStyle = "none"


@dataclass(frozen=True)
class Image:
    """Shown in a notebook, and omitted from text output."""

    png: bytes


OutputBlock = TextLine | FormattedTable | Image


class Displayable(ABC):
    """A result whose `str` is the command's output. A notebook displays the same blocks, including the images."""

    @abstractmethod
    def render_blocks(self) -> Sequence[OutputBlock]: ...

    def __str__(self) -> str:
        console = Console(file=io.StringIO(), force_terminal=False, force_jupyter=False)
        blocks = (block for block in self.render_blocks() if not isinstance(block, Image))
        return "\n".join(
            strip_control_characters(block.text) if isinstance(block, TextLine) else render_table_text(block, console)
            for block in blocks
        )

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"text/plain": str(self)}

    def _repr_html_(self) -> str:
        # These CSS classes stop MathJax from parsing the text between two dollar signs as a formula.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            + "".join(map(_render_block_html, self.render_blocks()))
            + "</div>"
        )


def make_note_lines(notes: Iterable[str]) -> list[TextLine]:
    return [TextLine(f"Note: {note}", "yellow") for note in notes]


def format_table(table: pd.DataFrame) -> FormattedTable:
    """Numbers are rounded and right-aligned, and missing values are blank."""
    cells = table.astype(object).where(table.notna(), None)
    is_numeric = [any(isinstance(value, int | float) for value in column) for _, column in cells.items()]
    return FormattedTable(
        "", list(table.columns), [list(map(_format_cell, row)) for row in cells.to_numpy()], is_numeric
    )


def render_table_text(table: FormattedTable, console: Console) -> str:
    """Long text cells wrap to the terminal's width, but no word or number is split. In a pipe, no row wraps."""
    rich_table, min_width = Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False), 0
    for is_numeric, (name, *cells) in zip(table.is_numeric, zip(table.header, *table.rows, strict=True), strict=True):
        can_wrap = any(" " in cell and len(cell) > _MAX_UNWRAPPED_CELL_LENGTH for cell in cells)
        tokens = " ".join([name, *cells]).split() if can_wrap else [name, *cells]
        width = max(map(cell_len, tokens), default=0)
        rich_table.add_column(name, justify="right" if is_numeric else "left", no_wrap=not can_wrap, min_width=width)
        min_width += width + 2
    for row in table.rows:
        rich_table.add_row(*map(strip_control_characters, row))
    console.width = max(console.width, min_width) if console.is_terminal else 10_000
    with console.capture() as captured:
        console.print(rich_table, markup=False, highlight=False, emoji=False, crop=False)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.2f}" if 1000 <= abs(value) < 1e12 else f"{value:.5g}"
    return "" if value is None else str(value)


def _render_block_html(block: OutputBlock) -> str:
    if isinstance(block, Image):
        return f'<img style="max-width:100%" src="data:image/png;base64,{base64.b64encode(block.png).decode()}">'
    if isinstance(block, TextLine):
        return f'<div style="min-height:.6em;{_STYLE_CSS[block.style]}">{html.escape(block.text)}</div>'
    alignments = ["right" if is_numeric else "left" for is_numeric in block.is_numeric]

    def render_row(tag: str, cells: Sequence[str]) -> str:
        aligned = zip(alignments, map(html.escape, cells), strict=True)
        return f"<tr>{''.join(f'<{tag} style=text-align:{align}>{text}</{tag}>' for align, text in aligned)}</tr>"

    head, body = render_row("th", block.header), "".join(render_row("td", cells) for cells in block.rows)
    return f'<table style="margin-left:0"><thead>{head}</thead><tbody>{body}</tbody></table>'
