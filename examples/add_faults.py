"""python examples/add_faults.py corpus/train-synthetic.json train.json

Copies a NeMo manifest of the demo, with three faults that real corpora have. The walk-through of
the manual finds and repairs them.
"""

import json
import sys
from pathlib import Path

import numpy as np
import soundfile


def join_rows(rows, audio_path):
    """Make one row of many, as if a recording had never been segmented."""
    clips = [soundfile.read(row["audio_filepath"]) for row in rows]
    samples = np.concatenate([samples for samples, _ in clips])
    sample_rate = clips[0][1]
    soundfile.write(audio_path, samples, sample_rate)
    return {
        **rows[0],
        "audio_filepath": str(audio_path.absolute()),
        "duration": len(samples) / sample_rate,
        "text": " ".join(row["text"] for row in rows),
    }


def main(source, target):
    rows = [json.loads(line) for line in Path(source).read_text("utf-8").splitlines()]
    rows[149] = join_rows(rows[149:169], Path(target).with_name("unsegmented.flac"))
    for row in rows[200:203]:
        row["text"] = row["text"].upper()
    lines = [json.dumps(row) for row in rows]
    lines[49] = lines[49][:10]  # A line that was cut short
    Path(target).write_text("\n".join(lines) + "\n", "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
