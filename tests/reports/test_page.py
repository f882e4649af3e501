"""What the report's page holds. How it behaves is tested in a browser."""

import base64
import gzip
import io
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from lhotse import CutSet
from lhotse.dataset import CutConcatenate, SimpleCutSampler

import asrdata
from asrdata.reports.page import suspects
from tests.helpers import durations, noise, row, write_audio, write_rows
from tests.remote.servers import Server, serve_folder
from tests.reports.pages import (
    HOSTILE,
    get_section,
    get_text,
    list_suspects,
    make_page,
    read_page,
)


def make_rows(seconds):
    return [row(f"u{n}.wav", float(s), "ab " * round(4 * s + 1)) for n, s in enumerate(seconds)]


def measure_bars(article, name="audio"):
    """Give the drawn length of each row of a batch, as a share of the padded one."""
    path = article.find(f".//svg[@class='bars {name}']/path[@class='filled']").get("d")
    return [int(width) / 1000 for width in re.findall(r"H(\d+)V", path)]


def decode_clip(suspect):
    content = base64.b64decode(suspect.find(".//audio").get("src").partition(",")[2])
    return soundfile.read(io.BytesIO(content))


def test_the_page_is_self_contained_and_opens_with_the_verdict(demo):
    page = read_page(demo.report.output)
    assert get_text(page.find(".//h1")) == demo.report.verdict
    sections = [section.get("id") for section in page.iter("section")]
    assert sections == [
        *("verdict", "batches", "padding", "corpus", "suspects", "statistics", "settings")
    ]
    targets = {f"#{element.get('id')}" for element in page.iter()} | {"data:,"}
    links = [each.get(name) for each in page.iter() for name in ("href", "src") if each.get(name)]
    assert len(links) > len(sections)
    assert set(links) <= targets
    assert "`" not in get_text(page)
    assert "16000 Hz in 240 rows" in get_text(get_section(page, "corpus"))


def test_each_cause_has_its_rows_its_fix_and_the_effect_of_that():
    rows = make_rows(durations(400))
    rows[300]["duration"], rows[9] = 274.3, '{"audio_filepath": "cut sh'
    result, page = make_page(write_rows("m.json", rows))
    shown = page.findall(".//ol[@class='causes']/li")
    assert [cause.code for cause in result.causes[:2]] == ["bad_json", "long_rows"]
    assert len(shown) == len(result.causes)
    listed = list_suspects(page)
    for cause, element in zip(result.causes[:2], shown, strict=False):
        assert get_text(element.find(".//h3")).startswith(cause.title)
        assert get_text(element.find(".//pre")) == cause.fix
        assert cause.effect.replace("`", "") in get_text(element)
        assert element.find(".//a").get("href") == f"#{listed[cause.blamed[0].place].get('id')}"
    assert "asrdata oom --json" in map(get_text, get_section(page, "verdict").iter("code"))
    assert "`" not in get_text(page)

    assert get_text(listed["m.json:10"][3]) == 'As written:{"audio_filepath": "cut sh'
    assert listed["m.json:301"].get("data-kinds") == "long_rows token_rate worst_batch"
    assert get_text(listed["m.json:301"][1]) == "274.30"
    assert get_text(listed["m.json:301"][3]) == rows[300]["text"].strip()
    assert "m.json:301 (274.3 s)" in get_text(get_section(page, "corpus"))
    assert get_text(page.find(".//article//a")) == "m.json:301"
    assert page.find(".//article//svg[@class='bars audio']/path[@class='longest']") is not None


@pytest.mark.parametrize("rows", [[row(text="")], [row(duration=0.05), row("b.wav", 9e4)]])
def test_the_pictures_of_degenerate_data_are_sound(rows):
    _, page = make_page(write_rows("m.json", rows))
    assert len(page.findall(".//figure//svg")) == 6
    paths = [path.get("d") for path in page.iter("path")]
    assert len(paths) > 20
    assert not any("nan" in path or "inf" in path for path in paths)


def test_a_page_without_batches_still_shows_the_bad_rows():
    result, page = make_page(write_rows("m.json", ["{no", {"text": "no audio"}]))
    assert result.padding is None
    assert [section.get("id") for section in page.iter("section")] == ["verdict", "suspects"]
    written = [
        get_text(each.find(".//p[@class='written']")) for each in list_suspects(page).values()
    ]
    assert written == ["{no", '{"text": "no audio"}']


@pytest.mark.parametrize(
    ("sampler", "featurizer", "shares", "padding"),
    [
        ({}, None, [1, 0.5, 0.25, 0.125], "53%"),
        ({}, "whisper", [8 / 30, 4 / 30, 2 / 30, 1 / 30], "88%"),
        # The rows of 1 s and 2 s join that of 4 s, with a gap of 0.25 s before each.
        ({"concatenate": 1.0, "concatenate_gap": 0.25}, None, [1, 7.5 / 8], "6%"),
    ],
)
def test_a_batch_is_drawn_once_and_as_the_model_gets_it(sampler, featurizer, shares, padding):
    write_rows("m.json", make_rows([2, 8, 1, 4]))
    sampler = {"kind": "fixed", "batch_size": 4, **sampler}
    _, page = make_page("m.json", sampler=sampler, featurizer=featurizer)
    (article,) = page.iter("article")
    assert measure_bars(article) == pytest.approx(shares, abs=0.001)
    assert f"audio, {padding} padding" in get_text(article)
    is_plain = padding == "53%"
    assert ("m.json:2 sets T with 8.0 s" in get_text(article)) == is_plain


def test_the_batch_of_a_live_sampler_is_drawn_after_its_maps():
    write_rows("m.json", make_rows([2, 8, 1, 4, 6]))
    asrdata.convert("m.json", output="cuts.jsonl", trust_manifest=True)
    sampler = SimpleCutSampler(CutSet.from_file("cuts.jsonl"), max_cuts=5)
    sampler.map(CutConcatenate(gap=0.5, duration_factor=1.2))
    (real,) = sampler
    seconds = sorted((cut.duration for cut in real), reverse=True)
    assert len(seconds) == 3
    _, page = make_page(sampler)
    (article,) = page.iter("article")
    assert measure_bars(article) == pytest.approx(np.divide(seconds, seconds[0]), abs=0.001)
    assert "3 cuts" in get_text(article)


def test_a_suspect_has_its_own_text_in_any_source():
    rows = [row(f"{n}.wav", 1 + n / 10, f"row {n}\x07" if n == 5 else "fine") for n in range(9)]
    write_rows("data/a.json", ["", "{", *rows])
    lines = "".join(f"{json.dumps({**each, 'text': each['text'] + '!'})}\n" for each in rows)
    Path("data/b.json.gz").write_bytes(gzip.compress(lines.encode()))
    _, page = make_page(["data/a.json", "data/b.json.gz"])
    listed = list_suspects(page)
    assert get_text(listed["a.json:8"][3]) == "row 5\\x07"
    assert get_text(listed["b.json.gz:6"][3]) == "row 5\\x07!"


def test_of_several_rows_on_a_line_the_right_one_is_shown():
    write_audio("a.wav", 6.0)
    (cut,) = asrdata.read_cuts(write_rows("m.json", [row("a.wav", 6.0)]))
    whole = cut.to_dict()
    spans = (0, 1.0, "first"), (1, 2.0, "second\x07"), (3, 3.0, "third")
    whole["supervisions"] = [
        {**whole["supervisions"][0], "id": f"s{at}", "start": at, "duration": length, "text": text}
        for at, length, text in spans
    ]
    _, page = make_page(write_rows("cuts.jsonl", [whole]), trim_to_supervisions=True)
    (odd,) = page.findall(".//tr[@id='row-1']")
    assert "control_codes" in odd.get("data-kinds")
    assert get_text(odd[3]) == "second\\x07"


def test_the_page_stops_growing_and_keeps_a_rare_kind_beside_a_common_one():
    sizes = []
    for count in 2000, 8000:
        rows = make_rows(durations(count))
        for each in rows[::2]:
            each["text"] = ""
        _, page = make_page(write_rows("m.json", [*rows, "{" + "x" * 10 * count]))
        listed = list_suspects(page)
        assert len(listed) == suspects.MOST_SUSPECTS
        assert listed[f"m.json:{count + 1}"].get("data-kinds") == "bad_json"
        assert "This list stops at 300 rows" in get_text(page)
        assert f"{count // 2:,}" in get_text(page.find(".//table[@class='kinds']"))
        sizes.append(os.path.getsize("r.html"))
    assert sizes[1] < 1.15 * sizes[0]
    assert sizes[1] < 250_000


def test_tuning_and_a_saved_memory_check_are_shown(demo, demo_folder):
    Path("oom.json").write_text(json.dumps(demo.oom.to_dict()))
    sampler = demo.report.padding.settings.sampler
    result, page = make_page(demo_folder / "train-synthetic.json", sampler=sampler, oom="oom.json")
    memory = get_section(page, "memory")
    assert get_text(memory.find("p")).startswith(f"fits {result.oom.summary}")
    assert len(memory.findall(".//table/tr")) == len(result.oom.batches)
    tuning = page.find(".//div[@class='tuning']")
    shares = [f"{one.audio:.1%}" for one in (result.tuning.before, result.tuning.after)]
    assert list(map(get_text, tuning.find(".//table/tr"))) == ["Audio padding", *shares]
    assert len(tuning.findall(".//li")) == len(result.tuning.costs)


def test_an_alphabet_of_thousands_shows_its_commonest_characters_and_counts_the_rest():
    rows = [row(f"{n}.wav", 1.0, f"我{chr(0x7000 + n)}") for n in range(1000)]
    _, page = make_page(write_rows("m.json", rows))
    (han,) = page.findall(".//div[@class='alphabet']//dd")
    assert get_text(han[0]) == "我 1,000"
    assert get_text(han).endswith(f"and {1001 - len(han)} more")
    assert len(han) < 100


def test_users_text_stays_text():
    text = f"你好 привет {HOSTILE} `ls` \u202eevil نمی\u200cخواهم"
    write_rows("<b>.json", [row(f"{HOSTILE}.wav", 9.0, text, lang="<i>"), row()])
    result, page = make_page("<b>.json", audio="headers", by="language")
    assert result.verdict == "Fix the data before training: 2 errors."
    assert len(list(page.iter("script"))) == 1
    assert not list(page.iter("i"))
    shown = text.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")
    assert get_text(list_suspects(page)["<b>.json:1"][3]) == shown


def test_a_finding_keeps_all_of_its_evidence_and_does_not_repeat_the_text():
    write_rows("m.json", [row(text="so [laughs, while talking]"), *make_rows([1] * 30)])
    findings = list_suspects(make_page("m.json")[1])["m.json:1"][4]
    assert "unusual_tags the text has a tag ('[laughs, while talking]')" in map(get_text, findings)


def test_clips_are_short_safe_to_play_and_of_the_rows_own_span():
    tone = np.sin(np.arange(48_000 * 40) * 2 * np.pi * 440 / 48_000) / 4
    tone[: 48_000 * 20] = 0
    soundfile.write("long.wav", np.stack([tone, tone], axis=1), 48_000)
    soundfile.write("loud.wav", noise(1.0) * 32768, 16_000, subtype="FLOAT")
    Path("broken.wav").write_bytes(b"not audio at all")
    rows = [row(name, 1.0, "") for name in ("broken.wav", "gone.wav", "loud.wav")]
    _, page = make_page(
        write_rows("m.json", [*rows, row("long.wav", 20.0, "", offset=20)]), listen=9
    )
    broken, gone, loud, long = (list_suspects(page)[f"m.json:{line}"] for line in range(1, 5))
    assert "No clip:" in get_text(broken)
    assert "No clip:" in get_text(gone)
    assert 0.3 < np.abs(decode_clip(loud)[0]).max() < 1
    samples, rate = decode_clip(long)
    assert len(samples) / rate == pytest.approx(15, abs=0.2)
    assert np.abs(np.fft.rfft(samples[rate : 2 * rate])).argmax() == 440
    assert len(long.find(".//audio").get("src")) < 85_000
    assert "The clip is the first 15 s." in get_text(long)


def test_only_so_many_clips_are_embedded_and_each_kind_gets_one():
    write_audio("a.wav", 3.0)
    rows = [row("a.wav", 0.5, "", offset=n / 10) for n in range(8)]
    write_rows("m.json", [*rows, row("a.wav", 0.4, "a\x07", offset=1), row("a.wav", 2.0, offset=1)])
    assert not list(make_page("m.json")[1].iter("audio"))
    listed = list_suspects(
        make_page("m.json", sampler={"kind": "fixed", "batch_size": 10}, listen=3)[1]
    )
    heard = {place for place, each in listed.items() if each.find(".//audio") is not None}
    assert heard == {"m.json:1", "m.json:9", "m.json:10"}


def test_a_cut_that_only_lhotse_can_load_gets_a_short_clip_too():
    write_audio("a.wav", 9.0)
    (cut,) = asrdata.read_cuts(write_rows("m.json", [row("a.wav", 9.0)]))
    CutSet([cut.append(cut.with_id("again"))]).to_file("cuts.jsonl")
    (suspect,) = list_suspects(make_page("cuts.jsonl", listen=1)[1]).values()
    samples, rate = decode_clip(suspect)
    assert len(samples) / rate == pytest.approx(15, abs=0.2)


def test_a_clip_needs_the_permissions_of_any_other_reading_and_no_credential_is_shown():
    pytest.importorskip("aiohttp")
    write_audio("served/a.wav")
    with Server(serve_folder(Path("served"))) as server:
        url = f"{server.url}/a.wav?signature=SECRET"
        escaped = json.dumps(row(url, "long")).replace("/", "\\/")[:-1]
        rows = [row(url, text=""), row("pipe:touch ran; cat served/a.wav", text="")]
        write_rows("m.json", [*rows, row(url, "long"), escaped])
        for is_allowed in False, True:
            _, page = make_page("m.json", listen=5, allow_remote=is_allowed, allow_pipes=is_allowed)
            assert len(list(page.iter("audio"))) == (2 if is_allowed else 0)
            assert bool(server.requests) == is_allowed
            assert Path("ran").exists() == is_allowed
            assert "a.wav?***" in get_text(list_suspects(page)["m.json:4"])
            assert "SECRET" not in Path("r.html").read_text("utf-8")


def test_many_languages_and_buckets_take_a_bounded_number_of_lines():
    rows = [{**each, "lang": f"l{n % 130}"} for n, each in enumerate(make_rows(durations(780)))]
    result, page = make_page(write_rows("m.json", rows), sampler={"num_buckets": 200}, by="lang")
    assert len(result.padding.buckets) > 120
    lengths = [len(table.findall("tr")) for table in page.iter("table")]
    assert max(lengths) == 120
    assert "--json lists 30 more." in get_text(get_section(page, "exposure"))
    assert f"the first 120 of {len(result.padding.buckets)} lines" in get_text(page)
