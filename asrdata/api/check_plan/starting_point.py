"""The model or checkpoint that a run starts from, and what NeMo's scripts refuse of it."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from asrdata.api.check_plan.draft import Draft
from asrdata.config.nemo.references import get_subsection
from asrdata.config.nemo.training_config import NemoConfig
from asrdata.errors import UsageError
from asrdata.runtime import storage

_ARCHIVE, _NAME, _CHECKPOINT = _KEYS = (
    "init_from_nemo_model",
    "init_from_pretrained_model",
    "init_from_ptl_ckpt",
)
_RESUMING = "the checkpoint to resume from"


def check_starting_point(draft: Draft) -> None:
    """Add to the draft whatever would keep NeMo from loading the run's first weights."""
    config = draft.config
    stated = [key for key in _KEYS if key in config.root]
    if config.describes_model:
        _check_weights(draft, stated)
    # With sources of its own, the command is not the launch line, which may yet name a model.
    elif stated and not draft.inputs.replaces_config_data:
        draft.refuse(_check_fine_tuning(config, draft.prefix))
    if not draft.inputs.replaces_config_data:
        try:
            _check_resuming(draft, get_subsection(config.root, "exp_manager"))
        except UsageError as error:  # Only the job may be able to resolve its folder's name.
            draft.leave_out(_RESUMING, str(error), is_essential=True)


def _check_resuming(draft: Draft, manager: Mapping[str, Any]) -> None:
    """Look for the checkpoint on which `exp_manager` insists."""
    resumes = manager.get("resume_if_exists")
    folder = _find_checkpoint_folder(manager) if resumes else ""
    if resumes and not manager.get("resume_ignore_no_checkpoint"):
        if "://" in folder:
            draft.leave_out(_RESUMING, f"{folder} is not a local folder.", is_essential=True)
        elif not _holds_last_checkpoint(folder):
            message = (
                f"exp_manager is to resume, and {folder} has no last checkpoint. For a new run, "
                "add ++exp_manager.resume_ignore_no_checkpoint=true"
            )
            draft.refuse([message])
    path = manager.get("resume_from_checkpoint")
    if path and not storage.exists(str(path)) and not (resumes and _holds_last_checkpoint(folder)):
        draft.leave_out(_RESUMING, f"{path} is not here.", is_essential=True)


def _find_checkpoint_folder(manager: Mapping[str, Any]) -> str:
    """Find the folder in which a run with `resume_if_exists` keeps its checkpoints."""
    if folder := get_subsection(manager, "checkpoint_callback_params").get("dirpath"):
        return str(folder)
    if folder := manager.get("explicit_log_dir"):
        return os.path.join(str(folder), "checkpoints")
    root, name = manager.get("exp_dir") or "nemo_experiments", manager.get("name") or "default"
    return os.path.join(str(root), str(name), str(manager.get("version") or ""), "checkpoints")


def _holds_last_checkpoint(folder: str) -> bool:
    patterns = "**/*last.ckpt", "**/*end.ckpt", "*last", "*end"  # A sharded one is a folder.
    return any(next(storage.find_matching(folder, pattern), None) for pattern in patterns)


def _check_weights(draft: Draft, stated: list[str]) -> None:
    """Check a config that describes a model, and takes only its weights from another."""
    if len(stated) > 1:  # NeMo counts those that are null, too.
        draft.refuse([f"NeMo takes only one of {' and '.join(stated)}. Remove the other with ~"])
    root = draft.config.root
    for key in stated:
        if key == _NAME or root.list_missing(key):
            continue
        value = root[key]
        parts = value.values() if isinstance(value, Mapping) else [{"path": value}]
        for path in (part.get("path") for part in parts if isinstance(part, Mapping)):
            if path is not None and not storage.exists(str(path)):
                reason = f"{key} names {path}, which is not here."
                draft.leave_out("the first weights", reason, is_essential=True)


def _check_fine_tuning(config: NemoConfig, prefix: str) -> Iterator[str]:
    """Say what NeMo's fine-tuning script refuses."""
    root = config.root
    if root.get(_CHECKPOINT) is not None:
        yield f"The fine-tuning script refuses {_CHECKPOINT}. Give {_ARCHIVE}=FILE.nemo instead."
    elif root.get(_ARCHIVE) is not None and root.get(_NAME) is not None:
        yield f"NeMo takes only one of {_ARCHIVE} and {_NAME}. Set the other to null."
    elif root.get(_ARCHIVE) is None and root.get(_NAME) is None and not root.list_missing(*_KEYS):
        yield f"There is no model to fine-tune. Add ++{_ARCHIVE}=FILE.nemo"

    own = get_subsection(root, "model")
    tokenizer, labels = get_subsection(own, "tokenizer"), get_subsection(own, "char_labels")
    has_tokenizer = config.pretrained and "tokenizer" in config.pretrained.model
    if config.trainer and "tokenizer" not in own:
        yield f"The script reads {prefix}tokenizer. Add ++{prefix}tokenizer.update_tokenizer=false"
    if tokenizer.get("update_tokenizer"):
        if labels.get("update_labels"):
            yield "Set only one of tokenizer.update_tokenizer and char_labels.update_labels."
        elif config.pretrained and not has_tokenizer:
            yield f"A character model takes no tokenizer. Use {prefix}char_labels.update_labels."
        elif tokenizer.get("dir") is None:
            yield f"update_tokenizer needs the new one. Add {prefix}tokenizer.dir=FOLDER"
    elif labels.get("update_labels"):
        if has_tokenizer:
            yield f"This model has no labels to update. Use {prefix}tokenizer.update_tokenizer."
        elif not labels.get("labels"):
            yield f"update_labels needs the new ones. Set {prefix}char_labels.labels."
