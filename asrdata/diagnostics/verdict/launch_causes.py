"""What NeMo would refuse in a config, and options that its launch line lacks."""

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from asrdata.diagnostics.batches.padding import PaddingResult
from asrdata.diagnostics.verdict.cause import Cause
from asrdata.diagnostics.verdict.fixes import Change, format_options
from asrdata.diagnostics.verdict.warning_causes import describe_message, is_run_by_nemo
from asrdata.errors import counted, redact_urls
from asrdata.sampling.settings import SamplerConfig

# Gives the config's refusals with further overrides, or None if Hydra does not take those.
FindRefusals = Callable[[Sequence[str]], Collection[str] | None]

# A refusal that an override mends ends with that override.
_OVERRIDE = re.compile(r"(?:Add|Set) (\+{0,2}[\w.]+=\S+|'~[\w.]+')$")
_PLACEHOLDER = re.compile(r"=[A-Z]+(\.nemo)?$")

_IN_CONFIG = "Set the same in the config."
_FROM_REPAIR = "Train from the manifest that `asrdata check --fix` writes with these options."
_FROM_CONVERSION = "Train from the data that `asrdata convert` writes with these options."
# What takes the place of an option for which the config's loader has no key.
_WITHOUT_OVERRIDE = {
    **dict.fromkeys(("max_tokens", "remap", "file_root", "text_field"), _FROM_REPAIR),
    **dict.fromkeys(("channel", "columns", "trim_to_supervisions"), _FROM_CONVERSION),
    "lang_field": 'Rename the key of the language to "lang" in the manifest.',
    "sample_rate": "Set the same sample_rate in the config's loaders and its preprocessor.",
    "tokenizer": "Name the tokenizer in the config's tokenizer section.",
    "world_size": "Set trainer.devices and trainer.num_nodes.",
}
_USUAL_WARMUP_SHARE = 0.1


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


def offer_advised_override(cause: Cause) -> Cause:
    """Make a fix of the override with which the advice on a kind of problem ends, if it does."""
    found = _OVERRIDE.search(cause.advice)
    if cause.fix or found is None:
        return cause
    advice = f"{cause.advice[: found.start()]}Add the override to the launch line."
    return replace(cause, advice=advice, fix=found[1])


def describe_long_warmup(warmup_steps: int, steps: int, prefix: str) -> Cause:
    """Say that a run of so many optimizer steps ends within its warm-up."""
    shorter = max(1, round(_USUAL_WARMUP_SHARE * steps))
    return Cause(
        code="warmup_beyond_run",
        title=f"The warm-up takes {warmup_steps:,} steps, and the run has only {steps:,}.",
        blocks=True,
        evidence=f"The run ends {steps / warmup_steps:.1%} of the way to the peak learning rate.",
        advice="Train for longer, or shorten the warm-up with the override.",
        fix=f"++{prefix}optim.sched.warmup_steps={shorter}",
        effect=f"The warm-up then takes {shorter:,} of {counted(steps, 'step')}.",
    )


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
    else:
        remedies = (_WITHOUT_OVERRIDE.get(change.name, _IN_CONFIG) for change in changes)
        advice = " ".join((*dict.fromkeys(remedies), "Then leave out the options."))
    return Cause(
        code="not_in_launch_line",
        title=f"The launch line lacks {redact_urls(shlex.join(format_options(dict(changes))))}.",
        blocks=True,
        evidence="NeMo never sees asrdata's options, so this report describes another run.",
        advice=advice,
        fix=overrides,
        effect="The run is then the one that this report describes." if overrides else None,
    )
