"""Measure how often forecasts of trending simulated prices get the verdict `better`, with and without the drift test.

Run `python benchmarks/verdicts.py [--series N]`. Each cell is the percentage of series that are
`better`, followed in parentheses by the percentage under the Diebold-Mariano test against the baseline alone.
"""

import argparse
from dataclasses import dataclass

import numpy as np
from markdown_table import print_header, print_row
from scipy.signal import lfilter

from foretick.data.bars import Bars, Floats, Ints
from foretick.data.targets import Target
from foretick.evaluation.backtest import run_backtest
from foretick.evaluation.objectives import PRICE
from foretick.evaluation.scoring import score_forecasts
from foretick.evaluation.significance import get_verdict
from foretick.evaluation.splits import plan_spans
from foretick.models.base import Forecaster, State, StatelessForecaster
from foretick.models.lstm import Lstm
from foretick.models.lstm.network import LstmNetwork
from foretick.models.specs import build_model
from foretick.testing import model_spec, prices_from

BAR_COUNT, TEST_SIZE, VOLATILITY = 800, 252, 0.01


@dataclass(frozen=True)
class Scenario:
    """`drift` is the mean log return per bar."""

    drift: float
    heavy_tails: bool = False
    horizon: int = 1
    target: str = "close"

    def format_cells(self) -> list[object]:
        return [f"{self.drift:+.2%}", "t(3)" if self.heavy_tails else "Normal", self.horizon, f"`{self.target}`"]

    def simulate_bars(self, seed: int, autocorrelation: float) -> Bars:
        generator = np.random.default_rng([2027, seed])
        shocks = generator.standard_t(3, BAR_COUNT) / 3**0.5 if self.heavy_tails else generator.normal(size=BAR_COUNT)
        returns = self.drift + lfilter([VOLATILITY], [1, -autocorrelation], shocks)
        return Target(self.target).make_bars(prices_from(returns, seed))


SCENARIOS = (
    *(Scenario(drift) for drift in (0.0005, 0.001, 0.002, -0.001)),
    Scenario(0.001, heavy_tails=True),
    *(Scenario(0.001, horizon=horizon) for horizon in (5, 20)),
    *(Scenario(0.001, target=target) for target in ("return", "log_return", "cumulative_return")),
)


class FixedGrowth(StatelessForecaster):
    """The last close times 1.0001 per step."""

    def forecast(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        if bars.kind == "return":
            return np.full((len(origins), horizon), 1e-4)
        return bars.floor + (bars.y[origins, None] - bars.floor) * 1.0001 ** np.arange(1, horizon + 1)


class UntrainedLstm(Lstm):
    """The built-in LSTM with its initial weights, which is the result of any fit whose best epoch is 0."""

    def fit_windows(self, windows: Floats, targets: Floats) -> State:
        network = LstmNetwork(windows.shape[2], self.layers, self.units, self.dense, self.dropout, self.seed)
        return {"weights": network.export_weights()}


def measure_better_rates(model: Forecaster, scenario: Scenario, autocorrelation: float, series_count: int) -> str:
    outcomes = []
    for seed in range(series_count):
        bars = scenario.simulate_bars(seed, autocorrelation)
        spans = plan_spans(bars, horizon=scenario.horizon, validation=21, test=TEST_SIZE, refit_every=63)
        table = run_backtest(model, bars, spans).table
        scores = score_forecasts(table[table["split"] == "test"], PRICE)
        outcomes.append([scores.verdict == "better", get_verdict(scores.baseline_test) == "better"])
    return "{:g} ({:g})".format(*np.round(100 * np.mean(outcomes, axis=0), 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=200, help="simulated series per cell")
    arguments = parser.parse_args()
    arima = build_model(model_spec("arima"))
    cases = {
        "Last close x 1.0001": (FixedGrowth(), 0.0),
        "`drift`": (build_model(model_spec("drift")), 0.0),
        "Untrained LSTM": (UntrainedLstm(lags=5, units=4), 0.0),
        "`arima`, AR(1) of 0.3": (arima, 0.3),
        "`arima`, AR(1) of 0.5": (arima, 0.5),
    }
    print_header("Drift per bar", "Shocks", "Horizon", "Target", *cases)
    for scenario in SCENARIOS:
        rates = (measure_better_rates(model, scenario, phi, arguments.series) for model, phi in cases.values())
        print_row(*scenario.format_cells(), *rates)


if __name__ == "__main__":
    main()
