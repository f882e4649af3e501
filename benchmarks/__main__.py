"""`python -m benchmarks [NAME...]`. Run nothing else on the machine meanwhile.

A name is that of a suite or of one of its parts. ASRDATA_BENCH_RELEASE may name a checkout of an
earlier asrdata, which is then a peer.
"""

import compileall
import json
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
from benchmarks.icefall import icefall
from benchmarks.measure import (
    Cost,
    print_heading,
    report,
    time_command,
    time_job,
    time_limit,
    time_release,
)


def epochs(folder: Path) -> None:
    manifest, cuts = lengths_manifest(folder), _cuts(folder)
    _compile_loops(folder, "pessimistic")
    peer, limit = time_job("lhotse_scan", cuts), time_limit(manifest)
    one = time_command("pessimistic", manifest)
    report("`pessimistic`, empty cache; Lhotse's scan of one epoch", peer, one, limit=limit)
    for name, source in ("the manifest", manifest), ("`cuts.jsonl.gz`", cuts):
        for cache in "empty", "full":
            own = time_command("pessimistic", source, "--epochs", 30, cache=cache)
            work = f"`pessimistic --epochs 30` from {name}, {cache} cache; Lhotse's one epoch"
            report(work, peer, own, "15×" if cache == "full" else "", limit)
    # So many epochs take far longer than the start-up, whose noise then hardly counts.
    for cores, jobs in ("all cores", ()), ("one core", ("--jobs", 1)):
        few, many = (
            time_command("pessimistic", manifest, "--epochs", count, *jobs, cache="full")
            for count in (1, 501)
        )
        further = Cost((many.seconds - few.seconds) / 500, many.megabytes)
        report(f"each of 500 further epochs, on {cores}; Lhotse's one epoch", peer, further)
    padding = time_command("padding", manifest, "--epochs", 30, cache="full")
    report("`padding --epochs 30`, full cache", None, padding)


def large(folder: Path) -> None:
    manifest = lengths_manifest(folder, 10 * ROWS)
    _compile_loops(folder, "pessimistic")
    limit, release = time_limit(manifest), time_release("pessimistic", manifest)
    for cache, target in ("empty", "4× the limit"), ("full", "2× the limit"):
        own = time_command("pessimistic", manifest, cache=cache)
        work = f"`pessimistic`, 2.8 million rows, {cache} cache; the release"
        report(work, release, own, target, limit)
    one_core = time_command("pessimistic", manifest, "--jobs", 1)
    report("the same on one core, empty cache; the release", release, one_core, limit=limit)


def blend(folder: Path) -> None:
    manifests = [lengths_manifest(folder, rows) for rows in (ROWS, ROWS // 10)]
    datasets = [
        {"type": "nemo", "manifest_filepath": str(manifest), "weight": weight}
        for manifest, weight in zip(manifests, (0.7, 0.3), strict=True)
    ]
    config = _write_config(folder / "blend.yaml", input_cfg=datasets, shard_seed=0)
    arguments = "pessimistic", "--config", config, "--world-size", 64
    time_command(*arguments, "--steps", 10, repeats=1)  # Fills Numba's cache.
    own = time_command(*arguments, "--steps", 500_000, repeats=1)
    report("`pessimistic` on a blend, `--steps 500000 --world-size 64`", None, own, "1 GB")


def trng(folder: Path) -> None:
    manifest = lengths_manifest(folder, 10 * ROWS)
    config = _write_config(folder / "trng.yaml", manifest_filepath=str(manifest), shard_seed="trng")
    for ranks in 8, 64, 512:
        arguments = "pessimistic", "--config", config, "--world-size", ranks, "--steps", 100
        own = time_command(*arguments, cache="full", repeats=1)
        work = f"`shard_seed: trng`, 2.8 million rows, 100 steps on {ranks} ranks; the release"
        # The release draws a whole epoch for each rank, which takes too long with more of them.
        release = time_release(*arguments) if ranks <= 64 else None
        report(work, release, own, "grows with the batches")


def meter(_folder: Path) -> None:
    report("100,000 `PaddingMeter` updates", None, time_job("meter_updates", 100_000))


def _compile_loops(folder: Path, command: str) -> None:
    """Fill Numba's cache, for this checkout and for the release."""
    small = lengths_manifest(folder, ROWS // 10)
    time_command(command, small, repeats=1)
    time_release(command, small)


def _write_config(path: Path, **train_ds: object) -> Path:
    loader = {"use_lhotse": True, "use_bucketing": True, "shuffle": True}
    batches = {"batch_duration": 600, "num_buckets": 30}
    path.write_text(json.dumps({"model": {"train_ds": {**loader, **batches, **train_ds}}}))
    return path


def sampler(folder: Path) -> None:
    manifest, cuts = lengths_manifest(folder), _cuts(folder)
    time_job("planned_start", lengths_manifest(folder, 1000))  # Fills Numba's cache.
    peer = time_job("lhotse_rank", cuts)
    work = "an epoch of `PlannedSampler` on one of 8 ranks; `DynamicBucketingSampler`"
    report(work, peer, time_job("planned_rank", cuts), "10×")
    report("the same from a NeMo manifest", peer, time_job("planned_rank", manifest))
    report("from `cuts.jsonl.gz` to the first batch", None, time_job("planned_start", cuts))
    tenfold = lengths_manifest(folder, 10 * ROWS)
    report(
        "from a manifest of ten times the rows to the first batch",
        None,
        time_job("planned_start", tenfold),
        "1 GB",
    )
    report("`tune`", None, time_command("tune", manifest))


def _cuts(folder: Path) -> Path:
    time_command(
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
    own = time_job("our_stats", manifest, few, repeats=3)
    if nemo := os.environ.get("NEMO_PYTHON"):
        report(
            "`stats` on 2,560 FLAC files; NeMo's notebook",
            time_job("nemo_stats", manifest, python=nemo),
            own,
            "6×",
        )
    for name, source in (
        ("1,000 files", audio_manifest(folder, 1_000)),
        ("10,000 files", audio_manifest(folder, 10_000)),
        ("one recording of 3 h", long_manifest(folder)),
    ):
        report(
            f"`stats` as a whole process, {name}",
            None,
            time_command("stats", source, repeats=1),
            "1 GB",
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
                time_job(f"{who}_archive", f"{kind}:{path}", repeats=5) for who in ("native", "our")
            )
            report(f"2,000 {form} matrices of 1000×80, by {kind}; kaldi-native-io", peer, own, "1×")
            if (kind, method) == ("ark", None):
                mapped = time_job("our_archive", f"ark:{ark}", "mmap", repeats=5)
                report("the same with `mmap=True`", peer, mapped)


def hours_pessimistic(folder: Path) -> None:
    _time_30_million_rows(folder, "pessimistic", "6×, 1.5 GB")


def hours_padding(folder: Path) -> None:
    _time_30_million_rows(folder, "padding", "6×, 1.5 GB")


def hours_tune(folder: Path) -> None:
    _time_30_million_rows(folder, "tune", "4 GB")


def hours_report(folder: Path) -> None:
    page = folder / "report.html"
    _compile_loops(folder, "pessimistic")
    for rows in ROWS, 30_000_000:
        manifest = lengths_manifest(folder, rows)
        own = time_command("report", manifest, "--no-audio", "-o", page, repeats=1)
        kilobytes = page.stat().st_size / 1000
        report(f"`report --no-audio`, {rows:,} rows: a page of {kilobytes:,.0f} kB", None, own)


def _time_30_million_rows(folder: Path, command: str, target: str) -> None:
    manifest = lengths_manifest(folder, 30_000_000)
    _compile_loops(folder, command)
    limit, release = time_limit(manifest, repeats=1), time_release(command, manifest)
    for cache in "empty", "full":
        own = time_command(command, manifest, cache=cache, repeats=1)
        work = f"`{command}`, 30 million rows, {cache} cache; the release"
        report(work, release, own, target, limit)


SUITES = {
    "diagnostics": [epochs, large, blend, trng, meter],
    "sampler": [sampler],
    "stats": [stats],
    "kaldi": [kaldi],
    "icefall": [icefall],
    "hours": [hours_pessimistic, hours_padding, hours_tune, hours_report],
}


def main() -> None:
    choices = {part.__name__: [part] for suite in SUITES.values() for part in suite} | SUITES
    names = sys.argv[1:] or SUITES
    if not set(names) <= set(choices):
        raise SystemExit(f"Choose from: {', '.join(choices)}.")
    folder = bench_folder()
    # pip compiles what it installs, and PYTHONDONTWRITEBYTECODE would keep a checkout without that.
    for checkout in filter(None, (".", os.environ.get("ASRDATA_BENCH_RELEASE"))):
        compileall.compile_dir(Path(checkout, "asrdata"), quiet=1)
    print_heading()
    for name in names:
        for part in choices[name]:
            part(folder)


main()
