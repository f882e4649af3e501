"""`describe`: its figures against plain counts, the rows that they cover, and its outputs."""

import csv
import json
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.api.runs import RunOpener
from asrdata.data.table import read_table
from asrdata.diagnostics.describe.description import describe_table
from tests.helpers import durations, python, row, write_audio, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::asrdata.AsrDataWarning")


def describe_texts(*texts, **options):
    write_rows("m.json", [row(f"{n}.wav", text=text) for n, text in enumerate(texts)])
    return asrdata.describe("m.json", **options)


def count_rows(breakdown):
    return {group.name: group.rows for group in breakdown.groups}


def sum_seconds(breakdown):
    return {group.name: round(group.hours * 3600, 6) for group in breakdown.groups}


def make_cut(name, seconds, *supervisions, rate=16_000, channel=0, **fields):
    channels = channel if isinstance(channel, list) else [channel]
    recording = {
        "id": name,
        "sources": [{"type": "file", "channels": channels, "source": f"{name}.wav"}],
        "sampling_rate": rate,
        "num_samples": round(seconds * rate),
        "duration": seconds,
    }
    common = {"recording_id": name, "start": 0, "duration": seconds, "text": "some words"}
    return {
        "id": name,
        "start": 0,
        "duration": seconds,
        "channel": channel,
        "supervisions": [{"id": f"{name}-{n}", **common, **s} for n, s in enumerate(supervisions)],
        "recording": recording,
        "type": "MultiCut" if isinstance(channel, list) else "MonoCut",
        **fields,
    }


@pytest.fixture
def rows():
    generator = np.random.default_rng(0)
    words = ["a", "the", "cat", "dog", "naïve", "слово", *(f"w{n}" for n in range(300))]
    made = [
        row(
            f"{n}.wav",
            float(seconds),
            " ".join(generator.choice(words, 1 + int(seconds))),
            speaker=f"s{n % 7}",
            lang=("en", "de")[n % 3 == 0],
        )
        for n, seconds in enumerate(durations(400))
    ]
    write_rows("m.json", made)
    return made


@pytest.mark.parametrize(
    "filters", [{}, {"min_duration": 2.0, "max_duration": 12.0, "max_tokens": 40}]
)
def test_every_figure_is_that_of_the_rows_which_pass_the_filters(rows, filters):
    result = asrdata.describe("m.json", **filters)
    lines = [
        line
        for line, one in enumerate(rows, 1)
        if not filters or (2 <= one["duration"] <= 12 and len(one["text"]) <= 40)
    ]
    kept = [rows[line - 1] for line in lines]
    seconds = np.array([one["duration"] for one in kept])
    tokens = np.array([len(one["text"]) for one in kept])
    assert result.filters == filters
    assert result.rows.utterances == len(kept)
    assert sum(tally.rows for tally in result.rows.left_out.values()) == 400 - len(kept)
    assert result.rows.hours == pytest.approx(seconds.sum() / 3600)
    columns = seconds, tokens, tokens / seconds
    for found, values in zip(result.distributions.values(), columns, strict=True):
        expected = np.percentile(values, [0, 1, 5, 25, 50, 75, 95, 99, 100])
        assert list(found.quantiles.values()) == pytest.approx(expected)
        assert (found.mean, found.std) == pytest.approx((values.mean(), values.std()))
        assert found.lowest.line == lines[values.argmin()]
        assert found.highest.line == lines[values.argmax()]
        assert list(found.counts) == np.histogram(values, found.edges)[0].tolist()
        assert sum(found.counts) + found.beyond == len(kept)
    assert count_rows(result.speakers) == Counter(one["speaker"] for one in kept)
    german = sum(one["duration"] for one in kept if one["lang"] == "de")
    assert sum_seconds(result.languages)["de"] == pytest.approx(german)
    assert count_rows(result.sources) == {"m.json": len(kept)}
    assert result.sources.groups[0].tokens == tokens.sum()
    characters = Counter("".join(one["text"] for one in kept))
    assert {one.character: one.count for one in result.alphabet} == characters
    for one in result.alphabet:
        assert one.first.line == next(n for n in lines if one.character in rows[n - 1]["text"])
    words = Counter(word for one in kept for word in one["text"].split())
    assert result.vocabulary.size == len(words)
    assert result.vocabulary.running_words == words.total()
    assert result.vocabulary.singletons == list(words.values()).count(1)
    ranked = sorted(words.items(), key=lambda pair: (-pair[1], pair[0]))
    assert list(result.vocabulary.commonest) == ranked[:100]


def test_the_scope_names_the_filters(rows):
    assert asrdata.describe("m.json").scope == "Every figure covers all rows that were read."
    scope = asrdata.describe("m.json", max_duration=5).scope
    assert re.fullmatch(r".* the \d+ of 400 rows that are usable and pass max_duration=5\.", scope)


def test_no_row_left_is_an_error_that_names_the_filter(rows):
    with pytest.raises(asrdata.AsrDataError, match="min_duration removed 400"):
        asrdata.describe("m.json", min_duration=1000)


def test_an_outlier_is_beyond_the_histogram():
    write_rows("m.json", [row(duration=seconds) for seconds in [*durations(50).tolist(), 274.3]])
    duration = asrdata.describe("m.json").duration
    assert duration.edges[-1] < 36
    assert duration.beyond == 1
    assert duration.highest.line == 51


def test_bad_rows_are_named_and_do_not_prevent_a_description(cli):
    write_rows("m.json", [row(), "{", row(duration=-1), row(_skipme=1), row("b.wav", text="é")])
    ran = cli("describe", "m.json", "--json")
    assert ran.code == 0
    assert "m.json:2: not valid JSON" in ran.err
    assert (ran.json["rows"], ran.json["utterances"]) == (5, 2)
    assert [problem["line"] for problem in ran.json["problems"]] == [2, 3]
    assert sum(tally["rows"] for tally in ran.json["left_out"].values()) == 3
    (accent,) = (one for one in ran.json["alphabet"] if one["character"] == "é")
    assert accent["first"] == {"id": "b", "source": "m.json", "line": 5}


def test_a_file_that_breaks_off_is_described_up_to_there(rows):
    shutil.copy("m.json", "whole.json")
    Path("cut.json.gz").write_bytes(b"\x1f\x8b\x08\0\0\0\0\0\0\x03damaged")
    result = asrdata.describe(["whole.json", "cut.json.gz"])
    assert count_rows(result.sources) == {"whole.json": 400, "cut.json.gz": 0}
    assert [warning.code for warning in result.warnings] == ["file_breaks_off"]
    assert "before a file broke off" in result.scope


def test_rows_that_state_nothing_are_counted_as_unknown():
    write_rows(
        "m.json",
        [
            row(speaker=7, sample_rate=8000, num_channels=2, target_lang="fr"),
            row(speaker_id="7", sampling_rate=16000.0, lang="de", target_lang="fr"),
            row(speaker="", sample_rate="fast", channels=0, lang=None),
            {**row(), "audio_filepath": ["left.wav", "right.wav"]},
        ],
    )
    result = asrdata.describe("m.json")
    assert count_rows(result.speakers) == {"7": 2}
    assert count_rows(result.languages) == {"de": 1, "fr": 1}
    assert count_rows(result.sample_rates) == {"8000": 1, "16000": 1}
    assert count_rows(result.channels) == {"2": 2}
    assert [one.unknown.rows for one in result.breakdowns.values()] == [0, 2, 2, 2, 2]


def test_a_cut_with_several_speakers_is_shared_among_them():
    meeting = make_cut(
        "meeting",
        12.0,
        {"speaker": "ann", "duration": 6, "language": "en"},
        {"speaker": "bo", "start": 7, "duration": 2, "language": "en"},
        rate=48_000,
        channel=[0, 1, 2],
    )
    write_rows("c.jsonl", [meeting, make_cut("alone", 1.0, {"speaker": "bo"}), make_cut("no", 2.0)])
    result = asrdata.describe("c.jsonl")
    assert count_rows(result.speakers) == {"ann": 1, "bo": 2}
    assert sum_seconds(result.speakers) == {"ann": 9, "bo": 4}
    assert sum_seconds(result.languages) == {"en": 12}
    assert count_rows(result.sample_rates) == {"48000": 1, "16000": 2}
    assert count_rows(result.channels) == {"3": 1, "1": 2}
    assert result.rows_without_text == 1


def test_the_tags_of_a_blend_name_its_languages():
    write_rows("a.json", [row(), row()])
    write_rows("b.json", [row(lang="en")])
    entries = [
        {"type": "nemo", "manifest_filepath": name, "tags": {"lang": language}}
        for name, language in (("a.json", "sw"), ("b.json", "yo"))
    ]
    Path("blend.yaml").write_text(yaml.safe_dump(entries))
    assert count_rows(asrdata.describe("blend.yaml").languages) == {"sw": 2, "yo": 1}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("你好，世界你", {"你": 2, "好": 1, "，": 1, "世": 1, "界": 1}),
        ("用GPU训练 GPU", {"GPU": 2, "用": 1, "训": 1, "练": 1}),
        ("ねこネコ", dict.fromkeys("ねこネコ", 1)),
        ("กาก", {"ก": 2, "า": 1}),
        ("안녕 하세요 안녕", {"안녕": 2, "하세요": 1}),
        ("One\tone\u00a0one, ", {"One": 1, "one": 1, "one,": 1}),
    ],
)
def test_words_in_scripts_with_and_without_spaces(text, words):
    assert dict(describe_texts(text).vocabulary.commonest) == words


def test_rare_characters_come_with_a_name_and_a_line_and_the_invisible_first():
    han = "".join(map(chr, range(0x4E00, 0x5000)))
    result = describe_texts(han, *["aa bb"] * 5, "\u0430", "a\u200bb\x07")
    rare = [(one.shown, one.name, one.first.line) for one in result.rare_characters]
    assert rare[:3] == [
        ("U+0007", "CONTROL CODE", 8),
        ("U+200B", "ZERO WIDTH SPACE", 8),
        ("\u0430", "CYRILLIC SMALL LETTER A", 7),
    ]
    assert len(rare) == 3 + len(han)
    assert [script.name for script in result.scripts[:2]] == ["Han", "Latin"]


def test_a_joiner_is_a_likely_mistake_only_where_no_script_spells_with_it():
    def list_rare(usual):
        result = describe_texts(*[usual] * 5, f"{usual}\u200c{usual}", "\u0416\ufffd")
        return [one.character for one in result.rare_characters]

    assert list_rare("words") == ["\u200c", "\ufffd", "\u0416"]
    assert list_rare("میروم") == ["\ufffd", "\u0416", "\u200c"]
    assert "NON-JOINER" not in describe_texts(*["می\u200cروم"] * 5)._repr_html_()
    assert "NON-JOINER" in describe_texts(*["a\u200cb"] * 5)._repr_html_()


def test_the_letters_of_a_small_language_are_not_rare_in_a_large_blend():
    result = describe_texts("a" * 300_000 + "b" * 20, "α" * 10_000 + "β" * 20)
    assert [one.character for one in result.rare_characters] == ["b"]


def test_each_held_out_set_has_its_own_overlap():
    write_rows("dev.json", [row(text="the cat"), "{", row(text="the ox ox gnu")])
    write_rows("test.json", [row(text="the")])
    result = describe_texts("the cat", "a gnu, a long row", against=["dev.json", "test.json"])
    dev, test = result.held_out
    assert (dev.name, dev.rows, dev.words, dev.running_words) == ("dev.json", 2, 4, 6)
    assert dev.oov_rate == 3 / 6
    assert dev.oov_type_rate == 2 / 4
    assert dev.commonest_unseen == (("ox", 2), ("gnu", 1))
    (unseen,) = dev.unseen_characters
    assert (unseen.character, unseen.count, unseen.first.source) == ("x", 2, "dev.json")
    assert unseen.first.line == 3
    assert (test.oov_rate, test.commonest_unseen) == (0, ())
    assert [warning.code for warning in result.warnings] == ["bad_rows"]
    assert result.warnings[0].startswith("In dev.json: Left out 1 bad row")


def test_a_word_that_only_a_filtered_row_has_is_unseen():
    write_rows("m.json", [row(text="short"), row(duration=30, text="long")])
    write_rows("dev.json", [row(duration=30, text="long")])
    (dev,) = asrdata.describe("m.json", against="dev.json", max_duration=20).held_out
    assert dev.oov_rate == 1


def test_a_configs_held_out_sets_are_compared_and_a_missing_one_is_a_warning():
    write_rows("m.json", [row(text="a b"), row(duration=30)])
    write_rows("dev.json", [row(text="b c")])
    model = {
        "train_ds": {"manifest_filepath": "m.json", "max_duration": 20},
        "validation_ds": {"manifest_filepath": "dev.json"},
        "test_ds": {"manifest_filepath": "gone.json"},
    }
    result = asrdata.describe(config={"model": model})
    assert result.filters == {"max_duration": 20}
    assert [(one.name, one.oov_rate) for one in result.held_out] == [("validation_ds", 0.5)]
    assert "gone.json" in result.warnings[-1]
    with pytest.raises(asrdata.UsageError, match=r"gone\.json"):
        asrdata.describe("m.json", against="gone.json")


def test_a_configs_limits_do_not_apply_to_rows_that_its_loader_crops_first():
    write_rows("m.json", [row(f"{seconds}.wav", seconds) for seconds in (100.0, 200.0)])
    cropping = {"use_lhotse": True, "batch_size": 2, "max_duration": 40, "truncate_duration": 30}
    config = {"model": {"train_ds": {"manifest_filepath": "m.json", **cropping}}}
    result = asrdata.describe(config=config)
    assert (result.rows.utterances, result.filters) == (2, {})
    assert asrdata.describe(config=config, max_duration=150).rows.utterances == 1
    report = asrdata.report(config=config, audio="none", output="report.html")
    assert report.padding.rows.utterances == 2
    assert report.description == replace(result, vocabulary=None)


def test_every_format_and_a_cut_set_give_the_same_description():
    rows = [
        row(f"{n}.wav", 0.25 * (n + 1), text, speaker=name, lang="de")
        for n, (name, text) in enumerate([("a", "über all"), ("a", "all es"), ("b", "ja")])
    ]
    for one in rows:
        write_audio(one["audio_filepath"], one["duration"])
    write_rows("m.json", rows)
    sources = {to: to for to in ("tarred", "shar", "kaldi", "lhotse-manifests")}
    sources["cuts"] = "cuts.jsonl.gz"
    for to, output in sources.items():
        asrdata.convert("m.json", to=to, output=output)
    table = [f"{r['audio_filepath']},{r['duration']},{r['text']},{r['speaker']},de" for r in rows]
    sources["table"] = write_rows("rows.csv", ["file_name,duration,text,speaker,lang", *table])

    def summarize(source):
        result = asrdata.describe(source)
        alphabet = {one.character: one.count for one in result.alphabet}
        speakers, languages = sum_seconds(result.speakers), count_rows(result.languages)
        return result.duration.quantiles, speakers, languages, alphabet, vars(result.vocabulary)

    expected = summarize("m.json")
    assert expected[1] == {"a": 0.75, "b": 0.75}
    for source in *sources.values(), asrdata.read_cuts("m.json"):
        assert summarize(source) == expected, source
    result = asrdata.describe("m.json", against=asrdata.read_cuts("m.json"))
    assert (result.held_out[0].name, result.held_out[0].oov_rate) == ("held-out set 1", 0)


def test_a_table_gives_its_description_without_its_source(rows):
    corpus = replace(open_inputs("m.json", None, {}).corpus, describes="characters")
    expected = replace(asrdata.describe("m.json"), vocabulary=None)
    table = read_table(corpus)
    Path("m.json").unlink()
    assert describe_table(table) == expected


def test_the_table_of_a_live_sampler_is_read_again(rows):
    from lhotse import CutSet
    from lhotse.dataset import DynamicCutSampler

    asrdata.convert("m.json", output="cuts.jsonl", trust_manifest=True)
    sampler = DynamicCutSampler(CutSet.from_file("cuts.jsonl"), max_duration=100)
    table = RunOpener(sampler, None, None, {}).open_run(1).supply.table
    live, expected = describe_table(table), asrdata.describe("cuts.jsonl")
    assert live.scripts == expected.scripts
    assert sum_seconds(live.speakers) == sum_seconds(expected.speakers)
    assert count_rows(live.sample_rates) == {"16000": 400}


def test_the_terminal_shows_users_text_as_text(cli):
    speakers = "[bold]ann", "\x1b[31mbo"
    write_rows("m.json", [row(text="a\u00a0b [red]x\x1b", speaker=name) for name in speakers * 2])
    write_rows("dev.json", [row(text="ß")])
    ran = cli("describe", "m.json", "--against", "dev.json")
    assert "\x1b" not in ran.out
    assert "[bold]ann" in ran.out
    assert re.search(r"U\+00A0 NO-BREAK SPACE +4 +m.json:1", ran.out)
    assert re.search(r"dev.json +1 +1 of 1 \(100.0%\)", ran.out)
    assert re.search(r"LATIN SMALL LETTER SHARP S +1 +dev.json:1", ran.out)
    assert re.search(r"Sample rates +not stated by any row", ran.out)


def test_the_terminal_stays_short_for_many_languages_and_characters(cli):
    rows = [
        row(text="".join(map(chr, range(0x4E00 + 20 * n, 0x4E14 + 20 * n))), lang=n, speaker=n)
        for n in range(200)
    ]
    write_rows("m.json", rows)
    ran = cli("describe", "m.json")
    assert len(ran.out.splitlines()) < 110
    assert "(150 more)" in ran.out
    assert "4,000 characters" in ran.out


@pytest.mark.parametrize("text", ["", None])
def test_a_corpus_without_text(cli, text):
    write_rows("m.json", [row(text=text)])
    ran = cli("describe", "m.json", "--against", "m.json", "--csv", "out.csv")
    assert re.search(r"Without text +1 row", ran.out)
    described = cli("describe", "m.json", "--against", "m.json", "--json").json
    assert (described["alphabet"], described["vocabulary"]["size"]) == ([], 0)
    assert described["held_out"][0]["oov_rate"] is None


def test_the_csv_has_every_part_and_no_formula():
    write_rows("dev.json", [row(text="z")])
    describe_texts("=SUM(A1) b", against="dev.json", csv="out.csv")
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        records = list(csv.DictReader(file))
    words = [record["name"] for record in records if record["part"] == "commonest_words"]
    assert words == ["'=SUM(A1)", "b"]
    parts = {record["part"] for record in records}
    assert {"duration", "speakers", "alphabet", "held_out", "unseen_characters"} <= parts


@pytest.mark.parametrize("output", ["m.json", "test.json", "held_out.wav"])
def test_the_csv_replaces_no_input(cli, output):
    write_rows("m.json", [row()])
    write_rows("dev.json", [row()])
    write_rows("test.json", [row("held_out.wav")])
    write_audio("held_out.wav")
    before = Path(output).read_bytes()
    ran = cli(
        "describe", "m.json", "--against", "dev.json", "--against", "test.json", "--csv", output
    )
    assert ran.code == 2
    assert Path(output).read_bytes() == before


def test_it_imports_neither_torch_nor_lhotse_nor_pandas(rows):
    ran = python("-X", "importtime", "-m", "asrdata", "describe", "m.json", "--json")
    imported = set(re.findall(r"\| +(\w+)$", ran.stderr, re.MULTILINE))
    assert json.loads(ran.stdout)["utterances"] == 400
    assert "click" in imported
    assert not imported & {"torch", "lhotse", "pandas", "numba"}


@pytest.mark.parametrize(("by", "names"), [("speaker", ["s0", "s1"]), ("language", ["de", "en"])])
def test_all_commands_find_the_groups_that_a_description_has(by, names):
    for number in range(2):
        write_audio(f"{number}.wav", seed=number)
    rows = [row(f"{n}.wav", speaker_id=f"s{n}", language=["de", "en"][n]) for n in range(2)]
    write_rows("m.json", rows)
    described = asrdata.describe("m.json").to_dict()[f"{by}s"]["groups"]
    assert sorted(group["name"] for group in described) == names
    assert sorted(asrdata.stats("m.json", by=by).to_dict()["groups"]) == names
    assert sorted(group.name for group in asrdata.padding("m.json", by=by).exposure) == names
