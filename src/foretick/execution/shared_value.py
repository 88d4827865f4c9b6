"""A large input that many jobs share, and that reaches each worker once instead of with every job."""

import uuid
from collections.abc import Callable
from typing import Any

type Loader = Callable[[], Any]
"""A small picklable function that returns the value in a worker."""

_latest_value: dict[str, Any] = {}
"""In a worker, the value that was last loaded, by its key."""


class SharedValue[Value]:
    """A field of a job. An engine calls `publish_value` before it sends the job, and then only a reference is sent."""

    def __init__(self, value: Value) -> None:
        self._value, self._key = value, uuid.uuid4().hex
        self._loader: Loader | None = None

    def publish_value(self, store_value: Callable[[Value], Loader]) -> None:
        self._loader = self._loader or store_value(self._value)

    def get_value(self) -> Value:
        if not hasattr(self, "_value"):
            if self._key not in _latest_value:
                assert self._loader, "The job was sent before publish_value was called."
                _latest_value.clear()
                _latest_value[self._key] = self._loader()
            self._value = _latest_value[self._key]
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        return {"_key": self._key, "_loader": self._loader}
