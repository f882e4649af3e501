"""The index of a held-out set names the row that comparing with every row would name."""

import random

import pytest

import asrdata
from asrdata.config.reading import ReadOptions
from asrdata.data.utterance import Source, Utterance
from asrdata.diagnostics.check.overlap import HeldOut
from asrdata.diagnostics.check.signatures import Signature
from tests.helpers import write_rows

SOURCE = Source("test.json", ReadOptions())
SENTENCE = "a sentence that is long enough to be its own"


def make_row(line, offset=None, seconds=1.0, text=None, name="", audio=(), derived_from=()):
    utterance = Utterance(name, audio, offset, seconds, text, {}, SOURCE, line)
    return Signature(utterance, audio, derived_from=derived_from)


def compare_with_every_row(held_out, rows, is_repeat):
    """Returns how many of the rows repeat one."""
    index, repeats = HeldOut(held_out), 0
    for row in rows:
        expected = [other.place for other in held_out if is_repeat(row, other)][:1]
        found = [text.split()[-1] for kind, text in index.check(row) if kind == "held_out_overlap"]
        assert found == expected
        repeats += len(expected)
    return repeats


def test_spans_of_a_shared_recording():
    chooser = random.Random(0)

    def make_span(line):
        seconds = chooser.choice([0.01, 0.05, 0.06, 0.5, 1.0, 2.0, 3.3, 16.0])
        return make_row(line, chooser.randrange(30_000) / 20, seconds, audio=("/a.wav",))

    def is_repeat(row, other):
        overlap = min(row.span[1], other.span[1]) - max(row.span[0], other.span[0])
        return overlap > 0.05 or row.span == other.span

    held_out = [make_span(line) for line in range(150)]
    held_out.append(make_row(150, 1450.0, 0.0, audio=("/a.wav",)))  # to the end of the file
    rows = [*map(make_span, range(400)), *held_out]
    assert 250 < compare_with_every_row(held_out, rows, is_repeat) < 450


def test_lengths_of_a_shared_text():
    chooser = random.Random(0)

    def make_saying(line):
        text, name = chooser.choice([SENTENCE, "yes"]), chooser.choice("abc")
        return make_row(line, None, 1 + chooser.randrange(1000) / 1000, text, name)

    def is_repeat(row, other):
        ours, theirs = row.utterance, other.utterance
        is_alike = ours.text == theirs.text and abs(ours.duration - theirs.duration) < 0.006
        return is_alike and (ours.text == SENTENCE or ours.id == theirs.id)

    held_out, rows = list(map(make_saying, range(200))), list(map(make_saying, range(400)))
    assert 100 < compare_with_every_row(held_out, rows, is_repeat) < 300


def test_texts_of_a_recording_behind_transformed_cuts():
    chooser = random.Random(0)

    def make_text(words):
        return " ".join(chooser.choices(["a", "an", "the", "then", "other", "another"], k=words))

    held_out = [
        make_row(line, text=make_text(chooser.randint(3, 5)), audio=("/a.wav",))
        for line in range(60)
    ]
    rows = [make_row(line, text=make_text(7), derived_from=("/a.wav",)) for line in range(300)]
    repeats = compare_with_every_row(
        held_out, rows, lambda row, other: other.utterance.text in row.utterance.text
    )
    assert 50 < repeats < 280


@pytest.mark.parametrize(
    ("text", "held_out", "kinds"),
    [
        ("वह दिल से काम करता है", "वह दाल से कम करती है", []),
        ("le café est déjà préparé ici", "Le cafe\u0301 est déjà préparé, ici", ["held_out_text"]),
    ],
)
def test_marks_are_part_of_a_sentence_however_they_are_composed(text, held_out, kinds):
    write_rows("m.json", [{"audio_filepath": "a.wav", "duration": 2.0, "text": text}])
    write_rows("dev.json", [{"audio_filepath": "b.wav", "duration": 3.0, "text": held_out}])
    problems = asrdata.check("m.json", against="dev.json", audio="none").problems
    assert [problem.kind for problem in problems] == kinds
