"""Decoding and the training loader, each beside its peer: `python -m benchmarks.loading [NAME...]`.

The peer and asrdata take turns in one process, so both meet the same noise. libmpg123's
complaints on stderr come from the peer's seeking in an MP3.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile

import asrdata
from asrdata.audio.location import AudioFile
from asrdata.audio.samples import read_samples
from benchmarks.data import REAL_DATA, audio_manifest, bench_folder

_REPEATS = 3
_LOADER_ROWS = 600
_RATE = 16_000
_BATCH_SECONDS = 300


def decoding(_folder: Path) -> None:
    paths = sorted((REAL_DATA / "LibriSpeech").rglob("*.flac"))
    lengths = {str(path): soundfile.info(path).frames for path in paths}
    compare(
        f"decoding {len(paths)} FLAC files on one core; libsndfile",
        lambda: sum(len(soundfile.read(path, dtype="float32")[0]) for path in lengths),
        lambda: sum(read_samples(AudioFile(path), 0, n).size for path, n in lengths.items()),
    )


def segments(folder: Path) -> None:
    for minutes in 10, 40:
        _compare_segments(_write_long_mp3(folder, minutes), minutes)


def _compare_segments(path: str, minutes: int) -> None:
    size = 5 * _RATE
    starts = np.linspace(0, minutes * 60 * _RATE - size, 30, dtype=int).tolist()
    compare(
        f"{len(starts)} segments of 5 s from an MP3 of {minutes} minutes; libsndfile",
        lambda: sum(len(soundfile.read(path, size, start, dtype="float32")[0]) for start in starts),
        lambda: sum(read_samples(AudioFile(path), start, size).size for start in starts),
    )


def _write_long_mp3(folder: Path, minutes: int) -> str:
    path = folder / f"long_{minutes}.mp3"
    if not path.exists():
        speech, _ = soundfile.read(next((REAL_DATA / "LibriSpeech").rglob("*.flac")))
        partial = path.with_suffix(".partial")
        with soundfile.SoundFile(partial, "w", _RATE, 1, format="MP3") as sound:
            for _ in range(minutes):
                sound.write(np.resize(speech, 60 * _RATE))
        partial.replace(path)
    return str(path)


def loader(folder: Path) -> None:
    manifest = audio_manifest(folder, _LOADER_ROWS)
    cuts = folder / "loading_cuts.jsonl.gz"
    asrdata.convert(manifest, output=cuts)
    for workers in 0, 2:
        own = _prepare_own_epoch(manifest, workers)
        compare(
            f"an epoch of `make_dataloader` with features, {_LOADER_ROWS} files, "
            f"{workers} workers; Lhotse's dataset with `OnTheFlyFeatures`",
            _prepare_lhotse_epoch(cuts, workers),
            own,
            target="2.5×",
        )
        # On a CPU, Lhotse is faster when it takes one cut at a time.
        peer = _prepare_lhotse_epoch(cuts, workers, use_batch_extract=False)
        compare("the same; with `use_batch_extract=False`", peer, own)


def _prepare_lhotse_epoch(cuts: Path, workers: int, **options: bool) -> Callable[[], int]:
    from lhotse import Fbank, load_manifest_lazy
    from lhotse.dataset import DynamicBucketingSampler, K2SpeechRecognitionDataset, OnTheFlyFeatures
    from torch.utils.data import DataLoader

    sampler = DynamicBucketingSampler(
        load_manifest_lazy(cuts), max_duration=_BATCH_SECONDS, num_buckets=10, shuffle=True
    )
    dataset = K2SpeechRecognitionDataset(input_strategy=OnTheFlyFeatures(Fbank(), **options))
    batches = DataLoader(dataset, sampler=sampler, batch_size=None, num_workers=workers)
    return lambda: sum(int(batch["supervisions"]["num_frames"].sum()) for batch in batches)


def _prepare_own_epoch(manifest: Path, workers: int) -> Callable[[], int]:
    texts = (json.loads(line)["text"] for line in manifest.read_text().splitlines())
    train_ds = {
        "manifest_filepath": str(manifest),
        "labels": sorted(set("".join(texts))),
        "use_lhotse": True,
        "use_bucketing": True,
        "num_buckets": 10,
        "batch_duration": _BATCH_SECONDS,
        "shuffle": True,
        "num_workers": workers,
    }
    batches = asrdata.make_dataloader(train_ds, featurizer="lhotse-fbank")
    return lambda: sum(int(batch.feature_lengths.sum()) for batch in batches)


def compare(work: str, peer: Callable[[], int], own: Callable[[], int], target: str = "") -> None:
    """Print a row of medians with their ranges. Each job returns how much it did."""
    amounts = peer(), own()  # This also compiles, and fills the system's cache.
    if amounts[0] != amounts[1]:
        raise SystemExit(f"{work}: the peer and asrdata did different amounts, {amounts}.")
    runs = [(_time(peer), _time(own)) for _ in range(_REPEATS)]
    peer_seconds, own_seconds = zip(*runs, strict=True)
    ratios = [theirs / ours for theirs, ours in runs]
    cells = _describe(peer_seconds, " s"), _describe(own_seconds, " s"), _describe(ratios, "×")
    print(f"| {work} | {' | '.join(cells)} | {target} |", flush=True)


def _time(job: Callable[[], int]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def _describe(values, unit: str) -> str:
    return f"{statistics.median(values):.3g}{unit} ({min(values):.3g} to {max(values):.3g})"


PARTS = {part.__name__: part for part in (decoding, segments, loader)}


def main() -> None:
    names = sys.argv[1:] or PARTS
    if not set(names) <= set(PARTS):
        raise SystemExit(f"Choose from: {', '.join(PARTS)}.")
    print("| Work; peer | Peer | asrdata | Faster by | Target |")
    print("|---|---|---|---|---|")
    for name in names:
        PARTS[name](bench_folder())


if __name__ == "__main__":
    main()
