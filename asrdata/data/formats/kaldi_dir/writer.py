"""Writing a Kaldi data directory that `utils/validate_data_dir.sh` accepts."""

import contextlib
import functools
import os
import re
import shlex
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from asrdata.audio.headers import AudioInfo
from asrdata.audio.location import PIPE_PREFIX, AudioFile, open_sound
from asrdata.data import lhotse_objects
from asrdata.data.archived_features import find_archived_features
from asrdata.data.clips import Clip, check_channel, load_audio
from asrdata.data.formats.kaldi_dir.lines import Line, name_recordings, sort_lines
from asrdata.data.formats.kaldi_dir.ownership import FEATURE_TABLES, list_our_tables
from asrdata.data.formats.kaldi_dir.tables import TABLES, find_tables
from asrdata.data.formats.nemo import to_nemo_fields
from asrdata.data.ids import file_stem
from asrdata.data.row_fields import AUDIO_KEYS, RATE_KEYS, as_text, get_language
from asrdata.errors import AsrDataError, Notice, counted
from asrdata.kaldi.waves import Wave, encode_wave
from asrdata.kaldi.writer import check_archive_path, make_key
from asrdata.runtime import storage
from asrdata.runtime.parallel import split_into_blocks
from asrdata.runtime.spool import Spool

if TYPE_CHECKING:
    from asrdata.data.convert import Conversion


_HAS_A_PLACE = {*AUDIO_KEYS, *RATE_KEYS, "id", "offset", "duration", "text", "speaker", "gender"}
_HAS_A_PLACE |= {"lang", "feature_file", "num_frames", "shard_id"}
# Kaldi would take such a file's name for something else.
_NOT_A_PLAIN_NAME = re.compile(r".*([|\]\s]|:\d+)")
_BLOCK_LINES = 1024

Table = tuple[str, Iterable[str]]  # its name, and its lines without their line breaks


class _ClipEntry(NamedTuple):
    """What a data directory will hold of one clip."""

    line: Line
    lost_fields: set[str]
    wave: bytes | None = None  # a WAV file, if wav.scp cannot point to the audio


@dataclass
class _Summary:
    """What decides which tables there are, and what the user is told."""

    lost_fields: set[str] = field(default_factory=set)
    stored_waves: int = 0
    seconds: float = 0.0
    all_have_audio: bool = True
    all_have_features: bool = True
    has_segments: bool = False
    has_text: bool = False
    has_language: bool = False

    def add(self, line: Line) -> None:
        self.seconds += line.seconds
        self.all_have_audio &= bool(line.wav)
        self.all_have_features &= bool(line.features)
        self.has_segments |= line.start is not None
        self.has_text |= line.text is not None
        self.has_language |= bool(line.language)


def write_directory(conversion: "Conversion") -> None:
    """Write the tables, whose lines are sorted in temporary files in the same folder."""
    folder, outputs = conversion.path, conversion.outputs
    our_tables = functools.cache(list_our_tables)
    outputs.claim_folder(folder, lambda path: path.name in our_tables(path.parent))
    # Even a table that we do not write, such as `segments`, would change what the others mean.
    main_tables = [folder / name for name in TABLES if name not in FEATURE_TABLES]
    for path in main_tables:
        outputs.check(path)
    outputs.supersede(main_tables)
    summary = _Summary()
    with contextlib.closing(_make_lines(conversion, summary)) as made:
        unsorted = Spool(Line, outputs.absolute(folder), made)
    conversion.seconds_written = summary.seconds  # Resampling may change them.
    conversion.count_rows()  # It stops at bad rows, or if there are no rows to sort.
    if not summary.all_have_audio and not summary.all_have_features:
        raise AsrDataError("Some rows have only audio, and some only features. Convert them apart.")
    notes = conversion.warnings
    lines, are_prefixed = sort_lines(unsorted)
    del unsorted  # This frees its room on the disk.
    if are_prefixed:
        example = next(iter(lines)).key
        message = f"Ids now start with their speaker, as Kaldi's sorting requires: {example}."
        notes.append(Notice("ids_prefixed", message))
    for name, entries in _make_tables(lines, summary):
        with outputs.open(folder / name) as file:
            for block in split_into_blocks(entries, _BLOCK_LINES):
                file.write("\n".join([*block, ""]).encode())
    with outputs.open(folder / "spk2utt") as file:
        _write_speakers(lines, file)
    if not summary.all_have_features and find_tables(str(folder), ("feats.scp",)):
        message = f"{folder} has a feats.scp from before, which may no longer fit the rest."
        notes.append(Notice("stale_features", message))
    if stored := summary.stored_waves:
        message = (
            f"Kaldi could not have read the audio of {counted(stored, 'row')} as it was, so it is "
            "stored in wav.ark, with 16 bits."
        )
        notes.append(Notice("audio_archived", message))
    if lost := summary.lost_fields:
        message = f"A data directory has no place for these fields: {', '.join(sorted(lost))}."
        notes.append(Notice("fields_lost", message))


def _make_lines(conversion: "Conversion", summary: _Summary) -> Generator[Line, None, None]:
    """Yield a line for each clip, and write to wav.ark the audio that Kaldi could not read."""
    path = conversion.path / "wav.ark"
    archive_path = os.path.abspath(path)
    with contextlib.ExitStack() as opened:
        archive: BinaryIO | None = None
        for line, lost, wave in conversion.map_values(_describe_clip, decoding=True):
            if line.features:
                check_archive_path(line.features)
            if wave:
                if archive is None:
                    check_archive_path(archive_path)
                    archive = opened.enter_context(conversion.outputs.open(path))
                archive.write(f"{line.key} ".encode())
                line.wav = f"{archive_path}:{archive.tell()}"
                summary.stored_waves += 1
                archive.write(wave)
            summary.lost_fields |= lost
            summary.add(line)
            yield line


def _describe_clip(clip: Clip) -> _ClipEntry:
    """Say what the tables will hold of a clip."""
    utterance, fields = clip.utterance, to_nemo_fields(clip.utterance)
    key, speaker = make_key(utterance.id), as_text(fields.get("speaker"))
    features = find_archived_features(utterance, clip.cut)
    gender, language = str(fields.get("gender")).lower(), get_language(fields, "lang")
    line = Line(
        key=key,
        speaker=make_key(speaker) if speaker else key,
        text=None if utterance.text is None else " ".join(utterance.text.split()),
        gender={"male": "m", "female": "f"}.get(gender, gender),
        language=language and make_key(language),
        seconds=clip.duration,
    )
    if features:
        line.features, frames = features
        line.frames = str(frames or "")
        line.frame_shift = str(clip.cut["features"]["frame_shift"] or "") if clip.cut else ""
    lost = fields.keys() - _HAS_A_PLACE
    if clip.files and (wav := _make_wav_entry(clip)):
        line.wav, line.recording_seconds = wav, clip.file_seconds
        line.recording = make_key(file_stem(clip.files[0].path))
        line.start = None if clip.spans_its_files else clip.offset
        return _ClipEntry(line, lost)
    if features and not clip.files and not lhotse_objects.has_audio(clip.cut):
        return _ClipEntry(line, lost)
    options = utterance.source.options
    samples, rate = load_audio(clip, options.sample_rate, options.channel)
    line.recording, line.seconds = key, samples.shape[1] / rate
    line.recording_seconds = line.seconds
    return _ClipEntry(line, lost, encode_wave(Wave(samples.clip(-1, 1), rate)))


def _make_wav_entry(clip: Clip) -> str | None:
    """Say how Kaldi, which reads only 16-bit WAV, gets at the clip's file. None if it cannot."""
    (file, *others), options = clip.files, clip.utterance.source.options
    channels = clip.channels
    if isinstance(options.channel, int):
        check_channel(options.channel, len(channels))
        channels = [channels[options.channel]]
    is_mixed = options.channel == "average" and len(channels) > 1
    is_changed = is_mixed or options.sample_rate not in (None, clip.sample_rate)
    is_out_of_reach = file.member or storage.is_url(file.path) or not file.path.isprintable()
    if others or is_changed or is_out_of_reach:
        return None
    kind, subtype = _read_encoding(file, clip.infos[0])
    has_16_bits = subtype == "PCM_16"
    has_all = len(channels) == clip.infos[0].channels
    if kind in ("WAV", "WAVEX") and has_16_bits and has_all:
        if file.is_command:
            return f"{file.path.removeprefix(PIPE_PREFIX)} |"
        is_plain = file.is_part or not _NOT_A_PLAIN_NAME.fullmatch(file.path)
        return str(file) if is_plain else None
    if file.is_command or file.is_part:  # The decoders below take a whole file.
        return None
    if kind == "FLAC" and has_16_bits and has_all:
        return f"flac -c -d -s {shlex.quote(file.path)} |"
    if kind == "NIST" and (has_all or channels in ([0], [1])):
        choice = "" if has_all else f"-c {channels[0] + 1} "
        return f"sph2pipe -f wav -p {choice}{shlex.quote(file.path)} |"
    return None


def _read_encoding(file: AudioFile, info: AudioInfo) -> tuple[str, str]:
    """Give libsndfile's format and subtype, opening the file unless it has been opened already."""
    if info.subtype:
        return info.format, info.subtype
    with open_sound(file) as sound:
        return sound.format, sound.subtype


def _make_tables(lines: Spool[Line], summary: _Summary) -> Iterator[Table]:
    """Yield each table that the lines call for, except spk2utt."""
    if summary.all_have_audio:
        yield from _make_audio_tables(lines, summary.has_segments)
    yield "utt2spk", (f"{line.key} {line.speaker}" for line in lines)
    yield "utt2dur", (f"{line.key} {_format_seconds(line.seconds)}" for line in lines)
    if summary.has_text:
        yield "text", (f"{line.key} {line.text}" if line.text else line.key for line in lines)
    if summary.has_language:
        yield "utt2lang", (f"{line.key} {line.language or 'unknown'}" for line in lines)
    if all(line.gender in ("m", "f") for line in _pick_first_of_speakers(lines)):
        firsts = _pick_first_of_speakers(lines)
        yield "spk2gender", (f"{line.speaker} {line.gender}" for line in firsts)
    if summary.all_have_features:
        yield from _make_feature_tables(lines)


def _make_audio_tables(lines: Spool[Line], has_segments: bool) -> Iterator[Table]:
    if not has_segments:
        yield "wav.scp", (f"{line.key} {line.wav}" for line in lines)
        return
    recordings, names = name_recordings(lines)
    yield "wav.scp", (f"{one.name} {one.wav}" for one in recordings)
    yield "reco2dur", (f"{one.name} {_format_seconds(one.seconds)}" for one in recordings)
    yield "segments", map(_format_segment, lines, names)


def _make_feature_tables(lines: Spool[Line]) -> Iterator[Table]:
    yield "feats.scp", (f"{line.key} {line.features}".rstrip(" ") for line in lines)
    if all(line.frames for line in lines):
        yield "utt2num_frames", (f"{line.key} {line.frames}" for line in lines)
    if frame_shift := next(iter(lines)).frame_shift:
        yield "frame_shift", [frame_shift]


def _pick_first_of_speakers(lines: Iterable[Line]) -> Iterator[Line]:
    return (next(group) for _, group in groupby(lines, attrgetter("speaker")))


def _write_speakers(lines: Iterable[Line], file: BinaryIO) -> None:
    """Write spk2utt word by word, since one speaker's line may list the whole corpus."""
    speaker = None
    for line in lines:
        if line.speaker != speaker:
            file.write((line.speaker if speaker is None else f"\n{line.speaker}").encode())
            speaker = line.speaker
        file.write(f" {line.key}".encode())
    file.write(b"\n")


def _format_segment(line: Line, recording: str) -> str:
    start = line.start or 0.0
    end = start + line.seconds
    return f"{line.key} {recording} {_format_seconds(start)} {_format_seconds(end)}"


def _format_seconds(seconds: float) -> str:
    """Write a time exact to the sample, and never with an exponent."""
    return f"{seconds:.7f}".rstrip("0").rstrip(".")
