"""The commands `check` and `report`."""

from typing import Any

import click

import asrdata
from asrdata.cli import options
from asrdata.cli.options import Command, Group
from asrdata.cli.output import run_and_print


def _add_model_and_held_out_options(command: Command) -> Command:
    """Add the options that say what the rows are checked against."""
    decorators = [
        click.option(
            "--against", multiple=True, metavar="SOURCE", help="A held-out set. Repeatable."
        ),
        click.option(
            "--labels",
            metavar="CHARACTERS|FILE",
            help="The model's alphabet, or its vocab.json, if no --config has it.",
        ),
        click.option(
            "--subsampling",
            metavar="ENCODER|FACTOR",
            help="Find transcripts too long for quartznet, conformer, citrinet, fastconformer, "
            "zipformer, conv2d or wav2vec2.",
        ),
        click.option(
            "--loss", type=click.Choice(["ctc", "pruned-rnnt"]), default="ctc", show_default=True
        ),
    ]
    for decorate in reversed(decorators):
        command = decorate(command)
    return command


@options.command
@options.sources
@_add_model_and_held_out_options
@click.option(
    "--fix", metavar="OUT", help="Write the usable rows, repaired, and the rejected ones."
)
@click.option(
    "--drop",
    multiple=True,
    metavar="KIND",
    help="With --fix: also leave out the rows with this warning. Repeatable.",
)
@click.option("--all", "list_all", is_flag=True, help="List more than 20 problems of a kind.")
@options.csv
@options.audio
@options.reading
@options.features
@options.running_anywhere
def check(
    list_all: bool, audio: Group, reading: Group, features: Group, running: Group, **arguments: Any
) -> None:
    """List every problem in rows, audio and config. Exits with 1 if there is an error."""
    from asrdata.reports.views.check import render_check

    arguments.update(
        audio=options.choose_audio_mode(audio),
        featurizer=options.make_featurizer_argument(features),
    )
    run_and_print(
        lambda: asrdata.check(**arguments, **reading, **options.pick_worker_arguments(running)),
        lambda result: render_check(result, list_all),
        running,
    )


@options.command
@options.sources
@click.option("-o", "--output", required=True, metavar="FILE.html", help="Where to write.")
@_add_model_and_held_out_options
@click.option("--stats", is_flag=True, help="Add normalization statistics.")
@click.option("--strict", is_flag=True, help="Exit with 1 unless the run is ready to train.")
@click.option("--oom", metavar="FILE", help="Add what `asrdata oom --json` printed for this run.")
@click.option(
    "--listen", type=int, default=0, metavar="N", help="Embed up to N clips of suspect rows."
)
@options.by
@options.audio
@options.sampler
@options.reading
@options.features
@options.running_anywhere
def report(
    strict: bool, audio: Group, reading: Group, features: Group, running: Group, **arguments: Any
) -> None:
    """Say whether a run is ready and what to change, on one HTML page."""
    from asrdata.reports.views.report import render_report

    arguments.update(
        audio=options.choose_audio_mode(audio),
        featurizer=options.make_featurizer_argument(features),
    )
    result = run_and_print(
        lambda: asrdata.report(**arguments, **reading, **options.pick_worker_arguments(running)),
        render_report,
        running,
        view_has_warnings=True,
    )
    if strict and not result.ready:
        raise click.exceptions.Exit(1)
