"""What can be wrong with a row, and the ledger in which every row is accounted for."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

from asrdata.errors import AsrDataError, Notice, counted, redact_urls

LISTED = 20


# `stop`: the rest of the file is lost, so not even skip_bad goes on. `bad`: the row is unusable.
# `filter`: it is left out on purpose. `note`: it is used.
Effect = Literal["stop", "bad", "filter", "note"]


class Kind(NamedTuple):
    effect: Effect
    advice: str


KINDS = {
    "unreadable_file": Kind("stop", "Repair the file there, or get a whole copy of it."),
    "line_too_long": Kind("stop", "Write one JSON object per line, each under 16 MiB."),
    "bad_json": Kind("bad", "Write one JSON object per line."),
    "bad_encoding": Kind("bad", "Save the file as UTF-8, e.g. iconv -f CP1252 -t UTF-8."),
    "too_deep": Kind("bad", "Flatten the row's fields."),
    "missing_field": Kind("bad", "Add the field to the row."),
    "bad_value": Kind("bad", "Correct the value."),
    "missing_text": Kind("bad", "Correct text_filepath, or put the text in the row."),
    "untokenizable": Kind("bad", "Correct the row, its tags, or lang_field."),
    "missing_audio": Kind("bad", "Correct the path, or give --remap OLD=NEW if the data moved."),
    "remote_audio": Kind("bad", "Give --allow-remote, or fetch it and give --remap."),
    "command_source": Kind("bad", "Give --allow-pipes if you trust the file's commands."),
    "failed_command": Kind("bad", "Run the command by hand to see why, and correct it."),
    "missing_member": Kind("bad", "Check that the manifest and the shards belong together."),
    "empty_audio": Kind("bad", "Fetch the audio again, or remove the row."),
    "truncated_audio": Kind("bad", "Fetch the audio again, or remove the row."),
    "partly_readable_audio": Kind(
        "bad", "Encode the file again with a tool that reads all of it, such as ffmpeg."
    ),
    "undecodable_audio": Kind("bad", "Convert it to WAV or FLAC, or remove the row."),
    "non_finite_audio": Kind("bad", "Make the audio again, or remove the row."),
    "span_outside_audio": Kind("bad", "Correct the offset and duration, which are in seconds."),
    "channel_mismatch": Kind("bad", "Choose with --channel N or --channel average."),
    "too_short": Kind("bad", "Remove the row, or set --min-duration."),
    "too_long": Kind("bad", "Split the row with its text, or set --max-duration 30."),
    "too_many_tokens": Kind("bad", "Split the row with its text, or set --max-tokens 444."),
    "not_convertible": Kind("bad", "Choose another format with --to."),
    "duplicate_key": Kind("bad", "Remove one of the lines."),
    "tables_disagree": Kind("bad", "Correct the files, or run Kaldi's utils/fix_data_dir.sh."),
    "bad_features": Kind("bad", "Compute the features again, or give --remap if they moved."),
    "mixed_features": Kind("bad", "Compute the features of all cuts with one extractor."),
    "supervision_outside_cut": Kind(
        "bad", "Correct its times, or trim the original cuts with --trim-to-supervisions."
    ),
    "bad_supervision": Kind("bad", "Make the cut and its supervision agree."),
    "mostly_unknown": Kind("bad", "Write the text in the case and script of the vocabulary."),
    "unalignable": Kind("bad", "Correct the transcript, subsample less, or remove the row."),
    "held_out_overlap": Kind("bad", "Remove the row from the training data."),
    "held_out_unreadable": Kind("bad", "Correct the path or the file, or set the key to null."),
    "dataset_fails": Kind("bad", "Correct the dataset's noise, transforms or input strategy."),
    "nemo_refuses": Kind("bad", "Change the config or the launch line as the message says."),
    "min_duration": Kind("filter", "Lower --min-duration to keep these rows."),
    "max_duration": Kind("filter", "Raise --max-duration to keep these rows."),
    "max_tokens": Kind(
        "filter", "Leave these rows out of training too, or raise --max-tokens to keep them."
    ),
    "min_tps": Kind("filter", "Lower min_tps to keep these rows."),
    "max_tps": Kind("filter", "Raise max_tps to keep these rows."),
    "validation_status": Kind("filter", "Set keep to their status, or remove the field."),
    "max_cer": Kind("filter", "Raise max_cer to keep these rows."),
    "min_context_speaker_similarity": Kind("filter", "Lower that limit to keep these rows."),
    "max_utts": Kind("filter", "Remove max_utts to use all rows."),
    "sample": Kind("filter", "Leave out --sample to use all rows."),
    "unused_recording": Kind("filter", "Add segments for it, or remove it from wav.scp."),
    "no_supervision": Kind("filter", "Add a supervision to keep this audio."),
    "skipme": Kind("filter", "Remove _skipme to keep these rows."),
    "duration_mismatch": Kind("note", "State the true duration; `check --fix` writes it."),
    "span_shorter": Kind("note", 'If that is meant, add "offset": 0; if not, fix the duration.'),
    "abrupt_end": Kind("note", "Listen to the end, and fetch the audio again if it is cut off."),
    "unscaled_audio": Kind("note", "Scale the samples to ±1: divide 16-bit values by 32768."),
    "trainer_cannot_decode": Kind(
        "note", "Make it FLAC with `convert --to files`, `--to tarred` or `--to shar`."
    ),
    "rate_mismatch": Kind("note", "Correct the field, or resample the audio."),
    "multi_channel": Kind("note", "Choose with --channel N or --channel average."),
    "silence": Kind("note", "Listen to the audio, and remove the row if there is no speech."),
    "duplicate_audio": Kind("note", "Remove the repeats, unless they are meant."),
    "duplicate_id": Kind("note", "asrdata adds -dup1, -dup2; other tools may stop at equal ids."),
    "held_out_text": Kind("note", "Remove the row if the test set must have unseen sentences."),
    "empty_text": Kind("note", "Add the transcript, or name its key with --text-field."),
    "unknown_characters": Kind("note", "Normalize the text, or add the characters to labels."),
    "unknown_tokens": Kind("note", "Normalize the text, or train the tokenizer on it."),
    "control_codes": Kind("note", "Remove them from the text."),
    "unalignable_for_ctc": Kind("note", "Only the transducer learns from it. Check the text."),
    "untrimmed_cut": Kind("note", "Give --trim-to-supervisions to read each as an utterance."),
    "several_supervisions": Kind("note", "For one text in each cut, give --trim-to-supervisions."),
    "features_without_audio": Kind("note", "Train on the features, or restore the audio."),
    "relative_path": Kind("note", "Train where the path starts, or from the output of `--fix`."),
    "token_rate": Kind("note", "Check that the transcript belongs to the audio."),
    "unlisted_member": Kind("note", "Add its row: NeMo's Lhotse loader stops at such a member."),
    "nemo_fails": Kind("note", "Train from the output of `check --fix` or of `convert`."),
    "nemo_drops": Kind("note", "Train from the output of `check --fix` or of `convert`."),
    "nemo_misreads": Kind("note", "Train from the output of `check --fix` or of `convert`."),
}


def is_error(kind: str) -> bool:
    """Tell whether a kind of problem is an error, and not a warning."""
    return KINDS[kind].effect in ("stop", "bad")


@dataclass(frozen=True, slots=True)
class Problem:
    kind: str
    source: str
    line: int | None
    message: str
    seconds: float = 0.0  # of the row, if known
    row: Any = field(default=None, repr=False, compare=False)  # as written, for `check --fix`

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", redact_urls(self.message))

    @property
    def severity(self) -> str:
        return "error" if is_error(self.kind) else "warning"

    @property
    def ends_file(self) -> bool:
        return KINDS[self.kind].effect == "stop"

    def move_down(self, lines: int) -> "Problem":
        """Give the same problem so many lines later."""
        return self if self.line is None else replace(self, line=self.line + lines)

    @property
    def place(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"

    def to_dict(self) -> dict[str, Any]:
        keys = ("kind", "severity", "source", "line", "message")
        return {key: getattr(self, key) for key in keys}


class BadRowsError(AsrDataError):
    """Some rows are unusable. With ``skip_bad=True`` they are left out instead.

    Parameters
    ----------
    message : str
        What is wrong, and what to do.
    problems : tuple of Problem
        The first 20 problems, each with its `kind`, `source`, `line` and `message`.
    count : int
        The number of bad rows.

    Examples
    --------
    >>> try:
    ...     asrdata.padding("damaged.json")
    ... except asrdata.BadRowsError as error:
    ...     print(error.count, error.problems[0].line)
    1 2
    """

    def __init__(self, message: str, problems: Iterable[Problem] = (), count: int = 0) -> None:
        super().__init__(message)
        self.problems = tuple(problems)
        self.count = count


@dataclass(frozen=True)
class Tally:
    rows: int
    hours: float


@dataclass(frozen=True)
class RowCounts:
    """`rows` were read: `utterances` of them are used, and `left_out` has the rest by reason."""

    rows: int
    utterances: int
    hours: float
    left_out: dict[str, Tally]

    def __add__(self, other: "RowCounts") -> "RowCounts":
        left_out = dict(self.left_out)
        for kind, tally in other.left_out.items():
            ours = left_out.get(kind, Tally(0, 0.0))
            left_out[kind] = Tally(ours.rows + tally.rows, ours.hours + tally.hours)
        return RowCounts(
            self.rows + other.rows,
            self.utterances + other.utterances,
            self.hours + other.hours,
            left_out,
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Entries:
    """What a ledger holds of problems, as a value that can be saved."""

    kept: list[Problem]
    counts: dict[str, int]
    seconds: dict[str, float]


class Ledger:
    """Counts the rows of one pass over the sources, and keeps `keep` problems of each kind."""

    def __init__(self, *, skip_bad: bool, keep: int | None = LISTED) -> None:
        self.skip_bad = skip_bad
        self.rows = 0
        self.sources: dict[str, None] = {}  # in reading order
        # (source, trait): ways of saving a file that we read and NeMo may not.
        self.traits: dict[tuple[str, str], None] = {}
        self._keep = keep
        self._kept: list[Problem] = []
        self._counts: Counter[str] = Counter()
        self._seconds: dict[str, float] = {}

    def add(self, problem: Problem) -> None:
        self.add_unlisted(problem.kind, 1, problem.seconds)
        if self._keep is None or self._counts[problem.kind] <= self._keep:
            self._kept.append(problem)

    def add_unlisted(self, kind: str, rows: int, seconds: float) -> None:
        if rows:
            self._counts[kind] += rows
            self._seconds[kind] = self._seconds.get(kind, 0.0) + seconds

    def entries(self) -> Entries:
        kept = [replace(problem, row=None) for problem in self._kept]
        return Entries(kept, dict(self._counts), dict(self._seconds))

    def absorb(self, entries: Entries) -> None:
        self._kept += entries.kept
        for kind, rows in entries.counts.items():
            self.add_unlisted(kind, rows, entries.seconds[kind])

    def problems(self, *effects: Effect) -> list[Problem]:
        """List the kept problems with these effects, or else all, in source order."""
        order = {source: position for position, source in enumerate(self.sources)}
        chosen = [p for p in self._kept if not effects or KINDS[p.kind].effect in effects]
        return sorted(chosen, key=lambda p: (order.get(p.source, len(order)), p.line or 0, p.kind))

    def tallies(self, *effects: Effect) -> dict[str, Tally]:
        return {
            name: Tally(self._counts[name], self._seconds[name] / 3600)
            for name, kind in KINDS.items()
            if name in self._counts and (not effects or kind.effect in effects)
        }

    def count(self, *effects: Effect) -> int:
        return sum(tally.rows for tally in self.tallies(*effects).values())

    def stop_if_bad(self) -> None:
        stopped, count = self.count("stop"), self.count("stop", "bad")
        if stopped or (count and not self.skip_bad):
            ending = "`asrdata check` lists every problem"
            ending += "." if stopped else "; --skip-bad goes on without these rows."
            raise self._make_bad_rows_error(f"{counted(count, 'bad row')}:", ending)

    def close(self, utterances: int, seconds: float) -> RowCounts:
        """Raise if the pass has failed, and otherwise account for its rows."""
        self.stop_if_bad()
        if not utterances:
            raise self.make_empty_error()
        left_out = self.tallies("bad", "filter")
        return RowCounts(self.rows, utterances, seconds / 3600, left_out)

    def warnings(self) -> list[Notice]:
        """List what was left out, and what was noted."""
        warnings = [
            Notice(kind, f"{kind} left out {counted(tally.rows, 'row')} ({tally.hours:.3g} h).")
            for kind, tally in self.tallies("filter").items()
        ]
        if count := self.count("bad"):
            title = f"Left out {counted(count, 'bad row')}:"
            warnings.append(Notice("bad_rows", self._list_problems(title, "bad")))
        if count := self.count("note"):
            title = f"Used, with a caveat, {counted(count, 'row')}:"
            warnings.append(Notice("caveats", self._list_problems(title, "note")))
        return warnings

    def make_empty_error(self) -> AsrDataError:
        """Make the error that says why there is no row to work on."""
        if not self.rows:
            return AsrDataError(f"There are no rows in {', '.join(self.sources)}.")
        if filters := self.tallies("filter"):
            removed = ", ".join(f"{name} removed {t.rows:,}" for name, t in filters.items())
            advice = " ".join(KINDS[name].advice for name in filters)
            return AsrDataError(f"No row of {self.rows:,} is left: {removed}. {advice}")
        return self._make_bad_rows_error(
            "Every row is bad:", "`asrdata check` lists every problem."
        )

    def _make_bad_rows_error(self, title: str, ending: str) -> BadRowsError:
        return BadRowsError(
            f"{self._list_problems(title, 'stop', 'bad')}\n{ending}",
            self.problems("stop", "bad")[:LISTED],
            self.count("stop", "bad"),
        )

    def _list_problems(self, title: str, *effects: Effect) -> str:
        listed = self.problems(*effects)[:LISTED]
        lines = [title, *(f"  {escape_control_codes(str(problem))}" for problem in listed)]
        if more := self.count(*effects) - len(listed):
            lines.append(f"  ... and {more:,} more")
        lines += dict.fromkeys(KINDS[kind].advice for kind in self.tallies(*effects))
        return "\n".join(lines)


def escape_control_codes(text: str) -> str:
    """Give a user's text with line breaks and terminal control codes made visible."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def excerpt(value: object) -> str:
    """Show a value, short enough to quote in a message."""
    text = redact_urls(repr(value))  # before it is cut, while a URL is still whole
    return text if len(text) <= 60 else f"{text[:57]}..."
