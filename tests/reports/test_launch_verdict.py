"""A launch line is ready only if NeMo, which sees only the config, runs what was judged."""

import json
import shlex
from pathlib import Path

import pytest

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.api.oom import identify_config_model
from tests.helpers import read_rows, row, write_audio, write_rows
from tests.nemo_runs import LAUNCHES, LHOTSE, STEPS, STEREO, write_run
from tests.tokenizer_files import write_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::asrdata.AsrDataWarning")

REPLAYED = (*LHOTSE, STEPS, "++model.train_ds.shard_seed=0")
LIMIT = "++model.train_ds.max_duration=20"


@pytest.fixture
def judge():
    config = write_run()

    def report(*overrides, **arguments):
        return asrdata.report(
            config=config, overrides=overrides, output="r.html", jobs=1, **arguments
        )

    report.config = config
    return report


def find_cause(result, code):
    (cause,) = (cause for cause in result.causes if cause.code == code)
    return cause


@pytest.mark.parametrize(
    ("overrides", "option"),
    [
        ([STEREO], {"channel": "average"}),
        (REPLAYED, {"text_field": "audio_filepath"}),
        (REPLAYED, {"lang_field": "language"}),
        ([], {"tokenizer": "tokenizers/de/tokenizer.model"}),
        (["model.train_ds.manifest_filepath=tarred.json"], {"tarred": "audio_0.tar"}),
    ],
)
def test_an_option_bars_the_run_until_its_override_is_there(judge, overrides, option):
    write_tokenizer("de")
    cause = find_cause(judge(*overrides, **option), "not_in_launch_line")
    assert cause.blocks
    mended = judge(*overrides, *shlex.split(cause.fix), **option)
    assert "not_in_launch_line" not in [cause.code for cause in mended.causes]


@pytest.mark.parametrize(
    "option",
    [
        {"remap": {"/old": "/new"}},
        {"file_root": "."},
        {"sample_rate": 8000},
        {"text_field": "audio_filepath"},
        {"tokenizer": "chars"},
        {"tokenizer": str.split},
        {"sampler": {"world_size": 2}},
    ],
)
def test_an_option_without_an_override_bars_the_run(judge, option):
    cause = find_cause(judge(**option), "not_in_launch_line")
    assert (cause.blocks, cause.fix) == (True, None)


def test_options_that_agree_with_the_config_or_concern_only_asrdata_bar_nothing(judge):
    same = {"sample_rate": 16_000, "text_field": "text", "tokenizer": Path("tokenizers/en")}
    assert judge(**same, min_duration=0, skip_bad=True, allow_remote=True, cache=False).ready


def test_the_fix_for_stereo_audio_is_the_override_that_nemo_trains_on(judge):
    cause = find_cause(judge(STEREO), "multi_channel")
    assert [STEREO, cause.fix] == LAUNCHES["stereo_averaged"][0]
    assert judge(STEREO, cause.fix).ready


def test_a_text_field_that_the_classic_loader_ignores_bars_the_run(judge):
    write_rows("train.json", [{**each, "words": "the dog"} for each in read_rows("train.json")])
    assert find_cause(judge("++model.train_ds.text_field=words"), "text_field_ignored").blocks


def test_a_tokenizers_file_is_replaced_by_its_folder(judge):
    overrides, _ = LAUNCHES["tokenizer_as_file"]
    (cause,) = judge(*overrides).causes
    assert judge(*overrides, cause.fix).ready


def write_last_row(stated, seconds, text):
    """Put a row behind those whose headers the sampler reads."""
    rows = [row(f"m{n}.wav", text="the dog") for n in range(9)]
    for seed, each in enumerate(rows):
        write_audio(each["audio_filepath"], seed=30 + seed)
    write_audio("last.wav", seconds, seed=50)
    write_rows("train.json", [*rows, row("last.wav", stated, text)])


@pytest.mark.parametrize(
    ("stated", "seconds", "text"), [(1500.0, 1.5, "the dog"), (0.2, 2.0, "the lazy dog")]
)
def test_a_wrong_duration_is_named_and_repaired(judge, stated, seconds, text):
    write_last_row(stated, seconds, text)
    result = judge(*REPLAYED, LIMIT)
    cause = result.causes[0]
    assert (cause.code, cause.blocks, cause.blamed[0].line) == ("duration_mismatch", True, 10)
    assert not {"unalignable", "max_duration"} & {cause.code for cause in result.causes}
    assert result.padding.settings.method == "simulation"

    asrdata.check(config=judge.config, overrides=[*REPLAYED, LIMIT], fix="fixed.json", jobs=1)
    assert read_rows("fixed.json")[-1]["duration"] == seconds
    mended = judge(*REPLAYED, LIMIT, "model.train_ds.manifest_filepath=fixed.json")
    assert (mended.ready, mended.padding.settings.method) == (True, "replay")


def test_a_row_that_is_as_long_as_it_says_stays_filtered(judge):
    write_last_row(3.0, 3.0, "the dog")
    overrides = [*REPLAYED, "++model.train_ds.max_duration=2"]
    (group,) = asrdata.check(config=judge.config, overrides=overrides, jobs=1).groups
    assert group.advice == "Raise model.train_ds.max_duration to keep these rows."


def test_statistics_go_by_the_stated_durations_as_they_do_alone(judge):
    write_last_row(1500.0, 1.5, "the dog")
    alone = asrdata.stats(config=judge.config, overrides=[*REPLAYED, LIMIT], jobs=1)
    assert judge(*REPLAYED, LIMIT, stats=True).stats.rows == alone.rows


def test_a_warm_up_must_end_within_the_run(judge):
    (cause,) = judge("++model.optim.sched.warmup_steps=3").causes
    assert (cause.code, cause.blocks) == ("warmup_beyond_run", True)
    assert judge(cause.fix).ready


def test_a_saved_oom_result_must_be_of_the_configs_model(judge):
    def make_step(device):
        return lambda batch: batch.features.mean()

    arguments = {"step": make_step, "device": "cpu", "memory_limit": "1GiB"}
    content = asrdata.oom(config=judge.config, **arguments).to_dict()
    model = identify_config_model(open_inputs(None, judge.config, {}))
    content["probing"] |= {"step": "nemo", "model": model, "optimizer_stepped": True}
    Path("oom.json").write_text(json.dumps(content))
    assert judge("model.optim.lr=0.5", oom="oom.json").ready
    deeper = judge("model.encoder.n_layers=42", oom="oom.json")
    assert not deeper.ready
    assert "encoder.n_layers=1, and this run's 42" in deeper.unchecked[-1].reason
