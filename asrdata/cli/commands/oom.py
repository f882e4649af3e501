"""The command `oom`."""

from typing import Any

import click

import asrdata
from asrdata.cli import options
from asrdata.cli.options import Group
from asrdata.cli.output import run_and_print


@options.command
@options.sources
@click.option(
    "--step", metavar="FILE.py:FACTORY", help="FACTORY(device) returns your training step."
)
@click.option(
    "--model",
    metavar="[nemo|hf:NAME|conformer-ctc|conformer-rnnt]",
    help="Or train the model of --config, one of Hugging Face, or a small built-in one.",
)
@click.option(
    "-o",
    "--output",
    default="oom",
    show_default=True,
    metavar="DIR",
    help="Where failing batches are saved. With --search, the folder or .json of the profile.",
)
@click.option("--device", metavar="DEVICE", help="[default: cuda if there is one, else cpu]")
@click.option("--memory-limit", metavar="SIZE", help="Such as 40GiB.  [default: the device's]")
@click.option("--reserve", default="0", metavar="SIZE", help="Set aside, as for DDP's buffers.")
@click.option("--autocast", is_flag=True, help="Run the step in mixed precision, with bfloat16.")
@click.option("--float16", is_flag=True, help="The same, with float16.")
@click.option("--synthetic", is_flag=True, help="Use noise of the same shapes, and no audio.")
@click.option("--dry-run", is_flag=True, help="Estimate. --device cuda then needs no GPU.")
@click.option(
    "--frontier",
    default=8,
    show_default=True,
    metavar="N",
    help="Also try up to N batches that no other exceeds in rows, seconds and tokens at once.",
)
@click.option("--search", is_flag=True, help="Find the largest batch size for each bucket.")
@click.option(
    "--margin",
    default=0.1,
    show_default=True,
    metavar="FRACTION",
    help="The share of the memory that --search leaves free.",
)
@options.sampler
@options.features
@options.reading
@options.running
def oom(float16: bool, features: Group, reading: Group, running: Group, **arguments: Any) -> None:
    """Run the worst batches through a training step. Exits with 1 if one does not fit."""
    from asrdata.reports.views.oom import render_oom

    arguments.update(featurizer=options.make_featurizer_argument(features))
    if float16:
        arguments.update(autocast="float16")
    run_and_print(
        lambda: asrdata.oom(**arguments, **reading, **options.pick_worker_arguments(running)),
        render_oom,
        running,
    )
