"""A new format takes one file and one line of registration. This file is such a format."""

import io
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

import asrdata
from asrdata.audio.location import AudioFile
from asrdata.cli.commands import commands
from asrdata.data import formats
from asrdata.data.formats.interface import BadRecord, Format
from asrdata.data.formats.packing import pack_audio
from asrdata.errors import RowError, UsageError
from tests.helpers import read_rows, row, write_audio, write_rows


class ZippedClips(Format):
    """A zip file of audio, with an index in which a line has a member, its seconds and its text."""

    def recognize(self, path, head):
        return head.startswith("PK\3\4")

    def read_blocks(self, source, ledger):
        with zipfile.ZipFile(source.path) as archive:
            lines = archive.read("index").decode().splitlines()
        yield [(number, parse_line(line)) for number, line in enumerate(lines, 1)]

    def find_audio(self, utterance):
        path, member = utterance.source.path, utterance.audio[0]
        with zipfile.ZipFile(path) as archive:
            return [AudioFile(path, member, content=archive.read(member))]

    def write(self, conversion):
        conversion.outputs.claim_file(conversion.path)
        index = ""
        with (
            conversion.outputs.open(conversion.path) as file,
            zipfile.ZipFile(file, "w") as archive,
        ):
            for clip, audio in conversion.map_clips(pack_audio, decoding=True):
                member = f"{clip.utterance.id}.{audio.extension}"
                archive.writestr(member, audio.content)
                index += f"{member}|{audio.seconds}|{clip.utterance.text}\n"
            archive.writestr("index", index)


def parse_line(line):
    if not re.fullmatch(r"[^|]+\|[\d.]+\|.*", line):
        return BadRecord(RowError("bad_value", "expected three cells"), line)
    member, seconds, text = line.split("|")
    return row(member, float(seconds), text)


@pytest.fixture
def samples(monkeypatch):
    """Registers the format, writes `clips.zip` in it, and returns the samples of its last clip."""
    monkeypatch.setitem(formats.FORMATS, "zip", formats.Registration(f"{__name__}:ZippedClips"))
    write_audio("a.wav", 0.25)
    samples = write_audio("b.wav", 0.75, seed=1)
    write_rows("m.json", [row("a.wav", 0.25, "one"), row("b.wav", 0.75, "and three")])
    assert asrdata.convert("m.json", output="clips.zip", to="zip").rows.utterances == 2
    Path("a.wav").unlink()
    Path("b.wav").unlink()
    return samples


def test_a_new_format_is_sampled(samples):
    result = asrdata.padding("clips.zip", sampler={"batch_size": 2})
    assert result.to_dict()["padding"] == pytest.approx({"audio": 1 / 3, "tokens": 1 / 3})


def test_a_new_format_is_checked(samples):
    assert asrdata.check("clips.zip", audio="decode").problems == ()
    with zipfile.ZipFile("bad.zip", "w") as archive:
        archive.writestr("empty.wav", b"")
        archive.writestr("index", "no cells\nempty.wav|1|text\n")
    problems = asrdata.check("bad.zip").problems
    assert [(p.line, p.kind) for p in problems] == [(1, "bad_value"), (2, "empty_audio")]


def test_a_new_format_is_converted(samples):
    asrdata.convert("clips.zip", output="set", to="tarred")
    rows = read_rows("set/tarred_audio_manifest.json")
    assert [one["text"] for one in rows] == ["one", "and three"]
    asrdata.convert("set", output="again.zip", to="zip")
    with zipfile.ZipFile("again.zip") as archive:
        restored, _ = soundfile.read(io.BytesIO(archive.read("b.wav")), dtype="float32")
    assert np.array_equal(restored, samples[0])
    with pytest.raises(UsageError, match="is an input"):
        asrdata.convert("clips.zip", output="clips.zip", to="zip")


def test_the_command_line_offers_the_formats_that_can_be_written():
    (option,) = (option for option in commands.commands["convert"].params if option.name == "to")
    writers = [
        name
        for name in formats.FORMATS
        if type(formats.load_format(name)).write is not Format.write
    ]
    assert list(option.type.choices) == writers
    assert len(writers) >= 5
