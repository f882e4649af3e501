"""Results as tables of text, worded once for both the terminal and the HTML page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from asrdata.data.ledger import RowCounts
from asrdata.diagnostics.oom.probes import show_bytes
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
class Table:
    """A heading that starts with `<` is that of a column of words; the others hold numbers."""

    headings: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]
    note: str = ""


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 10_000 or value == int(value) else f"{value:,.2f}"


def rows_fact(rows: RowCounts) -> str:
    left_out = ", ".join(f"{kind} {tally.rows:,}" for kind, tally in rows.left_out.items())
    text = f"{counted(rows.utterances, 'utterance')}, {rows.hours:,.2f} h"
    return f"{text} (left out: {left_out})" if left_out else text


def run_facts(rows: RowCounts, settings: "RunSettings") -> Facts:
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
        ("Data", f"{rows_fact(rows)}; tokens: {settings.reading.tokenizer}"),
        ("Sampler", ", ".join(part for part in described if isinstance(part, str))),
        ("Run", f"{run}{limit}"),
        ("Method", f"{settings.method}. {settings.method_note}"),
    ]


def padding_facts(result: "PaddingResult") -> Facts:
    steps = f"{result.steps:,} per rank in epoch 0"
    if len(result.steps_by_epoch) > 1:
        steps += f"; at least {result.limit_train_batches:,} in every epoch"
    facts = [
        ("Audio padding", f"{result.audio:.2%}"),
        ("Token padding", f"{result.tokens:.2%}"),
        ("Steps", f"{steps} (for limit_train_batches)"),
        ("Batch size", _quantiles(result.batch_size, ",.0f")),
    ]
    if result.budget_use:
        over = f"{result.over_budget:.1%} of batches are over"
        facts.append(("Budget use", f"{_quantiles(result.budget_use, '.0%')}; {over}"))
    if result.settings.sampler.world_size > 1:
        facts.append(("Waiting", f"{result.waiting:.1%} of the ranks' time, for the slowest"))
    if result.underfilled_batches is not None:
        facts.append(("Under-filled", f"{counted(result.underfilled_batches, 'batch')} in epoch 0"))
    mates = (
        "" if result.mates is None else f"{result.mates:.1%} of batch mates meet again next epoch; "
    )
    return [
        *facts,
        ("Dropped", _coverage(result.dropped)),
        ("Duplicated", _coverage(result.duplicated)),
        ("Randomness", f"{mates}correlation with manifest order {result.order_correlation:.2f}"),
    ]


def bucket_table(result: "PaddingResult") -> Table:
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
            *(str(b.bucket), _edge(b.edge), f"{b.shortest_seconds:.2f}–{b.longest_seconds:.2f}"),
            *(f"{b.utterances:,}", f"{b.batches:,}", f"{b.mean_size:.1f}", f"{b.max_size:,}"),
            *(f"{b.audio:.1%}", f"{b.tokens:.1%}"),
        )
        for b in result.buckets
    ]
    return Table(headings, rows)


def worst_table(result: "PessimisticResult") -> Table:
    headings = "<criterion", "value", "× median", "budget", "epoch", "step", "rank", "B", "T", "U"
    rows = [
        (
            f"{name} ({FORMULAS[name]})" if name in FORMULAS else name,
            number(b.value),
            "" if b.over_median is None else f"{b.over_median:.2f}",
            "" if b.budget_use is None else f"{b.budget_use:.0%}",
            *map(str, (b.epoch, b.step, b.rank, b.size)),
            *(f"{b.longest_seconds:.2f}", str(b.longest_tokens)),
        )
        for name, b in result.batches.items()
    ]
    return Table(
        headings, rows, f"The worst of {counted(result.batches_seen, 'batch')}. {SHAPE_LEGEND}"
    )


def culprit_table(result: "PessimisticResult") -> Table:
    """The manifest lines that set T or U in the worst padded shapes."""
    roles: dict[tuple[str, str, str], list[str]] = {}
    for name, formula in FORMULAS.items():
        batch = result.batches[name]
        for axis, origin in ("T", batch.longest_row), ("U", batch.longest_transcript_row):
            if axis in formula:
                key = f"{origin.source}:{origin.line}", origin.id, axis
                roles.setdefault(key, []).append(formula)
    rows = [
        (place, name, f"{axis} in {', '.join(own)}") for (place, name, axis), own in roles.items()
    ]
    return Table(("<line", "<id", "<sets"), rows)


def bounds_fact(result: "PessimisticResult") -> str:
    bounds = ", ".join(f"{bound.padded_duration:,.0f}" for bound in result.bounds)
    return f"For information, B·T as sampled stays within this for every seed, by bucket: {bounds}."


def comparison_table(result: "TuneResult") -> Table:
    rows = [
        (
            *(name, f"{run.audio:.2%}", f"{run.tokens:.2%}", f"{run.steps:,}"),
            *(number(run.largest_padded_seconds), _share(run.mates), f"{run.dropped.rows:,}"),
        )
        for name, run in (("before", result.before), ("after", result.after))
    ]
    return Table(
        ("<", "audio padding", "token padding", "steps", "largest B·T", "mates", "dropped"), rows
    )


def trade_off_table(result: "TuneResult") -> Table:
    rows = [
        (
            *(
                str(p.num_buckets),
                f"{p.audio:.2%}",
                f"{p.tokens:.2%}",
                f"{p.steps:,}",
                _share(p.mates),
            ),
            "recommended" * (p.num_buckets == result.recommended_buckets),
        )
        for p in result.trade_offs
    ]
    note = "Mates: pairs in a batch that meet again next epoch. Choose a row with --num-buckets."
    return Table(("buckets", "audio padding", "token padding", "steps", "mates", "<"), rows, note)


def outlier_table(result: "TuneResult") -> Table:
    rows = [
        (f"{o.row.source}:{o.row.line}", f"{o.seconds:.2f}", f"{o.tokens:,}", f"{o.batch_size:,}")
        for o in result.outliers
    ]
    return Table(("<costliest rows", "seconds", "tokens", "largest B"), rows)


def saving_table(result: "TuneResult") -> Table:
    rows = [
        (
            f"{s.max_duration:g}",
            f"{s.rows_lost:,}",
            f"{s.hours_lost:.3g}",
            f"{s.audio:.2%}",
            f"{s.steps:,}",
        )
        for s in result.savings
    ]
    return Table(("--max-duration", "rows lost", "hours lost", "audio padding", "steps"), rows)


def memory_facts(result: "OomResult") -> Facts:
    device, probing = result.device, result.probing
    reserve = (
        f", less a reserve of {show_bytes(device.reserve_bytes)}" if device.reserve_bytes else ""
    )
    if probing["dry_run"]:
        measure = f"an estimate of tensors on {device.name}, without allocator and kernel workspace"
    else:
        measure = "live tensors" if device.name == "cpu" else "the CUDA allocator's peaks"
    audio = "synthetic audio" if probing["synthetic"] else "real audio"
    return [
        ("Step", ", ".join(filter(None, (probing["step"], audio, probing["autocast"])))),
        ("Memory", f"{show_bytes(device.limit_bytes)} on {device.name}{reserve}; peak: {measure}"),
    ]


def probe_table(result: "OomResult") -> Table:
    names: dict[tuple[int, int, int], list[str]] = {}
    for name, batch in result.batches.items():
        names.setdefault((batch.epoch, batch.step, batch.rank), []).append(name)
    has_reserved = any(batch.reserved_bytes for batch in result.batches.values())
    rows = []
    for place, own in names.items():
        b = result.batches[own[0]]
        label = ", ".join(FORMULAS[name] for name in own if name in FORMULAS) or own[0]
        sizes = b.peak_bytes, *[b.reserved_bytes] * has_reserved, b.headroom_bytes
        rows.append(
            (
                *(
                    label,
                    *map(str, place),
                    str(b.size),
                    f"{b.longest_seconds:.2f}",
                    str(b.longest_tokens),
                ),
                *("" if size is None else show_bytes(size) for size in sizes),
                b.verdict.replace("_", " ") + ", loss not finite" * (b.loss_is_finite is False),
            )
        )
    memory = "peak", *["reserved"] * has_reserved, "headroom"
    note = f"{SHAPE_LEGEND} Up to {result.probing['frontier']} frontier batches are tried."
    return Table(
        ("<worst in", "epoch", "step", "rank", "B", "T", "U", *memory, "<verdict"), rows, note
    )


def search_table(search: "SearchResult") -> Table:
    rows = [
        (
            f"{b.seconds:g}",
            f"{b.tokens:,}",
            str(b.batch_size),
            show_bytes(b.peak_bytes) if b.peak_bytes else "",
        )
        for b in search.buckets
    ]
    note = f"Each was confirmed with {search.margin:.0%} to spare, in {search.probes} probes."
    return Table(("T", "U", "largest B", "peak"), rows, note)


def stats_table(result: "StatsResult") -> Table:
    meanings = {
        "pooled": "all frames together: true CMVN",
        "utterance": "each utterance's own, averaged: stands in for per_feature",
    }
    rows = [
        (
            name + " *" * (name == result.estimator),
            f"{getattr(result, name).mean.mean():.4f}",
            f"{getattr(result, name).std.mean():.4f}",
            meaning,
        )
        for name, meaning in meanings.items()
    ]
    note = f"Averages over the {len(result.mean)} bins. * is the one for mean.npy and std.npy."
    return Table(("<estimator", "mean", "std", "<of"), rows, note)


def group_table(result: "StatsResult") -> Table:
    estimates = {name: group.estimate(result.estimator) for name, group in result.groups.items()}
    rows = [
        (
            name,
            f"{result.groups[name].utterances:,}",
            f"{own.mean.mean():.4f}",
            f"{own.std.mean():.4f}",
        )
        for name, own in estimates.items()
    ]
    return Table((f"<{result.by}", "utterances", "mean", "std"), rows)


def _share(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def _quantiles(values: Mapping[str, float], form: str) -> str:
    return ", ".join(f"{name} {value:{form}}" for name, value in values.items())


def _coverage(coverage: "Coverage") -> str:
    if not coverage.rows:
        most = max(coverage.by_epoch)
        return f"none in epoch 0, up to {counted(most, 'row')} later" if most else "none"
    more = ", ..." if coverage.rows > 3 else ""
    return f"{counted(coverage.rows, 'row')} in epoch 0 ({', '.join(coverage.first_ids[:3])}{more})"


def _edge(edge: Any) -> str:
    if isinstance(edge, tuple):
        return f"{edge[0]:g} s, {edge[1]:g}"
    return "–" if edge is None else f"{edge:.2f}"
