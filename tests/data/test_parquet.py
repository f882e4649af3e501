"""Parquet as a source, on files that pyarrow and `datasets` wrote."""

import datetime
import decimal
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import asrdata
from asrdata.config.reading import ReadOptions
from asrdata.data.columnar.parquet_files import ParquetFile
from asrdata.data.formats.input_cfg import make_entry
from asrdata.data.sources import data_from_arguments, open_corpus
from asrdata.errors import AsrDataError, AsrDataWarning, UsageError
from tests.embedded import (
    count_seconds,
    decode,
    describe_batches,
    describe_cuts,
    describe_records,
    encode_noise,
    make_records,
    write_parquet,
)
from tests.helpers import python, row, snapshot, write_audio, write_rows

ONE_BY_ONE = {"batch_size": 1}


@pytest.fixture
def unpacked(monkeypatch):
    """The file and the number of each row group whose audio is unpacked, in order."""
    calls, read_audio = [], ParquetFile.read_audio

    def record(file, column, group):
        calls.append((os.path.basename(file.path), group))
        return read_audio(file, column, group)

    monkeypatch.setattr(ParquetFile, "read_audio", record)
    return calls


def list_problems(source, **options):
    return [(problem.kind, problem.line) for problem in asrdata.check(source, **options).problems]


def write_as_files(records):
    """The same corpus as a manifest of files."""
    for record in records:
        Path(record["audio"]["path"]).write_bytes(record["audio"]["bytes"])
    rows = [row(r["audio"]["path"], count_seconds(n), r["text"]) for n, r in enumerate(records)]
    return write_rows("plain.json", rows)


# Reading


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"compression": "zstd", "row_group_size": 2, "data_page_version": "2.0"},
        {"compression": "none", "use_dictionary": False, "write_statistics": False},
    ],
)
def test_rows_are_those_that_pyarrow_reads(settings):
    path = write_parquet("a.parquet", make_records(5), **settings)
    cuts = list(asrdata.read_cuts(path))
    assert describe_cuts(cuts) == describe_records(pq.read_table(path).to_pylist())
    assert [cut.id for cut in cuts] == [f"clip{n}" for n in range(5)]
    assert [cut.duration for cut in cuts] == [count_seconds(n) for n in range(5)]


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary()])
def test_audio_may_be_bare_bytes_and_is_then_named_as_in_nemo(kind):
    records = make_records(3)
    audio = pa.array([record["audio"]["bytes"] for record in records], kind)
    pq.write_table(pa.table({"audio": audio, "text": [r["text"] for r in records]}), "part.pq")
    cuts = list(asrdata.read_cuts("part.pq"))
    assert describe_cuts(cuts) == describe_records(records)
    assert [cut.id for cut in cuts] == ["part_0", "part_1", "part_2"]


def test_a_file_of_nothing_but_audio_has_rows_without_text():
    write_parquet("a.parquet", [{"audio": encode_noise(0.1)}] * 2)
    assert [cut.duration for cut in asrdata.read_cuts("a.parquet")] == [0.1, 0.1]


def test_paths_start_beside_the_file_and_may_be_segments():
    samples = write_audio("corpus/wavs/long.wav", 2.0)[0]
    records = [{"path": "wavs/long.wav", "sentence": "hello", "start": 0.5, "end": 1.25}]
    write_parquet("corpus/a.parquet", records)
    expected = [("hello", samples[8000:20000].tolist())]
    assert describe_cuts(asrdata.read_cuts("corpus/a.parquet")) == expected
    asrdata.convert("corpus/a.parquet", output="out.json", to="nemo")
    assert describe_cuts(asrdata.read_cuts("out.json")) == expected


@pytest.mark.parametrize("group_rows", [1, 4])
def test_one_file_may_have_both_bytes_and_paths(group_rows):
    records = make_records(4)
    expected = describe_records(records)
    Path("clip2.flac").write_bytes(records[2]["audio"]["bytes"])
    records[2]["audio"]["bytes"] = None
    write_parquet("a.parquet", records, row_group_size=group_rows)
    assert describe_cuts(asrdata.read_cuts("a.parquet")) == expected


def test_other_columns_become_fields_unless_they_are_bulky():
    extra = {
        "id": 7,
        "speaker_id": 19,
        "score": float("nan"),
        "price": decimal.Decimal("1.50"),
        "recorded": datetime.date(2020, 1, 2),
        "words": [{"word": "a", "at": 0.5}],
        "input_features": [[0.5, 1.5]],
        "picture": b"\x89PNG",
    }
    write_parquet("a.parquet", [make_records(1)[0] | extra])
    (cut,) = asrdata.read_cuts("a.parquet")
    assert cut.id == "7"
    assert cut.supervisions[0].speaker == "19"
    assert cut.custom["price"] == "1.50"
    assert cut.custom["recorded"] == "2020-01-02"
    assert cut.custom["words"] == extra["words"]
    assert not {"input_features", "picture"} & cut.custom.keys()


def test_options_about_paths_leave_embedded_audio_alone(tmp_path):
    records = make_records(2)
    write_parquet("a.parquet", records)
    cuts = asrdata.read_cuts("a.parquet", file_root="/nowhere", remap={str(tmp_path): "/gone"})
    assert describe_cuts(cuts) == describe_records(records)


# Folders and patterns


def test_a_folder_or_a_pattern_gives_its_files_in_order():
    records = make_records(6)
    for number in range(3):
        part = records[2 * number : 2 * number + 2]
        write_parquet(f"hub/data/train-0000{number}-of-00003.parquet", part)
    write_parquet("hub/.cache/old.parquet", records)
    Path("hub/README.md").write_text("A dataset")
    for name in "hub", "hub/data/train-*.parquet", "hub/data/train-{00000..00002}-of-00003.parquet":
        assert describe_cuts(asrdata.read_cuts(name)) == describe_records(records)


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        (
            ("train-00000-of-00001", "test-00000-of-00001"),
            "hub/test-*.parquet, hub/train-*.parquet",
        ),
        (("train/0000", "test/0000"), "hub/test/*.parquet, hub/train/*.parquet"),
        (("en_train", "en_dev"), "hub/en_dev*.parquet, hub/en_train*.parquet"),
        (("data", "evaluation"), "hub/data.parquet, hub/evaluation*.parquet"),
        (("data", "testing_0"), "hub/data.parquet, hub/testing*.parquet"),
    ],
)
def test_a_folder_of_several_splits_is_refused(names, advice):
    for name in names:
        write_parquet(f"hub/{name}.parquet", make_records(1))
    with pytest.raises(UsageError, match="2 splits") as refusal:
        asrdata.check("hub")
    assert str(refusal.value).endswith(advice)


# Choosing columns


def test_two_columns_of_audio_need_a_choice():
    clean, noisy = encode_noise(0.1, 1), encode_noise(0.2, 2)
    write_parquet(
        "a.parquet", [{"clean": {"bytes": clean}, "noisy": {"bytes": noisy}, "text": "x"}]
    )
    with pytest.raises(UsageError, match=r"'clean' or 'noisy'.*--columns audio=clean"):
        asrdata.check("a.parquet")
    cuts = asrdata.read_cuts("a.parquet", columns="audio=noisy")
    assert describe_cuts(cuts) == [("x", decode(noisy).tolist())]


def test_a_text_under_an_unknown_name_needs_a_choice():
    write_parquet("a.parquet", [{"audio": encode_noise(0.1), "said": "one", "meant": "two"}])
    with pytest.raises(UsageError, match="--columns"):
        asrdata.check("a.parquet")
    for choice in {"columns": "text=meant"}, {"columns": "text=3"}, {"text_field": "meant"}:
        (cut,) = asrdata.read_cuts("a.parquet", **choice)
        assert cut.supervisions[0].text == "two"


def test_times_beside_embedded_audio_need_a_choice():
    write_parquet(
        "a.parquet", [{"audio": encode_noise(1), "text": "x", "start": 0.25, "end": 0.75}]
    )
    with pytest.raises(UsageError, match=r"start=none,end=none.*start=start,end=end"):
        asrdata.check("a.parquet")
    (whole,) = asrdata.read_cuts("a.parquet", columns="start=none,end=none")
    assert (whole.start, whole.duration) == (0, 1)
    (part,) = asrdata.read_cuts("a.parquet", columns="start=start,end=end")
    assert (part.start, part.duration) == (0.25, 0.5)


def test_a_rounded_duration_does_not_cut_embedded_audio():
    records = [
        {"audio": {"bytes": encode_noise(seconds), "path": None}, "text": "x", "duration": 1}
        for seconds in (1.04, 1.4)
    ]
    path = write_parquet("a.parquet", records)
    expected = describe_records(records)
    assert describe_cuts(asrdata.read_cuts(path)) == expected
    assert describe_batches(asrdata.make_dataloader(ONE_BY_ONE, sources=path)) == expected
    with pytest.warns(AsrDataWarning, match="all of which is used"):
        asrdata.convert(path, output="out", to="files")
    assert describe_cuts(asrdata.read_cuts("out/manifest.json")) == expected
    assert list_problems(path) == [("duration_mismatch", 2)]
    assert list_problems(path, columns="duration=none") == []


def test_a_short_duration_does_not_hide_a_row_that_is_too_long_for_whisper():
    write_parquet("a.parquet", [{"audio": encode_noise(30.4), "text": "x", "duration": 30}])
    assert ("too_long", 1) in list_problems("a.parquet", featurizer="whisper")


def test_a_duration_may_be_in_other_units(unpacked):
    record = {"audio": encode_noise(0.5), "text": "x", "sampling_rate": 16_000, "n": 8000, "m": 500}
    write_parquet("a.parquet", [record])
    for columns in "duration=n,unit=samples", "duration=m,unit=ms":
        (cut,) = asrdata.read_cuts("a.parquet", columns=columns, trust_manifest=True)
        assert cut.duration == 0.5
    assert unpacked == []


def test_decoded_samples_are_refused():
    write_parquet("a.parquet", [{"audio": {"array": [0.5], "sampling_rate": 8000}, "text": "x"}])
    with pytest.raises(UsageError, match=r"cast_column\('audio', datasets.Audio"):
        asrdata.check("a.parquet")


# Bad input


def test_bad_rows_are_named_by_their_number():
    records = make_records(6, with_duration=True)
    records[1]["audio"] = None
    records[2]["audio"]["bytes"] = b"not audio at all"
    records[3]["duration"] = -1.0
    records[4]["duration"] = float("nan")  # It is read from the header.
    write_parquet("a.parquet", records, row_group_size=4)
    expected = {("missing_field", 2), ("undecodable_audio", 3), ("bad_value", 4)}
    assert set(list_problems("a.parquet")) == expected


@pytest.mark.parametrize("length", [0, 3, 2000, -1])
def test_a_file_that_is_cut_short_stops_even_with_skip_bad(length):
    content = Path(write_parquet("whole.parquet", make_records(3))).read_bytes()
    Path("a.parquet").write_bytes(content[:length])
    with pytest.raises(AsrDataError, match=r"a\.parquet.*cut short or damaged"):
        asrdata.padding(["whole.parquet", "a.parquet"], sampler=ONE_BY_ONE, skip_bad=True)


def test_a_damaged_row_group_spoils_only_its_own_rows(unpacked):
    records = make_records(6, with_duration=True)
    write_parquet("a.parquet", records, row_group_size=2, write_page_checksum=True)
    start = pq.read_metadata("a.parquet").row_group(1).column(0).dictionary_page_offset
    with open("a.parquet", "r+b") as file:
        file.seek(start + 500)
        file.write(b"damage")
    assert list_problems("a.parquet", jobs=1) == [
        ("undecodable_audio", 3),
        ("undecodable_audio", 4),
    ]
    assert len(unpacked) == 3


def test_without_pyarrow_the_extra_is_named_and_other_sources_work():
    write_parquet("a.parquet", make_records(1))
    write_rows("a.json", [row()])
    script = "import sys; sys.modules['pyarrow'] = None; from asrdata.cli.main import main; main()"
    ran = python("-c", script, "padding", "a.json", "a.parquet", "--batch-size", "1")
    assert "Reading a.parquet needs one more package: pip install 'asrdata[parquet]'" in ran.stderr


# What is read, and how often


def test_a_duration_column_leaves_the_audio_untouched(unpacked):
    write_parquet("a.parquet", make_records(8, with_duration=True), row_group_size=3)
    asrdata.padding("a.parquet", sampler={"batch_size": 2})
    assert unpacked == []


def test_headers_are_read_once_for_any_options_until_the_file_changes(unpacked):
    write_parquet("a.parquet", make_records(8), row_group_size=3)
    write_parquet("b.parquet", make_records(8, with_duration=True))
    assert python("-m", "asrdata", "padding", "a.parquet", "--batch-size", "2").returncode == 0
    options = {"sampler": {"batch_size": 2}, "tokenizer": "words", "max_duration": 0.12}
    measured, stated = (asrdata.padding(name, **options) for name in ("a.parquet", "b.parquet"))
    assert unpacked == []
    assert measured.audio == stated.audio

    write_parquet("a.parquet", make_records(2, first=5))
    durations = [cut.duration for cut in asrdata.read_cuts("a.parquet", trust_manifest=True)]
    assert durations == [count_seconds(5), count_seconds(6)]


def test_nothing_is_cached_if_the_cache_is_off(monkeypatch):
    monkeypatch.setenv("ASRDATA_CACHE_DIR", "cache")
    write_parquet("a.parquet", make_records(2))
    asrdata.padding("a.parquet", sampler=ONE_BY_ONE, cache=False)
    assert not Path("cache").exists()


def test_a_pass_holds_about_a_row_group():
    audio = encode_noise(1.0, format="WAV")
    records = [{"audio": audio, "text": f"{n}", "duration": 1.0} for n in range(1500)]
    write_parquet("a.parquet", records, row_group_size=50)
    asrdata.check(write_parquet("warm.parquet", records[:2]), jobs=1)
    tracemalloc.start()
    asrdata.check("a.parquet", jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * 50 * len(audio)


# Commands


def test_stats_equal_those_of_the_same_files():
    records = make_records(12)
    write_parquet("a.parquet", records, row_group_size=5)
    ours, plain = asrdata.stats("a.parquet", jobs=2), asrdata.stats(write_as_files(records))
    np.testing.assert_array_equal(ours.mean, plain.mean)
    np.testing.assert_array_equal(ours.std, plain.std)


@pytest.mark.parametrize("to", ["tarred", "shar", "kaldi"])
def test_convert_stores_the_audio(to):
    records = make_records(5)
    write_parquet("a.parquet", records, row_group_size=2)
    asrdata.convert("a.parquet", output="out", to=to)
    os.remove("a.parquet")
    assert describe_cuts(asrdata.read_cuts("out", allow_pipes=True)) == describe_records(records)


@pytest.mark.parametrize("to", ["nemo", "cuts", "lhotse-manifests"])
def test_convert_does_not_point_a_trainer_into_parquet(to):
    write_parquet("a.parquet", make_records(1))
    before = snapshot(".")
    with pytest.raises(UsageError, match="--to shar"):
        asrdata.convert("a.parquet", output="out.jsonl", to=to)
    assert snapshot(".") == before


def test_stored_features_keep_the_way_to_their_audio_which_nemo_cannot_follow():
    records = make_records(2)
    asrdata.features(write_parquet("a.parquet", records), output="features")
    assert describe_cuts(asrdata.read_cuts("features/manifest.json")) == describe_records(records)
    assert list_problems("features/manifest.json") == [("nemo_fails", 1), ("nemo_fails", 2)]


def test_an_output_cannot_replace_a_file_that_a_row_points_into():
    write_parquet("a.parquet", make_records(1))
    write_rows("a.json", [row("a.parquet/audio/row-0", 0.05)])
    before = snapshot(".")
    with pytest.raises(UsageError):
        asrdata.convert("a.json", output="a.parquet", to="cuts")
    assert snapshot(".") == before


def test_a_path_to_no_cell_is_missing_audio():
    write_parquet("a.parquet", make_records(1))
    cells = "audio/row-1", "text/row-0", "other/row-0"
    write_rows("a.json", [row(f"a.parquet/{cell}", id=cell) for cell in cells])
    problems = list_problems("a.json")
    assert problems == [("missing_audio", line) for line in (1, 2, 3)]


# Loaders


@pytest.mark.parametrize("limit", [{"batch_size": 4}, {"batch_duration": 0.5}])
def test_a_shuffled_epoch_unpacks_each_row_group_once(unpacked, limit):
    records = make_records(60, with_duration=True)
    write_parquet("a.parquet", records, row_group_size=10)
    train_ds = {"manifest_filepath": "a.parquet", "shuffle": True, "shuffle_n": 20, **limit}
    loader = asrdata.make_dataloader(train_ds)
    first = describe_batches(loader)
    assert sorted(first) == sorted(describe_records(records))
    assert len(unpacked) == len(set(unpacked)) == 6
    # Even within one file, the row groups that share a window change from epoch to epoch.
    assert sorted(describe_batches(loader)[:20]) != sorted(first[:20])


def test_ranks_and_workers_share_the_rows_of_several_files():
    records = make_records(24)
    write_parquet("data/a.parquet", records[:10], row_group_size=4)
    write_parquet("data/b.parquet", records[10:], row_group_size=4)
    train_ds = {"manifest_filepath": "data", "shuffle": True, "batch_size": 3, "num_workers": 2}
    loaders = [asrdata.make_dataloader(train_ds, rank, 2) for rank in range(2)]
    loaded = [example for loader in loaders for example in describe_batches(loader)]
    assert sorted(loaded) == sorted(describe_records(records))


def load_in_random_order(path, count):
    cuts = list(asrdata.read_cuts(path, trust_manifest=True))
    order = np.random.default_rng(0).permutation(count).tolist()
    loaded = dict(zip(order, describe_cuts(cuts[number] for number in order), strict=True))
    return [loaded[number] for number in range(count)]


def test_random_reads_come_from_the_cache_and_survive_damage_to_it(unpacked, monkeypatch):
    monkeypatch.setenv("ASRDATA_CACHE_DIR", "cache")
    records = make_records(160, with_duration=True)
    write_parquet("a.parquet", records, row_group_size=40)
    assert load_in_random_order("a.parquet", 160) == describe_records(records)
    assert len(unpacked) <= 3 * 4

    copies = list(Path("cache").glob("*.rows"))
    assert len(copies) >= 3  # The group that was unpacked last may still be in memory.
    for copy in copies:
        content = bytearray(copy.read_bytes())
        content[::997] = bytes(len(content[::997]))
        copy.write_bytes(content)
    assert load_in_random_order("a.parquet", 160) == describe_records(records)


def test_random_reads_without_room_in_the_cache_are_right_and_warn(monkeypatch):
    monkeypatch.setenv("ASRDATA_CACHE_GB", "0")
    records = make_records(60, with_duration=True)
    write_parquet("a.parquet", records, row_group_size=20)
    with pytest.warns(AsrDataWarning, match="ASRDATA_CACHE_GB"):
        assert load_in_random_order("a.parquet", 60) == describe_records(records)


def test_a_blend_does_not_unpack_a_row_group_for_each_row(unpacked):
    records = make_records(160, with_duration=True)
    entries = [
        {"type": "parquet", "manifest_filepath": write_parquet(name, part, row_group_size=40)}
        for name, part in (("a.parquet", records[:80]), ("b.parquet", records[80:]))
    ]
    train_ds = {"input_cfg": entries, "use_lhotse": True, "shuffle": True, "batch_size": 2}
    loaded = describe_batches(asrdata.make_dataloader(train_ds, sampler={"steps": 80}))
    expected = dict(describe_records(records))
    assert len(loaded) > 100
    assert all(samples == expected[text] for text, samples in loaded)
    assert len(unpacked) <= 3 * 4


# NeMo's entries


def make_config(**entry):
    entries = [{"type": "parquet", "manifest_filepath": "a.parquet", **entry}]
    train_ds = {"use_lhotse": True, "input_cfg": entries, "batch_size": 2, "shard_seed": 0}
    return {"model": {"train_ds": {**train_ds, "shuffle": False}}}


def list_refusals(config):
    problems = asrdata.check(config=config).problems
    return [problem.message for problem in problems if problem.kind.startswith("nemo_")]


def test_an_entry_names_its_columns():
    records = make_records(3)
    renamed = [{"a": r["audio"], "b": r["audio"], "said": r["text"], "l": "es"} for r in records]
    write_parquet("a.parquet", renamed)
    config = make_config(audio_field="b", text_field="said", lang_field="l", sampling_rate=16_000)
    batches = list(asrdata.make_dataloader(config))
    assert describe_batches(batches) == describe_records(records)
    assert batches[0].cuts[0].supervisions[0].language == "es"
    assert list_refusals(config) == []


@pytest.mark.parametrize("is_embedded", [True, False])
def test_an_entry_is_never_a_replay(is_embedded):
    records = make_records(4, with_duration=True)
    write_parquet(
        "a.parquet", records if is_embedded else [{**r, "audio": "a.wav"} for r in records]
    )
    result = asrdata.padding(config=make_config(), sampler={"steps": 2})
    assert result.settings.method == "simulation"
    assert "inside the loader's workers" in result.settings.method_note


def test_a_blend_is_written_with_entries_that_nemo_can_read():
    (record,) = make_records(1)
    for name in "ab":
        write_parquet(f"data/{name}.parquet", [{"wav": record["audio"], "sentence": "x"}])
    corpus = open_corpus(data_from_arguments("data"), ReadOptions())
    entry = make_entry("data", list(corpus))
    assert entry["manifest_filepath"] == ["data/a.parquet", "data/b.parquet"]
    assert list_refusals(make_config(**entry)) == []


def test_check_says_where_nemo_would_read_other_data():
    (record,) = make_records(1)
    Path("clip0.flac").write_bytes(record["audio"]["bytes"])
    write_parquet("a.parquet", [record])
    write_parquet("names.parquet", [{"wav": record["audio"], "sentence": "x"}])
    write_parquet("paths.parquet", [record, {**record, "audio": {"path": "clip0.flac"}}])
    write_rows("a.json", [row("clip0.flac", soundfile.info("clip0.flac").duration)])
    outside_entry = {"train_ds": {"manifest_filepath": "a.parquet", "batch_size": 1}}
    cases = [
        (make_config(manifest_filepath="names.parquet"), "audio_field: 'wav'"),
        (make_config(manifest_filepath="names.parquet"), "text_field: 'sentence'"),
        (make_config(manifest_filepath=["a.parquet", "paths.parquet"]), "whose audio is a path"),
        (make_config(manifest_filepath="a*.parquet"), "List each file"),
        (make_config(manifest_filepath="a.json"), "is not Parquet"),
        ({"model": outside_entry}, "entry with type: parquet"),
    ]
    for config, advice in cases:
        assert advice in " ".join(list_refusals(config))
