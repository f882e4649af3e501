"""The samplers that `--sampler` can name. A new one is a file in `schedules`, and a line here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SamplerKind:
    schedule: str  # "module:Class" in `schedules`, imported only when it is used
    has_buckets: bool = False
    takes_duration: bool = True  # A batch can be limited by `batch_duration`.
    takes_budget: bool = False  # It knows `budget`, `memory_profile` and `token_buckets`.


SAMPLERS = {
    "bucketing": SamplerKind("bucketing:BucketingSchedule", has_buckets=True),
    "dynamic": SamplerKind("dynamic:DynamicSchedule"),
    "fixed": SamplerKind("fixed:FixedSchedule", takes_duration=False),
    "planned": SamplerKind("planned:PlannedSchedule", has_buckets=True, takes_budget=True),
}
ENGINES = ("auto", "lhotse")
