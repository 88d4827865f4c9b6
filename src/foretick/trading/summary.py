"""The result of trading a run, judged against everything else that was tried on the same data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from foretick.data.bars import Floats
from foretick.record_schema import RecordSchema
from foretick.trading.overfitting import compute_deflated_sharpe, compute_overfitting_probability
from foretick.trading.performance import TradingVerdict, get_trading_verdict
from foretick.trading.simulation import SimulatedTrades

MIN_OVERFITTING_TRIAL_COUNT = 4


@dataclass(frozen=True)
class TrialCounts:
    """Distinct trials: forecasts from `sweeps` and from other `runs`, and the `strategies` after each one's first."""

    sweeps: int = 0
    runs: int = 0
    strategies: int = 0

    @property
    def total(self) -> int:
        return self.sweeps + self.runs + self.strategies


@dataclass(frozen=True)
class TradingSummary:
    """The content of trading.json. `strategy` is its config section, with the defaults resolved.

    `trial_counts` deflate the Sharpe ratio. `overfitting_trial_count` of those trials have returns on the same
    validation dates, from which the probability of backtest overfitting is computed. `has_pretraining_overlap` is
    whether the model's pretraining data can include the test span, which limits the verdict to `unproven`.
    """

    strategy: dict[str, Any]
    target: str
    periods_per_year: float
    metrics: dict[str, float]
    verdict: TradingVerdict
    trial_counts: TrialCounts
    overfitting_trial_count: int
    has_pretraining_overlap: bool
    notes: list[str]

    @property
    def row(self) -> dict[str, Any]:
        """Its columns in `Batch.table`."""
        names = ("test_sharpe", "test_benchmark_sharpe", "test_deflated_sharpe")
        return {name: self.metrics.get(name) for name in names} | {"trading_verdict": self.verdict}

    def to_dict(self) -> dict[str, Any]:
        return _SUMMARY_SCHEMA.dump_record(self) | {"trial_counts": _COUNTS_SCHEMA.dump_record(self.trial_counts)}

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> TradingSummary:
        return _SUMMARY_SCHEMA.load_record(
            {**stored, "trial_counts": _COUNTS_SCHEMA.load_record(stored["trial_counts"])}
        )


_COUNTS_SCHEMA = RecordSchema(TrialCounts, "sweeps", "runs", "strategies")
_SUMMARY_SCHEMA = RecordSchema(
    TradingSummary,
    *(
        "strategy",
        "target",
        "periods_per_year",
        "metrics",
        "verdict",
        "trial_counts",
        "overfitting_trial_count",
        "has_pretraining_overlap",
        "notes",
    ),
)


def summarize_trades(
    trades: SimulatedTrades,
    target: str,
    trial_counts: TrialCounts,
    trial_moments: Sequence[Floats],
    has_pretraining_overlap: bool = False,
) -> TradingSummary:
    """`trial_moments` are the `ReturnBlocks.moments` of the trials whose key is that of `trades`, including its own."""
    metrics, moments = dict(trades.metrics), np.array(trial_moments)
    if len(moments) >= MIN_OVERFITTING_TRIAL_COUNT and np.ptp(moments, axis=0).any():
        metrics["val_overfitting_probability"] = compute_overfitting_probability(moments)
    strategy, periods_per_year = trades.strategy.to_dict(), trades.periods_per_year
    summary = TradingSummary(
        strategy,
        target,
        periods_per_year,
        metrics,
        "unproven",
        trial_counts,
        len(moments),
        has_pretraining_overlap,
        trades.notes,
    )
    return deflate_summary(summary, trades.returns, trial_counts)


def deflate_summary(summary: TradingSummary, returns: pd.DataFrame, trial_counts: TrialCounts) -> TradingSummary:
    """A copy with the deflated Sharpe ratio and the verdict for `trial_counts`. `returns` is as in returns.csv."""
    metrics = dict(summary.metrics)
    if "test_sharpe_lower" in metrics:  # the returns are numerous enough, and have a variance
        net_returns = returns["net_return"][returns["split"] == "test"].to_numpy()
        metrics["test_deflated_sharpe"] = compute_deflated_sharpe(net_returns, trial_counts.total)
    verdict = get_trading_verdict(metrics, trial_counts.total, summary.has_pretraining_overlap)
    return replace(summary, metrics=metrics, verdict=verdict, trial_counts=trial_counts)
