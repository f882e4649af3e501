"""From the arguments of a batch diagnostic to the run that it describes."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from asrdata.api.inputs import Inputs, SamplerLike, open_inputs
from asrdata.api.outputs import open_outputs
from asrdata.config.nemo.training_config import ConfigLike, load_config
from asrdata.data.sources import Corpus, Sources
from asrdata.diagnostics.batches.run import Run, read_run
from asrdata.errors import UsageError
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.parallel import Jobs
from asrdata.runtime.storage import PathLike
from asrdata.sampling.schedule import Method
from asrdata.sampling.settings import SamplerConfig

if TYPE_CHECKING:
    from torch.utils.data import DataLoader

    from asrdata.training.sampler import PlannedSampler

RunSources: TypeAlias = "Sources | DataLoader[Any] | PlannedSampler | None"

_LENGTH_OF_RUN = ("epochs", "steps")


class RunOpener:
    """Checks the arguments at once, so that outputs can be claimed before the rows are read."""

    def __init__(
        self,
        sources: RunSources,
        config: ConfigLike | None,
        sampler: SamplerLike,
        reading: Mapping[str, Any],
    ) -> None:
        self.is_live = _is_live(sources)
        self.dataset: Any = None  # the Lhotse dataset of a live loader
        self._live_run = None
        if self.is_live:
            self._live_run = _describe_live_run(sources, config, sampler, reading)
            self.inputs = Inputs(self._live_run.corpus, load_config(None), {})
            self.settings, self.notes = self._live_run.config, self._live_run.notes
        else:
            files = cast("Sources | None", sources)
            self.inputs = open_inputs(files, config, reading)
            self.settings, self.notes = self.inputs.choose_sampler(sampler)

    def open_outputs(
        self, *others: PathLike | None, held_out: Corpus | None = None
    ) -> AbstractContextManager[Outputs]:
        """Open the outputs, none of which may replace an input of the run or one of `others`."""
        return open_outputs(self.inputs, self.settings.memory_profile, *others, held_out=held_out)

    def open_run(self, jobs: Jobs, *, lists_characters: bool = False) -> Run:
        if self._live_run:
            return self._live_run
        return read_run(
            self.inputs.corpus, self.settings, self.notes, jobs, lists_characters=lists_characters
        )


def _is_live(sources: RunSources) -> bool:
    """Whether the sources are a loader or a sampler, which is told without importing torch."""
    return hasattr(sources, "sampler") or hasattr(sources, "set_epoch")


def _describe_live_run(
    source: RunSources, config: ConfigLike | None, sampler: SamplerLike, reading: Mapping[str, Any]
) -> Run:
    """Take the schedule that a loader trains with. The loader is left as it is."""
    from asrdata.training.dataloader import RequestSampler
    from asrdata.training.sampler import PlannedSampler

    live_sampler = getattr(source, "sampler", source)
    if not isinstance(live_sampler, PlannedSampler | RequestSampler):
        raise UsageError(
            f"A {type(live_sampler).__name__} cannot be described. Give its manifest, the result "
            "of make_dataloader or a PlannedSampler, or use asrdata.find_pessimistic_batches."
        )
    given = sampler.to_dict() if isinstance(sampler, SamplerConfig) else sampler or {}
    changes = {name: value for name, value in given.items() if value is not None}
    has_options = any(value is not None for value in reading.values())
    if config is not None or has_options or changes.keys() - set(_LENGTH_OF_RUN):
        raise UsageError(
            "A loader or sampler brings its own data and settings. Only the length of the run can "
            "be added: sampler={'epochs': ..., 'steps': ...}."
        )
    position = live_sampler._position
    position.update_ranks()
    run = Run(position.remake_schedule(**changes), loading=position.loading)
    if getattr(live_sampler, "_transforms", None):
        note = "The rows are this sampler's, before the functions given to its `map`."
        return replace(run, method=Method("simulation", note))
    return run
