"""Writing a Kaldi data directory that `utils/validate_data_dir.sh` accepts."""

import contextlib
import functools
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from asrdata.audio.location import PIPE_PREFIX, open_sound
from asrdata.data import lhotse_objects
from asrdata.data.archived_features import find_archived_features
from asrdata.data.clips import Clip, check_channel, load_audio
from asrdata.data.formats.kaldi_dir.ownership import FEATURE_TABLES, list_our_tables
from asrdata.data.formats.kaldi_dir.tables import TABLES, find_tables
from asrdata.data.formats.nemo import to_nemo_fields
from asrdata.data.ids import IdRegistry, file_stem
from asrdata.data.row_fields import AUDIO_KEYS, RATE_KEYS, as_text, get_language
from asrdata.errors import AsrDataError, Notice, counted
from asrdata.kaldi.waves import Wave, encode_wave
from asrdata.kaldi.writer import check_archive_path, make_key

if TYPE_CHECKING:
    from asrdata.data.convert import Conversion


_HAS_A_PLACE = {*AUDIO_KEYS, *RATE_KEYS, "id", "offset", "duration", "text", "speaker", "gender"}
_HAS_A_PLACE |= {"lang", "feature_file", "num_frames", "shard_id"}
# Kaldi would take such a file's name for something else.
_NOT_A_PLAIN_NAME = re.compile(r".*([|\]\s]|:\d+)")


class _Line(msgspec.Struct, gc=False):
    """What the tables will say of one utterance."""

    key: str
    speaker: str
    text: str | None
    gender: str | None
    language: str | None
    seconds: float
    features: tuple[str, int | None] | None
    frame_shift: float | None
    wav: str | None = None  # as wav.scp has it
    recording: str = ""
    recording_seconds: float = 0.0
    start: float | None = None  # None for a whole recording


def write_directory(conversion: "Conversion") -> None:
    """Write the tables, which are held in memory to be sorted."""
    folder, outputs = conversion.path, conversion.outputs
    our_tables = functools.cache(list_our_tables)
    outputs.claim_folder(folder, lambda path: path.name in our_tables(path.parent))
    # Even a table that we do not write, such as `segments`, would change what the others mean.
    main_tables = [folder / name for name in TABLES if name not in FEATURE_TABLES]
    for path in main_tables:
        outputs.check(path)
    outputs.supersede(main_tables)
    archive_path = os.path.abspath(folder / "wav.ark")
    lines, lost, stored = [], set[str](), 0
    with contextlib.ExitStack() as opened:
        archive: BinaryIO | None = None
        for _, (line, fields, wave) in conversion.map_clips(_describe_clip, decoding=True):
            if line.features:
                check_archive_path(line.features[0])
            if wave:
                if archive is None:
                    check_archive_path(archive_path)
                    archive = opened.enter_context(outputs.open(folder / "wav.ark"))
                archive.write(f"{line.key} ".encode())
                line.wav = f"{archive_path}:{archive.tell()}"
                stored += 1
                archive.write(wave)
            lines.append(line)
            lost |= fields
    conversion.seconds_written = sum(line.seconds for line in lines)  # Resampling may change them.
    conversion.count_rows()  # It stops at bad rows, or if there are no rows to sort.
    notes = conversion.warnings
    notes += _sort_by_key(lines)
    tables = dict(_make_tables(lines))
    for name, entries in tables.items():
        with outputs.open(folder / name) as file:
            file.writelines(f"{' '.join(entry).rstrip(' ')}\n".encode() for entry in entries)
    if "feats.scp" not in tables and find_tables(str(folder), ("feats.scp",)):
        message = f"{folder} has a feats.scp from before, which may no longer fit the rest."
        notes.append(Notice("stale_features", message))
    if stored:
        message = (
            f"Kaldi could not have read the audio of {counted(stored, 'row')} as it was, so it is "
            "stored in wav.ark, with 16 bits."
        )
        notes.append(Notice("audio_archived", message))
    if lost:
        message = f"A data directory has no place for these fields: {', '.join(sorted(lost))}."
        notes.append(Notice("fields_lost", message))


def _describe_clip(clip: Clip) -> tuple[_Line, set[str], bytes | None]:
    """Return a clip's line, its lost fields, and a WAV file if wav.scp cannot point to it."""
    utterance, fields = clip.utterance, to_nemo_fields(clip.utterance)
    key, speaker = make_key(utterance.id), as_text(fields.get("speaker"))
    features = find_archived_features(utterance, clip.cut)
    gender, language = str(fields.get("gender")).lower(), get_language(fields, "lang")
    line = _Line(
        key=key,
        speaker=make_key(speaker) if speaker else key,
        text=None if utterance.text is None else " ".join(utterance.text.split()),
        gender={"male": "m", "female": "f"}.get(gender, gender),
        language=language and make_key(language),
        seconds=clip.duration,
        features=features,
        frame_shift=clip.cut["features"]["frame_shift"] if features and clip.cut else None,
    )
    lost = fields.keys() - _HAS_A_PLACE
    if clip.files and (wav := _make_wav_entry(clip)):
        line.wav, line.recording_seconds = wav, clip.file_seconds
        line.recording = make_key(file_stem(clip.files[0].path))
        line.start = None if clip.spans_its_files else clip.offset
        return line, lost, None
    if features and not clip.files and not lhotse_objects.has_audio(clip.cut):
        return line, lost, None
    options = utterance.source.options
    samples, rate = load_audio(clip, options.sample_rate, options.channel)
    line.recording, line.seconds = key, samples.shape[1] / rate
    line.recording_seconds = line.seconds
    return line, lost, encode_wave(Wave(samples.clip(-1, 1), rate))


def _make_wav_entry(clip: Clip) -> str | None:
    """Say how Kaldi, which reads only 16-bit WAV, gets at the clip's file. None if it cannot."""
    (file, *others), options = clip.files, clip.utterance.source.options
    channels = clip.channels
    if isinstance(options.channel, int):
        check_channel(options.channel, len(channels))
        channels = [channels[options.channel]]
    is_mixed = options.channel == "average" and len(channels) > 1
    is_changed = is_mixed or options.sample_rate not in (None, clip.sample_rate)
    if others or is_changed or file.member or not file.path.isprintable():
        return None
    with open_sound(file) as sound:
        kind, has_16_bits = sound.format, sound.subtype == "PCM_16"
    has_all = len(channels) == clip.infos[0].channels
    if kind in ("WAV", "WAVEX") and has_16_bits and has_all:
        if file.is_command:
            return f"{file.path.removeprefix(PIPE_PREFIX)} |"
        is_plain = file.is_part or not _NOT_A_PLAIN_NAME.fullmatch(file.path)
        return str(file) if is_plain else None
    if file.is_command:
        return None
    if kind == "FLAC" and has_16_bits and has_all:
        return f"flac -c -d -s {shlex.quote(file.path)} |"
    if kind == "NIST" and (has_all or channels in ([0], [1])):
        choice = "" if has_all else f"-c {channels[0] + 1} "
        return f"sph2pipe -f wav -p {choice}{shlex.quote(file.path)} |"
    return None


def _sort_by_key(lines: list[_Line]) -> list[Notice]:
    """Sort the lines by key, in C's order, and return any warning.

    Kaldi needs that to be the order of the speakers too, so keys may get their speaker as a prefix.
    """
    keys = [line.key for line in lines]
    # No character of a key sorts before "!", so that way succeeds where "-" does not.
    for separator in None, "-", "!":
        if separator:
            for line, key in zip(lines, keys, strict=True):
                if separator == "!":
                    line.speaker = line.speaker.replace("%", "%25").replace("!", "%21")
                has_prefix = separator == "-" and f"{key}-".startswith(f"{line.speaker}-")
                line.key = key if has_prefix else f"{line.speaker}{separator}{key}"
        ordered = sorted(lines, key=lambda line: line.key)
        if all(a.key < b.key and a.speaker <= b.speaker for a, b in pairwise(ordered)):
            break
    lines[:] = ordered
    note = f"Ids now start with their speaker, as Kaldi's sorting requires: {lines[0].key}."
    return [Notice("ids_prefixed", note)] if separator else []


def _make_tables(lines: list[_Line]) -> Iterator[tuple[str, Iterable[tuple[str, ...]]]]:
    """Yield the name of each table, with the words of its lines."""
    has_audio = all(line.wav for line in lines)
    has_features = all(line.features for line in lines)
    if not has_audio and not has_features:
        raise AsrDataError("Some rows have only audio, and some only features. Convert them apart.")
    if has_audio:
        yield from _make_audio_tables(lines)
    yield "utt2spk", ((line.key, line.speaker) for line in lines)
    speakers = [(name, list(group)) for name, group in groupby(lines, lambda line: line.speaker)]
    yield "spk2utt", ((name, *(line.key for line in group)) for name, group in speakers)
    yield "utt2dur", ((line.key, _format_seconds(line.seconds)) for line in lines)
    if any(line.text is not None for line in lines):
        yield "text", ((line.key, line.text or "") for line in lines)
    if any(line.language for line in lines):
        yield "utt2lang", ((line.key, line.language or "unknown") for line in lines)
    if all(group[0].gender in ("m", "f") for _, group in speakers):
        yield "spk2gender", ((name, str(group[0].gender)) for name, group in speakers)
    if has_features:
        features = [(line.key, *line.features) for line in lines if line.features]
        yield "feats.scp", ((key, location) for key, location, _ in features)
        if all(frames for *_, frames in features):
            yield "utt2num_frames", ((key, str(frames)) for key, _, frames in features)
        if lines[0].frame_shift:
            yield "frame_shift", [(str(lines[0].frame_shift),)]


def _make_audio_tables(lines: list[_Line]) -> Iterator[tuple[str, Iterable[tuple[str, ...]]]]:
    if all(line.start is None for line in lines):
        yield "wav.scp", ((line.key, str(line.wav)) for line in lines)
        return
    by_wav = {line.wav: line for line in lines}
    unique = IdRegistry().claim([line.recording for line in by_wav.values()])
    names = dict(zip(by_wav, unique, strict=True))
    recordings = sorted(by_wav.values(), key=lambda line: names[line.wav])
    yield "wav.scp", ((names[line.wav], str(line.wav)) for line in recordings)
    yield (
        "reco2dur",
        ((names[line.wav], _format_seconds(line.recording_seconds)) for line in recordings),
    )
    spans = ((line, line.start or 0.0) for line in lines)
    yield (
        "segments",
        (
            (
                line.key,
                names[line.wav],
                _format_seconds(start),
                _format_seconds(start + line.seconds),
            )
            for line, start in spans
        ),
    )


def _format_seconds(seconds: float) -> str:
    """Write a time exact to the sample, and never with an exponent."""
    return f"{seconds:.7f}".rstrip("0").rstrip(".")
