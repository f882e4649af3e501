"""`check`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from typing_extensions import Unpack

from asrdata.api.check_plan import plan_checks
from asrdata.api.check_plan.labels import LabelsLike, find_labels_file
from asrdata.api.inputs import FeaturizerLike, emit_warnings, open_inputs
from asrdata.api.outputs import open_outputs
from asrdata.api.workers import ExecutorLike, open_workers
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.data.problem_kinds import KINDS
from asrdata.data.sources import Sources
from asrdata.diagnostics.check.corpus_checks import check_corpus
from asrdata.diagnostics.check.fixing import check_and_fix, refuse_unfixable
from asrdata.diagnostics.check.result import CheckResult
from asrdata.errors import UsageError, unknown_name
from asrdata.reports.csv_export import write_csv
from asrdata.runtime.storage import PathLike


@document_reading_options
def check(
    sources: Sources | None = None,
    *,
    config: ConfigLike | None = None,
    audio: Literal["headers", "decode", "none"] = "headers",
    against: Sources | None = None,
    labels: LabelsLike | None = None,
    subsampling: str | int | None = None,
    loss: Literal["ctc", "pruned-rnnt"] = "ctc",
    featurizer: FeaturizerLike = None,
    fix: PathLike | None = None,
    drop: str | Sequence[str] | None = None,
    csv: PathLike | None = None,
    jobs: int | None = None,
    executor: ExecutorLike = None,
    scheduler: str | None = None,
    **reading: Unpack[ReadKwargs],
) -> CheckResult:
    """List every problem in the rows and their audio.

    Problems are the result, and raise no error.

    Parameters
    ----------
    sources : path, lhotse.CutSet or list of them, optional
        The rows to read: NeMo manifests, a tarred set, Lhotse cuts, a Shar folder, a Kaldi data
        directory, an input_cfg list or DALI's file_list. By default, the training data of `config`.
    config : path or mapping, optional
        A NeMo training config or a .nemo archive. It supplies whatever the other arguments leave
        out. A training config's validation and test sets are checked too, and so is whether NeMo
        would start its run.
    audio : {"headers", "decode", "none"}, default "headers"
        Whether to read each file's header, to decode all its samples, or to open no audio.
    against : path, lhotse.CutSet or list of them, optional
        A held-out set, to look for rows that are also in `sources`.
    labels : str, list of str or path, optional
        The model's alphabet, to find characters outside it: the characters, or a file such as
        vocab.json or tokens.txt that lists them. By default, the labels of `config`.
    subsampling : str or int, optional
        The encoder, to find transcripts that are too long for its frames: "quartznet", "conformer",
        "citrinet", "fastconformer", "zipformer", "conv2d", "wav2vec2", or the factor by which it
        shortens the features. By default, the encoder and the loss of `config`.
    loss : {"ctc", "pruned-rnnt"}, default "ctc"
        The loss that decides how many frames a transcript needs after `subsampling`.
    featurizer : Featurizer, FeaturizerConfig, dict or str, optional
        The features. A name chooses a preset, and a dict of fields changes what `config` says. By
        default, the preprocessor of `config`, or else the "nemo" preset.
    fix : path, optional
        A manifest for the usable rows, repaired. The others go to `<stem>.rejected.jsonl`.
        For Parquet sources it is a Parquet file, which has those rows as they are.
    drop : str or list of str, optional
        Kinds of warning, such as "empty_text", whose rows `fix` leaves out as well.
    csv : path, optional
        A file for the result's table, as CSV.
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
    CheckResult
        The problems, each with its file and line, and what was not checked. `passed` is false if
        there is an error.

    Examples
    --------
    >>> result = asrdata.check("train.json", audio="decode", against="dev.json")
    >>> result.passed
    True
    """
    dropped_kinds = _check_dropped_kinds(drop, fix, reading)
    inputs = open_inputs(sources, config, reading)
    plan = plan_checks(
        inputs,
        audio=audio,
        featurizer=featurizer,
        against=against,
        labels=labels,
        subsampling=subsampling,
        loss=loss,
        fix=fix,
    )
    if fix is not None:
        refuse_unfixable(inputs.corpus, Path(fix))
    with (
        open_workers(jobs, executor, scheduler) as workers,
        open_outputs(inputs, find_labels_file(labels), held_out=plan.against) as outputs,
    ):
        outputs.claim_file(csv)
        if fix is None:
            result = check_corpus(inputs.corpus, plan, workers)
        else:
            result = check_and_fix(inputs.corpus, plan, workers, Path(fix), dropped_kinds, outputs)
        write_csv(result, csv, outputs)
    emit_warnings(result.warnings)
    return result


def _check_dropped_kinds(
    drop: str | Sequence[str] | None, fix: PathLike | None, reading: ReadKwargs
) -> frozenset[str]:
    kinds = frozenset([drop] if isinstance(drop, str) else drop or ())
    for kind in kinds:
        if kind not in KINDS:
            raise unknown_name("kind of problem", kind, KINDS)
    if kinds and fix is None:
        raise UsageError("--drop leaves rows out of what --fix writes. Give --fix OUT.")
    if kinds and reading.get("trim_to_supervisions"):
        raise UsageError(
            "--drop goes by lines, and with --trim-to-supervisions a line has several rows. Write "
            "the trimmed cuts with `asrdata convert` first."
        )
    return kinds
