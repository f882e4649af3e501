"""What a run draws from each source, language or other group of its rows."""

import json
import tracemalloc
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.data.table import opening, read_table
from asrdata.diagnostics.batches.run import read_run
from asrdata.errors import UsageError
from tests.helpers import row, write_rows
from tests.reports.pages import get_section, get_text, read_page

LOADER = {"use_lhotse": True, "shard_seed": 0, "batch_size": 10, "shuffle": False}


def write_source(name, count, seconds=2.0, weight=1, tags=None, **fields):
    """Write a manifest, and return its entry of an input_cfg."""
    rows = [row(f"{name}-{number}.wav", seconds, **fields) for number in range(count)]
    path = write_rows(f"{name}.json", rows)
    return {"type": "nemo", "manifest_filepath": path, "weight": weight, "tags": tags}


def make_config(*entries, trainer=None, **train_ds):
    train_ds = {**LOADER, "input_cfg": list(entries), **train_ds}
    return {"model": {"train_ds": train_ds}, "trainer": trainer or {}}


def index_exposure(result):
    return {group.name: group for group in result.exposure}


def list_codes(result):
    return [w.code for w in result.warnings if w.code.startswith(("source_", "weights_"))]


def test_the_figures_are_those_of_the_batches():
    group = [write_source("b", 30, 6.0, weight=3), write_source("c", 500, 3.0)]
    too_long = write_rows("a2.json", [row("long.wav", 50.0)])
    first = write_source("a", 200) | {"manifest_filepath": f"a.json,{too_long}"}
    config = make_config(first, {"type": "group", "input_cfg": group, "weight": 1}, max_duration=20)
    sampler = {"steps": 12, "epochs": 3, "world_size": 2}
    result = asrdata.padding(config=config, sampler=sampler)

    inputs = open_inputs(None, config, {})
    run = read_run(inputs.corpus, *inputs.choose_sampler(sampler))
    rows = np.concatenate([run.schedule.epoch(number).rows for number in range(3)])
    drawn = Counter(origin.id for origin in run.supply.find_origins(rows))
    expected = {"a": (200, 2.0, 0.5), "b": (30, 6.0, 0.375), "c": (500, 3.0, 0.125)}
    assert len(rows) == 720
    for found, (name, (count, seconds, weight)) in zip(
        result.to_dict()["exposure"], expected.items(), strict=True
    ):
        own = [times for row_id, times in drawn.items() if row_id.startswith(name)]
        assert found.pop("name").startswith(f"{name}.json")
        assert found == pytest.approx(
            {
                "rows": count,
                "hours": count * seconds / 3600,
                "weight": weight,
                "share_of_rows": sum(own) / len(rows),
                "share_of_hours": sum(own) * seconds / run.pool.seconds[rows].sum(),
                "passes": sum(own) / count,
                "unseen": 1 - len(own) / count,
            }
        )


def test_plain_files_are_sources_without_weights():
    sources = [write_source(name, 20)["manifest_filepath"] for name in "ab"]
    result = asrdata.padding(sources, sampler={"epochs": 3, "perturb_speed": True})
    assert [(g.name, g.weight, g.passes) for g in result.exposure] == [
        ("a.json", None, 9),
        ("b.json", None, 9),
    ]
    (only,) = asrdata.padding("a.json").exposure
    assert (only.rows, only.share_of_hours, only.passes, only.unseen) == (20, 1, 1, 0)


@pytest.mark.parametrize("is_cached", [False, True])
def test_rows_are_grouped_by_tags_fields_and_supervisions(is_cached, monkeypatch):
    spoken = {"id": "s", "start": 0, "duration": 1, "language": "de", "speaker": "ann"}
    cut = {"id": "c", "duration": 1, "supervisions": [spoken], "type": "MonoCut"}
    config = make_config(
        write_source("tagged", 10, tags={"lang": "de"}, lang="en"),
        write_source("canary", 20, target_lang="en", speaker=7),
        write_source("bare", 40, weight=2),
        {"type": "lhotse", "cuts_path": write_rows("cuts.jsonl", [cut]), "weight": 1},
    )
    if is_cached:
        monkeypatch.setattr(opening, "MIN_CACHED_BYTES", 0)
        asrdata.padding(config=config)
    by_language = asrdata.padding(config=config, by="language")
    assert by_language.exposure_by == "language"
    assert {g.name: (g.rows, g.weight) for g in by_language.exposure} == {
        None: (40, 0.4),
        "de": (11, 0.4),
        "en": (20, 0.2),
    }
    by_speaker = asrdata.padding(config=config, by="speaker").exposure
    assert {group.name: group.rows for group in by_speaker} == {None: 50, "7": 20, "ann": 1}
    assert asrdata.padding(config=config, by="source").exposure[0].name == "tagged.json"
    with pytest.raises(UsageError, match=r"No row has .* 'domain'.* The tags are lang"):
        asrdata.padding(config=config, by="domain")


@pytest.mark.parametrize("value", [None, "", "x", 0, 1.5, True, [1], {"a": None}, 10**30, 1e999])
def test_the_quick_path_finds_the_groups_of_the_careful_one(value):
    write_rows("m.json", [row(lang=value, target_lang="de"), row(), row(language=value)])
    corpus = open_inputs("m.json", None, {}).corpus
    quick = read_table(replace(corpus, group_by="language"))
    found, expected = quick.find_groups("language"), read_table(corpus).find_groups("language")
    assert found.names == expected.names
    assert found.codes.tolist() == expected.codes.tolist()


def test_a_loader_is_grouped_too():
    write_rows("m.json", [row(lang="en"), row(lang="de"), row(lang="de")])
    loader = asrdata.make_dataloader({"manifest_filepath": "m.json", "batch_size": 2})
    result = asrdata.padding(loader, by="language")
    assert {group.name: group.rows for group in result.exposure} == {"en": 1, "de": 2}


@pytest.mark.parametrize(
    ("second", "sampler", "codes"),
    [
        ({"count": 900}, {}, []),
        ({"count": 900}, {"steps": 2}, []),
        ({"count": 900}, {"steps": 9000}, []),
        ({"count": 20}, {}, ["source_repeated"]),
        ({"count": 900, "weight": 0.02}, {}, ["source_hardly_seen"]),
        ({"count": 900}, {"steps": 20, "epochs": 30}, ["source_partly_seen"]),
        ({"count": 900, "seconds": 9.0}, {}, ["weights_count_rows"]),
        ({"count": 900, "seconds": 99.0}, {}, ["source_empty"]),
    ],
)
def test_warnings_name_the_source_whatever_the_table_is_grouped_by(second, sampler, codes):
    entries = write_source("first", 1000, lang="en"), write_source("second", **second)
    config = make_config(*entries, max_duration=20)
    result = asrdata.padding(config=config, sampler=sampler, by="lang")
    assert list_codes(result) == codes
    assert all("second.json" in w for w in result.warnings if w.code in codes)


def test_a_run_that_is_scanned_in_part_is_extrapolated_and_says_so(cli):
    entries = write_source("small", 100), write_source("large", 4000)
    trainer = {"max_steps": 2000, "max_epochs": -1}
    whole = asrdata.padding(config=make_config(*entries, trainer=trainer))
    part = asrdata.padding(config=make_config(*entries, trainer=trainer), sampler={"steps": 100})
    assert (whole.exposure_scale, part.exposure_scale) == (1, 20)
    for exact, estimate in zip(whole.exposure, part.exposure, strict=True):
        assert estimate.passes == pytest.approx(exact.passes, rel=0.1)
    assert whole.exposure[1].unseen == 0
    assert part.exposure[1].unseen > 0.8
    assert list_codes(whole) == list_codes(part) == ["source_repeated"]

    Path("run.yaml").write_text(json.dumps(make_config(*entries, trainer=trainer)))
    shown = cli("padding", "--config", "run.yaml", "--steps", "100").out
    assert "≤8" in shown
    assert "first 100 of 2,000 steps" in " ".join(shown.split())


def test_a_run_of_known_length_that_is_too_short_for_a_source_is_warned_of():
    config = make_config(write_source("a", 900), write_source("b", 900), trainer={"max_steps": 9})
    assert list_codes(asrdata.padding(config=config)) == ["source_hardly_seen"]


def test_forty_languages_take_a_line_each_in_the_terminal_and_on_the_page(cli):
    names = [f"<b>[red]{number}" for number in range(40)]
    entries = [write_source(f"m{n}", 5, tags={"lang": name}) for n, name in enumerate(names)]
    Path("run.yaml").write_text(json.dumps(make_config(*entries)))
    arguments = ["report", "--config", "run.yaml", "--by", "language", "--no-audio"]
    lines = cli(*arguments, "-o", "report.html").out.splitlines()
    assert sorted(line.split()[0] for line in lines if line.startswith("<b>")) == sorted(names)
    table = get_section(read_page("report.html"), "exposure").find(".//table")
    assert sorted(get_text(line[0]) for line in table.findall("tr")) == sorted(names)


def test_memory_does_not_grow_with_the_steps(monkeypatch):
    monkeypatch.setattr("asrdata.diagnostics.batches.totals._FEWEST_ROWS_KEPT", 0)
    config = make_config(write_source("a", 100), write_source("b", 100), batch_size=500)
    peaks = []
    for steps in (10, 7000, 21_000):  # The first run loads the compiled loops.
        tracemalloc.start()
        asrdata.padding(config=config, sampler={"steps": steps}, jobs=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_a_multi_config_shares_out_batches():
    train_ds = {
        "use_lhotse": True,
        "multi_config": True,
        "shuffle": False,
        "num_workers": 0,
        "seed": 0,
        "shard_seed": 0,
        "sampler_fusion": "randomized_round_robin",
        "sampler_weights": {"one": 3, "two": 1},
        "one": {"input_cfg": [write_source("a", 50), write_source("b", 50)], "batch_size": 4},
        "two": {"input_cfg": [write_source("c", 900), write_source("d", 50)], "batch_size": 4},
    }
    result = asrdata.padding(config={"train_ds": train_ds}, sampler={"steps": 1000})
    weights = [0.375, 0.375, 0.125, 0.125]
    assert [group.weight for group in result.exposure] == weights
    assert [group.share_of_rows for group in result.exposure] == pytest.approx(weights, abs=0.03)


def test_a_row_in_windows_is_passed_once_and_a_temperature_changes_the_weights():
    entries = write_source("a", 40, 6.0, weight=9), write_source("b", 40, 2.0)
    options = {"cut_into_windows_duration": 2, "reweight_temperature": 0.5, "force_finite": True}
    result = asrdata.padding(config=make_config(*entries, **options))
    assert [(g.rows, g.weight, g.share_of_rows, g.passes) for g in result.exposure] == [
        (40, 0.75, 0.75, 1),
        (40, 0.25, 0.25, 1),
    ]
