"""Rankers as users write them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foretick import Ranker


@dataclass
class PastReturnRanker(Ranker):
    """`sign` times the return over the last `window` dates."""

    window: int = 5
    sign: int = -1

    def fit(self, past, horizon):
        pass

    def score(self, panel, origins):
        returns = pd.DataFrame(panel.columns["close"]).pct_change(self.window).to_numpy()
        return self.sign * np.nan_to_num(returns[origins])

    def state(self):
        return {}

    def restore(self, state):
        pass


@dataclass
class PeekingRanker(PastReturnRanker):
    def score(self, panel, origins):
        return np.nan_to_num(panel.derive_array("label", lambda root: root.compute_labels(1))[origins])
