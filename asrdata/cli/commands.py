"""The commands. Each calls the function of its name.

That function and the terminal's views are imported only then, so that `--help` stays quick.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

import asrdata
from asrdata.cli import options
from asrdata.cli.output import run_and_print
from asrdata.corpora.registry import RECIPE_MODULES
from asrdata.data.formats import list_writable_formats

if TYPE_CHECKING:
    from rich.console import RenderableType

    from asrdata.reports.terminal import View

Group = dict[str, Any]  # the values of one group of options, by name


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
    from asrdata.reports import terminal

    run_and_print(
        lambda: asrdata.prepare(**arguments, **options.pick_worker_arguments(running)),
        lambda result: terminal.render_prepare(result.parts),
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
    from asrdata.reports import terminal

    run_and_print(
        lambda: asrdata.convert(**arguments, **reading, **options.pick_worker_arguments(running)),
        terminal.render_summary,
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
    from asrdata.reports import terminal

    arguments.update(
        audio=options.choose_audio_mode(audio),
        featurizer=options.make_featurizer_argument(features),
    )
    run_and_print(
        lambda: asrdata.check(**arguments, **reading, **options.pick_worker_arguments(running)),
        lambda result: terminal.render_check(result, list_all),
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
    from asrdata.reports import terminal

    run_and_print(
        lambda: asrdata.padding(**arguments, **reading, **options.pick_worker_arguments(running)),
        terminal.render_padding,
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
    from asrdata.reports import terminal

    run_and_print(
        lambda: asrdata.pessimistic(
            **arguments, **reading, **options.pick_worker_arguments(running)
        ),
        terminal.render_pessimistic,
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
    from asrdata.reports import terminal

    run_and_print(
        lambda: asrdata.tune(**arguments, **reading, **options.pick_worker_arguments(running)),
        terminal.render_tune,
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
    from asrdata.reports import terminal

    arguments.update(featurizer=options.make_featurizer_argument(features))
    if float16:
        arguments.update(autocast="float16")
    run_and_print(
        lambda: asrdata.oom(**arguments, **reading, **options.pick_worker_arguments(running)),
        terminal.render_oom,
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
    from asrdata.reports import terminal

    arguments.update(featurizer=options.make_featurizer_argument(features))
    run_and_print(
        lambda: asrdata.stats(**arguments, **reading, **options.pick_worker_arguments(running)),
        terminal.render_stats,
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
    from asrdata.reports import terminal

    arguments.update(featurizer=options.make_featurizer_argument(features))
    run_and_print(
        lambda: asrdata.features(**arguments, **reading, **options.pick_worker_arguments(running)),
        terminal.render_summary,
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
    from asrdata.reports import terminal

    run_and_print(
        lambda: asrdata.compare(**arguments, **reading, **options.pick_worker_arguments(running)),
        terminal.render_compare,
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
    from asrdata.reports import terminal

    arguments.update(
        audio=options.choose_audio_mode(audio),
        featurizer=options.make_featurizer_argument(features),
    )
    run_and_print(
        lambda: asrdata.report(**arguments, **reading, **options.pick_worker_arguments(running)),
        terminal.render_report,
        running,
    )


@commands.command()
@click.option("--clear", is_flag=True, help="Remove the files that asrdata wrote there.")
@options.printing
def cache(clear: bool, running: Group) -> None:
    """Show or empty the cache, which lets a second command start at once.

    It is in ASRDATA_CACHE_DIR, or else in your cache folder. ASRDATA_CACHE_GB bounds its size.
    """
    from asrdata.reports import terminal

    run_and_print(
        lambda: asrdata.cache(clear=clear),
        terminal.render_summary,
        running,
    )


@commands.command()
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
    from asrdata.reports import terminal

    batch = f"A Lhotse sampler's first batch gives features shaped {result.batch_shape}."
    steps: dict[str, Iterable[RenderableType]] = {
        "asrdata prepare": terminal.render_prepare(result.prepare.parts),
        "asrdata convert": terminal.render_summary(result.convert),
        "asrdata check": terminal.render_check(result.report.check),
        "asrdata padding": terminal.render_padding(result.report.padding),
        "asrdata pessimistic": terminal.render_pessimistic(result.pessimistic),
        "asrdata tune": terminal.render_summary(result.tune),
        "asrdata oom": terminal.render_oom(result.oom),
        "asrdata stats": terminal.render_stats(result.stats),
        "read_cuts and Featurizer": [terminal.make_text(batch)],
        "asrdata report": terminal.render_verdict(result.report),
    }
    notice = "The audio of this demo is synthetic: speech-like noise with random words."
    yield terminal.make_text(notice)
    for title, view in steps.items():
        yield ""
        yield terminal.make_text(f"== {title}", "bold cyan")
        yield from view
