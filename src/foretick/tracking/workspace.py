"""The `mlruns/` directory: discovery, crash-safe initialization, paths and locks."""

import json
import logging
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock

from foretick.atomic_write import write_atomically
from foretick.errors import StoreError
from foretick.tracking.database import (
    build_sqlite_uri,
    check_external_database,
    get_database_copy_path,
    prepare_database,
    refresh_database_copy,
)
from foretick.tracking.schema import WorkspacePath
from foretick.tracking.urls import is_database_url, normalize_url

FORMAT = 1
"""The version of the workspace's layout, which its marker file stores."""
_GITIGNORE = f"""\
/.gitignore
/{WorkspacePath.MARKER}
/{WorkspacePath.DATABASE}*
/{WorkspacePath.ARTIFACTS}
/{WorkspacePath.STUDIES}
/{WorkspacePath.CACHE}
/ledger*
/{WorkspacePath.LOCKS}
"""


@dataclass(frozen=True)
class Workspace:
    """`root` is the `mlruns/` directory. Its parent is the project directory."""

    root: Path

    @classmethod
    def find_nearest(cls) -> Workspace:
        """Return the nearest workspace at or above the working directory, or else an uninitialized one in it.

        A workspace above the working directory must belong to the current user. Nothing is written.
        """
        working_directory = Path.cwd()
        for directory in (working_directory, *working_directory.parents):
            marker = directory / WorkspacePath.ROOT / WorkspacePath.MARKER
            if os.access(marker, os.R_OK) and (directory == working_directory or _is_owned_by_current_user(marker)):
                if (version := _read_format(marker) or FORMAT) > FORMAT:
                    raise StoreError(
                        f"{marker.parent} has format {version}, and this foretick reads up to {FORMAT}. Upgrade it."
                    )
                return cls(marker.parent)
        return cls(working_directory / WorkspacePath.ROOT)

    @property
    def database(self) -> Path:
        return self.root / WorkspacePath.DATABASE

    @cached_property
    def unwritable_path(self) -> Path | None:
        """The first path that every writing command needs and this user cannot write, or None."""
        locks = self.root / WorkspacePath.LOCKS
        entries = (self.database, locks, locks / "workspace.lock", self.root / WorkspacePath.ARTIFACTS)
        return _find_unwritable_path((self.root, *entries) if self.root.exists() else (self.root.parent,))

    @property
    def unwritable_ledger_path(self) -> Path | None:
        """The first path that writing to the ledger needs and this user cannot write, or None."""
        return self.unwritable_path or _find_unwritable_path((self.root / WorkspacePath.LEDGER,))

    @property
    def is_read_only(self) -> bool:
        return self.unwritable_path is not None

    @property
    def cache_directory(self) -> Path:
        """The directory of cached downloads."""
        return self.root / WorkspacePath.CACHE

    @property
    def artifact_root(self) -> str:
        return (self.root / WorkspacePath.ARTIFACTS).as_uri()

    @property
    def external_uri(self) -> str | None:
        """MLFLOW_TRACKING_URI, if it names a tracking server or a database other than the workspace's."""
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        # mlflow.set_tracking_uri also sets the variable, often to the workspace's database.
        if uri and uri.startswith("sqlite:///"):
            return None if Path(unquote(uri.removeprefix("sqlite:///"))).resolve() == self.database.resolve() else uri
        return uri or None

    @property
    def active_database(self) -> Path:
        """The file that this process opens: `database`, or its temporary copy if the workspace is read-only."""
        return get_database_copy_path(self.database) if self.is_read_only else self.database

    @property
    def tracking_uri(self) -> str:
        if self.external_uri:
            return normalize_url(self.external_uri, "MLFLOW_TRACKING_URI")
        return build_sqlite_uri(self.active_database)

    @property
    def has_runs(self) -> bool:
        return bool(self.external_uri) or self.database.exists()

    def make_portable_path(self, path: str) -> str:
        """Return `path` as runs store it: relative to the project directory if inside it, so the project can move."""
        file, project_directory = Path(path).expanduser().resolve(), self.root.parent.resolve()
        return (file.relative_to(project_directory) if file.is_relative_to(project_directory) else file).as_posix()

    def resolve_path(self, path: str) -> Path:
        """The inverse of `make_portable_path`."""
        return (self.root.parent / path).resolve()

    def ensure_directory(self, name: str) -> Path:
        (self.root / name).mkdir(exist_ok=True)
        return self.root / name

    def make_lock(self, name: str) -> FileLock:
        """Return an inter-process lock, which the operating system releases when its holder exits."""
        return FileLock(self.ensure_directory(WorkspacePath.LOCKS) / f"{name}.lock")

    def initialize_storage(self) -> None:
        """Create the missing files and upgrade the database. Concurrent calls and SIGKILL at any point are safe.

        A read-only workspace is not modified.
        """
        marker = self.root / WorkspacePath.MARKER
        if self.database.exists() and not marker.exists():
            raise StoreError(
                f"{self.database} was not made by foretick, so foretick does not modify it. Work in another directory "
                f"or, if {marker} was deleted, create it again as an empty file."
            )
        if marker.exists() and _read_format(marker) is None:
            logging.getLogger("foretick").warning("Note: %s was empty or corrupt. Assuming format %s.", marker, FORMAT)
        if not self.is_read_only:
            self.root.mkdir(exist_ok=True)
            with self.make_lock("workspace"):
                self._write_missing_files(marker)
                if not self.external_uri:
                    prepare_database(self.database, self.artifact_root)
        elif not self.external_uri:
            refresh_database_copy(self.database, self.artifact_root)
        if self.external_uri and is_database_url(self.external_uri):
            check_external_database(self.tracking_uri)

    def _write_missing_files(self, marker: Path) -> None:
        if not (self.root / ".gitignore").exists():
            write_atomically(self.root / ".gitignore", _GITIGNORE.encode())
        if not marker.exists() and (nested := sorted(self.root.parent.glob(f"*/{WorkspacePath.ROOT}/{marker.name}"))):
            logging.getLogger("foretick").warning(
                "Note: created the new workspace %s. It does not include the runs in %s.", self.root, nested[0].parent
            )
        if not marker.exists() or _read_format(marker) is None:
            write_atomically(marker, json.dumps({"format": FORMAT}).encode())


def _find_unwritable_path(paths: tuple[Path, ...]) -> Path | None:
    return next((path for path in paths if path.exists() and not os.access(path, os.W_OK)), None)


def _read_format(marker: Path) -> int | None:
    """Return None if the file is damaged. Each run and model stores its own format too, so none is misread."""
    try:
        return int(json.loads(marker.read_bytes())["format"])
    except ValueError, LookupError, TypeError:
        return None


def _is_owned_by_current_user(path: Path) -> bool:
    return not hasattr(os, "getuid") or path.stat().st_uid == os.getuid()
