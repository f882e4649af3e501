"""`oom`."""

import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from typing_extensions import Unpack

from asrdata.api.inputs import (
    DeviceLike,
    FeaturizerLike,
    Inputs,
    SamplerLike,
    chooses_features,
    emit_warnings,
)
from asrdata.api.runs import RunOpener, RunSources
from asrdata.config.features import FeaturizerConfig
from asrdata.config.fields import check_choice, check_number
from asrdata.config.nemo.model_identity import identify_model
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.config.tokenizers import InMemory, TokenizerName
from asrdata.data.tokenizers import Alphabet, Tokenizer, load_tokenizer
from asrdata.data.utterance import ASSUMED_SAMPLE_RATE, Utterance
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.oom.batch_contents import (
    fetch_example,
    find_stored_features,
    read_supervision_fields,
)
from asrdata.diagnostics.oom.batch_tester import BatchTester
from asrdata.diagnostics.oom.candidates import ItemMaker, choose_short_shape, find_candidates
from asrdata.diagnostics.oom.checking import check_candidates, describe_updates
from asrdata.diagnostics.oom.files import claim_files, find_step_file, save_result
from asrdata.diagnostics.oom.models.hugging_face import find_padded_seconds, load_processor
from asrdata.diagnostics.oom.models.nemo_choice import choose_nemo_model
from asrdata.diagnostics.oom.probes import (
    AUTOCAST_TYPES,
    HUGGING_FACE_PREFIX,
    REFERENCE_MODELS,
    Item,
    Prober,
    ProbeSettings,
    StoredFeatures,
    parse_bytes,
)
from asrdata.diagnostics.oom.result import OomResult
from asrdata.diagnostics.oom.search import search_sizes
from asrdata.diagnostics.oom.slowing import allow_for_augmentor
from asrdata.diagnostics.oom.step_process import open_subprocess_prober
from asrdata.diagnostics.oom.training_setup import list_setup_warnings, read_training_setup
from asrdata.errors import Notice, UsageError
from asrdata.results import join_warnings
from asrdata.runtime.parallel import check_jobs
from asrdata.runtime.storage import PathLike

if TYPE_CHECKING:
    import torch
    from torch.utils.data import Dataset


@document_reading_options
def oom(
    sources: RunSources = None,
    *,
    step: "Callable[[torch.device], Callable[[Any], object]] | str | None" = None,
    model: Literal["nemo", "conformer-ctc", "conformer-rnnt"] | str | None = None,
    dataset: "Dataset[Any] | None" = None,
    output: PathLike | None = None,
    config: ConfigLike | None = None,
    sampler: SamplerLike = None,
    featurizer: FeaturizerLike = None,
    device: "DeviceLike | None" = None,
    memory_limit: int | str | None = None,
    reserve: int | str = 0,
    autocast: bool | Literal["bfloat16", "float16"] = False,
    synthetic: bool = False,
    dry_run: bool = False,
    frontier: int = 8,
    search: bool = False,
    margin: float = 0.1,
    jobs: int | None = None,
    **reading: Unpack[ReadKwargs],
) -> OomResult:
    """Run the worst batches of a run through a training step, and see whether they fit.

    Parameters
    ----------
    sources : path, list of paths, CutSet, sampler or DataLoader, optional
        The rows to read: NeMo manifests, a tarred set, Lhotse cuts, a Shar folder, a Kaldi data
        directory, an input_cfg list or DALI's file_list. By default, the training data of `config`.
        A Lhotse sampler or a loader brings its own data and settings, so only
        ``sampler={"epochs": ..., "steps": ...}`` may be added.
    step : callable or str, optional
        A factory: ``step(device)`` returns a function that does one full training step on a
        `Batch`, and may return the loss. A callable runs in this process, and models, optimizers
        and random generators are then put back as they were. Written as ``"file.py:factory"``, it
        runs in a process of its own, which the system may kill.
    model : str, optional
        A model to train in place of `step`. "nemo" builds the one of `config`, and
        "hf:NAME_OR_FOLDER" loads a speech model of Hugging Face. "conformer-ctc" and
        "conformer-rnnt" are small ones of ours.
    dataset : torch.utils.data.Dataset, optional
        Your Lhotse dataset. The step then gets ``dataset[cuts]`` in place of a `Batch`. By
        default, the dataset of a loader that is given as `sources`.
    output : path, optional
        A folder for the batches that fail. With `search`, a folder or .json file for the profile.
    config : path or mapping, optional
        A NeMo training config or a .nemo archive. It supplies whatever the other arguments leave
        out.
    sampler : SamplerConfig or dict, optional
        How rows become batches. A `SamplerConfig` stands alone, and a dict of its fields changes
        what `config` says. By default, Lhotse's bucketing with 600 seconds in a batch.
    featurizer : Featurizer, FeaturizerConfig, dict or str, optional
        The features. A name chooses a preset, and a dict of fields changes what `config` says. By
        default, the preprocessor of `config`, the cuts' stored features, or the "nemo" preset.
    device : str or torch.device, optional
        Where the step runs: by default on CUDA if there is a GPU, and else on the CPU.
    memory_limit : int or str, optional
        Bytes, or a size such as "40GiB". By default, all the memory of the device.
    reserve : int or str, default 0
        Bytes, or a size, to set aside from the limit, as for the buffers of DDP.
    autocast : bool or {"bfloat16", "float16"}, default False
        Run the step in mixed precision. True stands for "bfloat16". By default, the step runs in
        the ``trainer.precision`` of `config`.
    synthetic : bool, default False
        Use noise of the same shapes, and open no audio.
    dry_run : bool, default False
        Estimate the peaks with fake tensors, for batches that are too large for this machine. With
        `device` "cuda" and a `memory_limit`, this needs no GPU.
    frontier : int, default 8
        How many further batches to try, of those that no other exceeds in all of size, seconds and
        tokens.
    search : bool, default False
        Find the largest batch size for each bucket, in place of trying the worst batches.
    margin : float, default 0.1
        The fraction of the memory that `search` keeps free.
    jobs : int, optional
        The number of parallel workers, by default one for each core. It never changes the result.
    **reading
        Which rows to read, and how: `min_duration` and `max_duration` (seconds), `max_tokens`,
        `skip_bad`, `tokenizer`, `text_field`, `lang_field`, `columns`, `remap`, `tarred`,
        `tar_index`, `file_root`, `sample_rate` (Hz), `channel`, `trim_to_supervisions`,
        `allow_pipes`, `allow_remote` and `cache`.
        Also `overrides`, the launch line's changes to `config`. See `ReadKwargs`.

    Returns
    -------
    OomResult
        Whether all batches fit, each one's peak in bytes, and if need be a setting that fits.

    Examples
    --------
    >>> model = torch.nn.Linear(64, 32)
    >>> def train_step(batch):
    ...     loss = model(batch.features).square().mean()
    ...     loss.backward()
    ...     return loss
    >>> result = asrdata.oom(
    ...     "train.json",
    ...     step=lambda device: train_step,
    ...     sampler={"batch_duration": 10, "num_buckets": 3},
    ...     device="cpu",
    ...     memory_limit="1GiB",
    ... )
    >>> result.fits
    True
    """
    _check_step_or_model(step, model, dataset)
    precision = AUTOCAST_TYPES[0] if autocast is True else autocast or None
    check_choice("autocast", precision, (None, *AUTOCAST_TYPES))
    check_number("frontier", frontier, whole=True, minimum=0)
    check_number("margin", margin, minimum=0)
    limit = None if memory_limit is None else parse_bytes("memory_limit", memory_limit)
    reserve_bytes = parse_bytes("reserve", reserve)
    if margin >= 1 or limit == 0:
        raise UsageError("margin is a fraction below 1, and memory_limit is above 0.")
    check_jobs(jobs)
    opener = RunOpener(
        sources, config, sampler, add_model_tokenizer(reading, model), compares_epochs=False
    )
    inputs = opener.inputs
    nemo = choose_nemo_model(inputs.config) if model == "nemo" else None
    training = read_training_setup(inputs.config, opener.settings, precision)
    opener.settings, slowing_notes = allow_for_augmentor(opener.settings, inputs.config.train_ds)
    run = opener.open_run(jobs, lists_characters=inputs.corpus.options.tokenizer == "chars")
    tokenizer = _choose_tokenizer(run, inputs)
    if run.loading and (reader := getattr(sources, "dataset", None)):
        # A loader of `make_dataloader` knows what its batches hold.
        tokenizer, featurizer = reader.tokenizer, featurizer or reader.preparation.features
    if dataset is None and model is None:
        dataset = _copy_loader_dataset(opener)
    example = fetch_example(run)
    features, stored, notes = _choose_features(inputs, example, featurizer, model, dataset)
    settings = ProbeSettings(
        step=step,
        model=model,
        nemo=nemo,
        training=training,
        world_size=run.config.world_size,
        featurizer=features,
        stored=stored,
        sample_rate=_choose_sample_rate(inputs, features, stored),
        vocabulary=tokenizer.vocabulary,
        dataset=dataset,
        supervision_fields=read_supervision_fields(example),
        device=None if device is None else str(device),
        limit_bytes=limit,
        reserve_bytes=reserve_bytes,
        dry_run=dry_run,
    )
    maker = ItemMaker(run, tokenizer, synthetic or dry_run or search, dataset)
    find_run_candidates = functools.partial(find_candidates, frontier=frontier, jobs=jobs)
    candidates = {} if search else find_run_candidates(run)
    with ExitStack() as opened:
        outputs = opened.enter_context(opener.open_outputs(find_step_file(step)))
        if output is not None:
            claim_files(Path(output), search, candidates, outputs)
        warm_up = maker.make_synthetic_batch(*choose_short_shape(run))
        tester = BatchTester(run, opened.enter_context(_open_prober(settings, warm_up)), maker)
        setup_warnings = list_setup_warnings(training, is_users_step=model is None)
        result = OomResult(
            batches={},
            recommendation=None,
            search=None,
            device=tester.device,
            probing=_describe_probing(settings, inputs, maker.synthetic, frontier),
            rows=run.rows,
            settings=run.settings,
            warnings=join_warnings(notes, setup_warnings, run.warnings, slowing_notes),
        )
        if search:
            found = search_sizes(run, tester.try_shape, tester.device.available_bytes, margin)
            result = replace(result, search=found)
        else:
            result = check_candidates(result, tester, candidates, find_run_candidates)
        result = describe_updates(result, tester.outcomes, settings)
        if output is not None:
            result = save_result(result, run, candidates, Path(output), outputs)
    emit_warnings(result.warnings)
    return result


def _check_step_or_model(step: object, model: str | None, dataset: object) -> None:
    if (step is None) == (model is None):
        raise UsageError(
            "Give either --step FILE.py:FACTORY, or a --model: nemo, hf:NAME or one of ours."
        )
    if model is None:
        return
    if dataset is not None:
        raise UsageError("dataset= goes with a step of your own. A model makes its own batches.")
    is_hugging_face = str(model).startswith(HUGGING_FACE_PREFIX) and model != HUGGING_FACE_PREFIX
    if not is_hugging_face:
        check_choice("model", model, ("nemo", "hf:NAME_OR_FOLDER", *REFERENCE_MODELS))


def add_model_tokenizer(reading: Mapping[str, Any], model: str | None) -> Mapping[str, Any]:
    """Count tokens as a Hugging Face model does, unless the caller has chosen a tokenizer."""
    if reading.get("tokenizer") is not None or not str(model).startswith(HUGGING_FACE_PREFIX):
        return reading
    name = str(model).removeprefix(HUGGING_FACE_PREFIX)
    return {**reading, "tokenizer": TokenizerName(name, InMemory(load_processor(name).tokenizer))}


def identify_config_model(inputs: Inputs) -> dict[str, str]:
    """Give the settings by which a report knows the model that `--model nemo` builds."""
    tokenizer = inputs.config.tokenizer()
    return identify_model(inputs.config, load_tokenizer(tokenizer).vocabulary if tokenizer else 0)


def _choose_tokenizer(run: Run, inputs: Inputs) -> Tokenizer:
    name = run.supply.options.tokenizer
    # The table of a `PlannedSampler` has not listed its characters, and then any ids will do.
    if name != "chars" or not (run.supply.table.characters or inputs.config.labels()):
        return load_tokenizer(name).with_ids()
    # A character outside the labels still takes its place, so that shapes are as diagnosed.
    alphabet = Alphabet(run.supply.table.characters, inputs.config.labels(), unknown_id=0)
    return alphabet.make_tokenizer()


def _copy_loader_dataset(opener: RunOpener) -> Any:
    """Copy the dataset of a live loader, since using it would move its transforms' generators."""
    if opener.dataset is None:
        return None
    from asrdata.live.copies import copy_stages

    return copy_stages(opener.dataset)


def _choose_features(
    inputs: Inputs,
    example: Utterance,
    featurizer: FeaturizerLike,
    model: str | None,
    dataset: object,
) -> tuple[FeaturizerConfig | None, StoredFeatures | None, tuple[Notice, ...]]:
    """Choose between features that we compute, stored ones and none. Also return warnings."""
    if model not in (None, *REFERENCE_MODELS):
        return None, None, ()  # The model computes its own.
    stored = find_stored_features(example)
    if stored and (dataset is not None or not inputs.asks_for_features(featurizer)):
        return None, stored, ()
    is_chosen = chooses_features(featurizer)
    if model is None and not is_chosen and (obstacle := inputs.config.feature_obstacle):
        return None, None, (Notice("no_features", f"{obstacle} The batches hold only audio."),)
    features, warnings = inputs.choose_featurizer(featurizer)
    return features, None, warnings


def _choose_sample_rate(
    inputs: Inputs, features: FeaturizerConfig | None, stored: StoredFeatures | None
) -> int:
    if known := features or stored:
        return known.sample_rate
    return inputs.corpus.options.sample_rate or ASSUMED_SAMPLE_RATE


def _describe_probing(
    settings: ProbeSettings, inputs: Inputs, synthetic: bool, frontier: int
) -> dict[str, Any]:
    step = settings.model or settings.step
    return {
        "step": step if isinstance(step, str) else getattr(step, "__name__", "a function"),
        "model": identify_config_model(inputs) if settings.nemo else None,
        "synthetic": synthetic,
        "dry_run": settings.dry_run,
        "autocast": settings.training.autocast,
        "precision": settings.training.precision,
        "ddp": settings.model is not None and settings.training.uses_ddp,
        "stored_features": settings.stored is not None,
        "featurizer": settings.featurizer and _describe_feature_sizes(settings.featurizer),
        "padded_seconds": _find_padded_seconds(settings),
        "frontier": frontier,
    }


def _find_padded_seconds(settings: ProbeSettings) -> float | None:
    """Find the one length to which the features fill or cut every row, as Whisper's do."""
    if str(settings.model).startswith(HUGGING_FACE_PREFIX):
        return find_padded_seconds(str(settings.model).removeprefix(HUGGING_FACE_PREFIX))
    return (settings.featurizer.pad_audio or None) if settings.featurizer else None


def _describe_feature_sizes(featurizer: FeaturizerConfig) -> dict[str, Any]:
    """Give the settings that decide how large a row's features are."""
    names = "features", "n_mfcc", "window_stride", "frame_splicing", "pad_audio", "pad_frames"
    return {name: getattr(featurizer, name) for name in names}


def _open_prober(settings: ProbeSettings, warm_up: list[Item]) -> AbstractContextManager[Prober]:
    if callable(settings.step) or settings.dataset is not None:
        from asrdata.diagnostics.oom.step_runner import open_in_process_prober

        return open_in_process_prober(settings, warm_up)
    return open_subprocess_prober(settings, warm_up)
