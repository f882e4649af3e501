"""Our quicker ways to decode must give what libsndfile gives, and miss no damage that it finds."""

import io
import tracemalloc
from collections import Counter
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

import asrdata
from asrdata.audio import samples as decoding
from asrdata.audio.decoders import flac, flac_kernel, mp3
from asrdata.audio.location import AudioFile, open_bytes, open_decoder
from asrdata.audio.samples import encode, encode_chunks, read_sample_chunks, read_samples
from asrdata.data import clip_chunks
from asrdata.errors import RowError
from tests.helpers import RATE, noise, python, row, write_audio, write_rows

ID3V2 = b"ID3\3\0\0\0\0\1\0" + bytes(128)
ID3V1 = b"TAG" + bytes(125)


@pytest.fixture(autouse=True)
def flac_kernel_from_the_first_sample():
    flac.compile_flac_decoder()


def make_signal(samples, channels=1, seed=0):
    """Stretches for each of FLAC's codings: tones, silence, loud noise, coarse steps and clicks."""
    generator = np.random.default_rng(seed)
    time = np.arange(samples)[:, None]
    tones = sum(0.1 * np.sin(time * step) for step in generator.uniform(0.01, 1.5, 6))
    hiss = generator.normal(0, 0.002, (samples, channels))
    stretches = [
        tones + hiss,
        tones * np.linspace(1, 0.9, channels) + hiss[:, :1],
        np.full_like(hiss, 0.25),
        generator.uniform(-1, 1, hiss.shape),
        np.round((tones + hiss) * 32) / 32,
        hiss / 50 + 0.9 * (time % 997 == 0),
        tones * np.linspace(0.5, 1, channels) + hiss,
    ]
    return np.choose(time // 4700 % len(stretches), stretches).astype(np.float32)


def encode_with_libsndfile(signal, rate=RATE, format="FLAC", **settings):
    content = io.BytesIO()
    soundfile.write(content, signal, rate, format=format, **settings)
    return content.getvalue()


def encode_with_ffmpeg(signal, format, codec, rate=RATE, muxing=None, **options):
    content = io.BytesIO()
    layout = ("mono", "stereo")[signal.shape[1] - 1]
    with av.open(content, "w", format, options=muxing) as container:
        options = {name: str(value) for name, value in options.items()}
        track = container.add_stream(codec, rate, options=options, layout=layout)
        integers = (signal * 32767).astype(np.int16).reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(integers, "s16", layout)
        frame.sample_rate = rate
        container.mux([*track.encode(frame), *track.encode(None)])
    return content.getvalue()


def save(content, name="audio"):
    Path(name).write_bytes(content)
    return AudioFile(name)


def read_with_libsndfile(file, start, count):
    with open_bytes(file) as stream, open_decoder(file, stream) as sound:
        return decoding._read_from_decoder(file, sound, start, count)


def find_outcome(read, *arguments):
    try:
        return read(*arguments).tobytes()
    except RowError as error:
        return error.kind, error.message


@pytest.fixture
def forbid_general_decoder(monkeypatch):
    def fail(*_arguments):
        pytest.fail("the quick way declined a regular file")

    return lambda: monkeypatch.setattr(decoding, "_read_from_decoder", fail)


def assert_spans_are_exact(content):
    whole = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0].T
    length = whole.shape[1]
    spans = [(0, length), (0, 1), (length - 1, 1), (length // 3, length // 2), (4096, 4096)]
    in_tar = AudioFile(save(bytes(512) + content + bytes(99), "tar").path, "a", 512, len(content))
    for file in save(content), in_tar:
        for start, count in spans:
            np.testing.assert_array_equal(
                read_samples(file, start, count), whole[:, start : start + count]
            )
    out = np.empty_like(whole, order="C")
    assert read_samples(in_tar, 0, length, out) is out
    np.testing.assert_array_equal(out, whole)


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
@pytest.mark.parametrize(
    ("channels", "rate", "level"),
    [(1, 16_000, 0.6), (2, 44_100, 1.0), (2, 11_025, 0.0), (3, 50_000, 0.4), (8, 88_210, 0.6)],
)
def test_flac_of_libflac_is_exact(subtype, channels, rate, level, forbid_general_decoder):
    forbid_general_decoder()
    signal = make_signal(70_001, channels)
    assert_spans_are_exact(
        encode_with_libsndfile(signal, rate, subtype=subtype, compression_level=level)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"ch_mode": "left_side", "frame_size": 192},
        {"ch_mode": "right_side", "lpc_type": "fixed", "frame_size": 100},
        {"ch_mode": "mid_side", "min_prediction_order": 32, "max_prediction_order": 32},
        {"ch_mode": "indep", "frame_size": 33_333, "lpc_coeff_precision": 3},
    ],
)
def test_flac_of_ffmpeg_is_exact(options, forbid_general_decoder):
    forbid_general_decoder()
    assert_spans_are_exact(encode_with_ffmpeg(make_signal(40_000, 2), "flac", "flac", **options))


@pytest.mark.parametrize("channels", [1, 3])
def test_plain_wav_is_exact(channels, forbid_general_decoder):
    forbid_general_decoder()
    assert_spans_are_exact(encode_with_libsndfile(make_signal(9000, channels), format="WAV"))


def test_real_speech_is_exact(shared, forbid_general_decoder):
    forbid_general_decoder()
    paths = sorted((shared / "data/LibriSpeech").rglob("*.flac"))
    assert len(paths) > 100
    for path in paths:
        expected = soundfile.read(path, dtype="float32")[0]
        assert np.array_equal(read_samples(AudioFile(str(path)), 0, len(expected))[0], expected)


def patch(content, position, replacement):
    return content[:position] + replacement + content[position + len(replacement) :]


def split_flac(content):
    """Return the metadata, and the frames of a file that has fewer than 128."""
    starts = [content.index(b"\xff\xf8", 42)]
    codes = content[starts[0] : starts[0] + 3]
    for start in range(starts[0] + 1, len(content)):
        if content.startswith(codes, start) and content[start + 4] == len(starts):
            starts.append(start)
    ends = [*starts[1:], len(content)]
    return content[: starts[0]], [content[a:b] for a, b in zip(starts, ends, strict=True)]


def compute_crc(content, polynomial, width):
    crc = 0
    for byte in content:
        crc ^= byte << (width - 8)
        for _ in range(8):
            crc = (crc << 1) ^ (polynomial if crc >> (width - 1) else 0)
    return crc.to_bytes(width // 8, "big")


def seal_frame(frame):
    """Give a changed frame the right checksums, as a faulty encoder would."""
    body = frame[:5] + compute_crc(frame[:5], 0x107, 8) + frame[6:-2]
    return body + compute_crc(body, 0x18005, 16)


def test_flac_with_codings_that_encoders_avoid_is_exact(forbid_general_decoder):
    def spell(value, width):
        return format(value % 2**width, f"0{width}b")

    fixed_order_1 = "0" + spell(9, 6) + "0" + spell(-1234, 16)
    four_partitions = "01" + spell(2, 4)
    unencoded = spell(31, 5) + spell(7, 5) + "".join(spell(n - 24, 7) for n in range(47))
    all_zeros = spell(31, 5) + spell(0, 5)
    long_runs = spell(0, 5) + "".join("0" * (5 * n) + "1" for n in range(48))
    wide_parameter = spell(20, 5) + "".join("1" + spell(n, 20) for n in range(48))
    bits = fixed_order_1 + four_partitions + unencoded + all_zeros + long_runs + wide_parameter
    bits += "0" * (-len(bits) % 8)
    head, _ = split_flac(encode_with_libsndfile(np.zeros(192)))
    body = int(bits, 2).to_bytes(len(bits) // 8, "big")
    frame = seal_frame(b"\xff\xf8\x10\x08\0\0" + body + bytes(2))
    file = save(patch(head, 8, b"\0\xc0\0\xc0") + frame)
    expected = read_with_libsndfile(file, 0, 192)
    forbid_general_decoder()
    np.testing.assert_array_equal(read_samples(file, 0, 192), expected)


def damage_flac(content, generator, rounds):
    """Yield the file with every kind of flaw, some of them harmless."""
    head, frames = split_flac(content)
    yield ID3V2 + content
    yield content + ID3V1
    yield content + content
    yield patch(content, 22, bytes(4))  # an unknown length
    for depth in 4, 8, 12, 20, 24, 32:
        packed = int.from_bytes(content[20:22], "big") & ~0x1F0 | (depth - 1) << 4
        yield patch(content, 20, packed.to_bytes(2, "big"))
    for _ in range(rounds):
        place = int(generator.integers(len(head), len(content)))
        number = int(generator.integers(len(frames) - 1))
        before, frame = head + b"".join(frames[:number]), frames[number]
        following, after = frames[number + 1], b"".join(frames[number + 2 :])
        yield patch(content, place, bytes([content[place] ^ 1 << generator.integers(8)]))
        yield patch(content, place, bytes(int(generator.integers(1, 3000))))
        yield patch(content, int(generator.integers(4, len(head))), generator.bytes(1))
        yield content[:place]
        yield content[:place] + content[place + 7 :]
        yield before + following + after
        yield before + frame + frame + following + after
        yield before + following + frame + after
        yield before + bytes(3) + frame + following + after
        for reach in 8, 40, len(frame):
            changed = patch(
                frame, int(generator.integers(min(reach, len(frame)))), generator.bytes(1)
            )
            yield before + seal_frame(changed) + following + after


def compare_on_damaged_flac(seed, rounds):
    """Hold every outcome to libsndfile's. Count the errors, and the spans that were read."""
    generator = np.random.default_rng(seed)
    channels, subtype = 1 + seed % 2, ("PCM_16", "PCM_16", "PCM_24")[seed % 3]
    length = 1152 * 12
    signal = make_signal(3 * length, channels, seed)[::3]
    if subtype == "PCM_16":
        content = encode_with_ffmpeg(
            signal, "flac", "flac", muxing={"metadata_header_padding": "8"}, frame_size=1152
        )
    else:
        content = encode_with_libsndfile(signal, subtype=subtype, compression_level=0.0)
    outcomes = Counter()
    for damaged in damage_flac(content, generator, rounds):
        file = save(damaged)
        start = int(generator.integers(length))
        for span in (0, length), (start, int(generator.integers(length - start)) + 1):
            expected = find_outcome(read_with_libsndfile, file, *span)
            assert find_outcome(read_samples, file, *span) == expected
            outcomes["samples" if isinstance(expected, bytes) else "errors"] += 1
    return outcomes


@pytest.mark.parametrize("seed", range(3))
def test_damaged_flac_gets_the_verdict_of_libsndfile(seed):
    outcomes = compare_on_damaged_flac(seed, rounds=15)
    assert outcomes["errors"] > 100
    assert outcomes["samples"] > 40


def test_the_flac_kernel_writes_only_its_output_whatever_it_reads():
    generator = np.random.default_rng(0)
    _, frames = split_flac(encode_with_libsndfile(make_signal(8192, 2)))
    settings = flac_kernel.Settings(RATE, 2, 16, 4096)
    buffer = np.full(3 * 8192, 7, np.float32)
    for size in generator.integers(0, 9000, 300):
        for filling in generator.bytes(size), generator.bytes(9) + bytes(size):
            out = buffer[8192:-8192].reshape(2, 4096)
            assert not flac_kernel.decode_frames(frames[0][:6] + filling, settings, 0, out)
    assert (buffer == 7).all()


DECODING_PROGRAM = """
import sys
from asrdata.audio.location import AudioFile
from asrdata.audio.samples import read_samples
for rows in 3, 300:
    totals = {read_samples(AudioFile("a.flac"), 0, 16_000).sum() for _ in range(rows)}
    print("numba" in sys.modules, *totals)
"""


@pytest.mark.parametrize("disable_jit", "01")
def test_only_a_long_job_loads_the_flac_kernel_and_numba_may_be_off(disable_jit):
    write_audio("a.flac")
    total = str(soundfile.read("a.flac", dtype="float32")[0].sum())
    ran = python("-c", DECODING_PROGRAM, env={"NUMBA_DISABLE_JIT": disable_jit})
    assert ran.stdout.split() == ["False", total, "True", total], ran.stderr


def encode_mp3(seconds, rate=RATE, channels=1, xing=True, **options):
    signal = make_signal(seconds * rate, channels) * 0.5
    muxing = {"write_xing": str(int(xing))}
    options = {"compression_level": 9, "b": 48_000, **options}
    return encode_with_ffmpeg(signal, "mp3", "libmp3lame", rate, muxing, **options)


MP3_FILES = {
    "constant bit rate": lambda: encode_mp3(20) + ID3V1,
    "stereo MPEG-1": lambda: encode_mp3(16, 44_100, 2),
    "variable bit rate": lambda: encode_with_libsndfile(make_signal(20 * RATE) / 2, format="MP3"),
    "no Xing header": lambda: encode_mp3(20, 22_050, xing=False),
    "no Xing header, and a varying bit rate": lambda: encode_mp3(40, 8000, xing=False, abr=1),
}


@pytest.mark.parametrize("kind", MP3_FILES)
def test_a_late_segment_of_an_mp3_equals_that_part_of_the_whole(
    kind, forbid_general_decoder, capfd
):
    file = save(MP3_FILES[kind]())
    with soundfile.SoundFile(file.path) as sound:
        whole, rate = sound.read(sound.frames, "float32", always_2d=True), sound.samplerate
    forbid_general_decoder()
    capfd.readouterr()
    starts = np.linspace(10 * rate, len(whole) - rate, 12, dtype=int).tolist()
    assert starts[-1] > starts[0]
    for start in starts:
        np.testing.assert_array_equal(read_samples(file, start, rate).T, whole[start:][:rate])
    assert not capfd.readouterr().err


@pytest.mark.parametrize("flaw", ["cut", "gap", "joined"])
def test_an_irregular_mp3_gets_the_verdict_of_libsndfile(flaw):
    content = encode_mp3(20, xing=flaw == "cut")
    middle = len(content) * 3 // 4
    flawed = {
        "cut": content[:middle],
        "gap": patch(content, middle, bytes(700)),
        "joined": content[:middle] + encode_mp3(5),
    }
    file = save(flawed[flaw])
    for start in range(10 * RATE, 21 * RATE, RATE // 2):
        try:
            expected = read_with_libsndfile(file, start, RATE)
        except RowError as error:
            assert find_outcome(read_samples, file, start, RATE) == (error.kind, error.message)
        else:
            np.testing.assert_allclose(read_samples(file, start, RATE), expected, atol=1e-6)


@pytest.mark.parametrize("command", ["check", "convert"])
def test_work_on_the_segments_of_an_mp3_grows_with_their_number(command, monkeypatch):
    work = Counter()
    seek, parse_frame = soundfile.SoundFile.seek, mp3.parse_frame

    def count_seek(sound, frames, whence=soundfile.SEEK_SET):
        if sound.mode == "r" and sound.format == "MP3" and whence == soundfile.SEEK_SET:
            work["frames"] += max(0, frames - seek(sound, 0, soundfile.SEEK_CUR)) // 576
        return seek(sound, frames, whence)

    def count_frame(header):
        work["frames"] += 1
        return parse_frame(header)

    monkeypatch.setattr(soundfile.SoundFile, "seek", count_seek)
    monkeypatch.setattr(mp3, "parse_frame", count_frame)
    minute = encode_mp3(60, 8000, xing=False, b=16_000)
    frames_walked = []
    for minutes in 1, 4:
        name = save(minute[minute.index(b"\xff") :] * minutes, f"{minutes}.mp3").path
        rows = [row(name, 5, f"at {at}", offset=at) for at in range(0, 60 * minutes, 5)]
        write_rows("m.json", rows)
        if command == "check":
            asrdata.check("m.json", audio="decode", jobs=1)
        else:
            asrdata.convert("m.json", output=f"out{minutes}", to="tarred", shuffle=True, jobs=1)
        frames_walked.append(work.pop("frames"))
    assert 800 < frames_walked[1] < 4.5 * frames_walked[0]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_SAMPLES", 10_000)
    monkeypatch.setattr(clip_chunks, "CHUNK_SAMPLES", 10_000)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("start", [0, 23_456])
@pytest.mark.parametrize(
    ("format", "subtype"),
    [("WAV", "FLOAT"), ("FLAC", None), ("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS")],
)
def test_chunks_add_up_to_the_span(format, subtype, start):
    file = save(encode_with_libsndfile(noise(4, channels=2), format=format, subtype=subtype))
    chunks = list(read_sample_chunks(file, start, 35_000))
    assert [chunk.shape[1] for chunk in chunks] == [10_000, 10_000, 10_000, 5000]
    np.testing.assert_array_equal(np.hstack(chunks), read_samples(file, start, 35_000))


@pytest.mark.parametrize("channels", [1, 2])
def test_resampled_chunks_add_up_to_the_resampled_whole(channels):
    whole = noise(1, channels=channels).T
    chunks = decoding.resample_chunks(np.array_split(whole, 5, axis=1), RATE, RATE, 22_051)
    joined = np.hstack([chunk for chunk, _ in chunks])
    np.testing.assert_allclose(joined, decoding.resample(whole, RATE, 22_051), atol=1e-6)


@pytest.mark.parametrize(("scales", "passes"), [((1, 1, 1), 1), ((1, 0.3, 1), 2), ((1, 0.3, 9), 3)])
def test_encoding_in_chunks_equals_encoding_the_whole(scales, passes):
    chunks = [noise(0.3, channels=2).T * np.float32(scale) for scale in scales]
    readings = []
    output = io.BytesIO()
    encoded = encode_chunks(lambda: readings.append(1) or chunks, RATE, output)
    content, extension = encode(np.hstack(chunks), RATE)
    assert encoded == (extension, 2, 14_400)
    assert len(readings) == passes
    assert len(output.getvalue()) == len(content)
    decoded = [soundfile.read(io.BytesIO(one))[0] for one in (output.getvalue(), content)]
    np.testing.assert_array_equal(*decoded)


@pytest.mark.usefixtures("small_chunks")
def test_check_holds_only_chunks_of_a_long_recording_and_sees_all_of_it():
    loud_end = np.concatenate([np.sign(noise(59)) / 32768, noise(1)])
    content = encode_with_libsndfile(loud_end)
    save(content, "a.flac")
    save(encode_with_libsndfile(loud_end, format="WAV"), "same.wav")
    save(patch(content, len(content) - 15_000, bytes(9)), "damaged.flac")
    save(encode_with_libsndfile(loud_end * 0), "silent.flac")
    names = ["a.flac", "same.wav", "damaged.flac", "silent.flac"]
    write_rows("m.json", [row(name, 60, f"{name} " * 50) for name in names])
    result = asrdata.check("m.json", audio="decode", jobs=1)
    found = Counter(problem.kind for problem in result.problems)
    assert found.items() >= {"duplicate_audio": 1, "undecodable_audio": 1, "silence": 1}.items()
    tracemalloc.start()
    try:
        asrdata.check("m.json", audio="decode", jobs=1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < loud_end.nbytes / 2
