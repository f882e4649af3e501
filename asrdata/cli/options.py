"""The option groups, each declared once. A group reaches a command as one dict."""

import functools
import json
import math
from collections.abc import Callable
from typing import Any

import click

from asrdata.cli.launch_line import find_config, split_arguments
from asrdata.config.nemo.documents import parse_yaml
from asrdata.config.presets import PRESETS
from asrdata.limits import LIMITS, check_limit
from asrdata.sampling.kinds import ENGINES, SAMPLERS

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]
Group = dict[str, Any]  # the values of one group of options, by name


class GroupedOption(click.Option):
    """An option that the help lists under a heading. Left out, it is None, for a config to fill."""

    def __init__(self, *declarations: str, help: str, **settings: Any) -> None:
        settings.setdefault("default", None)
        super().__init__(declarations, help=help, **settings)
        self.heading = "Options"


def _make_group(heading: str, argument: str, *options: GroupedOption) -> Decorator:
    """Make a decorator that adds the options, and passes their values as one dict, `argument`."""
    for option in options:
        option.heading = heading

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def collect(**values: Any) -> Any:
            group = {option.name: values.pop(str(option.name)) for option in options}
            return command(**{argument: group}, **values)

        collect.__click_params__ = [*reversed(options), *getattr(command, "__click_params__", [])]  # type: ignore[attr-defined]
        return collect

    return decorate


def _parse_numbers(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        values = json.loads(f"[{text.replace('(', '[').replace(')', ']')}]")
    except (ValueError, RecursionError):
        raise click.BadParameter("give numbers with commas between, such as 5,10,20") from None
    in_brackets = len(values) == 1 and isinstance(values[0], list)
    return values[0] if in_brackets else values


def _parse_pairs(_context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    if any("=" not in text for text in texts or ()):
        raise click.BadParameter(f"write it as {option.metavar}")
    return dict(text.split("=", 1) for text in texts) if texts else None


def _parse_fields(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    pairs = _parse_pairs(context, option, texts) or {}
    return {name: parse_yaml(value, f"--set {name}") for name, value in pairs.items()}


def _parse_channel(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    return click.INT(text, option, context) if text and text.isdecimal() else text


_option = GroupedOption

# fmt: off
reading = _make_group(
    "Rows", "reading",
    _option("--min-duration", type=float, metavar="SECONDS", help="Leave out shorter utterances."),
    _option("--max-duration", type=float, metavar="SECONDS",
            help="Leave out longer utterances; inf lifts a config's limit."),
    _option("--max-tokens", type=int, metavar="N", help="Leave out longer transcripts."),
    _option("--skip-bad", is_flag=True, help="Go on without bad rows, and report them."),
    _option("--tokenizer", metavar="chars|words|PATH",
            help="A SentencePiece model, tokenizer.json, .nemo, folder, or the name of a Hugging "
                 "Face model.  [default: chars]"),
    _option("--text-field", metavar="KEY", help="The key of the transcript.  [default: text]"),
    _option("--lang-field", metavar="KEY", help="The key of the language.  [default: lang]"),
    _option("--columns", metavar="ROLE=COLUMN,...",
            help="A table's columns, by name or number: audio=path,text=3,start=begin."),
    _option("--remap", multiple=True, default=(), callback=_parse_pairs, metavar="OLD=NEW",
            help="Replace a path prefix, for data that has moved. Repeatable."),
    _option("--tarred", metavar="PATTERN", help="A tarred set's shards: 'audio_{0..511}.tar'."),
    _option("--tar-index", metavar="PATTERN", help="DALI's .index files for those shards."),
    _option("--file-root", metavar="DIR", help="Where relative paths start, as for a file_list."),
    _option("--sample-rate", type=int, metavar="HZ", help="Resample audio to this rate."),
    _option("--channel", callback=_parse_channel, metavar="N|average", help="Make audio mono."),
    _option("--trim-to-supervisions", is_flag=True,
            help="Read each supervision of a cut as an utterance."),
    _option("--allow-pipes", is_flag=True, help="Let commands in the sources run."),
    _option("--allow-remote", is_flag=True, help="Open the URLs that manifests and configs name."),
    _option("--cache/--no-cache", help="Keep a large corpus's lengths on disk.  [default: on]"),
)

sampler = _make_group(
    "Sampler", "sampler",
    _option("--sampler", "kind", type=click.Choice(SAMPLERS),
            help="Lhotse's DynamicBucketingSampler or DynamicCutSampler, NeMo's classic loader, "
                 "Hugging Face's group_by_length, or PlannedSampler.  [default: bucketing]"),
    _option("--batch-duration", type=float, metavar="SECONDS",
            help="Per batch: Lhotse's max_duration.  [default: 600]"),
    _option("--batch-size", type=int, metavar="N",
            help="Alone, a fixed size; beside --batch-duration, Lhotse's max_cuts."),
    _option("--quadratic-duration", type=float, metavar="SECONDS",
            help="A row of d seconds counts as d + d²/SECONDS."),
    _option("--budget", metavar="LIMITS",
            help="For planned and tune: such as 'B*T + 0.01*B*T*U <= 900, B <= 128'."),
    _option("--memory-profile", metavar="FILE", help="For planned and tune: from oom --search."),
    _option("--num-buckets", type=int, metavar="N", help="[default: 30]"),
    _option("--token-buckets", type=int, metavar="N",
            help="For planned and tune: divide each bucket by tokens.  [default: 1]"),
    _option("--bins", callback=_parse_numbers, metavar="EDGES",
            help="Inclusive upper edges: 5,10,20 or [[5,40],[5,80],...] with tokens."),
    _option("--bucket-batch-sizes", callback=_parse_numbers, metavar="SIZES",
            help="One for each bin."),
    _option("--bins-estimate-rows", type=int, metavar="N",
            help="Estimate bins from the first N rows.  [default: 10000]"),
    _option("--buffer-size", type=int, metavar="ROWS", help="[default: 20000]"),
    _option("--sync-buckets/--no-sync-buckets", help="Ranks aim for one bucket.  [default: on]"),
    _option("--shuffle/--no-shuffle", help="[default: on]"),
    _option("--drop-last/--no-drop-last", help="[default: off]"),
    _option("--seed", type=int, metavar="N", help="[default: 0]"),
    _option("--world-size", type=int, metavar="RANKS", help="[default: 1]"),
    _option("--gradient-accumulation-steps", type=int, metavar="N",
            help="For grouped and oom: the batches in an update.  [default: 1]"),
    _option("--epochs", type=int, metavar="N",
            help="Left out, a config's trainer sets it.  [default: 1]"),
    _option("--steps", type=int, metavar="N", help="Per epoch and rank, for endless sources."),
    _option("--whole-run", is_flag=True, help="Scan all of the trainer's run, however long."),
    _option("--perturb-speed/--no-perturb-speed",
            help="Before sampling, add every row at 0.9 and 1.1 times its speed."),
    _option("--min-speed", type=float, metavar="FACTOR",
            help="After sampling, rows may be slowed to this speed. Assumes the worst."),
    _option("--concatenate", type=float, metavar="FACTOR",
            help="After sampling, CutConcatenate with this duration_factor."),
    _option("--concatenate-gap", type=float, metavar="SECONDS", help="[default: 1]"),
    _option("--engine", type=click.Choice(ENGINES),
            help="Record Lhotse's real sampler, or NeMo's real loader.  [default: auto]"),
)

features = _make_group(
    "Features", "features",
    _option("--preset", type=click.Choice(list(PRESETS)), help="[default: nemo]"),
    _option("--set", multiple=True, default=(), callback=_parse_fields, metavar="FIELD=VALUE",
            help="Change a featurizer field, such as features=80. Repeatable."),
)

_PRINTING = (
    _option("--json", is_flag=True, help="Print the result as one JSON object."),
    _option("--quiet", "-q", is_flag=True, help="Show no progress and no warnings."),
    _option("--debug", is_flag=True, help="Show the traceback of an error."),
)
_RUNNING = (
    _option("--jobs", "-j", type=click.IntRange(min=1), metavar="N", help="[default: all cores]"),
    *_PRINTING,
)
printing = _make_group("Running", "running", *_PRINTING)
running = _make_group("Running", "running", *_RUNNING)
running_anywhere = _make_group(
    "Running", "running",
    _option("--scheduler", metavar="ADDRESS", help="Read rows and audio on this Dask cluster."),
    *_RUNNING,
)

audio = _make_group(
    "Audio", "audio",
    _option("--decode", is_flag=True, help="Decode every sample, and not just the headers."),
    _option("--no-audio", is_flag=True, help="Open no audio."),
)
# fmt: on

by = click.option(
    "--by", metavar="NAME", help="Show exposure by language, or any tag or field, not by source."
)
csv = click.option("--csv", metavar="FILE", help="Also write the result's table as CSV.")
device = click.option("--device", default="cpu", show_default=True, metavar="DEVICE")


def sources(command: Command) -> Command:
    """Add the sources, and the parts of a NeMo script's launch line."""

    @functools.wraps(command)
    def read_launch_line(
        sources: tuple[str, ...],
        config: str | None,
        config_path: str | None,
        config_name: str | None,
        **values: Any,
    ) -> Any:
        paths, overrides = split_arguments(sources)
        config = find_config(config, config_path, config_name)
        return command(sources=paths, config=config, overrides=overrides or None, **values)

    config_help = "A NeMo training YAML, a .nemo archive or a recipe's config. Options override it."
    decorators = [
        click.argument("sources", nargs=-1, metavar="SOURCE... [KEY=VALUE]...", type=click.Path()),
        click.option("--config", metavar="FILE", help=config_help),
        click.option("--config-path", "-cp", metavar="DIR", help="The folder of --config-name."),
        click.option("--config-name", "-cn", metavar="NAME", help="The config, as Hydra names it."),
    ]
    for decorate in reversed(decorators):
        decorate(read_launch_line)
    return read_launch_line


def pick_worker_arguments(running: dict[str, Any]) -> dict[str, Any]:
    return {name: running[name] for name in ("jobs", "scheduler") if name in running}


def make_featurizer_argument(features: dict[str, Any]) -> dict[str, Any]:
    return {"preset": features["preset"], **features["set"]}


def choose_audio_mode(audio: dict[str, Any]) -> str:
    if audio["decode"] and audio["no_audio"]:
        raise click.UsageError("--decode and --no-audio exclude each other.")
    if audio["decode"]:
        return "decode"
    return "none" if audio["no_audio"] else "headers"


class GroupedCommand(click.Command):
    """A command whose help lists its options by group."""

    def invoke(self, context: click.Context) -> Any:
        """Refuse a number beyond its limit before the command imports or reads anything."""
        featurizer_fields = context.params.get("set") or {}
        for name, value in [*context.params.items(), *featurizer_fields.items()]:
            is_finite_number = isinstance(value, int | float) and abs(value) < math.inf
            if is_finite_number and name in LIMITS:
                check_limit(name, value)
        return super().invoke(context)

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(context):
            record = parameter.get_help_record(context)
            if isinstance(parameter, click.Option) and record:
                sections.setdefault(getattr(parameter, "heading", "Options"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def command(function: Command) -> click.Command:
    """Make a command of a function, with its options listed by group."""
    return click.command(cls=GroupedCommand)(function)
