"""Converting by columns gives the bytes, counts and messages that converting row by row gives."""

import gzip
import os
import random
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.data import reading, row_writing
from asrdata.data.ledger import Ledger
from asrdata.data.plain_rows import PlainRows
from asrdata.errors import AsrDataError
from tests.helpers import row, write_audio, write_rows

SOUND = ["a.wav", "b.flac", "sub/a.wav", "sub/../a.wav", "é b.c.wav"]
UNUSUAL = ["slow.wav", "two.wav", "float.wav", "cut.flac", "gone.wav"]
OTHER_KINDS = ["c.sph", "pipe:cat a.wav", "x.tar/a.wav", "sub\\a.wav"]
FIELDS = {
    "offset": [0, 0.0, 0.25, 0.2501, None],
    "id": ["x", "x-dup1", "", 7, None],
    "speaker": ["ann", 3, "", None, ["a"]],
    "gender": ["f", None],
    "lang": ["de", ""],
    "target_lang": ["fr"],
    "sample_rate": [16_000, "16000", None],
    "_skipme": ["", 0, False],
    "shape": [{"width": 1}, {"other": 2}, float("nan")],
    "asrdata_as_written": [1],
    "context": ["a prompt"],
    "type": ["MonoCut"],
}
OPTIONS = [
    {},
    {"min_duration": 0.6, "max_duration": 1.004},
    {"sample_rate": 16_000},
    {"remap": {"/old": "sub"}},
]


@pytest.fixture(autouse=True)
def audio():
    os.mkdir("sub")
    for name in "a.wav", "b.flac", "sub/a.wav", "é b.c.wav", "cut.flac":
        write_audio(name)
    write_audio("slow.wav", rate=8000)
    write_audio("two.wav", channels=2)
    write_audio("float.wav", subtype="FLOAT")
    write_audio("c.sph", format="NIST")
    Path("cut.flac").write_bytes(Path("cut.flac").read_bytes()[:-3000])


def draw_rows(seed):
    chooser = random.Random(seed)
    paths = SOUND + UNUSUAL * (seed % 2) + OTHER_KINDS * (seed % 7 == 6)
    if seed % 3:
        paths = [os.path.abspath(path) for path in paths] + ["/old/a.wav"] * (seed % 2)
    durations = [1.0, 0.5, 0.75, 0.995, 1.004] + [1.02, 3.0, 1e-5] * (seed % 2) + [1] * (seed % 3)
    keys = chooser.sample(sorted(FIELDS), seed % 5 * 3)
    rows = []
    for _ in range(40):
        fields = row(chooser.choice(paths), chooser.choice(durations), chooser.choice(["", 'a "ü']))
        fields |= {key: chooser.choice(FIELDS[key]) for key in keys if chooser.random() < 0.7}
        rows.append(dict(chooser.sample(list(fields.items()), len(fields))))
    return rows


def convert(output, **options):
    """Return all that a conversion writes and says."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            result = asrdata.convert("m.json", output=output, **options)
        except AsrDataError as error:
            return str(error)
    counts = result.rows
    summary = counts.rows, counts.utterances, round(counts.hours, 12), counts.left_out
    return Path(output).read_text(), summary, result.warnings


def convert_row_by_row(output, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "_read_plain_rows_or_records", reading.read_records)
        return convert(output, **options)


def read_first_block():
    corpus = open_inputs("m.json", None, {}).corpus
    return next(reading.read_blocks(corpus, Ledger(skip_bad=True)))


@pytest.mark.parametrize("trust_manifest", [False, True])
@pytest.mark.parametrize("to", ["cuts", "nemo"])
def test_columns_give_what_rows_give(to, trust_manifest, monkeypatch):
    plain_blocks = 0
    monkeypatch.setattr(row_writing, "_TASK_ROWS", 16)
    for seed in range(42):
        write_rows("m.json", draw_rows(seed))
        output = "sub/out.jsonl" if seed % 2 else "out.jsonl"
        options = {"to": to, "trust_manifest": trust_manifest, "skip_bad": seed % 11 > 0}
        options |= OPTIONS[seed // 2 % len(OPTIONS)]
        assert convert(output, **options) == convert_row_by_row(output, **options), seed
        plain_blocks += isinstance(read_first_block(), PlainRows)
    assert plain_blocks > 25


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\n\n"),
        lambda text: text.replace(b"}\n", b"}", 1),
        lambda text: text.replace(b"words", b"w\xf6rds", 1),
        lambda text: text.decode().encode("utf-16"),
        lambda text: b"[" + text.replace(b"\n", b",") + b"]",
        lambda text: gzip.compress(text)[:-12],
        lambda text: b"\x1f\x8b" + text,
    ],
)
def test_bare_rows_keep_their_lines_however_the_file_is_saved(save):
    write_rows("m.json", [row(), row("gone.wav"), row("b.flac", 0.5), row("a.wav", 2.0)])
    assert read_first_block().rows is None
    Path("m.json").write_bytes(save(Path("m.json").read_bytes()))
    assert convert("out.jsonl", skip_bad=True) == convert_row_by_row("out.jsonl", skip_bad=True)


@pytest.mark.parametrize(
    "fields",
    [
        {"duration": "1"},
        {"duration": True},
        {"duration": 0},
        {"duration": 1e99},
        {"duration": float("nan")},
        {"offset": -1},
        {"text": 5},
        {"text": None},
        {"audio_filepath": ""},
        {"audio_filepath": "/a\0.wav"},
        {"audio_filepath": ["a.wav"]},
        {"audio_file": "b.flac"},
        {"_skipme": "noisy"},
    ],
)
def test_a_row_that_is_not_plain_is_read_carefully(fields):
    write_rows("m.json", [row(), row() | fields, row()])
    options = {"to": "nemo", "trust_manifest": True, "skip_bad": True}
    assert convert("sub/out.jsonl", **options) == convert_row_by_row("sub/out.jsonl", **options)


def test_a_repeated_id_is_renamed_across_plain_and_other_blocks():
    rows = [row(os.path.abspath("a.wav"), text="x" * 4000)] * 700
    write_rows("m.json", [*rows[:350], row(duration="1"), *rows[350:]])
    with ThreadPoolExecutor(2) as executor:
        text, *_ = convert("out.jsonl", executor=executor)
    ids = [line.split('"')[3] for line in text.splitlines()]
    assert ids == ["a", *(f"a-dup{number}" for number in range(1, 701))]


def test_threads_measure_the_durations_that_one_job_measures():
    rows = []
    for number in range(40):
        if number % 13:
            write_audio(f"{number}.mp3", 0.2 + number / 100)
        rows.append({"audio_filepath": f"{number}.mp3", "text": "a"})
    write_rows("m.json", rows)
    text, summary, notices = convert("out.jsonl", skip_bad=True, jobs=3)
    assert summary[:2] == (40, 36)
    assert (text, summary, notices) == convert("out.jsonl", skip_bad=True, jobs=1)


@pytest.mark.parametrize("trust_manifest", [False, True])
@pytest.mark.parametrize("to", ["cuts", "nemo"])
def test_a_folder_whose_name_is_not_utf8_is_a_clear_error(to, trust_manifest):
    folder = os.fsdecode(b"caf\xe9")
    write_audio("plain/a.wav", 0.5)
    write_rows("plain/m.json", [row("a.wav", 0.5)])
    os.rename("plain", folder)
    with pytest.raises(AsrDataError, match=r"caf.*a\.wav', which is not UTF-8\. Rename"):
        asrdata.convert(f"{folder}/m.json", output="o.json", to=to, trust_manifest=trust_manifest)
    assert not Path("o.json").exists()
