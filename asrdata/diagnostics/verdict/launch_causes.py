"""What NeMo would refuse in a config, and options that its launch line lacks."""

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from asrdata.diagnostics.batches.padding import PaddingResult
from asrdata.diagnostics.verdict.cause import Cause
from asrdata.diagnostics.verdict.fixes import Change, format_options
from asrdata.diagnostics.verdict.warning_causes import describe_message, is_run_by_nemo
from asrdata.sampling.settings import SamplerConfig

# Gives the config's refusals with further overrides, or None if Hydra does not take those.
FindRefusals = Callable[[Sequence[str]], Collection[str] | None]

# A refusal that an override mends ends with that override.
_OVERRIDE = re.compile(r"(?:Add|Set) (\+{0,2}[\w.]+=\S+|'~[\w.]+')$")
_PLACEHOLDER = re.compile(r"=[A-Z]+(\.nemo)?$")


def find_refusal_causes(
    refusals: Iterable[str], padding: PaddingResult | None, find_refusals: FindRefusals
) -> Iterator[Cause]:
    """Make a cause of each refusal. An override that it names is tried on the config."""
    for refusal in refusals:
        cause = replace(describe_message("nemo_refuses", refusal), severity="error")
        found = _OVERRIDE.search(cause.advice)
        override = _fill_in_steps(found[1], padding) if found else ""
        if found is None or _PLACEHOLDER.search(override):
            yield cause
            continue
        remaining = find_refusals(shlex.split(override))
        if remaining is None or refusal in remaining:
            yield cause
            continue
        advice = f"{cause.advice[: found.start()]}Add the override to the launch line."
        if override != found[1]:
            advice += " Its number is that of this run, so make it last, after the other fixes."
        effect = "Checked again with it, the config no longer has this fault."
        yield replace(cause, advice=advice, fix=override, effect=effect)


def _fill_in_steps(override: str, padding: PaddingResult | None) -> str:
    """Put the run's own length in place of STEPS or BATCHES, if it is known for the real ranks."""
    if padding is None or any(each.code == "unknown_world_size" for each in padding.warnings):
        return override
    if length := padding.settings.length:
        override = override.replace("=STEPS", f"={length.optimizer_steps}")
    return override.replace("=BATCHES", f"={padding.limit_train_batches}")


def find_token_bins_cause(sampler: SamplerConfig) -> Cause | None:
    """Find 2-D bins in the config of a character model, on which NeMo fails."""
    lacks_tokenizer = sampler.nemo is not None and not sampler.nemo.has_tokenizer
    if not (sampler.has_token_bins and lacks_tokenizer and is_run_by_nemo(sampler)):
        return None
    return Cause(
        code="token_bins_without_tokenizer",
        title="NeMo fails on 2-D bins for a character model, which gives its loader no tokenizer.",
        severity="error",
        advice="Use bins of seconds alone, which `asrdata tune --token-buckets 1` prints.",
    )


def describe_options_beside_config(changes: Sequence[Change], overrides: str | None) -> Cause:
    """Say that the report has settings which the real run has not, so that it is of another run."""
    if overrides:
        advice = "Use overrides in place of options, here and in the launch line."
    elif any(change.name == "max_tokens" for change in changes):
        advice = "Train from a manifest without those rows, which `asrdata check --fix` writes."
    else:
        advice = "Set the same in the config, and leave out the options."
    return Cause(
        code="not_in_launch_line",
        title=f"The launch line lacks {shlex.join(format_options(dict(changes)))}.",
        blocks=True,
        evidence="NeMo would train on other rows or batches than this report describes.",
        advice=advice,
        fix=overrides,
        effect="The run is then the one that this report describes." if overrides else None,
    )
