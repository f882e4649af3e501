"""The commands. Each calls the function of its name, which is imported only then."""

from collections.abc import Iterator
from typing import Any

import click

import asrdata
from asrdata.cli import options
from asrdata.cli.output import run
from asrdata.corpora.registry import RECIPE_MODULES
from asrdata.data.formats import list_writable_formats

Group = dict[str, Any]


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(asrdata.__version__, message="asrdata %(version)s")
@click.option("--debug", is_flag=True, expose_value=False, hidden=True)
def commands() -> None:
    """Check speech data and its batches before training.

    A SOURCE is a NeMo manifest (also a.json,b.json or a brace pattern), a tarred set, Lhotse cuts,
    a Shar folder, a Kaldi data directory, an input_cfg list or DALI's file_list. Start with
    `asrdata demo`.
    """


commands.command_class = options.GroupedCommand


def _views() -> Any:
    from asrdata.reports import terminal

    return terminal


@commands.command()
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
    run(
        lambda: asrdata.prepare(**arguments, **options.workers_of(running)),
        lambda result: _views().render_prepare(result.parts),
        running,
    )


@commands.command()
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
    run(
        lambda: asrdata.convert(**arguments, **reading, **options.workers_of(running)),
        lambda result: [_views().make_text(str(result))],
        running,
    )


@commands.command()
@options.sources
@click.option("--against", multiple=True, metavar="SOURCE", help="A held-out set. Repeatable.")
@click.option("--labels", metavar="CHARACTERS", help="The model's alphabet, if no --config has it.")
@click.option(
    "--subsampling",
    metavar="ENCODER|FACTOR",
    help="Find transcripts too long for quartznet, conformer, citrinet, fastconformer, zipformer, "
    "conv2d or wav2vec2.",
)
@click.option("--loss", type=click.Choice(["ctc", "pruned-rnnt"]), default="ctc", show_default=True)
@click.option(
    "--fix", metavar="OUT", help="Write the usable rows, repaired, and the rejected ones."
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
    """List every problem in manifests and audio. Exits with 1 if a row is unusable."""
    arguments.update(audio=options.audio_mode_of(audio), featurizer=options.featurizer_of(features))
    run(
        lambda: asrdata.check(**arguments, **reading, **options.workers_of(running)),
        lambda result: _views().render_check(result, list_all),
        running,
    )


@commands.command()
@options.sources
@click.option("--max-padding", type=float, metavar="FRACTION", help="Exit with 1 above this.")
@options.csv
@options.sampler
@options.reading
@options.running_anywhere
def padding(reading: Group, running: Group, **arguments: Any) -> None:
    """Measure padding, steps and the balance between ranks."""
    run(
        lambda: asrdata.padding(**arguments, **reading, **options.workers_of(running)),
        _views().render_padding,
        running,
    )


@commands.command()
@options.sources
@click.option("-o", "--output", metavar="DIR", help="Save each batch as cuts and as a manifest.")
@options.csv
@options.sampler
@options.reading
@options.running_anywhere
def pessimistic(reading: Group, running: Group, **arguments: Any) -> None:
    """Find the worst batches of a run: at which epoch, step and rank."""
    run(
        lambda: asrdata.pessimistic(**arguments, **reading, **options.workers_of(running)),
        _views().render_pessimistic,
        running,
    )


@commands.command()
@options.sources
@click.option("-o", "--output", metavar="DIR", help="Save the snippets, and a plot.")
@options.sampler
@options.reading
@options.running_anywhere
def tune(reading: Group, running: Group, **arguments: Any) -> None:
    """Choose bucket bins and batch sizes, ready to paste."""
    run(
        lambda: asrdata.tune(**arguments, **reading, **options.workers_of(running)),
        _views().render_tune,
        running,
    )


@commands.command()
@options.sources
@click.option(
    "--step", metavar="FILE.py:FACTORY", help="FACTORY(device) returns your training step."
)
@click.option(
    "--model", type=click.Choice(["conformer-ctc", "conformer-rnnt"]), help="Or try ours."
)
@click.option(
    "-o",
    "--output",
    default="oom",
    show_default=True,
    metavar="DIR",
    help="For failing batches, or the profile.",
)
@click.option("--device", metavar="DEVICE", help="[default: cuda if there is one, else cpu]")
@click.option("--memory-limit", metavar="SIZE", help="Such as 40GiB.  [default: the device's]")
@click.option("--reserve", default="0", metavar="SIZE", help="Set aside, as for DDP's buffers.")
@click.option("--autocast", is_flag=True, help="Run the step in mixed precision, with bfloat16.")
@click.option("--float16", is_flag=True, help="The same, with float16.")
@click.option("--synthetic", is_flag=True, help="Use noise of the same shapes, and no audio.")
@click.option("--dry-run", is_flag=True, help="Estimate with fake tensors.")
@click.option(
    "--frontier", default=8, show_default=True, metavar="N", help="Further batches to try."
)
@click.option("--search", is_flag=True, help="Find the largest batch size for each bucket.")
@click.option(
    "--margin", default=0.1, show_default=True, metavar="FRACTION", help="Kept by --search."
)
@options.sampler
@options.features
@options.reading
@options.running
def oom(float16: bool, features: Group, reading: Group, running: Group, **arguments: Any) -> None:
    """Run the worst batches through a training step. Exits with 1 if one does not fit."""
    arguments.update(featurizer=options.featurizer_of(features))
    if float16:
        arguments.update(autocast="float16")
    run(
        lambda: asrdata.oom(**arguments, **reading, **options.workers_of(running)),
        _views().render_oom,
        running,
    )


@commands.command()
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
    arguments.update(featurizer=options.featurizer_of(features))
    run(
        lambda: asrdata.stats(**arguments, **reading, **options.workers_of(running)),
        _views().render_stats,
        running,
    )


@commands.command()
@options.sources
@click.option("-o", "--output", required=True, metavar="DIR", help="Where to write.")
@click.option(
    "--format", type=click.Choice(["npy", "ark", "lhotse"]), default="npy", show_default=True
)
@click.option("--compress", is_flag=True, help="Lossy: Kaldi's compression, or Lhotse's lilcom.")
@options.device
@options.features
@options.reading
@options.running_anywhere
def features(features: Group, reading: Group, running: Group, **arguments: Any) -> None:
    """Store features, with a manifest that points to them."""
    arguments.update(featurizer=options.featurizer_of(features))
    run(
        lambda: asrdata.features(**arguments, **reading, **options.workers_of(running)),
        lambda result: [_views().make_text(str(result))],
        running,
    )


@commands.command()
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
    run(
        lambda: asrdata.compare(**arguments, **reading, **options.workers_of(running)),
        _views().render_compare,
        running,
    )


@commands.command()
@options.sources
@click.option("-o", "--output", required=True, metavar="FILE.html", help="Where to write.")
@click.option("--stats", is_flag=True, help="Add normalization statistics.")
@options.audio
@options.sampler
@options.reading
@options.features
@options.running_anywhere
def report(audio: Group, reading: Group, features: Group, running: Group, **arguments: Any) -> None:
    """Put all the diagnostics on one HTML page."""
    arguments.update(audio=options.audio_mode_of(audio), featurizer=options.featurizer_of(features))
    run(
        lambda: asrdata.report(**arguments, **reading, **options.workers_of(running)),
        _views().render_report,
        running,
    )


@commands.command()
@click.option("--clear", is_flag=True, help="Remove the files that asrdata wrote there.")
@options.printing
def cache(clear: bool, running: Group) -> None:
    """Show or empty the cache, which lets a second command start at once.

    It is in ASRDATA_CACHE_DIR, or else in your cache folder. ASRDATA_CACHE_GB bounds its size.
    """
    run(
        lambda: asrdata.cache(clear=clear),
        lambda result: [_views().make_text(str(result))],
        running,
    )


@commands.command()
@click.option("-o", "--output", default="data/demo", show_default=True, metavar="DIR")
@options.running
def demo(output: str, running: Group) -> None:
    """Run the whole pipeline on a small synthetic corpus, offline."""
    run(lambda: asrdata.demo(output=output, **options.workers_of(running)), _demo_view, running)


def _demo_view(result: Any) -> Iterator[Any]:
    views = _views()
    batch = f"A Lhotse sampler's first batch gives features shaped {result.batch_shape}."
    steps = {
        "asrdata prepare": views.render_prepare(result.prepare.parts),
        "asrdata convert": [views.make_text(str(result.convert))],
        "asrdata check": views.render_check(result.report.check),
        "asrdata padding": views.render_padding(result.report.padding),
        "asrdata pessimistic": views.render_pessimistic(result.pessimistic),
        "asrdata tune": [views.make_text(str(result.tune))],
        "asrdata oom": views.render_oom(result.oom)
        if result.oom
        else ["Skipped: see the warning."],
        "asrdata stats": views.render_stats(result.stats),
        "read_cuts and Featurizer": [views.make_text(batch)],
        "asrdata report": views.render_verdict(result.report),
    }
    yield views.make_text(
        "The audio of this demo is synthetic: speech-like noise with random words."
    )
    for title, view in steps.items():
        yield from ("", views.make_text(f"== {title}", "bold cyan"), *view)
