"""The `sweep` settings, resolved against the search space and the objective."""

from dataclasses import dataclass, replace
from functools import cached_property

from foretick.errors import ConfigError
from foretick.evaluation.metrics import Metric
from foretick.evaluation.objectives import Objective
from foretick.evaluation.selection import SelectionRule
from foretick.limits import MAX_TRIAL_COUNT, check_limit
from foretick.models.specs import remove_config_only_defaults
from foretick.trading.performance import SHARPE
from foretick.trading.strategies import Strategy
from foretick.tuning.search_space import Point, SearchSpace

_UNDEFINED_FOR_BASELINE = ("direction_accuracy",)
"""A trial that equals the baseline would fail on these metrics."""


@dataclass(frozen=True)
class SearchOptions:
    """`batch_size` trials may run concurrently, or a third of the trials so far if that is more.

    The proposed trials depend on `batch_size`, and not on the number of workers. Timeouts are in seconds.
    `max_trials` is None for the whole grid. `is_legacy` marks a study that release 0.1.0 began: it has no
    `reference_points`, and its trials have no stored losses. With a `strategy`, every trial is traded too.
    """

    space: SearchSpace
    grid: list[Point] | None
    max_trials: int | None
    metric: Metric
    sampler: str
    batch_size: int
    prune: bool
    timeout: float | None
    trial_timeout: float | None
    selection: SelectionRule
    is_selection_explicit: bool = False
    is_legacy: bool = False
    strategy: Strategy | None = None

    def __post_init__(self) -> None:
        if self.timeout is None:
            fix = "Lower it, or set sweep.timeout."
            check_limit(f"sweep.trials={self.max_trials or self.trial_count}", self.trial_count, MAX_TRIAL_COUNT, fix)

    def convert_to_legacy(self) -> SearchOptions:
        specs = {name: remove_config_only_defaults(spec) for name, spec in self.space.specs.items()}
        return replace(self, space=replace(self.space, specs=specs), selection="best", is_legacy=True)

    @cached_property
    def reference_points(self) -> list[Point]:
        """The first trials under every sampler: the default configs, and then the points that resemble the baseline."""
        if self.is_legacy:
            return []
        default_points = self.space.default_points
        baseline_points = [] if self.metric.name in _UNDEFINED_FOR_BASELINE else self.space.baseline_points
        return [*default_points, *(point for point in baseline_points if point not in default_points)]

    @cached_property
    def point_count(self) -> int | None:
        """The number of points in the grid or among `reference_points`. None if there is no grid."""
        return len(self.grid) + sum(point not in self.grid for point in self.reference_points) if self.grid else None

    @property
    def trial_count(self) -> int:
        """`max_trials`, or `point_count` if that is smaller."""
        return min(count for count in (self.max_trials, self.point_count) if count)

    @property
    def metric_key(self) -> str:
        """The name under which runs log the optimized metric, such as `val_rmse`."""
        return f"val_{self.metric.name}"

    @property
    def is_maximizing(self) -> bool:
        return self.metric.direction == "maximize"


def list_grid_points(space: SearchSpace, sampler: str) -> list[Point] | None:
    """Every point that `sampler` can propose, or None if there are too many to list."""
    grid = space.build_grid(MAX_TRIAL_COUNT) if sampler == "grid" or space.is_discrete else None
    if sampler == "grid" and grid is None:
        raise ConfigError(
            f"sweep.sampler=grid gives over {MAX_TRIAL_COUNT:,} points. Narrow the space, or use sweep.sampler=tpe."
        )
    return grid


def resolve_metric(setting: str | None, objective: Objective, strategy: Strategy | None = None) -> Metric:
    """The metric that `sweep.metric` names, with or without `val_`. The default is the objective's loss."""
    metrics = {
        metric.name: metric for metric in (*objective.metrics, *([SHARPE] if strategy else [])) if metric.direction
    }
    name = (setting or objective.loss_metric).removeprefix("val_")
    if name == SHARPE.name and not strategy:
        raise ConfigError(
            f"sweep.metric={setting} needs a strategy. Add strategy=long_flat or long_short for prices and returns, "
            "volatility_target for target=volatility, or top_k for target=rank."
        )
    if name not in metrics:
        hint = "A sweep never sees the test span. " if name.startswith("test_") else ""
        raise ConfigError(
            f"sweep.metric={setting} cannot rank these trials. {hint}Choose one of: {', '.join(metrics)}."
        )
    return metrics[name]
