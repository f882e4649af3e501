"""What the headings and the cells of a table say about its columns."""

import re

# What libsndfile decodes, and what takes PyAV.
SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".sph")
MEDIA_SUFFIXES = (".m4a", ".mp4", ".aac", ".webm", ".mov", ".mkv")
AUDIO_SUFFIXES = (*SOUND_SUFFIXES, *MEDIA_SUFFIXES)

# Each of these is in order of preference.
PATH_HEADINGS = (
    *("audio_filepath", "audio_path", "file_path", "filepath", "path", "wav_filename"),
    *("file_name", "filename", "audio_file", "file", "audio", "wav"),
)
AUDIO_HEADINGS = (*PATH_HEADINGS, "utt_id", "id")
# The headings of one rank have an equal claim to be the transcript.
TEXT_RANKS = (
    ("text", "sentence", "transcript", "transcription"),
    ("normalized_text",),
    ("wrd", "txt"),
    ("words",),
)
TEXT_HEADINGS = tuple(heading for rank in TEXT_RANKS for heading in rank)
TIME_HEADINGS = {
    "start": ("offset", "start", "start_time"),
    "end": ("end", "end_time", "stop", "stop_time"),
    "duration": ("duration",),
}
LABEL_HEADINGS = {
    "id": ("id",),
    "speaker": ("speaker", "speaker_id", "client_id"),
    "lang": ("lang", "language", "locale"),
}

_UNIT_OF_SUFFIX = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "seconds"),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("sample", "samples"), "samples"),
}
_WITH_UNIT = re.compile(rf"(.+?)_?[_\[(]({'|'.join(_UNIT_OF_SUFFIX)})[\])]?")

_TIME_WORD = r"(time|timestamp|secs?|seconds|ms|samples?|frames?)"
_PREFIX = r"(t|ts|time|seg|segment|clip|audio|utt)"
_RESEMBLANCES = {
    "start": rf"\b{_PREFIX}?(start|begin|beginning|beg|onset|offset){_TIME_WORD}?\b"
    r"|^([tx] ?min|t0|from|in|st)$",
    "end": rf"\b{_PREFIX}?(end|ending|stop|finish|until){_TIME_WORD}?\b"
    r"|^([tx] ?max|t1|to|out|et)$",
    "duration": r"\b(dur|duration|length|len|secs?|seconds|ms|samples|frames)\b",
}
_ANY_TIME = re.compile(
    rf"^(time ?(stamp|code|range)?s?( (in|out|\d|{_TIME_WORD}|s))?|interval|span)$"
    r"|\b(from|to|in|out) time\b"
)
_NUMBER = re.compile(r"[+-]?\.?\d([\d.,]|\s\d{3})*([eE][+-]?\d+)?")
_CLOCK_TIME = re.compile(r"\d+(:\d\d){1,2}([.,]\d+)?")
_LOOSE_TIME = r"(\d+ days? )?(\d+[hm] ?){0,2}\d+(:\d\d?){0,3}([.,;]\d+)? ?(s|secs?|seconds|min)?"
_LOOSE_TIMES = re.compile(rf"[\[(]?{_LOOSE_TIME}( ?(-|\u2013|--?>|,|to) ?{_LOOSE_TIME})?[\])]?")


def normalize_heading(heading: str) -> str:
    """Spell a heading in lower case, with underscores between its words."""
    return re.sub(r"[\s-]+", "_", heading.strip().strip("\ufeff").lower())


def split_unit(heading: str) -> tuple[str, str | None]:
    """Split a heading such as `start_ms` or `duration[ms]` into its name and its unit."""
    match = _WITH_UNIT.fullmatch(heading)
    return (match[1], _UNIT_OF_SUFFIX[match[2]]) if match else (heading, None)


def find_resembled_time(name: str) -> str | None:
    """Find which of start, end and duration a column's name resembles. "time" stands for any."""
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()
    for role in "start", "end":
        if re.search(_RESEMBLANCES[role], words):
            return role
    if _ANY_TIME.search(words):
        return "time"
    return "duration" if re.search(_RESEMBLANCES["duration"], words) else None


def names_audio(cell: str) -> bool:
    return cell.lower().endswith(AUDIO_SUFFIXES)


def names_text_file(cell: str) -> bool:
    return cell.lower().endswith((".txt", ".lab"))


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def could_be_time(cell: str) -> bool:
    """Tell whether a cell holds a number, with or without a unit, or a time such as 1:02.5."""
    return is_number(cell.removesuffix("s").rstrip("m ")) or bool(_CLOCK_TIME.fullmatch(cell))


def resembles_time(cell: str) -> bool:
    """Tell whether a cell holds a time, also as we do not read it: 1m30s, 0:01:12:05 or 1.5-3."""
    return could_be_time(cell) or _LOOSE_TIMES.fullmatch(cell) is not None
