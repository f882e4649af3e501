"""Writes references.npz: what NeMo and DALI make of generated audio.

Run it with a Python that has both: `python tests/frontend/make_references.py`.
"""

import math
from pathlib import Path

import librosa
import numpy as np
import torch
from nemo.collections.asr.modules import AudioToMelSpectrogramPreprocessor
from nvidia.dali import fn, pipeline_def, types

generator = np.random.default_rng(0)
time = np.arange(12_345) / 16_000
sweep = np.sin(2 * np.pi * (150 + 3000 * time) * time) + 0.3 * generator.standard_normal(len(time))
loudness = np.where((time > 0.22) & (time < 0.5), 0.3, 0.002)
pcm = np.round(sweep * loudness * 32768).astype(np.int16)
audio = pcm / np.float32(32768)


def nemo():
    features, frames = AudioToMelSpectrogramPreprocessor().eval()(
        input_signal=torch.tensor(audio[None]), length=torch.tensor([len(audio)])
    )
    return features[0, :, : frames[0]].T.numpy()


FLOOR = math.log(1e-20)


def dali(floor=FLOOR, stack=1, ddof=0, window=None, trim_db=None, offset=0.0):
    @pipeline_def(batch_size=1, num_threads=1, device_id=None)
    def pipeline():
        samples = fn.external_source(lambda: [audio], dtype=types.FLOAT)
        if trim_db:
            samples = fn.slice(samples, *fn.nonsilent_region(samples, cutoff_db=-trim_db), axes=[0])
        frames = {"window_length": 512, "window_fn": window} if window else {"window_length": 320}
        power = fn.spectrogram(
            fn.preemphasis_filter(samples), nfft=512, window_step=160, layout="tf", **frames
        )
        mel = fn.mel_filter_bank(power + offset, sample_rate=16_000, nfilter=64)
        logs = fn.to_decibels(mel, multiplier=math.log(10), reference=1.0, cutoff_db=floor)
        stacked = fn.reshape(fn.pad(logs, axes=[0], align=stack), shape=[-1, 64 * stack])
        return fn.normalize(stacked, axes=[0], ddof=ddof)

    built = pipeline()
    built.build()
    return np.array(built.run()[0][0])


np.savez_compressed(
    Path(__file__).with_name("references.npz"),
    pcm=pcm,
    librosa_span=librosa.effects.trim(audio, top_db=30)[1],
    nemo=nemo(),
    dali=dali(),
    dali_trim=dali(trim_db=30),
    **{
        "dali-rnnt": dali(-80, 3),
        "dali-inference": dali(
            stack=3, ddof=1, window=[*np.hanning(320), *[0.0] * 192], offset=1e-10
        ),
    },
)
