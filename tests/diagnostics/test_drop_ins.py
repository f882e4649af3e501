import copy
import random
import re
import threading
from itertools import islice

import lhotse
import pytest
from lhotse import CutSet
from lhotse.dataset import (
    BucketingSampler,
    CutPairsSampler,
    DynamicBucketingSampler,
    DynamicCutSampler,
    PerturbSpeed,
    RoundRobinSampler,
    SimpleCutSampler,
    ZipSampler,
)

import asrdata
from asrdata.errors import UsageError
from tests.helpers import durations, write_lengths

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def cuts():
    asrdata.convert(
        write_lengths("m.json", durations(150)), output="cuts.jsonl", trust_manifest=True
    )
    return CutSet.from_file("cuts.jsonl")


def bucketing(cuts, **settings):
    return DynamicBucketingSampler(cuts, max_duration=60, num_buckets=4, shuffle=True, **settings)


SAMPLERS = {
    "bucketing": bucketing,
    "rank 1 of 2": lambda c: bucketing(c, world_size=2, rank=1),
    "filtered": lambda c: bucketing(c.filter(lambda cut: cut.duration > 2)).filter(
        lambda cut: cut.duration < 15
    ),
    "padded": lambda c: bucketing(c.pad(8.0, preserve_id=True)),
    "mapped": lambda c: bucketing(c).map(PerturbSpeed([0.9], p=0.5, randgen=random.Random(1))),
    "lazily shuffled": lambda c: DynamicCutSampler(c.shuffle(random.Random(2), 20), max_cuts=7),
    "simple": lambda c: SimpleCutSampler(c.to_eager(), max_duration=60, shuffle=True),
    "lazy simple": lambda c: SimpleCutSampler(c, max_duration=60),
    "eager buckets": lambda c: BucketingSampler(
        c.to_eager(), num_buckets=3, max_duration=60, shuffle=True
    ),
    "zip": lambda c: ZipSampler(
        bucketing(c), DynamicCutSampler(c.modify_ids(str.upper), max_cuts=2)
    ),
    "round robin": lambda c: RoundRobinSampler(bucketing(c), DynamicCutSampler(c, max_cuts=9)),
}


def ids(batches):
    return [[cut.id for cut in batch] for batch in batches]


@pytest.mark.parametrize("name", SAMPLERS)
def test_lhotses_values_and_batches_plus_ours(cuts, name):
    # As a list: Lhotse starts a sampler twice, which moves on any random generator inside it.
    their_batches, theirs = lhotse.dataset.find_pessimistic_batches(list(SAMPLERS[name](cuts)))
    batches, values = asrdata.find_pessimistic_batches(SAMPLERS[name](cuts))
    assert (len(theirs), len(values)) == (6, 11)
    assert {key: values[key] for key in theirs} == theirs
    assert ids(batches[key] for key in theirs) == ids(their_batches.values())
    assert isinstance(batches["padded_lattice"], CutSet)


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_started_sampler_goes_on_as_if_nothing_had_happened(cuts, name):
    expected = ids(SAMPLERS[name](cuts))
    sampler = SAMPLERS[name](cuts)
    running = iter(sampler)
    first = [next(running) for _ in range(3)]
    state, global_state = copy.deepcopy(sampler.state_dict()), random.getstate()
    assert asrdata.find_pessimistic_batches(sampler, epochs=2)[0]
    assert asrdata.report_padding_ratio_estimate(sampler)
    assert (sampler.state_dict(), random.getstate()) == (state, global_state)
    assert ids(first) + ids(next(running) for _ in expected[3:]) == expected


@pytest.mark.parametrize("name", ["bucketing", "simple", "zip", "round robin"])
def test_a_restored_sampler_keeps_its_place_and_is_scanned_whole(cuts, name):
    make = SAMPLERS[name]
    original = make(cuts)
    expected = ids(make(cuts))
    list(islice(original, 4))
    restored = make(cuts)
    restored.load_state_dict(original.state_dict())
    for epochs in 1, 3:
        _, values = asrdata.find_pessimistic_batches(restored, epochs=epochs)
        assert values == asrdata.find_pessimistic_batches(make(cuts), epochs=epochs)[1]
    report = asrdata.report_padding_ratio_estimate(restored)
    assert report == asrdata.report_padding_ratio_estimate(make(cuts))
    assert ids(restored) == expected[4:]


def test_further_epochs_equal_the_command(cuts):
    _, values = asrdata.find_pessimistic_batches(bucketing(cuts), epochs=6)
    result = asrdata.pessimistic(
        "m.json", sampler={"batch_duration": 60, "num_buckets": 4, "epochs": 6}
    )
    assert values == result.scalars("")
    assert values != asrdata.find_pessimistic_batches(bucketing(cuts))[1]


def test_tuples_of_cut_sets(cuts):
    def pairs():
        return CutPairsSampler(
            cuts.to_eager(), cuts.pad(40.0, preserve_id=True).to_eager(), max_cuts=5
        )

    found = [
        asrdata.find_pessimistic_batches(pairs(), index)[1]["single_longest_cut"]
        for index in (0, 1)
    ]
    assert found == [durations(150).max(), 40.0]


def test_no_batches_no_end_and_no_second_pass(cuts):
    empty = DynamicCutSampler(cuts.filter(lambda _: False), max_cuts=2)
    with pytest.warns(asrdata.AsrDataWarning, match="no batches"):
        assert asrdata.find_pessimistic_batches(empty) == ({}, {})
        assert asrdata.report_padding_ratio_estimate(empty) == ""
    endless = DynamicCutSampler(cuts.to_eager().repeat(preserve_id=True), max_cuts=1)
    with pytest.warns(asrdata.AsrDataWarning, match="not ended after 10,000 batches"):
        assert asrdata.find_pessimistic_batches(endless)[1]["max_num_cuts"] == 1
    with pytest.raises(UsageError, match="generator"):
        asrdata.find_pessimistic_batches(DynamicCutSampler((cut for cut in cuts), max_cuts=2))


@pytest.mark.parametrize("name", ["bucketing", "padded"])
def test_the_padding_report_has_every_figure_of_lhotses(cuts, name):
    def figures(report):
        return re.findall(r"\d+\.\d[s%]", report)

    theirs = figures(lhotse.dataset.report_padding_ratio_estimate(SAMPLERS[name](cuts), 12))
    assert len(theirs) == 17
    assert figures(asrdata.report_padding_ratio_estimate(SAMPLERS[name](cuts), 12))[:17] == theirs


def test_a_method_with_a_generator_of_its_own_is_not_advanced(cuts):
    def mapped():
        return bucketing(cuts).map(PerturbSpeed([0.9], p=0.5, randgen=random.Random(1)).__call__)

    scanned = mapped()
    asrdata.find_pessimistic_batches(scanned)
    assert ids(scanned) == ids(mapped())


def test_a_short_scan_leaves_no_thread_behind(cuts):
    threads = threading.active_count()
    assert asrdata.report_padding_ratio_estimate(
        bucketing(cuts, concurrent=True, buffer_size=40), 2
    )
    assert threading.active_count() == threads
