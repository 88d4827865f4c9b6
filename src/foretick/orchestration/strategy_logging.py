"""Trading a run's forecasts with the strategy of its config, and logging the result."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from foretick.data.prices import Prices
from foretick.evaluation.run_spec import RunSpec
from foretick.evaluation.significance import OVERLAP_METRIC
from foretick.orchestration.results import RunResult
from foretick.reporting.table_formats import format_csv
from foretick.tracking.run_records import format_json
from foretick.tracking.schema import Artifact, Tag
from foretick.tracking.store import Store
from foretick.tracking.trading_records import make_blocks_tags, make_strategy_params
from foretick.tracking.trial_history import Trial, load_trial_history
from foretick.trading.market import Market
from foretick.trading.simulation import SimulatedTrades, trade_forecasts
from foretick.trading.strategies import Strategy, TopK, build_strategy
from foretick.trading.summary import TradingSummary, summarize_trades


def check_strategy(strategy: Strategy | None, run_spec: RunSpec, prices: Prices) -> None:
    """Raise the ConfigError that trading would raise, before any model is fitted."""
    if strategy:
        strategy.check_span("validation", run_spec.spans.validation)
        strategy.check_span("test", run_spec.spans.test)
    if isinstance(strategy, TopK):
        strategy.check_member_count(int(prices.table.groupby("date")["member"].sum().max()))


def add_strategy_results(store: Store, result: RunResult, config: Mapping[str, Any], prices: Prices) -> RunResult:
    """Log the trades of `config`'s strategy, if it has one, to the run of `result`. A second call updates them."""
    if not (config.get("strategy") and result.audit == "passed"):
        return result
    strategy, market = build_strategy(config["strategy"]), Market.from_prices(prices)
    trades = trade_forecasts(result.forecasts, market, strategy, result.target, result.horizon, with_baseline=True)
    summary = judge_trades(store, result.run_id, trades, result.target)
    files = render_trading_files(trades, summary, f"{strategy.name} with {result.model} on {result.symbol}")
    metrics = result.metrics | summary.metrics
    files[Artifact.SUMMARY] = format_json(json.loads(result.files[Artifact.SUMMARY]) | {"metrics": metrics})
    log_trades(store, result.run_id, trades, summary, files)
    return replace(result, metrics=metrics, files=result.files | files)


def judge_trades(store: Store, forecast_run_id: str, trades: SimulatedTrades, target: str) -> TradingSummary:
    """Deflate by the trials on the same data as the run `forecast_run_id`."""
    trial = Trial(forecast_run_id, make_strategy_params(trades.strategy.to_dict()), trades.blocks)
    history = load_trial_history(store, trial)
    has_overlap = bool(store.get_run(forecast_run_id).metrics.get(f"test_{OVERLAP_METRIC}"))
    return summarize_trades(trades, target, history.counts, history.moments, has_overlap)


def render_trading_files(trades: SimulatedTrades, summary: TradingSummary, title: str) -> dict[str, bytes]:
    from foretick.reporting.figures.trading_charts import plot_trading

    return {
        Artifact.RETURNS: format_csv(trades.returns),
        Artifact.POSITIONS: format_csv(trades.positions),
        Artifact.TRADING: format_json(summary.to_dict()),
        **plot_trading(trades.returns, summary, title),
    }


def log_trades(
    store: Store, run_id: str, trades: SimulatedTrades, summary: TradingSummary, files: Mapping[str, bytes]
) -> None:
    tags = {Tag.TRADING_VERDICT: summary.verdict, **make_blocks_tags(trades.blocks)}
    metrics = summary.metrics | {"deflation_trials": summary.trial_counts.total}
    store.log_files(run_id, files)
    store.log_batch(run_id, make_strategy_params(summary.strategy), metrics, tags)
