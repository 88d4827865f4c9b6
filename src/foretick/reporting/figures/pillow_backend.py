"""Renders the PNG files that runs and sweeps log. Importing Matplotlib alone takes longer than drawing them all.

Lengths are in pixels.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from foretick.data.bars import Floats
from foretick.reporting.figures.axis_scales import AxisScale, Ticks, make_axis_scale
from foretick.reporting.figures.canvas import TraceCanvas, draw_text, encode_png, measure_text
from foretick.reporting.figures.charts import CartesianChart, ChartTrace

type _Box = tuple[int, int, int, int]
"""The left, top, right and bottom of the area between the axes."""

_PIXELS_PER_INCH = 110
_TITLE_SIZE, _NOTE_SIZE, _MIN_TEXT_SIZE = 16, 12, 9
_LINE_HEIGHT, _PADDING, _TICK_LENGTH = 22, 8, 5
_LEGEND_KEY_WIDTH, _LEGEND_HEIGHT = 30, 28
_MIN_Y_TICK_DISTANCE = 32


def render_chart_grid(
    rows: Sequence[Sequence[CartesianChart]],
    size: tuple[float, float],
    title: str = "",
    width_ratios: Sequence[float] | None = None,
) -> bytes:
    """`size` is the width and height in inches. The charts share one legend, and the last row may be shorter."""
    image = Image.new("RGB", (round(size[0] * _PIXELS_PER_INCH), round(size[1] * _PIXELS_PER_INCH)), "white")
    _draw_title(image, _PADDING, _PADDING, title, image.width - 2 * _PADDING)
    traces = {trace.name: trace for row in rows for chart in row for trace in chart.traces if trace.name}
    top, bottom = _PADDING + (_LINE_HEIGHT + 4) * bool(title), image.height - _draw_legend(image, traces)
    row_height = (bottom - top) // len(rows)
    ratios = np.cumsum([0, *(width_ratios or [1] * len(rows[0]))])
    for column_index, (left, right) in enumerate(pairwise((ratios / ratios[-1] * image.width).astype(int).tolist())):
        column = [row[column_index] for row in rows if column_index < len(row)]
        heights = [row_height - _LINE_HEIGHT - _measure_bottom_margin(chart, right - left) for chart in column]
        y_scales = [_make_y_scale(chart, height) for chart, height in zip(column, heights, strict=True)]
        label_width = max((measure_text(label) for scale in y_scales for label in scale.ticks.values()), default=0)
        margin = label_width + _TICK_LENGTH + 2 * _PADDING + _LINE_HEIGHT * any(chart.y_label for chart in column)
        plot_left = left + min(margin, 2 * (right - left) // 3)
        for row_index, (chart, height, y_scale) in enumerate(zip(column, heights, y_scales, strict=True)):
            plot_top = top + row_index * row_height + _LINE_HEIGHT
            box = plot_left, plot_top, right - 2 * _PADDING, plot_top + height
            x_scale = _make_x_scale(chart, box[2] - plot_left)
            image.paste(_draw_traces(chart, x_scale, y_scale, box[2] - plot_left, height), box)
            _draw_axes(image, box, x_scale, y_scale, _measure_rotated_categories(chart, right - left) > 0)
            _draw_labels(image, box, chart, left, plot_top - _LINE_HEIGHT + row_height)
    return encode_png(image, title or rows[0][0].title)


def _measure_bottom_margin(chart: CartesianChart, cell_width: int) -> int:
    tick_label_height = max(_LINE_HEIGHT, _measure_rotated_categories(chart, cell_width))
    return _TICK_LENGTH + tick_label_height + _LINE_HEIGHT * bool(chart.x_label) + _PADDING


def _measure_rotated_categories(chart: CartesianChart, cell_width: int) -> int:
    """The height of the rotated `x_categories`, or 0 if they fit side by side in two thirds of `cell_width`."""
    length = max(map(measure_text, chart.x_categories), default=0) + _PADDING
    return min(length, 6 * _LINE_HEIGHT) if length * len(chart.x_categories) > 2 * cell_width / 3 else 0


def _make_x_scale(chart: CartesianChart, width: int) -> AxisScale:
    def has_space_for(ticks: Ticks) -> bool:
        label_width = max(map(measure_text, ticks.values()), default=0)
        return all((second - first) * width >= label_width + 2 * _PADDING for first, second in pairwise(ticks))

    arrays = [values for trace in chart.traces for values in (trace.x, _get_base_values(trace)[0])]
    return make_axis_scale(arrays, has_space_for, chart.x_categories, chart.is_x_logarithmic)


def _make_y_scale(chart: CartesianChart, height: int) -> AxisScale:
    def has_space_for(ticks: Ticks) -> bool:
        return all((second - first) * height >= _MIN_Y_TICK_DISTANCE for first, second in pairwise(ticks))

    arrays = [values for trace in chart.traces for values in (trace.y, _get_base_values(trace)[1])]
    return make_axis_scale([np.array(chart.y_range)] if chart.y_range else arrays, has_space_for, chart.y_categories)


def _get_base_values(trace: ChartTrace) -> tuple[NDArray[Any], Floats]:
    """The x and y of the other edge of a band, or of the other end of each bar."""
    zeros = np.zeros(len(trace.x))
    y = trace.upper if trace.upper is not None else zeros if trace.kind == "bars" else trace.y
    return zeros if trace.kind == "horizontal_bars" else trace.x, y


def _draw_traces(chart: CartesianChart, x_scale: AxisScale, y_scale: AxisScale, width: int, height: int) -> Image.Image:
    def convert_to_pixels(x: NDArray[Any], y: Floats) -> Floats:
        fractions = np.column_stack([x_scale.compute_fractions(x), 1 - y_scale.compute_fractions(y)])
        # A value far outside y_range would overflow Pillow's integers.
        return np.asarray(fractions.clip(-1, 2) * (width, height))

    canvas = TraceCanvas(width, height)
    for trace in sorted(chart.traces, key=lambda trace: trace.kind != "band"):  # a band is opaque here
        canvas.draw_trace(trace, convert_to_pixels(trace.x, trace.y), convert_to_pixels(*_get_base_values(trace)))
    return canvas.to_image()


def _draw_axes(image: Image.Image, box: _Box, x_scale: AxisScale, y_scale: AxisScale, rotates_x_labels: bool) -> None:
    (left, top, right, bottom), draw = box, ImageDraw.Draw(image)
    draw.line([left, top, left, bottom, right, bottom], "black")
    for fraction, label in x_scale.ticks.items():
        x, label_top = left + int(fraction * (right - left)), bottom + _TICK_LENGTH + 3
        draw.line([x, bottom, x, bottom + _TICK_LENGTH], "black")
        if rotates_x_labels:
            draw_text(image, x, label_top, label, (0.5, 0), angle=90)
        else:
            draw_text(image, min(x, image.width - 2 - measure_text(label) // 2), label_top, label, (0.5, 0))
    for fraction, label in y_scale.ticks.items():
        y = top + int((1 - fraction) * (bottom - top))
        draw.line([left - _TICK_LENGTH, y, left, y], "black")
        draw_text(image, left - _TICK_LENGTH - 4, y, label, (1, 0.5))


def _draw_labels(image: Image.Image, box: _Box, chart: CartesianChart, cell_left: int, cell_bottom: int) -> None:
    left, top, right, bottom = box
    _draw_title(image, left, top - _LINE_HEIGHT, chart.title, right - left)
    draw_text(image, right, top - 2, chart.note, (1, 1), _NOTE_SIZE)
    draw_text(image, (left + right) // 2, cell_bottom - _LINE_HEIGHT - _PADDING, chart.x_label, (0.5, 0))
    draw_text(image, cell_left + _PADDING // 2, (top + bottom) // 2, chart.y_label, (0, 0.5), angle=90)


def _draw_title(image: Image.Image, left: int, top: int, title: str, max_width: int) -> None:
    sizes = (size for size in range(_TITLE_SIZE, _MIN_TEXT_SIZE, -1) if measure_text(title, size) <= max_width)
    draw_text(image, left, top, title, (0, 0), next(sizes, _MIN_TEXT_SIZE))


def _draw_legend(image: Image.Image, traces: Mapping[str, ChartTrace]) -> int:
    """Draw centered lines of entries at the bottom of `image`, and return their height."""
    widths = {name: _LEGEND_KEY_WIDTH + measure_text(name) + 2 * _PADDING + 4 for name in traces}
    lines: list[list[str]] = []
    for name, width in widths.items():
        if not lines or sum(widths[other] for other in lines[-1]) + width > image.width:
            lines.append([])
        lines[-1].append(name)
    height = len(lines) * _LEGEND_HEIGHT + _PADDING // 2
    for index, names in enumerate(lines):
        left = (image.width - sum(widths[name] for name in names) + _PADDING) // 2
        top = image.height - height + index * _LEGEND_HEIGHT
        for name in names:
            image.paste(_draw_legend_key(traces[name]), (left, top))
            draw_text(image, left + _LEGEND_KEY_WIDTH + _PADDING // 2, top + _LEGEND_HEIGHT // 2, name, (0, 0.5))
            left += widths[name]
    return height


def _draw_legend_key(trace: ChartTrace) -> Image.Image:
    canvas, size = TraceCanvas(_LEGEND_KEY_WIDTH, _LEGEND_HEIGHT), (_LEGEND_KEY_WIDTH, _LEGEND_HEIGHT)
    fractions = [(0, 0.5), (1, 0.5)] if trace.kind in ("line", "reference", "band") else [(0.5, 0.5)]
    points, offset = np.array(fractions) * size, np.array([0, 5 * (trace.kind != "points")])
    canvas.draw_trace(trace, points - offset * (trace.kind in ("band", "bars")), points + offset)
    return canvas.to_image()
