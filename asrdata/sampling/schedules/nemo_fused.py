"""NeMo's `multi_config`: a sampler for each sub-config, whose batches alternate or are joined."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from asrdata.config.nemo.loader_settings import NemoLoader
from asrdata.errors import Notice
from asrdata.sampling.endless import EndlessStream
from asrdata.sampling.epoch import Epoch, join_pieces, merge_by_step
from asrdata.sampling.schedule import Method, Schedule
from asrdata.sampling.schedules.nemo import judge_method, warn_of_settings
from asrdata.sampling.schedules.nemo_lhotse import NemoLhotseSchedule
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.supply import Supply

_STEPS_AT_ONCE = 1024


class FusedSchedule(Schedule):
    holds_whole_epoch = False

    def __init__(
        self, supply: Supply, config: SamplerConfig, samplers: Sequence[NemoLhotseSchedule]
    ) -> None:
        super().__init__(supply, config)
        assert config.nemo is not None
        self.loader: NemoLoader = config.nemo
        self._samplers = samplers
        self._is_zipped = self.loader.sampler_fusion == "zip"
        self._is_randomized = self.loader.sampler_fusion == "randomized_round_robin"
        self.eligible = np.logical_or.reduce([sampler.eligible for sampler in samplers])
        endless = [sampler.is_endless for sampler in samplers]
        self.is_endless = all(endless) if self._is_zipped else any(endless)
        self.goes_on_across_epochs = all(sampler.goes_on_across_epochs for sampler in samplers)

    def pieces(self, number: int) -> Iterator[Epoch]:
        return self._stream.pieces(number) if self.goes_on_across_epochs else super().pieces(number)

    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        return self._fuse_samplers(number, self.steps)

    @functools.cached_property
    def _stream(self) -> EndlessStream:
        assert self.steps is not None
        return EndlessStream(functools.partial(self._fuse_samplers, 0, None), self.steps)

    def _fuse_samplers(self, number: int, most_steps: int | None) -> Iterator[Epoch]:
        sources = [_split_into_steps(sampler.draw_pieces(number)) for sampler in self._samplers]
        if self._is_zipped:  # It ends with the first sampler that does.
            steps: Iterator[Sequence[Epoch]] = zip(*sources, strict=False)
        else:
            steps = ((step,) for step in self._take_turns(sources, number))
        steps = itertools.islice(steps, most_steps)
        for first_step in itertools.count(0, _STEPS_AT_ONCE):
            some_steps = list(itertools.islice(steps, _STEPS_AT_ONCE))
            if not some_steps:
                return
            yield _join_steps(some_steps, first_step)

    @functools.cached_property
    def steps(self) -> int | None:
        """The most steps in an epoch. An endless run defaults to about one pass's worth."""
        if self.config.steps or not self.is_endless:
            return self.config.steps
        passes = [sampler.sampler.count_steps_of_one_pass() for sampler in self._samplers]
        return max(passes) if self._is_zipped else sum(passes)

    @property
    def method(self) -> Method:
        is_unseeded = self._is_randomized and not isinstance(self.loader.seed, int)
        doubt = (
            f"seed is {self.loader.seed}; an integer makes it repeatable" if is_unseeded else None
        )
        if own := judge_method(self.loader, list(self.loader.unmodelled), doubt):
            return own
        methods = [sampler.method for sampler in self._samplers]
        return next((method for method in methods if method.name == "simulation"), methods[0])

    def describe(self) -> list[str]:
        names = ", ".join(sub_config.name for sub_config in self.loader.sub_configs)
        return [f"{self.loader.sampler_fusion} of {names}"]

    def list_warnings(self) -> Iterator[Notice]:
        yield from warn_of_settings(self.loader)
        if self.is_endless and not self.config.steps:
            yield Notice(
                "endless_sources",
                f"These sources never end, so an epoch here is {self.steps:,} steps, about one "
                "pass over their rows. Set --steps to your limit_train_batches.",
            )
        for sub_config, sampler in zip(self.loader.sub_configs, self._samplers, strict=True):
            for warning in sampler.list_warnings():
                if warning.code != "endless_sources":
                    yield Notice(warning.code, f"In {sub_config.name}: {warning}")

    def advise_on_missed_rows(self) -> str | None:
        if self._is_zipped:
            return "sampler_fusion: zip ends with its shortest sub-config. round_robin does not."
        return self._samplers[0].advise_on_missed_rows()

    def _take_turns(self, sources: list[Iterator[Epoch]], number: int) -> Iterator[Epoch]:
        """Do as Lhotse's `RoundRobinSampler`, which goes on until all its samplers have ended."""
        seed = self.loader.seed if isinstance(self.loader.seed, int) else 0
        generator = np.random.default_rng(abs(seed) + number)
        weights = [sub_config.weight for sub_config in self.loader.sub_configs]
        turn = 0
        while sources:
            step = next(sources[turn], None)
            if step is None:
                del sources[turn], weights[turn]
            else:
                yield step
            if self._is_randomized and len(sources) > 1:
                cumulative = np.cumsum(weights)
                turn = int(
                    cumulative[:-1].searchsorted(generator.random() * cumulative[-1], "right")
                )
            elif sources:
                turn = (turn + 1) % len(sources)


def _split_into_steps(pieces: Iterator[Epoch]) -> Iterator[Epoch]:
    for piece in pieces:
        starts = np.flatnonzero(np.diff(piece.steps, prepend=-1)).tolist()
        for start, stop in itertools.pairwise([*starts, len(piece)]):
            yield piece.slice(start, stop)


def _join_steps(steps: list[Sequence[Epoch]], first_step: int) -> Epoch:
    """Number the steps anew, and make one batch of all that a rank gets in a step."""
    together = join_pieces(part for parts in steps for part in parts)
    batches_by_step = [sum(map(len, parts)) for parts in steps]
    numbers = np.repeat(np.arange(first_step, first_step + len(steps)), batches_by_step)
    merged = merge_by_step([replace(together, steps=numbers)])
    is_first = (np.diff(merged.steps, prepend=-1) != 0) | (np.diff(merged.ranks, prepend=-1) != 0)
    bounds = merged.bounds[np.append(is_first, True)]
    return Epoch(merged.rows, bounds, merged.steps[is_first], merged.ranks[is_first])
