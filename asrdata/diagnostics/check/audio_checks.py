"""The checks that open what a row points to: its audio, and its stored features."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from msgspec.structs import replace

from asrdata.audio.samples import Samples
from asrdata.data.archived_features import (
    check_stored_features,
    find_archived_features,
    read_stored_features,
)
from asrdata.data.audio_paths import DataInMemory, relocate_cut
from asrdata.data.clip_chunks import is_long, load_audio_chunks
from asrdata.data.clips import Clip, check_channel, describe_wrong_scale
from asrdata.data.cut_features import check_features, load_features
from asrdata.data.cut_fields import has_stored_features, list_plain_cuts
from asrdata.data.passes import Task
from asrdata.data.paths import find_holding_file, is_url, resolve_path
from asrdata.data.problem_kinds import is_error
from asrdata.data.row_fields import get_stated_rate
from asrdata.data.utterance import Row, Utterance
from asrdata.diagnostics.check.cut_rules import is_lhotse_cut
from asrdata.diagnostics.check.nemo_rules import NOTICEABLE_SECONDS, Finding, Loader
from asrdata.diagnostics.check.recordings import check_recordings
from asrdata.diagnostics.check.true_durations import extend_to_whole_file, takes_whole_file
from asrdata.errors import RowError
from asrdata.runtime import storage

AudioMode = Literal["none", "headers", "decode"]

_SILENT_PEAK = 1e-3  # -60 dBFS
_BESIDE_FEATURES = ("recording", "supervisions", "custom")


@dataclass
class Opened:
    """What opening a row's files has shown."""

    findings: list[Finding] = field(default_factory=list)
    clip: Clip | None = None  # None if the audio was not opened, or could not be
    digest: bytes | None = None  # of the samples, if they were decoded and are not silent


def check_audio(
    task: Task, utterance: Utterance, mode: AudioMode, loader: Loader | None = None
) -> Opened:
    """Check a row's audio, as far as `mode` says. The clip has the length that `loader` takes."""
    opened = Opened()
    try:
        if mode == "none":
            _check_paths(utterance)
            return opened
        clip = stated = task.inspect(utterance)
        if takes_whole_file(loader, utterance):
            clip = extend_to_whole_file(clip)
        opened.clip = clip
        if is_lhotse_cut(utterance):
            opened.findings += check_recordings(clip, task.read_header)
        opened.findings += _check_headers(clip)
        if mode == "decode" and (clip.files or _has_audio(utterance.row)):
            # The task keeps these samples for the statistics, which go by the stated span.
            _check_samples(stated, _decode(task, stated), opened)
        if utterance.source.format.has_archived_features:
            _check_archived_features(clip, mode)
    except RowError as error:
        opened.findings.append((error.kind, error.message))
    return opened


def check_cut_files(task: Task, utterance: Utterance, mode: AudioMode) -> Opened:
    """Check the files of a cut as Lhotse's dataset will open them."""
    if mode == "none":
        return check_audio(task, utterance, mode)
    check = _check_features_and_audio if has_stored_features(utterance.row) else check_audio
    opened = check(task, utterance, mode)
    if not any(is_error(kind) or kind == "features_without_audio" for kind, _ in opened.findings):
        opened.findings += _check_relative_paths(utterance)
    return opened


def _check_features_and_audio(task: Task, utterance: Utterance, mode: AudioMode) -> Opened:
    """Judge each by itself. Beside good features, what is wrong with the audio is a warning."""
    opened = Opened()
    if any(part.get("recording") for part in list_plain_cuts(utterance.row)):
        opened = check_audio(task, replace(utterance, row=_drop_features(utterance.row)), mode)
        opened.findings += _compare_sample_rates(utterance.row)
    # Reading features copies the cut, so it gets only what it needs.
    slim = {key: value for key, value in utterance.row.items() if key not in _BESIDE_FEATURES}
    read_features = load_features if mode == "decode" else check_features
    try:
        read_features(replace(utterance, row=slim))
    except RowError as error:
        opened.findings.append((error.kind, error.message))
        return opened
    if any(is_error(kind) for kind, _ in opened.findings):
        opened.clip = None
        opened.findings = [
            ("features_without_audio" if is_error(kind) else kind, message)
            for kind, message in opened.findings
        ]
    return opened


def stops_early(clip: Clip) -> bool:
    """Say whether a row that states no offset ends well before its file does."""
    return clip.utterance.offset is None and clip.file_seconds - clip.duration > NOTICEABLE_SECONDS


def _check_paths(utterance: Utterance) -> None:
    """Raise if a row's paths are unusable, as a command is, without opening them."""
    if utterance.is_cut:
        with contextlib.suppress(DataInMemory):  # Such a cut has no paths.
            relocate_cut(utterance)
    elif utterance.source.shards is None:
        resolve_path(utterance.audio[0], utterance.source)


def _check_headers(clip: Clip) -> Iterator[Finding]:
    if not clip.files:
        return
    utterance, options = clip.utterance, clip.utterance.source.options
    for note in clip.notes:
        yield note.kind, note.message
    if not utterance.is_cut and stops_early(clip):
        yield (
            "span_shorter",
            f"the row has no offset and {clip.duration:g} s of a file of {clip.file_seconds:g} s; "
            "NeMo's Lhotse loader would use the whole file",
        )
    stated = None if utterance.is_cut else get_stated_rate(utterance.row)
    for rate, who in (stated, "the row says"), (options.sample_rate, "it will be resampled to"):
        if rate not in (None, clip.sample_rate):
            yield "rate_mismatch", f"the audio has {clip.sample_rate} Hz, but {who} {rate}"
    if options.channel is None and len(clip.channels) > 1:
        yield "multi_channel", f"the audio has {len(clip.channels)} channels"
    elif isinstance(options.channel, int):
        check_channel(options.channel, len(clip.channels))


def _decode(task: Task, clip: Clip) -> Iterable[Samples]:
    """Decode a long clip in chunks. The task may keep a short one for other work."""
    if is_long(clip):
        return load_audio_chunks(clip, None, clip.utterance.source.options.channel)
    return [task.decode(clip)]


def _check_samples(clip: Clip, chunks: Iterable[Samples], opened: Opened) -> None:
    peak = 0.0
    digest = hashlib.sha256()
    for samples in chunks:
        peak = max(float(samples.max()), -float(samples.min()), peak)
        # With the channels interleaved, the digest does not depend on where chunks end.
        digest.update(np.ascontiguousarray(samples.T).data)
    if peak < _SILENT_PEAK:
        level = f"peaks at {20 * np.log10(peak):.0f} dBFS" if peak else "is all zeros"
        opened.findings.append(("silence", f"the audio {level}"))
        return
    # Reading the header probes only a few samples, which may have been silent.
    is_noted = any(note.kind == "unscaled_audio" for note in clip.notes)
    if not is_noted and (message := describe_wrong_scale("the audio", peak)):
        opened.findings.append(("unscaled_audio", message))
    opened.digest = digest.digest()


def _check_archived_features(clip: Clip, mode: AudioMode) -> None:
    """Raise if the features that a data directory's feats.scp names cannot be read."""
    archived = find_archived_features(clip.utterance, clip.cut)
    if archived and mode == "decode":
        read_stored_features(*archived, clip.utterance.source)
    elif archived:
        check_stored_features(*archived, clip.utterance.source)


def _check_relative_paths(utterance: Utterance) -> Iterator[Finding]:
    """Lhotse looks for a file only from the working directory, and we beside the manifest too."""
    folder = utterance.source.working_folder
    for path in _list_written_paths(utterance.row):
        if path.startswith("/") or is_url(path):
            continue
        if not storage.exists(find_holding_file(os.path.join(folder, path))):
            yield "relative_path", f"Lhotse would not find {path} from the working directory"


def _list_written_paths(cut: Row) -> Iterator[str]:
    for part in list_plain_cuts(cut):
        sources = (part.get("recording") or {}).get("sources", ())
        yield from (source["source"] for source in sources if source["type"] == "file")
        if path := (part.get("features") or {}).get("storage_path"):
            yield path


def _has_audio(cut: Row) -> bool:
    """Tell whether a cut has samples to decode. Padding may stand for features alone."""
    first = next(list_plain_cuts(cut), cut)
    return bool(first.get("recording") or first.get("num_samples"))


def _drop_features(cut: Row) -> Row:
    if "tracks" in cut:
        tracks = [{**track, "cut": _drop_features(track["cut"])} for track in cut["tracks"]]
        return {**cut, "tracks": tracks}
    return {key: value for key, value in cut.items() if key != "features"}


def _compare_sample_rates(cut: Row) -> Iterator[Finding]:
    """Lhotse counts a cut's samples at the rate of its features."""
    for part in list_plain_cuts(cut):
        if part.get("recording") and part.get("features"):
            rates = part["recording"]["sampling_rate"], part["features"]["sampling_rate"]
            if rates[0] != rates[1]:
                yield "bad_value", f"the recording has {rates[0]} Hz, and the features {rates[1]}"
