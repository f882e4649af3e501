"""Kaldi's merged chain examples as batches for torch."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from asrdata.errors import AsrDataError
from asrdata.kaldi.chain import ChainExample, ChainSupervision
from asrdata.kaldi.readers import RandomAccessReader
from asrdata.limits import check_limit
from asrdata.runtime.storage import PathLike

_SPLICED_FRAMES = 3
_SHIFTED_SUBSAMPLING = 3


class ChainBatch(NamedTuple):
    """The result of `collate_chain`, with one entry for each merged example.

    Attributes
    ----------
    keys : list of str
        The examples' keys.
    features : list of torch.Tensor
        For each example, its spliced input, shaped (sequences, rows - 4, 3 × bins).
    supervisions : list of ChainSupervision
        For each example, its output named "output".

    Examples
    --------
    >>> keys, features, supervisions = asrdata.collate_chain([asrdata.ChainDataset("egs.ark")[0]])
    """

    keys: list[str]
    features: list[Tensor]
    supervisions: list[ChainSupervision]


class ChainDataset(torch.utils.data.Dataset[tuple[str, ChainExample]]):
    """A torch dataset of Kaldi's chain examples, as pairs of a key and a `ChainExample`.

    Each example is read when it is asked for.

    Parameters
    ----------
    specifier : str or path
        ``scp:FILE`` or ``ark:FILE``.
    allow_pipes : bool, default False
        Whether shell commands in the specifier, or in the files that it names, may run.

    Examples
    --------
    >>> key, example = asrdata.ChainDataset("ark:egs.ark")[0]
    >>> list(example.inputs)
    ['input']
    """

    def __init__(self, specifier: PathLike, *, allow_pipes: bool = False) -> None:
        self._reader = RandomAccessReader(specifier, allow_pipes=allow_pipes)
        self._keys = list(self._reader)

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: int) -> tuple[str, ChainExample]:
        key = self._keys[index]
        if not isinstance(example := self._reader[key], ChainExample):
            raise AsrDataError(f"{key} is not a chain example. Name an archive of chain egs.")
        return key, example


def collate_chain(
    examples: Sequence[tuple[str, ChainExample]], *, seed: int = 0, epoch: int = 0
) -> ChainBatch:
    """Turn merged chain examples into tensors, as a DataLoader's `collate_fn`.

    If the subsampling is 3, each sequence is shifted by -1, 0 or +1 frames. One frame is dropped at
    each end, and three neighbours are spliced.

    Parameters
    ----------
    examples : list of (str, ChainExample)
        Items of a `ChainDataset`.
    seed, epoch : int, default 0
        The shifts depend on these and on the key alone, and so not on workers or order.

    Returns
    -------
    ChainBatch
        The keys, features and supervisions, with one entry for each example.

    Examples
    --------
    >>> dataset = asrdata.ChainDataset("ark:egs.ark")
    >>> loader = torch.utils.data.DataLoader(dataset, collate_fn=asrdata.collate_chain)
    >>> keys, features, supervisions = next(iter(loader))
    """
    check_limit("seed", seed)
    check_limit("epoch", epoch)
    batch = ChainBatch([], [], [])
    for key, example in examples:
        if "input" not in example.inputs or "output" not in example.outputs:
            raise AsrDataError(f"{key} has no `input` or no `output`. Rename its nodes in Kaldi.")
        entropy = seed % 2**32, epoch, zlib.crc32(key.encode(errors="surrogateescape"))
        batch.keys.append(key)
        batch.features.append(_splice_frames(key, example, np.random.RandomState(entropy)))
        batch.supervisions.append(example.outputs["output"])
    return batch


def _splice_frames(key: str, example: ChainExample, generator: np.random.RandomState) -> Tensor:
    given, supervision = example.inputs["input"], example.outputs["output"]
    sequences = supervision.num_sequences
    rows = len(given.features) // sequences
    kept = rows - 2 - (_SPLICED_FRAMES - 1)
    if kept < 1 or not np.array_equal(given.indexes[:, 0], np.arange(sequences).repeat(rows)):
        raise AsrDataError(
            f"The input of {key} is not {sequences} equal runs of at least 5 rows. "
            "Merge the examples with nnet3-chain-merge-egs."
        )
    times = np.unique(supervision.indexes[:, 1])
    shifts = np.zeros(sequences, int)
    if len(times) > 1 and times[1] - times[0] == _SHIFTED_SUBSAMPLING:
        shifts = generator.randint(-1, 2, sequences)
    firsts = rows * np.arange(sequences) + 1 + shifts
    chosen = firsts[:, None, None] + np.arange(kept)[:, None] + np.arange(_SPLICED_FRAMES)
    return torch.from_numpy(given.features[chosen].reshape(sequences, kept, -1))
