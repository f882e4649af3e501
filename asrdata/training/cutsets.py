"""Any source as a lazy Lhotse CutSet."""

import functools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lhotse import AudioSource, CutSet
from lhotse.lazy import LazyIteratorChain

from asrdata.audio.headers import read_info
from asrdata.audio.location import open_sound
from asrdata.audio.samples import Samples, read_samples, to_samples
from asrdata.data.columnar.cells import parse_cell_path
from asrdata.data.formats.cuts import make_stated_cut, make_trusted_cut
from asrdata.data.ledger import Ledger
from asrdata.data.lhotse_objects import to_object
from asrdata.data.paths import can_read_url, locate_audio
from asrdata.data.prefetching import prefetch_headers
from asrdata.data.reading import LengthFilter, filter_by_length, stream_utterances
from asrdata.data.sources import Corpus
from asrdata.data.utterance import Utterance
from asrdata.errors import AsrDataWarning, Notice, RowError
from asrdata.runtime.remote.permission import permit


def lazy_cuts(corpus: Corpus, trust_manifest: bool) -> CutSet:
    return CutSet(_Cuts(corpus, trust_manifest))


@dataclass(frozen=True)
class _Cuts:
    corpus: Corpus
    trust_manifest: bool

    def __iter__(self) -> Iterator[Any]:
        ledger = Ledger(skip_bad=self.corpus.options.skip_bad)
        length_filter = LengthFilter(self.corpus.options)
        count, warned = 0, False
        for block in stream_utterances(self.corpus, ledger):
            ledger.stop_if_bad()
            read_header = functools.cache(read_info)
            kept = length_filter.apply(block, ledger)
            for utterance in kept if self.trust_manifest else prefetch_headers(kept):
                try:
                    cut, doubt = (
                        (make_trusted_cut(utterance), None)
                        if self.trust_manifest
                        else make_stated_cut(utterance, read_header)
                    )
                    if doubt and ledger.skip_bad:
                        raise doubt
                    loaded = to_object(cut)
                except RowError as error:
                    ledger.add(utterance.problem(error.kind, error.message))
                    ledger.stop_if_bad()
                    continue
                if doubt and not warned:
                    warned = True
                    _warn(describe_unloadable(utterance, doubt))
                count += 1
                yield read_tars_by_offset(loaded)
        ledger.close(count, 0.0)
        for warning in ledger.warnings():
            _warn(warning)

    def __len__(self) -> int:
        return self._count

    @functools.cached_property
    def _count(self) -> int:
        ledger = Ledger(skip_bad=self.corpus.options.skip_bad)
        if ledger.skip_bad:  # Only the audio can tell which rows are bad.
            return sum(1 for _ in self)
        return sum(
            1 for _ in filter_by_length(stream_utterances(self.corpus, ledger), self.corpus, ledger)
        )

    def __add__(self, other: Any) -> LazyIteratorChain:
        return LazyIteratorChain(self, other)


class _TarMember(AudioSource):  # type: ignore[misc]
    """`shard.tar/member`, read by offset. Lhotse itself scans the whole tar for each load."""

    def load_audio(self, offset: float = 0.0, duration: float | None = None, **_: Any) -> Samples:
        permit(self.source)  # It was allowed in the process that made the cut.
        file = locate_audio(self.source)
        with open_sound(file) as sound:
            rate, length = sound.samplerate, sound.frames
        start = to_samples(offset, rate)
        count = length if duration is None else to_samples(duration, rate)
        return read_samples(file, start, min(count, length - start))


def read_tars_by_offset(cut: Any) -> Any:
    """Make a cut load the members of a tar, cells of Parquet and URLs as we do. Return the cut."""
    sources = getattr(getattr(cut, "recording", None), "sources", [])
    for position, source in enumerate(sources):
        is_file = source.type == "file"
        is_member = is_file and (".tar/" in source.source or parse_cell_path(source.source))
        if is_member or (source.type == "url" and can_read_url(source.source)):
            sources[position] = _TarMember(source.type, source.channels, source.source)
    return cut


def describe_unloadable(utterance: Utterance, cause: RowError) -> Notice:
    message = f"{utterance.error(cause)} Such cuts can be sampled but not loaded."
    return Notice("unloadable_cuts", message)


def _warn(message: str) -> None:
    warnings.warn(message, AsrDataWarning, stacklevel=3)
