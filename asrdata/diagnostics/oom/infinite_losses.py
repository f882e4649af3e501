"""Which rows may be why the loss of some tried batches is not finite."""

from collections.abc import Collection
from typing import Protocol

from asrdata.data.ledger import escape_control_codes

_MOST_SUSPECTS = 3


class BatchWithLoss(Protocol):
    @property
    def ids(self) -> tuple[str, ...]: ...

    @property
    def loss_is_finite(self) -> bool | None: ...


def describe_common_rows(batches: Collection[BatchWithLoss]) -> str:
    """Name the rows that are in every failing batch and in no sound one, if those are few."""
    failing = [set(batch.ids) for batch in batches if batch.loss_is_finite is False]
    sound = [batch.ids for batch in batches if batch.loss_is_finite]
    suspects = set.intersection(*failing).difference(*sound)
    if not 0 < len(suspects) <= _MOST_SUSPECTS:
        return ""
    names = escape_control_codes(", ".join(sorted(suspects)))
    return f"Every such batch has {names}, and no batch with a finite loss does."
