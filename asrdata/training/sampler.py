"""A Lhotse sampler that cannot exceed its budget."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lhotse import CutSet
from lhotse.dataset.sampling.base import CutSampler, attach_dataloading_info
from typing_extensions import Unpack

from asrdata.config.fields import build
from asrdata.config.reading import ReadKwargs, ReadOptions, document_reading_options
from asrdata.data.cache import choose_cache
from asrdata.data.sources import find_sources_afresh
from asrdata.errors import AsrDataWarning, Notice, UsageError
from asrdata.live.samplers import list_maps
from asrdata.runtime.storage import PathLike
from asrdata.sampling.epoch import RowNumbers
from asrdata.sampling.settings import SamplerConfig
from asrdata.training.cut_stores import open_store
from asrdata.training.lightning import Place, find_training_pass
from asrdata.training.positions import Position
from asrdata.training.ranks import RankFinder, SplitByRank
from asrdata.training.taking_over import take_cuts, take_settings


@document_reading_options
class PlannedSampler(CutSampler, SplitByRank):  # type: ignore[misc]
    """A Lhotse sampler that plans a whole epoch at a time, and never exceeds its budget.

    Each row appears once in an epoch, after a global shuffle. Every rank has ``len(sampler)`` steps
    in every epoch, with batches of similar cost at each step. If several limits on a batch are
    given, they all hold.

    Parameters
    ----------
    cuts : lhotse.CutSet, path or list
        A CutSet or any source. With `weights`, a list of them.
    batch_duration : float, optional
        The most padded seconds in a batch, which Lhotse calls `max_duration`. It is 600 if nothing
        else limits a batch.
    batch_size : int, optional
        The most rows in a batch, which Lhotse calls `max_cuts`.
    quadratic_duration : float, optional
        Seconds. A row of d seconds counts as d + d² / `quadratic_duration`.
    budget : str, optional
        Limits on a padded batch of B rows, T seconds and U tokens, such as ``"B*T + 0.01*B*T*U <=
        900, B <= 128"``.
    memory_profile : path, optional
        A file from ``oom(search=True)``, with the batch sizes that were seen to fit.
    num_buckets : int, default 30
        The number of buckets by duration.
    token_buckets : int, default 1
        Into how many buckets each of those is divided by tokens.
    shuffle : bool, default True
        Whether each epoch has its own order.
    seed : int, default 0
        The seed of the shuffle, which must be the same on all ranks.
    rank, world_size : int, optional
        This process's rank, counted from 0, and the number of ranks. By default they come from the
        trainer or from torch.distributed.
    weights : list of float, optional
        The share of an epoch's rows that each of `cuts` gets, in any scale.
    cache_dir : path, optional
        A folder to use as the cache. It takes the lengths of a large corpus, and a copy of the rows
        in which one cannot seek, such as compressed ones. Ranks and later runs share them.
    trust_manifest : bool, default False
        Build the cuts without opening the headers of their audio.
    **reading
        Which rows to read, and how: `min_duration` and `max_duration` (seconds), `max_tokens`,
        `skip_bad`, `tokenizer`, `text_field`, `lang_field`, `columns`, `remap`, `tarred`,
        `tar_index`, `file_root`, `sample_rate` (Hz), `channel`, `trim_to_supervisions`,
        `allow_pipes`, `allow_remote` and `cache`.
        See `ReadKwargs`. Its `overrides` do not apply here, since there is no config.

    Examples
    --------
    >>> sampler = asrdata.PlannedSampler("train.json", batch_duration=10, num_buckets=3)
    >>> sampler.set_epoch(1)
    >>> batches = list(sampler)
    >>> len(batches) == len(sampler)
    True
    """

    _just_restored_state: bool  # Lhotse's flag: the next pass goes on, and does not start again

    def __init__(
        self,
        cuts: CutSet | PathLike | Sequence[CutSet | PathLike],
        *,
        batch_duration: float | None = None,
        batch_size: int | None = None,
        quadratic_duration: float | None = None,
        budget: str | None = None,
        memory_profile: PathLike | None = None,
        num_buckets: int = 30,
        token_buckets: int = 1,
        shuffle: bool = True,
        seed: int = 0,
        world_size: int | None = None,
        rank: int | None = None,
        weights: Sequence[float] | None = None,
        cache_dir: PathLike | None = None,
        trust_manifest: bool = False,
        **reading: Unpack[ReadKwargs],
    ) -> None:
        rank_finder = RankFinder(rank, world_size, lets_trainer_split=True)
        ranks = rank_finder.find_ranks()
        super().__init__(shuffle=shuffle, world_size=ranks.world_size, rank=ranks.rank, seed=seed)
        if "max_cuts" in reading:
            raise UsageError("PlannedSampler has no max_cuts. Its name for that is batch_size.")
        config = SamplerConfig(
            kind="planned",
            batch_duration=batch_duration,
            batch_size=batch_size,
            quadratic_duration=quadratic_duration,
            budget=budget,
            memory_profile=None if memory_profile is None else os.path.abspath(memory_profile),
            num_buckets=num_buckets,
            token_buckets=token_buckets,
            shuffle=shuffle,
            seed=seed,
        )
        given = {name: value for name, value in reading.items() if value is not None}
        cache = choose_cache(given.pop("cache", None), cache_dir)
        options = build(ReadOptions, given, "option")
        with find_sources_afresh(given):
            self._store = open_store(cuts, weights, options, cache, trust_manifest)
        self._position = Position(self._store.table, config, rank_finder)
        notes = list(self._position.list_warnings())
        if options.max_duration and not (batch_duration or batch_size or budget or memory_profile):
            notes.append(
                Notice(
                    "max_duration_is_a_filter",
                    f"max_duration={options.max_duration:g} only leaves out longer rows, and "
                    f"batches hold up to {config.batch_duration:g} s. What Lhotse calls "
                    "max_duration, the seconds in a batch, is batch_duration here.",
                )
            )
        for note in notes:
            warnings.warn(note, AsrDataWarning, stacklevel=2)

    @classmethod
    def from_sampler(cls, sampler: CutSampler, **changes: Any) -> "PlannedSampler":
        """Take over the cuts and the limits of a Lhotse sampler, which stays as it is.

        Its filters, maps, number of buckets, seed, ranks and epoch carry over too. Its place within
        the epoch does not, and neither does `drop_last`, since no batch is left part-filled.

        Parameters
        ----------
        sampler : lhotse.dataset.CutSampler
            A DynamicBucketingSampler, DynamicCutSampler, SimpleCutSampler or BucketingSampler over
            one CutSet that has an end.
        **changes
            Arguments of `PlannedSampler`, which override the sampler's settings. A `budget` or a
            `memory_profile` replaces its limits.

        Returns
        -------
        PlannedSampler
            A sampler whose padded batches never exceed those limits.

        Examples
        --------
        >>> from lhotse.dataset import DynamicCutSampler
        >>> theirs = DynamicCutSampler(asrdata.read_cuts("train.json"), max_cuts=8)
        >>> max(map(len, asrdata.PlannedSampler.from_sampler(theirs))) <= 8
        True
        """
        cuts, settings = take_cuts(sampler), take_settings(sampler, changes)
        bins, sizes = settings.pop("bins", None), settings.pop("bucket_batch_sizes", None)
        if sizes:
            settings["batch_size"] = max(sizes)
        planned = cls(cuts, **settings)
        if sizes:  # A size for each bucket is not among the arguments.
            position = planned._position
            config = replace(
                position.schedule.config, batch_size=None, bins=bins, bucket_batch_sizes=sizes
            )
            planned._position = Position(planned._store.table, config, position._rank_finder)
        for transform in list_maps(sampler):
            planned.map(transform)
        planned.set_epoch(sampler.epoch)
        return planned

    def __len__(self) -> int:
        self._update_ranks()
        return self._position.steps

    def __iter__(self) -> Iterator[CutSet]:
        self._update_ranks()
        position = self._position
        training = find_training_pass()
        place = position.find_trainer_place(training, has_loaded_state=self._just_restored_state)
        position.follow_trainer(place)
        if place:
            super().set_epoch(position.epoch)
            self._just_restored_state = True
        elif training and training.precedes_set_epoch:
            # Workers take their first batches now, before the trainer says which epoch it is.
            self.set_epoch(training.trainer.current_epoch)
        if not self._just_restored_state:
            position.step = 0
            self.diagnostics.reset_current_epoch()
        return self._serve_trainer(place, position.step) if training else self

    def __next__(self) -> CutSet:
        self._just_restored_state = False
        if self._position.step >= self._position.stop:
            raise StopIteration
        rows = self._position.share.batches.batch(self._position.step)
        batch = CutSet.from_cuts(_with_unique_ids(self._store.fetch_cuts(rows)))
        self._position.step += 1
        self._log_diagnostics(batch)
        for transform in self._transforms:
            batch = transform(batch)
        attach_dataloading_info(batch, rank=self.rank, world_size=self.world_size)
        return batch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass.

        Parameters
        ----------
        epoch : int
            The epoch, counted from 0.
        """
        self._position.set_epoch(epoch)
        super().set_epoch(self._position.epoch)

    def state_dict(self, steps_done: int | None = None) -> dict[str, Any]:
        """Save the sampler's position.

        Parameters
        ----------
        steps_done : int, optional
            The steps of this epoch that you have finished. Give it if a DataLoader has workers,
            since they take batches ahead of your loop.

        Returns
        -------
        dict
            Plain values, which are the same on every rank.

        Examples
        --------
        >>> asrdata.PlannedSampler("train.json", batch_size=8).state_dict(steps_done=2)["step"]
        2
        """
        return self._position.save_state(steps_done)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass go on with the batch after a saved position. Nothing is replayed.

        Parameters
        ----------
        state_dict : dict
            What `state_dict` gave on any rank. A state of other rows or settings is refused.

        Examples
        --------
        >>> sampler = asrdata.PlannedSampler("train.json", batch_size=8)
        >>> sampler.load_state_dict(sampler.state_dict(steps_done=2))
        >>> len(sampler) - sum(1 for batch in sampler)
        2
        """
        self._update_ranks()
        self._position.load_state(state_dict)
        super().set_epoch(self._position.epoch)
        self._just_restored_state = True

    def filter(self, predicate: Callable[[Any], bool]) -> "PlannedSampler":
        """Refuse Lhotse's way to filter, since an epoch is planned before its cuts are built.

        Parameters
        ----------
        predicate : callable
            Give it to the CutSet's own `filter` instead.

        Raises
        ------
        UsageError
            Always.

        Examples
        --------
        >>> cuts = asrdata.read_cuts("train.json").filter(lambda cut: cut.duration > 0.5)
        >>> sampler = asrdata.PlannedSampler(cuts, batch_size=8)
        """
        raise UsageError(
            "An epoch is planned before its cuts are built, so filter them first: "
            "PlannedSampler(cuts.filter(...))."
        )

    @property
    def num_cuts(self) -> int:
        """The number of cuts in this rank's share of the epoch."""
        return len(self._position.share.batches.rows)

    @property
    def remaining_cuts(self) -> int:
        """The number of cuts that this rank has yet to get in the epoch."""
        return len(self._remaining_rows())

    @property
    def remaining_duration(self) -> float:
        """The seconds of audio that this rank has yet to get in the epoch."""
        return float(self._position.schedule.pool.seconds[self._remaining_rows()].sum())

    def _serve_trainer(self, place: Place | None, step: int) -> Iterator[CutSet]:
        """Make a trainer's pass, which keeps its own place while hooks look at the sampler."""
        position = self._position
        if self._just_restored_state and place is None:
            step = position.step  # A hook may have loaded a state since the pass was asked for.
        while True:
            position.follow_trainer(place)
            position.step = step
            batch = next(self, None)
            if batch is None:
                return
            step += 1
            yield batch

    def _remaining_rows(self) -> RowNumbers:
        batches = self._position.share.batches
        return batches.rows[batches.bounds[self._position.step] :]

    def _keep_rank(self) -> None:
        """Stay the rank that `rank` says, whichever this process is."""
        self._position._rank_finder = RankFinder(self.rank, self.world_size)

    def _update_ranks(self) -> None:
        self._position.update_ranks()
        self.rank = self._position.ranks.rank
        self.world_size = self.num_replicas = self._position.ranks.world_size


def _with_unique_ids(cuts: list[Any]) -> list[Any]:
    """A weighted mix may draw a row twice for one batch."""
    seen: Counter[str] = Counter()
    unique = []
    for cut in cuts:
        unique.append(cut.with_id(f"{cut.id}_dup{seen[cut.id] - 1}") if cut.id in seen else cut)
        seen[cut.id] += 1
    return unique
