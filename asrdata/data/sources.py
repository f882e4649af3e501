"""Telling sources apart by content, and listing their files."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from asrdata.config.datasets import Data, Dataset, Mix, data_from_input_cfg, datasets_in
from asrdata.config.reading import ReadOptions
from asrdata.data.formats.file_list import LISTED_FILE
from asrdata.data.formats.kaldi_tables import MAIN_TABLES, tables_in
from asrdata.data.formats.nemo_tarred import Shards, shard_number
from asrdata.data.formats.shar import list_field_files
from asrdata.data.patterns import check_patterns, existing_paths, possible_paths
from asrdata.data.textfiles import first_text
from asrdata.data.utterance import Source
from asrdata.errors import UsageError
from asrdata.runtime.outputs import PathLike, locate_path

Sources = PathLike | Sequence[PathLike]

TARRED_MANIFEST = "tarred_audio_manifest.json"
_SHAR_CUTS = re.compile(r"cuts\.\d+\.jsonl(\.gz)?")
_SHARDED_MANIFEST = re.compile(r"manifest.*_\d+\.json")  # as NeMo tells them
_TABLE_HEADER = re.compile(r"[\w\" ]+([,;\t][\w\" ]+)+\r?\n")
_INPUT_CFG = re.compile(r"^(input_cfg\s*:|[ \t]*-[ \t]+(&\w|\w+\s*:|\{\s*type))", re.MULTILINE)
_TRAINING_CONFIG = re.compile(r"^\s*(train_ds|preprocessor)\s*:", re.MULTILINE)


@dataclass(frozen=True)
class Corpus:
    """All sources of a command. `files` has a tuple for each of `datasets_in(data)`."""

    data: Data
    files: tuple[tuple[Source, ...], ...]
    options: ReadOptions

    def __iter__(self) -> Iterator[Source]:
        return (source for dataset in self.files for source in dataset)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(source.path for source in self)

    @property
    def is_tarred(self) -> bool:
        return any(source.shards or source.format == "shar" for source in self)

    @property
    def shards(self) -> list[Shards]:
        return list(dict.fromkeys(source.shards for source in self if source.shards))

    def input_paths(self) -> Iterator[str]:
        """Yield the files that hold, list or index the rows."""
        for dataset in datasets_in(self.data):
            yield from dataset.listed_in
        for source in self:
            path = locate_source(source)
            yield path
            if source.format == "kaldi":
                yield from tables_in(os.path.dirname(path))
            elif source.format == "shar":
                yield from list_field_files(path, "*")
        for shards in self.shards:
            yield from (*shards.paths, *shards.indexes)

    def stored_features(self) -> "Corpus | None":
        """If all sources are data directories with a feats.scp: the corpus of those."""
        paths = {source: os.path.join(os.path.dirname(source.path), "feats.scp") for source in self}
        if not all(source.format == "kaldi" and os.path.isfile(paths[source]) for source in self):
            return None
        files = tuple(tuple(replace(s, path=paths[s]) for s in dataset) for dataset in self.files)
        return replace(self, files=files)


def locate_source(source: Source) -> str:
    """Return a path that opens the source even if the working directory has changed since."""
    return locate_path(source.path, source.working_folder)


def data_from_arguments(sources: Sources) -> Data:
    """Sources are read one after the other. An `input_cfg` file brings its own weights."""
    given = [sources] if isinstance(sources, str | os.PathLike) else sources
    paths = [path for source in given for path in existing_paths(os.fspath(source))]
    lists = [path for path in paths if os.path.isfile(path) and _format(path) == "input_cfg"]
    if not lists:
        return Dataset(patterns=tuple(paths))
    parts = [
        data_from_input_cfg(path, "") if path in lists else Dataset(patterns=(path,))
        for path in paths
    ]
    return parts[0] if len(parts) == 1 else Mix(tuple(parts), (None,) * len(parts))


def open_corpus(data: Data, options: ReadOptions) -> Corpus:
    check_patterns(
        (pattern, dataset.base)
        for dataset in datasets_in(data)
        for pattern in (
            *dataset.patterns,
            *([options.tarred] if options.tarred else dataset.tarred),
            *([options.tar_index] if options.tar_index else dataset.tar_index),
        )
    )
    return Corpus(data, tuple(_files(part, options) for part in datasets_in(data)), options)


def _files(dataset: Dataset, options: ReadOptions) -> tuple[Source, ...]:
    options = replace(
        options,
        text_field=dataset.text_field or options.text_field,
        lang_field=dataset.lang_field or options.lang_field,
    )
    named = [path for name in dataset.patterns for path in existing_paths(name, dataset.base)]
    shards_by_folder: dict[Path | None, Shards | None] = {}
    sources = []
    for path in (file for name in named for file in _files_in(name)):
        kind = _format(path)
        if kind == "input_cfg":
            raise UsageError(f"{path} is an input_cfg list: name it under input_cfg.")
        beside = _tarred_folder(Path(path).absolute())
        if beside not in shards_by_folder:
            shards_by_folder[beside] = _shards(dataset, options, beside)
        is_sharded = _SHARDED_MANIFEST.search(os.path.basename(path))
        source = Source(
            path,
            options,
            kind,
            folder=os.path.abspath(options.file_root or os.path.dirname(path)),
            shards=shards_by_folder[beside],
            shard=shard_number(path) if is_sharded else None,
            tags=dataset.tags,
        )
        sources.append(source)
    return tuple(sources)


def _files_in(path: str) -> list[str]:
    folder, name = os.path.split(path)
    if name in ("segments", "wav.scp") and not os.path.isdir(path):
        return _main_table(folder) if _format(path) == "kaldi" else [path]
    if not os.path.isdir(path):
        return [path]
    names = sorted(os.listdir(path))
    names = [n for n in names if _SHAR_CUTS.fullmatch(n)] or [
        n for n in names if n == TARRED_MANIFEST
    ]
    if not (files := [os.path.join(path, name) for name in names] or _main_table(path)):
        raise UsageError(
            f"{path} is a folder, but not a Shar folder, a tarred set or a Kaldi data directory "
            "with a wav.scp or a feats.scp. Name a manifest, or make one with `asrdata prepare`."
        )
    return files


def _main_table(folder: str) -> list[str]:
    if tables_in(folder, ("wav.scp",)):
        return tables_in(folder, MAIN_TABLES)[:1]
    if not (features := tables_in(folder, ("feats.scp",))) and tables_in(folder, ("segments",)):
        raise UsageError(f"{folder or '.'} has segments, but no wav.scp and no feats.scp. Add one.")
    return features


def _format(path: str) -> Literal["json", "file_list", "shar", "kaldi", "input_cfg"]:
    if not os.path.isfile(path):
        raise UsageError(f"{path} is not a regular file. Save the rows to a file first.")
    head = first_text(path).lstrip()
    if head.startswith(("{", "[")):
        return "shar" if _SHAR_CUTS.fullmatch(os.path.basename(path)) else "json"
    if os.path.basename(path) in MAIN_TABLES:
        return "kaldi"
    if path.endswith((".scp", ".ark")):
        raise UsageError(
            f"{path} is one of Kaldi's tables. Name a data directory, in which an scp is called "
            "wav.scp or feats.scp."
        )
    if "\0" in head:
        raise UsageError(f"{path} is not a manifest: it holds binary data.")
    if _TRAINING_CONFIG.search(head):
        raise UsageError(f"{path} is a training config. Give it as --config.")
    if _TABLE_HEADER.match(head) and "\n{" not in head:
        raise UsageError(f"{path} is a table. Use `asrdata prepare folder DIR --transcripts`.")
    if _INPUT_CFG.search(head):
        return "input_cfg"
    return "file_list" if LISTED_FILE.fullmatch(head.partition("\n")[0].strip()) else "json"


def _tarred_folder(manifest: Path) -> Path | None:
    if manifest.name.removesuffix(".gz") == TARRED_MANIFEST:
        return manifest.parent
    return manifest.parent.parent if manifest.parent.name == "sharded_manifests" else None


def _shards(dataset: Dataset, options: ReadOptions, beside: Path | None) -> Shards | None:
    def paths(option: str | None, from_config: tuple[str, ...]) -> list[str]:
        patterns = (option,) if option else from_config
        return [path for pattern in patterns for path in possible_paths(pattern, dataset.base)]

    if options.tarred:
        existing_paths(options.tarred)
    tars = paths(options.tarred, dataset.tarred)
    if not tars and beside is None:
        return None
    if not tars and beside is not None:
        found = (os.path.abspath(path) for path in beside.glob("*.tar"))
        tars = sorted(found, key=lambda path: (shard_number(path) or 0, path))
    indexes = paths(options.tar_index, dataset.tar_index)
    if indexes and len(indexes) != len(tars):
        raise UsageError(f"There are {len(indexes)} index files for {len(tars)} shards.")
    return Shards(tuple(tars), tuple(indexes))
