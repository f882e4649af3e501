"""AISHELL-1: `wav/{train,dev,test}/<speaker>/*.wav`, and one transcript file for them all."""

from collections.abc import Iterator
from pathlib import Path

from asrdata.corpora.archives import Archive, unpack
from asrdata.corpora.parts import (
    Part,
    Transcript,
    find_files,
    index_by_stem,
    pair_recordings,
    read_numbered_lines,
)
from asrdata.corpora.recipe import Download, Recipe, ScanRequest
from asrdata.errors import UsageError
from asrdata.runtime import storage

_MD5 = "2f494334227864a8a8fec932999db9d8"
ARCHIVE = Archive("https://www.openslr.org", "resources/33/data_aishell.tgz", _MD5)
_TRANSCRIPT = "transcript/aishell_transcript_v0.8.txt"
_PARTS = ("train", "dev", "test")


def scan(request: ScanRequest) -> Iterator[Part]:
    """Yield the parts. Speakers that are still packed are unpacked into the scratch folder."""
    corpus, scratch = request.corpus, request.scratch
    root = corpus / "data_aishell" if storage.is_folder(corpus / "data_aishell") else corpus
    if not storage.is_file(root / _TRANSCRIPT):
        raise UsageError(f"{corpus} is not AISHELL-1: it has no {_TRANSCRIPT}.")
    wav = root / "wav"
    for archive in sorted(storage.find_matching(wav, "*.tar.gz")):
        speaker = archive.name.removesuffix(".tar.gz")
        if not any(storage.is_folder(wav / part / speaker) for part in _PARTS):
            unpack(archive, scratch, archive.name)
    audio = {part: index_by_stem(_find_recordings(wav / part, scratch / part)) for part in _PARTS}
    present = [part for part in _PARTS if audio[part]]
    if not present:
        raise UsageError(f"{wav} holds no recordings.")
    transcripts: dict[str, list[Transcript]] = {part: [] for part in present}
    part_of_speaker = {_find_speaker(name): part for part in present for name in audio[part]}
    for transcript in _read_transcripts(root / _TRANSCRIPT):
        # A line of a speaker who is in no part is listed with the first.
        part = part_of_speaker.get(transcript.fields["speaker"], present[0])
        transcripts[part].append(transcript)
    for part in present:
        yield pair_recordings(part, audio[part], transcripts[part])


def _find_recordings(*folders: Path) -> Iterator[str]:
    for folder in folders:
        if storage.is_folder(folder):
            yield from find_files(folder)


def _read_transcripts(path: Path) -> Iterator[Transcript]:
    for number, line in read_numbered_lines(path):
        name, *words = line.split()
        fields = {"speaker": _find_speaker(name), "lang": "zh"}
        yield Transcript(name, "".join(words), str(path), number, fields)


def _find_speaker(name: str) -> str:
    """Find the speaker in a recording's name: BAC009S0724W0121 is spoken by S0724."""
    return name[6:11]


RECIPE = Recipe(scan=scan, choose_download=lambda parts: Download([ARCHIVE], parts))
