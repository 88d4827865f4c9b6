"""Write and read the params, tags and artifacts of a run that has a strategy."""

import io
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from foretick.record_schema import RecordSchema
from foretick.tracking.run_records import read_artifact, read_test_span
from foretick.tracking.schema import Artifact, Param, RunKind, Tag
from foretick.tracking.store import Store, StoredRun
from foretick.trading.overfitting import BLOCK_COUNT
from foretick.trading.simulation import ReturnBlocks
from foretick.trading.summary import TradingSummary

_BLOCKS_SCHEMA = RecordSchema(ReturnBlocks, "key", "moments")
_VALUE_COLUMNS = ("gross_return", "turnover", "cost", "net_return", "benchmark_return")


def make_strategy_params(section: Mapping[str, Any] | None) -> dict[str, str]:
    """The params of a config's `strategy` section. 10 and 10.0 give the same text."""
    return {
        Param.STRATEGY if key == "name" else f"{Param.STRATEGY}.{key}": str(value).removesuffix(".0")
        for key, value in (section or {}).items()
    }


def make_blocks_tags(blocks: ReturnBlocks | None) -> dict[str, str]:
    """A tag, because a search returns the tags of thousands of trials without reading a file for each."""
    if blocks is None:
        return {}
    return {Tag.RETURN_BLOCKS: json.dumps(_BLOCKS_SCHEMA.dump_record(blocks) | {"moments": blocks.moments.tolist()})}


def find_return_blocks(run: StoredRun) -> ReturnBlocks | None:
    """None if the run has none, or if a user has edited the tag."""
    with suppress(LookupError, TypeError, ValueError):
        stored = json.loads(run.tags.get(Tag.RETURN_BLOCKS, "{}"))
        return ReturnBlocks(stored["key"], np.array(stored["moments"], dtype=np.float64).reshape(2, BLOCK_COUNT))
    return None


def get_traded_run_id(run: StoredRun) -> str:
    """The id of the run that holds the forecasts."""
    return run.tags.get(Tag.BACKTEST_RUN, run.id) if run.kind == RunKind.SIMULATION else run.id


def list_simulations(store: Store, experiment_ids: Sequence[str]) -> list[StoredRun]:
    """The finished runs of `foretick simulate`, newest first."""
    return store.search_runs(
        experiment_ids, f"attributes.status = 'FINISHED' AND tags.`{Tag.KIND}` = '{RunKind.SIMULATION}'"
    )


def read_trading_summary(store: Store, run_id: str) -> TradingSummary:
    return read_artifact(store, run_id, Artifact.TRADING, lambda content: TradingSummary.from_dict(json.loads(content)))


def read_returns(store: Store, run: StoredRun) -> pd.DataFrame:
    """The table of returns.csv. Raises DamagedItemError unless it reaches the end of the test span."""

    def parse_returns(content: bytes) -> pd.DataFrame:
        dtypes = dict.fromkeys(_VALUE_COLUMNS, "float64")
        table = pd.read_csv(io.BytesIO(content), usecols=["date", "split", *dtypes], parse_dates=["date"], dtype=dtypes)
        if not content.endswith(b"\n") or table["date"].iat[-1] != pd.Timestamp(read_test_span(run)[1]):
            raise ValueError("The returns are incomplete.")
        return table

    return read_artifact(store, run.id, Artifact.RETURNS, parse_returns)
