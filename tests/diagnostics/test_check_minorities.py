"""`check` names the transcripts that are written otherwise than the rest, and no others."""

import json
import random
from collections import defaultdict
from pathlib import Path

import pytest
import yaml

import asrdata
from asrdata.data.problem_kinds import STYLE_KINDS
from asrdata.diagnostics.check import text_styles
from tests.diagnostics.cut_damage import make_cut
from tests.helpers import row, write_audio, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::asrdata.AsrDataWarning")

LOWER = "the quick brown fox doesn't jump over the well-fed dog"
UPPER = LOWER.upper()
PROSE = "The quick brown fox, they say, jumps over the dog."
RUSSIAN = "мы призываем всех членов поддержать такую резолюцию"
CHINESE = "房地产业正经历一个调整阶段"
JAPANESE = "東京でコーヒーを飲みました"
HINDI = "यह एक साधारण वाक्य है"
CYRILLIC_O, GREEK_O = "\N{CYRILLIC SMALL LETTER O}", "\N{GREEK SMALL LETTER OMICRON}"
ZWNJ, ZWJ, ZWSP = "\u200c", "\u200d", "\u200b"


def write_texts(texts, path="m.json", **fields):
    write_rows(path, [row(f"/{path}/{n}.wav", 3, text, **fields) for n, text in enumerate(texts)])
    return path


def list_problems(sources="m.json", kinds=STYLE_KINDS, audio="none", **arguments):
    result = asrdata.check(sources, audio=audio, jobs=1, **arguments)
    return [problem for problem in result.problems if problem.kind in kinds]


def find_lines(sources="m.json", **arguments):
    """Map each kind to its lines, which the screening and the row-by-row way must agree on."""
    problems = list_problems(sources, **arguments)
    assert problems == list_problems(sources, fix="out/fixed.json", **arguments)
    lines = defaultdict(list)
    for problem in problems:
        lines[problem.kind].append(problem.line)
    return lines


@pytest.mark.parametrize(
    ("usual", "odd", "kind"),
    [
        (UPPER, LOWER, "unusual_case"),
        (UPPER, "yes", "unusual_case"),
        (LOWER, "OK", "unusual_case"),
        (LOWER, "we went to Paris", "unusual_case"),
        (PROSE, UPPER, "unusual_case"),
        (RUSSIAN, RUSSIAN.upper(), "unusual_case"),
        (LOWER, RUSSIAN, "unusual_script"),
        (LOWER, "she said 你好 to me", "unusual_script"),
        (RUSSIAN, "hello", "unusual_script"),
        (CHINESE, LOWER, "unusual_script"),
        (CHINESE, JAPANESE, "unusual_script"),
        (HINDI, "এটি একটি বাক্য", "unusual_script"),
        (LOWER, f"the d{CYRILLIC_O}g", "look_alike_letters"),
        (LOWER, f"the d{GREEK_O}g [noise", "look_alike_letters unusual_punctuation"),
        (RUSSIAN, RUSSIAN.replace(CYRILLIC_O, "o"), "look_alike_letters"),
        (LOWER, "in 1984", "unusual_digits"),
        (PROSE, "It was in 1984.", "unusual_digits"),
        (HINDI, f"{HINDI} १२", "unusual_digits"),
        (LOWER, "so <UNK> it <|0.00|> is", "unusual_tags"),
        (UPPER, "[noise]", "unusual_tags"),
        (CHINESE, f"{CHINESE}{{laugh}}", "unusual_tags"),
        (LOWER, "well, yes", "unusual_punctuation"),
        (CHINESE, f"{CHINESE}。", "unusual_punctuation"),
    ],
)
def test_one_odd_row_is_named_for_just_what_it_has(usual, odd, kind):
    write_texts([usual] * 30 + [odd] + [usual] * 30)
    assert find_lines() == {name: [31] for name in kind.split()}


@pytest.mark.parametrize(
    "counts",
    [
        {PROSE: 95, LOWER: 3, "OK": 1, "I AM.": 1},
        {PROSE: 60, LOWER: 20, "and then, he left.": 20},
        {PROSE: 97, "It was in 1984.": 3},
        {PROSE: 30, "A heading": 67, "Chapter 2": 3},
        {LOWER: 70, "so I went to Paris": 30},
        {LOWER: 80, "[noise] room 101": 20},
        {LOWER: 99, "café in łódź by the ʻokina and the µm": 1},
        {UPPER: 99, "DIE STRAßE": 1},
        {JAPANESE: 96, "東京": 1, "はい": 1, "ｺｰﾋｰとＴシャツ": 1, "人々": 1},
        {CHINESE: 96, "我的iPhone": 1, "看NBA": 1, "这个app": 1, "OK": 1},
        {"看NBA": 60, "这个app": 39, "我的iPhone": 1},
        {RUSSIAN: 98, "купил iphone": 1, "пришла smsка": 1},
        {LOWER: 50, RUSSIAN: 50},
        {LOWER: 88, RUSSIAN: 4, CHINESE: 4, HINDI: 4},
        {LOWER: 5, UPPER: 1, "1": 1},
        {"": 50, " ": 50, LOWER: 1},
    ],
)
def test_a_corpus_of_one_convention_gets_no_warning(counts):
    write_texts([text for text, count in counts.items() for _ in range(count)])
    assert find_lines() == {}


@pytest.mark.parametrize(
    ("usual", "odd"), [(UPPER, LOWER), (LOWER, UPPER), (PROSE, LOWER), (LOWER, PROSE)]
)
def test_a_large_part_in_another_case_is_named(usual, odd):
    write_texts([usual] * 70 + [odd] * 30)
    assert find_lines() == {"unusual_case": list(range(71, 101))}


def test_a_message_says_what_the_row_has_and_what_the_rest_have():
    odd = ["in 1984, [noise]", "ДА", f"A D{CYRILLIC_O.upper()}G"]
    write_texts([UPPER] * 97 + odd)
    rest = "while 99% of the 100 rows of this source"
    assert [problem.message for problem in list_problems()] == [
        f"the text is in lower case, {rest} are in upper case: {odd[0]!r}",
        f"the text has digits ('1984,'), {rest} have none: {odd[0]!r}",
        f"the text has punctuation (','), {rest} have none: {odd[0]!r}",
        f"the text has a tag ('[noise]'), {rest} have none: {odd[0]!r}",
        f"the text has Cyrillic letters ('ДА'), {rest} are in Latin script: 'ДА'",
        f"the text has a word of two scripts ({odd[2][2:]!r} with the Cyrillic {odd[2][3]!r}, "
        f"U+041E), {rest} have no such word: {odd[2]!r}",
    ]


def test_a_few_loanwords_do_not_hide_a_short_row_in_another_language():
    write_texts([*[CHINESE] * 200, "看NBA", "this is english"])
    assert find_lines() == {"unusual_script": [202]}


def test_the_token_rate_of_hindi_is_not_held_against_that_of_chinese():
    write_texts([*[CHINESE] * 30, *[HINDI * 3] * 10, HINDI * 30, CHINESE * 5])
    assert sorted(problem.line for problem in list_problems(kinds=["token_rate"])) == [41, 42]


@pytest.mark.parametrize(
    ("letter", "script"), [("の", "Kana"), ("ｶ", "Kana"), ("〆", "Han"), ("ᱚ", "Ol Chiki")]
)
def test_check_and_describe_give_a_script_the_same_name(letter, script):
    write_texts([*[LOWER] * 30, letter])
    (problem,) = list_problems()
    assert problem.message.startswith(f"the text has {script} letters")
    assert asrdata.describe("m.json").rare_characters[0].script == script


@pytest.mark.parametrize("key", ["lang", "target_lang", "language", "locale"])
def test_a_row_is_judged_among_those_of_its_language(key):
    texts = [UPPER, RUSSIAN, CHINESE, "[noise] 12", *[LOWER] * 36]
    rows = [row(f"/{n}.wav", 3, texts[n % 40], **{key: f"l{n % 40}"}) for n in range(1000)]
    write_rows("m.json", [*rows, row("/odd.wav", 3, LOWER, **{key: "l1"})])
    reading = {"lang_field": key} if key == "locale" else {}
    assert find_lines(**reading) == {"unusual_script": [1001]}
    assert "26 rows of language 'l1'" in list_problems(**reading)[0].message


@pytest.mark.parametrize(
    ("tags", "is_named"),
    [(({}, {}), False), (({"lang": "en"}, {"lang": "de"}), False), (({"lang": "en"},) * 2, True)],
)
def test_sources_are_compared_only_if_they_have_one_language(tags, is_named):
    paths = write_texts([LOWER] * 500, "a.json"), write_texts([UPPER] * 20, "b.json")
    entries = [
        {"type": "nemo", "manifest_filepath": path, "tags": of_path}
        for path, of_path in zip(paths, tags, strict=True)
    ]
    Path("blend.yaml").write_text(yaml.dump(entries))
    assert find_lines("blend.yaml") == ({"unusual_case": list(range(1, 21))} if is_named else {})


@pytest.mark.parametrize("name", ["manifest_{}.json", "train-0000{}-of-00009.json"])
def test_the_shards_of_a_set_are_one_source(name):
    paths = [write_texts([LOWER if n else UPPER] * 5, name.format(n)) for n in range(9)]
    assert find_lines(paths) == {"unusual_case": [1, 2, 3, 4, 5]}


@pytest.mark.parametrize("to", ["nemo", "cuts", "kaldi", "tarred", "shar"])
def test_every_format_and_audio_mode_names_the_same_row(to):
    texts = [UPPER, *[LOWER] * 23]
    for number in range(len(texts)):
        write_audio(f"u{number}.wav")
    write_rows("m.json", [row(f"u{n}.wav", text=text, lang="en") for n, text in enumerate(texts)])
    output = {"nemo": "n.json", "cuts": "cuts.jsonl"}.get(to, "out")
    asrdata.convert("m.json", output=output, to=to, jobs=1)
    (problem,) = list_problems(output)
    assert "is in upper case, while 95.8% of the 24 rows" in problem.message
    assert list_problems(output, audio="headers") == [problem]
    assert list_problems(output, audio="decode") == [problem]


def test_cuts_are_judged_by_language_even_beside_a_malformed_one():
    cut = make_cut("cut.wav", 1.0, seed=0).to_dict()
    changes = [{"text": LOWER, "language": "en"}] * 30 + [{"text": UPPER, "language": "en"}]
    changes += [{"text": RUSSIAN, "language": "ru"}, {"language": [], "custom": "not a mapping"}]
    supervisions = [cut["supervisions"][0] | change for change in changes]
    write_rows("cuts.jsonl", [cut | {"supervisions": [each]} for each in supervisions])
    assert [(each.kind, each.line) for each in list_problems("cuts.jsonl")] == [
        ("unusual_case", 31)
    ]


def test_both_ways_quote_the_same_rows(monkeypatch):
    monkeypatch.setattr(text_styles, "QUOTED_ROWS", 7)
    chooser = random.Random(0)
    texts = chooser.choices([LOWER, UPPER, "1", "[a]", RUSSIAN], [90, 4, 2, 2, 2], k=1500)
    # A duration that is written as a string keeps its row from passing the screening.
    rows = [
        row(f"/{n}.wav", chooser.choice([3, "3"]), text, notes="x" * 1000)
        for n, text in enumerate(texts)
    ]
    write_rows("m.json", rows)
    assert find_lines()["unusual_case"] == [n for n, text in enumerate(texts, 1) if text == UPPER]
    is_quoted = ["THE QUICK" in each.message for each in list_problems(kinds=["unusual_case"])]
    assert is_quoted == [True] * 7 + [False] * (texts.count(UPPER) - 7)


def test_invisible_characters_are_named_unless_their_script_uses_them():
    proper = [f"می{ZWNJ}روم", f"क्{ZWJ}ष", f"അവന്{ZWJ}", f"ខ្ញុំ{ZWSP}ទៅ", "oui\u00a0!"]
    stray = [f"a{code}b" for code in (ZWNJ, ZWJ, ZWSP, *"\xad\u200e\u202e\u2028\u3164\ufffd")]
    stray += [f"{ZWSP}{CHINESE}", f"می{ZWSP}روم", "[a\tb]"]
    write_texts(stray + proper)
    assert find_lines(kinds=["control_codes"]) == {"control_codes": list(range(1, len(stray) + 1))}
    assert list_problems(kinds=["control_codes"])[0].message == r"'\u200c' in 'a\u200cb'"


def test_real_manifests_get_no_warning_until_rows_are_changed(shared):
    paths = [*shared.glob("data/wild-manifests/*.json"), *shared.glob("data/lengths/*.jsonl")]
    assert len(paths) >= 15
    assert list_problems(paths) == []
    lines = (shared / "data/lengths/librispeech_dev-clean.jsonl").read_text().splitlines()
    texts = [json.loads(line)["text"] for line in lines]
    changed = sorted(random.Random(0).sample(range(len(texts)), 100))
    for number in changed:
        texts[number] = f"{texts[number].swapcase()} 1984 [noise]"
    write_texts(texts)
    expected = [number + 1 for number in changed]
    kinds = "unusual_case", "unusual_digits", "unusual_tags"
    assert find_lines() == dict.fromkeys(kinds, expected)
