"""The run that a batch diagnostic describes, and the names of its shapes."""

from typing import TYPE_CHECKING

from asrdata.data.ledger import RowCounts
from asrdata.errors import counted
from asrdata.reports.views.elements import Facts, describe_rows

if TYPE_CHECKING:
    from asrdata.diagnostics.batches.run import RunSettings


FORMULAS = {
    "padded_duration": "B·T",
    "padded_attention": "B·T²",
    "padded_tokens": "B·U",
    "padded_lattice": "B·T·U",
    "longest_transcript": "U",
    "single_longest_cut": "T",
    "max_num_cuts": "B",
}


SHAPE_LEGEND = "A batch has B rows, padded to T seconds and U tokens."


def list_run_facts(
    rows: RowCounts, settings: "RunSettings", padded_seconds: float | None = None
) -> Facts:
    """Describe a run. `padded_seconds` is a fixed length that only its model's features have."""
    sampler, sources = settings.sampler, settings.sources
    padded_seconds = sampler.pad_duration or padded_seconds
    more = f" and {len(sources) - 3:,} more" if len(sources) > 3 else ""
    described = [
        str(sampler.kind),
        sampler.batch_duration and f"{sampler.batch_duration:g} s per batch",
        sampler.batch_size and f"batch size {sampler.batch_size}",
        sampler.bucket_batch_sizes and "a batch size for each bucket",
        sampler.quadratic_duration and f"quadratic duration {sampler.quadratic_duration:g}",
        sampler.budget,
        sampler.memory_profile and f"within {sampler.memory_profile}",
        *settings.particulars,
        f"shuffled, seed {sampler.seed}" if sampler.shuffle else "not shuffled",
        sampler.drop_last and "drop last",
        sampler.perturb_speed and "three speeds",
        sampler.min_speed and f"slowed to {sampler.min_speed:g}",
        sampler.concatenate and f"concatenated (factor {sampler.concatenate:g})",
        padded_seconds and f"every row padded to {padded_seconds:g} s",
    ]
    run = f"{counted(sampler.epochs, 'epoch')} on {counted(sampler.world_size, 'rank')}"
    limit = f" of at most {counted(settings.steps, 'step')}" if settings.steps else ""
    return [
        ("Sources", ", ".join(sources[:3]) + more),
        ("Data", f"{describe_rows(rows)}; tokens: {settings.reading.tokenizer}"),
        ("Sampler", ", ".join(part for part in described if isinstance(part, str))),
        *_list_length_facts(settings, f"{run}{limit}"),
        ("Method", f"{settings.method}. {settings.method_note}"),
    ]


def _list_length_facts(settings: "RunSettings", scanned: str) -> Facts:
    """Describe the trainer's whole run, and say which part of it was scanned."""
    length, trainer = settings.length, settings.sampler.trainer
    if length is None or trainer is None:
        return [("Run", scanned)]
    about = "" if length.is_counted else "about "
    whole = (
        f"{about}{counted(length.optimizer_steps, 'optimizer step')} in "
        f"{counted(length.epochs, 'epoch')} on {counted(settings.sampler.world_size, 'rank')}"
    )
    if trainer.has_max_time:
        whole += ", unless max_time ends it sooner"
    update = f"{length.hours_per_update:,.3g} h per update"
    if trainer.accumulation > 1:
        update += f" of {trainer.accumulation:,} batches on each rank"
    facts = [("Run", whole), ("Audio seen", f"{update}; {about}{length.hours:,.1f} h in all")]
    if length.is_scanned_whole:
        return facts
    share = length.scanned_batches / length.batches
    part = f"the first {share:.2%} of the run: {scanned}. --whole-run scans all of it."
    return [*facts, ("Scanned", part)]
