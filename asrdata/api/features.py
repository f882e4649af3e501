"""`features`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrdata.api.inputs import FeaturizerLike, announce, open_inputs
from asrdata.api.outputs import open_outputs
from asrdata.api.workers import open_workers
from asrdata.config.fields import check_choice
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.data.sources import Sources
from asrdata.errors import UsageError
from asrdata.kaldi.writing import check_archive_path
from asrdata.runtime.parallel import check_jobs
from asrdata.runtime.storage import PathLike

if TYPE_CHECKING:
    from asrdata.extraction.storing import FeaturesResult


def features(
    sources: Sources | None = None,
    *,
    output: PathLike,
    format: str = "npy",
    compress: bool = False,
    config: ConfigLike | None = None,
    featurizer: FeaturizerLike = None,
    device: Any = "cpu",
    jobs: int | None = None,
    executor: Any = None,
    scheduler: str | None = None,
    **reading: Any,
) -> "FeaturesResult":
    """Store each utterance's features as (frames, bins), without dither or padding.

    `format` is `npy`, `ark` or `lhotse`, and `compress` makes the last two lossy. After an
    interruption, the same call goes on from the finished shards.
    """
    check_choice("format", format, ("npy", "ark", "lhotse"))
    check_jobs(jobs)
    inputs = open_inputs(sources, config, reading)
    chosen, notes = inputs.featurizer(featurizer)
    if compress and format == "npy":
        raise UsageError("--compress goes with ark or lhotse. For npy, --set dtype=float16.")
    if format == "lhotse" and chosen.trim:
        raise UsageError("Lhotse's features must span their cut. Leave out trim, or use npy.")

    # These import torch, which a wrong call should not have to wait for.
    from asrdata.extraction.feature_files import ARK, Extraction, require_lilcom
    from asrdata.extraction.storing import store_features

    if format == "lhotse" and compress:
        require_lilcom()
    extraction = Extraction(
        format=format,
        compress=compress,
        config=replace(chosen, dither=0.0, pad_to=0, pad_frames=None, layout="frames_first"),
        device=str(device),
        folder=os.path.abspath(output),
    )
    if format == "ark":
        check_archive_path(os.path.join(extraction.folder, ARK))
    with open_workers(jobs, executor, scheduler) as workers, open_outputs(inputs) as outputs:
        result = store_features(inputs.corpus, extraction, Path(output), outputs, workers)
    result = replace(result, warnings=(*notes, *result.warnings))
    announce(result.warnings)
    return result
