"""The commands `padding` and `pessimistic`."""

from typing import Any

import click

import asrdata
from asrdata.cli import options
from asrdata.cli.options import Group
from asrdata.cli.output import run_and_print


@options.command
@options.sources
@click.option("--max-padding", type=float, metavar="FRACTION", help="Exit with 1 above this.")
@options.by
@options.csv
@options.sampler
@options.features
@options.reading
@options.running_anywhere
def padding(features: Group, reading: Group, running: Group, **arguments: Any) -> None:
    """Measure padding, steps and the balance between ranks."""
    from asrdata.reports.views.padding import render_padding

    arguments["featurizer"] = options.make_featurizer_argument(features)
    run_and_print(
        lambda: asrdata.padding(**arguments, **reading, **options.pick_worker_arguments(running)),
        render_padding,
        running,
    )


@options.command
@options.sources
@click.option("-o", "--output", metavar="DIR", help="Save each batch as cuts and as a manifest.")
@options.csv
@options.sampler
@options.features
@options.reading
@options.running_anywhere
def pessimistic(features: Group, reading: Group, running: Group, **arguments: Any) -> None:
    """Find the worst batches of a run: at which epoch, step and rank."""
    from asrdata.reports.views.pessimistic import render_pessimistic

    arguments["featurizer"] = options.make_featurizer_argument(features)
    run_and_print(
        lambda: asrdata.pessimistic(
            **arguments, **reading, **options.pick_worker_arguments(running)
        ),
        render_pessimistic,
        running,
    )
