"""Text, anti-aliased traces and PNG encoding on Pillow, for `pillow_backend`. Lengths are in pixels."""

import io
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont, PngImagePlugin

from foretick.data.bars import Floats
from foretick.reporting.figures.charts import BAND_OPACITY, FOREGROUND_COLOR, MUTED_COLOR, RUN_COLORS, ChartTrace

_TEXT_SIZE = 14
_SUPERSAMPLING = 3
"""Pillow does not anti-alias shapes, so they are drawn this many times larger and then reduced."""
_DASH_LENGTH, _DASH_PERIOD = 5.5, 8
_BAND_SECTION_SIZE = 32
"""In points. The time that Pillow takes to fill a polygon grows faster than its number of vertices."""
_RING_RADII = {"square": 10, "diamond": 8, "circle": 12}
"""They differ because one point can have all three."""
_FIRST_CJK_CHARACTER = "\u2e80"
_CJK_FONT_FILES = ("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc", "Hiragino Sans GB.ttc", "msyh.ttc")
"""Those of Linux, macOS and Windows. Pillow searches the system's font directories for them."""


class TraceCanvas:
    """A white rectangle that clips the traces drawn on it."""

    def __init__(self, width: int, height: int) -> None:
        self._image = Image.new("RGB", (width * _SUPERSAMPLING, height * _SUPERSAMPLING), "white")
        self._draw = ImageDraw.Draw(self._image, "RGBA")

    def to_image(self) -> Image.Image:
        return self._image.reduce(_SUPERSAMPLING)

    def draw_trace(self, trace: ChartTrace, points: Floats, base_points: Floats) -> None:
        """The rows of `points` are x and y. A band or a bar extends from each to its row of `base_points`."""
        points, base_points = points * _SUPERSAMPLING, base_points * _SUPERSAMPLING
        is_valid = np.isfinite(points + base_points).all(axis=1)
        for start, stop in np.flatnonzero(np.diff(is_valid, prepend=False, append=False)).reshape(-1, 2):
            self._draw_unbroken_trace(trace, points[start:stop], base_points[start:stop])

    def _draw_unbroken_trace(self, trace: ChartTrace, points: Floats, base_points: Floats) -> None:
        draw, color = self._draw, ImageColor.getrgb(trace.color)
        line_width = 5 if len(trace.x) < 1000 else 3  # a long series would otherwise merge into a solid area
        match trace.kind:
            case "band":
                tint = _mix_colors(trace.color, "white", BAND_OPACITY)
                for start in range(0, len(points) - 1, _BAND_SECTION_SIZE):
                    section = slice(start, start + _BAND_SECTION_SIZE + 1)
                    draw.polygon(np.concatenate([points[section], base_points[section][::-1]]).ravel().tolist(), tint)
            case "bars" | "horizontal_bars":
                for segment in np.hstack([points, base_points]).tolist():
                    draw.line(segment, color, (5 if trace.kind == "bars" else 21) * _SUPERSAMPLING)
            case "points" if trace.marker in _RING_RADII:
                side_count = 32 if trace.marker == "circle" else 4
                for point in points.tolist():
                    circle, rotation = (
                        (*point, _RING_RADII[trace.marker] * _SUPERSAMPLING),
                        45 * (trace.marker == "diamond"),
                    )
                    draw.regular_polygon(circle, side_count, rotation, outline=color, width=2 * _SUPERSAMPLING)
            case _ if trace.kind == "points" or len(points) == 1:
                radius, alpha = 9 if len(trace.x) < 100 else 6, 255
                if trace.marker == "translucent":
                    radius, alpha = 11, 153
                else:  # most points of a QQ plot are in the same pixel as the one before
                    points = points[np.diff(points // _SUPERSAMPLING, axis=0, prepend=np.nan).any(axis=1)]
                for x, y in points.tolist():
                    draw.ellipse((x - radius, y - radius, x + radius, y + radius), (*color, alpha))
            case "reference":
                for dash in _split_into_dashes(points):
                    draw.line(dash, color, line_width)
            case _:
                draw.line(points.ravel().tolist(), color, line_width)


def _split_into_dashes(points: Floats) -> list[list[float]]:
    """Each dash is a polyline, with x and y alternating."""
    distances = np.append(0, np.cumsum(np.hypot(*np.diff(points, axis=0).T))) / _SUPERSAMPLING
    starts = np.arange(0, distances[-1], _DASH_PERIOD)
    limits = np.column_stack([starts, starts + _DASH_LENGTH])
    knots = np.sort(np.append(distances, limits))
    vertices = np.column_stack([np.interp(knots, distances, values) for values in points.T]).ravel().tolist()
    return [vertices[2 * first : 2 * last + 2] for first, last in np.searchsorted(knots, limits).tolist()]


def measure_text(text: str, size: int = _TEXT_SIZE) -> int:
    """The width that `draw_text` gives it."""
    return _render_text_mask(text, size).width


def draw_text(
    image: Image.Image, x: int, y: int, text: str, anchor: tuple[float, float], size: int = _TEXT_SIZE, angle: int = 0
) -> None:
    """One line of literal text. `anchor` is the point of its box at `x` and `y`: (0, 0) top left, (1, 1) bottom right.

    The box is that of the text after its rotation by `angle` degrees, counterclockwise.
    """
    mask = _render_text_mask(text, size).rotate(angle, expand=True)
    image.paste("black", (x - int(anchor[0] * mask.width), y - int(anchor[1] * mask.height)), mask)


@lru_cache(maxsize=1024)
def _render_text_mask(text: str, size: int) -> Image.Image:
    text = " ".join(text.split())
    font = _load_font(size, needs_cjk=max(text, default="") >= _FIRST_CJK_CHARACTER)
    mask = Image.new("L", (round(font.getlength(text)) + 1, size + 4))
    ImageDraw.Draw(mask).text((0, size), text, 255, font, anchor="ls")
    return mask


@cache
def _load_font(size: int, needs_cjk: bool) -> ImageFont.FreeTypeFont:
    """The basic layout engine is in every build of Pillow, so the result does not depend on system libraries."""
    for name in _CJK_FONT_FILES if needs_cjk else ():
        with suppress(OSError):
            return ImageFont.truetype(name, size, layout_engine=ImageFont.Layout.BASIC)
    return ImageFont.truetype(find_default_font(), size, layout_engine=ImageFont.Layout.BASIC)


def find_default_font() -> Path:
    """Matplotlib's copy of DejaVu Sans. `matplotlib.get_data_path` would cost the import that this module avoids."""
    spec = find_spec("matplotlib")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf"


def encode_png(image: Image.Image, title: str) -> bytes:
    """With a fixed palette, which is several times faster than RGB. The metadata has `title` as searchable text."""
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Title", title.encode(errors="replace").decode())
    indexed_image = image.quantize(palette=_make_palette(), dither=Image.Dither.NONE)
    indexed_image.save(buffer := io.BytesIO(), "png", compress_level=2, pnginfo=metadata)
    return buffer.getvalue()


@cache
def _make_palette() -> Image.Image:
    """The colors of the charts, with the mixtures that anti-aliasing produces against white and between two traces."""
    trace_colors = (FOREGROUND_COLOR, MUTED_COLOR, *RUN_COLORS)
    # Pillow rounds each channel down to a multiple of 4 before the lookup, so a fainter tint would replace white.
    weights = (BAND_OPACITY, *np.linspace(0.25, 1, 13))
    colors = [_mix_colors(color, "white", weight) for color in trace_colors for weight in weights]
    colors += [_mix_colors(*pair, weight) for pair in combinations(trace_colors, 2) for weight in (0.2, 0.4, 0.6, 0.8)]
    colors += [(level, level, level) for level in range(0, 256, 15)]
    palette = Image.new("P", (1, 1))
    palette.putpalette([channel for color in colors for channel in color])
    return palette


def _mix_colors(first: str, second: str, first_weight: float) -> tuple[int, ...]:
    channels = zip(ImageColor.getrgb(first), ImageColor.getrgb(second), strict=True)
    return tuple(round(first_weight * one + (1 - first_weight) * other) for one, other in channels)
