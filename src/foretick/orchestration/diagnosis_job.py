"""The job of `foretick diagnose`: describe and test one symbol's bars, and suggest ARIMA and GARCH orders."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from foretick.data.bars import Bars, Floats, format_date
from foretick.data.prices import Prices
from foretick.data.targets import Target
from foretick.errors import ForetickError
from foretick.evaluation.backtest import fit_model_copy
from foretick.evaluation.diagnostics import (
    DiagnosticTest,
    SeriesDescription,
    compute_correlogram,
    describe_series,
    run_series_tests,
)
from foretick.execution.jobs import JobProgressCallback
from foretick.hybrids.fit_cache import FitCache
from foretick.models.identification import count_required_differences
from foretick.models.specs import Spec, build_model
from foretick.record_schema import RecordSchema
from foretick.reporting.console import Displayable, Image, OutputBlock, TextLine, format_table, make_note_lines
from foretick.reporting.table_formats import format_csv

_MAX_TESTED_BAR_COUNT = 10_000
"""The time and memory of unit-root tests grow superlinearly, so they use only the most recent bars."""
_DESCRIPTION_SCHEMA = RecordSchema(
    SeriesDescription, "n", "mean", "sd", "min", "q1", "median", "q3", "max", "skewness", "kurtosis"
)
_TEST_SCHEMA = RecordSchema(DiagnosticTest, "test:name", "statistic", "p_value", "lags", "reading")


@dataclass(frozen=True)
class Diagnosis(Displayable):
    """`description` covers all the bars. `tests` and `orders` cover the range `tested`, before the test span.

    A table is empty if there are too few bars to compute it, and a note says so.
    """

    prices: Prices = field(repr=False)
    description: pd.DataFrame
    tested: str
    tests: pd.DataFrame
    orders: pd.DataFrame
    notes: list[str]
    files: dict[str, bytes] = field(repr=False)
    run_id: str = ""

    @property
    def symbol(self) -> str:
        return self.prices.symbol

    @property
    def row(self) -> dict[str, Any]:
        """Its row in `Batch.table`: the descriptive statistics of the close."""
        rows = self.description.drop(columns=["series", "reading"], errors="ignore").to_dict("records")
        return {"symbol": self.symbol, "run_id": self.run_id} | (rows[0] if rows else {})

    def render_blocks(self) -> list[OutputBlock]:
        prices = self.prices
        first, last = map(format_date, prices.table["date"].to_numpy()[[0, -1]])
        blocks: list[OutputBlock] = [
            TextLine(f"{self.symbol}: {len(prices.table)} {prices.interval} bars from {first} to {last}", "bold"),
            TextLine(f"Source: {prices.source}. Adjustment: {prices.adjustment}."),
        ]
        if len(self.description):
            blocks += [TextLine(), TextLine("All bars", "bold"), format_table(self.description.drop(columns="reading"))]
            blocks += [TextLine(f"{row.series}: {row.reading}") for row in self.description.itertuples()]
        if len(self.tests):
            title = f"Tests on {self.tested}, without the test span"
            blocks += [TextLine(), TextLine(title, "bold"), format_table(self.tests.drop(columns="lags"))]
        blocks += [Image(png) for name, png in self.files.items() if name.endswith(".png")]
        if len(self.orders):
            blocks += [TextLine(), TextLine("Suggested orders, from the same bars", "bold"), format_table(self.orders)]
        return [
            *blocks,
            TextLine(),
            *make_note_lines(self.notes),
            TextLine(f"The bars, tables and plots are in run {self.run_id}"),
        ]


@dataclass(frozen=True, eq=False)
class DiagnosisJob:
    """`test_length` is in bars, or is the error that prevents a test span. `garch_spec` selects its own order."""

    prices: Prices
    target: Target
    test_length: int | ForetickError
    garch_spec: Spec
    timeout = None

    def run(self, fit_cache: FitCache, on_progress: JobProgressCallback | None = None) -> Diagnosis:
        from foretick.reporting.figures.diagnosis_figures import plot_correlograms

        prices, tested = self.prices, ""
        notes, files = list(prices.notes), {"prices.csv": format_csv(prices.table)}
        tables = dict.fromkeys(("description", "tests", "orders"), pd.DataFrame())
        try:
            tables["description"] = _describe_prices(prices.table)
            if isinstance(self.test_length, ForetickError):
                raise self.test_length
            tested_table = prices.table.iloc[: -self.test_length].iloc[-_MAX_TESTED_BAR_COUNT:]
            bars = self.target.set_base_bar(prices.table).make_bars(tested_table)
            tested = f"{len(bars)} bars from {bars.format_date_at(0)} to {bars.format_date_at(-1)}"
            series, title = _compute_differences(bars, self.target.name), f"{prices.symbol}, without the test span"
            with threadpool_limits(1):
                tables["tests"] = _run_tests(series)
                files["correlograms.png"] = plot_correlograms(bars.dates, series, title)
                # Assigned twice, so that the ARIMA orders remain if the GARCH fit fails.
                tables["orders"] = pd.DataFrame(orders := _suggest_arima_orders(bars))
                tables["orders"] = pd.DataFrame([*orders, _suggest_garch_order(self.garch_spec, tested_table)])
        except ForetickError as error:
            notes.append(f"The diagnosis stops here. {error}")
        files |= {f"{name}.csv": format_csv(table) for name, table in tables.items() if len(table)}
        return Diagnosis(prices, tables["description"], tested, tables["tests"], tables["orders"], notes, files)


def _describe_prices(table: pd.DataFrame) -> pd.DataFrame:
    """The content of description.csv."""
    descriptions = {name: describe_series(Target(name).make_bars(table).y) for name in ("close", "return")}
    return pd.DataFrame(
        {"series": name, **_DESCRIPTION_SCHEMA.dump_record(description), "reading": description.reading}
        for name, description in descriptions.items()
    )


def _compute_differences(bars: Bars, target: str) -> dict[str, Floats]:
    name = "log_return" if bars.kind == "volatility" else target
    return {name: bars.y, "first difference": np.diff(bars.y), "second difference": np.diff(bars.y, 2)}


def _run_tests(series: Mapping[str, Floats]) -> pd.DataFrame:
    rows: list[dict[str, Any]] = []
    for name, values in series.items():
        rows += [{"series": name, **_TEST_SCHEMA.dump_record(test)} for test in run_series_tests(values)]
        rows.append({"series": name, "test": "ACF, PACF", "reading": compute_correlogram(values).reading})
    return pd.DataFrame(rows).astype({"lags": "Int64"})


def _suggest_arima_orders(bars: Bars) -> list[dict[str, str]]:
    from foretick.models.arima import suggest_orders

    kpss_d, adf_d = count_required_differences(bars.y, "kpss"), count_required_differences(bars.y, "adf")
    # The usual order, 1 for a level and 0 for a return, settles a disagreement between the tests.
    d = sorted([kpss_d, adf_d, int(bars.kind == "level")])[1]
    reading = "Both tests agree."
    if kpss_d != adf_d:
        reading = f"KPSS gives {kpss_d} and ADF {adf_d}, so this is the more usual. A sweep can compare them."
    rows = [{"model": "arima", "method": "kpss, adf", "order": f"d={d}", "reading": reading}]
    for method, order in suggest_orders(bars.y, d).items():
        reading = f"Try model.p={order.p} model.d={order.d} model.q={order.q}."
        if order.p == order.q == 0:
            reading = "No lag helps" + (": a random walk, which is the naive forecast." if order.d == 1 else ".")
        rows.append({"model": "arima", "method": method, "order": str(order), "reading": reading})
    return rows


def _suggest_garch_order(garch_spec: Spec, table: pd.DataFrame) -> dict[str, str]:
    bars = Target("volatility").make_bars(table)
    findings = fit_model_copy(build_model(garch_spec), bars).describe(bars)
    reading = f"For target=volatility. Each bar keeps {findings.figures['persistence']:.1%} of a shock to the variance."
    return {"model": "garch", "method": "aic", "order": findings.choices["order"].replace(" ", ""), "reading": reading}
