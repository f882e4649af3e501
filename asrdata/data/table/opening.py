"""From a corpus to its table, out of the cache or by reading the sources."""

import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from typing import BinaryIO, NamedTuple

from asrdata.data.cache import Cache, Entry
from asrdata.data.sources import Corpus
from asrdata.data.table.columns import LAYOUT_VERSION, Columns
from asrdata.data.table.contents import Gatherer
from asrdata.data.table.fetching import FileRows
from asrdata.data.table.scanning import Scanner
from asrdata.data.table.table import Table
from asrdata.data.tokenizers import Tokenizer, load_tokenizer
from asrdata.data.utterance import Source, locate_source
from asrdata.errors import UsageError
from asrdata.runtime.parallel import Jobs
from asrdata.runtime.storage import Fingerprint, make_absolute, take_fingerprint

MIN_CACHED_BYTES = 1 << 20  # Smaller corpora are read in a few milliseconds.
MIN_KERNEL_BYTES = 20 << 20  # Python counts the words of less in the time that Numba takes to load.
_RECENT_SECONDS = 60  # allows for a file server whose clock is behind
_DETAILS = ("nothing", "characters", "words")  # of `Corpus.describes`; each includes the one before

Scan = Callable[[Scanner, Sequence[Source]], Columns]


class _Inputs(NamedTuple):
    """All that a table is made from."""

    files: dict[str, Fingerprint]
    settings: object
    detail: int  # the place in _DETAILS of what is gathered for a description


def read_table(
    corpus: Corpus,
    tokenizer: Tokenizer | None = None,
    jobs: Jobs = None,
    *,
    lists_characters: bool = False,
    random_access: bool = False,
    scan: Scan | None = None,
) -> Table:
    """Read every source once, unless the cache has the table.

    Bad rows go to the table's ledger, and raise an error only if no row is left.
    `lists_characters` fills `Table.characters`. `random_access` is for those who will fetch rows
    again and again: it copies the sources in which one cannot seek. `scan` does the reading,
    if any is needed, for a caller that wants the rows too.
    """
    sources = list(corpus)
    tokenizer = tokenizer or load_tokenizer(corpus.options.tokenizer)
    fingerprints = [_take_fingerprint(locate_source(source)) for source in sources]
    sizes = [fingerprint.size for fingerprint in fingerprints]
    gatherer = None
    if corpus.describes != "nothing":
        uses_kernel = sum(sizes) >= MIN_KERNEL_BYTES
        gatherer = Gatherer(corpus.described_options, corpus.describes == "words", uses_kernel)
    scanner = Scanner(tokenizer, lists_characters, corpus.group_by, gatherer)

    def scan_corpus() -> Columns:
        return scan(scanner, sources) if scan else scanner.scan_corpus(sources, sizes, jobs)

    cache, is_large = corpus.cache, sum(sizes) >= MIN_CACHED_BYTES
    is_self_contained = all(source.format.has_self_contained_rows for source in sources)
    if cache and is_large and is_self_contained and scanner.tokenizer.identity:
        columns = _read_through_cache(cache, lambda: _list_inputs(corpus, scanner), scan_corpus)
    else:
        columns = scan_corpus()

    reader = FileRows(sources, [fingerprint.size_and_time for fingerprint in fingerprints], columns)
    table = Table(corpus, columns, reader)
    if not len(table):
        table.copy_ledger().close(0, 0.0)
    if random_access:
        table.copy_ledger().stop_if_bad()
        is_shared = cache and (is_large or cache.is_chosen)
        reader.copy_text(cache if is_shared else None, fingerprints)
    return table


def _read_through_cache(
    cache: Cache, list_inputs: Callable[[], _Inputs], scan_corpus: Callable[[], Columns]
) -> Columns:
    inputs = list_inputs()
    # A table that was read for a fuller description serves as well.
    for detail in range(inputs.detail, len(_DETAILS)):
        entry = cache.name_entry("table", inputs._replace(detail=detail))
        if columns := _map_file(entry.open()):
            return columns
    entry = cache.name_entry("table", inputs)
    with entry.take_turn():
        if columns := _map_file(entry.open()):
            return columns
        _wait_out_clock_tick(inputs.files.values())
        columns = scan_corpus()
        if _is_repeatable(columns) and list_inputs() == inputs:
            return _store_columns(columns, entry)
        return columns


def _list_inputs(corpus: Corpus, scanner: Scanner) -> _Inputs:
    paths = (path for source in corpus for path in source.format.list_files(source))
    files = {make_absolute(path): _take_fingerprint(path) for path in paths}
    ways_to_read = [
        (
            source.path,
            type(source.format),
            source.options,
            source.tags,
            source.shard,
            source.shards is None,
        )
        for source in corpus
    ]
    counting = scanner.tokenizer.identity, scanner.lists_characters, scanner.group_by
    settings = LAYOUT_VERSION, ways_to_read, counting, corpus.describes_any_duration
    return _Inputs(files, settings, _DETAILS.index(corpus.describes))


def _take_fingerprint(path: str) -> Fingerprint:
    try:
        return take_fingerprint(path)
    except OSError as error:
        raise UsageError(f"Cannot open {path}: {error.strerror}.") from error


def _wait_out_clock_tick(files: Iterable[Fingerprint]) -> None:
    """Wait until a further edit of a file that has just changed would get a later time."""
    recent = [f.changed_ns for f in files if time.time() - f.changed_ns / 1e9 < _RECENT_SECONDS]
    if recent:
        counts_whole_seconds = any(changed % 10**9 == 0 for changed in recent)
        time.sleep(2 if counts_whole_seconds else 0.02)


def _is_repeatable(columns: Columns) -> bool:
    """Whether the same files would give the same columns. A failure to read may pass."""
    summary = columns.summary
    return not summary.reads_other_files and "unreadable_file" not in summary.entries.counts


def _store_columns(columns: Columns, entry: Entry) -> Columns:
    """Keep the columns in the cache if it has room, and then use that copy."""
    try:
        parts = columns.encode()
    except UnicodeEncodeError:  # A file's name is not UTF-8.
        return columns
    return _map_file(entry.write(parts, sum(map(len, parts)))) or columns


def _map_file(file: BinaryIO | None) -> Columns | None:
    if file is None:
        return None
    with file, contextlib.suppress(OSError):  # Some file systems cannot map files.
        return Columns.map_file(file)
    return None
