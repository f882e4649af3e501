"""A CutSet as a source. One pass copies its cuts to a temporary file, which is then read."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from isal import igzip
from lhotse import CutSet

from asrdata.config.datasets import Dataset
from asrdata.config.reading import ReadOptions
from asrdata.data.cache import Cache
from asrdata.data.formats import load_format
from asrdata.data.sources import Corpus, data_from_arguments, is_hf_dataset, open_corpus
from asrdata.data.table.row_text import TextCopy
from asrdata.data.utterance import Source
from asrdata.errors import UsageError
from asrdata.live.copies import copy_stages
from asrdata.live.encoding import CutEncoder
from asrdata.live.generators import preserve_generators
from asrdata.live.stages import has_foreign_stage, is_endless, list_read_files
from asrdata.runtime import progress
from asrdata.runtime.parallel import split_into_blocks

_BLOCK_CUTS = 256
# A stage that we do not know counts as endless once it has given its cuts this many times over,
# or has given this many.
_MOST_PASSES = 100
_MOST_CUTS = 50_000_000
_FEWEST_CUTS_TO_JUDGE = 10_000


class EndlessCuts(UsageError):
    def __init__(self, evidence: str) -> None:
        super().__init__(
            f"The CutSet has no end: {evidence}. Give the cuts as they are before they repeat, or "
            "a part of them, such as cuts.subset(first=100_000). The batch diagnostics also take "
            "a sampler over endless cuts."
        )


def open_cut_sets(given: Any, options: ReadOptions, cache: Cache | None = None) -> Corpus:
    """Open a CutSet or a `datasets.Dataset`, or a list of those and paths to read in turn."""
    parts = list(given) if isinstance(given, list | tuple) else [given]
    for part in parts:
        _check_part(part)
    sources: list[Source] = []
    read_files: list[str] = []
    for number, part in enumerate(parts):
        if isinstance(part, CutSet):
            name = "CutSet" if len(parts) == 1 else f"CutSet {number}"
            with preserve_generators(part):
                cuts = read_to_the_end(copy_stages(part))
                sources.append(copy_cuts(cuts, CutEncoder(part), options, name))
            read_files += list_read_files(part)
        elif is_hf_dataset(part):
            from asrdata.live.hf_datasets import copy_dataset, list_dataset_files

            name = "Dataset" if len(parts) == 1 else f"Dataset {number}"
            sources.append(copy_dataset(part, options, cache, name))
            read_files += list_dataset_files(part)
        elif isinstance(data := data_from_arguments(part), Dataset):
            corpus = open_corpus(data, options, cache)
            sources += corpus
            read_files += corpus.input_paths()
        else:
            raise UsageError(f"{part} is a blend, which cannot be read together with a CutSet.")
    return make_corpus(sources, read_files)


def copy_cuts(cuts: Iterable[Any], encoder: CutEncoder, options: ReadOptions, name: str) -> Source:
    """Copy cuts to a temporary file, which lasts as long as the source that is returned."""

    def encode_blocks() -> Iterator[bytes]:
        with progress.task("Reading cuts") as advance:
            for block in split_into_blocks(map(encoder.encode, cuts), _BLOCK_CUTS):
                yield igzip.compress(b"\n".join(block) + b"\n", compresslevel=1)
                advance(len(block))

    return Source(
        name,
        options,
        load_format("cuts"),
        folder=os.path.abspath(options.file_root or os.curdir),  # Lhotse's paths start there.
        copy=TextCopy.write_temporary(encode_blocks()),
    )


def make_corpus(sources: Sequence[Source], read_files: Iterable[str]) -> Corpus:
    """Join sources into a corpus that has no cache. `read_files` are protected from outputs."""
    data = Dataset(patterns=(), listed_in=tuple(read_files))
    return Corpus(data, (tuple(sources),), sources[0].options)


def read_to_the_end(cuts: Any) -> Iterator[Any]:
    """Iterate a CutSet, and raise `EndlessCuts` if it proves to have no end."""
    if is_endless(cuts):
        raise EndlessCuts("it has a repeat() or an infinite_mux()")
    return _watch_for_repeats(cuts) if has_foreign_stage(cuts) else iter(cuts)


def join_text(cut: Any) -> str:
    """Join the texts of a cut's supervisions, in order of time."""
    spans = sorted(cut.supervisions, key=lambda span: span.start)
    return " ".join([span.text for span in spans if span.text is not None])


def _watch_for_repeats(cuts: Any) -> Iterator[Any]:
    seen: set[int] = set()
    for count, cut in enumerate(cuts, 1):
        yield cut
        # Whatever repeats cuts often gives them new ids, but leaves their supervisions alone.
        name = cut.supervisions[0].id if cut.supervisions else cut.id
        if len(seen) * _MOST_PASSES < _MOST_CUTS:
            seen.add(hash((name, cut.start, cut.duration)))
        if count > max(_FEWEST_CUTS_TO_JUDGE, _MOST_PASSES * len(seen)):
            raise EndlessCuts(f"it still goes on after {count:,} cuts")


def _check_part(part: Any) -> None:
    if isinstance(part, CutSet | str | os.PathLike) or is_hf_dataset(part):
        return
    if hasattr(part, "sampler") or hasattr(part, "set_epoch"):
        advice = "Only padding, pessimistic, tune, oom and report take a sampler or a loader."
    else:
        advice = "Make one with CutSet.from_cuts or CutSet.from_manifests."
    raise UsageError(f"A source is a path or a CutSet, and not a {type(part).__name__}. {advice}")
