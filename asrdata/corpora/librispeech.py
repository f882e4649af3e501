"""LibriSpeech and Mini LibriSpeech: `<part>/<speaker>/<chapter>/` with FLAC files and text."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from asrdata.corpora.download import Archive, fetch_and_unpack
from asrdata.corpora.parts import Part, Transcript, by_stem, files_under, numbered_lines, paired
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


def download(folder: Path, parts: Sequence[str], mirror: str | None) -> list[str]:
    """Mini LibriSpeech, unless parts are named. Returns the parts."""
    names = list(FULL if "all" in parts else parts or MINI)
    checksums = {**FULL, **MINI}
    for name in names:
        if name not in checksums:
            raise unknown_name("LibriSpeech part", name, checksums)
    for name in names:
        path = f"resources/{31 if name in MINI else 12}/{name}.tar.gz"
        fetch_and_unpack(Archive(_SITE, path, checksums[name]), folder, mirror)
    return names


def scan(corpus: Path, wanted: Sequence[str], keep_case: bool) -> Iterator[Part]:
    """`corpus` is the `LibriSpeech` folder, its parent, or one part."""
    corpus = Path(os.path.abspath(corpus))
    if storage.is_folder(corpus / "LibriSpeech"):
        corpus /= "LibriSpeech"
    folders = (
        [corpus]
        if _is_part(corpus)
        else list(filter(_is_part, (corpus / name for name in storage.list_folder(corpus))))
    )
    if not folders:
        raise UsageError(
            f"{corpus} holds no LibriSpeech part: no <part>/<speaker>/<chapter>/*.trans.txt."
        )
    genders = _genders(folders[0].parent / "SPEAKERS.TXT")
    for folder in folders:
        if not wanted or folder.name in wanted:
            files = list(files_under(folder, (".flac", ".trans.txt")))
            audio = by_stem(path for path in files if not path.lower().endswith(".txt"))
            texts = (path for path in files if path.lower().endswith(".txt"))
            transcripts = (t for path in texts for t in _transcripts(path, genders, keep_case))
            yield paired(folder.name, audio, transcripts)


def _is_part(folder: Path) -> bool:
    return not folder.name.startswith(".") and any(storage.find_matching(folder, "*/*/*.trans.txt"))


def _transcripts(path: str, genders: dict[str, str], keep_case: bool) -> Iterator[Transcript]:
    for number, line in numbered_lines(path):
        name, *words = line.split()
        speaker, text = name.partition("-")[0], " ".join(words)
        gender = {"gender": genders[speaker]} if speaker in genders else {}
        fields = {"speaker": speaker, **gender, "lang": "en"}
        yield Transcript(name, text if keep_case else text.lower(), path, number, fields)


def _genders(path: Path) -> dict[str, str]:
    # Only the first two columns count: a name may itself hold a "|", or any bytes at all.
    content = read_document(path) if storage.is_file(path) else b""
    lines = content.decode(errors="replace").splitlines()
    rows = (line.split("|") for line in lines if not line.startswith(";"))
    return {row[0].strip(): row[1].strip() for row in rows if len(row) > 1}
