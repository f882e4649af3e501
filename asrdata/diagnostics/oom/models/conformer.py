"""A Conformer in plain torch, which computes what torchaudio's does with group normalization."""

import torch
from torch import Tensor, nn


class Conformer(nn.Module):
    """Layers of Gulati et al. (2020), without positional encoding."""

    def __init__(
        self, *, width: int, heads: int, hidden: int, layers: int, kernel: int, dropout: float
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            _Layer(width=width, heads=heads, hidden=hidden, kernel=kernel, dropout=dropout)
            for _ in range(layers)
        )

    def forward(self, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Encode (B, frames, width), of which `lengths` are valid. Both keep their shapes."""
        is_padding = torch.arange(frames.shape[1], device=lengths.device) >= lengths[:, None]
        for layer in self.layers:
            frames = layer(frames, is_padding)
        return frames, lengths


class _Layer(nn.Module):
    """Attention and convolution, between two half steps of a feed-forward block."""

    def __init__(self, *, width: int, heads: int, hidden: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.first_feed_forward = _build_feed_forward(width, hidden, dropout)
        self.attention_norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads, dropout=dropout, batch_first=True)
        self.attention_dropout = nn.Dropout(dropout)
        self.convolution_norm = nn.LayerNorm(width)
        self.convolution = _build_convolution(width, kernel, dropout)
        self.second_feed_forward = _build_feed_forward(width, hidden, dropout)
        self.final_norm = nn.LayerNorm(width)

    def forward(self, frames: Tensor, is_padding: Tensor) -> Tensor:
        frames = frames + 0.5 * self.first_feed_forward(frames)
        queries = self.attention_norm(frames)
        attended, _ = self.attention(
            queries, queries, queries, key_padding_mask=is_padding, need_weights=False
        )
        frames = frames + self.attention_dropout(attended)
        frames = frames + self.convolution(self.convolution_norm(frames).mT).mT
        frames = frames + 0.5 * self.second_feed_forward(frames)
        normalized: Tensor = self.final_norm(frames)
        return normalized


def _build_feed_forward(width: int, hidden: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width),
        nn.Linear(width, hidden),
        nn.SiLU(),
        nn.Dropout(dropout),
        nn.Linear(hidden, width),
        nn.Dropout(dropout),
    )


def _build_convolution(width: int, kernel: int, dropout: float) -> nn.Module:
    """Build the gated depthwise convolution, which takes (B, width, frames)."""
    return nn.Sequential(
        nn.Conv1d(width, 2 * width, 1),
        nn.GLU(dim=1),
        nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=width),
        nn.GroupNorm(1, width),
        nn.SiLU(),
        nn.Conv1d(width, width, 1),
        nn.Dropout(dropout),
    )
