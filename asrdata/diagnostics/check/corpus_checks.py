"""The pass over a corpus that runs every check.

It reads the sources itself, once, and not through a table: it must keep every problem together
with its row as written, and must go on where a table would stop.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from asrdata.audio.location import AudioFile
from asrdata.data.audio_paths import find_audio_files
from asrdata.data.ledger import KINDS, Ledger, Problem, is_error
from asrdata.data.passes import run_pass, split_into_tasks
from asrdata.data.reading import Block, filter_by_duration, stream_utterances
from asrdata.data.sources import Corpus
from asrdata.data.tokenizers import Tokenizer, load_tokenizer
from asrdata.data.utterance import Utterance
from asrdata.diagnostics.check.feature_layouts import FeatureLayouts
from asrdata.diagnostics.check.nemo_rules import Finding, describe_file_trait
from asrdata.diagnostics.check.repeats import Duplicates, HeldOut
from asrdata.diagnostics.check.result import CheckResult, ShardUse
from asrdata.diagnostics.check.row_checks import CheckedRow, CheckSettings, CheckTask, check_task
from asrdata.diagnostics.check.token_rates import TokenRates
from asrdata.errors import Notice, RowError, counted
from asrdata.runtime.parallel import Jobs


def check_corpus(
    corpus: Corpus,
    settings: CheckSettings,
    held_out: Corpus | None,
    jobs: Jobs,
    on_usable: Callable[[CheckedRow], None] | None = None,
) -> CheckResult:
    """Run every check on every row. `on_usable` gets each row that has no error, in order."""
    checker = CorpusChecker(corpus, settings)
    if held_out:
        checker.read_held_out(held_out, jobs)
    tasks = checker.read_tasks(decoding=settings.audio == "decode")
    for row in _check_tasks(tasks, settings, checker.ledger, jobs):
        is_usable = checker.add(row)
        if is_usable and on_usable:
            on_usable(row)
    return checker.make_result()


class CorpusChecker:
    """Hands out a corpus's rows, takes them back checked, and runs the checks across rows."""

    def __init__(self, corpus: Corpus, settings: CheckSettings) -> None:
        self.ledger = Ledger(skip_bad=True, keep=None)
        self._corpus = corpus
        self._settings = settings
        self._opens_audio = settings.audio != "none"
        self._tokenizer = load_tokenizer(corpus.options.tokenizer)
        self._held_out: HeldOut | None = None
        self._held_out_names: tuple[str, ...] = ()
        self._duplicates = Duplicates()
        self._feature_layouts = FeatureLayouts()
        self._token_rates = TokenRates()
        self._nemo_sources: set[str] = set()  # those that NeMo's manifest loaders would read
        self._listed_members: set[AudioFile] = set()  # the tar members that some row names
        self._warnings: list[Notice] = []
        # The rest counts usable rows.
        self._usable = 0
        self._seconds = 0.0
        self._rows_by_shard: Counter[str] = Counter()
        self._rows_by_sample_rate: Counter[int] = Counter()

    def read_held_out(self, corpus: Corpus, jobs: Jobs) -> None:
        """Read a held-out set, with which the rows will be compared.

        Its audio may be missing. A row that cannot be read is an error, as it would hide overlaps.
        """
        ledger = Ledger(skip_bad=False)
        blocks = stream_utterances(corpus, ledger, fill_durations=False)
        utterances = (utterance for block in blocks for utterance in block)
        decoding = self._settings.audio == "decode"
        tasks = _make_tasks(utterances, load_tokenizer("chars"), decoding=decoding)
        rows = list(_check_tasks(tasks, self._settings, ledger, jobs))
        ledger.close(len(rows), 0.0)
        self._held_out = HeldOut(row.signature for row in rows)
        self._held_out_names = corpus.names
        without_audio = sum(row.clip is None for row in rows)
        if self._opens_audio and without_audio:
            message = (
                f"The audio of {counted(without_audio, 'held-out row')} was not found, so only "
                "paths, text and lengths were compared."
            )
            self._warnings.append(Notice("held_out_without_audio", message))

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
        blocks = map(self._feature_layouts.note_block, blocks)
        utterances = filter_by_duration(blocks, self._corpus, self.ledger)
        return _make_tasks(utterances, self._tokenizer, decoding=decoding)

    def add(self, row: CheckedRow) -> bool:
        """Compare the next checked row with the others, count it, and say if it is usable."""
        utterance, clip = row.utterance, row.clip
        findings = [*row.findings, *self._duplicates.check(row.signature)]
        if utterance.is_cut and not any(is_error(kind) for kind, _ in findings):
            findings += self._feature_layouts.check(utterance)
        if self._held_out:
            findings += self._held_out.check(row.signature)
        problems = list(_merge_findings(utterance, findings))
        for problem in problems:
            self.ledger.add(problem)
        if not utterance.is_cut:
            self._nemo_sources.add(utterance.source.path)
        if any(problem.severity == "error" for problem in problems):
            return False
        self._usable += 1
        self._seconds += row.seconds
        self._token_rates.add(utterance, row.seconds, row.tokens)
        if clip and clip.files:
            self._rows_by_sample_rate[clip.sample_rate] += 1
            if clip.files[0].member:
                self._rows_by_shard[clip.files[0].path] += 1
        return True

    def make_result(self) -> CheckResult:
        """Run the checks that need the whole corpus, after its last row has been added."""
        ledger, settings, options = self.ledger, self._settings, self._corpus.options
        members_by_shard = dict(_list_members(self._corpus)) if self._opens_audio else {}
        for problem in self._find_corpus_problems(members_by_shard):
            ledger.add(problem)
        warnings = list(self._warnings)
        if not self._usable:
            headline = str(ledger.make_empty_error()).partition("\n")[0].rstrip(":")
            warnings.append(Notice("nothing_usable", headline))
        return CheckResult(
            rows=ledger.rows,
            usable=self._usable,
            hours=self._seconds / 3600,
            sample_rates=tuple(sorted(self._rows_by_sample_rate.items())),
            problems=tuple(ledger.problems()),
            shards=tuple(
                ShardUse(path, len(members), self._rows_by_shard[path])
                for path, members in members_by_shard.items()
            ),
            settings={
                "sources": self._corpus.names,
                "against": self._held_out_names,
                "min_duration": options.min_duration,
                "max_duration": options.max_duration,
                "tokenizer": self._tokenizer.name,
                "labels": settings.labels and sorted(settings.labels),
                "audio": settings.audio,
                "subsampling": settings.subsampling,
                "loss": settings.loss,
            },
            warnings=tuple(warnings),
        )

    def _find_corpus_problems(
        self, members_by_shard: dict[str, list[AudioFile]]
    ) -> Iterator[Problem]:
        yield from self._token_rates.find_outliers()
        for source, trait in self.ledger.traits:
            if source in self._nemo_sources:
                yield describe_file_trait(source, trait)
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


def _make_tasks(
    utterances: Iterable[Utterance], tokenizer: Tokenizer, *, decoding: bool
) -> Iterator[CheckTask]:
    for task in split_into_tasks(utterances, decoding=decoding):
        texts = [utterance.text or "" for utterance in task.utterances]
        yield CheckTask(task.utterances, tokenizer.split(texts))


def _check_tasks(
    tasks: Iterable[CheckTask], settings: CheckSettings, ledger: Ledger, jobs: Jobs
) -> Iterator[CheckedRow]:
    if settings.audio == "none":
        jobs = 1  # Without audio there is nothing to wait for.
    work = functools.partial(check_task, settings=settings)
    for rows in run_pass(work, tasks, ledger, jobs=jobs, title="Checking"):
        yield from rows


def _merge_findings(utterance: Utterance, findings: list[Finding]) -> Iterator[Problem]:
    """Make at most one problem of each kind, so that counting problems counts rows."""
    messages_by_kind = defaultdict(list)
    for kind, message in findings:
        messages_by_kind[kind].append(message)
    for kind, messages in messages_by_kind.items():
        problem = utterance.problem(kind, "; ".join(messages))
        # Only a row that is left out is needed again, for `--fix`.
        yield replace(problem, row=None) if KINDS[kind].effect == "note" else problem


def _list_members(corpus: Corpus) -> Iterator[tuple[str, list[AudioFile]]]:
    """Yield the path and the members of each shard. One that cannot be read has none."""
    for shards in corpus.shards:
        for position, path in enumerate(shards.paths):
            try:
                yield path, list(shards.members(position).values())
            except RowError:
                yield path, []
