"""A chart of horizontal bars as SVG, each between its name and its value."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from asrdata.data.ledger import escape_control_codes
from asrdata.reports.charts import BLUE, GREY
from asrdata.reports.svg import FONT_SIZE, INK, measure_text, write_svg, write_text

MOST_BARS = 30
# Lengths are in pixels.
_LINE_HEIGHT, _BAR_HEIGHT, _LONGEST_BAR = 24, 16, 380
_MARGIN, _GAP = 12, 8
_NAME_CHARACTERS = 44


@dataclass(frozen=True)
class Bar:
    name: str
    value: float  # At least 0. Infinity stands for too large by an unknown amount.
    caption: str  # the value in words
    color: str = BLUE


@dataclass(frozen=True)
class Threshold:
    """A value that the bars are held against, which is drawn as a line across them."""

    value: float
    caption: str


def draw_bar_chart(title: str, bars: Sequence[Bar], threshold: Threshold | None = None) -> bytes:
    """Draw the first `MOST_BARS` bars from top to bottom, and say how many more there are."""
    shown = bars[:MOST_BARS]
    left = _MARGIN + _measure_widest([_fit_name(bar.name) for bar in shown]) + _GAP
    scale = _choose_scale([bar.value for bar in shown] + [threshold.value if threshold else 0])
    # The captions have a column of their own, where the threshold cannot cross them.
    captions_left = left + _LONGEST_BAR + _GAP

    marks = [_write_line(title, _MARGIN, _MARGIN, is_bold=True)]
    top = bottom = _MARGIN + _LINE_HEIGHT + _GAP
    for bar in shown:
        marks += _draw_bar(bar, left, bottom, bar.value * scale)
        marks.append(_write_line(bar.caption, captions_left, bottom))
        bottom += _LINE_HEIGHT
    if threshold:
        marks += _draw_threshold(threshold.caption, left + threshold.value * scale, top, bottom)
        bottom += _LINE_HEIGHT
    if len(bars) > len(shown):
        more = f"and {len(bars) - len(shown):,} more, which are not drawn"
        marks.append(_write_line(more, left, bottom, color=GREY))
        bottom += _LINE_HEIGHT

    right = max(
        captions_left + _measure_widest([bar.caption for bar in shown]),
        _MARGIN + 1.1 * _measure_widest([title]),  # Bold letters are wider.
    )
    return write_svg(marks, round(right + _MARGIN), bottom + _GAP)


def _choose_scale(values: Sequence[float]) -> float:
    """Choose the pixels for each unit, so that only an infinite bar could be longer."""
    largest = max(filter(math.isfinite, values), default=0) or 1
    room = 1.25 if math.inf in values else 1
    return _LONGEST_BAR / (room * largest)


def _draw_bar(bar: Bar, left: float, top: float, length: float) -> Iterator[str]:
    yield _write_line(_fit_name(bar.name), left - _GAP, top, "end")
    place = f'x="{left:.1f}" y="{top + (_LINE_HEIGHT - _BAR_HEIGHT) / 2:g}" height="{_BAR_HEIGHT}"'
    yield f'<rect {place} width="{_LONGEST_BAR}" fill="{GREY}" fill-opacity="0.08"/>'
    if math.isinf(length):
        style = f'fill="{bar.color}" fill-opacity="0.45"'
        yield f'<rect class="bar" {place} width="{_LONGEST_BAR}" {style}/>'
    elif length:
        # One bad row among millions must still show.
        yield f'<rect class="bar" {place} width="{max(length, 1.5):.1f}" fill="{bar.color}"/>'


def _draw_threshold(caption: str, x: float, top: float, bottom: float) -> Iterator[str]:
    stroke = f'stroke="{INK}" stroke-width="1.5"'
    yield f'<path class="threshold" d="M{x:.1f} {top}V{bottom + _LINE_HEIGHT - 4}" {stroke}/>'
    if x - _GAP - _measure_widest([caption]) > _MARGIN:
        yield _write_line(caption, x - _GAP, bottom, "end", GREY)
    else:
        yield _write_line(caption, x + _GAP, bottom, color=GREY)


def _fit_name(name: str) -> str:
    """Shorten a long name at its start, since paths differ at their ends."""
    name = escape_control_codes(name)
    return name if len(name) <= _NAME_CHARACTERS else f"…{name[1 - _NAME_CHARACTERS :]}"


def _measure_widest(texts: Sequence[str]) -> float:
    return max(map(measure_text, texts), default=0)


def _write_line(
    text: str, x: float, top: float, anchor: str = "start", color: str = INK, is_bold: bool = False
) -> str:
    """Write a text in the line that starts at `top`."""
    baseline = top + (_LINE_HEIGHT + FONT_SIZE) / 2 - 2
    return write_text(text, x, baseline, anchor, color, is_bold=is_bold)
