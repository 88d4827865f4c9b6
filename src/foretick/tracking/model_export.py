"""The files of a registered version, as an MLflow model that does not depend on its store."""

import tempfile
from pathlib import Path

import yaml

from foretick.tracking.damage import make_damage_error
from foretick.tracking.registry import RegisteredVersion
from foretick.tracking.saved_models import get_model_location, verify_model
from foretick.tracking.store import Store

_VERSION_FILE = "registered_model_meta"
"""MLflow writes this file, with the same keys, when it downloads a registered version."""


def read_version_files(store: Store, name: str, version: RegisteredVersion) -> dict[str, bytes]:
    """Return the content of each file by its relative path. Raise DamagedItemError unless the model is intact."""
    from mlflow.artifacts import download_artifacts

    verify_model(store, version.model_id)
    location, tracking_uri = get_model_location(store, version.model_id), store.workspace.tracking_uri
    with tempfile.TemporaryDirectory(prefix="foretick-") as destination:
        root = Path(download_artifacts(location, dst_path=destination, tracking_uri=tracking_uri))
        files = {
            path.relative_to(root).as_posix(): path.read_bytes()
            for path in sorted(root.rglob("*"))
            # Loading a model in the workspace leaves bytecode there, which contains its absolute path.
            if path.is_file() and path.parent.name != "__pycache__"
        }
    if not files.get("MLmodel"):
        advice = "Restore it from a backup, or promote a run."
        raise make_damage_error(f"Version {version.number} of {name}", "its MLmodel is missing or empty", advice)
    metadata = {"model_name": name, "model_version": str(version.number)}
    return files | {_VERSION_FILE: yaml.safe_dump(metadata).encode()}
