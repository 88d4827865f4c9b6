"""Text formatting shared by messages, tables and reports."""

import re
from collections.abc import Iterable


def format_count(count: int, noun: str) -> str:
    """As in "1 bar" and "1,200 bars". The plural of `noun` must be regular."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_names(names: Iterable[str], max_count: int = 12) -> str:
    """A comma-separated list of up to `max_count` non-empty names, each truncated to 40 characters."""
    labels = [name[:40] for name in names if name]
    return ", ".join(labels[:max_count]) + (f" and {len(labels) - max_count} more" if len(labels) > max_count else "")


def strip_control_characters(text: str) -> str:
    """Replace control characters with U+FFFD, so that text from a file cannot send escape sequences to a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def format_horizon(horizon: int, is_fixed_origin: bool) -> str:
    return "from a fixed origin" if is_fixed_origin else f"{format_count(horizon, 'bar')} ahead"
