"""`oom`."""

import importlib.machinery
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.api.inputs import FeaturizerLike, Inputs, SamplerLike, announce, open_inputs
from asrdata.api.outputs import open_outputs
from asrdata.config.fields import check_choice, check_number
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.data.sources import Sources
from asrdata.data.tokenizers import Alphabet, Tokenizer, load_tokenizer
from asrdata.diagnostics.batches.run import Run, read_run
from asrdata.diagnostics.batches.saved_batches import batch_paths, is_own_batch, save_batches
from asrdata.diagnostics.oom.candidates import Candidate, ItemMaker, find_candidates
from asrdata.diagnostics.oom.isolation import isolated
from asrdata.diagnostics.oom.probes import (
    AUTOCAST_TYPES,
    MODELS,
    Item,
    Prober,
    ProbeSettings,
    parse_bytes,
)
from asrdata.diagnostics.oom.result import OomResult, memory_profile, probed
from asrdata.diagnostics.oom.search import search_sizes
from asrdata.diagnostics.oom.trial import Trial
from asrdata.diagnostics.own_files import is_own_profile
from asrdata.errors import UsageError
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.parallel import check_jobs
from asrdata.runtime.storage import PathLike

_WARM_UP_ROWS = 2  # Batch normalization needs more than one.
_WARM_UP_SECONDS = 3.0


def oom(
    sources: Sources | None = None,
    *,
    step: Callable[[Any], Callable[[Any], Any]] | str | None = None,
    model: str | None = None,
    dataset: Any = None,
    output: PathLike | None = None,
    config: ConfigLike | None = None,
    sampler: SamplerLike = None,
    featurizer: FeaturizerLike = None,
    device: Any = None,
    memory_limit: int | str | None = None,
    reserve: int | str = 0,
    autocast: bool | str = False,
    synthetic: bool = False,
    dry_run: bool = False,
    frontier: int = 8,
    search: bool = False,
    margin: float = 0.1,
    jobs: int | None = None,
    **reading: Any,
) -> OomResult:
    """Run the worst batches of a run through a training step, and see whether they fit.

    `step(device)` returns a function that does one full step on a batch. If `step` is a function,
    it runs in this process, and models, optimizers and random generators are then put back as they
    were. As `"file.py:factory"` it runs in a process of its own, which may be killed.
    `search` finds the largest batch size for each bucket instead. docs/oom.md has the rest.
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
    features, notes = inputs.featurizer(featurizer)
    run, tokenizer = _run_and_tokenizer(inputs, sampler)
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
        "step": model
        or (step if isinstance(step, str) else getattr(step, "__name__", "a function")),
        "synthetic": maker.synthetic,
        "dry_run": dry_run,
        "autocast": precision,
        "frontier": frontier,
    }
    candidates = {} if search else find_candidates(run, frontier, jobs)
    with ExitStack() as opened:
        read_too = run.config.memory_profile, _find_step_file(step)
        outputs = opened.enter_context(open_outputs(inputs, *read_too))
        if output is not None:
            _claim_files(Path(output), search, candidates, outputs)
        prober = opened.enter_context(_prober(settings, _warm_up(run, maker)))
        result = OomResult(
            {}, None, None, prober.device, probing, run.rows, run.settings, (*notes, *run.warnings)
        )
        if search:
            found = search_sizes(
                run,
                lambda *shape: prober.probe(maker.of_shape(*shape)),
                prober.device.available_bytes,
                margin,
            )
            result = replace(result, search=found)
        else:
            result = _checked(result, Trial(run, prober, maker, frontier, jobs), candidates)
        if output is not None:
            result = _save_result(result, run, candidates, Path(output), outputs)
    announce(result.warnings)
    return result


def _run_and_tokenizer(inputs: Inputs, sampler: SamplerLike) -> tuple[Run, Tokenizer]:
    name = inputs.corpus.options.tokenizer
    if name != "chars":
        return read_run(inputs.corpus, *inputs.sampler(sampler)), load_tokenizer(name).with_ids()
    # A character outside the labels still takes its place, so that shapes are as diagnosed.
    alphabet = Alphabet(inputs.config.labels(), unknown_id=0)
    run = read_run(inputs.corpus, *inputs.sampler(sampler), alphabet.observer())
    return run, alphabet.tokenizer()


def _warm_up(run: Run, maker: ItemMaker) -> list[Item]:
    """Short rows, but not the shortest, which may be too short for the model."""
    pool, kept = run.pool, run.schedule.kept
    seconds = min(float(np.quantile(pool.seconds[kept], 0.1)), _WARM_UP_SECONDS)
    tokens = seconds * np.quantile(pool.tokens[kept] / pool.seconds[kept], 0.1)
    return maker.of_shape(_WARM_UP_ROWS, seconds, max(1, int(tokens)))


def _prober(settings: ProbeSettings, warm_up: list[Item]) -> AbstractContextManager[Prober]:
    if callable(settings.step) or settings.dataset is not None:
        from asrdata.diagnostics.oom.stepping import in_process

        return in_process(settings, warm_up)
    return isolated(settings, warm_up)


def _checked(result: OomResult, trial: Trial, candidates: Mapping[str, Candidate]) -> OomResult:
    outcomes = trial.outcomes(candidates)
    batches = {
        name: probed(candidates[name], outcomes[name], result.device, trial.run)
        for name in outcomes
    }
    result = replace(result, batches=batches)
    if not result.fits:
        result = replace(result, recommendation=trial.recommend(candidates, outcomes))
    return replace(result, warnings=(*result.warnings, *_findings(result, trial.run, candidates)))


def _findings(result: OomResult, run: Run, candidates: Mapping[str, Candidate]) -> Iterator[str]:
    diverged = {
        c.place: c for name, c in candidates.items() if result.batches[name].loss_is_finite is False
    }
    for (epoch, step, rank), candidate in diverged.items():
        rows = ", ".join(
            f"{o.source}:{o.line} ({o.id})" for o in run.supply.find_origins(candidate.rows)
        )
        yield f"The loss is not finite at epoch {epoch}, step {step}, rank {rank}. Its rows: {rows}"
    if not result.fits and result.recommendation is None:
        yield (
            "No smaller setting was found to fit. The model itself may be too large for the limit, "
            "or many rows too long: try --max-duration, or --search."
        )


def _find_step_file(step: Callable[[Any], Any] | str | None) -> str | None:
    """Find the source file of a training step without running any of it."""
    if not isinstance(step, str):
        return getattr(inspect.getmodule(step), "__file__", None)
    where = step.rpartition(":")[0]
    if where.endswith(".py"):
        return where
    folders, spec = [os.getcwd(), *sys.path], None
    for name in where.split("."):
        if not (spec := importlib.machinery.PathFinder.find_spec(name, folders)):
            return None
        folders = list(spec.submodule_search_locations or ())
    return spec.origin if spec else None


def _profile_path(output: Path) -> Path:
    return output if output.suffix == ".json" else output / "profile.json"


def _claim_files(
    output: Path, search: bool, candidates: Mapping[str, Candidate], outputs: Outputs
) -> None:
    """Lock the output and check its files first, so that a wrong name does not cost the probes."""
    if search and _profile_path(output) == output:
        outputs.claim_file(output)
    elif search:
        outputs.claim_folder(output, is_own_profile)
        outputs.check(_profile_path(output))
    else:
        outputs.claim_folder(output, is_own_batch)
        paths = [path for name in candidates for path in batch_paths(name, output)]
        for path in paths:
            outputs.check(path)
        # A batch that failed in an earlier check must not seem to have failed in this one.
        outputs.supersede(paths)


def _save_result(
    result: OomResult, run: Run, candidates: Mapping[str, Candidate], output: Path, outputs: Outputs
) -> OomResult:
    """Write the profile of a search, or else the batches that failed."""
    if result.search:
        path = _profile_path(output)
        outputs.write(path, json.dumps(memory_profile(result), indent=1).encode() + b"\n")
        return replace(result, files=(str(path),))
    failed = {
        name: candidate.rows
        for name, candidate in candidates.items()
        if not result.batches[name].fits or result.batches[name].loss_is_finite is False
    }
    if not failed:
        return result
    files, notes = save_batches(run, failed, output, outputs)
    return replace(result, files=tuple(files), warnings=(*result.warnings, *notes))
