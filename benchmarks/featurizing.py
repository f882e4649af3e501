"""The featurizer and `stats`, each beside its peers: `python -m benchmarks.featurizing`.

Ours and the peers take turns in one process, after a first call that is not timed. Each cell is the
median of the rounds, with their lowest and highest value.
"""

import importlib.util
import itertools
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import lhotse
import soundfile
import torch
from torch.nn.utils.rnn import pad_sequence

import asrdata
from benchmarks import jobs
from benchmarks.data import audio_manifest, bench_folder

Work = Callable[[], object]

_ROUNDS = 7
_FEATURIZER_ROWS = 128
_BATCH_ROWS = 32
_STATS_ROWS = 1000  # a multiple of the batch size of DALI's pipeline
_RATE = 16_000
_NEMO_FEATURES = {"features": 80, "window_size": 0.025}


def measure_featurizer(manifest: Path) -> None:
    """Time features of audio that is already decoded, on one core."""
    rows = map(json.loads, manifest.read_text().splitlines())
    clips = [soundfile.read(row["audio_filepath"], dtype="float32")[0] for row in rows]
    batches = [
        (pad_sequence(list(map(torch.from_numpy, group)), batch_first=True), list(map(len, group)))
        for start in range(0, len(clips), _BATCH_ROWS)
        for group in [clips[start : start + _BATCH_ROWS]]
    ]

    def extract_each(extractor: lhotse.FeatureExtractor) -> Work:
        return lambda: sum(len(extractor.extract(clip, _RATE)) for clip in clips)

    def call_on_batches(featurizer: asrdata.Featurizer) -> Work:
        return lambda: sum(len(featurizer(*batch)[0]) for batch in batches)

    preset = asrdata.Featurizer.from_preset
    training = preset("nemo", **_NEMO_FEATURES, dither=1e-5, pad_to=16, layout="bins_first")
    ours = {
        "`lhotse-fbank`, clip by clip": extract_each(preset("lhotse-fbank")),
        "`kaldi-fbank`, in batches": call_on_batches(preset("kaldi-fbank", features=80)),
        "`dali`, in batches": call_on_batches(preset("dali", **_NEMO_FEATURES)),
        "`nemo`, in batches": call_on_batches(preset("nemo", **_NEMO_FEATURES)),
        "`nemo` as in training, with dither": call_on_batches(training),
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    seconds = time_in_turns({"peer": extract_each(lhotse.Fbank()), **ours})
    torch.set_num_threads(threads)
    for name in ours:
        work = f"`Featurizer` on one core, {name}; Lhotse's `Fbank`"
        print_row(work, seconds["peer"], seconds[name], "4×")


def measure_stats(manifest: Path) -> None:
    """Time the statistics of FLAC files, decoding included, on all cores."""
    peers = {"libsndfile's decoding alone": (jobs.decoding(manifest), "0.9×")}
    if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
        peers["DALI's CPU pipeline"] = jobs.dali_stats(manifest), "2×"
    works = {name: work for name, (work, _) in peers.items()}
    works["ours"] = lambda: asrdata.stats(manifest, featurizer=_NEMO_FEATURES, cache=False)
    seconds = time_in_turns(works)
    for name, (_, target) in peers.items():
        print_row(
            f"`stats` of {_STATS_ROWS:,} clips; {name}", seconds[name], seconds["ours"], target
        )


def time_in_turns(works: dict[str, Work]) -> dict[str, list[float]]:
    """Run each piece of work once in every round, and give its seconds in each."""
    for work in works.values():
        work()
    seconds = {name: [] for name in works}
    for _, (name, work) in itertools.product(range(_ROUNDS), works.items()):
        start = time.perf_counter()
        work()
        seconds[name].append(time.perf_counter() - start)
    return seconds


def print_row(work: str, peer: list[float], own: list[float], target: str) -> None:
    speedups = [theirs / ours for theirs, ours in zip(peer, own, strict=True)]
    cells = work, describe(peer, " s"), describe(own, " s"), describe(speedups, "×"), target
    print(f"| {' | '.join(cells)} |", flush=True)


def describe(values: list[float], unit: str) -> str:
    return f"{statistics.median(values):.3g}{unit} ({min(values):.3g} to {max(values):.3g})"


def main() -> None:
    folder = bench_folder()
    print("| Work; peer | Peer | asrdata | Faster by | Target |")
    print("|---|---|---|---|---|")
    measure_featurizer(audio_manifest(folder, _FEATURIZER_ROWS))
    measure_stats(audio_manifest(folder, _STATS_ROWS))


if __name__ == "__main__":
    main()
