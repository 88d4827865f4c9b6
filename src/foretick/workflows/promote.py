"""The `promote` command: check a run against the gate, register its model and make that the champion."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast, get_args

import pandas as pd

from foretick.errors import ConfigError, format_invalid_value
from foretick.evaluation.run_spec import RunSpec
from foretick.evaluation.selection import SelectionRule
from foretick.evaluation.significance import Verdict
from foretick.formatting import format_names
from foretick.orchestration.desk import Desk, run_for_names
from foretick.orchestration.name_templates import (
    describe_name_collision,
    fill_name_template,
    is_name_template,
    make_registered_name,
)
from foretick.orchestration.promotion_candidates import (
    describe_damaged_runs,
    find_best_run,
    list_candidate_runs,
    make_no_candidate_error,
    score_trial,
)
from foretick.orchestration.promotion_rules import run_gate_checks, validate_candidate, validate_model_scope
from foretick.orchestration.registry_steps import register_fit
from foretick.orchestration.run_logging import rescore_run
from foretick.reporting.console import Displayable, OutputBlock, TextLine
from foretick.reporting.risk import describe_risk_failure
from foretick.serving.champion_comparison import GateError, get_validation_end
from foretick.tracking.damage import DamagedItemError
from foretick.tracking.registry import ModelScope, RegisteredVersion, Registry
from foretick.tracking.run_records import HasRunId, read_snapshot, resolve_run
from foretick.tracking.saved_models import is_model_intact, open_model
from foretick.tracking.schema import RunKind, Tag, VersionTag
from foretick.tracking.scored_runs import verify_backtest
from foretick.tracking.store import Store, StoredRun, open_store

if TYPE_CHECKING:
    from foretick.orchestration.batch import Batch

type _CandidateSelector = Callable[[RegisteredVersion | None], tuple[StoredRun, str | None, list[str]]]
"""From the champion to the run to promote, a message on its selection, and warnings."""
_MAX_REASON_LENGTH = 1000


@dataclass(frozen=True)
class Promotion(Displayable):
    """`version` is the current champion. `changed` is False if the run was already the champion.

    `checks` are the gate's messages, and `notes` are the warnings among them. `forced` is the `reason` argument of a
    forced promotion.
    """

    name: str
    version: int
    run_id: str
    model: str
    symbol: str
    fitted_at: str
    verdict: Verdict
    changed: bool = False
    replaced: int | None = None
    checks: tuple[str, ...] = ()
    forced: str | None = None
    notes: list[str] = field(default_factory=list, compare=False)

    @property
    def row(self) -> dict[str, Any]:
        """Its row in `Desk.summary`."""
        keys = ("name", "symbol", "version", "changed", "replaced", "model", "verdict", "fitted_at", "run_id", "forced")
        return {key: getattr(self, key) for key in keys}

    def render_blocks(self) -> list[OutputBlock]:
        label = f"{self.name} version {self.version}"
        replacement = f", in place of version {self.replaced}" if self.replaced else ""
        outcome = (
            f"{label} is the champion{replacement}"
            if self.changed
            else f"Nothing to do: {label} is already the champion"
        )
        details = f"{self.model} on {self.symbol}, fitted on the bars to {self.fitted_at} (run {self.run_id[:8]})"
        return [
            *map(TextLine, self.checks),
            *([TextLine(f"Forced: {self.forced}", "yellow")] if self.forced else []),
            TextLine(f"{outcome}: {details}.", "bold"),
        ]


def promote(
    run: str | HasRunId | Batch[Any] | None = None,
    *,
    name: str,
    best: bool = False,
    experiment: str | None = None,
    selection: SelectionRule | None = None,
    force: bool = False,
    reason: str | None = None,
) -> Promotion | Desk[Promotion]:
    """Make a train run, a sweep's winner or a trial the champion of the registered model `name`.

    Pass `run`, or set `best` to select a run on validation in `experiment` (by default, in all). The rule is
    `selection`, by default `one_se`. If the gate rejects the run, GateError is raised and the registry is unchanged.
    `force` overrides the loss checks, and requires a `reason`.

    `name` can be a template, such as "desk-{symbol}". With `best` or a `Batch`, each name then gets its own run and
    gate, and the result is a `Desk`, whose `errors` include the rejections.
    """
    _validate_options(run is not None, best, {"experiment": experiment, "selection": selection}, force, reason)
    if selection not in (None, *get_args(SelectionRule)):
        raise ConfigError(format_invalid_value("selection", selection, " or ".join(get_args(SelectionRule))))
    is_template = is_name_template(name)
    with open_store(create=False) as store:
        if run is None and is_template:
            return _promote_best_runs(store, name, experiment, selection or "one_se", reason)
        if run is None:
            registry, candidates = Registry(store, name), list_candidate_runs(store, experiment)
            selector = partial(find_best_run, store, candidates, experiment, selection=selection or "one_se")
            return _promote_candidate(registry, selector, reason)
        if not isinstance(run, str):
            from foretick.orchestration.batch import Batch  # imports Hydra

            if isinstance(run, Batch):
                return _promote_batch(store, run, name, reason)
        return _promote_run(store, run, name, reason)


def _promote_run(store: Store, reference: str | HasRunId, name: str, reason: str | None) -> Promotion:
    if is_name_template(name):
        validate_candidate(run := resolve_run(store, reference))
        name = make_registered_name(name, run)
    return _promote_candidate(Registry(store, name), lambda _: (resolve_run(store, reference), None, []), reason)


def _promote_batch(store: Store, batch: Batch[Any], template: str, reason: str | None) -> Desk[Promotion]:
    """A symbol that has no run in `batch` keeps its error, so that the desk is not mistaken for a complete one."""
    if "{symbol}" not in str(template):
        raise ConfigError(f"name='{template}' cannot hold a Batch's symbols. Use a template such as 'desk-{{symbol}}'.")
    names = {symbol: fill_name_template(template, {"symbol": symbol}) for symbol in (*batch.results, *batch.errors)}
    name_counts = Counter(names.values())

    def promote_symbol(symbol: str) -> Promotion:
        if name_counts[names[symbol]] > 1:
            symbols = format_names(other for other, name in names.items() if name == names[symbol])
            raise ConfigError(f"name='{template}' gives one name to {symbols}. Promote each with its own name.")
        return _promote_run(store, batch[symbol], template, reason)

    results, errors = run_for_names(store, names, promote_symbol)
    return Desk(
        {result.name: result for result in results.values()}, {names[symbol]: error for symbol, error in errors.items()}
    )


def _promote_best_runs(
    store: Store, template: str, experiment: str | None, selection: SelectionRule, reason: str | None
) -> Desk[Promotion]:
    candidates_by_name, damaged_runs = defaultdict(list), {}
    for run in list_candidate_runs(store, experiment):
        try:
            candidates_by_name[make_registered_name(template, run)].append(run)
        except DamagedItemError as error:
            damaged_runs[run.id] = error
    if not candidates_by_name:
        raise make_no_candidate_error(experiment, None, damaged_runs)
    for message in describe_damaged_runs(damaged_runs):
        logging.getLogger("foretick").warning("Note: %s", message)

    def select_run(name: str, champion: RegisteredVersion | None) -> tuple[StoredRun, str, list[str]]:
        candidates = candidates_by_name[name]
        collision = describe_name_collision(template, map(ModelScope.from_run, candidates))
        if collision and not champion:
            raise ConfigError(collision)
        run, message, notes = find_best_run(store, candidates, experiment, champion, selection)
        if collision:
            notes.append(f"Only runs that forecast what the champion does were considered. {collision}")
        return run, message, notes

    def promote_name(name: str) -> Promotion:
        return _promote_candidate(Registry(store, name), partial(select_run, name), reason)

    return Desk(*run_for_names(store, sorted(candidates_by_name), promote_name))


def _promote_candidate(registry: Registry, select_candidate: _CandidateSelector, reason: str | None) -> Promotion:
    """A `reason` forces the promotion."""
    store, name = registry.store, registry.name
    with registry.make_lock():
        champion = registry.find_champion()
        incumbent = champion if champion and not champion.is_foreign else None
        candidate, selection_message, notes = select_candidate(incumbent)
        validate_candidate(candidate)
        validate_model_scope(name, candidate, incumbent)
        if candidate.kind == RunKind.TRIAL:
            candidate = score_trial(store, candidate)
            validate_candidate(candidate)
        messages = [*notes, *filter(None, [selection_message])]
        if incumbent and not is_model_intact(store, incumbent.model_id):
            notes.append(f"The model of version {incumbent.number}, the champion, is damaged.")
            messages.append(notes[-1])
        elif incumbent and incumbent.is_gated and incumbent.run_id == candidate.id:
            return replace(_make_promotion(name, incumbent), checks=tuple(messages), notes=notes)
        verify_backtest(store, candidate)
        candidate, table = rescore_run(store, candidate), read_snapshot(store, candidate.id)
        with open_model(store, str(candidate.model_id)) as predictor:
            run_spec = predictor.run_spec
            checks = run_gate_checks(store, candidate, run_spec, table, champion)
            if not reason and (failures := [check.message for check in checks if not check.passed]):
                champion_note = f"Version {champion.number} stays the champion. " if champion else ""
                raise GateError(
                    f"Not promoted: {candidate.name} ({candidate.id[:8]}). {' '.join(failures)} {champion_note}"
                    "To promote it anyway, add --force --reason TEXT." + "".join(f"\n{line}" for line in messages)
                )
            gate_messages = tuple(check.message for check in checks)
            promotion_tags = {
                VersionTag.VERDICT: candidate.tags[Tag.VERDICT],
                VersionTag.REPLACED_VERSION: champion.number if champion else "none",
                VersionTag.GATE_MESSAGES: " ".join(gate_messages),
                **({VersionTag.FORCE_REASON: reason} if reason else {}),
            }
            # Promoting a run again restores its latest refit, and registers no new version.
            version = registry.find_latest_version(candidate.id, {}, is_gated=True)
            if version and is_model_intact(store, version.model_id):
                registry.update_tags(version, {VersionTag.FORCE_REASON: None} | promotion_tags)
            else:
                tags, prices = (
                    _make_backtest_tags(candidate, run_spec, table) | promotion_tags,
                    run_spec.make_prices(table),
                )
                version = register_fit(
                    registry, RunKind.PROMOTION, predictor, prices, candidate.experiment_id, candidate.id, tags
                )
        move = registry.set_champion("promote", version, champion, reason)
    notes += [check.message for check in checks if check.is_warning or not check.passed]
    if checks[0].passed:  # otherwise the verdict's line, which states a failed value-at-risk, is a note already
        notes += filter(None, [describe_risk_failure(candidate.metrics)])
    return replace(
        _make_promotion(name, version),
        verdict=cast(Verdict, candidate.tags[Tag.VERDICT]),
        changed=True,
        replaced=move.replaced,
        checks=(*messages, *gate_messages),
        forced=reason,
        notes=notes,
    )


def _validate_options(
    has_run: bool, best: bool, best_options: dict[str, str | None], force: bool, reason: str | None
) -> None:
    if has_run == best:
        raise ConfigError("Give the id of a run, a sweep or a trial, or else --best.")
    for option, value in best_options.items():
        if value is not None and not best:
            raise ConfigError(f"--{option} {value} has no effect without --best. Remove it.")
    if force and not (reason or "").strip():
        raise ConfigError("--force needs --reason TEXT, which is recorded with the version.")
    if reason is not None and not force:
        raise ConfigError("--reason has no effect without --force. Remove it.")
    # The reason is stored as JSON, in which a control character takes six characters.
    if (length := len(json.dumps(reason or "", ensure_ascii=False)) - 2) > _MAX_REASON_LENGTH:
        raise ConfigError(f"--reason is too long: {length:,} characters. Shorten it to {_MAX_REASON_LENGTH:,}.")


def _make_backtest_tags(run: StoredRun, run_spec: RunSpec, table: pd.DataFrame) -> dict[str, Any]:
    """Return the version tags that describe the backtest `run`. Refits inherit them."""
    return {
        **ModelScope.from_run(run).to_tags(),
        VersionTag.MODEL: run_spec.model_name,
        VersionTag.VALIDATION_END: get_validation_end(run_spec, table),
        **{f"{VersionTag.PREFIX}{name}": value for name, value in run.scores.items()},
    }


def _make_promotion(name: str, version: RegisteredVersion) -> Promotion:
    return Promotion(
        name,
        version.number,
        version.run_id,
        version.model_name,
        version.scope.symbol,
        version.fitted_at,
        version.verdict,
    )
