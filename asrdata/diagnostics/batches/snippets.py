"""Tuned settings, ready to paste. With either, every row that passes the filters is sampled."""

import json
import math
from typing import Any

from asrdata.data.sources import Corpus
from asrdata.sampling.settings import SamplerConfig

_TOKEN_COUNTS = {"chars": "len(text)", "words": "len(text.split())"}
_TOKEN_BUCKETS = """
class TokenBuckets(FixedBucketBatchSizeConstraint):
    def measure_length(self, cut):  # the number of the first bucket that holds the cut
        text = " ".join(s.text or "" for s in cut.supervisions)
        tokens = {count}
        return next(n for n, (t, u) in enumerate(bins) if cut.duration <= t and tokens <= u)

"""


def make_nemo_snippet(config: SamplerConfig, corpus: Corpus) -> str:
    """Make the YAML lines to paste into `model.train_ds`."""
    options, loader = corpus.options, config.nemo
    settings: dict[str, Any] = {
        "use_lhotse": True,
        "use_bucketing": True,
        "bucket_duration_bins": config.bins,
        "bucket_batch_size": config.bucket_batch_sizes,
        **dict.fromkeys(("batch_size", "batch_duration", "quadratic_duration")),
        "min_duration": options.min_duration,
        "max_duration": options.max_duration,
        "shuffle": config.shuffle,
        "drop_last": config.drop_last,
        "bucket_buffer_size": config.buffer_size,
        "shuffle_buffer_size": 0,
        "concurrent_bucketing": False,
        # NeMo's default loses rows of a plain manifest; an integer repeats batches of tarred data.
        "shard_seed": "randomized" if corpus.is_tarred else config.seed,
    }
    if corpus.is_tarred:
        settings["num_workers"] = max(loader.num_workers, 1) if loader else 4
    if config.has_token_bins:
        settings |= {"pretokenize": True, "bucketing_2d_strict_mode": False}
        settings["max_tps"] = (loader and loader.max_tps) or math.inf  # NeMo fails on null.
    return "".join(
        f"{key}: {'.inf' if value == math.inf else json.dumps(value)}\n"
        for key, value in settings.items()
    )


def make_lhotse_snippet(config: SamplerConfig, corpus: Corpus) -> str:
    """Make the Python code that builds `sampler` from `cuts`."""
    options, bins = corpus.options, list(config.bins or ())
    lines = [
        "from lhotse.dataset import DynamicBucketingSampler",
        "from lhotse.dataset.sampling.dynamic_bucketing import FixedBucketBatchSizeConstraint",
        "",
        f"bins = {bins}",
        f"sizes = {list(config.bucket_batch_sizes or ())}",
    ]
    constraint, edges = "FixedBucketBatchSizeConstraint", "bins"
    if config.has_token_bins:
        count = _TOKEN_COUNTS.get(options.tokenizer, "len(tokenizer.encode(text))  # your model's")
        lines.append(_TOKEN_BUCKETS.format(count=count))
        constraint, edges = "TokenBuckets", "list(range(len(bins)))"
    if options.min_duration or options.max_duration:
        upper = f" <= {options.max_duration}" if options.max_duration else ""
        lines.append(
            f"cuts = cuts.filter(lambda c: {options.min_duration or 0} <= c.duration{upper})"
        )
    lines += [
        "# Lhotse has no state_dict() for a sampler with a constraint; asrdata.PlannedSampler has.",
        "sampler = DynamicBucketingSampler(",
        f"    cuts, constraint={constraint}({edges}, sizes),",
        f"    duration_bins={edges}, buffer_size={config.buffer_size},",
        f"    shuffle={config.shuffle}, drop_last={config.drop_last}, seed={config.seed},",
        ")",
    ]
    return "\n".join(lines) + "\n"
