"""The inputs of a backtest other than its bars. Runs and saved models store them, so that both are reproducible."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from foretick.data.bars import Bars
from foretick.data.panel import Panel
from foretick.data.prices import DataRequest, Prices
from foretick.data.targets import Target
from foretick.errors import StoreError
from foretick.evaluation.objectives import Objective, get_objective
from foretick.evaluation.splits import Spans
from foretick.models.specs import Spec, flatten_parameters
from foretick.record_schema import RecordSchema

FORMAT = 1
"""The version of what runs and saved models store. Raise it, with a migration, when their meaning changes."""
_MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {}
"""For each earlier format n, the function that converts a stored run spec to format n + 1."""


@dataclass(frozen=True)
class RunSpec:
    """`request` is the query for the bars. The fields from `symbol` on describe its result, as in `Prices`."""

    model_spec: Spec
    seed: int
    target: Target
    spans: Spans
    level: float
    request: DataRequest
    symbol: str
    source: str
    adjustment: str
    interval: str
    calendar: str | None
    widen_stale_intervals: bool = False
    """True for every new run. A run of release 0.1.0 lacks the key, and replays with the intervals that it stored."""
    adapt_volatility_intervals: bool = False
    """The same, for the adaptive level of a volatility run's intervals."""
    var_levels: tuple[float, ...] = ()
    """Ascending. Empty for a run without value-at-risk: a fixed origin, a ranking, or a run of release 0.1.0."""

    @property
    def model_name(self) -> str:
        return str(self.model_spec.get("name") or self.model_spec["_target_"].rpartition(".")[2])

    @property
    def params(self) -> dict[str, Any]:
        return flatten_parameters(self.model_spec)

    @property
    def objective(self) -> Objective:
        return get_objective(self.target.kind)

    @property
    def is_ranking(self) -> bool:
        """Whether the run's prices are a universe's long table, and its model a `Ranker`."""
        return self.target.kind == "rank"

    def make_prices(self, table: pd.DataFrame) -> Prices:
        return Prices(self.symbol, table, self.source, self.adjustment, self.interval, self.calendar)

    def to_dict(self) -> dict[str, Any]:
        """The content of recipe.json."""
        return {"format": FORMAT, **_RUN_SPEC_SCHEMA.dump_record(self)} | {
            "target": _TARGET_SCHEMA.dump_record(self.target),
            "spans": _SPANS_SCHEMA.dump_record(self.spans),
            "request": _REQUEST_SCHEMA.dump_record(self.request),
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> RunSpec:
        """Read what `to_dict` wrote in this format or any earlier one."""
        stored = _migrate_format(stored)
        target, request = (stored[key] | {"features": tuple(stored[key]["features"])} for key in ("target", "request"))
        request["symbols"] = tuple(request.get("symbols", ()))
        nested = {
            "target": _TARGET_SCHEMA.load_record(target),
            "spans": _SPANS_SCHEMA.load_record(stored["spans"]),
            "request": _REQUEST_SCHEMA.load_record(request),
            "var_levels": tuple(stored.get("var_levels", ())),
        }
        return _RUN_SPEC_SCHEMA.load_record(stored | nested)


def make_panel(target: Target, table: pd.DataFrame) -> Panel:
    """Convert a universe's `Prices.table`."""
    return Panel.from_table(table, target.features, target.feature_lag)


def make_model_input(target: Target, table: pd.DataFrame) -> Bars | Panel:
    return make_panel(target, table) if target.kind == "rank" else target.make_bars(table)


def _migrate_format(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert stored data to the current format, and remove its `format` key."""
    stored = dict(stored)
    if (version := stored.pop("format")) > FORMAT:
        raise StoreError(
            f"The run or model is stored in format {version}, and this foretick reads up to {FORMAT}. Upgrade foretick."
        )
    for source_format in range(version, FORMAT):
        stored = _MIGRATIONS[source_format](stored)
    return stored


_TARGET_SCHEMA = RecordSchema(Target, "name", "features", "feature_lag", "base_date", "base_close")
_SPANS_SCHEMA = RecordSchema(
    Spans, "training", "validation", "test", "horizon", "refit_every", "window", "mode", "validation_refit_every"
)
_REQUEST_SCHEMA = RecordSchema(
    DataRequest,
    *("source", "symbol", "path", "start", "end", "interval", "adjust", "features", "feature_lag", "suspended"),
    *("calendar", "date_column", "close_column", "symbol_column", "date_format", "decimal", "encoding", "sheet"),
    *("duplicates", "splits", "keep_until", "layout", "members", "weights", "calendars", "symbols"),
)
_RUN_SPEC_SCHEMA = RecordSchema(
    RunSpec,
    *("spec:model_spec", "seed", "target", "spans", "level", "request"),
    *("symbol", "source", "adjustment", "interval", "calendar", "widen_stale_intervals"),
    *("adapt_volatility_intervals", "var_levels"),
)
