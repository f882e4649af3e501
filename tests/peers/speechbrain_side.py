"""Runs with one release of SpeechBrain on its path, and saves what it makes of some audio.

Arguments: the audio as a tensor, a normalizer's checkpoint, and the file to write.
"""

import sys

import torch
import torchaudio

# SpeechBrain 1.0.2 calls this when imported, and torchaudio 2.9 removed it. No audio is read here.
torchaudio.list_audio_backends = lambda: ["soundfile"]

import speechbrain  # noqa: E402
from speechbrain.lobes.features import Fbank  # noqa: E402
from speechbrain.processing.features import InputNormalization  # noqa: E402
from speechbrain.utils.parameter_transfer import Pretrainer  # noqa: E402

audio_path, checkpoint_path, output_path = sys.argv[1:]
audio = torch.load(audio_path)

normalizer = InputNormalization(norm_type="global").eval()
pretrainer = Pretrainer(
    collect_in="collected",
    loadables={"normalizer": normalizer},
    paths={"normalizer": checkpoint_path},
)
pretrainer.collect_files()
pretrainer.load_collected()

features = Fbank()(audio)
results = {
    "version": speechbrain.__version__,
    "default": features,
    "librispeech": Fbank(n_fft=512, n_mels=80, win_length=32)(audio),
    "band": Fbank(n_fft=512, n_mels=24, f_min=100, f_max=7000)(audio),
    "normalized": normalizer(features, torch.ones(1)),
}
torch.save(results, output_path)
