"""How large a padded batch may be."""

import json
import os
import re
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from asrdata.errors import UsageError
from asrdata.limits import check_limit
from asrdata.runtime.storage import PathLike
from asrdata.runtime.textfiles import read_document

PROFILE_FORMAT_VERSION = 1
UNLIMITED = 2**31 - 1
TERMS = ("B", "B*T", "B*T*T", "B*U", "B*T*U")

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_TERM = re.compile(rf"(?:({_NUMBER})\*)?(B(?:\*[TU])*)(?:/({_NUMBER}))?")
_EXAMPLE = "such as 'B*T + 0.01*B*T*U <= 900, B <= 128'"

Shape = tuple[float, float, int]  # the most seconds, the most tokens, and the batch size for them


@dataclass(frozen=True)
class Limit:
    """One inequality of a budget: a weighted sum of `TERMS` may be at most `most`."""

    weights: tuple[float, ...]
    most: float

    def row_cost(self, seconds: Any, tokens: Any) -> Any:
        """Compute what each row adds to the sum, in a batch that is padded to these lengths."""
        factors = 1.0, seconds, seconds * seconds, tokens, seconds * tokens
        return sum(w * factor for w, factor in zip(self.weights, factors, strict=True) if w)


@dataclass(frozen=True)
class Budget:
    """The limits on a padded batch, which all hold.

    If there are shapes, the first one that holds a batch gives its size.
    """

    limits: tuple[Limit, ...] = ()
    shapes: tuple[Shape, ...] = ()

    def max_size(self, seconds: Any, tokens: Any) -> NDArray[np.int64]:
        """Count the most rows in a batch that is padded to these lengths; 0 if not one fits."""
        # In pieces, since the arithmetic takes five times the memory of its result.
        pieces = np.nditer(
            [seconds, tokens, None],
            ["external_loop", "buffered", "zerosize_ok"],
            op_dtypes=[np.float64, np.float64, np.int64],
        )
        with pieces:
            for some_seconds, some_tokens, sizes in pieces:
                sizes[...] = self._compute_max_size(some_seconds, some_tokens)
            return pieces.operands[2]

    def _compute_max_size(self, seconds: Any, tokens: Any) -> NDArray[np.int64]:
        sizes = np.full(seconds.shape, 0.0 if self.shapes else UNLIMITED)
        for most_seconds, most_tokens, size in reversed(self.shapes):
            sizes = np.where((seconds <= most_seconds) & (tokens <= most_tokens), size, sizes)
        for limit in self.limits:
            cost = np.maximum(limit.row_cost(seconds, tokens), limit.most / UNLIMITED)
            fitting = np.floor(limit.most / cost)
            sizes = np.minimum(sizes, fitting - (fitting * cost > limit.most))
        return sizes.astype(np.int64)


def parse_limits(text: str) -> tuple[Limit, ...]:
    """Parse inequalities that have commas between them."""
    if not isinstance(text, str):
        raise UsageError(f"The budget must be a string, {_EXAMPLE}, not {text!r}.")
    check_limit("the length of a budget", len(text))
    spelled = re.sub(r"T(\^2|\*\*2|²)", "T*T", re.sub(r"\s", "", text)).replace("·", "*")
    limits = []
    for inequality in spelled.replace("≤", "<=").split(","):
        left, _, right = inequality.partition("<=")
        weights = dict.fromkeys(TERMS, 0.0)
        for term in re.split(r"(?<!e)\+", left):
            match = _TERM.fullmatch(term)
            shape = match and "*".join(sorted(match[2].split("*")))
            if not match or shape not in weights or float(match[3] or 1) == 0:
                raise UsageError(
                    f"Cannot read {term!r} in the budget. Add up multiples of B, B*T, B*T^2, B*U "
                    f"and B*T*U, {_EXAMPLE}."
                )
            weights[str(shape)] += _read_number(match[1] or "1") / _read_number(match[3] or "1")
        if not re.fullmatch(_NUMBER, right) or float(right) == 0:
            raise UsageError(f"Each part of the budget must end in <= and a number, {_EXAMPLE}.")
        limits.append(Limit(tuple(weights.values()), _read_number(right)))
    return tuple(limits)


def _read_number(text: str) -> float:
    check_limit("a number in a budget", float(text))
    return float(text)


class ProfiledShape(msgspec.Struct, frozen=True):
    seconds: Annotated[float, msgspec.Meta(gt=0)]
    tokens: Annotated[int, msgspec.Meta(ge=0)]
    batch_size: Annotated[int, msgspec.Meta(ge=0, le=UNLIMITED)]


class MemoryProfile(msgspec.Struct, frozen=True):
    """Batch sizes that were seen to fit. The file's other keys only say how they were found."""

    format_version: int
    tokenizer: str
    buckets: Annotated[list[ProfiledShape], msgspec.Meta(min_length=1)]

    def require_tokenizer(self, path: str, tokenizer: str) -> None:
        """Refuse a run that counts tokens otherwise than this profile, which lies at `path`."""
        if os.path.basename(self.tokenizer) != os.path.basename(tokenizer):
            raise UsageError(
                f"{path} counts tokens with {self.tokenizer}, and this run with {tokenizer}. "
                "Give the same tokenizer."
            )

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """The shapes, largest batches first: what fits inside one takes no more memory."""
        ordered = sorted(self.buckets, key=lambda shape: -shape.batch_size)
        return tuple((shape.seconds, shape.tokens, shape.batch_size) for shape in ordered)


def read_profile(path: PathLike) -> MemoryProfile:
    try:
        content = json.loads(read_document(path, "the size of a memory profile"))
        version = content.get("format_version") if isinstance(content, dict) else None
        if isinstance(version, int) and version > PROFILE_FORMAT_VERSION:
            raise UsageError(f"{path} has format version {version}. Upgrade asrdata to read it.")
        profile = msgspec.convert(content, MemoryProfile)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is not a memory profile: {error}.") from error
    check_limit("the number of bins", len(profile.buckets), f"{path}: the number of buckets")
    for shape in profile.buckets:
        check_limit("bins", shape.tokens, f"{path}: a bucket's tokens")
    return profile
