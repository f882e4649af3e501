"""The synthetic inputs that the release was run on. The tests write the same ones again.

The samples hold digests of these rows and files, so a change here needs new samples.
"""

import contextlib
import io
import json
import os
import wave
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asrdata.cli.main import main
from tests.helpers import RATE, row, write_rows, write_tar

SAMPLES = Path(__file__).with_name("samples")
MODIFIED_NS = 1_700_000_000 * 10**9
WORDS = ("one", "two", "three", "four", "five", "six", "seven")


@dataclass
class Printed:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run_command(line):
    """Run a command line, whose arguments hold no spaces, in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main(line.split())
        except SystemExit as stop:
            return Printed(stop.code, out.getvalue(), err.getvalue())


def read_sample(name):
    return json.loads((SAMPLES / name).read_text("utf-8"))


def make_noise(seconds, seed):
    """Make 16-bit samples. NumPy never changes the numbers that `RandomState` gives."""
    return np.random.RandomState(seed).randint(-8000, 8000, round(seconds * RATE), dtype="int16")


def encode_wav(samples):
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return content.getvalue()


def write_wav(path, samples):
    """Write audio with a fixed time, since an unfinished run holds each file's size and time."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(encode_wav(samples))
    os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))


def write_training_corpus():
    """Write 48 rows as train.json, as its halves a.json and b.json, and as four tar shards."""
    random = np.random.RandomState(0)
    rows = []
    for number in range(48):
        seconds = int(random.randint(10, 90)) / 100
        text = " ".join(random.choice(WORDS, random.randint(1, 5)))
        write_wav(f"train/u{number}.wav", make_noise(seconds, number))
        rows.append(row(f"train/u{number}.wav", seconds, text, speaker=f"s{number % 2}"))
    write_rows("train.json", rows)
    write_rows("a.json", rows[:24])
    write_rows("b.json", rows[24:])

    tarred_rows = []
    for shard in range(4):
        members = {}
        for plain_row in rows[12 * shard : 12 * (shard + 1)]:
            path = Path(plain_row["audio_filepath"])
            members[path.name] = path.read_bytes()
            tarred_rows.append({**plain_row, "audio_filepath": path.name, "shard_id": shard})
        write_tar(f"shards/audio_{shard}.tar", members)
    write_rows("shards/tarred_audio_manifest.json", tarred_rows)


def write_tiny_corpus():
    """Write three rows as tiny.json, short enough for their audio to go into the samples.

    Returns each id's text and samples.
    """
    utterances = {f"s-{n}": (WORDS[n], make_noise(0.05 + n / 100, n)) for n in range(3)}
    rows = []
    for name, (text, samples) in utterances.items():
        write_wav(f"tiny/{name}.wav", samples)
        write_rows(f"tiny/{name}.txt", [text])
        rows.append(row(f"tiny/{name}.wav", len(samples) / RATE, text, speaker="s"))
    write_rows("tiny.json", rows)
    return utterances


def write_long_corpus():
    """Write long.json: 300 s of early.wav and a bad row, which make one shard, then late.wav."""
    write_wav("early.wav", make_noise(110, seed=1))
    write_wav("late.wav", make_noise(10, seed=2))
    early = [row("early.wav", 100.0, offset=n, speaker=n % 2) for n in range(3)]
    late = [row("late.wav", 5.0, offset=n, speaker=n % 2) for n in range(2)]
    write_rows("long.json", [row("gone.wav"), *early, *late])
