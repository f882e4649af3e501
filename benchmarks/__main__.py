"""`python -m benchmarks [convert] [diagnostics] ...`. Run nothing else on the machine meanwhile."""

import importlib.util
import os
import sys
from pathlib import Path

import numpy as np

from asrdata.kaldi import Writer
from benchmarks.data import (
    ROWS,
    audio_manifest,
    bench_folder,
    lengths_manifest,
    long_manifest,
)
from benchmarks.measure import Cost, ours, report, timed_job


def convert(folder: Path) -> None:
    output = folder / "out.jsonl.gz"
    lengths, audio = lengths_manifest(folder), audio_manifest(folder)
    peer = timed_job("lhotse_convert", lengths, output)
    own = ours("convert", lengths, "-o", output, "--trust-manifest")
    report("`convert --trust-manifest`; Lhotse's objects and writer", peer, own, "10×, 500 MB")
    nemo = os.environ.get("NEMO_PYTHON")
    peer = timed_job("nemo_convert", audio, output, python=nemo) if nemo else None
    own = ours("convert", audio, "-o", output)
    report("`convert`; NeMo's `LazyNeMoIterator` and Lhotse's writer", peer, own, "3×, 500 MB")
    report("`check`", None, ours("check", audio, repeats=1))


def diagnostics(folder: Path) -> None:
    manifest, cuts = lengths_manifest(folder), _cuts(folder)
    ours("pessimistic", manifest, repeats=1)  # Fills Numba's cache.
    peer = timed_job("lhotse_scan", cuts)
    one, thirty, many = (ours("pessimistic", manifest, "--epochs", n) for n in (1, 30, 101))
    report("`pessimistic`; Lhotse's scan of one epoch", peer, one)
    report("`pessimistic --epochs 30`; Lhotse's one epoch", peer, thirty, "5×")
    report("the same from `cuts.jsonl.gz`", peer, ours("pessimistic", cuts, "--epochs", 30))
    report(
        "each further epoch", peer, Cost((many.seconds - one.seconds) / 100, many.megabytes), "150×"
    )
    alone = [ours("pessimistic", manifest, "--epochs", n, "--jobs", 1) for n in (1, 51)]
    further = Cost((alone[1].seconds - alone[0].seconds) / 50, alone[1].megabytes)
    report("each further epoch, on one core", peer, further)
    large = ours("pessimistic", lengths_manifest(folder, 10 * ROWS), "--epochs", 30)
    growth = f"{large.seconds / thirty.seconds:.1f}× the time"
    report(f"`--epochs 30`, ten times the rows: {growth}", None, large, "12×, 1 GB")
    report("`padding --epochs 30`", None, ours("padding", manifest, "--epochs", 30))
    report("100,000 `PaddingMeter` updates", None, timed_job("meter_updates", 100_000))


def sampler(folder: Path) -> None:
    manifest, cuts = lengths_manifest(folder), _cuts(folder)
    timed_job("planned_start", lengths_manifest(folder, 1000))  # Fills Numba's cache.
    peer = timed_job("lhotse_rank", cuts)
    work = "an epoch of `PlannedSampler` on one of 8 ranks; `DynamicBucketingSampler`"
    report(work, peer, timed_job("planned_rank", cuts), "10×")
    report("the same from a NeMo manifest", peer, timed_job("planned_rank", manifest))
    report("from `cuts.jsonl.gz` to the first batch", None, timed_job("planned_start", cuts))
    large = lengths_manifest(folder, 10 * ROWS)
    report(
        "from a manifest of ten times the rows to the first batch",
        None,
        timed_job("planned_start", large),
        "1 GB",
    )
    report("`tune`", None, ours("tune", manifest))


def _cuts(folder: Path) -> Path:
    ours(
        "convert",
        lengths_manifest(folder),
        "-o",
        folder / "cuts.jsonl.gz",
        "--trust-manifest",
        repeats=1,
    )
    return folder / "cuts.jsonl.gz"


def stats(folder: Path) -> None:
    manifest, few = audio_manifest(folder, 2_560), audio_manifest(folder, 20)
    own = timed_job("our_stats", manifest, few, repeats=3)
    report(
        "`stats` on 2,560 FLAC files; decoding them alone",
        timed_job("decoding", manifest, repeats=3),
        own,
        "0.6×",
    )
    unfused = timed_job("our_stats", manifest, few, "unfused", repeats=3)
    report("the same; ours with torch in place of the fused kernel", unfused, own, "1.2×")
    if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
        report(
            "the same; DALI's CPU pipeline",
            timed_job("dali_stats", manifest, repeats=3),
            own,
            "1.3×",
        )
    if nemo := os.environ.get("NEMO_PYTHON"):
        report(
            "the same; NeMo's notebook", timed_job("nemo_stats", manifest, python=nemo), own, "6×"
        )
    for name, source in (
        ("1,000 files", audio_manifest(folder, 1_000)),
        ("10,000 files", audio_manifest(folder, 10_000)),
        ("one recording of 3 h", long_manifest(folder)),
    ):
        report(
            f"`stats` as a whole process, {name}", None, ours("stats", source, repeats=1), "1 GB"
        )


def kaldi(folder: Path) -> None:
    matrix = np.random.default_rng(0).normal(size=(1000, 80)).astype(np.float32)
    for form, method in ("plain", None), ("compressed", 1):
        ark, scp = folder / f"{form}.ark", folder / f"{form}.scp"
        with Writer(f"ark,scp:{ark},{scp}", compression=method) as writer:
            for number in range(2000):
                writer[f"u{number}"] = matrix
        for kind, path in ("ark", ark), ("scp", scp):
            peer, own = (
                timed_job(f"{who}_archive", f"{kind}:{path}", repeats=5)
                for who in ("native", "our")
            )
            report(f"2,000 {form} matrices of 1000×80, by {kind}; kaldi-native-io", peer, own, "1×")
            if (kind, method) == ("ark", None):
                mapped = timed_job("our_archive", f"ark:{ark}", "mmap", repeats=5)
                report("the same with `mmap=True`", peer, mapped)


def hours(folder: Path) -> None:
    manifest = lengths_manifest(folder, 30_000_000)
    for command in "padding", "pessimistic", "tune":
        report(f"`{command}`, 30 million rows", None, ours(command, manifest, repeats=1), "4 GB")


def main() -> None:
    folder = bench_folder()
    suites = {
        suite.__name__: suite for suite in (convert, diagnostics, sampler, stats, kaldi, hours)
    }
    print("| Work; peer | Peer | asrdata | Faster by | Target |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or suites:
        suites[name](folder)


main()
