"""What can go wrong with features only on a GPU. Where it can be, it is tested without one too."""

import threading

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import asrdata
from asrdata.config.presets import make_preset_config
from asrdata.diagnostics.oom.estimate.disguise import pose_as_cuda
from asrdata.frontend.backends import dali
from asrdata.runtime.parallel import map_tasks
from tests.estimate.steps import needs_estimates
from tests.helpers import noise, row, write_audio, write_rows

AUDIO = torch.from_numpy(noise(1.0).T)


class SimulatedTf32(TorchDispatchMode):
    """Keeps ten bits of the mantissa in a product of float32 matrices, as tensor cores do."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.bmm):
            args = [self.truncate(matrix) for matrix in args]
        return func(*args, **(kwargs or {}))

    def truncate(self, matrix):
        if matrix.dtype != torch.float32:
            return matrix
        return (matrix.view(torch.int32) & -(2**13)).view(torch.float32)


@needs_estimates
def test_simulated_tf32_does_not_reach_the_features_on_cuda():
    featurizer = asrdata.Featurizer.from_preset("kaldi-mfcc").eval()
    exact = featurizer(AUDIO)[0]
    with SimulatedTf32():
        unprotected = featurizer(AUDIO)[0]
        with pose_as_cuda(lambda _: None):
            protected = featurizer(AUDIO)[0]
    assert (unprotected - exact).abs().max() > 0.05
    torch.testing.assert_close(protected, exact, atol=1e-3, rtol=0)


@pytest.mark.gpu
def test_real_tf32_does_not_either(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    featurizer = asrdata.Featurizer.from_preset("kaldi-mfcc").eval()
    exact = featurizer(AUDIO)[0]
    torch.testing.assert_close(featurizer.cuda()(AUDIO.cuda())[0].cpu(), exact, atol=5e-3, rtol=0)


def test_worker_threads_start_on_the_callers_gpu(monkeypatch):
    current = threading.local()
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: setattr(current, "index", index))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: getattr(current, "index", 0))
    torch.cuda.set_device(3)
    assert list(map_tasks(lambda _: torch.cuda.current_device(), range(4), 2)) == [3] * 4


@pytest.mark.gpu
def test_statistics_are_computed_on_the_callers_gpu():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    write_audio("a.wav")
    allocations = torch.cuda.memory_stats(0).get("allocation.all.allocated", 0)
    with torch.cuda.device(1):
        asrdata.stats(write_rows("m.json", [row()]), device="cuda")
    assert torch.cuda.memory_stats(0).get("allocation.all.allocated", 0) == allocations
    assert torch.cuda.max_memory_allocated(1) > 0


@pytest.mark.parametrize(("cuda", "wheel"), [("13.0", "130"), ("12.8", "120"), (None, "120")])
def test_dalis_wheel_follows_torchs_cuda(cuda, wheel, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert dali.choose_wheel() == f"nvidia-dali-cuda{wheel}"


@pytest.mark.gpu
def test_dali_does_not_overwrite_rows_that_torch_has_yet_to_copy():
    pytest.importorskip("nvidia.dali")
    config, audio = make_preset_config("nemo", {}), noise(1.0, channels=200).T
    featurizer = dali.DaliFeaturizer(config, "cuda")
    torch.cuda._sleep(10**9)  # Torch's stream now lags far behind DALI's.
    features = featurizer(audio)[0].cpu()
    torch.testing.assert_close(features, dali.DaliFeaturizer(config)(audio)[0], atol=1e-2, rtol=0)
