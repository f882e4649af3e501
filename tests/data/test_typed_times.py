"""Parquet, a `Dataset` and WebDataset read times by the rules of a CSV table."""

import csv
import json

import pytest

import asrdata
from asrdata.errors import UsageError
from tests.helpers import wav_bytes, write_audio, write_tar

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


@pytest.fixture(params=["csv", "parquet", "dataset", "webdataset"])
def read_cuts(request):
    """Gives the cuts of records that are all of one recording of two seconds."""
    write_audio("a.wav", 2.0)

    def read(records):
        records = [{"id": f"u{n}", "text": "x", **record} for n, record in enumerate(records)]
        with_paths = [{"path": "a.wav", **record} for record in records]
        columns = {}
        if request.param == "csv":
            with open(source := "a.csv", "w", newline="") as file:
                writer = csv.DictWriter(file, with_paths[0])
                writer.writeheader()
                writer.writerows(with_paths)
        elif request.param == "parquet":
            pq.write_table(pa.Table.from_pylist(with_paths), source := "a.parquet")
        elif request.param == "dataset":
            source = pytest.importorskip("datasets").Dataset.from_list(with_paths)
        else:
            members = {}
            for record in records:
                members[f"{record['id']}.wav"] = wav_bytes(2.0)
                members[f"{record['id']}.json"] = json.dumps(record).encode()
            source = write_tar("a.tar", members)
            columns = {role: role for role in ("start", "end") if role in records[0]}
        return list(asrdata.read_cuts(source, columns=columns))

    return read


@pytest.mark.parametrize(
    ("times", "span"),
    [
        ({"end": 1.5, "duration": 0.5}, (1.0, 0.5)),
        ({"end": 1.5}, (0.0, 1.5)),
        ({"start": 0.5}, (0.5, 1.5)),
        ({"start": 0.5, "duration": 0.25}, (0.5, 0.25)),
        ({"start": "0:00.5", "end": "0:01.25"}, (0.5, 0.75)),
        ({"start": "0,5", "end": "1,25"}, (0.5, 0.75)),
    ],
)
def test_times_give_the_same_span(read_cuts, times, span):
    (cut,) = read_cuts([times])
    assert (cut.start, cut.duration) == span


def test_a_column_like_a_time_is_questioned_where_it_is_first_filled(read_cuts):
    with pytest.raises(UsageError, match="clip_begin looks like a time"):
        read_cuts([*[{"clip_begin": None}] * 200, {"clip_begin": 0.5}])


def test_embedded_audio_with_an_empty_id_is_named_after_its_file():
    records = [{"audio": {"bytes": wav_bytes(), "path": "talk.wav"}, "id": "", "text": "x"}]
    pq.write_table(pa.Table.from_pylist(records), "a.parquet")
    assert [cut.id for cut in asrdata.read_cuts("a.parquet")] == ["talk"]
