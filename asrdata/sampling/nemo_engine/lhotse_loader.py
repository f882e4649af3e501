"""Recording NeMo's Lhotse loader. No audio is decoded, and no tar of a NeMo set is opened."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
from lhotse.cut import Cut, MixedCut
from lhotse.cut.data import DataCut
from lhotse.lazy import LazyJsonlIterator
from lhotse.utils import fastcopy

from asrdata.config.nemo.loader_settings import NemoLoader
from asrdata.data.cut_fields import list_plain_cuts
from asrdata.data.row_fields import RATE_KEYS
from asrdata.data.tokenizers import load_tokenizer
from asrdata.data.transcripts import Transcript
from asrdata.data.utterance import ASSUMED_SAMPLE_RATE, Row
from asrdata.errors import AsrDataError
from asrdata.runtime import storage
from asrdata.sampling.nemo_engine.sections import DATASET_TAG
from asrdata.sampling.nemo_engine.tracing import Example, RowFinder
from asrdata.sampling.supply import Supply

_LINE_FIELD = "asrdata_line"
_ROW_FIELD = "asrdata_row"
_WINDOW_SUFFIX = re.compile(r"-(\d+)(?:_dup\d+)*$")


class LhotseRecorder:
    """It is also the loader's dataset, which turns a batch of cuts into examples."""

    def __init__(self, supply: Supply, loader: NemoLoader, section: dict[str, Any]) -> None:
        self._supply = supply
        self._section = section
        self._finder = RowFinder(supply.table)
        self._tarred = {storage.follow_links(s.path) for s in supply.table.corpus if s.shards}
        self._removed = frozenset(supply.removed)
        self._tokenizer = load_tokenizer(supply.options.tokenizer).without_prompt()
        self._sample_rate = supply.options.sample_rate or ASSUMED_SAMPLE_RATE
        self._has_tokenizer = all(own.has_tokenizer for own in loader.sampler_loaders)
        self._has_prompts = any(own.prompt_format for own in loader.sampler_loaders)
        for own in [section[sub.name] for sub in loader.sub_configs] or [section]:
            own["prompt_format"] = None  # The table has counted the prompts.

    @contextlib.contextmanager
    def trace(self) -> Iterator[None]:
        """Mark each line as it is read, and keep NeMo away from the audio."""
        from nemo.collections.common.data.lhotse import dataloader

        read_lines = LazyJsonlIterator.__iter__
        flatten = dataloader._flatten_alt_text
        with (
            mock.patch.object(
                LazyJsonlIterator, "__iter__", lambda file: self._mark_lines(file, read_lines)
            ),
            mock.patch.object(
                dataloader, "_flatten_alt_text", lambda cut: self._mark_cuts(cut, flatten)
            ),
            mock.patch.object(DataCut, "move_to_memory", _copy_cut),
            # This is NeMo's own way of going through a tarred set by its manifest alone.
            mock.patch.dict(os.environ, USE_AIS_GET_BATCH="true"),
        ):
            yield

    def open_rank(self, rank: int, world_size: int) -> Callable[[int], Iterator[list[Example]]]:
        """Make a rank's loader. Returns a function that starts its epochs, which come in order."""
        from nemo.collections.common.data.lhotse import get_lhotse_dataloader_from_config

        tokenizer = _tokenize_placeholder if self._has_tokenizer else None
        loader = get_lhotse_dataloader_from_config(self._section, rank, world_size, self, tokenizer)
        has_own_sampler = hasattr(loader.sampler, "set_epoch")
        if has_own_sampler:  # Then the workers only load audio.
            loader.num_workers = 0

        def start_epoch(number: int) -> Iterator[list[Example]]:
            if has_own_sampler:
                loader.sampler.set_epoch(number)
            yield from loader

        return start_epoch

    def __getitem__(self, cuts: Any) -> list[Example]:
        return list(map(self._make_example, cuts))

    def _mark_lines(self, file: Any, read_lines: Callable[[Any], Iterator[Any]]) -> Iterator[Any]:
        path = storage.follow_links(file.path)
        for line, row in enumerate(read_lines(file), 1):
            mark = {_LINE_FIELD: f"{line}:{path}"}
            if "audio_filepath" in row:
                row |= mark
                if path in self._tarred or self._lacks_header(row, str(file.path)):
                    # Given a rate and no offset, NeMo takes the duration that the row states.
                    row["sampling_rate"] = self._sample_rate
                    row.pop("offset", None)
            elif "type" in row and (cut := next(list_plain_cuts(row), None)):
                cut["custom"] = {**(cut.get("custom") or {}), **mark}
            yield row

    def _lacks_header(self, row: Row, manifest: str) -> bool:
        """Tell whether NeMo would read the header of audio that is not here."""
        from nemo.collections.common.parts.preprocessing.manifest import get_full_path

        if any(row.get(key) for key in RATE_KEYS):
            return False
        audio = get_full_path(str(row["audio_filepath"]), manifest, force_cache=False)
        return not storage.is_file(audio)

    def _mark_cuts(self, cut: Any, flatten: Callable[[Any], list[Any]]) -> list[Any]:
        """Give a cut, and its copies for other texts, their rows and our counts of tokens."""
        if not isinstance(cut, Cut) or not hasattr(cut, _LINE_FIELD):
            raise AsrDataError(
                f"NeMo makes a {type(cut).__name__} that cannot be traced to a line. --engine nemo "
                "takes manifests and cuts in JSON lines, which are sampled as cuts."
            )
        line, _, path = getattr(cut, _LINE_FIELD).partition(":")
        row = self._finder.find_row(path, int(line), first_dataset=getattr(cut, DATASET_TAG, 0))
        if row in self._removed:
            return []
        forms = flatten(cut)
        rows = [row]
        if len(forms) > 1 and (texts := self._supply.pool.texts):
            first, count = texts.find_copies(np.array([row]))
            rows += range(int(first[0]), int(first[0] + count[0]))
        for form, own_row in zip(forms, rows, strict=True):
            setattr(form, _ROW_FIELD, own_row)
            self._put_in_placeholders(form, int(self._supply.pool.tokens[own_row]))
        return forms

    def _put_in_placeholders(self, cut: Any, tokens: int) -> None:
        """Replace each text with one that has a character for each of its tokens."""
        if self._has_prompts:
            cut.input_ids = np.zeros(tokens, np.int8)
        tracks = [track.cut for track in cut.tracks] if isinstance(cut, MixedCut) else [cut]
        supervisions = [one for track in tracks for one in track.supervisions]
        counts = [tokens]
        if len(supervisions) != 1:
            texts = [Transcript(s.text or "", s.language, {}) for s in supervisions]
            counts = list(map(len, self._tokenizer.split_transcripts(texts)))
        for supervision, count in zip(supervisions, counts, strict=True):
            supervision.text = "x" * count
            supervision.is_counted = True  # unlike those of the noise that may be mixed in

    def _make_example(self, cut: Any) -> Example:
        pool = self._supply.pool
        row = getattr(cut, _ROW_FIELD)
        own = cut.first_non_padding_cut if isinstance(cut, MixedCut) else cut
        for number, speed in enumerate(pool.speeds[1:], 1):
            if own.recording_id.endswith(f"_sp{speed}"):
                row += number * pool.rows_per_speed
        if pool.windows and (suffix := _WINDOW_SUFFIX.search(cut.id)):
            first, count = pool.windows.find_copies(np.array([row]))
            if window := min(int(suffix[1]), int(count[0])):
                row = int(first[0]) + window - 1
        if self._has_prompts:
            return Example(row, cut.duration, len(cut.input_ids))
        tokens = sum(len(s.text) for s in cut.supervisions if s.has_custom("is_counted"))
        return Example(row, cut.duration, tokens)


def _tokenize_placeholder(text: str) -> list[int]:
    return [0] * len(text)


def _copy_cut(cut: Any, **_how: Any) -> Any:
    return fastcopy(cut, custom=dict(cut.custom))
