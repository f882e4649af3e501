"""Every number has a limit, and the reference states it."""

import dataclasses
import inspect
import re
import sys

import click
import numpy as np
import pytest

import asrdata
from asrdata.cli.commands import commands
from asrdata.config import augmentation
from asrdata.config.reading import ReadOptions
from asrdata.limits import LIMITS, show_number
from asrdata.results import Result
from asrdata.sampling.settings import NemoLoader
from tests.helpers import ROOT

# Each class of settings, with the arguments that it cannot do without.
SETTINGS = {
    asrdata.SamplerConfig: {},
    asrdata.FeaturizerConfig: {},
    ReadOptions: {},
    NemoLoader: {"use_lhotse": True},
    augmentation.Speed: {},
    augmentation.Gain: {},
    augmentation.WhiteNoise: {},
    augmentation.Noise: {},
    augmentation.SpecAugment: {},
}
# This is no amount: it picks an element of the tuples that the caller's sampler yields.
NOT_AMOUNTS = {"batch_tuple_index", "columns"}


def is_numeric(annotation):
    return bool(re.search(r"\b(int|float)\b", str(annotation)))


NUMERIC_FIELDS = [
    pytest.param(kind, field, id=f"{kind.__name__}.{field.name}")
    for kind in SETTINGS
    for field in dataclasses.fields(kind)
    if is_numeric(field.type)
]


@pytest.mark.parametrize(("kind", "field"), NUMERIC_FIELDS)
def test_every_numeric_field_is_refused_beyond_its_limit(kind, field):
    limit = LIMITS[field.name]
    value = int(limit.largest) * 2
    value = [value] if "Sequence" in str(field.type) else value
    with pytest.raises(asrdata.AsrDataError) as refusal:
        kind(**SETTINGS[kind], **{field.name: value})
    assert field.name in str(refusal.value)
    assert f"beyond the limit of {show_number(limit.largest)}." in str(refusal.value)


def test_all_the_classes_of_settings_were_seen():
    assert len(NUMERIC_FIELDS) > 70


def test_every_numeric_option_is_refused_beyond_its_limit(cli):
    required = {
        "prepare": ["an4", "missing", "-o", "out"],
        "compare": ["--a", "nemo", "--b", "dali"],
        "icefall-librispeech": ["missing", "-o", "out"],
        **dict.fromkeys(("convert", "features", "report"), ("-o", "out")),
    }
    numeric = click.types.IntParamType | click.types.FloatParamType
    options = [
        (name, option)
        for name, command in commands.commands.items()
        for option in command.params
        if isinstance(option.type, numeric)
    ]
    # No float lies beyond the largest.
    bounded = [
        (name, option)
        for name, option in options
        if LIMITS[option.name].largest < sys.float_info.max or option.type is not click.FLOAT
    ]
    assert len(bounded) > 70
    for name, option in bounded:
        value = int(LIMITS[option.name].largest) * 2
        ran = cli(name, *required.get(name, ()), option.opts[0], value)
        assert ran.code == 2, option
        assert f"{option.name} is " in ran.err, option


def test_every_numeric_argument_has_a_limit():
    public = [getattr(asrdata, name) for name in asrdata.__all__]
    # Users make neither errors nor results, and `ReadKwargs` only describes other keywords.
    not_called = (Exception, dict, Result)
    functions = [
        own for own in public if not (isinstance(own, type) and issubclass(own, not_called))
    ]
    names = {
        name
        for function in functions
        for name, argument in inspect.signature(function).parameters.items()
        if is_numeric(argument.annotation) and "Callable" not in str(argument.annotation)
    }
    assert len(names) > 50
    assert {
        name for name in names if not {name, name.removesuffix("s")} & set(LIMITS)
    } == NOT_AMOUNTS


def test_a_number_at_its_limit_is_taken_in_any_type():
    assert asrdata.SamplerConfig(world_size=np.int32(100_000)).world_size == 100_000
    assert asrdata.SamplerConfig(min_speed=0.01, batch_duration=np.float32(9)).min_speed == 0.01


def test_a_long_run_of_a_blend_on_many_ranks_is_well_within_the_limits():
    batches = 500_000 * 64
    assert LIMITS["steps × world_size"].largest > 10 * batches
    assert LIMITS["the number of rows in an endless epoch"].largest > 1000 * batches


def test_the_manual_states_every_limit():
    page = (ROOT / "docs/limits.md").read_text("utf-8")
    stated = {}
    for names, bounds in re.findall(r"^\| (.+?) \| (\d.*?) \|", page, re.MULTILINE):
        stated |= dict.fromkeys(names.replace("`", "").split(", "), bounds)
    expected = {
        name: " to ".join(show_number(bound) for bound in (limit.smallest, limit.largest) if bound)
        for name, limit in LIMITS.items()
    }
    assert stated == expected
