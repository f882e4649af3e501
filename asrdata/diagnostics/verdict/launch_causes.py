"""What NeMo would refuse in a config, and options that its launch line lacks."""

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from asrdata.diagnostics.verdict.cause import Cause
from asrdata.diagnostics.verdict.fixes import Change
from asrdata.diagnostics.verdict.warning_causes import describe_message

# Gives the config's refusals with further overrides, or None if Hydra does not take those.
FindRefusals = Callable[[Sequence[str]], Collection[str] | None]

# A refusal that an override mends ends with that override.
_OVERRIDE = re.compile(r"(?:Add|Set) (\+{0,2}[\w.]+=\S+|'~[\w.]+')$")
_PLACEHOLDER = re.compile(r"=[A-Z]+(\.nemo)?$")


def find_refusal_causes(refusals: Iterable[str], find_refusals: FindRefusals) -> Iterator[Cause]:
    """Make a cause of each refusal. An override that it names is tried on the config."""
    for refusal in refusals:
        cause = replace(describe_message("nemo_refuses", refusal), severity="error")
        found = _OVERRIDE.search(cause.advice)
        if found is None or _PLACEHOLDER.search(found[1]):
            yield cause
            continue
        remaining = find_refusals(shlex.split(found[1]))
        if remaining is None or refusal in remaining:
            yield cause
            continue
        yield replace(
            cause,
            advice=f"{cause.advice[: found.start()]}Add the override to the launch line.",
            fix=found[1],
            effect="Checked again with it, the config no longer has this fault.",
        )


def describe_option_beside_config(change: Change, override: str | None) -> Cause:
    """Say that the report has a filter which the real run has not, so that it is of another run."""
    option = "--" + change.name.replace("_", "-")
    return Cause(
        code="not_in_launch_line",
        title=f"The launch line lacks {option} {change.value:g}.",
        blocks=True,
        evidence="This report leaves out rows that NeMo would train on.",
        advice="Use the override in place of the option, here and in the launch line."
        if override
        else "Train from a manifest without those rows, which `asrdata check --fix` writes.",
        fix=override,
        effect="The run then has the rows that this report describes." if override else None,
    )
