"""Zero-shot forecasts from Amazon's pretrained Chronos models. torch and chronos-forecasting load on first use."""

import functools
import hashlib
import json
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from importlib.util import find_spec
from itertools import batched
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from foretick.data.bars import Bars, Floats, Ints
from foretick.errors import ConfigError
from foretick.models.base import Forecaster, State, validate_argument
from foretick.models.devices import Device, is_chronos_faster_on_gpu, select_device
from foretick.models.ewma import MIN_VOLATILITY
from foretick.models.har import compute_range_variance

RELEASE_DATES = {
    **{f"amazon/chronos-bolt-{size}": "2024-11-26" for size in ("tiny", "mini", "small", "base")},
    "amazon/chronos-2": "2025-10-20",
    **{f"amazon/chronos-3-{size}": "2026-12-06" for size in ("tiny", "mini", "small", "base", "large")},
}
"""From the news section of chronos-forecasting's README."""

_CONFIG_FILE, _WEIGHTS_FILE = _FILE_NAMES = "config.json", "model.safetensors"
_BOLT_PIPELINE = "ChronosBoltPipeline"
_MODEL_CLASSES = {
    _BOLT_PIPELINE: "chronos.chronos_bolt:ChronosBoltModelForForecasting",
    "Chronos2Pipeline": "chronos:Chronos2Model",
    "Chronos3Pipeline": "chronos:Chronos3Model",
}
"""By the `chronos_pipeline_class` of config.json."""
_CODE_LOADING_KEYS = re.compile("^_|implementation|kernel|auto_map|quantization|transformers_weights")
"""The keys of config.json with which transformers can import code or read another weights file."""
_DECILES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
_MIN_CONTEXT = 16
_BATCH_SIZES = {"cpu": 8, "cuda": 128}
_ORIGINS_PER_CHUNK = 1024
_MAX_CACHED_VALUES = 4_000_000
_MAX_VARIANCE_RATIO = 30.0
"""As in HAR, this bounds the influence of an erroneous high or low."""
_MIN_VOLATILITY_RATIO = 0.1
"""The lowest volatility forecast, relative to the context's. A predicted range can be zero or negative."""


@dataclass(kw_only=True)
class Chronos(Forecaster):
    """The network reads the last `context` changes, or for volatility each bar's range. Nothing is fitted.

    The point forecast is the mean of the nine predicted deciles, which every family of checkpoints has.
    """

    checkpoint: str = "amazon/chronos-bolt-tiny"
    revision: str | None = None
    pretrained_until: str | None = None
    context: int = 512
    device: Device = "cpu"

    kinds = frozenset({"level", "return", "volatility"})
    slow = True
    events: ClassVar[Mapping[str, str]] = {
        "unrolled_origins": (
            "At these origins the horizon exceeded the checkpoint's prediction length, so Chronos read its own "
            "forecasts, which is slower and less accurate."
        )
    }

    def __post_init__(self) -> None:
        validate_argument(self, "context", self.context >= _MIN_CONTEXT, f"{_MIN_CONTEXT} or more")
        if self.pretrained_until is not None:
            validate_argument(self, "pretrained_until", _is_iso_date(self.pretrained_until), "a date, as YYYY-MM-DD")

    @property
    def warmup(self) -> int:
        return _MIN_CONTEXT

    @property
    def memory(self) -> int:
        return self.context + 1

    @property
    def requirements(self) -> frozenset[str]:
        return frozenset({"chronos-forecasting", "torch", "transformers"})

    def pin_arguments(self) -> dict[str, Any]:
        checkpoint = self._resolve_checkpoint()
        release_date = RELEASE_DATES.get(checkpoint.name.lower())
        if release_date and self.pretrained_until:
            expected = f"null, or {release_date} or later, because {checkpoint.name} was released then"
            validate_argument(self, "pretrained_until", self.pretrained_until >= release_date, expected)
        pretrained_until = self.pretrained_until or release_date
        return {"checkpoint": checkpoint.name, "revision": checkpoint.revision, "pretrained_until": pretrained_until}

    def fit(self, past: Bars) -> None:
        self.revision = self._resolve_checkpoint().revision

    def forecast(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        chunks = np.split(origins, range(_ORIGINS_PER_CHUNK, len(origins), _ORIGINS_PER_CHUNK))
        return np.concatenate([self._forecast_chunk(bars, chunk, horizon) for chunk in chunks])

    def state(self) -> State:
        return {"revision": self.revision}

    def restore(self, state: State) -> None:
        self.revision = state["revision"]
        self._resolve_checkpoint()  # so that a server fails at its start, not at each request

    def tally(self, bars: Bars, origins: Ints, horizon: int) -> dict[str, int]:
        is_unrolled = horizon > self._get_network().pipeline.model_prediction_length
        return {"unrolled_origins": len(origins)} if is_unrolled else {}

    def _forecast_chunk(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        network, start = self._get_network(), max(0, origins[0] + 1 - self.memory)
        bars, origins = bars[start : origins[-1] + 1], origins - start
        changes = _make_contexts(bars.compute_changes(), origins, self.context)
        scale = np.sqrt(np.nanmean(changes**2, axis=1, keepdims=True))
        if bars.kind == "volatility":
            variance = _make_contexts(compute_range_variance(bars), origins, self.context)
            ranges = np.sqrt(np.minimum(variance, changes**2 + _MAX_VARIANCE_RATIO * scale**2))
            # A range is on another scale than a standard deviation, so only its ratio to its mean is forecast.
            ratios = network.predict_means(ranges, np.nanmean(ranges, axis=1, keepdims=True), horizon)
            return np.asarray(np.maximum(scale * np.maximum(ratios, _MIN_VOLATILITY_RATIO), MIN_VOLATILITY))
        forecasts: Floats = scale * network.predict_means(changes, scale, horizon)
        if bars.kind == "return":
            return forecasts
        return bars.floor + (bars.y[origins, None] - bars.floor) * np.exp(np.cumsum(forecasts, axis=1))

    def _resolve_checkpoint(self) -> _Checkpoint:
        if not find_spec("chronos"):
            raise ConfigError("model=chronos needs chronos-forecasting. Run: pip install 'foretick[pretrained]'")
        checkpoint = _find_checkpoint(self.checkpoint, self.revision)
        expected = f"at most {checkpoint.max_context}, the context length of {checkpoint.name}"
        validate_argument(self, "context", self.context <= checkpoint.max_context, expected)
        return checkpoint

    def _get_network(self) -> _Network:
        checkpoint = self._resolve_checkpoint()
        is_gpu_faster = is_chronos_faster_on_gpu(checkpoint.weight_count, self.context)
        # A new run with device=cuda and no GPU is rejected earlier. A saved model falls back to the CPU.
        return _load_network(checkpoint, select_device(self.device, is_gpu_faster))


@dataclass(frozen=True)
class _Checkpoint:
    """`name` is a hub id or an absolute path, and `revision` a commit or a content hash."""

    name: str
    revision: str
    directory: Path = field(compare=False)
    config: dict[str, Any] = field(compare=False)

    @property
    def max_context(self) -> int:
        return int(self.config["chronos_config"]["context_length"])

    @property
    def weight_count(self) -> int:
        """An estimate that assumes single precision."""
        return (self.directory / _WEIGHTS_FILE).stat().st_size // 4


@dataclass(eq=False)
class _Network:
    """A loaded pipeline. `means` caches its results, because a hybrid requests the same contexts at every refit."""

    pipeline: Any
    batch_size: int
    means: dict[tuple[bytes, int], Floats] = field(default_factory=dict)
    cached_value_count: int = 0

    def predict_means(self, contexts: Floats, scale: Floats, horizon: int) -> Floats:
        """For each row of `contexts`, the forecast for each step, in multiples of that row's `scale`."""
        if self.cached_value_count > _MAX_CACHED_VALUES:
            self.means, self.cached_value_count = {}, 0
        means, inputs = self.means, (contexts / np.where(scale > 0, scale, 1)).astype(np.float32)
        keys = [(hashlib.sha256(row.tobytes()).digest(), horizon) for row in inputs]
        missing_rows = [row for row, key in enumerate(keys) if key not in means]
        for rows in batched(missing_rows, self.batch_size, strict=False):
            # Rounding depends on the size of a batch, so a short one is filled with repetitions.
            batch_means = self._predict_batch(inputs[np.resize(rows, self.batch_size)], horizon)
            means.update(zip((keys[row] for row in rows), batch_means, strict=False))
        self.cached_value_count += len(missing_rows) * (horizon + 40)  # an entry's overhead is that of 40 values
        return np.array([means[key] for key in keys])

    def _predict_batch(self, inputs: np.ndarray, horizon: int) -> Floats:
        import torch

        from foretick.models.lstm.network import use_single_thread

        # Cross-learning, the default of Chronos-3, would let an origin read the contexts of later ones.
        options = {} if type(self.pipeline).__name__ == _BOLT_PIPELINE else {"cross_learning": False}
        with torch.inference_mode(), use_single_thread(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "We recommend keeping prediction length")  # `tally` reports it
            deciles, _ = self.pipeline.predict_quantiles(list(torch.from_numpy(inputs)), horizon, _DECILES, **options)
            return np.array([row.reshape(horizon, len(_DECILES)).double().mean(dim=1).numpy() for row in deciles])


def _make_contexts(values: Floats, origins: Ints, length: int) -> Floats:
    """The `length` values up to each origin. Those before the first are NaN, which Chronos masks."""
    return sliding_window_view(np.concatenate([np.full(length - 1, np.nan), values]), length)[origins]


def _is_iso_date(text: str) -> bool:
    try:
        return date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False


def _find_checkpoint(name: str, revision: str | None) -> _Checkpoint:
    """Download the checkpoint unless it is on disk, and validate its files. torch is not imported."""
    path = Path(name).expanduser()
    checkpoint = (
        _read_directory(path.resolve(), revision) if name and path.is_dir() else _fetch_from_hub(name, revision)
    )
    _validate_weights(checkpoint)
    return checkpoint


def _read_directory(directory: Path, expected_revision: str | None) -> _Checkpoint:
    try:
        statuses = [(directory / file_name).stat() for file_name in _FILE_NAMES]
        revision = _hash_files(directory, tuple((status.st_size, status.st_ctime_ns) for status in statuses))
    except OSError as error:
        raise ConfigError(
            f"chronos: checkpoint={directory} has no readable {Path(error.filename).name}. Write the directory with "
            "the pipeline's save_pretrained. Pickled weights and adapters are not loaded."
        ) from None
    if expected_revision not in (None, revision):
        raise ConfigError(
            f"chronos: the files of checkpoint={directory} have the hash {revision}, not revision={expected_revision}. "
            "Restore the files, or train again with revision=null."
        )
    return _Checkpoint(str(directory), revision, directory, _read_config(str(directory), directory))


@functools.cache
def _hash_files(directory: Path, file_statuses: tuple[tuple[int, int], ...]) -> str:
    """`file_statuses` is part of the cache key only."""
    digest = hashlib.sha256()
    for file_name in _FILE_NAMES:
        with (directory / file_name).open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return f"sha256-{digest.hexdigest()[:32]}"


def _fetch_from_hub(name: str, revision: str | None) -> _Checkpoint:
    """A cached file is used without a request. No file other than `_FILE_NAMES` is downloaded."""
    from huggingface_hub import hf_hub_download, model_info, try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id

    def fetch_file(file_name: str, file_revision: str | None) -> Path:
        try:
            validate_repo_id(name)
            if isinstance(path := try_to_load_from_cache(name, file_name, revision=file_revision), str):
                return Path(path)
            model_info(name, revision=file_revision)  # without a connection it fails at once, where a download retries
            return Path(hf_hub_download(name, file_name, revision=file_revision))
        except HFValidationError:
            raise ConfigError(
                f"chronos: checkpoint={name} must be an existing directory, or a Hugging Face id such as "
                "amazon/chronos-2."
            ) from None
        except Exception as error:  # those of the HTTP client share no base class with those of the hub
            raise ConfigError(
                f"chronos: checkpoint={name} is not a directory, and its {file_name} at revision={revision or 'main'} "
                f"is not cached and cannot be downloaded ({type(error).__name__}: {str(error).partition('\n')[0]}). "
                "Check the id, the revision and the connection."
            ) from None

    directory = fetch_file(_CONFIG_FILE, revision).parent  # the hub's cache names it after the commit
    config = _read_config(name, directory)
    fetch_file(_WEIGHTS_FILE, directory.name)
    return _Checkpoint(name, directory.name, directory, config)


def _read_config(name: str, directory: Path) -> dict[str, Any]:
    try:
        config = json.loads((directory / _CONFIG_FILE).read_bytes())
        if config["chronos_pipeline_class"] in _MODEL_CLASSES and config["chronos_config"]["context_length"] > 0:
            return {key: value for key, value in config.items() if not _CODE_LOADING_KEYS.search(key)}
    except LookupError, TypeError, ValueError:
        pass
    raise ConfigError(
        f"chronos: the {_CONFIG_FILE} of checkpoint={name} is not that of a Chronos-Bolt, Chronos-2 or Chronos-3 "
        "model. Use a checkpoint such as amazon/chronos-2."
    )


def _validate_weights(checkpoint: _Checkpoint) -> None:
    """Opening the file checks its header and its length."""
    from safetensors import SafetensorError, safe_open

    try:
        safe_open(checkpoint.directory / _WEIGHTS_FILE, "numpy")
    except SafetensorError as error:
        raise ConfigError(
            f"chronos: {checkpoint.directory / _WEIGHTS_FILE} is damaged ({error}). Copy or download "
            f"checkpoint={checkpoint.name} again."
        ) from None


@functools.lru_cache(maxsize=4)
def _load_network(checkpoint: _Checkpoint, device: str) -> _Network:
    """The library gets the config and the tensors, not the directory, so no other file can select code or a pickle."""
    from pkgutil import resolve_name

    import chronos
    import torch
    from safetensors.torch import load_file
    from transformers.utils import logging

    pipeline_name = checkpoint.config["chronos_pipeline_class"]
    model_class = resolve_name(_MODEL_CLASSES[pipeline_name])
    config, weights = model_class.config_class(**checkpoint.config), load_file(checkpoint.directory / _WEIGHTS_FILE)
    previous_hook = logging.set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True}))
    try:
        model, report = model_class.from_pretrained(
            None, config=config, state_dict=weights, dtype=torch.float32, output_loading_info=True
        )
    finally:
        logging.set_tqdm_hook(previous_hook)
    if missing_keys := sorted(report["missing_keys"]):  # transformers would leave them random
        raise ConfigError(
            f"chronos: the {_WEIGHTS_FILE} of checkpoint={checkpoint.name} lacks {missing_keys[0]}, which its "
            f"{_CONFIG_FILE} requires. Save the checkpoint again."
        )
    return _Network(getattr(chronos, pipeline_name)(model.to(device)), _BATCH_SIZES[device])
