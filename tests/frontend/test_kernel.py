"""The CPU kernel gives what torch does, and stands in for it only where nothing can tell."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from lhotse.utils import compute_num_frames
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from asrdata import AsrDataError, Featurizer
from asrdata.config.presets import PRESETS, make_preset_config
from asrdata.frontend.backends.kernel import kernel_for
from asrdata.frontend.backends.simd.log_mel import compute_log
from asrdata.frontend.backends.simd.vectors import LANES, load, store
from asrdata.frontend.dispatch import choose_kernel
from asrdata.frontend.lhotse_frames import select_lhotse_frames
from asrdata.frontend.transforms import add_white_noise
from asrdata.runtime.jit import compiled
from tests.helpers import noise, python

FILTER_BANKS = [
    *("nemo", "nemo-2.4", "nemo-pre-1.0", "dali", "dali-rnnt", "dali-inference"),
    *("kaldi-fbank", "lhotse-fbank"),
]
AUDIO = noise(1.0, channels=3).T.copy()


def featurize_with_torch(featurizer, audio, lengths=None):
    """Audio that needs a gradient goes through torch."""
    features, frames = featurizer(torch.tensor(audio, requires_grad=True), lengths)
    assert features.requires_grad
    return features.detach(), frames


def uses_kernel(featurizer, audio):
    return choose_kernel(audio, featurizer.config, featurizer.constants) is not None


@st.composite
def configs(draw):
    n_fft = draw(st.sampled_from([16, 32, 64, 128, 256, 512, 1024, 2048]))
    choices = {
        "scale": st.just(2.0),
        "preemph": st.sampled_from([None, 0.5]),
        "preemph_mode": st.sampled_from(["signal", "signal_clamped", "frame"]),
        "centering": st.sampled_from(["window", "fft", "hop", None]),
        "edge": st.sampled_from(["zeros", "reflect", "mirror"]),
        "frame_count": st.sampled_from(["floor", "floor+1", "ceil", "round", "whole"]),
        "remove_dc": st.booleans(),
        "window": st.sampled_from(["hamming", "rectangular"]),
        "power_offset": st.just(0.1),
        "mel_scale": st.sampled_from(["slaney", "htk", "kaldi", "speechbrain"]),
        "log_zero_guard_type": st.sampled_from(["add", "clamp"]),
        "frame_splicing": st.integers(1, 3),
        "splicing": st.sampled_from(["repeat", "stack"]),
        "trim": st.sampled_from(["nemo", "dali"]),
        "pad_audio": st.just(0.3),
        "pad_to": st.just(16),
        "pad_value": st.just(-7),
        "layout": st.just("bins_first"),
    }
    fields = {
        "n_fft": n_fft,
        "window_size": (draw(st.integers(9, n_fft)) + 0.5) / 16_000,
        "window_stride": (draw(st.sampled_from([7, 160, 600])) + 0.5) / 16_000,
        "features": draw(st.sampled_from([1, 5, 16, 23, 80])),
        "normalize": draw(st.sampled_from([None, "per_feature", "all_features"])),
        "trim_db": 0.5,
        "scale": 1.0,
        # Both guards keep rounding noise from being blown up, in which the two may differ.
        "log_zero_guard_value": 1e-5,
        "normalize_guard": 0.5,
        **draw(st.fixed_dictionaries({}, optional=choices)),
    }
    return make_preset_config(draw(st.sampled_from(FILTER_BANKS)), fields)


@settings(max_examples=300)
@given(configs(), st.lists(st.integers(1, 12_000), min_size=3, max_size=3))
def test_the_kernel_equals_torch(config, lengths):
    featurizer = Featurizer(config)
    assert uses_kernel(featurizer, torch.from_numpy(AUDIO))
    try:
        expected, expected_frames = featurize_with_torch(featurizer, AUDIO, lengths)
    except AsrDataError as torchs_error:
        with pytest.raises(AsrDataError) as error:
            featurizer(AUDIO, lengths)
        assert str(error.value) == str(torchs_error)
        return
    features, frames = featurizer(AUDIO, lengths)
    torch.testing.assert_close(frames, expected_frames)
    torch.testing.assert_close(features, expected, atol=1e-3, rtol=0)
    assert features.is_contiguous()


@pytest.mark.parametrize("preset", FILTER_BANKS)
@pytest.mark.parametrize("fields", [{}, {"normalize": "fixed"}, {"dtype": "float16"}])
def test_each_filter_bank_equals_torch_as_it_is(preset, fields):
    if "normalize" in fields:
        bins = make_preset_config(preset, {}).bins
        fields = {**fields, "fixed_mean": np.arange(bins), "fixed_std": np.arange(bins) + 1}
    featurizer, lengths = Featurizer.from_preset(preset, **fields), [16_000, 9001, 4000]
    assert uses_kernel(featurizer, torch.from_numpy(AUDIO))
    features, _ = featurizer(AUDIO, lengths)
    expected, _ = featurize_with_torch(featurizer, AUDIO, lengths)
    torch.testing.assert_close(features, expected, atol=1e-3, rtol=1e-3 * ("dtype" in fields))


@settings(max_examples=150)
@given(configs(), st.lists(st.sampled_from([0, 1, 37, 160, 1999, 5000]), max_size=8))
def test_an_utterance_is_the_same_alone_in_a_batch_and_in_chunks(config, sizes):
    kernel, samples = kernel_for(config), AUDIO[0, : sum(sizes) + 2500]
    assume(not config.trim)
    alone = kernel.featurize(samples)
    batch, frames = Featurizer(config)(AUDIO[[1, 0]], [16_000, len(samples)])
    row = batch[1].T if config.layout == "bins_first" else batch[1]
    np.testing.assert_array_equal(row[: frames[1]], alone)
    *chunks, last = np.split(samples, np.cumsum(sizes, dtype=int))
    streamed = kernel.featurize_chunks([*((chunk, False) for chunk in chunks), (last, True)])
    np.testing.assert_array_equal(np.concatenate(list(streamed)), alone)


@compiled
def take_logarithms(values):
    for place in range(0, len(values), LANES):
        store(values, place, compute_log(load(values, place)))


def test_the_logarithm_is_as_exact_as_float32():
    everywhere = np.geomspace(2.0**-126, 2.0**127.99, 2**16)
    values = np.concatenate([everywhere, np.linspace(0.5, 2, 2**16)]).astype(np.float32)
    expected = np.log(values, dtype=np.float64)
    take_logarithms(values)
    np.testing.assert_allclose(values, expected, rtol=3e-7, atol=0)


@pytest.mark.parametrize("preset", ["nemo", "dali", "lhotse-fbank"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_row_that_is_not_finite_is_named(preset, value):
    audio = AUDIO.copy()
    audio[1, 5000] = value
    with pytest.raises(AsrDataError, match=r"rows \[1\] have NaN"):
        Featurizer.from_preset(preset)(audio)


def test_samples_may_lie_anywhere_in_memory():
    kernel, samples = kernel_for(Featurizer().config), AUDIO[0]
    read_only_and_unaligned = np.frombuffer(b"\0" + samples.tobytes(), np.float32, offset=1)
    strided = np.repeat(samples, 2)[::2]
    for other in read_only_and_unaligned, strided, samples.astype(np.float64):
        np.testing.assert_array_equal(kernel.featurize(other), kernel.featurize(samples))


@pytest.mark.parametrize("preset", ["nemo", "kaldi-fbank"])
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_dither_is_torchs_noise_for_the_padded_batch(preset, needs_gradient):
    """A seeded program gets the release's dither, and the release's random numbers after it."""
    plain, lengths = Featurizer.from_preset(preset), [16_000, 9001, 4000]
    audio = torch.tensor(AUDIO, requires_grad=needs_gradient)
    torch.manual_seed(1)
    expected, _ = plain(audio + 0.25 * torch.randn_like(audio), lengths)
    expected_state = torch.get_rng_state()
    torch.manual_seed(1)
    features, _ = Featurizer.from_preset(preset, dither=0.25 * plain.config.scale)(audio, lengths)
    assert torch.equal(features, expected)
    assert torch.equal(torch.get_rng_state(), expected_state)


@pytest.mark.parametrize("count", [0, 1, 2, 7, 100, 3001, 500_000])
def test_noise_and_its_generators_next_draws_are_numpys(count):
    """A loader draws a row's masks after its dither, so both must be as the release drew them."""
    samples = np.resize(AUDIO, count)
    for seed in range(6 if count > 10_000 else 200):
        ours, numpys = np.random.default_rng(seed), np.random.default_rng(seed)
        for generator in ours, numpys:
            generator.random(seed % 2, np.float32)  # This leaves half of an output unused.
        expected = samples + np.float32(0.3) * numpys.standard_normal(count, np.float32)
        assert np.array_equal(add_white_noise(samples, 0.3, ours), expected)
        assert np.array_equal(ours.integers(1000, size=5), numpys.integers(1000, size=5))


def test_torch_computes_whatever_needs_its_operators():
    featurizer, audio = Featurizer(), torch.from_numpy(AUDIO)
    assert uses_kernel(featurizer, audio)
    assert not uses_kernel(featurizer, audio.to("meta"))
    with forward_ad.dual_level():
        assert not uses_kernel(featurizer, forward_ad.make_dual(audio, audio))
    with FakeTensorMode() as mode:
        assert not uses_kernel(featurizer, mode.from_tensor(audio))
    with FlopCounterMode(display=False) as counter:
        featurizer(audio)
    assert counter.get_total_flops() > 0
    if torch.__version__ >= "2.4":  # Before, `tolist` fails under a transform.
        assert torch.func.grad(lambda x: featurizer(x)[0][0, 0, 0])(audio).abs().max() > 0


def test_the_kernel_serves_wherever_gradients_are_off():
    featurizer, audio = Featurizer(), torch.tensor(AUDIO, requires_grad=True)
    for context in torch.no_grad, torch.inference_mode:
        with context():
            assert uses_kernel(featurizer, audio)
            assert torch.equal(featurizer(audio)[0], featurizer(AUDIO)[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("how", ["trace", "compile"])
def test_a_recorded_featurizer_follows_its_input(how):
    featurizer, first, second = Featurizer(), *torch.from_numpy(AUDIO[:2, None])
    if how == "trace":
        recorded = torch.jit.trace(featurizer, first)
    else:
        recorded = torch.compile(featurizer, backend="eager")
    expected, _ = featurize_with_torch(featurizer, second.numpy())
    assert torch.equal(recorded(second)[0], expected)


def test_filters_that_a_model_changes_or_learns_are_used():
    featurizer = Featurizer.from_preset("lhotse-fbank")
    plain, _ = featurizer(AUDIO)
    featurizer.constants.mel_filters *= np.e
    torch.testing.assert_close(featurizer(AUDIO)[0], plain + 1, atol=1e-3, rtol=0)
    learning = Featurizer()
    learning.constants.window.requires_grad_()
    assert learning(AUDIO)[0].requires_grad


@given(st.sampled_from(list(PRESETS)), st.sampled_from([8000, 22_050]), st.floats(0.1, 100))
def test_we_count_frames_as_lhotse_does(preset, rate, seconds):
    config = make_preset_config(preset, {"sample_rate": rate, "n_fft": None})
    expected = compute_num_frames(seconds, config.frame_seconds, rate)
    assert len(select_lhotse_frames(5, seconds, config)) == expected


FORKING_PROGRAM = """
import multiprocessing, sys, threading
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from asrdata import FeaturizerConfig
from asrdata.frontend.backends.kernel import kernel_for
from asrdata.frontend.backends.simd import log_mel, vectors

def featurize(name):
    features = kernel_for(FeaturizerConfig()).featurize(np.load("audio.npy"))
    compilations = len(log_mel.fill_log_mel.stats.cache_misses)
    np.savez(name, features=features, compilations=compilations, lanes=vectors.LANES)

def compile_for_a_while():
    with global_compiler_lock:
        is_compiling.set()
        threading.Event().wait(0.2)

is_compiling = threading.Event()
threading.Thread(target=compile_for_a_while).start()
is_compiling.wait()
fork = multiprocessing.get_context("fork")
workers = [fork.Process(target=featurize, args=[name], daemon=True) for name in "abc"]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join(100)
assert "torch" not in sys.modules
"""


def test_forked_workers_compile_once_also_for_a_processor_without_wide_vectors():
    np.save("audio.npy", AUDIO[0])
    variables = {"NUMBA_CACHE_DIR": "cache", "NUMBA_CPU_NAME": "generic"}
    ran = python("-c", FORKING_PROGRAM, env=variables)
    assert ran.returncode == 0, ran.stderr
    workers = [np.load(f"{name}.npz") for name in "abc"]
    assert sum(worker["compilations"] for worker in workers) == 1
    expected, _ = featurize_with_torch(Featurizer(), AUDIO[:1])
    for worker in workers:
        assert worker["lanes"] == 8
        np.testing.assert_allclose(worker["features"], expected[0], atol=1e-3)
