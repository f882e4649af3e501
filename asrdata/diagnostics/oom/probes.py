"""What is asked of a training step and what comes back. No torch: this crosses processes."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from asrdata.config.features import FeaturizerConfig
from asrdata.data.utterance import Utterance
from asrdata.diagnostics.oom.estimate.parts import MemoryEstimate
from asrdata.diagnostics.oom.models.nemo_choice import NemoChoice
from asrdata.diagnostics.oom.training_setup import TrainingSetup
from asrdata.errors import Notice, UsageError
from asrdata.limits import check_setting
from asrdata.reprs import ShortRepr

REFERENCE_MODELS = ("conformer-ctc", "conformer-rnnt")
HUGGING_FACE_PREFIX = "hf:"
AUTOCAST_TYPES = ("bfloat16", "float16")
NO_OPTIMIZER_STEP = "no_optimizer_step"  # the code of a notice that qualifies the verdict

_SAME_SECONDS = 0.01
_SIZE = re.compile(r"(\d+\.?\d*(?:e\d+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


class StepError(UsageError):
    """The training step given to `oom` failed, and not for want of memory.

    Examples
    --------
    >>> try:
    ...     asrdata.oom("dev.json", step=lambda device: lambda batch: 1 / 0, device="cpu")
    ... except asrdata.StepError as error:
    ...     print("ZeroDivisionError" in str(error))
    True
    """


class BatchError(StepError):
    """The step worked in its warm-up, and then failed on a batch, which the catcher names."""


@dataclass(frozen=True, kw_only=True)
class StoredFeatures:
    """What the features are like that a corpus's cuts bring with them."""

    extractor: str  # Lhotse's name for it, by which it mixes features
    bins: int
    frame_shift: float
    sample_rate: int
    has_audio: bool  # The cuts' audio is there as well.


@dataclass(frozen=True, kw_only=True)
class ProbeSettings:
    """Which step to run, on what kind of batch, and where and how."""

    step: Callable[..., Any] | str | None  # a factory, or where to find one
    model: str | None  # or else one that we load
    nemo: NemoChoice | None = None  # if that is the model of a NeMo config
    training: TrainingSetup = field(default_factory=TrainingSetup)
    world_size: int = 1

    featurizer: FeaturizerConfig | None  # None if the features are stored, or the model's own
    stored: StoredFeatures | None = None
    sample_rate: int
    vocabulary: int
    dataset: Any = None
    supervision_fields: Mapping[str, Any] = field(default_factory=dict)  # for cuts of noise

    device: str | None = None
    limit_bytes: int | None = None
    reserve_bytes: int = 0
    dry_run: bool = False

    @property
    def bins(self) -> int:
        """The number of bins in a batch's features."""
        features = self.featurizer or self.stored
        assert features is not None
        return features.bins


@dataclass(frozen=True)
class Item:
    """A row of a batch. Without an utterance, its audio is noise."""

    id: str
    seconds: float
    tokens: Sequence[int]
    text: str
    utterance: Utterance | None = None
    speed: float = 1.0
    is_padded: bool = False  # to the one length that all rows have

    @property
    def is_altered(self) -> bool:
        """Whether the loader changes the row's length, by its speed or by cutting or padding it."""
        stated = self.utterance.duration if self.utterance else 0
        differs = stated > 0 and abs(self.seconds - stated) > _SAME_SECONDS
        return self.speed != 1 or self.is_padded or differs


@dataclass(frozen=True)
class Outcome:
    """How one probe ended. `peak_bytes` is None if the step did not get to its end."""

    ending: Literal["finished", "out_of_memory", "killed"]
    peak_bytes: int | None = None
    reserved_bytes: int | None = None  # CUDA's allocator holds this much
    loss: float | None = None
    accumulation: int | None = None  # calls of the step for each step of its optimizer
    caveat: Notice | None = None  # why the peak may be too low
    estimate: MemoryEstimate | None = None  # the parts of a peak that is estimated for a GPU


@dataclass(frozen=True, repr=False)
class Device(ShortRepr):
    """Where the step runs, and how much memory it may take there."""

    name: str
    limit_bytes: int
    reserve_bytes: int
    warnings: tuple[Notice, ...] = ()  # about how the step runs there

    @property
    def available_bytes(self) -> int:
        return self.limit_bytes - self.reserve_bytes

    def fits(self, outcome: Outcome) -> bool:
        return outcome.peak_bytes is not None and outcome.peak_bytes <= self.available_bytes


class Prober(Protocol):
    """Runs the step on a batch, which is called a probe, and measures its memory."""

    device: Device

    def probe(self, items: list[Item]) -> Outcome: ...


def parse_bytes(name: str, size: int | str) -> int:
    """Parse a number of bytes, `40GiB` or `40GB`. A bare `40G` is binary, as in Slurm."""
    if isinstance(size, int | float):
        check_setting(name, size)
    if not (match := _SIZE.fullmatch(str(size).strip())):
        raise UsageError(f"{name} must be a size such as 40GiB or 500MB, not {size!r}.")
    is_decimal = not match[3] and str(size).strip().lower().endswith("b")
    power = " kmgt".index((match[2] or " ").lower())
    count = float(match[1]) * (1000 if is_decimal else 1024) ** power
    check_setting(name, count)
    return int(count)


def format_bytes(size: float) -> str:
    return f"{size / 2**30:,.2f} GiB" if abs(size) >= 2**30 else f"{size / 2**20:,.1f} MiB"
