"""The inputs of docs/samplers.md."""

from pathlib import Path

import asrdata
from tests.helpers import durations, write_lengths


def write_inputs():
    # With --drop-last, icefall's 30 buckets need this many rows to give full batches.
    Path("cuts.jsonl.gz").unlink()
    write_lengths("lengths.json", durations(2_000))
    asrdata.convert("lengths.json", output="cuts.jsonl.gz", trust_manifest=True, sample_rate=16_000)
