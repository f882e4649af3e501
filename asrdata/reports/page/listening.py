"""Short clips of suspect rows, encoded to lie inside the page."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import soundfile
from msgspec.structs import replace

from asrdata.data.clips import inspect_audio, load_audio
from asrdata.data.cropping import crop_utterance
from asrdata.data.utterance import Utterance
from asrdata.errors import AsrDataError
from asrdata.reports.page.suspects import Suspect
from asrdata.runtime import progress

MOST_SECONDS = 15.0
_SAMPLE_RATE = 16_000
_COMPRESSION = 0.85  # At this sample rate, libsndfile makes it 32 kbit/s.
_SCALED_PEAK = 0.5
_MOST_FAILURES = 20  # Each may have waited for a server, and so many suggest that all would fail.
_WITHOUT_AUDIO = {"missing_audio", "remote_audio", "command_source", "missing_member"}


@dataclass(frozen=True)
class Excerpt:
    """The start of a row's audio as MP3, which every browser plays, or else why there is none."""

    mp3: bytes = b""
    is_whole: bool = False
    failure: str | None = None


def make_excerpts(suspects: Sequence[Suspect], count: int) -> dict[int, Excerpt]:
    """Encode up to `count` clips, of as many kinds as possible. The keys are places in the list."""
    excerpts: dict[int, Excerpt] = {}
    if not count:
        return excerpts
    made = 0
    with progress.task("Encoding clips", min(count, len(suspects)), "clips") as advance:
        for index, suspect in sorted(enumerate(suspects), key=lambda pair: pair[1].turn):
            if made == count or len(excerpts) - made == _MOST_FAILURES:
                break
            if suspect.utterance is None or _WITHOUT_AUDIO.intersection(suspect.kinds):
                continue
            try:
                excerpts[index] = _encode_start(suspect.utterance)
            except (AsrDataError, OSError, soundfile.SoundFileError) as error:
                excerpts[index] = Excerpt(failure=str(error))
            else:
                made += 1
                advance(1)
    return excerpts


def _encode_start(utterance: Utterance) -> Excerpt:
    clip = inspect_audio(utterance)
    is_whole = clip.duration <= MOST_SECONDS
    if clip.files:
        clip = replace(clip, duration=min(clip.duration, MOST_SECONDS))
    else:  # Lhotse loads such a cut whole.
        clip = inspect_audio(crop_utterance(utterance, 0.0, MOST_SECONDS))
    channel = utterance.source.options.channel
    samples, _ = load_audio(clip, _SAMPLE_RATE, "average" if channel is None else channel)
    mono = np.nan_to_num(samples[0], posinf=0, neginf=0)
    # Float audio that was never scaled would play as a blast of noise. Quiet audio stays quiet.
    if (peak := float(np.abs(mono).max(initial=0))) > 1:
        mono *= _SCALED_PEAK / peak
    encoded = io.BytesIO()
    soundfile.write(
        encoded,
        mono,
        _SAMPLE_RATE,
        format="MP3",
        bitrate_mode="CONSTANT",
        compression_level=_COMPRESSION,
    )
    return Excerpt(encoded.getvalue(), is_whole)
