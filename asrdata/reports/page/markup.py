"""Filling in the page's templates, so that whatever a user wrote stays text."""

import base64
import hashlib
import re

import jinja2
from markupsafe import Markup, escape

from asrdata.data.ledger import escape_control_codes
from asrdata.errors import counted, redact_urls
from asrdata.reports.views.elements import format_share

_MOST_CHARACTERS = 1500  # of any text but one to paste
# A URL that ends this soon after the shown part is still whole when it is redacted.
_URL_CHARACTERS = 4096
# Persian and Indic scripts need the joiners, and Chinese and French have these spaces.
_BETWEEN_ORDINARY_BLANKS = re.compile("[^\u200c\u200d\u00a0\u202f\u3000]+")
_OPTION = re.compile(r"(?<![\w-])(--[a-z][a-z-]+)")
# Text in backticks, or an option with the number that it takes.
_CODE = re.compile(r"`([^`]+)`|(?<![\w-])(--[a-z][a-z-]+(?: \d+(?:\.\d+)?(?=[.,;]?(?: |$)))?)")


def fill_page(**values: object) -> str:
    """Render the page's template. Each string is redacted, shortened and escaped on its way in."""
    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        finalize=_make_safe_to_show,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # Compiling takes longer than rendering.
    )
    environment.filters.update(
        base64=_encode_base64,
        command=_mark_command,
        counted=counted,
        number="{:,}".format,
        prose=_mark_code,
        share=format_share,
        svg=_inline_svg,
    )
    style, _, _ = loader.get_source(environment, "page.css")
    script, _, _ = loader.get_source(environment, "page.js")
    return environment.get_template("page.html.jinja").render(
        values, style=Markup(style), script=Markup(script), policy=_write_policy(style, script)
    )


def shorten_text(text: str, most: int) -> str:
    """Cut a text to so many characters, after hiding the credentials of its URLs."""
    redacted = redact_urls(text[: most + _URL_CHARACTERS])
    is_whole = len(redacted) <= most and len(text) <= most + _URL_CHARACTERS
    return redacted if is_whole else f"{redacted[:most]}…"


def _write_policy(style: str, script: str) -> Markup:
    """Write a content security policy that admits this style, this script and no request."""

    def name_by_hash(text: str) -> str:
        return f"'sha256-{_encode_base64(hashlib.sha256(text.encode()).digest())}'"

    return Markup(
        f"default-src 'none'; style-src {name_by_hash(style)}; script-src {name_by_hash(script)}; "
        "img-src data:; media-src data:; base-uri 'none'; form-action 'none'"
    )


def _make_safe_to_show(value: object) -> object:
    if isinstance(value, Markup):
        return value
    return _show_control_codes(shorten_text(str(value), _MOST_CHARACTERS))


def _show_control_codes(text: str) -> str:
    """Spell out invisible characters, among them those that would reverse the text around them."""
    if text.isprintable():
        return text
    return _BETWEEN_ORDINARY_BLANKS.sub(lambda part: escape_control_codes(part[0]), text)


def _mark_command(text: str) -> Markup:
    """Escape a text to paste, and leave it whole. Its options are marked, so as not to be split."""
    lines = Markup("\n").join(map(_show_control_codes, redact_urls(text).split("\n")))
    return Markup(_OPTION.sub(r"<span>\1</span>", str(lines)))


def _mark_code(sentence: str) -> Markup:
    """Escape one of our own sentences, and show its options and what is in backticks as code."""
    return Markup(_CODE.sub(r"<code>\1\2</code>", str(escape(_make_safe_to_show(sentence)))))


def _encode_base64(content: bytes) -> Markup:
    return Markup(base64.b64encode(content).decode())


def _inline_svg(picture: bytes) -> Markup:
    """Admit a picture of ours, which has escaped its own text."""
    return Markup(picture.decode())
