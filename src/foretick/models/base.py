"""The model interface that backtests, sweeps, the registry and the server all call."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import pandas as pd

from foretick.data.bars import Bars, Floats, Ints, Kind
from foretick.errors import ConfigError

type State = dict[str, Any]
"""The fitted parameters of a model: nested dicts and lists of JSON values, NumPy arrays and bytes.

Saved models store these keys, so write them explicitly and never change one that has been released.
"""


@dataclass
class Findings:
    """The report of a fitted model, which train runs and sweep winners log."""

    choices: dict[str, str] = field(default_factory=dict)
    """What the fit selected, such as an order or a list of features."""
    figures: dict[str, float] = field(default_factory=dict)
    """Scalar statistics, such as the log-likelihood."""
    curves: dict[str, list[float]] = field(default_factory=dict)
    """Training curves, with one value per epoch."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Each table is written as NAME.csv, without its index."""
    residuals: dict[str, Floats] = field(default_factory=dict)
    """In-sample one-step errors. Each series gets the residual tests and plots."""

    def add_component(self, slot: str, component: Findings) -> None:
        """Merge the findings of a hybrid's component, prefixing each of its names with `slot` and a dot."""
        for group, entries in vars(component).items():
            getattr(self, group).update({f"{slot}.{name}": value for name, value in entries.items()})


class Immutable:
    """A fit's result that is never modified, so that the deep copy of a model before each refit can share it."""

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self


class Model(ABC):
    """What a `Forecaster` and a `Ranker` share: construction from a spec, saved state, and components.

    The keys of a model's YAML file, apart from `_target_`, `name` and `space`, are its constructor's arguments. A model
    must support `copy.deepcopy`.

    A saved model whose spec lacks an argument gets the constructor's default. So an argument that is added to a
    released model needs a default that reproduces the earlier behaviour.
    """

    seed: int = 0
    """The run's seed, set after construction. All randomness must derive from it."""

    @abstractmethod
    def state(self) -> State:
        """Everything that a forecast and a warm start need, beyond the constructor's arguments."""

    @abstractmethod
    def restore(self, state: State) -> None:
        """Load a value that `state()` returned into a newly constructed model."""

    # Optional hooks, documented in docs/own-model.md. Renaming one would silently disable users' overrides of it.

    kinds: ClassVar[frozenset[Kind]] = frozenset({"level", "return"})
    """The kinds of series that the model can forecast."""
    slow: ClassVar[bool] = False
    """Whether a fit is expensive enough for a sweep to prune poor trials."""
    reads_features: ClassVar[bool] = False
    """Whether the model uses the columns of `data.features`."""
    feature_argument: ClassVar[str | None] = None
    """The boolean argument that makes the model use `data.features`. It is an error to set it without them."""

    @property
    def warmup(self) -> int:
        """The minimum number of bars from which the fitted model can forecast."""
        return 1

    @property
    def memory(self) -> int:
        """The number of bars after which a forecast no longer depends on where the history starts."""
        return self.warmup

    @property
    def requirements(self) -> frozenset[str]:
        """The Python distributions that loading and forecasting need, beyond NumPy and pandas."""
        return frozenset().union(*map(collect_requirements, self.parts.values()))

    @property
    def argument_limits(self) -> Mapping[str, int]:
        """The maximum of each size argument in a new run or search space. A saved model loads with any value."""
        return {}

    def idle_settings(self) -> Mapping[str, str]:
        """Map each argument that has no effect to the setting that disables it, as in `{"gamma": "kernel=linear"}`."""
        return {}

    def pin_arguments(self) -> Mapping[str, Any]:
        """The arguments that a new run stores in place of the given ones, such as a checkpoint's exact revision.

        It is called before any work, and raises ConfigError if a library or a file that the model needs is missing.
        """
        return {}

    # Called by foretick. These apply the hooks above to a model and its parts, and only hybrids override them.

    @property
    def parts(self) -> Mapping[str, Model]:
        """A hybrid's components, by slot: the public attributes that are models."""
        return {slot: part for slot, part in vars(self).items() if isinstance(part, Model) and slot[0] != "_"}

    @property
    def is_slow(self) -> bool:
        return self.slow or any(part.is_slow for part in self.parts.values())

    @property
    def uses_features(self) -> bool:
        is_enabled = bool(self.feature_argument and getattr(self, self.feature_argument))
        return self.reads_features or is_enabled or any(part.uses_features for part in self.parts.values())

    def check_kind(self, kind: Kind) -> None:
        """Raise ConfigError if the model cannot forecast a series of this `kind`."""
        if kind in self.kinds:
            return
        if "rank" in self.kinds:
            raise ConfigError(f"{type(self).__name__} ranks symbols. It takes target=rank.")
        if kind == "rank":
            raise ConfigError(
                f"{type(self).__name__} forecasts one series, so it cannot take target=rank. Use model=lightgbm, "
                "ridge, sklearn, lstm or factor, or a foretick.Ranker of your own."
            )
        mean_targets = "close, return, log_return" if "return" in self.kinds else "close"
        targets = "volatility" if self.kinds == {"volatility"} else f"{mean_targets} or cumulative_return"
        raise ConfigError(f"{type(self).__name__} cannot forecast a {kind} series. It takes target={targets}.")


class Forecaster(Model):
    """A model of one series. A subclass implements `fit`, `forecast`, `state` and `restore`."""

    events: ClassVar[Mapping[str, str]] = {}
    """For each key of `tally`, the sentence that explains it in the run's notes."""

    @abstractmethod
    def fit(self, past: Bars) -> None:
        """Fit on `past`, which ends at the origin. A refit is called on the previous fit, so it can warm-start."""

    @abstractmethod
    def forecast(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        """Forecast with the parameters fixed, as an array of shape (origins, horizon) in the units of `bars.y`.

        `origins` are ascending row indices, from `warmup - 1` on. Row i is for the bars after `origins[i]`, and may use
        only `bars[: origins[i] + 1]`. `bars` need not start where the training bars did. The call must not mutate the
        model.
        """

    def describe(self, past: Bars) -> Findings:
        """Report on the last fit, which was made on `past`."""
        return Findings()

    def tally(self, bars: Bars, origins: Ints, horizon: int) -> dict[str, int]:
        """Count the events, such as fallbacks, that a `forecast` call with these arguments should report."""
        return {}

    @property
    def parts(self) -> Mapping[str, Forecaster]:
        return {slot: part for slot, part in super().parts.items() if isinstance(part, Forecaster)}

    def describe_event(self, event: str) -> str:
        """The sentence for `event` from the `events` of this model or of a part, or an empty string."""
        descriptions = (self.events.get(event), *(part.describe_event(event) for part in self.parts.values()))
        return next(filter(None, descriptions), "")


class StatelessForecaster(Forecaster):
    """A model without fitted parameters, whose subclass implements only `forecast`."""

    def fit(self, past: Bars) -> None:
        """There are no parameters to fit."""

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> None:
        """There are no parameters to restore."""


def collect_requirements(model: Model) -> frozenset[str]:
    """`model.requirements` as a frozenset. A user's model may declare any collection of names, one name, or None."""
    declared: object = model.requirements or ()
    names = [declared] if isinstance(declared, str) else declared
    if not (isinstance(names, Collection) and all(isinstance(name, str) and name for name in names)):
        raise ConfigError(
            f"{type(model).__name__}.requirements={declared!r} must be an attribute or a property that holds the names "
            'of pip distributions, such as ("xgboost",).'
        )
    return frozenset(names)


def format_model_name(model: Model) -> str:
    """The class name in snake case, for error messages. For a built-in model this is its name in conf/model."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(model).__name__).lower()


def validate_argument(model: Model, name: str, is_valid: bool, expected: str) -> None:
    """Unless `is_valid`, raise ConfigError with the constructor argument's `name`, its value and what is `expected`."""
    if not is_valid:
        raise ConfigError(f"{format_model_name(model)}: {name}={getattr(model, name)} must be {expected}.")
