from pathlib import Path

import numpy as np
import pytest

import asrdata
from asrdata import SamplerConfig
from asrdata.errors import UsageError
from tests.helpers import durations, row, write_lengths, write_rows, write_tar

TRAINING_YAML = """
name: ???
model:
  sample_rate: 8000
  labels: [" ", a, b]
  train_ds:
    manifest_filepath: ${data.folder}/m.json
    sample_rate: ${..sample_rate}
    batch_size: 16
    shuffle: true
    max_duration: 16.7
    trim_silence: true
  preprocessor:
    _target_: nemo.collections.asr.modules.AudioToMelSpectrogramPreprocessor
    sample_rate: ${model.sample_rate}
    features: &mels 40
    dither: 1e-05
  encoder: {feat_in: *mels, scale: "${multiply:2,3}"}
data: {folder: .}
trainer: {devices: 2, num_nodes: 2, limit_train_batches: 1.0}
"""


@pytest.fixture(autouse=True)
def manifest(in_empty_folder):
    return write_lengths("m.json", durations(2000))


def padding(sampler=None, **train_ds):
    section = {"manifest_filepath": "m.json", "use_lhotse": True, "shuffle": True, **train_ds}
    reading = {"tokenizer": section.pop("tokenizer", None)}
    return asrdata.padding(config={"train_ds": section}, sampler=sampler, **reading)


def test_a_training_yaml_gives_data_filters_sampler_and_features():
    Path("train.yaml").write_text(TRAINING_YAML)
    result = asrdata.padding(config="train.yaml")
    sampler = result.settings.sampler
    assert (sampler.kind, sampler.batch_size, sampler.world_size, sampler.steps) == (
        "fixed",
        16,
        4,
        None,
    )
    assert result.rows.utterances == (durations(2000) <= 16.7).sum()
    assert result.settings.method == "simulation"
    assert any("trim_silence" in warning for warning in result.warnings)
    config = asrdata.Featurizer.from_nemo("train.yaml").config
    assert (config.sample_rate, config.features, config.dither, config.pad_to) == (
        8000,
        40,
        1e-5,
        16,
    )


def test_options_override_the_config():
    Path("train.yaml").write_text(TRAINING_YAML)
    result = asrdata.padding(config="train.yaml", max_duration=99, sampler={"batch_duration": 90})
    assert (result.rows.utterances, result.settings.sampler.kind) == (2000, "bucketing")
    sized = {"bucket_duration_bins": [5, 40], "bucket_batch_size": [9, 3]}
    assert len(padding({"num_buckets": 5, "batch_duration": 90}, **sized).buckets) == 5
    assert padding({"kind": "fixed", "batch_size": 10}, **sized).steps == 200


def test_an_old_archive_is_read_without_unpickling():
    config = b"preprocessor: {cls: x.AudioToMelSpectrogramPreprocessor, params: {n_window_size: 441, window_size: null, sample_rate: 22050}}"  # noqa: E501
    write_tar(
        "old.nemo", {"./model_weights.ckpt": b"not a pickle", "./model_config.yaml": config}, "w:gz"
    )
    assert asrdata.Featurizer.from_nemo("old.nemo").config.window_samples == 441


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train_ds: [", r"c.yaml:\d+: not valid YAML"),
        ("model: {encoder: {}}", "neither a train_ds nor a preprocessor"),
        ("train_ds: {manifest_filepath: '???'}", "There is no data"),
        ("train_ds: {manifest_filepath: '${nowhere}'}", r"cannot resolve \$\{nowhere\}"),
        ("train_ds: {manifest_filepath: '${.manifest_filepath}'}", "refers to itself"),
        ("train_ds: {manifest_filepath: m.json, batch_size: many}", "batch_size must be a whole"),
        ("train_ds: {input_cfg: c2.yaml}", "includes itself"),
        ("train_ds: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_a_bad_config_says_what_is_wrong(text, message):
    Path("c.yaml").write_text(text)
    Path("c2.yaml").write_text("- {type: group, input_cfg: c2.yaml}")
    with pytest.raises(UsageError, match=message):
        asrdata.padding(config="c.yaml")


@pytest.mark.parametrize(
    "fields",
    [
        {"batch_duration": 0},
        {"batch_duration": float("nan")},
        {"bins": [3, 2]},
        {"bins": [1, 2], "bucket_batch_sizes": [1]},
        {"bins": [(1, 2)]},
        {"kind": "fixed"},
        {"kind": "bucket"},
        {"world_size": 1.5},
    ],
)
def test_bad_sampler_settings_fail_in_the_constructor(fields):
    with pytest.raises(UsageError):
        SamplerConfig(**fields)


def test_bins_are_evenly_spaced_under_a_max_duration():
    result = padding(use_bucketing=True, num_buckets=4, max_duration=20, batch_duration=100)
    assert result.settings.bins == (5.0, 10.0, 15.0)


def test_num_buckets_alone_does_not_bucket():
    result = padding(num_buckets=30, batch_duration=200)
    assert result.audio > 0.5
    assert "Set use_bucketing: true" in result.warnings[0]


def test_trng_loses_rows_and_an_integer_seed_does_not():
    settings = {
        "use_bucketing": True,
        "num_buckets": 10,
        "batch_duration": 100,
        "concurrent_bucketing": False,
    }
    lossy = padding({"world_size": 8}, **settings)
    assert lossy.settings.method == "simulation"
    assert 0.2 < lossy.dropped.rows / 2000 < 0.4
    assert "Set shard_seed to an integer" in lossy.warnings[0]
    exact = padding({"world_size": 8}, **settings, shard_seed=1)
    assert (exact.settings.method, exact.dropped.rows, exact.warnings) == ("replay", 0, ())


def test_token_limits_need_a_tokenizer_and_are_accounted_for():
    with pytest.raises(UsageError, match="--tokenizer"):
        padding(batch_duration=100, max_tps=13)
    result = padding(batch_duration=100, max_tps=13, tokenizer="chars")
    assert 800 < result.rows.left_out["max_tps"].rows < 1200
    bins = {
        "bucket_duration_bins": [[5, 40], [40, 700]],
        "bucket_batch_size": [9, 3],
        "tokenizer": "chars",
    }
    assert padding(**bins).dropped.rows > 100
    assert padding(**bins, bucketing_2d_strict_mode=False).dropped.rows == 0


def tarred(folder, seconds, shards):
    rows = [
        row(f"{folder}{n}.wav", float(s), shard_id=n * shards // len(seconds))
        for n, s in enumerate(seconds)
    ]
    return write_rows(f"{folder}/tarred_audio_manifest.json", rows)


def test_an_integer_seed_on_tarred_data_gives_every_rank_the_same_batches():
    settings = {
        "manifest_filepath": tarred("t", durations(2000), 8),
        "batch_size": 10,
        "num_workers": 1,
    }
    same = padding({"world_size": 2, "steps": 20}, **settings, shard_seed=0)
    assert (same.steps, same.duplicated.rows >= 200, same.waiting) == (20, True, pytest.approx(0))
    assert "100% overlap" in same.warnings[0]
    distinct = padding({"world_size": 2, "steps": 20}, **settings, shard_seed="randomized")
    assert (distinct.duplicated.rows < 100, distinct.warnings) == (True, ())
    assert "never end" in padding(**settings).warnings[0]


def test_the_classic_loader_reads_tarred_buckets_one_after_another():
    manifests = [[tarred("short", np.full(60, 2.0), 3)], [tarred("long", np.full(60, 9.0), 2)]]
    train_ds = {
        "manifest_filepath": manifests,
        "is_tarred": True,
        "batch_size": 1,
        "bucketing_batch_size": 5,
    }
    train_ds["bucketing_strategy"] = "fixed_order"
    result = asrdata.pessimistic(config={"train_ds": train_ds}, sampler={"world_size": 2})
    longest, largest = result.batches["single_longest_cut"], result.batches["max_num_cuts"]
    assert (largest.size, largest.step, longest.size, longest.step) == (10, 0, 5, 2)
    assert "never reads 1 of 3 shards" in result.warnings[0]


@pytest.mark.parametrize(
    ("train_ds", "trainer", "warning"),
    [
        ({}, {"devices": -1}, "Give --world-size"),
        ({"use_bucketting": True}, {}, "Did you mean use_bucketing"),
        ({"batch_duration": None}, {}, "does not limit a batch"),
        ({"drop_last": True}, {"devices": "0,1,2,3", "limit_train_batches": 9999}, "misses up to"),
        ({"shuffle": False}, {"limit_train_batches": 99}, "No epoch reaches"),
        ({"use_bucketing": True, "max_duration": 60}, {}, "spaces the bins evenly"),
    ],
)
def test_what_would_pass_unnoticed_gets_a_warning(train_ds, trainer, warning):
    section = {"use_lhotse": True, "batch_duration": 100, "shard_seed": 0, **train_ds}
    result = asrdata.padding(
        "m.json", config={"train_ds": section, "trainer": trainer}, sampler={"epochs": 9}
    )
    assert warning in " ".join(result.warnings)


def test_what_we_do_not_follow_is_no_replay():
    exact = {"batch_duration": 100, "shard_seed": 0}
    assert padding(**exact).settings.method == "replay"
    assert padding(**exact, slice_length=5).settings.method == "simulation"
    write_rows("m.json", [row(offset=1.0, sampling_rate=16_000)])
    assert "offset and a sample rate" in padding(**exact).settings.method_note


def test_a_source_fills_in_a_tarred_configs_missing_manifest():
    train_ds = {
        "manifest_filepath": "???",
        "is_tarred": True,
        "tarred_audio_filepaths": "a_{0..3}.tar",
        "batch_size": 8,
    }
    assert "tarred" in asrdata.padding("m.json", config={"train_ds": train_ds}).settings.method_note


def test_the_classic_loader_shuffles_the_shards_and_not_their_rows():
    train_ds = {
        "manifest_filepath": tarred("t", np.sort(durations(2000)), 2),
        "batch_size": 16,
        "shuffle": True,
    }
    small, large = (
        asrdata.padding(config={"train_ds": {**train_ds, "shuffle_n": n}}) for n in (8, 2048)
    )
    assert small.audio == large.audio < 0.1
    assert "NeMo shuffles only their order" in large.warnings[0]


def test_an_infinite_max_duration_lifts_the_configs():
    config = {"train_ds": {"manifest_filepath": "two.json", "batch_size": 2, "max_duration": 10}}
    write_lengths("two.json", [5.0, 50.0])
    assert asrdata.padding(config=config).rows.utterances == 1
    assert asrdata.padding(config=config, max_duration=float("inf")).rows.utterances == 2
