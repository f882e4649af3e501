"""Results in a notebook: the view and the picture of each kind of result."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rich.text import Text

from asrdata.reports.notebook import pictures, views
from asrdata.reports.notebook.markup import write_html
from asrdata.reports.picture import Picture
from asrdata.reports.views.corpora import render_prepare, render_steps
from asrdata.reports.views.describe import render_describe
from asrdata.reports.views.elements import Element, View, make_text
from asrdata.reports.views.features import render_compare, render_stats
from asrdata.reports.views.oom import render_oom
from asrdata.reports.views.padding import render_padding
from asrdata.reports.views.pessimistic import render_pessimistic
from asrdata.reports.views.tune import render_tune
from asrdata.results import Result


class Display(NamedTuple):
    """How one kind of result is shown."""

    render: Callable[[Any], View]
    draw: Callable[[Any], Picture]
    view_has_warnings: bool = False


# By the name of the class, since some lie above this package and some would import torch.
DISPLAYS = {
    "CacheResult": Display(views.render_cache, pictures.draw_cache),
    "CheckResult": Display(views.render_check_with_counts, pictures.draw_problems),
    "CompareResult": Display(render_compare, pictures.draw_differences),
    "ConvertResult": Display(
        lambda result: views.render_written_rows(result.rows),
        lambda result: pictures.draw_written_rows(result.rows),
    ),
    "DemoResult": Display(views.render_demo_steps, lambda result: result.report.plot()),
    "DescribeResult": Display(render_describe, pictures.draw_durations),
    "FeaturesResult": Display(
        lambda result: views.render_written_rows(result.rows),
        lambda result: pictures.draw_written_rows(result.rows),
    ),
    "IcefallResult": Display(lambda result: render_steps(result.steps), pictures.draw_steps),
    "OomResult": Display(render_oom, pictures.draw_memory),
    "PaddingResult": Display(render_padding, pictures.draw_padding),
    "PessimisticResult": Display(render_pessimistic, pictures.draw_worst_against_median),
    "PrepareResult": Display(lambda result: render_prepare(result.parts), pictures.draw_parts),
    "ReportResult": Display(
        views.render_report_with_counts, pictures.draw_report, view_has_warnings=True
    ),
    "StatsResult": Display(render_stats, pictures.draw_statistics),
    "TuneResult": Display(render_tune, pictures.draw_trade_offs),
}


def render_html(result: Result) -> str:
    """Write a result's summary, view and warnings as HTML."""
    display = _find_display(result)
    elements = list(display.render(result))
    summary = _take_summary(result, elements)
    return write_html(summary, elements, () if display.view_has_warnings else result.warnings)


def draw_picture(result: Result) -> Picture:
    return _find_display(result).draw(result)


def _find_display(result: Result) -> Display:
    return DISPLAYS[type(result).__name__]


def _take_summary(result: Result, elements: list[Element]) -> Text:
    """Take the line that sums a result up out of its view, or make one if the view has none.

    A terminal is read from its last line, and a notebook's output from its first.
    """
    has_failed = not all(getattr(result, name, True) for name in ("passed", "ready"))
    summary = make_text(str(result), "bold red" if has_failed else "bold")
    for index, element in enumerate(elements):
        if isinstance(element, Text) and element.plain:
            shorter, longer = sorted([element.plain, summary.plain], key=len)
            if longer.startswith(shorter):
                del elements[index]
                return Text(longer, summary.style)
    return summary
