"""The commands `prepare` and `convert`."""

from typing import Any

import click

import asrdata
from asrdata.cli import options
from asrdata.cli.options import Group
from asrdata.cli.output import run_and_print
from asrdata.corpora.registry import RECIPE_MODULES
from asrdata.data.formats import list_writable_formats


@options.command
@click.argument("recipe", type=click.Choice(RECIPE_MODULES))
@click.argument("corpus", required=False, type=click.Path())
@click.option("-o", "--output", required=True, metavar="DIR", help="Where to write.")
@click.option("--parts", default="", metavar="A,B|all", help="Only these parts.")
@click.option("--keep-case", is_flag=True, help="Do not lower-case LibriSpeech's or AN4's text.")
@click.option("--transcripts", metavar="FILE", help="A table or list, for the folder recipe.")
@click.option("--columns", metavar="ROLE=COLUMN,...", help="Its columns: audio=path,text=3.")
@click.option("--mirror", metavar="URL", help="Download from here.")
@click.option("--skip-bad", is_flag=True, help="Go on without unreadable audio, and report it.")
@options.running_anywhere
def prepare(running: Group, **arguments: Any) -> None:
    """Turn a corpus into NeMo manifests and Lhotse cuts.

    Without CORPUS, it is downloaded: for librispeech, Mini LibriSpeech unless --parts names others.
    """
    from asrdata.reports.views.corpora import render_prepare

    run_and_print(
        lambda: asrdata.prepare(**arguments, **options.pick_worker_arguments(running)),
        lambda result: render_prepare(result.parts),
        running,
    )


@options.command
@options.sources
@click.option(
    "-o", "--output", required=True, metavar="OUT", help="A file for cuts and nemo; else a folder."
)
@click.option(
    "--to",
    type=click.Choice(list_writable_formats()),
    default="cuts",
    show_default=True,
)
@click.option("--trust-manifest", is_flag=True, help="Open no audio: believe the rows.")
@click.option("--shards", type=int, metavar="N", help="[default: one for each 1,000 rows]")
@click.option("--perturb-speed", is_flag=True, help="Add every row at 0.9 and 1.1 times its speed.")
@click.option("--shuffle", is_flag=True, help="Write the rows in a random order.")
@click.option("--seed", default=0, show_default=True, metavar="N", help="For --shuffle.")
@options.reading
@options.running_anywhere
def convert(reading: Group, running: Group, **arguments: Any) -> None:
    """Write sources in one of Lhotse's, NeMo's or Kaldi's formats."""
    from asrdata.reports.views.elements import render_summary

    run_and_print(
        lambda: asrdata.convert(**arguments, **reading, **options.pick_worker_arguments(running)),
        render_summary,
        running,
    )


@click.command(cls=options.GroupedCommand, hidden=True)
@click.argument("corpus", type=click.Path())
@click.option("-o", "--output", required=True, metavar="DIR", help="icefall's data folder.")
@click.option("--musan", metavar="DIR", help="The noise. Without it, there are no noise cuts.")
@click.option("--parts", default="", metavar="A,B", help="Only these parts of LibriSpeech.")
@click.option("--skip-bad", is_flag=True, help="Go on without unreadable audio, and report it.")
@options.device
@options.running_anywhere
def icefall_librispeech(running: Group, **arguments: Any) -> None:
    """Write what icefall's LibriSpeech recipe reads. `make icefall-librispeech` runs this."""
    from asrdata.api.icefall import prepare_for_icefall
    from asrdata.reports.views.corpora import render_steps

    run_and_print(
        lambda: prepare_for_icefall(**arguments, **options.pick_worker_arguments(running)),
        lambda result: render_steps(result.steps),
        running,
    )
