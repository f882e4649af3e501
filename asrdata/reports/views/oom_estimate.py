"""The parts of an estimate for a GPU."""

from asrdata.diagnostics.oom.allowances import ESTIMATE_MARGIN
from asrdata.diagnostics.oom.estimate.parts import VALIDATION, MemoryEstimate
from asrdata.diagnostics.oom.probes import format_bytes
from asrdata.reports.views.elements import TextTable

# Each field of `MemoryEstimate`, with its label and what would shrink it.
_PARTS = {
    "weights_bytes": ("weights", "a smaller model"),
    "gradients_bytes": ("gradients alive at the peak", "frozen layers"),
    "optimizer_bytes": ("optimizer state", "frozen layers, a lighter optimizer"),
    "activations_bytes": ("activations and the batch", "smaller batches, mixed precision"),
    "other_tensors_bytes": ("other tensors", ""),
    "workspace_bytes": ("kernels' workspace", ""),
    "fragmentation_bytes": ("fragmentation", "expandable_segments"),
    "ddp_bytes": ("allowance for DDP", ""),
    "context_bytes": ("allowance for the context", ""),
    "margin_bytes": (f"margin of {ESTIMATE_MARGIN:.0%}", ""),
}


def tabulate_estimate(estimate: MemoryEstimate) -> TextTable:
    sizes = vars(estimate)
    rows = [
        (label, format_bytes(sizes[name]), f"{sizes[name] / estimate.total_bytes:.0%}", remedy)
        for name, (label, remedy) in _PARTS.items()
    ]
    rows.append(("total", format_bytes(estimate.total_bytes), "", ""))
    headings = "<the largest estimate", "size", "share", "<to shrink it"
    return TextTable(headings, rows, f"This is an estimate, made without a GPU. {VALIDATION}")
