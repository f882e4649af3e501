"""`report`."""

from dataclasses import replace
from typing import Literal

from typing_extensions import Unpack

from asrdata.api.check_plan import plan_checks
from asrdata.api.check_plan.labels import LabelsLike, find_labels_file
from asrdata.api.inputs import FeaturizerLike, SamplerLike, emit_warnings
from asrdata.api.report_fixes import ReportCall
from asrdata.api.report_memory import describe_run_to_match
from asrdata.api.report_parts import measure_parts
from asrdata.api.runs import RunOpener, RunSources
from asrdata.api.workers import ExecutorLike, open_workers
from asrdata.config.fields import check_number
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.data.sources import Sources
from asrdata.diagnostics.batches.grouping import check_grouping
from asrdata.diagnostics.oom.result import OomResult
from asrdata.diagnostics.verdict.judging import find_causes, rank_causes, reword_gaps
from asrdata.diagnostics.verdict.memory import judge_memory
from asrdata.diagnostics.verdict.oom_file import load_oom_result
from asrdata.reports.result import ReportResult
from asrdata.runtime.storage import PathLike


@document_reading_options
def report(
    sources: RunSources = None,
    *,
    output: PathLike,
    config: ConfigLike | None = None,
    sampler: SamplerLike = None,
    featurizer: FeaturizerLike = None,
    audio: Literal["headers", "decode", "none"] = "headers",
    against: Sources | None = None,
    labels: LabelsLike | None = None,
    subsampling: str | int | None = None,
    loss: Literal["ctc", "pruned-rnnt"] = "ctc",
    stats: bool = False,
    by: str | None = None,
    oom: PathLike | OomResult | None = None,
    listen: int = 0,
    jobs: int | None = None,
    executor: ExecutorLike = None,
    scheduler: str | None = None,
    **reading: Unpack[ReadKwargs],
) -> ReportResult:
    """Say whether a run is ready and what to change, on one self-contained HTML page.

    Bad rows are among the result's causes, and raise no error.

    Parameters
    ----------
    sources : path, lhotse.CutSet, list of them, sampler or DataLoader, optional
        The rows to read: NeMo manifests, a tarred set, Lhotse cuts, a Shar folder, a Kaldi data
        directory, an input_cfg list or DALI's file_list. By default, the training data of `config`.
        Given a Lhotse sampler, a `PlannedSampler`, a `DataLoader` over either, or the result of
        `make_dataloader`, the result describes its batches on every rank, and leaves it as it is.
        It brings its own data and settings, so `sampler` may only have `epochs` and `steps`.
    output : path
        The HTML file to write.
    config : path or mapping, optional
        A NeMo training config or a .nemo archive. It supplies whatever the other arguments leave
        out.
    sampler : SamplerConfig or dict, optional
        How rows become batches. A `SamplerConfig` stands alone, and a dict of its fields changes
        what `config` says. By default, Lhotse's bucketing with 600 seconds in a batch.
    featurizer : Featurizer, FeaturizerConfig, dict or str, optional
        The features. A name chooses a preset, and a dict of fields changes what `config` says. By
        default, the preprocessor of `config`, or else the "nemo" preset.
    audio : {"headers", "decode", "none"}, default "headers"
        Whether the check reads each file's header, decodes all its samples, or opens no audio.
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
    stats : bool, default False
        Add normalization statistics, for which all the audio is decoded.
    by : str, optional
        What the table of what the run draws is grouped by: "language", or any tag or field of the
        rows. By default, the source.
    oom : path or OomResult, optional
        The result of `oom` for this run, or a file with what ``asrdata oom --json`` printed. The
        verdict then covers memory too.
    listen : int, default 0
        How many short clips of suspect rows the page embeds.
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
    ReportResult
        The verdict, its causes, what was not checked, and the result of each diagnostic.

    Examples
    --------
    >>> result = asrdata.report("train.json", output="report.html", sampler={"num_buckets": 3})
    >>> result.ready
    True
    """
    from asrdata.reports.page import render_page

    check_grouping(by)
    check_number("listen", listen, whole=True, minimum=0)
    oom_path = None if isinstance(oom, OomResult) else oom
    saved_oom = None if oom is None else load_oom_result(oom)
    opener = RunOpener(sources, config, sampler, reading, skips_bad_rows=True)
    if not opener.is_live:
        opener.follow_featurizer(featurizer)
    plan = plan_checks(
        opener.inputs,
        audio=audio,
        featurizer=featurizer,
        against=against,
        labels=labels,
        subsampling=subsampling,
        loss=loss,
        dataset=opener.dataset,
        has_own_loader=opener.is_live and opener.open_run(None).loading is not None,
    )
    call = ReportCall(
        opener=opener,
        sources=sources,
        config=config,
        sampler=sampler,
        featurizer=featurizer,
        audio=audio,
        reading=reading,
        checking={
            "against": against,
            "labels": labels,
            "subsampling": subsampling,
            "loss": None if loss == "ctc" else loss,
        },
    )
    fixes = call.choose_fix_writer()
    with (
        open_workers(jobs, executor, scheduler) as workers,
        opener.open_outputs(oom_path, find_labels_file(labels), held_out=plan.against) as outputs,
    ):
        outputs.claim_file(output)
        parts = measure_parts(call, plan, fixes, stats=stats, by=by, workers=workers, jobs=jobs)
        batches = parts.batches
        own = None
        if saved_oom and batches:
            own = describe_run_to_match(call, batches.trial.run, saved_oom, jobs)
        memory = judge_memory(saved_oom, own, fixes)
        causes = [
            *find_causes(plan, parts, memory, fixes, call.find_refusals),
            *call.find_options_beside_config(fixes),
            *call.find_warmup_causes(batches.trial.padding if batches else None),
        ]
        result = ReportResult(
            output=str(output),
            causes=tuple(map(fixes.adapt_cause, rank_causes(causes, parts))),
            check=replace(parts.check, unchecked=reword_gaps(parts.check.unchecked, fixes)),
            description=parts.description,
            padding=batches.trial.padding if batches else None,
            pessimistic=batches.worst if batches else None,
            tuning=batches.tuning if batches else None,
            stats=parts.stats,
            oom=memory.saved,
            _gaps=reword_gaps((*parts.gaps, *memory.gaps), fixes),
        )
        page = render_page(result, batches.trial.run if batches else None, listen=listen)
        outputs.write(output, page.encode(errors="backslashreplace"))
    emit_warnings(result.warnings)
    return result
