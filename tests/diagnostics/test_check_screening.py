"""`check --no-audio` clears rows by blocks, and finds just what checking each row finds."""

import gzip
import json
import math
import random
from pathlib import Path

import pytest
import yaml

import asrdata
from asrdata.data.table import row_text, scanning
from asrdata.diagnostics.check import row_checks
from asrdata.runtime import textfiles
from tests.diagnostics.cut_damage import make_cut
from tests.helpers import row, write_rows, write_tar
from tests.nemo_runs import write_run

pytestmark = pytest.mark.filterwarnings("ignore::asrdata.AsrDataWarning")

WORDS = ["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog"]
SENTENCE = "the quick brown fox jumps over the lazy dog"
ABSENT = object()
ODD_VALUES = {
    "audio_filepath": [
        *(
            ABSENT,
            None,
            "",
            3,
            ["/a.wav"],
            ["/a.wav", "/b.wav"],
            "a\0.wav",
            "x\\y.wav",
            "/held.wav",
        ),
        *("relative.wav", "/data/../data/1.wav", "/data/1.wav", "pipe:cat a", "s3://b/k.wav"),
        *("file:///data/2.wav", "/old/3.wav", "link.wav", "/data/", "u-sub1.wav", "/é/.wav"),
    ],
    "duration": [
        *(ABSENT, None, 0, 0.0, -1, "2.5", "x", True, 2, 1e-9, 1e99, 10**400, math.nan, math.inf),
        *(0.011, 0.02, 0.3, 2.675, 2.67, 2.68, 25.0, 30.0, 31.0),
    ],
    "text": [
        *(
            ABSENT,
            None,
            "",
            " ",
            "\u3000",
            7,
            ["a"],
            "a\tb",
            "a\x85b",
            "\ufeffa",
            "a\x7f",
            "THE DOG",
        ),
        *("你好世界", "привет", "a\u200db", "İ", "fox " * 90, "a", "ooooooooo", "\ud800"),
        *(SENTENCE, f"{SENTENCE.upper()}!"),
    ],
    "offset": [None, 0, 0.0, -0.0, 1.5, 2, "1", "", -1, False, 1e99],
    "id": [None, "", "same", "same-dup1", "1", 1, 0, 1.5, True, [1], 10**30],
    "_skipme": [None, "", 0, 0.0, False, True, 1, "false", "yes", []],
    "validation_status": ["pass", "fail", None, 0],
    "sampling_rate": [16_000, 0, None, "16000", []],
    "sample_rate": [8000, None],
    "shard_id": [ABSENT, "0", -1, None, 1.0, True],
    "audio_filename": ["/other.wav", None],
    "audio_file": ["/other.wav"],
    "context": ["/other.wav"],
    "context_duration": [2.0, "x"],
    "normalized_text": ["other words"],
    "norm": [ABSENT, "", 5],
    "type": ["MonoCut", ["x"]],
    "alt_text": [[{"text": "b"}], 3],
    "lang": ["en", 3],
}
ODD_LINES = ["", "{broken", "[1]", "null", "{}", '{"a": ' + "[" * 200 + "]" * 200 + "}"]


def make_messy_rows(count, seed):
    chooser = random.Random(seed)
    odd_fields = [(key, value) for key, values in ODD_VALUES.items() for value in values]
    for number in range(count):
        text = " ".join(chooser.choices(WORDS, k=chooser.randint(2, 9)))
        fields = row(f"/data/{number}.wav", chooser.randint(200, 600) / 200, text)
        fields |= {"norm": text.upper(), "shard_id": 0}
        if number % 2:  # Each oddity comes up alone at first, and then with others.
            changes = [odd_fields[number // 2 % len(odd_fields)]]
            changes += chooser.sample(odd_fields, min(3, number // 2 // len(odd_fields)))
            fields |= dict(changes)
        if number % 97 == 0:
            yield chooser.choice(ODD_LINES)
        if number % 50 == 0:
            yield json.dumps({**fields, "offset": 1.5, "sampling_rate": 16_000})
        yield json.dumps({key: value for key, value in fields.items() if value is not ABSENT})


@pytest.fixture
def config():
    """A run's config, beside messy rows that are saved in several ways."""
    config = write_run()
    lines = list(make_messy_rows(600, seed=0))
    write_rows("m.json", lines)
    Path("m.json.gz").write_bytes(gzip.compress(Path("m.json").read_bytes()))
    Path("array.json").write_text(f"[{','.join(each for each in lines if 'shard_id' in each)}]")
    cut = make_cut("cut.wav", 1.0, seed=0).to_dict()
    write_rows("mixed.json", [*lines[:99], cut, cut, *lines[99:200]])
    write_rows("test.json", [row("/held.wav", 9), row("/x/same.wav", 2, SENTENCE)])
    Path("link.wav").symlink_to("/held.wav")
    write_tar("audio_0.tar", {"1.wav": b""})
    for name, tags in ("tags", {"speaker": "x"}), ("tagged_text", {"text": ""}):
        entry = {"type": "nemo", "manifest_filepath": "m.json", "tags": tags}
        Path(f"{name}.yaml").write_text(yaml.dump([entry]))
    return config


CHARACTER_MODEL = [
    "~model.tokenizer",
    f"++model.labels={json.dumps(list(' abcdefghijklmnopqrstuvwxyz'))}",
    "++model.train_ds.normalize_transcripts=true",
]
CASES = {
    "plain": {},
    "twice": {"sources": ["m.json", "m.json.gz", "m.json"]},
    "one line": {"sources": "array.json"},
    "with cuts": {"sources": "mixed.json"},
    "tags": {"sources": "tags.yaml"},
    "tarred": {"tarred": "audio_0.tar"},
    "filters": {"min_duration": 1.2, "max_duration": 2.8},
    "max_tokens": {"max_tokens": 35},
    "remap": {"remap": {"/old": "/data"}, "allow_pipes": True},
    "text field": {"text_field": "norm"},
    "labels": {"labels": "".join(WORDS) + " и"},
    "words": {"tokenizer": "words", "subsampling": 64, "loss": "pruned-rnnt"},
    "alignment": {"subsampling": "fastconformer"},
    "whisper": {"featurizer": "whisper"},
    "against": {"against": "test.json"},
    "config": {"overrides": []},
    "character model": {"overrides": CHARACTER_MODEL},
}


def check_both_ways(monkeypatch, sources="m.json", **arguments):
    """Returns the result, and the number of rows that were checked one by one to get it."""
    check_task, doubted = row_checks.check_task, []

    def count_rows(task, settings):
        doubted.extend(task.utterances)
        return check_task(task, settings)

    with monkeypatch.context() as patch:
        patch.setattr(row_checks, "check_task", count_rows)
        quick = asrdata.check(sources, audio="none", jobs=1, **arguments)
    # To write a row, `fix` needs it whole, and so takes every row by itself.
    plain = asrdata.check(sources, audio="none", jobs=1, fix="out/fixed.json", **arguments)
    assert quick.problems == plain.problems
    assert [p.row for p in quick.problems] == [p.row for p in plain.problems]
    assert quick.to_dict() == {**plain.to_dict(), "files": quick.to_dict()["files"]}
    return quick, len(doubted)


@pytest.mark.parametrize("name", CASES)
def test_screening_changes_nothing_on_messy_rows(config, monkeypatch, name):
    arguments = CASES[name] | ({"config": config} if "overrides" in CASES[name] else {})
    result, doubted = check_both_ways(monkeypatch, **arguments)
    assert len(result.groups) >= 8
    assert doubted > 30
    assert result.rows - doubted > 150


@pytest.mark.parametrize("sources", [["m.json", "m.json.gz"], ["array.json", "mixed.json"]])
def test_a_report_checks_the_rows_as_it_reads_its_table(config, sources):
    reading = {"skip_bad": True, "max_duration": 26}
    report = asrdata.report(sources, output="r.html", audio="none", **reading)
    assert report.check == asrdata.check(sources, audio="none", **reading)
    assert report.padding.to_dict() == asrdata.padding(sources, **reading).to_dict()


def test_a_report_reads_the_manifest_once_with_or_without_a_cached_table(monkeypatch):
    write_rows("m.json", [row(f"/data/{number}.wav", notes="x" * 4000) for number in range(300)])
    split_into_lines, sizes = textfiles.split_into_lines, []

    def measure_blocks(*arguments, **options):
        for block in split_into_lines(*arguments, **options):
            sizes.append(len(block) + 1)
            yield block

    for module in textfiles, row_text, scanning:
        monkeypatch.setattr(module, "split_into_lines", measure_blocks)
    for _ in "empty cache", "full cache":
        assert asrdata.report("m.json", output="r.html", audio="none").check.usable == 300
        assert sum(sizes) == Path("m.json").stat().st_size
        sizes.clear()


def test_a_tag_that_replaces_a_field_is_not_overlooked(config, monkeypatch):
    result, doubted = check_both_ways(monkeypatch, "tagged_text.yaml")
    assert doubted >= result.usable > 0


def test_rows_meet_those_of_earlier_blocks(monkeypatch):
    rows = [row(f"/data/{number}.wav", notes="x" * 4000) for number in range(600)]
    write_rows("m.json", [row("/a/0.wav", text=""), *rows, row("/data/1.wav"), row("/a/0.wav")])
    result, doubted = check_both_ways(monkeypatch)
    assert doubted == 1
    assert [(problem.line, problem.message) for problem in result.problems] == [
        (1, "the text is empty"),
        (2, "an earlier row has the id '0'"),
        (602, "the same audio as m.json:3"),
        (602, "an earlier row has the id '1'"),
        (603, "the same audio as m.json:1"),
        (603, "an earlier row has the id '0'"),
    ]
