"""Every preset against its peer: live where the peer is installed, and else its stored output."""

from dataclasses import dataclass
from pathlib import Path

import lhotse
import numpy as np
import pytest
import torch

import asrdata
from asrdata import AsrDataError, Featurizer, FeaturizerConfig
from asrdata.config.features import CHOICES
from asrdata.config.presets import make_preset_config
from asrdata.frontend.backends.dali import DaliFeaturizer
from asrdata.frontend.backends.kernel import kernel_for
from asrdata.frontend.trimming import find_speech_span
from tests.frontend.golden import SPECIAL, golden_cases
from tests.helpers import row, whisper_tiny, write_audio, write_rows

REFERENCES = np.load(Path(__file__).with_name("references.npz"))
AUDIO = REFERENCES["pcm"] / np.float32(32768)


def frames_that_agree(featurizer, audio, expected, most=1e-2):
    features, frames = featurizer(audio[None])
    assert features.shape[1:] == np.shape(expected)
    error = np.abs(features[0].cpu().numpy() - np.asarray(expected))
    assert error.mean() < 1e-4
    assert error.max() < most
    return frames.item()


def test_every_golden_file(shared):
    compared = [
        frames_that_agree(featurizer, audio, golden, 2e-3 if "mfcc" in name else 1e-2)
        for name, featurizer, audio, golden in golden_cases(shared)
    ]
    assert (len(compared), sum(compared)) == (44, 18_396)


@pytest.mark.parametrize(
    ("name", "frames"),
    [("nemo", 77), ("dali", 78), ("dali-rnnt", 26), ("dali-inference", 26), ("dali_trim", 54)],
)
def test_stored_outputs_of_nemo_and_dali(name, frames):
    preset, fields = SPECIAL.get(name, (name, {}))
    assert (
        frames_that_agree(Featurizer.from_preset(preset, **fields), AUDIO, REFERENCES[name])
        == frames
    )


def test_nemos_trimming_is_librosas():
    assert 0 < REFERENCES["librosa_span"][0] < REFERENCES["librosa_span"][1] < len(AUDIO)
    assert find_speech_span(AUDIO, "nemo", 30) == tuple(REFERENCES["librosa_span"])


def test_kaldi_as_torchaudio_has_it_and_lhotse():
    from torchaudio.compliance import kaldi

    scaled = torch.tensor(AUDIO[None] * 32768)
    peers = {
        "kaldi-fbank": kaldi.fbank(scaled),
        "kaldi-mfcc": kaldi.mfcc(scaled, use_energy=True),
        "lhotse-fbank": lhotse.Fbank().extract(AUDIO, 16_000),
        "lhotse-mfcc": lhotse.Mfcc().extract(AUDIO, 16_000),
    }
    compared = [
        frames_that_agree(Featurizer.from_preset(name), AUDIO, peer) for name, peer in peers.items()
    ]
    assert compared == [75, 75, 77, 77]


def test_speechbrains_stored_output():
    """The file holds what `speechbrain.lobes.features.Fbank()` of 1.1.2 makes of `AUDIO`."""
    expected = np.load(Path(__file__).with_name("speechbrain_fbank.npy"))
    assert frames_that_agree(Featurizer.from_preset("speechbrain"), AUDIO, expected) == 78


@pytest.mark.parametrize(
    "field", ["preemph_mode", "edge", "mel_scale", "log_zero_guard_type", "trim"]
)
def test_the_kernel_and_dali_decline_a_choice_that_is_added_later(field, monkeypatch):
    monkeypatch.setitem(CHOICES, field, (*CHOICES[field], "new"))
    config = FeaturizerConfig(**{field: "new"})
    assert kernel_for(config) is None
    with pytest.raises(AsrDataError, match=f"cannot express {field}='new'"):
        DaliFeaturizer(config)


def test_the_kernel_and_dali_decline_what_they_do_not_know():
    @dataclass(frozen=True, kw_only=True)
    class WithDeltas(FeaturizerConfig):
        deltas: int = 2

    assert kernel_for(FeaturizerConfig()) is not None
    assert kernel_for(WithDeltas()) is None
    with pytest.raises(AsrDataError, match="cannot express deltas=2"):
        DaliFeaturizer(WithDeltas())
    with pytest.raises(AsrDataError, match="cannot express mel_scale='speechbrain'"):
        DaliFeaturizer(make_preset_config("speechbrain", {}))


def test_whisper_as_transformers_has_it():
    transformers = pytest.importorskip("transformers")
    theirs = transformers.WhisperFeatureExtractor()(AUDIO, sampling_rate=16_000).input_features[0].T
    assert frames_that_agree(Featurizer.from_preset("whisper"), AUDIO, theirs) == 3000


@pytest.mark.filterwarnings("ignore")
def test_whisper_transcribes_the_same_from_our_features(librispeech):
    name = whisper_tiny()
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    processor, model = (
        WhisperProcessor.from_pretrained(name),
        WhisperForConditionalGeneration.from_pretrained(name),
    )
    (batch,) = asrdata.make_dataloader(
        {"manifest_filepath": librispeech / "test-clean.json", "batch_size": 4}
    )
    ours, _ = Featurizer.from_preset("whisper", layout="bins_first")(
        batch.audio, batch.audio_lengths
    )
    audio = [cut.load_audio()[0] for cut in batch.cuts]
    theirs = processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
    texts = [
        processor.batch_decode(model.generate(f, language="en"), skip_special_tokens=True)
        for f in (ours, theirs)
    ]
    assert texts[0] == texts[1]
    assert [len(text.split()) > 3 for text in texts[0]] == [True] * 4


DALI_CASES = [
    *(
        (preset, {})
        for preset in ("nemo", "nemo-2.4", "nemo-pre-1.0", "dali", "dali-rnnt", "dali-inference")
    ),
    (
        "dali",
        {
            "trim": "dali",
            "trim_db": 30,
            "normalize": "all_features",
            "mag_power": 1,
            "frame_splicing": 2,
        },
    ),
    (
        "nemo",
        {
            "mel_scale": "htk",
            "mel_norm": None,
            "normalize": "fixed",
            "fixed_mean": [1] * 64,
            "fixed_std": [2] * 64,
        },
    ),
]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("preset", "fields"), DALI_CASES)
def test_the_dali_back_end_equals_the_torch_one(preset, fields, device):
    pytest.importorskip("nvidia.dali")
    config = make_preset_config(preset, fields)
    expected = Featurizer(config)(AUDIO[None])[0][0]
    assert frames_that_agree(DaliFeaturizer(config, device), AUDIO, expected) == len(expected) > 20


def test_what_dali_cannot_express_is_refused_by_name():
    with pytest.raises(AsrDataError, match=r"preemph_mode='frame'.*remove_dc=True"):
        DaliFeaturizer(make_preset_config("kaldi-fbank", {}))


def test_compare(cli):
    write_audio("a.wav")
    write_rows("m.json", [row()])
    Path("model.yaml").write_text("preprocessor: {features: 80, window_size: 0.025, n_fft: 512}")

    def compare(a, b, *more):
        ran = cli("compare", "m.json", "--a", a, "--b", b, "--json", *more)
        return ran.code, ran.json

    code, same = compare("model.yaml", "nemo,features=80,window_size=0.025")
    assert (code, same["max_error"], same["frames"], list(same["differing_settings"])) == (
        0,
        0,
        100,
        ["pad_to"],
    )
    code, versions = compare("nemo", "nemo-2.4")
    assert (code, versions["frame_differences"], versions["max_error"] > 1e-2) == (
        1,
        {"1": 1},
        True,
    )
    assert versions["differing_settings"]["edge"] == {"a": "zeros", "b": "reflect"}
    assert compare("nemo", "nemo,window=hamming")[0] == 1
    assert (
        compare("nemo", "nemo,window=hamming", "--mean-tolerance", 1, "--max-tolerance", 9)[0] == 0
    )
    assert "different sizes" in cli("compare", "m.json", "--a", "nemo", "--b", "kaldi-mfcc").out
    assert "Did you mean 'whisper'" in compare("nemo", "wisper")[1]["error"]


def test_compare_and_the_data_loader_with_dali():
    pytest.importorskip("nvidia.dali")
    for number in range(5):
        write_audio(f"{number}.wav", 1 + number / 7, seed=number)
    write_rows("m.json", [row(f"{n}.wav", None) for n in range(5)])
    result = asrdata.compare("m.json", a="nemo-2.4", b="dali:nemo-2.4")
    assert (result.passed, result.frames, result.max_error > 0) == (True, 646, True)
    asrdata.convert("m.json", output="tarred", to="tarred")
    for source in "m.json", "tarred":
        train_ds = {"manifest_filepath": source, "batch_size": 5, "num_workers": 1}
        (ours,) = asrdata.make_dataloader(train_ds, featurizer="nemo")
        (dalis,) = asrdata.make_dataloader({**train_ds, "use_dali": True}, device="cpu")
        torch.testing.assert_close(dalis.features, ours.features, atol=1e-3, rtol=0)
