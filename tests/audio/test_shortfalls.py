"""Audio that a decoder stops early in, and other files that only look sound."""

import io
import os
import re
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from lhotse import CutSet, Recording

import asrdata
from asrdata.audio.headers import read_info
from asrdata.audio.location import AudioFile
from asrdata.cli.main import main
from asrdata.errors import AsrDataError, RowError
from asrdata.kaldi import SequentialReader
from tests.helpers import RATE, noise, read_rows, row, write_audio, write_rows, write_tar

CONTAINERS = {
    "wav": {"format": "WAV"},
    "rifx": {"format": "WAV", "endian": "BIG"},
    "wavex": {"format": "WAVEX"},
    "float": {"format": "WAV", "subtype": "FLOAT"},
    "gsm": {"format": "WAV", "subtype": "GSM610"},
    "rf64": {"format": "RF64"},
    "w64": {"format": "W64"},
    "aiff": {"format": "AIFF"},
    "au": {"format": "AU"},
    "little au": {"format": "AU", "endian": "LITTLE"},
    "caf": {"format": "CAF"},
    "sphere": {"format": "NIST"},
    "voc": {"format": "VOC"},
    "svx": {"format": "SVX"},
    "mat4": {"format": "MAT4"},
    "flac": {"format": "FLAC"},
    "vorbis": {"format": "OGG"},
    "opus": {"format": "OGG", "subtype": "OPUS"},
    "mp3": {"format": "MP3"},
}
ID3V1 = b"TAG" + b"a title".ljust(125, b"\0")


def encode(container, seconds=4.0, samples=None):
    content = io.BytesIO()
    samples = noise(seconds) if samples is None else samples
    soundfile.write(content, samples, RATE, **CONTAINERS[container])
    return content.getvalue()


def patch(content, position, new):
    return content[:position] + new + content[position + len(new) :]


def mp3_without_xing(loud_first=True):
    """Ten seconds whose bit rate varies, so that the first frame misleads about the length."""
    parts = [noise(2), np.zeros((8 * RATE, 1), np.float32)]
    content = encode("mp3", samples=np.concatenate(parts if loud_first else parts[::-1]))
    kilobits = [0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160][content[2] >> 4]
    return content[72_000 * kilobits // RATE + (content[2] >> 1 & 1) :]


def mp3_with_frame_count(change):
    content = encode("mp3")
    count = content.index(b"Xing") + 8
    frames = int.from_bytes(content[count : count + 4], "big")
    return patch(content, count, (frames + change).to_bytes(4, "big"))


def wav_with_size(size):
    sized = patch(encode("wav"), 40, size.to_bytes(4, "little"))
    return patch(sized, 4, (size and size + 36).to_bytes(4, "little"))


def flac_with_total(samples):
    return patch(encode("flac"), 22, samples.to_bytes(4, "big"))


def check_file(content, duration=4.0, audio="headers", **fields):
    Path("a.audio").write_bytes(content)
    write_rows("m.json", [row("a.audio", duration, **fields)])
    return asrdata.check("m.json", audio=audio).problems


def kinds(problems):
    return [problem.kind for problem in problems]


# The content, the seconds that it holds, and words from the cause.
PARTLY_READABLE = {
    "mp3 without xing": (mp3_without_xing, 10.08, "no Xing header"),
    "mp3 with too few frames": (lambda: mp3_with_frame_count(-50), 4, "too few frames"),
    "joined mp3": (lambda: encode("mp3") + encode("mp3", 2), 6, "joined"),
    "joined mp3 with tags": (lambda: (encode("mp3") + ID3V1) * 2, 8, "joined"),
    "chained vorbis": (lambda: encode("vorbis") + encode("vorbis", 2), 6, "chain of 2"),
    "chained opus": (lambda: encode("opus", 2) * 3, 6, "chain of 3"),
    "flac with a small total": (lambda: flac_with_total(RATE), 4, "too few samples"),
    "flac short within its last frame": (lambda: flac_with_total(62_000), 4, "too few samples"),
    "flac with a zero total": (lambda: flac_with_total(0), 4, "states no length"),
    "joined flac": (lambda: encode("flac") + encode("flac", 2), 6, "joined"),
    "joined flac of equal lengths": (lambda: encode("flac") * 2, 8, "joined"),
    "wav with a small size": (lambda: wav_with_size(32_000), 4, "size of 32,000"),
    "wav with a zero size": (lambda: wav_with_size(0), 4, "size of 0"),
    "rf64 with a zero size": (lambda: patch(encode("rf64"), 28, bytes(16)), 4, "size of 0"),
    "au with a small size": (lambda: patch(encode("au"), 8, b"\0\0\x7d\0"), 4, "size of 32,000"),
    "aiff with a small size": (lambda: patch(encode("aiff"), 42, b"\0\0\x7d\x08"), 4, "32,000"),
}


@pytest.mark.parametrize("case", PARTLY_READABLE)
def test_audio_that_libsndfile_stops_early_in_is_named_with_its_true_length(case):
    make, seconds, cause = PARTLY_READABLE[case]
    (problem,) = check_file(make(), seconds, audio="decode")
    assert problem.kind == "partly_readable_audio"
    assert problem.severity == "error"
    assert "libsndfile, and so training, reads" in problem.message
    assert cause in problem.message
    assert float(re.search(r"holds (\S+) s", problem.message)[1]) == pytest.approx(seconds)


COMMANDS = {
    "convert to cuts": lambda: asrdata.convert("m.json", output="out.jsonl"),
    "convert to nemo": lambda: asrdata.convert("m.json", output="out.json", to="nemo"),
    "convert to tarred": lambda: asrdata.convert("m.json", output="out", to="tarred"),
    "convert to kaldi": lambda: asrdata.convert("m.json", output="out", to="kaldi"),
    "prepare": lambda: asrdata.prepare("folder", "audio", output="out"),
    "stats": lambda: asrdata.stats("m.json"),
    "features": lambda: asrdata.features("m.json", output="out"),
    "loader": lambda: list(
        asrdata.make_dataloader({"manifest_filepath": "m.json", "batch_size": 1})
    ),
}


@pytest.mark.parametrize("duration", [10.0, 2.0], ids=["true length", "short length"])
@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_keeps_the_short_length(command, duration):
    Path("audio").mkdir()
    Path("audio/a.mp3").write_bytes(mp3_without_xing())
    write_rows("m.json", [row("audio/a.mp3", duration)])
    with pytest.raises(AsrDataError, match=r"holds 10\.08 s, but libsndfile"):
        COMMANDS[command]()


def test_fix_rejects_the_row_and_keeps_a_segment_that_decodes():
    Path("a.mp3").write_bytes(mp3_without_xing())
    rows = [row("a.mp3", 10.0), row("a.mp3", 1.0, offset=0.5), row("a.mp3", 1.0, offset=5.0)]
    asrdata.check(write_rows("m.json", rows), audio="decode", fix="fixed.json")
    assert read_rows("fixed.json") == [rows[1]]
    reasons = [rejected["reasons"][0]["kind"] for rejected in read_rows("fixed.rejected.jsonl")]
    assert reasons == ["partly_readable_audio"] * 2


def test_cuts_that_lhotse_measured_with_the_same_decoder_are_refused():
    Path("a.wav").write_bytes(wav_with_size(32_000))
    whole = Recording.from_file(Path("a.wav").absolute()).to_cut()
    start = whole.truncate(duration=0.5)
    cuts = [whole, whole.perturb_speed(1.1), whole.pad(3), start, start.perturb_speed(1.1)]
    CutSet.from_cuts(cuts).to_file("cuts.jsonl")
    problems = asrdata.check("cuts.jsonl").problems
    assert [p.line for p in problems if p.kind == "partly_readable_audio"] == [1, 2, 3]


def test_a_tar_member_is_held_to_the_same():
    write_tar("a.tar", {"a.mp3": mp3_without_xing(), "b.flac": flac_with_total(RATE)})
    write_rows("m.json", [row("a.tar/a.mp3", 10.0), row("a.tar/b.flac", 4.0)])
    assert kinds(asrdata.check("m.json").problems) == ["partly_readable_audio"] * 2


def test_a_long_recording_is_measured_again_once_it_has_changed():
    content = encode("flac", 40) + ID3V1
    assert len(content) > 2**20
    assert kinds(check_file(content, 40)) == []
    os.rename("a.audio", "old.audio")
    shortened = patch(content, 22, RATE.to_bytes(4, "big"))
    assert kinds(check_file(shortened, 40)) == ["partly_readable_audio"]


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_cut_file_is_called_truncated(container):
    content = encode(container)
    assert kinds(check_file(content)) == []
    assert kinds(check_file(content[: len(content) * 2 // 3])) == ["truncated_audio"]


@pytest.mark.parametrize("container", ["vorbis", "opus"])
def test_an_ogg_file_cut_within_its_last_page_is_truncated(container):
    assert kinds(check_file(encode(container, 2)[:-10], 2)) == ["truncated_audio"]


def test_a_cut_file_is_refused_even_if_the_row_states_what_is_left():
    Path("a.wav").write_bytes(encode("wav")[: 44 + 2 * RATE])
    with pytest.raises(AsrDataError, match="ends at 1 s, before its header says it should"):
        asrdata.convert(write_rows("m.json", [row("a.wav", 1.0)]), output="out.jsonl")


def picture(size):
    return np.random.default_rng(0).bytes(size)


INTACT = {
    "mp3 whose length is guessed too long": (lambda: mp3_without_xing(loud_first=False), 10.08),
    "mp3 with a picture before it": (
        lambda: b"ID3\3\0\0\0\1\0\0" + bytes(10) + picture(2**14 - 10) + encode("mp3"),
        4,
    ),
    "mp3 with a picture after it": (lambda: encode("mp3") + b"APETAGEX" + picture(10**5), 4),
    "mp3 that counts its xing frame": (lambda: mp3_with_frame_count(1), 4),
    "flac with a tag": (lambda: encode("flac") + ID3V1, 4),
    "vorbis with a tag": (lambda: encode("vorbis") + ID3V1, 4),
    "wav with chunks after its samples": (
        lambda: encode("wav") + b"odd \3\0\0\0abc\0" + b"_PMX\0\0\1\0" + picture(2**16),
        4,
    ),
    "wav padded with zeros": (lambda: encode("wav") + bytes(2**16), 4),
    "wav from a pipe": (lambda: wav_with_size(0x7FFFF000), 4),
    "aiff from a pipe": (lambda: patch(encode("aiff"), 42, b"\x7f\0\0\x08"), 4),
    "au from a pipe": (lambda: patch(encode("au"), 8, b"\xff" * 4), 4),
}


@pytest.mark.parametrize("case", INTACT)
def test_an_intact_file_has_no_problem(case):
    make, seconds = INTACT[case]
    assert kinds(check_file(make(), seconds, audio="decode")) == []


def test_an_end_that_may_be_whole_is_a_warning_unless_the_row_states_more():
    content = encode("opus")
    content = content[: content.rindex(b"OggS")]
    seconds = soundfile.info(io.BytesIO(content)).duration
    assert kinds(check_file(content, seconds)) == ["abrupt_end"]
    assert kinds(check_file(content, seconds + 1)) == ["truncated_audio"]
    assert kinds(check_file(mp3_without_xing(loud_first=False)[:-20], 10)) == ["abrupt_end"]
    assert kinds(check_file(wav_with_size(128_044))) == ["abrupt_end"]


@pytest.mark.parametrize("lost_bytes", [100, 5000])
@pytest.mark.parametrize("container", ["vorbis", "opus"])
def test_a_segment_is_never_read_across_a_hole(container, lost_bytes):
    content = patch(encode(container, 10), 20_000, bytes(lost_bytes))
    problems = check_file(content, 7, audio="decode", offset=0)
    assert kinds(problems) == ["undecodable_audio"]


@pytest.mark.parametrize("lost_bytes", [1000, 5000])
def test_an_mp3_with_a_hole_is_damaged(lost_bytes):
    content = patch(encode("mp3", 10), 20_000, bytes(lost_bytes))
    assert kinds(check_file(content, 10)) == ["undecodable_audio"]


@pytest.mark.parametrize("container", ["wav", "w64", "aiff", "sphere", "flac", "vorbis", "mp3"])
def test_any_damage_to_a_header_gives_a_length_or_a_problem(container):
    content = encode(container, 0.5)

    @given(st.integers(0, 120), st.binary(max_size=4), st.none() | st.integers(0, 200))
    def read_damaged(position, new, size):
        Path("a.audio").write_bytes(patch(content, position, new)[:size])
        try:
            info = read_info(AudioFile("a.audio"))
        except RowError as error:
            assert error.kind.endswith("_audio")
        else:
            assert info.seconds > 0

    read_damaged()


def test_float_samples_on_the_scale_of_integers_are_named():
    loud = encode("float", samples=noise(4) * 32768)
    (problem,) = check_file(loud, audio="decode")
    assert problem.kind == "unscaled_audio"
    assert "where full scale is 1" in problem.message
    assert "divide 16-bit values by 32768" in " ".join(asrdata.stats("m.json").warnings)
    assert kinds(check_file(encode("float", samples=noise(4) * 8), audio="decode")) == []


def test_decoding_finds_the_wrong_scale_wherever_the_sound_is():
    samples = np.concatenate([noise(1) * 32768, np.zeros((3 * RATE, 1))])
    assert kinds(check_file(encode("float", samples=samples), audio="decode")) == ["unscaled_audio"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("cat gone.wav | cat", "exited with 1: cat: gone.wav"),
        ("(head -c 20000 a.wav; exit 3) | cat", "exited with 3"),
        ("echo no input >&2", "printed no audio: no input"),
    ],
)
def test_a_failing_command_is_named(command, cause):
    write_audio("a.wav")
    write_rows("m.json", [row(f"pipe:{command}")])
    (problem,) = asrdata.check("m.json", allow_pipes=True).problems
    assert problem.kind == "failed_command"
    assert cause in problem.message


def check_without_blocking(fifo, *arguments, **options):
    """Run `check`, and release it after a while if it waits for a writer to the FIFO."""
    finished = threading.Event()

    def release():
        while not finished.wait(5):
            os.close(os.open(fifo, os.O_RDWR))

    threading.Thread(target=release, daemon=True).start()
    try:
        return asrdata.check(*arguments, **options).problems
    finally:
        finished.set()


def test_only_a_regular_file_is_opened_as_audio():
    os.mkfifo("fifo.wav")
    os.mkdir("folder.wav")
    write_rows("m.json", [row("fifo.wav"), row("folder.wav"), row(os.devnull)])
    problems = check_without_blocking("fifo.wav", "m.json")
    assert kinds(problems) == ["missing_audio"] * 3
    causes = [problem.message.partition(" is ")[2] for problem in problems]
    assert causes == [f"a {what}, not a regular file" for what in ("FIFO", "folder", "device")]


def test_a_fifo_is_not_opened_as_a_shard():
    os.mkfifo("audio_0.tar")
    write_rows("m.json", [row("a.wav", shard_id=0)])
    (problem,) = check_without_blocking("audio_0.tar", "m.json", tarred="audio_0.tar")
    assert "is a FIFO" in problem.message


def test_quiet_silences_the_mp3_decoder(capfd):
    Path("a.mp3").write_bytes(patch(encode("mp3", 10), 20_000, bytes(5000)) * 2)
    write_rows("m.json", [row("a.mp3", 20.0)])
    with pytest.raises(SystemExit):
        main(["check", "m.json"])
    assert "resync" in capfd.readouterr().err
    with pytest.raises(SystemExit):
        main(["check", "m.json", "--quiet"])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("command", "make"),
    [
        ("flac -c -d -s", lambda: flac_with_total(RATE)),
        ("flac -c -d -s", lambda: flac_with_total(0)),
        ("sph2pipe -f wav", lambda: encode("sphere")[:50_000]),
    ],
    ids=["small total", "zero total", "cut sphere"],
)
def test_a_kaldi_reader_gives_no_shortened_wave(command, make):
    Path("a.audio").write_bytes(make())
    write_rows("wav.scp", [f"key {command} a.audio |"])
    with pytest.raises(AsrDataError, match=r"Cannot decode a\.audio"):
        list(SequentialReader("scp:wav.scp"))
