"""`tune`'s advice for a NeMo config. tests/peers/test_nemo_training.py trains with it."""

import math
import subprocess
from pathlib import Path

import pytest
import yaml
from omegaconf import OmegaConf

import asrdata
from asrdata.config.nemo.training_config import load_config
from asrdata.config.nemo.writing import format_overrides, format_yaml
from asrdata.errors import AsrDataError, UsageError
from tests.helpers import durations, read_rows, row, write_audio, write_lengths, write_rows

CLASSIC = {"manifest_filepath": "m.json", "batch_size": 8, "shuffle": True, "max_duration": 20}
LHOTSE = {
    "manifest_filepath": "m.json",
    "use_lhotse": True,
    "use_bucketing": True,
    "batch_duration": 100,
    "shuffle": True,
}
TARRED = {"is_tarred": True, "tarred_audio_filepaths": "audio_{0..1}.tar"}


@pytest.fixture(autouse=True)
def manifests(in_empty_folder):
    write_lengths("m.json", durations(600))
    write_lengths("short.json", durations(300, 1) / 4 + 0.3, "s")


def make_config(train_ds, sched=None, **trainer):
    model = {"train_ds": train_ds, "optim": {"sched": sched or {}}}
    return {"model": model, "trainer": {"devices": 1, **trainer}}


def list_codes(result):
    return [warning.code for warning in result.warnings]


def read_trainer_changes(result):
    changes = yaml.safe_load(result.nemo_yaml)["trainer"]
    assert changes.pop("use_distributed_sampler") is False
    return changes


@pytest.mark.parametrize(
    "train_ds",
    [
        CLASSIC,
        {**CLASSIC, "manifest_filepath": "m.json,short.json", "tarred_audio_filepaths": "x.tar"},
        {**CLASSIC, **TARRED},
        {**LHOTSE, "quadratic_duration": 20, "max_tps": 16},
        {**LHOTSE, **TARRED, "shard_seed": 0},
        {
            **LHOTSE,
            "bucket_duration_bins": [[5, 50], [5, 80], [15, 120], [15, 220]],
            "bucket_batch_size": [12, 9, 5, 3],
            "max_tps": [11, 17, 11, 17],
        },
    ],
)
def test_before_is_the_config_and_after_is_the_config_with_the_advice(train_ds):
    config = make_config(train_ds, devices=2, max_epochs=2, accumulate_grad_batches=3)
    result = asrdata.tune(config=config, sampler={"num_buckets": 6}, tokenizer="chars")
    assert result.before == asrdata.padding(config=config, tokenizer="chars")
    merged = OmegaConf.merge(config, OmegaConf.create(result.nemo_yaml))
    for pasted in {"config": merged}, {"config": config, "overrides": result.nemo_overrides}:
        real = asrdata.padding(**pasted, tokenizer="chars")
        assert (real.audio, real.tokens) == (result.after.audio, result.after.tokens)
        assert real.steps_by_epoch == result.after.steps_by_epoch
        assert real.settings.length == result.after.settings.length
        assert real.dropped == result.after.dropped


def test_the_advice_shuffles_where_the_trainer_did_and_repeats_no_cured_warning():
    train_ds = {**CLASSIC, "shuffle": False, "num_buckets": 4}
    for devices in 1, 2:
        result = asrdata.tune(config=make_config(train_ds, devices=devices))
        assert yaml.safe_load(result.nemo_snippet)["shuffle"] == (devices == 2)
        assert "buckets_unused" not in list_codes(result)


def test_options_beside_a_config_change_only_the_advice():
    config = make_config({**LHOTSE, "num_buckets": 20})
    sampler = {"num_buckets": 3, "batch_duration": 50, "buffer_size": 400}
    result = asrdata.tune(config=config, sampler=sampler, max_duration=15)
    assert result.before == asrdata.padding(config=config)
    assert result.after.largest_padded_seconds <= 50
    assert not result.improves
    assert {"already_better", "fewer_rows", "more_steps"} <= set(list_codes(result))


def test_the_command_says_when_the_run_is_already_better(cli):
    Path("run.yaml").write_text(yaml.safe_dump(make_config({**LHOTSE, "num_buckets": 12})))
    ran = cli("tune", "--config", "run.yaml", "--num-buckets", 2)
    assert "already as good or better" in ran.err
    assert "pad no less than your run" in ran.out
    assert "Lhotse:" not in ran.out


def test_a_configs_own_bucket_sizes_are_never_exceeded_by_any_measure():
    bins, sizes = [5, 10, 20], [30, 10, 3]
    config = make_config({**LHOTSE, "bucket_duration_bins": bins, "bucket_batch_size": sizes})
    result = asrdata.tune(config=config, sampler={"num_buckets": 10})
    assert result.before.dropped.rows > result.after.dropped.rows == 0
    for edge, size in zip(result.bucket_duration_bins, result.bucket_batch_size, strict=True):
        assert size <= 30
        assert size == 1 or any(
            size * edge <= b * t and size * edge**2 <= b * t**2
            for t, b in zip(bins, sizes, strict=True)
        )
    assert result.after.batch_size["median"] > 3


def test_a_run_of_epochs_keeps_its_epochs_and_its_validations():
    trainer = {"max_epochs": 3, "max_steps": -1, "accumulate_grad_batches": 4}
    result = asrdata.tune(config=make_config(CLASSIC, **trainer, val_check_interval=0.25))
    steps = result.after.steps
    assert read_trainer_changes(result) == {
        "max_steps": 3 * math.ceil(steps / 4),
        "val_check_interval": steps // 4,
    }
    assert result.after.settings.length.hours == pytest.approx(result.before.settings.length.hours)
    assert "updates_change" in list_codes(result)


@pytest.mark.parametrize(
    ("train_ds", "trainer", "expected"),
    [
        (CLASSIC, {"max_epochs": 9, "max_steps": 100}, {}),
        (CLASSIC, {"max_epochs": 2, "max_steps": 100}, {"max_epochs": -1}),
        (CLASSIC, {"max_steps": 100, "val_check_interval": 70}, {"val_check_interval": 1.0}),
        (
            CLASSIC,
            {"max_epochs": 3, "limit_train_batches": 10},
            {"limit_train_batches": 10, "max_steps": 30},
        ),
        (
            {**LHOTSE, "manifest_filepath": ["m.json", "short.json"]},
            {"max_steps": 100, "val_check_interval": 20},
            {},
        ),
        (
            {**LHOTSE, **TARRED},
            {"max_epochs": 2, "max_steps": 100, "val_check_interval": 20},
            {"limit_train_batches": 20, "max_epochs": -1},
        ),
    ],
)
def test_a_run_of_steps_keeps_its_steps(train_ds, trainer, expected):
    result = asrdata.tune(config=make_config(train_ds, **trainer), sampler={"num_buckets": 5})
    assert read_trainer_changes(result) == expected
    before, after = result.before.settings.length, result.after.settings.length
    assert after.optimizer_steps == before.optimizer_steps


@pytest.mark.parametrize(("limit", "share"), [(0.5, 0.5), (10_000, 1)])
def test_a_limit_on_batches_becomes_one_that_the_epoch_reaches(limit, share):
    result = asrdata.tune(config=make_config(CLASSIC, max_epochs=2, limit_train_batches=limit))
    (point,) = (point for point in result.trade_offs if point.num_buckets == result.num_buckets)
    steps = int(share * point.steps)
    assert read_trainer_changes(result) == {"limit_train_batches": steps, "max_steps": 2 * steps}


def test_a_schedule_with_an_end_of_its_own_keeps_its_place_in_the_run():
    config = make_config(CLASSIC, max_epochs=4)
    config["model"]["optim"]["sched"]["max_steps"] = 2 * asrdata.padding(config=config).steps
    result = asrdata.tune(config=config)
    assert read_trainer_changes(result) == {}
    assert f"++model.optim.sched.max_steps={2 * result.after.steps}" in result.nemo_overrides


def test_what_the_advice_cannot_know_or_keep_is_said():
    train_ds = {**CLASSIC, **TARRED, "augmentor": {"gain": {"prob": 1.0}}}
    result = asrdata.tune(config=make_config(train_ds, devices=-1, max_epochs=2))
    assert {"steps_for_one_rank", "classic_keys_ignored", "becomes_endless"} <= set(
        list_codes(result)
    )
    assert "also needs trainer.max_steps" in asrdata.tune("m.json").nemo_yaml


def test_a_manifest_that_only_the_classic_loader_reads_gets_a_warning():
    def find_repairs(train_ds):
        result = asrdata.tune(config=make_config(train_ds), sampler={"num_buckets": 2})
        return [warning for warning in result.warnings if warning.code == "advice_needs_repair"]

    rows = read_rows("m.json")[:20]
    write_rows("m.json", rows)
    assert find_repairs(CLASSIC) == []
    write_rows("m.json", [{k: v for k, v in each.items() if k != "shard_id"} for each in rows])
    assert "needs shard_id" in find_repairs({**CLASSIC, **TARRED})[0]
    write_rows("m.json", [rows[0], "", *rows[1:]])
    assert "blank lines" in find_repairs(CLASSIC)[0]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"train_ds": {**LHOTSE, "use_multimodal_sampling": True}}, "count tokens"),
        ({"train_ds": {"use_lhotse": True, "multi_config": True, "a": LHOTSE}}, "one at a time"),
        ({"train_ds": LHOTSE, "labels": ["x"], "decoder": {}}, "character models"),
    ],
)
def test_advice_that_nemo_would_misread_is_refused(model, message):
    with pytest.raises(UsageError, match=message):
        asrdata.tune(config={"model": model}, token_buckets=2)


def test_any_value_comes_through_yaml_and_through_hydra():
    texts = ["a b,c", 'it\'s "x"', "back\\", "${x}", "\\${x}", "null", "no", "1", "", "é=[]{}:"]
    value = [{"tags": {"a b": texts}, "weight": 1e-05, "on": True, "none": None}, [math.inf, 2]]
    changes = {"train_ds.input_cfg": value}
    from_overrides = load_config({"train_ds": {}}, format_overrides(changes)).composed
    for config in from_overrides, OmegaConf.create(format_yaml(changes)):
        assert OmegaConf.to_container(config, resolve=True) == {"train_ds": {"input_cfg": value}}


def test_a_shell_gives_the_printed_overrides_back(cli):
    Path("short.json").rename("it's $HOME {x}.json")
    arguments = "tune", "m.json", "it's $HOME {x}.json", "--temperature", 0.5
    printed = cli(*arguments, "-o", "out").out.split("launch line:\n")[1].split("\n\n")[0]
    scripts = f"printf '%s\\n' {printed}", '. out/overrides.sh; printf "%s\\n" "${overrides[@]}"'
    expected = cli(*arguments, "--json").json["nemo_overrides"]
    for script in scripts:
        words = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)
        assert words.stdout.splitlines() == expected


def read_kept_hours(path, longest=math.inf):
    return sum(r["duration"] for r in read_rows(path) if r["duration"] <= longest) / 3600


@pytest.mark.parametrize("temperature", [0, 0.5, 1])
def test_a_temperature_gives_each_source_its_share_of_the_audio(temperature):
    entries = [{"type": "nemo", "manifest_filepath": p} for p in ("m.json", "short.json")]
    train_ds = {**LHOTSE, "input_cfg": entries, "reweight_temperature": 0.1, "max_duration": 8}
    config = make_config(train_ds, max_steps=1500)
    result = asrdata.tune(config=config, temperature=temperature, sampler={"buffer_size": 500})
    powers = [read_kept_hours(path, 8) ** temperature for path in ("m.json", "short.json")]
    pasted = asrdata.padding(config=config, overrides=result.nemo_overrides)
    assert pasted.exposure == result.after.exposure
    assert "weights_count_rows" not in list_codes(result)
    assert [source.share_of_hours for source in pasted.exposure] == pytest.approx(
        [power / sum(powers) for power in powers], abs=0.015
    )


def test_a_temperature_holds_at_each_level_and_the_entries_keep_their_keys():
    write_lengths("lists/de.json", durations(100, 2) * 1.5, "d")
    english = [{"type": "nemo", "manifest_filepath": p} for p in ("m.json", "short.json")]
    Path("lists/en.yaml").write_text(yaml.safe_dump(english))
    entries = [
        {"type": "group", "input_cfg": "en.yaml", "tags": {"lang": "en"}, "weight": 9},
        {"type": "nemo", "manifest_filepath": "de.json", "text_field": "text", "weight": 1},
    ]
    Path("lists/all.yaml").write_text(yaml.safe_dump(entries))
    sampler = {"batch_duration": 200, "steps": 1000, "buffer_size": 1000}
    result = asrdata.tune("lists/all.yaml", temperature=0, sampler=sampler, output="out")
    group, german = yaml.safe_load(result.input_cfg)["input_cfg"]
    assert (group["tags"], german["text_field"]) == ({"lang": "en"}, "text")
    assert german["manifest_filepath"] == "lists/de.json"
    exposure = asrdata.padding("out/input_cfg.yaml", sampler=sampler).exposure
    shares = [source.share_of_hours for source in exposure]
    assert shares == pytest.approx([0.25, 0.25, 0.5], abs=0.015)


def test_sources_of_each_kind_become_entries():
    write_audio("a.wav")
    manifest = write_rows("a.json", [row(duration=seconds, offset=0) for seconds in (0.5, 1.0)])
    for kind in "tarred", "shar":
        asrdata.convert(manifest, output=kind, to=kind, shards=2)
    asrdata.convert(manifest, output="cuts.jsonl", to="cuts")
    result = asrdata.tune(["tarred", "shar", "cuts.jsonl"], temperature=1)
    tarred, shar, cuts = yaml.safe_load(result.input_cfg)["input_cfg"]
    assert tarred["tarred_audio_filepaths"].endswith("tarred/audio__OP_0..1_CL_.tar")
    assert (tarred["type"], shar["shar_path"], cuts["cuts_path"]) == (
        "nemo_tarred",
        "shar",
        "cuts.jsonl",
    )


def test_plain_files_that_become_a_blend_are_read_in_one_long_epoch():
    train_ds = {**CLASSIC, "manifest_filepath": "m.json,short.json"}
    config = make_config(train_ds, max_epochs=6, check_val_every_n_epoch=2)
    result = asrdata.tune(config=config, temperature=0.5)
    changes = read_trainer_changes(result)
    assert changes == {
        "max_steps": 3 * changes["val_check_interval"],
        "check_val_every_n_epoch": 1,
        "val_check_interval": changes["val_check_interval"],
    }
    assert result.after.settings.length.epochs == 1
    assert result.num_buckets <= 30  # In more, a batch would hold a row several times.


def test_a_temperature_needs_a_blend_whose_parts_all_have_rows():
    with pytest.raises(UsageError, match="parts of a blend"):
        asrdata.tune("m.json", temperature=0.5)
    with pytest.raises(UsageError, match="temperature must be"):
        asrdata.tune(["m.json", "short.json"], temperature=-1)
    with pytest.raises(AsrDataError, match=r"No row of short\.json passes"):
        asrdata.tune(["m.json", "short.json"], temperature=0.5, min_duration=9)


def test_the_bins_of_a_blend_follow_what_is_drawn():
    def tune_bins(weight):
        manifests = [["m.json", 1], ["short.json", weight]]
        config = make_config({**LHOTSE, "manifest_filepath": manifests})
        return asrdata.tune(config=config, sampler={"num_buckets": 6}).bucket_duration_bins

    assert tune_bins(50)[2] < 0.7 * tune_bins(0.5)[2]
