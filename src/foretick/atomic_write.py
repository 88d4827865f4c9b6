"""Atomic file writes: after a crash or a full disk, a file is either unchanged or complete."""

import os
from pathlib import Path
from uuid import uuid4


def write_atomically(path: Path, content: bytes, *, fsync: bool = True) -> None:
    """Without `fsync`, that holds if the process crashes, but not if the operating system does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.{uuid4().hex[:8]}.part")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            if fsync:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
