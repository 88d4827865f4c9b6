"""`UniverseLog`, which condenses what happened to thousands of symbols into one message for each cause."""

import re
from collections import defaultdict
from collections.abc import Iterable

from foretick.data.bars import Dates, format_date
from foretick.data.validation import format_examples
from foretick.formatting import format_count, format_names


class UniverseLog:
    """`failures` maps each dropped symbol to the reason."""

    def __init__(self) -> None:
        self.failures: dict[str, str] = {}
        self._rows: dict[tuple[str, bool], list[tuple[str, Dates]]] = defaultdict(list)
        self._notes: dict[str, dict[str, str]] = defaultdict(dict)

    def add_rows(self, template: str, symbol: str, dates: Dates, *, is_caution: bool = False) -> None:
        """Count the rows of `symbol` on `dates`. `template` has the fields `{rows}` and `{examples}`."""
        if len(dates):
            self._rows[template, is_caution].append((symbol, dates))

    def add_notes(self, symbol: str, notes: Iterable[str]) -> None:
        """Group `notes` with those of other symbols that differ only in their numbers and quoted text."""
        for note in notes:
            self._notes[re.sub(r"\(.*\)|'.*'|[\d,.:%-]+|s\b", "", note)].setdefault(symbol, note)

    def list_cautions(self) -> list[str]:
        """The messages on what can make a result wrong."""
        if not self.failures:
            return self._describe_rows(is_caution=True)
        count, names = format_count(len(self.failures), "symbol"), format_names(self.failures)
        return [f"Dropped {count} ({names}). {self.describe_first_failure()}", *self._describe_rows(is_caution=True)]

    def list_notes(self) -> list[str]:
        """The other messages."""
        messages = []
        for notes in self._notes.values():
            symbol, note = next(iter(notes.items()))
            others = f" (and {format_count(len(notes) - 1, 'other symbol')})" if len(notes) > 1 else ""
            messages.append(f"{symbol}{others}: {note}" if symbol else note)
        return messages + self._describe_rows(is_caution=False)

    def describe_first_failure(self) -> str:
        return "{}: {}".format(*next(iter(self.failures.items())))

    def _describe_rows(self, is_caution: bool) -> list[str]:
        messages = []
        for (template, level), entries in self._rows.items():
            if level == is_caution:
                rows = format_count(sum(len(dates) for _, dates in entries), "bar")
                examples = format_examples([f"{symbol} on {format_date(dates[0])}" for symbol, dates in entries])
                symbols = format_count(len(entries), "symbol")
                messages.append(template.format(rows=f"{rows} of {symbols}", examples=examples))
        return messages
