"""Training steps of several architectures, for holding the estimate to a reference.

As `steps.py:name`, each runs in a process of its own.
"""

import pytest
import torch
from torch import nn

from asrdata.diagnostics.oom.models.conformer import Conformer

BINS, CLASSES = 64, 500

needs_estimates = pytest.mark.skipif(torch.__version__ < "2.5", reason="needs torch 2.5")


def compute_ctc_loss(logits, batch):
    frames = (batch.feature_lengths * logits.shape[1]) // batch.features.shape[1]
    log_probabilities = logits.log_softmax(-1).transpose(0, 1)
    return nn.functional.ctc_loss(
        log_probabilities, batch.tokens, frames, batch.token_lengths, zero_infinity=True
    )


class ConformerEncoder(nn.Module):
    """Convolutions in two dimensions, and attention with a mask."""

    def __init__(self, width=256, layers=4):
        super().__init__()
        self.subsampling = nn.Sequential(
            nn.Conv2d(1, 32, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, 3, stride=2, padding=1),
            nn.BatchNorm2d(32),
        )
        self.projection = nn.Linear(32 * BINS // 4, width)
        self.conformer = Conformer(
            width=width, heads=4, hidden=4 * width, layers=layers, kernel=15, dropout=0.1
        )
        self.output = nn.Linear(width, CLASSES)

    def forward(self, features, lengths):
        frames = self.subsampling(features.unsqueeze(1)).transpose(1, 2).flatten(2)
        return self.output(self.conformer(self.projection(frames), (lengths + 3) // 4)[0])


class AttentionEncoder(nn.Module):
    """Attention without a mask: by a fused kernel, or with its weights written out as in NeMo."""

    def __init__(self, is_fused, width=256, layers=4):
        super().__init__()
        self.input, self.output = nn.Linear(BINS, width), nn.Linear(width, CLASSES)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(layers))
        self.layers = nn.ModuleList(
            nn.MultiheadAttention(width, 4, dropout=0.1, batch_first=True) for _ in range(layers)
        )
        self.is_fused = is_fused

    def forward(self, features, lengths):
        frames = self.input(features)
        for norm, layer in zip(self.norms, self.layers, strict=True):
            queries = norm(frames)
            frames = frames + layer(queries, queries, queries, need_weights=not self.is_fused)[0]
        return self.output(frames)


class LstmEncoder(nn.Module):
    def __init__(self, width=512, layers=3):
        super().__init__()
        self.lstm = nn.LSTM(BINS, width, layers, batch_first=True, dropout=0.1, bidirectional=True)
        self.output = nn.Linear(2 * width, CLASSES)

    def forward(self, features, lengths):
        return self.output(self.lstm(features)[0])


def make_step(model, compute_loss):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step(batch):
        optimizer.zero_grad()
        loss = compute_loss(batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def make_ctc_step(encoder):
    def compute_loss(batch):
        return compute_ctc_loss(encoder(batch.features, batch.feature_lengths), batch)

    return make_step(encoder, compute_loss)


def conformer(device):
    return make_ctc_step(ConformerEncoder().to(device))


def plain_attention(device):
    return make_ctc_step(AttentionEncoder(is_fused=False).to(device))


def lstm(device):
    return make_ctc_step(LstmEncoder().to(device))


def whisper(device):
    """Of the size of whisper-tiny, with random weights."""
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration(WhisperConfig(num_mel_bins=BINS)).to(device).train()

    def compute_loss(batch):
        features = nn.functional.pad(batch.features.mT, (0, 3000 - batch.features.shape[1]))
        return model(input_features=features, labels=batch.tokens).loss

    return make_step(model, compute_loss)
