from tests.embedded import encode_noise, write_parquet
from tests.helpers import write_tar


def write_inputs():
    clips = [encode_noise(1 + seed, seed) for seed in range(2)]
    for number, clip in enumerate(clips):
        sample = {f"clip{number}.flac": clip, f"clip{number}.txt": b"some words"}
        write_tar(f"shards/train-{number:03d}.tar", sample)

    first, second = ({"bytes": clip, "path": f"clip{n}.flac"} for n, clip in enumerate(clips))
    texts = {"transcription": "some words", "raw_transcription": "Some words."}
    write_parquet("enhanced.parquet", [{"clean": first, "noisy": second, **texts}])
    times = {"begin_time": 61.5, "end_time": 62.5}
    write_parquet("gigaspeech/xs/train-0.parquet", [{"audio": first, "text": "WORDS", **times}])
