"""How often a command reads its manifest and its audio, and that sharing a pass changes nothing."""

import os
import sys
from collections import Counter

import pytest

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.data import clips
from asrdata.data.ledger import BadRowsError
from asrdata.data.table import read_table
from tests.helpers import row, write_audio, write_rows

FEATURIZER = {"window_stride": 0.1, "features": 2}
_open_counters = []


def count_open(event, arguments):
    if event == "open" and _open_counters and not isinstance(arguments[0], int):
        _open_counters[-1][os.path.basename(os.fsdecode(arguments[0]))] += 1


sys.addaudithook(count_open)  # A hook cannot be removed, so it is idle without a counter.


def count_manifest_opens(command, *arguments, **options):
    _open_counters.append(Counter())
    try:
        command(*arguments, **options)
    finally:
        opens = _open_counters.pop()
    return opens["m.json"]


@pytest.fixture(autouse=True)
def corpus():
    """Write rows for three tasks, among which are bad, filtered and resampled ones."""
    write_audio("a.wav", 30.0)
    write_audio("low_rate.wav", 2.0, 8000)
    write_audio("stereo.wav", channels=2)
    segments = [row("a.wav", 25.0, offset=n / 100) for n in range(26)]
    without_duration = {"audio_filepath": "low_rate.wav", "text": "some words"}
    others = [row("gone.wav"), "{", row("stereo.wav"), row("a.wav", 0.2), without_duration]
    write_rows("m.json", [*segments[:13], *others, *segments[13:]])


@pytest.fixture
def decodes(monkeypatch):
    """Count how often each span of each file is decoded."""
    counts, read_samples = Counter(), clips.read_samples

    def count_and_read(file, start, count):
        counts[os.path.basename(file.path), start] += 1
        return read_samples(file, start, count)

    monkeypatch.setattr(clips, "read_samples", count_and_read)
    return counts


READING = {"skip_bad": True, "min_duration": 0.5}
OPTIONS = {
    "check": {"audio": "decode"},
    "stats": {"featurizer": FEATURIZER, "output": "out"},
    "features": {"featurizer": FEATURIZER, "output": "out"},
    "compare": {"a": "nemo,window_stride=0.1", "b": "dali,window_stride=0.1"},
    "report": {"featurizer": FEATURIZER, "output": "r.html", "stats": True, "audio": "decode"},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_a_command_makes_at_most_one_table_and_one_pass(name, decodes):
    to_recognize = count_manifest_opens(open_inputs, "m.json", None, READING)
    for_table = count_manifest_opens(read_table, open_inputs("m.json", None, READING).corpus)
    assert for_table > 0
    # A report also fetches the few rows of its worst batches.
    expected = {"check": 1, "report": for_table + 2}.get(name, for_table + 1)
    opens = count_manifest_opens(getattr(asrdata, name), "m.json", **OPTIONS[name], **READING)
    assert opens - to_recognize == expected
    # In a report, the statistics decode this bad row again, to say what is wrong with it.
    assert decodes.pop(("stereo.wav", 0)) <= 2
    assert len(decodes) == 27
    assert set(decodes.values()) == {1}


@pytest.mark.parametrize(("audio", "jobs"), [("decode", 1), ("headers", 3), ("none", 2)])
def test_a_report_has_the_results_of_check_and_of_stats(audio, jobs, monkeypatch):
    monkeypatch.setattr("asrdata.reports.page.render_page", lambda *_, **__: "")  # Plots are slow.
    options = {"featurizer": FEATURIZER, **READING}
    report = asrdata.report(
        "m.json", output="r.html", stats=True, audio=audio, jobs=jobs, **options
    )
    stats = asrdata.stats("m.json", **options)
    assert stats.rows.utterances == 27
    assert report.stats.to_dict() == stats.to_dict()
    assert report.check.to_dict() == asrdata.check("m.json", audio=audio, **options).to_dict()


@pytest.mark.parametrize("name", ["stats", "features", "compare"])
def test_a_bad_manifest_is_refused_before_any_audio_is_decoded(name, decodes):
    with pytest.raises(BadRowsError, match=r"m\.json:15"):
        getattr(asrdata, name)("m.json", **OPTIONS[name])
    assert not decodes
