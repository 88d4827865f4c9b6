"""The configurations that were run on several symbols: one recommendation from validation, and pooled tests."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foretick.comparison.grouping import ForecastTask, ScoredRun
from foretick.comparison.labels import make_labels, shorten_labels
from foretick.comparison.pooling import LossDifferences, PooledSeries, PooledTest, pool_differences, run_pooled_test
from foretick.comparison.ranking import LeaderboardRow, Ranking
from foretick.data.bars import Floats, Records
from foretick.evaluation.objectives import Objective
from foretick.evaluation.scoring import partition_metrics
from foretick.evaluation.selection import SelectionRule, select_candidate
from foretick.evaluation.significance import (
    FIXED_ORIGIN,
    OVERLAP_METRIC,
    HypothesisTest,
    Undefined,
    Verdict,
    apply_holm_correction,
    convert_to_one_sided,
    get_verdict,
)

TIE_MARGIN = 0.001
"""A relative loss within this distance of the baseline's is neither a win nor a loss."""

type _GroupRows = dict[Ranking, list[LeaderboardRow]]
"""One configuration's rows, by the group that they are in."""


@dataclass(frozen=True, eq=False)
class PooledRow:
    """One configuration on all its symbols. `metrics` are named as in symbols.csv, and `omitted` explains the others.

    `label` is for display. `verdict` is against the baseline, after Holm's correction for the task's configurations.
    """

    label: str
    full_label: str
    rows_by_symbol: dict[str, list[LeaderboardRow]]
    test_series: PooledSeries
    metrics: dict[str, float]
    omitted: dict[str, str]
    verdict: Verdict

    @property
    def is_ranked(self) -> bool:
        return "val_pooled_relative_loss" in self.metrics


@dataclass(frozen=True, eq=False)
class PooledRanking:
    """`task` has no symbol or adjustment. `rows` are in the order of `selection` on `validation_symbol_count` symbols.

    `rankings` are the groups from which the rows are pooled.
    """

    task: ForecastTask
    objective: Objective
    selection: SelectionRule
    rows: list[PooledRow]
    rankings: list[Ranking]
    validation_symbol_count: int

    @property
    def applied_selection(self) -> SelectionRule:
        return "best" if self.task.is_fixed_origin else self.selection

    @property
    def recommended(self) -> PooledRow | None:
        """None unless validation could choose between at least two configurations."""
        return self.rows[0] if sum(row.is_ranked for row in self.rows) > 1 else None

    @property
    def symbols(self) -> list[str]:
        return sorted({ranking.task.symbol for ranking in self.rankings})


def pool_rankings(rankings: Sequence[Ranking]) -> list[PooledRanking]:
    """One result for each task that has a configuration on several symbols."""
    rankings_by_task = defaultdict(list)
    for ranking in rankings:
        if ranking.task.kind != "rank":  # a universe is pooled already
            rankings_by_task[replace(ranking.task, symbol="", adjustment="")].append(ranking)
    configurations = {task: _group_by_configuration(task_rankings) for task, task_rankings in rankings_by_task.items()}
    return [_rank_configurations(task, by_label) for task, by_label in configurations.items() if by_label]


def compute_mean_relative_loss(rows: Sequence[LeaderboardRow], split_prefix: str = "test") -> float:
    """The result of one symbol that has several runs of a configuration, such as one per seed. NaN if none has it."""
    losses = [row.metrics[key] for row in rows if (key := f"{split_prefix}_relative_loss") in row.metrics]
    return float(np.mean(losses)) if losses else np.nan


def _group_by_configuration(rankings: Sequence[Ranking]) -> dict[str, _GroupRows]:
    """The configurations that have several symbols, by label."""
    rows = [(ranking, row) for ranking in rankings for row in _select_current_rows(ranking)]
    symbol_counts = Counter(name for name, _ in {(row.run.name, ranking.task.symbol) for ranking, row in rows})

    def get_name(run: ScoredRun) -> str:
        """A name that only one symbol has, such as that of a renamed run, does not identify a configuration."""
        return run.name if symbol_counts[run.name] > 1 and run.name != run.default_name else run.configuration_name

    configurations: dict[Hashable, _GroupRows] = defaultdict(lambda: defaultdict(list))
    for ranking, row in rows:
        configurations[get_name(row.run), frozenset(row.run.configuration.items())][ranking].append(row)
    repeated = [groups for groups in configurations.values() if _count_symbols(groups) > 1]
    runs = [next(iter(groups.values()))[0].run for groups in repeated]
    labels = make_labels(list(map(get_name, runs)), [run.configuration for run in runs], [run.id for run in runs])
    return dict(sorted(zip(labels, repeated, strict=True), key=lambda item: item[0]))


def _select_current_rows(ranking: Ranking) -> Iterator[LeaderboardRow]:
    """The rows with a relative loss, without the earlier winners of a sweep that was then given more trials."""
    trial_counts: dict[str, int] = defaultdict(int)
    for run in ranking.group.runs:
        if run.sweep:
            trial_counts[run.sweep.id] = max(trial_counts[run.sweep.id], run.trial_count or 0)
    for row in ranking.rows:
        is_superseded = row.run.sweep and (row.run.trial_count or 0) < trial_counts[row.run.sweep.id]
        if "test_relative_loss" in row.metrics and not is_superseded:
            yield row


def _rank_configurations(task: ForecastTask, configurations: dict[str, _GroupRows]) -> PooledRanking:
    rankings = list(dict.fromkeys(ranking for groups in configurations.values() for ranking in groups))
    objective, selection = rankings[0].objective, rankings[0].selection
    validation_groups = _select_shared_validation(configurations)
    validation = {label: _pool_split(groups, "validation") for label, groups in validation_groups.items()}
    labels = sorted(configurations, key=lambda label: validation[label].mean if label in validation else np.inf)
    if selection == "one_se" and len(validation) > 1 and not task.is_fixed_origin:
        losses = np.array([validation[label].values for label in labels[: len(validation)]])
        choice = select_candidate(losses, validation[labels[0]].lag_count)
        labels.insert(0, labels.pop(choice.selected))

    series = [_pool_split(configurations[label], "test") for label in labels]
    results = [PooledTest(FIXED_ORIGIN) if task.is_fixed_origin else run_pooled_test(item) for item in series]
    holm_tests = apply_holm_correction([result.test for result in results])
    has_drift_test = objective.has_drift and not task.is_fixed_origin
    drift_tests = [_run_pooled_drift_test(configurations[label]) for label in labels] if has_drift_test else []
    drift_holm_tests = apply_holm_correction(drift_tests)
    run_ids = [next(iter(configurations[label].values()))[0].run.id for label in labels]
    rows = []
    for index, (label, short_label) in enumerate(zip(labels, shorten_labels(labels, run_ids), strict=True)):
        rows_by_symbol = _group_by_symbol(configurations[label])
        values = _count_outcomes(rows_by_symbol, objective) | _describe_test(series[index], results[index], objective)
        values["pooled_dm_p_holm"] = holm_tests[index].p_value_or_undefined
        if has_drift_test:
            values["pooled_drift_p"] = drift_tests[index].p_value_or_undefined
            values["pooled_drift_p_holm"] = drift_holm_tests[index].p_value_or_undefined
        if label in validation:
            losses = _list_symbol_losses(_group_by_symbol(validation_groups[label]), "val")
            values["val_mean_relative_loss"] = losses.mean()
            values["val_win_rate"] = float(np.mean(losses < objective.parity - TIE_MARGIN))
            values["val_pooled_relative_loss"] = _convert_to_relative_loss(validation[label].mean, objective)
        overlap = max(row.pretraining_overlap for symbol_rows in rows_by_symbol.values() for row in symbol_rows)
        values |= {OVERLAP_METRIC: overlap} if overlap else {}
        verdict = get_verdict(holm_tests[index], drift_holm_tests[index] if has_drift_test else None, overlap)
        rows.append(PooledRow(short_label, label, rows_by_symbol, series[index], *partition_metrics(values), verdict))
    symbol_count = _count_symbols(next(iter(validation_groups.values()), {}))
    return PooledRanking(task, objective, selection, rows, rankings, symbol_count)


def _select_shared_validation(configurations: dict[str, _GroupRows]) -> dict[str, _GroupRows]:
    """The configurations that are ranked, each cut to the groups in which all of them have a validation loss.

    Those with the most groups are added first. One that would leave half of the first's groups or fewer is omitted.
    """
    validated = {
        label: {
            ranking: ranked_rows
            for ranking, rows in groups.items()
            if (ranked_rows := [row for row in rows if "val_relative_loss" in row.metrics])
        }
        for label, groups in configurations.items()
    }
    labels = sorted(validated, key=lambda label: -len(validated[label]))
    shared, ranked_labels = validated[labels[0]], []
    for label in labels:
        remaining = {ranking: rows for ranking, rows in shared.items() if ranking in validated[label]}
        if 2 * len(remaining) > len(validated[labels[0]]) and _count_symbols(remaining) > 1:
            shared = remaining
            ranked_labels.append(label)
    return {label: {ranking: validated[label][ranking] for ranking in shared} for label in ranked_labels}


def _pool_split(groups: _GroupRows, split: str) -> PooledSeries:
    """The losses minus the baseline's."""
    series = []
    for ranking, rows in groups.items():
        for row in rows:
            table = row.test_rows if split == "test" else ranking.validation_tables[row.run.id]
            series.append(_make_differences(ranking, table))
    return pool_differences(series)


def _run_pooled_drift_test(groups: _GroupRows) -> HypothesisTest:
    """Each symbol has its own constant drift, so a market in which some rise and others fall gives no skill either."""
    series = [
        _make_differences(ranking, row.test_rows, row.drift.losses)
        for ranking, rows in groups.items()
        for row in rows
        if row.drift
    ]
    return convert_to_one_sided(run_pooled_test(pool_differences(series)).test)


def _make_differences(ranking: Ranking, table: Records, reference_losses: Floats | None = None) -> LossDifferences:
    """The losses minus `reference_losses` or else the baseline's. One with units is divided by the baseline's mean."""
    objective, step_count = ranking.objective, int(table["step"][-1])
    losses, baseline_losses = (objective.compute_origin_losses(table, name) for name in ("forecast", "baseline"))
    differences = losses - (baseline_losses if reference_losses is None else reference_losses)
    origins, ends = (table[name][step_count - 1 :: step_count].astype("datetime64[s]") for name in ("origin", "date"))
    scale = baseline_losses.mean() if objective.is_ratio else 1
    return LossDifferences(ranking.task.symbol, origins, ends, differences / scale)


def _describe_test(series: PooledSeries, result: PooledTest, objective: Objective) -> dict[str, float | Undefined]:
    values: dict[str, float | Undefined] = {"pooled_relative_loss": _convert_to_relative_loss(series.mean, objective)}
    for side, bound in zip(("lower", "upper"), result.interval or (), strict=False):
        values[f"pooled_relative_loss_{side}"] = _convert_to_relative_loss(bound, objective)
    if result.test.statistic is not None:
        values["pooled_dm"] = result.test.statistic
    return values | {"pooled_dm_p": result.test.p_value_or_undefined}


def _convert_to_relative_loss(difference: float, objective: Objective) -> float:
    """`difference` is a mean of `_make_differences`, on whose scale the baseline's loss is 1."""
    loss = max(1 + difference, 0) if objective.is_ratio else 1 + difference
    return float(objective.compute_relative_loss(np.array(loss), np.array(1.0)))


def _count_outcomes(
    rows_by_symbol: dict[str, list[LeaderboardRow]], objective: Objective
) -> dict[str, float | Undefined]:
    """`better` and `worse` count the symbols on which every run had that verdict."""
    losses = _list_symbol_losses(rows_by_symbol, "test")
    is_win, is_loss = losses < objective.parity - TIE_MARGIN, losses > objective.parity + TIE_MARGIN
    verdict_sets = [{row.verdict for row in rows} for rows in rows_by_symbol.values()]
    return {
        "win_rate": is_win.mean(),
        "mean_relative_loss": losses.mean(),
        "median_relative_loss": float(np.median(losses)),
        "better": verdict_sets.count({"better"}),
        "worse": verdict_sets.count({"worse"}),
        "wins": int(is_win.sum()),
        "ties": int((~is_win & ~is_loss).sum()),
        "losses": int(is_loss.sum()),
    }


def _list_symbol_losses(rows_by_symbol: dict[str, list[LeaderboardRow]], split_prefix: str) -> Floats:
    return np.array([compute_mean_relative_loss(rows, split_prefix) for rows in rows_by_symbol.values()])


def _group_by_symbol(groups: _GroupRows) -> dict[str, list[LeaderboardRow]]:
    rows_by_symbol: dict[str, list[LeaderboardRow]] = defaultdict(list)
    for ranking, rows in groups.items():
        rows_by_symbol[ranking.task.symbol] += rows
    return dict(rows_by_symbol)


def _count_symbols(groups: _GroupRows) -> int:
    return len({ranking.task.symbol for ranking in groups})
