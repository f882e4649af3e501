"""What a dataset's `cut_transforms`, or a sampler's maps, do to the shape of a batch."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from asrdata.errors import Notice
from asrdata.live.stages import get_lhotse_class_name
from asrdata.sampling.schedule import Method

_KEEP_LENGTHS = frozenset(
    (
        *("PerturbVolume", "ReverbWithImpulseResponse", "Compress", "ClippingTransform"),
        *("LowpassUsingResampling", "CutMix"),
    )
)


@dataclass
class Effects:
    """The transforms as far as the fields of a `SamplerConfig` can say, and the rest in words."""

    fields: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)  # sentences that leave the shapes exact
    doubts: list[str] = field(default_factory=list)  # sentences on why they are not exact
    unknown: list[str] = field(default_factory=list)  # the names of those that are left out

    def qualify(self, method: Method) -> Method:
        """Add to a method what these transforms change about it."""
        doubts = [*self.doubts, *self._describe_unknown()]
        note = " ".join([method.note, *self.remarks, *doubts])
        return Method("simulation" if doubts else method.name, note)

    def list_warnings(self) -> tuple[Notice, ...]:
        advice = "If it changes lengths, the real batches may be larger."
        return tuple(
            Notice("transform_not_modelled", f"{sentence} {advice}")
            for sentence in self._describe_unknown()
        )

    def _describe_unknown(self) -> list[str]:
        return [f"The shapes are those before the transform {name}." for name in self.unknown]


def model_transforms(transforms: Iterable[Any], *, models_speed: bool = True) -> Effects:
    """Model transforms that run after sampling, in this order."""
    effects = Effects()
    fields = effects.fields
    for transform in transforms:
        kind = get_lhotse_class_name(transform)
        is_joined = "concatenate" in fields  # Shapes are slowed first, and joined only once.
        if kind == "CutConcatenate" and not (is_joined or transform.max_duration):
            fields.update(concatenate=transform.duration_factor, concatenate_gap=transform.gap)
        elif kind in ("PerturbSpeed", "PerturbTempo") and models_speed and not is_joined:
            slowest = min(1.0, *transform.factors) * fields.get("min_speed", 1.0)
            fields["min_speed"] = slowest
            effects.doubts.append(f"{kind} draws speeds, so every row is taken at {slowest:g}.")
        elif kind not in _KEEP_LENGTHS:
            effects.unknown.append(getattr(transform, "__name__", type(transform).__name__))
        elif kind == "CutMix" and transform.pad_to_longest:
            effects.remarks.append("CutMix fills some padding with noise, which counts as padding.")
    return effects
