import json
from dataclasses import replace

import pytest

from foretick.data.prices import DataRequest
from foretick.data.targets import Target
from foretick.errors import StoreError
from foretick.evaluation import run_spec
from foretick.evaluation.run_spec import RunSpec
from foretick.evaluation.splits import Spans

MODEL_SPEC = {"_target_": "foretick.models.naive.Naive", "name": "naive"}
RUN_SPEC = RunSpec(
    model_spec=MODEL_SPEC,
    seed=3,
    target=Target("close", ("rate",), 2, "2010-01-04", 100.1),
    spans=Spans(260, 30, 20, 2, 10, 100),
    level=0.9,
    request=DataRequest("file", path="prices.csv", features=("rate",), feature_lag=2),
    symbol="AAPL",
    source="file",
    adjustment="none",
    interval="daily",
    calendar="XNYS",
)
FORMAT_1 = """{
    "format": 1,
    "spec": {"_target_": "foretick.models.naive.Naive", "name": "naive"},
    "seed": 3,
    "target": {"name": "close", "features": ["rate"], "feature_lag": 2, "base_date": "2010-01-04", "base_close": 100.1},
    "spans": {
        "training": 260, "validation": 30, "test": 20, "horizon": 2, "refit_every": 10, "window": 100, "mode": "rolling"
    },
    "level": 0.9,
    "request": {
        "source": "file", "symbol": null, "path": "prices.csv", "start": null, "end": null, "interval": null,
        "adjust": true, "features": ["rate"], "feature_lag": 2, "suspended": "drop", "calendar": null,
        "date_column": null, "close_column": null, "symbol_column": null, "date_format": null, "decimal": null,
        "encoding": null, "sheet": null, "duplicates": null
    },
    "symbol": "AAPL", "source": "file", "adjustment": "none", "interval": "daily", "calendar": "XNYS"
}"""


@pytest.fixture
def stored():
    return json.loads(FORMAT_1)


def test_to_dict_writes_the_format_1_keys_in_order_and_then_the_added_ones(stored):
    stored["request"] |= {"splits": "error", "keep_until": None, "layout": "auto"}
    stored["request"] |= {"members": None, "weights": None, "calendars": None, "symbols": []}
    stored |= {"widen_stale_intervals": False, "adapt_volatility_intervals": False, "var_levels": []}
    stored["spans"]["validation_refit_every"] = None
    assert json.dumps(RUN_SPEC.to_dict()) == json.dumps(stored)


def test_from_dict_reads_format_1_without_modifying_it(stored):
    assert RunSpec.from_dict(stored) == RUN_SPEC
    assert stored == json.loads(FORMAT_1)


def test_missing_key_gets_field_default(stored):
    del stored["spans"]["window"], stored["request"]["suspended"]
    assert RunSpec.from_dict(stored) == replace(RUN_SPEC, spans=replace(RUN_SPEC.spans, window=None))


@pytest.mark.parametrize("section", [None, "target", "spans", "request"])
def test_unknown_key_raises_store_error(stored, section):
    (stored[section] if section else stored)["embargo"] = 5
    with pytest.raises(StoreError, match=r"unknown keys embargo.*Upgrade foretick"):
        RunSpec.from_dict(stored)


def test_newer_format_raises_store_error_before_keys_are_read():
    with pytest.raises(StoreError, match=r"format 2.*up to 1.*Upgrade foretick"):
        RunSpec.from_dict({"format": 2})


@pytest.mark.parametrize(("stored_format", "expected_seed"), [(1, 40), (2, 30), (3, 3)])
def test_migrations_run_in_order_from_stored_format(stored, monkeypatch, stored_format, expected_seed):
    migrations = {1: lambda old: old | {"seed": old["seed"] + 1}, 2: lambda old: old | {"seed": old["seed"] * 10}}
    monkeypatch.setattr(run_spec, "FORMAT", 3)
    monkeypatch.setattr(run_spec, "_MIGRATIONS", migrations)
    assert RunSpec.from_dict(stored | {"format": stored_format}) == replace(RUN_SPEC, seed=expected_seed)
