"""One registered model in MLflow's model registry: its versions, its `champion` alias and that alias's history."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any, Literal, cast

from foretick.errors import ConfigError, StoreError
from foretick.evaluation.significance import Verdict
from foretick.formatting import format_names
from foretick.record_schema import RecordSchema
from foretick.signals import raise_if_interrupted
from foretick.tracking.damage import StoredValues, make_damage_error
from foretick.tracking.external_versions import describe_external_version
from foretick.tracking.registry_records import ModelRecord, VersionRecord, get_registry_records
from foretick.tracking.saved_models import get_model_location
from foretick.tracking.schema import MOVE_KEYS, MOVE_TAG_PREFIX, Param, VersionTag
from foretick.tracking.store import Store, StoredRun
from foretick.tracking.value_limits import MAX_PARAM_LENGTH, truncate_text

type MoveAction = Literal["promote", "refit", "rollback", "outside"]
_FALLBACK_EXPERIMENT = "foretick-registry"
"""It receives the refit and monitor runs of a champion whose own experiment was deleted."""


@dataclass(frozen=True)
class ModelScope:
    """The symbol, interval, target and horizon of a registered model. All its versions share them."""

    symbol: str
    interval: str
    target: str
    horizon: int

    @classmethod
    def from_run(cls, run: StoredRun) -> ModelScope:
        params = run.params
        return cls(params[Param.SYMBOL], params[Param.INTERVAL], params[Param.TARGET], int(params[Param.HORIZON]))

    def to_tags(self) -> dict[str, Any]:
        return {
            VersionTag.SYMBOL: self.symbol,
            VersionTag.INTERVAL: self.interval,
            VersionTag.TARGET: self.target,
            VersionTag.HORIZON: self.horizon,
        }

    def __str__(self) -> str:
        return f"{self.symbol}'s {self.interval} {self.target} at horizon {self.horizon}"


@dataclass(frozen=True)
class RegisteredVersion:
    """A model version. `run_id` is the promoted backtest, which its refits share. `tags` has `VersionTag` keys.

    If it was registered with MLflow's UI or API, its tags are derived from its model. `copied_from` is the name and
    number of the version that MLflow copied it from.
    """

    number: int
    run_id: str
    tags: dict[str, str]
    copied_from: tuple[str, int] | None = None

    @property
    def is_foreign(self) -> bool:
        """Whether its model is not one of foretick's. Reading any tag of such a version raises DamagedItemError."""
        return VersionTag.MODEL_ID not in self.tags

    @property
    def is_gated(self) -> bool:
        """Whether `promote` registered it, or the version that it is a refit or a copy of."""
        return VersionTag.GATE_MESSAGES in self.tags and not self.is_foreign

    def shares_lineage(self, other: RegisteredVersion) -> bool:
        """Whether both belong to one promotion or external registration and its refits."""
        if self.is_foreign or other.is_foreign:
            return self.number == other.number
        return (self.run_id, self.is_gated) == (other.run_id, other.is_gated)

    @property
    def scope(self) -> ModelScope:
        tags = self.tags
        return ModelScope(
            tags[VersionTag.SYMBOL], tags[VersionTag.INTERVAL], tags[VersionTag.TARGET], int(tags[VersionTag.HORIZON])
        )

    @property
    def model_id(self) -> str:
        return self.tags[VersionTag.MODEL_ID]

    @property
    def model_name(self) -> str:
        return self.tags[VersionTag.MODEL]

    @property
    def verdict(self) -> Verdict:
        return cast(Verdict, self.tags[VersionTag.VERDICT])

    @property
    def validation_end(self) -> str:
        """The last date of the backtest's validation span."""
        return self.tags[VersionTag.VALIDATION_END]

    @property
    def fitted_at(self) -> str:
        """The date of the last bar that this version was fitted on."""
        return self.tags[VersionTag.FITTED_AT]

    @property
    def fit_run_id(self) -> str:
        """The run that stores the bars of this version's fit."""
        return self.tags[VersionTag.FIT_RUN]

    @property
    def fingerprint(self) -> str | None:
        """The fingerprint of the bars of this version's fit, if foretick registered it."""
        return self.tags.get(VersionTag.FINGERPRINT)


@dataclass(frozen=True)
class Lineage:
    """The versions whose forecasts `monitor` scores together. Renaming, copying or deleting a version loses none.

    `numbers_by_model_id` has the existing versions. The others are identified by number: `deleted_numbers` under any
    name that the registered model has had, and `source_versions` under the names that it was copied from.
    `source_model_ids` are the models of the `source_versions` that still exist.
    """

    name: str
    run_id: str
    numbers_by_model_id: dict[str, int]
    deleted_numbers: frozenset[int]
    source_versions: frozenset[tuple[str, int]]
    source_model_ids: frozenset[str]


@dataclass(frozen=True)
class Move:
    """A change of champion, from version `replaced` to `version`.

    `time` is in UTC, and is None for the action `outside`: a change that foretick did not make. `forced` is the reason
    for overriding the gate. `done` is False between writing the record and moving the alias.
    """

    action: MoveAction
    version: int
    replaced: int | None
    time: str | None = None
    forced: str | None = None
    done: bool = True


_MOVE_SCHEMA = RecordSchema(Move, *MOVE_KEYS)


class Registry:
    """The registered model `name`, which need not exist yet."""

    def __init__(self, store: Store, name: str) -> None:
        if not isinstance(name, str):
            raise ConfigError(f"name must be the string that was passed to `promote`, not a {type(name).__name__}.")
        self.store, self.name, self._records = store, name, get_registry_records(store)
        # MLflow allows more characters, so a model that was named or renamed there is accepted.
        if not is_valid_name(name) and name not in list_model_names(store):
            if has_wildcards(name):
                raise ConfigError(
                    f"'{name}' is a pattern, but this command takes one name. See `foretick models list`."
                )
            raise ConfigError(
                f"'{name}' cannot name a model. Use up to 100 letters, digits, spaces and . _ - ^ = & +. Start with a "
                "letter, a digit, _ or ^. Do not end with a space or a period."
            )

    def make_lock(self) -> AbstractContextManager[object]:
        """Return the lock to hold from reading the champion until `set_champion` returns."""
        if self.store.workspace.is_read_only:
            return nullcontext()
        return self.store.workspace.make_lock(f"registry-{hashlib.sha256(self.name.encode()).hexdigest()[:16]}")

    def find_champion(self) -> RegisteredVersion | None:
        if not (number := _get_champion_number(self._records.find_model(self.name))):
            return None
        return self._convert_version(self._records.get_version(self.name, number))

    def require_champion(self) -> RegisteredVersion:
        """Return the champion, or raise StoreError if there is none or it is not a foretick model."""
        if (champion := self.find_champion()) is None:
            raise self.make_no_champion_error()
        if champion.is_foreign:
            rollback_advice = ", or run `foretick rollback`" if self.find_previous_champion() else ""
            raise StoreError(
                f"Version {champion.number}, the champion of {self.name}, is not a foretick model, or its files are "
                f"missing. Replace it with `foretick promote RUN --name NAME --force --reason TEXT`{rollback_advice}."
            )
        return champion

    def make_no_champion_error(self) -> StoreError:
        if version := self.find_previous_champion():
            return StoreError(
                f"{self.name} has no champion, because its alias or version was deleted in MLflow. Restore version "
                f"{version.number} with `foretick rollback`, or promote a run."
            )
        names = list_champion_names(self.store)
        hint = f" Models with a champion: {format_names(names)}." if names else ""
        return StoreError(f"{self.name} has no champion. Make one with `foretick promote RUN --name NAME`.{hint}")

    def list_versions(self) -> dict[int, RegisteredVersion]:
        """Return the versions by number, oldest first."""
        return {version.number: self._convert_version(version) for version in self._records.list_versions(self.name)}

    def find_latest_version(self, run_id: str, tags: Mapping[str, str], is_gated: bool) -> RegisteredVersion | None:
        """Return the newest version of the backtest `run_id` that has all `tags`."""
        for version in reversed(self.list_versions().values()):
            if (version.run_id, version.is_gated) == (run_id, is_gated) and tags.items() <= version.tags.items():
                return version
        return None

    def trace_lineage(self, champion: RegisteredVersion) -> Lineage:
        versions = self.list_versions()
        members = [version for version in versions.values() if version.shares_lineage(champion)]
        sources = [version.copied_from for version in members if version.copied_from]
        source_versions, source_model_ids = set[tuple[str, int]](), set[str]()
        while sources:
            name, last_number = sources.pop()
            if (name, last_number) in source_versions:
                continue
            source_versions |= {(name, number) for number in range(1, last_number + 1)}
            with suppress(ConfigError):  # its name is no longer valid once it is deleted
                for version in Registry(self.store, name).list_versions().values():
                    if version.number <= last_number and version.shares_lineage(champion):
                        source_model_ids.add(version.model_id)
                        sources += [version.copied_from] if version.copied_from else []
        return Lineage(
            self.name,
            champion.run_id,
            {version.model_id: version.number for version in members},
            frozenset(move.version for move in self.list_moves()).difference(versions),
            frozenset(source_versions),
            frozenset(source_model_ids),
        )

    def select_experiment(self, model_id: str) -> str:
        """Return the id of the experiment for new runs about a logged model, which outlives its backtest run."""
        model = self._records.find_logged_model(model_id)
        if model and model.experiment_id in self.store.list_experiment_names():
            return model.experiment_id
        return self.store.get_or_create_experiment(_FALLBACK_EXPERIMENT)

    def register_version(self, model_id: str, run_id: str, tags: Mapping[str, Any]) -> RegisteredVersion:
        if not self._records.find_model(self.name):
            self._records.create_model(self.name)
        # MLflow would resolve a models:/ URI in its global store instead of this client's.
        source = get_model_location(self.store, model_id)
        tags = {key: truncate_text(value, MAX_PARAM_LENGTH) for key, value in tags.items()}
        tags = tags | {VersionTag.MODEL_ID: model_id}
        number = self._records.create_version(self.name, source, run_id, tags, model_id)
        return self._convert_version(VersionRecord(self.name, number, run_id, source, dict(tags)))

    def update_tags(self, version: RegisteredVersion, tags: Mapping[str, Any]) -> None:
        """Set `tags` on `version`. A value of None deletes its tag."""
        for key, value in tags.items():
            if value is not None:
                self._records.set_version_tag(self.name, version.number, key, truncate_text(value, MAX_PARAM_LENGTH))
            elif key in version.tags:
                self._records.delete_version_tag(self.name, version.number, key)

    def list_moves(self) -> list[Move]:
        """Return every change of champion, oldest first."""
        return _reconcile_moves(self._records.find_model(self.name))

    def find_previous_champion(self) -> RegisteredVersion | None:
        """Return the latest champion of another lineage, skipping rolled-back and deleted versions.

        If the alias was deleted, the latest champion that still exists is returned.
        """
        model, versions, stack = self._records.find_model(self.name), self.list_versions(), list[int]()
        for move in _reconcile_moves(model):
            while move.action == "rollback" and stack and stack[-1] != move.version:
                stack.pop()
            stack.append(move.version)
        champion = versions.get(_get_champion_number(model) or 0)
        candidates = (versions[number] for number in reversed(stack) if number in versions)
        return next((version for version in candidates if not (champion and version.shares_lineage(champion))), None)

    def set_champion(
        self,
        action: MoveAction,
        version: RegisteredVersion,
        replaced: RegisteredVersion | None,
        force_reason: str | None = None,
    ) -> Move:
        """Move the alias from `replaced` to `version`.

        The alias moves in one atomic write. The move is recorded before that, with `done=False`, so that
        `_reconcile_moves` can recover from an interruption at any point.
        """
        model, replaced_number = self._records.find_model(self.name), replaced.number if replaced else None
        if _get_champion_number(model) != replaced_number:
            raise StoreError(f"Another process has just changed the champion of {self.name}. Run the command again.")
        raise_if_interrupted()
        moves, stored_moves = _reconcile_moves(model), _read_stored_moves(model)
        for index, earlier_move in enumerate(moves):
            if index >= len(stored_moves) or stored_moves[index] != earlier_move:
                self._write_move(index, earlier_move)
        time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        move = Move(action, version.number, replaced_number, time, force_reason)
        self._write_move(len(moves), replace(move, done=False))
        self._records.set_champion_alias(self.name, version.number)
        self._write_move(len(moves), move)
        return move

    def _write_move(self, index: int, move: Move) -> None:
        text = json.dumps(_MOVE_SCHEMA.dump_record(move), ensure_ascii=False)
        self._records.set_model_tag(self.name, f"{MOVE_TAG_PREFIX}{index:06}", text)

    def _convert_version(self, version: VersionRecord) -> RegisteredVersion:
        run_id = str(version.run_id)
        tags = {key: value for key, value in version.tags.items() if key.startswith(VersionTag.PREFIX)}
        if VersionTag.MODEL_ID not in tags:
            run_id, derived_tags = describe_external_version(self.store, version)
            tags = derived_tags | tags
        source = re.fullmatch(r"models:/([^/]+)/(\d+)", version.source or "")
        return RegisteredVersion(
            version.number,
            run_id,
            StoredValues(tags, f"Version {version.number} of {version.name}", "tag"),
            (source[1], int(source[2])) if source else None,
        )


def is_valid_name(name: str) -> bool:
    return re.fullmatch(r"[\w^]([\w .^=&+-]{0,98}[\w^=&+-])?", name) is not None


def sanitize_name(text: str) -> str:
    """Replace each character that `is_valid_name` rejects at its position with an underscore."""
    return re.sub(r"[^\w .^=&+-]|^[^\w^]|[ .]\Z", "_", text)


def has_wildcards(name: str) -> bool:
    return any(character in name for character in "*?[")


def list_champion_names(store: Store, pattern: str = "*", include_former: bool = False) -> list[str]:
    """Return the sorted names that have a champion and match the case-sensitive shell `pattern`.

    `include_former` adds those whose champion's alias or version was deleted in MLflow.
    """

    def is_listed(model: ModelRecord) -> bool:
        had_champion = include_former and any(key.startswith(MOVE_TAG_PREFIX) for key in model.tags)
        return (had_champion or bool(model.champion_number)) and fnmatchcase(model.name, pattern)

    return sorted(model.name for model in get_registry_records(store).list_models() if is_listed(model))


def list_model_names(store: Store) -> set[str]:
    return {model.name for model in get_registry_records(store).list_models()}


def _get_champion_number(model: ModelRecord | None) -> int | None:
    return model.champion_number if model else None


def _read_stored_moves(model: ModelRecord | None) -> list[Move]:
    moves = []
    for key, text in sorted(model.tags.items() if model else []):
        if model and key.startswith(MOVE_TAG_PREFIX):
            try:
                moves.append(_MOVE_SCHEMA.load_record(json.loads(text)))
            except ValueError, TypeError, AttributeError:
                item, reason = f"The registered model {model.name}", f"its tag {key} is corrupt"
                raise make_damage_error(item, reason, "Correct or delete that tag in MLflow.") from None
    return moves


def _reconcile_moves(model: ModelRecord | None) -> list[Move]:
    """Return the stored moves, corrected to end at the alias's current version.

    An interrupted move counts only if the alias did move. An unrecorded change of the alias becomes an `outside` move.
    """
    moves, champion_number = _read_stored_moves(model), _get_champion_number(model)
    if moves and not moves[-1].done:
        interrupted_move = moves.pop()
        if interrupted_move.version == champion_number:
            moves.append(replace(interrupted_move, done=True))
    last_number = moves[-1].version if moves else None
    if champion_number and champion_number != last_number:
        moves.append(Move("outside", champion_number, last_number))
    return moves
