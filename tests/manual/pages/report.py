"""A manifest with a broken line and a row of 274 s, and a training step for the OOM check."""

import json
import shutil

from tests.helpers import ROOT, durations, row, write_rows

SENTENCE = "the quick brown fox jumps over the lazy dog and runs far away into the woods " * 8


def write_inputs():
    rows = [
        row(f"{number}.wav", float(seconds), SENTENCE[: 4 + int(14 * seconds)].strip())
        for number, seconds in enumerate(durations(5000).clip(1))
    ]
    rows[4000]["duration"] = 274.3
    rows[500] = json.dumps(rows[500])[:30]
    write_rows("messy.json", rows)
    shutil.copy(ROOT / "examples/plain_step.py", "step.py")
