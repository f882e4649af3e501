"""The table gives the rows, ids and problems of the careful reader, however it was read."""

import codecs
import gzip
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.data.cut_fields import list_supervisions
from asrdata.data.ids import file_stem, join_file_stems, join_ids
from asrdata.data.ledger import Ledger
from asrdata.data.reading import stream_utterances
from asrdata.data.row_fields import get_shard_number
from asrdata.data.table import Origin, decoders, read_table, scanning
from asrdata.data.table.row_text import find_line_ends
from asrdata.errors import AsrDataError
from asrdata.runtime.parallel import Cluster, map_tasks, start_processes
from asrdata.runtime.textfiles import CHUNK_BYTES, MAX_LINE_BYTES
from tests.helpers import row, write_audio, write_rows

SPOKEN = {"id": "s", "start": 0, "duration": 1.5, "text": "one two"}
RECORDING = {"id": "r", "duration": 9.0, "sampling_rate": 16000}
GOOD_ROWS = {
    "bare": {"audio_filepath": "a.wav", "duration": 1.5, "text": "ä b"},
    "whole": {"audio_filepath": "d/a.wav", "duration": 1.5, "text": "ä b", "speaker": "x"},
    "segment": {"audio_filepath": "a.wav", "offset": 0.5, "duration": 2, "text": "a"},
    "cut": {
        "id": "a",
        "start": 0,
        "duration": 1.5,
        "supervisions": [SPOKEN],
        "recording": RECORDING,
        "type": "MonoCut",
    },
}
ODD_VALUES = [
    *(None, True, False, 0, 3, -1, 0.0, 2.5, 1e-40, 1e8, 2**31, 10**30),
    *("", "2", "no", "pass", "a", "a-dup1", "a\0", "d\\.b", "d.e/f", ".g", "h/", [], ["a.wav"], {}),
]
ALT_TEXT = {"de": {"text": "eins", "lang": "de"}}
ODD_FIELDS = [
    *(
        {key: value}
        for key in (
            *("audio_filepath", "duration", "text", "offset", "id", "_skipme", "shard_id", "type"),
            *("validation_status", "sample_rate", "sampling_rate", "start", "supervisions"),
            *("tracks", "recording", "custom", "alt_text", "token_labels", "input_ids"),
        )
        for value in ODD_VALUES
    ),
    {"audio_filepath": "a-sub1.wav"},
    {"alt_text": ALT_TEXT},
    *(
        {"custom": {key: value}}
        for key in ("_skipme", "validation_status", "alt_text")
        for value in (*ODD_VALUES, ALT_TEXT)
    ),
    *(
        {"supervisions": [{**SPOKEN, "custom": custom}]}
        for custom in (None, [], {"x": 1}, {"cer": 0.5}, {"context_speaker_similarity": "x"})
    ),
    *(
        {"supervisions": [*others, {**SPOKEN, key: value}]}
        for key in SPOKEN
        for value in ODD_VALUES
        for others in ([], [{**SPOKEN, "start": 1, "text": "later"}])
    ),
    *(
        {"recording": {**RECORDING, key: value}}
        for key in ("start", "duration", "sampling_rate", "transforms")
        for value in ODD_VALUES
    ),
    *(
        {"recording": {**RECORDING, "transforms": [{"name": name, "kwargs": {key: value}}]}}
        for name in ("Speed", "Volume", "Resample")
        for key in ("factor", "source_sampling_rate")
        for value in (0.9, 1e9, "x")
    ),
]
ODD_JSON = [b"NaN", b"1e999", b"1" * 5000, b'"\xff"', b'"\\ud800"', b'"\t"', b"[" * 99 + b"]" * 99]
ODD_JSON += [b"[" * 100 + b"]" * 100, b'{"a":' * 100 + b"1" + b"}" * 100, b"[" * 9999, b"\n1"]


def encode(fields):
    return json.dumps(fields, ensure_ascii=False).encode()


def list_odd_lines(good):
    line = encode(good)
    return [
        *(encode({**good, **fields}) for fields in ODD_FIELDS),
        *(encode({key: good[key] for key in good if key != lost}) for lost in good),
        *(line[:-1] + b', "other": ' + value + b"}" for value in ODD_JSON),
        *(b'{"text": ' + value + b", " + line[1:] for value in ODD_JSON),
        *(b"", b" ", b"[]", line + b"\r", line + line, line + line + b"\n", line[:-1]),
        *(codecs.BOM_UTF8 + line, b" " + line, line[:-1] + b"\n}" + line),
    ]


def open_corpus(sources, **reading):
    return open_inputs(sources, None, {"skip_bad": True, "cache": False, **reading}).corpus


def describe_ledger(ledger):
    return ledger.rows, ledger.problems(), ledger.tallies(), set(ledger.traits), ledger.sources


def describe_fields(table):
    """List what a table knows of the fields that NeMo's loaders act on."""
    alt_texts = table.alt_texts
    return (
        table.nemo_quirks,
        table.classic_quirks,
        [
            [labels.names[c] for c in labels.codes]
            for labels in (table.statuses, alt_texts.statuses)
        ],
        repr([table.cer.tolist(), table.speaker_similarity.tolist()]),
        [alt_texts.rows.tolist(), alt_texts.tokens.tolist()],
    )


def check_table(corpus, jobs=1, **keywords):
    """Hold a table against the careful reader, and return it."""
    ledger = Ledger(skip_bad=True)
    expected = [utterance for block in stream_utterances(corpus, ledger) for utterance in block]
    table = read_table(corpus, jobs=jobs, lists_characters=True, **keywords)
    rows = np.arange(len(expected))
    spans = [
        [span["duration"] for span in list_supervisions(u.row)] if u.is_cut else [u.duration]
        for u in expected
    ]
    shards = [(u.source, u.source.shards and get_shard_number(u)) for u in expected]
    shard_numbers = {shard: number for number, shard in enumerate(dict.fromkeys(shards))}
    assert describe_ledger(table.copy_ledger()) == describe_ledger(ledger)
    assert table.seconds.tolist() == [u.duration for u in expected]
    assert table.tokens.tolist() == [len(u.text or "") for u in expected]
    assert table.supervised_seconds.tolist() == list(map(sum, spans))
    assert table.supervisions.tolist() == list(map(len, spans))
    assert table.shards.tolist() == [shard_numbers[shard] for shard in shards]
    assert set(table.characters) == set("".join(u.text or "" for u in expected))
    with mock.patch.object(scanning, "decode_block", return_value=None):
        assert describe_fields(table) == describe_fields(read_table(corpus, jobs=1))
    assert table.find_origins(rows) == [Origin(u.id, u.source.path, u.line) for u in expected]
    assert b"".join(table.encode_ids()) == "".join(f"{u.id}\0" for u in expected).encode()
    if not ledger.count("stop"):
        assert [u for block in table.fetch_blocks() for u in block] == expected
        some = np.random.default_rng(0).integers(len(rows), size=20)
        assert table.fetch_utterances(some) == [expected[number] for number in some]
    return table


@pytest.mark.parametrize("kind", GOOD_ROWS)
def test_every_odd_line_that_the_quick_path_takes_is_read_as_the_careful_path_reads_it(kind):
    good = encode(GOOD_ROWS[kind])
    Path("m.json").write_bytes(good)
    (source,) = corpus = open_corpus("m.json", tarred="m.json" if kind == "whole" else None)
    assert decoders.decode_block(good, find_line_ends(good), source)
    texts = [b"\n".join([good, line, good]) for line in list_odd_lines(GOOD_ROWS[kind])]
    taken = [text for text in texts if decoders.decode_block(text, find_line_ends(text), source)]
    assert 100 < len(taken) < len(texts) - 100
    for text in taken:
        Path("m.json").write_bytes(text + b"\n")
        check_table(corpus)


ANY_LINE = st.sampled_from(list(GOOD_ROWS.values())).flatmap(
    lambda good: st.just(encode(good)) | st.sampled_from(ODD_LINES[encode(good)])
)
ODD_LINES = {encode(good): list_odd_lines(good) for good in GOOD_ROWS.values()}
PACKINGS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "bom": lambda text: codecs.BOM_UTF8 + text,
    "gzip": gzip.compress,
    "utf-16": lambda text: text.decode(errors="replace").encode("utf-16"),
}


@settings(max_examples=80)
@given(
    files=st.lists(
        st.tuples(st.lists(ANY_LINE, max_size=6), st.sampled_from(list(PACKINGS)), st.booleans()),
        min_size=1,
        max_size=3,
    ),
    random_access=st.booleans(),
)
def test_any_mix_of_lines_and_files_gives_the_rows_of_the_careful_reader(files, random_access):
    names = []
    for lines, packing, ends_in_line_break in files:
        text = b"\n".join([encode(GOOD_ROWS["whole"]), *lines]) + b"\n" * ends_in_line_break
        names.append(f"{len(names)}.json")
        Path(names[-1]).write_bytes(PACKINGS[packing](text))
    check_table(open_corpus(names), random_access=random_access)


@given(st.lists(st.text("a/.\\ä", min_size=1, max_size=6), min_size=1, max_size=4))
def test_stems_taken_together_are_those_taken_one_by_one(paths):
    assert join_file_stems(paths) == join_ids([file_stem(path) for path in paths])


@pytest.mark.parametrize("random_access", [False, True])
def test_rows_of_every_other_layout_are_fetched_by_number(random_access):
    write_audio("a.wav", 1.0)
    rows = [
        row(),
        {"audio_filepath": "a.wav", "offset": 0.25},
        {"duration": 1},
        row(_skipme=1),
        row(),
    ]
    Path("one_line.json").write_text(json.dumps(rows))
    Path("indented.json").write_text(json.dumps(rows, indent=2))
    Path("list.txt").write_text("a.wav 1\n\nb.wav 2\na.wav 3\n")
    write_rows("m.json", [row(text=f"text {number}") for number in range(3)])
    asrdata.convert("m.json", output="kaldi", to="kaldi")
    asrdata.convert("m.json", output="shar", to="shar", shards=2)
    corpus = open_corpus(["one_line.json", "m.json", "indented.json", "list.txt", "kaldi", "shar"])
    assert len(check_table(corpus, random_access=random_access)) == 17


def test_another_text_field_and_tags_are_followed():
    write_rows("m.json", [row(text="long text", norm="n", speaker="x")] * 2)
    assert check_table(open_corpus("m.json", text_field="norm")).tokens.tolist() == [1, 1]
    assert check_table(open_corpus("m.json", text_field="audio_filepath")).tokens.tolist() == [5, 5]
    Path("tags.yaml").write_text("- {type: nemo, manifest_filepath: m.json, tags: {text: abc}}")
    assert check_table(open_corpus("tags.yaml")).tokens.tolist() == [3, 3]


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(scanning, "TASK_BYTES", CHUNK_BYTES)
    monkeypatch.setattr(scanning, "BYTES_PER_PROCESS", CHUNK_BYTES)


def write_large_manifest(path):
    """Write four blocks, with one line that spans two of them, and ids that clash across them."""
    rows = [
        row(f"{number % 2500}.wav", 1 + number % 7, text="word " * 150) for number in range(3000)
    ]
    rows[0] = row("7-dup1.wav")
    rows[1400] = row("7.wav", _skipme=True)
    rows[1500] = "not JSON"
    rows[1600] = row("long.wav", text="x" * CHUNK_BYTES)
    rows[2999] = row("8-dup1.wav")
    return write_rows(path, rows)


@pytest.mark.parametrize("workers", ["none", "processes", "executor"])
def test_files_and_their_parts_are_read_in_parallel(small_tasks, workers):
    write_large_manifest("m.json")
    Path("m.gz").write_bytes(gzip.compress(Path("m.json").read_bytes(), 1))
    corpus = open_corpus([write_rows("small.json", [row()]), "m.json", "m.gz"])
    with ThreadPoolExecutor(2) as pool:
        jobs = {"none": 1, "processes": 2, "executor": Cluster(pool, lambda: 2)}[workers]
        assert len(check_table(corpus, jobs)) == 1 + 2 * 2998


def test_a_line_that_is_too_long_ends_a_file_that_is_read_in_parts(small_tasks):
    write_rows("m.json", [row(), row(text="x" * MAX_LINE_BYTES), *[row(text="x" * 10**6)] * 3])
    with ThreadPoolExecutor(2) as pool:
        table = check_table(open_corpus("m.json"), Cluster(pool, lambda: 2))
    assert len(table) == 1
    assert [problem.line for problem in table.copy_ledger().problems("stop")] == [2]


def test_a_gzip_file_that_is_cut_short_is_reported_while_another_thread_unpacks_it():
    packed = gzip.compress(Path(write_large_manifest("m.json")).read_bytes())
    Path("m.gz").write_bytes(packed[:-200])
    table = check_table(open_corpus("m.gz"), jobs=2)
    assert table.copy_ledger().count("stop") == 1


def test_a_worker_process_that_dies_is_a_clear_error():
    with start_processes(1) as workers, pytest.raises(AsrDataError, match="workers failed"):
        list(map_tasks(sys.exit, [0], workers))


@pytest.mark.parametrize("packing", ["plain", "gzip"])
def test_a_changed_file_is_noticed(packing):
    text = Path(write_rows("m.json", [row(), row("b.wav")])).read_bytes()
    Path("m.json").write_bytes(PACKINGS[packing](text))
    table = read_table(open_corpus("m.json"))
    write_rows("m.json", [row("c.wav")])
    with pytest.raises(AsrDataError, match=r"m\.json has changed"):
        table.fetch_utterances(np.array([0]))


def test_a_pickled_table_makes_its_copy_again_in_another_process():
    text = Path(write_rows("m.json", [row(), row("b.wav")])).read_bytes()
    Path("m.gz").write_bytes(gzip.compress(text))
    pickled = pickle.dumps(read_table(open_corpus("m.gz"), random_access=True))
    program = (
        "import numpy, pickle, sys;"
        "print(pickle.load(sys.stdin.buffer).fetch_utterances(numpy.array([1]))[0].id)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], input=pickled) == b"b\n"
