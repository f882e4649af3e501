"""A run's examples in groups: by their source, or by any tag or field.

An example is a row of the table, or one of its `alt_text`. Those are numbered after the rows.
"""

import os
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.config.datasets import list_datasets
from asrdata.data.sources import Corpus
from asrdata.data.table import Table
from asrdata.data.utterance import Source
from asrdata.errors import UsageError
from asrdata.sampling.epoch import RowNumbers
from asrdata.sampling.pool import Pool

BY_SOURCE = "source"
_MOST_FILES = 20  # More files of one dataset are taken for the parts of one source.

Codes = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Grouping:
    by: str
    names: tuple[str | None, ...]  # None is the group of examples that state nothing.
    groups: Codes  # for each example, the place of its group in `names`


def find_examples(pool: Pool, rows: RowNumbers) -> Codes:
    """Give the example that each of these rows of the pool is a copy or a window of."""
    if not pool.texts:
        return pool.table_rows_of(rows)
    alt_texts = pool.alt_texts_of(rows)
    return np.where(alt_texts < 0, pool.table_rows_of(rows), pool.table_size + alt_texts)


def check_grouping(by: object) -> None:
    if by is not None and not (isinstance(by, str) and by):
        raise UsageError(f"by must be the name of a tag or a field, such as language, not {by!r}.")


def choose_groupings(table: Table, by: str | None) -> list[Grouping]:
    """Group by source, which the warnings go by, and after that as the caller has asked."""
    by_source = _group_by_source(table)
    by_field = _group_by_field(table, by) if by else None
    return [by_source, by_field] if by_field else [by_source]


def _group_by_source(table: Table) -> Grouping:
    """Make a group of each dataset of a blend, and otherwise of each file that is no shard."""
    corpus = table.corpus
    names = name_datasets(corpus)
    codes, sizes = list(range(len(names))), table.dataset_rows
    if len(names) == 1:
        of_files = list(map(_name_file, corpus))
        if len(distinct := list(dict.fromkeys(of_files))) <= _MOST_FILES:
            names, codes, sizes = distinct, list(map(distinct.index, of_files)), table.source_rows
    if len(names) == 1:
        count = len(table) + len(table.alt_texts)
        return Grouping(BY_SOURCE, tuple(names), np.broadcast_to(np.uint8(0), count))
    groups = np.repeat(np.array(codes, np.min_scalar_type(len(names))), sizes)
    return Grouping(BY_SOURCE, tuple(names), np.append(groups, groups[table.alt_texts.rows]))


def _group_by_field(table: Table, by: str) -> Grouping | None:
    """Group by a tag or field. Returns None for "source", unless the rows have such a field."""
    labels = table.find_groups(by)
    if len(labels.names) > 1:
        return Grouping(by, labels.names, labels.codes)
    if by == BY_SOURCE:
        return None
    tags = sorted({str(name) for source in table.corpus for name in source.tags})
    hint = f" The tags are {', '.join(tags)}." if tags else ""
    raise UsageError(f"No row has a tag or a field {by!r} to group by.{hint}")


def name_datasets(corpus: Corpus) -> list[str]:
    """Name each dataset by its first path. One that is listed again gets a number."""
    names = []
    uses: Counter[str] = Counter()
    for dataset, files in zip(list_datasets(corpus.data), corpus.files, strict=True):
        paths = dataset.patterns or [source.path for source in files]
        name = paths[0] if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1:,} more"
        uses[name] += 1
        names.append(name if uses[name] == 1 else f"{name} ({uses[name]})")
    return names


def find_common_folder(names: list[str]) -> str:
    """Find the folder with which all these names start. A reader can do without it."""
    start = os.path.commonprefix(names)  # noqa: RUF071  # A name need not be a path.
    return start[: start.rfind("/") + 1]


def _name_file(source: Source) -> str:
    is_shard = source.shard is not None or source.format.keeps_audio_in_shards
    return (os.path.dirname(source.path) or ".") if is_shard else source.path
