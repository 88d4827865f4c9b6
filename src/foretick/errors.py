"""Errors that a user can correct. The command line prints them without a traceback."""

import traceback
from pathlib import Path

from foretick.credentials import mask_message


class ForetickError(Exception):
    """The base class. A message names the cause and the fix, and has the credentials of its URLs masked."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*(mask_message(argument) if isinstance(argument, str) else argument for argument in arguments))

    def _render_traceback_(self) -> list[str]:
        """IPython's hook: it displays these lines instead of the traceback."""
        return [f"{type(self).__name__}: {self}"]


class ConfigError(ForetickError):
    """A setting is unknown, is out of range or has no effect."""


class DataError(ForetickError):
    """The prices cannot be loaded, or fail validation."""


class FitError(ForetickError):
    """A model cannot be fitted to the bars, or returns an invalid forecast."""


class LookAheadError(ForetickError):
    """A forecast changed when the bars after its origin were removed."""


class StoreError(ForetickError):
    """The workspace or the tracking server is unusable, or does not contain the requested item."""


def format_invalid_value(key: str, value: object, expected: str) -> str:
    """The message for a setting with an invalid value. `expected` completes "must be", as in "a number above 0"."""
    return f"{key}={'null' if value is None else value} must be {expected}."


def require_value(is_valid: bool, key: str, value: object, expected: str) -> None:
    """Raise ConfigError unless `is_valid`. This is for checks that the config's schema cannot express."""
    if not is_valid:
        raise ConfigError(format_invalid_value(key, value, expected))


def describe_exception(error: Exception) -> str:
    """The message of a ForetickError. Any other exception comes from a model's code, so its source line is added."""
    if isinstance(error, ForetickError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    source = next((frame for frame in reversed(frames) if "site-packages" not in frame.filename), frames[-1])
    return f"{type(error).__name__}: {error} ({Path(source.filename).name}, line {source.lineno}: {source.line})"
