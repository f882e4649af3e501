import math
import os
import warnings
from pathlib import Path

import lhotse
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from lhotse import CutSet, Fbank, NumpyFilesWriter, Recording, SupervisionSegment

import asrdata
from asrdata.data.ledger import BadRowsError
from asrdata.errors import UsageError
from tests.helpers import read_rows, row, snapshot, write_audio, write_rows


def converted(source, **options):
    asrdata.convert(source, output="cuts.jsonl.gz", **options)
    cuts = CutSet.from_file("cuts.jsonl.gz").to_eager()
    lhotse.validate(cuts, read_data=True)
    return cuts


@pytest.mark.parametrize("rate", [8000, 22_050, 48_000])
def test_cuts_load_exactly_their_span_from_any_folder(rate, monkeypatch):
    samples = write_audio("set/a.flac", 10.0, rate)
    spans = [(0, 3.0), (1.0, 3.0), (6.5, 3.5), (0.02, 0.04)]
    write_rows("set/m.json", [row("a.flac", d, offset=o, sampling_rate=rate) for o, d in spans])
    cuts = converted("set/m.json")
    monkeypatch.chdir("/")
    for cut, (offset, duration) in zip(cuts, spans, strict=True):
        start = round(offset * rate)
        assert np.array_equal(cut.load_audio(), samples[:, start : start + round(duration * rate)])
        assert (cut.recording.duration, cut.sampling_rate) == (10.0, rate)
    assert len({cut.recording_id for cut in cuts}) == 1


def test_a_trusted_segment_at_offset_zero_loads_its_span():
    write_audio("a.wav", 10.0)
    write_rows("m.json", [row(duration=3.0, offset=0, sampling_rate=16_000)])
    (cut,) = asrdata.read_cuts("m.json", trust_manifest=True)
    assert cut.load_audio().shape == (1, 48_000)


def test_the_header_is_believed_over_the_manifest():
    write_audio("a.mp3", 2.0)
    write_rows("m.json", [row("a.mp3", d) for d in (2.004, 2.06, 9.0, 1.0)])
    with pytest.warns(asrdata.AsrDataWarning, match=r"(?s)2 rows.*m.json:2: .*m.json:3: "):
        assert [cut.duration for cut in converted("m.json")] == [2.0, 2.0, 2.0, 1.0]
    assert [cut.duration for cut in asrdata.read_cuts("m.json")] == [2.004, 2.06, 9.0, 1.0]


def test_a_span_that_is_not_there_fails_and_leaves_the_earlier_output():
    write_audio("a.wav", 2.0)
    converted(write_rows("m.json", [row()]))
    write_rows("m.json", [row(), row(offset=2.0), row(offset=1.5, duration=4), row("gone.wav")])
    before = snapshot(".")
    with pytest.raises(BadRowsError) as raised:
        converted("m.json")
    found = [(p.line, p.kind) for p in raised.value.problems]
    assert found == [(2, "span_outside_audio"), (3, "span_outside_audio"), (4, "missing_audio")]
    assert snapshot(".") == before


def test_channels_and_resampling():
    stereo = write_audio("stereo.wav", channels=2)
    soundfile.write("left.wav", stereo[0], 16_000)
    soundfile.write("right.wav", stereo[1], 16_000)
    write_rows(
        "m.json",
        [row("stereo.wav", tag=1), {**row(tag=1), "audio_filepath": ["left.wav", "right.wav"]}],
    )
    for channel, expected in (None, stereo), (1, stereo[1:]), ("average", stereo.mean(0)[None]):
        cuts = converted("m.json", channel=channel)
        assert [cut.id for cut in cuts] == ["stereo", "left"]
        for cut in cuts:
            np.testing.assert_allclose(cut.load_audio(), expected, atol=1e-6)
            assert ([s.text for s in cut.supervisions], cut.tag) == (["some words"], 1)
    assert converted("m.json", channel=0, sample_rate=8000)[0].load_audio().shape == (1, 8000)
    with pytest.raises(BadRowsError, match="no channel 2"):
        converted("m.json", channel=2)


def test_sphere_loads_in_lhotse_without_a_shell():
    samples = write_audio("a;touch ran;.sph", format="NIST")
    (cut,) = converted(write_rows("m.json", [row("a;touch ran;.sph")]))
    assert np.array_equal(cut.load_audio(), samples)
    assert not Path("ran").exists()


def test_commands_run_only_with_allow_pipes():
    samples = write_audio("a.wav")
    command = "touch ran; cat a.wav"
    plain = Recording.from_file("a.wav").to_cut().to_dict()

    def with_source(kind, source):
        sources = [{"type": kind, "channels": [0], "source": source}]
        return {**plain["recording"], "sources": sources}

    features = {"storage_type": "kaldiio", "storage_path": "a.wav", "storage_key": f"{command} |"}
    rows = [
        row(f"pipe:{command}"),
        {**plain, "recording": with_source("command", command)},
        {**plain, "recording": with_source("url", f"pipe:{command}")},
        {**plain, "custom": {"target": with_source("command", command)}},
        {**plain, "custom": {"target": {"asrdata_literal": 1, **with_source("command", command)}}},
        {**plain, "custom": {"asrdata_literal": with_source("command", command)}},
        {**plain, "features": features},
    ]
    write_rows("m.json", rows)
    for options in {}, {"trust_manifest": True}, {"to": "shar"}, {"to": "nemo"}:
        with pytest.raises(BadRowsError) as raised:
            asrdata.convert("m.json", output="out", **options)
        assert [p.kind for p in raised.value.problems] == ["command_source"] * len(rows)
    assert asrdata.check("m.json", audio="decode").usable == 0
    # In a NeMo row, a recording is only data, and reaches Lhotse as such.
    (cut,) = converted(write_rows("data.json", [row(target=with_source("command", command))]))
    assert isinstance(cut.target, dict)
    assert not Path("ran").exists()
    cuts = converted(write_rows("m.json", rows[:3]), allow_pipes=True)
    assert [np.array_equal(cut.load_audio(), samples) for cut in cuts] == [True] * 3


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["width", "shape", "array", "asrdata_literal", "x"]), inner
        )
    ),
    max_leaves=5,
)
NEMO_ROWS = st.fixed_dictionaries(
    {
        "audio_filepath": st.sampled_from(["a.wav", "./sub/a.wav", "sub/../a.wav"]),
        "duration": st.sampled_from([1, 0.5, 2.0, 2.003]),
        "text": st.text(max_size=8),
    },
    optional={
        "id": st.sampled_from(["x", 5, None]),
        "offset": st.sampled_from([0, 0.0, None]),
        "speaker": st.sampled_from(["s", 3, None, ["a"]]),
        "lang": st.sampled_from(["en", ""]),
        "target_lang": st.just("de"),
        "sampling_rate": st.just(16_000),
        "video": VALUES,
        "recording": VALUES,
    },
)


@given(st.lists(NEMO_ROWS, min_size=1, max_size=4))
def test_nemo_to_cuts_to_nemo_keeps_every_field_and_value(rows):
    write_audio("a.wav", 2.0)
    write_audio("sub/a.wav", 2.0)
    cuts = converted(write_rows("m.json", rows))
    assert len(set(cuts.ids)) == len(rows)
    asrdata.convert("cuts.jsonl.gz", output="back.json", to="nemo")
    assert read_rows("back.json") == rows


def test_nan_survives_and_a_relative_path_is_made_absolute_when_it_has_to_be(tmp_path):
    write_audio("a.wav")
    assert math.isnan(converted(write_rows("m.json", [row(wer=math.nan)]))[0].wer)
    asrdata.convert("cuts.jsonl.gz", output="elsewhere/m.json", to="nemo")
    (back,) = read_rows("elsewhere/m.json")
    assert back["audio_filepath"] == str(tmp_path / "a.wav")
    assert math.isnan(back["wer"])


@pytest.fixture
def lhotse_cuts():
    """Cuts of every kind, made and saved by Lhotse with relative paths."""
    write_audio("a.wav", 3.0)
    write_audio("b.wav", 2.0, channels=2, seed=1)
    mono, multi = (Recording.from_file(name).to_cut() for name in ("a.wav", "b.wav"))
    mono.supervisions = [
        SupervisionSegment("s1", "a", 0.2, 1.0, text="one", speaker="x"),
        SupervisionSegment("s2", "a", 1.5, 1.0, text="two", speaker="x"),
    ]
    cuts = {
        "mono": mono,
        "start": mono.truncate(duration=1.3),
        "multi": multi,
        "channel": multi.to_mono()[1],
        "padded": mono.pad(4.0),
        "mixed": mono.mix(multi.to_mono()[0], offset_other_by=2.0, snr=10),
        "faster": mono.perturb_speed(1.1),
    }
    cuts = CutSet.from_cuts(cut.with_id(name) for name, cut in cuts.items())
    cuts.to_file("lhotse.jsonl")
    return cuts


def test_lhotse_cuts_of_every_kind_are_sources(lhotse_cuts, monkeypatch):
    expected = {cut.id: cut.load_audio() for cut in lhotse_cuts}
    assert asrdata.padding("lhotse.jsonl").rows.hours * 3600 == pytest.approx(
        sum(c.duration for c in lhotse_cuts)
    )
    assert asrdata.stats("lhotse.jsonl", channel=0).rows.utterances == 7
    asrdata.convert("lhotse.jsonl", output="shar", to="shar")
    shar = CutSet.from_shar(in_dir="shar").to_eager()
    lhotse.validate(shar, read_data=True)
    assert [s.start for s in shar["mixed"].supervisions] == [0.2, 1.5]
    cuts = converted("lhotse.jsonl")
    monkeypatch.chdir("/")
    for cut in [*cuts, *shar]:
        np.testing.assert_allclose(cut.load_audio(), expected[cut.id], atol=1e-6)
    assert (len(cuts), len(shar)) == (7, 7)


def test_only_plain_spans_become_nemo_rows(lhotse_cuts):
    result = asrdata.convert("lhotse.jsonl", output="m.json", to="nemo", skip_bad=True)
    assert result.rows.left_out["not_convertible"].rows == 4
    mono, start, _ = read_rows("m.json")
    assert (mono["id"], mono["text"], mono["speaker"]) == ("mono", "one two", "x")
    assert (start["offset"], start["duration"]) == (0.0, 1.3)


def test_cuts_with_features_and_no_audio():
    write_audio("a.wav")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cuts = CutSet.from_cuts([Recording.from_file("a.wav").to_cut()])
        cuts = cuts.compute_and_store_features(Fbank(), "feats", storage_type=NumpyFilesWriter)
    cuts.drop_recordings().to_file("m.jsonl")
    assert asrdata.padding("m.jsonl").rows.utterances == 1
    assert asrdata.check("m.jsonl", audio="decode").passed
    assert converted("m.jsonl")[0].load_features().shape == (100, 80)
    with pytest.raises(BadRowsError, match="features but no audio"):
        asrdata.stats("m.jsonl", featurizer="nemo")


def test_a_shar_folder_from_lhotse_is_a_source():
    samples = [write_audio(f"{n}.wav", seed=n) for n in range(3)]
    cuts = CutSet.from_cuts(
        Recording.from_file(f"{n}.wav").to_cut().with_custom("n", n) for n in range(3)
    )
    os.mkdir("shar")
    cuts.to_shar("shar", fields={"recording": "flac", "n": "jsonl"}, shard_size=2)
    for ours in converted("shar"), list(asrdata.read_cuts("shar")):
        assert [cut.n for cut in ours] == [0, 1, 2]
        assert all(np.array_equal(cut.load_audio(), samples[cut.n]) for cut in ours)
    with pytest.raises(UsageError, match="folder of its own"):
        asrdata.convert("shar", output="shar", to="shar")


def test_the_output_does_not_depend_on_jobs():
    write_audio("a.wav", 10.0)
    write_rows("m.json", [row(offset=n / 100) for n in range(700)])
    for jobs in 1, 3:
        asrdata.convert("m.json", output=f"{jobs}.jsonl.gz", jobs=jobs)
    assert Path("1.jsonl.gz").read_bytes() == Path("3.jsonl.gz").read_bytes()


def test_a_channel_keeps_only_its_own_text_and_text_is_in_order_of_time():
    write_audio("call.wav", 2.0, channels=2)
    cut = Recording.from_file("call.wav").to_cut()
    spans = ("later", 1.0, 0), ("customer", 0.5, 1), ("agent", 0.0, 0)
    cut.supervisions = [
        SupervisionSegment(text, "call", start, 0.5, channel, text)
        for text, start, channel in spans
    ]
    CutSet.from_cuts([cut]).to_file("m.jsonl")
    for to in "tarred", "shar":
        asrdata.convert("m.jsonl", output=to, to=to, channel=0)
        (written,) = asrdata.read_cuts(to)
        assert " ".join(s.text for s in written.supervisions) == "agent later"


def test_channel_files_must_be_equally_long():
    write_audio("a.wav", 1.0)
    write_audio("b.wav", 2.0)
    with pytest.raises(BadRowsError, match="differ in sample rate or length"):
        converted(write_rows("m.json", [{**row(), "audio_filepath": ["a.wav", "b.wav"]}]))
