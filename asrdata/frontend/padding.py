"""Audio of different lengths as one padded tensor."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asrdata.audio.samples import Samples


def pad_waveforms(waveforms: Sequence[Samples]) -> Tensor:
    """Stack waveforms as (B, samples), with zeros after the shorter ones."""
    tensors = [torch.from_numpy(np.asarray(samples)) for samples in waveforms]
    return pad_sequence(tensors, batch_first=True)
