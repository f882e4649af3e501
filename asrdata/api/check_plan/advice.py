"""Advice on the kinds of problem for a launch line, on which asrdata's options have no effect."""

from asrdata.api.check_plan.draft import Draft
from asrdata.config.nemo.sections import uses_lhotse

_TO_MONO = "Write mono audio with `asrdata convert --channel average`, and train from that."


def advise_for_launch_line(draft: Draft) -> dict[str, str]:
    """Give the advice that replaces that of `KINDS`. One that an override mends ends with it."""
    if not draft.is_launch or draft.inputs.replaces_config_data:
        return {}
    train_ds, section = draft.config.train_ds, draft.config.train_ds_key
    is_lhotse = uses_lhotse(train_ds)
    owner = "each sub-config's " if train_ds.get("multi_config") else f"{section}."
    if is_lhotse:
        on_channels = f"To train on one channel, give its number as {owner}channel_selector."
    elif draft.inputs.corpus.is_tarred:  # That dataset ignores channel_selector.
        on_channels = _TO_MONO
    else:
        on_channels = (
            "NeMo can mix the channels, or take the one whose number you give. "
            f"Add ++{section}.channel_selector=average"
        )
    on_text_key = f"name its key as {owner}text_field" if is_lhotse else 'rename its key to "text"'
    return {
        "multi_channel": on_channels,
        "channel_mismatch": "Give the loader's channel_selector a channel that every file has.",
        "missing_audio": (
            "Correct the path. If the data moved, `asrdata check --remap OLD=NEW --fix FILE` "
            "writes a manifest with the new paths."
        ),
        "remote_audio": "Give --allow-remote, or download the audio and correct the paths.",
        "empty_text": f"Add the transcript, or {on_text_key}.",
        "too_short": f"Remove the row, or set {owner}min_duration.",
        "min_duration": f"Lower {owner}min_duration to keep these rows.",
        "max_duration": f"Raise {owner}max_duration to keep these rows.",
    }
