import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import asrdata
from asrdata import FeaturizerConfig
from asrdata.diagnostics.check.alignment import ENCODERS, count_frames_needed
from tests.helpers import read_rows, row, snapshot, write_audio, write_rows


def kinds(result):
    found = {}
    for problem in result.problems:
        found.setdefault(problem.line, set()).add(problem.kind)
    return found


@pytest.fixture
def messy():
    """Rows, each with the kinds that it should get."""
    for number in range(12):
        write_audio(f"{number}.wav", seed=number)
    write_audio("stereo.wav", channels=2)
    write_audio("click.wav", 0.015)
    write_audio("cut.flac", 4.0)
    os.truncate("cut.flac", 40_000)
    soundfile.write("quiet.wav", np.zeros(16_000), 16_000)
    soundfile.write("nan.wav", np.full(16_000, np.nan), 16_000, "FLOAT")
    Path("empty.wav").touch()
    Path("page.wav").write_text("<html>404</html>")
    shutil.copy("0.wav", "copy.wav")
    cases = [
        (row("0.wav"), set()),
        ("{broken", {"bad_json"}),
        (row("1.wav", [1]), {"bad_value"}),
        ({"text": "x"}, {"missing_field"}),
        (row("gone.wav"), {"missing_audio"}),
        (row("s3://bucket/a.wav"), {"remote_audio"}),
        (row("empty.wav"), {"empty_audio"}),
        (row("page.wav"), {"undecodable_audio"}),
        (row("cut.flac", 4.0), {"truncated_audio"}),
        (row("nan.wav"), {"non_finite_audio"}),
        (row("1.wav", 1.3), {"duration_mismatch"}),
        (row("2.wav", 0.6), {"span_shorter"}),
        (row("3.wav", offset=5), {"span_outside_audio"}),
        (row("4.wav", sampling_rate=8000), {"rate_mismatch"}),
        (row("5.wav", 0.5, offset=0.5, sampling_rate=16_000), {"nemo_misreads"}),
        (row("6.wav", "1.0"), {"nemo_fails"}),
        (row("7.wav", _skipme="false"), {"nemo_drops"}),
        (row("7.wav", _skipme=1, id="skipped"), {"skipme"}),
        (row("stereo.wav"), {"multi_channel"}),
        (row("click.wav", 0.015), {"too_short"}),
        (row("quiet.wav"), {"silence"}),
        (row("0.wav"), {"duplicate_audio", "duplicate_id"}),
        (row("copy.wav"), {"duplicate_audio"}),
        (row("8.wav", text=" "), {"empty_text"}),
        (row("9.wav", text="some wörds"), {"unknown_characters"}),
        (row("10.wav", text="some words " * 9), {"token_rate"}),
        (row("11.wav", 99), {"max_duration"}),
    ]
    write_rows("m.json", [case for case, _ in cases])
    return {line: expected for line, (_, expected) in enumerate(cases, 1) if expected}


OPTIONS = {"audio": "decode", "labels": "some words", "max_duration": 20}


def test_one_run_finds_every_problem(messy):
    result = asrdata.check("m.json", **OPTIONS)
    assert kinds(result) == messy
    assert (result.rows, result.errors, result.usable, result.passed) == (27, 11, 14, False)
    group = next(group for group in result.groups if group.kind == "truncated_audio")
    assert (group.rows, group.hours) == (1, 4 / 3600)
    assert len(result.to_frame()) == len(result.problems)


def test_headers_and_no_audio_find_their_share(messy):
    def found(audio):
        return set().union(*kinds(asrdata.check("m.json", **{**OPTIONS, "audio": audio})).values())

    assert set().union(*messy.values()) - found("headers") == {"silence", "non_finite_audio"}
    assert not {kind for kind in found("none") if "audio" in kind} - {"duplicate_audio"}


def test_fix_accounts_for_every_row_and_changes_no_input(messy):
    before = snapshot(".")
    asrdata.check("m.json", fix="out/fixed.json", **OPTIONS)
    assert before.items() <= snapshot(".").items()
    fixed, rejected = read_rows("out/fixed.json"), read_rows("out/fixed.rejected.jsonl")
    assert (len(fixed), len(rejected)) == (14, 13)
    assert (rejected[0]["line"], rejected[0]["row"], rejected[0]["reasons"][0]["kind"]) == (
        2,
        "{broken",
        "bad_json",
    )
    again = asrdata.check("out/fixed.json")
    assert again.passed
    left_to_the_user = {
        "multi_channel",
        "duplicate_audio",
        "duplicate_id",
        "empty_text",
        "token_rate",
    }
    assert {problem.kind for problem in again.problems} == left_to_the_user


def test_ways_of_saving_that_nemo_fails_on():
    write_audio("a.wav")
    Path("m.json").write_text("\ufeff" + write_rows(Path("m.json"), [row(), ""]).read_text())
    result = asrdata.check("m.json")
    assert result.passed
    assert [(p.kind, p.line) for p in result.problems] == [("nemo_fails", None)] * 2


def test_overlap_with_a_held_out_set():
    sentence = "a sentence that is long enough to be its own"
    for seed, name in enumerate(["long", "held", "other", "moved", "again", "yes"]):
        write_audio(f"{name}.wav", 4.0, seed=seed)
    shutil.copy("held.wav", "renamed.wav")
    held = [
        row("long.wav", 1, "p", offset=1),
        row("held.wav", 4, "yes"),
        row("/gone/x.wav", 4, sentence),
    ]
    write_rows("test.json", held)
    write_rows(
        "m.json",
        [
            row("long.wav", 1, "q", offset=0),
            row("long.wav", 1, "r", offset=1.5),
            row("renamed.wav", 4, "s"),
            row("moved.wav", 4, sentence.upper() + "!"),
            row("again.wav", 3, sentence, offset=0),
            row("yes.wav", 4, "yes"),
        ],
    )
    problems = asrdata.check("m.json", against="test.json", audio="decode").problems
    found = [(p.line, p.kind[9:]) for p in problems if p.kind.startswith("held_out")]
    assert found == [(2, "overlap"), (3, "overlap"), (4, "overlap"), (5, "text")]


def test_42_frames_cannot_hold_12_tokens_in_zipformer():
    write_rows("m.json", [row("a.wav", 0.42, "abcdefghijkl"), row("b.wav", 0.42, "abcdefghh")])
    options = {"audio": "none", "subsampling": "zipformer"}
    assert list(kinds(asrdata.check("m.json", **options))) == [1, 2]
    (problem,) = asrdata.check("m.json", loss="pruned-rnnt", **options).problems
    assert (problem.line, problem.kind) == (1, "unalignable")
    assert problem.message.endswith("leaves 9")


@pytest.mark.parametrize(
    ("encoder", "layers", "unit"),
    [
        ("quartznet", [(33, 2, 16)], 160),
        ("conformer", [(3, 2, 1)] * 2, 160),
        ("fastconformer", [(3, 2, 1)] * 3, 160),
        ("conv2d", [(3, 2, 0)] * 2, 160),
        ("wav2vec2", [(10, 5, 0), *[(3, 2, 0)] * 4, *[(2, 2, 0)] * 2], 1),
    ],
)
def test_length_formulas_equal_real_convolutions(encoder, layers, unit):
    model = torch.nn.Sequential(*(torch.nn.Conv1d(1, 1, *layer) for layer in layers))
    for frames in range(20, 60):
        expected = model(torch.zeros(1, frames * 160 // unit)).shape[1]
        assert ENCODERS[encoder](frames / 100, FeaturizerConfig()) == expected


def test_frames_needed_is_where_ctc_loss_becomes_finite():
    tokens = [1, 1, 2, 2, 2, 1]
    needed = count_frames_needed(tokens, "ctc")
    losses = [
        torch.nn.functional.ctc_loss(torch.zeros(t, 1, 3), torch.tensor([tokens]), [t], [6])
        for t in (needed - 1, needed)
    ]
    assert [loss.isfinite().item() for loss in losses] == [False, True]


def test_real_data_raises_few_false_alarms(shared, librispeech):
    assert asrdata.check(librispeech / "train-clean-100.json", audio="decode").problems == ()
    result = asrdata.check(
        sorted((shared / "data/lengths").glob("librispeech_*.jsonl")), audio="none"
    )
    assert result.usable == 12_645
    assert len(result.problems) < 10
