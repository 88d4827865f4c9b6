"""Which models run on a GPU, and which GPUs this machine has."""

import os
from collections.abc import Collection, Mapping
from typing import Any

from foretick.errors import ConfigError


def find_gpu_devices(config: Mapping[str, Any]) -> set[str]:
    """The values `cuda` and `auto` of every `device` key in `config`: in specs, components and search spaces."""
    device = config.get("device")
    values = (device.get("choices") or []) if isinstance(device, Mapping) else [device]
    nested = (find_gpu_devices(value) for value in config.values() if isinstance(value, Mapping))
    return {value for value in values if value in ("cuda", "auto")}.union(*nested)


def list_local_gpus(devices: Collection[str]) -> list[str]:
    """The ids, as in CUDA_VISIBLE_DEVICES, of the GPUs for models with these `devices`."""
    if not devices:
        return []
    import torch

    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    require_gpu(devices, gpu_count, "this machine")
    visible_ids = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible_ids.split(",")[:gpu_count] if visible_ids else [str(index) for index in range(gpu_count)]


def is_gpu_bound(devices: Collection[str]) -> bool:
    """Whether the default is one worker per GPU. With only `auto` it is one per core, as small jobs use the CPU."""
    return "cuda" in devices


def require_gpu(devices: Collection[str], gpu_count: int, location: str) -> None:
    if "cuda" in devices and not gpu_count:
        raise ConfigError(f"device=cuda needs a CUDA GPU, and {location} has none available. Use device=cpu.")
