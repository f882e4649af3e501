"""Work that is timed from the inside. Each job imports and sets up, and returns what to time."""

import json
import os
import sys
import time
from pathlib import Path


def lhotse_convert(manifest, output):
    from lhotse import AudioSource, CutSet, MonoCut, Recording, SupervisionSegment

    def work():
        with open(manifest) as rows, CutSet.open_writer(output) as writer:
            for row in map(json.loads, rows):
                path, seconds = row["audio_filepath"], row["duration"]
                name = Path(path).stem
                source = AudioSource("file", [0], path)
                recording = Recording(name, [source], 16_000, round(seconds * 16_000), seconds)
                spoken = [SupervisionSegment(name, name, 0.0, seconds, text=row["text"])]
                writer.write(MonoCut(name, 0.0, seconds, 0, spoken, recording=recording))

    return work


def nemo_convert(manifest, output):
    from lhotse import CutSet
    from nemo.collections.common.data.lhotse.nemo_adapters import LazyNeMoIterator

    return lambda: CutSet(LazyNeMoIterator(manifest)).to_file(output)


def lhotse_scan(cuts):
    from lhotse import CutSet
    from lhotse.dataset import find_pessimistic_batches

    return lambda: find_pessimistic_batches(_bucketing(CutSet.from_file(cuts)))


def lhotse_describe(cuts):
    from lhotse import CutSet

    return lambda: CutSet.from_file(cuts).describe()


def lhotse_rank(cuts):
    from lhotse import CutSet

    sampler = _bucketing(CutSet.from_file(cuts), world_size=8, rank=0)
    return lambda: sum(map(len, sampler))


def lhotse_icefall(corpus, musan, output):
    os.environ["OMP_NUM_THREADS"] = "1"  # One thread in each of its processes, as icefall has it.
    from lhotse import CutSet, Fbank, FbankConfig, LilcomChunkyWriter, combine
    from lhotse.recipes import prepare_librispeech
    from lhotse.recipes.musan import scan_recordings

    jobs, output = len(os.sched_getaffinity(0)), Path(output)

    def store(cuts, name):
        extractor = Fbank(FbankConfig(num_mel_bins=80))
        stored = cuts.compute_and_store_features(
            extractor, output / name, jobs, storage_type=LilcomChunkyWriter, progress_bar=False
        )
        stored.to_file(output / f"{name}.jsonl.gz")
        return stored

    def work():
        parts = prepare_librispeech(corpus, output_dir=output, num_jobs=jobs)
        cuts = CutSet.from_manifests(**parts["train-clean-100"])
        stored = store(cuts + cuts.perturb_speed(0.9) + cuts.perturb_speed(1.1), "speech")
        stored.to_eager().shuffle().to_file(output / "shuffled.jsonl.gz")
        noise = CutSet.from_manifests(combine(map(scan_recordings, Path(musan).iterdir())))
        store(noise.cut_into_windows(10.0).filter(lambda cut: cut.duration > 5).to_eager(), "noise")

    return work


def planned_rank(source):
    from asrdata import PlannedSampler

    sampler = PlannedSampler(source, batch_duration=600, world_size=8, rank=0, trust_manifest=True)
    return lambda: sum(map(len, sampler))


def planned_start(source):
    from asrdata import PlannedSampler

    settings = {"batch_duration": 600, "world_size": 8, "rank": 0, "trust_manifest": True}
    return lambda: next(iter(PlannedSampler(source, **settings)))


def decoding(manifest):
    from concurrent.futures import ThreadPoolExecutor

    import soundfile

    def decode(path):
        return len(soundfile.read(path, dtype="float32")[0])

    return lambda: sum(ThreadPoolExecutor(os.cpu_count()).map(decode, _paths(manifest)))


def our_stats(manifest, warm_up):
    import asrdata

    featurizer = {"features": 80, "window_size": 0.025}
    asrdata.stats(warm_up, featurizer=featurizer)
    return lambda: asrdata.stats(manifest, featurizer=featurizer)


def dali_stats(manifest):
    import numpy as np
    from nvidia.dali import fn, pipeline_def, types

    paths, size = _paths(manifest), 20

    @pipeline_def(batch_size=size, num_threads=os.cpu_count(), device_id=None)
    def pipeline():
        audio, _ = fn.decoders.audio(
            fn.readers.file(files=paths)[0], dtype=types.FLOAT, downmix=True
        )
        power = fn.spectrogram(
            fn.preemphasis_filter(audio), nfft=512, window_length=400, window_step=160
        )
        mel = fn.mel_filter_bank(power, sample_rate=16_000, nfilter=80)
        features = fn.to_decibels(mel + 2**-24, multiplier=np.log(10), reference=1.0, cutoff_db=-80)
        mean = fn.reductions.mean(features, axes=[1], keep_dims=True)
        return mean, fn.reductions.std_dev(features, mean, axes=[1], keep_dims=True, ddof=1)

    built = pipeline()
    built.build()
    return lambda: [built.run() for _ in range(len(paths) // size)]


def nemo_stats(manifest):
    """The method of NeMo's statistics notebook: padded batches of 128 through its preprocessor."""
    import torch
    from nemo.collections.asr.data.audio_to_text import AudioToCharDataset
    from nemo.collections.asr.modules import AudioToMelSpectrogramPreprocessor

    dataset = AudioToCharDataset(manifest, list(" abcdefghijklmnopqrstuvwxyz'"), 16_000)
    loader = torch.utils.data.DataLoader(dataset, 128, collate_fn=dataset.collate_fn)
    preprocessor = AudioToMelSpectrogramPreprocessor(
        features=80, window_size=0.025, normalize="NA"
    ).eval()

    def work():
        for audio, lengths, _, _ in loader:
            for features, frames in zip(
                *preprocessor(input_signal=audio, length=lengths), strict=True
            ):
                torch.std_mean(features[:, :frames], dim=1)

    return work


def our_archive(specifier, mmap=False):
    from asrdata.kaldi import SequentialReader

    return lambda: [matrix.sum() for _, matrix in SequentialReader(specifier, mmap=bool(mmap))]


def native_archive(specifier):
    from kaldi_native_io import SequentialFloatMatrixReader

    return lambda: [matrix.sum() for _, matrix in SequentialFloatMatrixReader(specifier)]


def _paths(manifest):
    return [json.loads(line)["audio_filepath"] for line in Path(manifest).read_text().splitlines()]


def meter_updates(count):
    import torch

    from asrdata import PaddingMeter

    meter = PaddingMeter()
    lengths = torch.arange(48)
    batch = torch.empty(48, 1500, 80), lengths, torch.empty(48, 200), lengths
    return lambda: [meter.update(batch) for _ in range(int(count))]


def _bucketing(cuts, **ranks):
    from lhotse.dataset import DynamicBucketingSampler

    return DynamicBucketingSampler(cuts, max_duration=600, num_buckets=30, shuffle=True, **ranks)


if __name__ == "__main__":
    work = globals()[sys.argv[1]](*sys.argv[2:])
    start = time.perf_counter()
    work()
    print(time.perf_counter() - start)
