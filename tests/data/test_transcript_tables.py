"""Tables and other toolkits' lists: as sources, and paired with a folder by `prepare`."""

import io
import json
import re
import shlex
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import soundfile

import asrdata
from asrdata.config.columns import parse_columns
from asrdata.errors import AsrDataError, UsageError
from tests.helpers import noise, read_rows, write_audio, write_rows, write_tables

WHOLE = [("a", 0, 4, "One line."), ("b", 0, 2, "And another one.")]
SEGMENTS = [("a", 0.25, 1.25, "One line."), ("a", 2, 1, "And another one.")]
COMMON_VOICE = "client_id\tpath\tsentence_id\tsentence\tup_votes\tlocale\tsegment"


@pytest.fixture(autouse=True)
def recordings():
    return {
        "a": write_audio("corpus/wavs/a.wav", 4.0, seed=1),
        "b": write_audio("corpus/wavs/b.wav", 2.0, rate=8000, seed=2),
    }


def summarize(manifest):
    return [
        (Path(row["audio_filepath"]).stem, row.get("offset", 0), row["duration"], row["text"])
        for row in read_rows(manifest)
    ]


def prepare(table, **options):
    (part,) = asrdata.prepare("folder", "corpus", output="out", transcripts=table, **options).parts
    return summarize(part.manifest)


def convert(source, **options):
    asrdata.convert(source, output="converted.json", to="nemo", **options)
    return summarize("converted.json")


LAYOUTS = {
    "two columns": (["a\tOne line.", "b\tAnd another one."], WHOLE),
    "text first": (["One line.,wavs/a.wav", "And another one.,wavs/b.wav"], WHOLE),
    "LJSpeech": (["a|One line.|1 line.", "b|And another one.|and another one"], WHOLE),
    "Piper": (["a|first_narrator|One line.", "b|first_narrator|And another one."], WHOLE),
    "Piper, two names": (["a|alice|One line.", "b|bob|And another one."], WHOLE),
    "Piper, numbers": (["a.wav|7|One line.", "b.wav|7|And another one."], WHOLE),
    "speaker last": (["a|One line.|s1", "b|And another one.|s1"], WHOLE),
    "phonemes last": (["a|One line.|wVn laIn", "b|And another one.|@nd @nVD3 wVn"], WHOLE),
    "nothing last": (
        ["a|One line.|", "b|And another one.|", "b|So!|x"],
        [*WHOLE, ("b", 0, 2, "So!")],
    ),
    "numbered sentences": (
        ["path,sentence,text,transcript", "a,1,One line.,", "b,2,And another one.,"],
        WHOLE,
    ),
    "measurements": (["path,snr,c50,text", "a,1.5,3,One line.", "b,2,9,And another one."], WHOLE),
    "audio folder": (
        [
            {"file_name": "wavs/a.wav", "transcription": "One line.", "tags": [1]},
            {"file_name": "wavs/b.wav", "transcription": "And another one."},
        ],
        WHOLE,
    ),
    "WeNet": (
        [
            {"key": "x", "wav": "wavs/a.wav", "txt": "One line.", "start": 0.25, "end": 1.5},
            {"key": "y", "wav": "wavs/a.wav", "txt": "And another one.", "start": 2, "end": 3},
        ],
        SEGMENTS,
    ),
    "stop": (
        ["path,start,stop,text", "a.wav,0.25,1.5,One line.", "a.wav,2,3,And another one."],
        SEGMENTS,
    ),
    "decimal commas": (
        ["path;text;start;end", "a.wav;One line.;0,25;1,500", "a.wav;And another one.;2;3"],
        SEGMENTS,
    ),
    "units in the headings": (
        [
            "path,Start (ms),duration_ms,text",
            "a,250,1250,One line.",
            "a,2000,1000,And another one.",
        ],
        SEGMENTS,
    ),
    "clock times": (
        [
            "path\tstart\tend\ttext",
            "a.wav\t00:00:00,250\t0:01.5\tOne line.",
            "a.wav\t0:02\t0:00:03\tAnd another one.",
        ],
        SEGMENTS,
    ),
    "open ends": (
        ["path,start,end,text", "a.wav,,1.5,x", "a.wav,3,,y", "b.wav,,,z"],
        [("a", 0, 1.5, "x"), ("a", 3, 1, "y"), ("b", 0, 2, "z")],
    ),
    "SpeechBrain's CSV": (
        [
            "ID, duration, wav, start, stop, spk_id, wrd",
            "x, 4.0, $data_root/wavs/a.wav, 16000, 40000, s, ONE",
            "y, 2.0, $data_root/wavs/b.wav, 8000, 12000, s, TWO",
            "z, 2.0, $data_root/wavs/b.wav, 0, 0, s, ALL",
        ],
        [("a", 1, 1.5, "ONE"), ("b", 1, 0.5, "TWO"), ("b", 0, 2, "ALL")],
    ),
    "SpeechBrain's headings with seconds": (
        ["ID,duration,wav,start,stop,text", "x,2,a.wav,1,3,ONE"],
        [("a", 1, 2, "ONE")],
    ),
    "SpeechBrain's JSON": (
        json.dumps(
            {
                "x": {"wav": "{data_root}/wavs/a.wav", "length": 4.0, "words": "ALL"},
                "y": {"wav": {"file": "wavs/b.wav", "start": 8000, "stop": 12000}, "words": "TWO"},
            },
            indent=2,
        ).split("\n"),
        [("a", 0, 4, "ALL"), ("b", 1, 0.5, "TWO")],
    ),
    "FLEURS": (
        [
            '7\ta.wav\t"One, line.\tone line\to n e |\t64000\tFEMALE',
            '7\ta.wav\tOne line."\tone more\to n e |\t64000\tMALE',
        ],
        [("a", 0, 4, "one line"), ("a", 0, 4, "one more")],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_known_layout_gives_the_same_rows_as_a_source_and_to_prepare(layout):
    lines, expected = LAYOUTS[layout]
    table = write_rows("corpus/t.tsv" if layout == "FLEURS" else "corpus/t.csv", lines)
    if layout == "FLEURS":
        Path("corpus/audio").mkdir()
        Path("corpus/wavs").rename("corpus/audio/t")
    assert prepare(table) == expected
    assert convert(table) == expected


def test_a_table_serves_the_commands_and_the_loader(cli, recordings):
    table = write_rows("corpus/data.list", LAYOUTS["WeNet"][0])
    assert cli("check", table, "--decode").code == 0
    assert cli("padding", table).code == 0
    assert cli("check", table, "--fix", "fixed.json").code == 0
    assert summarize("fixed.json") == SEGMENTS
    first, _ = asrdata.read_cuts(table)
    assert first.id == "x"
    np.testing.assert_array_equal(first.load_audio(), recordings["a"][:, 4000:24000])
    (batch,) = asrdata.make_dataloader({"batch_size": 2, "num_workers": 0}, sources=table)
    assert dict(zip(batch.ids, batch.audio_lengths.tolist(), strict=True)) == {
        "x": 20_000,
        "y": 16_000,
    }


DOUBTS = {
    "a speaker or a text": (["a|spk1|hello there"], "text=3", [("a", 0, 4, "hello there")]),
    "numbers": (["a.wav,7", "b.wav,8"], "text=none", [("a", 0, 4, ""), ("b", 0, 2, "")]),
    "mostly counts": (
        ["a.wav,6.4E+04", "b.wav,n/a"],
        "text=2",
        [("a", 0, 4, "6.4E+04"), ("b", 0, 2, "n/a")],
    ),
    "four columns": (["1,a.wav,f,so it is"], "text=4", [("a", 0, 4, "so it is")]),
    "an unknown heading": (["clip,said", "a.wav,so it is"], "text=said", [("a", 0, 4, "so it is")]),
    "two texts": (["path,transcript,sentence", "a,x,y"], "text=sentence", [("a", 0, 4, "y")]),
    "two recordings": (["path,wav,text", "a.wav,b.wav,x"], "audio=path", [("a", 0, 4, "x")]),
    "begin": (["path,begin,end,text", "a,1,3,x"], "start=begin", [("a", 1, 2, "x")]),
    "from and to": (["path,from,to,text", "a,1,3,x"], "start=from,end=to", [("a", 1, 2, "x")]),
    "onset and offset": (
        ["path,onset,offset,text", "a,1,3,x"],
        "start=onset,end=offset",
        [("a", 1, 2, "x")],
    ),
    "a length": (["path,start,len,text", "a,1,2,x"], "duration=len", [("a", 1, 2, "x")]),
    "a date": (["path,end,text", "a,2024-05-01,x"], "end=none", [("a", 0, 4, "x")]),
    "a unit": (["path,start,end,text", "a,1000,3000,x"], "unit=ms", [("a", 1, 2, "x")]),
    "an empty text": (["path,text,sentence", "a,,y"], "text=sentence", [("a", 0, 4, "y")]),
    "a long title": (["path,text_tn,title", "a,x,so it is"], "text=text_tn", [("a", 0, 4, "x")]),
    "files of text": (["a.wav,txt/a.txt"], "text=none", [("a", 0, 4, "")]),
    "an id and a video": (["id,source,text", "a,talk.mp4,x"], "audio=id", [("a", 0, 4, "x")]),
    "a span without a header": (["a.wav,1,3,x"], "text=4,start=2,end=3", [("a", 1, 2, "x")]),
    "a length without a header": (["a.wav,3,1,x"], "text=4,start=2,duration=3", [("a", 3, 1, "x")]),
    "joined words": (
        ["path,segmentStart,timeEnd,text", "a,1,3,x"],
        "start=segmentstart,end=timeend",
        [("a", 1, 2, "x")],
    ),
    "in and out": (["path,In,Out,text", "a,0:01,0:03,x"], "start=in,end=out", [("a", 1, 2, "x")]),
    "another language": (
        ["path;Anfang;Ende;text", "a;0,5;2;x", "a;2;3;y"],
        "start=anfang,end=ende",
        [("a", 0.5, 1.5, "x"), ("a", 2, 1, "y")],
    ),
    "beside a start": (["path,start,fin,text", "a,1,3,x"], "end=fin", [("a", 1, 2, "x")]),
    "beside an end": (["path,van,end,text", "a,1,3,x"], "start=van", [("a", 1, 2, "x")]),
    "a range": (["path,timestamp,text", "a,0:01-0:03,x"], "start=none", [("a", 0, 4, "x")]),
    "a pair": ([{"wav": "a", "time": [1, 3], "text": "x"}], "start=none", [("a", 0, 4, "x")]),
    "a time code": (["path,begin,text", "a,00:00:01:12,x"], "start=none", [("a", 0, 4, "x")]),
    "a late time": (["path,begin,text", *["a,,x"] * 300, "a,1,y"], "start=begin", None),
    "a late key": (
        [{"wav": "a.wav", "text": "x"}] * 300 + [{"wav": "a.wav", "text": "y", "beginTime": 1}],
        "start=beginTime",
        None,
    ),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_doubt_stops_with_the_rows_and_the_option_that_settles_it(doubt):
    lines, columns, expected = DOUBTS[doubt]
    expected = expected or [("a", 0, 4, "x")] * 300 + [("a", 1, 3, "y")]
    table = write_rows("corpus/t.csv", lines)
    for read in prepare, convert:
        with pytest.raises(UsageError, match=r"\n  1.* \| 2.*\n  .*\ba\b") as stop:
            read(table)
        assert shlex.split(re.search("add (--columns .*)", str(stop.value))[1])[1] == columns
        assert read(table, columns=columns) == expected


@pytest.mark.parametrize("speakers", [("John Smith", "Mary Ann"), ("john smith", "john smith")])
def test_speakers_are_not_taken_for_the_text_of_spoken_commands(speakers):
    table = write_rows("t.csv", [f"a|yes|{speakers[0]}", f"b|yes|{speakers[1]}"])
    with pytest.raises(UsageError, match="no column is known to hold the text"):
        prepare(table)


def test_the_command_line_names_columns_and_rules_them_out(cli):
    write_rows("corpus/t.csv", ["clip,begin,said", "a,1,so it is"])
    columns = "audio=clip,text=3,start=none"
    assert cli("prepare", "folder", "corpus", "-o", "out", "--columns", columns).code == 0
    assert summarize("out/corpus.json") == [("a", 0, 4, "so it is")]
    assert cli("check", "corpus/t.csv", "--columns", columns).code == 0
    assert "no column 'spoken'" in cli("check", "corpus/t.csv", "--columns", "text=spoken").err


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("txet=2", "Did you mean 'text'"),
        ("text", "no '='"),
        ("unit=h", "ms"),
        ("id=1,id=2", "twice"),
    ],
)
def test_a_wrong_choice_of_columns_is_explained(columns, message):
    with pytest.raises(UsageError, match=message):
        parse_columns(columns)


def test_columns_that_only_resemble_times_stay_fields():
    heading = "path,text,duration,num_samples,timestamp,end_note,words"
    table = write_rows("corpus/t.csv", [heading, "a,x,4000,64000,1700000000,soft,1"])
    assert prepare(table) == [("a", 0, 4, "x")]
    assert read_rows("out/corpus.json")[0]["table_duration"] == "4000"


def test_a_title_and_a_row_without_a_file_are_listed_as_left_out():
    table = write_rows("t.csv", ["My report,", "a.wav,one line", "b.wav,another", ",two in all"])
    (part,) = asrdata.prepare("folder", "corpus", output="out", transcripts=table).parts
    assert (part.utterances, part.without_audio) == (2, ("t.csv:1: My report", "t.csv:4: "))


def test_a_phones_recording_is_taken_unless_it_has_been_converted():
    av = pytest.importorskip("av")
    for name in "a", "c":
        with av.open(f"corpus/wavs/{name}.m4a", "w") as container:
            stream = container.add_stream("aac", rate=16_000, layout="mono")
            frame = av.AudioFrame.from_ndarray(noise(1).T.copy(), format="fltp", layout="mono")
            frame.sample_rate = 16_000
            container.mux([*stream.encode(frame), *stream.encode(None)])
    prepare(write_rows("t.csv", ["a,one line", "b,another", "c,from a phone"]))
    names = [Path(row["audio_filepath"]).name for row in read_rows("out/corpus.json")]
    assert names == ["a.wav", "b.wav", "c.m4a"]


def test_parquet_with_paths_is_a_table_of_transcripts():
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    columns = {"sentence": ["One line.", "And another one."], "duration": [1.0, 1.0]}
    parquet.write_table(pyarrow.table({"path": ["a.wav", "b.wav"], **columns}), "t.parquet")
    assert prepare("t.parquet") == WHOLE
    audio = [{"bytes": Path("corpus/wavs/a.wav").read_bytes(), "path": "a.wav"}] * 2
    parquet.write_table(pyarrow.table({"audio": audio, **columns}), "embedded.parquet")
    with pytest.raises(UsageError, match="holds its own audio"):
        prepare("embedded.parquet")


def test_names_with_and_without_their_folder_may_be_mixed():
    table = write_rows("corpus/t.csv", ["path,text", "a.wav,x", "wavs/b.wav,y", "b.wav,z", "a,w"])
    assert [name for name, *_ in convert(table)] == ["a", "b", "b", "a"]


def test_the_text_field_may_name_a_column():
    table = write_rows("corpus/t.csv", ["path,text,spoken", "a,written,said"])
    assert convert(table, text_field="spoken") == [("a", 0, 4, "said")]


def test_bad_rows_of_a_source_are_named_and_the_rest_is_read():
    lines = [b"a,0,1,ok", b"a,2,1,back", b"a,x,1,word", b'a,0,"1,234",mark', b"a,0,1,\xe9", b"a,0"]
    Path("corpus/t.csv").write_bytes(b"\n".join([b"path,start,end,text", *lines, b",0,1,x"]))
    with pytest.raises(asrdata.BadRowsError) as stop:
        convert("corpus/t.csv")
    assert [(problem.line, problem.kind) for problem in stop.value.problems] == [
        *((line, "bad_value") for line in (3, 4, 5)),
        (6, "bad_encoding"),
        (7, "bad_value"),
        (8, "missing_field"),
    ]
    assert convert("corpus/t.csv", skip_bad=True) == [("a", 0, 1, "ok")]


@pytest.mark.parametrize(
    ("name", "labels"),
    [("train.wrd", ["ONE LINE", ""]), ("train.ltr", ["O N E | L I N E |", ""])],
)
def test_fairseq_with_its_word_file(name, labels):
    table = write_rows("lists/train.tsv", [str(Path("corpus").absolute()), "wavs/a.wav\t64000"])
    write_rows(f"lists/{name}", labels)
    assert prepare(table) == convert(table) == [("a", 0, 4, "ONE LINE")]
    write_rows(table, ["corpus/wavs", "a.wav\t64000", "b.wav\t16000"])
    assert convert(table) == [("a", 0, 4, "ONE LINE"), ("b", 0, 2, "")]
    write_rows(f"lists/{name}", labels[:1])
    with pytest.raises(UsageError, match=r"lists 2 recordings, and .* has 1 line"):
        prepare(table)


def test_fairseq_gives_lengths_without_audio_and_dalis_list_stays_dalis():
    write_rows("train.tsv", ["", "gone.flac\t24000"])
    assert convert("train.tsv", trust_manifest=True) == [("gone", 0, 1.5, "")]
    write_rows("list.tsv", ["corpus/wavs/a.wav\t3", "corpus/wavs/b.wav\t5"])
    assert convert("list.tsv") == [("a", 0, 4, ""), ("b", 0, 2, "")]


@pytest.mark.parametrize("first_line", ["", "# my list", "corpus/wavs/a.wav\tx"])
def test_dalis_labels_are_neither_lengths_nor_texts(first_line):
    write_rows("list.txt", [first_line, "corpus/wavs/a.wav\t3", "corpus/wavs/b.wav\t5"])
    if first_line:
        with pytest.raises(UsageError, match="no column is known to hold the text"):
            convert("list.txt")
    else:
        assert convert("list.txt") == [("a", 0, 4, ""), ("b", 0, 2, "")]


def test_a_manifest_that_lost_its_start_is_no_table():
    write_rows("m.json", ['"audio_filepath": "corpus/wavs/a.wav", "text": "x|y"}'])
    with pytest.raises(asrdata.BadRowsError, match="not valid JSON"):
        convert("m.json")


def test_fairseq_with_one_file_at_another_rate():
    write_rows("train.tsv", ["corpus/wavs", *["a.wav\t64000"] * 200, "b.wav\t16000"])
    assert convert("train.tsv")[-1] == ("b", 0, 2, "")


def test_common_voice_gives_all_splits_and_lengths_without_audio():
    for split, name in ("train", "a"), ("dev", "b"):
        write_audio(f"en/clips/{name}.mp3", 1.0, format="MP3")
        write_rows(f"en/{split}.tsv", [COMMON_VOICE, f'c1\t{name}.mp3\tf0\t"So, {split}\t2\ten\t'])
    write_rows("en/other.tsv", [COMMON_VOICE])
    write_rows("en/reported.tsv", ["sentence_id\tsentence\tlocale\treason"])
    write_rows("en/clip_durations.tsv", ["clip\tduration[ms]", "a.mp3\t1008", "b.mp3\t1008"])
    result = asrdata.prepare("folder", "en", output="out")
    assert {part.name: part.utterances for part in result.parts} == {
        "dev": 1,
        "other": 0,
        "train": 1,
    }
    assert result.warnings == ()
    (row,) = read_rows("out/train.json")
    assert (row["text"], row["speaker"], row["lang"]) == ('"So, train', "c1", "en")
    assert asrdata.prepare("folder", "en", output="one", parts="dev").warnings == ()
    Path("en/clips/a.mp3").unlink()
    assert convert("en/train.tsv", trust_manifest=True) == [("a", 0, 1.008, '"So, train')]


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_an_audio_folder_gives_what_datasets_gives(name, monkeypatch):
    datasets = pytest.importorskip("datasets")
    for seed, folder in enumerate(("data/train/x", "data/train/y", "data/dev", "data/test_1")):
        write_audio(f"set/{folder}/u.wav", 0.5, seed=seed)
        text = f'"{folder}", I said'
        lines = ["file_name,transcription", f'u.wav,"""{folder}"", I said"']
        as_json = [{"file_name": "u.wav", "transcription": text}]
        write_rows(f"set/{folder}/{name}", lines if name.endswith("csv") else as_json)
    # Its own encoding of audio needs torchcodec, and has no part in which file belongs to a row.
    monkeypatch.setattr(datasets.Audio, "encode_example", lambda _, path: {"path": path})
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    theirs = datasets.load_dataset("audiofolder", data_dir="set", cache_dir="cache")
    theirs = theirs.cast_column("audio", datasets.Audio(decode=False))
    parts = asrdata.prepare("folder", "set", output="out").parts
    assert [part.name for part in parts] == list(theirs) == ["train", "validation", "test"]
    for part in parts:
        expected = sorted((r["audio"]["path"], r["transcription"]) for r in theirs[part.name])
        assert [(r["audio_filepath"], r["text"]) for r in read_rows(part.manifest)] == expected
    assert len(convert("set/data/train")) == 2
    with pytest.raises(UsageError, match="several splits"):
        convert("set")


def test_splits_in_capitals_stay_apart():
    for folder in "TRAIN", "Test":
        write_audio(f"set/{folder}/a.wav")
        write_rows(f"set/{folder}/metadata.csv", ["file_name,text", "a.wav,x"])
    parts = asrdata.prepare("folder", "set", output="out").parts
    assert [part.name for part in parts] == ["train", "test"]
    with pytest.raises(UsageError, match="several splits"):
        convert("set")


def test_one_table_for_several_splits_gets_a_warning():
    write_audio("set/data/train/a.wav")
    write_audio("set/data/test/b.wav")
    write_rows("set/metadata.csv", ["file_name,text", "data/train/a.wav,x", "data/test/b.wav,y"])
    result = asrdata.prepare("folder", "set", output="out")
    assert [warning.code for warning in result.warnings] == ["merged_splits"]


def test_a_split_never_borrows_a_recording_from_another():
    write_audio("set/train/a.wav")
    write_audio("set/test/b.wav")
    write_audio("set/test/c.wav")
    write_rows("set/train/metadata.csv", ["file_name,text", "a.wav,x", "b.wav,lost"])
    write_rows("set/test/metadata.csv", ["file_name,text", "b.wav,y"])
    train, test = asrdata.prepare("folder", "set", output="out").parts
    assert (train.utterances, len(train.without_audio), len(train.without_text)) == (1, 1, 0)
    assert (test.utterances, len(test.without_audio), len(test.without_text)) == (1, 0, 1)


@pytest.mark.parametrize(("stored", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_accents_match_however_they_are_stored(stored, typed):
    name, spelling = (unicodedata.normalize(form, "café") for form in (stored, typed))
    write_audio(f"mac/{name}.wav")
    write_rows("mac/metadata.csv", ["file_name,text", f"{spelling}.wav,x"])
    asrdata.prepare("folder", "mac", output="out")
    assert summarize("out/mac.json") == convert("mac") == [(name, 0, 1, "x")]
    write_rows(f"mac/{spelling}.txt", ["beside"])
    asrdata.prepare("folder", "mac", output="out")
    assert summarize("out/mac.json") == [(name, 0, 1, "beside")]


@pytest.mark.parametrize("table", [None, ["path,text", "a,", "b,"]])
def test_a_part_without_any_text_gets_a_warning_in_every_run(table):
    if table:
        write_rows("corpus/t.csv", table)
    for is_second_run in False, True:
        result = asrdata.prepare("folder", "corpus", output="out")
        assert result.parts[0].up_to_date == is_second_run
        assert [warning.code for warning in result.warnings] == ["no_text"]


def test_many_rows_keep_their_order_fields_and_unique_ids():
    lines = [f"{'ab'[number % 2]},row {number},{number}" for number in range(4200)]
    rows = prepare(write_rows("t.csv", ["path,text,take", *lines]), jobs=1)
    assert [text for *_, text in rows] == [f"row {number}" for number in range(4200)]
    assert read_rows("out/corpus.json")[-1]["take"] == "4199"
    assert len({cut["id"] for cut in read_rows("out/cuts_corpus.jsonl.gz")}) == 4200


def write_espnet_dump(clips):
    """Write an archive of ESPnet's kind, and the tables beside it."""
    places = []
    with open("data.ark", "wb") as archive:
        for key, (samples, rate, format) in clips.items():
            soundfile.write(audio := io.BytesIO(), samples, rate, format=format)
            size = len(audio.getvalue())
            width = (size.bit_length() + 7) // 8
            archive.write(f"{key} ".encode())
            places.append(f"{key} data.ark:{archive.tell()}")
            archive.write(b"AUDIO" + bytes([width]) + size.to_bytes(width, "little"))
            archive.write(audio.getvalue())
    counts = [f"{key} {len(samples)}" for key, (samples, _, _) in clips.items()]
    texts = [f"{key} one line" for key in clips]
    return write_tables("dump", wav=places, text=texts, utt2num_samples=counts)


@pytest.mark.parametrize("to", [None, "cuts", "kaldi"])
def test_an_espnet_dump_gives_its_samples(to):
    clips = {"u0": (noise(3), 16_000, "FLAC"), "u1": (noise(0.5, 8000), 8000, "WAV")}
    source = write_espnet_dump(clips)
    if to:
        asrdata.convert(source, output=(source := f"{to}.jsonl"), to=to)
    cuts = list(asrdata.read_cuts(source, allow_pipes=to == "kaldi"))
    assert [cut.duration for cut in cuts] == [3, 0.5]
    for cut, (samples, _, _) in zip(cuts, clips.values(), strict=True):
        np.testing.assert_array_equal(cut.load_audio(), samples.T)


def test_an_espnet_dump_states_its_lengths_and_a_cut_archive_is_named():
    dump = write_espnet_dump({"u0": (noise(2), 16_000, "FLAC")})
    Path("data.ark").write_bytes(Path("data.ark").read_bytes()[:1000])
    assert asrdata.padding(dump).rows.hours == pytest.approx(2 / 3600)
    write_rows("dump/utt2fs", ["u0 8000"])
    assert asrdata.padding(dump).rows.hours == pytest.approx(4 / 3600)
    with pytest.raises(AsrDataError, match=r"data\.ark ends inside the audio"):
        asrdata.convert(dump, output="cuts.jsonl")


def test_an_espnet_dump_may_have_a_file_for_each_channel():
    wav = ["u0 corpus/wavs/a.wav corpus/wavs/a.wav"]
    dump = write_tables("dump", wav=wav, audio_format=["multi_wav"], utt2num_samples=["u0 64000"])
    (cut,) = asrdata.read_cuts(dump)
    assert cut.load_audio().shape == (2, 64_000)


def test_an_end_and_a_duration_give_the_start():
    rows = ["path,end,duration,text", "a.wav,1.5,1.25,One line.", "a.wav,3,1,And another one."]
    assert prepare(write_rows("corpus/wavs/t.csv", rows)) == SEGMENTS


def test_fractions_of_milliseconds_are_not_taken_for_seconds():
    rows = ["path,duration,text", "a.wav,3999.9,One line.", "b.wav,1999.9,And another one."]
    with pytest.raises(UsageError, match="unit=ms"):
        asrdata.padding(write_rows("corpus/wavs/t.csv", rows))
