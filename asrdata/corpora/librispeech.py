"""LibriSpeech and Mini LibriSpeech: `<part>/<speaker>/<chapter>/` with FLAC files and text."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from asrdata.corpora.archives import Archive
from asrdata.corpora.parts import (
    Part,
    Transcript,
    find_files,
    index_by_stem,
    pair_recordings,
    read_numbered_lines,
)
from asrdata.corpora.recipe import Download, Recipe, ScanRequest
from asrdata.errors import UsageError, unknown_name
from asrdata.runtime import storage
from asrdata.runtime.textfiles import read_document

_SITE = "https://www.openslr.org"
FULL = {
    "dev-clean": "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
    "dev-other": "12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365",
    "test-clean": "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23",
    "test-other": "d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29",
    "train-clean-100": "d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2",
    "train-clean-360": "146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf",
    "train-other-500": "ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2",
}
MINI = {
    "dev-clean-2": "6d7ab67ac6a1d2c993d050e16d61080d",
    "train-clean-5": "5df7d4e78065366204ca6845bb08f490",
}


def choose_download(parts: Sequence[str]) -> Download:
    """Choose an archive for each part. Without any named, they are Mini LibriSpeech's."""
    names = list(FULL) if "all" in parts else list(parts or MINI)
    checksums = {**FULL, **MINI}
    archives = []
    for name in names:
        if name not in checksums:
            raise unknown_name("LibriSpeech part", name, checksums)
        resource = 31 if name in MINI else 12
        archives.append(Archive(_SITE, f"resources/{resource}/{name}.tar.gz", checksums[name]))
    return Download(archives, names)


def scan(request: ScanRequest) -> Iterator[Part]:
    """Yield the parts in the `LibriSpeech` folder, in the one above it, or in a part's own."""
    corpus = Path(os.path.abspath(request.corpus))
    if storage.is_folder(corpus / "LibriSpeech"):
        corpus /= "LibriSpeech"
    folders = [corpus]
    if not _is_part(corpus):
        folders = [corpus / name for name in storage.list_folder(corpus) if _is_part(corpus / name)]
    if not folders:
        raise UsageError(
            f"{corpus} holds no LibriSpeech part: no <part>/<speaker>/<chapter>/*.trans.txt."
        )
    genders = _read_genders(folders[0].parent / "SPEAKERS.TXT")
    for folder in folders:
        if not request.parts or folder.name in request.parts:
            files = list(find_files(folder, (".flac", ".trans.txt")))
            audio = index_by_stem(path for path in files if not path.lower().endswith(".txt"))
            texts = (path for path in files if path.lower().endswith(".txt"))
            transcripts = chain.from_iterable(
                _read_transcripts(path, genders, request.keep_case) for path in texts
            )
            yield pair_recordings(folder.name, audio, transcripts)


def _is_part(folder: Path) -> bool:
    return not folder.name.startswith(".") and any(storage.find_matching(folder, "*/*/*.trans.txt"))


def _read_transcripts(path: str, genders: dict[str, str], keep_case: bool) -> Iterator[Transcript]:
    for number, line in read_numbered_lines(path):
        name, *words = line.split()
        speaker, text = name.partition("-")[0], " ".join(words)
        gender = {"gender": genders[speaker]} if speaker in genders else {}
        fields = {"speaker": speaker, **gender, "lang": "en"}
        yield Transcript(name, text if keep_case else text.lower(), path, number, fields)


def _read_genders(path: Path) -> dict[str, str]:
    # Only the first two columns count: a name may itself hold a "|", or any bytes at all.
    content = read_document(path) if storage.is_file(path) else b""
    lines = content.decode(errors="replace").splitlines()
    rows = (line.split("|") for line in lines if not line.startswith(";"))
    return {row[0].strip(): row[1].strip() for row in rows if len(row) > 1}


RECIPE = Recipe(scan=scan, choose_download=choose_download)
