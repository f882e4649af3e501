"""The pass over a corpus that stores its features."""

import functools
import json
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrdata.config.features import FeaturizerConfig
from asrdata.data.ledger import RowCounts
from asrdata.data.resumable_passes import ResumablePass
from asrdata.data.selection import Selection, read_selection
from asrdata.data.sources import Corpus
from asrdata.data.utterance import Utterance
from asrdata.errors import Notice, counted
from asrdata.extraction.earlier_outputs import RECORD, EarlierOutputs
from asrdata.extraction.feature_files import LILCOM, EncodedTask, Extraction, name_feature_file
from asrdata.extraction.featurizing import prepare_featurizing
from asrdata.results import Result, result_dict
from asrdata.runtime import storage
from asrdata.runtime.checkpoint import Workspace, open_workspace
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.pacing import MAX_PROCESSES
from asrdata.runtime.parallel import Cluster, Jobs, start_processes, worker_count
from asrdata.runtime.parcels import open_courier

FEATURES_FORMAT_VERSION = 1

_SECONDS_PER_PROCESS = 3600  # of audio, which takes about twice as long as starting a process


@dataclass(frozen=True, repr=False)
class FeaturesResult(Result):
    """The result of `features`.

    Attributes
    ----------
    output : str
        The folder that was written.
    manifest : str
        The manifest that points to the features.
    format : str
        "npy", "ark" or "lhotse".
    compressed : bool
        Whether the features are stored with lossy compression.
    frames : int
        The number of frames in all utterances together.
    featurizer : FeaturizerConfig
        The settings that the features were computed with.
    sources : tuple of str
        The sources that were read.
    rows : RowCounts
        How many `rows` were read, the `utterances` and `hours` that were used, and what was
        `left_out`.
    warnings : tuple of Notice
        What deserves a look. Each is a string with a `code`.

    Examples
    --------
    >>> asrdata.features("dev.json", output="fbank").featurizer.bins
    64
    """

    output: str
    manifest: str
    format: str
    compressed: bool
    frames: int
    featurizer: FeaturizerConfig
    sources: tuple[str, ...]
    rows: RowCounts
    warnings: tuple[Notice, ...]

    def __str__(self) -> str:
        form = f"compressed {self.format}" if self.compressed else self.format
        return (
            f"Wrote {counted(self.frames, 'frame')} of {self.featurizer.bins} bins for "
            f"{self.rows.utterances:,} of {counted(self.rows.rows, 'row')} "
            f"({self.rows.hours:.2f} h) as {form}. "
            f"{self.manifest} points to them."
        )

    def to_dict(self) -> dict[str, Any]:
        names = "output", "manifest", "format", "compressed", "frames", "sources"
        fields = {name: getattr(self, name) for name in names}
        return result_dict(self.warnings, self.rows, **fields, featurizer=self.featurizer.to_dict())


@dataclass(frozen=True)
class _Totals:
    """What has been written so far. Checkpoints store these fields by name."""

    utterances: int = 0
    seconds: float = 0.0
    frames: int = 0


def store_features(
    corpus: Corpus,
    extraction: Extraction,
    output: Path,
    outputs: Outputs,
    jobs: Jobs,
    *,
    perturb_speed: bool = False,
) -> FeaturesResult:
    """Featurize a corpus into the folder `output`, going on from a checkpoint if there is one."""
    metadata_files = {}
    if extraction.format == "ark":
        metadata_files["frame_shift"] = f"{extraction.config.frame_seconds}\n".encode()
    outputs.claim_folder(output, EarlierOutputs(outputs.absolute(output)).includes)
    for name in filter(None, (extraction.archive, *metadata_files, RECORD, *extraction.indexes)):
        outputs.check(output / name)

    with open_workspace(outputs, output, "features") as workspace:
        selection = read_selection(corpus, jobs)
        if perturb_speed:
            selection = selection.perturb_speed()
        check_utterance = None
        if not extraction.archive and _has_arrays(outputs.absolute(output)):
            check_utterance = functools.partial(_check_array_file, outputs, output)
        totals = _run_pass(selection, extraction, workspace, jobs, check_utterance)
        result = FeaturesResult(
            output=str(output),
            manifest=os.path.join(output, extraction.indexes[-1]),
            format=extraction.format,
            compressed=extraction.compress,
            frames=totals.frames,
            featurizer=extraction.config,
            sources=corpus.names,
            rows=selection.ledger.close(totals.utterances, totals.seconds),
            warnings=(*selection.ledger.warnings(), *extraction.warn_of_old_type(workspace)),
        )
        stored = {"format_version": FEATURES_FORMAT_VERSION, **result.to_dict()}
        del stored["schema_version"]
        metadata_files[RECORD] = json.dumps(stored, indent=1).encode() + b"\n"
        workspace.publish(metadata_files, extraction.indexes)
    return result


def _run_pass(
    selection: Selection,
    extraction: Extraction,
    workspace: Workspace,
    jobs: Jobs,
    check_utterance: Callable[[Utterance], None] | None,
) -> _Totals:
    """Store the features of all rows that the workspace does not have yet."""
    with (
        open_courier(workspace.folder, jobs) as courier,
        _choose_workers(extraction, selection, jobs) as workers,
        prepare_featurizing(workers, extraction.device, [extraction.config]) as workers,
    ):

        def write_task(totals: _Totals, encoded: EncodedTask) -> _Totals:
            extraction.write_task(encoded, workspace, courier)
            return _Totals(
                utterances=totals.utterances + len(encoded.matrices),
                seconds=totals.seconds + sum(matrix.seconds for matrix in encoded.matrices),
                frames=totals.frames + sum(matrix.frames for matrix in encoded.matrices),
            )

        features_pass = ResumablePass(
            title="Featurizing",
            work=functools.partial(extraction.encode_task, courier.depot),
            merge=write_task,
            start=_Totals(),
            settings=extraction,
            check_utterance=check_utterance,
            finish_writing=courier.wait,
        )
        return features_pass.run(selection, workers, workspace)


def _has_arrays(folder: Path) -> bool:
    return any(storage.find_matching(folder, "*.npy"))


def _check_array_file(outputs: Outputs, output: Path, utterance: Utterance) -> None:
    """Refuse a user's file in the place of a row's array now, and not after all the work."""
    path = output / name_feature_file(utterance.id)
    if storage.exists_or_is_link(path):
        outputs.check(path)


def _choose_workers(
    extraction: Extraction, selection: Selection, jobs: Jobs
) -> AbstractContextManager[Jobs]:
    """Start processes in place of threads, where those would queue up for lilcom and its GIL."""
    if extraction.archive != LILCOM or extraction.device != "cpu" or isinstance(jobs, Cluster):
        return nullcontext(jobs)
    seconds = selection.table.seconds[selection.rows].sum() * len(selection.speeds)
    count = min(worker_count(jobs), int(seconds / _SECONDS_PER_PROCESS), MAX_PROCESSES)
    return start_processes(count) if count > 1 else nullcontext(jobs)
