"""The quick reading of a WAV header gives what libsndfile and the careful reading give."""

import struct
from pathlib import Path

import pytest

from asrdata.audio.containers import wave
from asrdata.audio.headers import read_info
from asrdata.audio.location import AudioFile
from asrdata.errors import RowError
from tests.helpers import wav_bytes, write_audio


def add_software_note(content, text):
    padded = text + bytes(len(text) % 2)
    note = b"LIST" + struct.pack("<I8sI", 12 + len(padded), b"INFOISFT", len(text)) + padded
    body = content[8:36] + note + content[36:]
    return b"RIFF" + struct.pack("<I", len(body)) + body


def read_outcome(content):
    try:
        return read_info(AudioFile("a.wav", content=content))
    except RowError as error:
        return error.kind, error.message


def damage_header(content):
    """Yield the file with each bit of its header flipped, and with other ends."""
    for bit in range(8 * (content.index(b"data") + 8)):
        changed = bytearray(content)
        changed[bit // 8] ^= 1 << bit % 8
        yield bytes(changed)
    yield from (content[:size] for size in [*range(100), len(content) - 1, len(content) - 2])
    yield from (content + bytes(extra) for extra in (1, 2, 4000))
    start = content.index(b"data") + 8
    yield from (content[:start] + codec + content[start + 4 :] for codec in (b"wvpk", b"OggS"))


@pytest.mark.parametrize("note", [None, b"Lavf58.76.100\0", b"Lavf61.1.100\0"])
def test_no_damage_is_missed(note, monkeypatch):
    content = add_software_note(wav_bytes(0.1), note) if note else wav_bytes(0.1)
    assert wave.read_intact_header(content, len(content))
    files = [content, *damage_header(content)]
    quick = list(map(read_outcome, files))
    monkeypatch.setattr(wave, "read_intact_header", lambda head, size: None)
    assert len(files) > 400
    assert quick == list(map(read_outcome, files))


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (44_100, 2), (768_000, 64)])
def test_any_rate_and_channels(rate, channels):
    write_audio("a.wav", 0.01, rate, channels)
    content = Path("a.wav").read_bytes()
    found = wave.read_intact_header(content[:1024], len(content))
    assert found == wave.WaveInfo(rate, channels, rate // 100)
