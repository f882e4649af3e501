"""What a sampler is given: the table's rows, in all their forms, after the filters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from asrdata.config.budget import Budget, read_profile
from asrdata.config.reading import ReadOptions
from asrdata.data.cropping import add_id_suffix, crop_utterance, replace_text
from asrdata.data.ledger import LISTED, RowCounts, escape_control_codes
from asrdata.data.sources import Corpus
from asrdata.data.table import Origin, Table
from asrdata.data.utterance import ASSUMED_SAMPLE_RATE, Utterance
from asrdata.errors import AsrDataError, Notice, counted
from asrdata.sampling.epoch import Integers, RowNumbers
from asrdata.sampling.filters import apply_filters
from asrdata.sampling.forms import make_pool
from asrdata.sampling.parts import Part, list_parts
from asrdata.sampling.pool import Mask, Pool
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.streams import Datasets


@dataclass(frozen=True)
class Supply:
    table: Table
    options: ReadOptions
    pool: Pool
    kept: Mask  # for each row of the pool, whether it passes the filters
    counts: RowCounts
    warnings: tuple[Notice, ...]  # about the rows that reading or a filter left out
    removed: tuple[int, ...] = ()  # rows of the table that are left out on request
    part: Part | None = None  # if this is the supply of one sub-config of a `multi_config`

    @property
    def corpus(self) -> Corpus:
        """The sources that the sampler reads."""
        return self.part.corpus if self.part else self.table.corpus

    @property
    def datasets(self) -> Datasets:
        first = self.part.first_dataset if self.part else 0
        return Datasets.of(self.table, self.corpus, first)

    def narrow(self, part: Part) -> "Supply":
        """Give the supply of one part. Its rows keep their numbers."""
        kept = self.kept & _find_rows_of_part(self.pool, part)
        if not kept.any():
            sources = ", ".join(part.corpus.names)
            raise AsrDataError(f"No row of {sources} passes the filters of its sub-config.")
        return replace(self, options=part.corpus.options, kept=kept, part=part)

    def find_origins(self, rows: RowNumbers) -> list[Origin]:
        """Say where rows came from.

        The id of a further form has a suffix: `_alt1` for a text, and Lhotse's `_sp0.9` for a speed
        and `-2` for a window.
        """
        origins = self.table.find_origins(self.pool.table_rows_of(rows))
        suffixes = self._make_suffixes(rows, self.pool.speeds_of(rows).tolist())
        return [
            replace(origin, id=origin.id + suffix) if suffix else origin
            for origin, suffix in zip(origins, suffixes, strict=True)
        ]

    def fetch_utterances(self, rows: RowNumbers) -> list[Utterance]:
        """Fetch rows with the text and the span that are sampled, but at their own speed."""
        pool = self.pool
        utterances = self.table.fetch_utterances(pool.table_rows_of(rows))
        if pool.texts:
            utterances = list(map(replace_text, utterances, self._number_texts(rows).tolist()))
        if pool.starts is not None:
            speeds = pool.speeds_of(rows)
            starts, seconds = pool.starts[rows] * speeds, pool.seconds[rows] * speeds
            utterances = list(map(crop_utterance, utterances, starts.tolist(), seconds.tolist()))
        return list(map(add_id_suffix, utterances, self._make_suffixes(rows, [1.0] * len(rows))))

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

    def _number_texts(self, rows: RowNumbers) -> Integers:
        if not self.pool.texts:
            return np.zeros(len(rows), np.int64)
        places = self.pool.alt_texts_of(rows)
        numbers = self.pool.texts.number_copies(places + self.pool.table_size)
        return np.where(places < 0, 0, numbers)

    def _make_suffixes(self, rows: RowNumbers, speeds: Sequence[float]) -> Iterator[str]:
        windows = self.pool.windows
        window_numbers = windows.number_copies(rows) if windows else np.zeros(len(rows), np.int64)
        forms = zip(self._number_texts(rows).tolist(), speeds, window_numbers.tolist(), strict=True)
        for text, speed, window in forms:
            suffix = f"_alt{text}" if text else ""
            suffix += f"_sp{speed}" if speed != 1 else ""
            yield suffix + (f"-{window}" if window else "")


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
    parts = list_parts(table, config, options)
    pool, is_padded = make_pool(table, parts, options.sample_rate or ASSUMED_SAMPLE_RATE)
    ledger = table.copy_ledger()
    kept = np.zeros(len(pool), bool)
    for part in parts:
        own = _find_rows_of_part(pool, part)
        for name, is_filtered in apply_filters(table, pool, part, own, is_padded):
            # The ledger counts the table's rows, and not their further forms.
            lost = (is_filtered & own)[: len(table)]
            ledger.add_unlisted(name, int(lost.sum()), float(table.seconds[lost].sum()))
            own &= ~is_filtered
        kept |= own
    if removed:
        kept &= ~pool.spread(np.isin(np.arange(len(table)), removed))
    originals = kept[: len(table)]
    counts = ledger.close(
        int(np.count_nonzero(originals)), float(table.seconds.sum(where=originals))
    )
    return Supply(table, options, pool, kept, counts, tuple(ledger.warnings()), tuple(removed))


def _find_rows_of_part(pool: Pool, part: Part) -> Mask:
    is_own = np.zeros(pool.table_size, bool)
    is_own[part.rows] = True
    is_own = pool.spread(is_own)
    if len(pool.speeds) > 1 and not part.config.perturb_speed:  # Another part has asked for them.
        is_own &= pool.speeds_of(np.arange(len(pool), dtype=np.int32)) == 1
    return is_own
