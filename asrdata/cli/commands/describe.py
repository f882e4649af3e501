"""The command `describe`."""

from typing import Any

import click

import asrdata
from asrdata.cli import options
from asrdata.cli.options import Group
from asrdata.cli.output import run_and_print


@options.command
@options.sources
@click.option(
    "--against",
    multiple=True,
    metavar="SOURCE",
    help="A held-out set, to find its unseen words and characters. Repeatable.",
)
@options.csv
@options.reading
@options.running_anywhere
def describe(reading: Group, running: Group, **arguments: Any) -> None:
    """Say what is in a corpus: lengths, speakers, languages, alphabet and vocabulary."""
    from asrdata.reports.views.describe import render_describe

    run_and_print(
        lambda: asrdata.describe(**arguments, **reading, **options.pick_worker_arguments(running)),
        render_describe,
        running,
    )
