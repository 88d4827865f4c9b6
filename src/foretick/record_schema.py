"""Explicit mappings between dataclass fields and stored keys, so that renaming a field never changes stored data."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from foretick.errors import StoreError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


class RecordSchema[Record: DataclassInstance]:
    """The stored keys of one dataclass, in the order in which they are written.

    Each of `keys` is a stored key, or `stored_key:field_name` where the two differ. A stored key never changes once it
    is released. A field that is added later needs a default, which older data then gets.
    """

    def __init__(self, record_type: type[Record], *keys: str) -> None:
        self._record_type = record_type
        self._field_names = {key.partition(":")[0]: key.rpartition(":")[2] for key in keys}
        if mismatched := {field.name for field in fields(record_type)} ^ set(self._field_names.values()):
            raise TypeError(f"The schema of {record_type.__name__} does not match its fields: {sorted(mismatched)}.")

    def dump_record(self, record: Record) -> dict[str, Any]:
        return {key: getattr(record, name) for key, name in self._field_names.items()}

    def load_record(self, stored: Mapping[str, Any]) -> Record:
        """An unknown key is refused, because ignoring it could change a forecast."""
        if unknown_keys := sorted(stored.keys() - self._field_names.keys()):
            raise StoreError(
                f"The stored {self._record_type.__name__} has the unknown keys {', '.join(unknown_keys)}, so a newer "
                "foretick wrote it. Upgrade foretick."
            )
        return self._record_type(**{self._field_names[key]: value for key, value in stored.items()})
