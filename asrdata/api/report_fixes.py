"""From the arguments of `report` to the form in which its fixes can be pasted."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from asrdata.api.check_plan import plan_checks
from asrdata.api.check_plan.draft import Draft
from asrdata.api.inputs import FeaturizerLike, SamplerLike, open_inputs
from asrdata.api.launch_options import find_reading_keys, list_unshared_options
from asrdata.api.runs import RunOpener
from asrdata.config.nemo.refusals import read_warmup_steps
from asrdata.config.nemo.sections import uses_lhotse
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.nemo.writing import format_overrides
from asrdata.data.cut_ids import CutIds
from asrdata.data.sources import is_hf_dataset
from asrdata.diagnostics.batches.padding import PaddingResult
from asrdata.diagnostics.check.audio_checks import AudioMode
from asrdata.diagnostics.verdict.cause import Cause
from asrdata.diagnostics.verdict.dataset_fixes import DatasetFixes
from asrdata.diagnostics.verdict.fixes import (
    Change,
    CommandFixes,
    FixWriter,
    LaunchLineFixes,
    format_options,
)
from asrdata.diagnostics.verdict.launch_causes import (
    describe_long_warmup,
    describe_options_beside_config,
)
from asrdata.diagnostics.verdict.python_fixes import PythonFixes
from asrdata.errors import AsrDataError
from asrdata.sampling.choosing import list_chosen_fields, models_config_loader
from asrdata.sampling.settings import SamplerConfig

_AUDIO_OPTIONS = {"headers": {}, "decode": {"decode": True}, "none": {"no_audio": True}}
_BATCH_LIMITS = ("batch_size", "batch_duration", "quadratic_duration", "bins", "bucket_batch_sizes")
_FILLED_FIELDS = ("nemo", "trainer", "pad_duration")  # of SamplerConfig. They have no option.


@dataclass(frozen=True, kw_only=True)
class ReportCall:
    """The arguments by which the caller has described the run."""

    opener: RunOpener
    sources: Any
    config: ConfigLike | None
    sampler: SamplerLike
    featurizer: FeaturizerLike
    audio: AudioMode
    reading: Mapping[str, Any]
    checking: Mapping[str, Any]  # the further arguments of `check`

    def choose_fix_writer(self) -> FixWriter:
        opener = self.opener
        python_fixes = DatasetFixes if is_hf_dataset(self.sources) else PythonFixes
        commands = self._make_command_writer() or python_fixes(
            opener.live_library,
            opener.settings,
            self._list_sampler_options(),
            CutIds(opener.inputs.corpus),
        )
        config = opener.inputs.config
        if not self._is_launch_line:
            return commands
        chosen = frozenset({*self._list_reading_options(), *self._list_sampler_options()})
        sub_configs = opener.settings.nemo.sub_configs if opener.settings.nemo else ()
        is_lhotse = uses_lhotse(config.train_ds)
        return LaunchLineFixes(commands, config.train_ds_key, is_lhotse, chosen, sub_configs)

    def find_refusals(self, overrides: Sequence[str]) -> list[str] | None:
        """List what NeMo would refuse with further overrides, or None if they are not taken."""
        overrides = [*(self.reading.get("overrides") or ()), *overrides]
        try:
            inputs = open_inputs(
                self.sources, self.config, {**self.reading, "overrides": overrides}
            )
            plan = plan_checks(inputs, audio=self.audio, featurizer=self.featurizer)
        except AsrDataError:
            return None
        return [problem.message for problem in plan.problems]

    def find_options_beside_config(self, fixes: FixWriter) -> Iterator[Cause]:
        """Find the options that only this call has, and that the real run would lack."""
        inputs = self.opener.inputs
        if not isinstance(fixes, LaunchLineFixes) or inputs.replaces_config_data:
            return
        changes = [*list_unshared_options(inputs), *self._list_unshared_limits()]
        overrides = {change.name: self._write_override(change, fixes) for change in changes}
        if with_override := [change for change in changes if overrides[change.name]]:
            line = " ".join(filter(None, overrides.values()))
            yield describe_options_beside_config(with_override, line)
        if others := [change for change in changes if not overrides[change.name]]:
            yield describe_options_beside_config(others, None)

    def find_warmup_causes(self, padding: PaddingResult | None) -> Iterator[Cause]:
        """Find a warm-up of the learning rate that the launch line's run never gets through."""
        draft = Draft(self.opener.inputs)
        warmup = read_warmup_steps(draft.config.model) if draft.is_launch else None
        length = padding.settings.length if padding else None
        if warmup and length and warmup > length.optimizer_steps:
            yield describe_long_warmup(warmup, length.optimizer_steps, draft.prefix)

    def _list_unshared_limits(self) -> Iterator[Change]:
        if self.opener.settings.takes_budget:  # That sampler takes the place of NeMo's loader.
            return
        of_config = self.opener.inputs.config.read_sampler_fields(True)[0]
        for name, value in self._list_sampler_options().items():
            # Where the config leaves the number of ranks open, the option is the way to give it.
            is_compared = name in _BATCH_LIMITS or (name == "world_size" and name in of_config)
            if is_compared and not np.array_equal(value, of_config.get(name, ())):
                yield Change(name, value)

    def _write_override(self, change: Change, fixes: LaunchLineFixes) -> str | None:
        keys = find_reading_keys(self.opener.inputs, change)
        return shlex.join(format_overrides(keys)) if keys else fixes.write_override(change)

    @property
    def _is_launch_line(self) -> bool:
        return models_config_loader(self.opener.settings) and Draft(self.opener.inputs).is_launch

    def _make_command_writer(self) -> CommandFixes | None:
        """Give None if any argument is an object, which a command cannot name."""
        sources, against = _as_list(self.sources), _as_list(self.checking["against"])
        reading, features = self._list_reading_options(), self._list_feature_options()
        named = [*sources, *against, self.config, reading.get("tokenizer"), self.checking["labels"]]
        if features is None or not all(isinstance(x, str | os.PathLike | None) for x in named):
            return None
        paths = [os.fspath(source) for source in sources]
        arguments = (
            *(f"./{path}" if path.startswith("-") else path for path in paths),
            *format_options({"config": self.config}),
            *(self.reading.get("overrides") or ()),
            *format_options(reading),
        )
        check_options = {
            **_AUDIO_OPTIONS[self.audio],
            **self.checking,
            "against": against,
            **features,
        }
        corpus = self.opener.inputs.corpus
        return CommandFixes(corpus, arguments, check_options, self._list_sampler_options())

    def _list_reading_options(self) -> dict[str, Any]:
        options = {name: value for name, value in self.reading.items() if value is not None}
        options.pop("overrides", None)
        return options

    def _list_sampler_options(self) -> dict[str, Any]:
        if not isinstance(self.sampler, SamplerConfig):
            return {
                name: value for name, value in (self.sampler or {}).items() if value is not None
            }
        defaults = {field.name: field.default for field in fields(SamplerConfig)}
        return {
            name: value
            for name, value in list_chosen_fields(self.sampler).items()
            if value != defaults[name] and name not in _FILLED_FIELDS
        }

    def _list_feature_options(self) -> dict[str, Any] | None:
        if isinstance(self.featurizer, str):
            return {"preset": self.featurizer}
        if self.featurizer is not None and not isinstance(self.featurizer, Mapping):
            return None
        settings = dict(self.featurizer or {})
        return {"preset": settings.pop("preset", None), "set": settings}


def _as_list(sources: Any) -> list[Any]:
    if isinstance(sources, list | tuple):
        return list(sources)
    return [] if sources is None else [sources]
