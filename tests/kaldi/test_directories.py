import os
from pathlib import Path

import lhotse
import numpy as np
import pytest

import asrdata
from asrdata.kaldi import SequentialReader, Wave, Writer
from tests.helpers import noise, read_rows, row, snapshot, write_audio, write_rows, write_tables


@pytest.fixture
def audio():
    """Every usual kind of line in wav.scp, and the samples that each segment means."""
    plain, flac = write_audio("a.wav", 3.0), write_audio("b b.flac", 2.0, seed=1)
    call, packed = (
        write_audio("c.sph", 2.0, channels=2, seed=2, format="NIST"),
        noise(1.0, seed=3).T,
    )
    with Writer("it's.ark") as writer:
        writer["d"] = Wave(packed, 16_000)
    write_tables(
        "dir",
        wav=[
            "a a.wav",
            "b flac -c -d -s 'b b.flac' |",
            "c sph2pipe -f wav -p -c 2 c.sph |",
            "d it's.ark:2",
        ],
        segments=[
            "s1-a a 0.5 1.5",
            "s1-b a 2 -1",
            "s2-a b 0 2",
            "s2-b c 0.25 1.25",
            "s2-c d 0.5 1",
        ],
        text=["s1-a one  two", "s1-b drei", "s2-a", "s2-b 四 五", "s2-c six"],
        utt2spk=["s1-a s1", "s1-b s1", "s2-a s2", "s2-b s2", "s2-c s2"],
        spk2gender=["s1 f", "s2 m"],
    )
    spans = plain[:, 8000:24_000], plain[:, 32_000:], flac, call[1:, 4000:20_000], packed[:, 8000:]
    return dict(zip(["s1-a", "s1-b", "s2-a", "s2-b", "s2-c"], spans, strict=True))


def assert_same_audio(cuts, audio):
    cuts = list(cuts)
    assert [cut.id for cut in cuts] == list(audio)
    for cut in cuts:
        assert np.array_equal(cut.load_audio(), audio[cut.id])


def problems(source, **options):
    return [(p.kind, p.place) for p in asrdata.check(source, **options).problems]


def table(path):
    return Path(path).read_text("utf-8").splitlines()


def test_lhotse_loads_every_kind_of_line_from_our_cuts(audio):
    asrdata.convert("dir", output="cuts.jsonl")
    assert_same_audio(cuts := lhotse.load_manifest("cuts.jsonl"), audio)
    lhotse.validate(cuts)
    spoken = [(s.text, s.speaker, s.gender) for cut in cuts for s in cut.supervisions]
    assert spoken[::3] == [("one  two", "s1", "f"), ("四 五", "s2", "m")]
    assert_same_audio(asrdata.read_cuts("dir/wav.scp", trust_manifest=True), audio)
    assert asrdata.stats("cuts.jsonl").frames == 550  # with no leave to run commands


@pytest.mark.parametrize("to", ["kaldi", "tarred", "shar"])
def test_conversion_keeps_the_samples(audio, to):
    asrdata.convert("dir", output="out", to=to)
    assert_same_audio(asrdata.read_cuts("out"), audio)


@pytest.mark.parametrize(
    "command",
    ["check --decode", "padding", "pessimistic -o out", "tune", "stats", "features -o out",
     "features -o out --format lhotse", "compare --a nemo --b nemo", "report -o out.html"],
)  # fmt: skip
def test_a_directory_is_a_source_for_every_command(audio, cli, command):
    name, *options = command.split()
    before, ran = snapshot("dir"), cli(name, "dir", *options, "--json")
    assert ran.code == 0, ran.err
    assert '"rows": 5' in ran.out
    assert snapshot("dir") == before


def test_a_directory_feeds_the_data_loader(audio):
    (batch,) = asrdata.make_dataloader({"manifest_filepath": "dir", "batch_size": 5})
    assert sorted(batch.audio_lengths.tolist()) == sorted(x.shape[1] for x in audio.values())


def test_tables_as_people_save_them_give_the_same_cuts(audio):
    asrdata.convert("dir", output="clean.jsonl")
    for name, encoding in ("text", "utf-16"), ("utt2spk", "utf-8-sig"), ("wav.scp", "utf-8"):
        lines = [line.replace(" ", "\t", 1) + " " for line in reversed(table(f"dir/{name}"))]
        Path("dir", name).write_bytes("\r\n\r\n".join(lines).encode(encoding))
    asrdata.convert("dir", output="messy.jsonl")
    assert read_rows("messy.jsonl") == read_rows("clean.jsonl")


def test_disagreements_and_repeats_are_reported_at_their_lines(audio, cli):
    write_tables(
        "dir",
        wav=["a a.wav", "idle a.wav", "a other.wav"],
        segments=[
            "u1 a 0 1",
            "u2 a 1 2",
            "u1 a 2 3",
            "u3 gone 0 1",
            "u4 a 2 1",
            "u5 a 2 3",
            "u6 a 0 .5",
        ],
        text=["u1 x", "u1 y", "u3 x", "u4 x", "u5 x", "u6 x", "u9 x"],
        utt2dur=["u1 1", "u2 1", "u3 1", "u4 1", "u5 7", "u6 long"],
    )
    os.remove("dir/utt2spk")
    assert problems("dir") == [
        ("tables_disagree", "dir/segments:2"),
        ("duplicate_key", "dir/segments:3"),
        ("tables_disagree", "dir/segments:4"),
        ("bad_value", "dir/segments:5"),
        ("tables_disagree", "dir/segments:6"),
        ("bad_value", "dir/segments:7"),
        ("duplicate_key", "dir/text:2"),
        ("tables_disagree", "dir/text:7"),
        ("unused_recording", "dir/wav.scp:2"),
        ("duplicate_key", "dir/wav.scp:3"),
    ]
    ran = cli("padding", "dir")
    assert ran.code == 1
    assert "dir/segments:3: u1 is also on line 1" in ran.err
    result = cli("padding", "dir", "--skip-bad", "--json").json
    assert (
        result["rows"]
        == result["utterances"] + sum(t["rows"] for t in result["left_out"].values())
        == 11
    )


def test_other_commands_run_only_on_request():
    write_audio("a.wav")
    write_tables(
        "dir", wav=["a touch ran; cat a.wav |", "b flac -c -d -s $(touch ran; echo a.wav) |"]
    )
    assert problems("dir") == [
        ("command_source", "dir/wav.scp:1"),
        ("command_source", "dir/wav.scp:2"),
    ]
    assert not Path("ran").exists()
    write_tables("dir", wav=["a cat a.wav |"])
    assert asrdata.stats("dir", allow_pipes=True).frames == 100


def test_a_written_directory_is_sorted_as_kaldi_requires():
    for name in "abc":
        write_audio(f"{name}.wav")
    stereo = write_audio("d.wav", channels=2, subtype="FLOAT")
    rows = [
        row("a.wav", speaker="z", text="two\nlines"),
        row("b.wav", speaker="B", id="has space", score=3),
        row("c.wav", speaker="B+"),
        row("d.wav", speaker="z"),
    ]
    result = asrdata.convert(write_rows("m.json", rows), output="out", to="kaldi", channel=0)
    assert table("out/utt2spk") == ["B!has_space-288f6e90 B", "B+!c B+", "z!a z", "z!d z"]
    assert table("out/spk2utt") == ["B B!has_space-288f6e90", "B+ B+!c", "z z!a z!d"]
    assert (table("out/text")[2], table("out/utt2dur")[2]) == ("z!a two lines", "z!a 1")
    assert np.array_equal(dict(SequentialReader("out/wav.scp"))["z!d"].samples, stereo[:1])
    for words in "start with their speaker", "1 row as it was", "these fields: score":
        assert words in " ".join(result.warnings)


def test_writing_again_removes_outdated_tables_and_never_an_input(audio, cli):
    asrdata.convert("dir", output="out", to="kaldi")
    assert table("out/segments")[:2] == ["s1-a a 0.5 1.5", "s1-b a 2 3"]
    before = snapshot("out")
    assert "is an input" in cli("convert", "out", "-o", "out", "--to", "kaldi").err
    assert "is an input" in cli("convert", "out", "-o", "out/text").err
    assert "is an input" in cli("convert", "dir", "-o", "it's.ark").err
    assert snapshot("out") == before
    asrdata.convert(write_rows("m.json", [row("a.wav", 3.0)]), output="out", to="kaldi")
    assert sorted(os.listdir("out")) == ["spk2utt", "text", "utt2dur", "utt2spk", "wav.scp"]


def test_nemo_rows_cannot_point_at_a_channel_or_into_an_archive(audio):
    result = asrdata.convert("dir", output="m.json", to="nemo", skip_bad=True)
    assert (result.rows.utterances, result.rows.left_out["not_convertible"].rows) == (3, 2)


@pytest.fixture
def stored(audio):
    asrdata.features("dir", output="dir", format="ark", featurizer="kaldi-fbank")
    return dict(SequentialReader("dir/feats.scp"))


def test_stats_use_stored_features_unless_others_are_asked_for(stored, cli):
    assert len(asrdata.stats("dir", featurizer="nemo").mean) == 64
    os.remove("a.wav")
    result = cli("stats", "dir", "-o", "out", "--by", "speaker", "--json").json
    frames = np.vstack(list(stored.values())).astype(float)
    assert (result["featurizer"], result["frames"], list(result["groups"])) == (
        None,
        540,
        ["s1", "s2"],
    )
    np.testing.assert_allclose(result["pooled"]["std"], frames.std(0), atol=1e-9)
    assert "stored" in cli("stats", "out", "out", "--merge").out
    with pytest.raises(asrdata.AsrDataError, match="stored features"):
        asrdata.Featurizer.from_preset("kaldi-fbank").with_statistics("out")


def test_a_directory_of_features_alone(stored):
    for name in "wav.scp", "segments", "utt2num_frames":
        os.remove(f"dir/{name}")
    assert asrdata.padding("dir").rows.hours == pytest.approx(5.4 / 3600)
    assert [(cut.num_frames, cut.num_features) for cut in asrdata.read_cuts("dir")][:1] == [
        (98, 23)
    ]
    asrdata.convert("dir", output="cuts.jsonl")
    asrdata.convert("cuts.jsonl", output="out", to="kaldi")
    assert table("out/feats.scp") == table("dir/feats.scp")
    assert table("out/utt2num_frames")[0] == "s1-a 98"


def test_damaged_features_and_wrong_frame_counts_are_bad_rows(stored, cli):
    os.truncate("dir/feats.ark", os.path.getsize("dir/feats.ark") - 1)
    write_tables("dir", utt2num_frames=["s1-a 97", *table("dir/utt2num_frames")[1:]])
    found = [problem for problem in problems("dir") if problem[0] != "empty_text"]
    assert found == [("tables_disagree", "dir/segments:1"), ("bad_features", "dir/segments:5")]
    ran = cli("stats", "dir")
    assert ran.code == 1
    assert "dir/feats.scp:5: s2-c: " in ran.err
    assert "feats.ark, byte" in ran.err


def test_kaldis_own_files_are_a_data_directory(shared):
    golden = shared / "golden/kaldi"
    write_tables("dir", feats=table(golden / "mfcc.scp"))
    from_audio = asrdata.stats(golden, featurizer="kaldi-mfcc")
    from_features = asrdata.stats("dir", file_root=golden)
    sums = asrdata.kaldi.read_matrix(golden / "global.cmvn")[0]
    assert from_audio.frames == from_features.frames == sums[-1] == 343
    np.testing.assert_allclose(
        [from_audio.mean, from_features.mean], [sums[:-1] / 343] * 2, atol=1e-3
    )
