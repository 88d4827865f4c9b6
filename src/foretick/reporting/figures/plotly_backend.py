"""Renders charts as JSON for plotly.js, which interprets text as HTML, so all names are escaped."""

import html
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foretick.reporting.figures.charts import (
    BAND_OPACITY,
    FOREGROUND_COLOR,
    HEATMAP_COLORS,
    AnyChart,
    ChartTrace,
    HeatmapChart,
)

_MAX_UNIT_TICK_SPAN = 10
_BASE_AXIS = {"gridcolor": "#eceff2", "zeroline": False, "automargin": True}
_BASE_LAYOUT = {
    "font": {"family": "system-ui, sans-serif", "size": 12, "color": FOREGROUND_COLOR},
    "margin": {"l": 60, "r": 10, "t": 30, "b": 45},
    "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "tracegroupgap": 0},
    "hoverlabel": {"namelength": -1},
}


def make_plotly_figure(chart: AnyChart) -> dict[str, Any]:
    if isinstance(chart, HeatmapChart):
        return _make_heatmap_figure(chart)
    layout = {
        "height": 340,
        "showlegend": True,
        "xaxis": _BASE_AXIS | {"title": {"text": chart.x_label}} | _make_integer_ticks(chart.traces),
        "yaxis": _BASE_AXIS | {"title": {"text": chart.y_label.replace("\n", "<br>")}},
        "hovermode": "closest" if chart.traces[0].kind == "points" else "x unified",
    }
    traces, listed_names = [_convert_trace(trace) for trace in chart.traces], {""}
    for trace in reversed(traces):
        if trace.setdefault("showlegend", trace["name"] not in listed_names):
            listed_names.add(trace["name"])
    return {"data": traces, "layout": _BASE_LAYOUT | layout}


def _make_integer_ticks(traces: Sequence[ChartTrace]) -> dict[str, Any]:
    """Plotly would put fractional ticks between a few integers, such as years."""
    if any(trace.x.dtype.kind != "i" or not len(trace.x) for trace in traces):
        return {}
    span = np.ptp(np.concatenate([trace.x for trace in traces]))
    return {"tickformat": "d"} | ({"dtick": 1} if span <= _MAX_UNIT_TICK_SPAN else {})


def _convert_trace(trace: ChartTrace) -> dict[str, Any]:
    x, y, name = trace.x, trace.y, _escape_text(trace.name)
    if trace.upper is not None:
        # A band is a closed polygon: forward along the lower bound, and back along the upper.
        has_bounds = np.isfinite(y)
        x, y = np.append(x[has_bounds], x[has_bounds][::-1]), np.append(y[has_bounds], trace.upper[has_bounds][::-1])
    no_legend = {"showlegend": False, "hoverinfo": "skip"}
    styles: dict[str, dict[str, Any]] = {
        "line": {"line": {"color": trace.color, "width": 1.4}},
        "reference": {"line": {"color": trace.color, "width": 1, "dash": "dash"}, **({} if name else no_legend)},
        "band": {
            "fill": "toself",
            "fillcolor": trace.color,
            "opacity": BAND_OPACITY,
            "line": {"width": 0},
            **no_legend,
        },
        "points": {"mode": "markers", "marker": {"color": trace.color, "size": 5, "opacity": 0.6}},
        "bars": {"type": "bar", "marker": {"color": trace.color}, "width": 0.5},
    }
    return {
        "name": name,
        "legendgroup": name,
        "visible": "legendonly" if trace.hidden else True,
        "x": _to_json_values(x),
        "y": _to_json_values(y),
        "mode": "lines",
        **styles[trace.kind],
    }


def _make_heatmap_figure(chart: HeatmapChart) -> dict[str, Any]:
    labels = list(map(_escape_text, chart.labels))
    trace = {
        "type": "heatmap",
        "x": labels,
        "y": labels,
        "z": [_to_json_values(row) for row in chart.values],
        "zmin": -1,
        "zmax": 1,
        "text": [list(map(_escape_text, row)) for row in chart.cell_texts],
        "texttemplate": "%{text}",
        "textfont": {"color": FOREGROUND_COLOR, "size": 11},
        "hoverinfo": "skip",
        "colorscale": [[index / (len(HEATMAP_COLORS) - 1), color] for index, color in enumerate(HEATMAP_COLORS)],
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
    }
    axis = {"type": "category", "showgrid": False, "automargin": True, "fixedrange": True, "ticks": ""}
    layout = {
        "height": 140 + 30 * len(labels) + 2 * max(map(len, chart.labels)),
        "legend": {"orientation": "h", "x": 0, "y": 0, "yanchor": "top", "itemclick": False, "itemdoubleclick": False},
        "xaxis": axis | {"side": "top"},
        "yaxis": axis | {"autorange": "reversed"},
    }
    key_traces = [  # without points, a trace appears only in the legend
        {
            "name": meaning,
            "x": [None],
            "y": [None],
            "mode": "markers",
            "marker": {"color": color, "size": 14, "symbol": "square"},
        }
        for color, meaning in chart.color_key.items()
    ]
    return {"data": [trace, *key_traces], "layout": _BASE_LAYOUT | layout}


def _to_json_values(values: NDArray[Any]) -> list[Any]:
    """Dates become ISO strings and NaN null. Numbers keep six significant digits, to limit the report's size."""
    if values.dtype.kind == "M":
        return [str(timestamp).removesuffix("T00:00:00") for timestamp in np.datetime_as_string(values, unit="s")]
    return [None if math.isnan(value) else float(f"{value:.6g}") for value in values.tolist()]


def _escape_text(text: str) -> str:
    return html.escape(text, quote=False)
