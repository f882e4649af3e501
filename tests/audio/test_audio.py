import io
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from lhotse.utils import compute_num_samples

from asrdata.audio.containers.flac import read_intact_header
from asrdata.audio.headers import read_info
from asrdata.audio.location import AudioFile
from asrdata.audio.samples import encode, read_samples, to_samples
from asrdata.errors import RowError
from tests.helpers import noise, write_audio

FORMATS = {
    "a.wav": {},
    "a.flac": {},
    "a.sph": {"format": "NIST"},
    "a.ogg": {},
    "a.opus": {"format": "OGG", "subtype": "OPUS"},
    "a.mp3": {},
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_its_length_and_any_span(name):
    write_audio(name, 3.0, 24_000, channels=2, **FORMATS[name])
    info = read_info(AudioFile(name))
    assert (info.sample_rate, info.channels, info.samples) == (24_000, 2, 72_000)
    assert not info.truncated
    whole = soundfile.read(name, dtype="float32")[0].T
    span = read_samples(AudioFile(name), 40_000, 5_000)
    np.testing.assert_allclose(span, whole[:, 40_000:45_000], atol=0.02 if "opus" in name else 1e-6)


@pytest.mark.parametrize("name", FORMATS)
def test_samples_are_believed_over_the_header(name):
    write_audio(name, 6.0, **FORMATS[name])
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) * 2 // 3])
    info = read_info(AudioFile(name))
    assert info.truncated
    assert 2.0 < info.seconds < 4.1
    assert read_samples(AudioFile(name), 0, info.samples).shape == (1, info.samples)


@given(st.integers(1, 200_000), st.sampled_from([8000, 44_100, 192_000]), st.integers(1, 3))
def test_the_quick_flac_header_equals_libsndfile(samples, rate, channels):
    soundfile.write("a.flac", noise(samples / rate, rate, channels), rate)
    info = read_info(AudioFile("a.flac"))
    assert (info.samples, info.sample_rate, info.channels) == (samples, rate, channels)


def test_a_streamed_wav_is_not_truncated():
    write_audio("a.wav")
    content = bytearray(Path("a.wav").read_bytes())
    content[4:8] = content[40:44] = b"\xff\xff\xff\xff"
    Path("a.wav").write_bytes(content)
    info = read_info(AudioFile("a.wav"))
    assert (info.samples, info.truncated) == (16_000, False)


@pytest.mark.parametrize(
    ("content", "kind"),
    [(None, "missing_audio"), (b"", "empty_audio"), (b"x" * 99, "undecodable_audio")],
)
def test_unreadable_audio_says_why(content, kind):
    if content is not None:
        Path("a.flac").write_bytes(content)
    with pytest.raises(RowError, match=r"a\.flac") as raised:
        read_info(AudioFile("a.flac"))
    assert raised.value.kind == kind


@given(st.integers(0, 10**8), st.sampled_from([8000, 16_000, 22_050, 44_100]))
def test_seconds_become_samples_as_in_lhotse(hundredths_of_ms, rate):
    seconds = hundredths_of_ms / 100_000
    assert to_samples(seconds, rate) == compute_num_samples(seconds, rate)


@pytest.mark.parametrize(
    ("scale", "subtype", "error"), [(1, "PCM_16", 0), (0.3, "PCM_24", 1e-7), (9.1, "FLOAT", 0)]
)
def test_encoding_loses_nothing_audible_and_never_clips(scale, subtype, error):
    samples = noise(0.5, channels=2).T * np.float32(scale)
    with soundfile.SoundFile(io.BytesIO(encode(samples, 16_000)[0])) as sound:
        assert sound.subtype == subtype
        np.testing.assert_allclose(sound.read(dtype="float32").T, samples, atol=error, rtol=0)


@pytest.mark.parametrize("missing", [1, 100, 1000])
def test_a_flac_that_lacks_its_very_end_is_truncated(missing):
    write_audio("a.flac")
    content = Path("a.flac").read_bytes()
    assert read_intact_header(io.BytesIO(content), content, len(content))
    Path("a.flac").write_bytes(content[:-missing])
    assert read_info(AudioFile("a.flac")).truncated
