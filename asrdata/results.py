"""What the results of all commands have in common."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from asrdata.data.ledger import RowCounts

if TYPE_CHECKING:
    import pandas as pd

SCHEMA_VERSION = 1


def result_dict(
    warnings: Iterable[str], rows: RowCounts | None = None, **fields: Any
) -> dict[str, Any]:
    """The object that `--json` prints."""
    counts = rows.to_dict() if rows else {}
    result: dict[str, Any] = _as_json(
        {"schema_version": SCHEMA_VERSION, **counts, **fields, "warnings": list(warnings)}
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
