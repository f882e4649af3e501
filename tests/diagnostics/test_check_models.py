"""What `check` knows of Whisper, of vocabulary files, and of the trainers' decoders."""

import gzip
import json
from pathlib import Path

import pytest

import asrdata
from tests.helpers import read_rows, row, write_rows, write_tar
from tests.nemo_runs import write_run

pytestmark = pytest.mark.filterwarnings("ignore::asrdata.AsrDataWarning")


def test_whisper_hears_only_30_seconds(cli):
    write_rows("m.json", [row("a.wav", 30.0), row("b.wav", 30.001), row("c.wav", 36.0)])
    ran = cli("check", "m.json", "--no-audio", "--preset", "whisper", "--json")
    assert [(p["kind"], p["line"], p["message"]) for p in ran.json["problems"]] == [
        ("too_long", 2, "Whisper hears only the first 30 s of 30.001 s"),
        ("too_long", 3, "Whisper hears only the first 30 s of 36 s"),
    ]
    assert not ran.json["passed"]
    assert asrdata.check("m.json", audio="none", featurizer="whisper", max_duration=30).passed
    assert asrdata.check("m.json", audio="none", featurizer={"pad_audio": 1.0}).passed


VOCABULARIES = {
    "vocab.json": json.dumps({"<pad>": 0, "[UNK]": 1, "|": 2, "a": 3, "é": 4, "1": 5}).encode(),
    "list.json": json.dumps([" ", "a", "é", "1"]).encode("utf-16"),
    "vocab.json.gz": gzip.compress(b'{"|": 0, "a": 1, "\\u00e9": 2, "1": 3}'),
    "vocab.txt": "\ufeff \r\na \r\né\r\n1\r\n".encode(),
    "tokens.txt": "<blk> 0\n▁ 1\na 2\né 3\n1 4\n#0 5\n".encode(),
    "dict.ltr": "| 94802\na 51860 \né 9\n1 3\n".encode(),
    "chars.vocab": "<unk>\t0\n<space>\t-1.5\na\t-2.1\né\t-3\n1\t-4\n".encode(),
}


@pytest.mark.parametrize("name", VOCABULARIES)
def test_labels_are_read_from_a_file(name):
    Path(name).write_bytes(VOCABULARIES[name])
    write_rows("m.json", [row("a.wav", text="a é 1"), row("b.wav", text="vocab")])
    for labels in name, Path(name):
        result = asrdata.check("m.json", audio="none", labels=labels)
        assert result.settings["labels"] == [" ", "1", "a", "é"]
        assert [(p.kind, p.line) for p in result.problems] == [("unknown_characters", 2)]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "Cannot open vocab.json"),
        (b"", "neither a JSON object"),
        (b'{"<pad>": 0}', "lists no labels"),
        (b'{"a": 0, "the": 1, "ing": 2}', "subwords or words, such as 'ing'"),
        (b'{"eng": {"a": 0}, "deu": {"a": 0}}', "one language"),
        (b'{"\xe9": 0}', "0xe9 is not UTF-8"),
    ],
)
def test_a_file_that_holds_no_alphabet_is_refused(content, words):
    write_rows("m.json", [row()])
    if content is not None:
        Path("vocab.json").write_bytes(content)
    with pytest.raises(asrdata.UsageError, match=words):
        asrdata.check("m.json", audio="none", labels="vocab.json")


def test_an_alphabet_stays_one_and_its_file_is_no_output():
    write_rows("m.json", [row(text="abc")])
    Path("abc").write_text("x\n")
    for alphabet in "abc", "abc./":
        assert asrdata.check("m.json", audio="none", labels=alphabet).problems == ()
    Path("vocab.txt").write_text("a\n")
    with pytest.raises(asrdata.UsageError):
        asrdata.check("m.json", audio="none", labels="vocab.txt", csv="vocab.txt")
    assert Path("vocab.txt").read_text() == "a\n"


@pytest.fixture
def phone_row():
    pytest.importorskip("av")
    from tests.audio.test_media import write_recording

    write_recording("phone.m4a", "aac", seconds=1)
    return row(Path("phone.m4a").absolute(), 1.0, "the dog")


def list_decoder_warnings(result):
    return [p.message for p in result.problems if p.kind == "trainer_cannot_decode"]


def test_a_phone_recording_is_not_ready_until_it_is_flac(phone_row):
    write_rows("m.json", [phone_row])
    result = asrdata.report("m.json", output="r.html")
    assert result.verdict == "No errors found, but the trainer may be unable to decode some audio."
    assert list_decoder_warnings(result.check) == [
        "the audio is MP4: NeMo's classic loader stops at it, and Lhotse needs FFmpeg for it, "
        "through torchcodec, torchaudio or audioread"
    ]
    assert "FLAC with `convert" in result.changes[0]
    asrdata.convert("m.json", output="shar", to="shar")
    assert asrdata.check("shar").problems == ()


def test_each_loader_is_judged_by_its_own_decoder(phone_row):
    write_tar("audio_0.tar", {"phone.m4a": Path("phone.m4a").read_bytes()})
    write_rows("tarred.json", [row("phone.m4a", shard_id=0)])
    (message,) = list_decoder_warnings(asrdata.check("tarred.json", tarred="audio_0.tar"))
    assert message.endswith("NeMo's Lhotse loader skips it as corrupted")

    config = write_run()
    write_rows("train.json", [phone_row, *read_rows("train.json")])
    classic = asrdata.check(config=config)
    assert list_decoder_warnings(classic) == ["the audio is MP4: NeMo's classic loader stops at it"]
    assert classic.problems[-1].kind == "nemo_refuses"

    asrdata.convert("train.json", output="cuts.jsonl")
    (message,) = list_decoder_warnings(asrdata.check("cuts.jsonl"))
    assert message.startswith("the audio is MP4: Lhotse needs FFmpeg")
    asrdata.read_cuts("cuts.jsonl").resample(8000).to_file("resampled.jsonl")
    assert list_decoder_warnings(asrdata.check("resampled.jsonl")) == [message]


def test_our_own_loader_needs_no_warning(phone_row):
    write_rows("m.json", [phone_row])
    loader = asrdata.make_dataloader({"manifest_filepath": "m.json", "batch_size": 1})
    assert list_decoder_warnings(asrdata.report(loader, output="r.html").check) == []
