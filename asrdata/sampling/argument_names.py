"""Advice for a live sampler, whose user has its arguments to change and no command line."""

import re
from typing import Literal

from asrdata.sampling.settings import SamplerConfig

Library = Literal["lhotse", "asrdata"]  # whose sampler or loader it is

# An option, perhaps with its name elsewhere in brackets, or with a value: numbers or quoted text.
_OPTION = re.compile(
    r"(?<![^\s`(])--(?P<option>[a-z]+(?:-[a-z]+)*)"
    r"(?: \((?:Lhotse's )?[a-z]+_[a-z_]+\)| (?P<value>\d+(?:[.,]\d+)*|'[^']*'))?"
)
_LISTS = ("bins", "bucket-batch-sizes")
# Advice on files and configs, and what the owner of a live sampler can do in its place.
_PHRASES = {
    ", or name its key with --text-field": "",
    "Give a config with the encoder, or --subsampling": "Give the encoder as --subsampling",
    "Give the model's --tokenizer, or its config": "Give the model's tokenizer as --tokenizer",
    " (--decode)": "",
    ", as does a config's validation_ds": "",
    "`asrdata oom --json`": "`asrdata oom`",
    "`asrdata oom -o DIR`": "`asrdata.oom(loader, ..., output=DIR)`",
    "`asrdata tune --budget`": "`asrdata.tune(loader, budget=...)`",
    "--trim-to-supervisions": "cuts.trim_to_supervisions()",
}
_COMMAND = re.compile(r"`asrdata (check|oom|padding|pessimistic|tune)`")
_OF_THE_CALL = {
    **{name: f"{name}=..." for name in ("against", "labels", "oom", "subsampling", "tokenizer")},
    "decode": "audio='decode'",
    "no-audio": "audio='none'",
    "allow-pipes": "allow_pipes=True",
    "allow-remote": "allow_remote=True",
}
_IN_ASRDATA = {
    **_OF_THE_CALL,
    "batch-duration": "batch_duration",
    "batch-size": "batch_size",
    "bins": "bins",
    "bucket-batch-sizes": "bucket_batch_sizes",
    "budget": "budget",
    "buffer-size": "buffer_size",
    "max-duration": "max_duration",
    "max-tokens": "max_tokens",
    "min-duration": "min_duration",
    "no-drop-last": "drop_last=False",
    "num-buckets": "num_buckets",
    "quadratic-duration": "quadratic_duration",
    "search": "search=True",
    "shuffle": "shuffle=True",
    "skip-bad": "skip_bad=True",
    "steps": "sampler={'steps': ...}",
    "sync-buckets": "sync_buckets=True",
    "text-field": "text_field",
}
_IN_LHOTSE = {
    **_IN_ASRDATA,
    "batch-duration": "max_duration",
    "batch-size": "max_cuts",
    "bins": "duration_bins",
    "bucket-batch-sizes": "the constraint's batch_sizes",
}


def replace_options(advice: str, library: Library | None, config: SamplerConfig) -> str:
    """Put a live sampler's arguments in place of the options in some advice.

    `library` is None for a run that files and options describe, whose advice stays as it is.
    """
    if library is None:
        return advice
    for phrase, for_objects in _PHRASES.items():
        advice = advice.replace(phrase, for_objects)
    advice = _COMMAND.sub(r"`asrdata.\1`", advice)
    is_lhotse = library == "lhotse" and config.kind != "planned"
    names = _IN_LHOTSE if is_lhotse else _IN_ASRDATA
    if is_lhotse and config.kind == "dynamic":  # SimpleCutSampler has no such argument.
        names = {**names, "buffer-size": "DynamicCutSampler's shuffle_buffer_size"}

    def name_argument(found: re.Match[str]) -> str:
        option, value = found["option"], found["value"]
        if option not in names:
            return found[0]
        if is_lhotse and option == "max-duration":  # Lhotse's max_duration is that of a batch.
            return f"cuts.filter(lambda cut: cut.duration <= {value or '...'})"
        if is_lhotse and option == "min-duration":
            return f"cuts.filter(lambda cut: cut.duration >= {value or '...'})"
        if value is None:
            return names[option]
        return f"{names[option]}=[{value}]" if option in _LISTS else f"{names[option]}={value}"

    return _OPTION.sub(name_argument, advice)
