"""Versions that were registered with MLflow's UI or API, and so lack the tags that `promote` sets."""

import re
from contextlib import suppress

from foretick.serving.champion_comparison import get_validation_end
from foretick.tracking.damage import DamagedItemError
from foretick.tracking.registry_records import VersionRecord, get_registry_records
from foretick.tracking.run_records import read_snapshot
from foretick.tracking.saved_models import read_fit_description
from foretick.tracking.schema import Artifact, RunKind, Tag, VersionTag
from foretick.tracking.store import Store


def describe_external_version(store: Store, version: VersionRecord) -> tuple[str, dict[str, str]]:
    """Return the id of the run that fitted the version's model, and the `VersionTag`s that the two determine.

    There are no tags if it is not a foretick model. None of the model's code is imported.
    """
    run_id = version.run_id or ""
    try:
        if not (model_id := _find_model_id(store, version)):
            return run_id, {}
        run_spec, fitted_at = read_fit_description(store, model_id)
    except DamagedItemError:
        return run_id, {}
    if logged_model := get_registry_records(store).find_logged_model(model_id):
        run_id = logged_model.source_run_id or run_id  # a winner's model can also be registered from its sweep's page
    tags = {
        VersionTag.SYMBOL: run_spec.symbol,
        VersionTag.INTERVAL: run_spec.interval,
        VersionTag.TARGET: run_spec.target.name,
        VersionTag.HORIZON: str(run_spec.spans.horizon),
        VersionTag.MODEL: run_spec.model_name,
        VersionTag.MODEL_ID: model_id,
        VersionTag.FITTED_AT: fitted_at,
    }
    with suppress(DamagedItemError):
        if run := store.find_run(run_id):
            tags[VersionTag.FIT_RUN] = run.tags[Tag.PARENT_RUN] if run.kind == RunKind.TRIAL else run.id
            if store.find_run(tags[VersionTag.FIT_RUN]):
                table = read_snapshot(store, tags[VersionTag.FIT_RUN])
                tags[VersionTag.VALIDATION_END] = get_validation_end(run_spec, table)
    return run_id, tags


def _find_model_id(store: Store, version: VersionRecord) -> str | None:
    """The logged model behind a `models:/` URI, a `runs:/` URI or an artifact location. SQL stores omit `model_id`."""
    location = store.client.get_model_version_download_uri(version.name, str(version.number))
    if match := re.search(r"[/\\](m-[0-9a-f]{32})([/\\]artifacts)?/?$", location):
        return match[1]
    if match := re.search(r"/([0-9a-f]{32})/(?:artifacts/)?([^/]+)/?$", location):  # the model outlives its run
        models = store.client.search_logged_models(store.list_experiment_ids(), f"source_run_id = '{match[1]}'")
        for model in models:
            is_run_copy = match[2] == Artifact.MODEL and model.name.endswith(match[1][:6])
            if is_run_copy or model.name == match[2]:
                return str(model.model_id)
    return None
