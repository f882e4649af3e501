"""`features`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from typing_extensions import Unpack

from asrdata.api.inputs import DeviceLike, FeaturizerLike, emit_warnings, open_inputs
from asrdata.api.outputs import open_outputs
from asrdata.api.workers import ExecutorLike, open_workers
from asrdata.config.fields import check_choice
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.data.feature_storage import require_lilcom
from asrdata.data.sources import Sources
from asrdata.errors import UsageError
from asrdata.kaldi.writer import check_archive_path
from asrdata.results import add_warnings
from asrdata.runtime.parallel import check_jobs
from asrdata.runtime.storage import PathLike

if TYPE_CHECKING:
    from asrdata.extraction.storing import FeaturesResult


@document_reading_options
def features(
    sources: Sources | None = None,
    *,
    output: PathLike,
    format: Literal["npy", "ark", "lhotse"] = "npy",
    compress: bool = False,
    perturb_speed: bool = False,
    config: ConfigLike | None = None,
    featurizer: FeaturizerLike = None,
    device: DeviceLike = "cpu",
    jobs: int | None = None,
    executor: ExecutorLike = None,
    scheduler: str | None = None,
    **reading: Unpack[ReadKwargs],
) -> "FeaturesResult":
    """Store each utterance's features as (frames, bins), without dither or padding.

    The same call goes on where an interrupted one stopped.

    Parameters
    ----------
    sources : path, lhotse.CutSet or list of them, optional
        The rows to read: NeMo manifests, a tarred set, Lhotse cuts, a Shar folder, a Kaldi data
        directory, an input_cfg list or DALI's file_list. By default, the training data of `config`.
    output : path
        The folder for the features and their manifest.
    format : {"npy", "ark", "lhotse"}, default "npy"
        A NumPy file for each utterance, a Kaldi archive, or Lhotse cuts with features attached.
    compress : bool, default False
        Store "ark" or "lhotse" with lossy compression.
    perturb_speed : bool, default False
        Add a copy of every row at 0.9 and at 1.1 times its speed, with Lhotse's ids such as
        ``a_sp0.9``. The copies count as rows.
    config : path or mapping, optional
        A NeMo training config or a .nemo archive. It supplies whatever the other arguments leave
        out.
    featurizer : Featurizer, FeaturizerConfig, dict or str, optional
        The features. A name chooses a preset, and a dict of fields changes what `config` says. By
        default, the preprocessor of `config`, or else the "nemo" preset.
    device : str or torch.device, default "cpu"
        Where the features are computed.
    jobs : int, optional
        The number of parallel workers, by default one for each core. It never changes the result.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Workers to run on, in place of our own. They are left running.
    scheduler : str, optional
        The address of a Dask scheduler to run on, in place of `executor`.
    **reading
        Which rows to read, and how: `min_duration` and `max_duration` (seconds), `max_tokens`,
        `skip_bad`, `tokenizer`, `text_field`, `lang_field`, `columns`, `remap`, `tarred`,
        `tar_index`, `file_root`, `sample_rate` (Hz), `channel`, `trim_to_supervisions`,
        `allow_pipes`, `allow_remote` and `cache`.
        Also `overrides`, the launch line's changes to `config`. See `ReadKwargs`.

    Returns
    -------
    FeaturesResult
        The manifest that points to the features, and their number of frames.

    Examples
    --------
    >>> asrdata.features("dev.json", output="fbank", format="ark").manifest
    'fbank/manifest.json'
    """
    check_choice("format", format, ("npy", "ark", "lhotse"))
    check_jobs(jobs)
    inputs = open_inputs(sources, config, reading)
    chosen, notes = inputs.choose_featurizer(featurizer)
    if compress and format == "npy":
        raise UsageError("--compress goes with ark or lhotse. For npy, --set dtype=float16.")
    if format == "lhotse" and chosen.trim:
        raise UsageError("Lhotse's features must span their cut. Leave out trim, or use npy.")

    # These import Numba, which a wrong call should not have to wait for.
    from asrdata.extraction.feature_files import ARK, Extraction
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
        result = store_features(
            inputs.corpus, extraction, Path(output), outputs, workers, perturb_speed=perturb_speed
        )
    result = add_warnings(result, first=notes)
    emit_warnings(result.warnings)
    return result
