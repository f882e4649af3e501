"""Jobs for NeMo's environment: the estimate for a GPU, beside a torch that may have no CUDA."""

import contextlib
from unittest import mock

import torch
from nemo.collections.asr.losses.rnnt import RNNTLoss
from nemo.collections.asr.parts.numba.rnnt_loss import rnnt

import asrdata
import asrdata.api.oom
from asrdata.diagnostics.oom.dry_run.tracker import DryRunTracker
from asrdata.diagnostics.oom.estimate.disguise import pose_as_cuda
from asrdata.diagnostics.oom.step_runner import open_in_process_prober


def estimate(arguments):
    """Estimate in this process, since another would have to import NeMo again."""
    settings = {"model": "nemo", "device": "cuda", "dry_run": True, "memory_limit": "80GiB"}
    with mock.patch.object(asrdata.api.oom, "open_subprocess_prober", open_in_process_prober):
        try:
            return asrdata.oom(frontier=0, **settings, **arguments).to_dict()
        except asrdata.UsageError as error:
            return str(error)


@contextlib.contextmanager
def skip_only_numbas_kernels():
    """Let NeMo's own code for a GPU run, up to the objects that launch the kernels."""

    class Launcher:
        def __init__(self, **_):
            pass

        def cost_and_grad(self, **_):
            return rnnt.global_constants.RNNTStatus.RNNT_STATUS_SUCCESS

    launchers = dict.fromkeys(("GPURNNT", "GPUTDT", "MultiblankGPURNNT"), Launcher)
    with (
        mock.patch.multiple(rnnt.gpu_rnnt, **launchers),
        mock.patch.object(rnnt, "cuda"),
        mock.patch.object(torch.cuda, "current_stream"),
    ):
        yield


def measure_loss(name, settings, uses_stand_in):
    """Return the peak of a loss on a lattice with so few classes that its workspace shows."""
    loss, tracker = RNNTLoss(3, loss_name=name, loss_kwargs=settings), DryRunTracker()
    kernels = tracker.follow_step(None) if uses_stand_in else skip_only_numbas_kernels()
    with pose_as_cuda(tracker.count), kernels, tracker:
        loss(
            log_probs=torch.zeros(8, 400, 101, 6, requires_grad=True),
            targets=torch.ones(8, 100, dtype=torch.long),
            input_lengths=torch.full((8,), 400),
            target_lengths=torch.full((8,), 100),
        ).backward()
    return tracker.peak_bytes
