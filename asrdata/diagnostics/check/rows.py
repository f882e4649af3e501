"""The checks that need only one row and its audio."""

import contextlib
import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from asrdata.audio.headers import read_info
from asrdata.audio.samples import to_samples
from asrdata.config.features import FeaturizerConfig
from asrdata.config.fields import check_choice
from asrdata.data import lhotse_objects
from asrdata.data.audio_paths import relocated_cut
from asrdata.data.clips import (
    Clip,
    ReadInfo,
    check_channel,
    describe_wrong_scale,
    inspect,
    load_audio,
)
from asrdata.data.formats.cuts import stored_parts
from asrdata.data.formats.kaldi_features import archived_features, check_stored, read_stored
from asrdata.data.formats.nemo import stated_rate
from asrdata.data.ledger import excerpt
from asrdata.data.paths import resolve
from asrdata.data.utterance import Utterance
from asrdata.diagnostics.check.alignment import LOSSES, encoder_frames, frames_needed
from asrdata.diagnostics.check.nemo_rules import NOTICEABLE_SECONDS, Finding, nemo_findings
from asrdata.diagnostics.check.repeats import Heard
from asrdata.errors import RowError

AUDIO_MODES = ("none", "headers", "decode")
_SILENT_PEAK = 1e-3  # -60 dBFS


@dataclass(frozen=True, kw_only=True)
class CheckSettings:
    audio: str = "headers"
    featurizer: FeaturizerConfig = field(default_factory=FeaturizerConfig)
    labels: frozenset[str] | None = None
    subsampling: str | int | None = None
    loss: str = "ctc"

    def __post_init__(self) -> None:
        check_choice("audio", self.audio, AUDIO_MODES)
        check_choice("loss", self.loss, LOSSES)
        if self.subsampling is not None:
            encoder_frames(self.subsampling)


@dataclass(frozen=True, slots=True)
class Examined:
    heard: Heard
    clip: Clip | None  # None if the audio was not opened, or could not be
    seconds: float
    tokens: int
    findings: list[Finding]


def examine(
    shard: list[tuple[Utterance, Sequence[Any]]], settings: CheckSettings
) -> list[Examined]:
    """Each utterance comes with its tokens, so that a worker needs no tokenizer."""
    info_of = functools.cache(read_info)
    return [_examine(utterance, tokens, settings, info_of) for utterance, tokens in shard]


def _examine(
    utterance: Utterance, tokens: Sequence[Any], settings: CheckSettings, info_of: ReadInfo
) -> Examined:
    findings: list[Finding] = []
    clip = digest = None
    try:
        if settings.audio != "none":
            clip = inspect(utterance, info_of)
            findings += _header_findings(clip)
            if settings.audio == "decode" and (clip.files or lhotse_objects.has_audio(clip.cut)):
                digest = _listen(clip, findings)
            if utterance.source.format == "kaldi":
                _check_features(clip, settings.audio)
        elif utterance.is_cut:
            relocated_cut(utterance)
        elif utterance.source.shards is None:
            resolve(utterance.audio[0], utterance.source)  # It refuses a command.
    except RowError as error:
        findings.append((error.kind, error.message))
    seconds = clip.duration if clip else utterance.duration
    findings += _text_findings(utterance.text, settings.labels)
    findings += _length_findings(seconds, tokens, settings) if seconds else []
    findings += nemo_findings(utterance, clip)
    channels = tuple(clip.channels) if clip and clip.files and not clip.has_all_channels else ()
    heard = Heard(utterance, _paths(utterance, clip), channels, digest, _derived_from(clip))
    return Examined(heard, clip, seconds, len(tokens), findings)


def _check_features(clip: Clip, audio: str) -> None:
    """Those of a data directory's feats.scp."""
    if archived := archived_features(clip.utterance, clip.cut):
        (read_stored if audio == "decode" else check_stored)(*archived, clip.utterance.source)


def _paths(utterance: Utterance, clip: Clip | None) -> tuple[str, ...]:
    if clip:
        return tuple(map(str, clip.files))
    with contextlib.suppress(RowError):
        return tuple(resolve(path, utterance.source) for path in utterance.audio)
    return ()


def _derived_from(clip: Clip | None) -> tuple[str, ...]:
    parts = stored_parts(clip.cut) if clip and not clip.files else ()
    return tuple(part["source"] for part in parts if "channels" in part and "source" in part)


def _header_findings(clip: Clip) -> Iterator[Finding]:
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
    stated = None if utterance.is_cut else stated_rate(utterance.row)
    for rate, who in (stated, "the row says"), (options.sample_rate, "it will be resampled to"):
        if rate not in (None, clip.sample_rate):
            yield "rate_mismatch", f"the audio has {clip.sample_rate} Hz, but {who} {rate}"
    if options.channel is None and len(clip.channels) > 1:
        yield "multi_channel", f"the audio has {len(clip.channels)} channels"
    elif isinstance(options.channel, int):
        check_channel(options.channel, len(clip.channels))


def stops_early(clip: Clip) -> bool:
    return clip.utterance.offset is None and clip.file_seconds - clip.duration > NOTICEABLE_SECONDS


def _listen(clip: Clip, findings: list[Finding]) -> bytes | None:
    samples, _ = load_audio(clip, None, clip.utterance.source.options.channel)
    if (peak := float(np.abs(samples).max())) < _SILENT_PEAK:
        level = f"peaks at {20 * np.log10(peak):.0f} dBFS" if peak else "is all zeros"
        findings.append(("silence", f"the audio {level}"))
        return None
    # Reading the header probes only a few samples, which may have been silent.
    is_noted = any(note.kind == "unscaled_audio" for note in clip.notes)
    if not is_noted and (message := describe_wrong_scale("the audio", peak)):
        findings.append(("unscaled_audio", message))
    return hashlib.sha256(np.ascontiguousarray(samples).data).digest()


def _text_findings(text: str | None, labels: frozenset[str] | None) -> Iterator[Finding]:
    if not text or text.isspace():
        yield "empty_text", "the row has no text" if text is None else "the text is empty"
    elif labels is not None and (unknown := set(text) - labels):
        yield (
            "unknown_characters",
            f"{excerpt(''.join(sorted(unknown)))} not in labels: {excerpt(text)}",
        )


def _length_findings(
    seconds: float, tokens: Sequence[Any], settings: CheckSettings
) -> Iterator[Finding]:
    config = settings.featurizer
    if config.frames(to_samples(seconds, config.sample_rate)) < 2:
        yield "too_short", f"{seconds:g} s is too short for the two frames that normalizing needs"
    elif settings.subsampling is not None:
        frames = max(0, encoder_frames(settings.subsampling)(seconds, config))
        if (needed := frames_needed(tokens, settings.loss)) > frames:
            yield (
                "unalignable",
                f"{len(tokens)} tokens need {needed} frames for {settings.loss}, "
                f"and subsampling leaves {frames}",
            )
