"""What a config says about how its model is trained, as far as that changes the memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from asrdata.config.fields import check_number
from asrdata.config.nemo.references import get_subsection
from asrdata.config.nemo.sections import uses_lhotse
from asrdata.config.nemo.training_config import NemoConfig
from asrdata.errors import Notice
from asrdata.sampling.settings import SamplerConfig

_FULL_PRECISION = None, "float32"
# Lightning's and NeMo's names for a precision: the type of autocast, and the type of the weights.
_PRECISIONS: Mapping[str, tuple[str | None, str]] = {
    **dict.fromkeys(("32", "32-true"), _FULL_PRECISION),
    **dict.fromkeys(("64", "64-true"), (None, "float64")),
    **dict.fromkeys(("16", "16-mixed"), ("float16", "float32")),
    **dict.fromkeys(("bf16", "bf16-mixed"), ("bfloat16", "float32")),
    **dict.fromkeys(("16-true", "fp16-true"), (None, "float16")),
    "bf16-true": (None, "bfloat16"),
}
_MIXED_PRECISIONS = {"bfloat16": "bf16-mixed", "float16": "16-mixed"}
_SHARDING_STRATEGIES = ("fsdp", "deepspeed", "parallelstrategy")


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    """How a model is trained. The defaults are float32 on one device, with a step each batch."""

    precision: str = "32"  # by Lightning's name
    accumulation: int = 1  # batches for each step of the optimizer
    uses_ddp: bool = False
    gradients_in_buckets: bool = False  # DDP's gradient_as_bucket_view
    shards_weights: bool = False
    averages_weights: bool = False  # EMA
    expandable_segments: bool = False  # a setting of CUDA's allocator

    @property
    def autocast(self) -> str | None:
        """The type that forward passes are autocast to, if they are."""
        return _PRECISIONS.get(self.precision, _FULL_PRECISION)[0]

    @property
    def weights(self) -> str:
        """The type of the weights."""
        return _PRECISIONS.get(self.precision, _FULL_PRECISION)[1]

    @property
    def keeps_gradients(self) -> bool:
        """Whether a batch can meet the gradients of earlier ones throughout its backward pass."""
        return self.accumulation > 1 or self.gradients_in_buckets


def read_training_setup(
    config: NemoConfig, sampler: SamplerConfig, autocast: str | None
) -> TrainingSetup:
    """Read the setup from a config's trainer. The caller's `autocast` replaces its precision."""
    trainer = config.trainer
    precision = _MIXED_PRECISIONS[autocast] if autocast else str(trainer.get("precision") or 32)
    accumulation = trainer.get("accumulate_grad_batches") or 1
    check_number("trainer.accumulate_grad_batches", accumulation)
    strategy = get_subsection(trainer, "strategy")
    strategy_name = str(strategy.get("_target_") or trainer.get("strategy")).lower()
    # Lightning wraps the model whenever DDP is named, and "all devices" may well be several.
    takes_all_devices = str(trainer.get("devices")) in ("-1", "auto")
    ema = get_subsection(get_subsection(config.root, "exp_manager"), "ema")
    return TrainingSetup(
        precision=precision,
        accumulation=max(int(accumulation), sampler.gradient_accumulation_steps),
        uses_ddp=sampler.world_size > 1 or "ddp" in strategy_name or takes_all_devices,
        gradients_in_buckets=bool(strategy.get("gradient_as_bucket_view")),
        shards_weights=any(name in strategy_name for name in _SHARDING_STRATEGIES),
        averages_weights=bool(ema.get("enable")),
        expandable_segments=uses_lhotse(config.train_ds)
        and bool(config.train_ds.get("cuda_expandable_segments", True)),
    )


def list_setup_warnings(setup: TrainingSetup, *, is_users_step: bool) -> Iterator[Notice]:
    """Warn of each part of the setup that the step will not follow."""
    if setup.precision not in _PRECISIONS:
        message = f"trainer.precision={setup.precision} is not modelled, and is left out."
        yield Notice("precision_not_applied", message)
    elif is_users_step and setup.weights != "float32":
        message = (
            f"trainer.precision={setup.precision} is left to your step, which has to cast its "
            f"model and batches to {setup.weights}."
        )
        yield Notice("precision_not_applied", message)
    if setup.shards_weights and not is_users_step:
        message = "trainer.strategy shards the model. These peaks are those of a whole one."
        yield Notice("sharding_not_modelled", message)
