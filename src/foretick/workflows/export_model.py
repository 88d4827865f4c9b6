"""The `models export` command: write a champion to a directory, as a plain MLflow model."""

import os
import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from foretick.errors import ConfigError, StoreError
from foretick.reporting.console import Displayable, OutputBlock, TextLine
from foretick.tracking.model_export import read_version_files
from foretick.tracking.registry import Registry
from foretick.tracking.store import open_store


@dataclass(frozen=True)
class ExportedModel(Displayable):
    """`directory` is absolute. `fitted_at` is the date of the last bar in the fit."""

    name: str
    version: int
    model: str
    symbol: str
    fitted_at: str
    directory: Path

    def render_blocks(self) -> list[OutputBlock]:
        fit = f"{self.model} on {self.symbol}, fitted on the bars to {self.fitted_at}"
        return [
            TextLine(f"Exported {self.name} version {self.version} ({fit}) to {self.directory}.", "bold"),
            TextLine(f"Next: foretick forecast {shlex.quote(str(self.directory))} --data FILE"),
        ]


def export_model(name: str, directory: str | os.PathLike[str]) -> ExportedModel:
    """Copy the champion of `name` to `directory`, which must be absent or empty."""
    if not isinstance(directory, str | os.PathLike):
        raise ConfigError(f"directory must be a path, not a {type(directory).__name__}.")
    destination = Path(directory).expanduser().absolute()
    with open_store(create=False, allow_read_only=True) as store:
        champion = Registry(store, name).require_champion()
        result = ExportedModel(
            name, champion.number, champion.model_name, champion.scope.symbol, champion.fitted_at, destination
        )
        files = read_version_files(store, name, champion)
    try:
        if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
            raise ConfigError(
                f"directory={directory} exists and is not an empty directory, so nothing was exported. Choose a new "
                "or empty directory."
            )
        _write_new_files(destination, files)
    except OSError as error:
        raise StoreError(f"Cannot write to {directory}: {error.strerror}. Choose another directory.") from None
    return result


def _write_new_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """No existing file is replaced. On an error or an interruption, each new file and directory is removed."""
    with ExitStack() as cleanup:
        for name, content in files.items():
            for parent in reversed((directory / name).parents):
                if not parent.exists():
                    parent.mkdir()
                    cleanup.callback(parent.rmdir)
            with (directory / name).open("xb") as file:
                cleanup.callback((directory / name).unlink)
                file.write(content)
        cleanup.pop_all()
