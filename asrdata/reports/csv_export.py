"""A result's table as a CSV file in which users' text stays text."""

from typing import TYPE_CHECKING, Any, Protocol

from asrdata.runtime.outputs import Outputs
from asrdata.runtime.storage import PathLike

if TYPE_CHECKING:
    import pandas as pd

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


class HasTable(Protocol):
    def to_frame(self) -> "pd.DataFrame": ...


def write_csv(result: HasTable, path: PathLike | None, outputs: Outputs) -> None:
    """With a BOM, without which Excel reads UTF-8 as a legacy code page."""
    if path is not None:
        table = result.to_frame().astype(object).map(_as_text)
        outputs.write(path, table.to_csv(index=False).encode("utf-8-sig", "backslashreplace"))


def _as_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_STARTS_A_FORMULA)
    return f"'{cell}" if is_formula else cell
