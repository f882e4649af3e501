"""An epoch that is drawn in small pieces is the same epoch."""

import contextlib
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asrdata
from asrdata import SamplerConfig
from asrdata.api.runs import RunOpener
from tests.helpers import durations, row, write_lengths, write_rows
from tests.sampling.test_replay import configs, replayed, run_of


@contextlib.contextmanager
def pieces_of(rows):
    modules = ("epoch", "pool", "schedules.lhotse", "schedules.streamed", "schedules.nemo_lhotse")
    with pytest.MonkeyPatch.context() as patch:
        for module in modules:
            patch.setattr(f"asrdata.sampling.{module}.PIECE_ROWS", rows)
        patch.setattr("asrdata.sampling.schedules.lhotse._FEWEST_ROWS_AT_ONCE", 1)
        yield


def write_blend():
    entries = []
    for number, weight in enumerate((3, 1, 2)):
        path = write_lengths(f"{number}.json", durations(40 + 30 * number, number), f"p{number}x")
        entries.append({"type": "nemo", "manifest_filepath": path, "weight": weight})
    return entries


@settings(max_examples=150)
@given(configs(), st.integers(9, 150), st.sampled_from([1, 5, 32]))
def test_lhotses_samplers_give_the_same_batches_in_pieces(config, count, rows):
    source = write_lengths("m.json", durations(count, seed=count))
    whole = replayed(run_of(source, config), 1)
    with pieces_of(rows):
        assert replayed(run_of(source, config), 1) == whole


def assert_same_figures(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, list):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same_figures(ours, theirs)
    else:
        assert actual == (pytest.approx(expected) if isinstance(expected, float) else expected)


@pytest.mark.parametrize("diagnose", [asrdata.padding, asrdata.pessimistic])
@pytest.mark.parametrize(
    "case", ["blend", "finite blend", "speeds", "own seeds", "tarred", "fixed", "planned"]
)
def test_results_do_not_depend_on_the_size_of_pieces(diagnose, case):
    blend = write_blend()
    rows = [row(f"{n}.wav", s, shard_id=n // 20) for n, s in enumerate(durations(120).tolist())]
    tarred = {"manifest_filepath": write_rows("t.json", rows), "num_workers": 2}
    data = {
        "blend": {"input_cfg": blend},
        "finite blend": {"input_cfg": blend, "force_finite": True},
        "speeds": {"input_cfg": blend, "perturb_speed": True, "use_bucketing": False},
        "own seeds": {"manifest_filepath": "2.json", "shard_seed": "trng"},
        "tarred": {**tarred, "tarred_audio_filepaths": "a_{0..5}.tar", "shard_seed": "trng"},
        "fixed": {"manifest_filepath": "2.json", "use_lhotse": False, "batch_size": 4},
        "planned": {"manifest_filepath": "2.json"},
    }[case]
    train_ds = {
        "use_lhotse": True,
        "shuffle": True,
        "shard_seed": 1,
        "batch_duration": 60,
        "use_bucketing": True,
        "num_buckets": 3,
        "num_cuts_for_bins_estimate": 50,
        "bucket_buffer_size": 20,
        "shuffle_buffer_size": 10,
        **data,
    }
    sampler = {"world_size": 3, "epochs": 2, "kind": "planned" if case == "planned" else None}
    whole = diagnose(config={"train_ds": train_ds}, sampler=sampler).to_dict()
    with pieces_of(16):
        in_pieces = diagnose(config={"train_ds": train_ds}, sampler=sampler).to_dict()
    assert_same_figures(in_pieces, whole)


def test_a_longer_run_of_a_blend_takes_no_more_memory():
    config = {"train_ds": {"input_cfg": write_blend(), "batch_duration": 600, "shard_seed": 0}}

    def measure_peak(steps):
        tracemalloc.start()
        run = run_of_config(config, steps)
        batches = sum(len(piece) for piece in run.schedule.pieces(0))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert batches == 8 * steps
        return peak

    with pieces_of(20_000):
        measure_peak(1)  # loads the compiled code
        assert measure_peak(2000) < 1.2 * measure_peak(200)


def run_of_config(config, steps):
    return RunOpener(None, config, {"world_size": 8, "steps": steps}, {}).open_run(None)


def test_many_ranks_with_their_own_seeds_miss_as_many_rows_as_real_samplers_would():
    source = write_lengths("m.json", durations(20_000))
    train_ds = {"manifest_filepath": source, "batch_duration": 100, "shuffle": True}
    ranks = 32
    simulated = asrdata.padding(config={"train_ds": train_ds}, sampler={"world_size": ranks})
    seen = set()
    for rank in range(ranks):
        config = SamplerConfig(kind="dynamic", batch_duration=100, world_size=ranks, seed=rank)
        epoch = run_of(source, config).schedule.epoch(0)
        seen.update(epoch.select(np.flatnonzero(epoch.ranks == rank)).rows.tolist())
    assert simulated.dropped.rows / 20_000 == pytest.approx(1 - len(seen) / 20_000, abs=0.03)
    assert simulated.settings.method == "simulation"
