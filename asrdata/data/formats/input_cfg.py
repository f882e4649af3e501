"""Sources as the entries of an `input_cfg`, which is how NeMo's Lhotse loader takes a blend."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from asrdata.config.nemo.input_cfg_size import check_input_cfg, open_input_cfg
from asrdata.config.nemo.references import to_plain_values
from asrdata.data.formats.cuts import CutManifest
from asrdata.data.formats.parquet import ParquetShard
from asrdata.data.formats.shar import Shar
from asrdata.data.patterns import list_possible_paths
from asrdata.data.utterance import Source
from asrdata.errors import UsageError

Entry = dict[str, Any]

_PATH_KEYS = ("manifest_filepath", "tarred_audio_filepaths", "cuts_path", "shar_path")


def make_entry(path: str, sources: Sequence[Source]) -> Entry:
    """Make the entry for a path or a pattern, which stands for these sources."""
    first = sources[0]
    if isinstance(first.format, Shar):
        return {"type": "lhotse_shar", "shar_path": os.path.dirname(first.path) or "."}
    if isinstance(first.format, CutManifest):
        return {"type": "lhotse", "cuts_path": path}
    if isinstance(first.format, ParquetShard):
        from asrdata.data.formats.parquet import nemo_entries  # It needs pyarrow.

        return nemo_entries.make_entry(sources)
    if not first.format.is_json_manifest:
        raise UsageError(f"NeMo cannot blend {path}. Make a manifest of it with `asrdata convert`.")
    manifest = first.path if len(sources) == 1 else path
    if first.shards is None:
        return {"type": "nemo", "manifest_filepath": manifest}
    shards = _join_into_pattern(first.shards.paths)
    return {"type": "nemo_tarred", "manifest_filepath": manifest, "tarred_audio_filepaths": shards}


def copy_entries(input_cfg: Any, base: str) -> list[Entry]:
    """Copy an `input_cfg` into plain values, with the entries of its files in their place.

    Paths that are found only from the folder of such a file are made to lead there.
    """
    if isinstance(input_cfg, str):
        input_cfg, path = open_input_cfg(input_cfg, base)
        base = os.path.dirname(path)
    check_input_cfg(input_cfg, base)
    entries: list[Entry] = to_plain_values(input_cfg)
    for entry in entries:
        for key in entry.keys() & _PATH_KEYS:
            entry[key] = _locate_paths(entry[key], base)
        if is_group(entry):
            entry["input_cfg"] = copy_entries(entry["input_cfg"], base)
    return entries


def is_group(entry: Mapping[str, Any]) -> bool:
    return entry.get("input_cfg") is not None


def _locate_paths(paths: Any, base: str) -> Any:
    if isinstance(paths, list):
        return [_locate_paths(path, base) for path in paths]
    if isinstance(paths, str) and list_possible_paths(paths, base) != list_possible_paths(paths):
        return os.path.join(base, paths)
    return paths


def _join_into_pattern(paths: Sequence[str]) -> str | list[str]:
    """Write shards that are numbered from 0 as NeMo's pattern, and any others as a list."""
    stem = paths[0].removesuffix("0.tar") if paths else ""
    if paths and list(paths) == [f"{stem}{number}.tar" for number in range(len(paths))]:
        return f"{stem}_OP_0..{len(paths) - 1}_CL_.tar"
    return list(paths)
