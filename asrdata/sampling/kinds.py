"""The samplers that `--sampler` can name. A new one is a file in `schedules`, and a line here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SamplerKind:
    schedule: str  # as "module:Class", imported only when it is used
    has_buckets: bool = False
    takes_duration: bool = True  # A batch can be limited by `batch_duration`.
    takes_budget: bool = False  # It knows `budget`, `memory_profile` and `token_buckets`.


SAMPLERS = {
    "bucketing": SamplerKind(
        "asrdata.sampling.schedules.bucketing:BucketingSchedule", has_buckets=True
    ),
    "dynamic": SamplerKind("asrdata.sampling.schedules.dynamic:DynamicSchedule"),
    "fixed": SamplerKind("asrdata.sampling.schedules.fixed:FixedSchedule", takes_duration=False),
    "grouped": SamplerKind(
        "asrdata.sampling.schedules.grouped:GroupedSchedule", takes_duration=False
    ),
    "planned": SamplerKind(
        "asrdata.sampling.schedules.planned:PlannedSchedule", has_buckets=True, takes_budget=True
    ),
}
ENGINES = ("auto", "lhotse", "nemo")
