"""From the arguments of `tune` to the user's own run, and to the one that the advice leads to."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from asrdata.api.inputs import Inputs, SamplerLike, open_inputs
from asrdata.api.runs import RunOpener, RunSources
from asrdata.config.datasets import Mix, list_datasets, read_section_data
from asrdata.config.fields import check_number
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.nemo.writing import format_overrides
from asrdata.data.formats.input_cfg import Entry, copy_entries, make_entry
from asrdata.data.sources import Sources, data_from_arguments, open_corpus
from asrdata.diagnostics.batches.nemo_advice import (
    list_blend_keys,
    refuse_untunable_config,
    switch_to_lhotse_loader,
    warn_of_unreadable_manifests,
)
from asrdata.diagnostics.batches.run import Run, read_run
from asrdata.diagnostics.batches.temperature import weigh_by_hours
from asrdata.diagnostics.batches.tune import Goals, Tuning, count_own_buckets, describe_one_pass
from asrdata.errors import Notice, UsageError
from asrdata.runtime.parallel import Jobs
from asrdata.sampling.choosing import (
    choose_blend_sampler,
    choose_sampler,
    is_shuffled_by_trainer,
    list_chosen_fields,
    models_config_loader,
)
from asrdata.sampling.settings import SamplerConfig

# These are what to tune for, and never a part of the run as it is.
_GOALS = ("budget", "memory_profile", "token_buckets")
_LIMITS = ("batch_duration", "batch_size", "quadratic_duration", "bucket_batch_sizes")
# The advice sets these. Beside a config's loader or a live sampler, they change only the advice.
_ADVISED_FIELDS = (*_LIMITS, "num_buckets", "bins", "buffer_size", "shuffle", "drop_last", "seed")
_ADVISED_OPTIONS = ("min_duration", "max_duration")
# Warnings about a config that no longer hold once it has the advice.
_CURED = ("buckets_unused", "use_lhotse_assumed", "no_batch_limit")


class TuningOpener:
    """Checks the arguments at once, so that outputs can be claimed before the rows are read."""

    def __init__(
        self,
        sources: RunSources,
        config: ConfigLike | None,
        sampler: SamplerLike,
        reading: Mapping[str, Any],
        goals: Mapping[str, Any],
        temperature: float | None,
    ) -> None:
        fields = _list_fields(sampler)
        changes = {name: value for name, value in fields.items() if name not in _GOALS}
        whole = SamplerConfig(**changes) if isinstance(sampler, SamplerConfig) else None
        self.own, inputs = _open_own_run(sources, config, whole or changes, reading)
        self.goals = _read_goals({**fields, **_list_fields(goals)}, inputs, self.own.settings)

        # These keys change how NeMo reads the others, so the config is read again with them.
        train_ds = inputs.config.train_ds
        self._data_keys, switch_notes = switch_to_lhotse_loader(train_ds)
        if self.goals.token_buckets > 1 and train_ds.get("pretokenize") is False:
            self._data_keys["pretokenize"] = True
        if self._data_keys:
            section = inputs.config.train_ds_key
            keys = {f"{section}.{key}": value for key, value in self._data_keys.items()}
            overrides = [*(reading.get("overrides") or ()), *format_overrides(keys)]
            files = cast("Sources | None", sources)
            inputs = open_inputs(files, config, {**reading, "overrides": overrides})
            switch_notes += warn_of_unreadable_manifests(inputs.corpus)

        self._inputs = inputs
        self._temperature = temperature
        self._entries = [] if temperature is None else _list_entries(sources, inputs)
        settings, notes = _choose_base_sampler(self.own, inputs, whole or changes)
        self._settings = describe_one_pass(settings)
        self._notes = (*(note for note in notes if note.code not in _CURED), *switch_notes)

    def open_runs(self, jobs: Jobs) -> Tuning:
        own = self.own.open_run(jobs)
        keys = dict(self._data_keys)
        if self._temperature is not None:
            supply = self._read_blend(self._entries, jobs).supply
            weighted = weigh_by_hours(self._entries, supply, self._temperature)
            base = self._read_blend(weighted, jobs)
            keys |= list_blend_keys(self._inputs.config.train_ds, weighted)
        elif self._inputs is self.own.inputs:
            base = replace(own, loading=None, notes=self._notes).with_sampler(self._settings)
        else:
            base = read_run(self._inputs.corpus, self._settings, self._notes, jobs)
        return Tuning(own, base, self._inputs.config, keys)

    def _read_blend(self, entries: list[Entry], jobs: Jobs) -> Run:
        corpus = self._inputs.corpus
        streams = self._inputs.config.train_ds.get("max_open_streams")
        data = read_section_data({"input_cfg": entries, "max_open_streams": streams}, "")
        assert data is not None
        blend = open_corpus(data, corpus.options, corpus.cache)
        return read_run(blend, choose_blend_sampler(self._settings), self._notes, jobs)


def _list_fields(sampler: SamplerLike) -> dict[str, Any]:
    """List the fields of `SamplerConfig` that the caller has chosen."""
    if not isinstance(sampler, SamplerConfig):
        return {name: value for name, value in (sampler or {}).items() if value is not None}
    fields = list_chosen_fields(sampler)
    if sampler.num_buckets == SamplerConfig.num_buckets:  # as in a dict that leaves it out
        del fields["num_buckets"]
    return _list_fields(fields)


def _open_own_run(
    sources: RunSources,
    config: ConfigLike | None,
    sampler: SamplerConfig | Mapping[str, Any],
    reading: Mapping[str, Any],
) -> tuple[RunOpener, Inputs]:
    """Open the run as it is. Also return the inputs with all the caller's reading options."""
    if isinstance(sampler, SamplerConfig) or "kind" in sampler:
        opener = RunOpener(sources, config, sampler, reading)
        return opener, opener.inputs
    run_fields = {name: value for name, value in sampler.items() if name not in _ADVISED_FIELDS}
    opener = RunOpener(sources, config, run_fields, reading)
    inputs = opener.inputs
    if opener.is_live:
        return opener, inputs
    if not models_config_loader(opener.settings):  # Only the arguments say what the run is.
        is_fixed = "batch_size" in sampler and "batch_duration" not in sampler
        fields = {k: v for k, v in sampler.items() if not (is_fixed and k == "num_buckets")}
        opener.settings, opener.notes = inputs.choose_sampler(fields)
    elif any(reading.get(name) is not None for name in _ADVISED_OPTIONS):
        own_reading = {k: v for k, v in reading.items() if k not in _ADVISED_OPTIONS}
        opener = RunOpener(sources, config, run_fields, own_reading)
    return opener, inputs


def _choose_base_sampler(
    own: RunOpener, inputs: Inputs, sampler: SamplerConfig | Mapping[str, Any]
) -> tuple[SamplerConfig, tuple[Notice, ...]]:
    """Choose the settings that the tuned sampler keeps, apart from its buckets."""
    if isinstance(sampler, SamplerConfig):
        return sampler, ()
    changes = {name: sampler[name] for name in sampler if name not in ("kind", "num_buckets")}
    if own.is_live:
        return choose_sampler(list_chosen_fields(own.settings), changes)[0], own.notes
    if is_shuffled_by_trainer(own.settings):
        changes.setdefault("shuffle", True)
    return inputs.choose_sampler(changes)


def _read_goals(chosen: Mapping[str, Any], inputs: Inputs, own: SamplerConfig) -> Goals:
    token_buckets = chosen.get("token_buckets", count_own_buckets(own)[1])
    check_number("token_buckets", token_buckets, whole=True)
    if (num_buckets := chosen.get("num_buckets")) is not None:
        check_number("num_buckets", num_buckets, whole=True)
    refuse_untunable_config(inputs.config, token_buckets)
    knows_tokens = inputs.knows_tokenizer or inputs.config.labels()
    if token_buckets > count_own_buckets(own)[1] and not knows_tokens:
        raise UsageError(
            "Token buckets need the model's tokenizer: counted with another, NeMo would drop rows. "
            "Give --tokenizer FILE, or --tokenizer chars for a character model."
        )
    limits = {
        name: chosen[name] for name in ("budget", "memory_profile", *_LIMITS) if name in chosen
    }
    return Goals(limits, num_buckets, token_buckets)


def _list_entries(sources: RunSources, inputs: Inputs) -> list[Entry]:
    """List the parts of the blend that a temperature weighs, as the entries of an `input_cfg`."""
    corpus, config = inputs.corpus, inputs.config
    entries: list[Entry] = []
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    if inputs.replaces_config_data and isinstance(sources, list | tuple):
        if all(isinstance(source, str | os.PathLike) for source in sources):
            entries = [_make_source_entry(os.fspath(source), inputs) for source in sources]
    elif (input_cfg := config.train_ds.get("input_cfg")) is not None:
        entries = copy_entries(input_cfg, os.path.dirname(config.path or ""))
    elif isinstance(corpus.data, Mix) and not inputs.replaces_config_data:
        datasets = zip(list_datasets(corpus.data), corpus.files, strict=True)
        entries = [make_entry(dataset.patterns[0], files) for dataset, files in datasets]
    if len(entries) == 1 and entries[0].keys() == {"type", "input_cfg"}:
        entries = entries[0]["input_cfg"]
    if len(entries) < 2 and not any("input_cfg" in entry for entry in entries):
        raise UsageError(
            "A temperature weighs the parts of a blend. Give several files as sources, an "
            "input_cfg, or a config with either."
        )
    return entries


def _make_source_entry(path: str, inputs: Inputs) -> Entry:
    data = data_from_arguments(path)
    if next(list_datasets(data)).listed_in:
        return {"type": "group", "input_cfg": copy_entries(path, "")}
    return make_entry(path, tuple(open_corpus(data, inputs.corpus.options)))
