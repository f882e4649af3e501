"""A tuned sampler as Python for Lhotse. It samples every cut that passes the filters."""

from asrdata.config.reading import ReadOptions
from asrdata.sampling.settings import SamplerConfig

_TOKEN_COUNTS = {"chars": "len(text)", "words": "len(text.split())"}
_MODELS_TOKEN_COUNT = "len(tokenizer.encode(text))  # your model's"
_START = """\
from lhotse.dataset import DynamicBucketingSampler
from lhotse.dataset.sampling.dynamic_bucketing import FixedBucketBatchSizeConstraint

bins = {bins}
sizes = {sizes}

class TunedSampler(DynamicBucketingSampler):
    def state_dict(self):  # Lhotse refuses beside a constraint, but needs none of it to resume.
        constraint, self.constraint = self.constraint, None
        try:
            return super().state_dict()
        finally:
            self.constraint = constraint
"""
_TOKEN_BUCKETS = """\
class TokenBuckets(FixedBucketBatchSizeConstraint):
    def measure_length(self, cut):  # the number of the first bucket that holds the cut
        text = " ".join(s.text for s in cut.supervisions if s.text is not None)
        tokens = {count}
        return next(n for n, (t, u) in enumerate(bins) if cut.duration <= t and tokens <= u)
"""
_TOKEN_FILTER = """\
def has_few_tokens(cut):
    text = " ".join(s.text for s in cut.supervisions if s.text is not None)
    tokens = {count}
    return tokens <= {most}

cuts = cuts.filter(has_few_tokens)"""


def make_lhotse_snippet(config: SamplerConfig, options: ReadOptions) -> str:
    """Make the Python code that builds `sampler` from `cuts`."""
    sizes = list(config.bucket_batch_sizes or ())
    lines = [_START.format(bins=list(config.bins or ()), sizes=sizes)]
    constraint, edges = "FixedBucketBatchSizeConstraint", "bins"
    count = _TOKEN_COUNTS.get(str(options.tokenizer), _MODELS_TOKEN_COUNT)
    if config.has_token_bins:
        lines.append(_TOKEN_BUCKETS.format(count=count))
        constraint, edges = "TokenBuckets", "list(range(len(bins)))"
    if options.min_duration or options.max_duration:
        upper = f" <= {options.max_duration}" if options.max_duration else ""
        lines.append(
            f"cuts = cuts.filter(lambda c: {options.min_duration or 0} <= c.duration{upper})"
        )
    if options.max_tokens:
        lines.append(_TOKEN_FILTER.format(count=count, most=options.max_tokens))
    synchronization = "" if config.sync_buckets else " sync_buckets=False,"
    lines += [
        "sampler = TunedSampler(",
        f"    cuts, constraint={constraint}({edges}, sizes),",
        f"    duration_bins={edges}, buffer_size={config.buffer_size},{synchronization}",
        f"    shuffle={config.shuffle}, drop_last={config.drop_last}, seed={config.seed},",
        ")",
    ]
    return "\n".join(lines) + "\n"
