"""The `history` command: list the changes of a registered model's champion."""

from typing import Any

import pandas as pd

from foretick.tracking.registry import Move, RegisteredVersion, Registry
from foretick.tracking.schema import VersionTag
from foretick.tracking.store import open_store


def history(name: str) -> pd.DataFrame:
    """Return one row per change of champion, oldest first. `time` is in UTC, and `forced` is the `--reason` text.

    If the champion's alias or version was deleted in MLflow, the last row has no `version`.
    """
    with open_store(create=False, allow_read_only=True) as store:
        registry = Registry(store, name)
        if not (moves := registry.list_moves()):
            raise registry.make_no_champion_error()
        versions = registry.list_versions()
        table = pd.DataFrame([_make_row(move, versions.get(move.version)) for move in moves])
        if registry.find_champion() is None:
            deletion = pd.DataFrame({"action": ["outside"], "replaced": [moves[-1].version]})
            table = pd.concat([table, deletion], ignore_index=True).astype({"version": "Int64"})
    return table.astype({"replaced": "Int64"})


def _make_row(move: Move, version: RegisteredVersion | None) -> dict[str, Any]:
    """`version` is None if it was deleted. Tags can be deleted in MLflow too."""
    tags = version.tags if version else {}
    return {
        "time": move.time,
        "action": move.action,
        "version": move.version,
        "replaced": move.replaced,
        "model": "not a foretick model" if version and version.is_foreign else tags.get(VersionTag.MODEL),
        "fitted_at": tags.get(VersionTag.FITTED_AT),
        "verdict": "not gated" if version and not version.is_gated else tags.get(VersionTag.VERDICT),
        "run_id": (version and version.run_id) or None,
        "forced": move.forced,
    }
