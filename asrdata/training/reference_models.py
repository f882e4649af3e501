"""Two small but real recognizers, to try the OOM check on."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from asrdata.errors import UsageError
from asrdata.training.batch import Batch

_WIDTH = 96


def reference_step(name: str, device: Any, bins: int, vocabulary: int) -> Callable[[Batch], Tensor]:
    """One full training step of `conformer-ctc` or `conformer-rnnt`."""
    model = (_Ctc if name == "conformer-ctc" else _Transducer)(bins, vocabulary).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step(batch: Batch) -> Tensor:
        optimizer.zero_grad()
        loss: Tensor = model(batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


class _Encoder(nn.Module):
    """Subsampling by 4, and then torchaudio's Conformer."""

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.subsampling = nn.Sequential(
            nn.Conv1d(bins, _WIDTH, 3, stride=2, padding=1),
            nn.SiLU(),
            nn.Conv1d(_WIDTH, _WIDTH, 3, stride=2, padding=1),
        )
        self.conformer = _torchaudio().models.Conformer(
            _WIDTH,
            4,
            4 * _WIDTH,
            2,
            depthwise_conv_kernel_size=15,
            dropout=0.1,
            use_group_norm=True,
        )

    def forward(self, batch: Batch) -> Any:
        assert batch.features is not None and batch.feature_lengths is not None
        features = batch.features[:, : int(batch.feature_lengths.max())]
        return self.conformer(self.subsampling(features.mT).mT, (batch.feature_lengths + 3) // 4)


class _Ctc(nn.Module):
    def __init__(self, bins: int, vocabulary: int) -> None:
        super().__init__()
        self.encoder, self.output = _Encoder(bins), nn.Linear(_WIDTH, vocabulary + 1)
        self.loss = nn.CTCLoss(blank=vocabulary, reduction="sum", zero_infinity=True)

    def forward(self, batch: Batch) -> Any:
        encoded, lengths = self.encoder(batch)
        log_probabilities = self.output(encoded).float().log_softmax(-1).transpose(0, 1)
        return self.loss(log_probabilities, batch.tokens, lengths, batch.token_lengths) / len(
            lengths
        )


class _Transducer(nn.Module):
    """The predictor is stateless: it sees the last two tokens."""

    def __init__(self, bins: int, vocabulary: int) -> None:
        super().__init__()
        self.blank = vocabulary
        self.encoder, self.embedding = _Encoder(bins), nn.Embedding(vocabulary + 1, _WIDTH)
        self.predictor = nn.Conv1d(_WIDTH, _WIDTH, 2)
        self.joiner = nn.Sequential(nn.Tanh(), nn.Linear(_WIDTH, vocabulary + 1))

    def forward(self, batch: Batch) -> Any:
        encoded, lengths = self.encoder(batch)
        history = nn.functional.pad(batch.tokens, (2, 0), value=self.blank)
        predicted = self.predictor(self.embedding(history).mT).mT
        logits = self.joiner(encoded[:, :, None] + predicted[:, None]).float()
        counts = batch.tokens.int(), lengths.int(), batch.token_lengths.int()
        return _torchaudio().functional.rnnt_loss(logits.contiguous(), *counts, blank=self.blank)


def _torchaudio() -> Any:
    try:
        import torchaudio
    except (ImportError, OSError, RuntimeError) as error:
        raise UsageError(
            f"The reference models need a torchaudio that matches torch {torch.__version__}: "
            f"install both from the same index. Importing it failed with: {error}"
        ) from error
    return torchaudio
