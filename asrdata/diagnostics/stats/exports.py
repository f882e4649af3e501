"""The files that `stats` writes: ours, and those that other toolkits read."""

import io
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from asrdata.config.statistics import STATS_FORMAT_VERSION
from asrdata.diagnostics.stats.moments import Vector
from asrdata.diagnostics.stats.result import StatsResult
from asrdata.kaldi.matrices import encode_matrix

NEMO_CAVEAT = "NeMo's own code accepts fixed_mean and fixed_std only at batch size 1."


def _ours(result: StatsResult) -> bytes:
    stored = {"format_version": STATS_FORMAT_VERSION, **result.to_dict()}
    del stored["schema_version"], stored["files"]
    return json.dumps(stored, indent=1).encode() + b"\n"


def _nemo(result: StatsResult) -> bytes:
    values = {"fixed_mean": result.mean, "fixed_std": result.std}
    lines = [f"  {key}: [{', '.join(f'{v:.8e}' for v in own)}]" for key, own in values.items()]
    return "\n".join([f"# For the preprocessor. {NEMO_CAVEAT}", "normalize:", *lines, ""]).encode()


def _kaldi(result: StatsResult) -> bytes:
    """A binary matrix of doubles with no key: the sums and the count, over the squares and 0."""
    sums, squares = _raw_sums(result)
    return encode_matrix(np.array([[*sums, result.frames], [*squares, 0]]))


def _wenet(result: StatsResult) -> bytes:
    sums, squares = (values.tolist() for values in _raw_sums(result))
    return json.dumps({"mean_stat": sums, "var_stat": squares, "frame_num": result.frames}).encode()


def _espnet(result: StatsResult) -> bytes:
    sums, squares = _raw_sums(result)
    return _saved(lambda file: np.savez(file, count=result.frames, sum=sums, sum_square=squares))


def _speechbrain(result: StatsResult) -> bytes:
    import torch

    mean, std = (torch.tensor(values).float() for values in (result.pooled.mean, result.pooled.std))
    state = {
        "count": result.frames,
        "glob_mean": mean,
        "glob_std": std,
        # Up to 1.0.2, SpeechBrain asks for these even when it does not normalize by speaker.
        "spk_dict_mean": {},
        "spk_dict_std": {},
        "spk_dict_count": {},
    }
    return _saved(lambda file: torch.save(state, file))


def _raw_sums(result: StatsResult) -> tuple[Vector, Vector]:
    frames = result.summary.frames
    return frames.count * frames.mean, frames.squared_deviations + frames.count * frames.mean**2


def _saved(save: Callable[[io.BytesIO], Any]) -> bytes:
    save(content := io.BytesIO())
    return content.getvalue()


FILES: Mapping[str, Callable[[StatsResult], bytes]] = {
    "mean.npy": lambda result: _saved(lambda file: np.save(file, result.mean.astype(np.float32))),
    "std.npy": lambda result: _saved(lambda file: np.save(file, result.std.astype(np.float32))),
    "stats.json": _ours,
    "nemo_normalize.yaml": _nemo,
    "kaldi_cmvn.mat": _kaldi,
    "wenet_cmvn.json": _wenet,
    "espnet_feats_stats.npz": _espnet,
    "speechbrain_normalizer.ckpt": _speechbrain,
}
