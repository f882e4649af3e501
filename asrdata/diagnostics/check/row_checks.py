"""The checks that need only one row and its audio."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from asrdata.audio.samples import Samples, to_samples
from asrdata.config.features import FeaturizerConfig
from asrdata.config.fields import check_choice
from asrdata.data import lhotse_objects
from asrdata.data.archived_features import (
    check_stored_features,
    find_archived_features,
    read_stored_features,
)
from asrdata.data.audio_paths import relocate_cut
from asrdata.data.clips import Clip, check_channel, describe_wrong_scale
from asrdata.data.cut_fields import find_stored_parts
from asrdata.data.ledger import excerpt
from asrdata.data.passes import Task
from asrdata.data.paths import resolve_path
from asrdata.data.row_fields import get_stated_rate
from asrdata.data.utterance import Utterance
from asrdata.diagnostics.check.alignment import Loss, count_frames_needed, find_frame_counter
from asrdata.diagnostics.check.nemo_rules import NOTICEABLE_SECONDS, Finding, check_nemo_rules
from asrdata.diagnostics.check.repeats import Signature
from asrdata.errors import RowError

AudioMode = Literal["none", "headers", "decode"]

_SILENT_PEAK = 1e-3  # -60 dBFS


@dataclass(frozen=True, kw_only=True)
class CheckSettings:
    """How much of the audio to open, and the model that the rows must suit."""

    audio: AudioMode = "headers"
    featurizer: FeaturizerConfig = field(default_factory=FeaturizerConfig)
    labels: frozenset[str] | None = None
    subsampling: str | int | None = None
    loss: Loss = "ctc"

    def __post_init__(self) -> None:
        check_choice("audio", self.audio, get_args(AudioMode))
        check_choice("loss", self.loss, get_args(Loss))
        if self.subsampling is not None:
            find_frame_counter(self.subsampling)


def collect_characters(labels: Iterable[str] | None) -> frozenset[str] | None:
    """Collect the characters of a model's labels, which may be one string or several."""
    return None if labels is None else frozenset("".join(labels))


@dataclass
class CheckTask(Task):
    """Utterances with their tokens, so that a worker needs no tokenizer."""

    tokens: Sequence[Sequence[object]]


@dataclass(frozen=True, slots=True)
class CheckedRow:
    """A row after the checks that need no other row."""

    signature: Signature
    clip: Clip | None  # None if the audio was not opened, or could not be
    seconds: float
    tokens: int
    findings: list[Finding]

    @property
    def utterance(self) -> Utterance:
        return self.signature.utterance


def check_task(task: CheckTask, settings: CheckSettings) -> list[CheckedRow]:
    """Check each row of a task by itself. This runs on a worker."""
    rows = zip(task.utterances, task.tokens, strict=True)
    return [_check_row(task, utterance, tokens, settings) for utterance, tokens in rows]


def _check_row(
    task: Task, utterance: Utterance, tokens: Sequence[object], settings: CheckSettings
) -> CheckedRow:
    findings: list[Finding] = []
    clip = digest = None
    # Bad audio is one finding among others: the row stays, for the checks of its text and fields.
    try:
        if settings.audio == "none":
            _check_paths(utterance)
        else:
            clip = task.inspect(utterance)
            findings += _check_headers(clip)
            if settings.audio == "decode" and (clip.files or lhotse_objects.has_audio(clip.cut)):
                digest = _check_samples(clip, task.decode(clip), findings)
            if utterance.source.format.has_archived_features:
                _check_stored_features(clip, settings.audio)
    except RowError as error:
        findings.append((error.kind, error.message))
    seconds = clip.duration if clip else utterance.duration
    findings += _check_text(utterance.text, settings.labels)
    if seconds:
        findings += _check_length(seconds, tokens, settings)
    findings += check_nemo_rules(utterance, clip)
    return CheckedRow(
        _make_signature(utterance, clip, digest), clip, seconds, len(tokens), findings
    )


def _check_paths(utterance: Utterance) -> None:
    """Raise if a row's paths are unusable, as a command is, without opening them."""
    if utterance.is_cut:
        relocate_cut(utterance)
    elif utterance.source.shards is None:
        resolve_path(utterance.audio[0], utterance.source)


def _check_stored_features(clip: Clip, audio: AudioMode) -> None:
    """Raise if the features that a data directory's feats.scp names cannot be read."""
    archived = find_archived_features(clip.utterance, clip.cut)
    if archived and audio == "decode":
        read_stored_features(*archived, clip.utterance.source)
    elif archived:
        check_stored_features(*archived, clip.utterance.source)


def _make_signature(utterance: Utterance, clip: Clip | None, digest: bytes | None) -> Signature:
    if clip is None:
        try:
            paths = tuple(resolve_path(path, utterance.source) for path in utterance.audio)
        except RowError:
            paths = ()
        return Signature(utterance, paths)
    if clip.files:
        channels = () if clip.has_all_channels else tuple(clip.channels)
        return Signature(utterance, tuple(map(str, clip.files)), channels, digest)
    parts = find_stored_parts(clip.cut)
    files = tuple(part["source"] for part in parts if "channels" in part and "source" in part)
    return Signature(utterance, (), digest=digest, derived_from=files)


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


def stops_early(clip: Clip) -> bool:
    """Say whether a row that states no offset ends well before its file does."""
    return clip.utterance.offset is None and clip.file_seconds - clip.duration > NOTICEABLE_SECONDS


def _check_samples(clip: Clip, samples: Samples, findings: list[Finding]) -> bytes | None:
    """Add to `findings`, and return a digest of the samples, or None if they are silent."""
    peak = float(np.abs(samples).max())
    if peak < _SILENT_PEAK:
        level = f"peaks at {20 * np.log10(peak):.0f} dBFS" if peak else "is all zeros"
        findings.append(("silence", f"the audio {level}"))
        return None
    # Reading the header probes only a few samples, which may have been silent.
    is_noted = any(note.kind == "unscaled_audio" for note in clip.notes)
    if not is_noted and (message := describe_wrong_scale("the audio", peak)):
        findings.append(("unscaled_audio", message))
    return hashlib.sha256(np.ascontiguousarray(samples).data).digest()


def _check_text(text: str | None, labels: frozenset[str] | None) -> Iterator[Finding]:
    if not text or text.isspace():
        yield "empty_text", "the row has no text" if text is None else "the text is empty"
    elif labels is not None and (unknown := set(text) - labels):
        yield (
            "unknown_characters",
            f"{excerpt(''.join(sorted(unknown)))} not in labels: {excerpt(text)}",
        )


def _check_length(
    seconds: float, tokens: Sequence[object], settings: CheckSettings
) -> Iterator[Finding]:
    config = settings.featurizer
    if config.frames(to_samples(seconds, config.sample_rate)) < 2:
        yield "too_short", f"{seconds:g} s is too short for the two frames that normalizing needs"
    elif settings.subsampling is not None:
        count_frames = find_frame_counter(settings.subsampling)
        frames = max(0, count_frames(seconds, config))
        needed = count_frames_needed(tokens, settings.loss)
        if needed > frames:
            yield (
                "unalignable",
                f"{len(tokens)} tokens need {needed} frames for {settings.loss}, "
                f"and subsampling leaves {frames}",
            )
