"""MUSAN, for mixing into speech: `{music,speech,noise}/<source>/*.wav`, without any text."""

from collections.abc import Iterator, Sequence

from asrdata.corpora.archives import Archive
from asrdata.corpora.parts import Part, find_files, make_untranscribed_part
from asrdata.corpora.recipe import Download, Recipe, ScanRequest
from asrdata.errors import UsageError, unknown_name
from asrdata.runtime import storage

ARCHIVE = Archive("https://www.openslr.org", "resources/17/musan.tar.gz", checksum=None)
PARTS = ("music", "speech", "noise")


def choose_download(parts: Sequence[str]) -> Download:
    """Choose the one archive, which holds all parts."""
    for name in parts:
        if name not in (*PARTS, "all"):  # A wrong name should not cost a download of 11 GB.
            raise unknown_name("MUSAN part", name, PARTS)
    return Download([ARCHIVE], parts)


def scan(request: ScanRequest) -> Iterator[Part]:
    """Yield the parts in the `musan` folder, or in the one above it."""
    corpus = request.corpus
    root = corpus / "musan" if storage.is_folder(corpus / "musan") else corpus
    present = [name for name in PARTS if storage.is_folder(root / name)]
    audio = {name: list(find_files(root / name)) for name in present}
    if not any(audio.values()):
        raise UsageError(f"{corpus} is not MUSAN: it has no audio in music/, speech/ or noise/.")
    for name, paths in audio.items():
        if paths:
            yield make_untranscribed_part(name, paths)


RECIPE = Recipe(scan=scan, choose_download=choose_download)
