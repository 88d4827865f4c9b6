import io
import shutil
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageColor

from foretick.reporting.figures import canvas, sweep_figures
from foretick.reporting.figures.axis_scales import make_axis_scale
from foretick.reporting.figures.charts import ACCENT_COLOR, RUN_COLORS, CartesianChart, ChartTrace
from foretick.reporting.figures.pillow_backend import render_chart_grid

DATES = pd.date_range("2024-01-01", periods=5).to_numpy()


def render_traces(*traces, title=""):
    return render_chart_grid([[CartesianChart(title, "x", "y", traces)]], size=(4, 3))


def make_color_mask(png, color):
    pixels = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), dtype=int)
    return np.abs(pixels - ImageColor.getrgb(color)).max(axis=2) <= 20


def make_dates(*texts):
    return np.array(texts, dtype="datetime64[us]")


@pytest.mark.parametrize(
    ("values", "is_logarithmic", "expected_labels"),
    [
        (np.array([0.0, 1.0]), False, ["0.0", "0.5", "1.0"]),
        (np.array([-20.0, np.nan, 20.0, np.inf]), False, ["\N{MINUS SIGN}20", "0", "20"]),
        (np.array([1.00001, 1.00003]), False, ["1.00001", "1.00002", "1.00003"]),
        (np.array([1.1e9, 1.3e9]), False, ["1.1e+09", "1.2e+09", "1.3e+09"]),
        (np.array([2023, 2024]), False, ["2023", "2024"]),
        (np.array([0.01, 100]), True, ["0.01", "1", "100"]),
        (np.array([0.02, 0.06]), True, ["0.02", "0.04", "0.06"]),
        (make_dates("1960-01-01", "2000-01-01"), False, ["1970", "1990"]),
        (make_dates("2023-12-31", "2024-03-01"), False, ["2024-01", "2024-02", "2024-03"]),
        (
            make_dates("2024-01-02T10", "2024-01-02T11:01"),
            False,
            [f"2024-01-02 {t}" for t in ("10:00", "10:30", "11:00")],
        ),
    ],
)
def test_ticks_are_round_and_at_the_position_of_their_label(values, is_logarithmic, expected_labels):
    scale = make_axis_scale([values], lambda ticks: len(ticks) <= 3, is_logarithmic=is_logarithmic)
    assert list(scale.ticks.values()) == expected_labels
    labeled_values = np.array([label.replace("\N{MINUS SIGN}", "-") for label in expected_labels]).astype(values.dtype)
    np.testing.assert_allclose(scale.compute_fractions(labeled_values), list(scale.ticks))


def test_points_are_drawn_at_their_ticks():
    points = [
        ChartTrace("points", "", np.array([x]), np.array([y]), color)
        for x, y, color in [(0, 0.0, RUN_COLORS[0]), (1, 10.0, RUN_COLORS[1])]
    ]
    png = render_traces(*points)
    is_black = make_color_mask(png, "black")
    x_axis_row, y_axis_column = is_black.sum(axis=1).argmax(), is_black.sum(axis=0).argmax()
    x_ticks, y_ticks = np.flatnonzero(is_black[x_axis_row + 3]), np.flatnonzero(is_black[:, y_axis_column - 3])
    for point, expected_pixel in zip(points, [(y_ticks[-1], x_ticks[0]), (y_ticks[0], x_ticks[-1])], strict=True):
        assert np.argwhere(make_color_mask(png, point.color)).mean(axis=0) == pytest.approx(expected_pixel, abs=1)


def test_missing_value_breaks_a_line():
    png = render_traces(ChartTrace("line", "", DATES, np.array([1, 1, np.nan, 1, 1]), ACCENT_COLOR))
    has_line = make_color_mask(png, ACCENT_COLOR).any(axis=0)
    assert np.count_nonzero(np.diff(has_line)) == 4


@pytest.mark.parametrize(
    "values", [[], [1.0], [0.0] * 5, [np.nan] * 5, [1e308, -1e308, np.inf, 1, 1e-300], [5e-324, 0]]
)
def test_degenerate_values_are_drawn_without_an_error(values):
    y, dates = np.array(values), DATES[: len(values)]
    traces = [ChartTrace(kind, kind, dates, y, ACCENT_COLOR) for kind in ("line", "reference", "points", "bars")]
    png = render_traces(*traces, ChartTrace("band", "band", dates, y, ACCENT_COLOR, y))
    assert Image.open(io.BytesIO(png)).convert("RGB").getpixel((0, 0)) == (255, 255, 255)


def test_title_is_literal_and_output_is_independent_of_earlier_figures():
    line, title = ChartTrace("line", "$a$", DATES, np.arange(5.0), ACCENT_COLOR), "$x^$ 中国平安\n<b>"
    png = render_traces(line, title=title)
    assert Image.open(io.BytesIO(png)).info["Title"] == title
    assert render_traces(line, title="other") != png == render_traces(line, title=title)


def test_default_font_is_in_matplotlibs_data_directory():
    assert canvas.find_default_font().samefile(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


@pytest.mark.skipif(sys.platform != "linux", reason="Pillow reads XDG_DATA_HOME only on Linux")
def test_chinese_text_uses_an_installed_cjk_font(tmp_path, monkeypatch):
    (tmp_path / "fonts").mkdir()
    shutil.copy(canvas.find_default_font().with_stem("DejaVuSansMono"), tmp_path / "fonts" / "NotoSansCJK-Regular.ttc")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    size = 31  # fonts are cached by size, and no figure uses this one
    assert canvas.measure_text("iii中", size) == canvas.measure_text("WWW中", size)
    assert canvas.measure_text("iii", size) < canvas.measure_text("WWW", size)


def test_slices_handle_categories_unset_parameters_and_an_outlier(monkeypatch):
    parameters = {"gamma": ["scale", 0.1, None, "scale", 0.1, 0.1], "C": [0.01, 1, 10, 100, 1, 1], "unset": [None] * 6}
    trials = pd.DataFrame({"number": range(6), "state": "", "value": [1, 2, 3, 4, 1e200, np.nan], "run_id": ""})
    trials = trials.assign(**{name: pd.Series(values, dtype=object) for name, values in parameters.items()})
    assert sweep_figures.plot_slices(trials, "val_rmse", ["C"]).startswith(b"\x89PNG")
    monkeypatch.setattr(sweep_figures, "render_chart_grid", lambda rows, size: rows)
    [[gamma, cost]] = sweep_figures.plot_slices(trials, "val_rmse", ["C"])
    assert (gamma.x_categories, gamma.traces[0].x.tolist()) == (["scale", "0.1"], [0, 1, 0, 1])
    assert (cost.is_x_logarithmic, cost.y_range, cost.note) == (True, (1, 4), "1 off the scale")


def test_tied_importances_are_drawn_in_one_order():
    assert sweep_figures.plot_importances({"p": 0.5, "q": 0.5}) == sweep_figures.plot_importances({"q": 0.5, "p": 0.5})
