"""The commands `cache` and `demo`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

import asrdata
from asrdata.cli import options
from asrdata.cli.options import Group
from asrdata.cli.output import run_and_print

if TYPE_CHECKING:
    from asrdata.reports.views.elements import Element, View


@options.command
@click.option("--clear", is_flag=True, help="Remove the files that asrdata wrote there.")
@options.printing
def cache(clear: bool, running: Group) -> None:
    """Show or empty the cache, which lets a second command start at once.

    It is in ASRDATA_CACHE_DIR, or else in your cache folder. ASRDATA_CACHE_GB bounds its size.
    """
    from asrdata.reports.views.elements import render_summary

    run_and_print(
        lambda: asrdata.cache(clear=clear),
        render_summary,
        running,
    )


@options.command
@click.option("-o", "--output", default="data/demo", show_default=True, metavar="DIR")
@options.running
def demo(output: str, running: Group) -> None:
    """Run the whole pipeline on a small synthetic corpus, offline."""
    run_and_print(
        lambda: asrdata.demo(output=output, **options.pick_worker_arguments(running)),
        _render_demo,
        running,
    )


def _render_demo(result: "asrdata.DemoResult") -> "View":
    from asrdata.reports.views.check import render_check
    from asrdata.reports.views.corpora import render_prepare
    from asrdata.reports.views.elements import make_text, render_summary
    from asrdata.reports.views.features import render_stats
    from asrdata.reports.views.oom import render_oom
    from asrdata.reports.views.padding import render_padding
    from asrdata.reports.views.pessimistic import render_pessimistic
    from asrdata.reports.views.report import render_verdict

    assert result.report.padding is not None  # The demo's corpus is sound.
    batch = f"A Lhotse sampler's first batch gives features shaped {result.batch_shape}."
    steps: dict[str, Iterable[Element]] = {
        "asrdata prepare": render_prepare(result.prepare.parts),
        "asrdata convert": render_summary(result.convert),
        "asrdata check": render_check(result.report.check),
        "asrdata padding": render_padding(result.report.padding),
        "asrdata pessimistic": render_pessimistic(result.pessimistic),
        "asrdata tune": render_summary(result.tune),
        "asrdata oom": render_oom(result.oom),
        "asrdata stats": render_stats(result.stats),
        "read_cuts and Featurizer": [make_text(batch)],
        "asrdata report": render_verdict(result.report),
    }
    notice = "The audio of this demo is synthetic: speech-like noise with random words."
    yield make_text(notice)
    for title, view in steps.items():
        yield ""
        yield make_text(f"== {title}", "bold cyan")
        yield from view
