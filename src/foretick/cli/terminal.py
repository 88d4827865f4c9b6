"""Terminal output. Text is never interpreted as Rich markup, because it may come from a user's file."""

import io
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.console import Console

from foretick.formatting import strip_control_characters

if TYPE_CHECKING:
    from foretick.reporting.console import OutputBlock


def escape_unencodable_output() -> None:
    """Print a character that stdout's encoding lacks as an escape sequence, as Python does on stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def print_line(text: str = "", style: str = "none") -> None:
    """Print `text` in a Rich `style`. Red marks an error, and goes to stderr."""
    _make_console(stderr=style == "red").print(strip_control_characters(text), style=style, soft_wrap=True)


def print_error(text: str) -> None:
    print_line(text, "red")


def print_blocks(blocks: Iterable[OutputBlock]) -> None:
    from foretick.reporting.console import TextLine, render_table_text
    from foretick.reporting.table_formats import FormattedTable

    for block in blocks:
        if isinstance(block, TextLine):
            print_line(block.text, block.style)
        elif isinstance(block, FormattedTable):
            console = _make_console()
            print(render_table_text(block, console), file=console.file)


def _make_console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)
