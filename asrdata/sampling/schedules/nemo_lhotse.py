"""NeMo's Lhotse loader, which may run a sampler of its own in each rank or each worker."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from asrdata.config.datasets import Mix, list_datasets
from asrdata.config.nemo.loader_settings import NemoLoader
from asrdata.data.table.quirks import OF_TOKEN_LIMITS
from asrdata.errors import Notice, counted
from asrdata.limits import check_limit
from asrdata.sampling.endless import EndlessStream
from asrdata.sampling.epoch import PIECE_ROWS, BatchQueue, Epoch, interleave_pieces, merge_by_step
from asrdata.sampling.filters import filters_by_fields
from asrdata.sampling.pool import Mask
from asrdata.sampling.schedule import Method
from asrdata.sampling.schedules.bucketing import BucketingSchedule
from asrdata.sampling.schedules.lhotse import LhotseSchedule
from asrdata.sampling.schedules.nemo import NemoSchedule
from asrdata.sampling.stated_durations import find_misstated_row

# Up to this many ranks, each one's sampler is run. Beyond that, a few samplers serve all ranks.
_MOST_OWN_SAMPLERS = 8
_SHARED_SAMPLERS = 4


class NemoLhotseSchedule(NemoSchedule):
    sampler: LhotseSchedule

    def __init__(self, sampler: LhotseSchedule, loader: NemoLoader) -> None:
        datasets = list_datasets(sampler.supply.corpus.data)
        in_entries = (f"input_cfg.{key}" for dataset in datasets for key in dataset.unmodelled)
        loader = replace(loader, unmodelled=tuple(dict.fromkeys((*loader.unmodelled, *in_entries))))
        super().__init__(sampler, loader)
        self._samples_in_workers = loader.samples_in_workers(self.is_tarred)
        self.goes_on_across_epochs = self._samples_in_workers and self.is_endless
        self._workers = max(int(loader.num_workers), 1)
        differs_by_worker = self._samples_in_workers and loader.num_workers > 0
        self._has_own_seeds = loader.shard_seed == "trng" or (
            loader.shard_seed == "randomized" and differs_by_worker
        )
        has_shards = self.is_tarred or max(self.datasets.file_counts) > 1
        self._shuffles_shards = has_shards and self.config.shuffle
        if self._samples_in_workers:
            samplers = int(self.config.world_size) * self._workers
            rows = len(self.pool) + (int(self.config.buffer_size) if self.is_endless else 0)
            check_limit("world_size × num_workers", samplers)
            check_limit("samplers × rows", samplers * rows)

    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        if self._samples_in_workers:
            ranks = [self._draw_in_workers(number, rank) for rank in range(self.config.world_size)]
            return interleave_pieces(ranks, self._count_steps_at_once(len(ranks)))
        if self._has_own_seeds:
            return self._draw_with_own_seeds(number)
        return self.sampler.run_sampler(self.config, number, shuffle_shards=self._shuffles_shards)

    def pieces(self, number: int) -> Iterator[Epoch]:
        return self._stream.pieces(number) if self.goes_on_across_epochs else super().pieces(number)

    @property
    def method(self) -> Method:
        method = super().method
        if method.name == "simulation":
            return method
        note = f"{method.note.removesuffix('.')}, at the durations that the rows state."
        return replace(method, note=note)

    def list_row_quirks(self) -> list[str]:
        table, loader = self.supply.table, self.loader
        counts_tokens = loader.limits_tokens or self.config.has_token_bins
        of_fields = table.nemo_quirks if counts_tokens else table.nemo_quirks - OF_TOKEN_LIMITS
        quirks = [*sorted(of_fields), *self.list_unreadable(readable_traits=("gzip",))]
        if loader.mixes_noise and filters_by_fields(table, self.pool, loader):
            quirks.append("rows that pass a filter only when noise is mixed in")
        if self._is_cropped.any() and table.supervised_seconds is not table.seconds:
            quirks.append("cropped cuts whose supervisions do not span them")
        counted_prompt = getattr(self.supply.options.tokenizer, "prompt_format", None)
        if counts_tokens:
            if loader.prompt_format != counted_prompt:
                quirks.append("the tokens of prompts")
            if (table.supervisions > 1).any():  # NeMo counts those of each by itself.
                quirks.append("the tokens of cuts with several supervisions")
        return quirks

    def find_doubt(self) -> str | None:
        config, seed = self.config, self.loader.shard_seed
        if self.is_tarred:
            return "tarred shards are shuffled and shared out inside the loader's workers"
        if self._samples_in_workers:
            return "each of the loader's workers runs a sampler of its own"
        if not isinstance(seed, int) and (config.shuffle or self.datasets.is_blend):
            return f"shard_seed is {seed}; an integer makes it repeatable"
        if isinstance(self.sampler, BucketingSchedule) and self.loader.concurrent_bucketing:
            return "a thread fills the buckets; concurrent_bucketing: false makes it repeatable"
        if isinstance(self.sampler, BucketingSchedule) and self.sampler.cannot_estimate_bins:
            return f"NeMo fails to estimate {counted(config.num_buckets, 'bucket')} from these rows"
        if config.has_token_bins and not self.loader.has_tokenizer:
            return "NeMo fails on 2-D bins for a character model, which gives it no tokenizer"
        if self._shuffles_shards:
            return "NeMo reads the files of a pattern in a random order"
        if self._misstated_row:
            return f"{self._misstated_row}; exact durations, or --engine nemo, make it known"
        return None

    def describe(self) -> list[str]:
        pool, loader = self.pool, self.loader
        forms = []
        if pool.texts:
            forms.append(counted(len(pool.texts), "alternative text"))
        if loader.truncate_duration:
            forms.append(f"truncated at {loader.truncate_duration:g} s")
        if loader.cut_into_windows_duration:
            forms.append(f"windows of {loader.cut_into_windows_duration:g} s")
        if loader.pad_min_duration:
            forms.append(f"padded to {loader.pad_min_duration:g} s")
        return [*super().describe(), *forms]

    def list_warnings(self) -> Iterator[Notice]:
        yield from self._warn_of_seeds()
        yield from self._warn_of_cropped_text()
        yield from self._warn_of_unopened_streams()
        yield from super().list_warnings()

    def advise_on_missed_rows(self) -> str | None:
        if self._has_own_seeds and self.config.world_size > 1:
            return "Set shard_seed to an integer."
        return super().advise_on_missed_rows()

    @functools.cached_property
    def _stream(self) -> EndlessStream:
        assert self.steps is not None
        return EndlessStream(functools.partial(self.draw_pieces, 0), self.steps)

    @functools.cached_property
    def _misstated_row(self) -> str | None:
        return find_misstated_row(self.supply.table, self.datasets.slices)

    @functools.cached_property
    def _is_cropped(self) -> Mask:
        """For each kept row, whether it is only a part of what its text belongs to."""
        if self.pool.starts is None:
            return np.zeros(0, bool)
        rows = np.flatnonzero(self.kept).astype(np.int32)
        whole = self.supply.table.seconds[self.pool.table_rows_of(rows)]
        is_cropped: Mask = self.pool.seconds[rows] < whole / self.pool.speeds_of(rows) - 1e-3
        return is_cropped

    def _warn_of_seeds(self) -> Iterator[Notice]:
        ranks = self.config.world_size
        if self._samples_in_workers:
            if not self._has_own_seeds and ranks * self._workers > 1:
                data = "tarred data" if self.is_tarred else "an iterable dataset"
                yield Notice(
                    "identical_ranks",
                    f"With shard_seed: {self.loader.shard_seed} on {data}, every rank and "
                    "worker gets the same batches (100% overlap). Set shard_seed: randomized, "
                    "with num_workers of at least 1.",
                )
        elif self._has_own_seeds and ranks > 1 and self.config.shuffle and not self.is_endless:
            yield Notice(
                "ranks_disagree",
                f"With shard_seed: trng (NeMo's default) each of the {ranks} ranks shuffles "
                "differently, so an epoch misses 20 to 35% of the rows and repeats others. "
                "Set shard_seed to an integer.",
            )

    def _warn_of_cropped_text(self) -> Iterator[Notice]:
        cropped = int(np.count_nonzero(self._is_cropped))
        if not cropped or not self.supply.table.tokens.any():
            return
        if self.loader.keep_excessive_supervisions:
            effect = "keep the transcript of the whole row"
        else:
            effect = "lose their supervision, and NeMo's ASR datasets fail on a cut without one"
        yield Notice(
            "cropped_transcripts",
            f"NeMo crops {counted(cropped, 'example')} (truncate_duration or "
            f"cut_into_windows_duration), which {effect}. max_duration leaves long rows out.",
        )

    def _warn_of_unopened_streams(self) -> Iterator[Notice]:
        data = self.datasets.data
        if not isinstance(data, Mix) or not data.max_open_streams or data.is_path_list:
            return
        if self.is_tarred or any(isinstance(part, Mix) for part in data.parts):
            yield Notice(
                "streams_never_close",
                "Tarred entries and groups of an input_cfg never end, so under max_open_streams "
                f"each sampler reads only the {min(data.max_open_streams, len(data.parts))} that "
                "it happens to open first, which may repeat. Remove max_open_streams.",
            )

    def _draw_in_workers(self, number: int, rank: int) -> Iterator[Epoch]:
        """Each worker samples all rows as if it were alone, and they take turns."""
        samplers = self.config.world_size * self._workers
        workers = []
        for worker in range(self._workers):
            seed = (
                self._make_seed(number, rank, worker) if self._has_own_seeds else self.config.seed
            )
            config = replace(self.config, seed=seed, world_size=1)
            workers.append(
                self.sampler.run_sampler(
                    config, number, samplers=samplers, shuffle_shards=self._shuffles_shards
                )
            )
        return interleave_pieces(workers, self._count_steps_at_once(samplers))

    def _draw_with_own_seeds(self, number: int) -> Iterator[Epoch]:
        """Each rank samples for all ranks with its own seed, and keeps one batch of each step.

        Doing just that takes ranks × rows of time. So many ranks share a few samplers, and each
        keeps a batch that it picks at random. As with a sampler of its own, every row then
        reaches it with the same chance, whatever the other ranks get.
        """
        ranks = self.config.world_size
        has_own_sampler = ranks <= _MOST_OWN_SAMPLERS
        samplers = ranks if has_own_sampler else _SHARED_SAMPLERS
        queues = []
        for first_rank in range(samplers):
            config = replace(self.config, seed=self._make_seed(number, first_rank, 0))
            pieces = self.sampler.run_sampler(
                config, number, samplers=samplers, shuffle_shards=self._shuffles_shards
            )
            queues.append(BatchQueue(pieces))
        picker = np.random.default_rng([abs(self.config.seed), number])
        steps_at_once = self._count_steps_at_once(samplers * ranks)
        while True:
            parts = []
            for first_rank, queue in enumerate(queues):
                batches = queue.take(steps_at_once * ranks)
                served = np.arange(first_rank, ranks, samplers)
                step_starts = np.arange(0, len(batches), ranks)[:, None]
                shape = len(step_starts), len(served)
                picks = served if has_own_sampler else picker.integers(ranks, size=shape)
                kept = batches.select((step_starts + picks).ravel())
                parts.append(replace(kept, ranks=np.tile(served, len(step_starts))))
            piece = merge_by_step(parts)
            if not len(piece):
                return
            yield piece

    def _count_steps_at_once(self, batches_per_step: int) -> int:
        steps = max(1, int(PIECE_ROWS / (batches_per_step * self.sampler.rows_per_batch)))
        return min(steps, self.steps or steps)

    def _make_seed(self, *place: int) -> int:
        return int(np.random.SeedSequence([abs(self.config.seed), *place]).generate_state(1)[0])
