"""`simulate`: trade a stored run's forecasts. Nothing is refitted or downloaded."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from foretick.config.simulation_settings import SimulationSettings, load_simulation_settings
from foretick.errors import ConfigError, StoreError
from foretick.formatting import format_horizon
from foretick.orchestration.strategy_logging import judge_trades, log_trades, render_trading_files
from foretick.reporting.console import Displayable, Image, OutputBlock, TextLine
from foretick.reporting.output_files import write_results
from foretick.reporting.trading_text import describe_trading_verdict, render_trading_blocks
from foretick.signals import raise_if_interrupted, trap_keyboard_interrupt
from foretick.tracking.descriptions import format_code_block
from foretick.tracking.registry import Registry, list_model_names
from foretick.tracking.run_records import (
    HasRunId,
    format_date_span,
    format_json,
    read_forecasts,
    read_run_spec,
    read_snapshot,
    resolve_run,
)
from foretick.tracking.schema import SCORED_KINDS, Artifact, Param, RunKind, Tag
from foretick.tracking.scored_runs import get_forecast_task
from foretick.tracking.store import Store, StoredRun, open_store
from foretick.tracking.trading_records import read_trading_summary
from foretick.trading.market import Market
from foretick.trading.simulation import trade_forecasts
from foretick.trading.strategies import suggest_strategies
from foretick.trading.summary import TradingSummary

_INHERITED_PARAMS = (Param.MODEL, Param.SYMBOL, Param.INTERVAL, Param.TARGET, Param.HORIZON)


@dataclass(frozen=True)
class Simulation(TradingSummary, Displayable):
    """`run_id` is the new run, or None in a read-only workspace. `forecast_run_id` is the run that was traded.

    `returns` and `positions` are the tables of returns.csv and positions.csv.
    """

    run_id: str | None
    forecast_run_id: str
    symbol: str
    model: str
    horizon: int
    test_span: str
    returns: pd.DataFrame = field(repr=False, compare=False)
    positions: pd.DataFrame = field(repr=False, compare=False)
    files: dict[str, bytes] = field(repr=False)

    def render_blocks(self) -> list[OutputBlock]:
        return [
            TextLine(f"{self.model} on {self.symbol}: {self.target}, {format_horizon(self.horizon, False)}", "bold"),
            TextLine(f"The forecasts of the run {self.forecast_run_id[:8]}, tested on {self.test_span}."),
            TextLine(),
            *render_trading_blocks(self),
            TextLine(f"Run {self.run_id}" if self.run_id else "Not logged, because the workspace is read-only."),
            Image(self.files["equity.png"]),
        ]


@trap_keyboard_interrupt()
def simulate(
    run: str | HasRunId, *overrides: str | Mapping[str, Any], config_dir: str | Path | None = None, **keys: Any
) -> Simulation:
    """Trade the forecasts of `run`, as in `simulate(result, "strategy.cost_bps=5", strategy="long_flat")`.

    `run` is the id or result of a train run, a sweep, an import or a simulation, or a registered name. The settings
    are `strategy` and its keys, `output_dir` and `tracking`. The default strategy is the one that `run` has, if any.
    The result is logged as a new run.
    """
    with open_store(create=False, allow_read_only=True) as store:
        named_run = _resolve_reference(store, run)
        source = _find_forecast_run(store, named_run)
        has_strategy = Tag.TRADING_VERDICT in named_run.tags
        stored_section = read_trading_summary(store, named_run.id).strategy if has_strategy else None
        settings, task = (
            load_simulation_settings([*overrides, keys], stored_section, config_dir),
            get_forecast_task(source),
        )
        if (strategy := settings.strategy) is None:
            raise ConfigError(
                f"simulate needs a strategy. For target={task.target}, add {suggest_strategies(task.target)}."
            )
        strategy.check_backtest(task.target, task.mode)
        data_run_id = source.tags[Tag.TEMPLATE_RUN] if source.kind == RunKind.IMPORTED else source.id
        prices = read_run_spec(store, data_run_id).make_prices(read_snapshot(store, data_run_id))
        forecasts, market = read_forecasts(store, source), Market.from_prices(prices)
        trades = trade_forecasts(forecasts, market, strategy, task.target, task.horizon, with_baseline=True)
        audit_notes = ["The forecasts were imported, so they are not audited for look-ahead."] * (
            data_run_id != source.id
        )
        trades = replace(trades, notes=[*source.cautions, *audit_notes, *trades.notes])
        summary, model = judge_trades(store, source.id, trades, task.target), source.params[Param.MODEL]
        files = render_trading_files(trades, summary, f"{strategy.name} with {model} on {task.symbol}")
        test_span = format_date_span(*trades.returns.query("split == 'test'")["date"].to_numpy()[[0, -1]])
        raise_if_interrupted()
        run_id = None
        if not store.workspace.is_read_only:
            tags = {
                Tag.TEST_SPAN: test_span,
                Tag.FINGERPRINT: store.get_run(data_run_id).tags[Tag.FINGERPRINT],
                Tag.DESCRIPTION: format_code_block(f"Trading verdict: {describe_trading_verdict(summary)}"),
            }
            run_id = _start_simulation_run(store, source, settings, f"{strategy.name} {model} {task.symbol}", tags)
        identity: dict[str, Any] = {
            "run_id": run_id,
            "forecast_run_id": source.id,
            "symbol": task.symbol,
            "model": model,
        }
        identity |= {"horizon": task.horizon, "test_span": test_span}
        files[Artifact.SUMMARY] = format_json(identity | summary.to_dict())
        if run_id:
            log_trades(store, run_id, trades, summary, files)
            store.end_run(run_id)
    if settings.output_dir:
        write_results(settings.output_dir, "simulation", files)
    return Simulation(**vars(summary), **identity, returns=trades.returns, positions=trades.positions, files=files)


def _resolve_reference(store: Store, reference: str | HasRunId) -> StoredRun:
    """A registered name gives the backtest of its champion."""
    if isinstance(reference, str) and reference in list_model_names(store):
        return store.get_run(Registry(store, reference).require_champion().run_id)
    if isinstance(reference, str) and not re.fullmatch("[0-9a-f]{6,32}", reference):
        raise StoreError(
            f"{reference} is neither a run id nor a registered name. Write `foretick simulate RUN strategy=NAME`. "
            "`foretick runs list` and `foretick models list` list them."
        )
    return resolve_run(store, reference)


def _find_forecast_run(store: Store, run: StoredRun) -> StoredRun:
    if run.kind == RunKind.SIMULATION:
        run = resolve_run(store, run.tags[Tag.BACKTEST_RUN])
    if run.kind == RunKind.TRIAL:
        raise ConfigError(
            f"The run {run.id[:8]} is a sweep's trial, which stores no forecasts. Name its sweep to trade the winner, "
            "or run `foretick train` with its parameters."
        )
    if run.kind not in SCORED_KINDS:
        raise ConfigError(f"The run {run.id[:8]} holds no backtest. Name a train run, a sweep or an imported run.")
    if run.status != "FINISHED":
        cause = "failed the look-ahead audit" if run.tags.get(Tag.AUDIT) == "failed" else "did not finish"
        raise ConfigError(f"The run {run.id[:8]} {cause}, so it has no forecasts to trade. Name another run.")
    return run


def _start_simulation_run(
    store: Store, source: StoredRun, settings: SimulationSettings, default_name: str, tags: dict[str, str]
) -> str:
    experiment_id = store.get_or_create_experiment(settings.experiment) if settings.experiment else source.experiment_id
    tags = tags | {Tag.KIND: RunKind.SIMULATION, Tag.BACKTEST_RUN: source.id}
    run_id = store.start_run(experiment_id, settings.run_name or default_name, tags)
    store.log_batch(run_id, {key: source.params[key] for key in _INHERITED_PARAMS})
    return run_id
