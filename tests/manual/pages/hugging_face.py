import shutil

from tests.embedded import write_parquet
from tests.helpers import wav_bytes
from tests.manual.corpora import draw_utterances


def write_inputs():
    utterances = list(draw_utterances(100))
    utterances[57] = 41.5, " ".join([utterances[57][1]] * 5)
    rows = [
        {"audio": {"bytes": wav_bytes(seconds, seed=number), "path": f"{number}.wav"}, "text": text}
        for number, (seconds, text) in enumerate(utterances)
    ]
    shutil.rmtree("data/train")
    write_parquet("data/train/0000.parquet", rows)
    write_parquet("data/validation/0000.parquet", [rows[11]])
