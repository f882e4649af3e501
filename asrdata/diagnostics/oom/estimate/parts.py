"""The parts of an estimate. No torch: this crosses processes."""

from dataclasses import asdict, astuple, dataclass
from typing import Any

from asrdata.diagnostics.oom.allowances import ESTIMATE_MARGIN
from asrdata.reprs import ShortRepr

VALIDATION = (
    "It has been held to torch's CUDA dispatch on fake tensors (within 2%), "
    "but never to a real GPU."
)


@dataclass(frozen=True, repr=False)
class MemoryEstimate(ShortRepr):
    """What one step would take on a GPU. The tensors are those that are alive at its peak."""

    weights_bytes: int
    gradients_bytes: int
    optimizer_bytes: int
    activations_bytes: int  # with the batch, autocast's copies and all other temporary tensors
    other_tensors_bytes: int  # buffers, and whatever else is kept between steps
    workspace_bytes: int  # what kernels take while they run
    fragmentation_bytes: int  # what the caching allocator holds but cannot use
    ddp_bytes: int  # its buckets, and an allowance for NCCL
    context_bytes: int  # an allowance
    margin_bytes: int

    @property
    def total_bytes(self) -> int:
        return sum(astuple(self))

    def to_dict(self) -> dict[str, Any]:
        facts = {"margin": ESTIMATE_MARGIN, "validation": VALIDATION}
        return {**asdict(self), "total_bytes": self.total_bytes, **facts}
