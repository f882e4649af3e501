"""What a GPU job takes beside its tensors. These are round figures, and none is measured."""

_MIB = 2**20

# The buffers of one NCCL communicator, which lie outside torch's allocator.
NCCL_BYTES = 512 * _MIB
# cuBLAS keeps up to 33 MiB of the allocator's for each of the forward and the backward thread.
CUBLAS_BYTES = 66 * _MIB
# What is added to an estimate, as a share of the memory that torch's allocator needs.
ESTIMATE_MARGIN = 0.1
# torchaudio's transducer loss indexes its logits with 32 bits.
MOST_TORCHAUDIO_LOGITS = 2**31 - 1

_CONTEXT_BYTES = 768 * _MIB
_DRIVER_SHARE = 0.015


def allow_for_context(card_bytes: int) -> int:
    """Allow for the CUDA context, the libraries' kernels and handles, and the driver's share.

    This leaves about 78 GiB of a card that is sold as 80 GB.
    """
    return _CONTEXT_BYTES + int(_DRIVER_SHARE * card_bytes)
