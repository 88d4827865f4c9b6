"""The titles, verdicts and cautions of a comparison, and its number formats."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from foretick.comparison.across_symbols import TIE_MARGIN, PooledRanking, PooledRow
from foretick.comparison.grouping import ForecastTask, ScoredRun
from foretick.comparison.ranking import LOSS_NAMES, LeaderboardRow, Ranking, fails_drift_test
from foretick.comparison.summary import ComparisonSummary, GroupSummary
from foretick.evaluation import bootstrap
from foretick.evaluation.objectives import Objective
from foretick.evaluation.pretraining import describe_overlap
from foretick.evaluation.ranking.scoring import make_rank_leak_warning
from foretick.evaluation.scoring import make_leak_warning
from foretick.formatting import format_count, format_horizon
from foretick.models.identification import SIGNIFICANCE_LEVEL
from foretick.reporting.objective_wording import WORDING


def format_p_value(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_relative_loss(value: float, objective: Objective) -> str:
    """A skill is shown as a gain, which is the negated loss."""
    value = 0 - value if objective.is_skill else value
    return format(value, objective.get_metric(objective.relative_metric).number_format if value < 1000 else ".3g")


def format_confidence_interval(
    metrics: Mapping[str, float], objective: Objective, name: str = "test_relative_loss"
) -> str:
    """The interval of the relative loss `name`, or an empty string if there is none."""
    bounds = [
        metrics.get(f"{name}_{side}") for side in (("upper", "lower") if objective.is_skill else ("lower", "upper"))
    ]
    return " to ".join(format_relative_loss(bound, objective) for bound in bounds if bound is not None)


def format_task_title(task: ForecastTask) -> str:
    interval = "" if task.interval == "daily" or task.interval in task.symbol else f" {task.interval}"
    return (
        f"{task.symbol}{interval} {task.target.replace('_', ' ')}, {format_horizon(task.horizon, task.is_fixed_origin)}"
    )


def format_pooled_title(pooled: PooledRanking) -> str:
    return f"Across {len(pooled.symbols):,} symbols, {format_task_title(pooled.task).strip()}"


def format_sweep_metric(run: ScoredRun) -> str:
    """The metric that the sweep of `run` optimized, such as `RMSE`."""
    name = run.sweep.metric.removeprefix("val_") if run.sweep else ""
    label = next((metric.label for metric in run.task.objective.metrics if metric.name == name), None)
    is_abbreviation = "_" not in name.removeprefix("rank_")
    return label.removesuffix(" %") if label and is_abbreviation else name.replace("_", " ") or "score"


def get_loss_metric_label(objective: Objective) -> str:
    """Such as `RMSE`."""
    return objective.get_metric(objective.loss_metric).label or objective.loss_metric


def get_relative_loss_name(objective: Objective, capitalize: bool = False) -> str:
    """The name of what `format_relative_loss` shows."""
    name = WORDING[objective].relative_metric_name if objective.is_skill else "relative loss"
    return name[0].upper() + name[1:] if capitalize else name


def get_score_words(objective: Objective) -> tuple[str, str, str]:
    """The quantity by which runs are ordered, the word for a better value, and that for the best."""
    return (
        (get_loss_metric_label(objective), "higher", "highest") if objective.is_skill else ("loss", "lower", "lowest")
    )


def get_loss_name(ranking: Ranking | PooledRanking) -> str:
    """Such as `squared error`."""
    return WORDING[ranking.task.objective].loss_name.format(loss=LOSS_NAMES[ranking.objective])


def join_sentences(*sentences: str) -> str:
    """Empty strings are skipped."""
    return " ".join(filter(None, sentences))


def describe_group_verdict(ranking: Ranking) -> str:
    """Which runs differ significantly from the baseline, after Holm's correction."""
    rows, baseline = ranking.rows, ranking.objective.baseline_name
    if all(row.verdict == "untested" for row in rows):
        return f"Untested against {baseline}: {rows[0].omitted['test_dm_p']}."
    failed = join_names([row.label for row in rows if row.run.risk_verdict == "failed"])
    risk_failure = f"The value-at-risk of {failed} failed its backtest." if failed else ""
    return join_sentences(_describe_verdicts(rows, "run", baseline), risk_failure)


def describe_pooled_verdict(pooled: PooledRanking) -> str:
    """Which configurations differ significantly from the baseline on all their symbols together."""
    rows, baseline = pooled.rows, pooled.objective.baseline_name
    if all(row.verdict == "untested" for row in rows):
        return f"Untested against {baseline}: {rows[0].omitted['pooled_dm_p']}."
    return _describe_verdicts(rows, "configuration", baseline)


def describe_headline(summary: ComparisonSummary) -> list[str]:
    """The pooled verdicts, which answer more than a count of single symbols' verdicts does, and then that count."""
    lines = [f"{format_pooled_title(pooled)}: {describe_pooled_verdict(pooled)}" for pooled in summary.pooled_rankings]
    return [*lines, describe_overall_verdict(summary)]


def describe_overall_verdict(summary: ComparisonSummary) -> str:
    counts = Counter(row.verdict for group in summary.groups for row in group.ranking.rows)
    phrases = {verdict: f"{count} {'is' if count == 1 else 'are'}" for verdict, count in counts.items()}
    failure_count = sum(row.run.risk_verdict == "failed" for group in summary.groups for row in group.ranking.rows)
    scope = ", each tested on its own symbol" if summary.pooled_rankings else ""
    return join_sentences(
        f"Of {format_count(counts.total(), 'run')}{scope}, {phrases.get('better', 'none is')} significantly better "
        "than the baseline.",
        *(f"{phrase} {verdict}." for verdict, phrase in phrases.items() if verdict in ("worse", "untested")),
        f"The value-at-risk of {format_count(failure_count, 'run')} failed its backtest." if failure_count else "",
    )


def describe_top_run(ranking: Ranking) -> str:
    """The test result of the run that validation chose."""
    row = ranking.rows[0]
    if "test_relative_loss" not in row.metrics:
        return ""
    is_ranked = len(ranking.rows) > 1 and ranking.validation_origin_count
    opening = f"Validation chose {row.label}: its" if is_ranked else f"{row.label}'s"
    return join_sentences(
        f"{opening} test {_describe_relative_loss(ranking, row.metrics, 'test_relative_loss')}.",
        describe_selection(ranking.rows, ranking.objective, "val_relative_loss") if is_ranked else "",
    )


def describe_recommendation(pooled: PooledRanking) -> str:
    """The configuration that validation chose, and its pooled test result."""
    row = pooled.rows[0]
    result = _describe_relative_loss(pooled, row.metrics, "pooled_relative_loss")
    if len(pooled.rows) == 1:
        return f"{row.label}'s pooled test {result}."
    if not pooled.recommended:
        return "The configurations share the validation spans of too few symbols, so none is recommended."
    loss, parity = row.metrics["val_pooled_relative_loss"], pooled.objective.parity
    return join_sentences(
        f"Recommended on validation: {row.label}. Its pooled test {result}.",
        describe_selection(pooled.rows, pooled.objective, "val_pooled_relative_loss"),
        f"On validation it only ties with {pooled.objective.baseline_name}." if 0 < parity - loss <= TIE_MARGIN else "",
    )


def describe_selection(rows: Sequence[LeaderboardRow | PooledRow], objective: Objective, name: str) -> str:
    """What the first row's rank does not show about the validation loss `name`. Often empty."""
    if not (losses := {row.label: row.metrics[name] for row in rows if name in row.metrics}):
        return ""
    lowest = min(losses, key=losses.__getitem__)
    score, better, _ = get_score_words(objective)
    return join_sentences(
        f"The validation {score} of {lowest} is {better}, but by less than one standard error."
        if losses[lowest] < losses.get(rows[0].label, -1) - 1e-9
        else "",
        f"None beat {objective.baseline_name} on validation." if losses[lowest] > objective.parity - 1e-9 else "",
    )


def describe_test_span(group: GroupSummary) -> str:
    """The test dates, and how many runs have been scored on them."""
    rows, count, (first, last) = group.ranking.rows, group.test_evaluation_count, group.ranking.test_date_range
    dates = format_count(
        len(np.unique(rows[0].test_rows["date"])), "shared test date" if len(rows) > 1 else "test date"
    )
    verb = "has" if count == 1 else "have"
    return f"{dates}, {first} to {last}. {format_count(count, 'run')} {verb} looked at this test span."


def describe_order(ranking: Ranking) -> str:
    if not ranking.validation_origin_count:
        return "The runs share too few validation dates, so they are in order of name and not ranked."
    origins = format_count(ranking.validation_origin_count, "shared validation origin")
    return f"In order of the {get_score_words(ranking.objective)[0]} on {origins}. {describe_selection_rule(ranking)}"


def describe_selection_rule(ranking: Ranking | PooledRanking) -> str:
    score, _, best = get_score_words(ranking.objective)
    return join_sentences(
        f"The first is the nearest to the baseline of those within one standard error of the {best} {score}."
        if ranking.applied_selection == "one_se"
        else "",
        f"Picking by test {score} would overstate skill.",
    )


def collect_pooled_cautions(pooled: PooledRanking) -> list[str]:
    rows, cautions = pooled.rows, []
    runs_by_label = {row.label: [run for runs in row.rows_by_symbol.values() for run in runs] for row in rows}
    if imported := [label for label, runs in runs_by_label.items() if not all(row.run.audited for row in runs)]:
        cautions.append(_describe_imported(imported))
    if warned := [label for label, runs in runs_by_label.items() if any(map(_list_run_warnings, runs))]:
        cautions.append(f"Some runs of {join_names(warned)} have a warning about their data or fits. See each symbol.")
    if pretrained := [label for label, runs in runs_by_label.items() if any(row.pretraining_overlap for row in runs)]:
        cautions.append(
            f"{_join_with_verb(pretrained)} pretrained on data that may include test prices, so the verdict cannot be "
            "`better`."
        )
    if drift_only := [row.label for row in rows if _is_drift_only(row, pooled.objective, "pooled_")]:
        cautions.append(_describe_drift_only(drift_only))
    if pooled.recommended and (unranked := [row.label for row in rows if not row.is_ranked]):
        cautions.append(f"{_join_with_verb(unranked)} not ranked, for want of the others' symbols or validation dates.")
    if len({frozenset(row.rows_by_symbol) for row in rows}) > 1:
        cautions.append("The configurations have different symbols. Each one's test columns cover all of its own.")
    return cautions


def collect_cautions(ranking: Ranking) -> list[str]:
    """The warnings that a reader must see before quoting the leaderboard."""
    rows, task, cautions = ranking.rows, ranking.task, []
    if imported := [row.label for row in rows if not row.run.audited]:
        cautions.append(_describe_imported(imported))
    warnings = {
        row.label: [*_list_run_warnings(row), *filter(None, [describe_overlap(row.run.model_spec, row.test_rows)])]
        for row in rows
    }
    for warning in dict.fromkeys(warning for own in warnings.values() for warning in own):
        cautions.append(f"{join_names([label for label, own in warnings.items() if warning in own])}: {warning}")
    tuned_rows = [row for row in rows if row.run.trial_count]
    if copies := [row.label for row in tuned_rows if np.allclose(row.losses, ranking.baseline_losses, 1e-9, 0)]:
        cautions.append(f"{_join_with_verb(copies)} the same as {ranking.objective.baseline_name}.")
    if constant := sorted(row.label for row in rows if row.drift and row.drift.is_constant):
        cautions.append(f"{_join_with_verb(constant)} almost the naive forecast plus a constant drift.")
    if drift_only := [row.label for row in rows if _is_drift_only(row, ranking.objective, "test_")]:
        cautions.append(
            f"{_join_with_verb(drift_only)} ahead of the baseline, but the Rank IC is not significantly above zero."
            if task.kind == "rank"
            else _describe_drift_only(drift_only)
        )
    if better_uncorrected := [
        row.label
        for row in rows
        if row.verdict == "no_better"
        and _has_lower_loss(row, "test_")
        and row.label not in drift_only
        and not row.pretraining_overlap
    ]:
        cautions.append(
            f"{_join_with_verb(better_uncorrected)} better when tested alone, but not after allowing for "
            f"{len(rows)} runs."
        )
    unranked = [row.label for row in rows if "val_relative_loss" not in row.metrics]
    if ranking.validation_origin_count and unranked:
        cautions.append(
            f"{_join_with_verb(unranked)} listed last and not ranked, for want of the others' validation dates."
        )
    if (shared_fraction := len(rows[0].test_rows) / max(row.run.row_counts["test"] for row in rows)) < 1:
        cautions.append(
            f"The runs share {shared_fraction:.0%} of the longest test span, so these figures differ from those that "
            "each run logged."
        )
    if shortened_validation := ranking.group.describe_shortened_validation():
        cautions.append(shortened_validation)
    return cautions


def _list_run_warnings(row: LeaderboardRow) -> list[str]:
    task = row.run.task
    leak_warnings = (
        make_leak_warning(row.metrics.get("test_relative_rmse", 1), task.interval, task.is_fixed_origin),
        make_rank_leak_warning(row.metrics.get("test_rank_ic", 0), task.interval),
    )
    return [*filter(None, leak_warnings), *row.run.cautions]


def _describe_imported(labels: Sequence[str]) -> str:
    return f"{_join_with_verb(labels)} imported and not audited: nothing here rules out look-ahead."


def _describe_verdicts(rows: Sequence[LeaderboardRow | PooledRow], noun: str, baseline: str) -> str:
    if len(rows) == 1:
        relation = "not significantly better" if rows[0].verdict == "no_better" else rows[0].verdict
        return f"{rows[0].label} is {relation} than {baseline}."
    better, worse = ([row.label for row in rows if row.verdict == verdict] for verdict in ("better", "worse"))
    negation = f"None of the {len(rows)} {noun}s" if len(rows) > 2 else f"Neither {noun}"
    return join_sentences(
        f"{_join_with_verb(better) if better else f'{negation} is significantly'} better than {baseline}.",
        f"{_join_with_verb(worse)} worse." if worse else "",
    )


def _describe_relative_loss(ranking: Ranking | PooledRanking, metrics: Mapping[str, float], name: str) -> str:
    objective = ranking.task.objective
    interval = format_confidence_interval(metrics, objective, name)
    return (
        f"{get_loss_metric_label(ranking.objective)} is {format_relative_loss(metrics[name], objective)} "
        + WORDING[objective].relative_loss_suffix
        + (f" ({bootstrap.CONFIDENCE:.0%} interval {interval})" if interval else "")
    )


def _has_lower_loss(row: LeaderboardRow | PooledRow, prefix: str) -> bool:
    """Whether the uncorrected test against the baseline is significant in the row's favour."""
    p_value = row.metrics.get(f"{prefix}dm_p", 1)
    return p_value < SIGNIFICANCE_LEVEL and row.metrics[f"{prefix}dm"] < 0


def _is_drift_only(row: LeaderboardRow | PooledRow, objective: Objective, prefix: str) -> bool:
    return _has_lower_loss(row, prefix) and fails_drift_test(
        row.metrics.get(f"{prefix}{objective.second_test_name}_p"), objective
    )


def _describe_drift_only(labels: Sequence[str]) -> str:
    return (
        f"{_join_with_verb(labels)} more accurate than the baseline, but not significantly more than a constant drift, "
        "so the trend can explain the gain."
    )


def join_names(names: Sequence[str], max_count: int = 4) -> str:
    """As in `a, b and c`, or `a, b, c and 2 more`."""
    items = names if len(names) <= max_count else [*names[: max_count - 1], f"{len(names) - max_count + 1} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def _join_with_verb(names: Sequence[str]) -> str:
    """As in `a is`, or `a and b are`."""
    return f"{join_names(names)} {'is' if len(names) == 1 else 'are'}"
