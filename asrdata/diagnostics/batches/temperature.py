"""Weights for a blend, under which each source's share of the audio follows its hours."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from asrdata.config.datasets import Data, Mix, list_datasets
from asrdata.data.formats.input_cfg import Entry, is_group
from asrdata.errors import AsrDataError
from asrdata.sampling.supply import Supply

_DIGITS = 6


class _Audio(NamedTuple):
    """The audio of a source or a group that passes the filters."""

    seconds: float
    seconds_per_draw: float  # A row that a filter removes has been drawn too.


def weigh_by_hours(entries: list[Entry], supply: Supply, temperature: float) -> list[Entry]:
    """Weigh the entries from which `supply` was read.

    At each level, an entry's share of the audio is in proportion to its hours to the power of
    `temperature`. NeMo's weights draw rows, so an entry with shorter rows gets a larger one.
    """
    table = supply.table
    kept = np.flatnonzero(supply.kept).astype(np.int32)
    datasets = np.cumsum(table.dataset_rows).searchsorted(supply.pool.table_rows_of(kept), "right")
    seconds = np.bincount(datasets, supply.pool.seconds[kept], len(table.dataset_rows))
    for dataset, own_seconds in zip(list_datasets(table.corpus.data), seconds, strict=True):
        if not own_seconds:
            raise AsrDataError(
                f"No row of {dataset.patterns[0]} passes the filters, so it cannot have a weight. "
                "Take it out of the blend."
            )
    sizes = zip(table.dataset_rows, seconds.tolist(), strict=True)
    return _weigh_level(entries, table.corpus.data, sizes, temperature)[0]


def _weigh_level(
    entries: list[Entry], data: Data, sizes: Iterator[tuple[int, float]], temperature: float
) -> tuple[list[Entry], _Audio]:
    """Weigh one list of entries. `sizes` gives the rows and seconds of each dataset in turn."""
    parts = data.parts if len(entries) > 1 and isinstance(data, Mix) else (data,)
    weighted, audio = [], []
    for entry, part in zip(entries, parts, strict=True):
        entry = {key: value for key, value in entry.items() if key != "reweight_temperature"}
        if is_group(entry):
            entry["input_cfg"], own = _weigh_level(entry["input_cfg"], part, sizes, temperature)
        else:
            own = _measure_entry(part, sizes)
        weighted.append(entry)
        audio.append(own)
    seconds, seconds_per_draw = np.array(audio).T
    weights = (seconds / seconds.max()) ** temperature / seconds_per_draw
    weights /= weights.sum()
    for entry, weight in zip(weighted, weights, strict=True):
        entry["weight"] = float(f"{weight:.{_DIGITS}g}")
    return weighted, _Audio(seconds.sum(), weights @ seconds_per_draw)


def _measure_entry(data: Data, sizes: Iterator[tuple[int, float]]) -> _Audio:
    """Measure an entry. One with a list of manifests, such as buckets, keeps their proportions."""
    rows, seconds = np.array([next(sizes) for _ in list_datasets(data)]).T
    given = data.weights if isinstance(data, Mix) else (None,)
    weights = [weight or count for weight, count in zip(given, rows, strict=True)]
    return _Audio(seconds.sum(), np.average(seconds / rows, weights=weights))
