"""What the OOM check found."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from asrdata.config.budget import PROFILE_FORMAT_VERSION
from asrdata.data.ledger import RowCounts
from asrdata.data.table import Origin
from asrdata.diagnostics.batches.run import Run, RunSettings
from asrdata.diagnostics.oom.allowances import ESTIMATE_MARGIN
from asrdata.diagnostics.oom.candidates import Candidate
from asrdata.diagnostics.oom.estimate.parts import MemoryEstimate
from asrdata.diagnostics.oom.probes import Device, Outcome, format_bytes
from asrdata.diagnostics.oom.recommendation import Recommendation
from asrdata.diagnostics.oom.search import BucketFit, SearchResult
from asrdata.errors import Notice
from asrdata.reprs import ShortRepr
from asrdata.results import Result, frame, join_warnings, result_dict

if TYPE_CHECKING:
    import pandas as pd

Verdict = Literal["fits", "estimated_to_fit", "over_limit", "out_of_memory", "killed"]


@dataclass(frozen=True, repr=False)
class ProbedBatch(ShortRepr):
    """One batch that was tried: how it ended, where it occurs, and what it holds."""

    fits: bool
    verdict: Verdict
    peak_bytes: int | None  # None if the step did not get to its end
    reserved_bytes: int | None
    headroom_bytes: int | None
    loss_is_finite: bool | None  # None if the step returns no loss
    epoch: int
    step: int
    rank: int
    size: int
    longest_seconds: float
    longest_tokens: int
    longest_row: Origin
    longest_transcript_row: Origin
    ids: tuple[str, ...]
    estimate: MemoryEstimate | None = None  # the parts of a peak that is estimated for a GPU


@dataclass(frozen=True, repr=False)
class OomResult(Result):
    """The result of `oom`.

    Attributes
    ----------
    batches : dict of str to ProbedBatch
        For each batch that was tried, its `verdict`, `peak_bytes`, `headroom_bytes`, shape, place
        and rows. It is empty after a search.
    recommendation : Recommendation or None
        If a batch did not fit, the `sampler` fields and the rows to `remove` with which all did.
    search : SearchResult or None
        After a search, the largest batch size of each of its `buckets`.
    device : Device
        The device's `name`, `limit_bytes` and `reserve_bytes`.
    probing : dict
        The name of the step, and how it was run: its `precision`, its `accumulation`, and
        `optimizer_stepped`, without which the peaks are too low.
    rows : RowCounts
        How many `rows` were read, the `utterances` and `hours` that were used, and what was
        `left_out`.
    settings : RunSettings
        The sources and the sampler that are described, and the `method` by which the batches are
        known.
    warnings : tuple of Notice
        What deserves a look. Each is a string with a `code`.
    files : tuple of str
        The files that were written.

    Examples
    --------
    >>> def make_step(device):
    ...     return lambda batch: batch.features.mean()
    >>> result = asrdata.oom("dev.json", step=make_step, device="cpu", memory_limit="1GiB")
    >>> peak_bytes = result.to_frame()["peak_bytes"].max()
    """

    batches: Mapping[str, ProbedBatch]
    recommendation: Recommendation | None
    search: SearchResult | None
    device: Device
    probing: dict[str, Any]
    rows: RowCounts
    settings: RunSettings
    warnings: tuple[Notice, ...]
    files: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "warnings", join_warnings(self.device.warnings, self.warnings))

    @property
    def fits(self) -> bool:
        """Whether every batch fitted or, after a search, every bucket can hold a row.

        It speaks only of memory. A loss that is not finite gives the warning `loss_not_finite`.
        """
        if self.search:
            return all(bucket.batch_size for bucket in self.search.buckets)
        return all(batch.fits for batch in self.batches.values())

    @property
    def passed(self) -> bool:
        """The same as `fits`, under the name that other results use."""
        return self.fits

    @property
    def is_gpu_estimate(self) -> bool:
        """Whether the peaks are a dry run's estimates for a GPU, with allowances and a margin."""
        return bool(self.probing["dry_run"]) and self.device.name.startswith("cuda")

    @property
    def estimate(self) -> MemoryEstimate | None:
        """The parts of the largest estimate for a GPU, in bytes, or None if there is none."""
        tried = self.search.buckets if self.search else self.batches.values()
        estimates = [each.estimate for each in tried if each.estimate]
        return max(estimates, key=lambda estimate: estimate.total_bytes, default=None)

    def __str__(self) -> str:
        fit = "are estimated to fit" if self.is_gpu_estimate else "fit"
        where = f"{format_bytes(self.device.available_bytes)} on {self.device.name}"
        if self.is_gpu_estimate:
            where += f" (with a margin of {ESTIMATE_MARGIN:.0%}; not yet held to a real GPU)"
        elif self.probing["dry_run"]:
            where += " (a dry run's estimate)"
        if self.probing.get("optimizer_stepped") is False:
            where += ", but without a step of the optimizer"
        if self.search:
            sizes = [bucket.batch_size for bucket in self.search.buckets]
            return f"Batch sizes from {max(sizes)} to {min(sizes)} {fit} in {where}"
        tried = {(b.epoch, b.step, b.rank): b for b in self.batches.values()}.values()
        infinite = sum(batch.loss_is_finite is False for batch in tried)
        of_loss = f". The loss is not finite in {infinite} of them" if infinite else ""
        if self.fits:
            peak = format_bytes(max(batch.peak_bytes or 0 for batch in tried))
            verdict = f"All {len(tried)} tried {fit} in {where}; the peak is {peak}{of_loss}"
            if (length := self.settings.length) and not length.is_scanned_whole:
                share = length.scanned_batches / length.batches
                verdict += f". They are the worst of only the first {share:.2%} of the run"
            if self.settings.method == "simulation":
                verdict += ". The batches are simulated, so the real run may meet a worse one"
            return verdict
        failed = (
            f"{sum(not batch.fits for batch in tried)} of {len(tried)} tried do not fit in {where}"
        )
        failed += of_loss
        fits = "is estimated to fit" if self.is_gpu_estimate else "fits"
        return f"{failed}. This {fits}: {self.recommendation}" if self.recommendation else failed

    def to_dict(self) -> dict[str, Any]:
        search = self.search and {
            **asdict(self.search),
            "bucket_batch_size": [bucket.batch_size for bucket in self.search.buckets],
        }
        return result_dict(
            self.warnings,
            self.rows,
            fits=self.fits,
            batches={name: asdict(batch) for name, batch in self.batches.items()},
            recommendation=self.recommendation and self.recommendation.to_dict(),
            search=search,
            estimate=self.estimate and self.estimate.to_dict(),
            device={key: value for key, value in vars(self.device).items() if key != "warnings"},
            probing=self.probing,
            files=self.files,
            settings=self.settings.to_dict(),
        )

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas table with one row for each batch, or for each bucket of a search."""
        if self.search:
            return frame(map(_pick_scalars, self.search.buckets))
        return frame(
            {"criterion": name, **_pick_scalars(batch)} for name, batch in self.batches.items()
        )


def _pick_scalars(batch: ProbedBatch | BucketFit) -> dict[str, Any]:
    fields = (field for field in vars(batch).items() if field[0] != "estimate")
    return {name: value for name, value in fields if value is None or np.isscalar(value)}


def make_memory_profile(result: OomResult) -> dict[str, Any]:
    """Make the content of a search's profile, which `tune` and `PlannedSampler` accept."""
    content = result.to_dict()
    header = {
        "format_version": PROFILE_FORMAT_VERSION,
        "tokenizer": str(result.settings.reading.tokenizer),
    }
    return {**header, **content["search"], "device": content["device"], "probing": result.probing}


def describe_probe(candidate: Candidate, outcome: Outcome, device: Device, run: Run) -> ProbedBatch:
    """Join a batch's place, shape and rows with how its probe ended."""
    origins = run.supply.find_origins(candidate.rows)
    fits, peak_bytes = device.fits(outcome), outcome.peak_bytes
    verdict: Verdict = "fits" if fits else "over_limit"
    if fits and outcome.estimate:
        verdict = "estimated_to_fit"
    if outcome.ending != "finished":
        verdict = outcome.ending
    return ProbedBatch(
        fits=fits,
        verdict=verdict,
        peak_bytes=peak_bytes,
        reserved_bytes=outcome.reserved_bytes,
        headroom_bytes=None if peak_bytes is None else device.available_bytes - peak_bytes,
        loss_is_finite=None if outcome.loss is None else math.isfinite(outcome.loss),
        epoch=candidate.place.epoch,
        step=candidate.place.step,
        rank=candidate.place.rank,
        size=candidate.shape.size,
        longest_seconds=candidate.shape.seconds,
        longest_tokens=candidate.shape.tokens,
        longest_row=origins[run.pool.seconds[candidate.rows].argmax()],
        longest_transcript_row=origins[run.pool.tokens[candidate.rows].argmax()],
        ids=tuple(origin.id for origin in origins),
        estimate=outcome.estimate,
    )
