import os
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import asrdata
from asrdata.errors import AsrDataError, UsageError
from tests.helpers import read_rows, row, write_audio, write_rows
from tests.warm_processes import start_script

LABELS = list(" abcdefghij")


@pytest.fixture(autouse=True)
def samples(in_empty_folder):
    samples = {f"u{n}": write_audio(f"u{n}.wav", 0.3 + n % 7 / 10, seed=n)[0] for n in range(37)}
    rows = [
        row(f"{name}.wav", len(s) / 16_000, "ab c" + "j" * n)
        for n, (name, s) in enumerate(samples.items())
    ]
    asrdata.convert(write_rows("m.json", rows), output="tarred", to="tarred", shards=3)
    return samples


def loader(source="m.json", rank=0, world_size=1, featurizer=None, **train_ds):
    model = {
        "labels": LABELS,
        "sample_rate": 16_000,
        "train_ds": {"manifest_filepath": source, **train_ds},
    }
    model["preprocessor"] = {"features": 20, "pad_to": 0}
    return asrdata.make_dataloader({"model": model}, rank, world_size, featurizer=featurizer)


@pytest.mark.parametrize("source", ["m.json", "tarred"])
@pytest.mark.parametrize("limit", [{"batch_size": 4}, {"batch_duration": 3}])
def test_batches_hold_each_rows_audio_and_tokens(samples, source, limit):
    seen = []
    for batch in loader(source, featurizer=True, shuffle=True, **limit):
        audio, lengths, tokens, token_lengths = batch
        assert audio.numel() <= 48_000 if "batch_duration" in limit else len(audio) <= 4
        assert batch.features.shape == (len(audio), lengths.max() // 160, 20)
        for n, name in enumerate(batch.ids):
            assert np.array_equal(audio[n, : lengths[n]], samples[name])
            assert np.array_equal(batch.cuts[n].load_audio()[0], samples[name])
            assert tokens[n, : token_lengths[n]].tolist() == [1, 2, 0, 3] + [10] * int(name[1:])
        seen += batch.ids
    assert sorted(seen) == sorted(samples)


@pytest.mark.parametrize(("ranks", "workers"), [(2, 2), (5, 0)])
def test_three_shards_serve_any_ranks_and_workers(samples, ranks, workers):
    settings = {"batch_size": 3, "shuffle": True, "shuffle_n": 6, "num_workers": workers}
    loaders = [loader("tarred", rank, ranks, **settings) for rank in range(ranks)]
    batches = [[batch.ids for batch in one] for one in loaders]
    assert {len(own) for own in batches} == {len(loaders[0])}
    assert sorted(name for own in batches for ids in own for name in ids) == sorted(samples)


def test_order_filters_drop_last_and_epochs():
    plain = loader(batch_size=5, drop_last=True, min_duration=0.35, sample_rate=8000)
    first = next(iter(plain))
    assert (len(plain), first.ids, first.audio_lengths[0]) == (
        6,
        ("u1", "u2", "u3", "u4", "u5"),
        3200,
    )
    shuffled = loader(batch_size=5, shuffle=True)
    passes = [[batch.ids for batch in shuffled] for _ in range(2)]
    shuffled.set_epoch(1)
    assert passes[0] != passes[1] == [batch.ids for batch in shuffled]


@pytest.mark.parametrize("source", ["m.json", "tarred"])
def test_the_state_is_exact_despite_prefetching(source):
    settings = {"batch_duration": 3, "shuffle": True, "num_workers": 2, "shuffle_n": 9}
    running, restored = loader(source, **settings), loader(source, **settings)
    expected = [batch.ids for batch in running]
    running.set_epoch(0)
    list(islice(running, 3))
    restored.load_state_dict(running.state_dict())
    assert [batch.ids for batch in restored] == expected[3:]


def test_problems_are_named():
    with pytest.raises(UsageError, match="manifest_filepath"):
        asrdata.make_dataloader({"manifest_filepath": None, "batch_size": 2})
    with pytest.warns(asrdata.AsrDataWarning, match="not in labels.*'j'"):
        loader(batch_size=2, labels=list("abc "))
    assert asrdata.make_dataloader({"manifest_filepath": "m.json", "batch_size": 2}).labels == (
        "<blank>",
        *" abcj",
    )
    os.remove("u3.wav")
    with pytest.raises(AsrDataError, match=r"m.json:4: cannot open"):
        list(loader(batch_size=2, num_workers=1))


@pytest.mark.gpu
def test_batches_are_pinned_and_move_to_the_gpu():
    batch = next(iter(loader(batch_size=2, pin_memory=True)))
    assert batch.audio.is_pinned()
    assert batch.to("cuda").tokens.is_cuda


@pytest.mark.xdist_group("warm")
@pytest.mark.parametrize("form", ["sampler", "m.json", "tarred"])
def test_two_real_processes_are_killed_and_resume(samples, form):
    job = Path(__file__).with_name("ddp_job.py")
    environment = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    for stop, code in ("3", -9), ("0", 0):
        ranks = [start_script(job, form, rank, stop, env=environment) for rank in "01"]
        codes = [rank.wait(timeout=180) for rank in ranks]
        for rank in ranks:
            rank.kill()  # One that hangs would keep pytest from ending.
        assert codes == [code, code]
    logs = [read_rows(f"seen-{rank}.jsonl") for rank in range(2)]
    assert [epoch for epoch, _ in logs[0]] == [epoch for epoch, _ in logs[1]]
    for number in 0, 1:
        names = [name for log in logs for epoch, ids in log if epoch == number for name in ids]
        assert sorted(names) == sorted(samples)


def test_a_loader_without_labels_says_that_its_ids_are_its_own():
    with pytest.warns(asrdata.AsrDataWarning, match="no labels"):
        asrdata.make_dataloader({"manifest_filepath": "m.json", "batch_size": 2})


def test_a_misspelt_key_is_named():
    with pytest.warns(asrdata.AsrDataWarning, match="Did you mean use_bucketing"):
        loader(batch_size=2, use_buketing=True)


def test_tarred_epochs_are_equally_long(samples):
    tarred = loader("tarred", batch_duration=3, shuffle=True, shuffle_n=7)
    lengths = set()
    for epoch in range(20):
        tarred.set_epoch(epoch)
        lengths.add(len(tarred))
    assert len(lengths) == 1
    assert sorted(name for batch in tarred for name in batch.ids) == sorted(samples)


def test_ranks_come_from_the_launcher_unless_they_are_given(monkeypatch):
    train_ds = {"manifest_filepath": "m.json", "batch_duration": 3, "use_lhotse": True}
    early = asrdata.make_dataloader(train_ds)
    whole = [batch.ids for batch in early]
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    share = [batch.ids for batch in asrdata.make_dataloader(train_ds, 1, 2)]
    assert [batch.ids for batch in asrdata.make_dataloader(train_ds)] == share
    assert [batch.ids for batch in early] == share
    assert [batch.ids for batch in asrdata.make_dataloader(train_ds, world_size=1)] == whole
    with pytest.raises(UsageError, match="Give both, or neither"):
        asrdata.make_dataloader(train_ds, 0)


@pytest.mark.parametrize(
    ("name", "setting"), [("gain", "gain_dbfs"), ("speed", "speed_rate"), ("white_noise", "level")]
)
def test_a_range_that_is_upside_down_is_refused_at_once(name, setting):
    augmentor = {name: {f"min_{setting}": 2, f"max_{setting}": 1}}
    with pytest.raises(UsageError, match=f"min_{setting} must be at most max_{setting}"):
        loader(batch_size=2, augmentor=augmentor)
