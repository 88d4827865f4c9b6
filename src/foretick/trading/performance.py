"""Statistics of simulated returns, and the verdict. Cash earns nothing, so a Sharpe ratio has no risk-free rate."""

import math
import re
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
import scipy

from foretick.data.bars import Floats
from foretick.evaluation.metrics import Metric
from foretick.evaluation.selection import compute_batch_means
from foretick.evaluation.significance import Undefined, estimate_long_run_variance
from foretick.models.identification import SIGNIFICANCE_LEVEL
from foretick.trading.strategies import BASIS_POINT

TradingVerdict = Literal["profitable", "benchmark_exposure", "unproven", "loses", "no_trades"]

SHARPE = Metric("sharpe", lambda _: Undefined("forecasts need a strategy"), "Sharpe", ".2f", "maximize")
"""As a `sweep.metric`. Its value comes from `measure_performance`."""
MIN_PERIOD_COUNT = 20
"""Fewer returns get no interval and no test."""
INTERVAL_QUANTILE = 1.959964
"""Standard errors on each side of a 95% interval."""
_MIN_DEVIATION = 1e-12
_METRIC_PATTERN = re.compile(
    r"(val|test)_(gross_|benchmark_|baseline_|deflated_|excess_)?(sharpe(_lower|_upper)?|annual_return|max_drawdown"
    r"|excess_return(_error)?|turnover|break_even_cost_bps|alpha_p|overfitting_probability)"
)


def is_trading_metric(name: str) -> bool:
    """Whether a run's metric comes from its strategy, and not from its forecasts alone."""
    return _METRIC_PATTERN.fullmatch(name) is not None


def has_variance(returns: Floats) -> bool:
    return len(returns) > 1 and bool(returns.std() > _MIN_DEVIATION)


def compute_sharpe(returns: Floats, periods_per_year: float) -> float:
    """Annualized. It is 0 for returns without variance, such as those of a portfolio in cash."""
    return float(returns.mean() / returns.std(ddof=1) * math.sqrt(periods_per_year)) if has_variance(returns) else 0.0


def compute_equity(returns: Floats) -> Floats:
    """The value of 1 after each period."""
    return np.cumprod(np.maximum(1 + returns, 0))


def compute_drawdowns(returns: Floats) -> Floats:
    """The loss since the highest earlier value, including the initial one, as a positive fraction."""
    equity = compute_equity(returns)
    return np.asarray(1 - equity / np.maximum(np.maximum.accumulate(equity), 1))


def compute_annual_return(returns: Floats, periods_per_year: float) -> float:
    """The compound annual growth rate. It overflows to infinity for a large gain in a few intraday bars."""
    with np.errstate(over="ignore"):
        return float(compute_equity(returns)[-1] ** (periods_per_year / len(returns)) - 1)


def compute_net_returns(table: pd.DataFrame, cost_bps: float) -> Floats:
    """`table` has the columns of returns.csv."""
    return np.asarray(table["gross_return"].to_numpy() - table["turnover"].to_numpy() * cost_bps * BASIS_POINT)


def compute_sharpe_scores(returns: Floats, periods_per_year: float) -> Floats:
    """As `compute_metric_scores`: batch means whose mean is minus the Sharpe ratio, and whose error is its error."""
    influence = _compute_sharpe_influence(returns) * math.sqrt(periods_per_year)
    return -compute_batch_means(compute_sharpe(returns, periods_per_year) + influence)


def measure_returns(returns: Floats, periods_per_year: float, prefix: str = "") -> dict[str, float]:
    return {
        f"{prefix}sharpe": compute_sharpe(returns, periods_per_year),
        f"{prefix}annual_return": compute_annual_return(returns, periods_per_year),
        f"{prefix}max_drawdown": float(compute_drawdowns(returns).max()),
    }


def measure_excess_return(excess_returns: Floats, periods_per_year: float, prefix: str = "") -> dict[str, float]:
    """The annualized mean and, if there are enough periods, its standard error."""
    metrics = {f"{prefix}excess_return": float(excess_returns.mean() * periods_per_year)}
    if len(excess_returns) >= MIN_PERIOD_COUNT:
        metrics[f"{prefix}excess_return_error"] = _estimate_standard_error(excess_returns) * periods_per_year
    return metrics


def measure_performance(table: pd.DataFrame, periods_per_year: float) -> dict[str, float]:
    """The metrics of one split of returns.csv, without a prefix. An undefined metric is absent."""
    gross, net, benchmark, turnover = (
        table[name].to_numpy() for name in ("gross_return", "net_return", "benchmark_return", "turnover")
    )
    metrics = {
        **measure_returns(net, periods_per_year),
        **measure_excess_return(net - benchmark, periods_per_year),
        "turnover": float(turnover.mean() * periods_per_year),
        **measure_returns(gross, periods_per_year, "gross_"),
        **measure_returns(benchmark, periods_per_year, "benchmark_"),
    }
    if turnover.any():
        metrics["break_even_cost_bps"] = float(gross.sum() / turnover.sum() / BASIS_POINT)
        metrics["excess_break_even_cost_bps"] = float((gross - benchmark).sum() / turnover.sum() / BASIS_POINT)
    if len(net) >= MIN_PERIOD_COUNT and has_variance(net):
        margin = INTERVAL_QUANTILE * _estimate_standard_error(_compute_sharpe_influence(net)) * periods_per_year**0.5
        metrics |= {"sharpe_lower": metrics["sharpe"] - margin, "sharpe_upper": metrics["sharpe"] + margin}
        metrics["alpha_p"] = _test_alpha(net, benchmark)
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def adjust_p_value(p_value: float, trial_count: int) -> float:
    """The probability that the smallest of `trial_count` independent p-values is at most `p_value` (Šidák, 1967)."""
    return 1 - (1 - p_value) ** trial_count


def get_trading_verdict(
    metrics: Mapping[str, float], trial_count: int, has_pretraining_overlap: bool = False
) -> TradingVerdict:
    """`metrics` have their split's prefix, and include `test_deflated_sharpe` where that is defined."""
    if not metrics["test_turnover"]:
        return "no_trades"
    if metrics.get("test_annual_return", math.inf) <= 0:
        return "loses"
    if has_pretraining_overlap or metrics.get("test_deflated_sharpe", 0) < 1 - SIGNIFICANCE_LEVEL:
        return "unproven"
    # In a rising market, exposure alone passes the deflation, and the luckiest trial has a significant alpha.
    has_alpha = adjust_p_value(metrics["test_alpha_p"], trial_count) < SIGNIFICANCE_LEVEL
    return "profitable" if has_alpha else "benchmark_exposure"


def _compute_sharpe_influence(returns: Floats) -> Floats:
    """Each period's first-order effect on the Sharpe ratio. Its variance is that of Mertens (2002)."""
    if not has_variance(returns):
        return np.zeros(len(returns))
    scores = (returns - returns.mean()) / returns.std()
    return np.asarray(scores - returns.mean() / returns.std() / 2 * (scores**2 - 1))


def _estimate_standard_error(values: Floats) -> float:
    """Of the mean: Newey and West's, or that of independent values if it is larger."""
    lag_count = int(4 * (len(values) / 100) ** (2 / 9))
    variance = max(float(values.var()), estimate_long_run_variance(values, lag_count, bartlett=True))
    return math.sqrt(variance / (len(values) - 1))


def _test_alpha(returns: Floats, benchmark: Floats) -> float:
    """The one-sided p-value of a positive intercept in the regression of `returns` on `benchmark`."""
    beta = np.cov(returns, benchmark)[0, 1] / benchmark.var(ddof=1) if has_variance(benchmark) else 0.0
    hedged_returns = returns - beta * benchmark
    if not has_variance(hedged_returns):
        return 1.0
    return float(
        scipy.special.stdtr(len(returns) - 2, -hedged_returns.mean() / _estimate_standard_error(hedged_returns))
    )
