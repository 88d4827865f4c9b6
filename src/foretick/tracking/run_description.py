"""A run's settings, data, code and results as flat mappings, collected from the runs that record them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from foretick.errors import StoreError
from foretick.tracking.run_catalog import find_related_run
from foretick.tracking.run_records import read_artifact, read_config, read_run_spec
from foretick.tracking.schema import BACKTEST_KINDS, Artifact, Param, RunKind, Tag
from foretick.tracking.store import Store, StoredRun

_DATA_TAGS = {"bars": Tag.BAR_RANGE, "test_span": Tag.TEST_SPAN, "fingerprint": Tag.FINGERPRINT}
_CODE_TAGS = {"foretick": Tag.VERSION, "commit": Tag.GIT_COMMIT, "code_digest": Tag.CODE_DIGEST}
_RESULT_TAGS = {"verdict": Tag.VERDICT, "audit": Tag.AUDIT, "failure": Tag.FAILURE_REASON}
_DATA_PARAMS = (Param.SYMBOL, Param.SOURCE, Param.INTERVAL, Param.ADJUSTMENT)
_CHOICE_PREFIX = "chosen."


@dataclass
class RunDescription:
    """`sections` maps settings, data, code and results to their text values by key.

    `data_run_id` is the run that stores the bars, if any. `notes` name each part that could not be read.
    """

    run: StoredRun
    sections: dict[str, dict[str, str]] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    data_run_id: str | None = None
    notes: list[str] = field(default_factory=list)


def describe_run(store: Store, run: StoredRun) -> RunDescription:
    """A sweep is described with its winner. A trial or a winner also has the settings of its sweep."""
    description = RunDescription(run)
    sweep: StoredRun | None = run
    scored_run = run
    if run.kind != RunKind.SWEEP:
        sweep = find_related_run(store, run, Tag.PARENT_RUN if run.kind == RunKind.TRIAL else Tag.SWEEP_RUN)
    elif winner := find_related_run(store, run, Tag.WINNER_RUN):
        scored_run = winner
    else:
        description.notes.append(f"The sweep {run.id[:8]} has no winner. Run the same sweep command to finish it.")
    has_winner = scored_run.kind != RunKind.SWEEP
    data_run = sweep if run.kind == RunKind.TRIAL else find_related_run(store, run, Tag.TEMPLATE_RUN) or scored_run
    params = {**(sweep.params if sweep else {}), **scored_run.params}
    stored_settings, libraries = dict[str, Any](), dict[str, str]()
    if data_run and data_run.kind in (*BACKTEST_KINDS, RunKind.SWEEP):
        description.data_run_id = data_run.id
        if run.kind != RunKind.IMPORTED:
            with _record_read_error(description):
                stored_settings |= _read_data_settings(store, data_run.id)
    if sweep:
        with _record_read_error(description):
            options = read_config(store, sweep.id).get("sweep", {})
            stored_settings |= {f"sweep.{key}": value for key, value in options.items()}
    if scored_run.kind in BACKTEST_KINDS and scored_run.status == "FINISHED":
        with _record_read_error(description):
            libraries = read_artifact(store, scored_run.id, Artifact.LIBRARIES, lambda text: dict(json.loads(text)))
    settings = {key: _format_value(value) for key, value in stored_settings.items()} | params
    tags = {**(data_run.tags if data_run else {}), **(scored_run.tags if run.kind == RunKind.IMPORTED else {})}
    choices = {key: settings.pop(key) for key in params if key.startswith(_CHOICE_PREFIX)}
    data = {key: settings.pop(key) for key in _DATA_PARAMS if key in settings}
    result_tags = scored_run.tags if has_winner else {}
    description.sections = {
        "settings": dict(sorted(settings.items(), key=lambda item: (item[0] != Param.MODEL, "." in item[0], item[0]))),
        "data": data | _select_tags(tags, _DATA_TAGS),
        "code": {} if run.kind == RunKind.IMPORTED else _select_tags(tags, _CODE_TAGS) | libraries,
        "results": {"status": run.tags.get(Tag.TRIAL_STATE, run.status).lower().replace("complete", "finished")}
        | _select_tags(result_tags, _RESULT_TAGS)
        | choices,
    }
    if has_winner:
        description.metrics = {key: value for key, value in scored_run.metrics.items() if not key.endswith("_by_step")}
    return description


def _read_data_settings(store: Store, run_id: str) -> dict[str, Any]:
    """The run spec gives a key that an earlier release lacked its default, which config.yaml would not."""
    return {f"data.{key}": value for key, value in asdict(read_run_spec(store, run_id).request).items()}


def _select_tags(tags: dict[str, str], tags_by_label: dict[str, str]) -> dict[str, str]:
    return {label: tags[tag] for label, tag in tags_by_label.items() if tag in tags}


def _format_value(value: object) -> str:
    """As MLflow's params hold it."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


@contextmanager
def _record_read_error(description: RunDescription) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        description.notes.append(f"{error} The comparison omits that file.")
