"""The pass over a corpus that stores its features."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrdata.config.features import FeaturizerConfig
from asrdata.data.ledger import Ledger, RowCounts
from asrdata.data.reading import count_utterances, read_utterances
from asrdata.data.resumable_passes import Fold, run_fold
from asrdata.data.sources import Corpus
from asrdata.data.utterance import Utterance
from asrdata.errors import counted
from asrdata.extraction.feature_files import Encoded, Extraction, file_name
from asrdata.extraction.featurizing import featurizing_jobs
from asrdata.extraction.own_features import RECORD, OwnFeatures
from asrdata.results import result_dict
from asrdata.runtime.checkpoint import open_workspace
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.parallel import Jobs

FEATURES_FORMAT_VERSION = 1


@dataclass(frozen=True)
class FeaturesResult:
    output: str
    manifest: str
    format: str
    compressed: bool
    frames: int
    featurizer: FeaturizerConfig
    sources: tuple[str, ...]
    rows: RowCounts
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"Wrote {counted(self.frames, 'frame')} of {self.featurizer.bins} bins for "
            f"{self.rows.utterances:,} of {counted(self.rows.rows, 'row')} "
            f"({self.rows.hours:.2f} h) as {'compressed ' * self.compressed}{self.format}. "
            f"{self.manifest} points to them."
        )

    def to_dict(self) -> dict[str, Any]:
        names = "output", "manifest", "format", "compressed", "frames", "sources"
        fields = {name: getattr(self, name) for name in names}
        return result_dict(self.warnings, self.rows, **fields, featurizer=self.featurizer.to_dict())


@dataclass(frozen=True)
class _Written:
    utterances: int = 0
    seconds: float = 0.0
    frames: int = 0


def store_features(
    corpus: Corpus, extraction: Extraction, output: Path, outputs: Outputs, jobs: Jobs
) -> FeaturesResult:
    about = {}
    if extraction.format == "ark":
        about["frame_shift"] = f"{extraction.config.frame_seconds}\n".encode()
    outputs.claim_folder(output, OwnFeatures(outputs.absolute(output)).includes)
    for name in filter(None, (extraction.archive, *about, RECORD, *extraction.indexes)):
        outputs.check(output / name)

    def utterances(ledger: Ledger) -> Iterator[Utterance]:
        for utterance in read_utterances(corpus, ledger):
            if not extraction.archive and os.path.lexists(path := output / file_name(utterance.id)):
                outputs.check(path)
            yield utterance

    with open_workspace(outputs, output, "features") as workspace:

        def write(written: _Written, shard: list[Encoded]) -> _Written:
            extraction.write_shard(shard, workspace)
            seconds = written.seconds + sum(one.seconds for one in shard)
            frames = written.frames + sum(one.frames for one in shard)
            return _Written(written.utterances + len(shard), seconds, frames)

        fold = Fold(
            title="Featurizing",
            utterances=utterances,
            total=count_utterances(corpus),
            work=extraction.encode_shard,
            merge=write,
            start=_Written(),
            settings=extraction,
        )
        with featurizing_jobs(jobs, extraction.device) as jobs:
            written, ledger = run_fold(fold, corpus, jobs, workspace)
        result = FeaturesResult(
            output=str(output),
            manifest=os.path.join(output, extraction.indexes[-1]),
            format=extraction.format,
            compressed=extraction.compress,
            frames=written.frames,
            featurizer=extraction.config,
            sources=corpus.names,
            rows=ledger.close(written.utterances, written.seconds),
            warnings=tuple(ledger.warnings()),
        )
        stored = {"format_version": FEATURES_FORMAT_VERSION, **result.to_dict()}
        del stored["schema_version"]
        about[RECORD] = json.dumps(stored, indent=1).encode() + b"\n"
        workspace.publish(about, extraction.indexes)
    return result
