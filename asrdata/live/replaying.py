"""One pass over a live sampler's cuts, from which all its epochs and ranks are replayed."""

import contextlib
import gc
import itertools
import re
import warnings
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from lhotse import CutSet

from asrdata.config.reading import ReadOptions
from asrdata.data.table import Table, read_table
from asrdata.live.copies import copy_stages
from asrdata.live.cut_sets import copy_cuts, join_text, make_corpus
from asrdata.live.encoding import CutEncoder
from asrdata.live.generators import SavedGenerators, preserve_generators
from asrdata.live.samplers import get_filter, list_cut_sets
from asrdata.live.stages import get_lhotse_class_name, list_read_files
from asrdata.sampling.building import make_schedule
from asrdata.sampling.pool import Mask
from asrdata.sampling.schedule import Schedule
from asrdata.sampling.schedules.late_filter import LateFilterSchedule, SimpleSchedule
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.supply import select_rows

CONFIRMED_BATCHES = 16
_CUTS_READ_AGAIN = 2000
_CUTS_PER_COLLECTION = 200_000
_SUFFIX_OF_A_REPEAT = re.compile(r"([-_]dup\d+)+$")  # the table's, and Lhotse's in a last step


class CannotReplay(Exception):
    """The sampler has to be recorded after all. The message says why."""


@dataclass(frozen=True)
class OnePass:
    """A sampler's cuts, and the batches that it began with."""

    table: Table
    passes_filter: Mask  # for each cut; the table has those that the sampler's own filter keeps
    epoch: int
    first_batches: list[list[str]]  # ids

    @property
    def has_all_cuts(self) -> bool:
        """Whether reading left out no cut, as it does a bad one or one marked `_skipme`."""
        return len(self.table) == np.count_nonzero(self.passes_filter)


def read_once(
    sampler: Any, options: ReadOptions, epoch: int, *, needs_exact_cuts: bool = False
) -> OnePass:
    """Read the cuts of a sampler that `explain_recording` has nothing against."""
    (original,) = list_cut_sets(sampler)
    encoder, passes_filter = CutEncoder(original), bytearray()
    with preserve_generators(sampler), _pause_garbage_collection():
        cuts, keeps = copy_stages(original), copy_stages(get_filter(sampler))
        generators = SavedGenerators(cuts, keeps)  # A copied filter or map draws from its own.
        first_batches, stream = _start_real_sampler(sampler, cuts, epoch)

        def read_kept_cuts() -> Iterator[Any]:
            for cut in stream:
                if needs_exact_cuts and not encoder.is_exact:
                    break
                passes_filter.append(keeps is None or bool(keeps(cut)))
                if passes_filter[-1]:
                    yield cut
                if len(passes_filter) % _CUTS_PER_COLLECTION == 0:
                    gc.collect(0)  # The user's functions may leave cycles behind.

        source = copy_cuts(read_kept_cuts(), encoder, options, "CutSet")
        if needs_exact_cuts and not encoder.is_exact:
            raise CannotReplay("its cuts hold data in memory")
        corpus = make_corpus([source], list_read_files(original))
        table = read_table(corpus, jobs=1, lists_characters=options.tokenizer == "chars")
        one_pass = OnePass(table, np.frombuffer(passes_filter, bool), epoch, first_batches)
        # A function that draws random numbers may change only a few cuts, anywhere.
        count = None if generators.have_moved() else _CUTS_READ_AGAIN
        if one_pass.has_all_cuts and not _begins_alike(filter(keeps, cuts), table, count):
            raise CannotReplay("its filters or maps give other cuts on each pass")
    return one_pass


def make_replay(sampler: Any, one_pass: OnePass, config: SamplerConfig) -> Schedule:
    """Make the sampler's schedule, and confirm it against the batches that it began with."""
    supply = select_rows(one_pass.table, config)
    kind, passes_filter = get_lhotse_class_name(sampler), one_pass.passes_filter
    schedule: Schedule
    if kind == "SimpleCutSampler":
        is_lazy = list_cut_sets(sampler)[0].is_lazy
        schedule = SimpleSchedule(supply, config, passes_filter, shuffles_all=not is_lazy)
    elif kind == "DynamicCutSampler" and config.shuffle and not passes_filter.all():
        schedule = LateFilterSchedule(supply, config, passes_filter)
    else:
        schedule = make_schedule(supply, config)
    replayed = _list_ids(schedule, one_pass.epoch, sampler.rank)
    real = [_strip_suffixes(ids) for ids in one_pass.first_batches]
    if list(itertools.islice(replayed, CONFIRMED_BATCHES)) != real:
        raise CannotReplay("its first batches are not those of our replay")
    return schedule


def _start_real_sampler(
    sampler: Any, cuts: Any, epoch: int
) -> tuple[list[list[str]], Iterator[Any]]:
    """Take the ids of a sampler's first batches. Also returns a pass over `cuts` from the start.

    To fill its buffer the sampler may read half of the cuts, so both share one pass.
    """
    (original,) = list_cut_sets(sampler)
    stream, stand_in = iter(cuts), cuts
    if getattr(cuts, "is_lazy", True):
        stream, shared = itertools.tee(stream)
        stand_in = CutSet(shared)
    real = copy_stages(sampler, {id(original): stand_in})
    real.set_epoch(epoch)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # We have our own, which name our options.
        batches = [list(batch.ids) for batch in itertools.islice(real, CONFIRMED_BATCHES)]
    # The sampler refers to itself. Were it left whole, its share of the pass would keep every cut.
    vars(real).clear()
    return batches, stream


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Spare the collector from going through a growing buffer of cuts again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _begins_alike(cuts: Iterable[Any], table: Table, count: int | None) -> bool:
    """Tell whether another pass gives the first `count` rows of the table again, or all of them.

    Ids are not compared, since Lhotse gives random ones to the cuts that it pads or mixes.
    """
    again = ((cut.duration, join_text(cut)) for cut in cuts)
    with contextlib.closing(_list_lengths(table)) as rows:
        pairs = itertools.islice(itertools.zip_longest(rows, again), count)
        return all(first == second for first, second in pairs)


def _list_lengths(table: Table) -> Generator[tuple[float, str], None, None]:
    for block in table.fetch_blocks():
        yield from ((utterance.duration, utterance.text or "") for utterance in block)


def _list_ids(schedule: Schedule, epoch: int, rank: int) -> Iterator[list[str]]:
    """Yield the ids of a rank's batches, without regard to a limit on steps."""
    for piece in schedule.draw_pieces(epoch):
        for index in np.flatnonzero(piece.ranks == rank).tolist():
            origins = schedule.supply.find_origins(piece.batch(index))
            yield _strip_suffixes(origin.id for origin in origins)


def _strip_suffixes(ids: Iterable[str]) -> list[str]:
    return [_SUFFIX_OF_A_REPEAT.sub("", name) for name in ids]
