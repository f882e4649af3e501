"""`oom`."""

from collections.abc import Callable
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
    emit_warnings,
    open_inputs,
)
from asrdata.api.outputs import open_outputs
from asrdata.config.fields import check_choice, check_number
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.data.sources import Sources
from asrdata.data.tokenizers import Alphabet, Tokenizer, load_tokenizer
from asrdata.diagnostics.batches.run import Run, read_run
from asrdata.diagnostics.oom.candidates import ItemMaker, find_candidates
from asrdata.diagnostics.oom.checking import check_candidates, make_warm_up_batch
from asrdata.diagnostics.oom.files import claim_files, find_step_file, save_result
from asrdata.diagnostics.oom.probes import (
    AUTOCAST_TYPES,
    MODELS,
    Item,
    Prober,
    ProbeSettings,
    parse_bytes,
)
from asrdata.diagnostics.oom.recommendation import BatchTester
from asrdata.diagnostics.oom.result import OomResult
from asrdata.diagnostics.oom.search import search_sizes
from asrdata.diagnostics.oom.step_process import open_subprocess_prober
from asrdata.errors import UsageError
from asrdata.results import join_warnings
from asrdata.runtime.parallel import check_jobs
from asrdata.runtime.storage import PathLike

if TYPE_CHECKING:
    import torch
    from torch.utils.data import Dataset


@document_reading_options
def oom(
    sources: Sources | None = None,
    *,
    step: "Callable[[torch.device], Callable[[Any], object]] | str | None" = None,
    model: Literal["conformer-ctc", "conformer-rnnt"] | None = None,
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
    sources : path or list of paths, optional
        The rows to read: NeMo manifests, a tarred set, Lhotse cuts, a Shar folder, a Kaldi data
        directory, an input_cfg list or DALI's file_list. By default, the training data of `config`.
    step : callable or str, optional
        A factory: ``step(device)`` returns a function that does one full training step on a
        `Batch`, and may return the loss. A callable runs in this process, and models, optimizers
        and random generators are then put back as they were. Written as ``"file.py:factory"``, it
        runs in a process of its own, which the system may kill.
    model : {"conformer-ctc", "conformer-rnnt"}, optional
        A small model of ours to try, in place of `step`.
    dataset : torch.utils.data.Dataset, optional
        Your Lhotse dataset. The step then gets ``dataset[cuts]`` in place of a `Batch`.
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
        default, the preprocessor of `config`, or else the "nemo" preset.
    device : str or torch.device, optional
        Where the step runs: by default on CUDA if there is a GPU, and else on the CPU.
    memory_limit : int or str, optional
        Bytes, or a size such as "40GiB". By default, all the memory of the device.
    reserve : int or str, default 0
        Bytes, or a size, to set aside from the limit, as for the buffers of DDP.
    autocast : bool or {"bfloat16", "float16"}, default False
        Run the step in mixed precision. True stands for "bfloat16".
    synthetic : bool, default False
        Use noise of the same shapes, and open no audio.
    dry_run : bool, default False
        Estimate the peaks with fake tensors, for batches that are too large for this machine.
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
        Which rows to read, and how: `min_duration` and `max_duration` (seconds), `skip_bad`,
        `tokenizer`, `text_field`, `lang_field`, `remap`, `tarred`, `tar_index`, `file_root`,
        `sample_rate` (Hz), `channel`, `allow_pipes` and `cache`. See `ReadKwargs`.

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
    if (step is None) == (model is None):
        raise UsageError("Give either --step FILE.py:FACTORY, or --model to try one of ours.")
    precision = AUTOCAST_TYPES[0] if autocast is True else autocast or None
    check_choice("model", model, (None, *MODELS))
    check_choice("autocast", precision, (None, *AUTOCAST_TYPES))
    check_number("frontier", frontier, whole=True, minimum=0)
    check_number("margin", margin, minimum=0)
    limit = None if memory_limit is None else parse_bytes("memory_limit", memory_limit)
    reserve_bytes = parse_bytes("reserve", reserve)
    if margin >= 1 or limit == 0:
        raise UsageError("margin is a fraction below 1, and memory_limit is above 0.")
    check_jobs(jobs)
    inputs = open_inputs(sources, config, reading)
    features, notes = inputs.choose_featurizer(featurizer)
    run, tokenizer = _read_run_and_tokenizer(inputs, sampler, jobs)
    settings = ProbeSettings(
        step=step,
        model=model,
        featurizer=features,
        vocabulary=tokenizer.vocabulary,
        dataset=dataset,
        device=None if device is None else str(device),
        limit_bytes=limit,
        reserve_bytes=reserve_bytes,
        autocast=precision,
        dry_run=dry_run,
    )
    maker = ItemMaker(run, tokenizer, synthetic or dry_run or search)
    probing = {
        "step": model or _get_step_name(step),
        "synthetic": maker.synthetic,
        "dry_run": dry_run,
        "autocast": precision,
        "frontier": frontier,
    }
    candidates = {} if search else find_candidates(run, frontier, jobs)
    with ExitStack() as opened:
        further_inputs = run.config.memory_profile, find_step_file(step)
        outputs = opened.enter_context(open_outputs(inputs, *further_inputs))
        if output is not None:
            claim_files(Path(output), search, candidates, outputs)
        prober = opened.enter_context(_open_prober(settings, make_warm_up_batch(run, maker)))
        result = OomResult(
            batches={},
            recommendation=None,
            search=None,
            device=prober.device,
            probing=probing,
            rows=run.rows,
            settings=run.settings,
            warnings=join_warnings(notes, run.warnings),
        )
        if search:
            found = search_sizes(
                run,
                lambda *shape: prober.probe(maker.make_synthetic_batch(*shape)),
                prober.device.available_bytes,
                margin,
            )
            result = replace(result, search=found)
        else:
            tester = BatchTester(run, prober, maker, frontier, jobs)
            result = check_candidates(result, tester, candidates)
        if output is not None:
            result = save_result(result, run, candidates, Path(output), outputs)
    emit_warnings(result.warnings)
    return result


def _read_run_and_tokenizer(
    inputs: Inputs, sampler: SamplerLike, jobs: int | None
) -> tuple[Run, Tokenizer]:
    name = inputs.corpus.options.tokenizer
    run = read_run(
        inputs.corpus, *inputs.choose_sampler(sampler), jobs, lists_characters=name == "chars"
    )
    if name != "chars":
        return run, load_tokenizer(name).with_ids()
    # A character outside the labels still takes its place, so that shapes are as diagnosed.
    alphabet = Alphabet(run.supply.table.characters, inputs.config.labels(), unknown_id=0)
    return run, alphabet.make_tokenizer()


def _open_prober(settings: ProbeSettings, warm_up: list[Item]) -> AbstractContextManager[Prober]:
    if callable(settings.step) or settings.dataset is not None:
        from asrdata.diagnostics.oom.step_runner import open_in_process_prober

        return open_in_process_prober(settings, warm_up)
    return open_subprocess_prober(settings, warm_up)


def _get_step_name(step: object) -> str:
    return step if isinstance(step, str) else getattr(step, "__name__", "a function")
