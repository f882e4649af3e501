"""Whether rows state the durations that NeMo's Lhotse loader samples by.

That loader takes a row's duration from its audio, unless the row has an offset or a sample rate.
A manifest that rounds its durations then gives other batches than those that follow from it.
"""

import numpy as np

from asrdata.audio.headers import read_info
from asrdata.data.audio_paths import find_audio_files
from asrdata.data.row_fields import get_stated_rate
from asrdata.data.table import Table
from asrdata.data.utterance import Utterance
from asrdata.errors import AsrDataError
from asrdata.runtime.storage import SourceUnavailable
from asrdata.sampling.pool import count_samples

_PROBED_DATASETS = 16
_PROBED_ROWS = 8  # of each dataset: its first, which cost the least to fetch
_TOLERANCE_SECONDS = 1e-7


def find_misstated_row(table: Table, datasets: list[slice]) -> str | None:
    """Describe a row that NeMo gives another duration, if a few headers show one."""
    stride = -(-len(datasets) // _PROBED_DATASETS)
    probed = [np.arange(rows.start, rows.stop)[:_PROBED_ROWS] for rows in datasets[::stride]]
    for utterance in table.fetch_utterances(np.concatenate(probed)):
        seconds = _measure_as_nemo(utterance)
        if abs(seconds - utterance.duration) > _TOLERANCE_SECONDS:
            place = f"{utterance.source.path}:{utterance.line}"
            return f"{place} states {utterance.duration:.9g} s, and NeMo measures {seconds:.9g} s"
    return None


def _measure_as_nemo(utterance: Utterance) -> float:
    """Give the duration of the row's cut. Where its audio is not here, that is the stated one."""
    source = utterance.source
    if utterance.is_cut or not source.format.is_json_manifest:
        return utterance.duration
    rate = get_stated_rate(utterance.row)
    file_seconds = utterance.duration
    if rate is None:
        try:
            header = read_info(find_audio_files(utterance)[0])
        except SourceUnavailable:
            raise
        except (AsrDataError, OSError):
            return utterance.duration
        rate, file_seconds = header.sample_rate, header.seconds
    if utterance.row.get("offset") is None:
        return file_seconds
    samples_left = count_samples(file_seconds, rate) - count_samples(utterance.offset or 0.0, rate)
    return float(min(count_samples(utterance.duration, rate), samples_left) / rate)
