"""`convert` and `read_cuts`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from asrdata.api.inputs import announce, open_inputs
from asrdata.api.outputs import open_outputs
from asrdata.api.workers import open_workers
from asrdata.config.datasets import has_weights
from asrdata.config.fields import check_choice
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.data.convert import check_conversion, convert_corpus
from asrdata.data.formats import list_writable_formats
from asrdata.data.ledger import RowCounts
from asrdata.data.sources import Sources
from asrdata.errors import counted
from asrdata.results import result_dict
from asrdata.runtime.storage import PathLike

if TYPE_CHECKING:
    from lhotse import CutSet

_WEIGHTS_ARE_DROPPED = (
    "read_cuts gives each row once, in source order, and does not apply the weights. To mix by "
    "weight, give the input_cfg itself to PlannedSampler, or the config to make_dataloader."
)


@dataclass(frozen=True)
class ConvertResult:
    output: str
    to: str
    shards: int | None
    sources: tuple[str, ...]
    rows: RowCounts
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        form = self.to if self.shards is None else f"{self.to}, {counted(self.shards, 'shard')}"
        return (
            f"Wrote {self.rows.utterances:,} of {counted(self.rows.rows, 'row')} "
            f"({self.rows.hours:.2f} h) to {self.output} ({form})"
        )

    def to_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("output", "to", "shards", "sources")}
        return result_dict(self.warnings, self.rows, **fields)


def convert(
    sources: Sources | None = None,
    *,
    output: PathLike,
    to: str = "cuts",
    config: ConfigLike | None = None,
    trust_manifest: bool = False,
    shards: int | None = None,
    jobs: int | None = None,
    executor: Any = None,
    scheduler: str | None = None,
    **reading: Any,
) -> ConvertResult:
    """Write the sources as `cuts` or `nemo` (a file), or `tarred`, `shar` or `kaldi` (a folder).

    `trust_manifest` opens no audio: files are taken to be mono, at the rate that the row states
    (or else `sample_rate`, or 16 kHz), and to hold the row's span.
    """
    check_choice("format", to, list_writable_formats())
    inputs = open_inputs(sources, config, reading)
    corpus = inputs.corpus
    check_conversion(
        to, output, trust_manifest=trust_manifest, shards=shards, given_options=inputs.given
    )
    with (
        open_workers(jobs, executor, scheduler) as workers,
        open_outputs(inputs) as outputs,
    ):
        written = convert_corpus(
            corpus, to, output, outputs, trust_manifest=trust_manifest, shards=shards, jobs=workers
        )
    announce(written.warnings)
    return ConvertResult(
        str(output), to, written.shards, corpus.names, written.rows, written.warnings
    )


def read_cuts(
    source: Sources | None = None,
    *,
    config: ConfigLike | None = None,
    trust_manifest: bool = False,
    **reading: Any,
) -> "CutSet":
    """Any source as a lazy CutSet, in source order, with the durations that its rows state.

    Headers are read as the cuts are iterated, unless `trust_manifest` is set. Where audio is
    missing there is a warning, and the cuts still serve a sampler. The weights of a mix are
    not applied, of which there is a warning too.
    """
    from asrdata.training.cutsets import lazy_cuts

    corpus = open_inputs(source, config, reading).corpus
    if has_weights(corpus.data):
        announce([_WEIGHTS_ARE_DROPPED])
    return lazy_cuts(corpus, trust_manifest)
