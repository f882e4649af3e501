"""Training steps with known behaviour. As `steps.py:name`, each runs in a process of its own."""

import os
import resource
import signal
from pathlib import Path

import torch

WEIGHTS, CHANNELS = 1_000_000, 8


def lattice_bytes(size, seconds, tokens):
    """Of `lattice`: weights, gradient and momentum; the batch; and one lattice."""
    frames = int(seconds * 100)
    batch = size * (4 * 16_000 * seconds + 4 * frames * 64 + 8 * tokens)
    return 3 * 4 * WEIGHTS + batch + 4 * size * frames * tokens * CHANNELS


def lattice(device):
    weight = torch.nn.Parameter(torch.zeros(WEIGHTS, device=device))
    optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)

    def step(batch):
        print("A step's chatter must not get into the JSON.")
        size, frames, _ = batch.features.shape
        torch.empty(size, frames, batch.tokens.shape[1], CHANNELS, device=device)
        weight.grad = weight.grad if weight.grad is not None else torch.ones_like(weight)
        optimizer.step()

    return step


def capped(device):
    """Its address space really runs out on a batch with a long row."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**31, resource.RLIM_INFINITY))
    return lambda batch: torch.zeros(2**30 if batch.audio.shape[1] > 100_000 else 1).sum()


def killed(device):
    return lambda batch: batch.audio.shape[1] > 100_000 and os.kill(os.getpid(), signal.SIGKILL)


def buggy(device):
    return lambda batch: batch.features @ torch.ones(7, 7)


def diverging(device):
    model = torch.nn.Linear(1, 1)

    def step(batch):
        if "u3" in batch.ids:
            model.weight.data.fill_(torch.nan)
        return model.weight.sum()

    return step
