"""`oom --dry-run --device cuda`, as a user meets it."""

import re

import pytest
import torch
import yaml
from rich.console import Console
from torch import nn

import asrdata
from asrdata.diagnostics.oom.allowances import NCCL_BYTES
from asrdata.diagnostics.oom.models import reference
from asrdata.reports.views.oom import render_oom
from tests.estimate import steps
from tests.helpers import row, write_audio, write_lengths, write_rows

GIB = 2**30
ESTIMATE = {"device": "cuda", "dry_run": True, "memory_limit": "80GiB", "frontier": 0}
WIDTH = 20_000
WEIGHT_BYTES = 4 * (steps.BINS + 1) * WIDTH
pytestmark = [
    steps.needs_estimates,
    pytest.mark.skipif(torch.cuda.is_available(), reason="a function would be given the real GPU"),
]


def make_wide_step(_device):
    """A step that was written for a GPU, and keeps its gradients."""
    model = nn.Linear(steps.BINS, WIDTH).cuda()
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler("cuda")
    lookup = torch.zeros(2**20, device="cuda")

    def step(batch):
        with torch.autocast("cuda"):
            hidden = model(batch.features.cuda()).relu()
        scaler.scale(hidden.mean() + lookup[0]).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad(set_to_none=False)

    return step


def render(result):
    console = Console(width=200)
    with console.capture() as captured:
        console.print(*render_oom(result), sep="\n")
    return captured.get()


def test_the_parts_of_an_estimate_and_how_it_is_labelled():
    write_lengths("m.json", [20.0] * 200)
    sampler = {"batch_size": 100, "world_size": 2}
    result = asrdata.oom("m.json", step=make_wide_step, sampler=sampler, **ESTIMATE)
    parts = result.estimate
    assert parts.weights_bytes == parts.gradients_bytes == WEIGHT_BYTES
    assert parts.optimizer_bytes == pytest.approx(2 * WEIGHT_BYTES, abs=16)
    assert parts.other_tensors_bytes == pytest.approx(4 * 2**20, abs=64)
    # In float16: the output, its gradient, and that gradient before the ReLU.
    assert parts.activations_bytes == pytest.approx(3 * 2 * 100 * 2000 * WIDTH, rel=0.02)
    assert parts.ddp_bytes == WEIGHT_BYTES + NCCL_BYTES
    assert 80 * GIB - parts.context_bytes == pytest.approx(78 * GIB, rel=0.01)
    assert parts.margin_bytes == pytest.approx(0.1 * parts.activations_bytes, rel=0.05)
    assert result.probing["optimizer_stepped"]

    content = result.to_dict()
    assert {batch["verdict"] for batch in content["batches"].values()} == {"estimated_to_fit"}
    assert content["estimate"]["total_bytes"] == result.to_frame()["peak_bytes"].max()
    assert "never to a real GPU" in content["estimate"]["validation"]
    shown = render(result)
    assert "margin of 10%" in shown
    assert "never to a real GPU" in shown
    assert " fit" not in shown.replace("estimated to fit", "")


def test_a_model_that_was_built_before_is_left_with_its_values():
    model = nn.Linear(steps.BINS, WIDTH)
    model.cache = cache = torch.zeros(1)
    model.by_length, model.pair = {0: cache}, ()
    weight = model.weight.detach().clone()

    def compute_loss(batch):
        model.cache = model.added = model.by_length[1] = model.weight.tanh().detach()
        model.pair = model.cache, model.cache
        model.register_buffer("positions", model.cache)
        return model(batch.features).mean()

    step = steps.make_step(model, compute_loss)
    write_lengths("m.json", [2.0])
    result = asrdata.oom("m.json", step=lambda _: step, **ESTIMATE)
    assert result.estimate.weights_bytes == WEIGHT_BYTES
    assert model.cache is cache
    assert (list(model.by_length), model.pair, list(model.buffers())) == ([0], (), [])
    assert not hasattr(model, "added")
    assert model.weight.grad is None
    assert torch.equal(model.weight, weight)


def test_a_card_must_be_named_by_its_size():
    write_lengths("m.json", [2.0])
    with pytest.raises(asrdata.UsageError, match="--memory-limit 80GiB"):
        asrdata.oom("m.json", step=make_wide_step, device="cuda", dry_run=True)


def test_a_batch_beyond_the_card_gets_a_recommendation_that_is_an_estimate_too():
    write_lengths("m.json", [20.0] * 400)
    result = asrdata.oom("m.json", step=make_wide_step, sampler={"batch_size": 400}, **ESTIMATE)
    assert not result.fits
    assert 200 < result.recommendation.sampler["batch_size"] < 300
    assert "This is estimated to fit: set --batch-size" in str(result)


def test_the_sizes_of_a_search_can_be_pasted_for_each_sampler():
    write_audio("a.wav", 40.0)
    seconds = [10.0, 39.0] * 700
    write_rows("m.json", [row("a.wav", s, id=f"u{n}", offset=0) for n, s in enumerate(seconds)])
    settings = {"sampler": {"num_buckets": 2}, "search": True, "output": "out", **ESTIMATE}
    result = asrdata.oom("m.json", step=make_wide_step, **settings)
    sizes = [bucket.batch_size for bucket in result.search.buckets]
    assert result.estimate.total_bytes == pytest.approx(0.9 * 80 * GIB, rel=0.02)
    assert sizes[0] == pytest.approx(3.9 * sizes[1], rel=0.05)

    shown = render(result).partition("\nBatch sizes from")[0]
    nemo, lhotse, planned = re.split(r"# For .*:\n", shown)[1:]
    assert yaml.safe_load(nemo)["bucket_batch_size"] == sizes
    cuts = asrdata.read_cuts("m.json")
    for code in lhotse, planned:
        names = {"asrdata": asrdata, "cuts": cuts}
        exec(code, names)
        batches = [(batch[0].duration, len(batch)) for batch in names["sampler"]]
        assert sum(size for _, size in batches) == len(seconds)
        for longest, most in zip((10.0, 39.0), sizes, strict=True):
            assert most / 2 < max(size for duration, size in batches if duration == longest) <= most


def test_torchaudios_limit_of_logits_is_kept_whatever_the_memory():
    torchaudio = pytest.importorskip("torchaudio")

    def step(batch):
        size, frames, _ = batch.features.shape
        logits = torch.zeros(size, frames, batch.tokens.shape[1] + 1, 1000, requires_grad=True)
        counts = batch.tokens.int(), batch.feature_lengths.int(), batch.token_lengths.int()
        torchaudio.functional.rnnt_loss(logits, *counts).backward()

    write_rows("m.json", [row(f"{n}.wav", 10.0, "x" * 99) for n in range(30)])
    result = asrdata.oom("m.json", step=lambda _: step, sampler={"batch_size": 30}, **ESTIMATE)
    assert result.batches["max_num_cuts"].verdict == "out_of_memory"
    assert result.recommendation.sampler["batch_size"] <= 2**31 // (1000 * 100 * 1000)
    assert "too_many_logits" in [warning.code for warning in result.warnings]


def test_our_transducer_gives_torchaudio_parts_of_a_batch_with_too_many_logits(monkeypatch):
    torchaudio = pytest.importorskip("torchaudio")
    logits = torch.randn(5, 6, 4, 7, requires_grad=True)
    counts = [
        torch.ones(5, 3, dtype=torch.int32),
        torch.tensor([6, 2, 3, 4, 5], dtype=torch.int32),
        torch.tensor([1, 2, 1, 1, 3], dtype=torch.int32),
    ]
    whole = torchaudio.functional.rnnt_loss(logits, *counts, blank=6)
    monkeypatch.setattr(reference, "MOST_TORCHAUDIO_LOGITS", 2 * logits[0].numel())
    in_parts = reference.run_torchaudio_loss(logits, *counts, blank=6)
    torch.testing.assert_close(in_parts, whole)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (in_parts, whole)))
