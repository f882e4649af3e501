"""`python -m benchmarks.converting [NAME...]`: the speed and the growth of `convert`.

Our time is that of a whole process, and a peer's leaves out its imports. The two alternate, after
one run that brings the files into memory. NEMO_PYTHON names a Python with NeMo.
ASRDATA_BENCH_REPEATS and ASRDATA_BENCH_ROWS set the number of runs and of rows.
"""

import compileall
import functools
import os
import shutil
import sys
from pathlib import Path

from benchmarks import data
from benchmarks.data import audio_manifest, bench_folder, lengths_manifest, short_manifest
from benchmarks.measure import Cost, Run, compare_in_turn, time_command, time_job

REPEATS = int(os.environ.get("ASRDATA_BENCH_REPEATS", 3))
ROWS = int(os.environ.get("ASRDATA_BENCH_ROWS", data.ROWS))
_CUTS = "cuts.jsonl.gz"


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
    second()  # This brings the files into memory.
    compare_in_turn(work, target, first, second, repeats=REPEATS)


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
