"""The PNG figures of one ranking run."""

from collections.abc import Mapping

import pandas as pd

from foretick.reporting.figures import ranking_charts
from foretick.reporting.figures.charts import make_bar_chart
from foretick.reporting.figures.pillow_backend import render_chart_grid

_MAX_FEATURE_COUNT = 20


def plot_ranking(tables: Mapping[str, pd.DataFrame], model_name: str, title: str, horizon: int) -> bytes:
    """Four charts, from the run's tables by name."""
    daily = tables["daily_scores"]
    cumulative = ranking_charts.make_cumulative_chart({model_name: daily[daily["split"] == "test"]})
    yearly = ranking_charts.make_yearly_chart({model_name: tables["rank_ic_by_year"]})
    quantiles = ranking_charts.make_quantile_chart({model_name: tables["quantile_returns"]}, horizon)
    decay = ranking_charts.make_decay_chart({model_name: tables["decay"]})
    rows = [[cumulative, yearly], [quantiles, decay]]
    return render_chart_grid(rows, size=(10, 6.5), title=f"{title}. Bands are two standard errors.")


def plot_feature_importances(importances: pd.DataFrame, title: str) -> bytes:
    """`importances` has the columns `feature` and `importance`. Only the largest in magnitude are drawn."""
    largest = importances.sort_values("importance", key=abs).tail(_MAX_FEATURE_COUNT)
    names, values = largest["feature"].astype(str).tolist(), largest["importance"].tolist()
    chart = make_bar_chart(f"{title}: features of the last fit", "importance", names, values)
    return render_chart_grid([[chart]], size=(7, 1 + 0.24 * len(largest)))
