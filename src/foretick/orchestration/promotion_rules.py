"""Every rule of the promotion gate, in the order in which `promote` applies them.

1. `validate_candidate`: the run is a finished rolling backtest that passed the look-ahead audit.
2. `validate_model_scope`: it has the champion's symbol, interval, target and horizon.
3. `run_gate_checks`: it is not significantly worse than the baseline, and its loss is lower than the champion's.

`--force` overrides only the third. `serving.champion_comparison` computes the two losses and defines a win.
"""

from dataclasses import dataclass, replace
from typing import cast

import pandas as pd
from threadpoolctl import threadpool_limits

from foretick.data.prices import find_feature_column
from foretick.errors import ConfigError, DataError
from foretick.evaluation.run_spec import RunSpec
from foretick.evaluation.significance import Verdict
from foretick.orchestration.run_logging import describe_doubtful_results
from foretick.reporting.verdicts import format_verdict
from foretick.serving.champion_comparison import GateError, compare_with_champion
from foretick.tracking.damage import DamagedItemError, make_run_damage_error
from foretick.tracking.registry import ModelScope, RegisteredVersion
from foretick.tracking.run_records import read_forecasts, read_snapshot
from foretick.tracking.saved_models import is_model_intact, open_model, read_fit_description
from foretick.tracking.schema import BACKTEST_KINDS, Param, RunKind, Tag
from foretick.tracking.store import Store, StoredRun


@dataclass(frozen=True)
class GateCheck:
    """The result of one check that `--force` overrides. `message` states it, with the measured values."""

    message: str
    passed: bool
    is_warning: bool = False


def validate_candidate(run: StoredRun) -> None:
    """Raise GateError unless `run` is a finished rolling backtest or trial that did not fail the look-ahead audit."""
    if run.kind == RunKind.IMPORTED:
        problem = "holds imported forecasts, which have no model and no audit"
    elif run.kind not in (*BACKTEST_KINDS, RunKind.TRIAL):
        problem = "is not a train run, a sweep or a trial of foretick's"
    elif run.tags.get(Tag.AUDIT) == "failed":
        problem = "failed the look-ahead audit, and --force does not override that"
    elif run.status != "FINISHED":
        problem = f"did not finish (it is {run.tags.get(Tag.TRIAL_STATE, run.status)})"
    elif run.params[Param.MODE] == "fixed":
        problem = "was forecast from a fixed origin, which is a single sample. Train it with backtest.mode=rolling"
    else:
        return
    raise GateError(f"Not promoted: the run {run.id[:8]} {problem}.")


def validate_model_scope(name: str, run: StoredRun, champion: RegisteredVersion | None) -> None:
    """Raise GateError if `run` and the champion of the registered model `name` have different `ModelScope`s."""
    if champion and (run_scope := ModelScope.from_run(run)) != champion.scope:
        advice = "Use another --name"
        if replace(run_scope, symbol=champion.scope.symbol) == champion.scope:
            advice += f" or, if it is the same series, train it with data.symbol={champion.scope.symbol}"
        raise GateError(f"Not promoted: {name} holds {champion.scope}, and the run forecasts {run_scope}. {advice}.")


def run_gate_checks(
    store: Store, run: StoredRun, run_spec: RunSpec, table: pd.DataFrame, champion: RegisteredVersion | None
) -> list[GateCheck]:
    """Check `run`, whose snapshot is `table`, against the baseline and the champion. It is from `rescore_run`."""
    verdict = cast(Verdict, run.tags[Tag.VERDICT])
    warnings = dict.fromkeys(
        [*describe_doubtful_results(run_spec, run.metrics, read_forecasts(store, run)), *run.cautions]
    )
    return [
        GateCheck(format_verdict(verdict, run.metrics, "too few origins"), passed=verdict != "worse"),
        # Warnings are recorded with the version, but never block a promotion.
        *(GateCheck(warning, passed=True, is_warning=True) for warning in warnings),
        *(
            [_check_against_champion(store, run, run_spec, table, champion)]
            if champion and not _is_model_of_run(store, champion, run, run_spec)
            else []
        ),
    ]


def _is_model_of_run(store: Store, champion: RegisteredVersion, run: StoredRun, run_spec: RunSpec) -> bool:
    """A run would tie with its own model, or with its trial's if that was registered in MLflow."""
    if champion.is_foreign:
        return False
    if champion.is_gated or not is_model_intact(store, champion.model_id):
        return champion.run_id == run.id
    return read_fit_description(store, champion.model_id)[0] == run_spec


def _check_against_champion(
    store: Store, run: StoredRun, run_spec: RunSpec, table: pd.DataFrame, champion: RegisteredVersion
) -> GateCheck:
    """The check fails if the champion is foreign or too damaged to compare with, so that `--force` can replace it."""
    if champion.is_foreign:
        message = f"It cannot be compared with version {champion.number}, which is not a foretick model."
        return GateCheck(message, passed=False)
    try:
        # The comparison refits the champion's run spec, which the model of its backtest has too.
        backtest = None if is_model_intact(store, champion.model_id) else store.find_run(champion.run_id)
        model_id = (backtest and backtest.model_id) or champion.model_id
        return _compare_losses(store, run, run_spec, table, champion, model_id)
    except DamagedItemError as error:
        return GateCheck(f"It cannot be compared with the champion, which is damaged: {error.reason}.", passed=False)
    except ConfigError as error:  # such as a missing checkpoint or library
        return GateCheck(f"It cannot be compared with the champion, which does not load. {error}", passed=False)


def _compare_losses(
    store: Store, run: StoredRun, run_spec: RunSpec, table: pd.DataFrame, champion: RegisteredVersion, model_id: str
) -> GateCheck:
    """Raise GateError, which `--force` does not override, if `table` is not the champion's price series."""
    with open_model(store, model_id) as predictor, threadpool_limits(1):
        try:
            predictor.validate_prices(run_spec.make_prices(table))
        except DataError as error:
            raise GateError(f"Not promoted: the name holds another series. {error} Or use another --name.") from None
        names = predictor.run_spec.target.features
        if missing_features := [name for name in names if not find_feature_column(name, table)]:
            # The candidate did not load the champion's features, so they come from the bars of the champion's last fit.
            if store.find_run(champion.fit_run_id) is None:
                raise make_run_damage_error(champion.fit_run_id, "the run that stored its features was purged")
            snapshot = read_snapshot(store, champion.fit_run_id)
            keys = ["date", "symbol"] if run_spec.is_ranking else ["date"]
            features = snapshot[[*keys, *(find_feature_column(name, snapshot) for name in missing_features)]]
            table = table[table["date"] <= features["date"].iloc[-1]].merge(features, on=keys, how="left")
        comparison = compare_with_champion(
            run_spec, table, read_forecasts(store, run), predictor.run_spec, champion.validation_end
        )
    return GateCheck(str(comparison), comparison.is_challenger_better)
