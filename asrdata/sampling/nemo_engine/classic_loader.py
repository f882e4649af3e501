"""Recording NeMo's classic loader. Audio is decoded only where it decides a row's length."""

import contextlib
import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from asrdata.config.nemo.loader_settings import NemoLoader
from asrdata.runtime import storage
from asrdata.sampling.nemo_engine.tracing import Example, RowFinder
from asrdata.sampling.supply import Supply


class ClassicRecorder:
    """A row's number travels through the loader as its only token."""

    def __init__(self, supply: Supply, loader: NemoLoader, section: dict[str, Any]) -> None:
        self._supply = supply
        self._loader = loader
        self._section = {**section, "labels": ["a"], "return_sample_id": False}
        self._finder = RowFinder(supply.table)
        self._removed = frozenset(supply.removed)
        self._readings: Counter[str] = Counter()
        self._decodes = any(map(section.get, ("trim_silence", "augmentor", "is_code_switched")))

    @contextlib.contextmanager
    def trace(self) -> Iterator[None]:
        """Mark each line as it is read, and keep NeMo away from audio that does not matter."""
        from nemo.collections.asr.parts.preprocessing.features import WaveformFeaturizer
        from nemo.collections.common.parts.preprocessing import manifest

        read_items = manifest.item_iter

        def read_marked_items(files: Any, parse_func: Any = None) -> Iterator[dict[str, Any]]:
            for file in [files] if isinstance(files, str) else files:
                yield from self._mark_items(file, read_items(file, parse_func))

        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.object(manifest, "item_iter", read_marked_items))
            if not self._decodes:
                stack.enter_context(mock.patch.object(WaveformFeaturizer, "process", _skip_audio))
            yield

    def open_rank(self, rank: int, world_size: int) -> Callable[[int], Iterator[list[Example]]]:
        """Make a rank's loader. Returns a function that starts its epochs, which come in order."""
        from nemo.collections.asr.models import EncDecCTCModel
        from omegaconf import OmegaConf

        # This is all that the method asks of its model.
        model = SimpleNamespace(
            cfg={}, _cfg={}, local_rank=0, global_rank=rank, world_size=world_size
        )
        self._readings.clear()
        loader = EncDecCTCModel._setup_dataloader_from_config(
            model, OmegaConf.create(self._section)
        )
        steps = None
        rows = len(loader.dataset)
        if isinstance(loader.dataset, IterableDataset):
            # The model sets limit_train_batches to this.
            steps = math.ceil(rows / world_size / self._section["batch_size"])
        else:
            loader = self._prepare_as_lightning(loader, rank, world_size)

        def start_epoch(number: int) -> Iterator[list[Example]]:
            if hasattr(loader.sampler, "set_epoch"):
                loader.sampler.set_epoch(number)
            return map(self._make_examples, itertools.islice(loader, steps))

        return start_epoch

    def _prepare_as_lightning(self, loader: Any, rank: int, world_size: int) -> Any:
        """Put in the sampler that Lightning would, and leave out workers that have no work."""
        workers = loader.num_workers if self._decodes else 0
        is_distributed = world_size > 1 or self._loader.has_ddp_strategy
        has_own_sampler = isinstance(loader.sampler, DistributedSampler)
        if has_own_sampler or not (is_distributed and self._loader.use_distributed_sampler):
            loader.num_workers = workers
            return loader
        return DataLoader(
            loader.dataset,
            loader.batch_size,
            sampler=DistributedSampler(loader.dataset, world_size, rank, shuffle=True),
            collate_fn=loader.collate_fn,
            drop_last=loader.drop_last,
            num_workers=workers,
        )

    def _mark_items(self, file: str, items: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        path = storage.follow_links(os.path.expanduser(file))
        reading = self._readings[path]
        self._readings[path] += 1
        with storage.open_file(path) as text:
            lines = (number for number, line in enumerate(text, 1) if line.strip())
            for item, line in zip(items, lines, strict=True):
                row = self._finder.find_row(path, line, reading=reading)
                if row not in self._removed:
                    yield {**item, "token_labels": [row]}

    def _make_examples(self, batch: Any) -> list[Example]:
        pool = self._supply.pool
        _, sample_counts, labels, label_counts = batch
        examples = []
        for index, count in enumerate(label_counts.tolist()):
            rows = labels[index, :count].tolist()  # There are several in a code-switched example.
            seconds = float(pool.seconds[rows[0]])
            if self._decodes:
                seconds = int(sample_counts[index]) / self._section["sample_rate"]
            examples.append(Example(rows[0], seconds, int(pool.tokens[rows].sum())))
        return examples


def _skip_audio(*_arguments: Any, **_settings: Any) -> torch.Tensor:
    return torch.zeros(1)
