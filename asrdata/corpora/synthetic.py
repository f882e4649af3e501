"""A small made-up corpus in LibriSpeech's layout, for the demo. Nobody speaks in it."""

import io
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from asrdata.runtime import progress
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.storage import read_start

SAMPLE_RATE = 16_000
PARTS = {"train-synthetic": (8, 30), "dev-synthetic": (2, 10)}  # speakers, utterances of each

_NOTICE = (
    "This corpus is SYNTHETIC. `asrdata demo` made it from a fixed seed: the audio is buzzes and\n"
    "hisses with the rhythm of speech, and the text is random words. It only borrows the layout\n"
    "of LibriSpeech and the shape of its lengths. Do not train or evaluate on it.\n"
)
_TEXT = """
    A ABOUT AFTER AGAIN AND BEFORE BRIGHT CAME COULD DOOR EVENING EVERY FOUND GARDEN HAD HE HER
    HOUSE IN IT LETTER LITTLE LONG MORNING NEVER OF OLD QUIET RIVER ROAD SAID SHE SLOWLY THAT THE
    THEY THOUGHT THROUGH TO TOGETHER UNDER VOICE WAS WATER WHEN WINDOW WITH WOULD YOUNG
"""
_WORDS = _TEXT.split()
_WORDS_PER_SECOND = 2.6
_SYLLABLES_PER_VOICE = 24

Samples = NDArray[np.float64]


def write_synthetic_corpus(folder: Path, outputs: Outputs, seed: int = 0) -> None:
    """Write the corpus into a folder, which takes the place of `LibriSpeech`."""
    generator = np.random.default_rng(seed)
    listing = ["; Synthetic voices.", ";ID |SEX| SUBSET"]
    total = sum(speakers * count for speakers, count in PARTS.values())
    with progress.task("Making synthetic audio", total) as advance:
        for part, (speakers, count) in PARTS.items():
            for _ in range(speakers):
                speaker = 100 + len(listing)
                gender, pitch_hz = ("F", 205.0) if speaker % 2 else ("M", 115.0)
                listing.append(f"{speaker} | {gender} | {part}")
                chapter = folder / part / str(speaker) / "1"
                _write_chapter(chapter, f"{speaker}-1", count, pitch_hz, generator, outputs)
                advance(count)
    outputs.write(folder / "SPEAKERS.TXT", "\n".join([*listing, ""]).encode())
    outputs.write(folder / "README.TXT", _NOTICE.encode())


def is_our_synthetic_file(folder: Path, path: Path) -> bool:
    """Whether a file is part of a corpus that we made in `folder`, as its notice says."""
    if path.name == "SPEAKERS.TXT":
        return read_start(path).startswith(b"; Synthetic voices.")
    return read_start(folder / "README.TXT") == _NOTICE.encode()


def _write_chapter(
    folder: Path,
    prefix: str,
    count: int,
    pitch_hz: float,
    generator: np.random.Generator,
    outputs: Outputs,
) -> None:
    loudness = generator.uniform(0.08, 0.35)
    voice = [loudness * _make_syllable(pitch_hz, generator) for _ in range(_SYLLABLES_PER_VOICE)]
    lines = []
    for number in range(count):
        name, seconds = f"{prefix}-{number:04d}", _draw_duration(generator)
        audio = io.BytesIO()
        soundfile.write(
            audio, _make_utterance(seconds, voice, generator), SAMPLE_RATE, format="FLAC"
        )
        outputs.write(folder / f"{name}.flac", audio.getvalue())
        words = max(1, round(seconds * _WORDS_PER_SECOND * generator.lognormal(0, 0.16)))
        lines.append(f"{name} {' '.join(generator.choice(_WORDS, words))}\n")
    outputs.write(folder / f"{prefix}.trans.txt", "".join(lines).encode())


def _draw_duration(generator: np.random.Generator) -> float:
    """Draw seconds as in LibriSpeech: most near 14, a long tail of shorter, and few longer."""
    kind = generator.random()
    if kind < 0.27:
        seconds = generator.uniform(1.5, 12.0)
    else:
        seconds = 17.0 - generator.gamma(3.0, 0.9) if kind < 0.99 else generator.uniform(17, 24)
    return round(max(seconds, 1.5) * 200) / 200


def _make_syllable(pitch_hz: float, generator: np.random.Generator) -> Samples:
    """Make a hiss, and then a buzz with a falling pitch through three formants."""
    count = int(generator.uniform(0.12, 0.3) * SAMPLE_RATE)
    glide = pitch_hz * generator.uniform(0.85, 1.2) * np.linspace(1.05, 0.92, count)
    buzz = np.cumsum(glide / SAMPLE_RATE) % 1 - 0.5
    hz = np.fft.rfftfreq(count, 1 / SAMPLE_RATE)[:, None]
    formants = generator.uniform([300, 950, 2300], [800, 2200, 3100])
    response = (1 / (1 + ((hz - formants) / 110) ** 2)).sum(axis=1)
    vowel = np.fft.irfft(np.fft.rfft(buzz) * response, count) * np.hanning(count) ** 0.5
    hiss = np.diff(generator.normal(0, generator.uniform(0.01, 0.08), 901)) * np.hanning(900)
    return np.concatenate([hiss, vowel / np.abs(vowel).max()])


def _make_utterance(
    seconds: float, voice: list[Samples], generator: np.random.Generator
) -> Samples:
    audio = generator.normal(0, 4e-4, round(seconds * SAMPLE_RATE))
    start = SAMPLE_RATE // 5
    while start + len(syllable := voice[generator.integers(len(voice))]) < len(audio):
        audio[start : start + len(syllable)] += generator.uniform(0.4, 1.0) * syllable
        pause_seconds = generator.uniform(0.15, 0.5) if generator.random() < 0.12 else 0.0
        start += len(syllable) + int(pause_seconds * SAMPLE_RATE)
    return audio
