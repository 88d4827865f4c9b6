import pandas as pd

from foretick.reporting.figures.plotly_backend import make_plotly_figure
from foretick.reporting.figures.ranking_charts import make_yearly_chart


def test_yearly_chart_has_whole_years_and_one_legend_entry_for_each_name():
    table = pd.DataFrame(
        {"year": [2011, 2012], "origins": 250, "rank_ic": 0.05, "standard_error": 0.01, "baseline_rank_ic": 0.0}
    )
    figure = make_plotly_figure(make_yearly_chart({"ridge": table, "lstm": table}))
    assert [trace["name"] for trace in figure["data"] if trace["showlegend"]] == [
        "baseline (momentum)",
        "ridge",
        "lstm",
    ]
    assert {"dtick": 1, "tickformat": "d"}.items() <= figure["layout"]["xaxis"].items()
