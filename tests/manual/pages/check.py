"""The inputs of docs/check.md."""

import json
from pathlib import Path

from tests.helpers import write_rows


def write_inputs():
    rows = [json.loads(line) for line in Path("train.json").read_text().splitlines()]
    rows[6]["text"] = rows[6]["text"].upper()
    write_rows("messy.json", [*rows[:2], "audio/new.wav 3.5", *rows[2:]])
