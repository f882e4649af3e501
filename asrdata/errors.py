"""What the library raises, and the category of its warnings."""

import difflib
import re
from collections.abc import Iterable

# What comes before the @ of a URL. A secret key may hold a slash, but `host:8080/a@b` has none, and
# neither has `hf://model@revision`.
URL_USER = r"""[^/@\s:"']*:(?!\d+/)[^@\s"]*|(?<!hf://)[^/@\s:"']+"""
# The label that stands for credentials in the name of a source is no secret.
_USER_IN_TEXT = re.compile(rf"(?<=://)(?!hidden-[0-9a-f]{{16}}@)(?:{URL_USER})@")
_URL_AS_PATH = re.compile(r"\b(s3|https?):/(?!/)")  # `Path` drops the second slash.
_QUERY_IN_TEXT = re.compile(r"""(\bhttps?://[^?\n"]{1,2048}\?)[^\s"]*[^\s"'.,:;)\]]""", re.I)


def redact_urls(text: str) -> str:
    """Replace the user, password and query of each URL in a text, since they may be credentials."""
    if ":/" not in text:
        return text
    text = _URL_AS_PATH.sub(r"\1://", text)
    return _QUERY_IN_TEXT.sub(r"\1***", _USER_IN_TEXT.sub("***@", text))


class AsrDataError(Exception):
    """Something is wrong with the data or the run. The message says what to do.

    Every error that asrdata raises on purpose is one of these.

    Parameters
    ----------
    *args
        The message. Credentials in its URLs are replaced by asterisks.

    Examples
    --------
    >>> try:
    ...     asrdata.padding("no-such-file.json")
    ... except asrdata.AsrDataError as error:
    ...     message = str(error)
    """

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact_urls(arg) if isinstance(arg, str) else arg for arg in args))


class UsageError(AsrDataError):
    """A call is wrong, or a source cannot be opened. The command exits with 2 for it.

    Examples
    --------
    >>> asrdata.SamplerConfig(batch_size=0)
    Traceback (most recent call last):
    asrdata.errors.UsageError: batch_size must be a whole number above 0, not 0.
    """


class RowError(AsrDataError):
    """One row is unusable. Whoever knows the row's file and line turns this into a `Problem`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = redact_urls(message)

    def __str__(self) -> str:
        return self.message


class AsrDataWarning(UserWarning):
    """The result stands, but something about the data or the settings deserves a look.

    Examples
    --------
    >>> import warnings
    >>> warnings.simplefilter("ignore", asrdata.AsrDataWarning)
    """


class Notice(str):
    """A warning in a result. It is its own text, and has a code that programs can go by.

    Parameters
    ----------
    code : str
        A short name for the kind of warning.
    message : str
        The text.

    Examples
    --------
    >>> notice = asrdata.Notice("no_labels", "There are no labels.")
    >>> notice.code, notice
    ('no_labels', 'There are no labels.')
    """

    code: str

    def __new__(cls, code: str, message: str) -> "Notice":
        notice = super().__new__(cls, redact_urls(message))
        notice.code = code
        return notice

    def __reduce__(self) -> tuple[type["Notice"], tuple[str, str]]:
        return Notice, (self.code, str(self))


def unknown_name(what: str, name: object, known: Iterable[str]) -> UsageError:
    """The error for a misspelt name, with the closest known one or else all of them."""
    choices = sorted(known)
    closest = difflib.get_close_matches(str(name), choices, n=1)
    hint = f"Did you mean {closest[0]!r}?" if closest else f"Choose from: {', '.join(choices)}."
    return UsageError(f"Unknown {what} {name!r}. {hint}")


def counted(number: int, noun: str) -> str:
    """'1 row', '1,200 rows'."""
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("tch") else "s")
