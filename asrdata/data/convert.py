"""One streaming pass from a corpus to a file or folder in another format."""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from asrdata.config.datasets import Mix
from asrdata.config.fields import check_flags, check_number
from asrdata.data.clips import Clip
from asrdata.data.cut_trimming import note_untrimmed_cuts
from asrdata.data.formats import list_writable_formats, load_format
from asrdata.data.ledger import Ledger, RowCounts
from asrdata.data.passes import Task, run_pass, split_into_tasks
from asrdata.data.plain_clips import PlainClips
from asrdata.data.plain_rows import PlainRows
from asrdata.data.reading import guess_rows, read_blocks, read_utterances
from asrdata.data.row_writing import (
    PlainTask,
    RowMakers,
    encode_inspected_rows,
    encode_trusted_rows,
    split_blocks_into_tasks,
    work_on_own_text,
)
from asrdata.data.selection import Selection, read_selection
from asrdata.data.sources import Corpus
from asrdata.data.utterance import Row, Utterance
from asrdata.errors import Notice, UsageError
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.parallel import Cluster, Jobs
from asrdata.runtime.storage import PathLike

Value = TypeVar("Value")

ROWS_PER_SHARD = 1000
_WEIGHTS_ARE_DROPPED = Notice(
    "weights_dropped", "Each row is written once: the output has no weights."
)


@dataclass(frozen=True)
class Written:
    """What a conversion has written. `shards` is None for a format that has none."""

    rows: RowCounts
    shards: int | None
    warnings: tuple[Notice, ...]


@dataclass(frozen=True, kw_only=True)
class ConvertSettings:
    """The arguments of `convert` that say what to write. It describes each."""

    to: str
    trust_manifest: bool = False
    shards: int | None = None
    perturb_speed: bool = False
    shuffle: bool = False
    seed: int = 0


@dataclass(kw_only=True)
class Conversion:
    """What a format's `write` works with: the rows to write, and the place for them.

    A writer calls `encode_rows` or a `map_` method. They hand out the usable rows and count them.
    """

    corpus: Corpus
    path: Path
    outputs: Outputs
    jobs: Jobs
    ledger: Ledger
    settings: ConvertSettings
    shards: int | None = None  # how many have been written
    warnings: list[Notice] = field(default_factory=list)
    utterances_written: int = 0
    seconds_written: float = 0.0
    _selection: Selection | None = None  # the rows, if they had to be counted first

    def map_clips(
        self, work: Callable[[Clip], Value], *, decoding: bool
    ) -> Iterator[tuple[Clip, Value]]:
        """Yield each clip with what `work` makes of it. `decoding` says that it reads samples."""
        return self.map_values(functools.partial(_keep_clip, work), decoding=decoding)

    def map_values(self, work: Callable[[Clip], Value], *, decoding: bool) -> Iterator[Value]:
        """Yield only what `work` makes of each clip, which costs less to bring from a worker."""
        tasks, total = self._read_tasks(decoding=decoding)
        work_on_task = functools.partial(_collect_values, work)
        for values, seconds in self._run_pass(work_on_task, tasks, total, self.jobs):
            self.utterances_written += len(values)
            self.seconds_written += seconds
            yield from values

    def encode_rows(
        self,
        from_clip: Callable[[Clip], Row],
        from_utterance: Callable[[Utterance], Row],
        from_plain_clips: Callable[[PlainClips], Sequence[Any]],
    ) -> Iterator[bytes]:
        """Yield the rows as blocks of JSON lines. `RowMakers` describes the arguments."""
        encode, jobs = encode_inspected_rows, self.jobs
        if self.settings.trust_manifest:
            # Making a row then takes less time than sending it to a worker.
            encode, jobs = encode_trusted_rows, 1
        work = functools.partial(encode, RowMakers(from_clip, from_utterance, from_plain_clips))
        tasks, total = self._read_tasks(decoding=False)
        for encoded in self._run_pass(work, tasks, total, jobs):
            self.utterances_written += encoded.rows
            self.seconds_written += encoded.seconds
            yield encoded.text

    def count_shards(self) -> int:
        """Count the rows, and return the number of shards that they will fill."""
        total = len(self.select_rows())
        return min(total, self.settings.shards or math.ceil(total / ROWS_PER_SHARD))

    def count_rows(self) -> RowCounts:
        """Account for the rows, once all are handed out. Raise if any is bad, or none is left."""
        return self.ledger.close(self.utterances_written, self.seconds_written)

    def select_rows(self) -> Selection:
        """Read the corpus into a table, once, and arrange its rows as the settings say."""
        if self._selection is None:
            settings = self.settings
            selection = read_selection(self.corpus, self.jobs, random_access=settings.shuffle)
            if settings.perturb_speed:
                selection = selection.perturb_speed()
            if settings.shuffle:
                selection = selection.shuffle(settings.seed)
            self._selection, self.ledger = selection, selection.ledger
        return self._selection

    @property
    def _needs_selection(self) -> bool:
        return self._selection is not None or self.settings.perturb_speed or self.settings.shuffle

    @property
    def _local_jobs(self) -> int | None:
        return None if isinstance(self.jobs, Cluster) else self.jobs

    def _read_utterances(self) -> tuple[Iterator[Utterance], int | None]:
        """Give the rows to write, and their number if they had to be counted first."""
        if self._needs_selection:
            selection = self.select_rows()
            return selection.read_utterances(), len(selection)
        utterances = read_utterances(self.corpus, self.ledger, self._local_jobs)
        return note_untrimmed_cuts(utterances, self.ledger), None

    def _read_tasks(self, *, decoding: bool) -> tuple[Iterator[Task], int | None]:
        """Give the same rows as tasks. Without `decoding`, plain rows stay columns."""
        if decoding or self._needs_selection:
            utterances, total = self._read_utterances()
            return split_into_tasks(utterances, decoding=decoding), total
        blocks = (
            block if isinstance(block, PlainRows) else list(note_untrimmed_cuts(block, self.ledger))
            for block in read_blocks(self.corpus, self.ledger, self._local_jobs)
        )
        return split_blocks_into_tasks(blocks), None

    def _run_pass(
        self, work: Callable[[Task], Value], tasks: Iterator[Task], total: int | None, jobs: Jobs
    ) -> Iterator[Value]:
        expected = None if total or jobs == 1 else guess_rows(self.corpus)
        return run_pass(
            work, tasks, self.ledger, jobs=jobs, title="Converting", total=total, expected=expected
        )


def _keep_clip(work: Callable[[Clip], Value], clip: Clip) -> tuple[Clip, Value]:
    return clip, work(clip)


def _collect_values(work: Callable[[Clip], Value], task: Task) -> tuple[list[Value], float]:
    """Do `work` on each clip of a task. Returns the values, and the seconds of their clips."""
    if isinstance(task, PlainTask):
        task.utterances = task.rows.make_utterances()
    results = list(task.map_clips(functools.partial(work_on_own_text, work)))
    return [value for _, value in results], sum([clip.duration for clip, _ in results])


def check_conversion(
    settings: ConvertSettings, output: PathLike, given_options: Collection[str]
) -> None:
    """Refuse arguments that do not go with the format. `given_options` names reading options."""
    to, format = settings.to, load_format(settings.to)
    check_flags(settings, "perturb_speed", "shuffle")
    check_number("seed", settings.seed, whole=True, minimum=-math.inf)
    if settings.trust_manifest and (format.writes_folder or settings.perturb_speed):
        reason = f"--to {to}" if format.writes_folder else "--perturb-speed"
        raise UsageError(f"{reason} needs the audio, so it cannot be used with --trust-manifest.")
    if settings.shards is not None:
        check_number("shards", settings.shards, whole=True)
        if not format.writes_shards:
            names = [name for name in list_writable_formats() if load_format(name).writes_shards]
            raise UsageError(f"--shards goes with --to {' or --to '.join(names)}.")
    flags = [name for name in ("perturb_speed", "shuffle") if getattr(settings, name)]
    format.check_options([*given_options, *flags])
    if not format.writes_folder and str(output).endswith("/"):
        raise UsageError(f"--to {to} writes one file, and {output} names a folder.")


def _refuse_audio_in_cells(corpus: Corpus, to: str) -> None:
    for source in corpus:
        if source.format.has_audio_in_cells(source):
            raise UsageError(
                f"--to {to} points at the audio where it lies, and no trainer can reach it inside "
                f"{source.path}. Use --to shar, --to tarred, --to kaldi or --to files."
            )


def convert_corpus(
    corpus: Corpus, settings: ConvertSettings, output: PathLike, outputs: Outputs, jobs: Jobs
) -> Written:
    """Write a corpus in another format, with settings that `check_conversion` passed."""
    conversion = Conversion(
        corpus=corpus,
        path=Path(output),
        outputs=outputs,
        jobs=jobs,
        ledger=Ledger(skip_bad=corpus.options.skip_bad),
        settings=settings,
    )
    format = load_format(settings.to)
    if not format.can_store_audio:
        _refuse_audio_in_cells(corpus, settings.to)
    format.write(conversion)
    rows = conversion.count_rows()
    of_output, of_rows = conversion.warnings, conversion.ledger.warnings()
    warnings = [*of_output, *of_rows] if format.writes_folder else [*of_rows, *of_output]
    if isinstance(corpus.data, Mix):
        warnings.append(_WEIGHTS_ARE_DROPPED)
    return Written(rows, conversion.shards, tuple(warnings))
