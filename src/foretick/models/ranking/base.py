"""The interface of ranking models, which backtests, sweeps, the registry and the server all call."""

from abc import abstractmethod

from foretick.data.bars import Floats, Ints
from foretick.data.panel import Panel
from foretick.models.base import Findings, Model


class Ranker(Model):
    """A model that scores the symbols of a universe. A subclass implements `fit`, `score`, `state` and `restore`."""

    kinds = frozenset({"rank"})

    @abstractmethod
    def fit(self, past: Panel, horizon: int) -> None:
        """Fit on `past`, which ends at the origin, to `past.compute_labels(horizon)`."""

    @abstractmethod
    def score(self, panel: Panel, origins: Ints) -> Floats:
        """Scores of shape (origins, symbols), where higher means a higher expected return than the other members'.

        `origins` are ascending row indices. Row i may use only `panel[: origins[i] + 1]`, and must be finite for the
        members on that date. `panel` need not have the symbols or the first date of the training panel. The call must
        not mutate the model.
        """

    def prepare_panel(self, panel: Panel) -> None:
        """Make the `panel.derive_array` calls that `fit` and `score` will make, so that a sweep's trials share them."""
        for part in self.parts.values():
            if isinstance(part, Ranker):
                part.prepare_panel(panel)

    def describe(self, past: Panel) -> Findings:
        """Report on the last fit, which was made on `past`."""
        return Findings()
