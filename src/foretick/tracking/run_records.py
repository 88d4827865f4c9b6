"""Write and read the params, tags and artifacts that record a run's spec, config and data."""

import io
import json
import re
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import yaml

from foretick.credentials import MASK, mask_config
from foretick.data.bars import Records, format_date
from foretick.data.prices import Prices
from foretick.errors import ConfigError, StoreError
from foretick.evaluation.metrics import VALUE_COLUMNS
from foretick.evaluation.run_spec import RunSpec
from foretick.models.specs import Spec, is_spec
from foretick.tracking.damage import DamagedItemError, make_run_damage_error, translate_parse_errors
from foretick.tracking.packaging.code_bundle import compute_code_digest, find_user_modules, get_version_tags
from foretick.tracking.schema import Artifact, Param, RunKind, Tag
from foretick.tracking.store import Store, StoredRun

_FORECAST_COLUMN_TYPES = {"origin": "M8[us]", "date": "M8[us]", "step": "i8", **dict.fromkeys(VALUE_COLUMNS, "f8")}
_FORECAST_DTYPE = np.dtype([*_FORECAST_COLUMN_TYPES.items(), ("is_test", "?")], align=True)
_FORECAST_CONVERT_OPTIONS = pa.csv.ConvertOptions(
    column_types={name: pa.from_numpy_dtype(_FORECAST_DTYPE[name]) for name in _FORECAST_COLUMN_TYPES}
    | {"split": pa.string()},
    null_values=[""],
    strings_can_be_null=True,
)
_READ_OPTIONS, _TEST_SPLIT = pa.csv.ReadOptions(use_threads=False), pa.scalar("test")


def make_setting_params(run_spec: RunSpec) -> dict[str, Any]:
    """Return the params that describe the forecast task and the backtest, but not the model."""
    spans = run_spec.spans
    return {
        Param.SYMBOL: run_spec.symbol,
        Param.SOURCE: run_spec.source,
        Param.INTERVAL: run_spec.interval,
        Param.ADJUSTMENT: run_spec.adjustment,
        **({Param.FEATURES: ",".join(run_spec.target.features)} if run_spec.target.features else {}),
        **({Param.MEMBERS: run_spec.request.members or "none"} if run_spec.is_ranking else {}),
        Param.TARGET: run_spec.target.name,
        Param.HORIZON: spans.horizon,
        Param.MODE: spans.mode,
        Param.VALIDATION: spans.validation,
        Param.TEST: spans.test,
        Param.REFIT_EVERY: spans.refit_every,
        **({Param.VALIDATION_REFIT_EVERY: spans.validation_refit_every} if spans.validation_refit_every else {}),
        Param.WINDOW: spans.window or "expanding",
        Param.LEVEL: run_spec.level,
        **({Param.VAR_LEVELS: list(run_spec.var_levels)} if run_spec.var_levels else {}),
        Param.SEED: run_spec.seed,
    }


def make_run_params(run_spec: RunSpec) -> dict[str, Any]:
    return {**run_spec.params, Param.MODEL: run_spec.model_name, **make_setting_params(run_spec)}


def format_date_span(first: np.datetime64, last: np.datetime64) -> str:
    """Return a value for `Tag.TEST_SPAN`. This format is stored, so it never changes."""
    return f"{format_date(first)} to {format_date(last)}"


def parse_date_span(text: str) -> tuple[str, str]:
    """Return the two ISO dates that `format_date_span` wrote. As strings, they sort chronologically."""
    first, last = text.split(" to ")
    return first, last


def format_test_span(run_spec: RunSpec, prices: Prices) -> str:
    return format_date_span(*np.asarray(prices.table["date"].unique())[[-run_spec.spans.test, -1]])


def make_provenance_tags(run_spec: RunSpec, prices: Prices) -> dict[str, str]:
    dates = np.asarray(prices.table["date"].unique())
    return {
        Tag.FINGERPRINT: prices.fingerprint,
        Tag.BAR_RANGE: f"{len(dates)} from {format_date(dates[0])} to {format_date(dates[-1])}",
        Tag.TEST_SPAN: format_test_span(run_spec, prices),
        Tag.CODE_DIGEST: compute_code_digest(find_user_modules(run_spec.model_spec)),
        **get_version_tags(),
    }


def make_provenance_files(run_spec: RunSpec, prices: Prices, config: dict[str, Any]) -> dict[str, bytes]:
    """Return the resolved config, for display, and the run spec and price snapshot, which a replay reads."""
    spans = run_spec.spans
    backtest = config["backtest"] | {
        "test": spans.test,
        "validation": spans.validation,
        "refit_every": spans.refit_every,
        "validation_refit_every": spans.validation_refit_every,
    }
    return {
        Artifact.CONFIG: dump_config(config | {"backtest": backtest}),
        Artifact.RUN_SPEC: format_json(run_spec.to_dict()),
        Artifact.SNAPSHOT: dump_snapshot(prices),
    }


def dump_snapshot(prices: Prices) -> bytes:
    """Only a universe repeats its values enough for dictionary encoding, which is slow."""
    return bytes(prices.table.to_parquet(index=False, use_dictionary="symbol" in prices.table))


def dump_config(config: dict[str, Any]) -> bytes:
    text: str = yaml.dump(mask_config(config), Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)
    return text.encode()


def replace_config_model(config: dict[str, Any], spec: Spec) -> dict[str, Any]:
    """Return a sweep's `config` with its searched models replaced by `spec`, the model of one trial."""
    group = "hybrid" if any(map(is_spec, spec.values())) else "model"
    return {key: value for key, value in config.items() if key not in ("model", "hybrid", "models")} | {group: spec}


def format_json(value: Any) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode()


def read_artifact[Value](store: Store, run_id: str, name: str, parse: Callable[[bytes], Value]) -> Value:
    """Return `parse` of an artifact's content. Raise DamagedItemError if it is missing or empty, or `parse` fails."""
    if not (content := store.read_file(run_id, name)):
        raise make_run_damage_error(run_id, f"its {name} is empty")
    with translate_parse_errors(run_id, name):
        try:
            return parse(content)
        except (yaml.YAMLError, OSError) as error:  # Arrow raises OSError for a corrupt page
            raise ValueError(str(error)) from error


def read_run_spec(store: Store, run_id: str) -> RunSpec:
    return read_artifact(store, run_id, Artifact.RUN_SPEC, lambda content: RunSpec.from_dict(json.loads(content)))


def read_config(store: Store, run_id: str) -> dict[str, Any]:
    """Return the run's config with its credentials masked."""
    return read_artifact(store, run_id, Artifact.CONFIG, _parse_config)


def _parse_config(content: bytes) -> dict[str, Any]:
    config: dict[str, Any] = mask_config(yaml.safe_load(content))
    # A prefix of a YAML file is usually valid YAML.
    has_sections = all(config[key] for key in ("data", "backtest", "tracking", "engine"))
    if not (content.endswith(b"\n") and has_sections and config.keys() & {"model", "hybrid", "models"}):
        raise ValueError("The config is incomplete.")
    if url := config.get("sweep", {}).get("storage"):
        # Version 0.1.0 could store a URL truncated inside its password, which then resembles a host and a path.
        config["sweep"]["storage"] = re.sub(rf"(?<=://)(?!/|{re.escape(MASK)}@).*", MASK, url)
    return config


def read_snapshot(store: Store, run_id: str) -> pd.DataFrame:
    """Return the run's input price table."""
    return read_artifact(store, run_id, Artifact.SNAPSHOT, _parse_parquet)


def _parse_parquet(content: bytes) -> pd.DataFrame:
    return pd.read_parquet(io.BytesIO(content))


def read_test_span(run: StoredRun) -> tuple[str, str]:
    """Return the first and last test dates, as `parse_date_span` does."""
    with translate_parse_errors(run.id, f"tag {Tag.TEST_SPAN}"):
        return parse_date_span(run.tags[Tag.TEST_SPAN])


def read_forecasts(store: Store, run: StoredRun) -> pd.DataFrame:
    """Return the run's forecast table. Raise DamagedItemError unless it is complete."""
    if run.params.get(Param.TARGET) == "rank":
        return read_artifact(store, run.id, Artifact.RANKING_FORECASTS, _parse_parquet)
    return _read_forecast_file(store, run)[0].to_pandas()


def read_forecast_records(store: Store, run: StoredRun) -> Records:
    """As `read_forecasts`, for a run that is not a ranking, with the flag `is_test` in place of `split`."""
    return _read_forecast_file(store, run)[1]


def _read_forecast_file(store: Store, run: StoredRun) -> tuple[pa.Table, Records]:
    _, last_date = read_test_span(run)
    return read_artifact(store, run.id, Artifact.FORECASTS, lambda content: _parse_forecasts(content, last_date))


def read_daily_scores(store: Store, run: StoredRun) -> pd.DataFrame:
    """Return a ranking run's daily scores. Raise DamagedItemError unless they give the Rank IC that it logged."""

    def parse_daily_scores(content: bytes) -> pd.DataFrame:
        daily = pd.read_csv(io.BytesIO(content), parse_dates=["origin"])
        rank_ic = daily["rank_ic"][daily["split"] == "test"].mean()
        if not (content.endswith(b"\n") and abs(rank_ic - run.metrics["test_rank_ic"]) < 1e-9):
            raise ValueError("The daily scores are incomplete.")
        return daily

    return read_artifact(store, run.id, Artifact.DAILY_SCORES, parse_daily_scores)


def read_finding_tables(store: Store, run_id: str) -> dict[str, pd.DataFrame]:
    """Return those of a ranking run's tables that a comparison shows, by the stem of their file name."""
    return {
        name.removesuffix(".csv"): read_artifact(store, run_id, name, lambda content: pd.read_csv(io.BytesIO(content)))
        for name in (Artifact.DECAY, Artifact.FEATURE_IMPORTANCES)
        if store.has_file(run_id, name)
    }


def _parse_forecasts(content: bytes, last_date: str) -> tuple[pa.Table, Records]:
    """Only the last row of a complete table has `last_date`, so a file that is truncated at any byte is rejected."""
    table = pa.csv.read_csv(pa.BufferReader(content), _READ_OPTIONS, convert_options=_FORECAST_CONVERT_OPTIONS)
    records = np.empty(len(table), _FORECAST_DTYPE)
    if any(table[name].null_count for name in ("origin", "date", "step", "split")):
        raise ValueError("The forecast table has an empty cell.")
    for name in _FORECAST_COLUMN_TYPES:
        records[name] = table[name].to_numpy()
    records["is_test"] = pa.compute.equal(table["split"], _TEST_SPLIT).to_numpy()
    steps = records["step"]
    first_step_dates = np.sort(records["date"][steps == 1].view(np.int64), kind="stable")
    if not (
        content.endswith(b"\n")
        and format_date(records["date"][-1]) == last_date
        and not np.isnan(records["actual"] + records["forecast"] + records["baseline"]).any()
        and (first_step_dates[1:] != first_step_dates[:-1]).all()
        and np.array_equal(steps, np.arange(len(steps)) % steps.max() + 1)
    ):
        raise ValueError("The forecast table is incomplete.")
    return table, records


class HasRunId(Protocol):
    """A result of `train`, `sweep`, `import_forecasts` or `promote`."""

    @property
    def run_id(self) -> str: ...


def resolve_run(store: Store, reference: str | HasRunId) -> StoredRun:
    """Return the run that `reference` identifies: an id, an id prefix or a result. A sweep resolves to its winner."""
    if not isinstance(run_id := getattr(reference, "run_id", reference), str):
        raise ConfigError(f"A run must be an id or the result of one run, not a {type(reference).__name__}.")
    run = store.find_run_by_prefix(run_id)
    if run.kind is None and (Param.ADJUSTMENT in run.params or Tag.OWNER_PROCESS in run.tags):
        raise make_run_damage_error(run.id, f"its tag {Tag.KIND} is missing")
    if run.kind != RunKind.SWEEP:
        return run
    if Tag.WINNER_RUN not in run.tags:
        raise StoreError(f"The sweep {run.id[:8]} has no winner yet. Run the same sweep command again to finish it.")
    winner_id = run.tags[Tag.WINNER_RUN]
    if not (
        re.fullmatch("[0-9a-f]{32}", winner_id) and store.search_runs([run.experiment_id], f"run_id = '{winner_id}'")
    ):
        advice = "Restore it in MLflow, or run the same sweep command again to score it"
        raise DamagedItemError(
            f"The winner of the sweep {run.id[:8]} was deleted. {advice}.", "the winner of this sweep was deleted"
        )
    return resolve_run(store, winner_id)
