"""Telling the files that `features` wrote from a user's of the same name."""

import functools
import json
import re
from pathlib import Path

from asrdata.config.features import FeaturizerConfig
from asrdata.data.formats.json_lines import read_our_first_row
from asrdata.data.formats.kaldi_dir.ownership import FEATURE_TABLES, list_our_tables
from asrdata.extraction.feature_files import ARK, CUTS, LILCOM, MANIFEST
from asrdata.runtime import storage
from asrdata.runtime.checkpoint import PUBLISHING_MARK, workspace_folder
from asrdata.runtime.storage import read_start

RECORD = "features.json"

_LINE_INTO_OUR_ARCHIVE = re.compile(rb"(\S+ )/.*/feats\.ark:\d+\n")
# Matching the header is many times faster than np.load, and there may be millions of arrays.
_MATRIX_HEADER = re.compile(
    rb"\x93NUMPY.{4}\{'descr': '<f\d', 'fortran_order': \w+, 'shape': \(\d+, (?P<bins>\d+)\)",
    re.DOTALL,
)
_MAX_LINE_BYTES = 8192


class EarlierOutputs:
    """The files of earlier runs in a folder, which may have had other formats and other rows."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # The record is missing while a run renames its files, and that run may have been killed.
        self._was_publishing = storage.exists(
            workspace_folder(folder, "features") / PUBLISHING_MARK
        )

    def includes(self, path: Path) -> bool:
        """Say whether an earlier run wrote this file, so that it may be replaced."""
        if path.name in FEATURE_TABLES and path.name in self._converted_tables:
            return True
        if path.name == RECORD:
            return self._recorded_bins is not None
        if self._recorded_bins is None and not self._was_publishing:
            return False
        if path.suffix == ".npy":
            return self._includes_array(path)
        if path.name == MANIFEST:
            return read_our_first_row(path).keys() >= {"feature_file", "num_frames"}
        if path.name == CUTS:
            return "features" in read_our_first_row(path)
        if path.name == LILCOM:
            return self._was_publishing or "features" in read_our_first_row(path.with_name(CUTS))
        return self._was_publishing or self._includes_kaldi_file(path)

    def _includes_array(self, path: Path) -> bool:
        header = _MATRIX_HEADER.match(read_start(path))
        if not header:
            return False
        if self._was_publishing or int(header["bins"]) == self._recorded_bins:
            return True
        # A run before the last may have had another featurizer.
        return (
            storage.take_fingerprint(path).modified_ns
            < storage.take_fingerprint(path.with_name(RECORD)).modified_ns
        )

    def _includes_kaldi_file(self, path: Path) -> bool:
        line = _LINE_INTO_OUR_ARCHIVE.match(read_start(self._folder / "feats.scp", _MAX_LINE_BYTES))
        if not line:
            return False
        if path.name in (ARK, "utt2num_frames"):
            return read_start(path, _MAX_LINE_BYTES).startswith(line[1])
        return path.name in FEATURE_TABLES

    @functools.cached_property
    def _recorded_bins(self) -> int | None:
        """The number of bins in the last run, or None if the folder has no record of ours."""
        path = self._folder / RECORD
        if not read_start(path).startswith(b'{\n "format_version": '):
            return None
        return FeaturizerConfig.from_dict(json.loads(storage.read_bytes(path))["featurizer"]).bins

    @functools.cached_property
    def _converted_tables(self) -> set[str]:
        """The names of the tables that `convert --to kaldi` wrote."""
        return list_our_tables(self._folder)
