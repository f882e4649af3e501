import csv

import pytest
import soundfile
import soxr

import asrdata
from tests.helpers import noise, row, write_audio, write_rows
from tests.reports.pages import HOSTILE, get_text, read_page


def test_users_text_stays_text_in_the_terminal(cli):
    write_rows("m.json", [row(f"{HOSTILE}.wav", id=HOSTILE)])
    for command in ["check"], ["pessimistic"], ["convert", "-o", "x.jsonl"]:
        ran = cli(*command, "m.json")
        assert "[red]\\x1b[2J" in ran.out + ran.err
        assert "\x1b" not in ran.out + ran.err


def test_users_text_stays_text_in_a_spreadsheet():
    write_rows("=1+1.json", [row(text="")])
    asrdata.check("=1+1.json", audio="none", csv="problems.csv")
    with open("problems.csv", encoding="utf-8-sig") as file:
        (problem,) = csv.DictReader(file)
    assert (problem["kind"], problem["source"], problem["line"]) == (
        "empty_text",
        "'=1+1.json",
        "1",
    )


def test_the_warning_of_dead_bins_in_upsampled_audio_reaches_the_verdict():
    soundfile.write("a.wav", soxr.resample(noise(2.0, rate=8000), 8000, 16_000), 16_000)
    write_rows("m.json", [row("a.wav", 2.0)])
    with pytest.warns(asrdata.AsrDataWarning, match="nearly constant or empty"):
        result = asrdata.report("m.json", output="r.html", sampler={"batch_size": 1}, stats=True)
    (warning,) = result.stats.warnings
    assert result.verdict == "Ready to train, with 1 thing to look at."
    assert result.changes == (warning,)
    assert result.to_dict()["warnings"] == [warning]
    assert get_text(read_page()).count(warning.partition(". ")[0]) == 1


def test_a_warning_of_several_parts_appears_once():
    write_audio("a.wav", rate=8000)
    write_rows("m.json", [row("a.wav"), row("long.wav", 99.0)])
    result = asrdata.report("m.json", output="r.html", stats=True, max_duration=20)
    parts = result.padding, result.pessimistic, result.stats
    (shared,) = set.intersection(*(set(part.warnings) for part in parts))
    assert shared.startswith("max_duration left out 1 row")
    assert "Resampled 1 row to 16000 Hz." in result.warnings
    page = get_text(read_page())
    for warning in {warning for part in parts for warning in part.warnings}:
        assert result.warnings.count(warning) == 1
        assert sum(warning in change for change in result.changes) == 1
        assert page.count(warning.partition(". ")[0]) == 1


def test_the_checks_own_warning_reaches_the_terminal(cli):
    write_rows("m.json", [row("gone.wav")])
    ran = cli("report", "m.json", "-o", "r.html", "--json")
    assert ran.json["check"]["warnings"] == ["Every row is bad"]
    assert ran.json["causes"][0]["code"] == "missing_audio"
    assert ran.err.count("warning: Every row is bad") == 1
