"""Two small but real recognizers, to try the OOM check on."""

from typing import Any

import torch
from torch import Tensor, nn

from asrdata.diagnostics.oom.allowances import MOST_TORCHAUDIO_LOGITS
from asrdata.diagnostics.oom.models.conformer import Conformer
from asrdata.diagnostics.oom.models.training_step import Recognizer
from asrdata.diagnostics.oom.models.transducer_loss import rnnt_loss
from asrdata.errors import Notice
from asrdata.training.batch import Batch

_WIDTH = 96
_HEADS = 4
_HIDDEN = 4 * _WIDTH
_LAYERS = 2
_KERNEL = 15
_DROPOUT = 0.1


def build_reference_model(name: str, bins: int, vocabulary: int) -> Recognizer:
    """Build `conformer-ctc` or `conformer-rnnt`."""
    model_class = _Ctc if name == "conformer-ctc" else _Transducer
    model = model_class(bins, vocabulary, use_torchaudio=explain_fallback() is None)
    return Recognizer(
        module=model,
        compute_loss=model,
        make_optimizer=lambda: torch.optim.AdamW(model.parameters()),
    )


def explain_fallback() -> Notice | None:
    """Say why the models will be built from plain torch. With a working torchaudio, return None."""
    try:
        import torchaudio  # noqa: F401
    except (ImportError, OSError, RuntimeError) as error:  # RuntimeError: built for another CUDA
        return Notice(
            "no_torchaudio",
            "The model uses a Conformer and a loss in plain torch, because torchaudio cannot be "
            f"imported ({error}). To use torchaudio's, install it from the same index as torch "
            f"{torch.__version__}.",
        )
    return None


class _Encoder(nn.Module):
    """Subsampling by 4, and then a Conformer."""

    def __init__(self, bins: int, use_torchaudio: bool) -> None:
        super().__init__()
        self.subsampling = nn.Sequential(
            nn.Conv1d(bins, _WIDTH, 3, stride=2, padding=1),
            nn.SiLU(),
            nn.Conv1d(_WIDTH, _WIDTH, 3, stride=2, padding=1),
        )
        self.conformer = _build_conformer(use_torchaudio)

    def forward(self, batch: Batch) -> Any:
        assert batch.features is not None and batch.feature_lengths is not None
        features = batch.features[:, : int(batch.feature_lengths.max())]
        features = features.to(next(self.parameters()).dtype)
        return self.conformer(self.subsampling(features.mT).mT, (batch.feature_lengths + 3) // 4)


class _Ctc(nn.Module):
    def __init__(self, bins: int, vocabulary: int, use_torchaudio: bool) -> None:
        super().__init__()
        self.encoder = _Encoder(bins, use_torchaudio)
        self.output = nn.Linear(_WIDTH, vocabulary + 1)
        self.loss = nn.CTCLoss(blank=vocabulary, reduction="sum", zero_infinity=True)

    def forward(self, batch: Batch) -> Any:
        encoded, lengths = self.encoder(batch)
        log_probabilities = self.output(encoded).float().log_softmax(-1).transpose(0, 1)
        total = self.loss(log_probabilities, batch.tokens, lengths, batch.token_lengths)
        return total / len(lengths)


class _Transducer(nn.Module):
    """The predictor is stateless: it sees the last two tokens."""

    def __init__(self, bins: int, vocabulary: int, use_torchaudio: bool) -> None:
        super().__init__()
        self.blank = vocabulary
        self.loss = run_torchaudio_loss if use_torchaudio else rnnt_loss
        self.encoder = _Encoder(bins, use_torchaudio)
        self.embedding = nn.Embedding(vocabulary + 1, _WIDTH)
        self.predictor = nn.Conv1d(_WIDTH, _WIDTH, 2)
        self.joiner = nn.Sequential(nn.Tanh(), nn.Linear(_WIDTH, vocabulary + 1))

    def forward(self, batch: Batch) -> Any:
        encoded, lengths = self.encoder(batch)
        history = nn.functional.pad(batch.tokens, (2, 0), value=self.blank)
        predicted = self.predictor(self.embedding(history).mT).mT
        logits = self.joiner(encoded[:, :, None] + predicted[:, None]).float()
        counts = batch.tokens.int(), lengths.int(), batch.token_lengths.int()
        return self.loss(logits.contiguous(), *counts, blank=self.blank)


def _build_conformer(use_torchaudio: bool) -> Any:
    if not use_torchaudio:
        return Conformer(
            width=_WIDTH,
            heads=_HEADS,
            hidden=_HIDDEN,
            layers=_LAYERS,
            kernel=_KERNEL,
            dropout=_DROPOUT,
        )
    import torchaudio

    return torchaudio.models.Conformer(
        input_dim=_WIDTH,
        num_heads=_HEADS,
        ffn_dim=_HIDDEN,
        num_layers=_LAYERS,
        depthwise_conv_kernel_size=_KERNEL,
        dropout=_DROPOUT,
        use_group_norm=True,
    )


def run_torchaudio_loss(
    logits: Tensor, tokens: Tensor, frame_lengths: Tensor, token_lengths: Tensor, *, blank: int
) -> Any:
    """Compute torchaudio's mean loss, in parts of the batch if it has too many logits for it."""
    import torchaudio

    compute_loss = torchaudio.functional.rnnt_loss
    tensors = logits, tokens, frame_lengths, token_lengths
    if logits.numel() <= MOST_TORCHAUDIO_LOGITS:
        return compute_loss(*tensors, blank=blank)
    rows = max(1, MOST_TORCHAUDIO_LOGITS // logits[0].numel())
    total = logits.new_zeros(())
    for part, part_tokens, frames, counts in zip(*(t.split(rows) for t in tensors), strict=True):
        # It refuses more padding than its longest row needs.
        part = part[:, : int(frames.max()), : int(counts.max()) + 1].contiguous()
        part_tokens = part_tokens[:, : int(counts.max())].contiguous()
        total = total + compute_loss(part, part_tokens, frames, counts, blank, reduction="sum")
    return total / len(logits)
