import codecs
import gzip
import json
import os
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import asrdata
from asrdata.data.ids import IdRegistry
from asrdata.data.ledger import BadRowsError
from asrdata.errors import AsrDataError, UsageError
from tests.helpers import read_rows, row, write_audio, write_rows

ROWS = [row("/a.wav", 1.5, "привет"), row("/b.wav", 2.25, "你好 [x]"), row("/c.wav", 3.0, 'a "{b')]
CLEAN = "".join(json.dumps(r, ensure_ascii=False) + "\n" for r in ROWS)
SAVED = {
    "BOM": codecs.BOM_UTF8 + CLEAN.encode(),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 BE without BOM": CLEAN.encode("utf-16-be"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "blank lines": ("\n" + CLEAN.replace("\n", "\n \n")).encode(),
    "no final newline": CLEAN.rstrip().encode(),
    "joined BOM files": CLEAN.replace('{"audio', '\ufeff{"audio').encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of UTF-16": gzip.compress(CLEAN.encode("utf-16")),
    "array": json.dumps(ROWS).encode(),
    "pretty array": json.dumps(ROWS, indent=2, ensure_ascii=False).encode("utf-16"),
    "pretty objects": "\n".join(json.dumps(r, indent=1) for r in ROWS).encode(),
    "hanging objects": CLEAN.replace(', "', ',\n "').encode(),
    "numbers as strings": "\n".join(
        json.dumps({**r, "duration": str(r["duration"])}) for r in ROWS
    ).encode(),
}


def cuts(source, **options):
    asrdata.convert(source, output="out.jsonl", **options)
    return read_rows("out.jsonl")


def audio_of(cut):
    return cut["recording"]["sources"][0]["source"]


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(form):
    Path("clean.json").write_text(CLEAN, "utf-8")
    Path("my set (1), [final].txt").write_bytes(SAVED[form])
    expected = cuts("clean.json", trust_manifest=True)
    assert len(expected) == 3
    assert cuts("my set (1), [final].txt", trust_manifest=True) == expected


def test_an_array_longer_than_any_line_may_be_is_streamed():
    Path("m.json").write_text(json.dumps([row(f"{n}.wav", text="é" * 600) for n in range(5000)]))
    assert Path("m.json").stat().st_size > 16 << 20
    assert asrdata.padding("m.json").rows.utterances == 5000


def test_errors_in_a_pretty_file_have_their_line():
    Path("m.json").write_text(json.dumps([row(), row(duration="long")], indent=1))
    with pytest.raises(BadRowsError, match=r"m.json:7: duration must be a number"):
        asrdata.padding("m.json")


def test_of_bom_blank_line_and_two_objects_only_the_last_is_an_error():
    write_rows("m.json", ["\ufeff" + json.dumps(row()), "", json.dumps(row()) * 2])
    with pytest.raises(BadRowsError) as raised:
        asrdata.padding("m.json")
    assert [(p.kind, p.line) for p in raised.value.problems] == [("bad_json", 3)]


def test_a_legacy_code_page_is_named():
    Path("m.json").write_bytes(json.dumps(row(text="été"), ensure_ascii=False).encode("cp1252"))
    with pytest.raises(BadRowsError, match=r"m.json:1: .*legacy code page"):
        asrdata.padding("m.json")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_huge_and_deep_lines_are_refused(pack):
    good = json.dumps(row(text="[" * 200)).encode() + b"\n"
    Path("long.json").write_bytes(pack(good + b'{"text": "' + b"x" * (17 << 20) + b'"}\n' + good))
    with pytest.raises(BadRowsError, match=r"long.json:2: .*16 MiB"):
        asrdata.padding("long.json", skip_bad=True)

    def nested(depth):
        return good[:-2] + b', "x": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}\n"

    Path("deep.json").write_bytes(pack(good + nested(100) + nested(101) + nested(100_000)))
    problems = asrdata.check("deep.json", audio="none").problems
    assert [p.line for p in problems if p.kind == "too_deep"] == [3, 4]


def test_a_gzip_that_breaks_off_is_an_error_even_with_skip_bad():
    Path("m.gz").write_bytes(gzip.compress(CLEAN.encode() * 50)[:-20])
    with pytest.raises(BadRowsError, match="cut short"):
        asrdata.padding("m.gz", skip_bad=True)


def test_bad_rows_stop_with_the_first_twenty_or_are_skipped_and_counted():
    write_rows("m.json", [row(), *(row(duration=-n) for n in range(1, 26))])
    with pytest.raises(BadRowsError, match=r"(?s)25 bad rows.*m.json:21:.*and 5 more") as raised:
        asrdata.convert("m.json", output="out.jsonl", trust_manifest=True)
    assert len(raised.value.problems) == 20
    assert os.listdir() == ["m.json"]
    with pytest.warns(asrdata.AsrDataWarning, match="Left out 25 bad rows"):
        counts = asrdata.padding("m.json", skip_bad=True).rows
    assert (counts.rows, counts.utterances, counts.left_out["bad_value"].rows) == (26, 1, 25)


def test_filters_are_inclusive_and_one_that_leaves_nothing_is_named():
    write_rows("m.json", [row(f"{n}.wav", n) for n in (1, 2, 3, 4)])
    limits = {"min_duration": 2, "max_duration": 3}
    assert [c["duration"] for c in cuts("m.json", trust_manifest=True, **limits)] == [2, 3]
    counts = asrdata.padding("m.json", **limits).rows
    assert counts.hours == pytest.approx(5 / 3600)
    assert counts.left_out["max_duration"].hours == pytest.approx(4 / 3600)
    with pytest.raises(AsrDataError, match="max_duration removed 4"):
        asrdata.padding("m.json", max_duration=0.5)


def test_aliases_and_missing_durations():
    write_audio("a.wav", 2.0)
    Path("a.txt").write_text("two\nlines\n")
    write_rows(
        "m.json",
        [
            {"audio_filename": "a.wav", "text_filepath": "a.txt"},
            {"audio_file": "a.wav", "duration": None, "normalized_text": "normal", "offset": 0},
            {
                "context": "a.wav",
                "context_duration": "1.5",
                "answer": "canary",
                "target_lang": "wo",
            },
            row(duration=0, offset="0.5", text=42, speaker=7, lang="en"),
            row(_skipme=True),
            row(_skipme="false"),
        ],
    )
    written = cuts("m.json")
    spoken = [cut["supervisions"][0] for cut in written]
    assert [c["duration"] for c in written] == [2.0, 2.0, 1.5, 1.5, 1.0]
    assert [s["text"] for s in spoken] == ["two lines", "normal", "canary", "42", "some words"]
    assert [c["id"] for c in written] == ["a", "a-dup1", "a-dup2", "a-500-1500", "a-dup4"]
    assert (spoken[2]["language"], spoken[3]["language"], spoken[3]["speaker"]) == ("wo", "en", "7")


def test_a_text_field_that_is_not_there_is_an_error():
    write_rows("m.json", [row(pred_text="guess")])
    cut = cuts("m.json", text_field="pred_text", trust_manifest=True)[0]
    assert cut["supervisions"][0]["text"] == "guess"
    with pytest.raises(BadRowsError, match="no 'pred_txt'"):
        asrdata.padding("m.json", text_field="pred_txt")


def test_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    names = [
        "set/both.wav",
        "cwd.wav",
        "home/h.wav",
        "set/sub/w.wav",
        "new/r.wav",
        "new/r.wav",
        "cwd.wav",
    ]
    for name in [*names, "both.wav"]:
        write_audio(name)
    written = [
        "both.wav",
        "cwd.wav",
        "~/h.wav",
        "sub\\w.wav",
        "/old/r.wav",
        "D:\\x\\r.wav",
        "../cwd.wav",
    ]
    write_rows("set/m.json", map(row, written))
    found = cuts("set/m.json", remap={"/old": "new", "/ol": "wrong", "D:\\x": "new"})
    assert list(map(audio_of, found)) == [str(tmp_path / name) for name in names]


@pytest.mark.parametrize(
    "pattern",
    [
        "m08.json,m09.json",
        "m{08..09}.json",
        "m_OP_08..09_CL_.json",
        "m(08..09).json",
        "m0{8,9}.json",
    ],
)
def test_patterns(pattern):
    write_rows("m08.json", [row("x/a.wav")])
    write_rows("m09.json", [row("y/a.wav")])
    assert [cut["id"] for cut in cuts(pattern, trust_manifest=True)] == ["a", "a-dup1"]
    with pytest.raises(UsageError, match=r"m10.json \(from"):
        asrdata.padding("m{08..10}.json")


@given(
    st.lists(st.lists(st.sampled_from(["a", "b", "a-dup1", "a-dup2", "a-dup1-dup1"]), max_size=6))
)
def test_ids_are_unique_and_the_first_holder_keeps_its_own(blocks):
    registry = IdRegistry()
    wanted = [name for block in blocks for name in block]
    given = [name for block in blocks for name in registry.claim(block)]
    assert len(set(given)) == len(wanted)
    for position, (name, got) in enumerate(zip(wanted, given, strict=True)):
        assert got.startswith(name)
        assert (got == name) == (name not in given[:position])


def test_dali_file_list():
    write_audio("root/a b.wav", 2.0)
    Path("list.txt").write_text("a b.wav 7\n")
    (cut,) = cuts("list.txt", file_root="root")
    assert (cut["id"], cut["duration"], cut["custom"]["label"]) == ("a b", 2.0, 7)


def test_input_cfg_with_groups_and_tags():
    write_rows("set/a.json", [row("a.wav", answer="chosen")])
    write_rows("set/b.json", [row("b.wav")])
    inner = {"type": "nemo", "manifest_filepath": "a.json", "text_field": "answer"}
    entries = [
        {"type": "group", "weight": 3, "tags": {"lang": "de"}, "input_cfg": [inner]},
        {"type": "nemo", "weight": 1, "manifest_filepath": "set/b.json"},
    ]
    Path("set/mix.yaml").write_text(yaml.safe_dump(entries))
    first, second = (cut["supervisions"][0] for cut in cuts("set/mix.yaml", trust_manifest=True))
    assert (first["text"], first["language"], second["id"]) == ("chosen", "de", "b")


def test_all_wild_manifests_are_read(shared):
    counts = {}
    for path in (shared / "data/wild-manifests").iterdir():
        lines = len(path.read_text("utf-8").strip().split("\n"))
        result = asrdata.check(path, audio="none")
        assert (result.rows, result.usable) == (lines, lines)
        counts[path.name] = lines
        if "duration" not in path.name:
            asrdata.convert(path, output="cuts.jsonl", trust_manifest=True)
            asrdata.convert("cuts.jsonl", output="back.json", to="nemo", trust_manifest=True)
            for before, after in zip(read_rows(path), read_rows("back.json"), strict=True):
                assert after.pop("audio_filepath").endswith(
                    before.pop("audio_filepath").lstrip(".")
                )
                assert after == before
    assert len(counts) == 10


CUT = {
    "id": "c",
    "start": 0,
    "duration": 1.0,
    "channel": 0,
    "type": "MonoCut",
    "supervisions": [{"id": "c", "recording_id": "c", "start": 0, "duration": 1.0, "text": "x"}],
    "recording": {
        "id": "c",
        "sources": [{"type": "file", "channels": [0], "source": "a.wav"}],
        "sampling_rate": 16000,
        "num_samples": 16000,
        "duration": 1.0,
    },
}
JUNK = st.sampled_from(
    [None, True, -1, 0, 1e300, 10**400, float("nan"), "", "x", "\0", [], [1], {}, {"a": 1}]
)


def survives(path):
    """Every command ends in a result or in an error that says where."""
    for command in (
        lambda: asrdata.padding(path),
        lambda: asrdata.check(path, fix="fixed.json").to_dict(),
        lambda: asrdata.convert(path, output="out.jsonl"),
        lambda: asrdata.convert(path, output="out.json", to="nemo", trust_manifest=True),
        lambda: asrdata.convert(path, output="shar", to="shar"),
    ):
        try:
            command()
        except AsrDataError as error:
            assert path in str(error) or "left" in str(error)


@given(st.sampled_from([CLEAN.encode(), *SAVED.values()]), st.data())
def test_damaged_files_give_located_errors(content, data):
    damaged = bytearray(content)
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(damaged)))
        damaged[start : start + data.draw(st.integers(0, 40))] = data.draw(st.binary(max_size=3))
    Path("m.json").write_bytes(damaged)
    survives("m.json")


def places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list):
            yield from places(value)


FIELDS = {
    "offset": 0,
    "id": "x",
    "sampling_rate": 16000,
    "lang": "en",
    "shard_id": 0,
    "text_filepath": "t",
}


@pytest.mark.parametrize("original", [CUT, row(**FIELDS)], ids=["cut", "nemo"])
@given(st.data())
def test_damaged_values_give_located_errors(original, data):
    write_audio("a.wav")
    damaged = json.loads(json.dumps(original))
    node, key = data.draw(st.sampled_from(list(places(damaged))))
    if data.draw(st.integers(0, 5)):
        node[key] = data.draw(JUNK)
    else:
        del node[key]
    survives(write_rows("m.json", [damaged, original]))


def test_an_input_cfg_whose_entries_have_anchors_is_recognized():
    write_rows("m.json", [row()])
    write_rows("blend.yaml", ["- &first", "  type: nemo", "  manifest_filepath: m.json"])
    assert asrdata.padding("blend.yaml").rows.utterances == 1


def test_an_input_cfg_may_be_written_as_one_line_of_json():
    entries = [
        {"type": "nemo", "manifest_filepath": write_rows(f"{n}.json", [row()])} for n in "ab"
    ]
    write_rows("blend.yaml", [entries])
    assert asrdata.describe("blend.yaml").rows.utterances == 2
