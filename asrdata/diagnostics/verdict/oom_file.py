"""Reading what `oom --json` printed."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from asrdata.diagnostics.oom.result import OomResult
from asrdata.errors import UsageError, redact_urls
from asrdata.results import SCHEMA_VERSION
from asrdata.runtime.storage import PathLike
from asrdata.runtime.textfiles import read_document

_HOW_TO_SAVE = "Save one with: asrdata oom ... --json > oom.json"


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
    optimizer_stepped: bool | None = None


class SavedSampler(msgspec.Struct):
    world_size: int
    batch_duration: float | None
    batch_size: int | None
    quadratic_duration: float | None
    bucket_batch_sizes: tuple[int, ...] | None
    budget: str | None


class _Settings(msgspec.Struct):
    tokenizer: str
    sampler: SavedSampler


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


def load_oom_result(result: PathLike | OomResult) -> OomFile:
    if isinstance(result, OomResult):
        return _parse_oom_result(result.to_dict(), "the result of oom")
    name = redact_urls(str(result))
    try:
        content = json.loads(read_document(result, "the size of a memory profile"))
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
