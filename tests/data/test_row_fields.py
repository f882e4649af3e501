"""The table knows the fields of a row that NeMo's loaders act on."""

import math
from pathlib import Path

import numpy as np
import pytest

from asrdata.api.inputs import open_inputs
from asrdata.data.table import opening, quirks, read_table
from tests.helpers import row, write_audio, write_rows

TWO_MORE = {
    "de": {"text": "eins", "lang": "de", "validation_status": "fail"},
    "fr": {"text": "un", "lang": "fr"},
}


def read(*sources, **reading):
    return read_table(open_inputs(list(sources), None, reading).corpus)


def make_cut(custom=None, spoken=None, kind="MonoCut"):
    supervision = {"id": "s", "start": 0, "duration": 1, "text": "a", "custom": spoken}
    return {"id": "c", "duration": 1, "supervisions": [supervision], "custom": custom, "type": kind}


@pytest.mark.parametrize("is_cached", [False, True])
def test_alt_texts_statuses_and_scores_keep_to_their_rows_across_files(is_cached, monkeypatch):
    write_rows("plain.json", [row()] * 2)
    first = [row(_skipme=1, alt_text=TWO_MORE), row(alt_text=TWO_MORE, validation_status="pass")]
    write_rows("rows.json", [*first, row(validation_status=None, cer=0.9)])
    cut = make_cut({"alt_text": {"x": TWO_MORE["fr"]}}, {"cer": 0.25})
    write_rows("cuts.jsonl", [cut, make_cut({"validation_status": "fail"}, kind="MultiCut")])
    sources = "plain.json", "rows.json", "cuts.jsonl", "plain.json"
    if is_cached:
        monkeypatch.setattr(opening, "MIN_CACHED_BYTES", 0)
        read(*sources)
        monkeypatch.delattr(opening.Scanner, "scan_corpus")
    table = read(*sources)

    assert table.dataset_lines == (len(table) + 1,)
    assert table.alt_texts.rows.tolist() == [2, 2, 4]
    assert table.alt_texts.tokens.tolist() == [4, 2, 2]
    assert table.alt_texts.statuses.differ_from("pass").tolist() == [True, False, False]
    assert np.flatnonzero(table.statuses.differ_from("pass")).tolist() == [3]
    assert np.flatnonzero(table.statuses.differ_from("fail")).tolist() == [2, 3]
    np.testing.assert_equal(table.cer, [*[math.nan] * 4, 0.25, *[math.nan] * 3])
    assert np.isnan(table.speaker_similarity).all()


NO_TEXT = {"audio_filepath": "a.wav", "duration": 1.0}
QUIRKY_ROWS = [
    (row(speaker="x", cer=0.5, alt_text=None, _skipme=""), None, None),
    (row(offset=1, sampling_rate=8000), quirks.OFFSET_QUIRK, None),
    (row(alt_text=["a"]), quirks.BAD_ALT_TEXT_QUIRK, None),
    (row(alt_text={"de": {"text": "eins"}}), quirks.BAD_ALT_TEXT_QUIRK, None),
    (row(_skipme="false"), quirks.FALSE_SKIPME_QUIRK, None),
    (row(_skipme="too noisy"), None, quirks.SKIPME_QUIRK),
    (row(input_ids=[1, 2]), quirks.INPUT_IDS_QUIRK, None),
    (row(token_labels=[1, 2]), None, quirks.TOKEN_LABELS_QUIRK),
    ({**NO_TEXT, "normalized_text": "a"}, quirks.TEXT_ALIAS_QUIRK, None),
    ({**NO_TEXT, "answer": "a"}, quirks.TEXT_ALIAS_QUIRK, quirks.ANSWER_QUIRK),
    ({**row(), "duration": None}, None, quirks.NO_DURATION_QUIRK),
    (make_cut({"_skipme": True}), quirks.SKIPPED_CUT_QUIRK, None),
    (make_cut(spoken={"cer": "low"}), quirks.BAD_SCORE_QUIRK, None),
]


@pytest.mark.parametrize(("fields", "of_lhotse", "of_classic"), QUIRKY_ROWS)
def test_a_field_that_is_not_followed_is_named_for_its_loader(fields, of_lhotse, of_classic):
    write_audio("a.wav", 1.0)
    table = read(write_rows("m.json", [row(), fields]))
    assert table.nemo_quirks == {of_lhotse} - {None}
    assert table.classic_quirks == {of_classic} - {None}


def test_tags_that_replace_the_text_and_rows_that_share_a_member_are_named():
    write_rows("m.json", [row(), row("a-sub1.wav")])
    Path("tags.yaml").write_text("- {type: nemo, manifest_filepath: m.json, tags: {text: abc}}")
    assert read("tags.yaml").nemo_quirks == {quirks.TAG_QUIRK}
    assert not read("m.json").nemo_quirks
    assert read("m.json", tarred="m.json").classic_quirks == {quirks.SHARED_MEMBER_QUIRK}
