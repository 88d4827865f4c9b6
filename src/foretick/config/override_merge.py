"""Applying overrides to a composed config, and suggesting the intended key for an unknown one."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from foretick.config.override_parser import Override
from foretick.errors import ConfigError
from foretick.models.specs import is_spec

GROUPS = ("data", "model", "hybrid", "strategy", "engine", "experiment")
"""The config groups. Each is a directory of conf/, and `group=option` selects one of its files."""
_OPEN_KEYS = frozenset({"space", "params"})
"""The keys of a spec under which an override may add entries."""


def suggest_choice(name: str, choices: Iterable[str]) -> str:
    """A sentence that names the closest match to `name`, or else lists all the `choices`."""
    choices = list(choices)
    matches = difflib.get_close_matches(name, choices, n=1)
    return f"Did you mean {matches[0]}?" if matches else f"The choices are: {', '.join(choices)}."


def drop_unused_models(config: DictConfig, group_choices: Mapping[str, Any], overrides: list[Override]) -> None:
    """Keep the first of `models`, `hybrid` and `model` that is set, and reject overrides of the others."""
    active_key = next(key for key in ("models", "hybrid", "model") if config.get(key))
    cause = {
        "models": "sweep.models",
        "hybrid": f"hybrid={OmegaConf.select(config, 'hybrid.name')}",
        "model": "hybrid=none",
    }[active_key]
    for unused_key in {"model", "hybrid"} - {active_key}:
        config.pop(unused_key, None)
        if (choice := group_choices.get(unused_key, "none")) != "none":
            name = choice["name"] if is_spec(choice) else choice
            fix = f"Replace a component with model@hybrid.SLOT={name}." if active_key == "hybrid" else "List it there."
            raise ConfigError(f"{unused_key}={name} has no effect with {cause}. {fix}")
        for override in overrides:
            if override.key.startswith(f"{unused_key}."):
                relative_key = override.key.removeprefix(f"{unused_key}.")
                keys = _find_qualified_keys(OmegaConf.to_container(config[active_key]), active_key, relative_key)
                fix = f"Use {' or '.join(keys)}." if keys else f"Set keys under {active_key}."
                raise ConfigError(f"{override.key} has no effect with {cause}. {fix}")


def apply_override(config: DictConfig, override: Override, config_directories: list[Path]) -> None:
    """Set or remove one key. A new key needs the `+` prefix, unless it is inside a search space or `params`."""
    segments = override.key.split(".")
    *parents, name = segments
    node = config
    for depth, segment in enumerate(segments):
        if not isinstance(node, DictConfig):
            raise ConfigError(f"{override.key} is not a setting: {'.'.join(parents[:depth])} holds a single value.")
        if segment not in node.keys():  # noqa: SIM118 - `in node` is false for a key whose value is missing
            if override.prefix.startswith("+") or (not override.prefix and _OPEN_KEYS.intersection(parents[:depth])):
                break
            raise ConfigError(_describe_unknown_key(config, override.key, node, depth, config_directories))
        if depth < len(parents):
            node = node[segment]
    if is_spec(node.get(name) if name in node else None):
        model = "MODEL" if is_spec(override.value) else override.value
        raise ConfigError(f"{override.key} is a slot for a model. Replace it with model@{override.key}={model}.")
    if override.prefix == "~":
        if "space" not in segments:
            raise ConfigError(f"~{override.key} cannot be removed. Only a range in a search space can.")
        del node[name]
    else:
        is_verbatim = override.key.startswith(("data.", "tracking.", "output_dir"))
        value = _escape_interpolations(override.value) if is_verbatim else override.value
        OmegaConf.update(config, override.key, value, merge=False)


def _escape_interpolations(value: Any) -> Any:
    """Prevent OmegaConf from resolving `${...}` in a path, a ticker or a name."""
    if isinstance(value, list):
        return [_escape_interpolations(item) for item in value]
    return value.replace("${", "\\${") if isinstance(value, str) else value


def _find_qualified_keys(node: Any, node_path: str, relative_key: str) -> list[str]:
    """The full key of `relative_key` in every spec that has it, among `node` and its nested components."""
    parameter = relative_key.removeprefix("space.").partition(".")[0]
    keys = [f"{node_path}.{relative_key}"] if is_spec(node) and parameter in node else []
    components = {f"{node_path}.{slot}": value for slot, value in node.items() if is_spec(value)}
    return keys + [key for path, spec in components.items() for key in _find_qualified_keys(spec, path, relative_key)]


def _describe_unknown_key(
    config: DictConfig, key: str, node: DictConfig, depth: int, config_directories: list[Path]
) -> str:
    """The error message for `key`, whose segment at index `depth` is missing from `node`."""
    *parents, relative_key = key.split(".", depth)
    segment = relative_key.partition(".")[0]
    if segment == "sweep" and not parents:
        return f"{key} has no effect outside a sweep. Use `foretick sweep`."
    if segment == "strategy" and not parents:
        return f"{key} has no effect with strategy=none. Select a strategy too, such as strategy=long_flat."
    if (group := ".".join(parents)) in ("data", "engine", "strategy"):
        files = [file for directory in config_directories for file in sorted((directory / group).glob("*.yaml"))]
        if options := [
            f"{group}={file.stem}" for file in files if segment in (yaml.safe_load(file.read_bytes()) or ())
        ]:
            current_option = config[group].get("source" if group == "data" else "name")
            return f"{key} has no effect with {group}={current_option}. Add {' or '.join(options)}."
    if parents:
        setting = relative_key.removeprefix("params.")
        qualified_keys = _find_qualified_keys(OmegaConf.to_container(node), ".".join(parents), setting)
    else:
        sections = {str(name): value for name, value in config.items_ex(resolve=False) if isinstance(value, DictConfig)}
        qualified_keys = [f"{name}.{key}" for name, section in sections.items() if segment in section]
    if qualified_keys:
        return f"{key} is not a setting. Use {' or '.join(qualified_keys)}."
    names = [str(name) for name in node if name not in ("_target_", "name", "source")] + ([] if parents else [*GROUPS])
    if matches := difflib.get_close_matches(segment, names, n=1, cutoff=0.65):
        return f"{key} is not a setting. Did you mean {'.'.join([*parents, matches[0]])}?"
    fix = f" For a parameter of the estimator, use {group}.params.{relative_key}." if "estimator" in names else ""
    return f"{key} is not a setting. The keys there are: {', '.join(dict.fromkeys(names))}.{fix}"
