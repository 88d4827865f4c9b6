"""The `data` keys that map symbols to values, such as `data.weights={KO:0.5,PEP:0.5}`.

They are kept as text, since Hydra's grammar and YAML read the ticker 000001 as a number.
"""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from foretick.errors import ConfigError

MAPPING_KEYS = ("data.weights", "data.calendars")
_EXAMPLES = {"data.weights": "{KO:0.5,PEP:0.5}", "data.calendars": "{CSI300:XSHG}"}
_ENTRY_PATTERN = re.compile(
    r"""\s*(?:"([^"]+)"|'([^']+)'|([^,{}\s][^,{}]*?))\s*:\s*['"]?([^,:{}'"\s]+)['"]?\s*(?:,|$)"""
)


def join_expanded_braces[Argument](arguments: Iterable[Argument | str]) -> list[Argument | str]:
    """Undo a shell's brace expansion, which turns `data.weights={A:1,B:2}` into `data.weights=A:1 data.weights=B:2`."""
    joined: list[Argument | str] = []
    for argument in arguments:
        key, _, entry = argument.partition("=") if isinstance(argument, str) else ("", "", "")
        is_entry = key.lstrip("+") in MAPPING_KEYS and re.fullmatch("[^{}]+:[^{}]+", entry)
        if (
            is_entry
            and joined
            and isinstance(joined[-1], str)
            and re.fullmatch(rf"{re.escape(key)}=.+:[^}}]+", joined[-1])
        ):
            joined[-1] += f",{entry}"
        else:
            joined.append(argument)
    return joined


def format_symbol_mapping(key: str, mapping: Mapping[Any, Any]) -> str:
    """The text of the config key `key`, from a mapping in YAML or Python, or from a Series."""
    if invalid_symbols := [symbol for symbol, _ in mapping.items() if not isinstance(symbol, str)]:
        raise ConfigError(
            f"A symbol in {key} was read as {invalid_symbols[0]!r}, not as text, and may have lost its leading zeros "
            "or its meaning. Put the ticker in quotes, as in '000001'."
        )
    entries = (
        (f'"{symbol}"' if re.search("[,{}']", symbol) else symbol, "null" if value is None else value)
        for symbol, value in mapping.items()
    )
    return "{" + ",".join(f"{symbol}:{value}" for symbol, value in entries) + "}"


def parse_weights(text: str | None) -> dict[str, float]:
    """The nonzero weights by symbol, sorted by symbol. Empty for None."""
    weights = {}
    for symbol, value in sorted(_parse_entries("data.weights", text).items()):
        try:
            weights[symbol] = float(value)
        except ValueError:
            weights[symbol] = math.nan
        if not math.isfinite(weights[symbol]):
            raise ConfigError(f"data.weights gives {symbol} the weight {value}. Use a fraction, such as 0.5 or -0.25.")
    if text is not None and not any(weights.values()):
        raise ConfigError(f"data.weights={text} holds nothing. Give a symbol a nonzero weight, or set it to null.")
    return {symbol: weight for symbol, weight in weights.items() if weight}


def parse_calendars(text: str | None) -> dict[str, str | None]:
    """The calendar of each symbol. `null` says that it is unknown."""
    entries = _parse_entries("data.calendars", text)
    return {symbol: None if calendar == "null" else calendar for symbol, calendar in entries.items()}


def _parse_entries(key: str, text: str | None) -> dict[str, str]:
    content, entries = (text or "").strip().removeprefix("{").removesuffix("}").strip(), dict[str, str]()
    while content:
        if not (match := _ENTRY_PATTERN.match(content)):
            raise ConfigError(f"{key}={text} cannot be parsed. Write it in quotes, as in '{key}={_EXAMPLES[key]}'.")
        if (symbol := match[1] or match[2] or match[3]) in entries:
            raise ConfigError(f"{key}={text} lists {symbol} twice. Remove one entry.")
        entries[symbol], content = match[4], content[match.end() :].strip()
    return entries
