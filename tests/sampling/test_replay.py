"""The replay against Lhotse's and torch's real samplers."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lhotse import CutSet
from lhotse.dataset import CutConcatenate, DynamicBucketingSampler, DynamicCutSampler
from lhotse.dataset.sampling.dynamic_bucketing import FixedBucketBatchSizeConstraint

import asrdata
from asrdata import SamplerConfig
from asrdata.api.inputs import open_inputs
from asrdata.diagnostics.batches.run import read_run
from asrdata.sampling.schedules import lhotse as lhotse_schedule
from asrdata.sampling.shapes import measure_batches
from asrdata.sampling.twister import make_python_twister, shuffle_range
from tests.helpers import durations, write_lengths, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def run_of(source, config):
    return read_run(open_inputs(source, None, {}).corpus, config)


def replayed(run, number):
    """Each rank's batches, as ids."""
    epoch = run.schedule.epoch(number)
    ids = np.array([origin.id for origin in run.supply.find_origins(epoch.rows)])
    ranks = [[] for _ in range(run.config.world_size)]
    for index, rank in enumerate(epoch.ranks):
        assert epoch.steps[index] == len(ranks[rank])
        ranks[rank].append(ids[epoch.bounds[index] : epoch.bounds[index + 1]].tolist())
    return ranks


def real(cuts, config, epoch):
    common = {"shuffle": config.shuffle, "drop_last": config.drop_last, "seed": config.seed}
    if config.bucket_batch_sizes:
        common["constraint"] = FixedBucketBatchSizeConstraint(
            list(config.bins), config.bucket_batch_sizes
        )
    else:
        common |= {"max_duration": config.batch_duration, "max_cuts": config.batch_size}
        common["quadratic_duration"] = config.quadratic_duration
    ranks = []
    for rank in range(config.world_size):
        common |= {"rank": rank, "world_size": config.world_size}
        if config.kind == "dynamic":
            sampler = DynamicCutSampler(cuts, shuffle_buffer_size=config.buffer_size, **common)
        else:
            sampler = DynamicBucketingSampler(
                cuts,
                num_buckets=config.num_buckets,
                duration_bins=config.bins and list(config.bins),
                num_cuts_for_bins_estimate=config.bins_estimate_rows,
                buffer_size=config.buffer_size,
                sync_buckets=config.sync_buckets,
                **common,
            )
        sampler.set_epoch(epoch)
        batches = (batch for _, batch in zip(range(config.steps or 10**9), sampler, strict=False))
        ranks.append([[cut.id.partition("_dup")[0] for cut in batch] for batch in batches])
    return ranks


def cuts_of(source):
    return asrdata.read_cuts(source, trust_manifest=True).to_eager()


@st.composite
def configs(draw):
    fields = {
        "kind": draw(st.sampled_from(["bucketing", "bucketing", "dynamic"])),
        "num_buckets": draw(st.integers(2, 9)),
        "bins_estimate_rows": draw(st.sampled_from([15, 10_000])),
        "buffer_size": draw(st.sampled_from([1, 2, 7, 40, 20_000])),
        "world_size": draw(st.sampled_from([1, 1, 2, 3, 8])),
        "seed": draw(st.sampled_from([0, 1, -5, 2**40])),
        **{name: draw(st.booleans()) for name in ("shuffle", "drop_last", "sync_buckets")},
    }
    if fields["kind"] == "bucketing" and draw(st.booleans()):
        fields["bins"] = draw(st.sampled_from([(4.0, 8.0, 35.0), (1.0, 2.0, 2.0, 6.0, 35.0)]))
        if draw(st.booleans()):
            return SamplerConfig(**fields, bucket_batch_sizes=range(len(fields["bins"]) + 2, 2, -1))
    size, seconds = draw(
        st.sampled_from([(None, 9), (None, 40), (None, 100.5), (5, 60), (4, None)])
    )
    quadratic = draw(st.sampled_from([None, 15.0]))
    return SamplerConfig(
        **fields, batch_size=size, batch_duration=seconds, quadratic_duration=quadratic
    )


@settings(max_examples=300)
@given(configs(), st.integers(9, 150), st.integers(0, 3), st.booleans())
def test_the_replay_is_the_real_sampler(config, count, epoch, with_ties):
    seconds = durations(count, seed=count)
    source = write_lengths("m.json", np.ceil(seconds) if with_ties else seconds)
    assert replayed(run_of(source, config), epoch) == real(cuts_of(source), config, epoch)


def test_the_replay_on_all_of_train_clean_100(shared):
    lines = (shared / "data/lengths/librispeech_train-clean-100.utt2num_samples").read_text()
    source = write_lengths("m.json", [int(line.split()[1]) / 16_000 for line in lines.splitlines()])
    config = SamplerConfig()
    (batches,) = replayed(run_of(source, config), 0)
    assert [batches] == real(cuts_of(source), config, 0)
    assert (len(batches), sum(map(len, batches))) == (646, 28_539)
    assert asrdata.padding(source).audio == pytest.approx(0.0298, abs=5e-5)
    assert asrdata.padding(source, sampler={"sync_buckets": False}).dropped.rows == 483


@given(st.integers(0, 2**64), st.lists(st.integers(0, 1500), max_size=5))
def test_shuffles_are_pythons(seed, counts):
    theirs, ours = random.Random(seed), make_python_twister(seed)
    order, scratch = np.empty((2, 1500), np.int32)
    for count in counts:
        expected = list(range(count))
        theirs.shuffle(expected)
        shuffle_range(ours, count, order, scratch)
        assert order[:count].tolist() == expected


@given(
    st.integers(1, 90),
    st.integers(1, 9),
    st.integers(1, 5),
    st.booleans(),
    st.booleans(),
    st.integers(0, 99),
)
def test_fixed_is_a_data_loader_over_a_distributed_sampler(
    count, size, ranks, shuffle, drop_last, seed
):
    source = write_lengths("m.json", durations(count))
    config = SamplerConfig(
        batch_size=size, world_size=ranks, shuffle=shuffle, drop_last=drop_last, seed=seed
    )
    ids, expected = [f"u{n}" for n in range(count)], []
    for rank in range(ranks):
        sampler = torch.utils.data.DistributedSampler(ids, ranks, rank, shuffle, seed)
        sampler.set_epoch(2)
        expected.append(
            list(torch.utils.data.DataLoader(ids, size, sampler=sampler, drop_last=drop_last))
        )
    assert replayed(run_of(source, config), 2) == expected


@pytest.mark.parametrize("kind", ["bucketing", "dynamic"])
def test_an_endless_weighted_mix_with_three_speeds(kind):
    parts = [write_lengths(f"{n}.json", durations(30 + 9 * n, n), f"p{n}x") for n in range(3)]
    inner = [{"type": "nemo", "manifest_filepath": part} for part in parts[1:]]
    entries = [
        {"type": "nemo", "manifest_filepath": parts[0], "weight": 3},
        {"type": "group", "input_cfg": inner, "weight": 1},
    ]
    source = write_rows("mix.yaml", [f"- {entry}".replace("{'type'", "{type") for entry in entries])
    config = SamplerConfig(
        kind=kind, batch_duration=60, num_buckets=4, bins_estimate_rows=200, buffer_size=100,
        world_size=2, steps=40, seed=3, perturb_speed=True,
    )  # fmt: skip
    a, b, c = (cuts_of(part).repeat(preserve_id=True) for part in parts)
    mix = CutSet.mux(a, CutSet.mux(b, c, seed=3), weights=[3, 1], seed=3)
    mix = CutSet.mux(mix, mix.perturb_speed(0.9), mix.perturb_speed(1.1))
    ours = replayed(run_of(source, config), 1)
    assert [len(batches) for batches in ours] == [40, 40]
    assert ours == real(mix, config, 1)


@pytest.mark.parametrize("factor", [1.0, 2.0])
def test_concatenation_is_lhotses(factor):
    source = write_lengths("m.json", durations(200))
    config = SamplerConfig(
        kind="dynamic", batch_duration=150, concatenate=factor, concatenate_gap=0.25
    )
    run, cuts = run_of(source, config), cuts_of(source)
    shapes = measure_batches(run.schedule.epoch(0), run.pool, config)
    joined = [CutConcatenate(0.25, factor)(cuts.subset(cut_ids=ids)) for ids in replayed(run, 0)[0]]
    assert len(joined) > 10
    assert shapes.size.tolist() == [len(batch) for batch in joined]
    assert shapes.longest_seconds == pytest.approx(
        [max(c.duration for c in batch) for batch in joined]
    )
    longest = [max(sum(len(s.text) for s in c.supervisions) for c in batch) for batch in joined]
    assert shapes.longest_tokens.tolist() == longest


@pytest.mark.parametrize(
    "fields",
    [
        {"batch_duration": 50, "world_size": 3, "num_buckets": 4},
        {"batch_duration": 50, "num_buckets": 1},
        {"kind": "dynamic", "batch_duration": 50},
        {"bins": [(5, 50), (5, 99), (20, 150), (20, 400)], "bucket_batch_sizes": [9, 7, 4, 2]},
    ],
)
def test_the_lhotse_engine_gives_the_same_result(fields):
    source = write_lengths("m.json", durations(200))
    ours, theirs = (
        asrdata.pessimistic(source, sampler=SamplerConfig(**fields, epochs=2, engine=engine))
        for engine in ("auto", "lhotse")
    )
    assert (ours.settings.method, theirs.settings.method) == ("replay", "recording")
    assert ours.batches == theirs.batches


def test_an_untested_lhotse_is_probed_and_recorded_if_it_differs(monkeypatch):
    source = write_lengths("m.json", durations(100))
    monkeypatch.setattr(lhotse_schedule, "TESTED_LHOTSE_VERSIONS", ())
    probed = asrdata.padding(source, sampler={"batch_duration": 60}).settings
    assert probed.method == "replay"
    assert "verified on a probe" in probed.method_note

    class LaterLhotse(DynamicBucketingSampler):
        def set_epoch(self, epoch):
            super().set_epoch(epoch + 7)

    monkeypatch.setattr("lhotse.dataset.DynamicBucketingSampler", LaterLhotse)
    recorded = asrdata.padding(source, sampler={"batch_duration": 60}).settings
    assert recorded.method == "recording"
    assert "samples differently" in recorded.method_note
