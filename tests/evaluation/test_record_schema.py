from dataclasses import dataclass

import pytest

from foretick.errors import StoreError
from foretick.record_schema import RecordSchema


@dataclass(frozen=True)
class Fit:
    name: str
    bar_count: int
    seed: int = 7


SCHEMA = RecordSchema(Fit, "history:bar_count", "name", "seed")


def test_dump_uses_stored_keys_in_declared_order():
    assert list(SCHEMA.dump_record(Fit("arima", 20, 1)).items()) == [("history", 20), ("name", "arima"), ("seed", 1)]


def test_load_maps_stored_keys_to_fields():
    assert SCHEMA.load_record({"name": "arima", "history": 20, "seed": 1}) == Fit("arima", 20, 1)


def test_missing_key_gets_field_default():
    assert SCHEMA.load_record({"name": "arima", "history": 20}).seed == 7


@pytest.mark.parametrize("key", ["epochs", "bar_count"])
def test_unknown_key_raises_store_error(key):
    with pytest.raises(StoreError, match=f"stored Fit has the unknown keys {key}.*Upgrade foretick"):
        SCHEMA.load_record({"name": "arima", "history": 20, key: 1})


@pytest.mark.parametrize(
    ("keys", "mismatch"), [(("name", "history:bar_count"), "seed"), (("name", "history", "seed"), "history")]
)
def test_schema_that_does_not_match_fields_raises_type_error(keys, mismatch):
    with pytest.raises(TypeError, match=mismatch):
        RecordSchema(Fit, *keys)
