"""The files that the OOM check reads and writes."""

import importlib.machinery
import inspect
import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.batches.saved_batches import batch_paths, is_own_batch, save_batches
from asrdata.diagnostics.earlier_outputs import was_written_by_search
from asrdata.diagnostics.oom.candidates import Candidate
from asrdata.diagnostics.oom.result import OomResult, make_memory_profile
from asrdata.results import add_warnings
from asrdata.runtime.outputs import Outputs


def find_step_file(step: Callable[[Any], Any] | str | None) -> str | None:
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


def _choose_profile_path(output: Path) -> Path:
    return output if output.suffix == ".json" else output / "profile.json"


def claim_files(
    output: Path, search: bool, candidates: Mapping[str, Candidate], outputs: Outputs
) -> None:
    """Lock the output and check its files first, so that a wrong name does not cost the probes."""
    if search and _choose_profile_path(output) == output:
        outputs.claim_file(output)
    elif search:
        outputs.claim_folder(output, was_written_by_search)
        outputs.check(_choose_profile_path(output))
    else:
        outputs.claim_folder(output, is_own_batch)
        paths = [path for name in candidates for path in batch_paths(name, output)]
        for path in paths:
            outputs.check(path)
        # A batch that failed in an earlier check must not seem to have failed in this one.
        outputs.supersede(paths)


def save_result(
    result: OomResult, run: Run, candidates: Mapping[str, Candidate], output: Path, outputs: Outputs
) -> OomResult:
    """Write the profile of a search, or else the batches that failed."""
    if result.search:
        path = _choose_profile_path(output)
        outputs.write(path, json.dumps(make_memory_profile(result), indent=1).encode() + b"\n")
        return replace(result, files=(str(path),))
    failed = {
        name: candidate.rows
        for name, candidate in candidates.items()
        if not result.batches[name].fits or result.batches[name].loss_is_finite is False
    }
    if not failed:
        return result
    files, notes = save_batches(run, failed, output, outputs)
    return add_warnings(replace(result, files=tuple(files)), last=notes)
