"""From the arguments of `check` or `report`, and all that the config says, to a plan of checks."""

from dataclasses import replace

from asrdata.api.check_plan.advice import advise_for_launch_line
from asrdata.api.check_plan.draft import Draft
from asrdata.api.check_plan.held_out import open_held_out_sets
from asrdata.api.check_plan.labels import LabelsLike, read_labels
from asrdata.api.check_plan.launch import check_blends, check_launch
from asrdata.api.check_plan.model import choose_settings
from asrdata.api.inputs import FeaturizerLike, Inputs
from asrdata.data.sources import Sources
from asrdata.diagnostics.check.alignment import Loss
from asrdata.diagnostics.check.audio_checks import AudioMode
from asrdata.diagnostics.check.plan import CheckPlan, CutInput
from asrdata.runtime.storage import PathLike


def plan_checks(
    inputs: Inputs,
    *,
    audio: AudioMode,
    featurizer: FeaturizerLike,
    against: Sources | None = None,
    labels: LabelsLike | None = None,
    subsampling: str | int | None = None,
    loss: Loss = "ctc",
    fix: PathLike | None = None,
    dataset: object = None,
    has_own_loader: bool = False,
) -> CheckPlan:
    """Decide what to check. Most arguments are those of `check`.

    `dataset` is a live loader's, and `has_own_loader` says that it came from `make_dataloader`.
    """
    draft = Draft(inputs)
    if audio == "none":
        draft.leave_out("the audio", "No file was opened. Leave out --no-audio.", is_essential=True)
    elif audio == "headers":
        reason = "Only headers were read. --decode reads everything."
        draft.leave_out("decoding (--decode)", reason)
    alphabet = None if labels is None else read_labels(labels)
    settings = choose_settings(draft, audio, featurizer, alphabet, subsampling, loss)
    held_out = open_held_out_sets(draft, against, fix)
    if draft.is_launch:
        check_launch(draft, held_out)
    if inputs.replaces_config_data:
        check_blends(draft)
    return CheckPlan(
        replace(
            settings,
            cut_input=_find_cut_input(draft, dataset),
            needs_texts=_collates_texts(dataset),
            has_own_loader=has_own_loader,
        ),
        held_out=tuple(held_out),
        config_name=draft.config_name,
        problems=tuple(draft.problems),
        gaps=tuple(draft.gaps),
        warnings=tuple(draft.warnings),
        advice=advise_for_launch_line(draft),
    )


def _collates_texts(dataset: object) -> bool:
    """Tell whether a dataset puts every supervision's text in its batch, even if it is None."""
    if dataset is None:
        return False
    from lhotse.dataset import K2SpeechRecognitionDataset

    return getattr(type(dataset), "__getitem__", None) is K2SpeechRecognitionDataset.__getitem__


def _find_cut_input(draft: Draft, dataset: object) -> CutInput | None:
    """Tell what training reads of a cut. NeMo never reads stored features."""
    if (strategy := getattr(dataset, "input_strategy", None)) is None:
        return "audio" if draft.is_launch else None
    from lhotse.dataset import AudioSamples, OnTheFlyFeatures, PrecomputedFeatures

    if isinstance(strategy, PrecomputedFeatures):
        return "features"
    return "audio" if isinstance(strategy, AudioSamples | OnTheFlyFeatures) else None
