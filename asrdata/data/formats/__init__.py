"""The formats of sources, each with its reader and its writer.

To add one, write a file with a subclass of `interface.Format`, and add a line to `FORMATS`.
Importing this registry imports no format, so that `--help` can list them at no cost.
"""

import functools
import pkgutil
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from asrdata.data.formats.interface import Format


class Registration(NamedTuple):
    """Where a format's class is, as `module:Class`, and whether `convert --to` offers it."""

    location: str
    is_writable: bool = True


# A later format is asked first whether it recognizes a file, so that it can be a special case of
# an earlier one.
FORMATS = {
    "table_folder": Registration(
        "asrdata.data.formats.tables.folders:TableFolder", is_writable=False
    ),
    "webdataset": Registration("asrdata.data.formats.webdataset:WebDataset", is_writable=False),
    "parquet": Registration("asrdata.data.formats.parquet:Parquet", is_writable=False),
    "parquet-shard": Registration("asrdata.data.formats.parquet:ParquetShard", is_writable=False),
    "lhotse-recordings": Registration(
        "asrdata.data.formats.lhotse_manifests:RecordingManifest", is_writable=False
    ),
    "lhotse-manifests": Registration("asrdata.data.formats.lhotse_manifests:SupervisionManifest"),
    "cuts": Registration("asrdata.data.formats.cuts:CutManifest"),
    "nemo": Registration("asrdata.data.formats.nemo:NemoManifest"),
    "tarred": Registration("asrdata.data.formats.nemo_tarred:NemoTarredSet"),
    "shar": Registration("asrdata.data.formats.shar:Shar"),
    "kaldi": Registration("asrdata.data.formats.kaldi_dir:KaldiDirectory"),
    "files": Registration("asrdata.data.formats.audio_files:AudioFiles"),
    "file_list": Registration("asrdata.data.formats.file_list:FileList", is_writable=False),
    "table": Registration(
        "asrdata.data.formats.tables.delimited:DelimitedTable", is_writable=False
    ),
    "ljspeech": Registration("asrdata.data.formats.tables.ljspeech:BarTable", is_writable=False),
    "common_voice": Registration(
        "asrdata.data.formats.tables.common_voice:CommonVoiceTable", is_writable=False
    ),
    "fleurs": Registration("asrdata.data.formats.tables.fleurs:FleursTable", is_writable=False),
    "fairseq": Registration("asrdata.data.formats.tables.fairseq:FairseqList", is_writable=False),
    "speechbrain_csv": Registration(
        "asrdata.data.formats.tables.speechbrain:SpeechBrainCsv", is_writable=False
    ),
    "json_table": Registration(
        "asrdata.data.formats.tables.json_table:JsonTable", is_writable=False
    ),
    "speechbrain_json": Registration(
        "asrdata.data.formats.tables.speechbrain:SpeechBrainJson", is_writable=False
    ),
}


def list_writable_formats() -> list[str]:
    """List the names that `convert` takes for `to`."""
    return [name for name, registration in FORMATS.items() if registration.is_writable]


def load_format(name: str) -> "Format":
    """Import a format by its name."""
    return _make_format(FORMATS[name].location)


def load_formats() -> "list[Format]":
    """Import all formats, in the order in which they are asked to recognize a source."""
    return [load_format(name) for name in reversed(FORMATS)]


def load_default_format() -> "Format":
    """Import the format of a file that no other recognizes. It reads NeMo's rows and cuts."""
    return load_format("nemo")


@functools.cache
def _make_format(location: str) -> "Format":
    format: Format = pkgutil.resolve_name(location)()
    return format
