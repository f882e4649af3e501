"""The lines that the guide adds to icefall's train.py, run among the names that it has there."""

import logging
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from lhotse import load_manifest_lazy
from lhotse.dataset import AudioSamples, DynamicBucketingSampler, K2SpeechRecognitionDataset
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

import asrdata
from tests.helpers import ROOT, row, write_audio, write_rows
from tests.manual.blocks import is_output_shown, read_blocks
from tests.manual.corpora import write_silent_corpus
from tests.tokenizer_files import load_processor

BLOCKS = read_blocks(ROOT / "docs/icefall.md")


def make_train_loader():
    asrdata.convert(write_silent_corpus("train.json", 600), output="cuts.jsonl.gz")
    cuts = load_manifest_lazy("cuts.jsonl.gz")
    sampler = DynamicBucketingSampler(
        cuts.filter(lambda cut: 1.0 <= cut.duration <= 20.0),
        max_duration=200,
        num_buckets=10,
        shuffle=True,
        world_size=2,
        rank=0,
    )
    dataset = K2SpeechRecognitionDataset(input_strategy=AudioSamples(), return_cuts=True)
    return DataLoader(dataset, sampler=sampler, batch_size=None)


def make_valid_cuts():
    write_audio("dev.wav")
    return asrdata.read_cuts(write_rows("dev.json", [row("dev.wav")])).to_eager()


def make_train_step(model):
    optimizer = torch.optim.AdamW(model.parameters())

    def train_step(batch):
        loss = model(batch["inputs"][:, :1]).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return train_step


@pytest.mark.filterwarnings("ignore::asrdata.AsrDataWarning")
def test_the_guides_lines_run_in_a_recipe(caplog, capsys):
    report, scan, oom, meter, tune = (block.text for block in BLOCKS if block.language == "py")
    (shown_log,) = (block.text for block in BLOCKS if block.language == "text")
    params = SimpleNamespace(
        num_epochs=30, exp_dir=Path(), log_interval=5, batch_idx_train=0, use_ctc=False
    )
    model = torch.nn.Linear(1, 1)
    names = {
        "asrdata": asrdata,
        "logging": logging,
        "train_dl": make_train_loader(),
        "valid_cuts": make_valid_cuts(),
        "model": model,
        "train_step": make_train_step(model),
        "device": torch.device("cpu"),
        "sp": load_processor("en"),
        "params": params,
        "rank": 0,
        "tb_writer": SummaryWriter("tensorboard"),
    }
    caplog.set_level(logging.INFO)

    exec(report, names)
    log = "\n".join(record.message for record in caplog.records if record.name == "root")
    assert is_output_shown(shown_log, log), log
    assert Path("run.html").exists()

    exec(scan, names)
    assert len(names["batches"]) == 11

    exec(oom, names)
    exec(report.replace("output=page,", "output=page, oom=memory,"), names)
    assert names["report"].oom.applies

    exec(meter, names)
    names["tb_writer"].close()
    logged = EventAccumulator("tensorboard").Reload().Scalars("padding/audio")
    assert len(logged) == 1 + names["batch_idx"] // params.log_interval

    exec(tune, names)
    assert "sampler = TunedSampler(" in capsys.readouterr().out
