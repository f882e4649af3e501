"""The pass of `check --fix`, which sends each row to the repaired manifest or to the rejections."""

import os
import pickle
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

from asrdata.data.formats.interface import KeptRows
from asrdata.data.formats.json_lines import encode_line
from asrdata.data.ledger import Problem, SourceLine
from asrdata.data.problem_kinds import KINDS
from asrdata.data.sources import Corpus
from asrdata.data.utterance import Row
from asrdata.diagnostics.check.corpus_checks import check_corpus
from asrdata.diagnostics.check.plan import CheckPlan
from asrdata.diagnostics.check.repair import (
    list_rejections,
    name_rejections_file,
    repair_row,
    was_written_by_fix,
)
from asrdata.diagnostics.check.result import CheckResult
from asrdata.diagnostics.check.row_checks import CheckedRow
from asrdata.errors import AsrDataError, Notice, UsageError, counted
from asrdata.results import add_warnings
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.parallel import Jobs


class _WaitingRow(NamedTuple):
    place: SourceLine
    repaired: bytes
    as_written: Row


class _ManifestWriter:
    """Writes each row repaired, as a line of JSON."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file, self._folder = file, os.path.abspath(path.parent)

    def encode(self, row: CheckedRow) -> bytes:
        return encode_line(repair_row(row, self._folder))

    def add(self, place: SourceLine, encoded: bytes) -> None:
        self._file.write(encoded)

    def finish(self) -> None:
        """Nothing is left to write."""


class _CopyWriter:
    """Notes which rows are kept, and then has their format copy them as they are."""

    def __init__(self, file: IO[bytes], corpus: Corpus) -> None:
        self._file = file
        self._sources = {source.path: source for source in corpus}
        self._lines = {path: array("q") for path in self._sources}

    def encode(self, row: CheckedRow) -> bytes:
        return b""

    def add(self, place: SourceLine, encoded: bytes) -> None:
        source, line = place
        assert line is not None
        self._lines[source].append(line)

    def finish(self) -> None:
        parts = [KeptRows(source, self._lines[path]) for path, source in self._sources.items()]
        parts[0].source.format.copy_rows(parts, self._file)


def refuse_unfixable(corpus: Corpus, path: Path) -> None:
    """Raise if `check_and_fix` cannot write this corpus to a file of this name."""
    if path.suffix.lower() == corpus.copy_suffix:
        return
    for source in corpus:
        if source.format.fix_refusal:
            raise UsageError(source.format.fix_refusal)


def check_and_fix(
    corpus: Corpus,
    plan: CheckPlan,
    jobs: Jobs,
    path: Path,
    dropped_kinds: Collection[str],
    outputs: Outputs,
) -> CheckResult:
    """Check a corpus, write its usable rows to `path`, and list the others in a file beside it.

    A row with a warning of `dropped_kinds` counts among the others.
    """
    rejections_path = name_rejections_file(path)
    outputs.claim_file(path)
    outputs.claim_file(rejections_path, was_written_by_fix)
    with (
        outputs.open(path) as fixed_file,
        outputs.open(rejections_path) as rejections_file,
        tempfile.TemporaryFile() as waiting,
    ):
        is_copy = corpus.copy_suffix is not None
        writer = _CopyWriter(fixed_file, corpus) if is_copy else _ManifestWriter(fixed_file, path)

        def write_row(row: CheckedRow) -> None:
            line, utterance = writer.encode(row), row.utterance
            place = utterance.source.path, utterance.line
            if dropped_kinds:  # Some warnings are known only once all rows have been compared.
                pickle.dump(_WaitingRow(place, line, utterance.row), waiting)
            else:
                writer.add(place, line)

        result = check_corpus(corpus, plan, jobs, write_row)
        problems = _list_problems_of_rows(result, corpus, plan)
        left_out = [problem for problem in problems if KINDS[problem.kind].effect != "note"]
        reasons: dict[SourceLine, list[Problem]] = defaultdict(list)
        for problem in problems:
            if problem.kind in dropped_kinds:
                reasons[problem.source, problem.line].append(problem)
        dropped = 0
        for row in _read_waiting_rows(waiting):
            if row.place in reasons:
                dropped += 1
                left_out += (replace(reason, row=row.as_written) for reason in reasons[row.place])
            else:
                writer.add(row.place, row.repaired)
        if dropped and dropped == result.usable:
            raise AsrDataError("--drop would leave out every usable row, so no file is written.")
        writer.finish()
        order = {source: number for number, source in enumerate(corpus.names)}
        if reasons:
            left_out.sort(key=lambda each: (order.get(each.source, len(order)), each.line or 0))
        rejections_file.writelines(map(encode_line, list_rejections(left_out)))
    if dropped_kinds:
        message = (
            f"--drop left out {dropped:,} of the {counted(result.usable, 'usable row')}, so {path} "
            f"has {counted(result.usable - dropped, 'row')}."
        )
        result = add_warnings(result, last=[Notice("rows_dropped", message)])
    return replace(result, files=(str(path), str(rejections_path)))


def _list_problems_of_rows(result: CheckResult, corpus: Corpus, plan: CheckPlan) -> list[Problem]:
    """Leave aside the problems of the config and of its held-out sets, which leave no row out."""
    others = {plan.config_name, *result.settings["against"]} - set(corpus.names)
    problems = [problem for problem in result.problems if problem.source not in others]
    for problem in problems:
        if problem.ends_file:
            raise AsrDataError(
                f"{problem}. A repaired manifest would lack those rows, so none is written."
            )
    return problems


def _read_waiting_rows(file: IO[bytes]) -> Iterator[_WaitingRow]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)
