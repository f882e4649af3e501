"""`python -m benchmarks.scale [ROWS [COMMAND...]]`: every command on ROWS rows, and on a tenth."""

import shutil
import sys

from benchmarks.data import ROWS, bench_folder, lengths_manifest, short_manifest, short_table
from benchmarks.measure import time_command

# LENGTHS has real lengths and text; SHORT has audio, in rows so short that little else is timed.
COMMANDS = {
    "padding": "padding LENGTHS",
    "pessimistic": "pessimistic LENGTHS -o OUT",
    "tune": "tune LENGTHS",
    "oom": "oom LENGTHS --model conformer-ctc --dry-run --memory-limit 80GiB --frontier 1",
    "report": "report SHORT -o OUT/report.html --batch-duration 5",
    "prepare": "prepare folder FOLDER --transcripts TABLE -o OUT",
    "check": "check SHORT",
    "cuts": "convert SHORT -o OUT/cuts.jsonl.gz",
    "tarred": "convert SHORT -o OUT --to tarred",
    "kaldi": "convert SHORT -o OUT --to kaldi",
    "stats": "stats SHORT -o OUT",
    "features": "features SHORT -o OUT --format ark",
    "compare": "compare SHORT --a nemo --b nemo",
}


def main() -> None:
    folder, rows = bench_folder(), int(sys.argv[1]) if sys.argv[1:] else 10 * ROWS
    output = folder / "scale"
    inputs = {
        "LENGTHS": lambda count: lengths_manifest(folder, count),
        "SHORT": lambda count: short_manifest(folder, count),
        "TABLE": lambda count: short_table(folder, count),
        "FOLDER": lambda count: short_table(folder, count).parent,
    }
    print(f"| Command | {rows // 10:,} rows | {rows:,} rows | Growth of time |\n|---|---|---|---|")
    for name in sys.argv[2:] or COMMANDS:
        costs = []
        for count in rows // 10, rows:
            words = (word.replace("OUT", str(output)) for word in COMMANDS[name].split())
            words = [inputs[word](count) if word in inputs else word for word in words]
            costs.append(time_command(*words, "--jobs", 1, repeats=1))
            shutil.rmtree(output, ignore_errors=True)
        growth = costs[1].seconds / costs[0].seconds
        print(f"| {name} | {costs[0]} | {costs[1]} | {growth:.1f}× |", flush=True)


main()
