"""Writes a command's files to the output directory without destroying the user's files."""

import csv
import hashlib
import json
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from foretick.atomic_write import write_atomically
from foretick.errors import ConfigError, StoreError, require_value
from foretick.tracking.schema import (
    DESK_FORECAST_KEYS,
    DESK_OUTPUT_COLUMNS,
    FORECAST_KEYS,
    OUTPUT_COLUMNS,
    RANKING_OUTPUT_COLUMNS,
)

type ResultKind = Literal["run", "diagnosis", "comparison", "summary", "simulation"]
_MANIFEST_NAME = ".foretick-files.json"
"""For each `ResultKind`, the name and digest of every file that its last result wrote."""
_PRICE_FILE_NAMES = {"run": "data.parquet", "diagnosis": "prices.csv"}
_OUTPUT_SUFFIXES = {"forecast": (".csv", ".json"), "monitor": (".csv",)}
_MAX_FORECAST_BYTES = 50_000_000
"""A forecast has one row per name and step, so a larger file is not one, and is not parsed."""


def resolve_output_file(path: str | os.PathLike[str], command: Literal["forecast", "monitor"]) -> Path:
    """Expand `--output`. Raise ConfigError if it exists and is neither empty nor an earlier output of `command`."""
    file, suffixes = Path(path).expanduser(), _OUTPUT_SUFFIXES[command]
    if file.suffix.lower() not in suffixes or file.is_dir():
        raise ConfigError(f"--output {path} must be a file whose name ends in {' or '.join(suffixes)}.")
    if file.exists() and not (file.is_file() and _is_replaceable_output(file, command)):
        raise ConfigError(
            f"--output {path} exists and is not an earlier output of `foretick {command}`, so it is not replaced. "
            "Choose another file, or delete that one."
        )
    return file


def _is_replaceable_output(file: Path, command: str) -> bool:
    """The content decides, because 0.1.0 kept no record of its outputs. A file with added data does not match."""
    try:
        if (size := file.stat().st_size) == 0:
            return True
        if command == "forecast" and size > _MAX_FORECAST_BYTES:
            return False
        with file.open(encoding="utf-8-sig", newline="") as lines:
            if file.suffix.lower() == ".json":
                record = json.load(lines)
                keys = {key.partition(":")[0] for key in FORECAST_KEYS}
                key_sets = keys, keys - {"risk"}, set(DESK_FORECAST_KEYS)  # 0.1.0 wrote no risk
                return isinstance(record, dict) and set(record) in key_sets
            rows = filter(None, csv.reader(lines))
            columns = next(rows, [])
            if command == "forecast" and columns in (OUTPUT_COLUMNS["risk"], DESK_OUTPUT_COLUMNS["risk"]):
                records = [dict(zip(columns, row, strict=True)) for row in rows]
                # A level repeats for a name only in several forecasts that a user has concatenated.
                return len({(record.get("name"), record["level"]) for record in records}) == len(records)
            if columns not in (OUTPUT_COLUMNS[command], DESK_OUTPUT_COLUMNS[command], RANKING_OUTPUT_COLUMNS[command]):
                return False
            row_counts, origins = Counter[str](), dict[str, str]()
            for row in rows:
                cells = dict(zip(columns, row, strict=True))
                row_counts[name := cells.get("name", "")] += 1
                # A name's steps count from 1, and a ranked list has one origin. Neither holds for several forecasts
                # that a user has concatenated.
                step, origin = cells.get("step"), cells.get("origin", "")
                is_one_forecast = step == str(row_counts[name]) if step else origins.setdefault(name, origin) == origin
                if command == "forecast" and not is_one_forecast:
                    return False
            return True
    except OSError, ValueError, RecursionError, csv.Error:
        return False


def write_file(path: Path, content: bytes) -> None:
    with _translate_os_errors(path.parent):
        write_atomically(path, content)


def validate_output_directory(path: str | os.PathLike[str], key: str) -> Path:
    """Check, before any work starts, that `path` is writable or can be created. Nothing is created yet."""
    directory = Path(path).expanduser()
    ancestor = next(parent for parent in (directory.absolute(), *directory.absolute().parents) if parent.exists())
    require_value(ancestor.is_dir() and os.access(ancestor, os.W_OK), key, path, "a writable directory")
    return directory


def write_results(directory: Path, kind: ResultKind, files: Mapping[str, bytes]) -> None:
    """Replace the last result of this `kind` in `directory`, so that none of its files is mistaken for a current one.

    A file that is not in the manifest, or was edited since, is never deleted. It is renamed if its name is needed.
    The files can be produced again from the store, so none waits for an fsync, which a sweep would do for every symbol.
    """
    with _translate_os_errors(directory):
        manifest = _read_manifest(directory)
        old_digests, digests = manifest.get(kind, {}), {name: _compute_digest(data) for name, data in files.items()}
        for name, content in files.items():
            _back_up_user_file(directory / name, replaceable_digests={digests[name], old_digests.get(name)})
            write_atomically(directory / name, content, fsync=False)
        for name in old_digests.keys() - files.keys():
            _remove_stale_file(directory, name, old_digests[name])
        write_atomically(directory / _MANIFEST_NAME, json.dumps(manifest | {kind: digests}).encode(), fsync=False)


def check_prices_not_overwritten(directory: Path, kind: ResultKind, source: str | None) -> None:
    """Raise if a result's price file would replace one that the user wrote, or the input file `source`.

    Renaming it would not be enough, because a saved model may read that path again.
    """
    path = directory / _PRICE_FILE_NAMES[kind]
    if path.is_file():
        is_generated = _read_manifest(directory).get(kind, {}).get(path.name) == _compute_digest(path.read_bytes())
        if not is_generated or (source and Path(source).expanduser().resolve() == path.resolve()):
            raise ConfigError(
                f"output_dir={directory} would replace {path}, which holds your prices. Choose another directory."
            )


def encode_directory_name(text: str) -> str:
    """A path component that is unique to `text`. Characters that a file system forbids are percent-encoded."""
    return re.sub(r'[<>:"/\\|?*%\x00-\x1f]|^\.|[. ]$', lambda match: f"%{ord(match[0]):02X}", text)


def _read_manifest(directory: Path) -> dict[str, dict[str, str]]:
    try:
        return dict(json.loads((directory / _MANIFEST_NAME).read_bytes()))
    except OSError, ValueError, TypeError:
        return {}


def _back_up_user_file(path: Path, replaceable_digests: set[str | None]) -> None:
    if path.is_file() and (digest := _compute_digest(path.read_bytes())) not in replaceable_digests:
        backup = path.replace(path.with_stem(f"{path.stem}.kept-{digest[:6]}"))
        logging.getLogger("foretick").warning("Note: your file %s was renamed to %s.", path, backup.name)


def _remove_stale_file(directory: Path, name: str, digest: str) -> None:
    path = directory / name
    is_inside = path.resolve().is_relative_to(directory.resolve())
    if is_inside and path.is_file() and _compute_digest(path.read_bytes()) == digest:
        path.unlink()
        with suppress(OSError):  # the parent directory is not empty
            path.parent.rmdir()


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@contextmanager
def _translate_os_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"Cannot write to {directory}: {error.strerror}.") from None
