"""What a table gathers for a description: its quick ways against the plain ones, and its limits."""

import random
from collections import Counter
from dataclasses import replace

import msgspec
import numpy as np
import pytest

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.data.table import contents, opening, read_table, scanning
from asrdata.data.table.text_counts import count_characters, count_words
from tests.diagnostics.test_describe import make_cut
from tests.helpers import row, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::asrdata.AsrDataWarning")


def read_contents(describes, **reading):
    corpus = open_inputs("m.json", None, reading).corpus
    return read_table(replace(corpus, describes=describes)).find_contents()


@pytest.mark.parametrize("letters", ["ab  ", "ab\0 \t\x1c", "aé𝄞 \u2003\n", "a" * 20 + "b ", "a中"])
def test_characters_and_words_are_counted_as_python_would(letters):
    chooser = random.Random(letters)
    for size in 0, 1, 2, 3, 50:
        texts = ["".join(chooser.choices(letters, k=chooser.randrange(60))) for _ in range(size)]
        joined = " ".join(texts)
        found = count_characters(texts, joined)
        characters = list(map(chr, found.codes))
        assert dict(zip(characters, found.counts, strict=True)) == Counter("".join(texts))
        firsts = [min(n for n, text in enumerate(texts) if one in text) for one in characters]
        assert found.first_texts.tolist() == firsts
        expected = list(Counter(joined.replace("中", " ").split()).items())
        for uses_kernel in False, True:
            words, counts = count_words(joined, found.codes, uses_kernel=uses_kernel)
            assert list(zip(words, counts, strict=True)) == expected


def test_the_kernel_makes_room_for_a_block_of_distinct_words():
    expected = [f"a-long-word-{n}" for n in range(40_000)]
    words, counts = count_words(" ".join(expected * 2), np.arange(32, 127), uses_kernel=True)
    assert words == expected
    assert set(counts.tolist()) == {2}


def make_odd_row(chooser, number):
    values = [None, "", "a", "b", 0, 1, 1.0, True, 2, "2", 8000, 8000.5, ["a"], {"b": 1}]
    keys = "speaker speaker_id lang language target_lang sample_rate sampling_rate channels other"
    fields = {key: chooser.choice(values) for key in chooser.sample(keys.split(), 4)}
    return row(f"{number}.wav", chooser.choice([1.0, 2.0, 8.0]), f"w{number % 9} é", **fields)


def make_odd_cut(chooser, number, supervision_counts=(0, 1, 1, 2)):
    def choose_fields(*keys):
        return {key: chooser.choice(["a", "b", "", None]) for key in keys if chooser.random() < 0.6}

    supervisions = [
        choose_fields("speaker", "language") for _ in range(chooser.choice(supervision_counts))
    ]
    cut = make_cut(
        f"c{number}",
        chooser.choice([1.0, 2.0, 8.0]),
        *supervisions,
        rate=chooser.choice([8000, 16_000]),
        channel=chooser.choice([0, [0, 1]]),
        custom=choose_fields("speaker", "speaker_id", "lang", "other") or None,
    )
    return cut if number % 5 else {**cut, "recording": None}


def make_odd_single_cut(chooser, number):
    return make_odd_cut(chooser, number, supervision_counts=[1])


def make_odd_segment(chooser, number):
    rate = chooser.choice([None, 0, 8000, 8000.5])
    return {
        **make_odd_row(chooser, number),
        "offset": 1,
        "sample_rate": rate,
        "sampling_rate": None,
    }


@pytest.mark.parametrize(
    "make_row", [make_odd_row, make_odd_segment, make_odd_cut, make_odd_single_cut]
)
def test_the_quick_path_the_careful_one_and_a_second_reading_agree(make_row, monkeypatch):
    chooser = random.Random(0)
    rows = [make_row(chooser, number) for number in range(300)]
    write_rows("m.json", rows)
    with monkeypatch.context() as patch:
        patch.delattr(scanning, "find_attributes")  # Only the careful path calls it.
        quick = read_contents("words", max_duration=5)
    assert len(quick.attributes["speakers"].names) > 2
    assert read_contents("nothing", max_duration=5) == msgspec.structs.replace(quick, words=None)
    monkeypatch.setattr(scanning, "decode_block", lambda *_, **__: None)
    assert read_contents("words", max_duration=5) == quick


def test_a_cut_with_malformed_custom_fields_is_described():
    write_rows("m.json", [make_cut("a", 1.0, {"speaker": "ann", "custom": "x"})])
    assert read_contents("words").attributes["speakers"].names == ["", "ann"]


@pytest.fixture
def large_manifest():
    """Three blocks, with a character that only the last row has."""
    rows = [row(f"{n}.wav", text=f"w{n % 700} " * 200, speaker=n % 30) for n in range(2500)]
    write_rows("m.json", [*rows, row(text="ø")])


def test_the_cache_keeps_the_description_and_serves_those_who_need_less(
    large_manifest, monkeypatch
):
    expected = asrdata.describe("m.json", cache=False)
    assert [(one.character, one.first.line) for one in expected.rare_characters] == [("ø", 2501)]
    monkeypatch.setattr(opening, "MIN_KERNEL_BYTES", 0)
    assert asrdata.describe("m.json") == expected
    monkeypatch.delattr(scanning.Scanner, "scan_corpus")
    assert asrdata.describe("m.json") == expected
    assert read_contents("characters").words is None
    assert len(read_table(open_inputs("m.json", None, {}).corpus)) == 2501


def test_a_cached_table_is_not_taken_for_one_with_more_or_other_rows(large_manifest):
    assert read_contents("characters").words is None
    assert asrdata.describe("m.json").vocabulary.size == 701
    assert asrdata.describe("m.json", max_tokens=1).vocabulary.size == 1


def test_the_result_says_when_a_limit_is_reached(large_manifest, monkeypatch):
    monkeypatch.setattr(contents, "MAX_WORDS", 100)
    monkeypatch.setattr(contents, "MAX_LABELS", 10)
    result = asrdata.describe("m.json", cache=False)
    assert [warning.code for warning in result.warnings] == ["too_many_names", "too_many_words"]
    listed = sum(group.rows for group in result.speakers.groups)
    assert (len(result.speakers.groups), result.speakers.unknown.rows) == (10, 1)
    assert listed + result.speakers.unlisted.rows == 2500
    assert result.vocabulary.size == 100
    assert result.vocabulary.running_words == 500_001
    assert result.vocabulary.unlisted == 500_001 - 400 * 200
