"""The pass over a corpus that runs every check."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from asrdata.audio.location import AudioFile
from asrdata.data.audio_paths import audio_files
from asrdata.data.ledger import KINDS, Ledger, Problem
from asrdata.data.passes import shards_for
from asrdata.data.reading import Block, read_blocks, within_limits
from asrdata.data.sources import Corpus
from asrdata.data.tokenizers import Tokenizer, load_tokenizer
from asrdata.data.utterance import Utterance
from asrdata.diagnostics.check.nemo_rules import Finding, habit_problem
from asrdata.diagnostics.check.repeats import Duplicates, HeldOut
from asrdata.diagnostics.check.result import CheckResult, ShardUse
from asrdata.diagnostics.check.rows import CheckSettings, Examined, examine
from asrdata.diagnostics.check.token_rates import TokenRates
from asrdata.errors import RowError, counted
from asrdata.runtime import progress
from asrdata.runtime.parallel import Jobs, map_tasks


def check_corpus(
    corpus: Corpus,
    settings: CheckSettings,
    held_out: Corpus | None,
    jobs: Jobs,
    on_usable: Callable[[Examined], None] = lambda _: None,
) -> CheckResult:
    tokenizer = load_tokenizer(corpus.options.tokenizer)
    held, warnings = _held_out(held_out, settings, jobs) if held_out else (None, [])
    ledger = Ledger(skip_bad=True, keep=None)
    duplicates, rates = Duplicates(), TokenRates()
    listed: set[AudioFile] = set()
    rows_in_shard: Counter[str] = Counter()
    sample_rates: Counter[int] = Counter()
    usable, seconds, nemo_sources = 0, 0.0, set()

    def on_rename(utterance: Utterance) -> None:
        message = f"an earlier row has the id {utterance.id!r}"
        ledger.add(replace(utterance.problem("duplicate_id", message), row=None))

    blocks = read_blocks(
        corpus, ledger, fill_durations=settings.audio != "none", on_rename=on_rename
    )
    if settings.audio != "none":
        blocks = _noting_members(blocks, listed)
    for examined in _examined(within_limits(blocks, corpus, ledger), tokenizer, settings, jobs):
        utterance, clip = examined.heard.utterance, examined.clip
        findings = [*examined.findings, *duplicates.findings(examined.heard)]
        findings += held.findings(examined.heard) if held else []
        problems = list(_problems(utterance, findings))
        for problem in problems:
            ledger.add(problem)
        if not utterance.is_cut and utterance.source.format != "kaldi":
            nemo_sources.add(utterance.source.path)
        if all(problem.severity != "error" for problem in problems):
            usable, seconds = usable + 1, seconds + examined.seconds
            rates.add(utterance, examined.seconds, examined.tokens)
            if clip and clip.files:
                sample_rates[clip.sample_rate] += 1
            if clip and clip.files and clip.files[0].member:
                rows_in_shard[clip.files[0].path] += 1
            on_usable(examined)

    habits = [habit_problem(*habit) for habit in ledger.habits if habit[0] in nemo_sources]
    members = dict(_members(corpus)) if settings.audio != "none" else {}
    for problem in (*rates.outliers(), *habits, *_unlisted(members, listed)):
        ledger.add(problem)
    if not usable:
        warnings.append(str(ledger.nothing_left()).partition("\n")[0].rstrip(":"))
    return CheckResult(
        rows=ledger.rows,
        usable=usable,
        hours=seconds / 3600,
        sample_rates=tuple(sorted(sample_rates.items())),
        problems=tuple(ledger.problems()),
        shards=tuple(
            ShardUse(path, len(own), rows_in_shard[path]) for path, own in members.items()
        ),
        settings={
            "sources": corpus.names,
            "against": held_out.names if held_out else (),
            "min_duration": corpus.options.min_duration,
            "max_duration": corpus.options.max_duration,
            "tokenizer": tokenizer.name,
            "labels": settings.labels and sorted(settings.labels),
            **{name: getattr(settings, name) for name in ("audio", "subsampling", "loss")},
        },
        warnings=tuple(warnings),
    )


def _examined(
    utterances: Iterable[Utterance], tokenizer: Tokenizer, settings: CheckSettings, jobs: Jobs
) -> Iterator[Examined]:
    shards = (
        list(zip(shard, tokenizer.split([u.text or "" for u in shard]), strict=True))
        for shard in shards_for(utterances, decoding=settings.audio == "decode")
    )
    work = functools.partial(examine, settings=settings)
    jobs = 1 if settings.audio == "none" else jobs  # Without audio there is nothing to wait for.
    with progress.task("Checking") as advance:
        for shard in map_tasks(work, shards, jobs):
            yield from shard
            advance(len(shard))


def _held_out(corpus: Corpus, settings: CheckSettings, jobs: Jobs) -> tuple[HeldOut, list[str]]:
    """Its audio may be elsewhere, but a row that cannot be read would hide an overlap."""
    ledger = Ledger(skip_bad=False)
    utterances = (u for block in read_blocks(corpus, ledger, fill_durations=False) for u in block)
    examined = list(_examined(utterances, load_tokenizer("chars"), settings, jobs))
    rows = [one.heard for one in examined]
    ledger.close(len(rows), 0.0)
    if settings.audio == "none" or not (unheard := sum(not one.clip for one in examined)):
        return HeldOut(rows), []
    return HeldOut(rows), [
        f"The audio of {counted(unheard, 'held-out row')} was not found, so only paths, text and "
        "lengths were compared."
    ]


def _problems(utterance: Utterance, findings: list[Finding]) -> Iterator[Problem]:
    """At most one of each kind, so that counting problems counts rows."""
    by_kind = defaultdict(list)
    for kind, message in findings:
        by_kind[kind].append(message)
    for kind, messages in by_kind.items():
        problem = utterance.problem(kind, "; ".join(messages))
        yield replace(problem, row=None) if KINDS[kind].effect == "note" else problem


def _noting_members(blocks: Iterator[Block], listed: set[AudioFile]) -> Iterator[Block]:
    """Before the filters: a member whose row is filtered out still has its row."""
    for block in blocks:
        for utterance in block if block[0].source.shards else ():
            try:
                listed.update(audio_files(utterance))
            except RowError:
                continue  # The row's own check reports it.
        yield block


def _members(corpus: Corpus) -> Iterator[tuple[str, list[AudioFile]]]:
    for shards in corpus.shards:
        for position, path in enumerate(shards.paths):
            try:
                yield path, list(shards.members(position).values())
            except RowError:
                yield path, []


def _unlisted(members: dict[str, list[AudioFile]], listed: set[AudioFile]) -> Iterator[Problem]:
    for path, own in members.items():
        for member in own:
            if member not in listed:
                yield Problem("unlisted_member", path, None, f"no row in use names {member.member}")
