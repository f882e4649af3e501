"""M4A, AAC, MP4 and WebM, in files that PyAV wrote."""

import json
import sys

import av
import numpy as np
import pytest
import soundfile

import asrdata
from asrdata.audio import media
from asrdata.audio.headers import read_info
from asrdata.audio.location import AudioFile
from asrdata.audio.samples import read_samples
from asrdata.errors import RowError

RATE = 48_000
RECORDINGS = {
    "phone.m4a": {"codec": "aac"},
    "lossless.m4a": {"codec": "alac"},
    "stereo.m4a": {"codec": "aac", "layout": "stereo"},
    "stream.aac": {"codec": "aac"},
    "browser.webm": {"codec": "libopus"},
    "video.mp4": {"codec": "aac", "has_picture": True},
    "late.mp4": {"codec": "aac", "has_picture": True, "delay": 1},
    "fragments.mp4": {
        "codec": "aac",
        "has_picture": True,
        "delay": 1,
        "movflags": "frag_keyframe+empty_moov",
    },
    "surround.m4a": {"codec": "aac", "layout": "5.1"},
    "video.mkv": {"codec": "libopus", "has_picture": True},
}


def write_recording(
    path, codec, layout="mono", has_picture=False, seconds=5, level=0.4, delay=0, **options
):
    times = np.arange(seconds * RATE) / RATE
    sweep = level * np.sin(2 * np.pi * (200 + 150 * times) * times)
    channels = range(len(av.AudioLayout(layout).channels))
    samples = np.stack([np.roll(sweep, 1_000 * channel) for channel in channels]).astype(np.float32)
    # Noise substitution would make a segment differ from the same part of the whole.
    codec_options = {"aac_pns": "0", "aac_coder": "fast"} if codec == "aac" else {}
    with av.open(str(path), "w", options=options) as container:
        if has_picture:
            picture = container.add_stream("mpeg4", rate=2, width=32, height=32)
        track = container.add_stream(codec, rate=RATE, layout=layout, options=codec_options)
        if has_picture:  # It goes on for longer than the sound.
            for _ in range(2 * seconds + 4):
                container.mux(picture.encode(av.VideoFrame(32, 32, "yuv420p")))
            container.mux(picture.encode())
        frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
        frame.sample_rate, frame.pts = RATE, delay * RATE
        container.mux(track.encode(frame))
        container.mux(track.encode())
    return AudioFile(str(path))


def decode_with_pyav(path):
    resampler = av.AudioResampler("fltp")
    with av.open(path) as container:
        frames = [out for frame in container.decode(audio=0) for out in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray() for frame in frames], axis=1)


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_whole_and_its_segments_are_what_pyav_decodes(tmp_path, name):
    file = write_recording(tmp_path / name, **RECORDINGS[name])
    expected = decode_with_pyav(file.path)
    info = read_info(file)
    assert info.sample_rate == RATE
    assert (info.channels, info.samples) == expected.shape
    assert info.shortfall is None
    np.testing.assert_array_equal(read_samples(file, 0, info.samples), expected)
    for start in 1, RATE + 7, 3 * RATE + 12_345, info.samples - 5_000:
        segment = read_samples(file, start, 5_000)
        np.testing.assert_allclose(segment, expected[:, start : start + 5_000], atol=1e-4)


@pytest.mark.parametrize("name", ["phone.m4a", "stream.aac", "browser.webm", "video.mp4"])
def test_a_late_segment_does_not_decode_what_lies_before_it(tmp_path, name, monkeypatch):
    file = write_recording(tmp_path / name, **RECORDINGS[name])
    starts = []
    count_samples = media._count_samples

    def record_start(frames, position):
        starts.append(position)
        return count_samples(frames, position)

    monkeypatch.setattr(media, "_count_samples", record_start)
    read_samples(file, int(4.5 * RATE), 1_000)
    assert min(starts) > 3 * RATE


@pytest.mark.parametrize(
    ("name", "options"),
    [("phone.m4a", {"movflags": "faststart"}), ("stream.aac", {}), ("browser.webm", {})],
)
def test_a_recording_that_breaks_off_is_truncated(tmp_path, name, options):
    path = tmp_path / name
    file = write_recording(path, **RECORDINGS[name], **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    info = read_info(file)
    assert info.truncated
    assert 1 < info.seconds < 4
    assert read_samples(file, 0, info.samples).shape == (1, info.samples)


def test_an_m4a_without_its_index_is_refused(tmp_path):
    path = tmp_path / "phone.m4a"
    file = write_recording(path, "aac")
    path.write_bytes(path.read_bytes()[:10_000])
    with pytest.raises(RowError, match="damaged or incomplete"):
        read_info(file)


@pytest.mark.parametrize("name", ["phone.m4a", "browser.webm"])
def test_a_hole_in_the_middle_is_damage(tmp_path, name):
    path = tmp_path / name
    file = write_recording(path, **RECORDINGS[name], cluster_time_limit="500")
    content = bytearray(path.read_bytes())
    middle, size = len(content) // 2, len(content) // 5
    content[middle : middle + size] = bytes(size)
    path.write_bytes(content)
    with pytest.raises(RowError, match="damaged"):
        read_info(file)


def write_timed_seconds(path, starts):
    """Write a second of silence at each of these times."""
    with av.open(str(path), "w") as container:
        track = container.add_stream("pcm_s16le", rate=1_000, layout="mono")
        for start in starts:
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 1_000), np.int16), "s16", "mono")
            frame.sample_rate, frame.pts = 1_000, round(start * 1_000)
            container.mux(track.encode(frame))
    return AudioFile(str(path))


def test_clocks_may_drift_apart_but_holes_do_not_hide_in_that(tmp_path):
    seconds = np.arange(1_000)
    info = read_info(write_timed_seconds(tmp_path / "drift.mkv", seconds * 1.0005))
    assert (info.seconds, info.shortfall) == (1_000, None)
    holes = {"one.mkv": seconds + 0.5 * (seconds > 900), "many.mkv": seconds * 1.02}
    for name, starts in holes.items():
        with pytest.raises(RowError, match="audio is missing"):
            read_info(write_timed_seconds(tmp_path / name, starts))


def test_a_video_without_sound_says_so(tmp_path):
    with av.open(str(tmp_path / "silent.mp4"), "w") as container:
        picture = container.add_stream("mpeg4", rate=2, width=32, height=32)
        container.mux(picture.encode(av.VideoFrame(32, 32, "yuv420p")))
        container.mux(picture.encode())
    with pytest.raises(RowError, match="has no audio track"):
        read_info(AudioFile(str(tmp_path / "silent.mp4")))


def test_without_pyav_the_error_names_it(tmp_path, monkeypatch):
    file = write_recording(tmp_path / "phone.m4a", "aac", seconds=1)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(RowError, match="pip install av"):
        read_info(file)


def test_convert_makes_flac_even_of_a_recording_that_overshoots(tmp_path):
    file = write_recording(tmp_path / "loud.m4a", "aac", level=1.1)
    expected = decode_with_pyav(file.path)[0]
    assert expected.max() > 1
    manifest = tmp_path / "rows.json"
    row = {"audio_filepath": file.path, "duration": 5.0, "text": "a sweep"}
    manifest.write_text(json.dumps(row) + "\n")
    asrdata.convert(manifest, output=tmp_path / "out", to="files")
    (written,) = (tmp_path / "out").rglob("*.flac")
    samples, _ = soundfile.read(written, dtype="float32")
    np.testing.assert_allclose(samples, expected[: 5 * RATE].clip(-1, 1), atol=2**-15)
