"""Whether a saved result of `oom` says anything about this run, and what."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import msgspec

from asrdata.diagnostics.batches.pessimistic import PessimisticResult
from asrdata.diagnostics.check.plan import Gap
from asrdata.diagnostics.oom.probes import format_bytes
from asrdata.diagnostics.verdict.cause import BLAMED_ROWS, Blame, Cause
from asrdata.diagnostics.verdict.fixes import Change, FixWriter
from asrdata.diagnostics.verdict.oom_file import OomFile, SavedSampler
from asrdata.errors import counted
from asrdata.reprs import ShortRepr

_RUN_AGAIN = "Run `asrdata oom` again, with the arguments of this report."
_ROUNDING = 1e-6


@dataclass(frozen=True)
class TriedBatch:
    names: tuple[str, ...]  # the criteria under which it is the worst
    size: int
    longest_seconds: float
    longest_tokens: int
    peak_bytes: int | None
    verdict: str


@dataclass(frozen=True, repr=False)
class SavedOom(ShortRepr):
    path: str
    fits: bool
    applies: bool  # whether it has tried the worst batches of this run, through a whole step
    summary: str
    batches: tuple[TriedBatch, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class MemoryFindings:
    saved: SavedOom | None
    causes: tuple[Cause, ...]
    gaps: tuple[Gap, ...]

    @property
    def is_known_to_fit(self) -> bool:
        return self.saved is not None and self.saved.applies and self.saved.fits


def judge_memory(
    file: OomFile | None, worst: PessimisticResult | None, fixes: FixWriter
) -> MemoryFindings:
    """Hold a saved result against the run's worst batches."""
    if file is None:
        reason = "`asrdata oom --json` runs the worst batches through a model, and `--oom` adds it."
        return MemoryFindings(None, (), (Gap("memory", reason),))
    fits = all(batch.fits for batch in file.batches.values())
    obstacle = _find_obstacle(file, worst, fits)
    batches = _list_distinct_batches(file)
    saved = SavedOom(file.path, fits, obstacle is None, _summarize(file, batches), batches)
    if obstacle:
        return MemoryFindings(saved, (), (Gap("memory", obstacle, is_essential=True),))
    causes = [] if fits else [_describe_failure(file, saved, fixes)]
    if any(batch.loss_is_finite is False for batch in file.batches.values()):
        advice = "`asrdata oom -o DIR` saves such batches."
        title = "The loss of a tried batch is not finite."
        causes.append(Cause(code="loss_not_finite", title=title, blocks=True, advice=advice))
    gaps = []
    if file.probing.dry_run or not file.device.name.startswith("cuda"):
        how = (
            "estimated by a dry run" if file.probing.dry_run else f"measured on {file.device.name}"
        )
        gaps.append(Gap("memory on a real GPU", f"The peaks in {file.path} were {how}."))
    return MemoryFindings(saved, tuple(causes), tuple(gaps))


def _find_obstacle(file: OomFile, worst: PessimisticResult | None, fits: bool) -> str | None:
    """Say why a saved result does not settle whether this run fits, if it does not."""
    if worst is None:
        return "This run has no batches to compare with the saved result."
    rows, settings = worst.rows, worst.settings
    if file.utterances != rows.utterances or not math.isclose(file.hours, rows.hours):
        return (
            f"{file.path} is of {counted(file.utterances, 'row')} ({file.hours:,.2f} h), and this "
            f"run has other rows: {rows.utterances:,} ({rows.hours:,.2f} h). {_RUN_AGAIN}"
        )
    if file.settings.sampler.world_size != settings.sampler.world_size:
        ranks = counted(file.settings.sampler.world_size, "rank")
        return f"{file.path} is of a run on {ranks}. {_RUN_AGAIN}"
    if file.settings.tokenizer != (tokenizer := str(settings.reading.tokenizer)):
        return (
            f"{file.path} counts tokens with {file.settings.tokenizer}, and this report with "
            f"{tokenizer}. Give both the same --tokenizer."
        )
    if not fits:  # Smaller batches may have been chosen since.
        limits = {name: getattr(settings.sampler, name) for name in SavedSampler.__struct_fields__}
        has_same_limits = msgspec.convert(limits, SavedSampler) == file.settings.sampler
        return None if has_same_limits else f"{file.path} is of other batches. {_RUN_AGAIN}"
    own = [(b.size, b.longest_seconds, b.longest_tokens) for b in worst.batches.values()]
    tried = [(b.size, b.longest_seconds, b.longest_tokens) for b in file.batches.values()]
    for size, seconds, tokens in own:
        if not any(size <= b and seconds <= t + _ROUNDING and tokens <= u for b, t, u in tried):
            return (
                f"This run has a batch of {counted(size, 'row')} of {seconds:,.1f} s and "
                f"{counted(tokens, 'token')}, and {file.path} has tried none so large. {_RUN_AGAIN}"
            )
    if file.probing.optimizer_stepped is False:
        return f"The optimizer never stepped in {file.path}, so its peaks are too low."
    return None


def _list_distinct_batches(file: OomFile) -> tuple[TriedBatch, ...]:
    names_by_batch: dict[tuple[int, float, int, int | None, str], list[str]] = {}
    for name, b in file.batches.items():
        batch = b.size, b.longest_seconds, b.longest_tokens, b.peak_bytes, b.verdict
        names_by_batch.setdefault(batch, []).append(name)
    return tuple(TriedBatch(tuple(names), *batch) for batch, names in names_by_batch.items())


def _summarize(file: OomFile, batches: tuple[TriedBatch, ...]) -> str:
    device, tried = file.device, counted(len(batches), "tried batch")
    available = format_bytes(device.limit_bytes - device.reserve_bytes)
    where = f"{available} on {device.name}, with {file.probing.step}"
    if file.probing.dry_run:
        where += ", by the estimate of a dry run"
    failed = sum(not file.batches[batch.names[0]].fits for batch in batches)
    if failed:
        return f"Of {tried}, {failed:,} did not fit in {where}."
    peak = format_bytes(max(batch.peak_bytes or 0 for batch in batches))
    return f"The peak of {tried} is {peak}, which fits in {where}."


def _describe_failure(file: OomFile, saved: SavedOom, fixes: FixWriter) -> Cause:
    title, found = "The worst batches do not fit in memory.", file.recommendation
    if found is None:
        advice = "`asrdata oom` found no setting that fits. Use a smaller model or more memory."
        return Cause(
            code="out_of_memory",
            title=title,
            severity="error",
            evidence=saved.summary,
            advice=advice,
        )
    changes = [Change(name, value) for name, value in found.sampler.items()]
    written = [fixes.write_change(change) for change in changes]
    steps = ["Remove these rows."] if found.remove else []
    if changes:
        settings = " and ".join(f"{name} to {value}" for name, value in changes)
        steps += [f"Set {settings}.", fixes.explain_change(changes[0]) if all(written) else ""]
    blamed = [Blame(row.source, row.line, "does not fit even alone") for row in found.remove]
    return Cause(
        code="out_of_memory",
        title=title,
        severity="error",
        evidence=saved.summary,
        rows=len(blamed),
        blamed=tuple(blamed[:BLAMED_ROWS]),
        advice=" ".join(filter(None, steps)),
        fix=" ".join(filter(None, written)) if written and all(written) else None,
        effect=f"With that, `asrdata oom` found a peak of {format_bytes(found.peak_bytes)}.",
    )
