"""What ESPnet's dumps add to a Kaldi data directory."""

import os

from asrdata.audio.location import PIPE_PREFIX
from asrdata.data.formats.kaldi_dir.tables import TableReader, find_tables
from asrdata.data.sample_rates import CommonRate
from asrdata.data.utterance import Row, Source
from asrdata.runtime.textfiles import read_head

ESPNET_FILES = ("utt2num_samples", "utt2fs", "audio_format")


class EspnetDump:
    """The lengths of a dump's recordings. A directory that is no dump has none of them."""

    def __init__(self, source: Source) -> None:
        folder = os.path.dirname(source.path)
        paths = {os.path.basename(path): path for path in find_tables(folder, ESPNET_FILES)}
        audio_format = paths.pop("audio_format", None)
        # Whether a line of wav.scp has a file for each channel.
        self.lists_channels = audio_format is not None and "multi" in read_head(audio_format)
        self._tables = {name: TableReader(path) for name, path in paths.items()}
        self._common_rate = CommonRate(source)

    def take_duration(self, row: Row) -> float | None:
        """Give the seconds of a row of wav.scp. If they are not stated, its audio has to tell."""
        samples = self._take_count("utt2num_samples", row["id"])
        if not samples:
            return None
        if rate := self._take_count("utt2fs", row["id"]):
            return samples / rate
        audio = row["audio_filepath"]
        path = audio[0] if isinstance(audio, list) else audio
        if path.startswith(PIPE_PREFIX):  # ESPnet leaves no command in a dump.
            return None
        return samples / self._common_rate.find_rate(path)

    def _take_count(self, table: str, key: str) -> int | None:
        entry = self._tables[table].take(key) if table in self._tables else None
        is_count = entry is not None and entry.value.isdigit() and len(entry.value) < 16
        return int(entry.value) if entry and is_count else None
