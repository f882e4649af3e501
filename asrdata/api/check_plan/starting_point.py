"""The model that a run starts from, and what NeMo's scripts refuse of it."""

from collections.abc import Iterator, Mapping

from asrdata.api.check_plan.draft import Draft
from asrdata.config.nemo.references import get_subsection
from asrdata.config.nemo.training_config import NemoConfig
from asrdata.runtime import storage

_ARCHIVE, _NAME, _CHECKPOINT = _KEYS = (
    "init_from_nemo_model",
    "init_from_pretrained_model",
    "init_from_ptl_ckpt",
)


def check_starting_point(draft: Draft) -> None:
    """Add to the draft whatever would keep NeMo from loading the run's first weights."""
    config = draft.config
    stated = [key for key in _KEYS if key in config.root]
    if config.describes_model:
        _check_weights(draft, stated)
    # With sources of its own, the command is not the launch line, which may yet name a model.
    elif stated and not draft.inputs.replaces_config_data:
        draft.refuse(_check_fine_tuning(config, draft.prefix))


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
