"""The manual's pages, and the fenced blocks in them. docs/development.md explains the marks."""

import functools
import re
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("recipes/*/*.md"))]
NEMO, REAL_DATA = "NeMo", "real data"

FENCED = re.compile(
    r"(?P<marks>(?:^ *<!--.*-->\n+)*)^(?P<fence> *```)(?P<language>.*)\n"
    r"(?P<text>(?:.*\n)*?)(?P=fence)$",
    re.MULTILINE,
)
_MARKS = {"exits", "not run", "needs", "file"}


@dataclass(frozen=True)
class Command:
    place: str  # the page, and the line of the block's fence
    text: str
    code: int
    shown: str | None  # the output that a `console` block shows


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    marks: dict[str, str]

    @property
    def is_shell(self):
        return self.language in ("sh", "console") and "file" not in self.marks

    def can_run(self, available):
        """Whether the block runs where the things in `available`, such as NeMo, are there."""
        return "not run" not in self.marks and self.marks.get("needs") in (None, *available)

    @functools.cached_property
    def commands(self):
        split = _split_session if self.language == "console" else _split_script
        pairs = split(self.text.splitlines(keepends=True))
        codes = self.marks.get("exits", "0 " * len(pairs)).split()
        assert pairs, f"{self.place} has no command"
        assert len(codes) == len(pairs), f"{self.place} needs {len(pairs)} codes after `exits:`"
        return [
            Command(self.place, text, int(code), shown)
            for (text, shown), code in zip(pairs, codes, strict=True)
        ]


def name_page(page):
    """Name a page as its module in `pages` is named: readme, hugging_face or recipes_an4."""
    name = f"recipes_{page.parent.name}" if page.parent.parent == ROOT / "recipes" else page.stem
    return name.lower().replace("-", "_")


def read_blocks(page):
    return find_blocks(page.read_text("utf-8"), Path(page).relative_to(ROOT))


def find_blocks(markdown, name):
    blocks = []
    for match in FENCED.finditer(markdown):
        line = markdown.count("\n", 0, match.start("fence")) + 1
        place = f"{name}:{line}"
        marks = dict(re.findall(r"<!-- (.+?): (\S.*?) -->", match["marks"]))
        assert len(marks) == match["marks"].count("<!--"), f"{place} has a mark without a value"
        assert marks.keys() <= _MARKS, f"{place} has an unknown mark"
        assert marks.get("needs") in (None, NEMO, REAL_DATA), f"{place} needs something unknown"
        blocks.append(Block(place, match["language"], textwrap.dedent(match["text"]), marks))
    return blocks


def _split_script(lines):
    """Split a script into its commands, none of which shows output."""
    commands = []
    while lines:
        if lines[0].strip()[:1] in ("", "#"):
            lines.pop(0)
        else:
            commands.append((_take_command(lines), None))
    return commands


def _split_session(lines):
    """Split a session into each command, without its prompt, and the output below it."""
    commands = []
    while lines:
        assert lines[0].startswith("$ "), f"A session starts with `$ `, not with {lines[0]!r}"
        text, shown = _take_command(lines, prompt="$ "), ""
        while lines and not lines[0].startswith("$ "):
            shown += lines.pop(0)
        commands.append((text, shown))
    return commands


def _take_command(lines, prompt=""):
    """Remove the lines that make up the next command, and return its text."""
    text = lines.pop(0).removeprefix(prompt)
    while not _is_complete(text):
        assert lines, f"This is no complete command: {text}"
        text += lines.pop(0)
    return text


def _is_complete(text):
    if text.endswith("\\\n"):
        return False
    # For a here-document that has not ended yet, bash only warns.
    return not subprocess.run(["bash", "-n"], input=text.encode(), capture_output=True).stderr


def is_output_shown(shown, output):
    """Whether a page shows this output. `…` stands for text, or alone on a line for lines."""
    pattern = "".join(
        r"(?:.*\n)*?" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + r"\n"
        for line in _tidy_lines(shown)
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in _tidy_lines(output))) is not None


def _tidy_lines(text):
    """Drop blank lines and the widths of columns, which change when a page cuts a long cell."""
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]
