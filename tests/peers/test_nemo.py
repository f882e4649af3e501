"""Against the real NeMo, in an environment of its own, which `make test-peers` builds."""

import hashlib
import json
from pathlib import Path

import pytest
import yaml

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.diagnostics.batches.run import read_run
from asrdata.sampling.shapes import measure_batches
from tests.helpers import ROOT, durations, read_rows, row, write_audio, write_lengths, write_rows
from tests.installing import run
from tests.sampling.test_replay import replayed

pytestmark = pytest.mark.peer
LABELS = list(" abcdefghijklmnopqrstuvwxyz'")


def run_of(train_ds, **sampler):
    inputs = open_inputs(None, {"train_ds": train_ds}, {"tokenizer": "chars"})
    return read_run(inputs.corpus, *inputs.choose_sampler(sampler))


def heard(source):
    cuts = asrdata.read_cuts(source)
    return sorted(
        [c.supervisions[0].text, hashlib.sha256(c.load_audio().tobytes()).hexdigest()] for c in cuts
    )


def test_the_lhotse_loaders_batches_are_replayed(nemo):
    for name, count in ("a", 700), ("b", 300):
        rows = read_rows(write_lengths(f"{name}.json", durations(count, count), name))
        # With a rate in the row, NeMo opens no audio and takes the path for the id.
        write_rows(
            f"{name}.json",
            [{**r, "id": r["audio_filepath"], "sampling_rate": 16_000} for r in rows],
        )
    two_d = {
        "bucket_duration_bins": [[5, 50], [5, 80], [15, 120], [15, 220]],
        "bucket_batch_size": [12, 9, 5, 3],
    }
    weighted = [
        {"type": "nemo", "manifest_filepath": f"{n}.json", "weight": w}
        for n, w in (("a", 1), ("b", 4))
    ]
    bucketing = {"use_bucketing": True, "num_buckets": 6, "batch_duration": 90}
    variants = [
        bucketing,
        {
            **bucketing,
            "min_duration": 1,
            "max_duration": 18,
            "quadratic_duration": 20,
            "batch_size": 11,
        },
        {
            **bucketing,
            "perturb_speed": True,
            "max_duration": 15,
            "bucket_buffer_size": 90,
            "shuffle_buffer_size": 60,
        },
        {**bucketing, "max_tps": 14, "drop_last": True},
        {"num_buckets": 6, "batch_duration": 90, "shuffle_buffer_size": 200},
        {"bucket_duration_bins": [4, 8, 12], "batch_duration": 90, "shuffle": False},
        {"bucket_duration_bins": [4, 8, 12], "bucket_batch_size": [9, 6, 3, 1]},
        two_d,
        {**two_d, "bucketing_2d_strict_mode": False},
        {**two_d, "max_tps": [11, 17, 11, 17]},
        {**bucketing, "manifest_filepath": None, "input_cfg": weighted},
        {**bucketing, "manifest_filepath": ["a.json", "b.json"]},
        {**bucketing, "manifest_filepath": None, "input_cfg": weighted, "force_finite": True},
    ]
    common = {"manifest_filepath": "a.json", "use_lhotse": True, "shuffle": True, "shard_seed": 5}
    sections = [{**common, "concurrent_bucketing": False, **variant} for variant in variants]
    compared = 0
    for section, theirs in zip(
        sections, nemo(*(["lhotse_batches", s, 2, 1, 150] for s in sections)), strict=True
    ):
        ours = run_of(section, world_size=2, steps=150)
        assert ours.settings.method == "replay"
        plain = [
            [[name.partition("_repeat")[0].partition("_dup")[0] for name in b] for b in rank]
            for rank in theirs
        ]
        assert replayed(ours, 1) == plain, section
        compared += sum(map(len, theirs))
    assert compared > 1500


def test_trng_loses_as_many_rows_as_we_simulate(nemo):
    rows = read_rows(write_lengths("m.json", durations(2000)))
    write_rows("m.json", [{**r, "sampling_rate": 16_000} for r in rows])
    train_ds = {
        "manifest_filepath": "m.json",
        "use_lhotse": True,
        "shuffle": True,
        "use_bucketing": True,
    }
    train_ds |= {"batch_duration": 200, "concurrent_bucketing": False}
    (ranks,) = nemo(["lhotse_batches", train_ds, 8, 0, None])
    missed = 2000 - len({name for rank in ranks for batch in rank for name in batch})
    simulated = asrdata.padding(
        config={"train_ds": train_ds}, sampler={"world_size": 8}
    ).dropped.rows
    assert missed > 400
    assert simulated == pytest.approx(missed, abs=80)


def test_our_tarred_sets_and_repaired_manifests_load_completely_in_both_loaders(nemo):
    write_audio("long.v2.flac", 12.0)
    write_audio("x/a-sub1.wav", seed=1)
    write_audio("y/a-sub1.wav", 2.0, seed=2)
    rows = [
        row("long.v2.flac", 2.0, "segment " + "abcde"[n], offset=2 * n, sampling_rate=16_000)
        for n in range(5)
    ]
    rows += [row("x/a-sub1.wav", "1.0", _skipme="false"), "", row("y\\a-sub1.wav", 1.5, "early")]
    write_rows("m.json", rows)
    asrdata.convert("m.json", output=".", to="tarred", shards=3)
    asrdata.check("m.json", fix="fixed.json")
    common = {"sample_rate": 16_000, "batch_size": 2, "labels": LABELS, "force_finite": True}
    sharded = {**common, **yaml.safe_load(Path("tarred_audio_config.yaml").read_text())["train_ds"]}
    single = {**sharded, "manifest_filepath": "tarred_audio_manifest.json"}
    fixed = {**common, "manifest_filepath": "fixed.json"}
    results = nemo(
        *(["lhotse_audio", section] for section in (sharded, single, fixed)),
        *(["classic_audio", section] for section in (single, fixed)),
    )
    assert len(heard("m.json")) == 7
    assert [sorted(result) for result in results] == [heard("m.json")] * 5


def test_the_classic_loaders_buckets_come_in_our_order(nemo):
    for bucket in range(3):
        write_audio(f"{bucket}.wav", bucket + 1)
        write_rows(f"{bucket}.json", [row(f"{bucket}.wav", bucket + 1)] * 7)
        asrdata.convert(f"{bucket}.json", output=f"b{bucket}", to="tarred")
    train_ds = {
        "manifest_filepath": [[f"b{n}/tarred_audio_manifest.json"] for n in range(3)],
        "tarred_audio_filepaths": [[f"b{n}/audio_0.tar"] for n in range(3)],
        "is_tarred": True,
        "sample_rate": 16_000,
        "labels": LABELS,
        "batch_size": 1,
        "bucketing_batch_size": 2,
    }
    (theirs,) = nemo(["classic_bucket_shapes", train_ds, 3])
    plan = run_of(train_ds).schedule
    assert [len(epoch) for epoch in theirs] == [8] * 3
    for number, expected in enumerate(theirs):
        shapes = measure_batches(plan.epoch(number), plan.pool, plan.config)
        assert [
            [b, t * 16_000] for b, t in zip(shapes.size, shapes.longest_seconds, strict=True)
        ] == expected


@pytest.mark.parametrize("token_buckets", [1, 3])
def test_tuned_snippets_lose_no_row_in_nemo(nemo, token_buckets):
    rows = read_rows(write_lengths("m.json", durations(1500)))
    write_rows("m.json", [{**r, "id": r["audio_filepath"], "sampling_rate": 16_000} for r in rows])
    sampler = {"batch_duration": 100, "num_buckets": 8, "world_size": 2}
    result = asrdata.tune("m.json", sampler=sampler, token_buckets=token_buckets, tokenizer="chars")
    train_ds = {"manifest_filepath": "m.json", **yaml.safe_load(result.nemo_snippet)}
    (ranks,) = nemo(["lhotse_batches", train_ds, 2, 0, None])
    assert [len(rank) for rank in ranks] == [result.after.steps] * 2
    assert len({name for rank in ranks for batch in rank for name in batch}) == 1500


def test_the_data_loader_equals_nemos_character_dataset_on_an4(nemo, shared):
    asrdata.prepare("an4", shared / "data/an4", output=".")
    folder = shared / "data/an4-tarred"
    common = {"sample_rate": 16_000, "labels": LABELS, "batch_size": 8}
    plain = {**common, "manifest_filepath": "train.json,test.json"}
    tarred = {
        **common,
        "manifest_filepath": f"{folder}/tarred_audio_manifest.json",
        "is_tarred": True,
    }
    tarred["tarred_audio_filepaths"] = f"{folder}/audio_{{0..1}}.tar"
    theirs = nemo(["classic_audio", plain], ["classic_audio", tarred])
    assert list(map(len, theirs)) == [76, 32]
    for train_ds, expected in zip((plain, tarred), theirs, strict=True):
        ours = [
            [
                "".join(LABELS[t] for t in tokens[:count]),
                hashlib.sha256(audio[:length].numpy().tobytes()).hexdigest(),
            ]
            for batch in asrdata.make_dataloader(train_ds)
            for audio, length, tokens, count in zip(*batch, strict=True)
        ]
        assert ours == expected


def test_the_oom_check_runs_a_nemo_model(nemo_environment):
    modules = "nemo.collections.asr.modules"
    encoder = {"feat_in": 80, "n_layers": 2, "d_model": 64, "n_heads": 4, "conv_kernel_size": 9}
    model = {
        "labels": LABELS,
        "sample_rate": 16_000,
        "train_ds": {"manifest_filepath": write_lengths("m.json", durations(12)), "batch_size": 4},
        "preprocessor": {
            "_target_": f"{modules}.AudioToMelSpectrogramPreprocessor",
            "features": 80,
        },
        "encoder": {"_target_": f"{modules}.ConformerEncoder", **encoder},
        "decoder": {
            "_target_": f"{modules}.ConvASRDecoder",
            "feat_in": 64,
            "num_classes": 28,
            "vocabulary": "${model.labels}",
        },
    }
    Path("model.yaml").write_text(yaml.safe_dump({"model": model}))
    step = f"{ROOT}/examples/nemo_step.py:make_step"
    options = "--config", "model.yaml", "--step", step, "--synthetic", "--json"
    printed = run(
        nemo_environment.python, "-m", "asrdata", "oom", *options, NEMO_CONFIG="model.yaml"
    )
    batch = json.loads(printed)["batches"]["padded_attention"]
    assert batch["loss_is_finite"]
    assert batch["peak_bytes"] > 20e6
