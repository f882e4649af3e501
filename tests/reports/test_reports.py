import csv
from html.parser import HTMLParser
from pathlib import Path

import asrdata
from tests.helpers import row, write_rows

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
