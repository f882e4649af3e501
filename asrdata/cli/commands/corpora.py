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
@click.option("--transcripts", metavar="FILE", help="A CSV or TSV table, for the folder recipe.")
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
@options.reading
@options.running_anywhere
def convert(reading: Group, running: Group, **arguments: Any) -> None:
    """Write sources as Lhotse cuts, a NeMo manifest, a tarred set, Shar or a Kaldi directory."""
    from asrdata.reports.views.elements import render_summary

    run_and_print(
        lambda: asrdata.convert(**arguments, **reading, **options.pick_worker_arguments(running)),
        render_summary,
        running,
    )
