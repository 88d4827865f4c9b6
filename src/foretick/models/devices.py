"""The `device` setting of the torch models, and the workloads for which `auto` selects a GPU.

A rule reads only sizes, never a timing or the GPU's load, so a job selects the same device in every process.
The thresholds are estimates from CPU times, and have not been measured on a GPU. benchmarks/gpu.py checks them.
"""

from typing import Literal

type Device = Literal["cpu", "cuda", "auto"]

_MIN_LSTM_BATCH_OPERATIONS = 3e7
"""On one core, a much smaller batch takes no longer than launching its GPU kernels would."""
_MIN_LSTM_EPOCH_OPERATIONS = 2e9
"""With smaller epochs, a backtest may save less time than CUDA takes to start."""
_MIN_CHRONOS_OPERATIONS = 1.5e10
"""From this size, even the 24 batches of a short default backtest take seconds on one core."""


def select_device(device: Device, is_gpu_faster: bool) -> Literal["cpu", "cuda"]:
    """The CPU if there is no CUDA GPU, even for `device=cuda`. Apple's MPS and TPUs are never selected."""
    if device == "cpu" or (device == "auto" and not is_gpu_faster):
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def is_lstm_faster_on_gpu(weight_count: int, lags: int, batch_size: int, epoch_size: int) -> bool:
    """`batch_size` and `epoch_size` count windows, each of which applies every weight `lags` times."""
    window_operations = weight_count * lags
    return (
        window_operations * batch_size >= _MIN_LSTM_BATCH_OPERATIONS
        and window_operations * epoch_size >= _MIN_LSTM_EPOCH_OPERATIONS
    )


def is_chronos_faster_on_gpu(weight_count: int, context: int) -> bool:
    """The number of origins is ignored, so that the audits never compare the rounding of two devices."""
    return weight_count * context >= _MIN_CHRONOS_OPERATIONS
