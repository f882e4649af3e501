"""What a run's cuts bring with them, which cuts of noise then have to have as well."""

from typing import Any

import numpy as np

from asrdata.data.clips import inspect_audio
from asrdata.data.cut_features import get_stated_shape
from asrdata.data.cut_fields import has_stored_features, list_plain_cuts, list_supervisions
from asrdata.data.utterance import Utterance
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.oom.probes import StoredFeatures
from asrdata.errors import RowError

_SUPERVISION_FIELDS = ("language", "speaker", "gender", "custom")


def fetch_example(run: Run) -> Utterance:
    """Fetch the first row that the run uses, which stands for the others."""
    first = np.array([run.supply.kept.argmax()], np.int32)
    return run.supply.fetch_utterances(first)[0]


def find_stored_features(example: Utterance) -> StoredFeatures | None:
    """Describe a cut's stored features, if it has any."""
    if not (example.is_cut and has_stored_features(example.row)):
        return None
    try:
        bins = get_stated_shape(example.row).bins
    except RowError as error:
        raise example.error(error) from error
    features = next(list_plain_cuts(example.row))["features"]
    return StoredFeatures(
        extractor=features.get("type"),
        bins=bins,
        frame_shift=features["frame_shift"],
        sample_rate=features["sampling_rate"],
        has_audio=_has_audio(example),
    )


def read_supervision_fields(example: Utterance) -> dict[str, Any]:
    """Read what a dataset may look up in a cut's supervision, beside its text and times."""
    supervisions = list_supervisions(example.row, None) if example.is_cut else []
    first = supervisions[0] if supervisions else {}
    return {key: first[key] for key in _SUPERVISION_FIELDS if key in first}


def _has_audio(example: Utterance) -> bool:
    if not all(part.get("recording") for part in list_plain_cuts(example.row)):
        return False
    try:
        inspect_audio(example)
    except RowError:
        return False
    return True
