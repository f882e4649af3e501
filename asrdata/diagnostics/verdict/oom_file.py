"""Reading what `oom --json` printed."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from asrdata.diagnostics.oom.candidates import Shape
from asrdata.diagnostics.oom.probes import HUGGING_FACE_PREFIX
from asrdata.diagnostics.oom.result import OomResult
from asrdata.diagnostics.oom.training_setup import TrainingSetup
from asrdata.errors import UsageError, redact_urls
from asrdata.results import SCHEMA_VERSION
from asrdata.runtime.storage import PathLike
from asrdata.runtime.textfiles import read_document

_HOW_TO_SAVE = "Save one with: asrdata oom ... --json > oom.json"
# The first release recorded only the type of autocast.
_PRECISION_BY_AUTOCAST = {"bfloat16": "bf16-mixed", "float16": "16-mixed"}


class _Row(msgspec.Struct):
    source: str
    line: int


class _Batch(msgspec.Struct):
    fits: bool
    verdict: str
    size: int
    longest_seconds: float
    longest_tokens: int
    peak_bytes: int | None
    loss_is_finite: bool | None = None
    ids: tuple[str, ...] = ()

    @property
    def shape(self) -> Shape:
        return Shape(self.size, self.longest_seconds, self.longest_tokens)


class _Recommendation(msgspec.Struct):
    sampler: dict[str, Any]
    remove: list[_Row]
    peak_bytes: int


class _Device(msgspec.Struct):
    name: str
    limit_bytes: int
    reserve_bytes: int = 0


class _Probing(msgspec.Struct):
    step: str
    dry_run: bool
    frontier: Annotated[int, msgspec.Meta(ge=0)]
    model: dict[str, str] | None = None
    autocast: str | None = None
    precision: str | None = None
    accumulation: int | None = None
    optimizer_stepped: bool | None = None
    featurizer: dict[str, Any] | None = None


class _Sampler(msgspec.Struct):
    world_size: int
    pad_duration: float | None = None


class _Settings(msgspec.Struct):
    tokenizer: str
    sampler: _Sampler


class OomFile(msgspec.Struct):
    """What a report needs of the object that `oom --json` prints."""

    batches: dict[str, _Batch]
    recommendation: _Recommendation | None
    device: _Device
    probing: _Probing
    settings: _Settings
    utterances: int
    hours: float
    path: str = ""

    @property
    def fits(self) -> bool:
        return all(batch.fits for batch in self.batches.values())

    @property
    def training(self) -> TrainingSetup:
        """The precision and the accumulation that were tried."""
        probing = self.probing
        precision = probing.precision or _PRECISION_BY_AUTOCAST.get(probing.autocast or "", "32")
        return TrainingSetup(precision=precision, accumulation=probing.accumulation or 1)

    @property
    def has_tokens_of_model(self) -> bool:
        """Whether the tokens were counted by the tokenizer of a Hugging Face model."""
        return self.probing.step == HUGGING_FACE_PREFIX + self.settings.tokenizer

    @property
    def leaves_padding_to_features(self) -> bool:
        """Whether a fixed length, as Whisper's, is in the peaks but not in the batches' seconds."""
        has_own_features = self.probing.step.startswith(HUGGING_FACE_PREFIX)
        pads = has_own_features or (self.probing.featurizer or {}).get("pad_audio")
        return bool(pads) and not self.settings.sampler.pad_duration


def load_oom_result(result: PathLike | OomResult) -> OomFile:
    if isinstance(result, OomResult):
        return _parse_oom_result(result.to_dict(), "the result of oom")
    name = redact_urls(str(result))
    try:
        text = read_document(result, "the size of a memory profile")
        if not text.strip():
            raise UsageError(f"{name} is empty, as if `asrdata oom` did not finish. {_HOW_TO_SAVE}")
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not JSON: {error}. {_HOW_TO_SAVE}") from error
    return _parse_oom_result(content, name)


def _parse_oom_result(content: object, name: str) -> OomFile:
    fields: Mapping[str, Any] = content if isinstance(content, dict) else {}
    version = fields.get("schema_version")
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise UsageError(f"{name} has schema version {version}. Upgrade asrdata to read it.")
    if "error" in fields:
        raise UsageError(f"{name} is from a run of `asrdata oom` that failed: {fields['error']}")
    if fields.get("search") or "bucket_batch_size" in fields:
        raise UsageError(
            f"{name} has batch sizes, and not the batches of a run. Run `asrdata oom` without "
            f"--search. {_HOW_TO_SAVE}"
        )
    try:
        saved = msgspec.convert({**fields, "path": name}, OomFile)
    except msgspec.ValidationError as error:
        raise UsageError(f"{name} is not a result of oom: {error}. {_HOW_TO_SAVE}") from error
    if not saved.batches:
        raise UsageError(f"{name} has no batch. {_HOW_TO_SAVE}")
    return saved
