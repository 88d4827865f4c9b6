"""Renders charts for publication. It does not use pyplot, so a notebook's figures and settings are unaffected."""

import io
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch

from foretick.reporting.figures.charts import (
    BAND_OPACITY,
    HEATMAP_COLORS,
    AnyChart,
    CartesianChart,
    ChartTrace,
    FigureFormat,
    HeatmapChart,
)

_LEGEND_CHARACTER_WIDTH = 0.062
"""In inches, at 8 points."""
_RC_PARAMS: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "date.converter": "concise",
    "text.parse_math": False,  # a $ in a symbol is literal
    "pdf.fonttype": 42,  # publishers reject the default Type 3 fonts
}


def render_publication_chart(chart: AnyChart, figure_format: FigureFormat) -> bytes:
    """Sized for a journal's page or column. It has no title, because a paper adds a caption."""
    width, height = 6.5 if chart.full_width else 3.3, 3.1
    if isinstance(chart, HeatmapChart):
        height = 1.2 + 0.28 * len(chart.labels) + 0.04 * max(map(len, chart.labels))
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=(width, height))
        figure.set_layout_engine("none")  # a user's matplotlibrc can set one
        axes = figure.subplots()
        legend = _draw_heatmap(axes, chart) if isinstance(chart, HeatmapChart) else _draw_cartesian_chart(axes, chart)
        if legend:
            fitting_count = int(width / (0.5 + _LEGEND_CHARACTER_WIDTH * max(map(len, legend))))
            column_count = max(1, min(3, fitting_count))
            figure.legend(legend.values(), legend.keys(), loc="outside upper right", ncols=column_count, fontsize=8)
        # Run once here, because a figure that has a layout engine is drawn twice by savefig.
        ConstrainedLayoutEngine().execute(figure)
        figure.savefig(buffer := io.BytesIO(), format=figure_format, dpi=300)
    return buffer.getvalue()


def _draw_cartesian_chart(axes: Axes, chart: CartesianChart) -> dict[str, matplotlib.artist.Artist]:
    """Return the legend's artists by name. Of several traces with one name, the last represents them."""
    artists = {trace.name: _draw_trace(axes, trace) for trace in chart.traces if not trace.hidden}
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    if any(trace.x.dtype.kind == "i" for trace in chart.traces):
        axes.locator_params(axis="x", integer=True)
    return {name: artist for name, artist in artists.items() if name}


def _draw_trace(axes: Axes, trace: ChartTrace) -> matplotlib.artist.Artist:
    if trace.upper is not None:
        return axes.fill_between(trace.x, trace.y, trace.upper, color=trace.color, alpha=BAND_OPACITY, lw=0)
    if trace.kind == "bars":
        return axes.vlines(trace.x, 0, trace.y, color=trace.color, lw=3)
    line_style = {"line": "-", "reference": "--", "points": "."}[trace.kind]
    line_width = 1 if len(trace.x) < 1000 else 0.6  # a long series would otherwise merge into a solid area
    return axes.plot(trace.x, trace.y, line_style, color=trace.color, lw=line_width, ms=3)[0]


def _draw_heatmap(axes: Axes, chart: HeatmapChart) -> dict[str, matplotlib.artist.Artist]:
    """Return the legend's artists by name."""
    ticks, colormap = np.arange(len(chart.labels)), matplotlib.colors.ListedColormap(HEATMAP_COLORS)
    axes.pcolormesh(ticks, ticks, chart.values, cmap=colormap, vmin=-1, vmax=1, edgecolors="white", lw=1)
    text_style: dict[str, Any] = {"ha": "center", "va": "center", "size": min(8, 80 / len(ticks)), "in_layout": False}
    for row, column in np.argwhere(np.isfinite(chart.values)):
        axes.text(column, row, chart.cell_texts[row][column], **text_style)
    axes.set_xticks(ticks, chart.labels, rotation=35, ha="right", size=8)
    axes.set_yticks(ticks, chart.labels, size=8)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return {meaning: Patch(color=color) for color, meaning in chart.color_key.items()}
