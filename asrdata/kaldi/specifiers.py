"""Kaldi's names for tables: `ark:FILE`, `ark,t:-`, `scp:FILE`, `ark,scp:ARK,SCP`."""

import os
from dataclasses import dataclass

from asrdata.errors import UsageError
from asrdata.runtime.storage import PathLike

# Promises about order and use, which only let Kaldi save memory, and its choices of buffering.
_HINTS = {"b", "f", "nf", "o", "no", "s", "ns", "cs", "ncs", "np", "bg"}
_FORMS = "Write ark:FILE, ark,t:FILE, scp:FILE or, for writing, ark,scp:ARK,SCP."


@dataclass(frozen=True)
class Specifier:
    ark: str | None
    scp: str | None
    is_text: bool = False


def parse_specifier(specifier: PathLike) -> Specifier:
    """Parse a specifier. `-`, and a file whose name ends in .ark or .scp, need no prefix."""
    text = os.fspath(specifier).strip()
    prefix, _, target = text.partition(":")
    options = [option.strip() for option in prefix.split(",")]
    kinds = [option for option in options if option in ("ark", "scp")]
    if not kinds and (text == "-" or text.endswith((".ark", ".scp"))):
        return Specifier(None, text) if text.endswith(".scp") else Specifier(text, None)
    if kinds and "p" in options:
        raise UsageError(f"The p in {text!r} would drop unreadable entries unseen. Leave it out.")
    targets = [part.strip() for part in target.split(",", len(kinds) - 1)]
    is_known = {*options} <= {"ark", "scp", "t", *_HINTS} and len({*kinds}) == len(kinds)
    has_each_target = len(targets) == len(kinds) and all(targets)
    if not is_known or not has_each_target or kinds == ["scp", "ark"]:
        raise UsageError(f"{text!r} is not a Kaldi specifier. {_FORMS}")
    named = dict(zip(kinds, targets, strict=True))
    return Specifier(named.get("ark"), named.get("scp"), "t" in options)
