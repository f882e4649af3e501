"""Hugging Face's sampler, batches, tokenizers and Trainer."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import asrdata
from asrdata.api.runs import RunOpener
from tests.helpers import (
    RATE,
    ROOT,
    durations,
    noise,
    read_rows,
    require_model,
    row,
    wav_bytes,
    whisper_tiny,
    write_audio,
    write_lengths,
    write_rows,
)

transformers = pytest.importorskip("transformers")


def draw_real_batches(seconds, size, accumulation, ranks, drop_last, seed):
    pytest.importorskip("accelerate", "1.0")  # An older one needs its global state.
    from accelerate.data_loader import prepare_data_loader
    from transformers.trainer_pt_utils import LengthGroupedSampler

    by_rank = []
    for rank in range(ranks):
        generator = torch.Generator().manual_seed(seed)
        sampler = LengthGroupedSampler(size * accumulation, lengths=seconds, generator=generator)
        loader = torch.utils.data.DataLoader(
            range(len(seconds)), size, sampler=sampler, drop_last=drop_last
        )
        prepared = prepare_data_loader(loader, num_processes=ranks, process_index=rank)
        by_rank.append([batch.tolist() for batch in prepared])
    return [batch for step in zip(*by_rank, strict=True) for batch in step]


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(
    ("rows", "size", "accumulation", "ranks"),
    [(1003, 4, 1, 1), (1003, 8, 3, 4), (96, 8, 1, 3), (104, 8, 1, 3), (13, 4, 2, 2)],
)
def test_grouped_batches_are_the_real_samplers(rows, size, accumulation, ranks, drop_last):
    seconds = [round(float(value), 1) for value in durations(rows)]  # with ties
    write_lengths("m.json", seconds)
    sampler = {
        "kind": "grouped",
        "batch_size": size,
        "gradient_accumulation_steps": accumulation,
        "world_size": ranks,
        "drop_last": drop_last,
        "seed": 7,
    }
    epoch = RunOpener("m.json", None, sampler, {}).open_run(1).schedule.epoch(2)
    ours = [epoch.batch(number).tolist() for number in range(len(epoch))]
    assert ours
    assert ours == draw_real_batches(seconds, size, accumulation, ranks, drop_last, seed=9)


def test_grouped_is_a_simulation_and_says_what_it_cannot_do():
    write_lengths("m.json", durations(200))
    sampler = {"kind": "grouped", "batch_size": 8}
    assert asrdata.padding("m.json", sampler=sampler).settings.method == "simulation"
    with pytest.raises(asrdata.UsageError, match="always shuffles"):
        asrdata.padding("m.json", sampler={**sampler, "shuffle": False})


def test_whisper_pads_every_row_to_thirty_seconds():
    write_lengths("m.json", [3.0, 6.0, 9.0, 12.0])
    arguments = {"sampler": {"batch_size": 2}, "featurizer": "whisper"}
    assert asrdata.padding("m.json", **arguments).audio == pytest.approx(0.75)
    worst = asrdata.pessimistic("m.json", **arguments)
    assert worst.batches["padded_duration"].value == 60
    assert worst.bounds[0].padded_duration == 60
    report = asrdata.report("m.json", output="page.html", audio="none", **arguments)
    assert any("No sampler changes that" in change for change in report.changes)


def test_rows_beyond_whispers_window_get_a_warning():
    write_lengths("m.json", [3.0, 36.0])
    with pytest.warns(asrdata.AsrDataWarning, match="too little for 1 row"):
        asrdata.padding("m.json", sampler={"batch_size": 2}, featurizer="whisper")


@pytest.mark.parametrize("audio", ["headers", "none"])
def test_a_text_beyond_whispers_decoder_is_an_error(audio):
    name = "openai/whisper-tiny"
    loaded = transformers.AutoTokenizer.from_pretrained(require_model(name))
    write_audio("a.wav")
    write_audio("b.wav")
    write_rows("m.json", [row("a.wav", text=" the" * 444), row("b.wav", text=" the" * 445)])
    for tokenizer in name, loaded:
        checked = asrdata.check("m.json", audio=audio, featurizer="whisper", tokenizer=tokenizer)
        assert [(found.kind, found.line) for found in checked.problems] == [("too_many_tokens", 2)]
    assert asrdata.check("m.json", audio=audio, featurizer="whisper").passed
    assert asrdata.check("m.json", audio=audio, tokenizer=name).passed


def test_max_tokens_leaves_out_the_same_rows_everywhere():
    write_audio("a.wav")
    texts = ["one", "one two", "one two three"]
    write_rows("m.json", [row(text=text, id=f"u{n}") for n, text in enumerate(texts)])
    limit = {"max_tokens": 2, "tokenizer": "words"}
    results = [
        asrdata.padding("m.json", **limit),
        asrdata.stats("m.json", **limit),
        asrdata.convert("m.json", output="cuts.jsonl.gz", **limit),
        asrdata.convert("m.json", output="trusted.jsonl.gz", trust_manifest=True, **limit),
        asrdata.convert("m.json", output="kept.json", to="nemo", **limit),
        asrdata.convert("m.json", output="tars", to="tarred", shards=1, **limit),
    ]
    for result in results:
        assert result.rows.left_out["max_tokens"].rows == 1, result
    for audio in "headers", "none":
        groups = asrdata.check("m.json", audio=audio, **limit).groups
        assert [group.rows for group in groups if group.kind == "max_tokens"] == [1]
    assert [kept["text"] for kept in read_rows("kept.json")] == texts[:2]
    assert [cut.id for cut in asrdata.read_cuts("m.json", **limit)] == ["u0", "u1"]


@pytest.mark.parametrize("name", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
def test_a_models_name_or_folder_counts_as_its_tokenizer_does(name):
    text = "THE QUICK BROWN FOX"
    tokenizer = transformers.AutoTokenizer.from_pretrained(require_model(name))
    tokenizer.save_pretrained("saved")
    expected = len(tokenizer(text, add_special_tokens=False).input_ids)
    write_rows("m.json", [row(text=text)])
    for given in name, "saved":
        worst = asrdata.pessimistic("m.json", tokenizer=given).batches["longest_transcript"]
        assert worst.longest_tokens == expected


@pytest.mark.parametrize("path", ["models/bpe.model", "here/bpe", "a/b/c", "./bpe"])
def test_a_mistyped_path_is_not_taken_for_a_models_name(path):
    write_rows("here/m.json", [row()])
    with pytest.raises(asrdata.UsageError, match="is no file"):
        asrdata.padding("here/m.json", tokenizer=path)


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize(
    ("extractor", "settings", "expected"),
    [
        ("WhisperFeatureExtractor", {}, 1 - 4 / 60),
        ("Wav2Vec2FeatureExtractor", {"padding": True}, 1 - 4 / 6),
        ("SeamlessM4TFeatureExtractor", {}, 1 - (49 + 149) / (2 * 149)),  # time comes first
    ],
)
def test_the_meter_takes_the_feature_extractors_batches(extractor, settings, expected, has_mask):
    clips = [noise(seconds).ravel().astype(np.float32) for seconds in (1, 3)]
    batch = getattr(transformers, extractor)()(
        clips, sampling_rate=RATE, return_attention_mask=has_mask, return_tensors="pt", **settings
    )
    batch["labels"] = torch.tensor([[5, 6, 7, 8], [5, -100, -100, -100]])
    meter = asrdata.PaddingMeter()
    meter.update(batch)
    assert meter.scalars("") == pytest.approx(
        {"audio": expected, "tokens": 3 / 8, "batch_size": 2}, abs=1e-3
    )


def measure_padding(*batches):
    meter = asrdata.PaddingMeter()
    for batch in batches:
        meter.update(batch)
    return meter.scalars("")


@pytest.mark.parametrize("time_axis", [1, 2])
@pytest.mark.parametrize("frames", [40, 400, 3000])
def test_without_a_mask_the_meter_finds_the_axis_of_time(frames, time_axis):
    full, padded = torch.randn(2, 2, frames, 80, generator=torch.Generator().manual_seed(0))
    padded[0, frames // 2 :] = 0
    batches = [{"input_features": features.movedim(1, time_axis)} for features in (padded, full)]
    assert measure_padding(batches[0])["audio"] == pytest.approx(1 / 4)
    if frames > 80:  # In a batch without padding, the longer axis counts as time.
        assert measure_padding(*batches)["audio"] == pytest.approx(1 / 8)


def test_the_empty_top_bins_of_telephone_speech_are_no_padding():
    features = torch.randn(2, 80, 3000, generator=torch.Generator().manual_seed(0))
    features[:, 60:] = features[0, :, 2700:] = -1
    assert measure_padding({"input_features": features})["audio"] == pytest.approx(0.05)
    # With fewer frames either axis could be time.
    assert "audio" not in measure_padding({"input_features": features[..., 2500:]})


def test_padding_that_leaves_no_trace_gives_no_figure():
    dithered = torch.randn(2, 400, generator=torch.Generator().manual_seed(0))
    batch = {"input_values": dithered, "labels": torch.tensor([[5, 6, 7], [5, 0, 0]])}
    assert measure_padding(batch) == {"batch_size": 2}
    assert measure_padding({**batch, "attention_mask": torch.ones(2, 400)})["audio"] == 0


@pytest.mark.parametrize(("strategy", "steps"), [("steps", [1, 2]), ("epoch", [2])])
def test_the_callback_logs_with_the_loss_and_leaves_evaluation_out(strategy, steps):
    pytest.importorskip("transformers", "4.41")  # for eval_strategy

    class Model(torch.nn.Linear):
        def forward(self, input_values, attention_mask, labels):
            return {"loss": super().forward(input_values).square().mean()}

    def make_rows(mask):
        return [{"input_values": [1.0] * 4, "attention_mask": mask, "labels": [7]}] * 8

    arguments = transformers.TrainingArguments(
        "run",
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        num_train_epochs=1,
        logging_strategy=strategy,
        logging_steps=1,
        eval_strategy="steps",
        save_strategy="no",
        report_to=[],
        use_cpu=True,
    )
    trainer = transformers.Trainer(
        Model(4, 1),
        arguments,
        train_dataset=make_rows([1, 1, 1, 0]),
        eval_dataset=make_rows([1, 0, 0, 0]),
    )
    trainer.add_callback(asrdata.TrainerPaddingCallback(trainer))
    trainer.train()

    def list_logged(key):
        return [(entry["step"], entry[key]) for entry in trainer.state.log_history if key in entry]

    assert len(list_logged("eval_loss")) == 2
    assert [step for step, _ in list_logged("loss")] == steps
    assert list_logged("padding/audio") == [(step, 0.25) for step in steps]
    assert list_logged("padding_epoch/audio") == [(2, 0.25)]


def test_the_manuals_path_from_parquet_to_a_fine_tune():
    datasets = pytest.importorskip("datasets")
    whisper_tiny()
    longest_text = " the" * 444
    stereo = io.BytesIO()
    soundfile.write(stereo, noise(18).reshape(-1, 2), 48_000, format="FLAC")  # 3 s
    files = stereo.getvalue(), wav_bytes(31), wav_bytes(2)
    clips = [{"bytes": content, "path": None} for content in files]
    rows = {"audio": clips, "text": [longest_text, "too long", longest_text + " the"]}
    Path("data/train").mkdir(parents=True)
    datasets.Dataset.from_dict(rows).to_parquet("data/train/0.parquet")
    model = {"featurizer": "whisper", "tokenizer": "openai/whisper-tiny"}
    asrdata.check("data/train", fix="fixed.parquet", drop="empty_text", **model)

    page = (ROOT / "docs/hugging-face.md").read_text("utf-8")
    example, normalizing = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    names = {}
    exec(example, names)
    history = names["trainer"].state.log_history
    assert len(names["rows"]) == 1
    assert sum("loss" in entry for entry in history) == 2
    logged = [entry["padding/audio"] for entry in history if "padding/audio" in entry]
    assert logged == pytest.approx([0.9, 0.9], abs=1e-3)
    assert not names["model"]._forward_pre_hooks
    exec(normalizing, names)
    (cut,) = asrdata.read_cuts("normalized.parquet")
    assert cut.supervisions[0].text == longest_text.upper()
    (events,) = Path("run").rglob("events.*")
    epochs = EventAccumulator(str(events)).Reload().Scalars("train/padding_epoch/audio")
    assert [epoch.value for epoch in epochs] == pytest.approx([0.9, 0.9], abs=1e-3)
