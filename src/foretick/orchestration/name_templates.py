"""The `--name` of `promote` as a template, such as `desk-{symbol}`, which gives each run its registered name."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields

from foretick.errors import ConfigError
from foretick.formatting import format_names
from foretick.tracking.registry import ModelScope, is_valid_name, sanitize_name
from foretick.tracking.store import StoredRun

_FIELD_NAMES = [field.name for field in fields(ModelScope)]
_FIELD_PATTERN = re.compile(r"\{(" + "|".join(_FIELD_NAMES) + r")\}")


def is_name_template(name: object) -> bool:
    """Raise ConfigError if `name` has a field in braces, but no values of the fields could make it a valid name."""
    if not (isinstance(name, str) and re.search(r"\{.*\}", name)):
        return False
    if not is_valid_name(_FIELD_PATTERN.sub("x", name)):
        field_list = ", ".join(f"{{{key}}}" for key in _FIELD_NAMES)
        raise ConfigError(
            f"--name '{name}' is not a valid template. Use the fields {field_list}, with letters, digits, spaces "
            "and . _ - ^ = & +, as in 'desk-{symbol}'."
        )
    return True


def fill_name_template(template: str, values: Mapping[str, object]) -> str:
    """A field that is not in `values` stays in its braces."""
    valid_values = {key: sanitize_name(str(value)) for key, value in values.items()}
    return _FIELD_PATTERN.sub(lambda match: valid_values.get(match[1], match[0]), template)


def make_registered_name(template: str, run: StoredRun) -> str:
    return fill_name_template(template, asdict(ModelScope.from_run(run)))


def describe_name_collision(template: str, scopes: Iterable[ModelScope]) -> str | None:
    """If `scopes`, to which `template` gives one name, differ, return how they do and how to name them separately."""
    records = [asdict(scope) for scope in scopes]
    values_by_field = {key: sorted({record[key] for record in records}) for key in _FIELD_NAMES}
    if not (keys := [key for key, values in values_by_field.items() if len(values) > 1]):
        return None
    differences = " and ".join(f"{key} ({format_names(map(str, values_by_field[key]), 4)})" for key in keys)
    missing_fields = " and ".join(f"{{{key}}}" for key in keys if f"{{{key}}}" not in template)
    advice = f"Add {missing_fields} to --name" if missing_fields else "Promote each by its id, with its own --name"
    return f"--name '{template}' gives one name to runs that differ in {differences}. {advice}, or use --experiment."
