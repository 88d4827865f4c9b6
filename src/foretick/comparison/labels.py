"""Unique labels for runs, which show the settings in which runs of one name differ."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

_MAX_VERBOSE_LENGTH = 28
"""A label lists every varying setting if that fits in this many characters, and else only those that identify it."""
MAX_DISPLAY_LENGTH = 40

type RunSettings = Mapping[str, str]


def make_labels(
    names: Sequence[str], settings: Sequence[RunSettings], run_ids: Sequence[str], reserved_label: str = ""
) -> list[str]:
    """Each name with the `settings` that vary under it, the earliest keys first. Only equal settings need the id."""
    indices_by_name = defaultdict(list)
    for index, name in enumerate(names):
        indices_by_name[name].append(index)
    labels = list(names)
    for name, indices in indices_by_name.items():
        assignments = _format_varying_settings([settings[index] for index in indices])
        for index, own, identifying in zip(indices, assignments, _select_identifying(assignments), strict=True):
            verbose_label = " ".join([name, *filter(None, own)])
            labels[index] = (
                verbose_label if len(verbose_label) <= _MAX_VERBOSE_LENGTH else " ".join([name, *identifying])
            )
    counts = Counter([*labels, reserved_label])
    return [label if counts[label] == 1 else f"{label} {id_[:6]}" for label, id_ in zip(labels, run_ids, strict=True)]


def shorten_labels(labels: Sequence[str], run_ids: Sequence[str]) -> list[str]:
    """Unique `labels` of at most `MAX_DISPLAY_LENGTH` characters, for tables and figures."""
    shortened = [_elide_middle(label, MAX_DISPLAY_LENGTH) for label in labels]
    counts = Counter(shortened)
    return [
        short if counts[short] == 1 else f"{_elide_middle(label, MAX_DISPLAY_LENGTH - 7)} {run_id[:6]}"
        for label, short, run_id in zip(labels, shortened, run_ids, strict=True)
    ]


def format_setting_value(value: str, digit_count: int = 3) -> str:
    """`value` as in a config file, with a float rounded to `digit_count` significant digits, and a class by name."""
    value = re.sub(r"\b(?:sklearn\.\w+|lightgbm)\.(?=[A-Z])", "", value)
    with suppress(ValueError):
        return f"{float(value):.{digit_count}g}" if "." in value else str(int(value))
    return {"None": "null", "True": "true", "False": "false"}.get(value, value)


def _format_varying_settings(settings: Sequence[RunSettings]) -> list[list[str]]:
    """For each run, `key=value` for each key that varies, or an empty string if the run lacks that key."""
    rows: list[list[str]] = [[] for _ in settings]
    for key in dict.fromkeys(key for mapping in settings for key in mapping):
        if len(values := {mapping.get(key) for mapping in settings}) == 1:
            continue
        defined = {value for value in values if value is not None}
        digit_count = next(
            (count for count in (3, 6) if len({format_setting_value(text, count) for text in defined}) == len(defined)),
            17,
        )
        short_key = key.partition(".")[2] if key.startswith(("backtest.", "data.", "sweep.", "params.")) else key
        if short_key != key and any(short_key in mapping for mapping in settings):
            short_key = key  # such as backtest.window beside a model's window
        for row, mapping in zip(rows, settings, strict=True):
            row.append(f"{short_key}={format_setting_value(mapping[key], digit_count)}" if key in mapping else "")
    return rows


def _select_identifying(assignments: Sequence[Sequence[str]]) -> list[list[str]]:
    """For each run, each assignment that separates it from a run with which it shares all the earlier ones."""
    selected: list[list[str]] = [[] for _ in assignments]
    partitions = [list(range(len(assignments)))]
    for column in zip(*assignments, strict=True):
        refined: list[list[int]] = []
        for indices in partitions:
            by_assignment = defaultdict(list)
            for index in indices:
                by_assignment[column[index]].append(index)
            refined += by_assignment.values()
            for index in indices:
                if len(by_assignment) > 1 and column[index]:
                    selected[index].append(column[index])
        partitions = refined
    return selected


def _elide_middle(text: str, max_length: int) -> str:
    """Names that differ usually do so at the end, so both ends are kept."""
    head_length = (max_length - 3) // 2
    return text if len(text) <= max_length else f"{text[:head_length]}...{text[head_length + 3 - max_length :]}"
