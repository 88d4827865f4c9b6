"""Simulated prices that contain a known, predictable signal."""

import numpy as np
from model_factory import score_model

from foretick.testing import prices_from, simulated_prices


def simulate_nonlinear_prices(size=1000, seed=0):
    """Each return is a cosine of the previous one plus noise: uncorrelated with it, yet a third is predictable."""
    returns = np.random.default_rng([seed, 2]).normal(size=size)
    for row in range(1, size):
        returns[row] += 1.2 * np.cos(1.5 * returns[row - 1])
    return prices_from(0.01 * (returns - returns.mean()), seed)


def simulate_prices_with_leading_feature(size=700):
    """A random walk whose column `hint`, once lagged by one bar, is the next return plus noise of equal variance."""
    table = simulated_prices(size)
    future_returns = np.log(table["close"]).diff().shift(-2)
    return table.assign(hint=future_returns + np.random.default_rng(3).normal(0, 0.01, size))


def score_last_200_bars(model, table, target="close"):
    """The metrics of a single fit on the 200 validation bars that follow its training window."""
    return score_model(model, table, target, "validation", validation=200, test=1, refit_every=200).metrics
