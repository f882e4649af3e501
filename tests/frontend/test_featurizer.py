import lhotse
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lhotse import CutSet, FeatureExtractor, NumpyFilesWriter, Recording
from lhotse.dataset import OnTheFlyFeatures

from asrdata import AsrDataError, AsrDataWarning, Featurizer
from asrdata.config.presets import PRESETS
from asrdata.frontend.featurizer import check_audio
from tests.helpers import noise, write_audio


@pytest.mark.parametrize(("window", "n_fft"), [(400, 512), (321, 512), (400, 400), (320, 401)])
def test_frames_lie_where_torch_stft_puts_them(window, n_fft):
    audio = torch.from_numpy(noise(0.5).T)
    featurizer = Featurizer.from_preset(
        "nemo", window_size=(window + 0.5) / 16_000, n_fft=n_fft, preemph=None, normalize=None
    )
    taper = torch.hann_window(window, periodic=False)
    spectrum = torch.stft(
        audio, n_fft, 160, window, taper, pad_mode="constant", return_complex=True
    )
    expected = (spectrum.abs().square().mT @ featurizer.constants.mel_filters + 2**-24).log()[
        :, :-1
    ]
    torch.testing.assert_close(featurizer(audio)[0], expected, atol=1e-3, rtol=0)


VARIANTS = [
    *((preset, {}) for preset in PRESETS),
    ("nemo", {"normalize": "all_features", "frame_splicing": 2}),
    ("nemo-2.4", {"trim": "nemo", "trim_db": 3, "mel_scale": None, "mag_power": 1}),
    ("whisper", {"pad_audio": None}),
]


@pytest.mark.parametrize(("preset", "fields"), VARIANTS)
def test_an_utterance_does_not_depend_on_its_batch(preset, fields):
    featurizer = Featurizer.from_preset(preset, pad_to=16, pad_value=-7, **fields)
    batch = noise(2.0, channels=2).T.copy()
    batch[0, 8123:] = np.nan  # Padding may hold anything.
    with torch.autocast("cpu"):
        features, lengths = featurizer(batch, torch.tensor([8123, 32_000]))
    alone, (count,) = featurizer(batch[:1, :8123])
    assert (features.shape[1] % 16, features.dtype, lengths[0]) == (0, torch.float32, count)
    torch.testing.assert_close(features[0, :count], alone[0, :count], atol=1e-4, rtol=0)
    assert (features[0, count:] == -7).all()


@given(st.sampled_from(list(PRESETS)), st.integers(1, 1500), st.booleans())
def test_very_short_or_silent_audio_is_finite_or_refused(preset, length, silent):
    featurizer = Featurizer.from_preset(preset, pad_audio=None)
    try:
        features, frames = featurizer(noise(0.1).T[:, :length] * (not silent))
    except AsrDataError as error:
        assert ("too short" in str(error), length < 400) == (True, True)
    else:
        assert features.isfinite().all()
        assert features.shape[1] == frames == featurizer.config.frames(length)


@settings(max_examples=150)
@given(
    st.sampled_from(list(PRESETS)),
    st.lists(st.sampled_from([0, 1, 37, 160, 255, 1999]), max_size=12),
    st.integers(400, 900),
)
def test_a_stream_gives_the_offline_frames_for_chunks_of_any_size(preset, sizes, rest):
    bins = Featurizer.from_preset(preset).config.bins
    fixed = {"normalize": "fixed", "fixed_mean": np.arange(bins), "fixed_std": np.full(bins, 3)}
    featurizer = Featurizer.from_preset(preset, pad_audio=None, dynamic_range=None, **fixed)
    audio = noise(2.0)[: sum(sizes) + rest, 0]
    stream = featurizer.stream()
    pieces = [*map(stream.feed, np.split(audio, np.cumsum(sizes, dtype=int))), stream.finish()]
    torch.testing.assert_close(torch.cat(pieces), featurizer(audio[None])[0][0], atol=1e-4, rtol=0)
    assert len(pieces[-1]) <= 3


def test_a_stream_refuses_what_needs_the_whole_utterance():
    with pytest.raises(AsrDataError, match="with_statistics"):
        Featurizer().stream()


def test_layout_type_fixed_shape_and_a_window_of_ones_own():
    audio = noise(0.5).T
    features, frames = Featurizer.from_preset(
        "nemo", window=np.hanning(320), layout="bins_first", dtype="float16", pad_frames=70
    )(audio)
    assert (features.shape, features.dtype, frames) == ((1, 64, 70), torch.float16, 50)
    assert torch.equal(features[..., :50].mT, Featurizer()(audio)[0].half())
    with pytest.raises(AsrDataError, match="exceed pad_frames"):
        Featurizer.from_preset("nemo", pad_frames=49)(audio)


def test_arrays_and_dlpack_are_not_copied():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    audio = noise(0.5).reshape(1, -1)
    assert {check_audio(x, None)[0].data_ptr() for x in (audio, Foreign(audio))} == {
        audio.ctypes.data
    }


@pytest.mark.parametrize("preset", ["nemo", "kaldi-mfcc", "dali-rnnt", "whisper"])
def test_it_is_a_lhotse_extractor(preset):
    for seconds in 1.0, 0.7371:
        write_audio(f"{seconds}.wav", seconds)
    cuts = CutSet.from_cuts(Recording.from_file(f"{s}.wav").to_cut() for s in (1.0, 0.7371))
    featurizer = Featurizer.from_preset(preset)
    featurizer.to_yaml("f.yaml")
    assert FeatureExtractor.from_yaml("f.yaml").config == featurizer.config
    stored = cuts.compute_and_store_features(featurizer, "feats", storage_type=NumpyFilesWriter)
    lhotse.validate(stored.to_eager(), read_data=True)
    features, lengths = OnTheFlyFeatures(featurizer)(cuts)
    for row, cut in enumerate(stored):
        assert np.array_equal(features[row, : lengths[row]], cut.load_features())
        assert np.array_equal(features[row, :20], featurizer(cut.load_audio())[0][0, :20])


def test_fixed_statistics_and_old_versions_in_nemo_configs():
    statistics = {"fixed_mean": [1.0] * 64, "fixed_std": [2.0] * 64}
    fixed = Featurizer.from_nemo({"normalize": statistics, "pad_to": 0}).eval()
    audio = noise(0.5, channels=2).T
    torch.testing.assert_close(
        fixed(audio)[0], (Featurizer.from_preset("nemo", normalize=None)(audio)[0] - 1) / 2
    )
    with pytest.warns(AsrDataWarning, match="preset nemo-2.4"):
        Featurizer.from_nemo({"nemo_version": "1.23.0", "preprocessor": {"features": 80}})
    old = Featurizer.from_nemo(
        {"preprocessor": {"params": {"stft_conv": True}}}, "nemo-pre-1.0"
    ).config
    assert (old.window, old.frames(16_001), old.frames(16_000)) == ("hann_periodic", 101, 100)


def test_dither_is_for_training_only():
    featurizer, audio = Featurizer.from_nemo({"features": 80}), noise(0.5).T
    assert not torch.equal(featurizer(audio)[0], featurizer(audio)[0])
    assert torch.equal(featurizer.eval()(audio)[0], featurizer(audio)[0])


def test_odd_audio_gives_finite_features_or_a_named_error():
    featurizer = Featurizer()
    assert featurizer(torch.zeros(2, 16_000), [160, 16_000])[0].abs().max() == 0
    for audio, message in (
        (torch.zeros(1, 100), "too short"),
        (torch.full((1, 800), torch.nan), "NaN"),
        (torch.zeros(1, 800, dtype=torch.int16), "floats within"),
        (torch.zeros(800), r"\(batch, samples\)"),
    ):
        with pytest.raises(AsrDataError, match=message):
            featurizer(audio)


def test_a_misspelt_setting_gets_a_suggestion():
    with pytest.raises(AsrDataError, match="Did you mean 'window_size'"):
        Featurizer.from_preset("nemo", windowsize=0.025)
    with pytest.raises(AsrDataError, match="Did you mean 'per_feature'"):
        Featurizer.from_nemo({"normalize": "per_features"})


@pytest.mark.gpu
def test_cuda_equals_the_cpu():
    audio, lengths = torch.from_numpy(noise(2.0, channels=2).T), [9000, 32_000]
    with torch.autocast("cuda"):
        features, _ = Featurizer().cuda()(audio.cuda(), lengths)
    torch.testing.assert_close(features.cpu(), Featurizer()(audio, lengths)[0], atol=1e-3, rtol=0)


def test_casting_a_model_to_half_precision_leaves_the_features_alone():
    audio = noise(0.5).T
    assert torch.equal(
        torch.nn.Sequential(Featurizer()).bfloat16()(audio)[0], Featurizer()(audio)[0]
    )
