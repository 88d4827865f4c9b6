"""The terminal output of a simulation, and the sentences that the report shares with it."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from foretick.data.targets import TARGET_KINDS
from foretick.evaluation.objectives import get_objective
from foretick.evaluation.scoring import SPLIT_PREFIXES
from foretick.formatting import format_count
from foretick.models.identification import SIGNIFICANCE_LEVEL
from foretick.reporting.console import OutputBlock, TextLine, make_note_lines
from foretick.reporting.table_formats import FormattedTable
from foretick.trading.performance import MIN_PERIOD_COUNT, adjust_p_value
from foretick.trading.summary import MIN_OVERFITTING_TRIAL_COUNT, TradingSummary


def get_benchmark_name(target: str) -> str:
    return "the equal-weighted members" if TARGET_KINDS[target] == "rank" else "buy and hold"


def format_strategy(section: Mapping[str, Any]) -> str:
    """As in `long_flat cost_bps=10 delay=1`."""
    settings = (f"{key}={value}" for key, value in section.items() if key != "name" and value is not None)
    return " ".join([section["name"], *settings])


def format_metric(metrics: Mapping[str, float], name: str, number_format: str) -> str:
    """Empty if the metric is undefined."""
    value = metrics.get(name)
    return "" if value is None else format(value, number_format if abs(value) < 1e6 else ".2g")


def format_sharpe_interval(metrics: Mapping[str, float], prefix: str) -> str:
    bounds = [format_metric(metrics, f"{prefix}_sharpe_{side}", ".2f") for side in ("lower", "upper")]
    return " to ".join(bounds) if all(bounds) else ""


def format_excess_return(metrics: Mapping[str, float], prefix: str) -> str:
    """With its standard error."""
    names = {f"{prefix}_excess_return": "+.1%", f"{prefix}_excess_return_error": ".1%"}
    return " ± ".join(filter(None, (format_metric(metrics, *item) for item in names.items())))


def format_break_even_cost(metrics: Mapping[str, float], name: str) -> str:
    """A strategy that is behind before costs has none."""
    return "" if name not in metrics else f"{metrics[name]:,.1f} bp" if metrics[name] > 0 else "none"


def describe_trading_verdict(summary: TradingSummary) -> str:
    """The verdict on the test span with its evidence, and the comparison with the benchmark."""
    metrics, benchmark = summary.metrics, get_benchmark_name(summary.target)
    if summary.verdict == "no_trades":
        benchmark_return = format_metric(metrics, "test_benchmark_annual_return", "+.1%")
        return f"no trades. The portfolio stayed in cash, while {benchmark} returned {benchmark_return} a year."
    net_return, gross_return = (format_metric(metrics, f"test_{kind}annual_return", "+.1%") for kind in ("", "gross_"))
    evidence = f"{MIN_PERIOD_COUNT} bars are needed for a test"
    trials = format_count(summary.trial_counts.total, "trial")
    alpha_p_value = adjust_p_value(metrics.get("test_alpha_p", 1), summary.trial_counts.total)
    if (confidence := metrics.get("test_deflated_sharpe")) is not None:
        evidence = f"deflated Sharpe ratio {confidence:.3f} over {trials}; {1 - SIGNIFICANCE_LEVEL} is needed"
    doubt = f"which luck can explain ({evidence})"
    if summary.has_pretraining_overlap:
        doubt = "but the model's pretraining data may include the test span"
    finding = {
        "profitable": f"profitable. It returned {net_return} a year after costs, more than luck explains ({evidence}).",
        "benchmark_exposure": f"no skill shown. It returned {net_return} a year after costs, which its exposure to "
        f"{benchmark} can explain (alpha p = {alpha_p_value:.3f} over {trials}).",
        "unproven": f"unproven. It returned {net_return} a year after costs, {doubt}.",
        "loses": f"it loses money: {net_return} a year after costs, and {gross_return} before them.",
    }[summary.verdict]
    return f"{finding} {_describe_excess_return(summary)}"


def _describe_excess_return(summary: TradingSummary) -> str:
    """Selection and pretraining favor a lead over the benchmark, so only a lead is adjusted for them."""
    excess, error = summary.metrics["test_excess_return"], summary.metrics.get("test_excess_return_error")
    benchmark, trial_count = get_benchmark_name(summary.target), summary.trial_counts.total
    comparison = f"It {'beat' if excess > 0 else 'trailed'} {benchmark} by {abs(excess):.1%} a year"
    if not error or (excess > 0 and summary.has_pretraining_overlap):
        return f"{comparison}."
    if (p_value := math.erfc(abs(excess) / error / math.sqrt(2))) >= SIGNIFICANCE_LEVEL:
        return f"{comparison}, which is not significant."
    if excess > 0 and adjust_p_value(p_value, trial_count) >= SIGNIFICANCE_LEVEL:
        return f"{comparison}, which is not significant after allowing for {format_count(trial_count, 'trial')}."
    return f"{comparison}, which is significant."


def collect_batch_notes(summaries: Mapping[str, TradingSummary]) -> list[str]:
    """`summaries` are by symbol. A note that they all have is listed once, without a symbol."""
    counts = Counter(note for summary in summaries.values() for note in summary.notes)
    notes = [
        note if counts[note] == len(summaries) > 1 else f"{symbol}: {note}"
        for symbol, summary in summaries.items()
        for note in summary.notes
    ]
    if len(summaries) > 1 and any(summary.verdict == "profitable" for summary in summaries.values()):
        notes.append(
            f"Each trading verdict counts only its own symbol's trials. Among {len(summaries):,} symbols, up to "
            f"{SIGNIFICANCE_LEVEL:.0%} are expected to be called profitable by luck."
        )
    return list(dict.fromkeys(notes))


def describe_trials(summary: TradingSummary) -> str:
    counts = summary.trial_counts
    parts = {"from sweeps": counts.sweeps, "from single runs": counts.runs, "from other strategies": counts.strategies}
    listed_parts = ", ".join(f"{count:,} {source}" for source, count in parts.items() if count)
    details = f" ({listed_parts})" if counts.total > 1 else ""
    return f"Deflation counts {format_count(counts.total, 'trial')} on this data in MLflow{details}."


def describe_overfitting(summary: TradingSummary) -> str:
    if (probability := summary.metrics.get("val_overfitting_probability")) is None:
        return (
            f"The probability of backtest overfitting needs {MIN_OVERFITTING_TRIAL_COUNT} trials that were traded on "
            "this validation span at this cost, as in a sweep with a strategy."
        )
    return (
        f"Probability of backtest overfitting: {probability:.0%}, among the {summary.overfitting_trial_count:,} "
        "traded trials. It is how often the best on half of the validation span is below the median on the rest."
    )


def render_trading_blocks(summary: TradingSummary) -> list[OutputBlock]:
    recount_advice = " Later trials, as in a multirun, can change the verdict: `foretick compare` counts again."
    return [
        TextLine(f"Strategy: {format_strategy(summary.strategy)}", "bold"),
        _make_portfolio_table(summary),
        TextLine(),
        _make_cost_table(summary),
        TextLine(),
        *make_note_lines(summary.notes),
        *(
            [TextLine(describe_overfitting(summary))]
            if summary.trial_counts.total >= MIN_OVERFITTING_TRIAL_COUNT
            else []
        ),
        TextLine(describe_trials(summary) + (recount_advice if summary.verdict == "profitable" else "")),
        TextLine(f"Trading verdict: {describe_trading_verdict(summary)}", "bold"),
    ]


def _make_portfolio_table(summary: TradingSummary) -> FormattedTable:
    metrics, baseline_name = summary.metrics, get_objective(TARGET_KINDS[summary.target]).baseline_name
    portfolios = {
        "": "after costs",
        "_gross": "before costs",
        "_benchmark": get_benchmark_name(summary.target).removeprefix("the "),
        "_baseline": f"{baseline_name.removeprefix('the ')}, net",
    }
    rows = [
        [
            "" if suffix else split,
            label,
            format_metric(metrics, f"{prefix}_annual_return", "+.1%"),
            format_excess_return(metrics, prefix),
            format_metric(metrics, f"{prefix}_sharpe", ".2f"),
            format_sharpe_interval(metrics, prefix),
            format_metric(metrics, f"{prefix}_max_drawdown", ".1%"),
        ]
        for split, split_prefix in SPLIT_PREFIXES.items()
        for suffix, label in portfolios.items()
        if f"{(prefix := split_prefix + suffix)}_sharpe" in metrics
    ]
    header = ["", "portfolio", "annual return", "excess ± s.e.", "Sharpe", "95% interval", "drawdown"]
    return FormattedTable("", header, rows, [False, False, *[True] * 5])


def _make_cost_table(summary: TradingSummary) -> FormattedTable:
    rows = [
        [
            split,
            format_metric(summary.metrics, f"{prefix}_turnover", ",.1f"),
            format_break_even_cost(summary.metrics, f"{prefix}_break_even_cost_bps"),
            format_break_even_cost(summary.metrics, f"{prefix}_excess_break_even_cost_bps"),
        ]
        for split, prefix in SPLIT_PREFIXES.items()
        if f"{prefix}_turnover" in summary.metrics
    ]
    header = ["", "annual turnover", "break-even cost", "against the benchmark"]
    return FormattedTable("", header, rows, [False, True, True, True])
