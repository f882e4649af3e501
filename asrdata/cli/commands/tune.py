"""The command `tune`."""

from typing import Any

import click

import asrdata
from asrdata.cli import options
from asrdata.cli.options import Group
from asrdata.cli.output import run_and_print


@options.command
@options.sources
@click.option("-o", "--output", metavar="DIR", help="Save the advice, and a plot.")
@click.option(
    "--temperature",
    type=float,
    metavar="T",
    help="Weigh a blend by hours to the power T: 1 keeps their proportions, 0 evens them out.",
)
@options.sampler
@options.reading
@options.running_anywhere
def tune(reading: Group, running: Group, **arguments: Any) -> None:
    """Choose bucket bins and batch sizes, ready to paste."""
    from asrdata.reports.views.tune import render_tune

    run_and_print(
        lambda: asrdata.tune(**arguments, **reading, **options.pick_worker_arguments(running)),
        render_tune,
        running,
    )
