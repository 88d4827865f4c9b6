"""Queries that find runs by kind and by their relation to a sweep or to a registered model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from foretick.errors import ConfigError
from foretick.tracking.registry_records import get_registry_records
from foretick.tracking.run_records import HasRunId
from foretick.tracking.schema import RunKind, Tag, VersionTag
from foretick.tracking.store import Store, StoredRun


def find_run(store: Store, reference: str | HasRunId) -> StoredRun:
    """Return the run of an id, an id prefix or a result. Unlike in `resolve_run`, a sweep gives its parent run."""
    run_id = getattr(reference, "sweep_id", None) or getattr(reference, "run_id", reference)
    if not isinstance(run_id, str):
        raise ConfigError(f"A run must be an id or the result of one run, not a {type(reference).__name__}.")
    return store.find_run_by_prefix(run_id)


def find_related_run(store: Store, run: StoredRun, tag: str) -> StoredRun | None:
    """Return the run whose id is in the `tag` of `run`, or None if the tag is missing or that run was deleted."""
    if not re.fullmatch("[0-9a-f]{32}", run_id := run.tags.get(tag, "")):
        return None
    return next(iter(store.search_runs([run.experiment_id], f"attributes.run_id = '{run_id}'")), None)


def list_runs_except_trials(store: Store, experiment_ids: Sequence[str]) -> list[StoredRun]:
    """Return the runs newest first, including those of other tools. No trial is read, as there can be thousands."""
    runs = store.search_runs(experiment_ids, f"tags.`{Tag.KIND}` != '{RunKind.TRIAL}'")
    runs += store.search_runs_without_kind(experiment_ids)
    return sorted(runs, key=lambda run: -run.start_time_ms)


def list_trials(store: Store, sweep: StoredRun) -> list[StoredRun]:
    return store.find_tagged_runs(sweep.experiment_id, {Tag.PARENT_RUN: sweep.id, Tag.KIND: RunKind.TRIAL})


def list_sweep_members(store: Store, sweep: StoredRun) -> list[StoredRun]:
    """Return the trials of `sweep`, its current and earlier winners, and the trials that were scored for promotion."""
    return list_trials(store, sweep) + store.find_tagged_runs(sweep.experiment_id, {Tag.SWEEP_RUN: sweep.id})


@dataclass(frozen=True)
class VersionReferences:
    """`ids` has the ids of the runs and the logged model that a version of the registered model `name` refers to."""

    name: str
    version: int
    is_champion: bool
    ids: frozenset[str]


def list_version_references(store: Store) -> list[VersionReferences]:
    """Cover every version in the registry, whichever tool registered it. Champions come first."""
    records, references = get_registry_records(store), []
    champions = {(model.name, model.champion_number) for model in records.list_models()}
    for version in records.list_all_versions():
        ids = {version.run_id, version.tags.get(VersionTag.FIT_RUN), version.tags.get(VersionTag.MODEL_ID)}
        ids |= set(re.findall(r"(?:m-)?[0-9a-f]{32}", version.source or ""))  # a models:/ or runs:/ URI, or a path
        key = version.name, version.number
        references.append(VersionReferences(*key, key in champions, frozenset(filter(None, ids))))
    return sorted(references, key=lambda item: (not item.is_champion, item.name, item.version))
