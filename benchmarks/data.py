"""The benchmarks' manifests, built from real LibriSpeech lengths, text and audio."""

import bisect
import itertools
import json
import os
import random
from pathlib import Path

import numpy as np
import soundfile

ROWS = 281_241  # LibriSpeech's 960 hours
_COPY = "<copy>"
REAL_DATA = Path(os.environ.get("ASRDATA_TEST_DATA", "../shared")).resolve() / "data"


def bench_folder() -> Path:
    if not (REAL_DATA / "lengths").is_dir():
        raise SystemExit("Set ASRDATA_TEST_DATA to the real data: see docs/development.md.")
    folder = Path(os.environ.get("ASRDATA_BENCH_DIR", "data/bench")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def lengths_manifest(folder: Path, rows: int = ROWS) -> Path:
    """The lengths of train-clean-100 over and over, each with a real text of about that length."""
    path = folder / f"lengths_{rows}.json"
    if not path.exists():
        listing = (REAL_DATA / "lengths/librispeech_train-clean-100.utt2num_samples").read_text()
        real = [(name, int(n) / 16_000) for name, n in map(str.split, listing.splitlines())]
        texts = sorted(
            (row["duration"], row["text"].lower())
            for file in sorted((REAL_DATA / "lengths").glob("libri*.jsonl"))
            for row in map(json.loads, file.read_text().splitlines())
        )
        chooser = random.Random(0)

        def encode_row(name: str, seconds: float) -> str:
            near = bisect.bisect(texts, (seconds,)) + chooser.randint(-20, 20)
            audio = f"/data/LibriSpeech/train/{name}-{_COPY}.flac"
            text = texts[min(max(near, 0), len(texts) - 1)][1]
            return json.dumps({"audio_filepath": audio, "duration": seconds, "text": text}) + "\n"

        # Only the first ten copies get texts of their own, so that gigabytes are written quickly.
        variants = itertools.cycle([encode_row(*one) for one in real] for _ in range(10))
        with (partial := path.with_suffix(".partial")).open("w") as file:
            for copy, start in enumerate(range(0, rows, len(real))):
                file.write("".join(next(variants)[: rows - start]).replace(_COPY, str(copy)))
        partial.replace(path)
    return path


def audio_manifest(folder: Path, rows: int = ROWS) -> Path:
    """Every row has a file name of its own, which links to one of the real FLAC files."""
    path = folder / f"audio_{rows}.json"
    if not path.exists():
        real = [
            (file, soundfile.info(file).duration, text.lower())
            for listing in sorted((REAL_DATA / "LibriSpeech").rglob("*.trans.txt"))
            for name, text in (line.split(" ", 1) for line in listing.read_text().splitlines())
            for file in [listing.with_name(f"{name}.flac")]
        ]

        def row(number: int, file: Path, seconds: float, text: str) -> dict:
            link = folder / "audio" / str(number // 1000) / f"{file.stem}-{number}.flac"
            if not link.is_symlink():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file)
            return {"audio_filepath": str(link), "duration": seconds, "text": text}

        _write(path, (row(n, *one) for n, one in zip(range(rows), itertools.cycle(real))))
    return path


def short_manifest(folder: Path, rows: int) -> Path:
    """Distinct spans of about 50 ms in one recording, so that the cost of a row is what shows."""
    path, audio = folder / f"short_{rows}.json", folder / "short.wav"
    if not path.exists():
        samples, rate = soundfile.read(next((REAL_DATA / "LibriSpeech").rglob("*.flac")))
        soundfile.write(audio, np.resize(samples, 300 * rate), rate)

        def row(number: int) -> dict:
            span = {"offset": number / 10_000, "duration": (40 + number % 21) / 1000}
            about = {"text": "a" * (1 + number % 3), "speaker": f"{number // 1000:04d}"}
            return {"id": f"{number:07d}", "audio_filepath": str(audio), **span, **about}

        _write(path, map(row, range(rows)))
    return path


def short_table(folder: Path, rows: int) -> Path:
    """Transcripts, in a folder with as many links to one short recording."""
    table = folder / f"folder_{rows}" / "transcripts.csv"
    if not table.exists():
        table.parent.mkdir(exist_ok=True)
        # Row by row: Linux counts this process's peak memory in that of the commands it starts.
        with (partial := table.with_suffix(".partial")).open("w") as file:
            file.write("file_name,text\n")
            for number in range(rows):
                name = f"{number // 1000}/{number}.wav"
                if number % 1000 == 0:
                    (first := table.parent / name).parent.mkdir(exist_ok=True)
                    soundfile.write(first, np.zeros(800), 16_000)
                else:
                    os.link(first, table.parent / name)
                file.write(f"{name},a word\n")
        partial.replace(table)
    return table


def long_manifest(folder: Path, hours: int = 3) -> Path:
    """One FLAC file: a real utterance, over and over."""
    path, audio = folder / "long.json", folder / "long.flac"
    if not path.exists():
        samples, rate = soundfile.read(
            next((REAL_DATA / "LibriSpeech").rglob("*.flac")), dtype="int16"
        )
        with soundfile.SoundFile(audio, "w", rate, 1) as file:
            while file.frames < hours * 3600 * rate:
                file.write(samples)
        _write(path, [{"audio_filepath": str(audio), "duration": soundfile.info(audio).duration}])
    return path


def _write(path: Path, rows) -> None:
    partial = path.with_suffix(".partial")
    with partial.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    partial.replace(path)
