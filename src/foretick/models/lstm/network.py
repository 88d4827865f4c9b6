"""The network, which needs only torch: stacked LSTM layers, each followed by dropout, a dense layer and the output."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

from foretick.data.bars import Floats

type Weights = Mapping[str, NDArray[np.float32]]
"""Parameters by stored key, such as `layers.0.weight_ih_l0` or `output.bias`."""

HOLDOUT_BATCH_SIZE = 256


class LstmNetwork(torch.nn.Module):
    """All its randomness comes from `generator`, never from torch's global generator."""

    def __init__(
        self, input_count: int, layer_count: int, units: int, dense_units: int, dropout: float, seed: int = 0
    ) -> None:
        super().__init__()
        self.dropout, self.generator = dropout, torch.Generator().manual_seed(seed)
        # On the meta device a layer does not draw initial weights from the global generator.
        with torch.device("meta"):
            input_sizes = [input_count] + [units] * (layer_count - 1)
            self.lstm_layers = torch.nn.ModuleList(torch.nn.LSTM(size, units, batch_first=True) for size in input_sizes)
            self.dense_layer = torch.nn.Linear(units, dense_units) if dense_units else torch.nn.Identity()
            self.output_layer = torch.nn.Linear(dense_units or units, 1)
        self.to_empty(device="cpu").float()
        for key, parameter in self._make_stored_view().named_parameters():
            # The output layer starts at zero, so that an untrained network forecasts the mean and not noise.
            bound = 0 if key.startswith("output.") else units**-0.5
            torch.nn.init.uniform_(parameter, -bound, bound, generator=self.generator)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        hidden = windows
        for layer in self.lstm_layers:
            hidden = layer(hidden)[0]
            if layer is self.lstm_layers[-1]:
                hidden = hidden[:, -1]
            if self.training and self.dropout:
                mask = torch.rand(hidden.shape, generator=self.generator) >= self.dropout
                hidden = hidden * mask.to(hidden.device) / (1 - self.dropout)
        return torch.squeeze(self.output_layer(self.dense_layer(hidden)), dim=1)

    def predict_windows(self, windows: Floats) -> Floats:
        """Runs on the CPU, so that a forecast does not depend on the device on which the network was trained."""
        with torch.inference_mode(), use_single_thread():
            return self.forward(to_tensor(windows)).double().numpy()

    def shrink_output(self, windows: Floats, targets: Floats) -> None:
        """Multiply the output by the factor in [0, 1] that minimises the squared error on `targets`."""
        self.eval()
        batches = np.split(windows, range(HOLDOUT_BATCH_SIZE, len(windows), HOLDOUT_BATCH_SIZE))
        predictions = np.concatenate([self.predict_windows(batch) for batch in batches])
        self.train()
        if sum_of_squares := np.sum(predictions**2):
            factor = float(np.clip(np.sum(predictions * targets) / sum_of_squares, 0, 1))
            with torch.no_grad():
                for parameter in self.output_layer.parameters():
                    parameter.mul_(factor)

    def export_weights(self) -> Weights:
        return {key: weight.cpu().numpy().copy() for key, weight in self._make_stored_view().state_dict().items()}

    def load_weights(self, weights: Weights) -> None:
        self._make_stored_view().load_state_dict({key: torch.tensor(weight) for key, weight in weights.items()})

    def _make_stored_view(self) -> torch.nn.Module:
        """The same layers under the prefixes of their stored keys, which must never change. torch names the rest."""
        return torch.nn.ModuleDict({"layers": self.lstm_layers, "dense": self.dense_layer, "output": self.output_layer})


def to_tensor(values: Floats) -> torch.Tensor:
    return torch.from_numpy(np.array(values, dtype=np.float32, order="C"))


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Rounding depends on torch's thread count, and a network of this size gains little from more threads."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
