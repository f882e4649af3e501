"""A small chart as SVG: two axes, some marks, and a legend above them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asrdata.reports.svg import CHARACTER_WIDTH, FONT_SIZE, measure_text, write_svg, write_text

BLUE, DARK_BLUE, ORANGE, RED, GREY = "#3b74b8", "#0c3c78", "#e08a1e", "#c0342b", "#66707c"
_FRAME, _GRID = "#aab2bc", "#edf0f3"
# Lengths are in pixels.
_TOP, _RIGHT, _BOTTOM = 30, 20, 44
_TICK = 4
_SWATCH = 16
_SHADES = 12


def format_tick(value: float) -> str:
    return f"{value:,.10g}"


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float  # above `low`
    format_value: Callable[[float], str] = format_tick
    is_whole: bool = False  # whether ticks lie only at whole numbers
    log_ticks: Sequence[float] = ()  # These make the scale logarithmic.

    def scale(self, values: ArrayLike) -> NDArray[np.float64]:
        """Give how far along the axis each value lies, from 0 to 1."""
        stretch = np.log if self.log_ticks else np.asarray
        low, high = stretch(self.low), stretch(self.high)
        return np.atleast_1d((stretch(values) - low) / (high - low)).astype(np.float64)

    def choose_ticks(self, most: int) -> Sequence[float]:
        """Choose round values, with at most so many intervals between them."""
        if self.log_ticks:
            return self.log_ticks
        least_step = max((self.high - self.low) / most, 1.0 if self.is_whole else 0.0)
        power = 10.0 ** math.floor(math.log10(least_step))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least_step)
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [multiple * step for multiple in multiples]


class Chart:
    """Takes marks in the units of its axes. A mark with a `label` appears in the legend."""

    def __init__(self, size: tuple[int, int], across: Axis, up: Axis) -> None:
        self._width, self._height = size
        self._across, self._up = across, up
        self._bottom, self._right = self._height - _BOTTOM, self._width - _RIGHT
        self._ticks_up = up.choose_ticks((self._bottom - _TOP) // 28)
        widest = max((len(up.format_value(tick)) for tick in self._ticks_up), default=0)
        self._left = round(2.5 * FONT_SIZE + widest * CHARACTER_WIDTH)
        self._marks: list[str] = []
        self._legend: list[tuple[str, str]] = []  # each label, with the style of its mark

    def add_bars(
        self, lefts: ArrayLike, rights: ArrayLike, heights: ArrayLike, color: str, label: str = ""
    ) -> None:
        path = self._outline_boxes(lefts, rights, np.zeros_like(heights), heights)
        self._marks.append(f'<path d="{path}" fill="{color}"/>')
        self._add_label(label, _make_stroke(color, 9))

    def add_density(
        self,
        edges_across: NDArray[np.float64],
        edges_up: NDArray[np.float64],
        counts: NDArray[np.float64],
        color: str,
    ) -> None:
        """Fill each cell of a grid that counts anything, darker with the logarithm of its count."""
        columns, rows = np.nonzero(counts)
        logs = np.log(counts[columns, rows])
        shades = np.rint(_SHADES * logs / (logs.max(initial=0) or 1))
        for shade in sorted(set(shades.tolist())):
            column, row = columns[shades == shade], rows[shades == shade]
            path = self._outline_boxes(
                edges_across[column], edges_across[column + 1], edges_up[row], edges_up[row + 1]
            )
            opacity = 0.4 + 0.6 * shade / _SHADES  # A single outlier must still show.
            self._marks.append(f'<path d="{path}" fill="{color}" fill-opacity="{opacity:.2f}"/>')

    def add_line(self, across: ArrayLike, up: ArrayLike, color: str, label: str = "") -> None:
        self._add_stroke(f"M{self._join_points(across, up)}", _make_stroke(color, 2), label)

    def add_band(self, across: ArrayLike, lows: ArrayLike, highs: ArrayLike, color: str) -> None:
        there = self._join_points(across, lows)
        back = self._join_points(np.flip(across), np.flip(highs))
        self._marks.append(f'<path d="M{there} {back}z" fill="{color}" fill-opacity="0.18"/>')

    def add_dots(self, across: ArrayLike, up: ArrayLike, color: str, diameter: int) -> None:
        """Draw a dot for each point. Points that share a pixel share a dot."""
        xs, ys = np.rint(self._to_x(across)), np.rint(self._to_y(up))
        has_dot = np.zeros((self._width, self._height), bool)
        has_dot[xs.astype(np.intp), ys.astype(np.intp)] = True
        # A run of dots down a column is one stroke, which keeps a million steps small.
        changes = np.argwhere(np.diff(has_dot, prepend=False, append=False)).reshape(-1, 4)
        path = "".join(f"M{x} {top}v{end - top - 1}" for x, top, _, end in changes.tolist())
        self._add_stroke(path, f'{_make_stroke(color, diameter)} stroke-linecap="round"', "")

    def add_ring(self, across: float, up: float, color: str, label: str = "") -> None:
        (x,), (y,), style = self._to_x(across), self._to_y(up), _make_stroke(color, 1.5)
        self._marks.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="7" fill="none" {style}/>')
        self._add_label(label, style)

    def add_verticals(self, across: ArrayLike, color: str, label: str = "") -> None:
        path = "".join(f"M{x:.1f} {_TOP}V{self._bottom}" for x in self._to_x(across))
        self._add_stroke(path, _make_stroke(color, 1), label)

    def add_notches(self, across: ArrayLike, color: str, label: str = "") -> None:
        """Mark places just under the horizontal axis, where they can hide nothing."""
        xs = np.unique(np.rint(self._to_x(across)))
        path = "".join(f"M{x:g} {self._bottom + 1}v{_TICK + 2}" for x in xs)
        self._add_stroke(path, _make_stroke(color, 2), label)

    def add_arrows_up(self, across: ArrayLike, color: str, label: str = "") -> None:
        """Point upwards from the top of the chart, at values that lie beyond it."""
        xs = np.unique(np.rint(self._to_x(across)))
        path = "".join(f"M{x:g} {_TOP - 5}l5 9h-10z" for x in xs)
        self._marks.append(f'<path d="{path}" fill="{color}"/>')
        self._add_label(label, _make_stroke(color, 1.5))

    def add_remark(self, text: str, color: str) -> None:
        """Write a few words above the chart's right end."""
        self._marks.append(write_text(text, self._right, 16, "end", color))

    def add_horizontal(self, up: float, color: str, label: str = "") -> None:
        (y,) = self._to_y(up)
        self._add_stroke(f"M{self._left} {y:.1f}H{self._right}", _make_stroke(color, 1.5), label)

    def render(self) -> bytes:
        """Write the chart as an SVG file. Equal charts give equal bytes."""
        marks = self._draw_grid(), *self._marks, *self._draw_axes(), *self._draw_legend()
        return write_svg(marks, self._width, self._height)

    def _draw_grid(self) -> str:
        path = "".join(f"M{self._left} {y:.1f}H{self._right}" for y in self._to_y(self._ticks_up))
        return f'<path d="{path}" {_make_stroke(_GRID, 1)}/>'

    def _draw_axes(self) -> Iterator[str]:
        left, right, bottom = self._left, self._right, self._bottom
        path = f"M{left} {bottom}H{right}"
        ticks = self._across.choose_ticks((right - left) // self._measure_tick_room())
        for tick, x in zip(ticks, self._to_x(ticks), strict=True):
            path += f"M{x:.1f} {bottom}v{_TICK}"
            yield write_text(self._across.format_value(tick), x, bottom + 20, "middle", GREY)
        for tick, y in zip(self._ticks_up, self._to_y(self._ticks_up), strict=True):
            yield write_text(self._up.format_value(tick), left - 7, y + 4, "end", GREY)
        yield f'<path d="{path}" fill="none" {_make_stroke(_FRAME, 1)}/>'
        yield write_text(self._across.title, (left + right) / 2, self._height - 5, "middle")
        title = write_text(self._up.title, -(_TOP + bottom) / 2, FONT_SIZE + 3, "middle")
        yield f'<g transform="rotate(-90)">{title}</g>'

    def _measure_tick_room(self) -> int:
        """Estimate the pixels that a tick of the horizontal axis needs for its value."""
        return max(48, round((len(f"{self._across.high:,.0f}") + 2) * CHARACTER_WIDTH))

    def _draw_legend(self) -> Iterator[str]:
        x = float(self._left)
        for label, style in self._legend:
            yield f'<path d="M{x:.1f} 12h{_SWATCH}" {style}/>'
            yield write_text(label, x + _SWATCH + 5, 16, "start")
            x += 2.2 * _SWATCH + measure_text(label)

    def _add_stroke(self, path: str, style: str, label: str) -> None:
        self._marks.append(f'<path d="{path}" fill="none" {style}/>')
        self._add_label(label, style)

    def _add_label(self, label: str, style: str) -> None:
        if label:
            self._legend.append((label, style))

    def _outline_boxes(
        self, lefts: ArrayLike, rights: ArrayLike, lows: ArrayLike, highs: ArrayLike
    ) -> str:
        sides = self._to_x(lefts), self._to_x(rights), self._to_y(lows), self._to_y(highs)
        return "".join(
            f"M{left:.1f} {low:.1f}V{high:.1f}H{right:.1f}V{low:.1f}z"
            for left, right, low, high in np.transpose(sides).tolist()
        )

    def _join_points(self, across: ArrayLike, up: ArrayLike) -> str:
        points = zip(self._to_x(across), self._to_y(up), strict=True)
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)

    def _to_x(self, values: ArrayLike) -> NDArray[np.float64]:
        return self._left + self._across.scale(values) * (self._right - self._left)

    def _to_y(self, values: ArrayLike) -> NDArray[np.float64]:
        return self._bottom - self._up.scale(values) * (self._bottom - _TOP)


def _make_stroke(color: str, width: float) -> str:
    return f'stroke="{color}" stroke-width="{width:g}"'
