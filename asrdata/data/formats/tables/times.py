"""The times in a table's cells."""

import math
import re
from collections.abc import Iterable
from typing import Any

from msgspec import Raw

from asrdata.data.ledger import excerpt
from asrdata.errors import RowError

_CLOCK = re.compile(r"(?:(\d{1,9}):)?(\d{1,9}):([0-5]\d(?:[.,]\d+)?)")
_MARK = re.compile("[,:]")
_WITH_COMMA = re.compile(r"\d+,\d+")
# Either mark of such a number may as well separate thousands.
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def shows_decimal_commas(times: Iterable[str]) -> bool:
    """Tell whether some time has a comma that cannot be a separator of thousands."""
    return any(_WITH_COMMA.fullmatch(t) and not _MAYBE_THOUSANDS.fullmatch(t) for t in times)


def parse_time(cell: Any, heading: str, unit: str, has_decimal_commas: bool) -> float | None:
    """Read a time in its unit: 1.5, 1,5 or, for seconds, 0:01.5. An empty cell gives None."""
    if cell is None or cell == "":
        return None
    written = cell
    if type(cell) is str and (has_decimal_commas or unit == "samples" or _MARK.search(cell)):
        if unit == "seconds" and (clock := _CLOCK.fullmatch(cell)):
            hours, minutes, seconds = clock.groups("0")
            return int(hours) * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))
        is_decimal_mark = unit != "samples" and ("," in cell) == has_decimal_commas
        if _MAYBE_THOUSANDS.fullmatch(cell) and not is_decimal_mark:
            message = f"{heading} is {cell}, whose mark may separate decimals or thousands"
            raise RowError("bad_value", message)
        cell = cell.replace(",", ".")
    try:
        time = float(cell) if type(cell) in (str, int, float) else math.nan
    except (ValueError, OverflowError):
        time = math.nan
    if not 0 <= time < math.inf:
        shown = bytes(written).decode() if isinstance(written, Raw) else excerpt(written)
        message = f"{heading} must be a time in {unit} from 0, not {shown}"
        raise RowError("bad_value", message)
    return time
