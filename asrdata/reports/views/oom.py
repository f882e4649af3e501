"""The result of `oom`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from asrdata.diagnostics.oom.probes import format_bytes
from asrdata.errors import counted
from asrdata.reports.views.elements import (
    FactList,
    Facts,
    TextTable,
    View,
    make_text,
    render_table,
)
from asrdata.reports.views.oom_estimate import tabulate_estimate
from asrdata.reports.views.oom_search import render_snippets, tabulate_search
from asrdata.reports.views.run import FORMULAS, SHAPE_LEGEND, list_run_facts

if TYPE_CHECKING:
    from asrdata.diagnostics.oom.result import OomResult, ProbedBatch


def render_oom(result: "OomResult") -> View:
    padded_seconds = result.probing.get("padded_seconds")
    yield FactList(
        [
            *list_run_facts(result.rows, result.settings, padded_seconds),
            *list_memory_facts(result),
        ]
    )
    yield ""
    if search := result.search:
        yield from render_table(tabulate_search(search, result.probing["dry_run"]))
    else:
        yield from render_table(tabulate_probes(result))
    if result.estimate:
        yield ""
        yield from render_table(tabulate_estimate(result.estimate))
    if search:
        yield from render_snippets(result, search)
    failed = [batch for batch in result.batches.values() if not batch.fits]
    sizes = {batch.longest_row: f"{batch.longest_seconds:g} s" for batch in failed}
    if padded_seconds:  # No row's length then decides that of its batch.
        sizes = {}
    for batch in failed:
        sizes[batch.longest_transcript_row] = f"{batch.longest_tokens:,} tokens"
    for row, size in sizes.items():
        yield make_text(f"{row.source}:{row.line} ({row.id}) pads a failing batch to {size}.")
    yield ""
    yield make_text(f"{result}.", "bold" if result.fits else "bold red")
    if result.files:
        yield make_text(f"Saved {counted(len(result.files), 'file')}, such as {result.files[0]}.")


def list_memory_facts(result: "OomResult") -> Facts:
    device, probing = result.device, result.probing
    reserve = (
        f", less a reserve of {format_bytes(device.reserve_bytes)}" if device.reserve_bytes else ""
    )
    if result.is_gpu_estimate:
        measure = "an estimate, with the allowances and the margin"
    elif probing["dry_run"]:
        measure = f"an estimate of tensors on {device.name}, without allocator and kernel workspace"
    else:
        measure = "live tensors" if device.name == "cpu" else "the CUDA allocator's peaks"
    return [
        ("Step", ", ".join(_describe_step(probing))),
        (
            "Memory",
            f"{format_bytes(device.limit_bytes)} on {device.name}{reserve}; peak: {measure}",
        ),
    ]


def _describe_step(probing: dict[str, Any]) -> Iterator[str]:
    yield probing["step"]
    if probing["stored_features"]:
        yield "synthetic features" if probing["synthetic"] else "stored features"
    else:
        yield "synthetic audio" if probing["synthetic"] else "real audio"
    if probing["precision"] != "32":
        yield probing["autocast"] or f"precision {probing['precision']}"
    if (probing["accumulation"] or 1) > 1:
        yield f"accumulating over {probing['accumulation']} batches"
    if probing["ddp"]:
        yield "with DDP's buckets"


def label_probes(result: "OomResult") -> list[tuple[str, "ProbedBatch"]]:
    """List each batch that was tried once, labelled with the ways in which it is the worst."""
    criteria_by_place: dict[tuple[int, int, int], list[str]] = {}
    for name, batch in result.batches.items():
        criteria_by_place.setdefault((batch.epoch, batch.step, batch.rank), []).append(name)
    probes = []
    for criteria in criteria_by_place.values():
        label = ", ".join(FORMULAS[name] for name in criteria if name in FORMULAS) or criteria[0]
        probes.append((label, result.batches[criteria[0]]))
    return probes


def tabulate_probes(result: "OomResult") -> TextTable:
    sizes = ["peak", "reserved", "headroom"]
    if not any(batch.reserved_bytes for batch in result.batches.values()):
        sizes.remove("reserved")
    rows = []
    for label, batch in label_probes(result):
        place = batch.epoch, batch.step, batch.rank
        shape = str(batch.size), f"{batch.longest_seconds:.2f}", str(batch.longest_tokens)
        counts = [getattr(batch, f"{size}_bytes") for size in sizes]
        memory = ["" if count is None else format_bytes(count) for count in counts]
        verdict = batch.verdict.replace("_", " ")
        if batch.loss_is_finite is False:
            verdict += ", loss not finite"
        rows.append((label, *map(str, place), *shape, *memory, verdict))
    headings = "<worst in", "epoch", "step", "rank", "B", "T", "U", *sizes, "<verdict"
    note = SHAPE_LEGEND
    if any(label.startswith("frontier") for label, *_ in rows):
        note += " No batch exceeds a frontier one in all three."
    return TextTable(headings, rows, note)
