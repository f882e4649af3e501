"""Against real SpeechBrain: its filter bank, and its loader of our statistics."""

from pathlib import Path

import pytest
import torch

import asrdata
from asrdata import Featurizer
from tests.frontend.test_parity import AUDIO
from tests.helpers import python, row, write_audio, write_rows

pytestmark = pytest.mark.peer
VARIANTS = {
    "default": {},
    "librispeech": {"n_fft": 512, "features": 80, "window_size": 0.032},
    "band": {"n_fft": 512, "features": 24, "lowfreq": 100, "highfreq": 7000},
}


@pytest.mark.parametrize("version", ["1.0.2", "1.1.2"])
def test_speechbrain_computes_our_features_and_loads_our_statistics(peer_releases, version):
    write_audio("a.wav", 2.0)
    manifest = write_rows("m.json", [row("a.wav", 2.0)])
    statistics = asrdata.stats(manifest, featurizer="speechbrain", output="stats")
    # The silence at the end reaches the floor, which is 80 dB below the peak.
    audio = torch.nn.functional.pad(torch.tensor(AUDIO[None]), (0, 1000))
    torch.save(audio, "audio.pt")

    ran = python(
        Path(__file__).with_name("speechbrain_side.py"),
        "audio.pt",
        Path("stats/speechbrain_normalizer.ckpt").absolute(),
        "theirs.pt",
        env={"PYTHONPATH": str(peer_releases / f"speechbrain-{version}")},
    )
    assert ran.returncode == 0, ran.stderr[-3000:]
    theirs = torch.load("theirs.pt")
    assert theirs["version"] == version

    for name, fields in VARIANTS.items():
        ours, _ = Featurizer.from_preset("speechbrain", **fields)(audio)
        assert (ours.max() - ours.min()).item() == pytest.approx(80)
        torch.testing.assert_close(ours, theirs[name], rtol=0, atol=2e-3)
    normalized, _ = Featurizer.from_preset("speechbrain").with_statistics(statistics)(audio)
    torch.testing.assert_close(normalized, theirs["normalized"], rtol=0, atol=2e-3)
