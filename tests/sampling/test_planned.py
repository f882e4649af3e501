"""The planned sampler's guarantees, on the arrays."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asrdata
from asrdata import SamplerConfig
from asrdata.errors import AsrDataError, UsageError
from asrdata.sampling.optimal_bins import find_optimal_edges
from asrdata.sampling.schedules.sequential import SequentialSchedule, ShardReading
from tests.helpers import durations, row, write_lengths, write_rows
from tests.sampling.test_replay import run_of

BUDGETS = {
    "B*T <= 60": lambda b, t, u: b * t <= 60,
    "B*T + B*T^2/20 <= 150, B <= 7": lambda b, t, u: b * (t + t * t / 20) <= 150 + 1e-9 and b <= 7,
    "B·T·U ≤ 4e4": lambda b, t, u: b * t * u <= 40_000 + 1e-9,
    "5*B + 0.5*B*U + B*T <= 900": lambda b, t, u: b * (5 + u / 2 + t) <= 900 + 1e-9,
}


def shapes(epoch, pool):
    batches = map(epoch.batch, range(len(epoch)))
    return [(len(rows), pool.seconds[rows].max(), pool.tokens[rows].max()) for rows in batches]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=14), st.integers(1, 5))
def test_the_edges_are_the_best_of_all_choices(lengths, count):
    lengths = np.array(lengths) / 4

    def padded(edges):
        return np.array(edges)[np.searchsorted(edges, lengths)].sum()

    *shorter, longest = np.unique(lengths)
    choices = itertools.combinations(shorter, min(count - 1, len(shorter)))
    assert padded(find_optimal_edges(lengths, count)) == min(padded([*c, longest]) for c in choices)


@settings(max_examples=150)
@given(
    st.integers(1, 300),
    st.sampled_from(list(BUDGETS)),
    st.integers(1, 9),
    st.integers(1, 3),
    st.integers(1, 8),
    st.booleans(),
    st.integers(-2, 9),
)
def test_every_guarantee(count, budget, buckets, token_buckets, ranks, shuffle, seed):
    config = SamplerConfig(
        budget=budget,
        num_buckets=buckets,
        token_buckets=token_buckets,
        world_size=ranks,
        shuffle=shuffle,
        seed=seed,
    )
    source = write_lengths("m.json", durations(count, count))
    run = run_of(source, config)
    for number in 0, 5:
        epoch = run.schedule.epoch(number)
        assert all(BUDGETS[budget](*shape) for shape in shapes(epoch, run.pool))
        assert np.bincount(epoch.ranks).tolist() == [len(run.schedule.epoch(0)) // ranks] * ranks
        assert set(epoch.rows) == set(range(count))
        if len(epoch.rows) > count:  # Only when nothing else can even out the ranks.
            assert epoch.sizes.max() == 1
            assert f"repeats {len(epoch.rows) - count} row" in run.warnings[0]
    assert np.array_equal(run_of(source, config).schedule.epoch(5).rows, epoch.rows)


@given(
    st.integers(1, 200),
    st.integers(1, 5),
    st.integers(1, 3),
    st.integers(1, 60),
    st.booleans(),
    st.booleans(),
)
def test_a_sequential_epoch_loses_no_row_and_reads_forwards(
    count, ranks, workers, window, fixed, shuffle
):
    limit = {"batch_size": 4} if fixed else {"budget": "B*T <= 60"}
    config = SamplerConfig(**limit, world_size=ranks, shuffle=shuffle)
    plan = run_of(write_lengths("m.json", durations(count)), config).schedule
    schedule = SequentialSchedule(plan, ShardReading(window, workers))
    schedule.datasets = replace(schedule.datasets, shards=np.arange(count, dtype=np.int32) // 17)
    epoch, windows = schedule.epoch_with_windows(7)
    assert len(epoch) == len(schedule.epoch(0))
    assert set(epoch.rows) == set(range(count))
    assert len(epoch.rows) == count or epoch.sizes.max() == 1
    assert len(set(np.bincount(epoch.ranks, minlength=ranks))) == 1
    assert all(b <= 4 if fixed else b * t <= 60 for b, t, _ in shapes(epoch, plan.pool))
    for rank, worker in itertools.product(range(ranks), range(workers)):
        own = windows[(epoch.ranks == rank) & (epoch.steps % workers == worker)]
        assert set(np.diff(own)) <= {0, 1}


def test_the_shuffle_is_global_and_ranks_get_similar_work():
    source = write_lengths("m.json", np.sort(durations(30_000)))
    result = asrdata.padding(
        source, sampler={"kind": "planned", "batch_duration": 200, "world_size": 4}
    )
    assert abs(result.order_correlation) < 0.1
    assert (result.waiting < 0.02, result.mates < 0.05, result.over_budget) == (True, True, 0)


def test_one_long_transcript_does_not_shrink_its_whole_bucket():
    rows = [row(f"{n}.wav", 5.0, "x" * 50) for n in range(400)]
    write_rows("m.json", [*rows, row("long.wav", 5.0, "x" * 2000)])
    assert asrdata.padding("m.json", sampler={"budget": "B*T*U <= 10000"}).steps == 11
    with pytest.raises(AsrDataError, match=r"(?s)1 row would exceed.*m.json:401: long has"):
        asrdata.padding("m.json", sampler={"budget": "B*T*U <= 9999"})


def test_weights_give_each_source_its_share():
    small, large = (
        write_lengths("a.json", durations(50), "a"),
        write_lengths("b.json", durations(950), "b"),
    )
    write_rows(
        "mix.yaml",
        [f"- {{type: nemo, manifest_filepath: {path}, weight: 1}}" for path in (small, large)],
    )
    run = run_of("mix.yaml", SamplerConfig(kind="planned", batch_duration=100, num_buckets=5))
    seen = Counter(
        np.concatenate([run.schedule.epoch(number).rows for number in range(40)]).tolist()
    )
    assert len(seen) == 1000
    assert [seen[n] for n in range(50)] == pytest.approx([400] * 50, rel=0.05)
    assert "appears 0.526 to 10 times" in run.warnings[0]


@pytest.mark.parametrize("budget", ["B*T", "T <= 3", "B*U*U <= 9", "B*T <= 0", "B/0 <= 1", "", 600])
def test_a_budget_that_cannot_be_read(budget):
    with pytest.raises(UsageError, match="such as"):
        SamplerConfig(budget=budget)


def test_real_lengths_have_half_of_lhotses_padding(shared):
    lines = (shared / "data/lengths/librispeech_train-clean-100.utt2num_samples").read_text()
    source = write_lengths("m.json", [int(line.split()[1]) / 16_000 for line in lines.splitlines()])
    for result in asrdata.padding(source, sampler={"kind": "planned"}), asrdata.tune(source).after:
        assert result.rows.utterances == 28_539
        assert (result.audio <= 0.016, result.largest_padded_seconds <= 600) == (True, True)
