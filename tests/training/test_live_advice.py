"""Advice about a live sampler names its own arguments, which its user can change."""

import inspect
import re

import pytest
import torch
from lhotse.dataset import DynamicBucketingSampler, DynamicCutSampler

import asrdata
from asrdata.errors import AsrDataError
from asrdata.sampling.argument_names import replace_options
from tests.helpers import ROOT, durations, write_lengths

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def cuts():
    write_lengths("m.json", sorted(durations(200)))
    return asrdata.read_cuts("m.json", trust_manifest=True)


def get_warning(result, code):
    (warning,) = (warning for warning in result.warnings if warning.code == code)
    return warning


@pytest.mark.parametrize("command", [asrdata.padding, asrdata.pessimistic, asrdata.tune])
def test_warnings_about_a_live_sampler_name_no_option(cuts, command):
    sampler = DynamicBucketingSampler(cuts, max_duration=90, num_buckets=4, buffer_size=20)
    result = command(sampler)
    assert [warning for warning in result.warnings if "--" in warning] == []
    own_run = result.before if command is asrdata.tune else result
    assert "Raise buffer_size to" in get_warning(own_run, "starved_buffer")


def test_the_same_run_from_files_names_the_options(cuts):
    settings = {"batch_duration": 90, "num_buckets": 4, "buffer_size": 20}
    result = asrdata.padding("m.json", sampler=settings)
    assert "Raise --buffer-size" in get_warning(result, "starved_buffer")


def test_a_sampler_without_buckets_has_other_names(cuts):
    settings = {"shuffle": True, "shuffle_buffer_size": 10, "drop_last": True}
    result = asrdata.padding(DynamicCutSampler(cuts, max_cuts=7, **settings))
    assert "shuffle_buffer_size to 200" in get_warning(result, "sorted_manifest")
    assert "drop_last=False keeps them" in get_warning(result, "rows_missed")
    with pytest.raises(AsrDataError, match="Use drop_last=False"):
        asrdata.padding(DynamicCutSampler(cuts, max_cuts=999, **settings))


@pytest.mark.parametrize(
    ("make_sampler", "setting"),
    [
        (lambda cuts: DynamicCutSampler(cuts, max_cuts=8), "set max_cuts="),
        (lambda cuts: asrdata.PlannedSampler(cuts, batch_size=8, num_buckets=1), "set budget='B"),
    ],
)
def test_oom_recommends_an_argument_of_the_sampler(cuts, make_sampler, setting):
    def step(batch):
        torch.empty(len(batch.ids), 2**20)

    sampler = make_sampler(cuts)
    limit = {"memory_limit": "30MiB", "frontier": 0}
    result = asrdata.oom(sampler, step=lambda _: step, device="cpu", dry_run=True, **limit)
    assert setting in str(result.recommendation)


@pytest.mark.parametrize(
    ("advice", "expected"),
    [
        ("Cap them with --batch-size (Lhotse's max_cuts).", "Cap them with max_cuts."),
        ("or set --bins 1.5,3,12.25", "or set duration_bins=[1.5,3,12.25]"),
        ("so this uses --num-buckets 5.", "so this uses num_buckets=5."),
        ("`--max-duration 36` helps", "`cuts.filter(lambda cut: cut.duration <= 36)` helps"),
        ("in a--shuffle.json, --unknown 3", "in a--shuffle.json, --unknown 3"),
    ],
)
def test_an_option_takes_its_value_along(advice, expected):
    assert replace_options(advice, "lhotse", asrdata.SamplerConfig()) == expected


def test_every_option_that_the_schedules_of_lhotse_advise_has_an_argument():
    names = "schedule", "schedules/bucketing", "schedules/lhotse", "schedules/streamed"
    code = "".join((ROOT / f"asrdata/sampling/{name}.py").read_text("utf-8") for name in names)
    options = set(re.findall(r"--[a-z][a-z-]+", code)) - {"--steps", "--text-field"}
    arguments = inspect.signature(DynamicBucketingSampler.__init__).parameters
    assert len(options) >= 6
    for option in options:
        assert replace_options(option, "lhotse", asrdata.SamplerConfig()).split("=")[0] in arguments
