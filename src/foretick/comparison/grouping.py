"""Which runs may be ranked together, and their forecasts on the dates that they share."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from foretick.data.bars import Floats, Ints, Kind, Records, format_date
from foretick.data.targets import LEVEL_FLOORS, TARGET_KINDS
from foretick.evaluation.objectives import Objective, get_objective
from foretick.evaluation.splits import Split
from foretick.formatting import format_count
from foretick.models.specs import Spec

MIN_SHARED_ORIGINS = 20
"""Fewer suffice only if they are half of the longest span, so that one short run cannot shrink a whole comparison."""

_CONFIGURATION_KEYS = ("data.features", "data.feature_lag", "backtest.window")
"""The backtest params that are part of a configuration. The others can have defaults that depend on the symbol."""

_RETURN_TOLERANCE = 0.1
"""Two returns match within this fraction of the RMS return: above price rounding, and below a dividend."""
_MEMBER_COUNT_TOLERANCE = 0.01
"""A later download of one universe can differ in a few bars. Its mean return alone would hide many more."""


@dataclass(frozen=True)
class ForecastTask:
    """What a run forecasts. Runs that differ in any field are never ranked together."""

    symbol: str
    adjustment: str
    interval: str
    target: str
    horizon: int
    mode: str

    @property
    def kind(self) -> Kind:
        return TARGET_KINDS[self.target]

    @property
    def objective(self) -> Objective:
        return get_objective(self.kind)

    @property
    def is_fixed_origin(self) -> bool:
        """Whether all forecasts are made from one origin."""
        return self.mode == "fixed"

    @property
    def step_count(self) -> int:
        """The rows of one origin in a rolling run's table."""
        return 1 if self.kind == "rank" else self.horizon

    def to_columns(self) -> dict[str, str | int]:
        """The fields under their column names in leaderboard.csv."""
        series = {"symbol": self.symbol, "adjustment": self.adjustment, "interval": self.interval}
        return {**series, "target": self.target, "horizon": self.horizon, "mode": self.mode}


@dataclass(frozen=True)
class SweepRecord:
    """The sweep that selected a run. `models` are joined by `+`, and `space` maps each searched key to its range.

    `selection` is a value of `sweep.selection`. If the sweep's own run no longer exists, the later fields are empty.
    """

    id: str
    selection: str
    models: str = ""
    metric: str = ""
    sampler: str = ""
    space: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ScoredRun:
    """A run with its forecast `table`, whose intervals have the nominal coverage `level`.

    `name` is the display name, which need not be unique. `model_params` and `backtest_params` are keyed by config key.
    `component_models` are the models in a hybrid's slots. `trial_count` is the size of the sweep that selected the run.
    A ranking run's `table` is from `convert_daily_scores`, and it has the `finding_tables` that the report shows.
    """

    id: str
    name: str
    model: str
    task: ForecastTask
    table: pd.DataFrame | Records = field(repr=False)
    level: float = 0.9
    model_params: Mapping[str, str] = field(default_factory=dict)
    backtest_params: Mapping[str, str] = field(default_factory=dict)
    seed: int | None = None
    component_models: tuple[str, ...] = ()
    trial_count: int | None = None
    audited: bool = True
    cautions: tuple[str, ...] = ()
    model_spec: Spec = field(default_factory=dict)
    sweep: SweepRecord | None = None
    feature_symbols: tuple[str, ...] = ()
    risk_verdict: str | None = None
    finding_tables: Mapping[str, pd.DataFrame] = field(default_factory=dict, repr=False)

    @property
    def default_name(self) -> str:
        """The display name of a run that the user has not named."""
        return f"{self.model} tuned" if self.trial_count else self.model

    @property
    def configuration_name(self) -> str:
        """`default_name`, except that it lists all the models of a sweep, whose winner can differ by symbol."""
        return f"{self.sweep.models} tuned" if self.sweep and self.sweep.models else self.default_name

    @functools.cached_property
    def searched_params(self) -> dict[str, str]:
        """By key of `model_params`, the range from which a sweep selected it."""
        space = self.sweep.space if self.sweep else {}
        prefix = f"{self.model}." if "model" in space else ""
        ranges = {key.removeprefix(prefix): text for key, text in space.items() if key.startswith(prefix)}
        return {key: ranges[key] for key in self.model_params if key in ranges}

    @functools.cached_property
    def configuration(self) -> dict[str, str]:
        """The settings that one command gives to all its symbols. A sweep has its search in place of its result."""
        params = {key: self.backtest_params[key] for key in _CONFIGURATION_KEYS if key in self.backtest_params}
        if not self.trial_count:
            return {**self.model_params, **params}
        if not (sweep := self.sweep):
            return params
        is_one_model = sweep.models == self.model
        return {
            **{key: value for key, value in self.model_params.items() if is_one_model and key not in sweep.space},
            **params,
            **{"sweep.selection": sweep.selection, "sweep.metric": sweep.metric, "sweep.sampler": sweep.sampler},
            **{f"space.{key}": text for key, text in sweep.space.items()},
        }

    @property
    def settings(self) -> dict[str, str]:
        """Everything in which runs can differ, with what the user chose before what a sweep chose."""
        trials = {"sweep.trials": str(self.trial_count)} if self.trial_count else {}
        return {**self.configuration, **self.backtest_params, **trials, "seed": str(self.seed), **self.model_params}

    @functools.cached_property
    def records(self) -> Records:
        """`table`, with the flag `is_test`."""
        if isinstance(self.table, np.ndarray):
            return self.table
        return np.asarray(self.table.assign(is_test=self.table["split"] == "test").to_records(index=False))

    @functools.cached_property
    def row_keys(self) -> Ints:
        """Each row's origin and step, packed into one strictly increasing integer."""
        origins = self.records["origin"].astype("datetime64[s]").astype(np.int64)
        return np.asarray(origins * 2**24 + self.records["step"])

    @functools.cached_property
    def row_counts(self) -> dict[Split, int]:
        test_count = int(np.count_nonzero(self.records["is_test"]))
        return {"validation": len(self.records) - test_count, "test": test_count}

    def get_split_keys(self, split: Split) -> Ints:
        return np.asarray(self.row_keys[self.records["is_test"] == (split == "test")])

    def select_rows(self, keys: Ints) -> Records:
        """`keys` are some of `row_keys`, in ascending order. Consecutive rows are a view of `records`."""
        start, last = self.row_keys.searchsorted(keys[[0, -1]])
        if last - start == len(keys) - 1:
            return self.records[start : last + 1]
        return self.records.take(self.row_keys.searchsorted(keys))


@dataclass(frozen=True, eq=False)
class RunGroup:
    """Comparable runs. `separation_reason` says why they are not ranked with the most similar earlier group."""

    runs: tuple[ScoredRun, ...]
    separation_reason: str | None = None

    @property
    def task(self) -> ForecastTask:
        return self.runs[0].task

    @functools.cached_property
    def validation_tables(self) -> dict[str, Records]:
        """`get_shared_rows` of the validation span. Selection among the runs uses only these."""
        return self.get_shared_rows("validation")

    def describe_shortened_validation(self) -> str | None:
        """A caution if the ranked runs share only a part of the longest validation span among them."""
        row_counts = [run.row_counts["validation"] for run in self.runs if run.id in self.validation_tables]
        shared_count = min(map(len, self.validation_tables.values()), default=0)
        if shared_count == max(row_counts, default=0):
            return None
        return (
            f"The runs share {shared_count / max(row_counts):.0%} of the longest validation span, and only that part "
            "ranks them. Give them the same backtest.validation to use all of it."
        )

    def get_shared_rows(self, split: Split) -> dict[str, Records]:
        """By run id, the rows that are in `split` for every run, in the price units of the first run.

        A run that shares too few rows with the majority's validation span is excluded. If there is no such majority,
        the result is empty.
        """
        min_rows = _compute_min_shared_rows(self.task, max(run.row_counts[split] for run in self.runs))
        run_keys = {run: keys for run in self.runs if len(keys := run.get_split_keys(split)) >= min_rows}
        if run_keys and len(shared_keys := functools.reduce(_intersect_keys, run_keys.values())) < min_rows:
            run_keys = _select_overlapping_majority(run_keys, min_rows)
            shared_keys = functools.reduce(_intersect_keys, run_keys.values()) if run_keys else shared_keys
        if not run_keys or len(shared_keys) < min_rows:
            return {}
        first_run, *other_runs = run_keys
        reference = first_run.select_rows(shared_keys)
        return {first_run.id: reference} | {
            run.id: _rescale_to_reference(run.select_rows(shared_keys), reference, self.task) for run in other_runs
        }


def group_comparable_runs(runs: Sequence[ScoredRun]) -> list[RunGroup]:
    """The largest group comes first. A run joins the first compatible group, so pass the newest runs first."""
    builders_by_task: dict[ForecastTask, list[_GroupBuilder]] = defaultdict(list)
    for run in runs:
        rejection_reason = None
        for builder in builders_by_task[run.task]:
            if not (reason := builder.try_add_run(run)):
                break
            rejection_reason = rejection_reason or reason
        else:
            test_keys = run.get_split_keys("test")
            builders_by_task[run.task].append(_GroupBuilder([run], test_keys, len(test_keys), rejection_reason))
    groups: list[RunGroup] = []
    groups_by_symbol: dict[str, list[RunGroup]] = defaultdict(list)
    all_builders = (builder for builders in builders_by_task.values() for builder in builders)
    for builder in sorted(all_builders, key=_GroupBuilder.get_sort_key):
        task, reason = builder.runs[0].task, None
        if earlier_groups := groups_by_symbol[task.symbol] or groups[:1]:
            differences = min((_describe_differences(task, group.task) for group in earlier_groups), key=len)
            # A task's first builder has no rejection reason. If a later one has outgrown it, use the second's.
            reason = "; ".join(differences) or builder.rejection_reason or builders_by_task[task][1].rejection_reason
        groups.append(RunGroup(tuple(builder.runs), reason))
        groups_by_symbol[task.symbol].append(groups[-1])
    return groups


def convert_daily_scores(daily: pd.DataFrame) -> pd.DataFrame:
    """Add the columns by which forecast tables are aligned. The members' mean return identifies the universe."""
    return daily.assign(date=daily["origin"], step=1, actual=daily["mean_return"], baseline=daily["baseline_rank_ic"])


def compute_actual_returns(rows: pd.DataFrame | Records, task: ForecastTask) -> Floats:
    """The actuals as returns since their origin, which a later dividend adjustment of all prices does not change."""
    actual: Floats = np.asarray(rows["actual"])
    if task.kind != "level":
        return actual
    floor = LEVEL_FLOORS[task.target]
    return np.asarray((actual - floor) / (np.asarray(rows["baseline"]) - floor) - 1)


def find_first_mismatch(returns: Floats, other_returns: Floats) -> int | None:
    """The first index at which the two series differ by more than the tolerance."""
    is_mismatch = np.abs(returns - other_returns) > _RETURN_TOLERANCE * np.sqrt(np.mean(returns**2)) + 1e-12
    return int(is_mismatch.argmax()) if is_mismatch.any() else None


@dataclass
class _GroupBuilder:
    """A group under construction. `rejection_reason` says why its first run did not join its task's first group."""

    runs: list[ScoredRun]
    shared_test_keys: Ints
    max_test_row_count: int
    rejection_reason: str | None

    def try_add_run(self, run: ScoredRun) -> str | None:
        """Add `run` and return None, or return the reason why it is not comparable."""
        first_run, task = self.runs[0], run.task
        shared_test_keys = _intersect_keys(self.shared_test_keys, run.get_split_keys("test"))
        max_test_row_count = max(self.max_test_row_count, run.row_counts["test"])
        if task.is_fixed_origin and not len(shared_test_keys):
            return "the fixed origins differ"
        if len(shared_test_keys) < _compute_min_shared_rows(task, max_test_row_count):
            count = len(shared_test_keys) // task.step_count
            return "the test spans share " + (f"only {format_count(count, 'origin')}" if count else "no origins")
        keys = _intersect_keys(first_run.row_keys, run.row_keys)
        reference, rows = first_run.select_rows(keys), run.select_rows(keys)
        if task.kind == "rank":
            is_different = ~np.isclose(rows["symbol_count"], reference["symbol_count"], _MEMBER_COUNT_TOLERANCE)
            if is_different.any():
                return f"the members differ, first on {format_date(reference['date'][is_different][0])}"
        index = find_first_mismatch(compute_actual_returns(reference, task), compute_actual_returns(rows, task))
        if index is not None:
            return f"the actual returns differ, first on {format_date(reference['date'][index])}"
        self.runs.append(run)
        self.shared_test_keys, self.max_test_row_count = shared_test_keys, max_test_row_count
        return None

    def get_sort_key(self) -> tuple[int, str, int, bool, int]:
        task = self.runs[0].task
        return -len(self.runs), task.symbol, list(TARGET_KINDS).index(task.target), task.is_fixed_origin, task.horizon


def _intersect_keys(first: Ints, second: Ints) -> Ints:
    return first if np.array_equal(first, second) else np.intersect1d(first, second)


def _compute_min_shared_rows(task: ForecastTask, max_row_count: int) -> float:
    """Paths from one fixed origin need one row: they are compared up to the end of the shortest."""
    return 1 if task.is_fixed_origin else max(1, min(MIN_SHARED_ORIGINS * task.step_count, max_row_count / 2))


def _select_overlapping_majority(run_keys: Mapping[ScoredRun, Ints], min_rows: float) -> dict[ScoredRun, Ints]:
    """The runs that share `min_rows` with the run whose span ends at the median date, if they are more than half."""
    median_keys = sorted(run_keys.values(), key=lambda keys: keys[-1])[len(run_keys) // 2]
    overlapping = {run: keys for run, keys in run_keys.items() if len(_intersect_keys(keys, median_keys)) >= min_rows}
    return overlapping if 2 * len(overlapping) > len(run_keys) else {}


def _rescale_to_reference(rows: Records, reference: Records, task: ForecastTask) -> Records:
    """A later download scales all adjusted prices by a factor, which is the ratio of the two tables' baselines."""
    if (rows["actual"] == reference["actual"]).all() and (rows["baseline"] == reference["baseline"]).all():
        return rows
    rescaled = rows.copy()
    rescaled["actual"], rescaled["baseline"] = reference["actual"], reference["baseline"]
    if task.kind == "level":
        floor = LEVEL_FLOORS[task.target]
        factor = (reference["baseline"] - floor) / (rows["baseline"] - floor)
        for name in ("forecast", "lower", "upper"):
            rescaled[name] = reference["baseline"] + factor * (rows[name] - rows["baseline"])
    return rescaled


def _describe_differences(task: ForecastTask, other_task: ForecastTask) -> list[str]:
    other = other_task.to_columns()
    return [
        f"the {name} is {value}, not {other[name]}" for name, value in task.to_columns().items() if value != other[name]
    ]
