"""Scripts select problems by kind, so each kind of the release keeps its name and severity."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import soundfile

import asrdata
from tests.helpers import row, wav_bytes, write_audio, write_rows, write_tables, write_tar

SENTENCE = "some words and some more words"


def find_severities(source, **arguments):
    problems = asrdata.check(source, **arguments).to_dict()["problems"]
    return {(problem["kind"], problem["severity"]) for problem in problems}


def find_left_out(result):
    return result.to_dict()["left_out"].keys()


def test_the_kinds_of_a_manifests_rows():
    for number in range(20):
        write_audio(f"{number}.wav", seed=number)
    write_audio("stereo.wav", channels=2)
    write_audio("click.wav", 0.015)
    write_audio("cut.flac", 4.0)
    os.truncate("cut.flac", 40_000)
    soundfile.write("quiet.wav", np.zeros(16_000), 16_000)
    soundfile.write("nan.wav", np.full(16_000, np.nan), 16_000, "FLOAT")
    Path("empty.wav").touch()
    Path("page.wav").write_text("<html>404</html>")
    errors = {
        "bad_json": "{broken",
        "bad_encoding": '{"audio_filepath": "0.wav", "text": "\\ud800"}',
        "too_deep": row("0.wav", nested=json.loads("[" * 200 + "]" * 200)),
        "missing_field": {"text": "x"},
        "bad_value": row("0.wav", [1]),
        "missing_text": {"audio_filepath": "0.wav", "duration": 1, "text_filepath": "gone.txt"},
        "missing_audio": row("gone.wav"),
        "remote_audio": row("no-such-scheme://bucket/a.wav"),
        "command_source": row("pipe:cat 0.wav"),
        "empty_audio": row("empty.wav"),
        "truncated_audio": row("cut.flac", 4.0),
        "undecodable_audio": row("page.wav"),
        "non_finite_audio": row("nan.wav"),
        "span_outside_audio": row("1.wav", offset=5),
        "too_short": row("click.wav", 0.015),
        "unalignable": row("2.wav", text="some words " * 12),
        "held_out_overlap": row("3.wav"),
    }
    warnings = {
        "min_duration": row("4.wav", 0.001),
        "max_duration": row("5.wav", 99),
        "skipme": row("6.wav", _skipme=1),
        "duration_mismatch": row("7.wav", 1.3),
        "span_shorter": row("8.wav", 0.6),
        "rate_mismatch": row("9.wav", sampling_rate=8000),
        "multi_channel": row("stereo.wav"),
        "silence": row("quiet.wav"),
        "duplicate_audio": row("7.wav", id="again"),
        "duplicate_id": row("10.wav", id="again"),
        "held_out_text": row("11.wav", text=SENTENCE),
        "empty_text": row("12.wav", text=" "),
        "unknown_characters": row("13.wav", text="some wörds"),
        "token_rate": row("14.wav", text="some words " * 8),
        "nemo_fails": row("15.wav", "1.0"),
        "nemo_drops": row("16.wav", _skipme="false"),
        "nemo_misreads": row("17.wav", 0.5, offset=0.5, sampling_rate=16_000),
    }
    write_rows("m.json", [row("18.wav"), *errors.values(), *warnings.values()])
    write_audio("held.wav", 3.0, seed=99)
    write_rows("held.json", [row("3.wav", text="x"), row("held.wav", 3.0, SENTENCE)])
    found = find_severities(
        "m.json",
        audio="decode",
        against="held.json",
        labels=SENTENCE,
        subsampling=1,
        min_duration=0.01,
        max_duration=20,
    )
    assert found >= {(kind, "error") for kind in errors}
    assert found >= {(kind, "warning") for kind in warnings}


def test_the_kinds_of_a_broken_file():
    content = write_rows(Path("m.json"), [row(f"{n}.wav") for n in range(500)]).read_bytes()
    Path("cut.json.gz").write_bytes(gzip.compress(content)[:-20])
    assert ("unreadable_file", "error") in find_severities("cut.json.gz", audio="none")
    write_rows("long.json", [row(), row(text="x" * 2**24)])
    assert ("line_too_long", "error") in find_severities("long.json", audio="none")


def test_the_kinds_of_a_tarred_set():
    write_tar("audio_0.tar", {"a.wav": wav_bytes(), "unlisted.wav": wav_bytes()})
    write_rows("m.json", [row("a.wav", shard_id=0), row("gone.wav", shard_id=0)])
    found = find_severities("m.json", tarred="audio_0.tar")
    assert found >= {("missing_member", "error"), ("unlisted_member", "warning")}


def test_the_kinds_of_a_kaldi_directory():
    write_audio("a.wav", 3.0)
    write_tables(
        "dir",
        wav=["a a.wav", "unused a.wav"],
        segments=["u1 a 0 1", "u1 a 0 1", "u2 a 1 2"],
        text=["u1 one", "u2 two", "u3 three"],
    )
    found = find_severities("dir")
    assert found >= {("duplicate_key", "error"), ("tables_disagree", "error")}
    assert ("unused_recording", "warning") in found
    write_tables("stored", feats=["u1 gone.ark:3"], text=["u1 one"])
    assert ("bad_features", "error") in find_severities("stored")


def test_the_kinds_that_concern_channels():
    write_audio("a.wav")
    write_audio("stereo.wav", channels=2)
    write_rows("m.json", [row("a.wav"), row("stereo.wav")])
    assert ("channel_mismatch", "error") in find_severities("m.json", channel=1)
    write_tables(
        "dir",
        wav=["a a.wav", "s stereo.wav"],
        segments=["u1 a 0 1", "u2 s 0 1 1"],
        text=["u1 a", "u2 b"],
    )
    converted = asrdata.convert("dir", output="out.json", to="nemo", skip_bad=True)
    assert "not_convertible" in find_left_out(converted)


def test_the_kinds_that_leave_rows_out():
    write_audio("a.wav")
    write_rows("m.json", [row(text="x" * tokens) for tokens in (1, 10, 100)])
    assert "sample" in find_left_out(asrdata.stats("m.json", sample=2))
    train_ds = {"use_lhotse": True, "batch_size": 2, "min_tps": 5, "max_tps": 50}
    result = asrdata.padding("m.json", config={"train_ds": train_ds}, tokenizer="chars")
    assert find_left_out(result) >= {"min_tps", "max_tps"}
