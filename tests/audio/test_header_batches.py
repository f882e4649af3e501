"""Reading headers in a batch accepts just what reading them one by one accepts."""

import os
import random
from pathlib import Path

import pytest

from asrdata.audio.containers.crc import check_crc16s, crc16_holds
from asrdata.audio.header_batches import read_intact_headers
from asrdata.audio.headers import read_info
from asrdata.audio.location import AudioFile
from tests.helpers import write_audio


def compute_crc16(content):
    """The checksum bit by bit, as RFC 9639 defines it."""
    crc = 0
    for byte in content:
        crc ^= byte << 8
        for _ in range(8):
            crc = crc << 1 ^ (0x18005 if crc & 0x8000 else 0)
    return crc


@pytest.mark.parametrize("longest", [5, 13, 14, 118, 119, 500, 9000])
def test_the_folded_checksum_is_the_defined_one(longest):
    chooser = random.Random(longest)
    frames = []
    for size in [longest, *(chooser.randint(1, longest) for _ in range(4))]:
        content = chooser.randbytes(size)
        intact = int.from_bytes(content, "big") << 16 | compute_crc16(content)
        bits = [1 << bit for bit in chooser.sample(range(8 * size + 16), 4)]
        # The last two errors each escape one factor of the checksum's polynomial.
        for error in 0, bits[0], sum(bits[:2]), sum(bits), 0b11, 0x8003:
            frames.append((intact ^ error).to_bytes(size + 2, "big"))
    expected = [compute_crc16(frame) == 0 for frame in frames]
    assert expected.count(True) == 5
    assert check_crc16s(frames) == expected
    assert list(map(crc16_holds, frames)) == expected


@pytest.mark.parametrize("extension", ["flac", "wav"])
def test_a_batch_vouches_only_for_what_read_info_gives(extension):
    write_audio(f"whole.{extension}", 0.6, channels=2)
    content = Path(f"whole.{extension}").read_bytes()
    cut_short = [content[:size] for size in (0, 4, 20, 30, 5000, -1, -2, -1000)]
    files = [*cut_short, content * 2, content + b"TAG"]
    for position in [*range(44), *range(len(content) - 3000, len(content), 100)]:
        files.append(content[:position] + bytes([content[position] ^ 16]) + content[position + 1 :])
    paths = [f"{number}.{extension}" for number in range(len(files))]
    for path, damaged in zip(paths, files, strict=True):
        Path(path).write_bytes(damaged)

    infos = read_intact_headers([f"whole.{extension}", *paths])
    assert infos[f"whole.{extension}"].samples == 9600
    assert infos.keys().isdisjoint(paths[:10])
    assert infos == {path: read_info(AudioFile(path)) for path in infos}
    if extension == "flac":
        assert infos.keys().isdisjoint(paths[-30:])


def test_what_is_no_regular_file_is_left_out_unopened():
    os.mkfifo("fifo.wav")
    os.mkdir("folder.flac")
    assert read_intact_headers(["fifo.wav", "folder.flac", "gone.wav"]) == {}
