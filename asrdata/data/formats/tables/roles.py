"""Which column of a table holds what. Where no rule settles it, the user is asked."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from asrdata.config.columns import NO_COLUMN, ROLES
from asrdata.data.formats.tables.headings import (
    AUDIO_HEADINGS,
    LABEL_HEADINGS,
    MEDIA_SUFFIXES,
    PATH_HEADINGS,
    TEXT_RANKS,
    TIME_HEADINGS,
    could_be_time,
    find_resembled_time,
    is_number,
    names_audio,
    names_text_file,
    normalize_heading,
    resembles_time,
    split_unit,
)
from asrdata.data.formats.tables.preview import Preview, spell_option
from asrdata.data.ids import file_stem

__all__ = ["Preview", "Roles", "assign_roles"]

# In a manifest these would say something about the audio, which is better asked itself.
_RESERVED_FIELDS = (
    *("audio_filepath", "text", "duration", "offset", "sampling_rate", "sample_rate", "type"),
    *LABEL_HEADINGS,
)
# A whole number from here on is more likely a count of milliseconds or samples than of seconds.
_DOUBTFUL_LENGTH = 1000
_DOUBTFUL_SHORTEST = 100
_FIRST_UNIX_TIME = 10**9  # the year 2001
_SPEAKS_OF_TEXT = re.compile("text|transcri|sentence|utterance|caption")


@dataclass(frozen=True, kw_only=True)
class Roles:
    """The column, counted from 0, that plays each role."""

    audio: int
    text: int | None
    start: int | None
    end: int | None
    duration: int | None
    id: int | None
    speaker: int | None
    lang: int | None
    units: Mapping[str, str]  # of those of start, end and duration that have a column
    fields: Mapping[int, str]  # the key in a row of each column that is copied to it


def assign_roles(
    preview: Preview,
    chosen: Mapping[str, str],
    layout: Mapping[str, str] | None = None,
    *,
    needs_lengths: bool = True,
) -> Roles:
    """Give each role its column: as the user has `chosen`, as a known `layout` has it, or by rule.

    Both mappings are as `parse_columns` returns them. Without `needs_lengths`, the duration of a
    whole file is a field like any other. If a doubt remains, this raises a `UsageError` with the
    `--columns` that would settle it.
    """
    assignment = _Assignment(preview, chosen, layout or {})
    assignment.find_times()
    assignment.find_text()
    assignment.find_audio()
    assignment.find_labels()
    assignment.question_text_files()
    assignment.question_unused_times()
    assignment.question_unnamed_times()
    assignment.question_half_span()
    if not (needs_lengths or assignment.has_segments):
        assignment.columns["duration"] = None
    assignment.question_unreadable_times()
    assignment.question_unit()
    return assignment.finish()


class _Assignment:
    """The roles that are known so far, and the doubts about the others."""

    def __init__(
        self, preview: Preview, chosen: Mapping[str, str], layout: Mapping[str, str]
    ) -> None:
        self._preview, self._chosen = preview, chosen
        self._headings = list(map(normalize_heading, preview.names))
        self._unit = chosen.get("unit") or layout.get("unit")
        self.columns = {role: self._look_up(role, chosen[role]) for role in ROLES if role in chosen}
        for role in ROLES:
            if role in layout and role not in chosen:
                column = self._look_up(role, layout[role])
                if column is None or self._is_free(column):
                    self.columns[role] = column
        self._stated = set(self.columns)
        self._doubts: list[str] = []
        self._proposal: dict[str, str] = {}  # the likeliest answers to the doubts
        self._alternative: dict[str, str] = {}  # the answers if what resembles a time is none
        self._needs_rewriting = False  # What resembles a time could not be read as one.

    @property
    def has_segments(self) -> bool:
        return any(self.columns.get(role) is not None for role in ("start", "end"))

    def find_times(self) -> None:
        names = [split_unit(heading)[0] for heading in self._headings]
        for role, headings in TIME_HEADINGS.items():
            if role not in self.columns:
                self.columns[role] = next(iter(self._find_free(headings, names)), None)

    def find_text(self) -> None:
        if "text" in self.columns:
            return
        ranks = (self._find_free(rank, self._headings) for rank in TEXT_RANKS)
        found = next(filter(None, ranks), [])
        if found and self._headings[found[0]] == "words" and self._holds_numbers(found[0]):
            found = []  # It counts them.
        # A lesser heading is no rival if its column is empty, or numbers the rows.
        found[1:] = [column for column in found[1:] if self._holds_words(column)]
        self.columns["text"] = found[0] if found else None
        if len({tuple(self._preview.list_cells(column)) for column in found}) > 1:
            likeliest = next(filter(self._holds_words, found))
            self._doubt(f"{self._list_names(found)} could each be the text", "text", likeliest)
        elif not found:
            self._doubt("no column is known to hold the text", "text", self._find_wordiest())

    def find_audio(self) -> None:
        if self.columns.get("audio") is not None:
            return
        headed = self._find_free(AUDIO_HEADINGS, self._headings)
        with_suffix = [
            column
            for column in self._list_free()
            if any(map(names_audio, self._preview.list_cells(column)))
        ]
        rivals = [column for column in headed if column in with_suffix]
        if not rivals:
            # A cell that names audio beats a heading such as `id`, but not one such as `path`.
            rivals = with_suffix + self._find_free(PATH_HEADINGS, self._headings)[:1]
            # A video may as well be what the recording of each `id` was cut from.
            if headed and all(map(self._names_media, rivals)):
                rivals = list(dict.fromkeys([headed[0], *rivals]))
        found = rivals or headed[:1]
        self.columns["audio"] = found[0] if found else None
        stems = {tuple(map(file_stem, self._preview.list_cells(column))) for column in found}
        if len(stems - {()}) > 1:
            self._doubt(f"{self._list_names(found)} could each be the audio", "audio", found[0])
        elif not found:
            first_free = next(iter(self._list_free()), 0)
            self._doubt("no column is known to name the audio", "audio", first_free)

    def find_labels(self) -> None:
        for role, headings in LABEL_HEADINGS.items():
            if role not in self.columns:
                self.columns[role] = max(self._find_free(headings, self._headings), default=None)

    def question_text_files(self) -> None:
        """Refuse a text column that names files of text, as the lists of deepspeech.pytorch do."""
        column = self.columns["text"]
        if column is None or "text" in self._chosen:
            return
        cells = self._preview.list_cells(column)
        if cells and all(map(names_text_file, cells)):
            raise self._preview.refuse(
                f"the column {self._refer_to(column)} names files, and is not their text.",
                "Without a table, `asrdata prepare folder` reads a.txt as the text of a.wav.",
                f"To go on without text, add {spell_option({**self._chosen, 'text': NO_COLUMN})}",
            )

    def question_unused_times(self) -> None:
        """Doubt each column that may mark a part of the audio, and has no role."""
        has_open_end = self.has_segments and self._is_vacant("end") and self._is_vacant("duration")
        for column in self._list_free():
            role = find_resembled_time(self._preview.names[column])
            if role is None or not self._holds_times(column):
                continue
            if role == "time":
                role = "end" if "start" in self._proposal else "start"
            # Without a start, a length is that of the whole file, and changes nothing.
            is_harmless = role == "duration" and not (has_open_end or "start" in self._proposal)
            if role not in self._stated and not is_harmless:
                self._doubt_time(role, column)

    def question_unnamed_times(self) -> None:
        """Doubt two columns of numbers side by side that may be a span, whatever their headings.

        Under a header, that takes a recording with several texts. Else they are only measurements.
        """
        if self.has_segments or self._alternative or {"start", "end"} & self._stated:
            return
        if self._preview.has_header and not self._repeats_audio():
            return
        numeric = [column for column in self._list_free() if self._holds_only_times(column)]
        pairs = [(left, right) for left, right in itertools.pairwise(numeric) if right == left + 1]
        if spans := [pair for pair in pairs if self._is_span(*pair)]:
            (start, other), role = spans[0], "end"
        elif pairs and (not self._preview.has_header or self._holds_fractions(pairs[0][0])):
            (start, other), role = pairs[0], "duration"
        else:
            return
        self._doubt_time("start", start)
        self._doubt_time(role, other)

    def question_half_span(self) -> None:
        """Doubt the numbers beside a start that has no end, or beside an end that has no start."""
        start, end = self.columns["start"], self.columns["end"]
        if start is not None and self._is_vacant("end") and self._is_vacant("duration"):
            column = start + 1
            role = "end" if self._is_span(start, column) else "duration"
        elif end is not None and self._is_vacant("start"):
            column, role = end - 1, "start"
        else:
            return
        if not self._alternative and column in self._list_free() and self._holds_only_times(column):
            self._doubt_time(role, column)

    def question_unreadable_times(self) -> None:
        """Doubt a column that has the heading of a time, but holds dates or words."""
        for role in TIME_HEADINGS:
            column = self.columns[role]
            if column is None or role in self._stated:
                continue
            cells = self._preview.list_cells(column)
            if cells and not any(map(could_be_time, cells)):
                cause = f"the column {self._refer_to(column)} has no time such as 1.5 or 0:01.5"
                self._doubt(cause, role, None)

    def question_unit(self) -> None:
        """Doubt times without a unit if, as seconds, they would make very long utterances."""
        units = self._find_units()
        role = "end" if "end" in units else "duration"
        column = self.columns[role]
        if self._unit or column is None or split_unit(self._headings[column])[1]:
            return
        start = self.columns["start"] if role == "end" else None
        lengths = [
            _read_number(row, column) - _read_number(row, start) for row in self._preview.rows
        ]
        is_whole = all(length.is_integer() for length in lengths)
        # Fractions are usual in seconds, but not for a corpus in which nothing is short.
        has_no_short_file = not self.has_segments and min(lengths, default=0) >= _DOUBTFUL_SHORTEST
        longest = max(lengths, default=0)
        if (is_whole or has_no_short_file) and longest >= _DOUBTFUL_LENGTH:
            self._doubts.append(
                f"a row is {longest:.0f} long, which could be in seconds, ms or samples"
            )
            self._proposal["unit"] = "ms" if longest < 40_000 else "samples"

    def finish(self) -> Roles:
        if self._doubts:
            raise self._preview.refuse(f"{'; '.join(self._doubts)}.", *self._advise())
        others = dict(self.columns)
        audio = others.pop("audio")
        assert audio is not None
        return Roles(audio=audio, **others, units=self._find_units(), fields=self._name_fields())

    def _look_up(self, role: str, reference: str) -> int | None:
        if reference == NO_COLUMN and role != "audio":
            return None
        column = self._preview.find_column(reference)
        if column is None:
            advice = f"In --columns, give {role} a column's name, or its number from 1."
            raise self._preview.refuse(f"there is no column {reference!r}.", advice)
        return column

    def _is_free(self, column: int) -> bool:
        return column not in self.columns.values()

    def _is_vacant(self, role: str) -> bool:
        return self.columns[role] is None and role not in self._stated

    def _list_free(self) -> list[int]:
        return list(filter(self._is_free, range(len(self._headings))))

    def _find_free(self, wanted: tuple[str, ...], names: list[str]) -> list[int]:
        """Find the columns without a role that have one of these names, in the names' order."""
        free = self._list_free()
        return [column for name in wanted for column in free if names[column] == name]

    def _holds_numbers(self, column: int) -> bool:
        cells = self._preview.list_cells(column)
        return bool(cells) and all(map(is_number, cells))

    def _holds_words(self, column: int) -> bool:
        return not all(map(is_number, self._preview.list_cells(column)))

    def _holds_fractions(self, column: int) -> bool:
        return not all(map(str.isdecimal, self._preview.list_cells(column)))

    def _names_media(self, column: int) -> bool:
        cells = self._preview.list_cells(column)
        return any(cell.lower().endswith(MEDIA_SUFFIXES) for cell in cells)

    def _repeats_audio(self) -> bool:
        """Tell whether some recording comes with several texts."""
        audio, text = self.columns["audio"], self.columns["text"]
        if audio is None or text is None:
            return False
        rows = (row for row in self._preview.rows if len(row) > max(audio, text))
        # Embedded audio shows as an empty cell, and is each row's own.
        pairs = {(row[audio], row[text]) for row in rows if row[audio]}
        return len({name for name, _ in pairs}) < len(pairs)

    def _is_span(self, start: int, end: int) -> bool:
        """Tell whether each end comes after its start, as far as both are plain numbers."""
        rows = self._preview.rows
        return not any(0 < _read_number(row, end) <= _read_number(row, start) for row in rows)

    def _holds_only_times(self, column: int) -> bool:
        cells = self._preview.list_cells(column)
        return self._holds_times(column) and all(map(resembles_time, cells))

    def _holds_times(self, column: int) -> bool:
        times = list(filter(resembles_time, self._preview.list_cells(column)))
        is_date = all(time.isdecimal() and float(time) >= _FIRST_UNIX_TIME for time in times)
        return bool(times) and not is_date

    def _find_wordiest(self) -> int | None:
        """Find the column that is most like sentences, to propose it as the text."""
        claims = {}
        for column in self._list_free():
            cells = self._preview.list_cells(column)
            if cells and not self._holds_numbers(column) and not any(map(names_audio, cells)):
                is_headed_so = _SPEAKS_OF_TEXT.search(self._headings[column]) is not None
                claims[column] = is_headed_so, sum(cell.count(" ") for cell in cells), column
        return max(claims, key=claims.__getitem__, default=None)

    def _find_units(self) -> dict[str, str]:
        return {
            role: split_unit(self._headings[column])[1] or self._unit or "seconds"
            for role in TIME_HEADINGS
            if (column := self.columns[role]) is not None
        }

    def _name_fields(self) -> dict[int, str]:
        consumed = {self.columns[role] for role in ("audio", "text", "start", "end")}
        if self.columns["end"] is None:
            consumed.add(self.columns["duration"])
        labels = {self.columns[role]: role for role in LABEL_HEADINGS}
        fields = {}
        for column, name in enumerate(self._preview.names):
            if column in labels:
                fields[column] = labels[column]
            elif name and column not in consumed:
                fields[column] = f"table_{name}" if name in _RESERVED_FIELDS else name
        return fields

    def _list_names(self, columns: list[int]) -> str:
        return f"the columns {' and '.join(map(self._preview.refer_to, columns))}"

    def _refer_to(self, column: int | None) -> str:
        return NO_COLUMN if column is None else self._preview.refer_to(column)

    def _doubt(self, cause: str, role: str, proposed: int | None) -> None:
        self._doubts.append(cause)
        self._proposal[role] = self._refer_to(proposed)

    def _doubt_time(self, role: str, column: int) -> None:
        name, holder = self._refer_to(column), self.columns[role]
        self._doubts.append(f"the column {name} looks like a time, and is not used")
        self._proposal.setdefault(role, name)
        if not any(map(could_be_time, self._preview.list_cells(column))):
            self._needs_rewriting = True
        self._alternative[role] = self._refer_to(holder)
        if holder is not None and self._headings[holder] == "offset" and self._is_vacant("end"):
            self._proposal.setdefault("end", self._refer_to(holder))  # as in "onset and offset"

    def _advise(self) -> list[str]:
        proposal = {**self._chosen, **self._proposal}
        advice = [f"If this is what the table means, add {spell_option(proposal)}"]
        if self._needs_rewriting:
            advice = ["If it is one, write columns start and end, with times such as 1.5 or 0:01.5"]
        elif self._alternative and self._lacks_unit():
            advice.append("Times are then in seconds, unless you also give unit=ms or unit=samples")
        if self._alternative:
            kept = {key: value for key, value in self._proposal.items() if key not in TIME_HEADINGS}
            option = spell_option({**self._chosen, **kept, **self._alternative})
            advice.append(f"If it is no time within the audio, add {option}")
        return advice

    def _lacks_unit(self) -> bool:
        """Tell whether a proposed time has its unit neither from its heading nor from the user."""
        names = (self._proposal[role] for role in TIME_HEADINGS if role in self._proposal)
        columns = (self._preview.find_column(name) for name in names)
        headings = (self._headings[column] for column in columns if column is not None)
        has_unit = self._unit or "unit" in self._proposal
        return not has_unit and not all(split_unit(heading)[1] for heading in headings)


def _read_number(row: Sequence[str], column: int | None) -> float:
    """Read a cell as a plain number. An empty one counts as 0, and any other text as NaN."""
    cell = row[column] if column is not None and column < len(row) else ""
    try:
        return float(cell or 0)
    except ValueError:
        return math.nan
