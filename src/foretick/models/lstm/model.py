"""The LSTM forecaster. Its network and training are separate modules, so that torch and Lightning load on first use."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from foretick.data.bars import Bars, Floats, Ints
from foretick.models.base import Findings, State, validate_argument
from foretick.models.devices import Device
from foretick.models.features import PredictFunction
from foretick.models.learner import RecursiveLearner

ARGUMENT_LIMITS = {"layers": 10, "units": 1_024, "dense": 10_000, "batch_size": 1_000_000, "epochs": 100_000}
_INPUT_WEIGHTS_KEY = "layers.0.weight_ih_l0"
"""The stored key of the first layer's input weights, which have one column per input."""
OUTPUT_WEIGHTS_KEY = "output.weight"


@dataclass(kw_only=True)
class Lstm(RecursiveLearner):
    """`lags` is the length of the input sequence. A refit warm-starts from the previous fit's weights."""

    lags: int = 20
    layers: int = 1
    units: int = 32
    dense: int = 16
    dropout: float = 0.0
    learning_rate: float = 0.005
    batch_size: int = 32
    epochs: int = 50
    patience: int | None = 10
    refit_patience: int = 1
    refit_epoch_size: int | None = None
    refit_shrinkage: bool = False
    min_improvement: float = 0.005
    holdout: float = 0.15
    device: Device = "cpu"

    events: ClassVar[Mapping[str, str]] = {
        **RecursiveLearner.events,
        "untrained_origins": (
            "At these origins the LSTM had learned nothing, and forecast a constant: no epoch of any fit had lowered "
            "its holdout loss (best_epoch=0), or refit_shrinkage had set its output to zero."
        ),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("layers", "units", "batch_size", "epochs", "refit_patience"):
            validate_argument(self, name, getattr(self, name) >= 1, "1 or more")
        validate_argument(self, "dense", self.dense >= 0, "0 or more")
        validate_argument(self, "dropout", 0 <= self.dropout < 1, "0 or more, and below 1")
        validate_argument(self, "learning_rate", self.learning_rate > 0, "above 0")
        validate_argument(self, "patience", self.patience is None or self.patience >= 1, "null, or 1 or more")
        is_valid = self.refit_epoch_size is None or self.refit_epoch_size >= 1
        validate_argument(self, "refit_epoch_size", is_valid, "null, or 1 or more")
        validate_argument(self, "min_improvement", 0 <= self.min_improvement < 1, "0 or more, and below 1")
        validate_argument(self, "holdout", 0 < self.holdout <= 0.5, "above 0 and at most 0.5")

    @property
    def argument_limits(self) -> dict[str, int]:
        return super().argument_limits | ARGUMENT_LIMITS

    @property
    def requirements(self) -> frozenset[str]:
        return super().requirements | {"torch"}

    @property
    def is_trained(self) -> bool:
        """The output weights are zero until a fit keeps an epoch, and again if a refit shrinks them to zero."""
        return bool(np.any(self.fitted_state["weights"][OUTPUT_WEIGHTS_KEY]))

    def idle_settings(self) -> dict[str, str]:
        names = "refit_patience", "refit_epoch_size", "refit_shrinkage", "min_improvement", "holdout"
        return {} if self.patience else dict.fromkeys(names, "patience=null")

    def fit_windows(self, windows: Floats, targets: Floats) -> State:
        from foretick.models.lstm.network import LstmNetwork
        from foretick.models.lstm.training import RESULT_SCHEMA, TrainingSchedule, train_network

        # Seeding by the fit count gives each refit new batches, and the same ones after the model is saved and loaded.
        fit_count = self.fitted_state.get("fits", 0)
        seed = int(np.random.SeedSequence([self.seed, fit_count]).generate_state(1)[0])
        network = LstmNetwork(windows.shape[2], self.layers, self.units, self.dense, self.dropout, seed)
        if fit_count:
            network.load_weights(self._align_previous_weights())
        patience = self.refit_patience if fit_count and self.patience else self.patience
        schedule = TrainingSchedule(
            learning_rate=self.learning_rate,
            batch_size=self.batch_size,
            epochs=self.epochs,
            patience=patience,
            min_improvement=self.min_improvement,
            holdout_size=max(1, round(self.holdout * len(windows))) if patience else 0,
            epoch_size=self.refit_epoch_size if fit_count and patience else None,
        )
        if fit_count and patience and self.refit_shrinkage:
            network.shrink_output(windows[-schedule.holdout_size :], targets[-schedule.holdout_size :])
        result = train_network(network, windows, targets, schedule, self.device)
        return RESULT_SCHEMA.dump_record(result) | {"names": self.scaler.feature_names, "fits": fit_count + 1}

    def make_predict_function(self) -> PredictFunction:
        from foretick.models.lstm.network import LstmNetwork

        network = LstmNetwork(1 + len(self.scaler.feature_names), self.layers, self.units, self.dense, self.dropout)
        network.load_weights(self.fitted_state["weights"])
        return network.eval().predict_windows

    def tally(self, bars: Bars, origins: Ints, horizon: int) -> dict[str, int]:
        return super().tally(bars, origins, horizon) | ({} if self.is_trained else {"untrained_origins": len(origins)})

    def describe(self, past: Bars) -> Findings:
        findings = super().describe(past)
        findings.curves |= {name: curve for name, curve in self.fitted_state["curves"].items() if curve}
        findings.figures["best_epoch"] = self.fitted_state["best_epoch"]
        if not self.fitted_state["best_epoch"]:
            source = "from an earlier fit, which the last refit did not improve" if self.is_trained else "untrained"
            findings.choices["weights"] = f"{source} (best_epoch=0)"
        return findings

    def _align_previous_weights(self) -> State:
        """The previous fit's weights, with input columns for this fit's features. A new feature gets zero weights."""
        weights = self.fitted_state["weights"]
        target_column, *feature_columns = weights[_INPUT_WEIGHTS_KEY].T
        columns_by_name = dict(zip(self.fitted_state["names"], feature_columns, strict=True))
        columns = [columns_by_name.get(name, np.zeros_like(target_column)) for name in self.scaler.feature_names]
        return {**weights, _INPUT_WEIGHTS_KEY: np.column_stack([target_column, *columns])}
