"""A comparison's tables, rounded and titled for reading. A column whose cells are all empty is dropped."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from foretick.comparison.across_symbols import TIE_MARGIN, PooledRanking, PooledRow, compute_mean_relative_loss
from foretick.comparison.labels import format_setting_value
from foretick.comparison.ranking import LeaderboardRow, PairwiseTest, Ranking
from foretick.comparison.summary import GroupSummary
from foretick.data.targets import TARGET_KINDS
from foretick.evaluation.bootstrap import CONFIDENCE, MCS_SIZE
from foretick.evaluation.diagnostics import compute_residual_metrics
from foretick.evaluation.metrics import Metric
from foretick.evaluation.objectives import Objective, get_objective
from foretick.evaluation.selection import CLEAR_MARGIN
from foretick.reporting.comparison import text
from foretick.reporting.objective_wording import RELATIVE_LOSS_NOTE, WORDING
from foretick.reporting.table_formats import FormattedTable

INTERVAL_HEADER = f"{CONFIDENCE:.0%} interval"
_TEXT_HEADERS = {"Run", "Id", "Verdict", "Forecast", "Hybrid", "Part", "Against", "MCS", "Configuration", "Symbol"}
_TEXT_HEADERS |= {"First", "Rule", "Metric", "Parameter", "Selected", "Range", "Settings", "Features"}
_P_VALUE_COLUMNS = {
    "DM p": "test_dm_p",
    "Holm p": "test_dm_p_holm",
    "Drift p": "test_drift_p_holm",
    "Skill p": "test_rank_ic_p_holm",
    "CW p": "test_cw_p",
    "PT p": "test_pt_p",
    "MCS p": "test_mcs_p",
}
_POOLED_P_VALUE_COLUMNS = {"DM p": "pooled_dm_p", "Holm p": "pooled_dm_p_holm", "Drift p": "pooled_drift_p_holm"}
_SEED_COLUMNS = {"Mean": "mean_relative_loss", "Min": "min", "Max": "max"}
_SEED_GAIN_COLUMNS = _SEED_COLUMNS | {"Min": "max", "Max": "min"}
_DRIFT_NOTE = "Better also needs Drift p, from the corrected one-sided test against a constant drift."
_MAX_SYMBOL_TABLE_CONFIGURATIONS = 8
_MAX_LISTED_FEATURES = 10


def make_leaderboard_table(ranking: Ranking) -> FormattedTable:
    task, wording, has_several_runs = ranking.task, WORDING[ranking.task.objective], len(ranking.rows) > 1
    records = [
        {"Run": entry.label, "Id": entry.id, "Trials": entry.trials}
        | _format_relative_losses(entry.metrics, task.objective)
        | {INTERVAL_HEADER: text.format_confidence_interval(entry.metrics, task.objective)}
        | _format_p_values(entry.metrics, _P_VALUE_COLUMNS)
        | {"Verdict": entry.verdict}
        for entry in _list_entries(ranking)
    ]
    tests_note = text.join_sentences(
        "DM is the Diebold-Mariano test against the baseline. The verdict reads it after Holm's correction.",
        _DRIFT_NOTE if ranking.objective.has_drift else "",
        wording.additional_tests_note,
        f"A run with an MCS p of {MCS_SIZE} or more is in the model confidence set." if has_several_runs else "",
    )
    notes = [
        f"Validation and Test are the {_define_relative_loss(ranking)}.",
        text.describe_order(ranking) if has_several_runs else "",
        "" if task.is_fixed_origin else tests_note,
        *_explain_empty_cells(ranking.rows, _P_VALUE_COLUMNS | {INTERVAL_HEADER: "test_relative_loss_lower"}),
        *_explain_shortened_labels(ranking.rows),
    ]
    return _build_table(f"Leaderboard: {text.format_task_title(task)}", records, notes)


def make_console_leaderboard_table(ranking: Ranking) -> FormattedTable:
    """The columns that fit a terminal. A fixed origin has no tests, which leaves space for more metrics."""
    metrics_by_name = {metric.name: metric for metric in ranking.objective.metrics}
    names = [ranking.objective.loss_metric, *(["mae", "mape"] if ranking.task.is_fixed_origin else [])]
    records = [
        {"Run": entry.label, "Id": entry.id}
        | _format_test_metrics(entry.metrics, [metrics_by_name[name] for name in names if name in metrics_by_name])
        | _format_relative_losses(entry.metrics, ranking.task.objective, validation_header="Valid.")
        | _format_p_values(entry.metrics, {"Holm p": "test_dm_p_holm"})
        | {"MCS": _format_mcs_membership(entry.metrics.get("test_mcs_p")), "Verdict": entry.verdict}
        for entry in _list_entries(ranking)
    ]
    return _build_table(text.format_task_title(ranking.task), records)


def make_tuned_parameter_table(ranking: Ranking) -> FormattedTable:
    """One row for each parameter that a sweep searched. Only a run's first row has its label."""
    records = []
    for row in ranking.rows:
        run = row.run
        if not (run.sweep and run.trial_count):
            continue
        search = {"Run": row.label, "Trials": str(run.trial_count), "Rule": run.sweep.selection}
        search["Metric"] = text.format_sweep_metric(run)
        ranges = run.searched_params if run.sweep.models else dict.fromkeys(run.model_params, "")
        values = {"model": run.model, **run.model_params}
        model_choice = {"model": run.sweep.space["model"]} if "model" in run.sweep.space else {}
        for key, search_range in (model_choice | ranges).items():
            records.append(
                search | {"Parameter": key, "Selected": format_setting_value(values[key], 6), "Range": search_range}
            )
            search = dict.fromkeys(search, "")
    note = text.join_sentences(
        "Each sweep chose on validation only. The rule one_se takes the most conservative trial within one standard "
        "error of the best, and the rule best takes the best.",
        f"Under one_se, a default configuration is kept unless a trial leads it by {CLEAR_MARGIN} standard errors."
        if ranking.objective.has_weak_baseline
        else "",
    )
    return _build_table(f"Tuned parameters: {text.format_task_title(ranking.task)}", records, [note])


def make_settings_table(ranking: Ranking) -> FormattedTable:
    """Every argument of each run's model, and the other settings in which the runs differ."""
    rows = [row for row in ranking.rows if row.run.audited]
    settings = [{**row.run.backtest_params, "seed": str(row.run.seed)} for row in rows]
    all_keys = {key for own in settings for key in own}
    varying_keys = {key for key in all_keys if len({own.get(key) for own in settings}) > 1}
    records = []
    for row, own in zip(rows, settings, strict=True):
        values = {**row.run.model_params, **{key: value for key, value in own.items() if key in varying_keys}}
        assignments = (f"{key}={format_setting_value(value, 6)}" for key, value in values.items())
        records.append({"Run": row.label, "Settings": ", ".join([f"model={row.run.model}", *assignments])})
    note = "Every argument of each model, and each other setting in which these runs differ."
    return _build_table(f"Settings: {text.format_task_title(ranking.task)}", records, [note])


def make_accuracy_table(ranking: Ranking) -> FormattedTable:
    """Every metric of the objective that has a label. The intervals' nominal level precedes their coverage."""
    task, metrics = ranking.task, ranking.objective.metrics
    coverage_index = next((index for index, metric in enumerate(metrics) if metric.name == "coverage"), len(metrics))
    records = [
        {"Run": entry.label}
        | _format_test_metrics(entry.metrics, metrics[:coverage_index])
        | {"Level": entry.level if coverage_index < len(metrics) else ""}
        | _format_test_metrics(entry.metrics, metrics[coverage_index:])
        for entry in _list_entries(ranking)
    ]
    level_note = "On a level, even the naive forecast can have an R² near 1, so it says little about skill."
    notes = [
        WORDING[task.objective].accuracy_note,
        level_note if task.kind == "level" else "",
        *_explain_empty_cells(
            ranking.rows, {metric.label: f"test_{metric.name}" for metric in metrics if metric.label}
        ),
    ]
    return _build_table(f"Accuracy on the test span: {text.format_task_title(task)}", records, notes)


def make_hybrid_table(ranking: Ranking) -> FormattedTable:
    metric_label = text.get_loss_metric_label(ranking.objective)
    relation = "over" if ranking.objective.is_ratio else "less"
    note = (
        f"{text.get_relative_loss_name(ranking.objective, capitalize=True)} is the hybrid's test {metric_label} "
        f"{relation} the part's. A part is represented by the first run of its model in the leaderboard, whose "
        "settings can differ from those in the hybrid."
    )
    records = [_format_pair(pair, "Hybrid", "Part", ranking.objective) for pair in ranking.component_tests]
    return _build_table(f"Hybrids against their parts: {text.format_task_title(ranking.task)}", records, [note])


def make_pairwise_table(ranking: Ranking) -> FormattedTable:
    records = [_format_pair(pair, "Run", "Against", ranking.objective) for pair in ranking.pair_tests]
    return _build_table(f"Diebold-Mariano tests of each pair: {text.format_task_title(ranking.task)}", records)


def make_residual_table(ranking: Ranking) -> FormattedTable:
    """Empty for a fixed origin, which has a single one-step residual, and for scores, which have none."""
    has_residuals = not ranking.task.is_fixed_origin and ranking.task.kind != "rank"
    records = [_format_residual_tests(row) for row in ranking.rows if has_residuals]
    note = (
        f"Of the one-step {WORDING[ranking.task.objective].residual_name} on the test span. A small p says, in turn, "
        "that they are autocorrelated, that their size clusters, and that they are not normal."
    )
    return _build_table(f"Residual checks: {text.format_task_title(ranking.task)}", records, [note])


def make_importance_table(ranking: Ranking) -> FormattedTable:
    """The leading features of each ranking run that reports any, by their share of its total absolute importance."""
    records = []
    for row in ranking.rows:
        if (table := row.run.finding_tables.get("feature_importances")) is not None:
            importances = table.set_index("feature")["importance"].abs()
            shares = (importances[importances > 0] / importances.sum()).nlargest(_MAX_LISTED_FEATURES)
            records.append(
                {"Run": row.label, "Features": ", ".join(f"{name} {share:.0%}" for name, share in shares.items())}
            )
    note = (
        "Each feature's share of the importance in the run's last fit. The run's feature_importances.csv has them all."
    )
    return _build_table(f"Feature importances: {text.format_task_title(ranking.task)}", records, [note])


def make_single_run_table(groups: Sequence[GroupSummary]) -> FormattedTable:
    """One row for each of `groups`, which have one run each."""
    records = [
        {"Forecast": text.format_task_title(group.ranking.task), "Run": _format_label(row), "Id": row.run.id[:8]}
        | {"Trials": str(row.run.trial_count or ""), "Looks": str(group.test_evaluation_count)}
        | {"Origins": str(len(row.losses))}
        | _format_relative_losses(row.metrics, row.run.task.objective)
        | {INTERVAL_HEADER: text.format_confidence_interval(row.metrics, row.run.task.objective)}
        | {"DM p": _format_number(row.metrics.get("test_dm_p"), "p_value"), "Verdict": _format_verdict(row)}
        for group in groups
        for row in group.ranking.rows
    ]
    notes = [
        f"{RELATIVE_LOSS_NOTE} Looks are the runs that have been scored on the same symbol and dates.",
        *(caution for group in groups for caution in text.collect_cautions(group.ranking)),
    ]
    return _build_table("Runs with no like run to be ranked with", records, notes)


def make_pooled_table(pooled: PooledRanking) -> FormattedTable:
    """One row for each configuration, and one for the baseline."""
    task, objective = pooled.task, pooled.task.objective
    records = [
        {"Configuration": row.label, "Symbols": str(len(row.rows_by_symbol))}
        | _format_relative_losses(row.metrics, objective, names=("val_pooled_relative_loss", "pooled_relative_loss"))
        | {INTERVAL_HEADER: text.format_confidence_interval(row.metrics, objective, "pooled_relative_loss")}
        | {"W/T/L": "/".join(f"{row.metrics[name]:.0f}" for name in ("wins", "ties", "losses"))}
        | {name.title(): "" if task.is_fixed_origin else f"{row.metrics[name]:.0f}" for name in ("better", "worse")}
        | _format_p_values(row.metrics, _POOLED_P_VALUE_COLUMNS)
        | {"Verdict": _format_verdict(row)}
        for row in pooled.rows
    ]
    parity = text.format_relative_loss(objective.parity, objective)
    baseline = {"Configuration": WORDING[objective].baseline_label, "Test": parity}
    baseline["Validation"] = parity if pooled.validation_symbol_count else ""
    tests_note = text.join_sentences(
        "Better and Worse count the verdicts of single symbols. DM is the pooled Diebold-Mariano test, which allows "
        "for correlation between symbols. The verdict reads it after Holm's correction.",
        _DRIFT_NOTE if objective.has_drift else "",
    )
    notes = [
        f"Validation and Test are the pooled {_define_relative_loss(pooled)}.",
        f"In order of the validation loss on {pooled.validation_symbol_count} shared symbols. "
        + text.describe_selection_rule(pooled)
        if pooled.recommended
        else "",
        f"W/T/L counts the symbols whose relative test loss is below the baseline's, within {TIE_MARGIN} of it, and "
        "above it.",
        "" if task.is_fixed_origin else tests_note,
        *_explain_empty_cells(pooled.rows, _POOLED_P_VALUE_COLUMNS),
        *_explain_shortened_labels(pooled.rows),
    ]
    return _build_table(text.format_pooled_title(pooled), [*records, dict.fromkeys(records[0], "") | baseline], notes)


def make_by_symbol_table(pooled: PooledRanking) -> FormattedTable:
    """The relative test loss of each symbol (a row) under each configuration (a column)."""
    rows, objective, markers = (
        pooled.rows[:_MAX_SYMBOL_TABLE_CONFIGURATIONS],
        pooled.task.objective,
        {"better": "*", "worse": "!"},
    )

    def format_cell(runs: Sequence[LeaderboardRow]) -> str:
        marker = markers.get(runs[0].verdict, "") if len({run.verdict for run in runs}) == 1 else ""
        return (
            f"{marker} {text.format_relative_loss(compute_mean_relative_loss(runs), objective)}".strip() if runs else ""
        )

    cells = [[symbol, *(format_cell(row.rows_by_symbol.get(symbol, [])) for row in rows)] for symbol in pooled.symbols]
    means = ["Mean", *(text.format_relative_loss(row.metrics["mean_relative_loss"], objective) for row in rows)]
    notes = [
        f"The test {_define_relative_loss(pooled)}.",
        *([] if pooled.task.is_fixed_origin else ["On that symbol alone, * marks the verdict better, and ! worse."]),
        *([f"These are the first {len(rows)} of {len(pooled.rows)} configurations."] if rows != pooled.rows else []),
    ]
    caption = f"Relative loss by symbol: {text.format_task_title(pooled.task).strip()}"
    header = ["Symbol", *(row.label for row in rows)]
    return FormattedTable(caption, header, [*cells, means], [False] + [True] * len(rows), notes)


def make_leader_table(groups: Sequence[GroupSummary]) -> FormattedTable:
    """The first run of each of `groups`, which differ in their symbol."""
    records = [
        {"Symbol": group.ranking.task.symbol, "First": _format_label(row), "Id": row.run.id[:8]}
        | _format_relative_losses(row.metrics, row.run.task.objective, validation_header="Valid.")
        | _format_p_values(row.metrics, {"Holm p": "test_dm_p_holm"})
        | {"Verdict": _format_verdict(row)}
        for group in groups
        for row in group.ranking.rows[:1]
    ]
    return _build_table("The first run of each symbol", records)


def make_seed_table(seeds: pd.DataFrame) -> FormattedTable:
    """`seeds` has the columns of seeds.csv."""
    records = [
        {"Forecast": f"{row['group']}. {row['symbol']} {row['target']}", "Run": row["label"]}
        | {"Seeds": str(row["seeds"])}
        | {
            header: text.format_relative_loss(row[column], get_objective(TARGET_KINDS[row["target"]]))
            for header, column in (_SEED_GAIN_COLUMNS if row["target"] == "rank" else _SEED_COLUMNS).items()
        }
        | {"SD": f"{row['sd']:.4f}"}
        for row in seeds.to_dict("records")
    ]
    return _build_table("Across seeds", records, [f"The spread of the relative test loss. {RELATIVE_LOSS_NOTE}"])


@dataclass(frozen=True)
class _TableEntry:
    """The cells that a run and the baseline have in common."""

    label: str
    metrics: Mapping[str, float]
    id: str = ""
    trials: str = ""
    level: str = ""
    verdict: str = ""


def _list_entries(ranking: Ranking) -> Iterator[_TableEntry]:
    """The runs, and then the baseline."""
    for row in ranking.rows:
        run = row.run
        cells = run.id[:8], str(run.trial_count or ""), f"{100 * run.level:g}%", _format_verdict(row)
        yield _TableEntry(_format_label(row), row.metrics, *cells)
    yield _TableEntry(WORDING[ranking.task.objective].baseline_label, ranking.baseline_metrics)


def _define_relative_loss(ranking: Ranking | PooledRanking) -> str:
    definition = WORDING[ranking.task.objective].relative_loss_definition
    return definition.format(metric=text.get_loss_metric_label(ranking.objective))


def _explain_shortened_labels(rows: Sequence[LeaderboardRow | PooledRow]) -> list[str]:
    return [f"{row.label} is short for {row.full_label}." for row in rows if row.label != row.full_label]


def _build_table(caption: str, records: Sequence[Mapping[str, str]], notes: Iterable[str] = ()) -> FormattedTable:
    """Each of `records` maps headers to cells. Empty `notes` are skipped."""
    header = [name for name in (records[0] if records else ()) if any(record[name] for record in records)]
    rows = [[record[name] for name in header] for record in records]
    is_numeric = [name not in _TEXT_HEADERS for name in header]
    return FormattedTable(caption, header, rows, is_numeric, [note for note in notes if note])


def _format_number(value: float | None, number_format: str) -> str:
    """`number_format` is as in `Metric`. The trailing point that a `#` format can leave is removed."""
    if value is None:
        return ""
    return text.format_p_value(value) if number_format == "p_value" else format(value, number_format).rstrip(".")


def _format_p_values(values: Mapping[str, float], columns: Mapping[str, str]) -> dict[str, str]:
    return {header: _format_number(values.get(key), "p_value") for header, key in columns.items()}


def _format_test_metrics(values: Mapping[str, float], metrics: Iterable[Metric]) -> dict[str, str]:
    """A metric that has a standard error is followed by it."""
    return {
        metric.label: " ± ".join(
            _format_number(values[key], metric.number_format)
            for key in (f"test_{metric.name}", f"test_{metric.name}_se")
            if key in values
        )
        for metric in metrics
        if metric.label
    }


def _format_relative_losses(
    values: Mapping[str, float],
    objective: Objective,
    validation_header: str = "Validation",
    names: tuple[str, str] = ("val_relative_loss", "test_relative_loss"),
) -> dict[str, str]:
    return {
        header: text.format_relative_loss(values[name], objective) if name in values else ""
        for header, name in zip((validation_header, "Test"), names, strict=True)
    }


def _format_mcs_membership(p_value: float | None) -> str:
    return "" if p_value is None else "in" if p_value >= MCS_SIZE else "out"


def _format_pair(pair: PairwiseTest, first_header: str, second_header: str, objective: Objective) -> dict[str, str]:
    relative_loss = "" if pair.relative_loss is None else text.format_relative_loss(pair.relative_loss, objective)
    return {
        first_header: pair.first_label,
        second_header: pair.second_label,
        text.get_relative_loss_name(objective, capitalize=True): relative_loss,
        "DM": _format_number(pair.uncorrected.statistic, "+.2f"),
        "DM p": _format_number(pair.uncorrected.p_value, "p_value"),
        "Holm p": _format_number(pair.corrected.p_value, "p_value"),
        "Verdict": _format_verdict(pair),
    }


def _format_residual_tests(row: LeaderboardRow) -> dict[str, str]:
    residuals = row.residuals
    metrics, squared_metrics = compute_residual_metrics(residuals), compute_residual_metrics(residuals**2)
    return {
        "Run": _format_label(row),
        "Mean": f"{residuals.mean():+.4g}",
        "SD": f"{residuals.std():#.4g}",
        "Ljung-Box p": _format_number(metrics.get("ljung_box_p"), "p_value"),
        "Ljung-Box p, squares": _format_number(squared_metrics.get("ljung_box_p"), "p_value"),
        "Jarque-Bera p": _format_number(metrics.get("jarque_bera_p"), "p_value"),
    }


def _explain_empty_cells(rows: Sequence[LeaderboardRow | PooledRow], columns: Mapping[str, str]) -> list[str]:
    """One note for each reason for an undefined metric. `columns` maps headers to metric names."""
    headers_by_reason: dict[str, dict[str, None]] = defaultdict(dict)  # each value is an ordered set
    for row in rows:
        for header, key in columns.items():
            if key in row.omitted:
                headers_by_reason[row.omitted[key]][header] = None
    return [f"{', '.join(headers)}: left out where {reason}." for reason, headers in headers_by_reason.items()]


def _format_label(row: LeaderboardRow) -> str:
    return row.label if row.run.audited else f"{row.label} (not audited)"


def _format_verdict(result: LeaderboardRow | PooledRow | PairwiseTest) -> str:
    has_risk_failure = isinstance(result, LeaderboardRow) and result.run.risk_verdict == "failed"
    return result.verdict.replace("_", " ") + (", VaR failed" if has_risk_failure else "")
