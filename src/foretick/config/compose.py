"""Composition of the YAML files in conf/ and a list of overrides into one config of plain data."""

import io
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from foretick.config.override_merge import GROUPS, apply_override, drop_unused_models, suggest_choice
from foretick.config.override_parser import Override, expand_multirun, parse_overrides
from foretick.errors import ConfigError
from foretick.import_path import append_import_directories
from foretick.models.specs import Spec, is_spec

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIG_DIRECTORY = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
"""The built-in configs: inside the package in a wheel, and at the repository's root in a checkout."""
_RANKING_DIRECTORY = "rank"
"""The subdirectory of conf/model and conf/hybrid whose files `target=rank` selects."""
_DEFAULT_RANKER = "lightgbm"
_HYDRA_LOCK = threading.Lock()


@dataclass(frozen=True)
class ComposedConfig:
    """`values` has exactly one of `model`, `hybrid` and, with `sweep.models`, `models`.

    `explicit_keys` were set by an override or a preset. `changed_keys` were overridden with a value that differs from
    the one in the YAML files.
    """

    values: dict[str, Any]
    explicit_keys: frozenset[str]
    changed_keys: frozenset[str]

    @property
    def specs(self) -> dict[str, Spec]:
        """The spec of each model to run, by its config key."""
        if "models" in self.values:
            return {f"models.{name}": spec for name, spec in self.values["models"].items()}
        return {key: self.values[key] for key in ("model", "hybrid") if key in self.values}


def compose_config(
    config_name: str, overrides: Sequence[Override], config_dir: str | Path | None = None
) -> ComposedConfig:
    """Compose conf/`config_name`.yaml. Hydra only selects files: `apply_override` sets values, with better errors."""
    directories = _register_config_directories(config_dir)
    group_choices = {override.key: override.value for override in overrides if override.key.partition("@")[0] in GROUPS}
    # A mapping in Python, as in strategy={"name": "top_k", "k": 20}, selects the strategy by its name.
    if names := [override.value for override in overrides if override.key == "strategy.name"]:
        group_choices["strategy"] = names[-1]
    value_overrides = [override for override in overrides if override.key not in group_choices]
    component_keys = [key for key in group_choices if "@hybrid." in key]
    if component_keys and group_choices.keys().isdisjoint({"hybrid", "experiment"}):
        raise ConfigError(
            f"{component_keys[0]} replaces a component of a hybrid. Select a hybrid too, such as hybrid=arima_svr."
        )
    preset_overrides = _read_preset(group_choices.get("experiment"), directories)
    explicit_values = {override.key: override.value for override in preset_overrides + value_overrides}
    is_ranking = explicit_values.get("target") == "rank"
    choices = (_get_ranking_defaults(explicit_values) if is_ranking else {}) | group_choices
    hydra_overrides = [_format_group_choice(key, value, directories, is_ranking) for key, value in choices.items()]
    if config_name == "sweep" and (model_names := explicit_values.get("sweep.models")):
        hydra_overrides = _format_model_choices(model_names, directories, is_ranking) + hydra_overrides
    config = _compose_with_hydra(config_name, hydra_overrides, directories)
    for key, value in group_choices.items():
        if is_spec(value):
            OmegaConf.update(config, key.rpartition("@")[2], value, merge=False)
    drop_unused_models(config, group_choices, value_overrides)
    if not config.get("strategy"):
        config.pop("strategy", None)
    file_config: Any = OmegaConf.to_container(config)
    file_values = {entry.key: entry.value for entry in parse_overrides([file_config])}
    changed_keys = {override.key for override in value_overrides if file_values.get(override.key) != override.value}
    try:
        for override in value_overrides:
            apply_override(config, override, directories)
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise ConfigError(_describe_value_error(error)) from None
    return ComposedConfig(values, frozenset(explicit_values), frozenset(changed_keys))


def list_group_options(group: str, directories: Iterable[Path] = (CONFIG_DIRECTORY,)) -> list[str]:
    return sorted({file.stem for directory in directories for file in (directory / group).glob("*.yaml")})


def expand_config_multirun(arguments: Iterable[str], config_dir: str | Path | None) -> list[list[str]]:
    """`expand_multirun`, with globs matched against the built-in configs and those in `config_dir`."""
    directories = _register_config_directories(config_dir)
    return expand_multirun(arguments, lambda group: list_group_options(group, directories))


def model_spec(name: str, *overrides: str | Mapping[str, Any], config_dir: str | Path | None = None) -> Spec:
    """The spec of a model or hybrid in conf/. `overrides` are written as for `train`, such as `model.p=2`."""
    group = _find_model_group(name, _register_config_directories(config_dir))
    return compose_config("train", parse_overrides([{group: name}, *overrides]), config_dir).specs[group]


def _describe_value_error(error: OmegaConfBaseException) -> str:
    if str(error.full_key).endswith("storage"):  # OmegaConf's message would quote part of the password
        return "sweep.storage has an invalid or unresolved ${...} interpolation. In a password, write $ as %24."
    return f"{error.full_key}: {str(error).splitlines()[0]}."


def _register_config_directories(config_dir: str | Path | None) -> list[Path]:
    """Return the directories to search for configs, the built-in one first.

    A user's `config_dir` and the working directory also become importable, as either may define their model classes.
    """
    directory = CONFIG_DIRECTORY if config_dir is None else Path(config_dir).expanduser().resolve()
    if directory == CONFIG_DIRECTORY:
        return [CONFIG_DIRECTORY]
    if not directory.is_dir():
        raise ConfigError(f"--config-dir {config_dir} is not a directory.")
    for path in (file.relative_to(directory) for file in directory.rglob("*.yaml")):
        # A user's model takes precedence, so that a new built-in model cannot break one of the same name.
        if path.parts[0] != "model" and (CONFIG_DIRECTORY / path).exists():
            raise ConfigError(f"{directory / path} has the name of a built-in config. Rename it.")
    append_import_directories(directory, Path.cwd())
    return [CONFIG_DIRECTORY, directory]


def _get_ranking_defaults(explicit_values: Mapping[str, Any]) -> dict[str, Any]:
    """The default ranker, or the models that a preset's `defaults` list selects."""
    entries = [entry for entry in explicit_values.get("defaults") or [] if isinstance(entry, Mapping)]
    selected = {key.removeprefix("override /"): option for entry in entries for key, option in entry.items()}
    return {"model": _DEFAULT_RANKER} | {group: selected[group] for group in ("model", "hybrid") if group in selected}


def _map_options(group: str, directories: list[Path], is_ranking: bool) -> dict[str, str]:
    """Hydra's path of each option of `group`. Where a ranker and a forecaster share a name, `is_ranking` decides."""
    options = {name: name for name in list_group_options(group, directories)}
    names = list_group_options(f"{group}/{_RANKING_DIRECTORY}", directories)
    rankers = {name: f"{_RANKING_DIRECTORY}/{name}" for name in names}
    return options | rankers if is_ranking else rankers | options


def _format_group_choice(key: str, value: Any, directories: list[Path], is_ranking: bool) -> str:
    """The Hydra override that selects option `value`. `key` is a group, or `group@package` for a hybrid's slot."""
    group = key.partition("@")[0]
    if value is None and group == "experiment":
        return "experiment=null"
    if is_spec(value) and group == "model":
        return f"{key}=naive"  # a placeholder, which `compose_config` replaces with the spec
    if str(value) in (options := _map_options(group, directories, is_ranking)):
        return f"{key}={options[str(value)]}"
    fix = suggest_choice(str(value), sorted(options))
    other_group, other_option = {"model": "hybrid", "hybrid": "model"}.get(key), str(value).replace("+", "_")
    if other_group and other_option in _map_options(other_group, directories, is_ranking):
        fix = f"Use {other_group}={other_option}."
    elif key == "experiment":
        fix += f" experiment selects a preset. To name the MLflow experiment, use tracking.experiment={value}."
    elif key == "data" and "." in str(value):
        fix = f"For a file, use data=file data.path={value}."
    elif group == "model" and ("." in str(value) or str(value).lower() not in (str(value), *options)):
        fix += f" For a class of scikit-learn, use {key}=sklearn {key.rpartition('@')[2]}.estimator={value}."
    raise ConfigError(f"{key}={value} is unknown. {fix}")


def _find_model_group(name: str, directories: list[Path]) -> str:
    """The config group, `model` or `hybrid`, that has the option `name`."""
    models, hybrids = (
        sorted(_map_options(group, directories, False).keys() - {"none"}) for group in ("model", "hybrid")
    )
    if name not in models + hybrids:
        raise ConfigError(f"There is no model or hybrid named {name}. {suggest_choice(str(name), models + hybrids)}")
    return "model" if name in models else "hybrid"


def _format_model_choices(model_names: Any, directories: list[Path], is_ranking: bool) -> list[str]:
    """The Hydra overrides that load each entry of `sweep.models` as `models.NAME`."""
    if not isinstance(model_names, list):
        raise ConfigError(f"sweep.models={model_names} must be a list, such as [arima,svr].")
    keys = {name: f"{_find_model_group(name, directories)}@models.{name}" for name in model_names}
    return [f"+{_format_group_choice(key, name, directories, is_ranking)}" for name, key in keys.items()]


def _read_preset(name: str | None, directories: list[Path]) -> list[Override]:
    """The values that experiment/`name`.yaml sets, or none if there is no such file."""
    files = [file for directory in directories if (file := directory / "experiment" / f"{name}.yaml").is_file()]
    try:  # reading from a stream, PyYAML does not quote the invalid line, which may contain a password
        return parse_overrides([yaml.safe_load(io.BytesIO(file.read_bytes())) or {} for file in files])
    except yaml.YAMLError as error:
        raise ConfigError(f"{files[0]} is not valid YAML: {error}") from None


def _compose_with_hydra(config_name: str, hydra_overrides: list[str], directories: list[Path]) -> DictConfig:
    search_path = ",".join(QuotedString(f"file://{path}", Quote.single).with_quotes() for path in directories[1:])
    try:
        with (
            _isolate_hydra_state(),
            _hide_replaced_models(directories[1:]) as built_in_directory,
            hydra.initialize_config_dir(built_in_directory, version_base="1.3"),
        ):
            config = hydra.compose(config_name, [*hydra_overrides, f"hydra.searchpath=[{search_path}]"])
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        if isinstance(error, OmegaConfBaseException) and str(error.full_key).endswith("storage"):
            raise ConfigError(_describe_value_error(error)) from None
        cause = str(error).split("\nTo append")[0].split("\n\nConfig search path")[0].strip()
        raise ConfigError(f"The config cannot be composed. {cause}") from None
    OmegaConf.set_struct(config, False)
    return config


@contextmanager
def _hide_replaced_models(user_directories: list[Path]) -> Iterator[str]:
    """Yield the built-in configs without the models that a user replaces, since Hydra searches this directory first."""
    paths = {file.relative_to(root) for root in user_directories for file in root.glob("model/**/*.yaml")}
    if not (replaced_paths := [path for path in paths if (CONFIG_DIRECTORY / path).exists()]):
        yield str(CONFIG_DIRECTORY)
        return
    with tempfile.TemporaryDirectory(prefix="foretick-") as directory:
        shutil.copytree(CONFIG_DIRECTORY, directory, dirs_exist_ok=True)
        for path in replaced_paths:
            (directory / path).unlink()
        yield directory


@contextmanager
def _isolate_hydra_state() -> Iterator[None]:
    """Hydra's state is global, and the caller may be one of several threads, or a Hydra application itself."""
    with _HYDRA_LOCK:
        previous_hydra = GlobalHydra.instance().hydra
        GlobalHydra.instance().clear()
        try:
            yield
        finally:
            GlobalHydra.instance().hydra = previous_hydra
