"""Whether NeMo would start the run that a config and its overrides describe."""

import os
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

from asrdata.api.check_plan.draft import Draft, write_overrides
from asrdata.api.check_plan.starting_point import check_starting_point
from asrdata.config.datasets import list_datasets
from asrdata.config.nemo.input_cfg_size import open_input_cfg
from asrdata.config.nemo.loader_refusals import find_refusals
from asrdata.config.nemo.references import Section, get_subsection
from asrdata.config.nemo.refusals import (
    DATA_KEYS,
    find_absent_shuffle_keys,
    find_model_refusals,
    find_trainer_refusals,
)
from asrdata.config.nemo.sections import open_sub_configs, uses_lhotse
from asrdata.config.nemo.tokenizer import find_tokenizer_refusals
from asrdata.config.nemo.trainer import read_trainer_fields
from asrdata.data.ledger import Ledger, Problem
from asrdata.data.patterns import list_possible_paths
from asrdata.data.reading import read_first_rows
from asrdata.data.sources import Corpus
from asrdata.diagnostics.check.plan import HeldOutSet
from asrdata.errors import Notice
from asrdata.runtime import storage

_CUT_KEYS = ("cuts_path", "shar_path")


def check_launch(draft: Draft, held_out: list[HeldOutSet]) -> None:
    """Add to the draft whatever NeMo would refuse."""
    corpora = {"train_ds": draft.inputs.corpus}
    corpora |= {each.key: each.corpus for each in held_out if each.key}
    for key, corpus in corpora.items():
        draft.refuse(f"{key}: {refusal}" for refusal in _check_loader(draft, key, corpus))
    draft.refuse(find_model_refusals(draft.config.model, draft.prefix))
    if draft.config.describes_model and draft.config.trainer:
        draft.refuse(find_absent_shuffle_keys(draft.config.model, draft.prefix))
    if draft.config.trainer and not draft.config.archive:
        draft.refuse(find_tokenizer_refusals(draft.config.model, draft.prefix))
    _check_trainer(draft, tarred=[key for key, corpus in corpora.items() if corpus.is_tarred])
    check_starting_point(draft)
    _check_open_values(draft)
    _compare_sample_rates(draft)
    _check_text_field(draft)
    preprocessor = get_subsection(draft.config.model, "preprocessor")
    if "wav2vec_modules" in str(preprocessor.get("_target_")):
        reason = "NeMo 3.0.0 cannot import its wav2vec modules, so the run needs another."
        draft.leave_out("the release of NeMo", reason, is_essential=True)


def check_blends(draft: Draft) -> None:
    """Warn of what NeMo would refuse in an `input_cfg` that is given as a source."""
    datasets = list_datasets(draft.inputs.corpus.data)
    train_ds = draft.config.train_ds
    forced = {key: train_ds.get(key) for key in ("force_map_dataset", "force_iterable_dataset")}
    for path in dict.fromkeys(path for dataset in datasets for path in dataset.listed_in[:1]):
        section = {"use_lhotse": True, "input_cfg": path, **forced}
        for refusal in find_refusals(section, with_batch_limit=False):
            draft.problems.append(Problem("nemo_fails", path, None, refusal))


def _check_loader(draft: Draft, key: str, corpus: Corpus) -> Iterator[str]:
    config = draft.config
    section: Any = config.train_ds if key == "train_ds" else config.model[key]
    if key == "train_ds" and draft.inputs.replaces_config_data:
        section = ChainMap(dict.fromkeys(DATA_KEYS), section)
    else:
        yield from _check_formats(corpus)
        if config.trainer:
            entries = list(_list_entries(section, draft.folder))
            yield from _check_relative_paths(entries, corpus)
            yield from _check_kinds_of_row(entries, corpus)
    # A config without a trainer may be no more than a way to name the data.
    yield from find_refusals(section, draft.folder, with_batch_limit=bool(config.trainer))
    needs_lhotse = uses_lhotse(section) or any(map(section.get, ("input_cfg", *_CUT_KEYS)))
    if config.trainer and needs_lhotse and not section.get("use_lhotse"):
        yield f"Its keys are the Lhotse loader's. Add ++{draft.prefix}{key}.use_lhotse=true"


def _check_formats(corpus: Corpus) -> Iterator[str]:
    """Say where a config's data is readable only because asrdata accepts more than NeMo does."""
    for dataset, sources in zip(list_datasets(corpus.data), corpus.files, strict=True):
        source = sources[0]
        refusals = (list(one.format.list_nemo_refusals(one, dataset)) for one in sources)
        if of_first_refused := next(filter(None, refusals), None):
            yield from of_first_refused
        elif source.shards and not (dataset.tarred or corpus.options.tarred):
            yield f"{source.path} is tarred. Set is_tarred and tarred_audio_filepaths."


def _check_relative_paths(entries: list[Mapping[str, Any]], corpus: Corpus) -> Iterator[str]:
    """Say where data was found only because asrdata also looks beside the file that names it."""
    names = [name for entry in entries if isinstance(name := entry.get("input_cfg"), str)]
    for dataset in list_datasets(corpus.data):
        names += (*dataset.patterns, *(() if corpus.options.tarred else dataset.tarred))
    lost = (name for name in names if not all(map(storage.exists, list_possible_paths(name))))
    if name := next(lost, None):
        yield (
            f"NeMo looks for {name} only in the working folder, and it is not there. "
            "Give an absolute path, or run asrdata in the folder where training starts."
        )


def _check_kinds_of_row(entries: list[Mapping[str, Any]], corpus: Corpus) -> Iterator[str]:
    """Say where a file is under the wrong key. asrdata goes by its rows, and NeMo by the key."""
    of_cuts = set(_list_names([entry.get(key) for entry in entries for key in _CUT_KEYS]))
    for dataset, (source, *_) in zip(list_datasets(corpus.data), corpus.files, strict=True):
        if not source.format.is_json_manifest:
            continue
        for first in read_first_rows(source, Ledger(skip_bad=True))[:1]:
            if first.is_cut and dataset.patterns[0] not in of_cuts:
                yield f"{source.path} holds Lhotse's cuts. Name it as cuts_path, with use_lhotse."
            elif not first.is_cut and dataset.patterns[0] in of_cuts:
                yield f"{source.path} holds no cuts. Name it as manifest_filepath."


def _list_names(paths: Any) -> list[str]:
    """Flatten nested lists of paths, and leave out their weights."""
    if isinstance(paths, list):
        return [name for each in paths for name in _list_names(each)]
    return [paths] if isinstance(paths, str) else []


def _list_entries(section: Mapping[str, Any], folder: str) -> Iterator[Mapping[str, Any]]:
    """Yield a loader's section, its sub-configs, and the entries of each `input_cfg` below."""
    yield section
    entries: Any = [*open_sub_configs(section).values()] or section.get("input_cfg")
    if isinstance(entries, str):
        entries, path = open_input_cfg(entries, folder)
        folder = os.path.dirname(path)
    for entry in entries if isinstance(entries, list) else ():
        yield from _list_entries(entry, folder)


def _compare_sample_rates(draft: Draft) -> None:
    """Warn if the preprocessor gets audio at another rate than its own. NeMo does not notice."""
    model = draft.config.model
    expected = get_subsection(model, "preprocessor").get("sample_rate")
    for key in "train_ds", "validation_ds":
        rate = get_subsection(model, key).get("sample_rate")
        if expected and rate and rate != expected:
            message = (
                f"{key} gives audio at {rate} Hz, and the preprocessor takes it for {expected} Hz, "
                f"so the features are wrong. Set {draft.prefix}{key}.sample_rate={expected}"
            )
            draft.warnings.append(Notice("sample_rates_differ", message))


def _check_text_field(draft: Draft) -> None:
    """Warn if only asrdata follows the config's `text_field`, as under the classic loader."""
    train_ds = draft.config.train_ds
    key = train_ds.get("text_field")
    if key not in (None, "text") and draft.config.trainer and not uses_lhotse(train_ds):
        message = (
            f"NeMo's classic loader ignores text_field, so it would not train on {key!r}. "
            'Rename that key to "text" in the manifest, or use the Lhotse loader.'
        )
        draft.warnings.append(Notice("text_field_ignored", message))


def _check_trainer(draft: Draft, tarred: list[str]) -> None:
    model, trainer = draft.config.model, draft.config.trainer
    if not get_subsection(model, "train_ds"):
        reason = "asrdata knows the rules of NeMo's ASR models, and this is not one."
        draft.leave_out("the trainer and held-out data", reason, is_essential=True)
    elif not trainer:
        draft.leave_out("the trainer", "The config has no such section.")
    else:
        fields, _ = read_trainer_fields(trainer, knows_world_size=True)
        draft.refuse(find_trainer_refusals(model, trainer, tarred, fields.get("world_size")))
    if "exp_manager" in draft.config.root:
        reason = "Only NeMo can tell whether it takes them."
        draft.leave_out("the other keys of the model and exp_manager", reason)


def _check_open_values(draft: Draft) -> None:
    """Go through the `???` that are left. Of most, only NeMo can tell if the run needs them."""
    inputs, config = draft.inputs, draft.config
    supplied = config.list_missing_in_train_ds(*DATA_KEYS) if inputs.replaces_config_data else []
    tokenizer = config.model.get("tokenizer")
    if isinstance(tokenizer, Section) and tokenizer.get("type") != "agg":
        if "tokenizer" in inputs.given:
            supplied += tokenizer.list_missing("dir")
        else:
            draft.refuse_open_values(tokenizer.list_missing("dir"))
    if missing := [
        key for key in config.list_missing() if key not in supplied + draft.refused_keys
    ]:
        reason = f"Add to the command: {write_overrides(missing)}"
        draft.leave_out("the values left open (???)", reason, is_essential=True)
