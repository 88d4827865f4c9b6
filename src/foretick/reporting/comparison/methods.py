"""Drafts for the methods section of a paper. Each statement names the runs for which it holds."""

import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from foretick.comparison.across_symbols import TIE_MARGIN, PooledRanking
from foretick.comparison.grouping import ScoredRun
from foretick.comparison.ranking import MAX_PAIRED_RUNS, LeaderboardRow, Ranking
from foretick.comparison.summary import GroupSummary
from foretick.errors import ConfigError
from foretick.evaluation import bootstrap
from foretick.evaluation.ranking.scoring import count_lags
from foretick.evaluation.selection import CLEAR_MARGIN
from foretick.formatting import format_count, format_horizon
from foretick.models.base import Forecaster, Model, StatelessForecaster
from foretick.models.ranking.factor import Factor
from foretick.models.specs import Spec, import_model_class, is_estimator_spec, is_spec
from foretick.reporting.comparison.text import (
    format_sweep_metric,
    get_loss_name,
    get_relative_loss_name,
    join_names,
    join_sentences,
)
from foretick.reporting.objective_wording import WORDING

_MAX_NAMES = 20
_CLASS_PATH_PATTERN = re.compile(r"(?:sklearn|lightgbm)\.[\w.]+")
_SAMPLER_NAMES = {"tpe": "TPE", "grid": "grid", "random": "random"}
_DRIFT_METHOD = (
    "The verdict better also required a one-sided test, at the 5% level{correction}, against a constant drift on "
    "{subject} test span: the forecast's own mean drift or, if the forecast was almost constant or did not beat every "
    "constant drift, the drift with the lowest loss in hindsight."
)
_SELECTION_METHODS = {
    "best": "The {subject} with the lowest {loss} was ranked first.",
    "one_se": (
        "Of the {subject}s within one standard error of the lowest {loss}, the one nearest to the baseline was ranked "
        "first (the one-standard-error rule)."
    ),
}


def describe_methods(group: GroupSummary) -> str:
    ranking, task, (first, last) = group.ranking, group.ranking.task, group.ranking.test_date_range
    audited_rows = [row for row in ranking.rows if row.run.audited]
    imported_rows = [row for row in ranking.rows if not row.run.audited]
    models = join_names(list(dict.fromkeys(row.run.model for row in ranking.rows)), _MAX_NAMES)
    is_ranking = task.kind == "rank"
    step_clause = "" if is_ranking else ", averaged over each origin's steps"
    levels = join_names([f"{100 * level:g}%" for level in sorted({row.run.level for row in audited_rows})], _MAX_NAMES)
    return join_sentences(
        _describe_ranking_task(ranking, models)
        if is_ranking
        else f"We forecast the {task.interval} {task.target.replace('_', ' ')} of {task.symbol} "
        f"{format_horizon(task.horizon, task.is_fixed_origin)} with {models}, and scored the forecasts from "
        f"{format_count(len(ranking.baseline_losses), 'origin')} on the dates {first} to {last}.",
        f"Price adjustment: {task.adjustment}.",
        *_describe_runs(audited_rows, _describe_estimators),
        *_describe_runs(audited_rows, _describe_fitting),
        *_describe_runs(audited_rows, _describe_features),
        *_describe_runs(audited_rows, _describe_sweep),
        *_describe_runs(imported_rows, lambda run: "{was} imported from another tool, and not audited"),
        f"Each {'other ' if imported_rows else ''}run passed an audit for look-ahead." if audited_rows else "",
        f"The loss is {get_loss_name(ranking)}{step_clause}, and the baseline is "
        f"{WORDING[task.objective].baseline_definition}.",
        _SELECTION_METHODS[ranking.applied_selection].format(
            subject="run", loss=f"loss on {format_count(ranking.validation_origin_count, 'shared validation origin')}"
        )
        if len(ranking.validation_tables) > 1
        else "",
        f"The {levels} intervals are conformal, from the volatility-scaled errors known at each origin."
        if audited_rows and not is_ranking
        else "",
        "One origin is one draw, so no test was made." if task.is_fixed_origin else _describe_tests(ranking),
        f"In all, {format_count(group.test_evaluation_count, 'run')} had been scored on this symbol and these dates.",
    )


def describe_pooled_methods(pooled: PooledRanking) -> str:
    task, objective, row_count = pooled.task, pooled.objective, len(pooled.rows)
    scale_clause = ", divided by the baseline's mean loss on that symbol," if objective.is_ratio else ""
    lag_counts = sorted({row.test_series.lag_count for row in pooled.rows})
    first_dates, last_dates = zip(*(ranking.test_date_range for ranking in pooled.rankings), strict=True)
    tests = [
        "The differences were summed by origin date, and their mean was tested by a two-sided Diebold-Mariano test at "
        "the 5% level with the variance of Driscoll and Kraay, which allows for correlation between symbols. It is the "
        f"larger of the equal-weight and Bartlett variances over {' or '.join(map(str, lag_counts))} lags.",
        f"Holm's correction was applied to the {row_count} configurations." if row_count > 1 else "",
        _DRIFT_METHOD.format(correction=" after that correction" if row_count > 1 else "", subject="each symbol's")
        if objective.has_drift
        else "",
    ]
    return join_sentences(
        f"We pooled the forecasts of {format_count(len(pooled.symbols), 'symbol')}, on test dates between "
        f"{min(first_dates)} and {max(last_dates)}. At each origin, a run's "
        f"{get_loss_name(pooled)} minus the baseline's{scale_clause} is one observation, and all have equal weight.",
        *(["One origin is one draw, so no test was made."] if task.is_fixed_origin else tests),
        _SELECTION_METHODS[pooled.applied_selection].format(
            subject="configuration", loss=f"pooled validation loss on {pooled.validation_symbol_count} shared symbols"
        )
        if pooled.recommended
        else "",
        f"A symbol is a win or a loss if its relative loss differs from the baseline's by more than {TIE_MARGIN}.",
    )


def _describe_ranking_task(ranking: Ranking, models: str) -> str:
    task, (first, last), table = ranking.task, ranking.test_date_range, ranking.rows[0].test_table
    has_members = all(row.run.backtest_params.get("data.members", "none") != "none" for row in ranking.rows)
    return (
        f"We ranked the {'point-in-time members' if has_members else 'symbols'} of {task.symbol} with {models}, by "
        f"their return over the {format_count(task.horizon, f'{task.interval} bar')} from the close after each origin. "
        f"We scored {format_count(len(table), 'origin')} from {first} to {last}, with "
        f"{table['symbol_count'].mean():.0f} symbols on average. Labels that end after a fit's origin, or after their "
        "span, were purged."
    )


def _describe_runs(rows: Sequence[LeaderboardRow], describe_run: Callable[[ScoredRun], str]) -> Iterator[str]:
    """One sentence for each distinct predicate that `describe_run` returns. It may start with `{was}`."""
    labels_by_predicate = defaultdict(list)
    for row in rows:
        if predicate := describe_run(row.run):
            labels_by_predicate[predicate].append(row.label)
    for predicate, labels in labels_by_predicate.items():
        subject, verb = ("The run", "was") if len(labels) == 1 else ("The runs", "were")
        yield f"{subject} {join_names(labels, _MAX_NAMES)} {predicate.replace('{was}', verb, 1)}."


def _describe_estimators(run: ScoredRun) -> str:
    """The classes behind `model=sklearn`, whose name does not identify a method."""
    specs = filter(is_estimator_spec, [run.model_spec, *_iterate_components(run.model_spec)])
    paths = _CLASS_PATH_PATTERN.findall(str([[spec["estimator"], spec["params"]] for spec in specs]))
    return f"used {join_names(list(dict.fromkeys(paths)), _MAX_NAMES)}" if paths else ""


def _describe_fitting(run: ScoredRun) -> str:
    params = run.backtest_params
    backtest_window = None if params["backtest.window"] == "expanding" else int(params["backtest.window"])
    schedule = f"refitted every {format_count(int(params['backtest.refit_every']), 'bar')}"
    if validation_interval := params.get("backtest.validation_refit_every"):
        schedule += f" (every {int(validation_interval):,} on validation)"
    schedule = "fitted once per span" if run.task.is_fixed_origin else schedule
    if components := list(_iterate_components(run.model_spec)):
        samples = [f"{spec.get('name', 'a model')} {_describe_sample(spec, backtest_window)}" for spec in components]
        return f"{{was}} {schedule}, with {join_names(samples, _MAX_NAMES)}"
    if _get_built_in_class(run.model_spec) is Factor:
        return "estimated no parameters"
    if not issubclass(_get_built_in_class(run.model_spec), StatelessForecaster):
        return f"{{was}} {schedule} {_describe_sample(run.model_spec, backtest_window)}"
    if not _get_own_window(run.model_spec):
        return "estimated no parameters"
    return f"{{was}} {_describe_sample(run.model_spec, backtest_window)}"


def _describe_sample(spec: Spec, backtest_window: int | None) -> str:
    """The bars on which one model is estimated."""
    model_class, own_window = _get_built_in_class(spec), _get_own_window(spec)
    if issubclass(model_class, StatelessForecaster):
        return f"estimated at each origin on the last {own_window:,} bars" if own_window else "needing no estimation"
    if model_class is Forecaster and own_window:  # a user's model can give the argument any meaning
        return f"{_describe_sample({}, backtest_window)}, with the model's own argument window={own_window}"
    windows = [window for window in (own_window, backtest_window) if window]
    return f"on at most the last {min(windows):,} bars" if windows else "on an expanding window"


def _iterate_components(spec: Spec) -> Iterator[Spec]:
    """The models in a hybrid's slots, with a nested hybrid replaced by its own."""
    for component in filter(is_spec, spec.values()):
        yield from list(_iterate_components(component)) or [component]


def _get_built_in_class(spec: Spec) -> type[Model]:
    """`Forecaster` for a user's model, whose module a comparison never imports."""
    if str(spec.get("_target_")).startswith("foretick.models."):
        with suppress(ConfigError):  # a model of a later release
            return import_model_class(spec["_target_"])
    return Forecaster


_get_signature = functools.cache(inspect.signature)


def _get_own_window(spec: Spec) -> int | None:
    parameter = _get_signature(_get_built_in_class(spec)).parameters.get("window")
    window = spec.get("window", parameter and parameter.default)
    return window if type(window) is int else None


def _describe_features(run: ScoredRun) -> str:
    if not (features := run.backtest_params.get("data.features")):
        return ""
    lag = int(run.backtest_params.get("data.feature_lag", 1))
    columns = [name for name in features.split(",") if name not in run.feature_symbols]
    inputs = [f"{join_names(columns, _MAX_NAMES)}, lagged by {format_count(lag, 'bar')}"] if columns else []
    if run.feature_symbols:
        origin = f"{format_count(lag - 1, 'bar')} before the origin" if lag > 1 else "at the origin"
        inputs.append(f"the returns of {join_names(list(run.feature_symbols), _MAX_NAMES)} as known {origin}")
    return f"{{was}} given {', and '.join(inputs)}"


def _describe_sweep(run: ScoredRun) -> str:
    if not run.trial_count:
        return ""
    search = format_count(run.trial_count, "trial")
    span = f"on the {int(run.backtest_params['backtest.validation']):,} bars before the test span"
    if not (sweep := run.sweep):
        return f"{{was}} chosen from {search} {span}"
    if sweep.sampler:
        search += f" of a {_SAMPLER_NAMES.get(sweep.sampler, sweep.sampler)} search"
    if "model" in sweep.space:
        search += f" over {join_names(sweep.models.split('+'), _MAX_NAMES)}"
    metric = format_sweep_metric(run)
    rule = f"the one-standard-error rule for {metric}" if sweep.selection == "one_se" else f"the best {metric}"
    if sweep.selection == "one_se" and run.task.objective.has_weak_baseline:
        span += f", where a trial had to lead by {CLEAR_MARGIN} standard errors to replace a default configuration"
    return f"{{was}} chosen from {search}, by {rule} {span}"


def _describe_tests(ranking: Ranking) -> str:
    horizon, origin_count, run_count = ranking.task.horizon, len(ranking.baseline_losses), len(ranking.rows)
    lag_count = count_lags(origin_count, horizon) if ranking.task.kind == "rank" else horizon - 1
    multi_step_clause = (
        f", the larger of the equal-weight and Bartlett variances over {format_count(lag_count, 'lag')}, and "
        f"{(origin_count - 1) / (2 * lag_count + 1):.1f} degrees of freedom"
    )
    sentences = [
        "Losses were compared by two-sided Diebold-Mariano tests at the 5% level, with the correction of Harvey, "
        f"Leybourne and Newbold{multi_step_clause if lag_count else ''}."
    ]
    if run_count > 1:
        limit_clause = f" among the first {MAX_PAIRED_RUNS} runs" if run_count > MAX_PAIRED_RUNS else ""
        sentences.append(
            f"Holm's correction was applied to the {run_count} tests against the baseline, and separately to the "
            f"{len(ranking.pair_tests)} pairs{limit_clause}."
        )
    if ranking.objective.has_drift:
        correction = " after Holm's correction" if run_count > 1 else ""
        sentences.append(_DRIFT_METHOD.format(correction=correction, subject="the"))
    sentences.append(WORDING[ranking.task.objective].additional_tests_method)
    if bootstrap.can_resample(origin_count, horizon):
        mcs_clause = f", and the {1 - bootstrap.MCS_SIZE:.0%} model confidence set of Hansen, Lunde and Nason,"
        sentences.append(
            f"Intervals of the {get_relative_loss_name(ranking.objective)}"
            f"{mcs_clause if run_count > 1 else ''} come from "
            f"{bootstrap.RESAMPLE_COUNT:,} stationary bootstrap resamples with a mean block length of "
            f"{bootstrap.choose_block_length(origin_count, horizon)}."
        )
    return join_sentences(*sentences)
