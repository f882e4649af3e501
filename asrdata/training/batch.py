"""Padded tensors for a training step."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from lhotse import CutSet
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asrdata.audio.samples import Samples
from asrdata.frontend.featurizer import Featurizer
from asrdata.frontend.padding import pad_waveforms


@dataclass  # Not frozen: Lightning sets its fields when it casts to `bf16-true`.
class Batch:
    """Padding is 0. It unpacks as NeMo's `(audio, lengths, tokens, token_lengths)`."""

    audio: Tensor  # (B, samples)
    audio_lengths: Tensor
    tokens: Tensor  # (B, U)
    token_lengths: Tensor
    ids: tuple[str, ...]
    cuts: CutSet
    features: Tensor | None = None  # (B, frames, bins), if there is a featurizer
    feature_lengths: Tensor | None = None

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.audio, self.audio_lengths, self.tokens, self.token_lengths))

    def to(self, device: Any, non_blocking: bool = False) -> "Batch":
        return self._with_tensors(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        return self._with_tensors(Tensor.pin_memory)

    def _with_tensors(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        changed: dict[str, Any] = {k: change(v) for k, v in values.items() if isinstance(v, Tensor)}
        return replace(self, **changed)


def collate(
    audio: Sequence[Samples],
    tokens: Sequence[Sequence[int]],
    cuts: Sequence[Any],
    featurizer: Featurizer | None,
) -> Batch:
    batch = Batch(
        audio=pad_waveforms(audio),
        audio_lengths=torch.tensor([len(one) for one in audio]),
        tokens=pad_sequence(
            [torch.tensor(one, dtype=torch.long) for one in tokens], batch_first=True
        ),
        token_lengths=torch.tensor([len(one) for one in tokens]),
        ids=tuple(cut.id for cut in cuts),
        cuts=CutSet(list(cuts)),
    )
    if featurizer is None:
        return batch
    features, lengths = featurizer(batch.audio, batch.audio_lengths)
    return replace(batch, features=features, feature_lengths=lengths)
