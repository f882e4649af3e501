"""A result's table as a CSV file in which users' text stays text."""

from typing import TYPE_CHECKING, Protocol

from asrdata.runtime.outputs import Outputs
from asrdata.runtime.storage import PathLike

if TYPE_CHECKING:
    import pandas as pd

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


class HasTable(Protocol):
    def to_frame(self) -> "pd.DataFrame": ...


def write_csv(result: HasTable, path: PathLike | None, outputs: Outputs) -> None:
    """Write a result's table, if a path is given. Without the BOM, Excel would misread UTF-8."""
    if path is not None:
        table = result.to_frame().astype(object).map(_escape_formula)
        outputs.write(path, table.to_csv(index=False).encode("utf-8-sig", "backslashreplace"))


def _escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_STARTS_A_FORMULA)
    return f"'{cell}" if is_formula else cell
