import base64
import csv
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
import soundfile
import soxr

import asrdata
from tests.helpers import noise, row, write_audio, write_rows

HOSTILE = "<script>alert(1)</script>[red]\x1b[2J"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_opens_with_the_verdict(demo):
    page = Page(demo.report.output)
    assert len(page.sources) == 7
    assert all(source.startswith("data:image/svg+xml") for source in page.sources)
    order = [
        demo.report.verdict,
        "Data problems",
        "Durations and bin edges",
        "Duration against tokens",
    ]
    order += ["Padding per bucket", "Cost per step", "Normalization statistics"]
    positions = [page.text.index(title) for title in order]
    assert positions == sorted(positions)


@pytest.mark.parametrize("rows", [[row(text="")], [row(duration=0.05), row("b.wav", 9e4)]])
def test_the_pictures_of_degenerate_data_are_sound(rows):
    write_rows("m.json", rows)
    asrdata.report("m.json", output="r.html", audio="none")
    pictures = [base64.b64decode(source.partition(",")[2]) for source in Page("r.html").sources]
    assert len(pictures) == 6
    for picture in pictures:
        assert ElementTree.fromstring(picture).tag.endswith("svg")
        assert b"nan" not in picture


def test_users_text_stays_text_in_the_page():
    write_rows("m.json", [row(f"{HOSTILE}.wav", 9.0, f"你好 привет {HOSTILE}"), row()])
    result = asrdata.report("m.json", output="r.html")
    page = Page("r.html")
    assert result.verdict == "Fix the data before training: 2 errors."
    assert "script" not in page.tags
    assert "你好 привет <script>alert(1)</script>[red]\\x1b[2J" in page.text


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
    assert Page("r.html").text.count(warning) == 1


def test_a_warning_of_several_parts_appears_once():
    write_audio("a.wav", rate=8000)
    write_rows("m.json", [row("a.wav"), row("long.wav", 99.0)])
    result = asrdata.report("m.json", output="r.html", stats=True, max_duration=20)
    parts = result.padding, result.pessimistic, result.stats
    (shared,) = set.intersection(*(set(part.warnings) for part in parts))
    assert shared.startswith("max_duration left out 1 row")
    assert "Resampled 1 row to 16000 Hz." in result.warnings
    page = Page("r.html").text
    for warning in {warning for part in parts for warning in part.warnings}:
        assert result.warnings.count(warning) == 1
        assert result.changes.count(warning) == 1
        assert page.count(warning) == 1


def test_the_checks_own_warning_reaches_the_terminal(cli):
    write_rows("m.json", [row("gone.wav")])
    ran = cli("report", "m.json", "-o", "r.html", "--json")
    assert ran.json["check"]["warnings"] == ["Every row is bad"]
    assert "Every row is bad" in ran.json["changes"]
    assert ran.err.count("warning: Every row is bad") == 1
