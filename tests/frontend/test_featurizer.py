import json

import numpy as np
import pytest
import soundfile
import torch

from asrdata import AsrDataError, Featurizer
from tests.helpers import noise

NEMO_GOLDEN = ["", "_80", "_128", "_all_features", "_hamming_clamp", "_raw", "_splice3"]


@pytest.mark.parametrize("variant", NEMO_GOLDEN)
def test_features_match_nemos(shared, variant):
    name, folder = f"nemo{variant}", shared / "golden/features"
    settings = json.loads((folder / "index.json").read_text())[name]["settings"]
    compared = 0
    for clip, golden in np.load(folder / f"{name}.npz").items():
        path = next((shared / "data/LibriSpeech").rglob(f"{clip}.flac"))
        audio = soundfile.read(path, 24_037 if clip.startswith("7367") else -1, dtype="float32")[0]
        features, lengths = Featurizer.from_preset("nemo", **settings)(audio[None], [len(audio)])
        assert features.shape[1:] == golden.shape
        error = np.abs(features[0].numpy() - golden)
        assert error.mean() < 1e-4
        assert error.max() < 1e-2
        compared += lengths.item()
    assert compared == 346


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
    expected = (spectrum.abs().square().mT @ featurizer.mel_filters + 2**-24).log()[:, :-1]
    torch.testing.assert_close(featurizer(audio)[0], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("normalize", ["per_feature", "all_features", None])
def test_an_utterance_does_not_depend_on_its_batch(normalize):
    featurizer = Featurizer.from_preset("nemo", normalize=normalize, pad_to=16, pad_value=-7)
    batch = noise(2.0, channels=2).T.copy()
    batch[0, 8123:] = np.nan  # Padding may hold anything.
    with torch.autocast("cpu"):
        features, lengths = featurizer(batch, torch.tensor([8123, 32_000]))
    assert (features.shape, features.dtype, lengths.tolist()) == (
        (2, 208, 64),
        torch.float32,
        [50, 200],
    )
    torch.testing.assert_close(
        features[0, :50], featurizer(batch[:1, :8123])[0][0, :50], atol=1e-4, rtol=0
    )
    assert (features[0, 50:] == -7).all()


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


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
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
