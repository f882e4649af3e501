"""Whether a saved result of `oom` says anything about this run, and what."""

from dataclasses import asdict, dataclass
from typing import Any

from asrdata.diagnostics.check.plan import Gap
from asrdata.diagnostics.oom.infinite_losses import describe_common_rows
from asrdata.diagnostics.oom.probes import format_bytes
from asrdata.diagnostics.verdict.cause import BLAMED_ROWS, Blame, Cause
from asrdata.diagnostics.verdict.fixes import Change, FixWriter
from asrdata.diagnostics.verdict.oom_file import OomFile
from asrdata.diagnostics.verdict.oom_match import RunToMatch, explain_mismatch
from asrdata.errors import counted
from asrdata.reprs import ShortRepr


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


def judge_memory(file: OomFile | None, own: RunToMatch | None, fixes: FixWriter) -> MemoryFindings:
    """Hold a saved result against the run's worst batches."""
    if file is None:
        reason = "`asrdata oom --json` runs the worst batches through a model, and `--oom` adds it."
        return MemoryFindings(None, (), (Gap("memory", reason),))
    obstacle = explain_mismatch(file, own) if own else "This run has no batches to compare."
    batches = _list_distinct_batches(file)
    saved = SavedOom(file.path, file.fits, obstacle is None, _summarize(file, batches), batches)
    if obstacle:
        return MemoryFindings(saved, (), (Gap("memory", obstacle, is_essential=True),))
    causes = [] if file.fits else [_describe_failure(file, saved, fixes)]
    if any(batch.loss_is_finite is False for batch in file.batches.values()):
        causes.append(_describe_infinite_loss(file))
    gaps = []
    if file.probing.dry_run or not file.device.name.startswith("cuda"):
        how = (
            "estimated by a dry run" if file.probing.dry_run else f"measured on {file.device.name}"
        )
        gaps.append(Gap("memory on a real GPU", f"The peaks in {file.path} were {how}."))
    return MemoryFindings(saved, tuple(causes), tuple(gaps))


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
    where += f" in precision {file.training.precision}"
    if file.probing.dry_run:
        where += ", by the estimate of a dry run"
    failed = sum(not file.batches[batch.names[0]].fits for batch in batches)
    if failed:
        return f"Of {tried}, {failed:,} did not fit in {where}."
    peak = format_bytes(max(batch.peak_bytes or 0 for batch in batches))
    return f"The peak of {tried} is {peak}, which fits in {where}."


def _describe_infinite_loss(file: OomFile) -> Cause:
    return Cause(
        code="loss_not_finite",
        title="The loss of a tried batch is not finite.",
        blocks=True,
        evidence=describe_common_rows(file.batches.values()),
        advice="A transcript may be too long for its frames, which --subsampling finds. "
        "`asrdata oom -o DIR` saves such batches.",
    )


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
    fix = fixes.write_change(*changes) if changes else None
    steps = ["Remove these rows."] if found.remove else []
    if removal := fixes.write_removal([(row.source, row.line) for row in found.remove]):
        steps.append(removal.explanation)
        fix = removal.code  # The advice names the sampler's changes.
    if changes:
        steps.append(fixes.advise_on_changes(changes))
    blamed = [Blame(row.source, row.line, "does not fit even alone") for row in found.remove]
    return Cause(
        code="out_of_memory",
        title=title,
        severity="error",
        evidence=saved.summary,
        rows=len(blamed),
        blamed=tuple(blamed[:BLAMED_ROWS]),
        advice=" ".join(filter(None, steps)),
        fix=fix,
        effect=fixes.reword(
            f"With that, `asrdata oom` found a peak of {format_bytes(found.peak_bytes)}."
        ),
    )
