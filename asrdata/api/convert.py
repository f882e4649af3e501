"""`convert` and `read_cuts`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrdata.api.inputs import Inputs, announce, open_inputs
from asrdata.api.outputs import open_outputs
from asrdata.api.workers import open_workers
from asrdata.config.datasets import Mix, has_weights
from asrdata.config.fields import check_choice, check_number
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.data.convert import FORMATS, write_manifest, write_shards
from asrdata.data.formats.kaldi_dir_writer import write_data_directory
from asrdata.data.ledger import Ledger, RowCounts
from asrdata.data.sources import Sources
from asrdata.errors import UsageError, counted
from asrdata.results import result_dict
from asrdata.runtime.outputs import PathLike

if TYPE_CHECKING:
    from lhotse import CutSet

_ONE_FILE = ("cuts", "nemo")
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
    check_choice("format", to, FORMATS)
    inputs = open_inputs(sources, config, reading)
    corpus, packs_audio = inputs.corpus, to in ("tarred", "shar")
    _check_arguments(inputs, to, packs_audio, trust_manifest, shards)
    if to in _ONE_FILE and str(output).endswith("/"):
        raise UsageError(f"--to {to} writes one file, and {output} names a folder.")
    ledger, notes = Ledger(skip_bad=corpus.options.skip_bad), list[str]()
    with (
        open_workers(jobs, executor, scheduler) as workers,
        open_outputs(inputs) as outputs,
    ):
        target = corpus, to, Path(output), outputs, ledger
        if to == "kaldi":
            rows, notes = write_data_directory(corpus, Path(output), outputs, ledger, workers)
        elif packs_audio:
            rows, shards = write_shards(*target, shards=shards, jobs=workers)
        else:
            rows = write_manifest(*target, trust_manifest=trust_manifest, jobs=workers)
    notes += ledger.warnings()
    if corpus.is_tarred and to in _ONE_FILE:
        notes.append(
            "The output points at shard.tar/member. Plain Lhotse loads that, but scans the tar for "
            "every cut, and NeMo's classic loader cannot: --to shar is the form to train from."
        )
    if to == "cuts" and not str(output).endswith((".jsonl", ".jsonl.gz")):
        notes.append(
            "Lhotse opens cuts only if their name ends in .jsonl or .jsonl.gz, so rename the "
            "output. For a NeMo manifest, give --to nemo."
        )
    if isinstance(corpus.data, Mix):
        notes.append("Each row is written once, in source order: the output has no weights.")
    announce(notes)
    return ConvertResult(str(output), to, shards, corpus.names, rows, tuple(notes))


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


def _check_arguments(
    inputs: Inputs, to: str, packs_audio: bool, trust_manifest: bool, shards: int | None
) -> None:
    if trust_manifest and to not in _ONE_FILE:
        raise UsageError(f"--to {to} needs the audio, so it cannot be used with --trust-manifest.")
    if shards is not None:
        check_number("shards", shards, whole=True)
        if not packs_audio:
            raise UsageError("--shards goes with --to tarred or --to shar.")
    if to == "nemo" and inputs.given.keys() & {"sample_rate", "channel"}:
        raise UsageError(
            "A NeMo manifest points at the files as they are, so it cannot carry --sample-rate or "
            "--channel. Use --to tarred, or set sample_rate and channel_selector in train_ds."
        )
