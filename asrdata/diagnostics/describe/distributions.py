"""How one number, such as the duration, is spread over the rows."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.data.table import Origin, Table
from asrdata.reprs import ShortRepr

QUANTILES = {
    "min": 0,
    "p1": 0.01,
    "p5": 0.05,
    "p25": 0.25,
    "p50": 0.5,
    "p75": 0.75,
    "p95": 0.95,
    "p99": 0.99,
    "max": 1,
}
_BINS = 40


@dataclass(frozen=True, repr=False)
class Distribution(ShortRepr):
    """The spread of one number over the rows."""

    mean: float
    std: float
    quantiles: dict[str, float]  # by the names in QUANTILES
    lowest: Origin  # the first row with the smallest value
    highest: Origin
    edges: tuple[float, ...]  # of a histogram that stops short of far outliers
    counts: tuple[int, ...]
    beyond: int  # the rows above the last edge

    def to_dict(self) -> dict[str, Any]:
        return {
            "mean": self.mean,
            "std": self.std,
            **self.quantiles,
            "lowest": asdict(self.lowest),
            "highest": asdict(self.highest),
            "histogram": {"edges": self.edges, "counts": self.counts, "beyond": self.beyond},
        }


def measure_distribution(
    table: Table, column: NDArray[Any], is_kept: NDArray[np.bool_]
) -> Distribution:
    """Describe the values of the kept rows in a column of the table."""
    values = column[is_kept]
    values.sort()  # in place, since a large corpus has hundreds of megabytes of them
    places = np.array(list(QUANTILES.values())) * (len(values) - 1)
    below, above = values[np.floor(places).astype(int)], values[np.ceil(places).astype(int)]
    quantiles = below + (above - below) * (places % 1)  # as numpy.quantile interpolates
    extremes = [np.argmax((column == value) & is_kept) for value in (values[0], values[-1])]
    lowest, highest = table.find_origins(np.array(extremes))
    edges = _choose_edges(values)
    # As in numpy.histogram, only the last bin includes its upper edge.
    inside = int(values.searchsorted(values.dtype.type(edges[-1]), "right"))
    starts = values.searchsorted(edges[:-1].astype(values.dtype))
    mean = float(values.mean())
    return Distribution(
        mean=mean,
        std=_measure_deviation(values, mean),
        quantiles=dict(zip(QUANTILES, quantiles.tolist(), strict=True)),
        lowest=lowest,
        highest=highest,
        edges=tuple(edges.tolist()),
        counts=tuple(np.diff(starts, append=inside).tolist()),
        beyond=len(values) - inside,
    )


def _choose_edges(values: NDArray[Any]) -> NDArray[np.float64]:
    """Choose even bins from 0 up to the last of some sorted values that is no far outlier."""
    p25, p75, p99 = (float(values[int(share * (len(values) - 1))]) for share in (0.25, 0.75, 0.99))
    fence = min(max(p75 + 3 * (p75 - p25), 1.5 * p99), float(values[-1]))
    top = float(values[values.searchsorted(values.dtype.type(fence), "right") - 1]) or 1.0
    if values.dtype.kind == "f":
        return np.linspace(0, top, _BINS + 1)
    # Bins of whole numbers must each hold equally many of them, or the histogram would be jagged.
    width = math.ceil((top + 1) / _BINS)
    return np.arange(0, top + 1 + width, width, dtype=np.float64)


def _measure_deviation(values: NDArray[Any], mean: float) -> float:
    """Measure the standard deviation by parts, without a second copy of all values."""
    parts = np.array_split(values, 1 + len(values) // (1 << 20))
    return math.sqrt(sum(float(np.square(part - mean).sum()) for part in parts) / len(values))
