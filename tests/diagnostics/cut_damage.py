"""Real cuts of every type, random damage to them, and what Lhotse's dataset makes of the result.

`python -m tests.diagnostics.cut_damage COUNT [SEED]` compares `check` with the dataset at length.
"""

import copy
import os
import random
import shutil
import sys
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from lhotse import CutSet, Fbank, Recording, SupervisionSegment
from lhotse.cut.set import deserialize_cut
from lhotse.dataset import AudioSamples, K2SpeechRecognitionDataset, PrecomputedFeatures
from lhotse.features.io import LilcomChunkyWriter, LilcomFilesWriter, NumpyFilesWriter
from lhotse.supervision import AlignmentItem
from lhotse.utils import fastcopy

import asrdata
from tests.helpers import write_audio, write_rows

ODD_VALUES = [None, "x", -1, 0, 1, 2, 0.5, [], [0, 1], [1], {}, True, 8000]


def make_cut(path, seconds, seed, channels=1):
    write_audio(path, seconds, channels=channels, seed=seed)
    cut = Recording.from_file(path).to_cut()
    cut.supervisions = [
        SupervisionSegment(cut.id, cut.recording_id, 0, seconds, cut.channel, text="plain words")
    ]
    return cut


def drop_recording(cut):
    """Lhotse's own method leaves the features without the id that its dataset asks for."""
    features = fastcopy(cut.features, recording_id=cut.recording_id)
    return fastcopy(cut, recording=None, features=features)


def make_sound_cuts(folder):
    """Returns the JSON of cuts with stored features, and of cuts with audio alone."""
    folder = Path(folder).absolute()
    first, second, long = (
        make_cut(folder / name, seconds, seed)
        for seed, (name, seconds) in enumerate([("a.wav", 1.0), ("b.flac", 1.237), ("c.wav", 5.6)])
    )
    stereo = make_cut(folder / "stereo.wav", 1.0, 3, channels=2)
    faster = second.perturb_speed(1.1)

    def store(cut, writer):
        with writer(folder / f"features-{cut.id}-{writer.name}") as storage:
            return cut.compute_and_store_features(Fbank(), storage)

    def derive(first, second, long):
        segment = long.truncate(offset=4.1, duration=1.3)
        segment = segment.map_supervisions(lambda each: each.trim(segment.duration))
        return [
            *(first, second, segment),
            first.mix(second.drop_supervisions(), offset_other_by=0.2, snr=10),
            first.pad(1.5),
            second.pad(1.5, direction="left"),
        ]

    stored = [store(first, NumpyFilesWriter), store(second, LilcomFilesWriter)]
    stored.append(store(long, LilcomChunkyWriter))
    words = {"word": [AlignmentItem("plain", 0.0, 0.4), AlignmentItem("words", 0.5, 0.4)]}
    aligned = stored[0].map_supervisions(lambda each: each.with_alignment("word", words["word"]))
    with_features = [
        *derive(*stored),
        aligned,
        store(faster, LilcomChunkyWriter),
        drop_recording(stored[1]),
        store(first.mix(second.drop_supervisions(), snr=5), LilcomChunkyWriter),
    ]
    with_audio = [
        *derive(first, second, long),
        *(faster, first.perturb_volume(0.5), first.resample(8000).resample(16_000)),
        *(stereo, stereo.to_mono()[1], stereo.pad(1.2)),
    ]
    return [[cut.to_dict() for cut in cuts] for cuts in (with_features, with_audio)]


def list_places(node):
    """Yields every (container, key) of a cut's JSON."""
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from list_places(node[key])


def damage_field(cut, rng, folder):
    container, key = rng.choice(list(list_places(cut)))
    value, choice = container[key], rng.random()
    if choice < 0.15:
        del container[key]
    elif choice < 0.2 and isinstance(container, dict):
        container["surplus"] = 1
    elif choice < 0.4 or not isinstance(value, int | float | str):
        # Lhotse would take a number in place of a path for a descriptor, and close our own files.
        is_path = key in ("source", "storage_path")
        container[key] = copy.deepcopy(rng.choice([None, "x", []] if is_path else ODD_VALUES))
    elif isinstance(value, str):
        container[key] = rng.choice([value + "x", value[:-1], "MonoCut", "MultiCut", "file"])
    else:
        step = rng.choice([0.001, 0.003, 0.011, 0.03, 0.3, 0.49, 0.52, 1, 2, 50, value, value / 2])
        container[key] = type(value)(value + rng.choice([-1, 1]) * step)


def damage_span(cut, rng, folder):
    """Changes every time that equals the cut's duration, so that the JSON agrees with itself."""
    places = [(node, key) for node, key in list_places(cut) if key == "duration"]
    change = rng.choice([-0.6, -0.3, -0.02, 0.004, 0.02, 0.3, 0.6, 2])
    for node, _ in places:
        if isinstance(node["duration"], float):
            node["duration"] = round(node["duration"] + change, 6)
            if "num_samples" in node:
                node["num_samples"] = round(node["duration"] * 16_000)
            if "num_frames" in node:
                node["num_frames"] = (round(node["duration"] * 16_000) + 80) // 160


def damage_file(cut, rng, folder):
    """Points the cut at a damaged copy of one of its files."""
    places = [
        (node, key)
        for node, key in list_places(cut)
        if key in ("source", "storage_path") and os.path.exists(str(node[key]))
    ]
    if not places:
        return
    node, key = rng.choice(places)
    original = Path(str(node[key]))
    copied = Path(folder, f"{rng.getrandbits(64):x}{original.suffix}").absolute()
    node[key] = str(copied)
    if original.is_dir():
        shutil.copytree(original, copied)
        copied = next(path for path in sorted(copied.rglob("*")) if path.is_file())
    else:
        shutil.copy(original, copied)
    content, choice = copied.read_bytes(), rng.random()
    at = rng.randrange(len(content) if rng.random() < 0.6 else 64)
    if choice < 0.15:
        copied.unlink()
    elif choice < 0.45:
        copied.write_bytes(content[:at])
    elif choice < 0.75 or key == "storage_path":
        copied.write_bytes(content[:at] + rng.randbytes(8) + content[at + 8 :])
    else:
        rate, channels = rng.choice([(16_000, 1), (16_000, 1), (8000, 1), (16_000, 2)])
        write_audio(copied, rng.choice([0.3, 0.7, 1.4, 1.9, 7]), rate, channels)


def damage_cut(cut, rng, folder):
    cut = copy.deepcopy(cut)
    kinds = rng.choices(
        [damage_field, damage_span, damage_file], [6, 1, 2], k=rng.choice([1, 1, 2])
    )
    # A field may become anything, so the others come first.
    for damage in sorted(set(kinds) - {damage_field}, key=lambda each: each.__name__):
        damage(cut, rng, folder)
    for _ in range(kinds.count(damage_field)):
        damage_field(cut, rng, folder)
    return cut


def find_failure(cut, partner, strategy):
    """Loads a cut by itself, and padded in a batch with a longer one. Returns what is raised."""
    dataset = K2SpeechRecognitionDataset(input_strategy=strategy)
    try:
        for batch in [cut], [cut, partner]:
            dataset[CutSet.from_cuts([deserialize_cut(copy.deepcopy(each)) for each in batch])]
    except Exception as error:
        return error
    return None


@dataclass
class Comparison:
    counts: Counter  # of cuts, by what `check` said and what the dataset did
    missed: list  # the cuts that `check` passed and the dataset did not, each with its exception


def compare_with_dataset(sound_cuts, count, seed, folder):
    """Damages `count` cuts, and holds `check --decode` against the dataset on each."""
    rng, comparison = random.Random(seed), Comparison(Counter(), [])
    for sound, has_features in zip(sound_cuts, (True, False), strict=True):
        damaged = [damage_cut(rng.choice(sound), rng, folder) for _ in range(count // 2)]
        # Sound cuts come first and are in the majority, as they set the usual features.
        manifest = write_rows(Path(folder, "cuts.jsonl"), [sound[0]] * len(damaged) + damaged)
        kinds_by_line = {}
        for problem in asrdata.check(manifest, audio="decode", jobs=1).problems:
            kinds_by_line.setdefault(problem.line, {})[problem.kind] = problem.severity
        partner = deserialize_cut(copy.deepcopy(sound[0])).pad(2.0).to_dict()
        for line, cut in enumerate(damaged, len(damaged) + 1):
            kinds = kinds_by_line.get(line, {})
            strategies = [PrecomputedFeatures()] if has_features else [AudioSamples()]
            has_usable_audio = "features_without_audio" not in kinds and "'sources'" in str(cut)
            if has_features and has_usable_audio:
                strategies.append(AudioSamples())
            failures = (find_failure(cut, partner, strategy) for strategy in strategies)
            failure = next(filter(None, failures), None)
            # A cut without text stays a warning, though the dataset cannot collate it.
            is_refused = "error" in kinds.values() or "empty_text" in kinds
            said = "refused" if is_refused else "passed"
            comparison.counts[said, "fails" if failure else "loads"] += 1
            if failure and not is_refused:
                comparison.missed.append((cut, failure))
    return comparison


def main(count, seed=0):
    warnings.simplefilter("ignore")
    counts = Counter()
    with tempfile.TemporaryDirectory() as sound_folder:
        sound_cuts = make_sound_cuts(sound_folder)
        for start in range(0, count, 500):
            with tempfile.TemporaryDirectory() as folder:
                comparison = compare_with_dataset(sound_cuts, 500, seed + start, folder)
            counts += comparison.counts
            for cut, failure in comparison.missed:
                print(f"Missed {failure!r:.200}\n  {cut}")
    for (said, did), cuts in sorted(counts.items()):
        print(f"check {said}, the dataset {did}: {cuts:,}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
