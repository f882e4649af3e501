"""The estimate beside torch's own dispatch for CUDA, which runs on fake tensors without a GPU.

Two things there ask the device. The autograd engine does, so the backward pass is walked by hand.
So does the choice of an attention kernel, so the tests name the kernel. CTC and cuDNN's recurrent
layers cannot run at all.
"""

import collections
import heapq
import re
from pathlib import Path

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from asrdata.diagnostics.oom.dry_run.shapes import Layout
from asrdata.diagnostics.oom.dry_run.tracker import DryRunTracker
from asrdata.diagnostics.oom.estimate import autocast
from asrdata.diagnostics.oom.estimate.disguise import pose_as_cuda
from asrdata.diagnostics.oom.tensor_memory import TensorTracker
from tests.estimate import steps

ROWS, FRAMES = 32, 640
MODELS = {
    "conformer": lambda: steps.ConformerEncoder(layers=2),
    "fused attention": lambda: steps.AttentionEncoder(is_fused=True, layers=2),
    "plain attention": lambda: steps.AttentionEncoder(is_fused=False, layers=2),
}
pytestmark = steps.needs_estimates


def train(model, features, dtype, run_backward):
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    lengths = torch.full((ROWS,), FRAMES, device=features.device)
    with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
        loss = model(features, lengths).log_softmax(-1).mean()
    run_backward(loss)
    optimizer.step()


def estimate_peak(make_model, dtype):
    with DryRunTracker() as tracker:
        model = make_model()
        features = Layout((ROWS, FRAMES, steps.BINS), None, torch.float32).make_tensor("cpu")
        with pose_as_cuda(tracker.count), tracker.follow_step(features):
            train(model, features, dtype, torch.Tensor.backward)
    return tracker.peak_bytes


def measure_fake_cuda_peak(make_model, dtype):
    unpacked = []

    def unpack(box):
        unpacked.append(box)
        return box[0]

    def release_saved_tensors():
        while unpacked:
            unpacked.pop().clear()

    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        TensorTracker() as tracker,
        torch.autograd.graph.saved_tensors_hooks(lambda tensor: [tensor.detach()], unpack),
    ):
        with torch.device("cuda"):
            model, features = make_model(), torch.empty(ROWS, FRAMES, steps.BINS)
        train(model, features, dtype, lambda loss: walk_backward(loss, release_saved_tensors))
    return tracker.peak_bytes


@torch.no_grad()
def walk_backward(loss, release_saved_tensors):
    """Do as the autograd engine does: run the latest node whose gradients are all there."""
    waiting_for, unseen = collections.Counter(), [loss.grad_fn]
    while unseen:
        for earlier in filter(None, (node for node, _ in unseen.pop().next_functions)):
            waiting_for[earlier] += 1
            if waiting_for[earlier] == 1:
                unseen.append(earlier)
    gradients = collections.defaultdict(dict, {loss.grad_fn: {0: torch.ones_like(loss)}})
    ready = [(0, 0, loss.grad_fn)]
    while ready:
        node = heapq.heappop(ready)[2]
        results = run_node(node, gradients.pop(node))
        release_saved_tensors()
        for earlier, slot in node.next_functions:
            add_gradient(gradients, earlier, slot, results.pop(0))
            waiting_for[earlier] -= 1
            if earlier is not None and not waiting_for[earlier]:
                heapq.heappush(ready, (-earlier._sequence_nr(), id(earlier), earlier))


def run_node(node, given):
    if hasattr(node, "variable"):
        node.variable.grad = given[0]
        return []
    results = node(*(given.get(slot) for slot in range(len(node._input_metadata))))
    return list(results) if isinstance(results, tuple) else [results]


def add_gradient(gradients, node, slot, gradient):
    if node is not None and gradient is not None:
        wanted, earlier = node._input_metadata[slot], gradients[node].get(slot)
        gradient = gradient.sum_to_size(wanted.shape).to(wanted.dtype)
        gradients[node][slot] = gradient if earlier is None else earlier + gradient


def attend_by_name(query, key, value, mask, dropout, is_causal):
    dtype = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled() else query.dtype
    if mask is None and dtype != torch.float32:
        return torch.ops.aten._scaled_dot_product_flash_attention(query, key, value, dropout)[0]
    if mask is not None:
        mask = mask.to(dtype).expand(*query.shape[:3], key.shape[2])
    kernel = torch.ops.aten._scaled_dot_product_efficient_attention
    return kernel(query, key, value, mask, True, dropout)[0]


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch")
@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        ("conformer", torch.float32),
        ("conformer", torch.bfloat16),
        ("fused attention", torch.bfloat16),
        ("plain attention", torch.bfloat16),
        ("plain attention", torch.float16),
    ],
)
def test_the_tensors_peak_is_within_two_percent(model, dtype, monkeypatch):
    estimated = estimate_peak(MODELS[model], dtype)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", attend_by_name)
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda: True)
    dispatched = measure_fake_cuda_peak(MODELS[model], dtype)
    print(f"estimated {estimated / 2**20:.1f} MiB, dispatched {dispatched / 2**20:.1f} MiB")
    assert dispatched > 100e6
    assert estimated == pytest.approx(dispatched, rel=0.02)


@pytest.mark.parametrize(
    ("macro", "ours"),
    [
        ("LOWER_PRECISION_FP", autocast._TO_HALF_PRECISION - {"_cudnn_rnn"}),
        ("PROMOTE", autocast._TO_WIDEST_INPUT),
        ("FP32_SET_OPT_DTYPE", autocast._WITH_FLOAT32_RESULT),
    ],
)
def test_the_autocast_rules_are_those_of_torchs_header(macro, ours):
    header = Path(torch.__file__).with_name("include") / "ATen/autocast_mode.h"
    definition = header.read_text().partition(f"#define AT_FORALL_{macro}(_)")[2].split("\n\n")[0]
    assert set(re.findall(r" _\((\w+)", definition)) == ours
