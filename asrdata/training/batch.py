"""Padded tensors for a training step."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from lhotse import CutSet
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import get_worker_info

from asrdata.audio.samples import Samples
from asrdata.frontend.featurizer import Featurizer
from asrdata.frontend.padding import pad_waveforms
from asrdata.reprs import ShortRepr


@dataclass(repr=False)  # Not frozen: Lightning sets its fields when it casts to `bf16-true`.
class Batch(ShortRepr):
    """Padded tensors for a training step, from `make_dataloader` or `oom`.

    It unpacks as NeMo's ``(audio, audio_lengths, tokens, token_lengths)``.

    Attributes
    ----------
    audio : torch.Tensor, shaped (rows, samples)
        Floats within ±1, padded with 0.
    audio_lengths : torch.Tensor, shaped (rows,)
        The samples of each row.
    tokens : torch.Tensor, shaped (rows, tokens)
        Token ids, padded with 0.
    token_lengths : torch.Tensor, shaped (rows,)
        The tokens of each row.
    ids : tuple of str
        The id of each row.
    cuts : lhotse.CutSet
        The cut of each row.
    features : torch.Tensor shaped (rows, frames, bins), or None
        The padded features, if there is a featurizer.
    feature_lengths : torch.Tensor shaped (rows,), or None
        The frames of each row.

    Examples
    --------
    >>> loader = asrdata.make_dataloader({"manifest_filepath": "train.json", "batch_size": 8})
    >>> batch = next(iter(loader))
    >>> if torch.cuda.is_available():
    ...     batch = batch.pin_memory().to("cuda", non_blocking=True)
    >>> len(batch.audio)
    8
    """

    audio: Tensor
    audio_lengths: Tensor
    tokens: Tensor
    token_lengths: Tensor
    ids: tuple[str, ...]
    cuts: CutSet
    features: Tensor | None = None
    feature_lengths: Tensor | None = None

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.audio, self.audio_lengths, self.tokens, self.token_lengths))

    def to(self, device: str | torch.device, non_blocking: bool = False) -> "Batch":
        """Move all tensors to a device.

        Parameters
        ----------
        device : str or torch.device
            Where they go.
        non_blocking : bool, default False
            Do not wait for the copy, as in `torch.Tensor.to`.

        Returns
        -------
        Batch
            A new batch.
        """
        return self._with_tensors(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        """Return a batch with its tensors in pinned memory, from which a GPU copies faster."""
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
    """Pad the rows into a batch, with features if there is a featurizer."""
    batch = make_batch(pad_waveforms(audio), [len(one) for one in audio], tokens, cuts)
    if featurizer is None:
        return batch
    features, lengths = featurizer(batch.audio, batch.audio_lengths)
    return replace(batch, features=features, feature_lengths=lengths)


def make_batch(
    audio: Tensor, lengths: Sequence[int], tokens: Sequence[Sequence[int]], cuts: Sequence[Any]
) -> Batch:
    """Make a batch without features around audio that is already padded."""
    return Batch(
        audio=audio,
        audio_lengths=torch.tensor(lengths),
        tokens=pad_sequence(
            [torch.tensor(one, dtype=torch.long) for one in tokens], batch_first=True
        ),
        token_lengths=torch.tensor([len(one) for one in tokens]),
        ids=tuple(cut.id for cut in cuts),
        cuts=CutSet(list(cuts)),
    )


def allocate_audio(rows: int, samples: int) -> Tensor:
    """Allocate a batch's audio, unset. A worker's lies in shared memory, so it is sent uncopied."""
    if get_worker_info() is None:
        return torch.empty(rows, samples, dtype=torch.float32, device="cpu")
    # Torch's `default_collate` does the same, and there is no public way.
    storage = torch.UntypedStorage._new_shared(rows * samples * torch.float32.itemsize)
    return torch.empty(0, dtype=torch.float32, device="cpu").set_(storage).view(rows, samples)
