"""The commands. Each calls the function of its name.

That function and the terminal's views are imported only then, so that `--help` stays quick.
"""

import click

import asrdata
from asrdata.cli.commands import batches, check, corpora, describe, features, oom, tools, tune

_COMMANDS = (
    corpora.prepare,
    corpora.convert,
    describe.describe,
    check.check,
    check.report,
    batches.padding,
    batches.pessimistic,
    tune.tune,
    oom.oom,
    features.stats,
    features.features,
    features.compare,
    tools.cache,
    tools.demo,
    corpora.icefall_librispeech,
)


@click.group(
    commands=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(asrdata.__version__, message="asrdata %(version)s")
@click.option("--debug", is_flag=True, expose_value=False, hidden=True)
def commands() -> None:
    """Check speech data and its batches before training.

    A SOURCE is a NeMo manifest (also a.json,b.json or a brace pattern), a tarred set, Lhotse cuts,
    a Shar folder, a Kaldi data directory, Parquet, WebDataset, a CSV or TSV table, an input_cfg
    list or DALI's file_list. Start with `asrdata report SOURCE -o run.html`, or `asrdata demo`.
    """
