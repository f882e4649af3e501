"""Against real Kaldi, whose programs and flac are in KALDI_BIN, and against kaldi-native-io."""

import os
import subprocess
from pathlib import Path

import lhotse
import numpy as np
import pytest

import asrdata
from asrdata.kaldi import SequentialReader, Wave, Writer
from tests.helpers import noise, row, write_audio, write_rows

pytestmark = pytest.mark.peer


@pytest.fixture
def kaldi():
    if not (folder := os.environ.get("KALDI_BIN")):
        pytest.skip("set KALDI_BIN to the folder of Kaldi's programs")

    def run(command):
        environment = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}", "LC_ALL": "C"}
        done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def manifest():
    write_audio("a.wav", 3.0)
    write_audio("b c.flac", 2.0, seed=1)
    write_audio("d.wav", 2.0, seed=2, subtype="FLOAT")
    rows = [row("a.wav", 1.5, offset=1.0), row("b c.flac", 2.0), row("d.wav", 2.0)]
    return write_rows("m.json", [{**r, "speaker": "zyx"[n]} for n, r in enumerate(rows)])


def read(specifier):
    return dict(SequentialReader(specifier))


def write(specifier, values, **options):
    with Writer(specifier, **options) as writer:
        for key, value in values.items():
            writer[key] = value


@pytest.mark.parametrize("method", [None, *range(1, 8)])
def test_kaldi_writes_and_decodes_the_same_bytes(kaldi, method):
    generator = np.random.default_rng(0)
    matrices = {
        f"k{n}": (
            generator.normal(n % 5, 10.0 ** (n % 7 - 4), (1 + n % 23, 1 + n % 4)) * (n % 11 > 0)
        ).astype(np.float32)
        for n in range(300)
    }
    write("ark,t,scp:text.ark,text.scp", matrices)
    write("ours.ark", matrices, compression=method)
    options = f"--compress=true --compression-method={method}" if method else ""
    kaldi(
        f"copy-feats {options} scp:text.scp ark:theirs.ark; copy-feats ark:ours.ark ark:decoded.ark"
    )
    assert Path("ours.ark").read_bytes() == Path("theirs.ark").read_bytes()
    write("again.ark", read("theirs.ark"))
    assert Path("again.ark").read_bytes() == Path("decoded.ark").read_bytes()


@pytest.mark.parametrize(
    ("program", "value"),
    [
        ("copy-int-vector", [3, -1, 0]),
        ("copy-vector", np.float32([0.5, 2])),
        ("wav-copy", Wave(noise(0.1, channels=2).T, 8000)),
    ],
)
def test_kaldi_copies_our_other_values_unchanged(kaldi, program, value):
    write("ark,scp:ours.ark,ours.scp", {"a": value, "b": value})
    kaldi(f"{program} scp:ours.scp ark:theirs.ark")
    assert Path("ours.ark").read_bytes() == Path("theirs.ark").read_bytes()


def test_kaldi_normalizes_our_features_with_our_cmvn_file(kaldi, manifest):
    asrdata.features(manifest, output="out", format="ark", featurizer="kaldi-fbank")
    asrdata.stats(manifest, output="stats", featurizer="kaldi-fbank")
    kaldi("apply-cmvn --norm-vars=true stats/kaldi_cmvn.mat scp:out/feats.scp ark:normalized.ark")
    frames = np.vstack(list(read("normalized.ark").values()))
    assert len(frames) == 544
    np.testing.assert_allclose([frames.mean(0), frames.std(0)], [[0] * 23, [1] * 23], atol=1e-3)


def test_kaldi_computes_our_features_from_our_data_directory(kaldi, manifest):
    asrdata.convert(manifest, output="dir", to="kaldi")
    for table in "wav.scp", "segments", "text", "utt2spk", "spk2utt", "utt2dur":
        kaldi(f"sort -cu -k1,1 dir/{table}")
    kaldi("sort -k2 dir/utt2spk | cmp - dir/utt2spk")
    kaldi("extract-segments scp:dir/wav.scp dir/segments ark:wav.ark")
    kaldi("compute-mfcc-feats --dither=0 ark:wav.ark ark:theirs.ark")
    asrdata.features("dir", output="out", format="ark", featurizer="kaldi-mfcc")
    ours, theirs = read("out/feats.scp"), read("theirs.ark")
    assert list(ours) == list(theirs)
    difference = np.vstack(list(ours.values())) - np.vstack(list(theirs.values()))
    assert (len(difference), np.abs(difference).max() < 2e-3) == (544, True)


def test_chain_egs_that_kaldi_rewrites_read_the_same(kaldi):
    from tests.kaldi.test_chain import example_text, leaves

    plain = example_text("plain", frames=90)
    graph = plain[plain.index("<End2End> F") : plain.index("</Supervision>")]
    graphs = graph.removeprefix("<End2End> F") * 4
    several = f"<End2End> T <Fsts> {graphs}</Fsts> <AlignmentPdfs> [ 1 2 ] "
    Path("text.ark").write_text(plain + example_text("e2e", frames=90).replace(graph, several))
    kaldi("nnet3-chain-copy-egs ark:text.ark ark:binary.ark")
    text, binary = read("text.ark"), read("binary.ark")
    assert [len(example.outputs["output"].graphs) for example in binary.values()] == [1, 4]
    for ours, theirs in zip(leaves(text), leaves(binary), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_lhotse_loads_the_cuts_of_a_directory_of_features(manifest):
    pytest.importorskip("kaldi_native_io")
    asrdata.features(manifest, output="dir", format="ark", compress=True)
    asrdata.convert("dir", output="cuts.jsonl")
    stored, cuts = read("dir/feats.scp"), lhotse.load_manifest("cuts.jsonl")
    assert len(stored) == len(cuts) == 3
    for cut, matrix in zip(cuts, stored.values(), strict=True):
        assert np.array_equal(cut.load_features(), matrix)
