"""Trains the network with Lightning: Adam on the mean squared error, with early stopping on the latest windows."""

import logging
import math
import threading
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import cast

import numpy as np
import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from numpy.typing import NDArray
from torch.optim.adam import adam

from foretick.data.bars import Floats
from foretick.errors import FitError
from foretick.models.devices import Device, is_lstm_faster_on_gpu, select_device
from foretick.models.lstm.network import HOLDOUT_BATCH_SIZE, LstmNetwork, Weights, to_tensor, use_single_thread
from foretick.record_schema import RecordSchema

_THREAD_NAME_PREFIX = "foretick-lstm"

# Lightning has no option to disable its start-up messages. Those of a user's trainers, in other threads, still show.
for _package in ("pytorch_lightning", "lightning_fabric"):
    logging.getLogger(f"{_package}.utilities.rank_zero").addFilter(
        lambda record: not threading.current_thread().name.startswith(_THREAD_NAME_PREFIX)
    )


@dataclass(frozen=True)
class TrainingSchedule:
    """The last `holdout_size` windows are held out.

    Without `patience`, all `epochs` run and the final weights are kept. With `epoch_size`, an epoch is a random sample
    of that many windows.
    """

    learning_rate: float
    batch_size: int
    epochs: int
    patience: int | None
    min_improvement: float
    holdout_size: int
    epoch_size: int | None = None


@dataclass
class TrainingResult:
    """`weights` are those after `best_epoch`, which is 0 when no epoch improved on the initial weights."""

    weights: Weights
    best_epoch: int
    loss_curves: dict[str, list[float]]


RESULT_SCHEMA = RecordSchema(TrainingResult, "weights", "best_epoch", "curves:loss_curves")


class IndexedWindows(torch.nn.Module):
    """Window i is `scale * rows[indices[i]]`. Each row is stored once, and not once for every window that holds it."""

    def __init__(self, rows: NDArray[np.int8], indices: NDArray[np.int32], scale: float) -> None:
        super().__init__()
        self.rows, self.indices = torch.nn.Buffer(torch.from_numpy(rows)), torch.nn.Buffer(torch.from_numpy(indices))
        self.scale = scale

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, selection: torch.Tensor) -> torch.Tensor:
        return self.rows[self.indices[selection]].float() * self.scale


def train_network(
    network: LstmNetwork, windows: Floats | IndexedWindows, targets: Floats, schedule: TrainingSchedule, device: Device
) -> TrainingResult:
    """An exception in the calling thread, such as KeyboardInterrupt, cancels the training and then propagates."""
    accelerator = _select_accelerator(network, windows, schedule, device)
    module = _TrainingModule(network, windows, targets, schedule)
    window_count = len(windows) - schedule.holdout_size
    sampler = _EpochSampler(window_count, schedule.epoch_size or window_count, network.generator)
    # In the main thread Lightning would install a SIGTERM handler, and exit the process on KeyboardInterrupt.
    with ThreadPoolExecutor(1, _THREAD_NAME_PREFIX) as executor:
        try:
            executor.submit(_run_trainer, module, sampler, accelerator).result()
        finally:
            module.is_cancelled = True
    if not math.isfinite(module.result.loss_curves["training_loss"][-1]):
        raise FitError(f"The LSTM's loss diverged. Lower learning_rate from {schedule.learning_rate}.")
    return module.result


def _select_accelerator(
    network: LstmNetwork, windows: Floats | IndexedWindows, schedule: TrainingSchedule, device: Device
) -> str:
    weight_count = sum(weights.numel() for weights in network.lstm_layers.parameters())
    window_count, lags = (windows.indices if isinstance(windows, IndexedWindows) else windows).shape[:2]
    epoch_size = min(schedule.epoch_size or window_count, window_count - schedule.holdout_size)
    accelerator = select_device(device, is_lstm_faster_on_gpu(weight_count, lags, schedule.batch_size, epoch_size))
    if device == "cuda" and accelerator == "cpu":
        raise FitError("The LSTM has device=cuda, and torch finds no CUDA GPU. Train it with device=cpu.")
    return accelerator


@dataclass(frozen=True)
class _EpochSampler:
    """Yields the shuffled window indices of a whole epoch as one Lightning batch.

    Lightning's hooks would add half to the time of each minibatch, and a DataLoader would collate windows one by one.
    """

    window_count: int
    epoch_size: int
    generator: torch.Generator

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[torch.Tensor]:
        yield torch.randperm(self.window_count, generator=self.generator)[: self.epoch_size]


class _Adam:
    """`torch.optim.Adam(fused=True)` with its defaults, through the functional API.

    That class checks for a GPU and opens profiler ranges in every step, which takes longer than this small update.
    """

    def __init__(self, parameters: Iterable[torch.Tensor], learning_rate: float) -> None:
        self.parameters, self.learning_rate = list(parameters), learning_rate
        self.first_moments = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.second_moments = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.step_counts = [parameter.new_zeros(()) for parameter in self.parameters]

    @torch.no_grad()
    def apply_gradients(self) -> None:
        """Update each parameter from its gradient, and clear the gradient."""
        adam(
            self.parameters,
            [cast(torch.Tensor, parameter.grad) for parameter in self.parameters],
            self.first_moments,
            self.second_moments,
            [],
            self.step_counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.learning_rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )
        for parameter in self.parameters:
            parameter.grad = None


class _TrainingModule(pl.LightningModule):
    """`min_loss` is the lowest holdout loss so far, and `reference_loss` the last that met `min_improvement`."""

    def __init__(
        self, network: LstmNetwork, windows: Floats | IndexedWindows, targets: Floats, schedule: TrainingSchedule
    ) -> None:
        super().__init__()
        self.network, self.schedule = network, schedule
        # Buffers move to the trainer's device together with the weights.
        self.windows = windows if isinstance(windows, IndexedWindows) else torch.nn.Buffer(to_tensor(windows))
        self.targets = torch.nn.Buffer(to_tensor(targets))
        self.result = TrainingResult(network.export_weights(), 0, {"training_loss": [], "holdout_loss": []})
        self.min_loss = self.reference_loss = math.inf
        self.epochs_without_improvement = 0
        self.is_cancelled = False
        self.automatic_optimization = False

    def configure_optimizers(self) -> None:
        """Lightning calls this once the weights are on the device."""
        self.optimizer = _Adam(self.parameters(), self.schedule.learning_rate)

    def on_train_start(self) -> None:
        if self.schedule.patience:
            self.min_loss = self.reference_loss = self._compute_holdout_loss()

    def training_step(self, epoch_indices: torch.Tensor) -> None:
        losses = []
        for indices in torch.split(epoch_indices, self.schedule.batch_size):
            loss = torch.nn.functional.mse_loss(self.network(self.windows[indices]), self.targets[indices])
            loss.backward()  # type: ignore[no-untyped-call]
            self.optimizer.apply_gradients()
            losses.append(loss.detach())
            if self.is_cancelled:
                self.trainer.should_stop = True
                break
        self.result.loss_curves["training_loss"].append(float(torch.stack(losses).mean()))

    def on_train_epoch_end(self) -> None:
        if self.schedule.patience:
            loss = self._compute_holdout_loss()
            self.result.loss_curves["holdout_loss"].append(loss)
            self.epochs_without_improvement += 1
            if loss < self.reference_loss * (1 - self.schedule.min_improvement):
                self.reference_loss, self.epochs_without_improvement = loss, 0
            self.trainer.should_stop |= self.epochs_without_improvement >= self.schedule.patience
            if not loss < self.min_loss:  # also true for NaN
                return
            self.min_loss = loss
        self.result.weights, self.result.best_epoch = self.network.export_weights(), self.current_epoch + 1

    @torch.no_grad()
    def _compute_holdout_loss(self) -> float:
        holdout = torch.arange(len(self.targets) - self.schedule.holdout_size, len(self.targets))
        self.network.eval()
        predictions = [self.network(self.windows[batch]) for batch in torch.split(holdout, HOLDOUT_BATCH_SIZE)]
        self.network.train()
        return float(torch.nn.functional.mse_loss(torch.cat(predictions), self.targets[holdout]))


@use_single_thread()
def _run_trainer(module: _TrainingModule, sampler: _EpochSampler, accelerator: str) -> None:
    ignored_messages = ".*LeafSpec|GPU available but not used|.*this fit will run with no optimizer"
    warnings.filterwarnings("ignore", ignored_messages, module="pytorch_lightning")
    pl.Trainer(
        accelerator=accelerator,
        devices=1,
        max_epochs=module.schedule.epochs,
        barebones=True,
        plugins=[LightningEnvironment()],  # otherwise a SLURM job would be treated as one rank of a distributed run
    ).fit(module, sampler)
