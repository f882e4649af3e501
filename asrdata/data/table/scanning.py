"""Reading a corpus by blocks into columns, on several cores or on a cluster."""

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from asrdata.data.cut_fields import CUT_TYPES
from asrdata.data.formats.interface import Records, record_traits
from asrdata.data.formats.json_lines import decode_lines
from asrdata.data.ids import hash_ids, join_ids, pack_ids
from asrdata.data.ledger import Ledger, Problem
from asrdata.data.reading import (
    Block,
    describe_broken_file,
    drop_skipped_rows,
    parse_records,
    read_records,
)
from asrdata.data.row_fields import is_skipped
from asrdata.data.table.attributes import find_attributes
from asrdata.data.table.careful_rows import collect_columns, get_status
from asrdata.data.table.columns import AltTexts, ColumnBuilder, Columns, RowBlock, ScannedBlock
from asrdata.data.table.contents import Gatherer
from asrdata.data.table.decoders import DecodedRows, decode_block
from asrdata.data.table.labels import Labels
from asrdata.data.table.quirks import BAD_ALT_TEXT_QUIRK, find_quirks
from asrdata.data.table.row_text import (
    encode_records,
    find_line_ends,
    measure_text,
    open_json_lines,
    read_byte_range,
)
from asrdata.data.tokenizers import Tokenizer
from asrdata.data.transcripts import Transcript, read_transcript
from asrdata.data.utterance import Source
from asrdata.runtime import progress
from asrdata.runtime.parallel import (
    Cluster,
    Jobs,
    map_tasks,
    read_ahead,
    start_processes,
    worker_count,
)
from asrdata.runtime.textfiles import CHUNK_BYTES, BrokenFile, split_into_lines

TASK_BYTES = 16 * CHUNK_BYTES
# Starting a process takes as long as reading a third of this, so with less it would not pay.
BYTES_PER_PROCESS = 96 << 20
_MAX_PROCESSES = 16  # about as many as the one that joins their blocks can keep up with
_PACKING_RATIO = 8  # Roughly how much longer a byte of a .gz file takes.


@dataclass(frozen=True)
class _Part:
    """A source, or a range of the bytes of a plain one."""

    source_number: int
    source: Source
    start: int = 0
    stop: int | None = None
    cost: int = 0  # as many bytes of plain text take as long to read


class _ProblemList(Ledger):
    """Collects every problem of one block, for the ledger of the whole table."""

    def __init__(self) -> None:
        super().__init__(skip_bad=True)
        self._problems: list[Problem] = []

    def add(self, problem: Problem) -> None:
        self._problems.append(dataclasses.replace(problem, row=None))

    def move_into(self, block: ScannedBlock) -> ScannedBlock:
        block.rows_read, self.rows = self.rows, 0
        block.problems, self._problems = self._problems, []
        block.traits = [trait for _, trait in self.traits]
        block.paths = list(self.sources)
        return block


@dataclass(frozen=True)
class Scanner:
    """Turns sources into blocks of columns."""

    tokenizer: Tokenizer
    lists_characters: bool = False
    group_by: str | None = None
    gatherer: Gatherer | None = None  # sums what a description needs
    on_lines: Callable[[bytes], None] | None = None  # gets each block of JSON lines as it is read

    def scan_corpus(self, sources: Sequence[Source], sizes: Sequence[int], jobs: Jobs) -> Columns:
        """Read these sources, whose files have these sizes in bytes."""
        builder = ColumnBuilder([source.path for source in sources], self.group_by)
        if self.tokenizer.identity is None:  # The caller's own code runs in no other process.
            jobs = 1
        blocks = self._scan_sources(sources, sizes, jobs)
        with progress.task("Reading lengths") as advance, contextlib.closing(blocks):
            for block in blocks:
                builder.add(block)
                advance(block.rows_read)
        return builder.finish()

    def scan_source(self, number: int, source: Source) -> Iterator[ScannedBlock]:
        """Read one source from its start, on this thread."""
        return self._scan_part(_Part(number, source))

    def make_columns(self, decoded: DecodedRows) -> RowBlock:
        """Count the tokens of some rows, and pack the rest of what they state."""
        count = len(decoded.texts)
        if decoded.transcripts is None:
            pieces = self.tokenizer.split(decoded.texts) if count else ()
        else:
            pieces = self.tokenizer.split_transcripts(decoded.transcripts)
        rows = RowBlock(
            seconds=decoded.seconds,
            tokens=np.fromiter(map(len, pieces), np.int32, count),
            ids=pack_ids(decoded.ids),
            id_hashes=hash_ids(decoded.ids),
            scores=decoded.scores,
            nemo_quirks=decoded.nemo_quirks,
        )
        if decoded.statuses is not None:
            rows.statuses = Labels.collect(decoded.statuses)
        if decoded.groups is not None:
            rows.groups = Labels.collect(decoded.groups)
            rows.alt_groups = Labels.collect(decoded.alt_groups or [])
        if decoded.alt_texts:
            rows.alt_texts = self._measure_alt_texts(decoded.alt_texts)
            rules = self.tokenizer.rules
            if rules and any(rules.find_fault(text) for _, text in decoded.alt_texts):
                rows.nemo_quirks |= {BAD_ALT_TEXT_QUIRK}
        if decoded.spans is not None:
            supervised = np.fromiter(map(sum, decoded.spans), np.float64, count)
            counts = np.fromiter(map(len, decoded.spans), np.int32, count)
            if (counts != 1).any() or (supervised != decoded.seconds).any():
                rows.supervised_seconds, rows.supervisions = supervised, counts
        if decoded.shards is not None:
            rows.shards = np.array(decoded.shards, np.int32)
        if self.lists_characters:
            rows.characters = _list_characters("".join(decoded.texts))
        if self.gatherer and decoded.attributes:
            rows.contents = self.gatherer.gather(
                decoded.texts, decoded.attributes, rows.seconds, rows.tokens
            )
        return rows

    def _measure_alt_texts(self, alt_texts: list[tuple[int, Transcript]]) -> AltTexts:
        transcripts = [transcript for _, transcript in alt_texts]
        pieces = self.tokenizer.split_transcripts(transcripts)
        return AltTexts(
            rows=np.array([index for index, _ in alt_texts], np.int64),
            tokens=np.fromiter(map(len, pieces), np.int32, len(transcripts)),
            statuses=Labels.collect([get_status(transcript.fields) for transcript in transcripts]),
        )

    def _scan_sources(
        self, sources: Sequence[Source], sizes: Sequence[int], jobs: Jobs
    ) -> Generator[ScannedBlock, None, None]:
        tasks = list(_divide_into_tasks(sources, sizes))
        with contextlib.ExitStack() as stack:
            workers = jobs if isinstance(jobs, Cluster) and len(tasks) > 1 else None
            cores = worker_count(None if isinstance(jobs, Cluster) else jobs)
            count = min(cores, _count_useful_processes(tasks), _MAX_PROCESSES)
            if not workers and count > 1:
                workers = stack.enter_context(start_processes(count))
            if workers:
                for blocks in map_tasks(self._scan_task, tasks, workers):
                    yield from blocks
            else:
                for number, source in enumerate(sources):
                    yield from self._scan_part(_Part(number, source), has_spare_core=cores > 1)

    def _scan_task(self, parts: list[_Part]) -> list[ScannedBlock]:
        return [block for part in parts for block in self._scan_part(part)]

    def _scan_part(self, part: _Part, has_spare_core: bool = False) -> Iterator[ScannedBlock]:
        source, number = part.source, part.source_number
        with contextlib.ExitStack() as stack:
            is_in_file = True  # Only such a source is ever divided.
            texts = read_byte_range(source, part.start, part.stop)
            if not part.start:
                whole = stack.enter_context(open_json_lines(source))
                if whole is None:
                    yield from self._scan_records(source, number)
                    return
                yield ScannedBlock(number, traits=whole.traits)
                if whole.file_offset is None:
                    is_in_file, texts = False, split_into_lines(whole.chunks)
                    if has_spare_core:  # Unpacking releases the GIL.
                        texts = stack.enter_context(contextlib.closing(read_ahead(texts)))
            try:
                for text in texts:
                    yield self._scan_lines(text, source, number, is_in_file)
            except BrokenFile as error:
                error.line = 1
                problem = describe_broken_file(error, source)
                yield ScannedBlock(number, problems=[problem], has_own_line_numbers=True)

    def _scan_lines(
        self, text: bytes, source: Source, number: int, is_in_file: bool
    ) -> ScannedBlock:
        if self.on_lines:
            self.on_lines(text)
        line_ends = find_line_ends(text)
        block = ScannedBlock(number, measure_text(text, line_ends, is_in_file=is_in_file))
        decoded = None
        if not self.tokenizer.rules:  # The quick path reads no language and no prompt.
            decoded = decode_block(
                text, line_ends, source, self.group_by, reads_attributes=bool(self.gatherer)
            )
        if decoded:
            block.rows, block.rows_read = self.make_columns(decoded), len(line_ends)
            return block
        ledger = _ProblemList()
        records = decode_lines(1, text, record_traits(source, ledger))
        block.rows, utterances = self._read_carefully(records, source, ledger)
        block.rows.positions = np.array([u.line - 1 for u in utterances], np.int64)
        block.has_own_line_numbers = True
        return ledger.move_into(block)

    def _scan_records(self, source: Source, number: int) -> Iterator[ScannedBlock]:
        ledger = _ProblemList()
        for records in filter(None, read_records(source, ledger)):
            text = encode_records(records)
            shape = measure_text(text, find_line_ends(text), is_in_file=False)
            rows, utterances = self._read_carefully(records, source, ledger)
            position_of = {id(row): position for position, (_, row) in enumerate(records)}
            rows.positions = np.array([position_of[id(u.row)] for u in utterances], np.int64)
            rows.lines = np.array([u.line for u in utterances], np.int64)
            yield ledger.move_into(ScannedBlock(number, shape, rows))
        yield ledger.move_into(ScannedBlock(number))

    def _read_carefully(
        self, records: Records, source: Source, ledger: Ledger
    ) -> tuple[RowBlock, Block]:
        """Take the careful path, row by row. Returns the usable rows both ways."""
        claiming = parse_records(records, source, ledger)
        used = drop_skipped_rows(claiming, ledger)
        if self.tokenizer.rules:
            used = self._drop_untokenizable_rows(used, ledger)
        decoded = collect_columns(used, source, self.group_by)
        if self.tokenizer.rules:
            decoded.transcripts = list(map(read_transcript, used))
        if self.gatherer:
            decoded.attributes = find_attributes(used, source)
        rows = self.make_columns(decoded)
        rows.nemo_quirks |= find_quirks(claiming, source)
        rows.reads_other_files = any(_may_read_other_file(row) for _, row in records)
        if len(used) < len(claiming):
            claimed = join_ids([utterance.id for utterance in claiming])
            rows.claimed_ids, rows.id_hashes = pack_ids(claimed), hash_ids(claimed)
            used_objects = set(map(id, used))
            rows.is_used = np.array([id(utterance) in used_objects for utterance in claiming])
        return rows, used

    def _drop_untokenizable_rows(self, block: Block, ledger: Ledger) -> Block:
        """Move the rows that lack a language, or a field of the prompt, to the ledger."""
        usable = []
        for utterance in block:
            if fault := self.tokenizer.find_fault(utterance, with_alt_texts=False):
                ledger.add(utterance.problem(fault.kind, fault.message))
            else:
                usable.append(utterance)
        return usable


def _divide_into_tasks(sources: Sequence[Source], sizes: Sequence[int]) -> Iterator[list[_Part]]:
    """Split large plain files, and gather small files, into tasks of about TASK_BYTES."""
    task: list[_Part] = []
    task_cost = 0
    for number, (source, size) in enumerate(zip(sources, sizes, strict=True)):
        for part in _divide_source(number, source, size):
            task.append(part)
            task_cost += part.cost
            if task_cost >= TASK_BYTES:
                yield task
                task, task_cost = [], 0
    if task:
        yield task


def _divide_source(number: int, source: Source, size: int) -> Iterator[_Part]:
    if size <= TASK_BYTES or not _can_seek_in(source):
        ratio = _PACKING_RATIO if source.path.endswith(".gz") else 1
        yield _Part(number, source, cost=size * ratio)
        return
    starts = range(0, size, TASK_BYTES)
    for start, stop in zip(starts, [*starts[1:], None], strict=True):
        yield _Part(number, source, start, stop, cost=(stop or size) - start)


def _count_useful_processes(tasks: Sequence[list[_Part]]) -> int:
    """Count the processes that would each save more time than it takes to start one."""
    costs = [sum(part.cost for part in task) for task in tasks]
    # The longest task keeps one process busy, and only the rest can be shared among others.
    others = (sum(costs) - max(costs, default=0)) // BYTES_PER_PROCESS
    return min(len(tasks), sum(costs) // BYTES_PER_PROCESS, 1 + others)


def _can_seek_in(source: Source) -> bool:
    with open_json_lines(source) as text:
        return text is not None and text.file_offset is not None


def _may_read_other_file(row: object) -> bool:
    """Whether the row's text may come from a file of its own, or its duration from its audio."""
    if type(row) is not dict:
        return False
    if "text_filepath" in row:
        return True
    is_cut = row.get("type") in CUT_TYPES and "audio_filepath" not in row
    try:
        return not (is_cut or is_skipped(row)) and not float(row.get("duration") or 0)
    except (TypeError, ValueError, OverflowError):
        return False  # It is a bad row whatever other files hold.


def _list_characters(text: str) -> str:
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    return "".join(map(chr, np.flatnonzero(np.bincount(codes)).tolist()))
