"""The peak is that of real training, and running out of memory anywhere in a step is a result."""

import contextlib
import itertools
import resource
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import asrdata
from asrdata.diagnostics.oom.gauges import TensorGauge, describe_gpu
from asrdata.diagnostics.oom.probes import Item, ProbeSettings
from asrdata.diagnostics.oom.step_errors import is_out_of_memory
from asrdata.diagnostics.oom.step_runner import StepRunner
from asrdata.diagnostics.oom.training_setup import TrainingSetup
from tests.helpers import row, write_rows

MIB = 2**20
SETTINGS = {
    "sampler": {"batch_size": 2, "shuffle": False},
    "device": "cpu",
    "synthetic": True,
    "frontier": 0,
}


@pytest.fixture(autouse=True)
def manifest(in_empty_folder):
    """Two batches: one of short rows, and one of long ones."""
    write_rows("m.json", [row(f"{n}.wav", seconds) for n, seconds in enumerate([0.2, 0.2, 4, 4])])


class Network(torch.nn.Module):
    """Its weights take 3 MiB and its activations on the long rows about as much. It is quick."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(12)))

    def forward(self, features):
        row = self.layers(features[:1, 0].repeat(1, 4)).float()
        hidden = features.mean(-1, keepdim=True) * row
        for _ in range(4):
            hidden = hidden.sin()
        return 1e3 * hidden.mean() + 1e3 * row.mean()


def make_step(*, scale=False, accumulate=1, first_batch=1, autocast=None, sums_losses=False):
    """Make a step as people write them. It updates where `batch_index % accumulate` is 0."""
    torch.manual_seed(0)
    model = Network()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)
    scaler = torch.amp.GradScaler("cpu", enabled=scale)
    batch_indexes, losses = itertools.count(first_batch), []

    def step(batch):
        with torch.autocast("cpu", autocast) if autocast else contextlib.nullcontext():
            losses.append(model(batch.features))
        is_last = next(batch_indexes) % accumulate == 0
        if is_last or not sums_losses:
            scaler.scale(sum(losses)).backward()
            losses.clear()
        if is_last:
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

    step.optimizer = optimizer
    return step


def measure_real_training(batches, **style):
    """Train on the long rows, and read the peak from the events of torch's own allocator."""
    with torch.profiler.profile(profile_memory=True) as profile:
        step = make_step(**style)
        audio, features = torch.zeros(2, 64_000), torch.randn(2, 400, 64)
        batch = asrdata.Batch(audio, None, None, None, (), None, features)
        for _ in range(batches):
            step(batch)
    assert min(state["step"] for state in step.optimizer.state.values()) >= 2
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda e: e.start_ns() if hasattr(e, "start_ns") else e.start_us())
    return np.cumsum([event.nbytes() for event in events]).max()


def find_peak(result):
    return result.batches["single_longest_cut"].peak_bytes


@pytest.mark.parametrize(
    ("style", "batches"),
    [
        ({"scale": True, "autocast": torch.float16}, 12),
        ({"accumulate": 8}, 16),
        ({"accumulate": 4, "first_batch": 0}, 9),
        ({"accumulate": 3, "sums_losses": True}, 6),
        ({"scale": True, "autocast": torch.float16, "accumulate": 2}, 24),
        ({"autocast": torch.bfloat16}, 2),
    ],
)
def test_the_peak_is_within_five_percent_of_real_training(style, batches):
    result = asrdata.oom("m.json", step=lambda _: make_step(**style), **SETTINGS)
    assert find_peak(result) == pytest.approx(measure_real_training(batches, **style), rel=0.05)
    assert result.probing["optimizer_stepped"] is True
    assert result.probing["accumulation"] == style.get("accumulate", 1)
    assert result.warnings == ()


def test_our_autocast_and_a_configs_precision_take_what_the_steps_own_autocast_takes():
    def find_step_peak(style, **settings):
        return find_peak(asrdata.oom("m.json", step=lambda _: make_step(**style), **settings))

    own = find_step_peak({"autocast": torch.bfloat16}, **SETTINGS)
    assert own != find_step_peak({}, **SETTINGS)
    assert find_step_peak({}, autocast=True, **SETTINGS) == own
    config = {"train_ds": {}, "trainer": {"precision": "bf16-mixed"}}
    assert find_step_peak({}, config=config, **SETTINGS) == own


def test_an_accumulating_step_gets_the_worst_batch_only_at_the_end_of_its_cycle():
    step, frames = make_step(accumulate=4), []

    def note_and_step(batch):
        frames.append(batch.features.shape[1])
        step(batch)

    asrdata.oom("m.json", step=lambda _: note_and_step, **SETTINGS)
    assert [number % 4 for number, count in enumerate(frames, 1) if count > 100] == [0]


def make_step_that_never_updates(device):
    optimizer = torch.optim.Adam([torch.nn.Parameter(torch.zeros(1))])
    return lambda batch: optimizer.param_groups[0]["params"][0].sum().backward()


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        (lambda _: lambda batch: batch.features.mean(), "uses no torch optimizer"),
        (make_step_that_never_updates, "No optimizer stepped in 128 calls"),
    ],
)
def test_the_verdict_says_if_no_optimizer_has_stepped(factory, cause):
    result = asrdata.oom("m.json", step=factory, **SETTINGS)
    assert "without a step of the optimizer" in str(result)
    assert result.to_dict()["probing"]["optimizer_stepped"] is False
    (warning,) = result.warnings
    assert warning.code == "no_optimizer_step"
    assert cause in warning


def test_the_verdict_says_if_the_step_leaves_out_a_batch():
    step = make_step()
    result = asrdata.oom(
        "m.json", step=lambda _: lambda b: b.features.shape[1] > 100 or step(b), **SETTINGS
    )
    assert "without a step of the optimizer" in str(result)
    assert "not on every batch" in result.warnings[0]


def test_the_warm_up_waits_for_an_optimizer_that_starts_late():
    early, late = (torch.nn.Parameter(torch.zeros(size)) for size in (1, MIB))
    optimizers, calls = [torch.optim.Adam([early]), torch.optim.Adam([late])], itertools.count()

    def step(batch):
        (early.sum() + late.sum()).backward()
        for optimizer in optimizers if next(calls) > 20 else optimizers[:1]:
            optimizer.step()

    assert find_peak(asrdata.oom("m.json", step=lambda _: step, **SETTINGS)) > 16 * MIB


@pytest.mark.parametrize(
    ("trainer", "code"),
    [
        ({"accumulate_grad_batches": 4}, "step_does_not_accumulate"),
        ({"devices": 2}, "ddp_not_reserved"),
        ({"precision": "bf16-true"}, "precision_not_applied"),
        ({"precision": "transformer-engine"}, "precision_not_applied"),
    ],
)
def test_a_setting_of_the_config_that_the_step_does_not_follow_is_named(trainer, code):
    config = {"train_ds": {}, "trainer": trainer}
    result = asrdata.oom("m.json", step=lambda _: make_step(), config=config, **SETTINGS)
    assert [warning.code for warning in result.warnings] == [code]


@pytest.mark.parametrize(
    ("augmentor", "seconds"),
    [
        ({"speed": {"prob": 0.1, "sr": 16_000, "resample_type": "fft"}}, 4.4),
        ({"time_stretch": {"prob": 0.1, "min_speed_rate": 0.8}}, 5.0),
        ({"time_stretch": {"prob": 0, "min_speed_rate": 0.8}}, 4.0),
    ],
)
def test_rows_are_as_long_as_the_configs_augmentor_can_make_them(augmentor, seconds):
    train_ds = {"manifest_filepath": "m.json", "batch_size": 2, "augmentor": augmentor}
    seen, settings = [], {**SETTINGS, "sampler": None}
    asrdata.oom(step=lambda _: seen.append, config={"train_ds": train_ds}, **settings)
    assert max(batch.audio.shape[1] for batch in seen) == pytest.approx(16_000 * seconds, abs=1)


def test_the_verdict_says_if_it_is_of_a_part_of_the_run():
    train_ds = {"manifest_filepath": "m.json", "batch_size": 2}
    config = {"train_ds": train_ds, "trainer": {"devices": 1, "max_epochs": 10}}
    settings = {"step": lambda _: make_step(), "config": config, **SETTINGS}
    whole = asrdata.oom(**settings)
    part = replace(whole.settings.length, scanned_batches=5)
    assert "of the run" not in str(whole)
    result = replace(whole, settings=replace(whole.settings, length=part))
    assert str(result).endswith("the worst of only the first 25.00% of the run")


def test_a_step_that_goes_on_after_a_refused_allocation_is_warned_of(monkeypatch):
    refusals = itertools.count()
    monkeypatch.setattr(TensorGauge, "refusals", property(lambda _: next(refusals)))
    result = asrdata.oom("m.json", step=lambda _: make_step(), **SETTINGS)
    assert [warning.code for warning in result.warnings] == ["caught_out_of_memory"]


def test_a_step_gets_only_audio_if_we_cannot_compute_the_configs_features():
    config, seen = {"train_ds": {}, "preprocessor": {"_target_": "ConvFeatureEncoder"}}, []
    result = asrdata.oom(
        "m.json", step=lambda _: seen.append, config=config, featurizer={"preset": None}, **SETTINGS
    )
    assert seen[-1].features is None
    assert "no_features" in [warning.code for warning in result.warnings]


@contextlib.contextmanager
def refuse_more_memory_than(size):
    """Make the system refuse this process any more address space than `size` bytes."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + MIB, before[1]))
    try:
        ballast = []  # It takes up what malloc has kept of earlier tests' memory.
        with contextlib.suppress(RuntimeError):
            while True:
                ballast.append(torch.empty(20 * MIB, dtype=torch.uint8))
        resource.setrlimit(resource.RLIMIT_AS, (used + size, before[1]))
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
class TestWithAnAllocatorThatRefuses:
    def test_running_out_while_adam_builds_its_state_is_a_result(self):
        weight = torch.nn.Parameter(torch.zeros(10 * MIB))  # too large for malloc to keep
        optimizer, half_built = torch.optim.Adam([weight]), []

        def step(batch):
            weight.sum().backward()
            try:
                with refuse_more_memory_than(60 * MIB):  # room for one of its two moments
                    optimizer.step()
            finally:
                half_built.append(set(optimizer.state[weight]))

        result = asrdata.oom("m.json", step=lambda _: step, **SETTINGS)
        assert half_built[0] == {"step", "exp_avg"}
        assert {batch.verdict for batch in result.batches.values()} == {"out_of_memory"}
        assert result.warnings[-1].code == "nothing_fits"
        assert not optimizer.state

    def test_running_out_after_unscaling_does_not_spoil_later_batches(self):
        weight = torch.nn.Parameter(torch.zeros(9))
        optimizer, scaler = torch.optim.Adam([weight]), torch.amp.GradScaler("cpu")

        def step(batch):
            scaler.scale(weight.sum()).backward()
            scaler.unscale_(optimizer)
            with refuse_more_memory_than(500 * MIB):
                torch.empty(*batch.features.shape[:2], MIB // 4)  # 1 MiB for each frame
            scaler.step(optimizer)
            scaler.update()

        result = asrdata.oom("m.json", step=lambda _: step, **SETTINGS)
        assert result.batches["single_longest_cut"].verdict == "out_of_memory"
        assert result.batches["max_num_cuts"].verdict == "fits"
        assert result.recommendation.sampler == {"batch_size": 1}

    def test_a_model_of_ours_takes_as_much_as_before_once_it_has_run_out(self):
        """The step's own process keeps the model, and builds the rest of the step again."""
        short = [Item("short", 0.2, [1, 2], "ab")] * 2
        settings = ProbeSettings(
            step=None,
            model="conformer-ctc",
            featurizer=asrdata.FeaturizerConfig(),
            sample_rate=16_000,
            vocabulary=3,
            device="cpu",
        )
        runner = StepRunner(settings, short)
        before = runner.probe(short)
        with refuse_more_memory_than(200 * MIB):  # Its attention would take 858 MiB.
            assert runner.probe([Item("long", 300, [1], "a")]).ending == "out_of_memory"
        assert runner.probe(short).peak_bytes == before.peak_bytes


@pytest.mark.parametrize(
    "message",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "CUDA driver error: out of memory",
        "Triton Error [CUDA]: out of memory",
        "[2] Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY",
        "cuFFT error: CUFFT_ALLOC_FAILED",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "[Errno 12] Cannot allocate memory",
    ],
)
def test_every_librarys_words_for_it_are_known_also_as_the_cause_of_another_error(message):
    wrapper = ValueError("The forward pass failed.")
    assert not is_out_of_memory(wrapper, has_worked=True)
    wrapper.__cause__ = Exception(message)
    assert is_out_of_memory(wrapper, has_worked=False)


@pytest.mark.parametrize("message", ["CUFFT_INTERNAL_ERROR", "CUDNN_STATUS_NOT_SUPPORTED"])
def test_an_ambiguous_error_is_about_memory_only_if_a_smaller_batch_has_worked(message):
    def fail_beyond(frames):
        def step(batch):
            if batch.features.shape[1] > frames:
                raise RuntimeError(message)

        return lambda _: step

    result = asrdata.oom("m.json", step=fail_beyond(100), **SETTINGS)
    assert result.batches["single_longest_cut"].verdict == "out_of_memory"
    with pytest.raises(asrdata.StepError, match=r"The warm-up, on 2 rows of noise with 0\.2 s"):
        asrdata.oom("m.json", step=fail_beyond(0), **SETTINGS)


@pytest.mark.parametrize("search", [False, True])
def test_another_error_names_the_batch_and_its_extreme_rows(search):
    write_rows("m.json", [row("a.wav", 1.0), row("b.wav", 1.0), row("c.wav", 2.0, "x" * 99)])
    positions = torch.zeros(50)
    with pytest.raises(asrdata.StepError) as failure:
        asrdata.oom(
            "m.json",
            step=lambda _: lambda batch: positions[batch.tokens.shape[1]],
            **{**SETTINGS, "sampler": {"batch_size": 3}, "search": search},
        )
    message = str(failure.value)
    assert "IndexError" in message
    assert (
        "The batch was noise" if search else "(epoch 0, step 0, rank 0), with 3 rows"
    ) in message
    assert "m.json:3 (c) has 2 s and 99 tokens: the longest audio, longest transcript" in message


def test_a_limit_above_what_a_gpu_has_free_is_lowered():
    gib = 2**30
    settings = ProbeSettings(step="a:b", model=None, featurizer=None, sample_rate=1, vocabulary=1)
    lowered = describe_gpu("cuda:0", 78 * gib, replace(settings, limit_bytes=80 * gib))
    assert lowered.available_bytes == 78 * gib
    assert [warning.code for warning in lowered.warnings] == ["limit_lowered"]
    assert describe_gpu("cuda:0", 78 * gib, settings).warnings == ()
    with_ddp = replace(settings, model="nemo", training=TrainingSetup(uses_ddp=True))
    assert describe_gpu("cuda:0", 78 * gib, with_ddp).available_bytes == 77.5 * gib


@pytest.mark.gpu
def test_a_limit_of_a_gpus_whole_memory_is_lowered_and_the_step_runs_there():
    def make_gpu_step(device):
        assert torch.cuda.current_device() == device.index
        return lambda batch: batch.features.mean()

    last = torch.cuda.device_count() - 1
    total = torch.cuda.get_device_properties(last).total_memory
    settings = {**SETTINGS, "device": f"cuda:{last}", "memory_limit": total}
    result = asrdata.oom("m.json", step=make_gpu_step, **settings)
    assert result.fits
    assert result.device.limit_bytes < total
    assert "limit_lowered" in [warning.code for warning in result.warnings]
