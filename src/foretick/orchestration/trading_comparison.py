"""Loading the simulations of the runs that `compare` ranks."""

import logging
from collections.abc import Mapping, Sequence

from foretick.comparison.trading_groups import TradingGroup, TradingRow, group_trading_rows
from foretick.errors import StoreError
from foretick.tracking.schema import Param, Tag
from foretick.tracking.store import Store, StoredRun
from foretick.tracking.trading_records import get_traded_run_id, list_simulations, read_returns, read_trading_summary
from foretick.tracking.trial_history import Trial, load_trial_history
from foretick.trading.summary import TrialCounts, deflate_summary


def load_trading_groups(store: Store, runs: Sequence[StoredRun], labels: Mapping[str, str]) -> list[TradingGroup]:
    """`labels` names each ranked run by its id. Sharpe ratios are deflated again, by the trials that exist now."""
    sources, trial_counts = {run.id: run for run in runs if run.id in labels}, dict[tuple[str, str], TrialCounts]()
    rows: dict[tuple[str, str], tuple[str, str, str, TradingRow]] = {}
    for run in [*sources.values(), *list_simulations(store, store.list_experiment_ids())]:
        if not (Tag.TRADING_VERDICT in run.tags and (source := sources.get(get_traded_run_id(run)))):
            continue
        try:
            summary, returns = read_trading_summary(store, run.id), read_returns(store, run)
            symbol, fingerprint = data_key = source.params[Param.SYMBOL], run.tags[Tag.FINGERPRINT]
            if data_key not in trial_counts:
                trial_counts[data_key] = load_trial_history(store, Trial(source.id, run.params)).counts
            summary = deflate_summary(summary, returns, trial_counts[data_key])
            row = TradingRow(run.id, source.id, labels[source.id], int(source.params[Param.HORIZON]), summary, returns)
            rows.setdefault((source.id, repr(summary.strategy)), (symbol, fingerprint, source.tags[Tag.TEST_SPAN], row))
        except StoreError as error:
            logging.getLogger("foretick").warning("Note: the trading of the run %s is omitted. %s", run.id[:8], error)
    return group_trading_rows(rows.values())
