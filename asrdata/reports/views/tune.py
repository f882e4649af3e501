"""The result of `tune`."""

import shlex
from dataclasses import replace
from typing import TYPE_CHECKING

from asrdata.data.ledger import format_place
from asrdata.reports.views.elements import (
    FactList,
    TextTable,
    View,
    format_number,
    format_share,
    make_code,
    make_text,
    render_table,
    render_written_files,
)
from asrdata.reports.views.exposure import tabulate_exposure
from asrdata.reports.views.run import list_run_facts
from asrdata.sampling.choosing import models_config_loader

if TYPE_CHECKING:
    from asrdata.diagnostics.batches.trade_offs import TradeOff
    from asrdata.diagnostics.batches.tune import TuneResult


def render_tune(result: "TuneResult") -> View:
    yield FactList(list_run_facts(result.before.rows, result.before.settings))
    tables = [
        tabulate_before_and_after(result),
        tabulate_trade_offs(result),
        tabulate_outliers(result),
        tabulate_savings(result),
    ]
    if result.input_cfg:
        exposure = tabulate_exposure(result.after)
        tables.append(replace(exposure, note=f"With the new weights. {exposure.note}"))
    for table in tables:
        if table.rows:
            yield ""
            yield from render_table(table)
    if not result.improves:
        yield ""
        yield make_text("The settings below pad no less than your run does now.", "bold")
    advice = {
        "For NeMo, merge into the config": result.nemo_yaml,
        "Or add to the end of the launch line": " \\\n".join(
            map(shlex.quote, result.nemo_overrides)
        ),
    }
    if result.before.settings.live_library == "lhotse":  # Its owner has no NeMo config.
        advice.clear()
    if not models_config_loader(result.after.settings.sampler):
        advice["For Lhotse"] = result.lhotse_snippet
    for title, text in advice.items():
        yield ""
        yield make_code(text, title)
    yield from render_written_files(result.files)


def tabulate_before_and_after(result: "TuneResult") -> TextTable:
    headings = ["<", "audio padding", "token padding", "steps", "largest B·T", "mates", "dropped"]
    has_lengths = result.before.settings.length and result.after.settings.length
    if has_lengths:
        headings += ["updates", "hours"]
    rows = []
    for name, run in ("before", result.before), ("after", result.after):
        cells = [
            name,
            f"{run.audio:.2%}",
            f"{run.tokens:.2%}",
            f"{run.steps:,}",
            format_number(run.largest_padded_seconds),
            format_share(run.mates),
            f"{run.dropped.rows:,}",
        ]
        if has_lengths and (length := run.settings.length):
            cells += [f"{length.optimizer_steps:,}", format_number(length.hours)]
        rows.append(tuple(cells))
    return TextTable(tuple(headings), rows)


def tabulate_trade_offs(result: "TuneResult") -> TextTable:
    rows = [
        (
            str(point.num_buckets),
            f"{point.audio:.2%}",
            f"{point.tokens:.2%}",
            f"{point.steps:,}",
            format_share(point.mates),
            f"{point.dropped:,}",
            _remark_on_trade_off(point, result),
        )
        for point in result.trade_offs
    ]
    headings = "buckets", "audio padding", "token padding", "steps", "mates", "dropped", "<"
    note = (
        "One pass over the rows. Mates: pairs in a batch that meet again next epoch. "
        "Choose a row with --num-buckets."
    )
    note = result.before.settings.reword(note)
    return TextTable(headings, rows, note)


def _remark_on_trade_off(point: "TradeOff", result: "TuneResult") -> str:
    remarks = []
    if point.num_buckets == result.recommended_buckets:
        is_worse = point.num_buckets == result.num_buckets and not result.improves
        remarks.append("no better than your run" if is_worse else "recommended")
    elif point.num_buckets == result.num_buckets:
        remarks.append("chosen")
    if point.costs:
        remarks.append(f"costs {', '.join(point.costs)}")
    return "; ".join(remarks)


def tabulate_outliers(result: "TuneResult") -> TextTable:
    is_live = result.before.settings.live_library is not None
    rows = [
        (
            format_place(outlier.row.source, outlier.row.line, outlier.row.id if is_live else None),
            f"{outlier.seconds:.2f}",
            f"{outlier.tokens:,}",
            f"{outlier.batch_size:,}",
        )
        for outlier in result.outliers
    ]
    return TextTable(("<costliest rows", "seconds", "tokens", "largest B"), rows)


def tabulate_savings(result: "TuneResult") -> TextTable:
    rows = [
        (
            f"{saving.max_duration:g}",
            f"{saving.rows_lost:,}",
            f"{saving.hours_lost:.3g}",
            f"{saving.audio:.2%}",
            f"{saving.steps:,}",
        )
        for saving in result.savings
    ]
    limit = "longest cut" if result.before.settings.live_library else "--max-duration"
    return TextTable((limit, "rows lost", "hours lost", "audio padding", "steps"), rows)
