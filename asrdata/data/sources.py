"""Telling sources apart by content, and listing their files."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Union

from asrdata.config.datasets import Data, Dataset, Mix, list_datasets, list_paths, read_input_cfg
from asrdata.config.reading import ReadOptions
from asrdata.data.cache import Cache
from asrdata.data.formats import load_default_format, load_formats
from asrdata.data.formats.interface import Format
from asrdata.data.formats.json_lines import starts_like_json
from asrdata.data.formats.lhotse_manifests.pairing import FileOfRows, pair_manifests
from asrdata.data.formats.nemo_tarred import (
    Shards,
    find_shards,
    find_tarred_folder,
    parse_manifest_number,
)
from asrdata.data.patterns import check_patterns, list_existing_paths, list_urls
from asrdata.data.utterance import Source
from asrdata.errors import UsageError
from asrdata.runtime import storage
from asrdata.runtime.remote.access import Access
from asrdata.runtime.remote.files import forget_files
from asrdata.runtime.remote.permission import permit, start_afresh
from asrdata.runtime.remote.requests import NotOpened, check_openable
from asrdata.runtime.storage import PathLike
from asrdata.runtime.textfiles import read_head

if TYPE_CHECKING:
    from lhotse import CutSet

Paths = PathLike | Sequence[PathLike]
Sources = Union[PathLike, "CutSet", Sequence[Union[PathLike, "CutSet"]]]

_URL_IN_TEXT = re.compile(r"""(?:^|(?<=[=,\[ '"]))[a-zA-Z][a-zA-Z0-9+.-]+://[^\s,'"\]]+""")
_INPUT_CFG = re.compile(r"^(input_cfg\s*:|[ \t]*-[ \t]+(&\w|\w+\s*:|\{\s*type))", re.MULTILINE)
_TRAINING_CONFIG = re.compile(r"^\s*(train_ds|preprocessor)\s*:", re.MULTILINE)


@dataclass(frozen=True)
class Corpus:
    """All sources of a command. `files` has a tuple for each of `list_datasets(data)`."""

    data: Data
    files: tuple[tuple[Source, ...], ...]
    options: ReadOptions
    cache: Cache | None = None  # where its table may be kept
    group_by: str | None = None  # a tag or field, whose values the table is to keep
    # What the table's scan gathers for a description. "words" is "characters" and the vocabulary.
    describes: Literal["nothing", "characters", "words"] = "nothing"
    describes_any_duration: bool = False  # The limits on duration do not narrow the description.

    def __iter__(self) -> Iterator[Source]:
        return (source for dataset in self.files for source in dataset)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(source.path for source in self)

    @property
    def described_options(self) -> ReadOptions:
        """The options whose filters choose the rows that are described."""
        if self.describes_any_duration:
            return replace(self.options, min_duration=None, max_duration=None)
        return self.options

    @property
    def is_tarred(self) -> bool:
        if any(dataset.is_parquet_entry for dataset in list_datasets(self.data)):
            return True
        return any(source.shards or source.format.keeps_audio_in_shards for source in self)

    @property
    def shards(self) -> list[Shards]:
        return list(dict.fromkeys(source.shards for source in self if source.shards))

    @property
    def copy_suffix(self) -> str | None:
        """The suffix of the one file that could take all rows as they are, if there is one."""
        sources = list(self)
        can_copy = bool(sources) and sources[0].format.can_copy_rows(sources)
        return sources[0].format.copy_suffix if can_copy else None

    def input_paths(self) -> Iterator[str]:
        """Yield the files that hold, list or index the rows."""
        for dataset in list_datasets(self.data):
            yield from dataset.listed_in
        for source in self:
            yield from source.format.list_files(source)
        for shards in self.shards:
            yield from (*shards.paths, *shards.indexes)

    def stored_features(self) -> "Corpus | None":
        """Return the corpus of the sources' stored features, if every source has such a list."""
        paths = {}
        for source in self:
            path = source.format.find_feature_source(source)
            if path is None:
                return None
            paths[source] = path
        files = tuple(
            tuple(replace(source, path=paths[source]) for source in dataset)
            for dataset in self.files
        )
        return replace(self, files=files)


def holds_objects(sources: Any) -> bool:
    """Tell whether sources are, or include, live objects such as CutSets. Lhotse is not needed."""
    parts = sources if isinstance(sources, list | tuple) else [sources]
    signs = "is_lazy", "supervisions", "sampler", "state_dict"
    has_sign = any(hasattr(part, sign) for part in parts for sign in signs)
    return has_sign or any(map(is_hf_dataset, parts))


def is_hf_dataset(source: Any) -> bool:
    """Tell whether a source is any kind of dataset of Hugging Face's `datasets`."""
    modules = "datasets.arrow_dataset", "datasets.iterable_dataset", "datasets.dataset_dict"
    return any(kind.__module__ in modules for kind in type(source).__mro__)


def data_from_arguments(sources: Paths) -> Data:
    """Describe sources that are read one after the other. An `input_cfg` brings its weights."""
    given = [sources] if isinstance(sources, str | os.PathLike) else sources
    permit_urls(given)
    paths = [path for source in given for path in list_existing_paths(os.fspath(source))]
    lists = [path for path in paths if _is_input_cfg(path)]
    if not lists:
        return Dataset(patterns=tuple(paths))
    parts = [
        read_input_cfg(path, "") if path in lists else Dataset(patterns=(path,)) for path in paths
    ]
    return parts[0] if len(parts) == 1 else Mix(tuple(parts), (None,) * len(parts))


def permit_urls(values: object) -> None:
    """Let the URLs in a pattern or an override be opened, or those in nested lists and mappings."""
    if isinstance(values, str):
        for url in _URL_IN_TEXT.findall(values):
            permit(url)
    elif isinstance(values, Mapping):
        permit_urls(list(values.values()))
    elif isinstance(values, list | tuple):
        for value in values:
            permit_urls(value)


@contextlib.contextmanager
def find_sources_afresh(options: Mapping[str, Any]) -> Iterator[None]:
    """Let a call see remote files as they are now, with only the permissions of its `options`."""
    forget_files()
    with start_afresh(allow_remote=options.get("allow_remote") is True):
        permit_urls(options)
        yield


def require_permission(patterns: str | list[str]) -> None:
    """Refuse paths or patterns from inside a file, if they have a URL that may not be opened."""
    for url in list_urls(",".join(list_paths(patterns))):
        try:
            check_openable(url)
        except NotOpened as error:
            raise UsageError(f"Cannot open {url}: {error.strerror}.") from None


def open_corpus(data: Data, options: ReadOptions, cache: Cache | None = None) -> Corpus:
    """Find the files of the data, and recognize their formats. No row is read yet."""
    check_patterns(
        (pattern, dataset.base)
        for dataset in list_datasets(data)
        for pattern in (
            *dataset.patterns,
            *([options.tarred] if options.tarred else dataset.tarred),
            *([options.tar_index] if options.tar_index else dataset.tar_index),
        )
    )
    files = tuple(_list_sources(part, options, cache) for part in list_datasets(data))
    return Corpus(data, files, options, cache)


def _list_sources(
    dataset: Dataset, options: ReadOptions, cache: Cache | None
) -> tuple[Source, ...]:
    options = replace(
        options,
        text_field=dataset.text_field or options.text_field,
        lang_field=dataset.lang_field or options.lang_field,
        columns={**dataset.columns, **options.columns},
    )
    if options.allow_remote:
        permit_urls([dataset.patterns, dataset.tarred, dataset.tar_index])
    permit_urls([options.tarred, options.tar_index, options.file_root, options.remap])
    named = [path for name in dataset.patterns for path in list_existing_paths(name, dataset.base)]
    # The manifests of one tarred set share one index of its members.
    find_shards_in = functools.cache(functools.partial(find_shards, dataset, options))
    files = []
    for path in (file for name in named for file in _find_files_of_rows(name)):
        format = _recognize_format(path)
        if format is None:
            raise UsageError(f"{path} is an input_cfg list: name it under input_cfg.")
        files.append(FileOfRows(path, format))
    list_stores = functools.cache(_list_stores_of_shards)
    remapped = list(map(storage.make_absolute, options.remap.values()))
    sources = []
    for path, format, companions in pair_manifests(files):
        folder = storage.make_absolute(options.file_root or os.path.dirname(path))
        shards = find_shards_in(find_tarred_folder(path))
        source = Source(
            path,
            options,
            format,
            folder=folder,
            shards=shards,
            shard=parse_manifest_number(path),
            companions=companions,
            tags=dataset.tags,
            cache=cache,
            access=Access([path, folder, *companions, *list_stores(shards), *remapped]),
        )
        sources.append(source)
    return tuple(sources)


def _list_stores_of_shards(shards: Shards | None) -> list[str]:
    """List a URL for each store that holds shards, and refuse one that may not be opened."""
    paths = (*shards.paths, *shards.indexes) if shards else ()
    urls = list({os.path.dirname(path): path for path in paths if storage.is_url(path)}.values())
    for url in urls:
        require_permission(url)
    return urls


def _find_files_of_rows(path: str) -> list[str]:
    """List the sources that a path stands for: those in a folder, or as a rule the file itself."""
    for format in load_formats():
        if files := format.find_sources(path):
            return files
    if storage.is_folder(path):
        raise UsageError(
            f"{path} is a folder, but not a Shar folder, a tarred set or a Kaldi data directory "
            "with a wav.scp or a feats.scp, and has no table of transcripts, Parquet or tars. "
            "Name a manifest, or make one with `asrdata prepare`."
        )
    return [path]


def _is_input_cfg(path: str) -> bool:
    return storage.is_file(path) and _recognize_format(path) is None


def _recognize_format(path: str) -> Format | None:
    """Tell a file's format from its name and content. An `input_cfg` list gives None."""
    if not storage.is_file(path):
        raise UsageError(f"{path} is not a regular file. Save the rows to a file first.")
    head = read_head(path).lstrip()
    if path.endswith((".yaml", ".yml")) and head.startswith("["):  # YAML may be written as JSON.
        return None
    matches = [format for format in load_formats() if format.recognize(path, head)]
    for format in matches:
        if not format.is_recognized_by_guess:
            return format
    if not starts_like_json(head):
        _refuse_other_files(path, head)
        if _INPUT_CFG.search(head):
            return None
    return matches[0] if matches else load_default_format()


def _refuse_other_files(path: str, head: str) -> None:
    """Say what to do with the files that users most often take for a source."""
    if path.endswith((".scp", ".ark")):
        raise UsageError(
            f"{path} is one of Kaldi's tables. Name a data directory, in which an scp is called "
            "wav.scp or feats.scp."
        )
    if "\0" in head:
        raise UsageError(f"{path} is not a manifest: it holds binary data.")
    if _TRAINING_CONFIG.search(head):
        raise UsageError(f"{path} is a training config. Give it as --config.")
