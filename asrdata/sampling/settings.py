"""How a run turns rows into batches."""

import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from asrdata.config.budget import Budget, Limit, parse_limits
from asrdata.config.fields import check_choice, check_flags, check_number, check_numbers
from asrdata.config.nemo.loader_settings import NemoLoader
from asrdata.config.nemo.trainer import TrainerSettings
from asrdata.errors import UsageError
from asrdata.limits import check_limit
from asrdata.reprs import describe_settings
from asrdata.sampling.kinds import ENGINES, SAMPLERS

DEFAULT_BATCH_SECONDS = 600.0


@dataclass(frozen=True, kw_only=True)
class SamplerConfig:
    """A sampler and the run that it serves. The fields have the names of the command's options.

    Parameters
    ----------
    kind : {"bucketing", "dynamic", "fixed", "grouped", "planned"}, optional
        Lhotse's `DynamicBucketingSampler` or `DynamicCutSampler`, NeMo's classic loader, Hugging
        Face's `group_by_length`, or our `PlannedSampler`. By default "planned" with a setting that
        only it has, "fixed" if `batch_size` stands alone, and else "bucketing".
    batch_duration : float, optional
        The seconds in a batch, which Lhotse calls `max_duration`. It is 600 if nothing else limits
        a batch.
    batch_size : int, optional
        The rows in a batch. Beside `batch_duration` it is an upper limit, Lhotse's `max_cuts`.
    quadratic_duration : float, optional
        Seconds. A row of d seconds counts as d + d² / `quadratic_duration`.
    budget : str, optional
        For "planned": limits on a padded batch of B rows, T seconds and U tokens, such as ``"B*T +
        0.01*B*T*U <= 900, B <= 128"``.
    memory_profile : str, optional
        For "planned": a file from ``oom(search=True)``.
    num_buckets : int, default 30
        The number of buckets by duration.
    token_buckets : int, default 1
        For "planned": into how many buckets each of those is divided by tokens.
    bins : list, optional
        The buckets' inclusive upper edges: seconds, or pairs of seconds and tokens.
    bucket_batch_sizes : list of int, optional
        The rows in a batch, for each of `bins`.
    bins_estimate_rows : int, default 10000
        From how many of the first rows Lhotse estimates the bins.
    buffer_size : int, default 20000
        The rows that Lhotse holds at a time.
    sync_buckets : bool, default True
        Whether all ranks aim for the same bucket at each step.
    shuffle : bool, default True
        Whether each epoch has its own order.
    drop_last : bool, default False
        Whether an epoch's last, part-filled batches are left out.
    seed : int, default 0
        The seed of the shuffle.
    world_size : int, default 1
        The number of ranks.
    gradient_accumulation_steps : int, default 1
        The batches in an update. "grouped" sorts longer stretches with more of them, and `oom`
        keeps gradients between batches.
    epochs : int, default 1
        The number of epochs to describe. A config's trainer chooses it, unless this or `steps` is
        given.
    steps : int, optional
        The most steps of each rank in an epoch, for sources that have no end.
    whole_run : bool, default False
        Describe all of the run that a config's trainer gives, however long it is.
    perturb_speed : bool, default False
        Before sampling, add every row at 0.9 and 1.1 times its speed.
    min_speed : float, optional
        The lowest factor of speed that a row may be given after sampling. The worst is assumed.
    concatenate : float, optional
        The `duration_factor` of Lhotse's `CutConcatenate`, if it joins cuts after sampling.
    concatenate_gap : float, default 1.0
        The seconds between joined cuts.
    engine : {"auto", "lhotse", "nemo"}, default "auto"
        "lhotse" records the real sampler, in place of replaying it. "nemo" records the real loader
        of a NeMo config, and needs NeMo.
    pad_duration : float, optional
        The seconds that the featurizer pads every row to. Giving a featurizer fills it; do not set
        it by hand.
    nemo : NemoLoader, optional
        The rest of a NeMo loader's settings. Reading a config fills it; do not set it by hand.
    trainer : TrainerSettings, optional
        When a config's trainer stops. Reading a config fills it; do not set it by hand.

    Examples
    --------
    >>> sampler = asrdata.SamplerConfig(batch_size=32, world_size=8)
    >>> sampler.to_dict()["kind"]
    'fixed'
    """

    kind: Literal["bucketing", "dynamic", "fixed", "grouped", "planned"] | str | None = None
    batch_duration: float | None = None
    batch_size: int | None = None
    quadratic_duration: float | None = None
    budget: str | None = None
    memory_profile: str | None = None
    num_buckets: int = 30
    token_buckets: int = 1
    bins: Sequence[Any] | None = None
    bucket_batch_sizes: Sequence[int] | None = None
    bins_estimate_rows: int = 10_000
    buffer_size: int = 20_000
    sync_buckets: bool = True
    shuffle: bool = True
    drop_last: bool = False
    seed: int = 0
    world_size: int = 1
    gradient_accumulation_steps: int = 1
    epochs: int = 1
    steps: int | None = None
    whole_run: bool = False
    perturb_speed: bool = False
    min_speed: float | None = None
    concatenate: float | None = None
    concatenate_gap: float = 1.0
    engine: Literal["auto", "lhotse", "nemo"] = "auto"
    pad_duration: float | None = None
    nemo: NemoLoader | None = None
    trainer: TrainerSettings | None = None

    def __post_init__(self) -> None:
        check_numbers(self, "batch_duration", "quadratic_duration", "min_speed", "concatenate")
        check_numbers(self, "batch_size", "num_buckets", "bins_estimate_rows", whole=True)
        check_numbers(
            self, "buffer_size", "world_size", "epochs", "steps", "token_buckets", whole=True
        )
        check_numbers(self, "gradient_accumulation_steps", whole=True)
        check_numbers(self, "pad_duration")
        check_numbers(self, "seed", whole=True, minimum=-math.inf)
        check_numbers(self, "concatenate_gap", minimum=0)
        check_flags(self, "sync_buckets", "shuffle", "drop_last", "perturb_speed", "whole_run")
        check_choice("sampler", self.kind, (None, *SAMPLERS))
        check_choice("engine", self.engine, ENGINES)
        check_limit("epochs × world_size", int(self.epochs) * int(self.world_size))
        self._settle_bins()
        self._settle_kind()

    def __repr__(self) -> str:
        return describe_settings(self)

    def _settle_bins(self) -> None:
        if self.bins is not None:
            object.__setattr__(self, "bins", _checked_bins(self.bins))
        if self.bucket_batch_sizes is None:
            if self.has_token_bins:
                raise UsageError("[seconds, tokens] bins need bucket_batch_sizes, one for each.")
            return
        sizes = _as_tuple("bucket_batch_sizes", self.bucket_batch_sizes)
        for size in sizes:
            check_number("Each of bucket_batch_sizes", size, whole=True)
        if len(sizes) != len(self.bins or ()):
            raise UsageError(
                f"bucket_batch_sizes has {len(sizes)} values for {len(self.bins or ())} bins. "
                "Give one size for each bin."
            )
        if self.batch_duration or self.batch_size:
            raise UsageError("bucket_batch_sizes replaces batch_duration and batch_size: give one.")
        object.__setattr__(self, "bucket_batch_sizes", tuple(map(int, sizes)))

    def _settle_kind(self) -> None:
        own_limits = self.budget is not None or self.memory_profile is not None
        needs_planned = own_limits or self.token_buckets > 1
        if self.kind is None:
            size_alone = self.batch_size and not self.batch_duration and self.bins is None
            kind = "planned" if needs_planned else "fixed" if size_alone else "bucketing"
            object.__setattr__(self, "kind", kind)
        features = SAMPLERS[str(self.kind)]
        if needs_planned and not features.takes_budget:
            raise UsageError("budget, memory_profile and token_buckets need --sampler planned.")
        if self.bins is not None and not features.has_buckets:
            raise UsageError(f"The {self.kind} sampler has no buckets: leave out the bins.")
        if not features.takes_duration:
            if not self.batch_size or self.batch_duration or self.quadratic_duration:
                raise UsageError(
                    f"The {self.kind} sampler takes batch_size and no duration per batch."
                )
        elif not (self.has_lhotse_limit or own_limits or self._leaves_limits_to_sub_configs):
            object.__setattr__(self, "batch_duration", DEFAULT_BATCH_SECONDS)
        if self.memory_profile is not None:
            object.__setattr__(self, "memory_profile", os.fspath(self.memory_profile))
        self.to_budget()

    def to_budget(self) -> Budget:
        """Collect all the limits on a batch, except a memory profile, which has to be read.

        Returns
        -------
        Budget
            The limits, in the form that the samplers use.

        Examples
        --------
        >>> budget = asrdata.SamplerConfig(batch_duration=300).to_budget()
        """
        limits = list(() if self.budget is None else parse_limits(self.budget))
        if self.batch_duration:
            quadratic = 1 / self.quadratic_duration if self.quadratic_duration else 0.0
            limits.append(Limit((0, 1, quadratic, 0, 0), self.batch_duration))
        if self.batch_size:
            limits.append(Limit((1, 0, 0, 0, 0), self.batch_size))
        edges = [edge if self.has_token_bins else (edge, math.inf) for edge in self.bins or ()]
        shapes = zip(edges, self.bucket_batch_sizes or (), strict=False)
        return Budget(tuple(limits), tuple((t, u, size) for (t, u), size in shapes))

    @property
    def takes_budget(self) -> bool:
        """Whether this kind of sampler keeps to any `budget`."""
        return SAMPLERS[str(self.kind)].takes_budget

    @property
    def has_lhotse_limit(self) -> bool:
        """Whether a batch is limited by a setting that Lhotse's samplers have."""
        return bool(self.batch_duration or self.batch_size or self.bucket_batch_sizes)

    @property
    def _leaves_limits_to_sub_configs(self) -> bool:
        return bool(self.nemo and self.nemo.sub_configs) and not self.takes_budget

    @property
    def has_token_bins(self) -> bool:
        """Whether `bins` holds pairs of seconds and tokens."""
        return self.bins is not None and isinstance(self.bins[0], tuple)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as a dict."""
        if self.nemo is None:
            return asdict(self)
        fields = asdict(replace(self, nemo=replace(self.nemo, section=None)))
        del fields["nemo"]["section"]  # It is the user's own config.
        return fields


def _as_tuple(name: str, values: Any) -> tuple[Any, ...]:
    if isinstance(values, str) or not hasattr(values, "__len__") or len(values) == 0:
        raise UsageError(f"{name} must be a list of numbers, not {values!r}.")
    check_limit("the number of bins", len(values), f"The length of {name}")
    return tuple(values)


def _checked_bins(given: Any) -> tuple[Any, ...]:
    edges = [
        tuple(edge) if hasattr(edge, "__len__") and not isinstance(edge, str) else (edge,)
        for edge in _as_tuple("bins", given)
    ]
    if {len(edge) for edge in edges} not in ({1}, {2}):
        raise UsageError(f"bins must be all seconds or all [seconds, tokens], not {given!r}.")
    for edge in edges:
        for value in edge:
            check_number("Each edge in bins", value)
    if edges != sorted(edges):
        raise UsageError(f"bins must be in ascending order, not {given!r}.")
    return tuple(tuple(map(float, edge)) if len(edge) == 2 else float(edge[0]) for edge in edges)
