"""Every command on LibriSpeech's number of rows, and on ten times as many.

Ten times the rows may take at most 11 times as long, and must fit in 1.5 GB. Commands that open
audio get clips of about 50 ms, so that the cost of a row is what shows.
"""

import argparse
import shutil
import sys
from dataclasses import dataclass

from benchmarks.data import ROWS, bench_folder, lengths_manifest, short_manifest, short_table
from benchmarks.measure import Cost, time_command

MAX_GROWTH, MAX_MEGABYTES = 11, 1500
SAMPLE_SHARE = 20  # A sample has one in this many of the rows.
WARM_UP_ROWS = 2000

# LENGTHS has real lengths and text, and no audio. SHORT, FOLDER and TABLE have the short clips.
COMMANDS = {
    "padding": "padding LENGTHS",
    "pessimistic": "pessimistic LENGTHS -o OUT",
    "tune": "tune LENGTHS",
    "oom": "oom LENGTHS --model conformer-ctc --dry-run --memory-limit 80GiB --frontier 1",
    "report": "report SHORT -o OUT/report.html --batch-duration 5",
    "prepare": "prepare folder FOLDER --transcripts TABLE -o OUT",
    "check": "check SHORT",
    "cuts": "convert SHORT -o OUT/cuts.jsonl.gz",
    "nemo": "convert SHORT -o OUT/manifest.json --to nemo",
    "kaldi": "convert SHORT -o OUT --to kaldi",
    "tarred": "convert SHORT -o OUT --to tarred",
    "shar": "convert SHORT -o OUT --to shar",
    "stats": "stats SHORT -o OUT",
    "features": "features SHORT -o OUT --format ark",
    "compare": "compare SHORT --a nemo --b nemo",
}


@dataclass(frozen=True)
class Growth:
    """What a command costs on some rows, and on a tenth of them."""

    rows: int
    of_tenth: Cost
    of_all: Cost

    @property
    def time_ratio(self) -> float:
        return self.of_all.seconds / self.of_tenth.seconds

    def extrapolate(self, rows: int) -> Cost:
        """Continue the line through both costs to more rows."""
        steps = (rows - self.rows) / (self.rows - self.rows // 10)
        more_seconds = max(0, self.of_all.seconds - self.of_tenth.seconds)
        more_megabytes = max(0, self.of_all.megabytes - self.of_tenth.megabytes)
        return Cost(
            self.of_all.seconds + steps * more_seconds,
            self.of_all.megabytes + steps * more_megabytes,
        )


def time_on_rows(name: str, rows: int, jobs: int) -> Cost:
    """Run a command once, with an empty cache. Its input is written first if it is not there."""
    folder = bench_folder()
    output = folder / "scale"
    inputs = {
        "LENGTHS": lambda: lengths_manifest(folder, rows),
        "SHORT": lambda: short_manifest(folder, rows),
        "TABLE": lambda: short_table(folder, rows),
        "FOLDER": lambda: short_table(folder, rows).parent,
    }
    words = [
        inputs[word]() if word in inputs else word.replace("OUT", str(output))
        for word in COMMANDS[name].split()
    ]
    try:
        return time_command(*words, "--jobs", jobs, repeats=1)
    finally:
        shutil.rmtree(output, ignore_errors=True)


def measure_growth(name: str, rows: int, jobs: int) -> Growth:
    return Growth(rows, time_on_rows(name, rows // 10, jobs), time_on_rows(name, rows, jobs))


def measure_command(name: str, arguments: argparse.Namespace) -> Growth:
    """Measure on all rows, or in a quick run on a sample if that shows all to take too long."""
    # Compiling would otherwise count to the smaller run, and hide some of the growth.
    time_on_rows(name, WARM_UP_ROWS, arguments.jobs)
    if arguments.quick and "LENGTHS" not in COMMANDS[name]:
        sample = measure_growth(name, arguments.rows // SAMPLE_SHARE, arguments.jobs)
        if sample.extrapolate(arguments.rows).seconds > arguments.longest:
            return sample
    return measure_growth(name, arguments.rows, arguments.jobs)


def print_line(name: str, growth: Growth, rows: int) -> bool:
    """Print a command's line of the table, and say whether it is within both limits."""
    megabytes = growth.extrapolate(rows).megabytes
    measured = f"{growth.rows // 10:,} and {growth.rows:,}"
    memory = f"{megabytes:,.0f} MB"
    if growth.rows < rows:
        measured += " (a sample)"
        memory += " (extrapolated)"
    holds = growth.time_ratio <= MAX_GROWTH and megabytes < MAX_MEGABYTES
    cells = name, measured, growth.of_tenth, growth.of_all, f"{growth.time_ratio:.1f}×", memory
    print(f"| {' | '.join(map(str, cells))} | {'yes' if holds else 'NO'} |", flush=True)
    return holds


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    add = parser.add_argument
    add("commands", nargs="*", metavar="COMMAND", help=f"by default all: {', '.join(COMMANDS)}")
    add("--rows", type=int, default=10 * ROWS, help="of the larger run (default: %(default)s)")
    add("--jobs", type=int, default=1, help="for each command (default: %(default)s)")
    add(
        "--quick",
        action="store_true",
        help=f"let 1 in {SAMPLE_SHARE} of the short clips stand in where all would take too long",
    )
    add(
        "--longest",
        type=float,
        default=50,
        metavar="SECONDS",
        help="what --quick allows a run on all the short clips (default: %(default)s)",
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.commands if name not in COMMANDS]:
        parser.error(f"There is no command {unknown[0]}. Choose from: {', '.join(COMMANDS)}.")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    headings = ["Command", "Rows measured", "Fewer rows", "Ten times as many", "Growth of time"]
    headings += [f"Memory at {arguments.rows:,} rows", "Within the limits"]
    print(f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)
    verdicts = [
        print_line(name, measure_command(name, arguments), arguments.rows)
        for name in arguments.commands or COMMANDS
    ]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
