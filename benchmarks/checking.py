"""`python -m benchmarks.checking [NAME...]`: the speed of `check`, `report` and `describe`.

Each time is that of a whole process with an empty cache. ASRDATA_BENCH_RELEASE may name a checkout
of an earlier asrdata, whose runs then alternate with ours.
"""

import compileall
import functools
import json
import os
import sys
from pathlib import Path

from benchmarks.data import ROWS, audio_manifest, bench_folder, lengths_manifest
from benchmarks.measure import Run, compare_in_turn, time_command, time_job, time_release

REPEATS = int(os.environ.get("ASRDATA_BENCH_REPEATS", 5))
_HEADER_ROWS = 100_000
_SEGMENTS = 2000

_compare = functools.partial(compare_in_turn, repeats=REPEATS)


def no_audio(folder: Path) -> None:
    """Time both commands without audio, beside the release."""
    manifest = lengths_manifest(folder)
    for name, options in _list_commands(folder):
        _compare_with_release(f"`{name} --no-audio`", "3× as fast", name, manifest, *options)


def growth(folder: Path) -> None:
    """Time both commands at ten times the rows."""
    small, large = lengths_manifest(folder), lengths_manifest(folder, 10 * ROWS)
    for name, options in _list_commands(folder):
        _compare(
            f"`{name} --no-audio`: {10 * ROWS:,} rows against {ROWS:,}",
            "at most 11×, under 1,500 MB",
            _prepare_run(name, large, *options),
            _prepare_run(name, small, *options),
        )


def jobs(folder: Path) -> None:
    """Time the reading of headers with one job, and with one for each core."""
    manifest = audio_manifest(folder, _HEADER_ROWS)
    _compare(
        f"`check` of {_HEADER_ROWS:,} headers: `--jobs 1` against the default",
        "at least 1×",
        _prepare_run("check", manifest, "--jobs", 1),
        _prepare_run("check", manifest),
    )


def shared_recording(folder: Path) -> None:
    """Time `--against` where both sets are segments of one recording."""

    def list_arguments(segments: int) -> list[object]:
        train, test = (_write_segments(folder, segments, part) for part in (0, 1))
        return ["check", train, "--against", test, "--no-audio"]

    work = "`check --against`, one recording"
    _compare_with_release(f"{work}, {_SEGMENTS:,} segments", "", *list_arguments(_SEGMENTS))
    _compare(
        f"{work}: {50 * _SEGMENTS:,} segments against {5 * _SEGMENTS:,}",
        "at most 11×",
        _prepare_run(*list_arguments(50 * _SEGMENTS)),
        _prepare_run(*list_arguments(5 * _SEGMENTS)),
    )


def describe(folder: Path) -> None:
    """Time `describe` beside Lhotse's `CutSet.describe`, which is timed without its imports."""
    manifest, cuts = lengths_manifest(folder), folder / "cuts.jsonl.gz"
    time_command("convert", manifest, "-o", cuts, "--trust-manifest", repeats=1)
    _compare(
        f"{ROWS:,} cuts: Lhotse's `CutSet.describe` against `describe`",
        "",
        lambda: time_job("lhotse_describe", cuts),
        _prepare_run("describe", cuts),
    )
    _compare(
        "`describe` of the manifest: an empty cache against a full one",
        "",
        _prepare_run("describe", manifest),
        lambda: time_command("describe", manifest, cache="full", repeats=1),
    )
    _compare(
        f"`describe`: {10 * ROWS:,} rows against {ROWS:,}",
        "at most 11×",
        _prepare_run("describe", lengths_manifest(folder, 10 * ROWS)),
        _prepare_run("describe", manifest),
    )


PARTS = {part.__name__: part for part in (no_audio, growth, jobs, shared_recording, describe)}


def _list_commands(folder: Path) -> list[tuple[str, list[object]]]:
    return [("check", ["--no-audio"]), ("report", ["--no-audio", "-o", folder / "report.html"])]


def _write_segments(folder: Path, count: int, part: int) -> Path:
    """Write every other segment of one recording."""
    path = folder / f"segments_{count}_{part}.json"
    rows = (
        {"audio_filepath": "/data/long.wav", "offset": 2 * n, "duration": 2, "text": f"line {n}"}
        for n in range(part, 2 * count, 2)
    )
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def _prepare_run(*arguments: object) -> Run:
    return lambda: time_command(*arguments, repeats=1)


def _compare_with_release(work: str, target: str, *arguments: object) -> None:
    work = f"{work}: the release against ours"
    _compare(work, target, lambda: time_release(*arguments), _prepare_run(*arguments))


def main() -> None:
    names = sys.argv[1:] or PARTS
    if not set(names) <= set(PARTS):
        raise SystemExit(f"Choose from: {', '.join(PARTS)}.")
    folder = bench_folder()
    # pip compiles what it installs, and Numba compiles its loops in their first run.
    for checkout in filter(None, (".", os.environ.get("ASRDATA_BENCH_RELEASE"))):
        compileall.compile_dir(Path(checkout, "asrdata"), quiet=1)
    first_run = "report", lengths_manifest(folder, 1000), *_list_commands(folder)[1][1]
    time_command(*first_run, repeats=1)
    time_release(*first_run)
    print("| Work | First | Second | Ratio | Target |\n|---|---|---|---|---|")
    for name in names:
        PARTS[name](folder)


if __name__ == "__main__":
    main()
