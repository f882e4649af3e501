"""`python -m benchmarks.converting [NAME...]`: the speed and the growth of `convert`.

Our time is that of a whole process, and a peer's leaves out its imports. The two alternate, after
one run that brings the files into memory. NEMO_PYTHON names a Python with NeMo.
ASRDATA_BENCH_REPEATS and ASRDATA_BENCH_ROWS set the number of runs and of rows.
"""

import compileall
import functools
import os
import shutil
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks import data
from benchmarks.data import audio_manifest, bench_folder, lengths_manifest, short_manifest
from benchmarks.measure import Cost, time_command, time_job

REPEATS = int(os.environ.get("ASRDATA_BENCH_REPEATS", 3))
ROWS = int(os.environ.get("ASRDATA_BENCH_ROWS", data.ROWS))
_CUTS = "cuts.jsonl.gz"

Run = Callable[[], Cost]


def trusted(folder: Path) -> None:
    """Time a conversion that opens no audio, beside Lhotse's objects and writer."""
    manifest = lengths_manifest(folder, ROWS)
    _compare(
        f"`convert --trust-manifest`, {ROWS:,} rows: Lhotse's objects and writer against ours",
        "20×",
        functools.partial(time_job, "lhotse_convert", manifest, folder / _CUTS),
        _prepare_run(manifest, _CUTS, "--trust-manifest"),
    )


def headers(folder: Path) -> None:
    """Time a conversion that reads every header, beside NeMo's iterator and Lhotse's writer."""
    if not (nemo := os.environ.get("NEMO_PYTHON")):
        print("| `convert` against NeMo: not run, since NEMO_PYTHON is not set | | | | 15× |")
        return
    manifest = audio_manifest(folder, ROWS)
    _compare(
        f"`convert`, {ROWS:,} FLAC files: `LazyNeMoIterator` and Lhotse's writer against ours",
        "15×",
        functools.partial(time_job, "nemo_convert", manifest, folder / _CUTS, python=nemo),
        _prepare_run(manifest, _CUTS),
    )


def jobs(folder: Path) -> None:
    """Time one job beside one for each core."""
    for rows in ROWS // 10, ROWS:
        manifest = audio_manifest(folder, rows)
        _compare(
            f"`convert`, {rows:,} FLAC files: `--jobs 1` against the default",
            "at least 1×",
            _prepare_run(manifest, _CUTS, "--jobs", 1),
            _prepare_run(manifest, _CUTS),
        )


def growth(folder: Path) -> None:
    """Time each output that stores no audio at ten times the rows."""
    for make_manifest, output, *options in (
        (lengths_manifest, _CUTS, "--trust-manifest"),
        (short_manifest, _CUTS, "--to", "cuts"),
        (short_manifest, "manifest.json", "--to", "nemo"),
        (short_manifest, "manifests", "--to", "lhotse-manifests"),
        (short_manifest, "data", "--to", "kaldi"),
    ):
        _compare(
            f"`convert {' '.join(options)}`: {10 * ROWS:,} rows against {ROWS:,}",
            "at most 11×, under 1,500 MB",
            _prepare_run(make_manifest(folder, 10 * ROWS), output, *options),
            _prepare_run(make_manifest(folder, ROWS), output, *options),
        )


PARTS = {part.__name__: part for part in (trusted, headers, jobs, growth)}


def _prepare_run(manifest: Path, output: str, *options: object) -> Run:
    """Make a function that times one conversion into an empty folder."""

    def run() -> Cost:
        outputs = bench_folder() / "converted"
        shutil.rmtree(outputs, ignore_errors=True)
        return time_command("convert", manifest, "-o", outputs / output, *options, repeats=1)

    return run


def _compare(work: str, target: str, first: Run, second: Run) -> None:
    """Run two things in turn, and print a row with how many times as long the first takes."""
    second()
    firsts, seconds = zip(*[(first(), second()) for _ in range(REPEATS)], strict=True)
    ratio = f"{_find_median(firsts) / _find_median(seconds):.1f}×"
    cells = work, _describe_runs(firsts), _describe_runs(seconds), ratio, target
    print(f"| {' | '.join(cells)} |", flush=True)


def _find_median(runs: Sequence[Cost]) -> float:
    return statistics.median(run.seconds for run in runs)


def _describe_runs(runs: Sequence[Cost]) -> str:
    times, megabytes = [run.seconds for run in runs], max(run.megabytes for run in runs)
    spread = f"{min(times):.2f} to {max(times):.2f}"
    return f"{_find_median(runs):.2f} s ({spread}), {megabytes:,.0f} MB"


def main() -> None:
    names = sys.argv[1:] or PARTS
    if not set(names) <= set(PARTS):
        raise SystemExit(f"Choose from: {', '.join(PARTS)}.")
    folder = bench_folder()
    compileall.compile_dir("asrdata", quiet=1)  # pip compiles what it installs.
    print("| Work | First | Second | Ratio | Target |\n|---|---|---|---|---|")
    for name in names:
        PARTS[name](folder)


if __name__ == "__main__":
    main()
