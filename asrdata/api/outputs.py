"""The outputs of a command, with all that it reads protected from them."""

import contextlib
import functools
import os
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from asrdata.api.inputs import Inputs
from asrdata.config.reading import ReadOptions
from asrdata.config.tokenizers import list_tokenizer_files
from asrdata.data.patterns import list_possible_paths
from asrdata.data.row_files import list_row_files
from asrdata.data.sources import Corpus, data_from_arguments, open_corpus
from asrdata.errors import AsrDataError
from asrdata.runtime.outputs import Outputs, atomic_outputs
from asrdata.runtime.storage import PathLike, is_url

_PATH_KEY = re.compile(r"path|file|manifest|input_cfg|^init_from|^dir$")
_SOURCE_KEY = re.compile(r"manifest|input_cfg|^(cuts|shar|noise|rir)_path")
_MANIFEST_KEYS = ("manifest_filepath", "cuts_path", "shar_path")
_TOKENIZER_FILES = ("tokenizer.model", "tokenizer.vocab", "tokenizer.json", "vocab.txt")
_MAX_CONFIG_KEYS = 50_000  # A section may refer to one that holds it, and so never end.


def open_outputs(
    inputs: Inputs, *others: PathLike | None, held_out: Corpus | None = None
) -> AbstractContextManager[Outputs]:
    """Open a command's outputs, none of which may replace an input or one of `others`."""

    @functools.cache
    def list_corpora() -> list[Corpus]:
        return [inputs.corpus, *filter(None, [held_out]), *_open_config_sources(inputs)]

    def list_inputs() -> Iterator[PathLike]:
        yield from filter(None, (*inputs.config.files, *others))
        yield from list_tokenizer_files(inputs.corpus.options.tokenizer)
        for key, path in _list_config_paths(inputs):
            yield path
            if key == "dir":
                yield from (os.path.join(path, name) for name in _TOKENIZER_FILES)
        for corpus in list_corpora():
            yield from corpus.input_paths()

    def list_files_of_rows() -> Iterator[str]:
        for corpus in list_corpora():
            yield from list_row_files(corpus)

    return atomic_outputs(list_inputs(), list_files_of_rows())


def _open_config_sources(inputs: Inputs) -> Iterator[Corpus]:
    """Open the other data that the config names, such as noise and validation sets."""
    already_open = set(map(os.path.abspath, inputs.corpus.names))
    options = ReadOptions(remap=inputs.corpus.options.remap)
    for key, path in _list_config_paths(inputs):
        if _SOURCE_KEY.search(key) and path not in already_open and not is_url(path):
            with contextlib.suppress(AsrDataError):  # The command does not need it to be sound.
                yield open_corpus(data_from_arguments(path), options)


def _list_config_paths(inputs: Inputs) -> Iterator[tuple[str, str]]:
    """Yield every path in the config, with its key."""
    base = os.path.dirname(inputs.config.path or "")
    for keys, text in _list_strings(inputs.config.root):
        # Making the manifest that a config will train on, from another source, is ordinary use.
        is_data_manifest = len(keys) > 1 and keys[-2].endswith("_ds") and keys[-1] in _MANIFEST_KEYS
        if _PATH_KEY.search(keys[-1]) and not (is_data_manifest and inputs.replaces_config_data):
            with contextlib.suppress(AsrDataError):
                yield from ((keys[-1], path) for path in list_possible_paths(text, base))


def _list_strings(config: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the strings in a config, outermost first, each with the last two keys above it."""
    waiting: deque[tuple[tuple[str, ...], Any]] = deque([((), config)])
    keys_seen = 0
    while waiting:
        keys, node = waiting.popleft()
        if isinstance(node, str):
            yield keys, node
        elif isinstance(node, list):
            waiting.extend((keys, item) for item in node)
        elif isinstance(node, Mapping) and keys_seen < _MAX_CONFIG_KEYS:
            keys_seen += len(node)
            for key in node:
                with contextlib.suppress(AsrDataError):  # Only NeMo can resolve some values.
                    waiting.append(((*keys[-1:], str(key)), node[key]))
