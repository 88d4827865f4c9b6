"""The metrics of `target=rank`. Each is a function of one split of `compute_daily_scores`."""

from typing import Literal

import pandas as pd

from foretick.evaluation.metrics import Metric
from foretick.evaluation.significance import Undefined


def _make_mean_metric(
    name: str, label: str | None, number_format: str, direction: Literal["maximize"] | None
) -> Metric:
    def compute_mean(daily: pd.DataFrame) -> float:
        return float(daily[name].mean())

    return Metric(name, compute_mean, label, number_format, direction, monotonic_in_loss=name == "rank_ic")


def _make_ratio_metric(column: str, label: str) -> Metric:
    """The mean of `column` over its standard deviation, not annualised."""

    def compute_ratio(daily: pd.DataFrame) -> float | Undefined:
        deviation = daily[column].std()
        return float(daily[column].mean() / deviation) if deviation > 0 else Undefined(f"{column} does not vary")

    return Metric(f"{column}ir", compute_ratio, label, ".3f", "maximize")


def _compute_rank_ic_difference(daily: pd.DataFrame) -> float:
    return float((daily["rank_ic"] - daily["baseline_rank_ic"]).mean())


RANK_METRICS = (
    _make_mean_metric("ic", "IC", ".4f", "maximize"),
    _make_ratio_metric("ic", "ICIR"),
    _make_mean_metric("rank_ic", "Rank IC", ".4f", "maximize"),
    _make_ratio_metric("rank_ic", "Rank ICIR"),
    _make_mean_metric("quantile_spread", "Quantile spread", ".3%", "maximize"),
    _make_mean_metric("baseline_rank_ic", None, ".4f", None),
    Metric("rank_ic_difference", _compute_rank_ic_difference, None, "+.4f"),
)
