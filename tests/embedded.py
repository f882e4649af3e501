"""Small corpora whose audio lies inside Parquet files and WebDataset tars."""

import io
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from tests.helpers import RATE, noise


def encode_noise(seconds, seed=0, format="FLAC"):
    content = io.BytesIO()
    soundfile.write(content, noise(seconds, seed=seed), RATE, format=format)
    return content.getvalue()


def decode(content):
    return soundfile.read(io.BytesIO(content), dtype="float32")[0]


def count_seconds(number):
    return (800 + 160 * (number * 7 % 11)) / RATE


def make_records(count, first=0, *, with_duration=False):
    """Rows as Hugging Face keeps them. Each has audio of its own."""
    return [
        {
            "audio": {"bytes": encode_noise(count_seconds(n), n), "path": f"clip{n}.flac"},
            "text": f"número {n}",
            **({"duration": count_seconds(n)} if with_duration else {}),
        }
        for n in range(first, first + count)
    ]


def write_parquet(path, records, **settings):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(records), path, **settings)
    return str(path)


def describe_records(records):
    """The text and the samples of each record, as soundfile decodes them."""
    return [(record["text"], decode(record["audio"]["bytes"]).tolist()) for record in records]


def describe_cuts(cuts):
    return [(cut.supervisions[0].text, cut.load_audio()[0].tolist()) for cut in cuts]


def describe_batches(batches):
    return [
        (cut.supervisions[0].text, audio[:length].tolist())
        for batch in batches
        for cut, audio, length in zip(batch.cuts, batch.audio, batch.audio_lengths, strict=True)
    ]
