"""AN4: `etc/an4_{train,test}.transcription`, and SPHERE or WAV files under `wav/`."""

import re
from collections.abc import Iterator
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
from asrdata.errors import AsrDataError, UsageError
from asrdata.runtime import storage

ARCHIVE = Archive("https://dldata-public.s3.us-east-2.amazonaws.com", "an4_sphere.tar.gz", None)
_AUDIO_FOLDERS = {"train": "an4_clstk", "test": "an4test_clstk"}
_LINE = re.compile(r"(?:<s>)?(?P<text>.*?)(?:</s>)?\s*\((?P<id>[^()]+)\)")


def scan(request: ScanRequest) -> Iterator[Part]:
    """Yield the parts in the `an4` folder, or in the one above it."""
    corpus = request.corpus
    root = corpus / "an4" if storage.is_folder(corpus / "an4" / "etc") else corpus
    listings = {part: root / "etc" / f"an4_{part}.transcription" for part in _AUDIO_FOLDERS}
    if not any(storage.is_file(listing) for listing in listings.values()):
        raise UsageError(f"{corpus} is not AN4: it has no etc/an4_train.transcription.")
    for part, listing in listings.items():
        if storage.is_file(listing):
            folder = root / "wav" / _AUDIO_FOLDERS[part]
            # NeMo's script leaves a WAV copy beside each SPHERE file; one of the two will do.
            suffixes = (".wav",) if any(storage.find_matching(folder, "*/*.wav")) else (".sph",)
            audio = index_by_stem(find_files(folder, suffixes)) if storage.is_folder(folder) else {}
            yield pair_recordings(part, audio, _read_transcripts(listing, request.keep_case))


def _read_transcripts(path: Path, keep_case: bool) -> Iterator[Transcript]:
    for number, line in read_numbered_lines(path):
        if not (match := _LINE.fullmatch(line)):
            raise AsrDataError(f"{path}:{number}: the line does not end in (utterance-id). Add it.")
        text = " ".join(match["text"].split())
        id_parts = match["id"].split("-")  # as in an406-fcaw-b
        speaker = id_parts[1] if len(id_parts) > 1 else ""
        # A speaker's code is f or m, and then their initials.
        gender = {"gender": speaker[0].upper()} if speaker.startswith(("f", "m")) else {}
        fields = {"speaker": speaker, **gender, "lang": "en"}
        yield Transcript(
            match["id"], text if keep_case else text.lower(), str(path), number, fields
        )


RECIPE = Recipe(scan=scan, choose_download=lambda parts: Download([ARCHIVE], parts))
