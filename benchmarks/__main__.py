"""`python -m benchmarks [convert] [diagnostics] ...`. Run nothing else on the machine meanwhile."""

import importlib.util
import os
import sys
from pathlib import Path

from benchmarks.data import REAL_DATA, ROWS, audio_manifest, lengths_manifest, long_manifest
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
    own = timed_job("our_stats", manifest, few)
    report(
        "`stats` on 2,560 FLAC files; decoding them alone",
        timed_job("decoding", manifest),
        own,
        "0.6×",
    )
    if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
        report("the same; DALI's CPU pipeline", timed_job("dali_stats", manifest), own, "1.3×")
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


def main() -> None:
    if not (REAL_DATA / "lengths").is_dir():
        raise SystemExit("Set ASRDATA_TEST_DATA to the real data: see docs/development.md.")
    folder = Path(os.environ.get("ASRDATA_BENCH_DIR", "data/bench")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    suites = {suite.__name__: suite for suite in (convert, diagnostics, sampler, stats)}
    print("| Work; peer | Peer | asrdata | Faster by | Target |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or suites:
        suites[name](folder)


main()
