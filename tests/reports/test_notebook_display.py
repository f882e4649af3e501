"""Every result shows in a notebook as a table, and has a plot."""

import importlib
import pickle
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from IPython.core.formatters import DisplayFormatter

import asrdata
from asrdata.api.icefall import IcefallResult
from asrdata.corpora.steps import StepRecord
from asrdata.reports.bar_charts import MOST_BARS
from asrdata.reports.charts import RED
from asrdata.reports.notebook import DISPLAYS
from asrdata.reports.notebook.markup import MOST_ROWS, MOST_WARNINGS
from asrdata.results import Result
from tests.helpers import ROOT, durations, python, row, write_audio, write_lengths, write_rows

SVG = "{http://www.w3.org/2000/svg}"
OUR_TAGS = {"div", "p", "br", "b", "small", "span", "ul", "li", "pre", "details", "summary"}
OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
MARKUP = r"<img src=x> & $a$ \(b\) [bold]"


class Shown(HTMLParser):
    """What a browser would find in a result's HTML."""

    def __init__(self, result):
        super().__init__()
        self.tags, self.texts, self.tables, self._open = set(), [], [], []
        self.feed(result._repr_html_())
        assert self._open == []
        self.text = "".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag != "br":
            self._open.append(tag)
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("th", "td"):
            self.tables[-1][-1].append("")

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.texts.append(data)
        if {"th", "td"} & set(self._open):
            self.tables[-1][-1][-1] += data


class Drawn:
    """The texts, bars and threshold of a result's picture."""

    def __init__(self, result):
        root = ElementTree.fromstring(result.plot().svg)
        self.texts = [text.text for text in root.iter(f"{SVG}text")]
        bars = root.findall(f"{SVG}rect[@class='bar']")
        self.lengths = [float(bar.get("width")) for bar in bars]
        self.colors = [bar.get("fill") for bar in bars]
        for line in root.findall(f"{SVG}path[@class='threshold']"):
            left = float(root.find(f"{SVG}rect[@x]").get("x"))
            self.threshold = float(line.get("d").split()[0][1:]) - left


def list_result_classes(base=Result):
    return [
        kind for child in base.__subclasses__() for kind in (child, *list_result_classes(child))
    ]


def test_every_kind_of_result_has_a_display():
    for path in (ROOT / "asrdata").rglob("*.py"):
        if re.search(r"^class \w+\(.*Result\b.*\):", path.read_text("utf-8"), re.MULTILINE):
            importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    ours = [kind for kind in list_result_classes() if kind.__module__.startswith("asrdata.")]
    assert sorted(kind.__name__ for kind in ours) == sorted(DISPLAYS)


@pytest.fixture(scope="module")
def results(demo, tmp_path_factory):
    """One result of each kind, by the name of its class."""
    folder = tmp_path_factory.mktemp("results")
    write_audio(folder / "a.wav")
    manifest = folder / "one.json"
    write_rows(manifest, [row(folder / "a.wav")])
    steps = (StepRecord(("data/a.gz",), 9, (), True), StepRecord(("data/b.gz",), 3, (), False))
    results = [
        *(demo, demo.prepare, demo.convert, demo.pessimistic, demo.tune, demo.oom, demo.stats),
        *(demo.report, demo.report.check, demo.report.padding),
        asrdata.cache(),
        asrdata.describe(manifest),
        asrdata.compare(manifest, a="nemo", b="nemo-2.4"),
        asrdata.features(manifest, output=folder / "features"),
        IcefallResult("data", steps, ()),
    ]
    return {type(result).__name__: result for result in results}


@pytest.mark.parametrize("name", DISPLAYS)
def test_a_result_shows_its_summary_and_a_table_and_has_a_plot(demo, results, name):
    result = results[name]
    shown = Shown(result)
    assert shown.text.lstrip().startswith(str(result))
    assert max(map(len, shown.tables)) >= 2
    assert shown.tags <= OUR_TAGS
    if not DISPLAYS[name].view_has_warnings:
        assert all(warning.splitlines()[0] in shown.text for warning in result.warnings)
    assert len(Drawn(result).texts) >= 3
    assert not re.search(r"\b(nan|inf)\b", result.plot().svg)

    formatter = DisplayFormatter()
    assert formatter.format(result)[0].keys() == {"text/plain", "text/html"}
    assert formatter.format(result.plot())[0].keys() == {"text/plain", "image/svg+xml"}


def test_a_notebook_has_the_words_of_the_terminal(cli):
    write_lengths("m.json", durations(500))
    printed = cli("tune", "m.json", "--batch-duration", "60", "--num-buckets", "4").out
    shown = Shown(asrdata.tune("m.json", sampler={"batch_duration": 60, "num_buckets": 4}))
    cells = [cell for table in shown.tables[1:] for line in table for cell in line]
    assert len(cells) > 50
    assert [cell for cell in cells if cell not in printed] == []
    assert "pre" in shown.tags


def test_users_text_is_neither_html_nor_tex():
    write_rows("m.json", [row(id=f"{MARKUP}\x1b", speaker=f"{MARKUP}\x1b")])
    result = asrdata.padding("m.json", by="speaker")
    result = replace(result, warnings=(asrdata.Notice("made_up", MARKUP),))
    shown = Shown(result)
    assert shown.tags <= OUR_TAGS
    assert shown.tables[-1][1][0] == MARKUP + r"\x1b"
    assert shown.text.count(MARKUP) == 2
    # MathJax looks for a formula within one run of text.
    assert {text for text in shown.texts if re.search(r"[$\\]", text)} == {"$", "\\"}


def test_users_text_stays_text_in_a_picture():
    write_lengths("m.json", durations(50))
    result = asrdata.pessimistic("m.json", criteria={f"{MARKUP}\x00": lambda batch: -batch.size})
    assert MARKUP + r"\x00" in Drawn(result).texts


def test_long_tables_and_lists_are_cut_and_say_so():
    write_rows("m.json", [row(f"{number}.wav", speaker=f"s{number}") for number in range(70)])
    warnings = tuple(asrdata.Notice("made_up", f"Number {number}.") for number in range(25))
    result = replace(asrdata.padding("m.json", by="speaker"), warnings=warnings)
    shown = Shown(result)
    assert len(shown.tables[-1]) == 2 + MOST_ROWS  # with the headings and the dots
    assert shown.tables[-1][-1][0] == result.exposure[-1].name
    assert f"leaves out {70 - MOST_ROWS} rows" in shown.text
    assert shown.text.count("Number") == MOST_WARNINGS
    assert f"{25 - MOST_WARNINGS} more" in shown.text

    steps = tuple(StepRecord((f"{number}.gz",), 1, (), False) for number in range(MOST_BARS + 5))
    drawn = Drawn(IcefallResult("data", steps, ()))
    assert len(drawn.lengths) == MOST_BARS
    assert "and 5 more, which are not drawn" in drawn.texts


def test_problems_are_drawn_by_their_number():
    write_rows("m.json", [row(), "{", "{", "{", "{", row("b.wav", duration=-1)])
    result = asrdata.check("m.json", audio="none")
    drawn = Drawn(result)
    assert sorted(drawn.lengths) == pytest.approx([max(drawn.lengths) / 4, max(drawn.lengths)])
    assert drawn.colors == [RED, RED]
    assert {"4 errors", "1 error"} < set(drawn.texts)
    assert Shown(result).text.count(str(result)) == 1


def test_durations_are_drawn_without_an_outlier_but_name_it():
    write_lengths("m.json", [*durations(500), 900.0])
    texts = Drawn(asrdata.describe("m.json")).texts
    assert "1 row beyond, up to 900.0 s →" in texts
    assert "800" not in texts


def test_a_report_without_batches_shows_its_problems_and_its_verdict_once():
    write_rows("m.json", [row(duration=-1), "{"])
    result = asrdata.report("m.json", output="report.html", audio="none")
    shown = Shown(result)
    assert result.padding is None
    assert ["bad_json", "error", "1", "0.00"] in shown.tables[0]
    assert shown.text.count(result.verdict) == 1
    assert [shown.text.count(cause.title) for cause in result.causes] == [1] * len(result.causes)
    assert result.plot() == result.check.plot()


def test_the_worst_batches_are_drawn_against_the_median():
    write_lengths("m.json", [*[2.0] * 99, 20.0])
    result = asrdata.pessimistic("m.json", sampler={"batch_size": 4})
    drawn = Drawn(result)
    ratios = dict(zip(result.batches, drawn.lengths, strict=True))
    assert ratios["padded_attention"] / ratios["padded_duration"] == pytest.approx(10)
    assert ratios["padded_duration"] / drawn.threshold == pytest.approx(10, rel=0.05)


def test_only_a_batch_that_fits_is_drawn_within_the_limit(demo):
    fitting = next(iter(demo.oom.batches.values()))
    limit = demo.oom.device.available_bytes
    batches = {
        "half": replace(fitting, step=0, peak_bytes=limit // 2),
        "twice": replace(fitting, step=1, fits=False, verdict="over_limit", peak_bytes=2 * limit),
        "ended": replace(fitting, step=2, fits=False, verdict="out_of_memory", peak_bytes=None),
    }
    drawn = Drawn(replace(demo.oom, batches=batches))
    half, twice, ended = (length / drawn.threshold for length in drawn.lengths)
    assert (half, twice) == pytest.approx((0.5, 2), rel=0.01)
    assert ended > twice
    assert [color == RED for color in drawn.colors] == [False, True, True]
    assert "out of memory, peak unknown" in drawn.texts


def test_a_search_is_drawn_as_the_size_of_each_bucket():
    write_lengths("m.json", durations(40))
    result = asrdata.oom(
        "m.json",
        step=lambda device: lambda batch: batch.features.mean(),
        sampler={"batch_duration": 40, "num_buckets": 2},
        search=True,
        dry_run=True,
        device="cpu",
        memory_limit="20MiB",
    )
    short, long = (bucket.batch_size for bucket in result.search.buckets)
    drawn = Drawn(result)
    assert drawn.lengths[0] / drawn.lengths[1] == pytest.approx(short / long, rel=0.01)
    assert drawn.texts[0] == "The largest batch that is estimated to fit in each bucket"
    assert "pre" in Shown(result).tags


@pytest.mark.parametrize(
    ("changes", "red_bars"),
    [
        ({"mean_error": 0.0, "max_error": 0.0, "tolerance": {"mean": 0, "max": 0}}, 0),
        ({"mean_error": 0.0, "max_error": 0.1, "tolerance": {"mean": 0, "max": 0}}, 1),
        ({"mean_error": float("nan"), "max_error": 5.0}, 2),
        ({"mean_error": 0.0, "max_error": 0.0, "frame_differences": {1: 3}}, 1),
        ({"mean_error": None, "max_error": None}, 1),
    ],
)
def test_each_way_in_which_features_differ_is_drawn_in_red(demo, results, changes, red_bars):
    result = replace(results["CompareResult"], **{"frame_differences": {0: 1}, **changes})
    assert Drawn(result).colors == [RED] * red_bars
    assert result.passed == (red_bars == 0)


def test_a_picture_needs_only_the_result_and_is_saved_as_svg():
    write_lengths("m.json", durations(200))
    result = asrdata.padding("m.json", sampler={"batch_duration": 60, "num_buckets": 3})
    Path("m.json").unlink()
    picture = pickle.loads(pickle.dumps(result)).plot()
    picture.save("plots/padding.svg")
    picture.save(Path("plots/padding.svg"))
    assert Path("plots/padding.svg").read_text("utf-8") == result.plot().svg
    with pytest.raises(asrdata.UsageError, match=r"end its name in \.svg"):
        picture.save("plots/padding.png")
    assert [path.name for path in Path("plots").iterdir()] == ["padding.svg"]


def test_showing_a_result_imports_nothing_heavy():
    write_lengths("m.json", durations(20))
    code = (
        "import sys, asrdata; result = asrdata.padding('m.json'); "
        "print('asrdata.reports.notebook' in sys.modules); result._repr_html_(); result.plot(); "
        "print(sorted({'torch', 'lhotse', 'pandas', 'IPython'} & set(sys.modules)))"
    )
    assert python("-c", code).stdout.split() == ["False", "[]"]
