"""`convert`."""

from dataclasses import dataclass
from typing import Any, Literal

from typing_extensions import Unpack

from asrdata.api.inputs import emit_warnings, open_inputs
from asrdata.api.outputs import open_outputs
from asrdata.api.workers import ExecutorLike, open_workers
from asrdata.config.fields import check_choice
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.data.convert import ConvertSettings, check_conversion, convert_corpus
from asrdata.data.formats import list_writable_formats
from asrdata.data.ledger import RowCounts
from asrdata.data.sources import Sources
from asrdata.errors import Notice, counted
from asrdata.results import Result, result_dict
from asrdata.runtime.storage import PathLike


@dataclass(frozen=True, repr=False)
class ConvertResult(Result):
    """The result of `convert`.

    Attributes
    ----------
    output : str
        The file or folder that was written.
    to : str
        Its format.
    shards : int or None
        The number of shards, if the format has any.
    sources : tuple of str
        The sources that were read.
    rows : RowCounts
        How many `rows` were read, the `utterances` and `hours` that were used, and what was
        `left_out`.
    warnings : tuple of Notice
        What deserves a look. Each is a string with a `code`.

    Examples
    --------
    >>> result = asrdata.convert("train.json", output="cuts.jsonl.gz")
    >>> result.rows.utterances == result.rows.rows
    True
    """

    output: str
    to: str
    shards: int | None
    sources: tuple[str, ...]
    rows: RowCounts
    warnings: tuple[Notice, ...]

    def __str__(self) -> str:
        form = self.to if self.shards is None else f"{self.to}, {counted(self.shards, 'shard')}"
        return (
            f"Wrote {self.rows.utterances:,} of {counted(self.rows.rows, 'row')} "
            f"({self.rows.hours:.2f} h) to {self.output} ({form})"
        )

    def to_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("output", "to", "shards", "sources")}
        return result_dict(self.warnings, self.rows, **fields)


@document_reading_options
def convert(
    sources: Sources | None = None,
    *,
    output: PathLike,
    to: Literal["cuts", "nemo", "tarred", "shar", "kaldi", "files", "lhotse-manifests"]
    | str = "cuts",
    config: ConfigLike | None = None,
    trust_manifest: bool = False,
    shards: int | None = None,
    perturb_speed: bool = False,
    shuffle: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    executor: ExecutorLike = None,
    scheduler: str | None = None,
    **reading: Unpack[ReadKwargs],
) -> ConvertResult:
    """Write sources in another format.

    Parameters
    ----------
    sources : path, lhotse.CutSet or list of them, optional
        The rows to read: NeMo manifests, a tarred set, Lhotse cuts, a Shar folder, a Kaldi data
        directory, an input_cfg list or DALI's file_list. By default, the training data of `config`.
    output : path
        A file for "cuts" and "nemo", and a folder for the other formats.
    to : {"cuts", "nemo", "tarred", "shar", "kaldi", "files", "lhotse-manifests"}, default "cuts"
        Lhotse cuts, a NeMo manifest, NeMo's tarred set, Lhotse Shar, a Kaldi data directory, a
        NeMo manifest with an audio file for each row, or Lhotse's recordings and supervisions.
    config : path or mapping, optional
        A NeMo training config or a .nemo archive. It supplies whatever the other arguments leave
        out.
    trust_manifest : bool, default False
        Open no audio. Each file is taken to be mono, to hold the row's span, and to have the rate
        that the row states, or else `sample_rate`, or else 16 kHz.
    shards : int, optional
        The number of shards for "tarred" and "shar". By default, one for each 1,000 rows.
    perturb_speed : bool, default False
        Add a copy of every row at 0.9 and at 1.1 times its speed, with Lhotse's ids such as
        ``a_sp0.9``. The copies count as rows.
    shuffle : bool, default False
        Write the rows in a random order.
    seed : int, default 0
        The seed of that order.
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
    ConvertResult
        What was written, and which rows were left out.

    Examples
    --------
    >>> asrdata.convert("train.json", output="shar", to="shar", shards=2).shards
    2
    """
    check_choice("format", to, list_writable_formats())
    inputs = open_inputs(sources, config, reading)
    corpus = inputs.corpus
    settings = ConvertSettings(
        to=to,
        trust_manifest=trust_manifest,
        shards=shards,
        perturb_speed=perturb_speed,
        shuffle=shuffle,
        seed=seed,
    )
    check_conversion(settings, output, inputs.given)
    with (
        open_workers(jobs, executor, scheduler) as workers,
        open_outputs(inputs) as outputs,
    ):
        written = convert_corpus(corpus, settings, output, outputs, workers)
    emit_warnings(written.warnings)
    return ConvertResult(
        str(output), to, written.shards, corpus.names, written.rows, written.warnings
    )
