"""Reading the held-out sets, and checking that those of a config can be used."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from msgspec import structs

from asrdata.data.ledger import Ledger, Problem
from asrdata.data.problem_kinds import is_error
from asrdata.data.reading import filter_by_length, stream_utterances
from asrdata.data.sources import Corpus
from asrdata.data.tokenizers import load_tokenizer
from asrdata.diagnostics.check.nemo_rules import describe_file_trait
from asrdata.diagnostics.check.plan import CheckPlan, CheckSettings, HeldOutSet
from asrdata.diagnostics.check.row_checks import (
    CheckedRow,
    check_tasks,
    make_tasks,
    merge_findings,
)
from asrdata.diagnostics.check.signatures import Signature
from asrdata.errors import Notice, counted
from asrdata.runtime import storage
from asrdata.runtime.parallel import Jobs

# A model learns nothing from such a row, but can be evaluated on it.
_ONLY_IN_TRAINING = ("unalignable", "mostly_unknown")


@dataclass
class HeldOutRows:
    """The rows of all held-out sets, and what would stop NeMo in them."""

    signatures: list[Signature] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)


def read_held_out(plan: CheckPlan, training: Corpus, jobs: Jobs) -> HeldOutRows:
    """Read the plan's held-out sets. A file's problems are listed once, however it is named."""
    found = HeldOutRows()
    listed = set(map(storage.follow_links, training.names))
    for held_out in plan.held_out:
        if held_out.key is None:
            _read_for_comparison(held_out.corpus, plan.settings, jobs, found)
            continue
        rows, ledger = _check_section(held_out, plan.settings, jobs)
        found.signatures += (row.signature for row in rows)
        for problem in _list_obstacles(held_out, ledger):
            if storage.follow_links(problem.source) not in listed:
                found.problems.append(problem)
        listed.update(map(storage.follow_links, held_out.corpus.names))
        if not rows and not ledger.count("stop", "bad"):
            message = f"{held_out.key} has no row" + (
                " that its filters keep" if ledger.rows else ""
            )
            found.problems.append(Problem("held_out_unreadable", plan.config_name, None, message))
    return found


def _read_for_comparison(
    corpus: Corpus, settings: CheckSettings, jobs: Jobs, found: HeldOutRows
) -> None:
    """Read a set of `--against`.

    Its audio may be missing. A row that cannot be read raises, as it would hide overlaps.
    """
    ledger = Ledger(skip_bad=False)
    blocks = stream_utterances(corpus, ledger, fill_durations=False)
    utterances = (utterance for block in blocks for utterance in block)
    tasks = make_tasks(
        utterances, load_tokenizer("chars"), None, decoding=settings.audio == "decode"
    )
    rows = list(check_tasks(tasks, settings, ledger, jobs))
    ledger.close(len(rows), 0.0)
    found.signatures += map(_add_measured_length, rows)
    without_audio = sum(not row.has_audio for row in rows)
    if settings.audio != "none" and without_audio:
        message = (
            f"The audio of {counted(without_audio, 'held-out row')} was not found, so only "
            "paths, text and lengths were compared."
        )
        found.warnings.append(Notice("held_out_without_audio", message))


def _add_measured_length(row: CheckedRow) -> Signature:
    """Give a row that states no duration the length of its audio, as a training row has it."""
    if row.utterance.duration:
        return row.signature
    utterance = structs.replace(row.utterance, duration=row.seconds)
    return structs.replace(row.signature, utterance=utterance)


def _check_section(
    held_out: HeldOutSet, settings: CheckSettings, jobs: Jobs
) -> tuple[list[CheckedRow], Ledger]:
    """Check the rows of a config's held-out set as those of the training data are."""
    corpus, ledger = held_out.corpus, Ledger(skip_bad=True, keep=None)
    settings = replace(settings, loader=held_out.loader)
    blocks = stream_utterances(corpus, ledger, fill_durations=settings.audio != "none")
    utterances = filter_by_length(blocks, corpus, ledger)
    tokenizer = load_tokenizer(corpus.options.tokenizer)
    tasks = make_tasks(utterances, tokenizer, held_out.loader, decoding=settings.audio == "decode")
    rows = list(check_tasks(tasks, settings, ledger, jobs))
    for row in rows:
        for problem in merge_findings(row.utterance, row.findings):
            ledger.add(problem)
    if rows and not rows[0].utterance.is_cut:
        for source, trait in ledger.traits:
            for problem in describe_file_trait(source, trait, held_out.loader):
                ledger.add(problem)
    return rows, ledger


def _list_obstacles(held_out: HeldOutSet, ledger: Ledger) -> Iterator[Problem]:
    """Yield the problems of a held-out set that would stop its evaluation."""
    for problem in ledger.problems():
        message = f"in {held_out.key}, {problem.message}"
        if is_error(problem.kind) and problem.kind not in _ONLY_IN_TRAINING:
            yield replace(problem, message=message, row=None)
        elif held_out.loader and held_out.loader.stops_at(problem.kind):
            yield replace(problem, kind="held_out_unreadable", message=message, row=None)
