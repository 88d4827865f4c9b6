"""The study: it proposes the next point, and stores finished trials in Optuna.

Trial n is a function of n, the seed and a fixed set of earlier trials. The sequence of trials is therefore independent
of the number of workers, of the order in which trials finish, and of interruptions.
"""

import base64
import json
import multiprocessing
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
from optuna.exceptions import StorageInternalError
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState

from foretick.data.bars import Floats
from foretick.errors import ConfigError, StoreError
from foretick.import_path import import_without
from foretick.tracking.urls import describe_error, normalize_url
from foretick.tuning.search_options import SearchOptions
from foretick.tuning.search_space import MODEL_DIMENSION, Point

# Other packages import Optuna's types from here, so that this package's warning filter precedes Optuna's import.
__all__ = [
    "BaseStorage",
    "FrozenTrial",
    "Study",
    "Trial",
    "TrialState",
    "compute_importances",
    "has_study",
    "open_database_storage",
    "open_journal_storage",
]

optuna.logging.set_verbosity(optuna.logging.WARNING)

_MIN_REFERENCE_TRIALS, _MAX_REFERENCE_TRIALS = 4, 200
"""The number of earlier trials from which pruning thresholds are computed."""
_USER_ATTR_FIELDS = {"number": "number", "run_id": "run_id", "curve": "loss_curve", "reason": "reason"}
"""The stored keys of Optuna's `user_attrs`, which never change, and the field of `Trial` that each holds."""
_ARRAY_ATTR_FIELDS = {"losses": "excess_losses", "scores": "metric_scores"}
"""The same for arrays, which are stored as Base64 of `_ARRAY_DTYPE`. Trials of release 0.1.0 have neither."""
_ARRAY_DTYPE = "<f8"


@contextmanager
def _translate_database_errors() -> Iterator[None]:
    """Raise StoreError if `sweep.storage` fails, as when another process holds a SQLite lock beyond the timeout."""
    try:
        yield
    except Exception as error:
        from sqlalchemy.exc import SQLAlchemyError  # a journal's study does not need this slow import

        if not isinstance(error, StorageInternalError | SQLAlchemyError):
            raise
        cause = describe_error(error.__cause__ or error, "").rstrip(".")
        raise StoreError(
            f"sweep.storage failed: {cause}. Recorded trials are intact. When the database is writable, run the same "
            "command again to resume."
        ) from None


@dataclass(frozen=True)
class Trial:
    """`loss_curve` is as in `Pruner`. A trial that is not COMPLETE has a `reason` and no `value`.

    The arrays are as in `CompletedBacktest` and `PrunedTrial`. They are empty for a failed trial.
    """

    number: int
    point: Point
    state: TrialState
    run_id: str
    value: float | None = None
    loss_curve: tuple[float, ...] | list[float] = ()
    reason: str | None = None
    excess_losses: Floats = field(default_factory=lambda: np.empty(0), compare=False)
    metric_scores: Floats = field(default_factory=lambda: np.empty(0), compare=False)


class Study:
    """Only finished trials are stored, each in one write, so a crash leaves nothing to repair."""

    @_translate_database_errors()
    def __init__(self, name: str, storage: BaseStorage, options: SearchOptions, seed: int) -> None:
        self._options, self._space, self._seed = options, options.space, seed
        direction = options.metric.direction
        self._stored_study = optuna.create_study(
            study_name=name, storage=storage, direction=direction, load_if_exists=True
        )
        stored_trials = map(_deserialize_trial, self._stored_study.get_trials(deepcopy=False))
        self.trials = {trial.number: trial for trial in stored_trials}
        # The sampler reads an in-memory study, to which trials are added in order of number, not of completion.
        self._sampler_study = optuna.create_study(direction=direction)
        self._sampler_trial_count = 0
        self.points: list[Point] = []
        """The proposed points, by trial number."""
        self._point_keys: set[str] = set()
        grid = options.grid or []
        # Shuffled, so that a partial grid is an unbiased sample.
        shuffled_grid = (grid[index] for index in np.random.default_rng(seed).permutation(len(grid)))
        self._grid: list[Point] = [point for point in shuffled_grid if point not in options.reference_points]

    def rank_trials(self) -> list[Trial]:
        """The complete trials, best first. The lower number wins a tie."""
        sign = -1 if self._options.is_maximizing else 1
        complete_trials = [trial for trial in self.trials.values() if trial.value is not None]
        return sorted(complete_trials, key=lambda trial: (sign * (trial.value or 0), trial.number))

    def propose_trial(self) -> int | None:
        """The next trial's index in `points`. None if it depends on unfinished trials, or if no trial remains."""
        while (number := len(self.points)) < self._options.trial_count:
            while self._sampler_trial_count < self._count_visible_trials(number):
                if self._sampler_trial_count not in self.trials:
                    return None
                if self._options.sampler == "tpe":  # the others read no trials
                    self._sampler_study.add_trial(self._serialize_trial(self.trials[self._sampler_trial_count]))
                self._sampler_trial_count += 1
            point = self.trials[number].point if number in self.trials else self._sample_point(number)
            self.points.append(point)
            self._point_keys.add(_make_point_key(point))
            if number not in self.trials:
                return number
        return None

    def compute_pruning_thresholds(self, number: int) -> tuple[float, ...] | None:
        """The `thresholds` of a `Pruner`: per block, the median loss of the same model's earlier complete trials."""
        model, visible_count = self.points[number].get(MODEL_DIMENSION), self._count_visible_trials(number)
        is_first_of_model = all(point.get(MODEL_DIMENSION) != model for point in self.points[:number])
        if is_first_of_model or number < len(self._options.reference_points):
            return None
        # Pruning compares losses, so it would bias a search for a metric that ranks trials differently.
        if not (self._options.prune and self._options.metric.monotonic_in_loss):
            return None
        earlier = [self.trials[index] for index in range(max(0, visible_count - _MAX_REFERENCE_TRIALS), visible_count)]
        curves = [
            trial.loss_curve
            for trial in earlier
            if trial.state == TrialState.COMPLETE and trial.point.get(MODEL_DIMENSION) == model
        ]
        if len(curves) < _MIN_REFERENCE_TRIALS or len(set(map(len, curves))) > 1:
            # If many early trials were pruned against the baseline, the model may be poor everywhere, so stop pruning.
            return () if len(earlier) < _MIN_REFERENCE_TRIALS else None
        medians = np.median(curves, axis=0)
        medians[: len(medians) // 3] = np.inf  # the mean over the first blocks is too noisy
        return tuple(medians.tolist())

    @_translate_database_errors()
    def record_trial(self, trial: Trial) -> None:
        stored_trial = self._serialize_trial(trial)
        for key, name in _ARRAY_ATTR_FIELDS.items():
            if len(values := getattr(trial, name)):
                stored_trial.set_user_attr(key, base64.b64encode(values.astype(_ARRAY_DTYPE).tobytes()).decode())
        self._stored_study.add_trial(stored_trial)
        self.trials[trial.number] = trial

    def to_table(self) -> pd.DataFrame:
        """The content of trials.csv."""
        trials = [self.trials[number] for number in sorted(self.trials)]
        rows = [(trial.number, trial.state.name, trial.value, trial.run_id) for trial in trials]
        parameters = {
            dimension.name: pd.Series([trial.point.get(dimension.name) for trial in trials], dtype=object)
            for dimension in self._space.dimensions
        }
        table = pd.DataFrame(rows, columns=["number", "state", "value", "run_id"])
        return table.astype({"value": float}).assign(**parameters)

    def export_complete_trials(self) -> list[FrozenTrial]:
        """The input of `compute_importances`, in order of number."""
        return [self._serialize_trial(trial) for _, trial in sorted(self.trials.items()) if trial.value is not None]

    def _count_visible_trials(self, number: int) -> int:
        """How many of the first trials the sampler may use for trial `number`.

        Late in a study a few more matter little, and waiting for them would let one slow trial idle every worker.
        """
        return max(0, number + 1 - max(self._options.batch_size, number // 3))

    def _sample_point(self, number: int) -> Point:
        if number < len(reference_points := self._options.reference_points):
            return reference_points[number]
        if self._options.sampler == "grid":
            return self._grid[number - len(reference_points)]
        for point in self._iterate_candidates(number):
            if _make_point_key(point) not in self._point_keys:
                return point
        raise ConfigError(
            f"The search space has no untried point after {number} trials. Widen it, or lower sweep.trials."
        )

    def _iterate_candidates(self, number: int) -> Iterator[Point]:
        """The sampler's suggestions, followed by random points in case those are duplicates."""
        uses_tpe, reference_points = self._options.sampler == "tpe", self._options.reference_points
        model_names = list(self._space.specs)
        tried_models = {point.get(MODEL_DIMENSION, model_names[0]) for point in reference_points}
        untried_models = [name for name in model_names if name not in tried_models][number - len(reference_points) :]
        for attempt in range(3 if self._options.grid else 1000):
            seed = int(np.random.SeedSequence([self._seed, number, attempt]).generate_state(1)[0])
            if uses_tpe and attempt < 2:
                with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
                    self._sampler_study.sampler = optuna.samplers.TPESampler(
                        seed=seed, n_startup_trials=5, multivariate=True, group=True, constant_liar=False
                    )
            else:
                self._sampler_study.sampler = optuna.samplers.RandomSampler(seed)
            # TPE first tries each model that has no reference point, at those initial values that the ranges contain.
            is_initial = uses_tpe and attempt == 0 and untried_models
            fixed_values = self._space.initial_values | {MODEL_DIMENSION: untried_models[0]} if is_initial else {}
            optuna_trial = self._sampler_study.ask()
            point = self._space.suggest_point(optuna_trial, fixed_values)
            # Samplers ignore failed trials. `propose_trial` adds the real result later, in order.
            self._sampler_study.tell(optuna_trial, state=TrialState.FAIL)
            yield point
        yield from self._grid

    def _serialize_trial(self, trial: Trial) -> FrozenTrial:
        return optuna.trial.create_trial(
            state=trial.state,
            value=trial.value,
            params=trial.point,
            distributions=self._space.get_distributions(trial.point),
            user_attrs={key: getattr(trial, name) for key, name in _USER_ATTR_FIELDS.items()},
        )


def compute_importances(trials: list[FrozenTrial], is_maximizing: bool) -> dict[str, float]:
    """Empty if the trials have fewer than three distinct values."""
    if len({trial.value for trial in trials}) < 3:
        return {}
    study = optuna.create_study(direction="maximize" if is_maximizing else "minimize")
    study.add_trials(trials)
    # It imports scikit-learn for other evaluators. The main process must let it, as the user's code may use those.
    if multiprocessing.parent_process():
        import_without("optuna.importance", "sklearn")
    with warnings.catch_warnings(action="ignore"):
        return optuna.importance.get_param_importances(study)


def _deserialize_trial(stored: FrozenTrial) -> Trial:
    fields = {name: stored.user_attrs[key] for key, name in _USER_ATTR_FIELDS.items()}
    for key, name in _ARRAY_ATTR_FIELDS.items():
        fields[name] = np.frombuffer(base64.b64decode(stored.user_attrs.get(key, "")), _ARRAY_DTYPE)
    return Trial(point=stored.params, state=stored.state, value=stored.value, **fields)


def _make_point_key(point: Point) -> str:
    """Equal for points that differ only in the order of their keys, or as 1 differs from 1.0."""
    return repr(sorted((name, float(value) if type(value) is int else value) for name, value in point.items()))


class _NullLock:
    """Replaces Optuna's file lock, which outlives a killed process and turns a Ctrl-C during release into OSError."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        """Nothing was acquired."""


class _JournalFile(JournalFileBackend):
    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        """Without Optuna's fsync, which takes longer than the rest of a trial's logging. Its run has none either."""
        with Path(self._file_path).open("a", encoding="utf-8", newline="") as file:
            file.write("".join(json.dumps(log, separators=(",", ":")) + "\n" for log in logs))


def open_journal_storage(path: Path) -> BaseStorage:
    """File storage for one study. The caller must hold an exclusive lock.

    A killed process may leave an incomplete last line, after which Optuna cannot append, so that line is removed.
    """
    if path.exists():
        with path.open("rb+") as file:
            file.truncate(file.read().rfind(b"\n") + 1)
    return JournalStorage(_JournalFile(str(path), _NullLock()))  # type: ignore[arg-type]


@_translate_database_errors()
def has_study(storage: BaseStorage, name: str) -> bool:
    return name in optuna.get_all_study_names(storage)


def open_database_storage(url: str) -> BaseStorage:
    normalized_url = normalize_url(url, "sweep.storage")
    try:
        return RDBStorage(normalized_url)
    except Exception as error:
        cause = describe_error(
            error.__cause__ if isinstance(error, ImportError | StorageInternalError) and error.__cause__ else error, url
        )
        raise ConfigError(f"sweep.storage cannot be opened: {cause}") from None
