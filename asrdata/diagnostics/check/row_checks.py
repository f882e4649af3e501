"""The checks that need only one row and its files."""

import functools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
from msgspec.structs import astuple

from asrdata.data.clips import Clip
from asrdata.data.cut_fields import find_stored_parts, has_stored_features
from asrdata.data.ledger import Ledger, Problem
from asrdata.data.passes import Task, run_pass, split_into_tasks
from asrdata.data.paths import resolve_path
from asrdata.data.problem_kinds import KINDS, is_error
from asrdata.data.prompts import find_prompt_fault
from asrdata.data.reading import Block
from asrdata.data.tokenizers import Tokenizer
from asrdata.data.utterance import Utterance
from asrdata.diagnostics.check.audio_checks import Opened, check_audio, check_cut_files
from asrdata.diagnostics.check.cut_rules import check_cut_rules, find_absent_texts, is_lhotse_cut
from asrdata.diagnostics.check.nemo_rules import Finding, Loader, check_nemo_rules
from asrdata.diagnostics.check.plan import CheckSettings
from asrdata.diagnostics.check.signatures import Signature
from asrdata.diagnostics.check.text_checks import check_length, check_text
from asrdata.diagnostics.check.trainer_decoders import check_trainer_decoder
from asrdata.errors import RowError
from asrdata.runtime.parallel import Jobs


@dataclass
class CheckTask(Task):
    """Utterances with their tokens, so that a worker needs no tokenizer."""

    tokens: Sequence[Sequence[object]]  # of each transcript, without a prompt
    faults: Sequence[RowError | None]  # why NeMo could not tokenize each row
    unknown_ids: frozenset[int]


class CheckedRow(msgspec.Struct, frozen=True, gc=False):
    """A row after the checks that need no other row."""

    signature: Signature
    seconds: float
    tokens: int
    findings: list[Finding]
    has_audio: bool  # False if the audio was not opened, or could not be
    sample_rate: int | None  # None unless its audio is plain files
    shard: str | None  # the tar that holds its audio
    clip: Clip | None = None  # if it has audio, and the caller keeps clips

    @property
    def utterance(self) -> Utterance:
        return self.signature.utterance


def make_tasks(
    utterances: Iterable[Utterance], tokenizer: Tokenizer, loader: Loader | None, *, decoding: bool
) -> Iterator[CheckTask]:
    """Group utterances into tasks for `check_task`, and tokenize them."""
    reads_alt_texts = loader is None or loader.name == "lhotse"
    find_fault = functools.partial(tokenizer.find_fault, with_alt_texts=reads_alt_texts)
    for task in split_into_tasks(utterances, decoding=decoding):
        yield CheckTask(
            task.utterances,
            decodes=decoding,
            tokens=tokenizer.without_prompt().split_utterances(task.utterances),
            faults=list(map(find_fault, task.utterances)),
            unknown_ids=tokenizer.unknown_ids,
        )


def check_tasks(
    tasks: Iterable[CheckTask],
    settings: CheckSettings,
    ledger: Ledger,
    jobs: Jobs,
    *,
    keeps_clips: bool = False,
    expected_rows: int | None = None,
) -> Iterator[CheckedRow]:
    """Check the rows of all tasks in parallel, and yield them in order.

    Sending rows back would cost a process much of its gain, so they wait here for their results.
    """
    waiting: deque[Block] = deque()

    def hand_out(task: CheckTask) -> CheckTask:
        waiting.append(task.utterances)
        return task

    work = functools.partial(_check_and_pack, settings, keeps_clips)
    for results in run_pass(
        work, map(hand_out, tasks), ledger, jobs=jobs, title="Checking", expected=expected_rows
    ):
        for utterance, (of_signature, of_row) in zip(waiting.popleft(), results, strict=True):
            yield CheckedRow(Signature(utterance, *of_signature), *of_row)


def check_task(task: CheckTask, settings: CheckSettings) -> list[CheckedRow]:
    """Check each row of a task by itself. This runs on a worker."""
    rows = zip(task.utterances, task.tokens, task.faults, strict=True)
    checked = [_check_row(task, *row, settings) for row in rows]
    task.findings = [finding for row in checked for finding in row.findings]
    return checked


def merge_findings(utterance: Utterance, findings: list[Finding]) -> Iterator[Problem]:
    """Make at most one problem of each kind, so that counting problems counts rows."""
    messages_by_kind = defaultdict(list)
    for kind, message in findings:
        messages_by_kind[kind].append(message)
    for kind, messages in messages_by_kind.items():
        problem = utterance.problem(kind, "; ".join(messages))
        # Only a row that is left out is needed again, for `--fix`.
        yield replace(problem, row=None) if KINDS[kind].effect == "note" else problem


def _check_and_pack(
    settings: CheckSettings, keeps_clips: bool, task: CheckTask
) -> list[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """Give the fields of each row's signature and of its result, without the row itself."""
    # The first field of both structs is what the caller has already, and a row's last its clip.
    last = None if keeps_clips else -1
    rows = check_task(task, settings)
    return [(astuple(row.signature)[1:], astuple(row)[1:last]) for row in rows]


def _check_row(
    task: CheckTask,
    utterance: Utterance,
    tokens: Sequence[object],
    fault: RowError | None,
    settings: CheckSettings,
) -> CheckedRow:
    # Bad audio is one finding among others: the row stays, for the checks of its text and fields.
    opened = _check_files(task, utterance, settings)
    findings, clip = opened.findings, opened.clip
    if clip and not any(is_error(kind) for kind, _ in findings):
        findings += check_trainer_decoder(clip, task.read_header, settings)
    seconds = clip.duration if clip else utterance.duration
    if settings.prompt_format and not fault:  # This needs no tokenizer, which may not be here.
        fault = find_prompt_fault(utterance, settings.prompt_format)
    if fault:
        findings.append((fault.kind, fault.message))
    if settings.spelling:
        tokens = settings.spelling.spell(utterance.text or "")
    findings += check_text(utterance.text, tokens, task.unknown_ids, settings)
    if seconds:
        findings += check_length(seconds, tokens, settings)
    findings += check_nemo_rules(utterance, clip, settings.loader)
    signature = _make_signature(utterance, clip, opened.digest)
    rate = clip.sample_rate if clip and clip.files else None
    shard = clip.files[0].path if clip and clip.files and clip.files[0].member else None
    return CheckedRow(signature, seconds, len(tokens), findings, bool(clip), rate, shard, clip)


def _check_files(task: Task, utterance: Utterance, settings: CheckSettings) -> Opened:
    if not is_lhotse_cut(utterance):
        return check_audio(task, utterance, settings.audio, settings.loader)
    try:
        findings = check_cut_rules(utterance)
    except RowError as error:  # What a malformed cut points to is not known.
        return Opened([(error.kind, error.message)])
    if settings.cut_input == "features" and not has_stored_features(utterance.row):
        findings.append(("bad_features", "the dataset reads stored features, and the cut has none"))
    if settings.needs_texts:
        findings += find_absent_texts(utterance)
    check = check_audio if settings.cut_input == "audio" else check_cut_files
    opened = check(task, utterance, settings.audio)
    if settings.cut_input == "features":  # The dataset never opens the audio.
        opened.findings = [each for each in opened.findings if each[0] != "features_without_audio"]
    opened.findings += findings
    return opened


def _make_signature(utterance: Utterance, clip: Clip | None, digest: bytes | None) -> Signature:
    if clip is None:
        try:
            paths = tuple(resolve_path(path, utterance.source) for path in utterance.audio)
        except RowError:
            paths = ()
        return Signature(utterance, paths)
    if clip.files:
        channels = () if clip.has_all_channels else tuple(clip.channels)
        return Signature(utterance, tuple(map(str, clip.files)), channels, digest)
    parts = find_stored_parts(clip.cut)
    files = tuple(part["source"] for part in parts if "channels" in part and "source" in part)
    return Signature(utterance, (), digest=digest, derived_from=files)
