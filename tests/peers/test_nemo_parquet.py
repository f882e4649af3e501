"""Entries of type parquet, against NeMo's real loader."""

import hashlib
from pathlib import Path

import pytest

import asrdata
from tests.embedded import make_records, write_parquet
from tests.helpers import row, write_rows

pytestmark = pytest.mark.peer


def make_section(*others, **entry):
    entries = [{"type": "parquet", "manifest_filepath": "a.parquet", **entry}, *others]
    return {"use_lhotse": True, "input_cfg": entries, "batch_size": 2, "shuffle": False}


def load_ours(train_ds):
    return [
        [cut.id, cut.supervisions[0].text, cut.duration, hash_samples(cut.load_audio())]
        for batch in asrdata.make_dataloader(train_ds)
        for cut in batch.cuts
    ]


def hash_samples(samples):
    return hashlib.sha256(samples.tobytes()).hexdigest()


def list_refusals(train_ds):
    problems = asrdata.check(config={"model": {"train_ds": train_ds}}).problems
    return [problem.message for problem in problems if problem.kind.startswith("nemo_")]


def test_rows_text_and_samples_are_nemos(nemo):
    records = make_records(8)
    bare = [{"wav": record["audio"]["bytes"], "said": record["text"]} for record in records]
    write_parquet("bare0.parquet", bare[:5], row_group_size=2)
    write_parquet("bare1.parquet", bare[5:])
    write_parquet("a.parquet", [{**record, "id": f"u{n}"} for n, record in enumerate(records)])
    files = ["bare0.parquet", "bare1.parquet"]
    renamed = make_section(manifest_filepath=files, audio_field="wav", text_field="said")
    for train_ds in make_section(), renamed:
        (theirs,) = nemo(["parquet_side:load_once", train_ds])
        assert len(theirs) == 8
        assert load_ours(train_ds) == theirs
        assert list_refusals(train_ds) == []


def test_check_reports_what_nemo_loses_without_an_error(nemo):
    records = make_records(2)
    Path("clip1.flac").write_bytes(records[1]["audio"]["bytes"])
    write_parquet("text.parquet", [{"audio": r["audio"], "sentence": r["text"]} for r in records])
    write_parquet("audio.parquet", [{"wav": r["audio"], "text": r["text"]} for r in records])
    write_parquet("path.parquet", [{"audio": "clip1.flac", "text": "x"}])
    texts = {"text": ["", ""], "audio": [], "path": []}
    for name, expected in texts.items():
        train_ds = make_section(manifest_filepath=f"{name}.parquet")
        (theirs,) = nemo(["parquet_side:load_once", train_ds])
        assert [text for _, text, *_ in theirs] == expected
        assert len(list_refusals(train_ds)) == 1


def test_check_reports_what_nemo_stops_at(nemo):
    (record,) = make_records(1)
    Path("clip0.flac").write_bytes(record["audio"]["bytes"])
    write_parquet("a.parquet", [record])
    write_parquet("folder/a.parquet", [record])
    write_parquet("path.parquet", [record, {**record, "audio": {"path": "clip0.flac"}}])
    write_rows("a.json", [row("clip0.flac", 0.05)])
    names = "a*.parquet", "folder", "a.json", "path.parquet"
    sections = [
        *(make_section(manifest_filepath=name) for name in names),
        make_section({"type": "nemo", "manifest_filepath": "a.json"}),
        {"use_lhotse": True, "manifest_filepath": "a.parquet", "batch_size": 1},
    ]
    for train_ds in sections:
        (theirs,) = nemo(["parquet_side:load_once", train_ds])
        assert isinstance(theirs, str)
        assert list_refusals(train_ds)
