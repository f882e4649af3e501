"""The verdict on a Parquet set or a `Dataset`, and what its fixes do when they are pasted."""

import shlex
from pathlib import Path

import datasets
import pyarrow.parquet as pq
import pytest

import asrdata
from asrdata.errors import UsageError
from tests.embedded import encode_noise, write_parquet
from tests.helpers import write_audio

SENTENCE = "the quick brown fox jumps over the lazy dog"
HELD_OUT, BROKEN, EMPTY, BLANK, RUNAWAY = 3, 7, 11, 24, 30


def make_rows():
    """Rows with Common Voice's columns, and without durations."""
    rows = [
        {
            "audio": {"bytes": encode_noise(1 + n / 100, n), "path": f"{n}.flac"},
            "sentence": f"{SENTENCE} {chr(97 + n // 26)}{chr(97 + n % 26)}",
            "up_votes": 2,
            "down_votes": 0,
        }
        for n in range(40)
    ]
    rows[BROKEN]["audio"]["bytes"] = b"no audio"
    rows[EMPTY]["sentence"], rows[BLANK]["sentence"] = None, "   "
    rows[RUNAWAY]["sentence"] *= 20
    return rows


def make_dataset(rows):
    return datasets.Dataset.from_list(rows).cast_column("audio", datasets.Audio(decode=False))


def find_causes(source, **arguments):
    result = asrdata.report(source, output="r.html", sampler={"batch_size": 4}, **arguments)
    return {cause.code: cause for cause in result.causes}


def leave_out(rows, *numbers):
    return [row for number, row in enumerate(rows) if number not in numbers]


@pytest.fixture
def rows():
    rows = make_rows()
    make_dataset(rows[:20]).to_parquet("train/0.parquet", batch_size=6)
    make_dataset(rows[20:]).to_parquet("train/1.parquet")
    write_parquet("dev.parquet", [rows[HELD_OUT]])
    return rows


def test_each_fix_of_parquet_writes_the_copy_that_it_promises(rows, cli):
    causes = find_causes("train", against="dev.parquet")
    assert "token_rate" not in causes  # The blank row is told once.
    for code, kept in [
        ("held_out_overlap", leave_out(rows, HELD_OUT, BROKEN)),
        ("empty_text", leave_out(rows, HELD_OUT, BROKEN, RUNAWAY, EMPTY, BLANK)),
    ]:
        cli(*shlex.split(causes[code].fix)[1:])
        assert causes[code].effect.endswith(f"the new copy has {len(kept)} rows.")
        assert pq.read_table("fixed.parquet").to_pylist() == kept
    copy = datasets.Dataset.from_parquet("fixed.parquet", cache_dir="hf")
    assert isinstance(copy.features["audio"], datasets.Audio)
    assert not find_causes("fixed.parquet", against="dev.parquet")


def test_the_fixes_of_a_dataset_can_be_pasted_one_after_another(rows):
    names = {"dataset": make_dataset(rows[::-1]).select(range(39, -1, -1))}
    causes = find_causes(names["dataset"], against="dev.parquet")
    for code, kept in [
        ("held_out_overlap", leave_out(rows, HELD_OUT, BROKEN)),
        ("empty_text", leave_out(rows, HELD_OUT, BROKEN, RUNAWAY, EMPTY, BLANK)),
    ]:
        exec(causes[code].fix, names)
        assert causes[code].effect.endswith(f"keeps {len(kept)} rows.")
        assert names["kept"].to_list() == kept


@pytest.mark.parametrize("make_cell", [str, lambda path: {"bytes": None, "path": path}])
def test_a_copy_in_another_folder_still_finds_audio_files(make_cell):
    Path("set").mkdir()
    write_audio("set/a.wav")
    cells = [make_cell("a.wav"), make_cell("missing.wav")]
    if isinstance(cells[0], dict):
        cells.append({"bytes": encode_noise(1), "path": "b.flac"})
    write_parquet("set/t.parquet", [{"audio": cell, "text": "a b"} for cell in cells])
    asrdata.check("set/t.parquet", fix="fixed.parquet")
    result = asrdata.check("fixed.parquet")
    assert result.rows == result.usable == len(cells) - 1


def test_files_with_other_columns_are_not_copied_into_one(rows):
    write_parquet("train/2.parquet", [{**rows[0], "age": "teens"}])
    with pytest.raises(UsageError, match="the same columns"):
        asrdata.check("train", fix="fixed.parquet")
    assert find_causes("train")["empty_text"].fix is None


def test_mixed_sample_rates_are_one_cause(rows):
    write_audio("narrow.wav", rate=8000)
    rows[0]["audio"]["bytes"] = Path("narrow.wav").read_bytes()
    source = write_parquet("t.parquet", rows[:3])
    assert "1 row at 8000 Hz" in find_causes(source)["mixed_sample_rates"].evidence
    assert find_causes(source, sample_rate=16_000).keys() == {"rate_mismatch"}


def test_a_filter_names_its_rows(rows):
    cause = find_causes("train", max_duration=1.385)["max_duration"]
    assert [blame.place for blame in cause.blamed] == ["train/1.parquet:20"]


def test_the_page_sets_an_option_with_its_number_and_says_whose_rates_it_counts(rows):
    rows[0]["audio"]["bytes"] = encode_noise(31)
    find_causes(write_parquet("t.parquet", rows[:3]), featurizer="whisper")
    page = Path("r.html").read_text("utf-8")
    assert "<code>--max-duration 30</code>." in page
    assert "16000 Hz in 2 rows (of the usable rows)" in page
