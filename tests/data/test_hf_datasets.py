"""Hugging Face's `datasets`: the Parquet that it writes, and its objects as sources."""

import os
from pathlib import Path

import datasets
import pytest

import asrdata
from asrdata.errors import UsageError
from tests.embedded import (
    count_seconds,
    describe_batches,
    describe_cuts,
    describe_records,
    make_records,
)

UNDECODED = datasets.Audio(decode=False)


def make_dataset(records):
    return datasets.Dataset.from_list(records).cast_column("audio", UNDECODED)


@pytest.fixture
def mapped():
    """A dataset that lies in two Arrow files, as a downloaded one does."""
    make_dataset(make_records(12)).save_to_disk("saved", num_shards=2)
    return datasets.load_from_disk("saved")


def test_its_parquet_gives_the_rows_that_it_reads_back():
    make_dataset(make_records(7)).to_parquet("train.parquet", batch_size=3)
    theirs = datasets.Dataset.from_parquet("train.parquet", cache_dir="hf")
    assert len(theirs) == 7
    assert describe_cuts(asrdata.read_cuts("train.parquet")) == describe_records(theirs)


IN_PLACE = {
    "whole": lambda dataset: dataset,
    "slice": lambda dataset: dataset.select(range(2, 11)).select(range(1, 8)),
    "shuffled": lambda dataset: dataset.select(range(3, 12)).shuffle(seed=1),
    "filtered": lambda dataset: dataset.filter(lambda text: "1" in text, input_columns="text"),
    "joined": lambda dataset: datasets.concatenate_datasets([dataset.select([7, 2]), dataset]),
    "widened": lambda dataset: dataset.add_column("votes", list(range(12))),
    "mapped": lambda dataset: dataset.map(lambda row: {"text": row["text"].upper()}),
}


@pytest.mark.parametrize("change", IN_PLACE)
def test_a_dataset_gives_its_own_rows_without_a_copy_of_the_audio(mapped, change):
    dataset = IN_PLACE[change](mapped)
    cuts = list(asrdata.read_cuts(dataset))
    assert len(cuts) > 2
    assert describe_cuts(cuts) == describe_records(dataset)
    assert all(cut.recording.sources[0].source.startswith(os.path.abspath("saved")) for cut in cuts)


def test_columns_that_have_swapped_their_names_are_not_confused():
    records = make_records(2)
    both = [{**record, "other": records[1 - n]["audio"]} for n, record in enumerate(records)]
    make_dataset(both).save_to_disk("saved")
    swapped = datasets.load_from_disk("saved").rename_columns({"audio": "old"})
    swapped = swapped.rename_column("other", "audio")
    assert describe_cuts(asrdata.read_cuts(swapped)) == describe_records(swapped)


def test_a_dataset_in_memory_may_have_bytes_paths_and_bad_rows():
    records = make_records(4)
    expected = describe_records(records[:3])
    Path("clip1.flac").write_bytes(records[1]["audio"]["bytes"])
    records[1]["audio"]["bytes"] = None
    records[3]["audio"] = None
    dataset = make_dataset(records)
    assert describe_cuts(asrdata.read_cuts(dataset, skip_bad=True)) == expected
    (problem,) = asrdata.check(dataset).problems
    assert (problem.kind, problem.place) == ("missing_field", "Dataset:4")


def test_a_dataset_that_decodes_its_audio_is_read_as_it_is_stored(mapped):
    decoding = mapped.rename_column("text", "sentence").cast_column("audio", datasets.Audio(8000))
    cuts = list(asrdata.read_cuts(decoding.with_format("numpy")))
    assert describe_cuts(cuts) == describe_records(mapped)
    assert [cut.duration for cut in cuts] == [count_seconds(n) for n in range(12)]


def test_a_dataset_serves_the_diagnostics_and_both_loaders(mapped):
    mapped.to_parquet("a.parquet")
    sampler = {"batch_size": 4, "shuffle": False}
    ours, of_file = (asrdata.padding(source, sampler=sampler) for source in (mapped, "a.parquet"))
    assert ours.audio == of_file.audio

    expected = sorted(describe_records(mapped))
    train_ds = {"batch_size": 5, "shuffle": True, "num_workers": 1}
    assert sorted(describe_batches(asrdata.make_dataloader(train_ds, sources=mapped))) == expected
    planned = asrdata.PlannedSampler(mapped, batch_duration=0.5)
    assert sorted(describe_cuts(cut for batch in planned for cut in batch)) == expected
    asrdata.convert(mapped, output="shar", to="shar")
    assert sorted(describe_cuts(asrdata.read_cuts("shar"))) == expected


def test_splits_and_streams_are_refused_with_advice(mapped):
    with pytest.raises(UsageError, match=r"one split.*train, test"):
        asrdata.check(datasets.DatasetDict(train=mapped, test=mapped))
    with pytest.raises(UsageError, match="without streaming"):
        asrdata.padding(mapped.to_iterable_dataset(), sampler={"batch_size": 2})
