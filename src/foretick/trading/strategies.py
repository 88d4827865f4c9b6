"""The strategies: rules that turn a signal and the current weights into target weights.

The fields of each class are the keys of its file in conf/strategy/.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from foretick.data.bars import Floats, Kind, Mask
from foretick.data.targets import TARGET_KINDS
from foretick.errors import ConfigError, format_invalid_value
from foretick.record_schema import RecordSchema

BASIS_POINT = 1e-4
_MAX_DEFAULT_K, _MEMBERS_PER_HOLDING, _HOLDINGS_PER_REPLACEMENT = 50, 5, 10
_DELISTING_DAYS, _A_SHARE_DELISTING_DAYS = 90, 365


class TradeInputs(NamedTuple):
    """What is known at the close at which a signal is traded. Each array has one entry per symbol.

    `weights` are fractions of the portfolio's value, and the rest is cash. `was_quoted` is as of the signal's origin.
    """

    signal: Floats
    weights: Floats
    is_tradable: Mask
    was_quoted: Mask
    periods_per_year: float


@dataclass(frozen=True)
class Strategy(ABC):
    """`cost_bps` is paid on the value of each purchase and each sale. `delay` is in bars."""

    name: ClassVar[str]
    kinds: ClassVar[tuple[Kind, ...]]

    cost_bps: float = 10
    delay: int = 1

    def __post_init__(self) -> None:
        self._require_number("cost_bps", 0, 10_000)
        self._require_number("delay", 0, is_integer=True)

    @abstractmethod
    def choose_weights(self, inputs: TradeInputs) -> Floats:
        """The target weights. The simulator leaves the weight of a symbol that is not tradable as it is."""

    def resolve_defaults(self, member_count: int) -> Self:
        """A copy in which the defaults that depend on the size of the universe are numbers."""
        return self

    def check_backtest(self, target: str, mode: str) -> None:
        """Raise ConfigError unless this strategy can trade the forecasts of such a backtest."""
        if TARGET_KINDS[target] not in self.kinds:
            raise ConfigError(f"strategy={self.name} cannot trade target={target}. Use {suggest_strategies(target)}.")
        if mode == "fixed":
            raise ConfigError(
                f"strategy={self.name} needs a forecast from every bar, and backtest.mode=fixed has one origin for "
                "each span. Train with backtest.mode=rolling."
            )

    def check_span(self, split: str, bar_count: int) -> None:
        """Raise ConfigError unless the span has two returns after the first trade."""
        if bar_count < self.delay + 2:
            raise ConfigError(
                f"strategy.delay={self.delay} needs a {split} span of {self.delay + 2:,} bars or more, and it has "
                f"{bar_count:,}. Lower strategy.delay, or lengthen backtest.{split}."
            )

    def to_dict(self) -> dict[str, Any]:
        """The `strategy` section of a config."""
        return {"name": self.name, **_SCHEMAS[self.name].dump_record(self)}

    def _require_number(self, key: str, low: float, high: float = math.inf, is_integer: bool = False) -> None:
        value, types = getattr(self, key), (int,) if is_integer else (int, float)
        if not (type(value) in types and low <= value <= high and value != math.inf):
            bounds = f", {low:g} or more" if high == math.inf else f" from {low:g} to {high:,g}"
            expected = f"a {'whole ' if is_integer else ''}number{bounds}"
            raise ConfigError(format_invalid_value(f"strategy.{key}", value, expected))


@dataclass(frozen=True)
class LongFlat(Strategy):
    """Long if the expected return is positive, else in cash. Within `threshold_bps` of zero, it does not trade."""

    name, kinds = "long_flat", ("level", "return")
    _falling_weight: ClassVar[float] = 0.0

    threshold_bps: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_number("threshold_bps", 0)

    def choose_weights(self, inputs: TradeInputs) -> Floats:
        expected_return, current_weight = inputs.signal.item(), inputs.weights.item()
        direction = current_weight if abs(expected_return) < self.threshold_bps * BASIS_POINT else expected_return
        return np.array([1.0 if direction > 0 else self._falling_weight if direction < 0 else 0.0])


@dataclass(frozen=True)
class LongShort(LongFlat):
    """Short instead of in cash if the expected return is negative. A short position is reset to -1 on every bar."""

    name = "long_short"
    _falling_weight = -1.0


@dataclass(frozen=True)
class VolatilityTarget(Strategy):
    """The weight is `annual_volatility` over the annualized forecast, at most `max_leverage`.

    It trades only if the current weight differs from that by more than the fraction `tolerance` of it.
    """

    name, kinds = "volatility_target", ("volatility",)

    annual_volatility: float = 0.15
    max_leverage: float = 1
    tolerance: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_number("annual_volatility", 0.001, 2)
        self._require_number("max_leverage", 0.01, 100)
        self._require_number("tolerance", 0, 0.9)

    def choose_weights(self, inputs: TradeInputs) -> Floats:
        annual_forecast, current_weight = inputs.signal.item() * inputs.periods_per_year**0.5, inputs.weights.item()
        weight = min(self.annual_volatility / annual_forecast, self.max_leverage)
        is_close = abs(current_weight - weight) <= self.tolerance * weight and current_weight <= self.max_leverage
        return np.array([current_weight if is_close else weight], dtype=np.float64)


@dataclass(frozen=True)
class TopK(Strategy):
    """Holds `k` members, and on each date replaces up to `max_replacements` of them with better ones.

    A holding that has left the universe is sold besides. One that cannot be traded keeps its slot, and uses up no
    replacement. Purchases share the cash equally, and the other holdings are not rebalanced. A holding without a quote
    for `delisting_days` calendar days is closed at its last close, changed by `delisting_return`.
    """

    name, kinds = "top_k", ("rank",)

    k: int | None = None
    max_replacements: int | None = None
    delisting_days: int | None = None
    delisting_return: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, low in {"k": 1, "max_replacements": 0, "delisting_days": 1}.items():
            if getattr(self, key) is not None:
                self._require_number(key, low, is_integer=True)
        self._require_number("delisting_return", -1, 1)

    def resolve_defaults(self, member_count: int) -> Self:
        k = self.k or max(1, min(_MAX_DEFAULT_K, member_count // _MEMBERS_PER_HOLDING))
        default_count = max(1, k // _HOLDINGS_PER_REPLACEMENT)
        return replace(
            self, k=k, max_replacements=default_count if self.max_replacements is None else self.max_replacements
        )

    def check_member_count(self, member_count: int) -> None:
        """`member_count` is the largest number of members on one date."""
        if (self.k or 0) > member_count:
            raise ConfigError(f"strategy.k={self.k} exceeds the {member_count} members of the universe. Lower it.")

    def get_delisting_days(self, is_a_share: Mask) -> Floats:
        """By symbol. A-shares often resume trading after a suspension of several months."""
        defaults = np.where(is_a_share, _A_SHARE_DELISTING_DAYS, _DELISTING_DAYS)
        return np.full(len(is_a_share), self.delisting_days or defaults, dtype=np.float64)

    def choose_weights(self, inputs: TradeInputs) -> Floats:
        assert self.k is not None
        scores, weights, has_score = inputs.signal, inputs.weights.copy(), ~np.isnan(inputs.signal)
        is_held = weights > 0
        weights[inputs.was_quoted & ~has_score & inputs.is_tradable] = 0
        ranking = np.flatnonzero(has_score & inputs.is_tradable)
        ranking = ranking[np.argsort(-scores[ranking], kind="stable")]
        candidates, worst_holdings = ranking[~is_held[ranking]], ranking[is_held[ranking]][::-1]
        vacancy_count = self.k - np.count_nonzero(weights)
        challengers = candidates[vacancy_count:][: self.max_replacements][: len(worst_holdings)]
        replacement_count = np.count_nonzero(scores[challengers] > scores[worst_holdings[: len(challengers)]])
        weights[worst_holdings[:replacement_count]] = 0
        if slot_count := vacancy_count + replacement_count:
            weights[candidates[:slot_count]] = max(0.0, 1 - weights.sum()) / slot_count
        return weights


STRATEGIES: dict[str, type[Strategy]] = {cls.name: cls for cls in (LongFlat, LongShort, VolatilityTarget, TopK)}
_SCHEMAS: dict[str, RecordSchema[Any]] = {
    name: RecordSchema(STRATEGIES[name], "cost_bps", "delay", *keys)
    for name, keys in {
        LongFlat.name: ["threshold_bps"],
        LongShort.name: ["threshold_bps"],
        VolatilityTarget.name: ["annual_volatility", "max_leverage", "tolerance"],
        TopK.name: ["k", "max_replacements", "delisting_days", "delisting_return"],
    }.items()
}


def build_strategy(section: Mapping[str, Any]) -> Strategy:
    """The inverse of `Strategy.to_dict`. Raises ConfigError for an unknown name or key, or an invalid value."""
    if (name := section.get("name")) not in list(STRATEGIES):
        raise ConfigError(format_invalid_value("strategy.name", name, f"one of {', '.join(STRATEGIES)}"))
    keys = STRATEGIES[name]().to_dict()
    if unknown_keys := [key for key in section if key not in keys]:
        raise ConfigError(f"strategy.{unknown_keys[0]} is not a setting of {name}. Its keys are: {', '.join(keys)}.")
    strategy: Strategy = _SCHEMAS[name].load_record({key: value for key, value in section.items() if key != "name"})
    return strategy


def suggest_strategies(target: str) -> str:
    """As in "strategy=long_flat or strategy=long_short"."""
    return " or ".join(f"strategy={name}" for name, cls in STRATEGIES.items() if TARGET_KINDS[target] in cls.kinds)
