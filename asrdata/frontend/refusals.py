"""The audio that a featurizer refuses, in the same words for torch and for the CPU kernel."""

from asrdata.config.features import FeaturizerConfig
from asrdata.errors import AsrDataError


class TooShortError(AsrDataError):
    """The audio does not make one frame."""


class NotFiniteError(AsrDataError):
    """The features are NaN or infinite."""


def refuse_short_rows(rows: list[int]) -> None:
    """Raise if there are rows without a frame."""
    if rows:
        raise TooShortError(f"Batch rows {rows} are too short for one frame. Set min_duration.")


def refuse_non_finite_rows(rows: list[int], config: FeaturizerConfig) -> None:
    """Raise if there are rows whose features are not finite."""
    if rows:
        raise NotFiniteError(
            f"Batch rows {rows} have NaN or infinite samples, or features beyond {config.dtype}."
        )


def count_padded_frames(frames: int, config: FeaturizerConfig) -> int:
    """Give the length of a batch's frame axis, or raise if its longest row does not fit."""
    padded = config.padded_frames(frames)
    if padded < frames:
        raise AsrDataError(f"{frames} frames exceed pad_frames. Set max_duration.")
    return padded
