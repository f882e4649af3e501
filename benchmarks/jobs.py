"""Work that is timed from the inside. Each job imports and sets up, and returns what to time."""

import json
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


def lhotse_rank(cuts):
    from lhotse import CutSet

    sampler = _bucketing(CutSet.from_file(cuts), world_size=8, rank=0)
    return lambda: sum(map(len, sampler))


def planned_rank(source):
    from asrdata import PlannedSampler

    sampler = PlannedSampler(source, batch_duration=600, world_size=8, rank=0, trust_manifest=True)
    return lambda: sum(map(len, sampler))


def planned_start(source):
    from asrdata import PlannedSampler

    settings = {"batch_duration": 600, "world_size": 8, "rank": 0, "trust_manifest": True}
    return lambda: next(iter(PlannedSampler(source, **settings)))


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
