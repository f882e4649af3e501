"""Features that cuts point at, held against what Lhotse itself loads."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from lhotse import CutSet, Fbank, FbankConfig, Recording, SupervisionSegment
from lhotse.features.io import LilcomChunkyWriter, LilcomFilesWriter, NumpyFilesWriter

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.data.cut_features import check_features, load_features
from asrdata.data.ledger import Ledger
from asrdata.data.reading import read_utterances
from asrdata.errors import RowError
from tests.helpers import read_rows, write_audio, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::asrdata.AsrDataWarning")

WRITERS = [NumpyFilesWriter, LilcomFilesWriter, LilcomChunkyWriter]


def store_features(writer=NumpyFilesWriter):
    """Two cuts with 8 bins. The long one fills three of lilcom's chunks."""
    cuts = []
    for name, seconds in ("long", 11.0), ("short", 1.234):
        write_audio(f"{name}.wav", seconds, seed=len(name))
        cut = Recording.from_file(f"{name}.wav").to_cut()
        cut.supervisions = [SupervisionSegment(name, name, 0, seconds, text=name)]
        cuts.append(cut)
    extractor = Fbank(FbankConfig(num_mel_bins=8))
    return CutSet(cuts).compute_and_store_features(
        extractor, "feats", storage_type=writer, progress_bar=False
    )


def read(source):
    return list(read_utterances(open_inputs(source, None, {}).corpus, Ledger(skip_bad=False)))


def remove_audio():
    for path in Path().glob("*.wav"):
        path.unlink()


@pytest.mark.parametrize("writer", WRITERS)
def test_features_load_as_in_lhotse_without_their_audio(writer):
    long, short = store_features(writer)
    cuts = [
        long,
        short.drop_recording(),
        long.truncate(offset=4.996, duration=5.31),
        long.truncate(offset=10.005),
        short.pad(2.0),
        long.truncate(duration=2).mix(short, offset_other_by=1.0, snr=10),
    ]
    CutSet(cuts).to_file("cuts.jsonl")
    remove_audio()
    utterances = read("cuts.jsonl")
    assert len(utterances) == 6
    for cut, utterance in zip(cuts, utterances, strict=True):
        expected = cut.load_features()
        np.testing.assert_array_equal(load_features(utterance), expected)
        assert check_features(utterance) == expected.shape


@pytest.mark.parametrize("compression", ["numpy", "lilcom"])
def test_features_in_shar_load_and_serve_stats(compression):
    cuts = store_features()
    for cut in cuts:
        cut.speaker = NumpyFilesWriter("arrays").store_array(cut.id, np.ones(3))
        cut.pitch = NumpyFilesWriter("pitch").store_array(cut.id, np.ones(cut.num_frames), 0.01, 0)
    os.mkdir("shar")
    arrays = dict.fromkeys(["features", "speaker", "pitch"], compression)
    cuts.to_shar("shar", {"recording": "wav", **arrays}, shard_size=1)
    theirs = list(CutSet.from_shar(in_dir="shar"))
    expected = [cut.load_features() for cut in theirs]
    readings = [pickle.loads(pickle.dumps(list(asrdata.read_cuts("shar"))))]
    if compression == "lilcom":
        readings.append(CutSet.from_file(asrdata.convert("shar", output="cuts.jsonl").output))
    else:
        with pytest.raises(asrdata.BadRowsError, match="arrays inside Shar"):
            asrdata.convert("shar", output="cuts.jsonl")
    for reading in readings:
        for ours, original in zip(reading, theirs, strict=True):
            for load in "load_features", "load_speaker", "load_pitch":
                ends = [getattr(cut.truncate(offset=1.0), load)() for cut in (ours, original)]
                np.testing.assert_array_equal(*ends)
    for path in Path("shar").glob("recording.*"):
        path.unlink()
    result = asrdata.stats("shar")
    np.testing.assert_allclose(result.pooled.mean, np.concatenate(expected).mean(0), atol=1e-4)
    Path("shar/features.000001.tar").unlink()
    assert asrdata.stats("shar", skip_bad=True).rows.left_out["bad_features"].rows == 1


def test_stats_use_stored_features_unless_others_are_asked_for():
    cuts = store_features()
    cuts.to_file("cuts.jsonl.gz")
    assert asrdata.stats("cuts.jsonl.gz", featurizer="nemo").mean.shape == (64,)
    with_audio = asrdata.stats("cuts.jsonl.gz")
    remove_audio()
    frames = np.concatenate([cut.load_features() for cut in cuts])
    for result in with_audio, asrdata.stats("cuts.jsonl.gz"):
        assert result.featurizer is None
        np.testing.assert_allclose(result.pooled.std, frames.std(axis=0), rtol=1e-4)


def cut_file_short(cut):
    features = cut["features"]
    path = Path(features["storage_path"])
    path = path / features["storage_key"] if path.is_dir() else path
    path.write_bytes(path.read_bytes()[:200])


DAMAGE = {
    "No such file": lambda cut: cut["features"].update(storage_path="gone"),
    "has 8 bins, and the cut states 9": lambda cut: cut["features"].update(num_features=9),
    "needs the frames up to 1,200": lambda cut: cut.update(duration=12.0),
    "starts 1 s before": lambda cut: cut["features"].update(start=1.0),
    "malformed": lambda cut: cut["features"].update(frame_shift="short"),
    "no stored features": lambda cut: cut.pop("features"),
    "cut short": cut_file_short,
}


@pytest.mark.parametrize("writer", [NumpyFilesWriter, LilcomChunkyWriter])
def test_damage_shows_in_the_headers(writer):
    store_features(writer).to_file("cuts.jsonl")
    for cause, damage in DAMAGE.items():
        cut = read_rows("cuts.jsonl")[0]
        damage(cut)
        (utterance,) = read(write_rows("damaged.jsonl", [cut]))
        for function in check_features, load_features:
            with pytest.raises(RowError, match=cause) as error:
                function(utterance)
            assert error.value.kind == "bad_features"


def test_values_that_are_not_finite_show_only_on_loading():
    cuts = store_features()
    cuts.to_file("cuts.jsonl")
    features = cuts[0].features
    np.save(Path(features.storage_path, features.storage_key), np.full((1100, 8), np.nan))
    utterance = read("cuts.jsonl")[0]
    assert check_features(utterance) == (1100, 8)
    with pytest.raises(RowError, match="NaN"):
        load_features(utterance)
