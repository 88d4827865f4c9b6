"""An LRU cache of fitted hybrid components, so that a sweep's trials do not repeat identical fits."""

import copy
import hashlib
import uuid
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from foretick.data.bars import Bars
from foretick.models.base import Forecaster

_MAX_CACHE_BYTES = 200 << 20
_ENTRY_OVERHEAD_BYTES = 20_000
"""An estimate for the Python objects of a fitted model, apart from its arrays."""
_FIT_KEY_ATTRIBUTE = "_fit_cache_key"
"""The attribute that holds the cache key of a component's last fit. It is on the instance so that copies inherit it."""


@dataclass
class FitCache:
    """`entries` maps a key to a fitted model and its size in bytes, least recently used first."""

    entries: OrderedDict[bytes, tuple[Forecaster, int]] = field(default_factory=OrderedDict)
    total_bytes: int = 0

    def restore_fit(self, key: bytes, model: Forecaster) -> None:
        """Overwrite the attributes of `model` with copies of the cached fit's, because `fit` also works in place."""
        self.entries.move_to_end(key)
        vars(model).update(vars(copy.deepcopy(self.entries[key][0])))

    def add_fit(self, key: bytes, model: Forecaster) -> None:
        byte_count = _ENTRY_OVERHEAD_BYTES + _count_bytes(model.state())
        self.entries[key] = copy.deepcopy(model), byte_count
        self.total_bytes += byte_count
        while self.total_bytes > _MAX_CACHE_BYTES:
            _, (_, evicted_bytes) = self.entries.popitem(last=False)
            self.total_bytes -= evicted_bytes


_active_cache: ContextVar[FitCache | None] = ContextVar("fit_cache", default=None)


@contextmanager
def use_fit_cache(cache: FitCache) -> Iterator[None]:
    """Within this context, `fit_part` reads and writes `cache`."""
    with _active_cache.set(cache):
        yield


def fit_part(part: Forecaster, past: Bars) -> None:
    """Equivalent to `part.fit(past)`, but it uses the active cache if there is one. Hybrids fit through it."""
    cache = _active_cache.get()
    # An uncached fit gets a random key, so that a later refit of it matches no entry.
    key = _compute_fit_key(part, past) if cache else uuid.uuid4().bytes
    if cache and key in cache.entries:
        cache.restore_fit(key, part)
    else:
        part.fit(past)
        if cache:
            cache.add_fit(key, part)
    setattr(part, _FIT_KEY_ATTRIBUTE, key)


def _compute_fit_key(model: Forecaster, past: Bars) -> bytes:
    """A hash of `past` and of the previous fit's key, or for a first fit of the model's parameters and seed.

    The key thus depends on all earlier fits, which it must because a refit may be a warm start.
    """
    digest = hashlib.sha256(getattr(model, _FIT_KEY_ATTRIBUTE, None) or _format_attributes(model).encode())
    digest.update(repr((past.kind, past.floor, list(past.columns), list(past.features))).encode())
    for values in (past.dates, past.y, *past.columns.values(), *past.features.values()):
        digest.update(values.tobytes())
    return digest.digest()


def _format_attributes(model: Forecaster) -> str:
    """The class and instance attributes, recursively. `repr` would omit `seed`, and a plain class's parameters."""
    attributes = {
        name: _format_attributes(value) if isinstance(value, Forecaster) else value
        for name, value in vars(model).items()
    }
    return f"{type(model).__module__}.{type(model).__qualname__}{attributes!r}"


def _count_bytes(state: object) -> int:
    if isinstance(state, dict | list):
        return sum(map(_count_bytes, state.values() if isinstance(state, dict) else state))
    return len(state) if isinstance(state, bytes) else getattr(state, "nbytes", 8)
