"""The charts of one group of a comparison, and of one task across symbols."""

from dataclasses import replace

import numpy as np
import pandas as pd

from foretick.comparison.across_symbols import PooledRanking
from foretick.comparison.ranking import BASELINE_LABEL, LeaderboardRow, Ranking
from foretick.evaluation.diagnostics import MIN_SAMPLE_SIZE
from foretick.evaluation.ranking.analysis import summarize_quantiles, summarize_years
from foretick.reporting.comparison.text import format_p_value, get_loss_metric_label, get_loss_name, join_sentences
from foretick.reporting.figures import ranking_charts
from foretick.reporting.figures.charts import (
    HEATMAP_COLORS,
    MUTED_COLOR,
    RUN_COLORS,
    AnyChart,
    CartesianChart,
    ChartTrace,
    HeatmapChart,
    make_forecast_chart,
    make_residual_charts,
    select_plotted_rows,
)
from foretick.reporting.objective_wording import WORDING

_MAX_HEATMAP_RUNS = 15
_PAIRWISE_COLOR_KEY = {
    HEATMAP_COLORS[0]: "row's loss is lower, significant (*)",
    HEATMAP_COLORS[1]: "lower, not significant",
    HEATMAP_COLORS[3]: "higher, not significant",
    HEATMAP_COLORS[4]: "higher, significant (*)",
}
_RANK_PAIRWISE_COLOR_KEY = {
    HEATMAP_COLORS[0]: "row's Rank IC is higher, significant (*)",
    HEATMAP_COLORS[1]: "higher, not significant",
    HEATMAP_COLORS[3]: "lower, not significant",
    HEATMAP_COLORS[4]: "lower, significant (*)",
}
_CUMULATIVE_CAPTION = "A line falls while its run beats the baseline. Skill is a steady fall, and luck a few jumps."

type _RunColors = dict[LeaderboardRow, str]


def make_comparison_charts(ranking: Ranking) -> dict[str, AnyChart]:
    """The charts in report order, keyed by the stem of their file name."""
    # Rank order, except that a run identical to the baseline comes last, because its charts are uninformative.
    rows = sorted(ranking.rows, key=lambda row: np.array_equal(row.losses, ranking.baseline_losses))
    if ranking.task.kind == "rank":
        return _make_ranking_charts(ranking, rows[: len(RUN_COLORS)])
    task, colors = ranking.task, dict(zip(rows, RUN_COLORS, strict=False))
    charts: dict[str, AnyChart] = {
        "forecasts": _make_captioned_forecast_chart(ranking, rows[: len(RUN_COLORS)]),
        "predicted": _make_scatter_chart(ranking, colors, subtract_baseline=False),
    }
    if task.kind == "level":
        charts["changes"] = _make_scatter_chart(ranking, colors, subtract_baseline=True)
    if task.is_fixed_origin:
        return charts
    charts["cumulative_loss"] = _make_cumulative_loss_chart(ranking, colors)
    if task.horizon > 1:
        charts["steps"] = _make_step_loss_chart(ranking, colors)
    if ranking.pair_tests:
        charts["pairwise"] = _make_pairwise_heatmap(ranking)
    if len(residuals := rows[0].residuals) >= MIN_SAMPLE_SIZE and np.ptp(residuals):
        charts["residual_qq"], charts["residual_acf"] = (
            replace(chart, title=f"{chart.title} of the one-step residuals")
            for chart in make_residual_charts(residuals, rows[0].label)
        )
    return charts


def make_pooled_charts(pooled: PooledRanking) -> dict[str, AnyChart]:
    """Each line ends at its configuration's pooled mean loss difference."""
    if pooled.task.is_fixed_origin:
        return {}
    unit, unit_note = (100, " (% of its total)") if pooled.objective.is_ratio else (1, "")
    traces = [
        ChartTrace("line", row.label, series.dates, unit * np.cumsum(series.sums) / series.counts.sum(), color)
        for row, color in zip(pooled.rows, RUN_COLORS, strict=False)
        for series in [row.test_series]
    ]
    dates = np.concatenate([trace.x for trace in traces])
    traces.append(ChartTrace("reference", "", np.array([dates.min(), dates.max()]), np.zeros(2), MUTED_COLOR))
    caption = join_sentences(
        _CUMULATIVE_CAPTION,
        "It is scaled to end at the pooled mean difference.",
        f"These are the first {len(RUN_COLORS)} configurations." if len(pooled.rows) > len(RUN_COLORS) else "",
    )
    y_label = f"pooled cumulative {get_loss_name(pooled)}\nminus the baseline's{unit_note}"
    title = "Cumulative loss less the baseline's, pooled over the symbols"
    return {"cumulative_loss": CartesianChart(title, "origin", y_label, traces, caption, full_width=True)}


def _make_ranking_charts(ranking: Ranking, rows: list[LeaderboardRow]) -> dict[str, AnyChart]:
    """Each run's decay is over its own test span. The other charts use the shared dates."""
    horizon, test_tables = ranking.task.horizon, {row.label: row.test_table for row in rows}
    yearly_tables = {
        row.label: summarize_years(pd.concat([pd.DataFrame(validation_rows), row.test_table]), horizon)
        for row in rows
        for validation_rows in [ranking.validation_tables.get(row.run.id, row.test_rows[:0])]
    }
    quantile_tables = {label: summarize_quantiles(table, horizon) for label, table in test_tables.items()}
    decay_tables = {row.label: row.run.finding_tables["decay"] for row in rows if "decay" in row.run.finding_tables}
    return {
        "cumulative_rank_ic": ranking_charts.make_cumulative_chart(test_tables),
        "quantile_returns": ranking_charts.make_quantile_chart(quantile_tables, horizon),
        **({"decay": ranking_charts.make_decay_chart(decay_tables)} if decay_tables else {}),
        "rank_ic_by_year": replace(ranking_charts.make_yearly_chart(yearly_tables), full_width=True),
        **({"pairwise": _make_pairwise_heatmap(ranking)} if ranking.pair_tests else {}),
    }


def _make_captioned_forecast_chart(ranking: Ranking, rows: list[LeaderboardRow]) -> CartesianChart:
    task, first_row = ranking.task, rows[0]
    tables = {row.label: select_plotted_rows(row.test_table, task.is_fixed_origin) for row in rows}
    is_one_step_level = task.kind == "level" and task.horizon == 1 and not task.is_fixed_origin
    caption = join_sentences(
        f"The band is the {100 * first_row.run.level:g}% interval of {first_row.label}."
        if tables[first_row.label]["lower"].notna().any()
        else f"Too few of the errors of {first_row.label} were known to give an interval.",
        WORDING[task.objective].forecast_caption,
        "Any forecast that repeats the last price tracks the actuals this closely." if is_one_step_level else "",
        "Click a name to show or hide its run." if len(rows) > 1 else "",
    )
    return replace(make_forecast_chart(tables, task.target, task.is_fixed_origin), caption=caption)


def _make_scatter_chart(ranking: Ranking, colors: _RunColors, subtract_baseline: bool) -> CartesianChart:
    task, wording = ranking.task, WORDING[ranking.task.objective]
    traces = []
    for index, (row, color) in enumerate(colors.items()):
        table = select_plotted_rows(row.test_table, task.is_fixed_origin)
        offset = table["baseline"] if subtract_baseline else 0
        actual, forecast = ((table[name] - offset).to_numpy() for name in ("actual", "forecast"))
        x_values = np.abs(actual) if wording.scatter_uses_magnitude else actual
        traces.append(ChartTrace("points", row.label, x_values, forecast, color, hidden=index > 0))
    endpoints = np.array([traces[0].x.min(), traces[0].x.max()])
    traces.append(ChartTrace("reference", "", endpoints, endpoints, MUTED_COLOR))
    target = task.target.replace("_", " ")
    if subtract_baseline:
        caption = "With the last known value taken out. A forecast with no skill is a flat cloud."
        return CartesianChart(
            "Predicted against actual change",
            f"actual change in {target}",
            f"predicted change in {target}",
            traces,
            caption,
        )
    return CartesianChart(
        "Predicted against actual",
        wording.scatter_axis_label.format(target=target),
        wording.predicted_axis_label.format(target=target),
        traces,
        caption="On the dashed line, the two are equal.",
        full_width=task.kind != "level",  # a level shares its row with the chart of changes
    )


def _make_cumulative_loss_chart(ranking: Ranking, colors: _RunColors) -> CartesianChart:
    dates = select_plotted_rows(ranking.rows[0].test_table, fixed_origin=False)["date"].to_numpy()
    traces = [
        ChartTrace("line", row.label, dates, np.cumsum(row.losses - ranking.baseline_losses), color)
        for row, color in colors.items()
    ]
    traces.append(ChartTrace("reference", "", dates[[0, -1]], np.zeros(2), MUTED_COLOR))
    caption = join_sentences(_CUMULATIVE_CAPTION, _describe_truncation(ranking, len(RUN_COLORS)))
    title = "Cumulative loss less the baseline's"
    y_label = f"cumulative {get_loss_name(ranking)}\nminus the baseline's"
    return CartesianChart(title, "", y_label, traces, caption, full_width=True)


def _make_step_loss_chart(ranking: Ranking, colors: _RunColors) -> CartesianChart:
    objective, steps = ranking.objective, np.arange(1, ranking.task.horizon + 1)
    traces = [
        ChartTrace("line", row.label, steps, objective.compute_step_metrics(row.test_table), color)
        for row, color in colors.items()
    ]
    caption = "Every step is scored, and the tests use the mean over the steps."
    y_label = get_loss_metric_label(objective)
    return CartesianChart("Loss at each step", "bars ahead", y_label, traces, caption, full_width=True)


def _make_pairwise_heatmap(ranking: Ranking) -> HeatmapChart:
    """A cell is -1 where the row's loss is significantly below the column's, and -0.5 where it is merely below."""
    labels = [*(row.label for row in ranking.rows[:_MAX_HEATMAP_RUNS]), BASELINE_LABEL]
    shape = len(labels), len(labels)
    values, cell_texts = np.full(shape, np.nan), np.full(shape, "", dtype=object)
    for pair in ranking.pair_tests:
        statistic, p_value = pair.uncorrected.statistic, pair.uncorrected.p_value
        if pair.first_label in labels and pair.second_label in labels and statistic is not None and p_value is not None:
            row, column = labels.index(pair.first_label), labels.index(pair.second_label)
            magnitude, marker = (0.5, "") if pair.verdict == "no_better" else (1, "*")
            values[row, column], values[column, row] = np.sign(statistic) * magnitude, -np.sign(statistic) * magnitude
            cell_texts[row, column] = cell_texts[column, row] = format_p_value(p_value) + marker
    caption = join_sentences(
        "Each cell compares its row with its column, and shows the uncorrected p-value. A star marks a difference that "
        "is still significant after Holm's correction.",
        "Against the baseline, a lower loss must also pass the drift test." if ranking.objective.has_drift else "",
        _describe_truncation(ranking, _MAX_HEATMAP_RUNS),
    )
    color_key = _RANK_PAIRWISE_COLOR_KEY if ranking.objective.is_skill else _PAIRWISE_COLOR_KEY
    return HeatmapChart("Diebold-Mariano p-value of each pair", labels, values, cell_texts.tolist(), color_key, caption)


def _describe_truncation(ranking: Ranking, max_runs: int) -> str:
    return f"These are the first {max_runs} of {len(ranking.rows)} runs." if len(ranking.rows) > max_runs else ""
