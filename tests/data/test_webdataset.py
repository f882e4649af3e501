"""WebDataset's tars as a source, on shards that `webdataset` wrote."""

import tarfile
from pathlib import Path

import pytest
import webdataset

import asrdata
from asrdata.errors import AsrDataError, UsageError
from tests.audio.test_media import write_recording
from tests.embedded import count_seconds, decode, describe_batches, describe_cuts, encode_noise
from tests.helpers import row, write_audio, write_rows, write_tar


def write_shard(path, samples):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with webdataset.TarWriter(path) as writer:
        for sample in samples:
            writer.write(sample)
    return path


def make_samples(count, first=0):
    return [
        {"__key__": f"talk/{n}", "flac": encode_noise(count_seconds(n), n), "txt": f"número {n}"}
        for n in range(first, first + count)
    ]


def read_as_webdataset(pattern):
    samples = webdataset.WebDataset(pattern, shardshuffle=False)
    return [(sample["txt"].decode(), decode(sample["flac"]).tolist()) for sample in samples]


def test_samples_are_those_that_webdataset_reads():
    write_shard("shards/train-000.tar", make_samples(3))
    write_shard("shards/train-001.tar", make_samples(2, first=3))
    expected = read_as_webdataset("shards/train-{000..001}.tar")
    assert len(expected) == 5
    for name in "shards", "shards/train-{000..001}.tar":
        cuts = list(asrdata.read_cuts(name))
        assert describe_cuts(cuts) == expected
        assert [cut.id for cut in cuts] == [f"talk/{n}" for n in range(5)]
        assert [cut.duration for cut in cuts] == [count_seconds(n) for n in range(5)]
    train_ds = {"manifest_filepath": "shards", "batch_size": 2, "shuffle": True}
    assert sorted(describe_batches(asrdata.make_dataloader(train_ds))) == sorted(expected)
    assert asrdata.check("shards", audio="decode").problems == ()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_may_be_saved_as_windows_does(encoding):
    (sample,) = make_samples(1)
    (cut,) = asrdata.read_cuts(write_shard("a.tar", [{**sample, "txt": "sí\r\n".encode(encoding)}]))
    assert cut.supervisions[0].text == "sí"


def test_the_keys_of_json_are_columns():
    about = {"id": "EN_1", "wav": "old/EN_1.mp3", "text": "hi", "duration": 0.5, "speaker": "S1"}
    sample = {"__key__": "a", "wav": encode_noise(0.5, format="WAV"), "json": {**about, "mos": 3.5}}
    (cut,) = asrdata.read_cuts(write_shard("a.tar", [sample]))
    assert describe_cuts([cut]) == [("hi", decode(sample["wav"]).tolist())]
    assert cut.id == "EN_1"
    assert cut.supervisions[0].speaker == "S1"
    assert cut.custom["mos"] == 3.5


def test_two_audio_files_need_a_choice():
    sample = {"__key__": "a", "in.flac": encode_noise(0.1), "out.flac": encode_noise(0.2)}
    write_shard("a.tar", [{**sample, "txt": "x"}])
    with pytest.raises(UsageError, match=r"--columns audio=in\.flac"):
        asrdata.check("a.tar")
    for extension, seconds in ("in.flac", 0.1), ("out.flac", 0.2):
        (cut,) = asrdata.read_cuts("a.tar", columns=f"audio={extension}")
        assert cut.duration == seconds


def test_a_video_is_the_audio_only_if_there_is_no_other():
    video = Path(write_recording("talk.mp4", "aac", has_picture=True, seconds=1).path).read_bytes()
    samples = [
        {"__key__": "a", "mp4": video, "txt": "x"},
        {"__key__": "b", "mp4": video, "flac": encode_noise(0.1), "txt": "y"},
    ]
    write_shard("a.tar", samples)
    for columns, expected in (None, [1, 0.1]), ("audio=mp4", [1, 1]):
        durations = [cut.duration for cut in asrdata.read_cuts("a.tar", columns=columns)]
        assert durations == pytest.approx(expected, abs=0.03)


def test_two_texts_that_differ_need_a_choice():
    sample = {"__key__": "a", "flac": encode_noise(0.1), "txt": "Hi!", "json": {"text": "hi"}}
    write_shard("a.tar", [sample])
    with pytest.raises(UsageError, match="--columns text=txt"):
        asrdata.check("a.tar")
    (cut,) = asrdata.read_cuts("a.tar", columns="text=txt")
    assert cut.supervisions[0].text == "Hi!"


def test_bad_samples_are_named_and_the_first_need_not_be_whole():
    samples = make_samples(6)
    del samples[0]["txt"], samples[1]["flac"]
    samples[2]["txt"] = "café".encode("cp1252")
    samples[3]["json"] = b"{broken"
    samples[4]["__key__"] = "caf\udce9"
    result = asrdata.check(write_shard("a.tar", samples))
    kinds = "empty_text", "missing_field", "bad_encoding", "bad_json", "bad_encoding"
    assert {problem.line: problem.kind for problem in result.problems} == dict(enumerate(kinds, 1))


@pytest.mark.parametrize("place", ["offset", "offset_data"])
def test_a_tar_that_is_cut_short_stops_even_with_skip_bad(place):
    write_shard("a.tar", make_samples(4))
    with tarfile.open("a.tar") as tar:
        end = getattr(tar.getmember("talk/3.flac"), place)
    Path("a.tar").write_bytes(Path("a.tar").read_bytes()[:end])
    with pytest.raises(AsrDataError, match="cut short"):
        asrdata.padding("a.tar", sampler={"batch_size": 1}, skip_bad=True)


def test_a_key_that_comes_twice_is_not_given_the_wrong_audio():
    samples = make_samples(3)
    samples[2]["__key__"] = samples[0]["__key__"]
    with pytest.raises(AsrDataError, match=r"talk/0\.flac' twice"):
        list(asrdata.read_cuts(write_shard("a.tar", samples)))


def test_other_tars_are_refused_with_advice():
    write_audio("a.wav")
    write_rows("a.json", [row()])
    asrdata.convert("a.json", output="tarred", to="tarred")
    asrdata.convert("a.json", output="shar", to="shar")
    cases = {
        write_shard("a.tar.gz", make_samples(1)): "unpack it",
        write_tar("notes.tar", {"a.txt": b"x"}): "without audio",
        "tarred/audio_0.tar": "tarred set",
        "shar/recording.000000.tar": "Shar",
    }
    for path, advice in cases.items():
        with pytest.raises(UsageError, match=advice):
            asrdata.check(path)
