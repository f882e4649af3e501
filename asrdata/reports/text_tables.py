"""Results as tables of text, worded once for both the terminal and the HTML page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from asrdata.data.ledger import RowCounts
from asrdata.diagnostics.oom.probes import format_bytes
from asrdata.errors import counted

if TYPE_CHECKING:
    from asrdata.diagnostics.batches.padding import Coverage, PaddingResult
    from asrdata.diagnostics.batches.pessimistic import PessimisticResult
    from asrdata.diagnostics.batches.run import RunSettings
    from asrdata.diagnostics.batches.tune import TuneResult
    from asrdata.diagnostics.oom.result import OomResult
    from asrdata.diagnostics.oom.search import SearchResult
    from asrdata.diagnostics.stats.result import StatsResult

Facts = list[tuple[str, str]]

FORMULAS = {
    "padded_duration": "B·T",
    "padded_attention": "B·T²",
    "padded_tokens": "B·U",
    "padded_lattice": "B·T·U",
    "longest_transcript": "U",
    "single_longest_cut": "T",
    "max_num_cuts": "B",
}
SHAPE_LEGEND = "B rows, the longest T seconds, the longest transcript U tokens."


@dataclass(frozen=True)
class TextTable:
    """Cells of text under headings.

    A heading that starts with `<` is that of a column of words. The others hold numbers.
    """

    headings: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]
    note: str = ""


def format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 10_000 or value == int(value) else f"{value:,.2f}"


def describe_rows(rows: RowCounts) -> str:
    left_out = ", ".join(f"{kind} {tally.rows:,}" for kind, tally in rows.left_out.items())
    text = f"{counted(rows.utterances, 'utterance')}, {rows.hours:,.2f} h"
    return f"{text} (left out: {left_out})" if left_out else text


def list_run_facts(rows: RowCounts, settings: "RunSettings") -> Facts:
    sampler, sources = settings.sampler, settings.sources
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
    ]
    run = f"{counted(sampler.epochs, 'epoch')} on {counted(sampler.world_size, 'rank')}"
    limit = f" of at most {counted(settings.steps, 'step')}" if settings.steps else ""
    return [
        ("Sources", ", ".join(sources[:3]) + more),
        ("Data", f"{describe_rows(rows)}; tokens: {settings.reading.tokenizer}"),
        ("Sampler", ", ".join(part for part in described if isinstance(part, str))),
        ("Run", f"{run}{limit}"),
        ("Method", f"{settings.method}. {settings.method_note}"),
    ]


def list_padding_facts(result: "PaddingResult") -> Facts:
    steps = f"{result.steps:,} per rank in epoch 0"
    if len(result.steps_by_epoch) > 1:
        steps += f"; at least {result.limit_train_batches:,} in every epoch"
    facts = [
        ("Audio padding", f"{result.audio:.2%}"),
        ("Token padding", f"{result.tokens:.2%}"),
        ("Steps", f"{steps} (for limit_train_batches)"),
        ("Batch size", _format_quantiles(result.batch_size, ",.0f")),
    ]
    if result.budget_use:
        over = f"{result.over_budget:.1%} of batches are over"
        facts.append(("Budget use", f"{_format_quantiles(result.budget_use, '.0%')}; {over}"))
    if result.settings.sampler.world_size > 1:
        facts.append(("Waiting", f"{result.waiting:.1%} of the ranks' time, for the slowest"))
    if result.underfilled_batches is not None:
        facts.append(("Under-filled", f"{counted(result.underfilled_batches, 'batch')} in epoch 0"))
    mates = ""
    if result.mates is not None:
        mates = f"{result.mates:.1%} of batch mates meet again next epoch; "
    return [
        *facts,
        ("Dropped", _describe_coverage(result.dropped)),
        ("Duplicated", _describe_coverage(result.duplicated)),
        ("Randomness", f"{mates}correlation with manifest order {result.order_correlation:.2f}"),
    ]


def tabulate_buckets(result: "PaddingResult") -> TextTable:
    headings = (
        "bucket",
        "edge",
        "seconds",
        "utterances",
        "batches",
        "mean B",
        "max B",
        "audio",
        "tokens",
    )
    rows = [
        (
            str(bucket.bucket),
            _format_edge(bucket.edge),
            f"{bucket.shortest_seconds:.2f}–{bucket.longest_seconds:.2f}",
            f"{bucket.utterances:,}",
            f"{bucket.batches:,}",
            f"{bucket.mean_size:.1f}",
            f"{bucket.max_size:,}",
            f"{bucket.audio:.1%}",
            f"{bucket.tokens:.1%}",
        )
        for bucket in result.buckets
    ]
    return TextTable(headings, rows)


def tabulate_worst_batches(result: "PessimisticResult") -> TextTable:
    headings = "<criterion", "value", "× median", "budget", "epoch", "step", "rank", "B", "T", "U"
    rows = [
        (
            f"{name} ({FORMULAS[name]})" if name in FORMULAS else name,
            format_number(batch.value),
            "" if batch.over_median is None else f"{batch.over_median:.2f}",
            "" if batch.budget_use is None else f"{batch.budget_use:.0%}",
            *map(str, (batch.epoch, batch.step, batch.rank, batch.size)),
            f"{batch.longest_seconds:.2f}",
            str(batch.longest_tokens),
        )
        for name, batch in result.batches.items()
    ]
    return TextTable(
        headings, rows, f"The worst of {counted(result.batches_seen, 'batch')}. {SHAPE_LEGEND}"
    )


def tabulate_longest_rows(result: "PessimisticResult") -> TextTable:
    """List the manifest lines that set T or U in the worst padded shapes."""
    roles: dict[tuple[str, str, str], list[str]] = {}
    for name, formula in FORMULAS.items():
        batch = result.batches[name]
        for axis, origin in ("T", batch.longest_row), ("U", batch.longest_transcript_row):
            if axis in formula:
                key = f"{origin.source}:{origin.line}", origin.id, axis
                roles.setdefault(key, []).append(formula)
    rows = [
        (place, name, f"{axis} in {', '.join(formulas)}")
        for (place, name, axis), formulas in roles.items()
    ]
    return TextTable(("<line", "<id", "<sets"), rows)


def describe_bounds(result: "PessimisticResult") -> str:
    bounds = ", ".join(f"{bound.padded_duration:,.0f}" for bound in result.bounds)
    return f"For information, B·T as sampled stays within this for every seed, by bucket: {bounds}."


def tabulate_before_and_after(result: "TuneResult") -> TextTable:
    rows = [
        (
            name,
            f"{run.audio:.2%}",
            f"{run.tokens:.2%}",
            f"{run.steps:,}",
            format_number(run.largest_padded_seconds),
            _format_share(run.mates),
            f"{run.dropped.rows:,}",
        )
        for name, run in (("before", result.before), ("after", result.after))
    ]
    return TextTable(
        ("<", "audio padding", "token padding", "steps", "largest B·T", "mates", "dropped"), rows
    )


def tabulate_trade_offs(result: "TuneResult") -> TextTable:
    rows = [
        (
            str(point.num_buckets),
            f"{point.audio:.2%}",
            f"{point.tokens:.2%}",
            f"{point.steps:,}",
            _format_share(point.mates),
            "recommended" if point.num_buckets == result.recommended_buckets else "",
        )
        for point in result.trade_offs
    ]
    note = "Mates: pairs in a batch that meet again next epoch. Choose a row with --num-buckets."
    return TextTable(
        ("buckets", "audio padding", "token padding", "steps", "mates", "<"), rows, note
    )


def tabulate_outliers(result: "TuneResult") -> TextTable:
    rows = [
        (
            f"{outlier.row.source}:{outlier.row.line}",
            f"{outlier.seconds:.2f}",
            f"{outlier.tokens:,}",
            f"{outlier.batch_size:,}",
        )
        for outlier in result.outliers
    ]
    return TextTable(("<costliest rows", "seconds", "tokens", "largest B"), rows)


def tabulate_savings(result: "TuneResult") -> TextTable:
    rows = [
        (
            f"{saving.max_duration:g}",
            f"{saving.rows_lost:,}",
            f"{saving.hours_lost:.3g}",
            f"{saving.audio:.2%}",
            f"{saving.steps:,}",
        )
        for saving in result.savings
    ]
    return TextTable(("--max-duration", "rows lost", "hours lost", "audio padding", "steps"), rows)


def list_memory_facts(result: "OomResult") -> Facts:
    device, probing = result.device, result.probing
    reserve = (
        f", less a reserve of {format_bytes(device.reserve_bytes)}" if device.reserve_bytes else ""
    )
    if probing["dry_run"]:
        measure = f"an estimate of tensors on {device.name}, without allocator and kernel workspace"
    else:
        measure = "live tensors" if device.name == "cpu" else "the CUDA allocator's peaks"
    audio = "synthetic audio" if probing["synthetic"] else "real audio"
    return [
        ("Step", ", ".join(filter(None, (probing["step"], audio, probing["autocast"])))),
        (
            "Memory",
            f"{format_bytes(device.limit_bytes)} on {device.name}{reserve}; peak: {measure}",
        ),
    ]


def tabulate_probes(result: "OomResult") -> TextTable:
    """Give one row to each batch that was tried, also if it is the worst in several ways."""
    criteria_by_place: dict[tuple[int, int, int], list[str]] = {}
    for name, batch in result.batches.items():
        criteria_by_place.setdefault((batch.epoch, batch.step, batch.rank), []).append(name)
    sizes = ["peak", "reserved", "headroom"]
    if not any(batch.reserved_bytes for batch in result.batches.values()):
        sizes.remove("reserved")
    rows = []
    for place, criteria in criteria_by_place.items():
        batch = result.batches[criteria[0]]
        label = ", ".join(FORMULAS[name] for name in criteria if name in FORMULAS) or criteria[0]
        shape = str(batch.size), f"{batch.longest_seconds:.2f}", str(batch.longest_tokens)
        counts = [getattr(batch, f"{size}_bytes") for size in sizes]
        memory = ["" if count is None else format_bytes(count) for count in counts]
        verdict = batch.verdict.replace("_", " ")
        if batch.loss_is_finite is False:
            verdict += ", loss not finite"
        rows.append((label, *map(str, place), *shape, *memory, verdict))
    headings = "<worst in", "epoch", "step", "rank", "B", "T", "U", *sizes, "<verdict"
    note = f"{SHAPE_LEGEND} Up to {result.probing['frontier']} frontier batches are tried."
    return TextTable(headings, rows, note)


def tabulate_search(search: "SearchResult") -> TextTable:
    rows = [
        (
            f"{bucket.seconds:g}",
            f"{bucket.tokens:,}",
            str(bucket.batch_size),
            format_bytes(bucket.peak_bytes) if bucket.peak_bytes else "",
        )
        for bucket in search.buckets
    ]
    note = f"Each was confirmed with {search.margin:.0%} to spare, in {search.probes} probes."
    return TextTable(("T", "U", "largest B", "peak"), rows, note)


def tabulate_estimators(result: "StatsResult") -> TextTable:
    meanings = {
        "pooled": "all frames together: true CMVN",
        "utterance": "each utterance's own, averaged: stands in for per_feature",
    }
    rows = [
        (
            f"{name} *" if name == result.estimator else name,
            f"{getattr(result, name).mean.mean():.4f}",
            f"{getattr(result, name).std.mean():.4f}",
            meaning,
        )
        for name, meaning in meanings.items()
    ]
    note = f"Averages over the {len(result.mean)} bins. * is the one for mean.npy and std.npy."
    return TextTable(("<estimator", "mean", "std", "<of"), rows, note)


def tabulate_groups(result: "StatsResult") -> TextTable:
    estimates = {name: group.estimate(result.estimator) for name, group in result.groups.items()}
    rows = [
        (
            name,
            f"{result.groups[name].utterances:,}",
            f"{estimate.mean.mean():.4f}",
            f"{estimate.std.mean():.4f}",
        )
        for name, estimate in estimates.items()
    ]
    return TextTable((f"<{result.by}", "utterances", "mean", "std"), rows)


def _format_share(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def _format_quantiles(values: Mapping[str, float], form: str) -> str:
    return ", ".join(f"{name} {value:{form}}" for name, value in values.items())


def _describe_coverage(coverage: "Coverage") -> str:
    if not coverage.rows:
        most = max(coverage.by_epoch)
        return f"none in epoch 0, up to {counted(most, 'row')} later" if most else "none"
    more = ", ..." if coverage.rows > 3 else ""
    return f"{counted(coverage.rows, 'row')} in epoch 0 ({', '.join(coverage.first_ids[:3])}{more})"


def _format_edge(edge: float | tuple[float, float] | None) -> str:
    if isinstance(edge, tuple):
        return f"{edge[0]:g} s, {edge[1]:g}"
    return "–" if edge is None else f"{edge:.2f}"
