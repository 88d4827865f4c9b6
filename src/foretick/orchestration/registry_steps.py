"""Steps shared by the promote, forecast, refit and monitor commands: loading live prices and registering a fit."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from foretick.data.bars import format_date
from foretick.data.calendars import predict_future_dates
from foretick.data.prices import Prices
from foretick.evaluation.run_spec import RunSpec
from foretick.models.base import collect_requirements
from foretick.serving.live_inputs import (
    load_file_prices,
    load_frame_prices,
    load_mapping_prices,
    load_source_prices,
    prepare_live_prices,
    require_frame,
)
from foretick.serving.live_universe import load_live_universe
from foretick.serving.predictor import AnyPredictor, Predictor
from foretick.serving.ranking_predictor import RankingPredictor
from foretick.serving.reference_prices import ReferencePrices
from foretick.tracking.damage import DamagedItemError
from foretick.tracking.registry import RegisteredVersion, Registry
from foretick.tracking.run_records import dump_snapshot, make_provenance_tags, read_snapshot
from foretick.tracking.saved_models import log_model, open_model
from foretick.tracking.schema import Artifact, RunKind, Tag, VersionTag
from foretick.tracking.store import Store
from foretick.tracking.workspace import Workspace

type LiveData = pd.DataFrame | Mapping[str, pd.DataFrame] | str | os.PathLike[str] | None
"""A DataFrame, one for each symbol, or the path of a file or a directory. None selects the model's training source."""


@contextmanager
def open_champion(store: Store, champion: RegisteredVersion, splits: str | None) -> Iterator[AnyPredictor]:
    """As `open_model`, with `splits` overriding the run's `data.splits`."""
    with open_model(store, champion.model_id) as predictor:
        # A backtest's own model has no reference prices, so it would accept the bars of any series.
        with suppress(DamagedItemError):
            if (
                isinstance(predictor, Predictor)
                and not predictor.reference_prices
                and store.find_run(champion.fit_run_id)
            ):
                table = read_snapshot(store, champion.fit_run_id)
                reference_prices = ReferencePrices.from_table(table[table["date"] <= pd.Timestamp(predictor.fitted_at)])
                predictor = replace(predictor, reference_prices=reference_prices)
        yield predictor.resolve_split_policy(splits)


def make_gate_notes(name: str, champion: RegisteredVersion) -> list[str]:
    if champion.is_gated:
        return []
    return [
        f"Version {champion.number} is not gated: its model was registered in MLflow, not by `foretick promote`. To "
        f"check it, run `foretick promote {champion.run_id[:8]} --name {shlex.quote(name)}`."
    ]


def load_latest_prices(
    workspace: Workspace, predictor: AnyPredictor, data: LiveData, cache_directory: Path | None = None
) -> Prices:
    """`cache_directory` replaces the workspace's directory of downloads."""
    if isinstance(predictor, RankingPredictor):
        source = _find_training_file(workspace, predictor.run_spec) if data is None else data
        members_file = find_members_file(workspace, predictor.run_spec)
        return load_live_universe(predictor, source, members_file, cache_directory or workspace.cache_directory)
    prices = _load_prices(workspace, predictor.run_spec, data, cache_directory or workspace.cache_directory)
    return prepare_live_prices(predictor, prices)


def _load_prices(workspace: Workspace, run_spec: RunSpec, data: LiveData, cache_directory: Path) -> Prices:
    if data is None:
        return load_source_prices(run_spec, cache_directory, _find_training_file(workspace, run_spec))
    if isinstance(data, str | os.PathLike):
        return load_file_prices(run_spec, Path(data), cache_directory)
    if isinstance(data, Mapping):
        return load_mapping_prices(run_spec, data)
    return load_frame_prices(run_spec, require_frame(data))


def _find_training_file(workspace: Workspace, run_spec: RunSpec) -> Path | None:
    return workspace.resolve_path(run_spec.request.path) if run_spec.request.path else None


def find_members_file(workspace: Workspace, run_spec: RunSpec) -> Path | None:
    """The file of `data.members`, if the run has one and it still exists."""
    path = workspace.resolve_path(run_spec.request.members) if run_spec.request.members else None
    return path if path and path.is_file() else None


def format_last_date(prices: Prices) -> str:
    return format_date(prices.table["date"].to_numpy()[-1])


def make_data_notes(prices: Prices) -> list[str]:
    """Return the source's notes, plus one if the bars are stale. One bar may be missing, as it may still be open."""
    dates, today = np.asarray(prices.table["date"].unique()), pd.Timestamp.now().normalize()
    if predict_future_dates(dates, 2, prices.interval, prices.calendar)[-1] >= today:
        return list(prices.notes)
    advice = {
        **dict.fromkeys(("sp500", "nasdaq"), "The built-in bars end there; pass newer ones with --data."),
        "file": "Update the file, or pass another with --data.",
        "frame": "Pass newer bars.",
    }.get(prices.source, "The source may be delayed, or the stock suspended or delisted.")
    age_days = (today - pd.Timestamp(dates[-1])).days
    return [
        *prices.notes,
        f"The data is stale: its last bar is {format_last_date(prices)}, {age_days:,} days ago. {advice}",
    ]


def register_fit(
    registry: Registry,
    kind: RunKind,
    predictor: AnyPredictor,
    prices: Prices,
    experiment_id: str,
    backtest_id: str,
    tags: Mapping[str, Any],
) -> RegisteredVersion:
    """Refit `predictor` on `prices`, and register it as a version of the run `backtest_id`. The alias does not move.

    The backtest's run is immutable, so a new run of this `kind` stores the bars.
    """
    with threadpool_limits(1):  # as in a backtest, so that both produce the same fit
        refitted = predictor.refit_model(prices)
    store, run_spec = registry.store, refitted.run_spec
    run_tags = {Tag.KIND: kind, Tag.REGISTERED_NAME: registry.name, Tag.BACKTEST_RUN: backtest_id}
    run_id = store.start_run(
        experiment_id, f"{kind} {registry.name}", run_tags | make_provenance_tags(run_spec, prices)
    )
    store.log_files(run_id, {Artifact.SNAPSHOT: dump_snapshot(prices)})
    model_id = log_model(
        store, experiment_id, run_id, run_spec, refitted.to_bytes(), collect_requirements(refitted.model), backtest_id
    )
    store.end_run(run_id)
    fit_tags = {
        VersionTag.KIND: kind,
        VersionTag.FIT_RUN: run_id,
        VersionTag.FITTED_AT: refitted.fitted_at,
        VersionTag.FINGERPRINT: prices.fingerprint,
    }
    return registry.register_version(model_id, backtest_id, {**tags, **fit_tags})
