"""What NeMo's loaders do around the sampler, as checked settings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from asrdata.config.fields import check_choice, check_flags, check_number, check_numbers
from asrdata.errors import UsageError
from asrdata.limits import check_limit

BUCKETING_STRATEGIES = ("synced_randomized", "fully_randomized", "fixed_order")
FUSIONS = ("round_robin", "randomized_round_robin", "zip")
_RANDOM_SEEDS = ("trng", "randomized")


@dataclass(frozen=True, kw_only=True)
class SubConfig:
    """One sampler of a `multi_config`. It has one part of the data, and filters of its own."""

    name: str
    sampler_fields: Mapping[str, Any] = field(hash=False)  # of its `SamplerConfig`
    min_duration: float | None = None
    max_duration: float | None = None
    weight: float = 1.0  # under `randomized_round_robin`

    def __post_init__(self) -> None:
        check_numbers(self, "min_duration", "max_duration")
        check_number(f"In sampler_weights, {self.name}'s weight", self.weight, minimum=0)


@dataclass(frozen=True, kw_only=True)
class NemoLoader:
    """The settings of either loader. Most fields have the names and defaults of NeMo's keys."""

    use_lhotse: bool
    num_workers: int = 0

    # The Lhotse loader: its order,
    shard_seed: int | str = "trng"
    concurrent_bucketing: bool = True
    bucketing_2d_strict_mode: bool = True
    force_finite: bool = False
    force_map_dataset: bool = False
    force_iterable_dataset: bool = False
    # what it does to rows before it samples them,
    prompt_format: str | None = None
    mixes_noise: bool = False
    truncate_duration: float | None = None
    truncate_offset_type: str = "random"
    cut_into_windows_duration: float | None = None
    cut_into_windows_hop: float | None = None
    keep_excessive_supervisions: bool = True
    pad_min_duration: float | None = None
    # its filters,
    has_tokenizer: bool = True  # Without one, the limits on tokens do nothing.
    min_tps: float | None = None
    max_tps: float | tuple[float, ...] | None = None  # a tuple has one limit for each 2-D bucket
    keep: str = "pass"
    max_cer: float | None = None
    min_context_speaker_similarity: float | None = None
    # and `multi_config`.
    sub_configs: tuple[SubConfig, ...] = ()
    sampler_fusion: str = "round_robin"
    seed: int | str = 0  # of the choice among the sub-configs

    # The classic loader.
    max_utts: int | None = None
    use_semi_sorted_batching: bool = False
    randomization_factor: float = 0.1
    semi_sort_sampler_seed: int = 42
    bucketing_strategy: str = "synced_randomized"
    bucketing_batch_size: int | tuple[int, ...] | None = None
    bucketing_weights: Sequence[int] | None = None
    tarred_shard_strategy: str = "scatter"
    shuffle_n: int | None = None
    # From the trainer, which puts a sampler of its own into the classic loader.
    use_distributed_sampler: bool = True
    has_ddp_strategy: bool = False  # It does so on one device too.

    impassable: str | None = None  # an upper limit of 0 or less, which no row passes
    unmodelled: tuple[str, ...] = ()  # keys that are set, may change batches, and are not followed
    refusals: tuple[str, ...] = ()  # why NeMo would not run the section
    section: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in "shard_seed", "seed":
            if isinstance(seed := getattr(self, name), int):
                check_limit(name, seed)
            else:
                check_choice(name, seed, _RANDOM_SEEDS)
        check_choice("truncate_offset_type", self.truncate_offset_type, ("random", "start", "end"))
        check_choice("sampler_fusion", self.sampler_fusion, FUSIONS)
        check_choice("bucketing_strategy", self.bucketing_strategy, BUCKETING_STRATEGIES)
        check_choice("tarred_shard_strategy", self.tarred_shard_strategy, ("scatter", "replicate"))
        check_flags(self, "concurrent_bucketing", "bucketing_2d_strict_mode", "force_finite")
        check_flags(self, "force_map_dataset", "force_iterable_dataset")
        check_flags(self, "keep_excessive_supervisions", "use_semi_sorted_batching")
        check_numbers(self, "num_workers", "shuffle_n", whole=True, minimum=0)
        check_numbers(self, "max_utts", "semi_sort_sampler_seed", whole=True, minimum=-math.inf)
        check_numbers(self, "min_tps", "truncate_duration")
        check_numbers(self, "cut_into_windows_duration", "cut_into_windows_hop")
        check_numbers(self, "pad_min_duration", "randomization_factor", minimum=0)
        check_numbers(self, "max_cer", "min_context_speaker_similarity", minimum=-math.inf)
        for name, whole in ("max_tps", False), ("bucketing_batch_size", True):
            if (values := getattr(self, name)) is not None:
                for value in values if isinstance(values, tuple) else (values,):
                    check_number(name, value, whole=whole)
        if self.bucketing_weights is not None:
            if not isinstance(self.bucketing_weights, tuple | list):
                raise UsageError("bucketing_weights must be a list, with a number for each bucket.")
            for weight in self.bucketing_weights:
                check_number("Each of bucketing_weights", weight, whole=True)

    @property
    def sampler_loaders(self) -> list["NemoLoader"]:
        """The settings around each sampler: those of the sub-configs, or else just these."""
        return [sub_config.sampler_fields["nemo"] for sub_config in self.sub_configs] or [self]

    @property
    def limits_tokens(self) -> bool:
        """Whether rows are filtered by their tokens, or a sub-config puts them in buckets so."""
        for sub_config in self.sub_configs:
            fields = sub_config.sampler_fields
            has_token_bins = any(isinstance(edge, list) for edge in fields["bins"] or ())
            if has_token_bins or fields["nemo"].limits_tokens:
                return True
        return self.has_tokenizer and bool(self.min_tps or self.max_tps)

    def samples_in_workers(self, is_tarred: bool) -> bool:
        """Tell whether each worker of the Lhotse loader runs a sampler of its own, on all rows."""
        return (is_tarred or self.force_iterable_dataset) and not self.force_map_dataset

    def keep_token_limits(self) -> "NemoLoader":
        """Give the settings that `make_dataloader` follows: only the limits on tokens."""
        return NemoLoader(
            use_lhotse=False,
            min_tps=self.min_tps,
            max_tps=self.max_tps,
            bucketing_2d_strict_mode=self.bucketing_2d_strict_mode,
        )
