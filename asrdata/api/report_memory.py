"""From the arguments of `report` to the run that a saved result of `oom` must have tried."""

from dataclasses import replace

from asrdata.api.oom import add_model_tokenizer, identify_config_model
from asrdata.api.report_fixes import ReportCall
from asrdata.api.runs import RunOpener
from asrdata.config.features import FeaturizerConfig
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.oom.slowing import allow_for_augmentor
from asrdata.diagnostics.oom.training_setup import read_training_setup
from asrdata.diagnostics.verdict.oom_file import OomFile
from asrdata.diagnostics.verdict.oom_match import RunToMatch
from asrdata.errors import AsrDataError


def describe_run_to_match(
    call: ReportCall, run: Run, file: OomFile, jobs: int | None
) -> RunToMatch:
    """Describe the report's run as `oom` would, given the model that the file has tried."""
    config = call.opener.inputs.config
    training = read_training_setup(config, run.config, None) if config.trainer else None
    names_model = config.describes_model or config.pretrained or config.absent_model
    return RunToMatch(
        run=_open_run_of_oom(call, run, file, jobs),
        training=training,
        featurizer=_find_stated_featurizer(call),
        has_own_model=config.describes_model,
        model=identify_config_model(call.opener.inputs) if names_model else None,
        jobs=jobs,
    )


def _open_run_of_oom(call: ReportCall, run: Run, file: OomFile, jobs: int | None) -> Run:
    """Make the run anew where `oom` measures the same batches in another way."""
    opener = _follow_model_tokenizer(call, file)
    if opener.is_live:
        return opener.open_run(jobs)
    settings, _ = allow_for_augmentor(call.opener.settings, opener.inputs.config.train_ds)
    if file.leaves_padding_to_features:
        settings = replace(settings, pad_duration=None)
    if opener is call.opener and settings == opener.settings:
        return run
    return opener.open_other_run(settings, jobs)


def _follow_model_tokenizer(call: ReportCall, file: OomFile) -> RunOpener:
    """Count tokens as the tried Hugging Face model does, unless this run has a tokenizer."""
    opener = call.opener
    is_own_loader = opener.is_live and not opener.is_lhotse_sampler
    if opener.inputs.knows_tokenizer or is_own_loader or not file.has_tokens_of_model:
        return opener
    try:
        reading = add_model_tokenizer(call.reading, file.probing.step)
    except AsrDataError:  # The model is not on this machine, and the report names the difference.
        return opener
    return RunOpener(call.sources, call.config, call.sampler, reading, skips_bad_rows=True)


def _find_stated_featurizer(call: ReportCall) -> FeaturizerConfig | None:
    inputs = call.opener.inputs
    if not inputs.asks_for_features(call.featurizer):
        return None
    try:
        return inputs.choose_featurizer(call.featurizer)[0]
    except AsrDataError:  # asrdata cannot compute the config's preprocessor.
        return None
