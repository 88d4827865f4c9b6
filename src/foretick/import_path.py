"""Every edit of `sys.path`, and skipping optional imports. Workers inherit the path as it is when they start.

The order is: temporary overrides, the interpreter's own entries, then users' directories from newest to oldest. The one
exception is `tracking/packaging/mlflow_loader.py`, which edits the path before foretick can be imported.
"""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_appended_entries: list[str] = []


def append_import_directories(*directories: Path) -> None:
    """Make the modules in `directories` importable for the rest of the process.

    They come after the libraries, so they shadow none, but before the directories of earlier calls, which may contain
    modules of the same names. A directory that other code put on `sys.path` keeps its position.
    """
    new_entries = [entry for entry in map(str, directories) if entry in _appended_entries or entry not in sys.path]
    _appended_entries[:] = dict.fromkeys([*new_entries, *_appended_entries])
    sys.path[:] = [*(entry for entry in sys.path if entry not in _appended_entries), *_appended_entries]


@contextmanager
def prepend_import_directory(directory: str) -> Iterator[None]:
    """Search `directory` before every other entry of `sys.path`, for the duration of the block."""
    sys.path.insert(0, directory)
    try:
        yield
    finally:
        sys.path.remove(directory)


def import_without(name: str, skipped_module: str) -> Any:
    """Import `name`, while `skipped_module` cannot be imported unless it already is.

    For a library that imports a slow optional dependency for features that foretick does not use.
    """
    modules: dict[str, Any] = sys.modules
    modules.setdefault(skipped_module, None)  # None makes an import fail
    try:
        return importlib.import_module(name)
    finally:
        if modules[skipped_module] is None:
            del modules[skipped_module]
