"""Running copies of a live sampler for every rank and epoch, and noting down their batches."""

import contextlib
import functools
import itertools
import os
import warnings
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from lhotse import CutSet
from lhotse.dataset import IterableDatasetWrapper
from torch.utils.data import DataLoader

from asrdata.config.reading import ReadOptions
from asrdata.data.table import Table, read_table
from asrdata.data.tokenizers import Tokenizer, load_tokenizer
from asrdata.errors import UsageError
from asrdata.limits import check_limit
from asrdata.live.copies import copy_for_one_pass, copy_stages
from asrdata.live.cut_sets import (
    EndlessCuts,
    copy_cuts,
    make_corpus,
    read_to_the_end,
)
from asrdata.live.encoding import CutEncoder
from asrdata.live.generators import SavedGenerators, preserve_generators
from asrdata.live.numbering import CutNumbers
from asrdata.live.samplers import (
    LiveLoader,
    get_filter,
    list_cut_sets,
    list_joined_samplers,
    list_maps,
)
from asrdata.live.stages import is_endless, list_read_files, vars_of, walk_stages
from asrdata.runtime import progress
from asrdata.sampling.epoch import Epoch, Integers, assign_in_turn, interleave_ranks, make_bounds
from asrdata.sampling.schedules.recorded import Recording

ENDLESS_CAP = 10_000  # batches per epoch, for a sampler that is known to have no end
SAFETY_CAP = 500_000  # for any other, in case its source is endless in a way of its own


def record_sampler(
    live: LiveLoader, options: ReadOptions, epochs: int, steps: int | None
) -> tuple[Table, Recording]:
    """Record the first epochs of every rank. The table has each cut that the sampler can give."""
    recorder = _Recorder(live, load_tokenizer(options.tokenizer), steps)
    with preserve_generators(live.sampler) as generators, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Lhotse's would come once for each rank and epoch.
        # An error in copying a cut must end the recording at once, with its workers.
        with contextlib.closing(recorder.run(epochs, generators)) as cuts:
            source = copy_cuts(cuts, CutEncoder(live.sampler), options, "CutSet")
    corpus = make_corpus([source], list_read_files(live.sampler))
    table = read_table(corpus, jobs=1, lists_characters=options.tokenizer == "chars")
    return table, recorder.finish(table)


@dataclass
class _Pass:
    """One rank's batches of one epoch: the numbers of their cuts, before and after the maps."""

    sampled: Epoch
    loaded: Epoch


class _Recorder:
    """Runs a sampler, and notes its batches as the numbers of their cuts."""

    def __init__(self, live: LiveLoader, tokenizer: Tokenizer, steps: int | None) -> None:
        self._live, self._steps = live, steps
        self._is_endless = is_endless(live.sampler)
        self._numbers = CutNumbers(tokenizer)
        self._source_rows = 0  # how many cuts are known from the sampler's CutSets
        self._passes: list[list[_Pass]] = []  # by rank, and then by epoch
        self._yields_tuples = False

    def run(self, epochs: int, generators: SavedGenerators) -> Generator[Any, None, None]:
        """Record, and meanwhile yield each distinct cut in the order of their numbers."""
        try:
            yield from self._numbers.pick_new_cuts(_read_sources(self._live.sampler))
        except EndlessCuts:
            self._is_endless = True
        self._source_rows = len(self._numbers)
        if not self._source_rows and list_cut_sets(self._live.sampler):
            return  # An endless sampler would look for its first cut for ever.
        ranks = self._live.world_size
        if self._is_endless and self._steps:
            check_limit("steps × world_size", self._steps * ranks)
        with progress.task("Recording", ranks * epochs, "epochs") as advance:
            for rank in range(ranks):
                generators.restore()  # The ranks of a job start from one seed.
                self._passes.append([])
                with _pose_as_rank(rank, ranks):
                    for batches in _run_epochs(self._live, rank, epochs):
                        yield from self._record_pass(batches)
                        advance(1)

    def finish(self, table: Table) -> Recording:
        """Make the recording, given the table of the cuts that `run` has yielded."""
        row_of = self._numbers.find_rows(table)
        sampled, loaded = [], []
        for passes in zip(*self._passes, strict=True):
            sampled.append(_renumber(interleave_ranks([p.sampled for p in passes]), row_of))
            loaded.append(_renumber(interleave_ranks([p.loaded for p in passes]), row_of))
        return Recording(
            sampled=sampled,
            loaded=loaded,
            loaded_pool=self._numbers.make_pool(table),
            steps=self._steps,
            is_endless=self._is_endless,
            knows_all_rows=self._source_rows == len(self._numbers),
            yields_tuples=self._yields_tuples,
        )

    def _record_pass(self, batches: Iterator[tuple[Any, Any]]) -> Iterator[Any]:
        sampled: list[list[Any]] = []
        loaded: list[list[int]] = []
        rows = 0
        for before, after in itertools.islice(batches, self._steps):
            before, after = self._take_cuts(before), self._take_cuts(after)
            if not (before and after):
                continue
            yield from self._numbers.pick_new_cuts(before)
            sampled.append(list(map(self._numbers.find_number, before)))
            loaded.append(list(map(self._numbers.number_form, after)))
            rows += len(before)
            if self._steps is None and self._has_seen_enough(len(sampled), rows):
                self._steps, self._is_endless = len(sampled), True
                break
        self._passes[-1].append(_Pass(_make_epoch(sampled), _make_epoch(loaded)))

    def _has_seen_enough(self, batches: int, rows: int) -> bool:
        """Tell whether to end an epoch that may have no end: after about one pass's worth."""
        if not self._is_endless:
            return batches == SAFETY_CAP
        if not self._source_rows:
            return batches == ENDLESS_CAP
        return rows * self._live.world_size >= self._source_rows

    def _take_cuts(self, batch: Any) -> list[Any]:
        if isinstance(batch, tuple):
            batch, self._yields_tuples = batch[0], True
        if not isinstance(batch, CutSet):
            raise UsageError(
                f"A {self._live.name} yields {type(batch).__name__}, and not CutSets. Give a "
                "Lhotse sampler, a DataLoader over one, or the manifest with sampler={...}."
            )
        return list(batch)


def _make_epoch(batches: list[list[int]]) -> Epoch:
    rows = np.fromiter(itertools.chain.from_iterable(batches), np.int32)
    return assign_in_turn(rows, make_bounds(list(map(len, batches))))


def _renumber(epoch: Epoch, row_of: Integers) -> Epoch:
    """Turn the recorder's numbers into rows. Those that have none leave their batches."""
    rows = row_of[epoch.rows].astype(np.int32)
    kept = np.flatnonzero(rows >= 0)
    return replace(epoch, rows=rows[kept], bounds=np.searchsorted(kept, epoch.bounds))


def _read_sources(sampler: Any) -> Iterator[Any]:
    """Yield once each cut that reaches a sampler, as far as its kind shows them."""
    for joined in list_joined_samplers(sampler):
        if not list_maps(joined):  # It would hand on other cuts than it reads.
            yield from _read_sources(joined)
    for cuts in list_cut_sets(sampler)[:1]:
        keeps = copy_stages(get_filter(sampler))
        yield from filter(keeps, read_to_the_end(copy_for_one_pass(cuts)))


class _Maps:
    """Takes a sampler's maps off it, and as its dataset gives each batch before and after them."""

    def __init__(self, sampler: Any) -> None:
        self._maps = list_maps(sampler)
        if self._maps:
            sampler._transforms = []

    def __getitem__(self, cuts: Any) -> tuple[Any, Any]:
        mapped = copy_stages(cuts) if self._maps else cuts  # A map may change the cuts in place.
        for transform in self._maps:
            mapped = transform(mapped)
        return cuts, mapped


def _run_epochs(live: LiveLoader, rank: int, epochs: int) -> Iterator[Iterator[tuple[Any, Any]]]:
    """Run a copy of the sampler as one rank of a training job would. Yields each epoch's pass."""
    sampler = copy_stages(live.sampler)
    for stage in walk_stages(sampler):
        if vars_of(stage).get("world_size") == live.world_size:
            stage.rank = rank
            if hasattr(stage, "_keep_rank"):  # A PlannedSampler would ask the job again.
                stage._keep_rank()
    maps = _Maps(sampler)
    wrapper, loader = (None, None) if live.wrapper is None else _wrap(live, sampler, maps, rank)
    for epoch in range(epochs):
        if hasattr(sampler, "set_epoch"):
            (sampler if wrapper is None else wrapper).set_epoch(epoch)
        if loader is None:
            yield (maps[cuts] for cuts in sampler)
        else:
            yield (batch for batch in loader)


def _wrap(live: LiveLoader, sampler: Any, maps: _Maps, rank: int) -> tuple[Any, Any]:
    """Make a wrapper and a loader like the user's, with real workers that load no audio."""
    assert live.wrapper is not None
    wrapper = IterableDatasetWrapper(
        maps, sampler, live.wrapper.auto_increment_epoch, live.wrapper.reset_on_iter
    )
    if live.loader is None or not live.sampling_workers:
        return wrapper, wrapper
    start_worker = live.loader.worker_init_fn
    if isinstance(start_worker, functools.partial) and start_worker.keywords.get("world_size"):
        start_worker = functools.partial(start_worker, rank=rank)
    return wrapper, DataLoader(
        wrapper,
        batch_size=None,
        collate_fn=_keep_batch,
        num_workers=live.sampling_workers,
        worker_init_fn=start_worker,
        persistent_workers=live.loader.persistent_workers,
        multiprocessing_context=live.loader.multiprocessing_context,
    )


def _keep_batch(batch: Any) -> Any:
    return batch


@contextlib.contextmanager
def _pose_as_rank(rank: int, world_size: int) -> Iterator[None]:
    """Set the variables from which Lhotse's readers of shards take their rank."""
    variables = {"RANK": str(rank), "WORLD_SIZE": str(world_size)} if world_size > 1 else {}
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
