"""Examples of user-defined models, valid and invalid, and a config directory for them."""

import os
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
import yaml

from foretick import Forecaster


@dataclass
class Shrunk(Forecaster):
    """Forecasts the last value plus `share` times the last change.

    `failure_mode` (raise, hang, crash or blank) applies if `failure_trigger` is None or equals `share`.
    """

    share: float
    failure_mode: str | None = None
    failure_trigger: float | None = None

    def fit(self, past):
        if self.failure_trigger not in (None, self.share):
            return
        if self.failure_mode == "raise":
            raise ZeroDivisionError("planted")
        if self.failure_mode == "hang":
            time.sleep(600)
        if self.failure_mode == "crash":
            os._exit(3)

    def forecast(self, bars, origins, horizon):
        last = bars.y[origins] + (np.nan if self.failure_mode == "blank" and self.failure_trigger == self.share else 0)
        return np.repeat((last + self.share * (last - bars.y[np.maximum(origins - 1, 0)]))[:, None], horizon, axis=1)

    def state(self):
        return {}

    def restore(self, state):
        pass

    @property
    def memory(self):
        return 2


@dataclass
class SlowShrunk(Shrunk):
    slow = True


@dataclass
class Centred(Shrunk):
    """Has look-ahead: a moving average centred on the origin."""

    def forecast(self, bars, origins, horizon):
        smoothed = pd.Series(bars.y).rolling(5, center=True, min_periods=1).mean().to_numpy()
        return np.repeat(smoothed[origins, None], horizon, axis=1)


@dataclass
class Forgetful(Shrunk):
    """Omits its fitted parameter from `state()`."""

    def fit(self, past):
        self.share = 0.5


def write_config_directory(directory):
    """Write a YAML file for each model under `directory`/conf/model, and return the conf directory."""
    (directory / "conf" / "model").mkdir(parents=True, exist_ok=True)
    for name in ("Shrunk", "SlowShrunk", "Centred", "Forgetful"):
        config = {
            "_target_": f"user_models.{name}",
            "name": name.lower(),
            "share": 0.0,
            "failure_mode": None,
            "failure_trigger": None,
        }
        config["space"] = {"share": {"low": -1.0, "high": 1.0, "step": 0.25}}
        (directory / "conf" / "model" / f"{name.lower()}.yaml").write_text(yaml.safe_dump(config))
    return directory / "conf"
