"""Reading a corpus so that only the rows that the screening doubts become utterances."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from asrdata.data.formats.interface import Records
from asrdata.data.ids import IdRegistry
from asrdata.data.ledger import Ledger
from asrdata.data.reading import (
    Block,
    LengthFilter,
    OnRename,
    drop_skipped_rows,
    parse_records,
    parse_row,
)
from asrdata.data.sources import Corpus
from asrdata.data.utterance import Source, Utterance
from asrdata.diagnostics.check.screening import Screen, SoundRows
from asrdata.runtime.progress import Advance

ReadRecords = Callable[[Source, Ledger], Iterator[Records]]


@dataclass
class ScreenedReader:
    """Does what `stream_utterances` and `filter_by_length` do, and holds back the sound rows."""

    corpus: Corpus
    ledger: Ledger
    screen: Screen
    length_filter: LengthFilter
    on_rename: OnRename
    on_block: Callable[[Block], object]  # gets the doubted rows, before the length filters
    # This gets sound rows, with the place of each among all the rows that pass the filters.
    on_sound_rows: Callable[[SoundRows, NDArray[np.int64]], None]
    _ids: IdRegistry = field(default_factory=IdRegistry, init=False)
    _kept_rows: int = field(default=0, init=False)

    def read_doubted_rows(self, read_records: ReadRecords, advance: Advance) -> Iterator[Utterance]:
        """Yield, in source order, the rows that have to be checked one by one."""
        for source in self.corpus:
            for records in read_records(source, self.ledger):
                yield from self._read_block(records, source)
                advance(len(records))

    def _read_block(self, records: Records, source: Source) -> Block:
        sound = self.screen.find_sound_rows(records, source)
        is_doubted = np.ones(len(records), bool)
        if sound:
            is_doubted[sound.positions] = False
            self.ledger.rows += len(sound.positions)
        positions = np.flatnonzero(is_doubted).tolist()
        position_of = {id(records[position][1]): position for position in positions}
        doubted = [records[position] for position in positions]
        parsed = parse_records(doubted, source, self.ledger, fill_durations=False)
        by_position = {position_of[id(utterance.row)]: utterance for utterance in parsed}

        for position, name in self._claim_ids(by_position, sound):
            line, row = records[position]
            self.on_rename(by_position.get(position) or parse_row(row, source, line))
            if position in by_position:
                by_position[position] = replace(by_position[position], id=name)

        block = drop_skipped_rows(list(by_position.values()), self.ledger)
        self.on_block(block)
        kept = self.length_filter.apply(block, self.ledger)
        if sound:
            kept_positions = [position_of[id(utterance.row)] for utterance in kept]
            doubted_before = np.searchsorted(kept_positions, sound.positions)
            sound_before = np.arange(len(sound.positions))
            self.on_sound_rows(sound, self._kept_rows + sound_before + doubted_before)
            self._kept_rows += len(sound.positions)
        self._kept_rows += len(kept)
        return kept

    def _claim_ids(
        self, doubted: dict[int, Utterance], sound: SoundRows | None
    ) -> list[tuple[int, str]]:
        """Claim the ids of a block in source order, and list each position that gets a new one."""
        positions = sound.positions.tolist() if sound else []
        wanted = sound.ids if sound else []
        if doubted:
            id_by_position = dict(zip(positions, wanted, strict=True))
            id_by_position |= {position: each.id for position, each in doubted.items()}
            positions = sorted(id_by_position)
            wanted = [id_by_position[position] for position in positions]
        given = self._ids.claim(wanted)
        if given is wanted:
            return []
        claims = zip(positions, wanted, given, strict=True)
        return [(position, new) for position, old, new in claims if new != old]
