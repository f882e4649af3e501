"""The checks that need only one row and its audio."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import get_args

from asrdata.audio.samples import to_samples
from asrdata.config.features import FeaturizerConfig
from asrdata.config.fields import check_choice
from asrdata.data.clips import Clip
from asrdata.data.cut_fields import find_stored_parts
from asrdata.data.ledger import excerpt
from asrdata.data.passes import Task
from asrdata.data.paths import resolve_path
from asrdata.data.utterance import Utterance
from asrdata.diagnostics.check.alignment import Loss, count_frames_needed, find_frame_counter
from asrdata.diagnostics.check.audio_checks import AudioMode, Opened, check_audio, check_cut_files
from asrdata.diagnostics.check.cut_rules import check_cut_rules, is_lhotse_cut
from asrdata.diagnostics.check.nemo_rules import Finding, check_nemo_rules
from asrdata.diagnostics.check.repeats import Signature
from asrdata.errors import RowError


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
    # Bad audio is one finding among others: the row stays, for the checks of its text and fields.
    try:
        findings = check_cut_rules(utterance) if is_lhotse_cut(utterance) else []
    except RowError as error:  # What a malformed cut points to is not known.
        findings, opened = [(error.kind, error.message)], Opened()
    else:
        check = check_cut_files if is_lhotse_cut(utterance) else check_audio
        opened = check(task, utterance, settings.audio)
    clip = opened.clip
    seconds = clip.duration if clip else utterance.duration
    findings += opened.findings
    findings += _check_text(utterance.text, settings.labels)
    if seconds:
        findings += _check_length(seconds, tokens, settings)
    findings += check_nemo_rules(utterance, clip)
    signature = _make_signature(utterance, clip, opened.digest)
    return CheckedRow(signature, clip, seconds, len(tokens), findings)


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
