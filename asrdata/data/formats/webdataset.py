"""WebDataset's tars, in which the files of one sample follow each other and share a name."""

import contextlib
import os
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from asrdata.audio.location import AudioFile
from asrdata.audio.tars import index_tar
from asrdata.config.datasets import Dataset
from asrdata.data.formats.interface import BadRecord, Format, Records
from asrdata.data.formats.json_lines import decode_line
from asrdata.data.formats.nemo_tarred import TARRED_MANIFEST
from asrdata.data.formats.shard_folders import list_shards
from asrdata.data.formats.tables.preview import PREVIEW_ROWS, spell_option
from asrdata.data.formats.typed_rows import TypedRowMaker, choose_columns
from asrdata.data.ledger import Ledger, excerpt
from asrdata.data.measured_lengths import measure_lengths
from asrdata.data.utterance import Row, Source, Utterance, locate_source
from asrdata.errors import RowError, UsageError
from asrdata.runtime import storage
from asrdata.runtime.parallel import split_into_blocks
from asrdata.runtime.textfiles import MAX_LINE_BYTES, BrokenFile, convert_to_utf8, describe_bad_byte

_SUFFIX = ".tar"
_COMPRESSED_SUFFIXES = (".tar.gz", ".tgz", ".tar.xz", ".tar.zst", ".tar.bz2")
# A member's name up to its first dot is the key of its sample. The rest names its column.
_MEMBER_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]*)", re.DOTALL)
_BOOKKEEPING = re.compile(r"__[^/]*__($|/)")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")  # as tarfile spells one
_AUDIO_TYPES = ("wav", "flac", "mp3", "ogg", "opus", "m4a", "aac", "webm", "sph", "aiff", "audio")
_VIDEO_TYPES = ("mp4", "mov", "mkv")
_TEXT_TYPES = ("txt", "text", "transcript", "cls", "id")
_BLOCK_ROWS = 2048


@dataclass
class _Sample:
    key: str
    audio: dict[str, str] = field(default_factory=dict)  # names of members, by their extension
    videos: dict[str, str] = field(default_factory=dict)  # likewise
    values: dict[str, Any] = field(default_factory=dict)  # from its text and its JSON
    fault: RowError | None = None

    @property
    def recordings(self) -> dict[str, str]:
        return self.audio | self.videos

    @property
    def candidates(self) -> dict[str, str]:
        """The members that may be meant. A video is the audio only if there is no other."""
        return self.audio or self.videos

    def choose_audio(self, extension: str | None) -> str | None:
        """Name the member with this extension, or without one the only audio."""
        if extension:
            return self.recordings.get(extension)
        return next(iter(self.candidates.values()), None)


class WebDataset(Format):
    """A tar whose samples each have audio, and a text or JSON file beside it."""

    has_self_contained_rows = True
    keeps_audio_in_shards = True
    is_keyed_by_id = True
    fix_refusal = "--fix rewrites manifests. For WebDataset, use `convert --skip-bad --to shar`."

    def recognize(self, path: str, head: str) -> bool:
        if path.endswith(_COMPRESSED_SUFFIXES):
            raise UsageError(
                f"{path} is a compressed tar, in which a sample cannot be read by its offset. "
                "If it is a WebDataset shard, unpack it to a .tar first, as gunzip does."
            )
        return path.endswith(_SUFFIX)

    def find_sources(self, path: str) -> list[str]:
        return list_shards(path, _SUFFIX)

    def read_blocks(self, source: Source, ledger: Ledger) -> Iterator[Records]:
        # Samples need not all have the same files, so the columns are known only at the end.
        samples: list[_Sample] = []
        damage = None
        try:
            for sample in _read_samples(locate_source(source)):
                samples.append(sample)
        except BrokenFile as error:
            damage, error.line = error, len(samples) + 1
        if samples:
            maker, chosen = _choose_columns(source, samples), source.options.columns.get("audio")
            rows = (_make_row(sample, maker, chosen) for sample in samples)
            yield from split_into_blocks(enumerate(rows, 1), _BLOCK_ROWS)
        if damage:
            raise damage

    def find_audio(self, utterance: Utterance) -> list[AudioFile]:
        tar, name = _locate_tar(utterance.source), utterance.audio[0]
        if file := index_tar(tar).get(name):
            return [file]
        raise RowError("missing_member", f"{tar} has no member {name}")

    def find_known_length(self, utterance: Utterance) -> float:
        source = utterance.source
        extension = source.options.columns.get("audio", "")
        lengths = measure_lengths(_locate_tar(source), extension, _list_audio, source.cache)
        return float(lengths[utterance.line - 1]) if utterance.line <= len(lengths) else 0.0

    def embeds_audio(self, utterance: Utterance) -> bool:
        return True

    def list_audio_paths(self, utterance: Utterance) -> list[str]:
        return [f"{_locate_tar(utterance.source)}/{utterance.audio[0]}"]

    def list_nemo_refusals(self, source: Source, dataset: Dataset) -> Iterator[str]:
        yield f"NeMo cannot read {source.path} by itself. Use `asrdata convert --to tarred`."

    def list_locations(self, source: Source) -> Iterator[str]:
        return iter(())  # The rows name nothing but members.


def _locate_tar(source: Source) -> str:
    return storage.make_absolute(locate_source(source))


def _list_audio(tar: str, extension: str) -> Iterator[AudioFile | None]:
    with contextlib.suppress(BrokenFile):  # Reading the rows reports it.
        for sample in _read_samples(tar):
            name = sample.choose_audio(extension)
            yield index_tar(tar).get(name) if name else None


def _read_samples(path: str) -> Iterator[_Sample]:
    """Read the tar's headers and its small members, and pass over the audio."""
    try:
        with storage.open_file(path) as file:
            yield from _group_members(file)
    except (tarfile.TarError, OSError) as error:
        raise BrokenFile("unreadable_file", f"the tar is cut short or damaged ({error})") from error


def _group_members(file: BinaryIO) -> Iterator[_Sample]:
    sample = None
    names: set[str] = set()
    with tarfile.open(fileobj=file, mode="r:") as tar:
        for member in tar:
            parts = _MEMBER_NAME.fullmatch(member.name)
            if not (parts and member.isfile()) or _BOOKKEEPING.match(member.name):
                continue
            if sample and sample.key != parts[1]:
                yield sample
                sample = None
            sample = sample or _Sample(parts[1])
            if member.name in names:  # The name would lead to either of the two.
                raise BrokenFile("unreadable_file", f"the tar has {excerpt(member.name)} twice")
            names.add(member.name)
            try:
                _add_member(sample, parts[2].lower(), member, tar)
            except RowError as error:
                sample.fault = sample.fault or error
        # tarfile takes a damaged or missing header for the end, and so would lose samples.
        file.seek(tar.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it lacks the zeros that end a tar")
    if sample:
        yield sample


def _add_member(
    sample: _Sample, extension: str, member: tarfile.TarInfo, tar: tarfile.TarFile
) -> None:
    if _UNDECODED_BYTE.search(member.name):
        raise RowError("bad_encoding", f"the name {excerpt(member.name)} is not UTF-8")
    file_type = extension.rpartition(".")[2]
    if file_type in _AUDIO_TYPES:
        sample.audio[extension] = member.name
    elif file_type in _VIDEO_TYPES:
        sample.videos[extension] = member.name
    elif file_type in _TEXT_TYPES:
        sample.values[extension] = _read_text(member, tar).strip()
    elif file_type == "json":
        fields = decode_line(_read_text(member, tar).encode())
        if isinstance(fields, BadRecord):
            raise RowError(fields.error.kind, f"in {member.name}, {fields.error.message}")
        if not isinstance(fields, dict):
            fields = {extension: fields}
        for key, value in fields.items():
            is_taken = key in sample.values or key in (*_AUDIO_TYPES, *_VIDEO_TYPES, "txt")
            sample.values[f"{extension}.{key}" if is_taken else key] = value


def _read_text(member: tarfile.TarInfo, tar: tarfile.TarFile) -> str:
    if member.size > MAX_LINE_BYTES:
        raise RowError("bad_value", f"{member.name} is larger than 16 MiB")
    stream = tar.extractfile(member)
    assert stream is not None
    try:
        return convert_to_utf8(stream.read(), member.name).decode().replace("\r\n", "\n")
    except UsageError as error:
        raise RowError("bad_encoding", str(error).rstrip(".")) from error
    except UnicodeDecodeError as error:
        raise RowError("bad_encoding", f"in {member.name}, {describe_bad_byte(error)}") from error


def _choose_columns(source: Source, samples: list[_Sample]) -> TypedRowMaker:
    """Choose the roles among the extensions of the members and the keys of their JSON."""
    path, options = source.path, source.options
    extensions = list(dict.fromkeys(name for sample in samples for name in sample.recordings))
    names = list(dict.fromkeys(name for sample in samples for name in sample.values))
    if not extensions:
        raise UsageError(f"{path} is a tar without audio files, and so no WebDataset of speech.")
    if not names and storage.exists(os.path.join(os.path.dirname(path), TARRED_MANIFEST)):
        raise UsageError(f"{path} is a shard of a tarred set. Name its folder or its manifest.")
    if {"sources", "num_samples"} <= set(names):
        raise UsageError(f"{path} is a shard of Lhotse's Shar. Name its folder.")
    chosen = options.columns.get("audio")
    if chosen is not None and chosen not in extensions:
        raise UsageError(
            f"{path} has no audio that ends in .{chosen}, but {', '.join(extensions)}."
        )
    several = next((sample for sample in samples if len(sample.candidates) > 1), None)
    if several and chosen is None:
        example = spell_option({**options.columns, "audio": next(iter(several.candidates))})
        members = " or ".join(map(excerpt, several.candidates.values()))
        raise UsageError(f"The audio of {path} could be {members}. Choose one, as in {example}.")
    audio = chosen or extensions[0]
    first = [sample.values for sample in samples[:PREVIEW_ROWS]]
    maker = choose_columns(path, [audio, *names], first, options, audio=audio, is_embedded=True)
    is_text_chosen = "text" in options.columns or options.text_field != "text"
    if "txt" in maker.fields and maker.text and not is_text_chosen:
        _refuse_rival_texts(source, first, maker.text)
    return maker


def _refuse_rival_texts(source: Source, first: list[dict[str, Any]], key: str) -> None:
    """Stop if a sample's .txt file and its JSON have different transcripts."""
    if any(values.get("txt") != values.get(key) for values in first):
        example = spell_option({**source.options.columns, "text": "txt"})
        raise UsageError(
            f"The text of {source.path} could be in its .txt files, or under {excerpt(key)}. "
            f"Choose one, as in {example}."
        )


def _make_row(sample: _Sample, maker: TypedRowMaker, extension: str | None) -> Row | BadRecord:
    if sample.fault:
        return BadRecord(sample.fault, ascii(sample.key))
    member = sample.choose_audio(extension)
    if member is None:
        cause = f"the sample {sample.key} has no audio; the files of one must follow each other"
        return BadRecord(RowError("missing_field", cause), sample.key)
    return maker.make_row(sample.values, member, sample.key.removeprefix("./"))
