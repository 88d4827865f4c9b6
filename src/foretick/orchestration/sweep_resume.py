"""Finding the parent run that a sweep resumes, or starting a new one.

A stored sweep is resumed if its settings, its bars and its code give the same trials as the requested ones. Settings
are compared as values, from the stored run's recipe.json, config.yaml and params. Missing keys get their defaults, so
a release that adds a setting does not start a new study.
"""

import hashlib
import inspect
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from foretick.errors import ConfigError, DataError, StoreError
from foretick.evaluation.run_spec import RunSpec, make_model_input
from foretick.evaluation.splits import Spans, plan_spans
from foretick.execution.jobs import CompletedBacktest
from foretick.hybrids.fit_cache import FitCache
from foretick.models.specs import Spec, import_model_class, is_spec, remove_config_only_defaults
from foretick.orchestration.backtest_jobs import TrialJobFactory
from foretick.orchestration.run_logging import RunSetup, collect_metrics
from foretick.tracking.damage import DamagedItemError, translate_parse_errors
from foretick.tracking.packaging.code_bundle import (
    build_code_bundle,
    extract_user_sources,
    find_user_modules,
    get_version_tags,
)
from foretick.tracking.run_records import (
    make_provenance_files,
    make_provenance_tags,
    make_setting_params,
    read_config,
    read_run_spec,
    read_snapshot,
)
from foretick.tracking.saved_models import read_model_code
from foretick.tracking.schema import Artifact, Param, RunKind, Tag
from foretick.tracking.scored_runs import make_run_name
from foretick.tracking.store import Store, StoredRun
from foretick.tracking.trading_records import make_strategy_params
from foretick.trading.simulation import trade_forecasts
from foretick.tuning.code_digest import compute_trial_code_digest, normalize_source
from foretick.tuning.search_options import SearchOptions
from foretick.tuning.search_space import MODEL_DIMENSION
from foretick.tuning.study import Study

_RERUN_TOLERANCE = 1e-6
"""The relative difference within which a rerun trial reproduces its stored value."""
_SEARCH_PARAMS = ("space.", "sweep.", Param.SEED)
"""Prefixes of the params that must be equal. Comparing them first avoids reading the files of most stored sweeps."""


@dataclass(frozen=True)
class SweepRun:
    """A sweep's parent run. If an unfinished sweep's source has new bars, `setup` holds the stored bars instead.

    For a sweep that release 0.1.0 began, `setup` and `options` hold that release's default spans and selection rule.
    """

    id: str
    experiment_id: str
    setup: RunSetup
    options: SearchOptions
    is_resumed: bool
    notes: tuple[str, ...] = ()


def compute_lineage(setup: RunSetup, options: SearchOptions) -> str:
    """A digest that all sweeps of the same experiment, symbol, target and models share. It is stored in a tag."""
    key = [setup.experiment, setup.run_spec.symbol, setup.run_spec.target.name, _join_model_names(options)]
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]


@dataclass
class SweepResumer:
    """Compares one requested sweep with the stored ones. The caller must hold the lock of its lineage.

    `has_study` and `open_study` take the id of a parent run.
    """

    store: Store
    setup: RunSetup
    options: SearchOptions
    has_study: Callable[[str], bool]
    open_study: Callable[[str, SearchOptions], Study]

    def open_run(self) -> SweepRun:
        """Reopen the newest stored sweep that can be resumed, preferring one on the same bars, or start a new one."""
        store, setup, lineage = self.store, self.setup, compute_lineage(self.setup, self.options)
        experiment_id = store.get_or_create_experiment(setup.experiment)
        stored_runs, errors = [], dict[str, DamagedItemError]()
        for run in store.find_tagged_runs(experiment_id, {Tag.LINEAGE: lineage}):
            # Params are logged after the files and before any trial, so a killed run without them is empty.
            if not run.params and run.status == "KILLED":
                store.delete_run(run.id)
            elif run.status == "FINISHED" or (run.params and run.status != "FAILED"):
                stored_runs.append(run)
        for run in sorted(stored_runs, key=lambda run: run.tags.get(Tag.FINGERPRINT) != setup.prices.fingerprint):
            try:
                if resumed_setup := self._find_resumable_setup(run):
                    return self._reopen_run(run, resumed_setup)
            except DamagedItemError as error:
                errors[run.id] = error
        notes = self._explain_new_study(stored_runs, errors)
        named_spec = replace(setup.run_spec, model_spec={"name": _join_model_names(self.options)})
        name = f"sweep {setup.name}" if setup.name else make_run_name(named_spec, "sweep ")
        tags = {Tag.KIND: RunKind.SWEEP, Tag.LINEAGE: lineage, Tag.IDENTITY: json.dumps(self._code_identity)}
        tags[Tag.SELECTION] = self.options.selection
        run_id = store.start_run(experiment_id, name, tags | make_provenance_tags(setup.run_spec, setup.prices))
        store.log_files(run_id, make_provenance_files(setup.run_spec, setup.prices, setup.config))
        store.log_batch(run_id, self._params)
        return SweepRun(run_id, experiment_id, setup, self.options, False, notes)

    def _reopen_run(self, run: StoredRun, setup: RunSetup) -> SweepRun:
        """Every read that can raise DamagedItemError precedes the first write."""
        notes, trial_count = [], len(self._open_stored_study(run).trials) if self.has_study(run.id) else 0
        if self._has_other_bars(run):
            bars = run.tags[Tag.BAR_RANGE]
            notes.append(f"The source has changed since this sweep began, so it went on with its stored bars ({bars}).")
        if (logged_count := run.tags.get(Tag.TRIAL_COUNT, "")).isdecimal() and int(logged_count) > trial_count:
            notes.append(
                f"The study of the sweep {run.id[:8]} was truncated to {trial_count} of its {logged_count} trials, so "
                "the others ran again."
            )
        self.store.reopen_run(run.id)
        self.store.log_batch(run.id, tags={Tag.IDENTITY: json.dumps(self._code_identity)})
        return SweepRun(run.id, run.experiment_id, setup, self._get_options(run), True, tuple(notes))

    def _open_stored_study(self, run: StoredRun) -> Study:
        with translate_parse_errors(run.id, "study journal"):
            return self.open_study(run.id, self._get_options(run))

    def _get_options(self, run: StoredRun) -> SearchOptions:
        return self.options.convert_to_legacy() if _is_legacy(run) else self.options

    def _find_resumable_setup(self, run: StoredRun) -> RunSetup | None:
        """The setup with which `run` continues, or None. The checks that read no file come first."""
        setup, _ = self.setup, run.params[Param.SWEEP_METRIC]  # deleted params are damage, not other settings
        is_finished = run.status == "FINISHED" and run.tags[Tag.REMAINING_TRIAL_COUNT] == "0"
        if (
            (is_finished and self._has_other_bars(run))
            or _select_params(run.params, *_SEARCH_PARAMS) != _select_params(self._params, *_SEARCH_PARAMS)
            or self._list_changed_settings(run)
            # Its trials exist, but their study is in a colleague's workspace or in another `sweep.storage`.
            or (not self.has_study(run.id) and self._find_trial_runs(run))
        ):
            return None
        if self._has_other_bars(run):
            snapshot, run_spec = read_snapshot(self.store, run.id), read_run_spec(self.store, run.id)
            prefix = setup.prices.table.iloc[: len(snapshot)]
            is_appended = list(prefix) == list(snapshot) and prefix.astype(snapshot.dtypes).equals(snapshot)
            # A download may revise its history, but a user's table that does so is a different data set.
            if run_spec.source in ("file", "frame") and not is_appended:
                return None
            setup = replace(setup, run_spec=run_spec, prices=run_spec.make_prices(snapshot))
        elif _is_legacy(run):
            setup = replace(setup, run_spec=replace(setup.run_spec, spans=read_run_spec(self.store, run.id).spans))
        identity = _read_code_identity(run)
        if identity["code"] == self._code_identity["code"]:
            return setup
        # Any release changes the digest, so across releases the code is judged by its results.
        is_other_release = identity["version"] != self._code_identity["version"]
        is_equivalent = is_other_release and self._has_same_user_code(run) and self._reproduces_best_trials(run, setup)
        return setup if is_equivalent else None

    def _has_other_bars(self, run: StoredRun) -> bool:
        return run.tags[Tag.FINGERPRINT] != self.setup.prices.fingerprint

    def _find_trial_runs(self, run: StoredRun) -> list[StoredRun]:
        return self.store.find_tagged_runs(run.experiment_id, {Tag.PARENT_RUN: run.id, Tag.KIND: RunKind.TRIAL})

    def _list_changed_settings(self, run: StoredRun) -> list[str]:
        """The names of the groups of settings in which `run` differs from the requested sweep."""
        try:
            run_spec = read_run_spec(self.store, run.id)
        except DamagedItemError:
            raise
        except StoreError:  # a newer release wrote it
            return ["storage format"]
        with translate_parse_errors(run.id, Artifact.CONFIG):
            stored = self._describe_settings(run_spec, read_config(self.store, run.id), run.params, _is_legacy(run))
        requested_spec = replace(self.setup.run_spec, spans=self._plan_spans(run, run_spec))
        requested = self._describe_settings(requested_spec, self.setup.config, self._params, _is_legacy(run))
        changes = [name for name in requested if stored[name] != requested[name]]
        if run_spec.var_levels != requested_spec.var_levels and not _is_legacy(run):
            changes.append("backtest.var_levels")
        # Only a legacy study cannot change its rule, because its trials have no losses.
        if _is_legacy(run) and self.options.is_selection_explicit and self.options.selection != "best":
            changes.append("selection rule")
        return changes

    def _describe_settings(
        self, run_spec: RunSpec, config: dict[str, Any], params: Mapping[str, Any], is_legacy: bool
    ) -> dict[str, Any]:
        """Every setting that affects the trials. `sweep.trials` and the timeouts only decide how many of them run."""
        specs = list(config["models"].values()) if "models" in config else [config.get("model") or config["hybrid"]]
        is_pruning = config["sweep"]["prune"] and self.options.metric.monotonic_in_loss
        specs = [remove_config_only_defaults(spec) if is_legacy else spec for spec in specs]
        # A legacy study has no reference points, so the keys that define them do not affect it.
        normalized_specs = [self._normalize_spec(spec, ("first", "baseline") if is_legacy else ()) for spec in specs]
        return {
            "data settings": [replace(run_spec.request, path=None, members=None), run_spec.source, run_spec.adjustment],
            "spans": [run_spec.spans, run_spec.level],
            # The params tell which ranges of the specs are searched, which the config alone does not.
            "search space": [normalized_specs, _select_params(params, "space.")],
            "sweep settings": [_select_params(params, "sweep.", Param.SEED), config["sweep"]["batch"], is_pruning],
            "strategy": config.get("strategy") and self._strategy_defaults | config["strategy"],
        }

    def _plan_spans(self, run: StoredRun, stored_spec: RunSpec) -> Spans:
        """The spans that the requested settings give on the bars of `run`. A default span depends on the bar count."""
        spans, backtest = self.setup.run_spec.spans, self.setup.config["backtest"]
        if not (self._has_other_bars(run) or _is_legacy(run)):
            return spans
        bars = make_model_input(stored_spec.target, read_snapshot(self.store, run.id))
        lengths = backtest["test"], backtest["validation"], backtest["refit_every"]
        try:
            settings = *lengths, spans.window, spans.mode, backtest.get("validation_refit_every")
            return plan_spans(bars, spans.horizon, *settings, extend_validation=not _is_legacy(run))
        except ConfigError, DataError:  # they do not fit the stored bars, so they differ from the stored spans
            return spans

    def _normalize_spec(self, spec: Spec, ignored_range_keys: tuple[str, ...]) -> Any:
        """`spec` with its constructor's defaults filled in, as JSON values, so that a tuple equals a list."""
        arguments = {
            key: self._normalize_spec(value, ignored_range_keys) if is_spec(value) else value
            for key, value in spec.items()
        }
        if arguments.get("device") == "auto":  # 0.1.0 stored this default, where later releases store cpu
            arguments["device"] = "cpu"
        # The order of the ranges affects sampling, and so does the type of a bound.
        ranges = [
            (
                name,
                entry
                and json.dumps(
                    sorted(item for item in entry.items() if item[0] not in ignored_range_keys), sort_keys=True
                ),
            )
            for name, entry in (spec.get("space") or {}).items()
        ]
        defaults = self._constructor_defaults.get(spec["_target_"], {})
        return json.loads(json.dumps(defaults | arguments | {"space": ranges}, default=str))

    def _has_same_user_code(self, run: StoredRun) -> bool:
        """The stored digest covers foretick's code too, so the user's code is read from one trial of each model."""
        if not self._user_sources:
            return True
        model_ids = {
            trial.params.get(Param.MODEL): trial.model_id for trial in self._find_trial_runs(run) if trial.model_id
        }
        stored = [_read_user_sources(read_model_code(self.store, model_id)) for model_id in model_ids.values()]
        return all(sources in stored for sources in self._user_sources)

    def _reproduces_best_trials(self, run: StoredRun, setup: RunSetup) -> bool:
        """Whether the best trial of each model gives its stored value again. False if no trial is complete."""
        ranked_trials = self._open_stored_study(run).rank_trials() if self.has_study(run.id) else []
        best_by_model = {trial.point.get(MODEL_DIMENSION): trial for trial in reversed(ranked_trials)}
        jobs = TrialJobFactory(setup.run_spec, setup.prices.table, (), self.options.strategy)
        for trial in best_by_model.values():
            run_spec = replace(setup.run_spec, model_spec=self._get_options(run).space.make_model_spec(trial.point))
            outcome = jobs.make_job(run_spec, trial.number, metric_name=self.options.metric.name).run(FitCache())
            if isinstance(outcome, CompletedBacktest) and jobs.trader:
                outcome, _ = jobs.trader.trade_trial(outcome, self.options.metric.name)
            metrics = collect_metrics(outcome) if isinstance(outcome, CompletedBacktest) else {}
            if not math.isclose(
                metrics.get(self.options.metric_key, math.nan), trial.value or 0, rel_tol=_RERUN_TOLERANCE
            ):
                return False
        return bool(best_by_model)

    def _explain_new_study(self, stored_runs: list[StoredRun], errors: dict[str, DamagedItemError]) -> tuple[str, ...]:
        """A note for each damaged sweep or, if there is none, on the newest sweep with the most params in common."""
        if stored_runs and not errors:
            run = max(stored_runs, key=lambda run: len(run.params.items() & self._params.items()))
            try:
                return (self._describe_changes(run),)
            except DamagedItemError as error:
                errors = {run.id: error}
        return tuple(
            f"Started a new study. The stored sweep {run_id[:8]} is damaged: {error.reason}."
            for run_id, error in errors.items()
        )

    def _describe_changes(self, run: StoredRun) -> str:
        changes = self._list_changed_settings(run)
        if _read_code_identity(run)["code"] != self._code_identity["code"]:
            changes.append("code")
        if self._has_other_bars(run):
            changes.append("data")
        if not changes:
            return f"Started a new study, because that of the sweep {run.id[:8]} is not here. Check sweep.storage."
        return f"Started a new study, because the {' and the '.join(changes)} changed since the sweep {run.id[:8]}."

    @cached_property
    def _params(self) -> dict[str, str]:
        params = {
            Param.MODEL: _join_model_names(self.options),
            "sweep.sampler": self.options.sampler,
            Param.SWEEP_METRIC: self.options.metric_key,
            **make_setting_params(self.setup.run_spec),
            **make_strategy_params(self.setup.config.get("strategy")),
            **{f"space.{dimension.name}": dimension.summary for dimension in self.options.space.dimensions},
        }
        return {key: str(value) for key, value in params.items()}

    @property
    def _strategy_defaults(self) -> dict[str, Any]:
        return type(self.options.strategy)().to_dict() if self.options.strategy else {}

    @cached_property
    def _constructor_defaults(self) -> dict[str, dict[str, Any]]:
        """By `_target_`, for the requested models and their components. A stored spec never causes an import."""
        return {
            path: {
                name: parameter.default
                for name, parameter in inspect.signature(import_model_class(path)).parameters.items()
                if parameter.default is not parameter.empty
            }
            for spec in self.options.space.specs.values()
            for path in _iterate_class_paths(spec)
        }

    @cached_property
    def _user_sources(self) -> list[dict[str, str]]:
        """The user's normalized source files, for each requested model that has any."""
        module_sets = [find_user_modules(spec) for spec in self.options.space.specs.values()]
        return [_read_user_sources(build_code_bundle(modules)) for modules in module_sets if modules]

    @cached_property
    def _code_identity(self) -> dict[str, str]:
        """The JSON of `Tag.IDENTITY`: the code digest, and the release that computed it. 0.1.0 stored no `version`."""
        user_sources = {name: source for sources in self._user_sources for name, source in sources.items()}
        simulator_paths = [f"{trade_forecasts.__module__}.{trade_forecasts.__name__}"] if self.options.strategy else []
        digest = compute_trial_code_digest([*self._constructor_defaults, *simulator_paths], user_sources)
        return {"code": digest, "version": get_version_tags()[Tag.VERSION]}


def _is_legacy(run: StoredRun) -> bool:
    """Whether release 0.1.0 began the sweep."""
    return Tag.SELECTION not in run.tags


def _read_code_identity(run: StoredRun) -> dict[str, str | None]:
    with translate_parse_errors(run.id, f"tag {Tag.IDENTITY}"):
        identity = json.loads(run.tags[Tag.IDENTITY])
        return {"code": identity["code"], "version": identity.get("version")}


def _read_user_sources(bundle: bytes) -> dict[str, str]:
    return {name: normalize_source(source) for name, source in extract_user_sources(bundle).items()}


def _select_params(params: Mapping[str, str], *prefixes: str) -> dict[str, str]:
    """Reduced to what the store preserves: it replaces punctuation in keys, and truncates long values."""
    return {re.sub(r"\W", "_", key): value[:1000] for key, value in params.items() if key.startswith(prefixes)}


def _iterate_class_paths(spec: Spec) -> Iterator[str]:
    yield spec["_target_"]
    for component in filter(is_spec, spec.values()):
        yield from _iterate_class_paths(component)


def _join_model_names(options: SearchOptions) -> str:
    return "+".join(str(spec.get("name", spec["_target_"])) for spec in options.space.specs.values())
