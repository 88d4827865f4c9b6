"""Artifacts in a local directory."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from foretick.tracking.schema import ModelFile


def convert_uri_to_path(artifact_uri: str) -> Path:
    """`artifact_uri` is a percent-encoded `file:` URI or a plain path."""
    return Path.from_uri(artifact_uri) if artifact_uri.startswith("file:") else Path(artifact_uri)


def write_files(directory: Path, files: Mapping[str, bytes], code_bundle_paths: dict[bytes, Path]) -> None:
    """`files` is keyed by relative path.

    A model's code bundle is many times the size of a trial's state, so it becomes a hard link to its earlier copy in
    `code_bundle_paths`, which this function updates.
    """
    for parent in sorted({name.rpartition("/")[0] for name in files}):
        (directory / parent).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = directory / name
        if path.name == ModelFile.CODE:
            path.unlink(missing_ok=True)  # overwriting it would change every link
            # There may be no earlier copy, no support for hard links, or too many links to that copy.
            with suppress(KeyError, OSError):
                path.hardlink_to(code_bundle_paths[content])
                continue
            code_bundle_paths[content] = path
        path.write_bytes(content)
