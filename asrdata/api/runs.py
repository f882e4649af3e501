"""From the arguments of a batch diagnostic to the run that it describes."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from asrdata.api.inputs import FeaturizerLike, Inputs, SamplerLike, chooses_features, open_inputs
from asrdata.api.outputs import open_outputs
from asrdata.config.fields import build
from asrdata.config.nemo.training_config import ConfigLike, load_config
from asrdata.config.reading import ReadOptions
from asrdata.data.sources import Corpus, Sources, is_hf_dataset
from asrdata.data.table.opening import Scan
from asrdata.diagnostics.batches.run import Run, read_run
from asrdata.errors import UsageError
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.parallel import Jobs
from asrdata.runtime.storage import PathLike
from asrdata.sampling.argument_names import Library
from asrdata.sampling.settings import SamplerConfig

if TYPE_CHECKING:
    from torch.utils.data import DataLoader, IterableDataset, Sampler

    from asrdata.live.samplers import LiveLoader

RunSources: TypeAlias = "Sources | DataLoader[Any] | Sampler[Any] | IterableDataset[Any] | None"

_LENGTH_OF_RUN = ("epochs", "steps")
_CHOOSING_ROWS = ("min_duration", "max_duration", "max_tokens", "trim_to_supervisions")
_BRINGS_ITS_OWN = (
    "A loader or sampler brings its own data and settings. Only the length of the run can be "
    "added: sampler={'epochs': ..., 'steps': ...}."
)


class RunOpener:
    """Checks the arguments at once, so that outputs can be claimed before the rows are read."""

    def __init__(
        self,
        sources: RunSources,
        config: ConfigLike | None,
        sampler: SamplerLike,
        reading: Mapping[str, Any],
        *,
        compares_epochs: bool = True,
        skips_bad_rows: bool = False,
    ) -> None:
        """A live sampler is read here. Unless `compares_epochs`, one epoch of it may be enough.

        `skips_bad_rows` goes on without bad rows, whatever `reading` says.
        """
        self.is_live = _is_live(sources)
        self.is_lhotse_sampler = self.is_live and not _is_own_sampler(sources)
        if skips_bad_rows and (self.is_lhotse_sampler or not self.is_live):
            reading = {**reading, "skip_bad": True}
        self.dataset: Any = None  # the Lhotse dataset of a live loader
        self._live_run = None
        if self.is_live:
            from asrdata.live.samplers import LiveLoader

            live, length = LiveLoader.unwrap(sources), _read_length_of_run(sampler, config)
            given = {name: value for name, value in reading.items() if value is not None}
            self._live_run = _read_live_run(live, length, given, compares_epochs)
            # The loader of `make_dataloader` has a dataset that takes no cuts.
            self.dataset = None if self._live_run.loading else live.dataset
            corpus = self._live_run.corpus
            if corpus.options.tokenizer != "chars":  # A loader of ours may bring one.
                given["tokenizer"] = corpus.options.tokenizer
            self.inputs = Inputs(corpus, load_config(None), given)
            self.settings, self.notes = self._live_run.config, self._live_run.notes
        else:
            files = cast("Sources | None", sources)
            self.inputs = open_inputs(files, config, reading)
            self.settings, self.notes = self.inputs.choose_sampler(sampler)

    @property
    def live_library(self) -> Library | None:
        """Whose sampler or loader the sources are, if they are one."""
        return self._live_run.live_library if self._live_run else None

    def follow_featurizer(self, featurizer: FeaturizerLike) -> None:
        """Count the padding of a featurizer that fills every row to one length, as Whisper's."""
        if not chooses_features(featurizer):
            return
        # No NeMo preprocessor pads so, and one that we cannot compute must not stop the call.
        own_choice = replace(self.inputs, config=load_config(None))
        seconds = own_choice.choose_featurizer(featurizer)[0].pad_audio
        if not seconds:
            return
        if self.is_live:
            raise UsageError(f"{_BRINGS_ITS_OWN} PaddingMeter measures its padded batches.")
        self.settings = replace(self.settings, pad_duration=seconds)

    def open_outputs(
        self, *others: PathLike | None, held_out: Corpus | None = None
    ) -> AbstractContextManager[Outputs]:
        """Open the outputs, none of which may replace an input of the run or one of `others`."""
        return open_outputs(self.inputs, self.settings.memory_profile, *others, held_out=held_out)

    def open_run(
        self,
        jobs: Jobs,
        *,
        lists_characters: bool = False,
        group_by: str | None = None,
        describes: bool = False,
        scan: Scan | None = None,
    ) -> Run:
        """Read the rows, and make the run. `describes` gathers a description on the way."""
        if self._live_run:
            return self._live_run
        corpus = replace(self.inputs.corpus, group_by=group_by)
        if describes:  # Counting words would take as long as the rest of the reading.
            is_resized = self.inputs.filters_resized_rows
            corpus = replace(corpus, describes="characters", describes_any_duration=is_resized)
        return read_run(
            corpus, self.settings, self.notes, jobs, lists_characters=lists_characters, scan=scan
        )

    def open_other_run(self, settings: SamplerConfig, jobs: Jobs) -> Run:
        """Read the rows, and make the run of other settings. The sources must not be live."""
        return read_run(self.inputs.corpus, settings, self.notes, jobs)


def _is_live(sources: RunSources) -> bool:
    """Whether the sources are a loader or a sampler, which is told without importing torch."""
    is_cut_set = hasattr(sources, "is_lazy")  # In Lhotse 2 it has a state too.
    signs = "sampler", "set_epoch", "state_dict"
    is_data = is_cut_set or is_hf_dataset(sources)
    return not is_data and any(hasattr(sources, sign) for sign in signs)


def _is_own_sampler(sources: object) -> bool:
    """Whether live sources are a `PlannedSampler` or a loader of ours, which has read its rows."""
    from asrdata.live.samplers import LiveLoader
    from asrdata.training.dataloader import RequestSampler
    from asrdata.training.sampler import PlannedSampler

    return isinstance(LiveLoader.unwrap(sources).sampler, PlannedSampler | RequestSampler)


def _read_live_run(
    live: "LiveLoader", length: dict[str, Any], given: Mapping[str, Any], compares_epochs: bool
) -> Run:
    """Describe a live sampler, which is left as it is. `given` has the reading options."""
    from asrdata.diagnostics.batches.live_run import describe_own_loader, read_live_run

    if _is_own_sampler(live.sampler):
        if refused := sorted(given.keys() - {"tokenizer"}):
            raise UsageError(f"{_BRINGS_ITS_OWN} Give {refused[0]} where it is made.")
        run = describe_own_loader(live, length, given.get("tokenizer"))
        return replace(run, live_library="asrdata", keeps_texts_apart=live.keeps_texts_apart)
    if "overrides" in given:
        raise UsageError(_BRINGS_ITS_OWN)
    if refused := sorted(given.keys() & set(_CHOOSING_ROWS)):
        raise UsageError(f"{_BRINGS_ITS_OWN} In place of {refused[0]}, filter or map its cuts.")
    fields = {name: value for name, value in given.items() if name != "cache"}
    options = build(ReadOptions, fields, "option")
    run = read_live_run(live, options, length, compares_epochs=compares_epochs)
    return replace(run, live_library="lhotse", keeps_texts_apart=live.keeps_texts_apart)


def _read_length_of_run(sampler: SamplerLike, config: ConfigLike | None) -> dict[str, Any]:
    """Take the only settings that can be added to a live sampler's own."""
    given = sampler.to_dict() if isinstance(sampler, SamplerConfig) else sampler or {}
    length = {name: value for name, value in given.items() if value is not None}
    if config is not None or length.keys() - set(_LENGTH_OF_RUN):
        raise UsageError(_BRINGS_ITS_OWN)
    return length
