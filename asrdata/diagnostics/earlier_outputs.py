"""Telling the files that `stats`, `tune` and `oom --search` wrote from a user's."""

import hashlib
import io
import json
import re
from pathlib import Path

import numpy as np

from asrdata.diagnostics.stats.result import load_stats
from asrdata.runtime import storage
from asrdata.runtime.outputs.ownership import was_edited
from asrdata.runtime.storage import read_start

_ZIP_START = b"PK\x03\x04"
_STATISTICS_STARTS = {
    "stats.json": b'{\n "format_version": ',
    "nemo_normalize.yaml": b"# For the preprocessor. ",
    "kaldi_cmvn.mat": b"\0BDM ",
    "wenet_cmvn.json": b'{"mean_stat": [',
    "espnet_feats_stats.npz": _ZIP_START,
    "speechbrain_normalizer.ckpt": _ZIP_START,
}
# The first release did not sign its snippets. One that has gained a line no longer matches.
_NEMO_SNIPPET = re.compile(
    rb"use_lhotse: true\nuse_bucketing: true\nbucket_duration_bins: \[.*\nbucket_batch_size: \[.*\n"
    rb"batch_size: null\n(\w+: \S+\n)*shard_seed: \S+\n"
    rb"((num_workers|pretokenize|bucketing_2d_strict_mode|max_tps): \S+\n)*"
)
_LHOTSE_SNIPPET = re.compile(
    rb"(from lhotse\.dataset\S* import \w+\n)+\nbins = \[.*\nsizes = \[.*\n"
    rb"(\nclass TokenBuckets.*\n(    .*\n)+\n+)?(cuts = cuts\.filter.*\n)?# Lhotse has no .*\n"
    rb"sampler = DynamicBucketingSampler\(\n(    .*\n){3}\)\n"
)
_MAX_SNIPPET_BYTES = 1 << 24


def was_written_by_stats(path: Path) -> bool:
    """Say whether a file goes with a `stats.json` of ours beside it. Raise if there is none."""
    stats = load_stats(path.with_name("stats.json"))
    if path.suffix == ".svg":
        return _is_our_plot(path)
    if path.suffix == ".npy":
        values = np.load(io.BytesIO(storage.read_bytes(path)))
        expected = stats.mean if path.stem == "mean" else stats.std
        return values.shape == expected.shape and np.allclose(values, expected, 1e-5, 1e-6)
    return read_start(path).startswith(_STATISTICS_STARTS[path.name])


def sign_advice(content: bytes) -> bytes:
    """End a file of `tune` with a comment by which any later edit can be told."""
    digest = hashlib.sha256(content).hexdigest()[:12]
    return content + f"# Written by asrdata tune: {digest}\n".encode()


def was_written_by_tune(path: Path) -> bool:
    """Say whether a file is a plot or an unchanged snippet of `tune`."""
    if path.suffix == ".svg":
        return _is_our_plot(path)
    if was_edited(path, path.with_name("trade_offs.svg")):
        return False
    content = read_start(path, _MAX_SNIPPET_BYTES)
    if sign_advice(b"".join(content.splitlines(keepends=True)[:-1])) == content:
        return True
    form = _LHOTSE_SNIPPET if path.suffix == ".py" else _NEMO_SNIPPET
    return form.fullmatch(content) is not None


def was_written_by_search(path: Path) -> bool:
    """Say whether a profile comes from a search. One that a user wrote says nothing of probing."""
    profile = json.loads(storage.read_bytes(path))
    return bool(profile.keys() >= {"format_version", "buckets", "probing"})


def _is_our_plot(path: Path) -> bool:
    """Say whether a plot is ours."""
    start = read_start(path, 2048)
    # The first release drew with Matplotlib, which dates its plots unless it is told not to.
    is_from_release = b"Matplotlib" in start and b"<dc:date>" not in start
    return is_from_release or b'class="asrdata-chart"' in start
