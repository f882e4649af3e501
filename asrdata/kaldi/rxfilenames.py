"""Where one value lies: the right-hand side of an scp line, which Kaldi calls an rxfilename."""

import getopt
import os
import re
import shlex
from dataclasses import dataclass

from asrdata.errors import AsrDataError

_OFFSET = re.compile(r"(.+):([0-9]{1,18})")
_SPAN = r"(?:([0-9]{1,10}):([0-9]{1,10})|:)"
_RANGE = re.compile(rf"(.+)\[{_SPAN}(?:,{_SPAN})?\]")
# Words in which a shell would do nothing but remove the quotes.
_LITERAL_WORDS = re.compile(
    r"""(?: [^;&|<>$`(){}\[\]*?~\#\\'"\n] | (?<=\S)[~\#] | \\. | '[^']*' | "[^"$`\\]*" )*""",
    re.VERBOSE,
)
_FLAC_OPTIONS = ["stdout", "decode", "silent", "totally-silent", "force"]


@dataclass(frozen=True)
class Location:
    """A file with perhaps an offset and ranges, or a command whose output is the value."""

    path: str  # the file, or for a pipe the command without its `|`
    offset: int | None = None  # in bytes
    rows: slice | None = None  # half-open, as in Python; Kaldi writes both ends inclusive
    columns: slice | None = None
    is_pipe: bool = False


def parse_location(text: str) -> Location:
    """Parse `file`, `file:123`, `file:123[0:9,3:5]` or `command |`."""
    path, rows, columns = text.strip(), None, None
    if path.endswith("]"):
        if not (found := _RANGE.fullmatch(path)):
            raise AsrDataError(
                f"Cannot read the range in {text!r}. Write [first:last] for rows, "
                "[first:last,first:last] for rows and columns, or [:,first:last]."
            )
        path = found[1].rstrip()
        rows, columns = _parse_span(found[2], found[3], text), _parse_span(found[4], found[5], text)
    if not path or path.startswith("|"):
        raise AsrDataError(f"{text!r} names nothing to read. Write FILE, FILE:OFFSET or COMMAND |.")
    if path.endswith("|"):
        return Location(path[:-1].rstrip(), None, rows, columns, is_pipe=True)
    if found := _OFFSET.fullmatch(path):
        return Location(found[1], int(found[2]), rows, columns)
    return Location(path, None, rows, columns)


def _parse_span(first: str | None, last: str | None, text: str) -> slice | None:
    if first is None or last is None:
        return None
    if int(first) > int(last):
        raise AsrDataError(f"The range in {text!r} ends before it starts. Write [first:last].")
    return slice(int(first), int(last) + 1)


def parse_decode_command(command: str) -> tuple[str, int | None] | None:
    """Find the file and the channel (None for all) of a command that only decodes audio.

    These are the usual `flac -c -d -s FILE |` and `sph2pipe -f wav -p -c 1 FILE |`.
    """
    command = command.strip().removesuffix("|")
    if not _LITERAL_WORDS.fullmatch(command):
        return None
    # shlex is slow, and a wav.scp can have millions of lines.
    is_quoted = any(mark in command for mark in "'\"\\")
    words = shlex.split(command) if is_quoted else re.findall(r"[^ \t]+", command)
    program = os.path.basename(words[0]) if words else ""
    try:
        if program == "flac":
            return _parse_flac_arguments(words[1:])
        if program == "sph2pipe":
            return _parse_sph2pipe_arguments(words[1:])
        return None
    except getopt.GetoptError:  # Any other flag may change the samples.
        return None


def _parse_flac_arguments(arguments: list[str]) -> tuple[str, None] | None:
    options, files = getopt.gnu_getopt(arguments, "cdsf", _FLAC_OPTIONS)
    flags = {flag for flag, _ in options}
    decodes = flags & {"-d", "--decode"} and flags & {"-c", "--stdout"}
    return (files[0], None) if decodes and _is_one_file(files) else None


def _parse_sph2pipe_arguments(arguments: list[str]) -> tuple[str, int | None] | None:
    options, files = getopt.gnu_getopt(arguments, "pf:c:")
    flags = dict(options)
    if flags.get("-f") not in ("wav", "rif") or flags.get("-c") not in (None, "1", "2"):
        return None
    channel = int(flags["-c"]) - 1 if "-c" in flags else None
    return (files[0], channel) if _is_one_file(files) else None


def _is_one_file(files: list[str]) -> bool:
    return len(files) == 1 and files[0] not in ("", "-")
