"""What a sampler is given: the table's rows, at each speed, after the filters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from asrdata.config.budget import Budget, read_profile
from asrdata.config.reading import ReadOptions
from asrdata.data.ledger import LISTED, RowCounts, escape_control_codes
from asrdata.data.table import Origin, Table
from asrdata.data.utterance import ASSUMED_SAMPLE_RATE, Utterance
from asrdata.errors import AsrDataError, Notice, counted
from asrdata.sampling.epoch import RowNumbers
from asrdata.sampling.pool import Mask, Pool
from asrdata.sampling.settings import SamplerConfig


@dataclass(frozen=True)
class Supply:
    table: Table
    options: ReadOptions
    pool: Pool
    kept: Mask  # for each row of the pool, whether it passes the filters
    counts: RowCounts
    warnings: tuple[Notice, ...]  # about the rows that reading or a filter left out

    def find_origins(self, rows: RowNumbers) -> list[Origin]:
        """Say where rows came from. A perturbed row has Lhotse's suffix, such as `_sp0.9`."""
        origins = self.table.find_origins(self.pool.table_rows_of(rows))
        return [
            origin if speed == 1 else replace(origin, id=f"{origin.id}_sp{speed}")
            for origin, speed in zip(origins, self.pool.speeds_of(rows).tolist(), strict=True)
        ]

    def fetch_utterances(self, rows: RowNumbers) -> list[Utterance]:
        """Fetch rows as their sources state them, whatever their speed."""
        return self.table.fetch_utterances(self.pool.table_rows_of(rows))

    def make_budget(self, config: SamplerConfig) -> Budget:
        """Make the budget of `config`, and check that each kept row fits it by itself."""
        budget = config.to_budget()
        if config.memory_profile:
            profile = read_profile(config.memory_profile)
            profile.require_tokenizer(config.memory_profile, self.options.tokenizer)
            budget = replace(budget, shapes=profile.shapes)
        seconds = self.pool.seconds / (config.min_speed or 1.0)
        too_large = np.flatnonzero(self.kept & (budget.max_size(seconds, self.pool.tokens) == 0))
        if not len(too_large):
            return budget
        listed = too_large[:LISTED].astype(np.int32)
        origins = self.table.find_origins(self.pool.table_rows_of(listed))
        lines = [
            f"{counted(len(too_large), 'row')} would exceed the budget even in a batch of one:"
        ]
        for row, origin in zip(listed, origins, strict=True):
            size = f"{seconds[row]:g} s and {self.pool.tokens[row]} tokens"
            lines.append(
                escape_control_codes(f"{origin.source}:{origin.line}: {origin.id} has {size}")
            )
        raise AsrDataError(
            "\n  ".join(lines) + "\nRaise the budget, set max_duration, or remove them."
        )


def select_rows(
    table: Table,
    config: SamplerConfig,
    options: ReadOptions | None = None,
    removed: Sequence[int] = (),
) -> Supply:
    """Apply the filters. Raises if reading found bad rows, or if no row is left.

    `options` stands in for the table's own, and `removed` names rows of the table to leave out.
    Both are for seeing what difference they would make.
    """
    options = options or table.corpus.options
    pool = Pool(table.seconds, table.tokens, table.supervised_seconds, table.supervisions)
    if config.perturb_speed:
        pool = pool.perturb_speed(options.sample_rate or ASSUMED_SAMPLE_RATE)
    ledger = table.copy_ledger()
    kept = np.ones(len(pool), bool)
    for name, is_filtered in _apply_filters(pool, options, config):
        # The ledger counts the table's rows, and not their copies at other speeds.
        lost = pool.by_speed(is_filtered & kept)[0]
        ledger.add_unlisted(name, int(lost.sum()), float(table.seconds[lost].sum()))
        kept &= ~is_filtered
    pool.by_speed(kept)[:, list(removed)] = False
    originals = pool.by_speed(kept)[0]
    counts = ledger.close(
        int(np.count_nonzero(originals)), float(table.seconds.sum(where=originals))
    )
    return Supply(table, options, pool, kept, counts, tuple(ledger.warnings()))


def _apply_filters(
    pool: Pool, options: ReadOptions, config: SamplerConfig
) -> Iterator[tuple[str, Mask]]:
    """Give each filter's name, and the rows that it removes."""
    yield from options.duration_filters(pool.seconds).items()
    loader = config.nemo
    if loader and loader.min_tps:
        yield "min_tps", pool.tokens / pool.seconds < loader.min_tps
    # A tuple has a limit for each bucket, and is applied when rows are put into buckets.
    if loader and loader.max_tps and not isinstance(loader.max_tps, tuple):
        yield "max_tps", pool.tokens / pool.seconds > loader.max_tps
