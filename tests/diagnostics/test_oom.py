import copy
import json
import random
import sys
from pathlib import Path

import lhotse
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lhotse import CutSet
from lhotse.dataset import AudioSamples, DynamicBucketingSampler, K2SpeechRecognitionDataset

import asrdata
from asrdata.diagnostics.oom.candidates import find_undominated
from asrdata.diagnostics.oom.probes import parse_bytes
from asrdata.diagnostics.oom.tensor_memory import TensorTracker
from asrdata.errors import AsrDataError, UsageError
from asrdata.training.batch import collate
from tests.diagnostics import steps
from tests.helpers import (
    ROOT,
    durations,
    read_rows,
    row,
    whisper_tiny,
    write_audio,
    write_lengths,
    write_rows,
)

STEPS = Path(steps.__file__)
SMALL = {"batch_duration": 12, "num_buckets": 3}
CPU = {"device": "cpu", "synthetic": True, "frontier": 2}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def manifest(in_empty_folder):
    write_lengths("m.json", [*(durations(40) / 5).round(2), 7.0])


def options(*more):
    return (
        "oom",
        "m.json",
        "--device",
        "cpu",
        "--synthetic",
        "--batch-duration",
        12,
        "--num-buckets",
        3,
        "--json",
        *more,
    )


def test_a_step_of_known_size_is_measured_within_five_percent(cli):
    ran = cli(*options("--step", f"{STEPS}:lattice"))
    assert (ran.code, ran.json["fits"], len(ran.json["batches"]) >= 11) == (0, True, True)
    for batch in ran.json["batches"].values():
        known = steps.lattice_bytes(
            batch["size"], batch["longest_seconds"], batch["longest_tokens"]
        )
        assert batch["peak_bytes"] == pytest.approx(known, rel=0.05)
    assert not Path("oom").exists()


@pytest.mark.parametrize("model", ["conformer-ctc", "conformer-rnnt"])
def test_a_dry_run_is_within_ten_percent_of_the_real_one(warm_steps, model):
    write_lengths("m.json", [9.0, 11.0, 12.0])
    real, dry = (
        asrdata.oom(
            "m.json", model=model, sampler={"batch_size": 3}, dry_run=dry_run, **CPU
        ).batches["padded_lattice"]
        for dry_run in (False, True)
    )
    assert (real.loss_is_finite, real.peak_bytes > 50e6) == (True, True)
    assert dry.peak_bytes == pytest.approx(real.peak_bytes, rel=0.1)


def test_a_dry_run_sizes_what_no_machine_holds_and_names_what_it_cannot_follow():
    write_lengths("m.json", [600.0] * 900)
    settings = {"sampler": {"batch_size": 900}, "dry_run": True, "device": "cpu"}
    result = asrdata.oom(
        "m.json",
        step=lambda _: lambda b: (b.features[..., None] * torch.ones(999)).sum().item(),
        memory_limit="99999GiB",
        **settings,
    )
    assert result.batches["max_num_cuts"].peak_bytes > 900 * 60_000 * 64 * 999 * 4
    assert "estimate" in str(result)
    with pytest.raises(UsageError, match=r"aten.nonzero.*leave out --dry-run"):
        asrdata.oom("m.json", step=lambda _: lambda batch: batch.audio.nonzero(), **settings)


def test_one_overlong_transcript_that_lhotses_scan_misses():
    """It is failed and named, and the recommended setting survives a whole real epoch."""
    write_audio("a.wav", 4.0)
    rows = [
        row("a.wav", 1 + n % 30 / 10, "x" * (10 + n % 30), id=f"u{n}", offset=0) for n in range(90)
    ]
    rows[40]["text"] = "x" * 900
    write_rows("m.json", rows)
    limit, step, featurizer = 40e6, steps.lattice("cpu"), asrdata.Featurizer()

    def peak(cuts):
        audio = [cut.load_audio()[0] for cut in cuts]
        batch = collate(
            audio, [[1] * len(cut.supervisions[0].text) for cut in cuts], list(cuts), featurizer
        )
        with TensorTracker() as tracker:
            step(batch)
            tracker.count(vars(batch))
        return tracker.peak_bytes + 3 * 4 * steps.WEIGHTS  # an upper bound: weights count twice

    def sampler(batch_duration):
        return DynamicBucketingSampler(
            asrdata.read_cuts("m.json"), max_duration=batch_duration, num_buckets=3, shuffle=True
        )

    scanned, _ = lhotse.dataset.find_pessimistic_batches(sampler(20))
    assert max(map(peak, scanned.values())) < limit
    settings = {
        "sampler": {"batch_duration": 20, "num_buckets": 3},
        "device": "cpu",
        "memory_limit": int(limit),
    }
    result = asrdata.oom("m.json", step=steps.lattice, output="out", **settings)
    failed = result.batches["padded_lattice"]
    assert (result.fits, failed.verdict, failed.longest_transcript_row.line) == (
        False,
        "over_limit",
        41,
    )
    assert [cut.id for cut in CutSet.from_file("out/cuts_padded_lattice.jsonl.gz")] == list(
        failed.ids
    )
    assert result.recommendation.remove == ()
    epoch = list(sampler(result.recommendation.sampler["batch_duration"]))
    assert sum(map(len, epoch)) == 90
    assert (
        max(
            steps.lattice_bytes(
                len(b), max(c.duration for c in b), max(len(c.supervisions[0].text) for c in b)
            )
            for b in epoch
        )
        < limit
    )
    assert max(map(peak, epoch)) < limit + 3 * 4 * steps.WEIGHTS


@pytest.mark.parametrize(
    "sampler",
    [
        {"batch_size": 9},
        {"kind": "planned", **SMALL},
        {"bins": [2, 8], "bucket_batch_sizes": [40, 9]},
    ],
)
def test_a_row_that_cannot_fit_alone_is_recommended_for_removal(sampler):
    write_rows("m.json", [*read_rows("m.json"), row("long.wav", 5.0, "x" * 9000)])
    result = asrdata.oom("m.json", step=steps.lattice, sampler=sampler, memory_limit="16MB", **CPU)
    assert [origin.line for origin in result.recommendation.remove] == [42]
    assert result.recommendation.peak_bytes <= 16e6
    assert "remove m.json:42" in str(result)


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
@pytest.mark.parametrize(("step", "verdict"), [("capped", "out_of_memory"), ("killed", "killed")])
def test_exhausting_or_losing_the_process_is_a_result(cli, warm_steps, step, verdict):
    ran = cli(*options("--step", f"{STEPS}:{step}", "--frontier", 0))
    verdicts = {name: batch["verdict"] for name, batch in ran.json["batches"].items()}
    assert (ran.code, verdicts["single_longest_cut"], verdicts["max_num_cuts"]) == (
        1,
        verdict,
        "fits",
    )
    assert ran.json["recommendation"]["remove"][0]["line"] == 41
    assert Path("oom/cuts_single_longest_cut.jsonl.gz").exists()


def test_the_steps_own_error_is_shown_as_theirs(cli, warm_steps):
    ran = cli(*options("--step", f"{STEPS}:buggy"))
    assert ran.code == 2
    assert all(text in ran.err for text in ("not about memory", "steps.py", "torch.ones(7, 7)"))


def test_a_bad_loss_names_its_rows_and_does_not_spoil_the_others():
    write_lengths("m.json", [1.0, 1.1, 1.2, 5.0])
    result = asrdata.oom(
        "m.json", step=steps.diverging, sampler={"batch_size": 3, "shuffle": False}, **CPU
    )
    assert result.batches["single_longest_cut"].loss_is_finite is False
    assert result.batches["max_num_cuts"].loss_is_finite is True
    assert "m.json:4 (u3)" in result.warnings[-1]


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("trained", [False, True])
def test_the_python_call_leaves_everything_as_it_found_it(trained, dry_run):
    model = torch.nn.Sequential(
        torch.nn.Linear(64, 999), torch.nn.Dropout(), torch.nn.BatchNorm1d(999)
    )
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    def train(features):
        model.train()
        optimizer.zero_grad()
        (
            model(features.flatten(0, 1)).square().mean() * random.random() * np.random.rand()
        ).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()

    def state():
        tensors = (
            model.state_dict(),
            optimizer.state_dict()["state"],
            [p.grad for p in model.parameters()],
            torch.get_rng_state(),
        )
        others = (
            optimizer.state_dict()["param_groups"],
            scheduler.state_dict(),
            model.training,
            random.getstate(),
        )
        return copy.deepcopy(
            (tensors, (*others, np.random.get_state()[1].tolist(), np.random.get_state()[2]))
        )

    if trained:
        train(torch.ones(2, 3, 64))
    model.eval()
    before = state()
    assert asrdata.oom(
        "m.json", step=lambda _: lambda b: train(b.features), sampler=SMALL, dry_run=dry_run, **CPU
    ).fits
    torch.testing.assert_close(state()[0], before[0], rtol=0, atol=0)
    assert state()[1] == before[1]


def test_real_audio_autocast_reserve_and_a_dataset_of_ones_own():
    samples = write_audio("a.wav", 2.0)
    write_rows("m.json", [row(duration=2.0)])
    seen = []

    def step(batch):
        seen.append((batch["inputs"], (batch["inputs"] @ batch["inputs"].T).dtype))

    dataset = K2SpeechRecognitionDataset(input_strategy=AudioSamples())
    settings = {"step": lambda _: step, "dataset": dataset, "device": "cpu", "memory_limit": "9MiB"}
    result = asrdata.oom("m.json", autocast=True, reserve="1MiB", **settings)
    assert (np.array_equal(seen[-1][0], samples), seen[-1][1]) == (True, torch.bfloat16)
    batch = result.batches["padded_duration"]
    assert batch.peak_bytes + batch.headroom_bytes == 8 * 2**20
    with pytest.raises(AsrDataError, match=r"gone.json:1: .*--synthetic"):
        asrdata.oom(write_rows("gone.json", [row("gone.wav")]), **settings)


def test_the_search_finds_each_largest_size_and_its_profile_is_a_budget():
    write_lengths("m.json", durations(600) / 3)
    settings = {"step": steps.lattice, "device": "cpu", "memory_limit": "60MB"}
    result = asrdata.oom(
        "m.json", search=True, sampler={"num_buckets": 8}, output="out", **settings
    )
    assert len(result.search.buckets) == 8
    assert result.search.probes <= 2 * 8 + 2
    for bucket in result.search.buckets:
        fitting = max(
            b for b in range(999) if steps.lattice_bytes(b, bucket.seconds, bucket.tokens) <= 54e6
        )
        assert 0.97 * fitting <= bucket.batch_size <= fitting
    assert result.search.model["B*T*U"] == pytest.approx(4 * 100 * steps.CHANNELS, rel=0.05)
    tuned = asrdata.tune("m.json", sampler={"num_buckets": 8}, memory_profile="out/profile.json")
    assert (
        list(tuned.bucket_batch_size)
        == json.loads(Path("out/profile.json").read_text())["bucket_batch_size"]
    )
    assert asrdata.oom(
        "m.json", sampler={"memory_profile": "out/profile.json"}, synthetic=True, **settings
    ).fits
    assert (
        len(asrdata.PlannedSampler("m.json", memory_profile="out/profile.json", num_buckets=8))
        == tuned.after.steps
    )


def test_a_profile_of_format_1_opens_and_others_are_refused():
    profile = {
        "format_version": 1,
        "tokenizer": "chars",
        "buckets": [{"seconds": 8, "tokens": 200, "batch_size": 5}],
    }

    def largest(**changes):
        Path("p.json").write_text(json.dumps({**profile, **changes}))
        return asrdata.padding(
            "m.json", sampler={"memory_profile": "p.json", "num_buckets": 1}
        ).batch_size["max"]

    assert largest() == 5
    for changes, message in (
        ({"format_version": 2}, "Upgrade"),
        ({"tokenizer": "x.model"}, "same tokenizer"),
        ({"buckets": 1}, "not a memory profile"),
    ):
        with pytest.raises(UsageError, match=message):
            largest(**changes)


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=25))
def test_the_frontier_is_what_nothing_exceeds(points):
    expected = {
        p for p in points if not any(q != p and all(np.greater_equal(q, p)) for q in points)
    }
    assert sorted(find_undominated(np.array(points))) == sorted(map(points.index, expected))


def test_sizes():
    sizes = [parse_bytes("x", size) for size in ("40GiB", "40GB", "40G", "1.5 mib", 77, 4e9)]
    assert sizes == [40 * 2**30, 40 * 10**9, 40 * 2**30, 3 * 2**19, 77, 4 * 10**9]


@pytest.mark.parametrize("example", ["plain", "lightning", "whisper"])
def test_the_examples(warm_steps, example):
    if example == "whisper":
        whisper_tiny()
    write_lengths("m.json", [2.0])
    step = f"{ROOT}/examples/{example}_step.py:make_step"
    batch = asrdata.oom("m.json", step=step, featurizer={"features": 80}, **CPU).batches[
        "max_num_cuts"
    ]
    assert (batch.fits, batch.loss_is_finite) == (True, True)
    # Whisper's 37.8 million weights, with their gradients and Adam's two moments.
    assert batch.peak_bytes > (16 * 37e6 if example == "whisper" else 1e5)


@pytest.mark.gpu
class TestOnCuda:
    def test_the_allocators_peak_is_the_known_size(self):
        result = asrdata.oom("m.json", step=f"{STEPS}:lattice", sampler=SMALL, synthetic=True)
        batch = result.batches["padded_lattice"]
        known = steps.lattice_bytes(batch.size, batch.longest_seconds, batch.longest_tokens)
        assert (result.device.name, batch.reserved_bytes >= batch.peak_bytes) == ("cuda:0", True)
        assert known <= batch.peak_bytes <= known + 4 * 2**20  # It rounds blocks up.

    def test_the_limit_is_enforced_and_then_lifted(self):
        write_lengths("m.json", [30.0] * 64)
        settings = {"sampler": {"batch_size": 64}, "synthetic": True, "memory_limit": "1GiB"}
        result = asrdata.oom("m.json", step=steps.lattice, **settings)
        assert result.batches["padded_lattice"].verdict == "out_of_memory"
        assert result.recommendation.sampler["batch_size"] < 64
        assert torch.empty(2**29, device="cuda").nbytes == 2**31

    @pytest.mark.parametrize("model", ["conformer-ctc", "conformer-rnnt"])
    def test_the_reference_models_search_in_mixed_precision(self, model):
        settings = {"search": True, "autocast": True, "memory_limit": "2GiB"}
        assert asrdata.oom("m.json", model=model, sampler={"num_buckets": 2}, **settings).fits
