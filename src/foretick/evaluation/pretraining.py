"""Pretrained models, whose training data can include the bars of a backtest. The look-ahead audit cannot detect that.

A model's spec declares it with the key `pretrained_until`, the last date that the pretraining data can include.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from foretick.data.bars import Records
from foretick.errors import ConfigError
from foretick.evaluation.scoring import Scores
from foretick.evaluation.significance import OVERLAP_METRIC
from foretick.models.specs import Spec, construct_model, is_spec

_DATE_KEY = "pretrained_until"


def pin_spec(spec: Spec, key: str) -> Spec:
    """A copy of `spec`, whose config key is `key`, with the `pin_arguments` of its model and of each component."""
    arguments = construct_model(spec).pin_arguments()
    space = spec.get("space")
    if searched := [name for name in arguments if isinstance(space, Mapping) and space.get(name)]:
        raise ConfigError(
            f"{key}.space.{searched[0]} cannot be searched, because a sweep stores one {searched[0]}. Run each value "
            f"with --multirun {key}.{searched[0]}=A,B and compare the runs."
        )
    components = {slot: pin_spec(value, f"{key}.{slot}") for slot, value in spec.items() if is_spec(value)}
    return spec | components | dict(arguments)


def find_pretraining_end(spec: Spec) -> date | None:
    """The latest `pretrained_until` of `spec` and its components: None without one, `date.max` if one is unknown."""
    ends = [find_pretraining_end(component) for component in spec.values() if is_spec(component)]
    if _DATE_KEY in spec:
        try:
            ends.append(date.fromisoformat(str(spec[_DATE_KEY])))
        except ValueError:
            ends.append(date.max)
    return max(filter(None, ends), default=None)


def compute_overlap(spec: Spec, table: pd.DataFrame | Records) -> float | None:
    """The fraction of a forecast table's rows that can be pretraining data. None unless `spec` is pretrained."""
    if (end := find_pretraining_end(spec)) is None:
        return None
    return float((np.asarray(table["date"], "datetime64[D]") <= np.datetime64(end)).mean())


def mark_overlap(scores: Scores, spec: Spec, table: pd.DataFrame | Records) -> Scores:
    """Add `OVERLAP_METRIC` to the `scores` of `table` if `spec` is pretrained. Above zero, it rules out `better`."""
    overlap = compute_overlap(spec, table)
    return scores if overlap is None else replace(scores, metrics=scores.metrics | {OVERLAP_METRIC: overlap})


def describe_overlap(spec: Spec, test_table: pd.DataFrame | Records) -> str | None:
    """A warning if the pretraining data of `spec` can include any actual of `test_table`."""
    if not compute_overlap(spec, test_table):
        return None
    consequence = (
        "so its pretraining data may include the test prices. The audit cannot detect that, and the verdict cannot be "
        "`better`."
    )
    if (end := find_pretraining_end(spec)) == date.max:
        advice = f"State the date, as in model.{_DATE_KEY}=YYYY-MM-DD."
        return f"The checkpoint's release date is unknown, {consequence} {advice}"
    return f"The test span begins before the checkpoint's release ({end}), {consequence} Test on later dates."
