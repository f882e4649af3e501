import os
import shutil
from pathlib import Path

import lhotse
import numpy as np
import pytest
from lhotse import CutSet
from lhotse.recipes import prepare_librispeech

import asrdata
from asrdata.corpora import part_lines
from asrdata.errors import AsrDataError, UsageError
from tests.helpers import read_rows, snapshot, wav_bytes, write_audio, write_rows, write_tar


def texts(manifest):
    return {Path(r["audio_filepath"]).name: r["text"] for r in read_rows(manifest)}


@pytest.fixture
def corpus():
    for part, speaker in ("dev-clean", 7), ("test-clean", 8):
        chapter = f"in/LibriSpeech/{part}/{speaker}/1/{speaker}-1"
        write_audio(f"{chapter}-0000.flac", 1.5)
        write_rows(f"{chapter}.trans.txt", [f"{speaker}-1-0000 IT'S ME"])
    write_rows("in/LibriSpeech/SPEAKERS.TXT", [";ID |SEX", "7 | F | dev-clean | 1 | |A|B"])
    return Path("in/LibriSpeech")


def test_librispeech_equals_lhotses_recipe(shared, librispeech):
    theirs = prepare_librispeech(shared / "data/LibriSpeech")
    counts = {}
    for part, manifests in theirs.items():
        cuts = CutSet.from_file(librispeech / f"cuts_{part}.jsonl.gz").to_eager()
        lhotse.validate(cuts, read_data=True)
        ours = {c.id: (c.duration, c.supervisions[0].speaker, c.supervisions[0].text) for c in cuts}
        assert ours == {
            s.id: (s.duration, s.speaker, s.text.lower()) for s in manifests["supervisions"]
        }
        assert {(s.gender in "FM", s.language) for c in cuts for s in c.supervisions} == {
            (True, "en")
        }
        assert [r["duration"] for r in read_rows(librispeech / f"{part}.json")] == [
            c.duration for c in cuts
        ]
        counts[part] = len(cuts)
    assert counts == {"train-clean-100": 140, "test-clean": 4, "dev-clean": 2}


@pytest.mark.parametrize(("below", "parts"), [("..", 2), (".", 2), ("dev-clean", 1)])
def test_the_corpus_may_be_the_folder_its_parent_or_one_part(corpus, below, parts):
    assert len(asrdata.prepare("librispeech", corpus / below, output="out").parts) == parts
    audio = os.path.abspath(corpus / "dev-clean/7/1/7-1-0000.flac")
    fields = {"duration": 1.5, "text": "it's me", "speaker": "7", "gender": "F", "lang": "en"}
    assert read_rows("out/dev-clean.json") == [{"audio_filepath": audio, **fields}]


def test_a_second_run_redoes_only_what_changed(corpus):
    def up_to_date(**options):
        return [
            p.up_to_date
            for p in asrdata.prepare("librispeech", corpus, output="out", **options).parts
        ]

    assert up_to_date() == [False, False]
    assert up_to_date() == [True, True]
    write_audio(corpus / "test-clean/8/1/8-1-0000.flac", 2.0)
    assert up_to_date() == [True, False]
    os.truncate("out/dev-clean.json", 5)
    assert up_to_date() == [False, True]
    assert up_to_date(keep_case=True) == [False, False]
    assert texts("out/dev-clean.json") == {"7-1-0000.flac": "IT'S ME"}


def test_unreadable_audio_in_one_part_leaves_all_parts_as_they_were(corpus):
    asrdata.prepare("librispeech", corpus, output="out")
    before = snapshot("out")
    (corpus / "test-clean/8/1/8-1-0000.flac").write_text("junk")
    with pytest.raises(AsrDataError, match=r"8-1.trans.txt:1: cannot decode"):
        asrdata.prepare("librispeech", corpus, output="out", keep_case=True)
    assert snapshot("out") == before
    with pytest.raises(UsageError, match="no part train"):
        asrdata.prepare("librispeech", corpus, output="out", parts="train")


def test_an4():
    write_audio("an4/wav/an4_clstk/fash/an1-fash-b.sph", format="NIST")
    write_audio("an4/wav/an4_clstk/fash/an9-fash-b.sph", format="NIST")
    write_rows("an4/etc/an4_train.transcription", ["<s> GO ON </s> (an1-fash-b)", "NO (an2-mx-b)"])
    (part,) = asrdata.prepare("an4", ".", output="out").parts
    assert (len(part.without_text), part.without_audio[0][-11:]) == (1, "2: an2-mx-b")
    (cut,) = CutSet.from_file(part.cuts)
    assert (cut.supervisions[0].text, cut.speaker, cut.load_audio().shape) == (
        "go on",
        "fash",
        (1, 16_000),
    )


def test_aishell_with_speakers_still_packed():
    write_tar(
        "data_aishell/wav/S0002.tar.gz",
        {f"train/S0002/BAC009S0002W012{n}.wav": wav_bytes() for n in (2, 3)},
        "w:gz",
    )
    write_rows(
        "data_aishell/transcript/aishell_transcript_v0.8.txt", ["BAC009S0002W0122 你好 世界"]
    )
    before = snapshot("data_aishell")
    (part,) = asrdata.prepare("aishell", "data_aishell", output="out").parts
    assert texts("out/train.json") == {"BAC009S0002W0122.wav": "你好世界"}
    assert len(part.without_text) == 1
    assert snapshot("data_aishell") == before


def test_real_an4_and_aishell(shared):
    an4 = asrdata.prepare("an4", shared / "data/an4", output="an4").parts
    assert sum(part.utterances for part in an4) == 76
    assert [part.utterances + len(part.without_audio) for part in an4] == [948, 130]
    aishell = asrdata.prepare("aishell", shared / "data/data_aishell", output="aishell").parts
    assert [(part.name, part.utterances) for part in aishell] == [("dev", 1), ("test", 1)]


@pytest.fixture
def folder():
    write_audio("talks/a.wav")
    write_audio("talks/deep/b.FLAC", format="FLAC")
    Path("talks/._a.wav").write_text("resource fork")
    return Path("talks")


def test_a_folder_with_no_text_and_then_with_some(folder):
    asrdata.prepare("folder", folder, output="out")
    assert texts("out/talks.json") == {"a.wav": "", "b.FLAC": ""}
    (folder / "a.txt").write_text("Hello,\r\nyou\r\n", "utf-16")
    (folder / "lost.txt").write_text("x")
    with pytest.warns(asrdata.AsrDataWarning, match="1 (recording|transcript) without"):
        (part,) = asrdata.prepare("folder", folder, output="out").parts
    assert texts("out/talks.json") == {"a.wav": "Hello, you"}
    assert (len(part.without_text), len(part.without_audio)) == (1, 1)


@pytest.mark.parametrize(
    "table",
    [
        'file_name,text\na.wav,"""So, yes"\ndeep/b.FLAC,007\n',
        '\ufeffMy export\r\n\r\nText;File Name;\r\n"""So, yes";a;\r\n;;\r\n007;deep\\b.FLAC;\r\n',
        'client_id\tpath\tsentence\nx\ta.wav\t"So, yes\ny\tb.FLAC\t007\n',
        'a|"So, yes|so yes\nb|007|seven\n',
    ],
)
def test_a_folder_with_a_table(folder, table):
    (folder / "metadata.csv").write_bytes(table.encode())
    asrdata.prepare("folder", folder, output="out")
    assert texts("out/talks.json") == {"a.wav": '"So, yes', "b.FLAC": "007"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (b"path,text\na.wav,so, yes\n", r"t.csv:2: the row has 3 cells"),
        (b'path,text\na.wav,"open\nb,x\n', r"t.csv:2: .*Close the quotation"),
        (b"path,text\na.wav,\xe9t\xe9\n", r"t.csv:2: .*legacy code page"),
        (b"path,text\nb.FLAC,x\n", r"t.csv:2: 2 files are called"),
    ],
)
def test_an_ambiguous_table_is_refused(folder, table, message):
    shutil.copytree(folder / "deep", folder / "twin")
    Path("t.csv").write_bytes(table)
    with pytest.raises(AsrDataError, match=message):
        asrdata.prepare("folder", folder, output="out", transcripts="t.csv")


def test_the_synthetic_corpus_has_librispeechs_shape(demo_folder):
    rows = read_rows(demo_folder / "train-synthetic.json")
    seconds, characters = np.array([(r["duration"], len(r["text"])) for r in rows]).T
    assert len(rows) == 240
    assert seconds.min() < 3 < 11 < seconds.mean() < np.median(seconds) < 15
    assert 0.7 < np.corrcoef(seconds, characters)[0, 1] < 0.97
    assert "SYNTHETIC" in (demo_folder / "synthetic-corpus/README.TXT").read_text()


def test_a_table_may_hold_segments_and_never_lends_text_to_another_file(folder):
    rows = [
        "id\tclip\tstart\tend\ttext",
        'x\ta.wav\t0.25\t0.75\t"two\nlines"',
        "y\tother/a.wav\t0\t1\twrong",
    ]
    write_rows(folder / "t.tsv", rows)
    (part,) = asrdata.prepare("folder", folder, output="out").parts
    (written,) = read_rows(part.manifest)
    assert (written["offset"], written["duration"], written["text"]) == (0.25, 0.5, "two lines")
    assert len(part.without_audio) == 1


@pytest.mark.parametrize("table", ["filename,duration\na.wav,1.0\n", "a.wav|spk1|hello there\n"])
def test_a_table_without_a_clear_text_column_is_refused(folder, table):
    (folder / "t.csv").write_text(table)
    with pytest.raises(UsageError, match="text"):
        asrdata.prepare("folder", folder, output="out")


def test_text_in_a_folder_of_its_own_and_audio_that_we_cannot_read(folder):
    write_rows(folder / "txt/a.txt", ["found"])
    (folder / "c.wma").touch()
    result = asrdata.prepare("folder", folder, output="out")
    assert texts("out/talks.json") == {"a.wav": "found"}
    assert "c.wma" in result.warnings[-1]


def test_a_users_manifest_that_looks_like_ours_is_kept():
    write_audio("train/a.wav")
    Path("train/a.txt").write_text("some words")
    Path("data").mkdir()
    theirs = '{"audio_filepath":"/corpus/x.wav","duration":1.0,"text":"theirs"}\n'
    Path("data/train.json").write_text(theirs)
    with pytest.raises(asrdata.AsrDataError, match="replaces only its own files"):
        asrdata.prepare("folder", "train", output="data")
    assert Path("data/train.json").read_text() == theirs


def test_the_quick_way_writes_the_bytes_of_the_careful_way(folder, monkeypatch):
    write_audio("talks/c.wav", 0.7, rate=22_050)
    lines = [
        "path,text,start,end,id,speaker,gender,language,channel,audio_file,note",
        "a,whole,,,,,,,,,",
        "a,a segment,0.25,0.75,x,ann,F,en,1,a,so",
        "b,to the end,0.5,,x,bob,,,,,",
        "c,rounded up,0.1,0.705,,,,,,,",
        "c,,0,,,,,,,,",
    ]
    write_rows("t.csv", lines)
    quick_results = []

    def record(task, encode=part_lines.encode_plain_task):
        quick_results.append(encode(task))
        return quick_results[-1]

    for output, encode in ("quick", record), ("careful", lambda task: None):
        monkeypatch.setattr(part_lines, "encode_plain_task", encode)
        asrdata.prepare("folder", folder, output=output, transcripts="t.csv", jobs=1)
    assert [len(result.durations) for result in quick_results] == [5]
    for name in "talks.json", "cuts_talks.jsonl.gz":
        assert Path("quick", name).read_bytes() == Path("careful", name).read_bytes()
