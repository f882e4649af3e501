"""What a live loader's dataset does besides reading its cuts: its noise and its transforms."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from lhotse.dataset import CutMix, K2SpeechRecognitionDataset
from lhotse.features.io import close_cached_file_handles

from asrdata.config.reading import ReadOptions
from asrdata.data.ledger import Problem, escape_control_codes
from asrdata.diagnostics.check.corpus_checks import check_corpus
from asrdata.diagnostics.check.plan import CheckPlan, CheckSettings, Gap
from asrdata.diagnostics.check.result import CheckResult
from asrdata.errors import counted
from asrdata.live.copies import copy_stages
from asrdata.live.cut_sets import open_cut_sets
from asrdata.live.generators import preserve_generators
from asrdata.live.samplers import LiveLoader
from asrdata.live.stages import get_lhotse_class_name
from asrdata.runtime.parallel import Jobs

_LONGEST_CAUSE = 300  # characters; Lhotse's errors quote whole cuts
_OWN_DATASET = Gap("your dataset's own code", "`asrdata oom` loads batches through it.")


def check_live_dataset(
    live: LiveLoader, checks: CheckResult, settings: CheckSettings, jobs: Jobs
) -> CheckResult:
    """Add to the checks of a loader's cuts those of its noise, and a trial of its first batch."""
    if settings.audio == "none":
        return checks
    faults: list[str] = []
    for mix in _list_mixes(live.dataset):
        if isinstance(live.dataset, K2SpeechRecognitionDataset):
            faults += _check_noise_has_no_text(mix)
        faults += _check_noise_loads(mix, settings, jobs)
    gaps = checks.unchecked
    if get_lhotse_class_name(live.dataset) is None:  # It may count on its workers, or write files.
        gaps = (*gaps, _OWN_DATASET)
    elif not (faults or checks.errors):
        faults += _load_first_batch(live)
    name = type(live.dataset).__name__
    problems = (Problem("dataset_fails", name, None, fault) for fault in faults)
    return replace(checks, problems=(*checks.problems, *problems), unchecked=gaps)


def _list_mixes(dataset: Any) -> list[CutMix]:
    transforms = getattr(dataset, "cut_transforms", None) or ()
    return [each for each in transforms if isinstance(each, CutMix) and each.p and each.cuts]


def _check_noise_has_no_text(mix: CutMix) -> Iterator[str]:
    if supervised := sum(bool(cut.supervisions) for cut in copy_stages(mix.cuts)):
        yield (
            f"CutMix adds the supervisions of {counted(supervised, 'cut')} of noise to the "
            "speech, so a batch has more texts than inputs. Give it noise.drop_supervisions()"
        )


def _check_noise_loads(mix: CutMix, settings: CheckSettings, jobs: Jobs) -> Iterator[str]:
    """Check the cuts that a CutMix mixes in as those of the speech are, and sum up the errors."""
    if any(cut.is_in_memory for cut in copy_stages(mix.cuts)):  # There are no files to check.
        return
    plan = CheckPlan(CheckSettings(audio=settings.audio, cut_input=settings.cut_input))
    problems = check_corpus(open_cut_sets(mix.cuts, ReadOptions()), plan, jobs).problems
    errors = [each for each in problems if each.severity == "error" and each.kind != "too_short"]
    if errors:
        yield (
            f"The noise of CutMix has {counted(len(errors), 'error')}, the first in its cut "
            f"{errors[0].id!r}: {errors[0].message}"
        )


def _load_first_batch(live: LiveLoader) -> list[str]:
    """Load a batch through copies of the sampler and the dataset, and say why if that fails."""
    dataset = copy_stages(live.dataset)
    for mix in _list_mixes(dataset):
        mix.p = 1.0  # Training will mix sooner or later.
    with preserve_generators(live.sampler, live.dataset), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Training will give them.
        cuts = next(iter(copy_stages(live.sampler)), None)
        try:
            if cuts is not None:
                dataset[cuts]
        except Exception as error:  # The user's transforms may raise anything.
            cause = escape_control_codes(str(error).partition("\n")[0][:_LONGEST_CAUSE])
            return [f"The first batch does not load: {type(error).__name__}: {cause}"]
        finally:
            close_cached_file_handles()  # The loader's workers must not inherit open archives.
    return []
