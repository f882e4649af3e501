import copy
import gc
import gzip
import json
import os
import pickle
import tempfile
from itertools import islice
from pathlib import Path

import pytest
import torch
from lhotse import CutSet
from lhotse.dataset import AudioSamples, CutConcatenate, K2SpeechRecognitionDataset
from lhotse.dataset.sampling.base import CutSampler

import asrdata
from asrdata import PlannedSampler
from asrdata.errors import AsrDataError, UsageError
from tests.helpers import durations, read_rows, row, write_audio, write_lengths, write_rows
from tests.sampling.test_replay import replayed, run_of

SETTINGS = {"batch_duration": 60, "num_buckets": 4, "seed": 3}


@pytest.fixture(autouse=True)
def manifest(in_empty_folder):
    rows = read_rows(write_lengths("m.json", durations(120)))
    write_rows("m.json", [rows[0], "", rows[0], *rows[1:]])  # a blank line and a repeated id


def planned(source="m.json", **changes):
    return PlannedSampler(source, trust_manifest=True, **{**SETTINGS, **changes})


def ids(batches):
    return [[cut.id for cut in batch] for batch in batches]


@pytest.mark.parametrize("form", ["plain", "gzip", "array", "cuts", "lazy", "eager"])
def test_every_kind_of_source_gives_the_batches_of_the_diagnostics(form):
    Path("gzip").write_bytes(gzip.compress(Path("m.json").read_bytes()))
    Path("array").write_text(
        json.dumps([json.loads(line) for line in Path("m.json").read_text().split("\n") if line])
    )
    asrdata.convert("m.json", output="cuts.jsonl.gz", trust_manifest=True)
    lazy = CutSet.from_file("cuts.jsonl.gz")
    source = {
        "plain": "m.json",
        "cuts": "cuts.jsonl.gz",
        "lazy": lazy,
        "eager": lazy.to_eager(),
    }.get(form, form)
    config = asrdata.SamplerConfig(kind="planned", world_size=2, **SETTINGS)
    for rank, expected in enumerate(replayed(run_of("m.json", config), 4)):
        sampler = planned(source, world_size=2, rank=rank)
        sampler.set_epoch(4)
        assert ids(sampler) == ids(sampler) == expected
        assert len(sampler) == len(expected) > 5


def test_copies_of_rows_are_reused_in_a_cache_dir_and_otherwise_removed(monkeypatch, tmp_path):
    Path("m.gz").write_bytes(gzip.compress(Path("m.json").read_bytes()))
    planned(cache_dir="cache")
    assert not Path("cache").exists()
    first = ids(planned("m.gz", cache_dir="cache"))
    (entry,) = Path("cache").iterdir()
    written = entry.stat().st_mtime_ns
    assert (ids(planned("m.gz", cache_dir="cache")), entry.stat().st_mtime_ns) == (first, written)
    os.mkdir("temp")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    sampler = planned("m.gz")
    assert os.listdir("temp")
    del sampler
    gc.collect()
    assert not os.listdir("temp")


@pytest.mark.parametrize("done", [0, 1, 7, -1])
def test_resuming_goes_on_with_the_very_next_batch(done):
    sampler = planned()
    sampler.set_epoch(2)
    expected = ids(sampler)
    done %= len(sampler) + 1
    list(islice(sampler, done)) if done else iter(sampler)
    assert sampler.remaining_cuts == sum(map(len, expected[done:]))
    torch.save({"sampler": sampler.state_dict()}, "checkpoint.pt")
    # As icefall does it: load, scan for pessimistic batches, and set the same epoch again.
    restored = planned()
    restored.load_state_dict(torch.load("checkpoint.pt", weights_only=True)["sampler"])
    assert asrdata.find_pessimistic_batches(restored)[1]["padded_duration"] <= 60
    restored.set_epoch(2)
    assert ids(restored) == expected[done:]
    for either in sampler, restored:
        either.set_epoch(3)
    assert ids(restored) == ids(sampler) != expected


def test_a_state_of_format_1_still_gives_the_same_batch():
    sampler = PlannedSampler(
        write_rows("s.json", [row(f"{n}.wav", 1 + n % 5) for n in range(30)]),
        batch_duration=12,
        trust_manifest=True,
    )
    saved = json.loads((Path(__file__).parent / "sampler_state_v1.json").read_text())
    sampler.load_state_dict(saved["state"])
    assert ids(sampler) == saved["remaining"]


def test_a_state_from_other_data_or_settings_is_refused():
    state = planned().state_dict()
    others = {
        "seed=3, not 4": planned(seed=4),
        "world_size=1, not 2": planned(world_size=2, rank=0),
        "other rows": planned(write_lengths("other.json", durations(121))),
    }
    for message, sampler in others.items():
        with pytest.raises(UsageError, match=message):
            sampler.load_state_dict(state)
    with pytest.raises(UsageError, match="later asrdata"):
        planned().load_state_dict({**state, "format_version": 2})


def test_with_k2s_dataset_cut_transforms_and_prefetching_workers():
    write_audio("a.wav", 3.0)
    write_rows("m.json", [row(duration=0.5 + n / 20, offset=0) for n in range(40)])

    def loader(sampler):
        dataset = K2SpeechRecognitionDataset(
            True, [CutConcatenate()], input_strategy=AudioSamples()
        )
        return torch.utils.data.DataLoader(dataset, sampler=sampler, batch_size=None, num_workers=2)

    def fresh():
        return PlannedSampler("m.json", batch_duration=6, num_buckets=3).map(
            lambda cuts: cuts.perturb_volume(0.5)
        )

    sampler = fresh()
    assert isinstance(sampler, CutSampler)
    expected = [batch["inputs"].shape for batch in loader(sampler)]
    assert len(expected) == len(loader(sampler))
    assert len(list(islice(loader(sampler), 3))) == 3
    assert sampler.state_dict()["step"] > 3
    restored = fresh()
    restored.load_state_dict(sampler.state_dict(steps_done=3))
    assert [batch["inputs"].shape for batch in loader(restored)] == expected[3:]


def test_weighted_sources_keep_ids_unique_within_a_batch():
    write_lengths("rare.json", [5.0], "rare")
    with pytest.warns(asrdata.AsrDataWarning, match="mixed by weight"):
        batches = ids(planned(["rare.json", "m.json"], weights=[1, 3]))
    assert all(len(set(batch)) == len(batch) for batch in batches)
    assert sum(name.startswith("rare") for batch in batches for name in batch) in (30, 31)


def test_what_cannot_be_planned_is_refused_at_once():
    with pytest.raises(AsrDataError, match=r"m.json:\d+: u\d+ has"):
        planned(batch_duration=10)
    with pytest.raises(UsageError, match="filter them first"):
        planned().filter(lambda cut: True)
    sampler = planned()
    write_lengths("m.json", durations(9))
    with pytest.raises(AsrDataError, match="has changed"):
        next(sampler)


def test_lhotses_words_for_the_limits_are_pointed_to_ours():
    with pytest.warns(asrdata.AsrDataWarning, match="is batch_duration here"):
        PlannedSampler("m.json", max_duration=60, trust_manifest=True)
    with pytest.raises(UsageError, match="batch_size"):
        planned(max_cuts=8)


def test_a_failed_call_leaves_nothing_in_the_cache_for_the_next():
    rows = [{**one, "norm": "n"} for one in read_rows(write_lengths("m.json", durations(120)))]
    del rows[0]["norm"]
    Path("m.gz").write_bytes(gzip.compress(Path(write_rows("m.json", rows)).read_bytes()))
    with pytest.raises(AsrDataError, match="norm"):
        planned("m.gz", cache_dir="cache", text_field="norm")
    assert not list(Path("cache").glob("*"))
    assert ids(planned("m.gz", cache_dir="cache")) == ids(planned())


def test_a_damaged_cache_entry_is_not_used():
    Path("m.gz").write_bytes(gzip.compress(Path("m.json").read_bytes()))
    expected = ids(planned("m.gz", cache_dir="cache"))
    (entry,) = Path("cache").iterdir()
    *rows, seal = entry.read_text().splitlines(keepends=True)
    entry.write_text("".join([*reversed(rows), seal]))
    assert ids(planned("m.gz", cache_dir="cache")) == expected


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_outlives_the_original(duplicate):
    Path("m.gz").write_bytes(gzip.compress(Path("m.json").read_bytes()))
    original = planned("m.gz")
    expected = ids(original)
    other = duplicate(original)
    del original
    gc.collect()
    assert ids(other) == expected


@pytest.mark.parametrize(("count", "ranks"), [(25, 8), (9, 8), (23, 4)])
def test_few_rows_on_many_ranks_are_not_repeated(count, ranks):
    write_lengths("m.json", durations(count))
    samplers = [planned(num_buckets=30, rank=rank, world_size=ranks) for rank in range(ranks)]
    names = [name for sampler in samplers for batch in ids(sampler) for name in batch]
    assert sorted(names) == sorted(f"u{n}" for n in range(count))
    assert len({len(sampler) for sampler in samplers}) == 1
    assert all(len(b) * max(c.duration for c in b) <= 60 for s in samplers for b in s)
