"""What views are made of: lines, code, facts and tables of text.

Rich prints these elements in a terminal, and `reports/notebook/markup.py` writes them as HTML.
They hold plain text, so that users' text is never markup in either.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from asrdata.data.ledger import RowCounts, escape_control_codes
from asrdata.errors import counted
from asrdata.results import Result

Facts = list[tuple[str, str]]

_ROUNDING_ERROR = 1e-9  # of a share that is a ratio of two sums


class Code(Text):
    """Lines to paste, whose layout must be kept. A terminal shows the title as a comment."""

    def __init__(self, content: str, title: str = "") -> None:
        self.content, self.title = content, title
        super().__init__()
        if title:
            self.append(f"# {title}:\n", "bold")
        self.append(content)


@dataclass(frozen=True)
class FactList:
    """Names, each with its value beside it."""

    facts: Facts

    def __rich__(self) -> RichTable:
        grid = RichTable.grid(padding=(0, 2))
        grid.add_column(style="bold", no_wrap=True)
        grid.add_column(overflow="fold")
        for name, value in self.facts:
            grid.add_row(make_text(name), make_text(value))
        return grid


@dataclass(frozen=True)
class TextTable:
    """Cells of text under headings.

    A heading that starts with `<` is that of a column of words. The others hold numbers.
    """

    headings: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]
    note: str = ""

    def __rich__(self) -> RichTable:
        table = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
        )
        for heading in self.headings:
            if heading.startswith("<"):
                table.add_column(heading[1:], overflow="fold")
            else:
                table.add_column(heading, justify="right", no_wrap=True)
        for row in self.rows:
            table.add_row(*map(make_text, row))
        return table


# The only string among the elements is the empty one, which parts two paragraphs.
Element = Text | FactList | TextTable | Literal[""]
View = Iterator[Element]


def make_text(content: str, style: str = "") -> Text:
    return Text(escape_control_codes(content), style)


def make_code(content: str, title: str = "") -> Code:
    return Code("\n".join(map(escape_control_codes, content.splitlines())), title)


def format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 10_000 or value == int(value) else f"{value:,.2f}"


def format_share(value: float | None) -> str:
    """Write a share in percent, but never as nothing, or as all, unless it is."""
    if value is None:
        return ""
    if _ROUNDING_ERROR < value < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= value < 1 - _ROUNDING_ERROR else f"{value:.1%}"


def describe_rows(rows: RowCounts) -> str:
    left_out = ", ".join(f"{kind} {tally.rows:,}" for kind, tally in rows.left_out.items())
    text = f"{counted(rows.utterances, 'utterance')}, {rows.hours:,.2f} h"
    return f"{text} (left out: {left_out})" if left_out else text


def render_summary(result: Result) -> View:
    yield make_text(str(result))


def render_table(table: TextTable) -> View:
    yield table
    if table.note:
        yield make_text(table.note, "dim")


def render_written_files(files: tuple[str, ...]) -> View:
    if files:
        yield make_text(f"Wrote {', '.join(files)}")
