"""Parsing of `key=value` overrides. Tickers, paths and URLs bypass Hydra's grammar, and stay verbatim text."""

import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, RangeSweep
from hydra.errors import HydraException

from foretick.credentials import mask_url
from foretick.data.symbol_mappings import MAPPING_KEYS, format_symbol_mapping, join_expanded_braces
from foretick.errors import ConfigError
from foretick.limits import MAX_MULTIRUN_SIZE, MAX_RANGE_SIZE, check_limit
from foretick.models.estimators import is_estimator, make_estimator_spec
from foretick.models.specs import is_model, make_spec

_HYDRA_PARSED_DATA_KEYS = ("data.adjust", "data.feature_lag")
_TEXT_KEYS = ("output_dir", "tracking.experiment", "tracking.run_name", "engine.address", "sweep.storage")
_FILE_NAME_PATTERN = re.compile(r"[/\\]|\.(csv|tsv|txt|xlsx?|parquet|json|gz|zip)$", re.IGNORECASE)
_LIST_KEYS = ("data.symbol", "data.features")


@dataclass(frozen=True)
class Override:
    """`prefix` is Hydra's: `+` or `++` adds a key, and `~` removes one."""

    key: str
    value: Any
    prefix: str = ""


def parse_overrides(arguments: Iterable[str | Mapping[str, Any]]) -> list[Override]:
    """Each argument is Hydra's `key=value`, or a mapping of keys to Python values, which may be nested."""
    overrides: list[Override] = []
    for argument in join_expanded_braces(arguments):
        if not isinstance(argument, str | Mapping):
            raise ConfigError(
                f"An override is text such as 'horizon=5' or a mapping, not a {type(argument).__name__}. "
                "Pass prices as data=."
            )
        overrides += [_parse_argument(argument)] if isinstance(argument, str) else _flatten_mapping(argument)
    return overrides


def expand_multirun(arguments: Iterable[str], list_options: Callable[[str], list[str]]) -> list[list[str]]:
    """Hydra's multirun: a list of arguments for every combination of `a=1,2`, `b=range(3)` and `model=glob(gm*)`.

    `list_options` returns the options of a config group, which a glob filters.
    """
    alternatives = [_split_alternatives(argument, list_options) for argument in arguments]
    _check_multirun_size("the multirun", math.prod(map(len, alternatives)))
    return [list(combination) for combination in itertools.product(*alternatives)]


def _check_multirun_size(source: str, run_count: float) -> None:
    fix = "List fewer values, or search them with `foretick sweep`."
    check_limit(f"The number of runs in {source}, {run_count:,},", run_count, MAX_MULTIRUN_SIZE, fix)


def _split_alternatives(argument: str, list_options: Callable[[str], list[str]]) -> list[str]:
    """One `key=value` argument for each value that `argument` lists."""
    key, separator, value = argument.partition("=")
    if not separator:
        return [argument]  # a removal, or an error that `_parse_argument` reports
    if key.lstrip("+") == "sweep.storage":  # a comma separates URLs only, since a password may contain one
        return [f"{key}={url}" for url in re.split(r""",(?=['"]?[\w+]+://|null(?:,|$))""", value)]
    if is_text_key(key.lstrip("+")):
        if value.startswith("[") or key.lstrip("+") in MAPPING_KEYS:
            return [f"{key}={item}" for item in re.split(r"(?<=[]}]), *(?=[\[{])", value)]
        is_single_value = value[:1] in ("'", '"') and not ("','" in value or '","' in value)
        return [argument] if is_single_value else [f"{key}={item}" for item in value.split(",")]
    override = _parse_with_hydra(argument)
    if not override.is_sweep_override() or mask_url(argument) != argument:
        return [argument]
    if not override.is_discrete_sweep():
        raise ConfigError(f"{argument} is not a list of values. To search a range, use `foretick sweep`.")
    if isinstance(sweep := override.value(), Glob):
        options = list_options(override.key_or_group)
        values = sweep.filter(options)
        if not values:
            fix = f"The options are: {', '.join(options)}." if options else "glob applies to a group, such as model."
            raise ConfigError(f"{argument} matches no option. {fix}")
    else:
        if isinstance(sweep, RangeSweep):
            extent = (sweep.stop or 0) - (sweep.start or 0)
            if extent * sweep.step <= 0:
                raise ConfigError(f"{argument} is an empty range. Check its start, stop and step.")
            _check_multirun_size(argument, -(-extent // sweep.step))
        values = list(override.sweep_string_iterator())
    return [f"{key}={value}" for value in values]


def _parse_argument(argument: str) -> Override:
    prefixed_key, separator, text = argument.partition("=")
    key, prefix = _split_prefix(prefixed_key)
    if prefix == "~":
        return Override(key, None, prefix)
    if not separator or key.startswith("-") or "://" in key:
        argument = mask_url(argument)
        is_file = _FILE_NAME_PATTERN.search(argument) or os.path.exists(argument)  # noqa: PTH110 - never raises
        fix = f" For a file, use data=file data.path={argument}." if is_file else ""
        raise ConfigError(f"'{argument}' is not of the form key=value, with no spaces and no leading --.{fix}")
    if is_text_key(key):
        return Override(key, _parse_text_value(key, text), prefix)
    override = _parse_with_hydra(argument)
    if override.is_sweep_override():
        argument, text = mask_url(argument), mask_url(text)
        list_fix = "" if "(" in text else f", or write a list as {key}=[{text}]"
        raise ConfigError(f"{argument} has several values. Add -m to run each{list_fix}.")
    return Override(key, override.value(), prefix)


def _split_prefix(prefixed_key: str) -> tuple[str, str]:
    return prefixed_key.lstrip("+~"), prefixed_key.removesuffix(prefixed_key.lstrip("+~"))


def _parse_with_hydra(argument: str) -> Any:
    try:
        return OverridesParser.create().parse_overrides([argument])[0]
    except HydraException, RecursionError:
        argument = mask_url(argument)
        key, _, text = argument.partition("=")
        fix = f"Write a list as {key}=[a,b], and quote text: \"{key}='{text}'\"."
        raise ConfigError(f"{argument} cannot be parsed. {fix}") from None


def is_text_key(key: str) -> bool:
    """Whether the value of `key` is text even if it looks like a number or a boolean."""
    return key in _TEXT_KEYS or (key.startswith("data.") and key not in _HYDRA_PARSED_DATA_KEYS)


def _parse_text_value(key: str, text: str) -> str | list[str] | None:
    """Hydra's grammar would convert 600519 to a number, and reject ^GSPC, EURUSD=X and ~/prices.csv."""
    if text == "null":
        return None
    has_brackets = text.startswith("[") and text.endswith("]")
    if key in _LIST_KEYS and (has_brackets or "," in text or key == "data.features"):
        items = (text[1:-1] if has_brackets else text).split(",")
        return [_strip_quotes(item.strip()) for item in items if item.strip()]
    return _strip_quotes(text)


def _strip_quotes(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _flatten_mapping(values: Mapping[str, Any], parent_path: str = "") -> Iterator[Override]:
    for name, value in values.items():
        key, prefix = _split_prefix(f"{parent_path}{name}")
        if key in MAPPING_KEYS and hasattr(value, "items"):  # a ticker may contain a dot, so it is not a config key
            yield Override(key, format_symbol_mapping(key, value), prefix)
        elif isinstance(value, Mapping):
            yield from _flatten_mapping(value, f"{parent_path}{name}.")
        elif key.partition("@")[0] == "model" and is_estimator(value) and not is_model(value):
            yield from _expand_estimator(key, value)
        else:
            yield Override(key, _to_config_value(key, make_spec(value) if is_model(value) else value), prefix)


def _expand_estimator(group_key: str, estimator: Any) -> Iterator[Override]:
    """The overrides that select `model=sklearn` with this estimator. `group_key` is `model` or `model@hybrid.SLOT`."""
    spec, model_key = make_estimator_spec(estimator), group_key.rpartition("@")[2]
    yield Override(group_key, "sklearn")
    yield Override(f"{model_key}.estimator", spec["estimator"])
    yield from (Override(f"{model_key}.params.{name}", value) for name, value in spec["params"].items())


def _to_config_value(key: str, value: Any) -> Any:
    """Convert paths, dates, arrays and NumPy scalars to the plain types that a config can store."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set | range):
        check_limit(f"The number of values in {key}, {len(value):,},", len(value), MAX_RANGE_SIZE, "List fewer values.")
        return [_to_config_value(key, item) for item in value]
    if isinstance(value, dict):
        return {name: _to_config_value(f"{key}.{name}", item) for name, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "isoformat"):
        return value.isoformat().removesuffix("T00:00:00")
    if not isinstance(value, str | int | float | None):
        fix = " Pass an estimator with the key model or model@hybrid.SLOT." if is_estimator(value) else ""
        raise ConfigError(f"{key} must be text, a number or a list of them, not a {type(value).__name__}.{fix}")
    return value
