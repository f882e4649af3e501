"""The picture of each result, drawn from the result alone."""

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from asrdata.data.ledger import RowCounts
from asrdata.diagnostics.oom.probes import format_bytes
from asrdata.errors import counted
from asrdata.reports import plots
from asrdata.reports.bar_charts import Bar, Threshold, draw_bar_chart
from asrdata.reports.charts import BLUE, GREY, ORANGE, RED, Axis, Chart
from asrdata.reports.notebook.views import format_megabytes
from asrdata.reports.picture import Picture
from asrdata.reports.views.elements import format_number
from asrdata.reports.views.oom import label_probes
from asrdata.reports.views.run import FORMULAS

if TYPE_CHECKING:
    from asrdata.api.cache import CacheResult
    from asrdata.api.icefall import IcefallResult
    from asrdata.api.prepare import PrepareResult
    from asrdata.diagnostics.batches.padding import PaddingResult
    from asrdata.diagnostics.batches.pessimistic import PessimisticResult
    from asrdata.diagnostics.batches.tune import TuneResult
    from asrdata.diagnostics.check.result import CheckResult
    from asrdata.diagnostics.describe.result import DescribeResult
    from asrdata.diagnostics.oom.result import OomResult
    from asrdata.diagnostics.oom.search import SearchResult
    from asrdata.diagnostics.stats.result import StatsResult
    from asrdata.extraction.comparison import CompareResult
    from asrdata.reports.result import ReportResult


_SIZE = (720, 300)  # pixels. JupyterLab cuts off a picture that is wider than its cell.


def draw_durations(result: "DescribeResult") -> Picture:
    durations = result.duration
    edges, quantiles = durations.edges, durations.quantiles
    chart = Chart(
        _SIZE,
        Axis("duration (s)", 0, 1.05 * edges[-1]),
        Axis("rows", 0, 1.05 * max(durations.counts), is_whole=True),
    )
    chart.add_bars(edges[:-1], edges[1:], durations.counts, BLUE)
    if durations.beyond:
        beyond = counted(durations.beyond, "row")
        chart.add_remark(f"{beyond} beyond, up to {quantiles['max']:,.1f} s →", RED)
    chart.add_verticals(quantiles["p50"], ORANGE, f"median {format_number(quantiles['p50'])} s")
    return Picture("Rows by duration", chart.render().decode())


def draw_problems(result: "CheckResult") -> Picture:
    bars = [
        Bar(
            group.kind,
            len(group.problems),
            counted(len(group.problems), group.severity),
            RED if group.severity == "error" else ORANGE,
        )
        for group in result.groups
    ]
    none = Bar("no problems", 0, f"{counted(result.rows, 'row')} checked")
    return _draw_bars("Problems by kind", bars or [none])


def draw_padding(result: "PaddingResult") -> Picture:
    if len(result.buckets) > 1:
        svg = plots.plot_padding_by_bucket(result, _SIZE)
        return Picture("Padding in each bucket", svg.decode())
    bars = [
        Bar("audio", result.audio, f"{result.audio:.2%}"),
        Bar("tokens", result.tokens, f"{result.tokens:.2%}", ORANGE),
    ]
    return _draw_bars("Padding as a share of the batches", bars, Threshold(1, "the whole batch"))


def draw_worst_against_median(result: "PessimisticResult") -> Picture:
    bars = []
    for name, batch in result.batches.items():
        label = f"{name} ({FORMULAS[name]})" if name in FORMULAS else name
        values = f"{format_number(batch.value)} against {format_number(batch.median)}"
        # A criterion of the user's own may have any sign.
        if batch.median > 0:
            ratio = batch.value / batch.median
            bars.append(Bar(label, ratio, f"{ratio:,.2f}×: {values}"))
        else:
            bars.append(Bar(label, 0, values))
    title = "The worst batch against the median one, by each criterion"
    return _draw_bars(title, bars, Threshold(1, "the median batch"))


def draw_trade_offs(result: "TuneResult") -> Picture:
    return Picture("What more buckets save and cost", plots.plot_trade_offs(result).decode())


def draw_memory(result: "OomResult") -> Picture:
    is_estimate = result.probing["dry_run"]
    if result.search:
        return _draw_batch_sizes(result.search, is_estimate)
    available = result.device.available_bytes
    bars = []
    for criteria, batch in label_probes(result):
        label = f"{criteria}: {batch.size:,} × {batch.longest_seconds:.1f} s"
        verdict = batch.verdict.replace("_", " ")
        color = BLUE if batch.fits else RED
        if batch.peak_bytes is None:
            # The step did not get to its end, so all that is known is that it needs more.
            bars.append(Bar(label, math.inf, f"{verdict}, peak unknown", color))
        else:
            caption = f"{format_bytes(batch.peak_bytes)}, {verdict}"
            bars.append(Bar(label, batch.peak_bytes, caption, color))
    title = f"{'Estimated peak' if is_estimate else 'Peak'} memory of the worst batches"
    limit = Threshold(available, f"{format_bytes(available)} available on {result.device.name}")
    return _draw_bars(title, bars, limit)


def _draw_batch_sizes(search: "SearchResult", is_estimate: bool) -> Picture:
    bars = [
        Bar(
            f"{bucket.seconds:g} s, {counted(bucket.tokens, 'token')}",
            bucket.batch_size,
            counted(bucket.batch_size, "row") if bucket.batch_size else "not even one row",
        )
        for bucket in search.buckets
    ]
    fits = "is estimated to fit" if is_estimate else "fits"
    return _draw_bars(f"The largest batch that {fits} in each bucket", bars)


def draw_report(result: "ReportResult") -> Picture:
    """Draw the worst batches, or the problems that kept the report from finding any."""
    if result.pessimistic is None:
        return draw_problems(result.check)
    return draw_worst_against_median(result.pessimistic)


def draw_statistics(result: "StatsResult") -> Picture:
    title = "Mean and standard deviation of each bin"
    return Picture(title, plots.plot_statistics(result, _SIZE).decode())


def draw_differences(result: "CompareResult") -> Picture:
    """Draw each error as a multiple of its tolerance, and whether frame counts differ."""
    title = f"How far {result.b} is from {result.a}"
    if result.mean_error is None or result.max_error is None:
        return _draw_bars(title, [Bar("frames", math.inf, "have different sizes", RED)])
    bars = [
        _make_error_bar("mean error", result.mean_error, result.tolerance["mean"]),
        _make_error_bar("max error", result.max_error, result.tolerance["max"]),
    ]
    unequal = sum(count for difference, count in result.frame_differences.items() if difference)
    caption = f"differ in {counted(unequal, 'utterance')}"
    bars.append(Bar("frame counts", math.inf if unequal else 0, caption, RED))
    return _draw_bars(title, bars, Threshold(1, "the tolerance"))


def _make_error_bar(name: str, error: float, tolerance: float) -> Bar:
    caption = f"{error:.2g}, where {tolerance:g} passes"
    if error <= tolerance:
        return Bar(name, error / tolerance if error else 0, caption)
    has_ratio = tolerance > 0 and math.isfinite(error)
    return Bar(name, error / tolerance if has_ratio else math.inf, caption, RED)


def draw_written_rows(counts: RowCounts) -> Picture:
    bars = [Bar("written", counts.utterances, counted(counts.utterances, "row"))]
    bars += [
        Bar(f"left out: {kind}", tally.rows, counted(tally.rows, "row"), ORANGE)
        for kind, tally in counts.left_out.items()
    ]
    return _draw_bars("What became of the rows", bars)


def draw_parts(result: "PrepareResult") -> Picture:
    bars = [
        Bar(part.name, part.hours, f"{part.hours:,.2f} h, {counted(part.utterances, 'utterance')}")
        for part in result.parts
    ]
    return _draw_bars("Hours in each part", bars)


def draw_steps(result: "IcefallResult") -> Picture:
    bars = []
    for step in result.steps:
        name, rows = os.path.basename(step.files[0]), counted(step.rows, "row")
        if step.up_to_date:
            bars.append(Bar(name, step.rows, f"{rows}, up to date", GREY))
        else:
            bars.append(Bar(name, step.rows, rows))
    return _draw_bars("Rows in each file", bars)


def draw_cache(result: "CacheResult") -> Picture:
    bars = [Bar("in use", result.size_bytes, format_megabytes(result.size_bytes))]
    if result.freed_bytes:
        bars.append(Bar("freed", result.freed_bytes, format_megabytes(result.freed_bytes), GREY))
    limit = Threshold(result.max_bytes, f"at most {format_megabytes(result.max_bytes)}")
    return _draw_bars("The size of the cache", bars, limit)


def _draw_bars(title: str, bars: Sequence[Bar], threshold: Threshold | None = None) -> Picture:
    return Picture(title, draw_bar_chart(title, bars, threshold).decode())
