import json
import shutil

from tests.helpers import read_rows, write_rows


def write_real_inputs(shared):
    """Write LibriSpeech's dev and test sets without their audio, with faults and without."""
    paths = sorted((shared / "data/lengths").glob("librispeech_[dt]e*.jsonl"))
    rows = [row for path in paths for row in read_rows(path)]
    write_rows("clean.json", rows)
    rows[4000]["duration"] = 274.3
    lines = [json.dumps(row) for row in rows]
    lines[500] = lines[500][:40]
    write_rows("messy.json", lines)
    shutil.rmtree("corpora/LibriSpeech")
    shutil.copytree(shared / "data/LibriSpeech", "corpora/LibriSpeech")
