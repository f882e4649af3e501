"""Estimated peaks beside measured ones. `make test-gpu` prints them."""

import pytest
import torch

import asrdata
from asrdata.diagnostics.oom.allowances import allow_for_context
from asrdata.diagnostics.oom.probes import format_bytes
from tests.estimate import steps
from tests.helpers import row, write_rows

# Rows and seconds: many short rows, a usual batch, and a few long rows.
SHAPES = ((96, 3.0), (24, 12.0), (8, 25.0))
TOKENS_PER_SECOND = 4
MODELS = {
    **{
        name: {"step": f"{steps.__file__}:{name}"}
        for name in ("conformer", "plain_attention", "lstm")
    },
    "conformer-rnnt": {"model": "conformer-rnnt"},
}
PRECISIONS = {"float32": False, "bfloat16": "bfloat16", "float16": "float16"}
CASES = [(model, precision) for model in MODELS for precision in PRECISIONS]
pytestmark = steps.needs_estimates


def write_batches(shapes):
    """Write a manifest, and return a sampler that makes one batch of each shape from it."""
    rows = [
        row(f"{seconds}-{number}.wav", seconds, "ab" * int(seconds * TOKENS_PER_SECOND / 2))
        for size, seconds in shapes
        for number in range(size)
    ]
    write_rows("m.json", rows)
    sizes, bins = zip(*shapes, strict=True)
    return {"kind": "planned", "bins": bins, "bucket_batch_sizes": sizes}


def compare_peaks(title, device, shapes, **settings):
    """Estimate each shape's peak, and measure it with no more memory than the largest estimate.

    Returns lines of a table, and each shape's estimate with the margin beside its measured peak.
    """
    settings |= {"sampler": write_batches(shapes), "synthetic": True}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")  # for the step's process
        estimated = asrdata.oom(
            "m.json", device="cuda", dry_run=True, memory_limit="80GiB", **settings
        )
    context_bytes = estimated.estimate.context_bytes
    limit = estimated.estimate.total_bytes - context_bytes
    measured = asrdata.oom("m.json", device=device, memory_limit=limit, **settings)
    lines, pairs = {}, {}
    for name, batch in measured.batches.items():
        parts = estimated.batches[name].estimate
        with_margin = parts.total_bytes - context_bytes
        allocated = with_margin - parts.margin_bytes - parts.fragmentation_bytes
        shape = f"{batch.size} × {batch.longest_seconds:g} s"
        outcome = batch.verdict
        if batch.peak_bytes:
            outcome = f"{format_bytes(batch.peak_bytes)} ({allocated / batch.peak_bytes - 1:+.1%})"
        lines[shape] = (
            f"{title:28}{shape:>10}   estimated {format_bytes(allocated):>10}, with fragmentation "
            f"and margin {format_bytes(with_margin):>10}   measured {outcome}"
        )
        pairs[shape] = with_margin, batch.peak_bytes
    return list(lines.values()), list(pairs.values())


def print_and_check(lines, pairs, capsys):
    with capsys.disabled():
        print("", *lines, sep="\n")
    for with_margin, measured in pairs:
        assert measured is not None, "it ran out of memory within the estimate"
        assert with_margin >= measured


@pytest.mark.gpu
@pytest.mark.parametrize(("model", "precision"), CASES)
def test_the_estimate_with_its_margin_is_never_below_the_measured_peak(model, precision, capsys):
    settings = {**MODELS[model], "autocast": PRECISIONS[precision]}
    lines, pairs = compare_peaks(f"{model}, {precision}", "cuda", SHAPES, **settings)
    assert len(pairs) == len(SHAPES)
    print_and_check(lines, pairs, capsys)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_same_for_whisper(precision, capsys):
    pytest.importorskip("transformers")
    settings = {"step": f"{steps.__file__}:whisper", "autocast": PRECISIONS[precision]}
    shapes = (16, 3.0), (4, 25.0)
    print_and_check(*compare_peaks(f"whisper, {precision}", "cuda", shapes, **settings), capsys)


@pytest.mark.gpu
@pytest.mark.parametrize("step", [steps.conformer, steps.lstm])
def test_a_dry_run_on_the_gpu_itself_agrees_with_one_in_disguise(step):
    settings = {"sampler": write_batches(SHAPES), "dry_run": True, "autocast": True}
    on_gpu = asrdata.oom("m.json", step=step, **settings)
    in_disguise = asrdata.oom("m.json", step=f"{steps.__file__}:{step.__name__}", **settings)
    activations = in_disguise.estimate.activations_bytes
    assert on_gpu.estimate.activations_bytes == pytest.approx(activations, rel=0.05)


@pytest.mark.gpu
def test_the_allowance_covers_the_context(capsys):
    """This needs a GPU that no other process uses."""
    layers = torch.nn.Sequential(torch.nn.Conv1d(8, 8, 3), torch.nn.Linear(7, 7)).cuda()
    torch.fft.rfft(layers(torch.ones(2, 8, 9, device="cuda"))).abs().sum().backward()
    free, total = torch.cuda.mem_get_info()
    context, allowance = total - free - torch.cuda.memory_reserved(), allow_for_context(total)
    with capsys.disabled():
        print(f"\ncontext: allowed {format_bytes(allowance)}, measured {format_bytes(context)}")
    assert context <= allowance


@pytest.mark.skipif(torch.cuda.is_available(), reason="the real comparison runs here")
def test_the_comparison_itself_with_a_cpu_in_place_of_the_gpu():
    def make_step(device):
        encoder = torch.nn.Linear(steps.BINS, steps.CLASSES).to(device)
        return steps.make_step(
            encoder, lambda batch: steps.compute_ctc_loss(encoder(batch.features), batch)
        )

    lines, pairs = compare_peaks("linear, float32", "cpu", ((6, 2.0), (2, 8.0)), step=make_step)
    assert [line.split()[2:6] for line in sorted(lines)] == [
        ["2", "×", "8", "s"],
        ["6", "×", "2", "s"],
    ]
    assert all("%)" in line for line in lines)
    assert all(with_margin >= measured > 5e6 for with_margin, measured in pairs)
