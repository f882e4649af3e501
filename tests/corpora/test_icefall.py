"""`make icefall-librispeech`, on a tiny corpus."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from lhotse import CutSet, Fbank, FbankConfig, combine, validate
from lhotse.recipes import prepare_librispeech
from lhotse.recipes.musan import scan_recordings
from lhotse.recipes.utils import read_manifests_if_cached

from tests.helpers import ROOT, python, read_rows, snapshot, write_audio, write_rows
from tests.interrupting import interrupt_after_first_task

PARTS = {"dev-clean": 1, "train-clean-100": 2, "train-other-500": 3}  # and their speakers
COMMAND = "icefall-librispeech", "LibriSpeech", "--musan", "musan", "-o", "data", "--json"
SHUFFLED = "data/fbank/librispeech_cuts_train-all-shuf.jsonl.gz"
TEXT = "data/lang_bpe_500/transcript_words.txt"

# What icefall's data module does, in a process that cannot import us.
TRAINING = f"""
import sys
sys.modules["asrdata"] = None
from lhotse import load_manifest
from lhotse.dataset import CutMix, K2SpeechRecognitionDataset

noise = CutMix(load_manifest("data/fbank/musan_cuts.jsonl.gz"), p=1.0, preserve_id=True)
dataset = K2SpeechRecognitionDataset(return_cuts=True, cut_transforms=[noise])
batch = dataset[load_manifest("{SHUFFLED}")]
assert batch["inputs"].isfinite().all()
print(*batch["inputs"].shape[::2], sum(len(c.tracks) > 1 for c in batch["supervisions"]["cut"]))
"""


@pytest.fixture(autouse=True)
def corpora():
    for part, speaker in PARTS.items():
        chapter = f"LibriSpeech/{part}/{speaker}/7/{speaker}-7"
        for number in 0, 1:
            write_audio(f"{chapter}-{number}.flac", 0.5 + number / 7, seed=speaker + number)
        write_rows(f"{chapter}.trans.txt", [f"{speaker}-7-{n} IT'S {speaker} {n}" for n in (0, 1)])
    for part, seconds in ("music", 15.5), ("speech", 15.0), ("noise", 1.0):
        write_audio(f"musan/{part}/made/{part}-made-0.wav", seconds)


def run(cli, *arguments):
    """Returns the names of the files that were written again."""
    ran = cli(*COMMAND, *arguments)
    assert ran.code == 0, ran.err
    return [Path(step["files"][0]).name for step in ran.json["steps"] if not step["up_to_date"]]


def assert_same_features(path, expected):
    stored = list(CutSet.from_file(path))
    assert len(stored) == len(expected)
    validate(CutSet.from_cuts(stored).drop_recordings())
    for cut, theirs in zip(stored, expected, strict=True):
        assert (cut.recording.id, cut.start) == (theirs.recording.id, theirs.start)
        assert [s.text for s in cut.supervisions] == [s.text for s in theirs.supervisions]
        features = theirs.compute_features(Fbank(FbankConfig(num_mel_bins=80)))
        np.testing.assert_allclose(cut.load_features(), features, atol=2**-6 + 2e-3)


def test_the_output_is_what_lhotses_recipes_give(cli):
    run(cli)
    ours = read_manifests_if_cached(list(PARTS), "data/manifests", prefix="librispeech")
    theirs = prepare_librispeech(Path("LibriSpeech").resolve(), dataset_parts=list(PARTS))
    for part in PARTS:
        cuts = sorted(CutSet.from_manifests(**theirs[part]), key=lambda cut: cut.id)
        assert list(ours[part]["recordings"]) == [cut.recording for cut in cuts]
        assert [s.text for s in ours[part]["supervisions"]] == [
            c.supervisions[0].text for c in cuts
        ]
        if part != "dev-clean":
            cuts = [
                c for cut in cuts for c in (cut, cut.perturb_speed(0.9), cut.perturb_speed(1.1))
            ]
        assert_same_features(f"data/fbank/librispeech_cuts_{part}.jsonl.gz", cuts)
    noise = combine(scan_recordings(Path("musan", part)) for part in ("music", "speech", "noise"))
    windows = [c for c in CutSet.from_manifests(noise).cut_into_windows(10.0) if c.duration > 5]
    assert len(windows) == 3
    assert_same_features("data/fbank/musan_cuts.jsonl.gz", windows)
    assert Path(TEXT).read_text() == "IT'S 2 0\nIT'S 2 1\nIT'S 3 0\nIT'S 3 1\n"
    paths = sorted(Path("data/fbank").glob("librispeech_cuts_train-*00.jsonl.gz"))
    in_order, shuffled = [cut for path in paths for cut in read_rows(path)], read_rows(SHUFFLED)
    assert shuffled != in_order
    assert sorted(shuffled, key=in_order.index) == in_order
    trained = python("-c", TRAINING)
    assert trained.stdout == "12 80 12\n", trained.stderr


def test_only_what_changed_is_done_again(cli):
    assert len(run(cli)) == 13
    before = snapshot("data")
    assert run(cli) == []
    assert snapshot("data") == before
    write_audio("LibriSpeech/dev-clean/1/7/1-7-0.flac", 0.5, seed=9)
    assert run(cli) == [
        "librispeech_recordings_dev-clean.jsonl.gz",
        "librispeech_cuts_dev-clean.jsonl.gz",
    ]
    write_rows("LibriSpeech/train-other-500/3/7/3-7.trans.txt", ["3-7-0 NEW", "3-7-1 WORDS"])
    assert run(cli)[2:] == [Path(SHUFFLED).name, Path(TEXT).name]
    assert Path(TEXT).read_text().endswith("NEW\nWORDS\n")
    os.unlink("data/fbank/musan_feats/feats.lca")
    os.unlink(TEXT)
    assert run(cli) == [Path(TEXT).name, "musan_cuts.jsonl.gz"]
    os.rename("data", "moved")
    assert len(run(cli, "-o", "moved")) == 13
    assert CutSet.from_file("moved/fbank/musan_cuts.jsonl.gz")[0].load_features().shape == (
        1000,
        80,
    )


def test_skipping_bad_audio_keeps_the_parts_that_have_none(cli):
    path = Path("LibriSpeech/train-other-500/3/7/3-7-0.flac")
    write_audio(path, 3.0)
    sound = path.read_bytes()
    middle = len(sound) // 3  # Damage there shows only on decoding, after the other parts.
    path.write_bytes(sound[:middle] + bytes(500) + sound[middle + 500 :])
    assert cli(*COMMAND).code == 1
    assert run(cli, "--skip-bad")[0] == "librispeech_cuts_train-other-500.jsonl.gz"
    assert run(cli, "--skip-bad") == []
    assert cli(*COMMAND).code == 1
    path.write_bytes(sound[:20])
    assert run(cli, "--skip-bad")[0] == "librispeech_recordings_train-other-500.jsonl.gz"
    assert cli(*COMMAND).code == 1


def test_an_interrupted_run_goes_on_within_a_part(cli, monkeypatch):
    monkeypatch.setattr("asrdata.data.passes._TASK_SECONDS", 1.1)
    shutil.rmtree("LibriSpeech/dev-clean")
    run(cli)
    expected = snapshot("data/fbank")
    shutil.rmtree("data")
    with monkeypatch.context() as patches:
        interrupt_after_first_task(patches)
        assert cli(*COMMAND).code == 130
    resumed = cli(*COMMAND)
    assert "Resuming after 3 of 6 rows" in resumed.err
    assert [step["up_to_date"] for step in resumed.json["steps"][:2]] == [True, False]
    assert snapshot("data/fbank") == expected


@pytest.mark.parametrize("path", [TEXT, SHUFFLED])
def test_a_file_of_icefalls_own_stops_it_before_any_features(cli, path):
    write_rows(path, ["THEIRS"])
    ran = cli(*COMMAND)
    assert ran.code == 2
    assert f"{path} is not part of an unchanged, earlier output" in ran.err
    assert Path(path).read_text() == "THEIRS\n"
    assert not list(Path("data").rglob("*.lca"))


def test_what_icefall_will_miss_is_named(cli):
    ran = cli("icefall-librispeech", "LibriSpeech", "-o", "data", "--parts", "dev-clean")
    assert ran.code == 0
    assert "also reads dev-other, test-clean" in ran.err
    assert "--enable-musan 0" in ran.err
    assert "librispeech_cuts_dev-clean.jsonl.gz" in ran.out


def test_make_passes_its_variables_on_whatever_they_hold(cli):
    os.rename("LibriSpeech", "it's $here")
    variables = "CORPUS=it's $here", "MUSAN=musan", "OUT=a b", "PARTS=dev-clean"
    make = ["make", "-sn", "-C", ROOT, "-o", "install", "icefall-librispeech", *variables]
    words = shlex.split(subprocess.check_output(make, text=True).replace("\\\n", ""))
    assert cli(*words[words.index("icefall-librispeech") :]).code == 0
    assert sorted(path.name for path in Path("a b/fbank").glob("*.gz")) == [
        "librispeech_cuts_dev-clean.jsonl.gz",
        "musan_cuts.jsonl.gz",
    ]
