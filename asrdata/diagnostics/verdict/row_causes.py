"""The problems that a check found in rows, as causes. A row's faults are told once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from asrdata.data.ledger import Problem, SourceLine
from asrdata.data.problem_kinds import KINDS, STYLE_KINDS, is_error
from asrdata.diagnostics.check.nemo_rules import Loader
from asrdata.diagnostics.check.result import CheckResult
from asrdata.diagnostics.check.true_durations import MISSTATED_DURATIONS
from asrdata.diagnostics.verdict.cause import BLAMED_ROWS, Blame, Cause
from asrdata.diagnostics.verdict.fixes import FixWriter
from asrdata.diagnostics.verdict.outliers import Outliers
from asrdata.diagnostics.verdict.repairs import Repairs
from asrdata.errors import counted

# The kinds of one family are signs of one fault. A row counts under the first that it has, so
# errors come first.
_FAMILIES = (
    (
        *("too_long", "too_many_tokens", "unalignable", "long_rows", "long_transcripts"),
        *("duration_mismatch", "span_shorter", "unalignable_for_ctc", "token_rate"),
    ),
    ("mostly_unknown", *STYLE_KINDS, "control_codes", "unknown_characters", "unknown_tokens"),
    ("missing_field", "empty_text"),
    ("held_out_overlap", "held_out_text"),
    ("empty_text", "token_rate"),  # White space has tokens.
    ("duplicate_audio", "duplicate_id"),
)
_BLOCKING = ("nemo_fails", "trainer_cannot_decode")
# With these the config's loader trains on other data than the report describes.
_MISLEADING, _MOST_MISREAD = ("nemo_drops", "nemo_misreads"), 0.01
_MOST_WITHOUT_TEXT = 0.5


@dataclass
class _Finding:
    """The rows that count under one kind, and the other kinds that those rows have."""

    kind: str
    problems: list[Problem]
    also: dict[str, int] = field(default_factory=dict)
    unknown_tokens: Problem | None = None  # the first that one of those rows has


def find_row_causes(
    check: CheckResult, outliers: Sequence[Outliers], loader: Loader | None, fixes: FixWriter
) -> Iterator[Cause]:
    """Make a cause of each kind of problem, and of each kind of outlier."""
    findings = {
        group.kind: _Finding(group.kind, list(group.problems))
        for group in check.groups
        if KINDS[group.kind].effect != "filter" and group.kind != "nemo_refuses"
    }
    for each in outliers:
        code = each.cause.code
        findings[code] = _Finding(code, [Problem(code, *place, "") for place in each.places])
    for family in _FAMILIES:
        _fold_family([findings[kind] for kind in family if kind in findings])

    told = []  # An outlier that is an error as well has been told under that.
    for each in outliers:
        finding = findings.pop(each.cause.code)
        if finding.problems:
            told.append(each)
            evidence = f"{each.cause.evidence} {_describe_other_kinds(finding)}"
            yield replace(each.cause, evidence=evidence.rstrip())
    causes = [
        _describe_finding(finding, check, loader)
        for finding in findings.values()
        if finding.problems
    ]
    # In the order of the verdict, so that each repair can include those above it.
    causes.sort(
        key=lambda cause: (cause.severity == "error", cause.blocks, cause.rows), reverse=True
    )
    repairs = Repairs(check, told, fixes)
    for cause in causes:
        yield repairs.add_fix(cause, findings[cause.code].problems)


def name_filtered_rows(cause: Cause, check: CheckResult) -> Cause:
    """Add its rows to the cause that a filter is. Any other cause stays as it is."""
    for group in check.groups:
        if group.kind == cause.code and KINDS[group.kind].effect == "filter":
            named = group.problems[:BLAMED_ROWS]
            blamed = tuple(Blame(each.source, each.line, each.message) for each in named)
            return replace(cause, rows=group.rows, blamed=blamed)
    return cause


def _fold_family(findings: list[_Finding]) -> None:
    """Leave each row in the first finding that has it, and note there what else it has."""
    if len(findings) < 2:
        return
    owners: dict[SourceLine, _Finding] = {}
    for finding in findings:
        own = []
        for problem in finding.problems:
            owner = owners.setdefault((problem.source, problem.line), finding)
            if owner is finding:
                own.append(problem)
            elif finding.kind in KINDS:
                owner.also[finding.kind] = owner.also.get(finding.kind, 0) + 1
                if finding.kind == "unknown_tokens":
                    owner.unknown_tokens = owner.unknown_tokens or problem
        finding.problems = own


def _describe_other_kinds(finding: _Finding) -> str:
    if not finding.also:
        return ""
    if len(finding.problems) == 1:
        return f"The check also lists this row under {', '.join(finding.also)}."
    kinds = ", ".join(f"{rows:,} under {kind}" for kind, rows in finding.also.items())
    return f"Of these rows, the check also lists {kinds}."


def _describe_finding(finding: _Finding, check: CheckResult, loader: Loader | None) -> Cause:
    kind, problems = finding.kind, finding.problems
    rows = sum(problem.line is not None for problem in problems)
    stops_loader = loader is not None and loader.stops_at(kind)
    evidence = [_describe_other_kinds(finding)]
    title = KINDS[kind].title
    if unknown := finding.unknown_tokens:  # That is the harm, and the kind is only its reason.
        title += ", which give unknown tokens"
        count = unknown.message.partition(": ")[0]
        evidence.insert(0, f"The model would learn to write <unk>: in {unknown.place}, {count}.")
    if stops_loader:
        evidence.insert(0, f"{loader} stops at the first of them.")
    if KINDS[kind].effect == "stop":
        evidence.insert(0, "The rest of the file cannot be read.")
    return Cause(
        code=kind,
        title=f"{title}{_describe_extent(problems, check)}.",
        severity="error" if is_error(kind) or stops_loader else "warning",
        blocks=_bars_run(kind, rows, check, loader),
        evidence=" ".join(filter(None, evidence)),
        rows=rows,
        blamed=tuple(
            Blame(each.source, each.line, each.message) for each in problems[:BLAMED_ROWS]
        ),
        advice=next(group.advice for group in check.groups if group.kind == kind),
    )


def _describe_extent(problems: Sequence[Problem], check: CheckResult) -> str:
    """Count the rows to blame. Those of a held-out set are not among the rows of the check."""
    held_out = set(check.settings["against"]) - set(check.settings["sources"])
    sources = [problem.source for problem in problems if problem.line is not None]
    of_held_out = sum(source in held_out for source in sources)
    of_training = len(sources) - of_held_out
    counts = []
    if 0 < of_training <= check.rows:
        counts.append(f"{of_training:,} of {counted(check.rows, 'row')}")
    if of_held_out:
        counts.append(counted(of_held_out, "held-out row"))
    return f": {', and '.join(counts)}" if counts else ""


def _bars_run(kind: str, rows: int, check: CheckResult, loader: Loader | None) -> bool:
    """Tell whether a warning that so many rows have bars the run."""
    share = rows / max(check.rows, 1)
    if kind == "duration_mismatch":
        return any(warning.code == MISSTATED_DURATIONS for warning in check.warnings)
    if kind in _MISLEADING:
        return loader is not None and share > _MOST_MISREAD
    if kind == "empty_text":  # The transcripts are under another key, or are not there.
        return share > _MOST_WITHOUT_TEXT
    return kind in _BLOCKING
