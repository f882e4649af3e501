"""The commands `stats`, `features` and `compare`."""

from typing import Any

import click

import asrdata
from asrdata.cli import options
from asrdata.cli.options import Group
from asrdata.cli.output import run_and_print


@options.command
@options.sources
@click.option("-o", "--output", metavar="DIR", help="For mean.npy, std.npy and stats.json.")
@click.option(
    "--estimator",
    type=click.Choice(["pooled", "utterance"]),
    help="For the .npy files.  [default: utterance if the featurizer normalizes, else pooled]",
)
@click.option(
    "--by", type=click.Choice(["speaker", "language", "source"]), help="Also for each group."
)
@click.option(
    "--sample", type=float, metavar="N|SHARE", help="Use a random subset, and give errors."
)
@click.option("--seed", default=0, show_default=True, metavar="N", help="For --sample.")
@click.option("--merge", is_flag=True, help="The sources are the outputs of earlier runs.")
@options.device
@options.features
@options.reading
@options.running_anywhere
def stats(features: Group, reading: Group, running: Group, **arguments: Any) -> None:
    """Compute normalization statistics."""
    from asrdata.reports.views.features import render_stats

    arguments.update(featurizer=options.make_featurizer_argument(features))
    run_and_print(
        lambda: asrdata.stats(**arguments, **reading, **options.pick_worker_arguments(running)),
        render_stats,
        running,
    )


@options.command
@options.sources
@click.option("-o", "--output", required=True, metavar="DIR", help="Where to write.")
@click.option(
    "--format", type=click.Choice(["npy", "ark", "lhotse"]), default="npy", show_default=True
)
@click.option("--compress", is_flag=True, help="Lossy: Kaldi's compression, or Lhotse's lilcom.")
@click.option("--perturb-speed", is_flag=True, help="Add every row at 0.9 and 1.1 times its speed.")
@options.device
@options.features
@options.reading
@options.running_anywhere
def features(features: Group, reading: Group, running: Group, **arguments: Any) -> None:
    """Store features, with a manifest that points to them."""
    from asrdata.reports.views.elements import render_summary

    arguments.update(featurizer=options.make_featurizer_argument(features))
    run_and_print(
        lambda: asrdata.features(**arguments, **reading, **options.pick_worker_arguments(running)),
        render_summary,
        running,
    )


@options.command
@options.sources
@click.option(
    "--a",
    required=True,
    metavar="SPEC",
    help="A preset or a NeMo config; dali:SPEC runs it in DALI.",
)
@click.option(
    "--b", required=True, metavar="SPEC", help="The same. Add ,field=value to change a field."
)
@click.option("--mean-tolerance", default=1e-4, show_default=True)
@click.option("--max-tolerance", default=1e-2, show_default=True)
@options.reading
@options.running
def compare(reading: Group, running: Group, **arguments: Any) -> None:
    """Measure the error between two featurizers. Exits with 1 beyond the tolerance."""
    from asrdata.reports.views.features import render_compare

    run_and_print(
        lambda: asrdata.compare(**arguments, **reading, **options.pick_worker_arguments(running)),
        render_compare,
        running,
    )
