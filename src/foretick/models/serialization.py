"""Serializes a model's state without pickle, as a zip of one JSON file and the arrays and bytes that it references."""

import io
import json
import zipfile
from typing import Any

import numpy as np

from foretick.models.base import State

_JSON_MEMBER = "state.json"
_REFERENCE_KEY = "$file"
"""In the JSON file, `{"$file": name}` stands for the archive member of that name."""


def serialize_state(state: State) -> bytes:
    """The output is deterministic: equal states give equal bytes."""
    members: dict[str, bytes] = {}

    def encode_value(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            np.save(buffer := io.BytesIO(), value, allow_pickle=False)
            name, content = f"{len(members)}.npy", buffer.getvalue()
        elif isinstance(value, bytes):
            name, content = f"{len(members)}.bin", value
        else:
            raise TypeError(f"A model's state holds JSON values, NumPy arrays and bytes, not {type(value).__name__}.")
        members[name] = content
        return {_REFERENCE_KEY: name}

    encoded_json = json.dumps(state, default=encode_value).encode()
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name, content in {_JSON_MEMBER: encoded_json, **members}.items():
            # Arrays of floats barely compress, so only the other members are worth the time.
            compression = zipfile.ZIP_STORED if name.endswith(".npy") else zipfile.ZIP_DEFLATED
            archive.writestr(zipfile.ZipInfo(name), content, compression, compresslevel=1)
    return output.getvalue()


def deserialize_state(serialized: bytes) -> State:
    with zipfile.ZipFile(io.BytesIO(serialized)) as archive:

        def resolve_reference(entry: dict[str, Any]) -> object:
            if _REFERENCE_KEY not in entry:
                return entry
            content = archive.read(name := entry[_REFERENCE_KEY])
            return np.load(io.BytesIO(content), allow_pickle=False) if name.endswith(".npy") else content

        return dict(json.loads(archive.read(_JSON_MEMBER), object_hook=resolve_reference))
