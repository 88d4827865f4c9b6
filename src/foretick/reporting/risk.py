"""The tables and sentences on a run's value-at-risk (VaR) and expected shortfall (ES)."""

from collections.abc import Mapping

import pandas as pd

from foretick.evaluation.risk.assessment import (
    RISK_TESTS,
    find_failed_tests,
    get_failure_threshold,
    get_risk_verdict,
    group_test_metrics,
)
from foretick.evaluation.risk.backtests import TrafficLight
from foretick.evaluation.risk.forecasts import RISK_MEASURES
from foretick.formatting import format_count
from foretick.reporting.console import OutputBlock, TextLine, format_table
from foretick.reporting.table_formats import FormattedTable

_HEADER = ["VaR level", "breaches", "loss / ES", "Kupiec p", "Christoffersen p", "Acerbi-Szekely p", "Basel light"]


def format_percentage(level: float) -> str:
    return f"{100 * level:.10g}%"


def render_risk_backtests(metrics: Mapping[str, float], omitted: Mapping[str, str], horizon: int) -> list[OutputBlock]:
    """The test span's backtests, from a run's `metrics` and `omitted`. Empty for a run without VaR."""
    if not (by_level := group_test_metrics(metrics)):
        return []
    rows = [
        [
            format_percentage(level),
            f"{values['breach_rate']:.1%}",
            f"{values['shortfall_ratio']:.2f}" if "shortfall_ratio" in values else "",
            *(f"{values[name]:.3f}" if name in values else "" for name in RISK_TESTS),
            TrafficLight(int(values["traffic_light"])).name.lower() if "traffic_light" in values else "",
        ]
        for level, values in by_level.items()
    ]
    verdict = get_risk_verdict(metrics)
    if verdict == "untested":
        reason = next(iter(group_test_metrics(omitted).values()))["kupiec_p"]
    else:
        reason = f"a red light or p < {get_failure_threshold(len(by_level)):.2g} fails"
    return [
        TextLine(f"Value-at-risk over {format_count(horizon, 'bar')} on the test span: {verdict} ({reason})."),
        FormattedTable("", _HEADER, rows, [False, *[True] * 5, False]),
        TextLine(),
    ]


def describe_risk_failure(metrics: Mapping[str, float]) -> str:
    """One sentence for the verdict, or an empty string unless the run's VaR failed."""
    by_level, clauses = group_test_metrics(metrics), []
    for level, names in find_failed_tests(metrics).items():
        rate, reasons = by_level[level]["breach_rate"], []
        if {"kupiec_p", "traffic_light"} & {*names}:
            frequency = "often" if rate > 1 - level else "rarely"
            reasons.append(f"it is breached too {frequency} ({rate:.1%}, for {format_percentage(1 - level)} expected)")
        if "christoffersen_p" in names:
            reasons.append("its breaches cluster")
        if "acerbi_szekely_p" in names:
            reasons.append("the expected shortfall understates the tail loss")
        clauses.append(f"at {format_percentage(level)}, {' and '.join(reasons)}")
    return f"Its value-at-risk failed the backtest: {'; '.join(clauses)}." if clauses else ""


def render_live_risk(table: pd.DataFrame, period: str) -> list[OutputBlock]:
    """`table` has `level` and `RISK_MEASURES`, which are losses over `period`. Empty if it has no rows."""
    if table.empty:
        return []
    shown = table.round(dict.fromkeys(RISK_MEASURES, 4)).assign(level=table["level"].map(format_percentage))
    return [TextLine(), TextLine(f"Risk over {period}, as a loss in log return:"), format_table(shown)]
