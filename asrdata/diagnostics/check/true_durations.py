"""Holding a row's duration against its file, where a config's loader depends on the difference."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from asrdata.audio.headers import read_info
from asrdata.data.audio_paths import find_audio_files
from asrdata.data.clips import OVERRUN_SECONDS, Clip
from asrdata.data.ledger import Ledger
from asrdata.data.reading import Block, LengthFilter
from asrdata.data.row_fields import get_stated_rate
from asrdata.data.sources import Corpus
from asrdata.data.utterance import Utterance
from asrdata.diagnostics.check.nemo_rules import NOTICEABLE_SECONDS, Loader
from asrdata.errors import Notice, RowError, counted

MISSTATED_DURATIONS = "misstated_durations"


def takes_whole_file(loader: Loader | None, utterance: Utterance) -> bool:
    """Tell whether a loader measures the row's file, and ignores the duration that it states."""
    if loader is None or loader.name != "lhotse":
        return False
    return _names_whole_file(utterance) and get_stated_rate(utterance.row) is None


def extend_to_whole_file(clip: Clip) -> Clip:
    """Give the clip that such a loader makes of a row, with a note if the row states less."""
    if clip.file_seconds - clip.duration <= NOTICEABLE_SECONDS:
        return clip
    message = (
        f"the row states {clip.duration:g} s, but its file has {clip.file_seconds:g} s, all of "
        "which NeMo's Lhotse loader uses"
    )
    note = clip.utterance.problem("duration_mismatch", message)
    return replace(clip, duration=clip.file_seconds, notes=(*clip.notes, note))


def filter_by_true_length(
    blocks: Iterable[Block], corpus: Corpus, ledger: Ledger, loader: Loader
) -> Iterator[Utterance]:
    """Do as `filter_by_length` does, but keep a row that only its wrong duration would remove."""
    length_filter = LengthFilter(corpus.options)
    for block in blocks:
        spared = {id(utterance) for utterance in block if _is_filtered_wrongly(utterance, loader)}
        others = [utterance for utterance in block if id(utterance) not in spared]
        kept = spared.union(map(id, length_filter.apply(others, ledger)))
        yield from (utterance for utterance in block if id(utterance) in kept)


def is_beyond_limits(utterance: Utterance) -> bool:
    """Tell whether the duration that a row states is one that the filters remove."""
    return any(utterance.source.options.duration_filters(utterance.duration).values())


def is_far_off(loader: Loader | None, utterance: Utterance, seconds: float) -> bool:
    """Tell whether a loader samples a row of so many seconds by a far other length than stated."""
    is_off = abs(seconds - utterance.duration) > OVERRUN_SECONDS
    return is_off and takes_whole_file(loader, utterance)


def warn_of_misstated_durations(rows: int) -> Notice:
    return Notice(
        MISSTATED_DURATIONS,
        f"The audio of {counted(rows, 'row')} is over {OVERRUN_SECONDS:g} s off the stated "
        "duration. NeMo's Lhotse loader filters and samples by the audio, so its batches are not "
        "those of the manifest. `asrdata check --fix` writes the true durations.",
    )


def _names_whole_file(utterance: Utterance) -> bool:
    source = utterance.source
    is_plain_row = source.format.is_json_manifest and source.shards is None
    return is_plain_row and not utterance.is_cut and utterance.offset is None


def _is_filtered_wrongly(utterance: Utterance, loader: Loader) -> bool:
    if not (is_beyond_limits(utterance) and _names_whole_file(utterance)):
        return False
    stated = utterance.duration
    try:
        seconds = read_info(find_audio_files(utterance)[0]).seconds
    except RowError:  # The row is left out in any case.
        return False
    if not takes_whole_file(loader, utterance):  # The row may then be meant to stop early.
        seconds = min(seconds, stated)
    is_wrong = abs(seconds - stated) > NOTICEABLE_SECONDS
    return is_wrong and not is_beyond_limits(replace(utterance, duration=seconds))
