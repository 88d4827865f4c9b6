"""What was tried on the same data as a run, according to MLflow. Deleted runs count too, until they are purged."""

import functools
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from foretick.data.bars import Floats
from foretick.data.prices import UNNAMED_SYMBOL
from foretick.errors import StoreError
from foretick.serving.reference_prices import ReferencePrices
from foretick.tracking.run_records import read_snapshot
from foretick.tracking.schema import SCORED_KINDS, Param, RunKind, Tag
from foretick.tracking.store import Store, StoredRun
from foretick.tracking.trading_records import find_return_blocks, get_traded_run_id
from foretick.trading.simulation import ReturnBlocks
from foretick.trading.summary import TrialCounts

_DATA_RUN_TAGS: dict[str | None, str] = {
    RunKind.TRIAL: Tag.PARENT_RUN,
    RunKind.WINNER: Tag.SWEEP_RUN,
    RunKind.SCORED_TRIAL: Tag.SWEEP_RUN,
    RunKind.IMPORTED: Tag.TEMPLATE_RUN,
}
"""By kind of run, the tag that names the run whose tags describe its bars."""
_SWEEP_KINDS = (RunKind.TRIAL, RunKind.WINNER, RunKind.SCORED_TRIAL)
_BAR_RANGE_PATTERN = re.compile(r"\d+ from (.+) to (.+)")


@dataclass(frozen=True, eq=False)
class Trial:
    """The forecasts of the run `run_id`. If they were traded, `params` include those of the strategy."""

    run_id: str
    params: Mapping[str, str]
    blocks: ReturnBlocks | None = None


@dataclass(frozen=True, eq=False)
class TrialHistory:
    """`moments` are those of the trials whose `ReturnBlocks` have the same key as the current trial's."""

    counts: TrialCounts
    moments: list[Floats]


def load_trial_history(store: Store, current: Trial) -> TrialHistory:
    """The trials in any experiment whose bars overlap those of `current`, which counts whether it is logged or not.

    A repeat of the same config on the same bars and code is one trial, and so is one strategy at several costs.
    """
    runs = _search_same_symbol(store, source := store.get_run(current.run_id))
    first_date, last_date = _get_bar_range(_get_data_run(source, runs))
    finished_runs = [
        run
        for run in sorted(runs.values(), key=lambda run: run.start_time_ms)
        if run.kind in (*SCORED_KINDS, RunKind.TRIAL, RunKind.SIMULATION)
        and (run.status == "FINISHED" or run.tags.get(Tag.TRIAL_STATE) == "PRUNED")
    ]
    trials = [*(Trial(get_traded_run_id(run), run.params, find_return_blocks(run)) for run in finished_runs), current]
    strategies, swept_keys, moments = defaultdict[Hashable, set[Hashable]](set), set(), {}
    for trial in trials:
        forecast_key: Hashable = trial.run_id  # a simulation can outlive the run that it traded
        if run := runs.get(trial.run_id):
            start, end = _get_bar_range(data_run := _get_data_run(run, runs))
            if end < first_date or last_date < start:
                continue
            forecast_key = _make_forecast_key(run, data_run)
            swept_keys |= {forecast_key} if run.kind in _SWEEP_KINDS else set()
        strategy_key = frozenset(
            item for item in trial.params.items() if _is_strategy_param(item[0]) and item[0] != Param.STRATEGY_COST
        )
        strategies[forecast_key] |= {strategy_key} if strategy_key else set()
        if trial.blocks and current.blocks and trial.blocks.key == current.blocks.key:
            moments[forecast_key, strategy_key] = trial.blocks.moments
    further_count = sum(max(0, len(keys) - 1) for keys in strategies.values())
    counts = TrialCounts(len(swept_keys), len(strategies) - len(swept_keys), further_count)
    return TrialHistory(counts, list(moments.values()))


def _search_same_symbol(store: Store, source: StoredRun) -> dict[str, StoredRun]:
    """By id, the runs with the symbol of `source`, or with any other symbol under which the same bars were run."""
    experiment_ids = store.list_all_experiment_ids()

    def search_runs(field: str, operator: str, value: str) -> list[StoredRun]:
        # A query is not escaped, so any other character becomes the wildcard that matches one character.
        query = f"{field} {operator} '{re.sub(r'[^A-Za-z0-9.-]', '_', value)}'"
        return [run for deleted in (False, True) for run in store.search_runs(experiment_ids, query, deleted)]

    template_id = source.tags.get(Tag.TEMPLATE_RUN)
    data_run = (template_id and store.find_run(template_id)) or source
    fingerprint = data_run.tags.get(Tag.FINGERPRINT, "none")
    symbols = {
        run.params.get(Param.SYMBOL, UNNAMED_SYMBOL).casefold()
        for run in (source, *search_runs(f"tags.`{Tag.FINGERPRINT}`", "=", fingerprint))
    }
    runs = {source.id: source} | {
        run.id: run
        for symbol in symbols
        for run in search_runs(f"params.`{Param.SYMBOL}`", "ILIKE", symbol)
        if run.params[Param.SYMBOL].casefold() == symbol
    }
    return _drop_other_unnamed_series(store, runs, data_run)


def _drop_other_unnamed_series(store: Store, runs: Mapping[str, StoredRun], source: StoredRun) -> dict[str, StoredRun]:
    """Without a symbol, the closes identify a series. Its fingerprint changes with each added bar or feature."""
    read_reference = functools.cache(lambda: ReferencePrices.from_table(read_snapshot(store, source.id)))

    def is_same_series(run: StoredRun) -> bool:
        if "rank" in (targets := {run.params.get(Param.TARGET), source.params.get(Param.TARGET)}):
            return len(targets) == 1  # all unnamed universes count as one
        try:
            return read_reference().is_same_series(read_snapshot(store, run.id))
        except StoreError:  # counting the run never understates the selection
            return True

    data_runs = {
        run.id: _get_data_run(run, runs) for run in runs.values() if run.params.get(Param.SYMBOL) == UNNAMED_SYMBOL
    }
    by_fingerprint = {
        run.tags.get(Tag.FINGERPRINT): run for run in data_runs.values() if run.kind != RunKind.SIMULATION
    }
    other_fingerprints = {
        fingerprint
        for fingerprint, run in by_fingerprint.items()
        if fingerprint not in (None, source.tags.get(Tag.FINGERPRINT)) and not is_same_series(run)
    }
    return {
        run_id: run
        for run_id, run in runs.items()
        if run_id not in data_runs or data_runs[run_id].tags.get(Tag.FINGERPRINT) not in other_fingerprints
    }


def _get_data_run(run: StoredRun, runs: Mapping[str, StoredRun]) -> StoredRun:
    return runs.get(run.tags.get(_DATA_RUN_TAGS.get(run.kind, ""), ""), run)


def _get_bar_range(run: StoredRun) -> tuple[str, str]:
    """The first and last ISO dates. A run without the tag overlaps every other, which never understates the count."""
    match = _BAR_RANGE_PATTERN.fullmatch(run.tags.get(Tag.BAR_RANGE, ""))
    return (match[1], match[2]) if match else ("0", "9")


def _make_forecast_key(run: StoredRun, data_run: StoredRun) -> Hashable:
    """Equal for runs that make the same forecasts, such as a sweep's winner and its trial."""
    if run.kind == RunKind.IMPORTED:
        return run.id
    params = (item for item in run.params.items() if not (item[0].startswith("chosen.") or _is_strategy_param(item[0])))
    return frozenset(params), data_run.tags.get(Tag.FINGERPRINT), data_run.tags.get(Tag.CODE_DIGEST)


def _is_strategy_param(key: str) -> bool:
    return key.partition(".")[0] == Param.STRATEGY
