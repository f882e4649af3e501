"""What the results of all commands have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from asrdata.data.ledger import RowCounts
from asrdata.errors import Notice
from asrdata.reprs import MAX_REPR_CHARACTERS, shorten

if TYPE_CHECKING:
    import pandas as pd

    from asrdata.reports.picture import Picture

SCHEMA_VERSION = 1


class Result(ABC):
    """The base of every command's result, which is a frozen dataclass with `repr=False`."""

    if TYPE_CHECKING:  # A field in most results, and a property in one.

        @property
        def warnings(self) -> tuple[Notice, ...]: ...

    @abstractmethod
    def __str__(self) -> str:
        """Sum the result up in one line."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {shorten(str(self), MAX_REPR_CHARACTERS)}>"

    # Views and plots lie above the results, so these two methods import them when called.

    def _repr_html_(self) -> str:
        """Give Jupyter the summary, the tables and the warnings."""
        from asrdata.reports.notebook import render_html

        return render_html(self)

    def plot(self) -> "Picture":
        """Draw the result's main figures. No data is read again.

        Returns
        -------
        Picture
            A chart that shows in a notebook, and whose `save` writes it as SVG.

        Examples
        --------
        >>> asrdata.padding("train.json").plot().save("padding.svg")
        """
        from asrdata.reports.notebook import draw_picture

        return draw_picture(self)

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain values: the object that the command prints with `--json`.

        Examples
        --------
        >>> asrdata.padding("train.json").to_dict()["schema_version"]
        1
        """


AnyResult = TypeVar("AnyResult", bound=Result)


def join_warnings(*groups: Iterable[Notice]) -> tuple[Notice, ...]:
    """Join lists of warnings in order. A warning that is in several of them is kept once."""
    return tuple(dict.fromkeys(warning for group in groups for warning in group))


def add_warnings(
    result: AnyResult, *, first: Iterable[Notice] = (), last: Iterable[Notice] = ()
) -> AnyResult:
    """Return a result with further warnings before and after its own."""
    warnings = join_warnings(first, result.warnings, last)
    return replace(result, warnings=warnings)  # type: ignore[type-var]


def result_dict(
    warnings: Iterable[Notice], rows: RowCounts | None = None, **fields: Any
) -> dict[str, Any]:
    """Make the object that `--json` prints, from a result's warnings, row counts and fields."""
    counts = rows.to_dict() if rows else {}
    result: dict[str, Any] = _as_json(
        {"schema_version": SCHEMA_VERSION, **counts, **fields, "warnings": list(map(str, warnings))}
    )
    return result


def frame(records: Iterable[Mapping[str, Any]], columns: list[str] | None = None) -> "pd.DataFrame":
    import pandas as pd  # It takes half a second, which only those who want a table should pay.

    return pd.DataFrame(list(records), columns=columns)


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
