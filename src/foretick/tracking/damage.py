"""Errors for stored items that are missing, truncated or unparsable, which callers catch to continue without them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from foretick.errors import StoreError


class DamagedItemError(StoreError):
    """`reason` is a clause that names the damaged part, such as "its forecasts.csv is empty"."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


def make_damage_error(item: str, reason: str, advice: str = "") -> DamagedItemError:
    """`item` is the subject of the message, such as "The run 54918a52"."""
    return DamagedItemError(f"{item} is damaged: {reason}. {advice}".strip(), reason)


def make_run_damage_error(run_id: str, reason: str) -> DamagedItemError:
    advice = "Restore it from a backup, or repeat the command that created it."
    return make_damage_error(f"The run {run_id[:8]}", reason, advice)


@contextmanager
def translate_parse_errors(run_id: str, part: str) -> Iterator[None]:
    """Raise DamagedItemError if the block fails on the content of `part`, which is a file, tag or study of the run."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        raise make_run_damage_error(run_id, f"its {part} is truncated or corrupt") from error


def is_sqlite_corruption(error: Exception) -> bool:
    """The message decides, because MLflow, SQLAlchemy and pandas each wrap SQLite's exception in their own."""
    return re.search("malformed|not a database|no such (table|column)|has no column", str(error)) is not None


class StoredValues(dict[str, str]):
    """The tags or params of `item`. Users can delete them, so indexing a missing key raises DamagedItemError."""

    def __init__(self, values: Mapping[str, str], item: str, value_type: str) -> None:
        super().__init__(values)
        self._item, self._value_type = item, value_type

    def __missing__(self, key: str) -> str:
        raise make_damage_error(self._item, f"its {self._value_type} {key} is missing")
