"""The `monitor` command: score the champion's live forecasts against the actuals, and raise alarms."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import pandas as pd

from foretick.data.prices import Prices
from foretick.errors import ForetickError
from foretick.evaluation.ranking.daily_scores import compute_daily_scores
from foretick.evaluation.run_spec import RunSpec, make_panel
from foretick.formatting import format_count
from foretick.orchestration.desk import Desk, concatenate_tables, is_name_pattern, match_champion_names, run_for_names
from foretick.orchestration.ranking_alarms import evaluate_live_rankings
from foretick.orchestration.registry_steps import (
    LiveData,
    format_last_date,
    load_latest_prices,
    make_data_notes,
    make_gate_notes,
    open_champion,
)
from foretick.reporting.console import Displayable, OutputBlock, TextLine, format_table, make_note_lines
from foretick.reporting.objective_wording import WORDING
from foretick.reporting.output_files import resolve_output_file, write_file
from foretick.reporting.table_formats import format_csv
from foretick.serving.monitoring import (
    MIN_SCORED_ORIGINS,
    compute_alarm_significance,
    compute_live_metrics,
    fill_ledger_actuals,
    run_alarm_tests,
    select_scorable_rows,
)
from foretick.serving.predictor import Predictor
from foretick.serving.ranking_monitoring import fill_ranking_actuals
from foretick.tracking import ledger
from foretick.tracking.registry import RegisteredVersion, Registry, list_model_names
from foretick.tracking.saved_models import load_predictor
from foretick.tracking.schema import (
    DESK_OUTPUT_COLUMNS,
    OUTPUT_COLUMNS,
    RANKING_OUTPUT_COLUMNS,
    Artifact,
    LiveMetric,
    RunKind,
    Tag,
    VersionTag,
)
from foretick.tracking.store import Store, StoredRun, open_store

type Status = Literal["too_early", "healthy", "alarm"]
_STATUS_MESSAGES = {
    "too_early": f"It is too early to judge: that takes {MIN_SCORED_ORIGINS} scored forecasts.",
    "healthy": "Healthy: it is not significantly worse than the baseline, and its intervals cover.",
}
_HEALTHY_RANKING_MESSAGE = "Healthy: its Rank IC is not significantly below the baseline's, or half its backtest's."


@dataclass(frozen=True)
class Health(Displayable):
    """`scored` counts the origins that have all their actuals, and `waiting` the other origins.

    `table` is the ledger, with each row in the prices of the day of its forecast. `run_id` is the MLflow run that
    stores the scores, or None if no origin is scored. `origin` is the date of the latest bar.
    """

    name: str
    version: int
    status: Status
    scored: int
    waiting: int
    metrics: dict[str, float]
    alarms: list[str]
    notes: list[str]
    run_id: str | None
    table: pd.DataFrame = field(repr=False)
    symbol: str
    origin: str

    @property
    def row(self) -> dict[str, Any]:
        """Its row in `Desk.summary`."""
        keys = ("name", "symbol", "origin", "version", "status", "scored", "waiting")
        return {key: getattr(self, key) for key in keys} | self.metrics

    def render_blocks(self) -> list[OutputBlock]:
        counts = f"{format_count(self.scored, 'forecast')} scored, {self.waiting} waiting"
        alarm_lines = [TextLine(f"Alarm: {alarm}", "red") for alarm in self.alarms]
        is_healthy_ranking = self.status == "healthy" and "symbol" in self.table
        conclusion = _HEALTHY_RANKING_MESSAGE if is_healthy_ranking else _STATUS_MESSAGES.get(self.status, "")
        return [
            TextLine(f"{self.name} version {self.version}: {counts}", "bold"),
            *([format_table(pd.DataFrame(self.metrics.items(), columns=["metric", "value"]))] if self.metrics else []),
            *make_note_lines(self.notes),
            *(alarm_lines or [TextLine(conclusion, "bold")]),
        ]


@dataclass(frozen=True)
class DeskHealth(Desk[Health]):
    @property
    def status(self) -> Status:
        """`alarm` if any champion has one, and `too_early` if none can be judged yet."""
        statuses = {health.status for health in self.results.values()}
        return "alarm" if "alarm" in statuses else "healthy" if "healthy" in statuses else "too_early"

    @property
    def table(self) -> pd.DataFrame:
        """The rows of every `Health.table`, after `name, symbol`."""
        tables = (
            health.table.assign(name=name, symbol=health.table.get("symbol", health.symbol))
            for name, health in self.results.items()
        )
        return concatenate_tables(tables, DESK_OUTPUT_COLUMNS["monitor"])

    def render_blocks(self) -> list[OutputBlock]:
        counts, name_count = (
            Counter(health.status for health in self.results.values()),
            len(self.results) + len(self.errors),
        )
        conclusion = (
            f"{counts['healthy']} healthy, {counts['alarm']} with an alarm, {counts['too_early']} too early to judge. "
            f"With {format_count(name_count, 'name')}, an alarm takes {MIN_SCORED_ORIGINS} scored forecasts and "
            f"p < {compute_alarm_significance(name_count):.2g}."
        )
        return [
            *super().render_blocks(),
            *(TextLine(f"Alarm: {name}: {alarm}", "red") for name in self for alarm in self[name].alarms),
            TextLine(conclusion, "bold"),
        ]

    def _make_display_table(self) -> pd.DataFrame:
        table = super()._make_display_table()
        shown_metrics = {"coverage", *(objective.relative_metric for objective in WORDING)}
        table = table.rename(columns={f"{LiveMetric.PREFIX}{name}": name for name in shown_metrics})
        return table.drop(columns=[column for column in table if column.startswith(LiveMetric.PREFIX)])


def monitor(
    name: str, data: LiveData = None, *, output: str | os.PathLike[str] | None = None, splits: str | None = None
) -> Health | DeskHealth:
    """Score the forecasts of the champion's promotion and its refits.

    A `name` that is a shell pattern gives a `DeskHealth`, whose false-alarm rate is controlled over all its
    names. `output` is a .csv file for the scored ledger. `splits` overrides the run's `data.splits`.
    """
    output_file = resolve_output_file(output, "monitor") if output else None
    with open_store(create=False, allow_read_only=True) as store:
        is_pattern = is_name_pattern(store, name)
        names = match_champion_names(store, name) if is_pattern else [name]

        def monitor_name(champion_name: str) -> Health:
            with (registry := Registry(store, champion_name)).make_lock():
                return _monitor_champion(registry, data, splits, len(names))

        result = DeskHealth(*run_for_names(store, names, monitor_name)) if is_pattern else monitor_name(name)
    if output_file:
        write_file(output_file, format_csv(result.table))
    return result


def _monitor_champion(registry: Registry, data: LiveData, splits: str | None, champion_count: int) -> Health:
    store, champion = registry.store, registry.require_champion()
    with open_champion(store, champion, splits) as predictor:
        run_spec = predictor.run_spec
    prices = load_latest_prices(store.workspace, predictor, data)
    predictor.validate_prices(prices)
    entries = ledger.read_entries(store.workspace, registry.trace_lineage(champion), run_spec.is_ranking)
    if run_spec.is_ranking:
        entries = fill_ranking_actuals(entries, make_panel(run_spec.target, prices.table), run_spec.spans.horizon)
        scored_rows = compute_daily_scores(entries.assign(split="live"))
        test_rank_ic = champion.tags.get(f"{VersionTag.PREFIX}test_rank_ic")
        metrics, alarms = evaluate_live_rankings(scored_rows, run_spec.spans.horizon, test_rank_ic, champion_count)
    else:
        bars = run_spec.target.make_bars(prices.table)
        entries = fill_ledger_actuals(entries, bars, _compute_first_fit_factor(store, entries, prices))
        scored_rows = select_scorable_rows(entries, bars)
        metrics, alarms = _evaluate_forecasts(scored_rows, run_spec, champion_count) if len(scored_rows) else ({}, [])
    ledger.update_actuals(store.workspace, entries)
    scored_count = scored_rows["origin"].nunique()
    health = Health(
        name=registry.name,
        version=champion.number,
        status="too_early" if scored_count < MIN_SCORED_ORIGINS else ("alarm" if alarms else "healthy"),
        scored=scored_count,
        waiting=entries["origin"].nunique() - scored_count,
        metrics=metrics,
        alarms=alarms,
        notes=make_gate_notes(registry.name, champion) + make_data_notes(prices),
        run_id=None,
        table=entries[(RANKING_OUTPUT_COLUMNS if run_spec.is_ranking else OUTPUT_COLUMNS)["monitor"]],
        symbol=run_spec.symbol,
        origin=format_last_date(prices),
    )
    if scored_count and not store.workspace.is_read_only:
        return replace(health, run_id=_log_health(registry, champion, health, set(entries["name"])))
    return health


def _compute_first_fit_factor(store: Store, entries: pd.DataFrame, prices: Prices) -> float | None:
    """The restatement of `prices` since the fit behind the earliest forecast that they cover. None if it is unknown."""
    for model_id in entries["model_id"][entries["origin"].isin(prices.table["date"])][:1]:
        with suppress(ForetickError):
            predictor = load_predictor(store, model_id)
            reference = predictor.reference_prices if isinstance(predictor, Predictor) else None
            if reference and reference.overlaps_table(prices.table):
                return reference.compute_restatement_factor(prices.table, prices.symbol)
    return None


def _evaluate_forecasts(
    scored_rows: pd.DataFrame, run_spec: RunSpec, champion_count: int
) -> tuple[dict[str, float], list[str]]:
    """Return the live metrics and the alarm messages. No alarm is tested with under `MIN_SCORED_ORIGINS` origins."""
    objective, level, horizon = run_spec.objective, run_spec.level, run_spec.spans.horizon
    metrics = {
        f"{LiveMetric.PREFIX}{name}": value
        for name, value in compute_live_metrics(scored_rows, objective, level).items()
    }
    if len(scored_rows) < MIN_SCORED_ORIGINS * horizon:
        return metrics, []
    loss_test, coverage_test = run_alarm_tests(scored_rows, objective, level)
    alarms = []
    if loss_test.is_alarm(champion_count):
        recent_metrics = compute_live_metrics(scored_rows.tail(loss_test.origin_count * horizon), objective, level)
        metric = objective.get_metric(objective.relative_metric)
        alarms.append(
            f"It is significantly worse than the baseline over its last {loss_test.origin_count} forecasts "
            f"({WORDING[objective].relative_metric_name} {recent_metrics[metric.name]:{metric.number_format}}; "
            f"p = {loss_test.p_value:.1g})."
        )
    if coverage_test.is_alarm(champion_count):
        recent_metrics = compute_live_metrics(scored_rows.tail(coverage_test.origin_count * horizon), objective, level)
        alarms.append(
            f"Its {100 * level:g}% intervals no longer cover: they held {recent_metrics['coverage']:.0%} of the "
            f"actuals of its last {coverage_test.origin_count} forecasts (p = {coverage_test.p_value:.1g})."
        )
    p_values = {LiveMetric.LOSS_P_VALUE: loss_test.p_value, LiveMetric.COVERAGE_P_VALUE: coverage_test.p_value}
    return metrics | p_values, alarms


def _find_monitor_run(
    registry: Registry, champion: RegisteredVersion, experiment_id: str, former_names: set[str]
) -> StoredRun | None:
    """The run of this name or else, after a rename, that of a name which no longer exists."""
    tags = {Tag.KIND: RunKind.MONITOR, Tag.BACKTEST_RUN: champion.run_id}
    # The name is user input, so it is compared here and not in the search query.
    runs = {run.tags.get(Tag.REGISTERED_NAME): run for run in registry.store.find_tagged_runs(experiment_id, tags)}
    if not runs or registry.name in runs:
        return runs.get(registry.name)
    existing_names = list_model_names(registry.store)
    return next((run for name, run in runs.items() if name in former_names and name not in existing_names), None)


def _log_health(registry: Registry, champion: RegisteredVersion, health: Health, former_names: set[str]) -> str:
    """Log `health` to the one monitor run of its promotion, and return the run's id. The step is `health.scored`."""
    store, experiment_id = registry.store, registry.select_experiment(champion.model_id)
    name_tags = {Tag.REGISTERED_NAME: health.name}
    if run := _find_monitor_run(registry, champion, experiment_id, former_names):
        store.reopen_run(run_id := run.id)
        if run.name == f"monitor {run.tags[Tag.REGISTERED_NAME]}":
            name_tags[Tag.RUN_NAME] = f"monitor {health.name}"
    else:
        tags = {Tag.KIND: RunKind.MONITOR, Tag.BACKTEST_RUN: champion.run_id}
        run_id = store.start_run(experiment_id, f"monitor {health.name}", tags | name_tags)
    metrics = health.metrics | {LiveMetric.SCORED_COUNT: health.scored}
    is_unchanged = run and metrics.items() <= run.metrics.items()
    store.log_batch(
        run_id,
        metrics=None if is_unchanged else metrics,
        tags=name_tags | {Tag.MONITOR_STATUS: health.status, Tag.ALARMS: " ".join(health.alarms)},
        step=health.scored,
    )
    store.log_files(run_id, {Artifact.LEDGER: format_csv(health.table)})
    store.end_run(run_id)
    return run_id
