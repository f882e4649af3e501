"""The ways in which a decoder gives less audio than a file holds, or than it should hold."""

import msgspec

# A loss of less than this is a quirk of an encoder, and cannot hold a word.
NEGLIGIBLE_SECONDS = 0.1
# Where a format counts exactly, only as much is forgiven as a size that includes the header.
MISCOUNT_SECONDS = 0.01


class Shortfall(msgspec.Struct, frozen=True, gc=False):
    """Why the audio that decodes is not the whole recording."""

    kind: str  # of problem
    description: str  # continues a sentence that starts with the file's name
    is_certain: bool = True  # False if some encoders end a whole recording in this way too


def describe_cut(seconds: float, cause: str, *, is_certain: bool = True) -> Shortfall:
    """Describe a file that breaks off after `seconds`."""
    return Shortfall("truncated_audio", f"ends at {seconds:g} s, {cause}", is_certain)


def describe_missing_end(seconds: float, stated_seconds: float) -> Shortfall:
    """Describe a file that breaks off after `seconds`, although its header states more."""
    return describe_cut(
        seconds,
        f"before its header says it should ({stated_seconds:g} s)",
        is_certain=stated_seconds - seconds > MISCOUNT_SECONDS,
    )


def describe_unread_end(seconds: float, held_seconds: float, cause: str) -> Shortfall:
    """Describe a file whose decoder stops after `seconds`, although it holds more."""
    part = f"only the first {seconds:g} s" if seconds else "none of it"
    return Shortfall(
        "partly_readable_audio",
        f"holds {held_seconds:g} s, but libsndfile, and so training, reads {part}: {cause}",
    )


def describe_damage(cause: str) -> Shortfall:
    """Describe a file that lacks audio in the middle, so that no time in it can be trusted."""
    return Shortfall("undecodable_audio", f"is damaged: {cause}")
