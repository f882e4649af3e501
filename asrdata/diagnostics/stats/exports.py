"""The files that `stats` writes: ours, and those that other toolkits read."""

import io
import json
from collections.abc import Callable, Mapping

import numpy as np

from asrdata.config.statistics import STATS_FORMAT_VERSION
from asrdata.diagnostics.stats.moments import Vector
from asrdata.diagnostics.stats.result import StatsResult
from asrdata.kaldi.matrices import encode_matrix

NEMO_CAVEAT = "NeMo's own code accepts fixed_mean and fixed_std only at batch size 1."


def _encode_json(result: StatsResult) -> bytes:
    stored = {"format_version": STATS_FORMAT_VERSION, **result.to_dict()}
    del stored["schema_version"], stored["files"]
    return json.dumps(stored, indent=1).encode() + b"\n"


def _encode_npy(values: Vector) -> bytes:
    content = io.BytesIO()
    np.save(content, values.astype(np.float32))
    return content.getvalue()


def _encode_for_nemo(result: StatsResult) -> bytes:
    lines = [f"# For the preprocessor. {NEMO_CAVEAT}", "normalize:"]
    for key, values in ("fixed_mean", result.mean), ("fixed_std", result.std):
        numbers = ", ".join(f"{value:.8e}" for value in values)
        lines.append(f"  {key}: [{numbers}]")
    return "\n".join(lines).encode() + b"\n"


def _encode_for_kaldi(result: StatsResult) -> bytes:
    """Encode a matrix of doubles with no key: the sums and the count, over the squares and 0."""
    sums, squares = _compute_sums(result)
    return encode_matrix(np.array([[*sums, result.frames], [*squares, 0]]))


def _encode_for_wenet(result: StatsResult) -> bytes:
    sums, squares = _compute_sums(result)
    stored = {"mean_stat": sums.tolist(), "var_stat": squares.tolist(), "frame_num": result.frames}
    return json.dumps(stored).encode()


def _encode_for_espnet(result: StatsResult) -> bytes:
    sums, squares = _compute_sums(result)
    content = io.BytesIO()
    np.savez(content, count=result.frames, sum=sums, sum_square=squares)
    return content.getvalue()


def _encode_for_speechbrain(result: StatsResult) -> bytes:
    import torch

    state = {
        "count": result.frames,
        "glob_mean": torch.tensor(result.pooled.mean).float(),
        "glob_std": torch.tensor(result.pooled.std).float(),
        # Up to 1.0.2, SpeechBrain asks for these even when it does not normalize by speaker.
        "spk_dict_mean": {},
        "spk_dict_std": {},
        "spk_dict_count": {},
    }
    content = io.BytesIO()
    torch.save(state, content)
    return content.getvalue()


def _compute_sums(result: StatsResult) -> tuple[Vector, Vector]:
    """Compute each bin's sum over all frames, and the sum of its squares."""
    frames = result.summary.frames
    return frames.count * frames.mean, frames.squared_deviations + frames.count * frames.mean**2


FILES: Mapping[str, Callable[[StatsResult], bytes]] = {
    "mean.npy": lambda result: _encode_npy(result.mean),
    "std.npy": lambda result: _encode_npy(result.std),
    "stats.json": _encode_json,
    "nemo_normalize.yaml": _encode_for_nemo,
    "kaldi_cmvn.mat": _encode_for_kaldi,
    "wenet_cmvn.json": _encode_for_wenet,
    "espnet_feats_stats.npz": _encode_for_espnet,
    "speechbrain_normalizer.ckpt": _encode_for_speechbrain,
}
