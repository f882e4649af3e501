"""AISHELL-1: `wav/{train,dev,test}/<speaker>/*.wav`, and one transcript file for them all."""

from collections.abc import Iterator
from pathlib import Path

from asrdata.corpora.download import Archive, fetch_and_unpack, unpack
from asrdata.corpora.parts import Part, Transcript, by_stem, files_under, numbered_lines, paired
from asrdata.errors import UsageError
from asrdata.runtime import storage

_MD5 = "2f494334227864a8a8fec932999db9d8"
ARCHIVE = Archive("https://www.openslr.org", "resources/33/data_aishell.tgz", _MD5)
_TRANSCRIPT = "transcript/aishell_transcript_v0.8.txt"
_PARTS = ("train", "dev", "test")


def download(folder: Path, mirror: str | None) -> None:
    fetch_and_unpack(ARCHIVE, folder, mirror)


def scan(corpus: Path, scratch: Path) -> Iterator[Part]:
    """Speakers that are still packed are unpacked into `scratch`: the corpus is never changed."""
    root = corpus / "data_aishell" if storage.is_folder(corpus / "data_aishell") else corpus
    if not storage.is_file(root / _TRANSCRIPT):
        raise UsageError(f"{corpus} is not AISHELL-1: it has no {_TRANSCRIPT}.")
    wav = root / "wav"
    for archive in sorted(storage.find_matching(wav, "*.tar.gz")):
        speaker = archive.name.removesuffix(".tar.gz")
        if not any(storage.is_folder(wav / part / speaker) for part in _PARTS):
            unpack(archive, scratch, archive.name)
    audio = {
        part: by_stem(
            p
            for top in (wav, scratch)
            if storage.is_folder(top / part)
            for p in files_under(top / part)
        )
        for part in _PARTS
    }
    present = [part for part in _PARTS if audio[part]]
    if not present:
        raise UsageError(f"{wav} holds no recordings.")
    transcripts: dict[str, list[Transcript]] = {part: [] for part in present}
    part_of_speaker = {_speaker(name): part for part in present for name in audio[part]}
    for transcript in _transcripts(root / _TRANSCRIPT):
        # A line of a speaker who is in no part is listed with the first.
        transcripts[part_of_speaker.get(transcript.fields["speaker"], present[0])].append(
            transcript
        )
    for part in present:
        yield paired(part, audio[part], transcripts[part])


def _transcripts(path: Path) -> Iterator[Transcript]:
    for number, line in numbered_lines(path):
        name, *words = line.split()
        fields = {"speaker": _speaker(name), "lang": "zh"}
        yield Transcript(name, "".join(words), str(path), number, fields)


def _speaker(name: str) -> str:
    """BAC009S0724W0121 is spoken by S0724."""
    return name[6:11]
