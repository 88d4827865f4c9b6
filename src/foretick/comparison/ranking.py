"""Scores and tests a group of runs on their shared dates, as a pure function of their forecast tables."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd

from foretick.comparison.grouping import ForecastTask, RunGroup, ScoredRun
from foretick.comparison.labels import make_labels, shorten_labels
from foretick.comparison.ordering import order_runs
from foretick.data.bars import Floats, Records, format_date
from foretick.evaluation import bootstrap
from foretick.evaluation.confidence_set import compute_mcs_p_values
from foretick.evaluation.constant_drift import DriftReference, compare_with_drift_losses, fit_drift_references
from foretick.evaluation.metrics import ForecastArrays, get_forecast_directions, reshape_by_origin
from foretick.evaluation.objectives import PRICE, RANK, VOLATILITY, Objective, PriceObjective
from foretick.evaluation.pretraining import compute_overlap
from foretick.evaluation.ranking.scoring import compare_rank_ics, compute_rank_metrics, run_skill_test
from foretick.evaluation.scoring import partition_metrics
from foretick.evaluation.selection import SelectionRule
from foretick.evaluation.significance import (
    FIXED_ORIGIN,
    OVERLAP_METRIC,
    HypothesisTest,
    Undefined,
    Verdict,
    apply_holm_correction,
    get_verdict,
    run_clark_west_test,
    run_diebold_mariano_test,
    run_pesaran_timmermann_test,
)
from foretick.models.identification import SIGNIFICANCE_LEVEL

Loss = Literal["squared", "absolute"]
BASELINE_LABEL = "baseline"
MAX_PAIRED_RUNS = 30
"""Pairs are tested among this many top-ranked runs. Holm's correction over many more would leave no power."""

type _MetricValues = dict[str, float | Undefined]


class AbsoluteErrorObjective(PriceObjective):
    """`loss=absolute`: prices and returns are ranked and tested by absolute error."""

    loss_metric = "mae"

    def compute_losses(self, actual: Floats, forecast: Floats) -> Floats:
        return np.abs(actual - forecast)

    def convert_to_metric(self, mean_loss: Floats) -> Floats:
        return mean_loss


_ABSOLUTE_ERROR = AbsoluteErrorObjective()
_OBJECTIVE_OVERRIDES: dict[tuple[Objective, Loss], Objective] = {(PRICE, "absolute"): _ABSOLUTE_ERROR}
LOSS_NAMES = {PRICE: "squared", _ABSOLUTE_ERROR: "absolute", VOLATILITY: "qlike", RANK: "negated_rank_ic"}
"""The values of the `loss` column of leaderboard.csv."""


@dataclass(frozen=True, eq=False)
class LeaderboardRow:
    """One run's result in its group. `test_rows` are its shared test rows, and `losses` one value for each origin.

    `metrics` are named as in leaderboard.csv, and `omitted` has the reason for each undefined metric. `verdict` is
    against the baseline, after Holm's correction for the number of runs in the group. `label` is `full_label`,
    shortened for display. `drift` is None unless the task has a drift test.
    """

    run: ScoredRun
    label: str
    full_label: str
    test_rows: Records
    losses: Floats
    metrics: dict[str, float]
    omitted: dict[str, str]
    verdict: Verdict
    drift: DriftReference | None

    @functools.cached_property
    def test_table(self) -> pd.DataFrame:
        return pd.DataFrame(self.test_rows)

    @property
    def pretraining_overlap(self) -> float:
        """The fraction of `test_table` that the model's pretraining data can include."""
        return self.metrics.get(f"test_{OVERLAP_METRIC}", 0.0)

    @property
    def residuals(self) -> Floats:
        """The objective's residuals at step 1."""
        actual, forecast = (reshape_by_origin(self.test_rows, name)[:, 0] for name in ("actual", "forecast"))
        return self.run.task.objective.compute_residuals(actual, forecast)


@dataclass(frozen=True)
class Leader:
    """Part of a group's first `LeaderboardRow`. The losses are relative, and None if the baseline makes no error."""

    run: ScoredRun
    label: str
    verdict: Verdict
    validation_loss: float | None
    test_loss: float | None


@dataclass(frozen=True)
class PairwiseTest:
    """A Diebold-Mariano test of two labelled runs, before and after Holm's correction within its family of pairs.

    `is_drift_only` means that one side is the baseline, and the other has a lower loss but fails the drift test.
    `is_winner_pretrained` means that the side with the lower loss has a `pretraining_overlap`.
    """

    first_label: str
    second_label: str
    relative_loss: float | None
    uncorrected: HypothesisTest
    corrected: HypothesisTest
    is_drift_only: bool = False
    is_winner_pretrained: bool = False

    @property
    def verdict(self) -> Verdict:
        return "no_better" if self.is_drift_only or self.is_winner_pretrained else get_verdict(self.corrected)


@dataclass(frozen=True, eq=False)
class Ranking:
    """`rows` are in the order of `order_runs`, and then by label. `validation_tables` has the ranked runs, by id.

    `objective` defines the loss of that order and of all tests. `component_tests` compare each hybrid with the runs of
    the models in its slots.
    """

    group: RunGroup
    objective: Objective
    selection: SelectionRule
    rows: list[LeaderboardRow]
    baseline_losses: Floats
    baseline_mcs_p_value: float | None
    validation_tables: Mapping[str, Records]
    pair_tests: list[PairwiseTest]
    component_tests: list[PairwiseTest]

    @property
    def task(self) -> ForecastTask:
        return self.group.task

    @property
    def validation_origin_count(self) -> int:
        table = next(iter(self.validation_tables.values()), None)
        return 0 if table is None else int((table["step"] == 1).sum())

    @property
    def applied_selection(self) -> SelectionRule:
        """`selection`, or `best` if the validation span gives no standard error."""
        is_too_short = 0 < self.validation_origin_count <= self.task.horizon
        return "best" if self.task.is_fixed_origin or is_too_short else self.selection

    @functools.cached_property
    def baseline_metrics(self) -> dict[str, float]:
        """The baseline's metrics, named as a row's. It has no intervals."""
        metrics, _ = partition_metrics(
            _make_comparator(self.task, self.objective).score_baseline(self.rows[0].test_rows)
        )
        validation = {"val_relative_loss": self.objective.parity} if self.validation_tables else {}
        return metrics | validation | ({} if (p := self.baseline_mcs_p_value) is None else {"test_mcs_p": p})

    @property
    def leader(self) -> Leader | None:
        """`find_leader` of the group, if this ranking has the default loss and selection."""
        if not self.validation_tables:
            return None
        row = self.rows[0]
        return Leader(
            row.run, row.label, row.verdict, *map(row.metrics.get, ("val_relative_loss", "test_relative_loss"))
        )

    @functools.cached_property
    def test_date_range(self) -> tuple[str, str]:
        """The first and the last shared test date, in ISO format."""
        dates = self.rows[0].test_rows["date"]
        return format_date(dates[0]), format_date(dates[-1])


def rank_group(group: RunGroup, loss: Loss = "squared", selection: SelectionRule = "one_se") -> Ranking:
    """`loss` sets the order and the tests of prices and returns. Volatility always uses QLIKE."""
    objective = _OBJECTIVE_OVERRIDES.get((group.task.objective, loss), group.task.objective)
    comparator = _make_comparator(group.task, objective)
    test_tables, validation_tables = group.get_shared_rows("test"), group.validation_tables
    labels = _label_runs(group)
    runs = order_runs(group, selection, labels.__getitem__, objective)
    runs += sorted((run for run in group.runs if run.id not in validation_tables), key=labels.__getitem__)

    tables = [test_tables[run.id] for run in runs]
    loss_matrix = np.array([objective.compute_origin_losses(table) for table in tables])
    baseline_losses = objective.compute_origin_losses(tables[0], "baseline")
    baseline_tests = [comparator.run_loss_test(losses, baseline_losses) for losses in loss_matrix]
    holm_tests = apply_holm_correction(baseline_tests)
    drifts = comparator.fit_drifts(tables)
    drift_tests = comparator.run_drift_tests(tables, drifts)
    drift_holm_tests = apply_holm_correction(drift_tests)
    *bootstrap_results, baseline_bootstrap = comparator.compute_bootstrap_metrics(loss_matrix.T, baseline_losses)
    rows = []
    for index, (run, table, losses) in enumerate(zip(runs, tables, loss_matrix, strict=True)):
        values = comparator.score_split(table, run.level, "test")
        values |= comparator.run_baseline_tests(table, losses, baseline_losses, baseline_tests[index])
        values |= bootstrap_results[index] | {"test_dm_p_holm": holm_tests[index].p_value_or_undefined}
        if drift_tests:
            values[f"test_{objective.second_test_name}_p"] = drift_tests[index].p_value_or_undefined
            values[f"test_{objective.second_test_name}_p_holm"] = drift_holm_tests[index].p_value_or_undefined
        if run.id in validation_tables:
            values |= comparator.score_split(validation_tables[run.id], run.level, "val")
        if (overlap := compute_overlap(run.model_spec, table)) is not None:
            values[f"test_{OVERLAP_METRIC}"] = overlap
        verdict = get_verdict(holm_tests[index], drift_holm_tests[index] if drift_tests else None, overlap)
        drift = drifts[index] if drifts else None
        rows.append(LeaderboardRow(run, *labels[run], table, losses, *partition_metrics(values), verdict, drift))

    paired_labels = [*(row.label for row in rows[:MAX_PAIRED_RUNS]), BASELINE_LABEL] if len(rows) > 1 else []
    return Ranking(
        group,
        objective,
        selection,
        rows,
        baseline_losses,
        partition_metrics(baseline_bootstrap)[0].get("test_mcs_p"),
        validation_tables,
        pair_tests=comparator.run_pairwise_tests(list(combinations(paired_labels, 2)), rows, baseline_losses),
        component_tests=comparator.run_pairwise_tests(_pair_hybrids_with_components(rows), rows, baseline_losses),
    )


def find_leader(group: RunGroup) -> Leader | None:
    """The first row of `rank_group(group)`, without its bootstrap and its pairs. None if no run can be ranked."""
    objective, labels = group.task.objective, _label_runs(group)
    if not (runs := order_runs(group, tie_key=labels.__getitem__)):
        return None
    run, comparator, tables = runs[0], _make_comparator(group.task, objective), group.get_shared_rows("test")
    tables = {run.id: tables[run.id]} | tables
    baseline_losses = objective.compute_origin_losses(tables[run.id], "baseline")
    tests = [
        comparator.run_loss_test(objective.compute_origin_losses(table), baseline_losses) for table in tables.values()
    ]
    test_tables = list(tables.values())
    drift_tests = apply_holm_correction(comparator.run_drift_tests(test_tables, comparator.fit_drifts(test_tables)))
    overlap = compute_overlap(run.model_spec, tables[run.id])
    verdict = get_verdict(apply_holm_correction(tests)[0], drift_tests[0] if drift_tests else None, overlap)
    losses = map(comparator.compare_with_baseline, (group.validation_tables[run.id], tables[run.id]))
    return Leader(run, labels[run][0], verdict, *losses)


def _label_runs(group: RunGroup) -> dict[ScoredRun, tuple[str, str]]:
    """Each run's shortened and full label."""
    run_ids, names = [run.id for run in group.runs], [run.name for run in group.runs]
    full_labels = make_labels(names, [run.settings for run in group.runs], run_ids, BASELINE_LABEL)
    return dict(zip(group.runs, zip(shorten_labels(full_labels, run_ids), full_labels, strict=True), strict=True))


def fails_drift_test(p_value: float | None, objective: Objective) -> bool:
    """Whether the drift or skill test's `p_value`, which is None if it is undefined, rules out `better`."""
    return (objective.has_drift or objective is RANK) and (p_value is None or p_value >= SIGNIFICANCE_LEVEL)


def _pair_hybrids_with_components(rows: Sequence[LeaderboardRow]) -> list[tuple[str, str]]:
    """Each component model is represented by its highest-ranked audited (not imported) run."""
    best_labels = {row.run.model: row.label for row in reversed(rows) if row.run.audited}
    return [
        (row.label, best_labels[model])
        for row in rows
        for model in dict.fromkeys(row.run.component_models)
        if model in best_labels
    ]


@dataclass(frozen=True)
class _LossComparator:
    """Scores and tests the forecasts of `task` under the loss of `objective`. Loss arrays have one row per origin."""

    task: ForecastTask
    objective: Objective

    def run_loss_test(self, losses: Floats, other_losses: Floats, conservative: bool = True) -> HypothesisTest:
        if self.task.is_fixed_origin:
            return FIXED_ORIGIN
        return run_diebold_mariano_test(losses, other_losses, self.task.horizon, conservative)

    def compare_with_baseline(self, table: Records) -> float | None:
        """The relative loss of the table's forecasts."""
        losses = (self.objective.compute_origin_losses(table, name) for name in ("forecast", "baseline"))
        return self._compute_relative_loss(*losses)

    def score_split(self, table: Records, level: float, prefix: str) -> _MetricValues:
        """The metrics without the tests, which `rank_group` makes under the loss of `objective`."""
        values, relative_loss = self._compute_metrics(table, level), self.compare_with_baseline(table)
        values["relative_loss"] = Undefined("the baseline makes no error") if relative_loss is None else relative_loss
        return {f"{prefix}_{name}": value for name, value in values.items()}

    def score_baseline(self, table: Records) -> _MetricValues:
        rows = table.copy()
        rows["forecast"], rows["lower"], rows["upper"] = table["baseline"], np.nan, np.nan
        return self.score_split(rows, 0.9, "test")

    def fit_drifts(self, tables: Sequence[Records]) -> list[DriftReference]:
        """One for each table of a group, or none for volatility, a ranking and a fixed origin."""
        has_drift_test = self.objective.has_drift and not self.task.is_fixed_origin
        return fit_drift_references(tables, self.objective) if has_drift_test else []

    def run_drift_tests(self, tables: Sequence[Records], drifts: Sequence[DriftReference]) -> list[HypothesisTest]:
        """One for each of `drifts`, which are from `fit_drifts`."""
        return [
            compare_with_drift_losses(self.objective.compute_origin_losses(table), drift.losses, self.task.horizon)
            for table, drift in zip(tables, drifts, strict=False)
        ]

    def run_baseline_tests(
        self, table: Records, losses: Floats, baseline_losses: Floats, loss_test: HypothesisTest
    ) -> _MetricValues:
        """`loss_test` is `run_loss_test` of the two losses."""
        tests = {"dm": loss_test, "hln": self.run_loss_test(losses, baseline_losses, conservative=False)}
        if isinstance(self.objective, PriceObjective):
            tests |= self._run_point_forecast_tests(table)
        statistics = {f"test_{name}": test.statistic for name, test in tests.items() if test.statistic is not None}
        return statistics | {f"test_{name}_p": test.p_value_or_undefined for name, test in tests.items()}

    def compute_bootstrap_metrics(self, loss_matrix: Floats, baseline_losses: Floats) -> list[_MetricValues]:
        """For each run (a column) and then the baseline, the interval of its relative loss and its MCS p-value."""
        (origin_count, run_count), horizon = loss_matrix.shape, self.task.horizon
        names = ["test_relative_loss_lower", "test_relative_loss_upper", *(["test_mcs_p"] if run_count > 1 else [])]
        if self.task.is_fixed_origin or not bootstrap.can_resample(origin_count, horizon):
            reason = (
                FIXED_ORIGIN.note if self.task.is_fixed_origin else f"{origin_count} origins are too few to resample"
            )
            return [dict.fromkeys(names, Undefined(str(reason))) for _ in range(run_count + 1)]
        all_losses = np.column_stack([loss_matrix, baseline_losses])
        means, tail = bootstrap.resample_means(all_losses, horizon), (1 - bootstrap.CONFIDENCE) / 2
        relative_losses = self.objective.compute_relative_loss(means, means[:, -1:])
        columns: list[Sequence[float | Undefined]] = (
            np.quantile(relative_losses, [tail, 1 - tail], axis=0).tolist()
            if np.isfinite(relative_losses).all()
            else [[Undefined("the baseline makes no error in some resamples")] * (run_count + 1)] * 2
        )
        if run_count > 1:
            columns.append(compute_mcs_p_values(all_losses, horizon).tolist())
        return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]

    def run_pairwise_tests(
        self, pairs: Sequence[tuple[str, str]], rows: Sequence[LeaderboardRow], baseline_losses: Floats
    ) -> list[PairwiseTest]:
        """`pairs` of labels are one family for Holm's correction."""
        if not pairs:
            return []
        losses = {row.label: row.losses for row in rows} | {BASELINE_LABEL: baseline_losses}
        drift_p_values = {row.label: row.metrics.get(f"test_{self.objective.second_test_name}_p_holm") for row in rows}
        pretrained_labels = {row.label for row in rows if row.pretraining_overlap}
        tests = [self.run_loss_test(losses[first], losses[second]) for first, second in pairs]
        results = []
        for (first, second), test, corrected in zip(pairs, tests, apply_holm_correction(tests), strict=True):
            verdict = get_verdict(corrected)
            winner, loser = (first, second) if verdict == "better" else (second, first)
            is_drift_only = (
                verdict in ("better", "worse")
                and np.allclose(losses[loser], baseline_losses, rtol=1e-9, atol=1e-12 * abs(baseline_losses.mean()))
                and fails_drift_test(drift_p_values.get(winner), self.objective)
            )
            relative_loss = self._compute_relative_loss(losses[first], losses[second])
            is_pretrained = verdict in ("better", "worse") and winner in pretrained_labels
            results.append(PairwiseTest(first, second, relative_loss, test, corrected, is_drift_only, is_pretrained))
        return results

    def _compute_metrics(self, table: Records, level: float) -> _MetricValues:
        arrays = ForecastArrays.from_table(table, level, self.task.is_fixed_origin)
        return {metric.name: metric.compute(arrays) for metric in self.objective.metrics}

    def _run_point_forecast_tests(self, table: Records) -> dict[str, HypothesisTest]:
        """Clark-West and Pesaran-Timmermann, which test point forecasts of prices or returns, not volatility."""
        if self.task.is_fixed_origin:
            return {"cw": FIXED_ORIGIN, "pt": FIXED_ORIGIN}
        actual, forecast, baseline = (reshape_by_origin(table, name) for name in ("actual", "forecast", "baseline"))
        directions = get_forecast_directions(actual, forecast, baseline)
        return {
            "cw": run_clark_west_test(actual, forecast, baseline),
            # The test assumes independent moves, and only those of step 1 do not overlap.
            "pt": run_pesaran_timmermann_test(directions[:, 0], (actual - baseline)[:, 0]),
        }

    def _compute_relative_loss(self, losses: Floats, reference_losses: Floats) -> float | None:
        """None if it is not finite, as a ratio to a reference loss of zero is."""
        relative_loss = float(self.objective.compute_relative_loss(losses.mean(axis=0), reference_losses.mean(axis=0)))
        return relative_loss if np.isfinite(relative_loss) else None


class _RankComparator(_LossComparator):
    """The tables are daily scores. The tests are those that each ranking run logs."""

    def run_loss_test(self, losses: Floats, other_losses: Floats, conservative: bool = True) -> HypothesisTest:
        if not conservative:
            return super().run_loss_test(losses, other_losses, conservative)
        return compare_rank_ics(-losses, -other_losses, self.task.horizon)

    def score_baseline(self, table: Records) -> _MetricValues:
        """Only the baseline's Rank IC is stored."""
        rows = table.copy()
        rows["rank_ic"] = table["baseline_rank_ic"]
        values = self.score_split(rows, 0.9, "test")
        return {name: value for name, value in values.items() if name.startswith(("test_rank_ic", "test_relative"))}

    def run_drift_tests(self, tables: Sequence[Records], drifts: Sequence[DriftReference]) -> list[HypothesisTest]:
        return [run_skill_test(pd.DataFrame(table), self.task.horizon) for table in tables]

    def _compute_metrics(self, table: Records, level: float) -> _MetricValues:
        return compute_rank_metrics(pd.DataFrame(table), self.task.horizon)


def _make_comparator(task: ForecastTask, objective: Objective) -> _LossComparator:
    return (_RankComparator if objective is RANK else _LossComparator)(task, objective)
