"""Rank stored runs, test them against each other, and write the report. Nothing is refitted."""

import functools
import typing
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from foretick.comparison.grouping import group_comparable_runs
from foretick.comparison.ranking import Loss, Ranking, rank_group
from foretick.comparison.summary import ComparisonSummary, GroupSummary
from foretick.data.prices import UNNAMED_SYMBOL
from foretick.errors import ConfigError, StoreError, require_value
from foretick.evaluation.selection import SelectionRule
from foretick.formatting import format_count
from foretick.orchestration.experiment_overview import update_overview
from foretick.orchestration.trading_comparison import load_trading_groups
from foretick.reporting.comparison.console_summary import summarize_comparison
from foretick.reporting.comparison.figure_files import make_figure_engine
from foretick.reporting.comparison.html_report import render_report_files
from foretick.reporting.comparison.text import (
    describe_group_verdict,
    describe_headline,
    describe_recommendation,
    format_pooled_title,
    format_task_title,
)
from foretick.reporting.console import Displayable, OutputBlock, TextLine
from foretick.reporting.figures.charts import FigureFormat
from foretick.reporting.output_files import validate_output_directory, write_results
from foretick.reporting.progress import open_progress_bar
from foretick.serving.reference_prices import ReferencePrices
from foretick.signals import raise_if_interrupted
from foretick.tracking.damage import DamagedItemError
from foretick.tracking.run_records import HasRunId, read_snapshot, read_test_span, resolve_run
from foretick.tracking.schema import SCORED_KINDS, Param, RunKind, Tag
from foretick.tracking.scored_runs import (
    drop_orphaned_winners,
    find_sweeps,
    list_untagged_runs,
    load_scored_runs,
    search_scored_runs,
)
from foretick.tracking.store import Store, StoredRun, open_store

if TYPE_CHECKING:
    from foretick.orchestration.batch import Batch

type RunReferences = str | HasRunId | Batch[Any] | Iterable[str | HasRunId]


@dataclass(frozen=True)
class Comparison(Displayable):
    """`run_id` identifies the MLflow run that holds `files`. The tables are those of the CSV files.

    `report` is the local path of report.html, or None if it exists only on a tracking server. In a read-only
    workspace nothing is logged, so `run_id` is None, and so is `report` without `output_dir`.
    """

    run_id: str | None
    report: Path | None
    summary: ComparisonSummary = field(repr=False)
    files: dict[str, bytes] = field(repr=False)
    _has_explicit_runs: bool = field(repr=False)

    @property
    def leaderboard(self) -> pd.DataFrame:
        return self.summary.leaderboard

    @property
    def pairwise(self) -> pd.DataFrame:
        return self.summary.pairwise

    @property
    def symbols(self) -> pd.DataFrame:
        return self.summary.symbols

    @property
    def seeds(self) -> pd.DataFrame:
        return self.summary.seeds

    @property
    def verdicts(self) -> list[str]:
        """One line for each group."""
        rankings = [group.ranking for group in self.summary.groups]
        return [f"{format_task_title(ranking.task)}: {describe_group_verdict(ranking)}" for ranking in rankings]

    @property
    def recommendations(self) -> list[str]:
        """One line for each task on which validation chose among configurations that have several symbols."""
        pooled_rankings = (pooled for pooled in self.summary.pooled_rankings if pooled.recommended)
        return [f"{format_pooled_title(pooled)}: {describe_recommendation(pooled)}" for pooled in pooled_rankings]

    def render_blocks(self) -> list[OutputBlock]:
        stored = (
            f"report.html of the MLflow run {self.run_id}" if self.run_id else "not logged in a read-only workspace"
        )
        location = self.report or f"{stored}. --output-dir saves it."
        return [*summarize_comparison(self.summary, self._has_explicit_runs), TextLine(f"Report: {location}")]


def compare(
    *runs: RunReferences,
    experiment: str | None = None,
    output_dir: str | Path | None = None,
    loss: Loss = "squared",
    figures: FigureFormat = "pdf",
    selection: SelectionRule = "one_se",
) -> Comparison:
    """Compare `runs` or, if there are none, every scored run of `experiment` or of all experiments.

    A run is an id or a result, alone or in a list or a batch. A sweep resolves to its winner. The comparison is logged
    as a run, in `experiment` or else in the experiment of the newest run. `selection` is the rule by which
    validation chooses the first run of a group, as `sweep.selection` chooses a trial.
    """
    options = ("loss", loss, Loss), ("figures", figures, FigureFormat), ("selection", selection, SelectionRule)
    for name, value, choices in options:
        require_value(value in typing.get_args(choices), name, value, f"one of {', '.join(typing.get_args(choices))}")
    output_directory = validate_output_directory(output_dir, "--output-dir") if output_dir else None
    with (
        closing(make_figure_engine()) as engine,
        open_store(create=False, allow_read_only=True) as store,
        open_progress_bar() as report_progress,
    ):
        report_progress(0, "reading the runs")
        all_experiment_ids, experiment_ids = store.list_experiment_ids(), store.list_experiment_ids(experiment)
        scored_runs = search_scored_runs(store, all_experiment_ids)
        experiment_runs = [run for run in scored_runs if run.experiment_id in experiment_ids]
        selected_runs, unscored = (
            _resolve_runs(store, runs) if runs else (experiment_runs + list_untagged_runs(store, experiment_ids), {})
        )
        sweeps = find_sweeps(store, selected_runs)
        selected_runs = selected_runs if runs else drop_orphaned_winners(selected_runs, sweeps)
        intact_runs, errors = load_scored_runs(store, selected_runs, sweeps)
        unscored |= {run_id: error.reason for run_id, error in errors.items()}
        if not intact_runs:
            reasons = "".join(f" The run {run_id[:8]} has none: {reason}." for run_id, reason in unscored.items())
            scope = f" in the experiment {experiment}" if experiment and not unscored else ""
            raise StoreError(
                f"There are no test forecasts to compare{scope}.{reasons} Make some with `foretick train`."
            )
        groups = group_comparable_runs(intact_runs)
        rankings = []
        for index, group in enumerate(groups):
            raise_if_interrupted()
            report_progress(0.3 + 0.4 * index / len(groups), f"testing {format_task_title(group.task)}")
            rankings.append(rank_group(group, loss, selection))
        all_runs = scored_runs + search_scored_runs(store, all_experiment_ids, deleted=True)
        labels = {row.run.id: row.label for ranking in rankings for row in ranking.rows}
        trading_groups = load_trading_groups(store, selected_runs, labels)
        summary = ComparisonSummary(list(_summarize_groups(store, rankings, all_runs)), unscored, trading_groups)
        report_progress(0.7, "drawing the report")
        files = render_report_files(summary, figures, engine)
        raise_if_interrupted()
        if output_directory:
            write_results(output_directory, "comparison", files)
        newest_run = max(selected_runs, key=lambda run: run.start_time_ms)
        run_id, report_directory = None, output_directory
        if not store.workspace.is_read_only:
            experiment_id = experiment_ids[0] if experiment else newest_run.experiment_id
            run_id = _log_comparison(
                store, experiment_id, summary, {"compare.loss": loss, "compare.selection": selection}, files
            )
            report_directory = output_directory or store.find_local_directory(run_id)
            for compared_id in {run.experiment_id for run in selected_runs}:
                update_overview(store, compared_id, rankings=rankings)
    return Comparison(
        run_id, report_directory / "report.html" if report_directory else None, summary, files, bool(runs)
    )


def _resolve_runs(store: Store, references: Sequence[RunReferences]) -> tuple[list[StoredRun], dict[str, str]]:
    """The runs that can be scored and, by run id, the reason why each other run cannot."""
    runs, unscored = {}, {}
    for reference in _flatten_references(references):
        try:
            run = resolve_run(store, reference)
            run = resolve_run(store, run.tags[Tag.BACKTEST_RUN]) if run.kind == RunKind.SIMULATION else run
        except DamagedItemError as error:
            unscored[str(getattr(reference, "run_id", reference))] = error.reason
            continue
        if run.kind == RunKind.TRIAL:
            raise ConfigError(
                f"The run {run.id[:8]} is a sweep's trial, which has no test forecasts. Name its sweep to compare the "
                "winner, or score the trial first: `foretick train` with its parameters, or `foretick promote`."
            )
        if run.kind not in SCORED_KINDS:
            raise ConfigError(f"The run {run.id[:8]} holds no backtest. Name a train run, a sweep or an imported run.")
        if run.status == "FINISHED":
            runs[run.id] = run
        else:
            has_failed_audit = run.tags.get(Tag.AUDIT) == "failed"
            unscored[run.id] = "it failed the look-ahead audit" if has_failed_audit else "it did not finish"
    return list(runs.values()), unscored


def _flatten_references(references: Sequence[RunReferences]) -> Iterator[str | HasRunId]:
    from foretick.orchestration.batch import Batch  # imports Hydra

    for item in references:
        if isinstance(item, Batch):
            yield from item.results.values()
        else:
            yield from item if isinstance(item, Iterable) and not isinstance(item, str) else [item]


def _summarize_groups(
    store: Store, rankings: Sequence[Ranking], all_runs: Sequence[StoredRun]
) -> Iterator[GroupSummary]:
    """Number the groups, and count the runs of any target or experiment whose test span overlaps each group's."""
    test_spans: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
    for run in all_runs:
        with suppress(DamagedItemError):  # without its symbol or span, a run belongs to no group
            test_spans[run.params[Param.SYMBOL]][run.id] = read_test_span(run)
    # An imported run has no snapshot, and uses that of its template run.
    snapshot_run_ids = {run.id: run.tags.get(Tag.TEMPLATE_RUN, run.id) for run in all_runs}
    universe_ids = {run.id for run in all_runs if run.params.get(Param.TARGET) == "rank"}
    read_prices = functools.cache(lambda run_id: read_snapshot(store, snapshot_run_ids[run_id]))

    def is_same_series(first_id: str, second_id: str) -> bool:
        try:
            return ReferencePrices.from_table(read_prices(first_id)).is_same_series(read_prices(second_id))
        except DamagedItemError:  # counting the run never understates the selection
            return True

    for number, ranking in enumerate(rankings, 1):
        (first, last), symbol = ranking.test_date_range, ranking.task.symbol
        run_ids = [run_id for run_id, (start, end) in test_spans[symbol].items() if start <= last and first <= end]
        if symbol == UNNAMED_SYMBOL:  # without a symbol, only the closes identify a series
            is_universe = ranking.task.kind == "rank"
            run_ids = [
                run_id
                for run_id in run_ids
                if (run_id in universe_ids) == is_universe
                and (is_universe or is_same_series(ranking.rows[0].run.id, run_id))
            ]
        yield GroupSummary(number, ranking, len(run_ids))


def _log_comparison(
    store: Store, experiment_id: str, summary: ComparisonSummary, params: dict[str, str], files: dict[str, bytes]
) -> str:
    name = f"comparison of {format_count(len(summary.leaderboard), 'run')}"
    run_id = store.start_run(experiment_id, name, {Tag.KIND: RunKind.COMPARISON})
    # MLflow renders the description as Markdown, and labels are users' text, so indent it as a code block.
    description = "\n".join(f"    {' '.join(line.split())}" for line in describe_headline(summary))
    store.log_batch(run_id, params, tags={Tag.DESCRIPTION: description})
    store.log_files(run_id, files)
    store.end_run(run_id)
    return run_id
