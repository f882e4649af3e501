"""`describe`."""

import os
from contextlib import AbstractContextManager
from dataclasses import replace

from typing_extensions import Unpack

from asrdata.api.check_plan.draft import Draft
from asrdata.api.check_plan.held_out import open_held_out_sets
from asrdata.api.inputs import Inputs, emit_warnings, open_inputs
from asrdata.api.outputs import open_outputs
from asrdata.api.workers import ExecutorLike, open_workers
from asrdata.config.nemo.training_config import ConfigLike, load_config
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.data.sources import Corpus, Sources
from asrdata.data.table import Table, read_table
from asrdata.data.tokenizers import load_tokenizer
from asrdata.diagnostics.check.plan import HeldOutSet
from asrdata.diagnostics.describe.description import describe_table, select_described_rows
from asrdata.diagnostics.describe.result import DescribeResult
from asrdata.errors import AsrDataError, Notice
from asrdata.reports.csv_export import write_csv
from asrdata.results import add_warnings
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.parallel import Jobs
from asrdata.runtime.storage import PathLike, SourceUnavailable


@document_reading_options
def describe(
    sources: Sources | None = None,
    *,
    config: ConfigLike | None = None,
    against: Sources | None = None,
    csv: PathLike | None = None,
    jobs: int | None = None,
    executor: ExecutorLike = None,
    scheduler: str | None = None,
    **reading: Unpack[ReadKwargs],
) -> DescribeResult:
    """Say what is in a corpus: its lengths, speakers, languages, alphabet and vocabulary.

    Every figure covers the usable rows that pass `min_duration`, `max_duration` and `max_tokens`.
    Bad rows are counted and named, and raise no error unless no other row is left. The figures are
    what the rows state: audio is opened only for a row that has no duration.

    Parameters
    ----------
    sources : path, lhotse.CutSet or list of them, optional
        The rows to read: NeMo manifests, a tarred set, Lhotse cuts, a Shar folder, a Kaldi data
        directory, a table, an input_cfg list or DALI's file_list. By default, the training data of
        `config`.
    config : path or mapping, optional
        A NeMo training config or a .nemo archive. It supplies whatever the other arguments leave
        out. Its validation and test sets are held-out sets, like those of `against`.
    against : path, lhotse.CutSet or list of them, optional
        Held-out sets, to find their words and characters that `sources` lack. Each entry of a list
        is a set of its own; ``"a.json,b.json"`` is one set of two files.
    csv : path, optional
        A file for the result's table, as CSV.
    jobs : int, optional
        The number of parallel workers, by default one for each core. It never changes the result.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Workers to run on, in place of our own. They are left running.
    scheduler : str, optional
        The address of a Dask scheduler to run on, in place of `executor`.
    **reading
        Which rows to read, and how: `min_duration` and `max_duration` (seconds), `max_tokens`,
        `skip_bad`, `tokenizer`, `text_field`, `lang_field`, `columns`, `remap`, `tarred`,
        `tar_index`, `file_root`, `sample_rate` (Hz), `channel`, `trim_to_supervisions`,
        `allow_pipes`, `allow_remote` and `cache`.
        Also `overrides`, the launch line's changes to `config`. See `ReadKwargs`.

    Returns
    -------
    DescribeResult
        The quantiles of duration (seconds), tokens and tokens per second; the rows and hours of
        each source, speaker, language, sample rate and number of channels; the alphabet; the
        vocabulary; and its overlap with each held-out set.

    Examples
    --------
    >>> result = asrdata.describe("train.json", against="dev.json")
    >>> result.sources.groups[0].name
    'train.json'
    >>> 0 <= result.held_out[0].oov_rate <= 1
    True
    """
    inputs = open_inputs(sources, config, reading)
    has_own_limits = not inputs.given.keys().isdisjoint(("min_duration", "max_duration"))
    ignores_limits = inputs.filters_resized_rows and not has_own_limits
    corpus = replace(_ask_for_words(inputs.corpus), describes_any_duration=ignores_limits)
    held_out, notes = _open_held_out(inputs, against)
    with (
        open_workers(jobs, executor, scheduler) as workers,
        _open_outputs(inputs, [one.corpus for one in held_out.values()]) as outputs,
    ):
        outputs.claim_file(csv)
        # The held-out sets are the smaller ones, so a mistake in one shows before the long read.
        tables, reading_notes = _read_held_out(held_out, workers)
        table = read_table(corpus, jobs=workers)
        result = add_warnings(describe_table(table, tables), last=(*notes, *reading_notes))
        write_csv(result, csv, outputs)
    emit_warnings(result.warnings)
    return result


def _open_held_out(
    inputs: Inputs, against: Sources | None
) -> tuple[dict[str, HeldOutSet], list[Notice]]:
    """Find the held-out sets, by name. One of the config's that cannot be opened is a warning."""
    sets: dict[str, HeldOutSet] = {}
    without_config = Draft(replace(inputs, config=load_config(None)))
    for number, one in enumerate(against if isinstance(against, list | tuple) else [against], 1):
        for found in open_held_out_sets(without_config, one, None):
            name = str(one) if isinstance(one, str | os.PathLike) else f"held-out set {number}"
            sets[name] = found
    draft = Draft(inputs)
    sets.update({str(found.key): found for found in open_held_out_sets(draft, None, None)})
    # A value that is left open stops a launch, but here it only means that there is no such set.
    unreadable = [problem for problem in draft.problems if problem.kind == "held_out_unreadable"]
    return sets, [*draft.warnings, *(_warn_of_unread_set(one.message) for one in unreadable)]


def _open_outputs(inputs: Inputs, held_out: list[Corpus]) -> AbstractContextManager[Outputs]:
    """Open the outputs, none of which may replace a held-out set or a file that its rows name."""
    paths = [path for corpus in held_out for path in corpus.input_paths()]
    files = tuple(dataset for corpus in held_out for dataset in corpus.files)
    return open_outputs(inputs, *paths, held_out=replace(inputs.corpus, files=files))


def _read_held_out(
    sets: dict[str, HeldOutSet], jobs: Jobs
) -> tuple[dict[str, Table], list[Notice]]:
    """Read the held-out sets. Only one that the caller has named must have a usable row."""
    tables, warnings = {}, []
    for name, held_out in sets.items():
        try:
            table = read_table(_ask_for_words(held_out.corpus), load_tokenizer("chars"), jobs)
            select_described_rows(table)
            tables[name] = table
        except AsrDataError as error:
            if held_out.key is None or isinstance(error, SourceUnavailable):
                raise
            warnings.append(_warn_of_unread_set(f"{name}: {error}"))
    return tables, warnings


def _ask_for_words(corpus: Corpus) -> Corpus:
    return replace(corpus, describes="words")


def _warn_of_unread_set(reason: str) -> Notice:
    return Notice("held_out_unreadable", f"A held-out set was not compared. {reason.rstrip('.')}.")
