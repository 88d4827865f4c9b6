"""The files of a comparison: report.html, the CSV files, the Markdown and LaTeX tables, and the figures."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2

from foretick.comparison.across_symbols import PooledRanking
from foretick.comparison.grouping import ForecastTask
from foretick.comparison.summary import ComparisonSummary, GroupSummary
from foretick.comparison.trading_groups import TradingGroup, make_trading_csv_table
from foretick.execution.engines import Engine, LocalEngine
from foretick.reporting.comparison import methods, tables, text, trading_section
from foretick.reporting.comparison.figure_files import collect_figures, submit_figures
from foretick.reporting.figures.charts import AnyChart, FigureFormat
from foretick.reporting.figures.comparison_figures import make_comparison_charts, make_pooled_charts
from foretick.reporting.figures.plotly_backend import make_plotly_figure
from foretick.reporting.table_formats import FormattedTable, format_csv, format_latex, format_markdown

# Figures take most of the time, so only the first (largest) groups get them in the report, and fewer as files.
MAX_CHARTED_GROUPS, MAX_GROUPS_WITH_FIGURE_FILES = 30, 8
_MAX_GROUPS_WITH_ALL_SECTIONS = 8
"""With more groups than this, single-run groups share one table and have no section."""

# Keyed by the stem of the table's files.
_GROUP_TABLES = {
    "leaderboard": tables.make_leaderboard_table,
    "accuracy": tables.make_accuracy_table,
    "parameters": tables.make_tuned_parameter_table,
    "hybrids": tables.make_hybrid_table,
    "pairwise": tables.make_pairwise_table,
    "residuals": tables.make_residual_table,
    "importances": tables.make_importance_table,
    "settings": tables.make_settings_table,
}


@dataclass(frozen=True, kw_only=True)
class _ReportSection:
    """A group, or a task across symbols. The text is computed in Python, where mypy checks the calls."""

    number: int
    title: str
    verdict: str
    top_run: str
    test_span: str = ""
    separation_reason: str | None = None
    cautions: list[str]
    methods: str
    tables: Mapping[str, FormattedTable]
    charts: Mapping[str, AnyChart]
    figure_directory: str


def render_report_files(
    summary: ComparisonSummary, figure_format: FigureFormat = "pdf", engine: Engine | None = None
) -> dict[str, bytes]:
    """The content of each file, by its path relative to the output directory. `engine` renders the figures."""
    has_few_groups = len(summary.groups) <= _MAX_GROUPS_WITH_ALL_SECTIONS
    groups = [group for group in summary.groups if has_few_groups or len(group.ranking.rows) > 1]
    pooled_sections = [_make_pooled_section(pooled, number) for number, pooled in enumerate(summary.pooled_rankings, 1)]
    trading_sections = [_make_trading_section(group, number) for number, group in enumerate(summary.trading_groups, 1)]
    group_charts = {group: make_comparison_charts(group.ranking) for group in groups[:MAX_CHARTED_GROUPS]}
    # The figures are submitted first, so that workers render them while the groups' tables are made.
    chart_sets = (
        [(section.figure_directory, section.charts) for section in pooled_sections],
        [(_make_figure_directory(str(group.number), group.ranking.task), own) for group, own in group_charts.items()],
        [(section.figure_directory, section.charts) for section in trading_sections],
    )
    charts = {
        f"figures/{directory}/{stem}.{figure_format}": chart
        for items in chart_sets
        for directory, own_charts in items[:MAX_GROUPS_WITH_FIGURE_FILES]
        for stem, chart in own_charts.items()
    }
    submit_figures(engine := engine or LocalEngine(1, 1, use_pool=False), charts, figure_format)
    sections = [
        _make_section(group, summary.separation_reasons.get(group.number), group_charts.get(group, {}))
        for group in groups
    ]
    section_lists = pooled_sections, sections, trading_sections
    overall_tables = {
        "seeds": tables.make_seed_table(summary.seeds),
        "alone": tables.make_single_run_table([] if has_few_groups else summary.single_run_groups),
    }
    csv_tables = {
        "leaderboard.csv": summary.leaderboard,
        "pairwise.csv": summary.pairwise,
        "symbols.csv": summary.symbols,
        "seeds.csv": summary.seeds,
        "trading.csv": make_trading_csv_table(summary.trading_groups),
    }
    files = {
        "report.html": _render_html(summary, *section_lists, list(overall_tables.values())).encode(),
        **{name: format_csv(table) for name, table in csv_tables.items() if len(table)},
        **_render_table_files([*(section.tables for items in section_lists for section in items), overall_tables]),
    }
    figures = collect_figures(engine)
    return files | {path: figures[path] for path in charts}


def _make_pooled_section(pooled: PooledRanking, number: int) -> _ReportSection:
    return _ReportSection(
        number=number,
        title=text.format_pooled_title(pooled),
        verdict=text.describe_pooled_verdict(pooled),
        top_run=text.describe_recommendation(pooled),
        cautions=text.collect_pooled_cautions(pooled),
        methods=methods.describe_pooled_methods(pooled),
        tables={"symbols": tables.make_pooled_table(pooled), "by_symbol": tables.make_by_symbol_table(pooled)},
        charts=make_pooled_charts(pooled),
        figure_directory=_make_figure_directory(f"pooled-{number}", pooled.task),
    )


def _make_section(group: GroupSummary, separation_reason: str | None, charts: Mapping[str, AnyChart]) -> _ReportSection:
    ranking, task = group.ranking, group.ranking.task
    return _ReportSection(
        number=group.number,
        title=text.format_task_title(task),
        verdict=text.describe_group_verdict(ranking),
        top_run=text.describe_top_run(ranking),
        test_span=text.describe_test_span(group),
        separation_reason=separation_reason,
        cautions=text.collect_cautions(ranking),
        methods=methods.describe_methods(group),
        tables={stem: make_table(ranking) for stem, make_table in _GROUP_TABLES.items()},
        charts=charts,
        figure_directory=_make_figure_directory(str(group.number), task),
    )


def _make_trading_section(group: TradingGroup, number: int) -> _ReportSection:
    return _ReportSection(
        number=number,
        title=trading_section.format_trading_title(group),
        verdict=trading_section.describe_trading_leader(group),
        top_run=trading_section.describe_trading_trials(group),
        cautions=trading_section.collect_trading_notes(group),
        methods=trading_section.METHODS,
        tables={"trading": trading_section.make_trading_table(group)},
        charts=trading_section.make_group_trading_charts(group) if number <= MAX_CHARTED_GROUPS else {},
        figure_directory=f"trading-{number}",
    )


def _make_figure_directory(unique_prefix: str, task: ForecastTask) -> str:
    """A name that is valid on any file system and in LaTeX's includegraphics."""
    horizon = "fixed" if task.is_fixed_origin else f"h{task.horizon}"
    return re.sub(r"[^A-Za-z0-9]+", "-", f"{unique_prefix}-{task.symbol[:40]}-{task.target}-{horizon}")


def _render_table_files(table_sets: Sequence[Mapping[str, FormattedTable]]) -> dict[str, bytes]:
    """One file for each stem and format, with the non-empty tables of all the groups."""
    tables_by_stem = defaultdict(list)
    for table_set in table_sets:
        for stem, table in table_set.items():
            if table.rows:
                tables_by_stem[stem].append(table)
    return {
        f"tables/{stem}.{extension}": "\n".join(map(format_table, stem_tables)).encode()
        for stem, stem_tables in tables_by_stem.items()
        for extension, format_table in {"md": format_markdown, "tex": format_latex}.items()
    }


def _render_html(
    summary: ComparisonSummary,
    pooled_sections: Sequence[_ReportSection],
    sections: Sequence[_ReportSection],
    trading_sections: Sequence[_ReportSection],
    overall_tables: Sequence[FormattedTable],
) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    source = resources.read_text("foretick.reporting.comparison", "report.html.jinja", encoding="utf-8")
    return environment.from_string(source).render(
        group_count=len(summary.groups),
        overall_verdict=text.describe_overall_verdict(summary),
        unscored=summary.unscored,
        pooled_sections=pooled_sections,
        sections=sections,
        trading_sections=trading_sections,
        overall_tables=overall_tables,
        make_plotly_figure=make_plotly_figure,
        plotly_js=_read_plotly_js()
        if sections or any(section.charts for section in (*pooled_sections, *trading_sections))
        else "",
        max_charted_groups=MAX_CHARTED_GROUPS,
        max_groups_with_figure_files=MAX_GROUPS_WITH_FIGURE_FILES,
    )


def _read_plotly_js() -> str:
    from plotly.offline import get_plotlyjs

    return str(get_plotlyjs())
