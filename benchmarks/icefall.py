"""`make icefall-librispeech`, beside Lhotse doing the same work as icefall's scripts have it do."""

import shutil
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.data import REAL_DATA
from benchmarks.measure import report, time_command, time_job

_COPIES = 10  # of the real sample
_NOISE_FILES, _NOISE_SECONDS = 10, 67  # in each of MUSAN's parts


def icefall(folder: Path) -> None:
    corpus, musan, output = _link_librispeech(folder), _write_noise(folder), folder / "icefall"
    hours = sum(soundfile.info(file).duration for file in corpus.rglob("*.flac")) / 3600
    shutil.rmtree(output, ignore_errors=True)
    peer = time_job("lhotse_icefall", corpus, musan, output)
    shutil.rmtree(output)
    command = "icefall-librispeech", corpus, "--musan", musan, "-o", output
    work = f"`make icefall-librispeech`, {hours:.1f} h at three speeds"
    report(f"{work}; `compute_and_store_features`", peer, time_command(*command, repeats=1))
    report(f"{work}, with nothing changed", None, time_command(*command, repeats=1))
    shutil.rmtree(output)


def _link_librispeech(folder: Path) -> Path:
    """The real training sample over and over, under other speakers' numbers."""
    corpus = folder / "LibriSpeech"
    if not corpus.exists():
        partial = corpus.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        for listing in (REAL_DATA / "LibriSpeech/train-clean-100").rglob("*.trans.txt"):
            for copy in range(1, _COPIES + 1):
                prefix, (speaker, chapter) = f"{copy}0000", listing.parent.parts[-2:]
                target = partial / "train-clean-100" / f"{prefix}{speaker}" / chapter
                target.mkdir(parents=True)
                lines = listing.read_text().splitlines(keepends=True)
                (target / f"{prefix}{listing.name}").write_text(prefix + prefix.join(lines))
                for audio in listing.parent.glob("*.flac"):
                    (target / f"{prefix}{audio.name}").symlink_to(audio)
        partial.replace(corpus)
    return corpus


def _write_noise(folder: Path) -> Path:
    """White noise in MUSAN's layout."""
    musan, random = folder / "musan", np.random.default_rng(0)
    for part in "music", "speech", "noise":
        (musan / part / "made").mkdir(parents=True, exist_ok=True)
        for number in range(_NOISE_FILES):
            samples = random.uniform(-0.1, 0.1, _NOISE_SECONDS * 16_000)
            soundfile.write(musan / part / "made" / f"{part}-made-{number}.wav", samples, 16_000)
    return musan
