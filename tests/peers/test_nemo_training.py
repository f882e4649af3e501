"""A real FastConformer trains with `tune`'s advice, and with the manual's examples."""

import math
import random
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml

import asrdata
from tests.helpers import RATE, ROOT, durations, read_rows, row, write_audio, write_rows
from tests.tokenizer_files import TEXTS, load_processor, write_aggregate, write_tokenizer

pytestmark = pytest.mark.peer

ROWS = 48
# A tiny model, in the layout of NeMo's example configs and with their trainer's settings.
CONFIG = """
model:
  sample_rate: 16000
  train_ds:
    manifest_filepath: ???
    sample_rate: ${model.sample_rate}
    batch_size: 4
    shuffle: true
    num_workers: 0
    max_duration: 16.7
    is_tarred: false
    tarred_audio_filepaths: null
  validation_ds:
    manifest_filepath: dev.json
    sample_rate: ${model.sample_rate}
    batch_size: ${model.train_ds.batch_size}
    shuffle: false
  tokenizer: {dir: tokenizers/en, type: bpe}
  preprocessor:
    _target_: nemo.collections.asr.modules.AudioToMelSpectrogramPreprocessor
    sample_rate: ${model.sample_rate}
    normalize: per_feature
    features: 16
    pad_to: 0
  encoder:
    _target_: nemo.collections.asr.modules.ConformerEncoder
    feat_in: ${model.preprocessor.features}
    n_layers: 1
    d_model: 16
    n_heads: 2
    subsampling: dw_striding
    subsampling_factor: 8
    subsampling_conv_channels: 4
    conv_kernel_size: 9
  decoder:
    _target_: nemo.collections.asr.modules.ConvASRDecoder
    feat_in: null
    num_classes: -1
    vocabulary: []
  optim:
    name: adamw
    lr: 0.001
    sched: {name: CosineAnnealing, warmup_steps: 2}
trainer:
  devices: 1
  accelerator: cpu
  max_epochs: 2
  max_steps: -1
  val_check_interval: 1.0
  accumulate_grad_batches: 1
  strategy: {_target_: lightning.pytorch.strategies.DDPStrategy}
  num_sanity_val_steps: 0
  enable_checkpointing: false
  enable_progress_bar: false
  logger: false
"""
PLAIN = ["model.train_ds.manifest_filepath=m.json"]
EXAMPLES = re.findall(r"```py\n(.*?)```", (ROOT / "docs/trainers.md").read_text("utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def corpus(in_empty_folder):
    """Rows that can be told apart by their lengths."""
    words = TEXTS["en"].split()
    rows = []
    for number in random.Random(0).sample(range(ROWS), ROWS):
        seconds = round(0.8 + number**2 / 1000 + number / 100, 3)
        write_audio(f"{number}.wav", seconds, seed=number)
        rows.append(row(Path(f"{number}.wav").absolute(), seconds, words[number % len(words)]))
    for name, part in {"m": rows, "a": rows[:36], "b": rows[36:], "dev": rows[:2]}.items():
        write_rows(f"{name}.json", part)
    write_tokenizer("en")
    Path("run.yaml").write_text(CONFIG)


def tune_and_train(nemo, launch_line, **goals):
    result = asrdata.tune(config="run.yaml", overrides=launch_line, **goals)
    (run,) = nemo(["training_side:train", [*launch_line, *result.nemo_overrides]])
    assert all(map(math.isfinite, run["losses"]))
    assert run["updates"] == run["schedule_end"] == result.after.settings.length.optimizer_steps
    return result, run


def count_rows(run, epoch):
    batches = (batch for batch in run["batches"] if batch["epoch"] == epoch)
    return Counter(samples for batch in batches for samples in batch["samples"])


def require_each_row_once(run, epochs):
    expected = Counter(round(r["duration"] * RATE) for r in read_rows("m.json"))
    assert [count_rows(run, epoch) for epoch in range(epochs)] == [expected] * epochs


def test_a_classic_config_trains_for_its_epochs_with_the_tuned_batches(nemo):
    launch_line = [
        "model.train_ds.manifest_filepath='a.json,b.json'",
        *("trainer.accumulate_grad_batches=3", "trainer.val_check_interval=0.5"),
    ]
    result, run = tune_and_train(nemo, launch_line)
    require_each_row_once(run, 2)
    lengths = [batch["samples"] for batch in run["batches"]]
    padding = 1 - sum(map(sum, lengths)) / sum(len(batch) * max(batch) for batch in lengths)
    assert padding == pytest.approx(result.after.audio, abs=1e-4)
    assert padding < result.before.audio - 0.1
    assert len(run["validated_at"]) == 4


def test_a_run_of_steps_takes_all_its_steps_and_validates_after_each_epoch(nemo):
    limits = "trainer.max_steps=22", "+trainer.limit_train_batches=100"
    result, run = tune_and_train(nemo, [*PLAIN, *limits], sampler={"num_buckets": 2})
    assert run["updates"] == 22 > 2 * result.after.steps
    assert run["validated_at"] == list(range(result.after.steps, 23, result.after.steps))


def test_the_trainers_keys_are_needed(nemo):
    advice = asrdata.tune(config="run.yaml", overrides=PLAIN).nemo_overrides
    for key in "max_steps", "use_distributed_sampler":
        others = [override for override in advice if f"trainer.{key}" not in override]
        (error,) = nemo(["training_side:find_training_error", [*PLAIN, *others]])
        assert re.search(r"len\(\)|__len__", error)


def test_a_tarred_config_trains_in_epochs_of_one_pass(nemo):
    asrdata.convert("m.json", output="tarred", to="tarred", shards=2)
    launch_line = [
        "model.train_ds.manifest_filepath=tarred/tarred_audio_manifest.json",
        "model.train_ds.tarred_audio_filepaths=tarred/audio__OP_0..1_CL_.tar",
        "model.train_ds.is_tarred=true",
    ]
    result, run = tune_and_train(nemo, launch_line, sampler={"buffer_size": 50})
    assert run["validated_at"] == [result.after.steps, 2 * result.after.steps]
    assert {len(batch["samples"]) for batch in run["batches"]} <= set(result.bucket_batch_size)


def test_a_blend_trains_with_a_temperatures_weights(nemo):
    launch_line = ["model.train_ds.manifest_filepath='a.json,b.json'", "trainer.max_epochs=3"]
    result, run = tune_and_train(nemo, launch_line, temperature=0, sampler={"buffer_size": 50})
    of_b = {round(r["duration"] * RATE) for r in read_rows("b.json")}
    drawn = list(count_rows(run, 0).elements())
    share = sum(samples for samples in drawn if samples in of_b) / sum(drawn)
    assert share == pytest.approx(result.after.exposure[1].share_of_hours, abs=1e-3)
    assert share == pytest.approx(0.5, abs=0.12)
    assert len(run["validated_at"]) == 3


@pytest.mark.parametrize("prompt_format", [None, "canary", "canary2"])
def test_token_bins_for_canary_drop_no_row(nemo, prompt_format):
    chance, rows = random.Random(0), []
    for number, seconds in enumerate(durations(1000).tolist()):
        lang = chance.choice(list(TEXTS))
        words = chance.choices(TEXTS[lang].split(), k=1 + int(seconds * chance.uniform(1, 4)))
        fields = {"source_lang": lang, "target_lang": lang, "lang": lang, "pnc": "yes"}
        fields |= {"taskname": "asr", "sampling_rate": RATE}
        rows.append(row(f"u{number}.wav", seconds, " ".join(words), **fields))
    train_ds = {"manifest_filepath": write_rows("canary.json", rows), "use_lhotse": True}
    train_ds |= {"batch_duration": 100, "prompt_format": prompt_format}
    model = {"tokenizer": write_aggregate(is_canary=True), "train_ds": train_ds}
    result = asrdata.tune(config={"model": model}, sampler={"num_buckets": 5}, token_buckets=3)
    train_ds |= yaml.safe_load(result.nemo_snippet)
    (tokens,) = nemo(["tokens_side:list_tokens", model])
    assert result.after.dropped.rows == 0
    assert len(tokens) == 1000
    assert max(map(len, tokens)) == max(most for _, most in result.bucket_duration_bins)


@pytest.mark.parametrize("loader", ["make_dataloader", "PlannedSampler"])
def test_the_manuals_loaders_train_a_nemo_model(nemo, loader):
    script, with_sampler, _ = EXAMPLES
    if loader == "PlannedSampler":
        script = re.sub(r"(?m)^loader = .*\n", lambda _: with_sampler, script)
    launch_line = [
        *PLAIN,
        *("+model.train_ds.use_lhotse=true", "+model.train_ds.batch_duration=12"),
        "trainer.accumulate_grad_batches=2",
    ]
    (run,) = nemo(["training_side:train_by_example", launch_line, script])
    require_each_row_once(run, 2)
    assert run["updates"] == run["schedule_end"]
    assert all(map(math.isfinite, run["losses"]))
    assert len(run["validated_at"]) == 2
    texts = {round(r["duration"] * RATE): r["text"] for r in read_rows("m.json")}
    for batch in run["batches"]:
        assert len(batch["samples"]) * max(batch["samples"]) <= 12 * RATE
        assert batch["tokens"] == load_processor("en").encode([texts[n] for n in batch["samples"]])


def test_the_manuals_hook_applies_our_statistics_to_a_batch(nemo):
    asrdata.stats(config="run.yaml", overrides=PLAIN, output="stats", jobs=1)
    audio = np.concatenate([write_audio("x.wav", 0.3, seed=seed) for seed in range(3)])
    lengths = [4800, 3200, 1600]
    job = "training_side:normalize_by_example", PLAIN, EXAMPLES[2], audio.tolist(), lengths
    ((features, frames, alone),) = nemo(job)
    ours = asrdata.Featurizer.from_nemo("run.yaml").with_statistics("stats").eval()
    assert frames == [30, 20, 10]
    for number, count in enumerate(frames):
        expected = ours(audio[None, number, : lengths[number]])[0][0, :count].numpy()
        np.testing.assert_allclose(np.array(features[number]).T[:count], expected, atol=2e-3)
    np.testing.assert_allclose(alone, features[0], atol=1e-5)
