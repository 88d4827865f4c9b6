"""The trading section of a comparison: its table, charts and text."""

from foretick.comparison.trading_groups import TradingGroup
from foretick.formatting import format_count
from foretick.reporting.figures.charts import RUN_COLORS, CartesianChart
from foretick.reporting.table_formats import FormattedTable
from foretick.reporting.trading_text import (
    describe_overfitting,
    describe_trading_verdict,
    describe_trials,
    format_break_even_cost,
    format_excess_return,
    format_metric,
    format_sharpe_interval,
    format_strategy,
    get_benchmark_name,
)
from foretick.trading.strategies import STRATEGIES

METHODS = (
    "Each span starts in cash, which earns nothing. A forecast is traded at the close that is strategy.delay bars "
    "after its origin, and each purchase and sale pays strategy.cost_bps. Suspended shares, and A-shares at their "
    "daily limit, are not traded. Intervals and standard errors allow for autocorrelation (Newey and West, 1987). The "
    "deflated Sharpe ratio (Bailey and López de Prado, 2014) counts the trials on the same data that MLflow holds "
    "now. The verdict profitable needs 0.95, and an alpha against the benchmark that is significant over as many "
    "trials (Šidák, 1967)."
)


def format_trading_title(group: TradingGroup) -> str:
    return f"Trading {group.symbol}, {group.test_span}"


def describe_trading_leader(group: TradingGroup) -> str:
    """The verdict of the first row. The test span has no part in choosing it."""
    count, has_validation = len(group.rows), "val_sharpe" in group.rows[0].summary.metrics
    role = f", the best of {count} in validation Sharpe ratio" if count > 1 and has_validation else ""
    return f"{_list_labels(group)[0]}{role}: {describe_trading_verdict(group.rows[0].summary)}"


def describe_trading_trials(group: TradingGroup) -> str:
    summary = max((row.summary for row in group.rows), key=lambda summary: summary.overfitting_trial_count)
    return f"{describe_trials(group.rows[0].summary)} {describe_overfitting(summary)}"


def collect_trading_notes(group: TradingGroup) -> list[str]:
    return list(dict.fromkeys(note for row in group.rows for note in row.summary.notes))


def make_trading_table(group: TradingGroup) -> FormattedTable:
    def format_cells(metrics: dict[str, float], prefix: str) -> dict[str, str]:
        return {
            "Valid.": format_metric(metrics, f"val{prefix}_sharpe", ".2f"),
            "Sharpe": format_metric(metrics, f"test{prefix}_sharpe", ".2f"),
            "95% interval": format_sharpe_interval(metrics, f"test{prefix}"),
            "Deflated": format_metric(metrics, f"test{prefix}_deflated_sharpe", ".3f"),
            "Return": format_metric(metrics, f"test{prefix}_annual_return", "+.1%"),
            "Gross": format_metric(metrics, f"test{prefix}_gross_annual_return", "+.1%"),
            "Excess": format_excess_return(metrics, f"test{prefix}"),
            "Drawdown": format_metric(metrics, f"test{prefix}_max_drawdown", ".1%"),
            "Turnover": format_metric(metrics, f"test{prefix}_turnover", ",.1f"),
            "Break-even": format_break_even_cost(metrics, f"test{prefix}_break_even_cost_bps"),
        }

    first = group.rows[0].summary
    benchmark_name, benchmark_cells = get_benchmark_name(first.target), format_cells(first.metrics, "_benchmark")
    rows = [
        [label, row.summary.verdict.replace("_", " "), *format_cells(row.summary.metrics, "").values()]
        for label, row in zip(_list_labels(group), group.rows, strict=True)
    ]
    notes = [
        "Rows are in the order of Valid., their validation Sharpe ratio. The other columns are of the test span, "
        f"annualized and after costs, except Gross. Excess is the mean return above {benchmark_name}, with its "
        "standard error."
    ]
    if (hidden_count := len(rows) - len(RUN_COLORS)) > 0:
        notes.append(f"The figures omit the last {format_count(hidden_count, 'row')}.")
    rows.append([benchmark_name.removeprefix("the "), "", *benchmark_cells.values()])
    header, is_numeric = ["Run", "Verdict", *benchmark_cells], [False, False, *[True] * len(benchmark_cells)]
    return FormattedTable(format_trading_title(group), header, rows, is_numeric, notes)


def make_group_trading_charts(group: TradingGroup) -> dict[str, CartesianChart]:
    from foretick.reporting.figures.trading_charts import make_trading_charts

    tables = (row.returns[row.returns["split"] == "test"] for row in group.rows[: len(RUN_COLORS)])
    return make_trading_charts(dict(zip(_list_labels(group), tables, strict=False)), group.rows[0].summary)


def _list_labels(group: TradingGroup) -> list[str]:
    """The forecasts, the strategy and its settings that are not defaults, with the run's id where those repeat.

    The target and the horizon are included if they differ among the rows.
    """
    labels, tasks = [], [(row.summary.target, f"h{row.horizon}") for row in group.rows]
    common_parts = set.intersection(*map(set, tasks))
    for row, task in zip(group.rows, tasks, strict=True):
        forecast_label = " ".join([row.forecast_label, *(part for part in task if part not in common_parts)])
        section = row.summary.strategy
        defaults = STRATEGIES[section["name"]]().to_dict() | {"name": None}
        changes = {key: value for key, value in section.items() if value != defaults.get(key)}
        labels.append(f"{forecast_label} with {format_strategy(changes)}")
    return [
        f"{label} ({row.run_id[:8]})" if labels.count(label) > 1 else label
        for label, row in zip(labels, group.rows, strict=True)
    ]
