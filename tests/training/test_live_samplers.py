"""The batch diagnostics of a live Lhotse sampler are those of its real batches, on every rank."""

import copy
import logging
import os
import random
from itertools import islice
from pathlib import Path

import lhotse
import numpy as np
import pytest
import torch
from lhotse import CutSet
from lhotse.dataset import (
    AudioSamples,
    BucketingSampler,
    CutConcatenate,
    CutMix,
    DynamicBucketingSampler,
    DynamicCutSampler,
    IterableDatasetWrapper,
    K2SpeechRecognitionDataset,
    PerturbSpeed,
    RoundRobinSampler,
    SimpleCutSampler,
    ZipSampler,
    make_worker_init_fn,
)
from lhotse.dataset.sampling.base import TimeConstraint
from lhotse.dataset.sampling.dynamic_bucketing import FixedBucketBatchSizeConstraint
from torch.utils.data import DataLoader

import asrdata
from asrdata.errors import UsageError
from asrdata.sampling.schedules import bucketing as replayed_bucketing
from tests.helpers import durations, python, row, write_audio, write_lengths, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def cuts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuts")
    manifest = write_lengths(folder / "m.json", durations(90))
    asrdata.convert(manifest, output=folder / "cuts.jsonl", trust_manifest=True)
    return CutSet.from_file(folder / "cuts.jsonl")


def bucketing(cuts, **settings):
    defaults = {"max_duration": 50, "num_buckets": 4, "shuffle": True, "buffer_size": 40}
    return DynamicBucketingSampler(cuts, **{**defaults, **settings})


def is_short(cut):
    return cut.duration < 11


def mux(cuts, **settings):
    slowed = cuts.filter(is_short).perturb_speed(0.9)
    return CutSet.mux(cuts.filter(lambda cut: cut.duration > 5), slowed, **settings)


def with_sizes(cuts, **ranks):
    constraint = FixedBucketBatchSizeConstraint([5.0, 10.0, 40.0], [7, 4, 2])
    return DynamicBucketingSampler(
        cuts, constraint=constraint, duration_bins=[5.0, 10.0, 40.0], shuffle=True, **ranks
    )


class OwnSampler(DynamicCutSampler):
    def _next_batch(self):
        return super()._next_batch().subset(first=1)


REPLAYED = {
    "bucketing": bucketing,
    "mux": lambda c, **r: bucketing(mux(c, weights=[2, 1], seed=4), drop_last=True, seed=7, **r),
    "own filter": lambda c, **r: bucketing(c, quadratic_duration=20, **r).filter(is_short),
    "sizes": with_sizes,
    "dynamic": lambda c, **r: DynamicCutSampler(
        c, constraint=TimeConstraint(60, 5), shuffle=True, shuffle_buffer_size=20, **r
    ).filter(is_short),
    "simple": lambda c, **r: SimpleCutSampler(c.to_eager(), 50, shuffle=True, **r).filter(is_short),
    "lazy simple": lambda c, **r: SimpleCutSampler(c, 25, 3, shuffle=True, drop_last=True, **r),
}
RECORDED = {
    "shuffled": lambda c, **r: bucketing(c.shuffle(random.Random(2), 20), **r),
    "mapped": lambda c, **r: bucketing(c, **r).map(PerturbSpeed([0.8], 0.5, random.Random(1))),
    "joined": lambda c, **r: bucketing(c, **r).map(CutConcatenate(duration_factor=2)),
    "eager buckets": lambda c, **r: BucketingSampler(
        c.to_eager(), num_buckets=3, max_duration=60, shuffle=True, **r
    ),
    "zip": lambda c, **r: ZipSampler(
        bucketing(c, **r), DynamicCutSampler(c.modify_ids(str.upper), max_cuts=2, **r)
    ),
    "round robin": lambda c, **r: RoundRobinSampler(
        bucketing(c, **r), DynamicCutSampler(c.modify_ids(str.upper), max_cuts=9, **r)
    ),
    "with ours": lambda c, **r: RoundRobinSampler(
        asrdata.PlannedSampler(c, batch_size=9, num_buckets=2, **r),
        bucketing(c.to_eager().modify_ids(str.upper), **r),
    ),
    "subclass": lambda c, **r: OwnSampler(c, max_cuts=4, shuffle=True, **r),
}
SAMPLERS = REPLAYED | RECORDED


def run_for_real(samplers, epochs):
    """Give the batches of a job, by epoch, step and rank."""
    batches = {}
    for rank, sampler in enumerate(samplers):
        for epoch in range(epochs):
            sampler.set_epoch(epoch)
            batches |= {(epoch, step, rank): batch for step, batch in enumerate(sampler)}
    return batches


def measure_padded(batch):
    return len(batch) * max(cut.duration for cut in batch)


def measure_padding(batches):
    real = sum(cut.duration for batch in batches for cut in batch)
    return 1 - real / sum(map(measure_padded, batches))


def list_codes(result):
    return [warning.code for warning in result.warnings]


@pytest.mark.parametrize("name", SAMPLERS)
def test_the_results_are_those_of_all_ranks_real_batches(cuts, name):
    samplers = [SAMPLERS[name](cuts, world_size=2, rank=rank) for rank in range(2)]
    padding = asrdata.padding(samplers[1], sampler={"epochs": 2})
    worst = asrdata.pessimistic(samplers[0], sampler={"epochs": 2})
    batches = run_for_real(samplers, 2)

    assert padding.settings.method == ("replay" if name in REPLAYED else "recording")
    assert padding.audio == pytest.approx(measure_padding(batches.values()), abs=1e-9)
    assert worst.batches_seen == len(batches) > 20
    found = worst.batches["padded_duration"]
    assert found.value == pytest.approx(max(map(measure_padded, batches.values())))
    real = batches[found.epoch, found.step, found.rank]
    assert found.value == pytest.approx(measure_padded(real))
    if name not in ("mapped", "joined"):
        assert found.ids == tuple(real.ids)


def test_the_settings_and_the_dropped_rows_are_the_samplers(cuts):
    for source in cuts, cuts.shuffle(random.Random(0)):
        sampler = bucketing(source, drop_last=True, seed=3)
        result = asrdata.padding(sampler)
        settings = result.settings.sampler
        assert (settings.batch_duration, settings.buffer_size, settings.seed) == (50, 40, 3)
        assert list(result.settings.bins) == sampler.duration_bins
        assert result.dropped.rows == 90 - sum(map(len, sampler)) > 0


def test_a_replay_reads_the_cuts_once_for_all_epochs_and_ranks(cuts, monkeypatch):
    monkeypatch.setattr("asrdata.live.replaying._CUTS_READ_AGAIN", 5)
    calls = []
    sampler = bucketing(cuts.filter(lambda cut: not calls.append(cut.id)), world_size=4, rank=0)
    for describe in (
        lambda: asrdata.pessimistic(sampler, sampler={"epochs": 30}),
        lambda: asrdata.find_pessimistic_batches(sampler, epochs=30),
    ):
        calls.clear()
        describe()
        assert len(calls) == 90 + 5


class KeepsAtRandom:
    def __init__(self):
        self.generator = random.Random(0)

    def __call__(self, cut):
        return cut.id < "u7" or self.generator.random() < 0.5


def test_functions_that_change_their_mind_are_recorded(cuts, monkeypatch):
    monkeypatch.setattr("asrdata.live.replaying._CUTS_READ_AGAIN", 5)
    own, calls = np.random.default_rng(0), iter(range(10**6))
    fickle = [
        lambda cut: cut.id < "u7" or random.random() < 0.5,
        lambda cut: cut.id < "u7" or own.random() < 0.5,
        lambda cut: next(calls) % 7,
        KeepsAtRandom(),
    ]
    samplers = [bucketing(cuts.filter(keeps)) for keeps in fickle]
    for sampler in *samplers, bucketing(cuts).filter(KeepsAtRandom()):
        settings = asrdata.padding(sampler).settings
        assert settings.method == "recording"
        assert "other cuts on each pass" in settings.method_note


def test_the_sampler_that_tune_prints_is_replayed(cuts):
    names = {"cuts": cuts}
    exec(asrdata.tune(bucketing(cuts), sampler={"num_buckets": 3}).lhotse_snippet, names)
    result = asrdata.padding(names["sampler"])
    assert result.settings.method == "replay"
    assert result.audio == pytest.approx(measure_padding(list(names["sampler"])))


def test_a_replay_that_the_real_sampler_contradicts_is_not_trusted(cuts, monkeypatch):
    monkeypatch.setattr(replayed_bucketing, "_BUCKET_CHOICE_SEED", 1)
    monkeypatch.setattr(replayed_bucketing.BucketingSchedule, "_can_trust_replay", lambda _: True)
    result = asrdata.padding(bucketing(cuts))
    assert "first batches are not those" in result.settings.method_note
    assert result.audio == pytest.approx(measure_padding(list(bucketing(cuts))))


@pytest.mark.parametrize("name", ["bucketing", "simple", "mapped", "zip"])
def test_a_sampler_is_left_as_it_was_in_mid_epoch_and_after_loading(cuts, name):
    def make():
        return SAMPLERS[name](cuts, world_size=2, rank=0)

    def list_the_rest(looks):
        started, restored = make(), make()
        list(islice(started, 3))
        restored.load_state_dict(copy.deepcopy(started.state_dict()))
        states = random.getstate(), torch.get_rng_state().tolist(), dict(os.environ)
        for sampler in (started, restored) if looks else ():
            assert asrdata.padding(sampler).steps == sum(1 for _ in make())
        assert (random.getstate(), torch.get_rng_state().tolist(), dict(os.environ)) == states
        rest = *(next(started) for _ in range(2)), *(batch for batch in restored)
        return [list(batch.ids) for batch in rest]

    assert list_the_rest(looks=True) == list_the_rest(looks=False)


def test_eager_cuts_are_not_written_to(cuts):
    eager = cuts.to_eager()
    asrdata.padding(BucketingSampler(eager, num_buckets=2, max_cuts=5, world_size=2, rank=0))
    asrdata.find_pessimistic_batches(SimpleCutSampler(eager, max_cuts=5))
    assert eager == cuts.to_eager()


def test_a_cut_that_gets_random_ids_is_still_one_row(cuts):
    mixed = cuts.mix(cuts.to_eager().drop_supervisions(), mix_prob=0.5)
    result = asrdata.padding(DynamicCutSampler(mixed, max_cuts=9))
    assert (result.rows.utterances, result.dropped.rows) == (90, 0)


def test_an_endless_sampler_is_given_an_epoch(cuts):
    sampler = bucketing(CutSet.mux(cuts.to_eager().repeat(), cuts.modify_ids(str.upper).repeat()))
    result = asrdata.padding(sampler)
    assert result.rows.utterances == 180
    assert "endless_sources" in list_codes(result)
    result = asrdata.padding(sampler, sampler={"steps": 50})
    assert result.steps == 50
    assert result.audio == pytest.approx(measure_padding(list(islice(sampler, 50))))
    with pytest.raises(asrdata.AsrDataError, match="no rows"):
        asrdata.padding(DynamicCutSampler(cuts.repeat().filter(lambda _: False), max_cuts=2))


class Unloaded:
    def __getitem__(self, cuts):
        return cuts


def wrap(sampler, workers, **settings):
    wrapper = IterableDatasetWrapper(Unloaded(), sampler)
    return DataLoader(
        wrapper, batch_size=None, num_workers=workers, collate_fn=lambda b: b, **settings
    )


def test_a_wrapped_sampler_is_described_as_its_workers_run_it(cuts):
    assert asrdata.padding(wrap(bucketing(cuts), 0)).settings.method == "replay"
    loaders = [
        wrap(
            DynamicCutSampler(cuts, max_cuts=30, shuffle=True, seed="randomized"),
            2,
            worker_init_fn=make_worker_init_fn(rank, 2),
        )
        for rank in range(2)
    ]
    worst = asrdata.pessimistic(loaders[0])
    batches = [list(loader) for loader in loaders]
    assert worst.batches_seen == sum(map(len, batches)) == 12
    for found in worst.batches.values():
        assert found.ids == tuple(batches[found.rank][found.step].ids)
    assert "same_batches" not in list_codes(worst)
    copies = asrdata.pessimistic(wrap(DynamicCutSampler(cuts, max_cuts=30), 2))
    assert "same_batches" in list_codes(copies)


def make_loader(sampler, *transforms):
    dataset = K2SpeechRecognitionDataset(
        cut_transforms=list(transforms), input_strategy=AudioSamples()
    )
    return DataLoader(dataset, sampler=sampler, batch_size=None)


@pytest.mark.parametrize("name", ["bucketing", "mapped"])
def test_the_datasets_transforms_are_modelled_or_named(cuts, name):
    def describe(*transforms):
        return asrdata.padding(make_loader(SAMPLERS[name](cuts), *transforms))

    plain, join = describe(), CutConcatenate(duration_factor=2)
    mix = CutMix(cuts.to_eager().drop_supervisions(), p=0.5)
    result = describe(join, mix)
    largest = max(measure_padded(mix(join(batch))) for batch in SAMPLERS[name](cuts))
    assert result.largest_padded_seconds == pytest.approx(largest, abs=0.01)
    assert result.settings.method == plain.settings.method
    assert "CutMix" in result.settings.method_note

    slowed = describe(PerturbSpeed([0.9, 1.1], p=0.5))
    assert slowed.largest_padded_seconds == pytest.approx(plain.largest_padded_seconds / 0.9)
    assert slowed.settings.method == "simulation"
    unknown = describe(lambda batch: batch)
    assert unknown.settings.method == "simulation"
    assert "transform_not_modelled" in list_codes(unknown)


def test_cuts_that_reading_leaves_out_are_accounted_for(cuts):
    marked = cuts.map(lambda cut: cut.with_custom("_skipme", cut.id == "u5"))
    assert asrdata.padding(bucketing(marked)).settings.method == "simulation"
    recorded = asrdata.padding(RECORDED["shuffled"](marked))
    assert recorded.rows.utterances == 89
    assert recorded.steps == sum(1 for _ in RECORDED["shuffled"](marked))


def test_a_failed_recording_leaves_the_environment_as_it_was(cuts):
    def fail(batch):
        raise ZeroDivisionError

    before = dict(os.environ)
    with pytest.raises(ZeroDivisionError):
        asrdata.padding(bucketing(cuts, world_size=2, rank=0).map(fail))
    assert dict(os.environ) == before


def test_what_a_sampler_cannot_be_asked_is_refused(cuts):
    for arguments in {"max_duration": 3}, {"sampler": {"seed": 1}}, {"config": {}}:
        with pytest.raises(UsageError, match="its own data and settings"):
            asrdata.padding(bucketing(cuts), **arguments)
    with pytest.raises(UsageError, match="not CutSets"):
        asrdata.padding(DataLoader([1, 2, 3]))
    assert asrdata.padding(bucketing(cuts), tokenizer="words").tokens == 0


@pytest.mark.parametrize("planned", [False, True])
def test_report_tune_and_oom_take_the_training_loader(planned):
    write_audio("a.wav", 4.0)
    rows = (row("a.wav", 0.2 + n % 7 / 10, "ab" * (1 + n % 3), offset=n / 8) for n in range(24))
    cuts = asrdata.read_cuts(write_rows("m.json", rows))
    sampler = bucketing(cuts, max_duration=2, num_buckets=2, world_size=2, rank=1)
    loader = make_loader(asrdata.PlannedSampler.from_sampler(sampler) if planned else sampler)
    report = asrdata.report(loader, output="run.html")
    assert (report.check.usable, report.padding.settings.method) == (24, "replay")
    assert "2 ranks" in Path("run.html").read_text()
    saved = asrdata.pessimistic(loader, output="worst").batches["padded_duration"]
    assert (
        tuple(CutSet.from_file("worst/cuts_padded_duration.jsonl.gz").to_eager().ids) == saved.ids
    )
    if not planned:
        assert asrdata.tune(loader).before.scalars() == report.padding.scalars()

    sizes = []
    result = asrdata.oom(
        loader,
        step=lambda device: lambda batch: sizes.append(batch["inputs"].numel()),
        dataset=loader.dataset,
        device="cpu",
        memory_limit="1GiB",
    )
    assert result.fits
    assert max(sizes) / 16_000 == pytest.approx(saved.value)


def test_oom_and_tune_see_a_recorded_samplers_mapped_batches(cuts):
    sampler = RECORDED["mapped"](cuts)
    seconds = []
    asrdata.oom(
        sampler,
        step=lambda device: lambda batch: seconds.append(batch.audio.numel() / 16_000),
        featurizer={"features": 4, "window_stride": 0.5},
        frontier=0,
        device="cpu",
        memory_limit="1GiB",
    )
    tuned = asrdata.tune(sampler)
    assert max(seconds) == pytest.approx(max(map(measure_padded, sampler)), abs=0.01)
    assert tuned.before.settings.method == "recording"
    assert tuned.after.settings.method == "simulation"


@pytest.mark.parametrize("name", SAMPLERS)
def test_the_drop_in_finds_the_batches_of_lhotses_scan_over_several_epochs(cuts, name, caplog):
    sampler = SAMPLERS[name](cuts, world_size=2, rank=1)
    sampler.set_epoch(2)
    with caplog.at_level(logging.INFO, "asrdata"):
        batches, values = asrdata.find_pessimistic_batches(sampler, epochs=3)
    assert caplog.messages[0].startswith("Replayed 3" if name in REPLAYED else "Recording")
    real = [batch for epoch in (2, 3, 4) for batch in sampler.set_epoch(epoch) or sampler]
    their_batches, theirs = lhotse.dataset.find_pessimistic_batches(real)
    assert len(theirs) == 6
    for key, value in theirs.items():
        assert values[key] == value
        if name != "joined":  # Joined cuts get random ids.
            assert [c.to_dict() for c in batches[key]] == [c.to_dict() for c in their_batches[key]]


def test_the_drop_in_keeps_what_json_cannot_hold(cuts):
    sampler = bucketing(cuts.map(lambda cut: cut.with_custom("tokens", torch.arange(3))))
    batches, _ = asrdata.find_pessimistic_batches(sampler)
    assert isinstance(batches["max_num_cuts"][0].tokens, torch.Tensor)


@pytest.mark.parametrize(
    "name", [*sorted(REPLAYED.keys() - {"lazy simple"}), "shuffled", "eager buckets"]
)
def test_a_planned_sampler_takes_over_cuts_limits_and_ranks(cuts, name):
    theirs = SAMPLERS[name](cuts, world_size=1, rank=0)
    theirs.drop_last = False
    expected = sorted(cut.id for batch in theirs for cut in batch)
    limits = asrdata.padding(theirs).settings.sampler.to_budget()
    batches = [
        batch
        for rank in range(2)
        for batch in asrdata.PlannedSampler.from_sampler(
            SAMPLERS[name](cuts, world_size=2, rank=rank)
        )
    ]
    assert sorted(cut.id for batch in batches for cut in batch) == expected
    for batch in batches:
        assert len(batch) <= limits.max_size(max(cut.duration for cut in batch), 1)


def test_taking_over_keeps_maps_and_the_epoch_and_names_what_it_cannot_take(cuts):
    theirs = bucketing(cuts).map(lambda batch: batch.modify_ids(str.upper))
    theirs.set_epoch(3)
    planned = asrdata.PlannedSampler.from_sampler(theirs, budget="B <= 45", num_buckets=1)
    assert (planned.epoch, len(planned)) == (3, 2)
    assert next(iter(planned))[0].id.startswith("U")
    for sampler in bucketing(cuts.repeat()), RECORDED["zip"](cuts):
        with pytest.raises(UsageError, match="weights="):
            asrdata.PlannedSampler.from_sampler(sampler)


def test_a_first_report_leaves_the_seed_of_its_script_alone():
    write_lengths("m.json", [1.0, 2.0])
    script = """
import random, asrdata
before = random.getstate()
asrdata.report("m.json", output="r.html", audio="none", sampler={"batch_size": 2})
print(random.getstate() == before)
"""
    assert python("-c", script).stdout == "True\n"
