"""A view as the HTML of a notebook's output.

GitHub and untrusted notebooks strip style sheets, and a theme may be light or dark. So the tags
carry the meaning, and the theme chooses the fonts and all colours but the one for failure.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from rich.text import Text

from asrdata.data.ledger import escape_control_codes
from asrdata.errors import counted
from asrdata.reports.views.elements import Code, Element, FactList, TextTable

MOST_ROWS = 30
MOST_WARNINGS = 10
_LAST_ROWS = 10  # A long table keeps its end, where the bucket with the longest rows is.
_RED = "#e0453a"  # It can be read on white and on black.
# Jupyter's style sheet overrides the attribute, and GitHub keeps nothing else.
_LEFT = 'align="left" style="text-align:left"'
_RIGHT = 'align="right"'


def write_html(summary: Text, elements: Iterable[Element], warnings: Sequence[str]) -> str:
    """Write a result's summary, then its view, and then its warnings."""
    blocks = [*_write_lines([summary]), *_write_elements(elements), *_write_warnings(warnings)]
    return "\n".join(['<div class="asrdata-result">', *blocks, "</div>"])


def _write_elements(elements: Iterable[Element]) -> Iterator[str]:
    for is_line, group in itertools.groupby(elements, key=lambda element: type(element) is Text):
        if is_line:
            yield from _write_lines(line for line in group if isinstance(line, Text))
            continue
        for element in group:
            if isinstance(element, Code):
                yield _write_code(element)
            elif isinstance(element, FactList):
                yield _write_facts(element)
            elif isinstance(element, TextTable):
                yield _write_table(element)


def _write_lines(lines: Iterable[Text]) -> Iterator[str]:
    """Write lines as a paragraph, and indented ones as a list, which stays indented as it wraps."""
    for is_indented, group in itertools.groupby(lines, key=lambda line: line.plain[:1] == " "):
        written = map(_write_line, group)
        yield _write_list(written) if is_indented else f"<p>{'<br>'.join(written)}</p>"


def _write_list(items: Iterable[str]) -> str:
    return "\n".join(["<ul>", *(f"<li>{item}</li>" for item in items), "</ul>"])


def _write_line(line: Text) -> str:
    """Write a line with what its style in a terminal means."""
    styles = str(line.style).split()
    html = _escape_text(line.plain.lstrip(" "))
    if "red" in styles:
        html = f'<span style="color:{_RED}">{html}</span>'
    if "bold" in styles:
        html = f"<b>{html}</b>"
    if "dim" in styles:
        html = f"<small>{html}</small>"
    return html


def _write_code(code: Code) -> str:
    """Write code to paste, folded away under its title. MathJax does not look into `pre`."""
    block = f"<pre>{escape(code.content, quote=False)}</pre>"
    if not code.title:
        return block
    title = f"<summary>{_escape_text(code.title)}</summary>"
    return f'<details style="margin-bottom:0.7em">{title}{block}</details>'


def _write_facts(facts: FactList) -> str:
    rows = (
        f"<tr><th {_LEFT}>{_escape_text(name)}</th><td {_LEFT}>{_escape_text(value)}</td></tr>"
        for name, value in facts.facts
        if name or value
    )
    return "\n".join(["<table>", *rows, "</table>"])


def _write_table(table: TextTable) -> str:
    alignments = [_LEFT if heading.startswith("<") else _RIGHT for heading in table.headings]

    def write_row(tag: str, texts: Iterable[str]) -> str:
        cells = (
            f"<{tag} {alignment}>{_escape_text(text)}</{tag}>"
            for alignment, text in zip(alignments, texts, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head = write_row("th", (heading.removeprefix("<") for heading in table.headings))
    rows, note = table.rows, ""
    if len(rows) > MOST_ROWS:
        left_out = counted(len(rows) - MOST_ROWS, "row")
        note = f"<p><small>The table leaves out {left_out} at the dots. See to_dict().</small></p>"
        dots = ("…",) * len(table.headings)
        rows = [*rows[: MOST_ROWS - _LAST_ROWS], dots, *rows[-_LAST_ROWS:]]
    body = [write_row("td", row) for row in rows]
    return "\n".join([f"<table><thead>{head}</thead><tbody>", *body, f"</tbody></table>{note}"])


def _write_warnings(warnings: Sequence[str]) -> Iterator[str]:
    if not warnings:
        return
    yield f"<p><b>{counted(len(warnings), 'warning')}</b></p>"
    items = ["<br>".join(map(_escape_text, text.split("\n"))) for text in warnings[:MOST_WARNINGS]]
    if len(warnings) > MOST_WARNINGS:
        items.append(f"The result's warnings have {len(warnings) - MOST_WARNINGS:,} more.")
    yield _write_list(items)


def _escape_text(text: str) -> str:
    """Keep a text from being read as HTML or as TeX, and keep its runs of spaces.

    MathJax finds no formula across tags, so each character that could open one gets its own.
    """
    html = escape(escape_control_codes(text), quote=False)
    html = re.sub(r"[$\\]", r"<span>\g<0></span>", html)
    return f'<span style="white-space:pre-wrap">{html}</span>' if "  " in text else html
