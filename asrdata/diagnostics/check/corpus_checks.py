"""The pass over a corpus that runs every check.

It reads the sources itself, once, and not through a table: it must keep every problem together
with its row as written, and must go on where a table would stop. Without audio, a screening clears
most rows by blocks, and only the rest become tasks.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.audio.location import AudioFile
from asrdata.data.audio_paths import find_audio_files
from asrdata.data.cut_ids import CutIds
from asrdata.data.ledger import Ledger, Problem
from asrdata.data.problem_kinds import is_error
from asrdata.data.reading import (
    Block,
    LengthFilter,
    filter_by_length,
    guess_rows,
    read_records,
    stream_utterances,
)
from asrdata.data.sources import Corpus
from asrdata.data.tokenizers import load_tokenizer
from asrdata.data.utterance import Utterance
from asrdata.diagnostics.check.duplicates import find_duplicates
from asrdata.diagnostics.check.feature_layouts import FeatureLayouts
from asrdata.diagnostics.check.held_out import read_held_out
from asrdata.diagnostics.check.minorities import find_unusual_texts
from asrdata.diagnostics.check.nemo_rules import describe_file_trait
from asrdata.diagnostics.check.overlap import HeldOut
from asrdata.diagnostics.check.plan import CheckPlan
from asrdata.diagnostics.check.result import CheckResult, ShardUse
from asrdata.diagnostics.check.row_checks import (
    CheckedRow,
    CheckTask,
    check_tasks,
    make_tasks,
    merge_findings,
)
from asrdata.diagnostics.check.row_log import RowLog
from asrdata.diagnostics.check.screened_reading import ReadRecords, ScreenedReader
from asrdata.diagnostics.check.screening import Screen, SoundRows
from asrdata.diagnostics.check.token_rates import find_token_rate_outliers
from asrdata.diagnostics.check.true_durations import (
    filter_by_true_length,
    is_far_off,
    warn_of_misstated_durations,
)
from asrdata.errors import Notice, RowError, counted
from asrdata.runtime import progress
from asrdata.runtime.parallel import Jobs


def check_corpus(
    corpus: Corpus,
    plan: CheckPlan,
    jobs: Jobs,
    on_usable: Callable[[CheckedRow], None] | None = None,
    read: ReadRecords = read_records,
) -> CheckResult:
    """Run every check on every row. `on_usable` gets each row that has no error, in order.

    A check that opens no audio, and has no `on_usable`, gets each source's records from `read`.
    """
    checker = CorpusChecker(corpus, plan, jobs)

    def run_tasks(tasks: Iterator[CheckTask], expected_rows: int | None = None) -> None:
        for row in check_tasks(
            tasks,
            plan.settings,
            checker.ledger,
            jobs,
            keeps_clips=on_usable is not None,
            expected_rows=expected_rows,
        ):
            is_usable = checker.add(row)
            if is_usable and on_usable:
                on_usable(row)

    if plan.settings.audio == "none" and on_usable is None:
        # The tasks hold only the doubted rows, so the reading shows the progress in their place.
        with progress.task("Checking") as advance, progress.shown_by(None):
            run_tasks(checker.read_doubted_tasks(read, advance))
    else:
        run_tasks(checker.read_tasks(decoding=plan.settings.audio == "decode"), guess_rows(corpus))
    return checker.make_result()


class CorpusChecker:
    """Hands out a corpus's rows, takes them back checked, and runs the checks across rows."""

    def __init__(self, corpus: Corpus, plan: CheckPlan, jobs: Jobs) -> None:
        """Read the plan's held-out sets, with which the rows will be compared."""
        self.ledger = Ledger(skip_bad=True, keep=None)
        self._corpus = corpus
        self._plan = plan
        self._opens_audio = plan.settings.audio != "none"
        self._tokenizer = load_tokenizer(corpus.options.tokenizer)
        held_out = read_held_out(plan, corpus, jobs)
        self._held_out = HeldOut(held_out.signatures) if held_out.signatures else None
        self._held_out_problems = held_out.problems
        self._log = RowLog()
        self._feature_layouts = FeatureLayouts()
        self._nemo_sources: set[str] = set()  # those that NeMo's manifest loaders would read
        self._listed_members: set[AudioFile] = set()  # the tar members that some row names
        self._warnings = [*plan.warnings, *held_out.warnings]
        # The rest counts usable rows.
        self._usable = 0
        self._misstated_rows = 0
        self._rows_by_shard: Counter[str] = Counter()
        self._rows_by_sample_rate: Counter[int] = Counter()

    def read_tasks(self, *, decoding: bool) -> Iterator[CheckTask]:
        """Read the corpus, and yield the rows that pass the filters as tasks for `check_task`."""
        blocks = stream_utterances(
            self._corpus,
            self.ledger,
            fill_durations=self._opens_audio,
            on_rename=self._note_duplicate_id,
        )
        if self._opens_audio:
            # Before the filters, since a member whose row is filtered out still has its row.
            blocks = map(self._note_listed_members, blocks)
        if self._plan.settings.cut_input != "audio":
            blocks = map(self._feature_layouts.note_block, blocks)
        loader = self._plan.settings.loader
        if loader and self._opens_audio:
            utterances = filter_by_true_length(blocks, self._corpus, self.ledger, loader)
        else:
            utterances = filter_by_length(blocks, self._corpus, self.ledger)
        return make_tasks(utterances, self._tokenizer, loader, decoding=decoding)

    def read_doubted_tasks(
        self, read: ReadRecords, advance: progress.Advance
    ) -> Iterator[CheckTask]:
        """Do as `read_tasks` does without audio, but add the rows that are sound at once."""
        settings = self._plan.settings
        notes_layouts = settings.cut_input != "audio"
        reader = ScreenedReader(
            self._corpus,
            self.ledger,
            Screen(settings, self._tokenizer, self._held_out),
            LengthFilter(self._corpus.options),
            on_rename=self._note_duplicate_id,
            on_block=self._feature_layouts.note_block if notes_layouts else lambda _: None,
            on_sound_rows=self._add_sound_rows,
        )
        utterances = reader.read_doubted_rows(read, advance)
        return make_tasks(utterances, self._tokenizer, settings.loader, decoding=False)

    def add(self, row: CheckedRow) -> bool:
        """Compare the next checked row with the others, count it, and say if it is usable."""
        utterance = row.utterance
        findings = list(row.findings)
        if utterance.is_cut and not any(is_error(kind) for kind, _ in findings):
            findings += self._feature_layouts.check(utterance)
        if self._held_out:
            findings += self._held_out.check(row.signature)
        problems = list(merge_findings(utterance, findings)) if findings else []
        for problem in problems:
            self.ledger.add(problem)
        if not utterance.is_cut:
            self._nemo_sources.add(utterance.source.path)
        is_usable = not any(problem.severity == "error" for problem in problems)
        self._log.add_row(row, is_usable)
        if not is_usable:
            return False
        self._usable += 1
        self._misstated_rows += is_far_off(self._plan.settings.loader, utterance, row.seconds)
        if row.sample_rate is not None:
            self._rows_by_sample_rate[row.sample_rate] += 1
        if row.shard is not None:
            self._rows_by_shard[row.shard] += 1
        return True

    def make_result(self) -> CheckResult:
        """Run the checks that need the whole corpus, after its last row has been added."""
        ledger, log = self.ledger, self._log.finish()
        members_by_shard = dict(_list_members(self._corpus)) if self._opens_audio else {}
        for problem in (
            *find_duplicates(log),
            *find_token_rate_outliers(log),
            *find_unusual_texts(log),
            *self._find_file_problems(members_by_shard),
        ):
            ledger.add(problem)
        problems = list(map(CutIds(self._corpus).name_problem, ledger.problems()))
        of_config = *self._held_out_problems, *self._plan.problems, *self._find_stops(problems)
        warnings = list(self._warnings)
        if self._misstated_rows:
            warnings.append(warn_of_misstated_durations(self._misstated_rows))
        if not self._usable:
            headline = str(ledger.make_empty_error()).partition("\n")[0].rstrip(":")
            warnings.append(Notice("nothing_usable", headline))
        return CheckResult(
            rows=ledger.rows,
            usable=self._usable,
            hours=log.sum_usable_seconds() / 3600,
            sample_rates=tuple(sorted(self._rows_by_sample_rate.items())),
            problems=(*problems, *of_config),
            shards=tuple(
                ShardUse(path, len(members), self._rows_by_shard[path])
                for path, members in members_by_shard.items()
            ),
            settings=self._describe_settings(),
            warnings=tuple(warnings),
            unchecked=self._plan.gaps,
            _advice=tuple(self._plan.advice.items()),
        )

    def _add_sound_rows(self, rows: SoundRows, places: NDArray[np.int64]) -> None:
        self._nemo_sources.add(rows.source.path)
        self._usable += len(places)
        self._log.add_sound_rows(rows, places)

    def _describe_settings(self) -> dict[str, Any]:
        settings, options = self._plan.settings, self._corpus.options
        model = settings.model
        return {
            "sources": self._corpus.names,
            "against": tuple(name for each in self._plan.held_out for name in each.corpus.names),
            "min_duration": options.min_duration,
            "max_duration": options.max_duration,
            "tokenizer": self._tokenizer.name,
            "labels": settings.labels and sorted(settings.labels),
            "audio": settings.audio,
            "subsampling": model.factor if model and model.limits_tokens else settings.subsampling,
            "loss": model.loss if model else settings.loss,
        }

    def _find_stops(self, problems: list[Problem]) -> Iterator[Problem]:
        """Make an error of the run for each kind of warning at which the config's loader stops.

        The rows themselves stay usable, so that `--fix` repairs them.
        """
        if (loader := self._plan.settings.loader) is None:
            return
        stops = [problem for problem in problems if loader.stops_at(problem.kind)]
        for kind, count in Counter(problem.kind for problem in stops).items():
            first = next(problem for problem in stops if problem.kind == kind)
            message = f"{loader} stops at {first.place}. See {counted(count, 'warning')} of {kind}."
            yield Problem("nemo_refuses", self._plan.config_name, None, message)

    def _find_file_problems(
        self, members_by_shard: dict[str, list[AudioFile]]
    ) -> Iterator[Problem]:
        for source, trait in self.ledger.traits:
            if source in self._nemo_sources:
                yield from describe_file_trait(source, trait, self._plan.settings.loader)
        for path, members in members_by_shard.items():
            for member in members:
                if member not in self._listed_members:
                    message = f"no row in use names {member.member}"
                    yield Problem("unlisted_member", path, None, message)

    def _note_duplicate_id(self, utterance: Utterance) -> None:
        problem = utterance.problem("duplicate_id", f"an earlier row has the id {utterance.id!r}")
        self.ledger.add(replace(problem, row=None))

    def _note_listed_members(self, block: Block) -> Block:
        if not block[0].source.shards:
            return block
        for utterance in block:
            try:
                self._listed_members.update(find_audio_files(utterance))
            except RowError:
                continue  # The checks of that row report it.
        return block


def _list_members(corpus: Corpus) -> Iterator[tuple[str, list[AudioFile]]]:
    """Yield the path and the members of each shard. One that cannot be read has none."""
    for shards in corpus.shards:
        for position, path in enumerate(shards.paths):
            try:
                yield path, list(shards.members(position).values())
            except RowError:
                yield path, []
