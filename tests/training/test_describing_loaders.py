"""`padding` and `pessimistic` of a loader describe the very batches that it yields."""

import pytest
import torch

import asrdata
from asrdata.errors import UsageError
from tests.helpers import RATE, durations, row, write_audio, write_lengths, write_rows

SPEED = {"prob": 0.7, "min_speed_rate": 0.8, "max_speed_rate": 1.25}


@pytest.fixture
def manifest():
    rows = []
    for n in range(30):
        seconds = round(0.1 + n * 7 % 23 / 50, 2)
        write_audio(f"u{n}.wav", seconds, seed=n)
        rows.append(row(f"u{n}.wav", seconds, "ab " * (1 + n % 5)))
    return write_rows("m.json", rows)


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_size": 4},
        {"batch_duration": 2, "num_buckets": 3, "seed": 7},
        {"batch_duration": 2, "augmentor": {"gain": {"prob": 0.5}, "speed": SPEED}},
        {"batch_duration": 2, "manifest_filepath": "tarred", "shuffle_n": 9},
        {"batch_size": 4, "manifest_filepath": "tarred", "augmentor": {"speed": SPEED}},
    ],
)
def test_the_results_are_those_of_the_loaders_own_batches(manifest, settings):
    asrdata.convert(manifest, output="tarred", to="tarred", shards=3)
    train_ds = {"manifest_filepath": manifest, "shuffle": True, **settings}
    loaders = [asrdata.make_dataloader(train_ds, rank, 2) for rank in range(2)]
    state = loaders[0].state_dict()
    padding = asrdata.padding(loaders[0], sampler={"epochs": 2})
    worst = asrdata.pessimistic(loaders[1], sampler={"epochs": 2}).batches["padded_duration"]
    assert loaders[0].state_dict() == state

    batches = {
        (epoch, step, rank): batch
        for epoch in range(2)
        for rank, loader in enumerate(loaders)
        for step, batch in enumerate(loader)
    }
    real = sum(int(batch.audio_lengths.sum()) for batch in batches.values())
    padded = sum(batch.audio.numel() for batch in batches.values())
    assert padding.settings.method == "replay"
    assert padding.steps_by_epoch == ((len(loaders[0]),) * 2,) * 2
    assert padding.audio == pytest.approx(1 - real / padded, abs=1e-4)
    largest = max(batch.audio.numel() for batch in batches.values())
    assert worst.value == pytest.approx(largest / RATE, abs=1e-3)
    assert worst.ids == batches[worst.epoch, worst.step, worst.rank].ids


@pytest.mark.parametrize(
    "settings",
    [{"trim_silence": True}, {"augmentor": {"white_noise": {}, "speed": SPEED}}, {"labels": ["a"]}],
)
def test_lengths_that_the_table_cannot_know_are_not_called_a_replay(manifest, settings):
    loader = asrdata.make_dataloader({"manifest_filepath": manifest, "batch_size": 4, **settings})
    worst = asrdata.pessimistic(loader)
    assert worst.settings.method == "simulation"
    largest = max(batch.audio.numel() for batch in loader)
    assert worst.batches["padded_duration"].value >= largest / RATE - 1e-9


def test_room_left_for_slower_rows_is_not_counted_as_audio(manifest):
    train_ds = {"manifest_filepath": manifest, "batch_duration": 2}
    loader = asrdata.make_dataloader(train_ds, sampler={"min_speed": 0.8})
    largest = max(batch.audio.numel() for batch in loader) / RATE
    assert asrdata.padding(loader).largest_padded_seconds == pytest.approx(largest)


def test_a_planned_sampler_and_a_loader_over_it_are_described():
    source = write_lengths("m.json", durations(100))
    sampler = asrdata.PlannedSampler(source, batch_duration=60, seed=5, trust_manifest=True)
    loader = torch.utils.data.DataLoader([], sampler=sampler, batch_size=None)
    worst = asrdata.pessimistic(loader).batches["padded_duration"]
    assert worst.ids == tuple(list(sampler)[worst.step].ids)
    assert asrdata.padding(sampler).steps == len(sampler)
    assert asrdata.padding(sampler.map(lambda cuts: cuts)).settings.method == "simulation"


def test_what_a_loader_cannot_be_asked_is_refused(manifest):
    loader = asrdata.make_dataloader({"manifest_filepath": manifest, "batch_size": 4})
    with pytest.raises(UsageError, match="its own data and settings"):
        asrdata.padding(loader, sampler={"batch_size": 8})
    with pytest.raises(UsageError, match="its own data and settings"):
        asrdata.padding(loader, max_duration=3)


@pytest.mark.parametrize(
    "settings",
    [{"batch_size": 4}, {"batch_duration": 2}, {"batch_size": 4, "manifest_filepath": "tarred"}],
)
def test_steps_ends_each_epoch_of_a_loader_and_of_its_description(manifest, settings):
    asrdata.convert(manifest, output="tarred", to="tarred", shards=3)
    train_ds = {"manifest_filepath": manifest, "shuffle": True, **settings}
    config = {"train_ds": train_ds, "trainer": {"limit_train_batches": 2}}
    whole = asrdata.make_dataloader(config, 1, 2)
    short = asrdata.make_dataloader(config, 1, 2, sampler={"steps": 2})
    assert len(short) == asrdata.padding(short).steps == 2 < len(whole)
    for _epoch in range(2):
        assert [batch.ids for batch in short] == [batch.ids for batch in whole][:2]


@pytest.mark.parametrize("key", ["truncate_duration", "cut_into_windows_duration"])
def test_a_length_of_zero_stops_nemos_loader_and_not_ours(key):
    write_lengths("zero.json", [1.0] * 4)
    train_ds = {"manifest_filepath": "zero.json", "use_lhotse": True, "batch_size": 2, key: 0}
    assert len(asrdata.make_dataloader(train_ds)) == 2
    checked = asrdata.check(config={"train_ds": train_ds}, audio="none")
    assert any(f"{key}: 0 leaves no audio" in problem.message for problem in checked.problems)
