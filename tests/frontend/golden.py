"""The peers' features of real speech, each with the featurizer that should give the same."""

import json

import numpy as np
import soundfile

from asrdata import Featurizer

# Where a file's name and listed settings do not say it all.
SPECIAL = {
    "dali_as_nemo": ("nemo-2.4", {}),
    "dali_trim": ("dali", {"trim": "dali", "trim_db": 30}),
    "kaldi-fbank_80": (
        "kaldi-fbank",
        {"features": 80, "centering": "hop", "frame_count": "round", "highfreq": -400},
    ),
    "kaldi-mfcc_hires": (
        "kaldi-mfcc",
        {"use_energy": False, "features": 40, "n_mfcc": 40, "highfreq": -400},
    ),
    "whisper": ("whisper", {}),
    "whisper_128": ("whisper", {"features": 128}),
}


def golden_cases(shared):
    """Yields a name, a featurizer, the audio of a clip and the features that the peer gave."""
    folder = shared / "golden/features"
    for name, entry in json.loads((folder / "index.json").read_text()).items():
        listed = entry["settings"] if isinstance(entry["settings"], dict) else {}
        preset, fields = SPECIAL.get(name, (name.partition("_")[0], listed))
        for clip, golden in np.load(folder / f"{name}.npz").items():
            path = next((shared / "data/LibriSpeech").rglob(f"{clip}.flac"))
            samples = 24_037 if clip.startswith("7367") else -1
            audio, _ = soundfile.read(path, samples, dtype="float32")
            yield name, Featurizer.from_preset(preset, **fields), audio, golden
