"""Small real files for tests to work on."""

import gzip
import io
import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile

ROOT = Path(__file__).parent.parent
RATE = 16_000


def noise(seconds, rate=RATE, channels=1, seed=0):
    """(samples, channels), exact in 16 bits."""
    shape = round(seconds * rate), channels
    return (np.random.default_rng(seed).integers(-8000, 8000, shape) / 32768).astype(np.float32)


def write_audio(path, seconds=1.0, rate=RATE, channels=1, seed=0, **settings):
    """Returns the samples as (channels, samples)."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    samples = noise(seconds, rate, channels, seed)
    soundfile.write(path, samples, rate, **settings)
    return samples.T


def wav_bytes(seconds=1.0, seed=0):
    content = io.BytesIO()
    soundfile.write(content, noise(seconds, seed=seed), RATE, format="WAV")
    return content.getvalue()


def write_tar(path, members, mode="w"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def row(path="a.wav", duration=1.0, text="some words", **fields):
    return {"audio_filepath": str(path), "duration": duration, "text": text, **fields}


def write_rows(path, rows):
    """A row that is a string is written as it is."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    lines = (r if isinstance(r, str) else json.dumps(r, ensure_ascii=False) for r in rows)
    Path(path).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def read_rows(path):
    content = Path(path).read_bytes()
    content = gzip.decompress(content) if str(path).endswith(".gz") else content
    return [json.loads(line) for line in content.splitlines()]


def write_lengths(path, durations, prefix="u", seed=0):
    """A manifest without audio, whose text follows the duration loosely."""
    factors = np.random.default_rng(seed).uniform(8, 18, len(durations))
    rows = (
        row(f"{prefix}{n}.wav", float(seconds), "x" * max(1, int(seconds * factor)))
        for n, (seconds, factor) in enumerate(zip(durations, factors, strict=True))
    )
    return write_rows(path, rows)


def durations(count, seed=0):
    return np.random.default_rng(seed).gamma(3, 2.2, count).clip(0.3, 35).round(3)


def snapshot(folder):
    return {str(p): p.read_bytes() for p in sorted(Path(folder).rglob("*")) if p.is_file()}


def python(*arguments, cwd=None, env=None):
    """A real process that imports this checkout."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def whisper_tiny():
    return require_model("openai/whisper-tiny")


def require_model(name):
    """The model's name, or a skip where it cannot be fetched."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download(name, "config.json")
    except Exception as error:
        pytest.skip(f"{name} cannot be fetched: {error}")
    return name


def write_tables(folder, **tables):
    """A Kaldi data directory. `wav` and `feats` stand for their scp files."""
    for name, lines in tables.items():
        write_rows(Path(folder, f"{name}.scp" if name in ("wav", "feats") else name), lines)
    return folder


def start(*arguments, **settings):
    """A real process that imports this checkout, and runs on while the test does."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **settings)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)
