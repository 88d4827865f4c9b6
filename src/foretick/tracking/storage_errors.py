"""The errors that MLflow, SQLAlchemy, SQLite and the file system raise, and their messages for the user."""

import errno
import re
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from foretick.credentials import mask_url
from foretick.errors import StoreError
from foretick.tracking.damage import is_sqlite_corruption
from foretick.tracking.urls import describe_error
from foretick.tracking.workspace import Workspace


@contextmanager
def suppress_storage_errors() -> Iterator[None]:
    """For an optional write, whose failure must not fail a command."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, (StoreError, *list_storage_errors())):
            raise


def list_storage_errors() -> tuple[type[Exception], ...]:
    """Call it after the error was raised. A library that has not been imported by then cannot have raised it."""
    names = {"mlflow.exceptions": "MlflowException", "sqlalchemy.exc": "SQLAlchemyError"}
    library_errors = [getattr(sys.modules[module], name) for module, name in names.items() if module in sys.modules]
    return sqlite3.Error, OSError, *library_errors


def describe_storage_error(error: Exception, workspace: Workspace) -> str:
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or re.search(
        "disk is full|No space left|disk I/O error", str(error)
    ):
        return (
            f"The disk is full or failing, so nothing more can be written to {workspace.root}. Earlier runs are "
            "intact. Free some space and run the command again."
        )
    if not workspace.external_uri and is_sqlite_corruption(error):
        return (
            f"{workspace.database} is damaged: {describe_error(error, '')}. Restore it from a backup, or move it "
            "elsewhere to start with no runs."
        )
    location = mask_url(workspace.external_uri) if workspace.external_uri else workspace.root
    if re.search("Max retries exceeded|ConnectionError", str(error)):
        return f"The MLflow server at {location} does not answer. Start it, or unset MLFLOW_TRACKING_URI."
    return f"The store at {location} failed: {describe_error(error, workspace.external_uri or '')}"
