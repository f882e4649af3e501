"""What a dry run can follow, as on CUDA, and where it stops."""

import contextlib

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from asrdata.diagnostics.oom.dry_run.obstacles import DryRunError
from asrdata.diagnostics.oom.estimate.disguise import pose_as_cuda
from asrdata.diagnostics.oom.estimate.timeline import TimelineTracker
from asrdata.diagnostics.oom.tensor_memory import TensorTracker
from asrdata.runtime.devices import torch_device
from tests.estimate import steps

pytestmark = steps.needs_estimates


@contextlib.contextmanager
def follow_as_cuda():
    tracker = TimelineTracker()
    with pose_as_cuda(tracker.count), tracker.follow_step(None), tracker:
        yield tracker


def make_large(*shape, **settings):
    return torch.randn(shape or (1024, 1024), device="cuda", **settings)


def test_a_steps_own_calls_of_cuda_are_followed():
    layer = nn.Linear(1024, 1024)
    with follow_as_cuda():
        inputs = torch.zeros(1024, 1024).pin_memory().cuda(non_blocking=True).to(0).to("cuda:1")
        torch.cuda.synchronize()
        assert inputs.is_cuda
        assert torch.amp.GradScaler("cuda").is_enabled()
        with torch.autocast("cuda"):
            hidden = layer.cuda()(inputs)
            assert hidden.dtype == torch.float16
            assert hidden.softmax(-1).dtype == torch.float32
            assert hidden.sum(-1, dtype=torch.float16).dtype == torch.float16
            assert nn.functional.pad(hidden, (1, 1), "reflect").dtype == torch.float16
            with torch.autocast(inputs.device.type, enabled=False):
                assert layer(inputs).dtype == torch.float32


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpointed_layer_runs_as_on_cuda_both_times(is_reentrant):
    seen, layer = [], nn.Linear(1024, 1024)

    def run_layer(inputs):
        seen.append((inputs.is_cuda, layer(inputs).dtype))
        return layer(inputs).relu()

    with follow_as_cuda():
        with torch.autocast("cuda", torch.bfloat16):
            output = checkpoint(
                run_layer, make_large(requires_grad=True), use_reentrant=is_reentrant
            )
        output.sum().backward()
    assert seen == [(True, torch.bfloat16)] * 2


@pytest.mark.parametrize(
    ("dtype", "head", "has_mask", "kernel"),
    [
        (torch.bfloat16, 64, False, "Flash"),
        (torch.bfloat16, 64, True, "Efficient"),
        (torch.float32, 36, True, "Efficient"),
        (torch.bfloat16, 36, True, None),  # Only the plain kernel takes such a head.
    ],
)
def test_the_choice_of_an_attention_kernel(dtype, head, has_mask, kernel):
    with follow_as_cuda():
        query = make_large(64, 4, 301, head, dtype=dtype, requires_grad=True)
        mask = torch.ones(64, 1, 1, 301, dtype=torch.bool) if has_mask else None
        output = nn.functional.scaled_dot_product_attention(query, query, query, mask, 0.1)
        output.sum().backward()
        with sdpa_kernel(SDPBackend.MATH):
            plain = nn.functional.scaled_dot_product_attention(query, query, query, mask)
    assert output.shape == query.shape
    assert (kernel or plain.grad_fn.name()) in output.grad_fn.name()
    assert "Attention" not in plain.grad_fn.name()


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (nn.LSTM, {"num_layers": 2, "batch_first": True, "bidirectional": True}),
        (nn.LSTM, {"proj_size": 5}),
        (nn.GRU, {"batch_first": True}),
        (nn.RNN, {"nonlinearity": "relu"}),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_cudnns_stand_in_gives_the_shapes_of_the_real_layer(kind, settings, is_packed):
    # The embedding's weights are large, so what it gives has no values.
    embedding, layer = nn.Embedding(1000, 6), kind(6, 8, **settings)

    def list_shapes():
        inputs = embedding(torch.ones(3, 4, dtype=torch.long))
        if is_packed:
            inputs = nn.utils.rnn.pack_padded_sequence(inputs, [3, 2, 2, 1])
        output, states = layer(inputs)
        output = nn.utils.rnn.pad_packed_sequence(output)[0] if is_packed else output
        gradients = torch.autograd.grad(output.sum(), [embedding.weight, *layer.parameters()])
        return [tensor.shape for tensor in (output, *states, *gradients)]

    with follow_as_cuda():
        followed = list_shapes()
    assert followed == list_shapes()


def test_an_lstm_keeps_its_gates_and_runs_in_float16_under_any_autocast():
    layer = nn.LSTM(512, 512, 2)
    with follow_as_cuda() as tracker, torch.autocast("cuda", torch.bfloat16):
        output, _ = layer(make_large(1000, 100, 512))
        assert output.dtype == torch.float16
        # The input, the output, and for each layer four gates and two states.
        assert tracker.live_bytes == pytest.approx((2 + 2 * 6) * output.nbytes, rel=0.03)


@pytest.mark.parametrize("is_flat", [False, True])
def test_ctc_allocates_what_the_real_loss_does(is_flat):
    lengths = torch.tensor([100, 1, 1, 1])
    targets = torch.ones(103 if is_flat else (4, 100), dtype=torch.long)

    def run_loss():
        scores = torch.zeros(2000, 4, 200, requires_grad=True)
        nn.functional.ctc_loss(scores, targets, torch.full((4,), 2000), lengths).backward()

    with TensorTracker() as real:
        run_loss()
    with follow_as_cuda() as tracker:
        run_loss()
    assert tracker.peak_bytes == pytest.approx(real.peak_bytes, rel=0.01)


def test_masks_and_lengths_keep_their_values_and_a_loss_reads_as_one():
    with follow_as_cuda():
        frames = make_large(64, 20_000, 8, requires_grad=True)
        mask = torch.arange(20_000) < torch.full((64, 1), 700)
        assert mask.cumsum(1)[:, -1].tolist() == [700] * 64
        assert frames[mask].shape == (64 * 700, 8)
        assert frames.mean().item() == frames[0, 0, 0].item() == 1
        with torch.inference_mode():
            assert frames.transpose(0, 1).reshape(-1, 8).shape == (64 * 20_000, 8)


def test_an_update_by_assignment_leaves_a_weight_its_values():
    weight = nn.Parameter(torch.ones(1024, 1024))
    with follow_as_cuda():
        (weight * 2).sum().backward()
        weight.data = weight.data - weight.grad
    assert weight.sum().item() == 1024 * 1024


def write_unknown_count(large):
    counts = torch.zeros(4, dtype=torch.long)
    counts[0] = (large > 0).sum()
    return counts.sum().item()


def loop_over_elements(large):
    for row in large:
        for element in row:
            element.exp()


@pytest.mark.parametrize(
    ("step", "obstacle"),
    [
        (lambda large: large.nonzero(), r"aten.nonzero"),
        (lambda large: large[large > 0], r"aten.index"),
        (lambda large: large.argmax(1).tolist(), r"tolist"),
        (lambda large: large.cpu().numpy(), r"numpy"),
        (lambda large: bool(large.isnan().any()), r"_local_scalar_dense"),
        (lambda large: torch.zeros(1).set_(large), r"set_"),
        (lambda large: nn.Linear(99, 99).half(), r"an assignment to .data"),
        (write_unknown_count, r"_local_scalar_dense"),
        (loop_over_elements, r"a Python loop"),
    ],
)
def test_an_obstacle_is_named_with_its_line(step, obstacle):
    message = rf"{obstacle}.* at {__file__}:\d+ in {step.__name__}"
    with pytest.raises(DryRunError, match=message), follow_as_cuda():
        step(make_large())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_call_that_needs_a_real_gpu_is_named():
    with pytest.raises(DryRunError, match=rf"needs a real GPU, at {__file__}"), follow_as_cuda():
        torch.cuda.get_device_name()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_only_the_steps_own_code_is_told_that_there_is_a_gpu():
    with follow_as_cuda():
        with torch.autocast("cuda", enabled=torch.cuda.is_available()):
            assert (make_large() @ make_large()).dtype == torch.float16
        assert torch_device(None).type == "cpu"
    assert not torch.cuda.is_available()


def test_nothing_of_the_disguise_is_left_after_an_error():
    def describe_torch():
        inputs = torch.ones(2, 2, 4, 8, requires_grad=True)
        with torch.autocast("cpu"):
            results = (
                nn.functional.layer_norm(inputs.bfloat16(), [8]),
                nn.functional.dropout(inputs),
                nn.functional.scaled_dot_product_attention(inputs, inputs, inputs),
                nn.functional.pad(inputs.bfloat16(), (1, 1, 1, 1), "reflect"),
            )
            state = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
        output, _ = nn.GRU(8, 8)(inputs[0])
        functions = torch.cuda.synchronize, torch.autograd._engine_run_backward
        kernels = [(each.dtype, each.grad_fn.name()) for each in (*results, output)]
        return kernels, state, functions, inputs.is_cuda, torch.get_autocast_dtype("cpu")

    before = describe_torch()
    with pytest.raises(DryRunError), follow_as_cuda(), torch.autocast("cuda"):
        make_large().nonzero()
    assert describe_torch() == before
    assert torch.get_autocast_dtype("cpu") == torch.bfloat16  # after all earlier tests, too
