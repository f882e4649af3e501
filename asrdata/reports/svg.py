"""What all charts share: the SVG file around their marks, and their text."""

import unicodedata
from collections.abc import Iterable
from html import escape

from asrdata.data.ledger import escape_control_codes

INK = "#1d2630"
# Lengths are in pixels. The viewer chooses the font, so the width of a text is an estimate.
FONT_SIZE = 13
CHARACTER_WIDTH = 7.2


def write_svg(marks: Iterable[str], width: int, height: int) -> bytes:
    """Write some marks as an SVG file with a white ground."""
    size = f'width="{width}" height="{height}"'
    lines = (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="asrdata-chart" {size} '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="{FONT_SIZE}">',
        f'<rect {size} fill="#fff"/>',
        *marks,
        "</svg>\n",
    )
    return "\n".join(lines).encode()


def write_text(
    text: str, x: float, y: float, anchor: str, color: str = INK, *, is_bold: bool = False
) -> str:
    """Write a text, which may be a user's, with its baseline at `y`."""
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    weight = ' font-weight="bold"' if is_bold else ""
    return f'<text {place} fill="{color}"{weight}>{escape(escape_control_codes(text))}</text>'


def measure_text(text: str) -> float:
    """Estimate the width of a text. A Chinese character is twice as wide as a Latin one."""
    columns = sum(2 if unicodedata.east_asian_width(one) in "WF" else 1 for one in text)
    return CHARACTER_WIDTH * columns
