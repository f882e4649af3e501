"""The results of `stats` and `compare`."""

import os
from typing import TYPE_CHECKING

from asrdata.diagnostics.stats.exports import NEMO_CAVEAT
from asrdata.errors import counted
from asrdata.reports.views.elements import (
    FactList,
    TextTable,
    View,
    describe_rows,
    make_text,
    render_table,
)

if TYPE_CHECKING:
    from asrdata.diagnostics.stats.result import StatsResult
    from asrdata.extraction.comparison import CompareResult


def render_stats(result: "StatsResult") -> View:
    featurizer = "none: the features were stored"
    if config := result.featurizer:
        unit = "mel bins" if config.bins == config.features else "bins"
        featurizer = (
            f"{config.bins} {unit}, a window of "
            f"{config.window_size * 1000:g} ms every {config.window_stride * 1000:g} ms, "
            f"{config.sample_rate} Hz; without dither, padding or normalization"
        )
    data = f"{describe_rows(result.rows)}, {counted(result.frames, 'frame')}"
    yield FactList([("Data", data), ("Featurizer", featurizer)])
    yield ""
    yield from render_table(tabulate_estimators(result))
    if errors := result.standard_errors:
        error = errors[result.estimator]
        yield make_text(
            f"From a sample. Standard errors reach {error.mean.max():.3f} for means and "
            f"{error.std.max():.3f} for stds."
        )
    if result.groups:
        yield ""
        yield from render_table(tabulate_groups(result))
    if result.files:
        folder, names = os.path.dirname(result.files[0]), map(os.path.basename, result.files)
        yield make_text(f"Wrote to {folder or '.'}: {', '.join(names)}")
        yield make_text(NEMO_CAVEAT, "yellow")


def render_compare(result: "CompareResult") -> View:
    counts = ", ".join(
        f"{_describe_difference(difference)} in {counted(count, 'utterance')}"
        for difference, count in result.frame_differences.items()
    )
    facts = [
        ("Data", describe_rows(result.rows)),
        ("Frames", f"b has {counts}"),
    ]
    if row := result.worst_row:
        facts.append(("Worst row", f"{row.source}:{row.line}"))
    facts.append(
        ("Tolerance", "mean {mean:g}, max {max:g}, equal frame counts".format(**result.tolerance))
    )
    yield FactList(facts)
    rows = [(name, str(a)[:40], str(b)[:40]) for name, (a, b) in result.differing_settings.items()]
    if rows:
        yield ""
        yield from render_table(TextTable(("<setting", "<a", "<b"), rows))
    yield ""
    yield make_text(f"{result}.", "bold" if result.passed else "bold red")


def _describe_difference(frames: int) -> str:
    if frames == 0:
        return "as many as a"
    return f"{abs(frames):,} {'more' if frames > 0 else 'fewer'} than a"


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
    note = f"Averages over the {len(result.mean)} bins. The * marks what mean.npy and std.npy hold."
    return TextTable(("<estimator", "mean", "std", "<taken from"), rows, note)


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
