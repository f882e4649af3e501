"""Whether a saved result of `oom` has tried this very run."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from asrdata.config.features import FeaturizerConfig
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.oom.candidates import Shape, find_candidates
from asrdata.diagnostics.oom.probes import REFERENCE_MODELS
from asrdata.diagnostics.oom.training_setup import TrainingSetup
from asrdata.diagnostics.verdict.oom_file import OomFile
from asrdata.errors import counted

_RUN_AGAIN = "Run `asrdata oom` again, with the arguments of this report."
_ROUNDING = 1e-6


@dataclass(frozen=True, kw_only=True)
class RunToMatch:
    """The run of a report, as `oom` would take it. What nobody has stated is None."""

    run: Run
    training: TrainingSetup | None
    featurizer: FeaturizerConfig | None
    has_own_model: bool  # whether a config describes the model
    model: dict[str, str] | None  # the settings of the model that a config describes or names
    jobs: int | None


def explain_mismatch(file: OomFile, own: RunToMatch) -> str | None:
    """Say why a saved result does not settle whether this run fits, if it does not."""
    comparisons = _compare_rows, _compare_model, _compare_training, _compare_batches
    return next((reason for compare in comparisons for reason in compare(file, own)), None)


def _compare_rows(file: OomFile, own: RunToMatch) -> Iterator[str]:
    rows = own.run.rows
    if file.utterances != rows.utterances or not math.isclose(file.hours, rows.hours):
        yield (
            f"{file.path} is of {counted(file.utterances, 'row')} ({file.hours:,.2f} h), and this "
            f"run has other rows: {rows.utterances:,} ({rows.hours:,.2f} h). {_RUN_AGAIN}"
        )
    if (ranks := file.settings.sampler.world_size) != own.run.config.world_size:
        yield f"{file.path} is of a run on {counted(ranks, 'rank')}. {_RUN_AGAIN}"


def _compare_model(file: OomFile, own: RunToMatch) -> Iterator[str]:
    if own.has_own_model and file.probing.step in REFERENCE_MODELS:
        yield (
            f"{file.path} has tried {file.probing.step}, which is not the config's model. Run "
            "`asrdata oom` with `--model nemo`, or with a --step of your own."
        )
    if file.probing.step == "nemo" and own.model is not None:
        yield from _compare_nemo_models(file, own.model)
    if own.featurizer is None or file.probing.featurizer is None:
        return
    tried = file.probing.featurizer
    for name, value in own.featurizer.to_dict().items():
        if name in tried and tried[name] != value:
            yield (
                f"The features of {file.path} have {name}={tried[name]}, and those of this run "
                f"{value}. {_RUN_AGAIN}"
            )


def _compare_nemo_models(file: OomFile, model: dict[str, str]) -> Iterator[str]:
    tried = file.probing.model
    if tried is None:
        yield f"{file.path} does not say which model it has tried. {_RUN_AGAIN}"
        return
    for key in {**model, **tried}:
        if tried.get(key) != model.get(key):
            old, new = (textwrap.shorten(each.get(key, "null"), 60) for each in (tried, model))
            yield f"The model of {file.path} has {key}={old}, and this run's {new}. {_RUN_AGAIN}"


def _compare_training(file: OomFile, own: RunToMatch) -> Iterator[str]:
    probing, training = file.probing, own.training
    if file.fits and probing.optimizer_stepped is False:
        yield f"The optimizer never stepped in {file.path}, so its peaks are too low."
    if training is None:
        steps = own.run.config.gradient_accumulation_steps
        if file.fits and steps > 1 and file.training.accumulation == 1:
            yield (
                f"This run accumulates gradients, and the step of {file.path} does not, so its "
                f"peaks are too low. Run `asrdata oom` again, with --gradient-accumulation-steps "
                f"{steps} and a step that accumulates."
            )
        return
    tried = file.training
    if (tried.autocast, tried.weights) != (training.autocast, training.weights):
        yield (
            f"{file.path} has tried the precision {tried.precision}, and the config trains in "
            f"{training.precision}. Run `asrdata oom` again, with the config and no --autocast."
        )
    # Gradients that are kept between batches cost memory, for however many batches they are kept.
    if file.fits and training.accumulation > 1 and tried.accumulation == 1:
        yield (
            f"The config accumulates gradients, and the step of {file.path} does not, so its peaks "
            "are too low. Run `asrdata oom` again, with the config and a step that accumulates."
        )
    if not file.fits and training.accumulation == 1 and tried.accumulation > 1:
        yield f"{file.path} accumulates gradients, and the config does not. {_RUN_AGAIN}"


def _compare_batches(file: OomFile, own: RunToMatch) -> Iterator[str]:
    candidates = find_candidates(own.run, file.probing.frontier, own.jobs)
    shapes = [candidate.shape for candidate in candidates.values()]
    tried = [batch.shape for batch in file.batches.values()]
    # One tokenizer can go by several names, and then gives the very same batches.
    tokenizer = str(own.run.settings.reading.tokenizer)
    if file.settings.tokenizer != tokenizer and set(shapes) != set(tried):
        yield (
            f"{file.path} counts tokens with {file.settings.tokenizer}, and this report with "
            f"{tokenizer}. Give both the same --tokenizer."
        )
    if not file.fits:
        failed = [batch.shape for batch in file.batches.values() if not batch.fits]
        if not any(_covers(shape, other) for shape in shapes for other in failed):
            yield f"The batches that failed in {file.path} are not of this run. {_RUN_AGAIN}"
        return
    for shape in shapes:
        if not any(_covers(other, shape) for other in tried):
            yield (
                f"This run has a batch of {counted(shape.size, 'row')} of {shape.seconds:,.1f} s "
                f"and {counted(shape.tokens, 'token')}, and {file.path} has tried none so large. "
                f"{_RUN_AGAIN}"
            )


def _covers(larger: Shape, smaller: Shape) -> bool:
    """Tell whether one batch is at least as large as another in each of B, T and U."""
    is_as_long = larger.seconds + _ROUNDING >= smaller.seconds
    return larger.size >= smaller.size and is_as_long and larger.tokens >= smaller.tokens
