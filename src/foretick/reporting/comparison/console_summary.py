"""A comparison's short form, for a notebook or a terminal 100 columns wide. The HTML report has the details."""

import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from foretick.comparison.across_symbols import PooledRanking
from foretick.comparison.summary import ComparisonSummary, GroupSummary
from foretick.evaluation.objectives import RANK
from foretick.reporting.comparison import tables, text
from foretick.reporting.comparison.trading_section import (
    collect_trading_notes,
    describe_trading_leader,
    format_trading_title,
    make_trading_table,
)
from foretick.reporting.console import OutputBlock, TextLine, TextStyle
from foretick.reporting.objective_wording import RELATIVE_LOSS_DIRECTION, WORDING
from foretick.reporting.table_formats import FormattedTable

_LINE_WIDTH, _MAX_ROWS, _MAX_GROUPS = 100, 20, 30
_MAX_POOLED_LEADERBOARDS = 3
"""With more symbols than this, each gets one row in place of its leaderboard."""


def summarize_comparison(summary: ComparisonSummary, has_explicit_runs: bool) -> Iterator[OutputBlock]:
    """`has_explicit_runs` means that the user listed the runs, so every group's separation reason is shown."""
    has_several_groups = len(summary.groups) > 1
    condensed = {
        ranking: pooled
        for pooled in summary.pooled_rankings
        if len(pooled.symbols) > _MAX_POOLED_LEADERBOARDS
        for ranking in pooled.rankings
    }
    other_groups = [group for group in summary.groups if group.ranking not in condensed]
    single_run_groups = [group for group in other_groups if has_several_groups and len(group.ranking.rows) == 1]
    ranked_groups = [group for group in other_groups if group not in single_run_groups]
    for group in ranked_groups[:_MAX_GROUPS]:
        yield from _summarize_group(group, title_prefix=f"{group.number}. " if has_several_groups else "")
    if len(ranked_groups) > _MAX_GROUPS:
        yield TextLine(f"{len(ranked_groups) - _MAX_GROUPS} more groups are in the report.\n")
    for table in (tables.make_single_run_table(single_run_groups), tables.make_seed_table(summary.seeds)):
        if table.rows:
            yield TextLine(table.caption, "bold")
            yield from _truncate_table(table, {"Looks", "Origins", "Validation", tables.INTERVAL_HEADER, "DM p"})
            yield TextLine()
    cautions = [caution for group in single_run_groups for caution in text.collect_cautions(group.ranking)]
    yield from (_wrap_text(f"Note: {caution}", "yellow") for caution in cautions[:_MAX_ROWS])
    yield from _list_separation_reasons(summary, has_explicit_runs)
    for pooled in summary.pooled_rankings:
        yield from _summarize_pooled(
            pooled, [group for group in summary.groups if condensed.get(group.ranking) is pooled]
        )
    for trading_group in summary.trading_groups[:_MAX_GROUPS]:
        yield TextLine(format_trading_title(trading_group), "bold")
        yield from _truncate_table(
            make_trading_table(trading_group), {"95% interval", "Gross", "Excess", "Turnover"}, footer_count=1
        )
        yield from (_wrap_text(f"Note: {note}") for note in collect_trading_notes(trading_group))
        yield from (_wrap_text(describe_trading_leader(trading_group), "bold"), TextLine())
    if has_several_groups:
        yield _wrap_text(text.describe_overall_verdict(summary), "bold")
    yield _wrap_text(
        _explain_columns(summary)
        + (" W/T/L counts the symbols that are wins, ties and losses." if summary.pooled_rankings else ""),
        "dim",
    )


def _explain_columns(summary: ComparisonSummary) -> str:
    rankings = [group.ranking for group in summary.groups]
    ranking = next((item for item in rankings if not item.objective.is_skill), rankings[0])
    sentences = []
    if not ranking.objective.is_skill:
        sentences.append(f"Valid. and Test are the loss relative to the baseline: {RELATIVE_LOSS_DIRECTION}.")
    if any(item.objective.is_skill for item in rankings):
        sentences.append(
            f"For a ranking, Valid. and Test are the {WORDING[RANK].relative_loss_definition}, and Rank IC is that of "
            "the test span."
        )
    order = f"Runs are in order of validation {text.get_score_words(ranking.objective)[0]}."
    return text.join_sentences(*sentences, order, text.describe_selection_rule(ranking))


def _summarize_group(group: GroupSummary, title_prefix: str) -> Iterator[OutputBlock]:
    ranking = group.ranking
    yield TextLine(title_prefix + text.format_task_title(ranking.task), "bold")
    yield _wrap_text(text.describe_test_span(group))
    yield from _truncate_table(tables.make_console_leaderboard_table(ranking), footer_count=1)
    notes = text.collect_cautions(ranking)
    if len(ranking.rows) > 1 and not ranking.validation_origin_count:
        notes.append(text.describe_order(ranking))
    if trial_counts := [
        f"{row.label} ({row.run.trial_count})" for row in ranking.rows[:_MAX_ROWS] if row.run.trial_count
    ]:
        yield _wrap_text(f"Trials behind each winner: {', '.join(trial_counts)}.")
    yield from (_wrap_text(f"Note: {note}", "yellow") for note in notes)
    if len(ranking.rows) > 1 and (
        selection := text.describe_selection(ranking.rows, ranking.objective, "val_relative_loss")
    ):
        yield _wrap_text(selection)
    yield _wrap_text(text.describe_group_verdict(ranking), "bold")
    yield TextLine()


def _summarize_pooled(pooled: PooledRanking, condensed_groups: Sequence[GroupSummary]) -> Iterator[OutputBlock]:
    yield TextLine(text.format_pooled_title(pooled), "bold")
    if condensed_groups:
        yield from _truncate_table(tables.make_leader_table(condensed_groups))
        yield TextLine()
    table = tables.make_pooled_table(pooled)
    table = replace(table, header=["Valid." if name == "Validation" else name for name in table.header])
    yield from _truncate_table(table, {tables.INTERVAL_HEADER, "Better", "Worse", "DM p", "Drift p"}, footer_count=1)
    symbols_by_caution = defaultdict(list)
    for group in condensed_groups:
        for caution in text.collect_cautions(group.ranking):
            symbols_by_caution[caution].append(group.ranking.task.symbol)
    notes = [f"On {text.join_names(symbols)}: {caution}" for caution, symbols in symbols_by_caution.items()]
    if len(notes) > _MAX_ROWS:
        notes[_MAX_ROWS:] = [f"{len(notes) - _MAX_ROWS} more notes are in the report."]
    yield from (_wrap_text(f"Note: {note}", "yellow") for note in notes + text.collect_pooled_cautions(pooled))
    yield _wrap_text(text.describe_recommendation(pooled))
    yield _wrap_text(f"Pooled: {text.describe_pooled_verdict(pooled)}", "bold")
    yield TextLine()


def _list_separation_reasons(summary: ComparisonSummary, has_explicit_runs: bool) -> Iterator[OutputBlock]:
    """Without `has_explicit_runs`, a reason is shown only for a group that has the title of an earlier one."""
    titles, reasons = set(), [f"{run_id[:8]}: {reason}" for run_id, reason in summary.unscored.items()]
    for group in summary.groups:
        rows, title = group.ranking.rows, text.format_task_title(group.ranking.task)
        if (reason := summary.separation_reasons.get(group.number)) and (has_explicit_runs or title in titles):
            name = f"group {group.number}" if len(rows) > 1 else f"{rows[0].label} ({rows[0].run.id[:8]})"
            reasons.append(f"{name}: {reason}")
        titles.add(title)
    yield from (_wrap_text(f"Set apart, {reason}.", "yellow") for reason in reasons[:_MAX_ROWS])
    if reasons:
        excess_count = len(reasons) - _MAX_ROWS
        yield TextLine(f"{excess_count} more reasons are in leaderboard.csv.\n" if excess_count > 0 else "")


def _truncate_table(
    table: FormattedTable, dropped_headers: Collection[str] = (), footer_count: int = 0
) -> Iterator[OutputBlock]:
    """The last `footer_count` rows, such as the baseline's, are always shown."""
    indices = [index for index, name in enumerate(table.header) if name not in dropped_headers]
    body_count = len(table.rows) - footer_count
    shown_rows = table.header, *table.rows[: min(body_count, _MAX_ROWS)], *table.rows[body_count:]
    header, *rows = ([row[index] for index in indices] for row in shown_rows)
    yield FormattedTable(table.caption, header, rows, [table.is_numeric[index] for index in indices])
    if body_count > _MAX_ROWS:
        yield TextLine(f"and {body_count - _MAX_ROWS} more, in the report")


def _wrap_text(paragraph: str, style: TextStyle = "none") -> TextLine:
    return TextLine(textwrap.fill(paragraph, _LINE_WIDTH, break_on_hyphens=False), style)
