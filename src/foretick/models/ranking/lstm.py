"""An LSTM over each symbol's latest feature ranks. torch and Lightning are imported on first use."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from foretick.data.bars import Floats, Ints, Mask
from foretick.data.panel import LABEL_DELAY, Panel
from foretick.errors import FitError
from foretick.models.base import Findings, validate_argument
from foretick.models.devices import Device
from foretick.models.lstm.model import ARGUMENT_LIMITS, OUTPUT_WEIGHTS_KEY
from foretick.models.ranking.cross_section import RANK_SCALE, Ranks, scale_ranks
from foretick.models.ranking.feature_ranker import FeatureRanker, select_members

if TYPE_CHECKING:
    from foretick.models.lstm.network import LstmNetwork

_PREDICTION_BATCH_SIZE = 2048
_IMPORTANCE_WINDOW_COUNT = 500


@dataclass(kw_only=True)
class Lstm(FeatureRanker):
    """A window is a symbol's features on the last `lags` dates, which are neutral where it was not a member.

    Early stopping uses the latest fraction `holdout` of the dates, and drops the earlier origins whose labels overlap
    them. A refit warm-starts from the previous fit's weights.
    """

    lags: int = 5
    layers: int = 1
    units: int = 32
    dropout: float = 0.0
    learning_rate: float = 0.0005
    batch_size: int = 512
    epoch_size: int = 100_000
    epochs: int = 20
    patience: int | None = 3
    holdout: float = 0.1
    device: Device = "cpu"

    slow = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("lags", "layers", "units", "batch_size", "epoch_size", "epochs"):
            validate_argument(self, name, getattr(self, name) >= 1, "1 or more")
        validate_argument(self, "dropout", 0 <= self.dropout < 1, "0 or more, and below 1")
        validate_argument(self, "learning_rate", self.learning_rate > 0, "above 0")
        validate_argument(self, "patience", self.patience is None or self.patience >= 1, "null, or 1 or more")
        validate_argument(self, "holdout", 0 < self.holdout <= 0.5, "above 0 and at most 0.5")

    @property
    def memory(self) -> int:
        return super().memory + self.lags - 1

    @property
    def argument_limits(self) -> dict[str, int]:
        return {name: limit for name, limit in ARGUMENT_LIMITS.items() if hasattr(self, name)} | {"lags": 250}

    @property
    def requirements(self) -> frozenset[str]:
        return frozenset({"torch"})

    def idle_settings(self) -> dict[str, str]:
        return {} if self.patience else {"holdout": "patience=null"}

    def fit(self, past: Panel, horizon: int) -> None:
        from foretick.models.lstm.training import RESULT_SCHEMA, IndexedWindows, TrainingSchedule, train_network

        previous_names, fit_count = self.names_by_group, self.fitted_state.get("fits", 0)
        self.select_features(past)
        cells, labels = self.rank_labels(past, horizon)
        is_kept, holdout_size = self._split_holdout(np.nonzero(cells)[0], horizon)
        ranks, indices = self._index_windows(past, cells)
        # Seeding by the fit count gives each refit new batches, and the same ones after the model is saved and loaded.
        network = self._make_network(int(np.random.SeedSequence([self.seed, fit_count]).generate_state(1)[0]))
        if self.names_by_group == previous_names:
            network.load_weights(self.fitted_state["weights"])
        schedule = TrainingSchedule(
            learning_rate=self.learning_rate,
            batch_size=self.batch_size,
            epochs=self.epochs,
            patience=self.patience,
            min_improvement=0,
            holdout_size=holdout_size,
            epoch_size=self.epoch_size,
        )
        windows = IndexedWindows(ranks, indices[is_kept], RANK_SCALE)
        result = train_network(network, windows, scale_ranks(labels[is_kept]), schedule, self.device)
        self.fitted_state = RESULT_SCHEMA.dump_record(result) | {"fits": fit_count + 1}

    def score(self, panel: Panel, origins: Ints) -> Floats:
        cells, scores = select_members(panel, origins), np.full((len(origins), len(panel.symbols)), np.nan)
        if cells.any():
            network, (ranks, indices) = self._load_network(), self._index_windows(panel, cells)
            batches = np.split(indices, range(_PREDICTION_BATCH_SIZE, len(indices), _PREDICTION_BATCH_SIZE))
            predictions = [network.predict_windows(scale_ranks(ranks[batch])) for batch in batches]
            scores[cells[origins]] = np.concatenate(predictions)
        return scores

    def compute_importances(self, past: Panel) -> Floats:
        """The RMS change in the last date's scores when a feature is neutral throughout the window."""
        ranks, indices = self._index_windows(past, select_members(past, np.flatnonzero(past.members.any(axis=1))[-1:]))
        network, windows = self._load_network(), scale_ranks(ranks[indices[:_IMPORTANCE_WINDOW_COUNT]])
        scores = np.array([network.predict_windows(windows * mask) for mask in 1 - np.eye(ranks.shape[1])])
        return np.asarray(np.sqrt(np.mean((scores - network.predict_windows(windows)) ** 2, axis=1)))

    def describe(self, past: Panel) -> Findings:
        findings = super().describe(past)
        findings.curves |= {name: curve for name, curve in self.fitted_state["curves"].items() if curve}
        findings.figures["best_epoch"] = self.fitted_state["best_epoch"]
        if not self.fitted_state["weights"][OUTPUT_WEIGHTS_KEY].any():
            findings.choices["weights"] = "untrained, since no epoch lowered the holdout loss. Every score is 0."
        return findings

    def _split_holdout(self, rows: Ints, horizon: int) -> tuple[Mask, int]:
        """Which of the labelled cells, whose dates are `rows`, to keep, and how many of the last are the holdout."""
        if not self.patience:
            return np.ones(len(rows), dtype=bool), 0
        date_count = int(rows[-1] - rows[0]) + 1
        holdout_start = rows[-1] + 1 - max(round(self.holdout * date_count), 1)
        is_holdout, is_training = rows >= holdout_start, rows + LABEL_DELAY + horizon <= holdout_start
        if not is_training.any():
            raise FitError(
                f"lstm has {date_count} labelled dates, and none is left after holdout={self.holdout} and a purge of "
                f"horizon={horizon}. Train on more dates, or set patience=null."
            )
        return is_training | is_holdout, int(is_holdout.sum())

    def _index_windows(self, panel: Panel, cells: Mask) -> tuple[Ranks, NDArray[np.int32]]:
        """A table of feature ranks whose last row is neutral, and each cell's window as `lags` indices into it."""
        rows, symbols = np.nonzero(cells)
        inputs = select_members(panel, slice(max(rows[0] + 1 - self.lags, 0), rows[-1] + 1))
        ranks = np.pad(self.rank_features(panel, inputs), [(0, 1), (0, 0)])
        row_indices = np.full((self.lags - 1 + len(panel), len(panel.symbols)), len(ranks) - 1, dtype=np.int32)
        row_indices[self.lags - 1 :][inputs] = np.arange(len(ranks) - 1)
        return ranks, np.stack([row_indices[rows + offset, symbols] for offset in range(self.lags)], axis=1)

    def _make_network(self, seed: int = 0) -> LstmNetwork:
        from foretick.models.lstm.network import LstmNetwork

        return LstmNetwork(len(self.feature_names), self.layers, self.units, 0, self.dropout, seed)

    def _load_network(self) -> LstmNetwork:
        network = self._make_network()
        network.load_weights(self.fitted_state["weights"])
        return network.eval()
