"""The held-out sets of a check: those of `--against`, and a config's validation and test data."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from asrdata.api.check_plan.draft import Draft, read_loader
from asrdata.api.inputs import open_inputs
from asrdata.config.datasets import Data, list_datasets, read_section_data
from asrdata.config.nemo.references import Section, get_subsection
from asrdata.config.nemo.refusals import DATA_KEYS, HELD_OUT_KEYS
from asrdata.config.nemo.sections import uses_lhotse
from asrdata.config.nemo.training_config import load_config
from asrdata.config.reading import ReadOptions
from asrdata.data.ledger import Problem
from asrdata.data.patterns import list_possible_paths
from asrdata.data.sources import Corpus, Sources, holds_objects, open_corpus
from asrdata.diagnostics.check.plan import HeldOutSet
from asrdata.errors import AsrDataError, Notice
from asrdata.runtime import storage
from asrdata.runtime.storage import PathLike

_SHARED_OPTIONS = (
    "remap",
    "file_root",
    "allow_pipes",
    "allow_remote",
    "channel",
    "text_field",
    "columns",
    "trim_to_supervisions",
)
_READING_KEYS = ("min_duration", "max_duration", "text_field", "lang_field", "channel_selector")
_OTHER_DATA_KEYS = ("ds_item", "hf_data_cfg")


def open_held_out_sets(
    draft: Draft, against: Sources | None, fix: PathLike | None
) -> list[HeldOutSet]:
    """Find the files of the held-out sets. A config's set that cannot be opened is a problem."""
    sets = []
    if against is not None and (holds_objects(against) or against):
        sets.append(_open_against(draft.inputs.corpus, against))
    for key in HELD_OUT_KEYS if draft.is_launch else ():
        try:
            section = get_subsection(draft.config.model, key)
            if section and (corpus := _open_section(draft, key, section, fix)):
                sets.append(HeldOutSet(corpus, key, read_loader(section)))
        except storage.SourceUnavailable:
            raise
        except AsrDataError as error:
            message = f"{key}: {str(error).rstrip('.')}"
            draft.problems.append(Problem("held_out_unreadable", draft.config_name, None, message))
    if not sets:
        reason = "--against names a held-out set, as does a config's validation_ds."
        draft.leave_out("overlap with held-out data", reason)
    return sets


def _open_against(training: Corpus, sources: Sources) -> HeldOutSet:
    shared = {name: getattr(training.options, name) for name in _SHARED_OPTIONS}
    return HeldOutSet(replace(open_inputs(sources, None, shared).corpus, cache=training.cache))


def _open_section(
    draft: Draft, key: str, section: Mapping[str, Any], fix: PathLike | None
) -> Corpus | None:
    training, given = draft.inputs.corpus, draft.inputs.given
    data = None
    if not section.get("hf_data_cfg"):  # NeMo then ignores the manifest.
        data = read_section_data(section, draft.folder, mix_lists=uses_lhotse(section))
    if data is None:
        _explain_lack_of_data(draft, key, section)
        return None
    if draft.inputs.replaces_config_data and _names_any(data, [*training.names, fix]):
        # The caller is checking or making that very set, with the model's settings.
        message = f"The sources are those of {key}, so they are not compared with it."
        draft.warnings.append(Notice("sources_held_out", message))
        return None
    own = {key: section.get(key) for key in _READING_KEYS}
    fields = load_config({"train_ds": own}).read_reading_fields()
    fields |= {name: given[name] for name in _SHARED_OPTIONS if name in given}
    options = ReadOptions(**fields, tokenizer=training.options.tokenizer)
    return open_corpus(data, options, training.cache)


def _explain_lack_of_data(draft: Draft, key: str, section: Mapping[str, Any]) -> None:
    is_fine_tuning = draft.config.pretrained or draft.config.absent_model
    if missing := section.list_missing(*DATA_KEYS) if isinstance(section, Section) else []:
        draft.refuse_open_values(missing)
    elif other := next(filter(section.get, _OTHER_DATA_KEYS), None):
        draft.leave_out(key, f"asrdata does not read its {other}.", is_essential=True)
    elif section.get("use_lhotse") and not is_fine_tuning:
        # A new model sets up all its loaders, and only the classic one can do without data.
        draft.refuse([f"{key} has use_lhotse but no data. Add '~{draft.prefix}{key}'"])


def _names_any(data: Data, paths: list[PathLike | None]) -> bool:
    """Tell whether a config's data names one of some paths, which need not exist yet."""
    wanted = {storage.follow_links(os.fspath(path)) for path in paths if path}
    return any(
        storage.follow_links(path) in wanted
        for dataset in list_datasets(data)
        for pattern in dataset.patterns
        for path in list_possible_paths(pattern, dataset.base)
    )
