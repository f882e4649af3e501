"""The length of a run, held against Lightning's trainer."""

import pytest
import torch
from lhotse.dataset import DynamicCutSampler
from lightning import LightningModule, Trainer
from torch.utils.data import DataLoader

import asrdata
from asrdata.diagnostics.batches import run_length
from tests.helpers import durations, read_rows, write_lengths, write_rows

TRAIN_DS = {
    "manifest_filepath": "m.json",
    "use_lhotse": True,
    "batch_duration": 60,
    "shuffle": True,
    "shard_seed": 0,
}
BLEND = {
    **TRAIN_DS,
    "manifest_filepath": None,
    "input_cfg": [{"type": "nemo", "manifest_filepath": "m.json", "weight": w} for w in (1, 2)],
}


@pytest.fixture(autouse=True)
def manifest(in_empty_folder):
    write_lengths("m.json", durations(100))


class Durations:
    def __getitem__(self, cuts):
        return [cut.duration for cut in cuts]


class Listener(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.batches = []

    def training_step(self, batch):
        self.batches.append([float(seconds) for seconds in batch])
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def train(loader, settings):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(accelerator="cpu", enable_model_summary=False, **quiet, **settings)
    model = Listener()
    trainer.fit(model, loader)
    return trainer.global_step, model.batches


def describe(trainer, train_ds=TRAIN_DS, **sampler):
    return asrdata.padding(config={"train_ds": train_ds, "trainer": trainer}, sampler=sampler)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "trainer",
    [
        {"max_epochs": 3},
        {"max_epochs": -1, "max_steps": 5},
        {"max_epochs": -1, "max_steps": 50},
        {"max_epochs": 2, "max_steps": 1000, "accumulate_grad_batches": 4},
        {"max_epochs": 9, "max_steps": 11, "accumulate_grad_batches": 4},
        {"max_epochs": -1, "max_steps": 7, "accumulate_grad_batches": 2, "limit_train_batches": 5},
    ],
)
def test_steps_and_hours_are_those_of_a_real_trainer(trainer):
    cuts = asrdata.read_cuts("m.json", trust_manifest=True)
    sampler = DynamicCutSampler(cuts, max_duration=60, shuffle=True, shuffle_buffer_size=10_000)
    updates, batches = train(DataLoader(Durations(), sampler=sampler, batch_size=None), trainer)
    config = {"train_ds": TRAIN_DS, "trainer": trainer}
    worst = asrdata.pessimistic(config=config)
    length = worst.settings.length
    assert length.optimizer_steps == updates
    assert length.batches == worst.batches_seen == len(batches)
    assert length.hours == pytest.approx(sum(map(sum, batches)) / 3600)
    assert length.hours_per_update == pytest.approx(length.hours / updates)
    padding = 1 - sum(map(sum, batches)) / sum(len(batch) * max(batch) for batch in batches)
    assert asrdata.padding(config=config).audio == pytest.approx(padding)


@pytest.mark.filterwarnings("ignore")
def test_a_share_in_limit_train_batches_is_lightnings():
    trainer = {"max_epochs": 2, "limit_train_batches": 0.35}
    seconds = [row["duration"] for row in read_rows("m.json")]
    updates, _ = train(DataLoader(seconds, batch_size=8), trainer)
    result = describe(trainer, {"manifest_filepath": "m.json", "batch_size": 8})
    assert result.settings.length.optimizer_steps == updates == 8


def test_an_epoch_in_which_the_trainer_stops_is_not_taken_for_a_short_one():
    result = describe({"max_steps": 25}, {"manifest_filepath": "m.json", "batch_size": 10})
    assert result.settings.length.epochs == 3
    assert result.limit_train_batches == 10
    assert max(result.dropped.by_epoch) == 0


def test_an_endless_run_ends_at_max_steps():
    result = describe({"max_steps": 200, "accumulate_grad_batches": 2}, BLEND)
    assert result.steps_by_epoch == ((400,),)
    assert "endless_sources" not in [warning.code for warning in result.warnings]
    limited = describe({"max_steps": 200, "limit_train_batches": 80}, BLEND)
    assert limited.settings.length.epochs == 3
    assert limited.settings.length.batches == 200


@pytest.mark.parametrize(
    ("trainer", "train_ds"), [({"max_epochs": 40}, TRAIN_DS), ({"max_steps": 800}, BLEND)]
)
def test_of_a_long_run_a_stated_part_is_scanned(trainer, train_ds, monkeypatch, cli):
    monkeypatch.setattr(run_length, "_MOST_ROWS", 1000)
    part = describe(trainer, train_ds).settings.length
    whole = describe(trainer, train_ds, whole_run=True).settings.length
    assert not part.is_counted
    assert 0.15 < part.scanned_batches / part.batches < 0.35
    assert whole.is_scanned_whole
    assert part.hours == pytest.approx(whole.hours, rel=0.1)
    assert part == describe(trainer, train_ds).settings.length


def test_the_terminal_names_the_part_and_how_to_get_the_rest(cli):
    lines = "train_ds: {manifest_filepath: m.json, batch_size: 10}", "trainer: {max_epochs: 1000}"
    write_rows("c.yaml", lines)
    printed = cli("padding", "--config", "c.yaml").out
    assert "about 10,000 optimizer steps in 1,000 epochs on 1 rank" in printed
    assert "the first 10.00% of the run: 100 epochs on 1 rank. --whole-run" in printed


def test_epochs_that_the_caller_gives_are_what_is_scanned():
    result = describe({"max_epochs": 20}, epochs=2)
    assert len(result.steps_by_epoch) == 2
    assert result.settings.length.epochs == 20
    assert not result.settings.length.is_scanned_whole
