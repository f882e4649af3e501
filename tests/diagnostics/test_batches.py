"""`padding` and `pessimistic`, against brute force over Lhotse's own batches."""

import itertools

import lhotse
import numpy as np
import pytest
from lhotse import CutSet
from lhotse.dataset import DynamicBucketingSampler, DynamicCutSampler

import asrdata
from asrdata import SamplerConfig
from asrdata.errors import AsrDataError
from tests.helpers import durations, read_rows, row, write_audio, write_lengths, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def real_batches(source, epochs, ranks, **settings):
    """{(epoch, step, rank): cuts}, in that order."""
    cuts, batches = asrdata.read_cuts(source, trust_manifest=True).to_eager(), {}
    for epoch, rank in itertools.product(range(epochs), range(ranks)):
        sampler = DynamicBucketingSampler(
            cuts, shuffle=True, world_size=ranks, rank=rank, **settings
        )
        sampler.set_epoch(epoch)
        batches |= {(epoch, step, rank): list(batch) for step, batch in enumerate(sampler)}
    return dict(sorted(batches.items()))


def shape(batch):
    return (
        len(batch),
        max(c.duration for c in batch),
        max(len(c.supervisions[0].text) for c in batch),
    )


def warned(source, **sampler):
    return "\n".join(asrdata.padding(source, sampler=sampler).warnings)


def test_the_worst_padded_shapes_are_the_brute_force_maxima():
    seconds = np.where(np.arange(400) % 57 == 5, 47.0, durations(400) / 10 + 4.5)
    source = write_lengths("m.json", seconds)
    real = real_batches(source, 3, 2, max_duration=200, num_buckets=5)
    config = SamplerConfig(batch_duration=200, num_buckets=5, epochs=3, world_size=2)
    result = asrdata.pessimistic(
        source, sampler=config, criteria={"mine": lambda b: b.size + b.longest_seconds}
    )
    costs = {
        "padded_duration": lambda b, t, u: b * t,
        "padded_attention": lambda b, t, u: b * t**2,
        "padded_tokens": lambda b, t, u: b * u,
        "padded_lattice": lambda b, t, u: b * t * u,
        "longest_transcript": lambda b, t, u: u,
        "mine": lambda b, t, u: b + t,
    }
    for name, cost in costs.items():
        values = {place: cost(*shape(batch)) for place, batch in real.items()}
        place, worst = max(values, key=values.get), result.batches[name]
        assert (worst.value, (worst.epoch, worst.step, worst.rank)) == (values[place], place)
        assert list(worst.ids) == [cut.id for cut in real[place]]
        assert (worst.size, worst.longest_seconds, worst.longest_tokens) == shape(real[place])
        assert worst.median == np.median([v for (epoch, *_), v in values.items() if epoch == 0])
    attention = result.batches["padded_attention"]
    assert seconds[attention.longest_row.line - 1] == 47.0
    assert attention.budget_use == attention.size * 47 / 200
    assert result.batches_seen == len(real)
    assert len(result.to_frame()) == 12
    assert "\n" not in str(result)


def test_padding_is_that_of_the_real_batches():
    source = write_lengths("m.json", durations(500))
    real = real_batches(source, 2, 3, max_duration=80, num_buckets=6)
    config = SamplerConfig(batch_duration=80, num_buckets=6, epochs=2, world_size=3)
    result = asrdata.padding(source, sampler=config)
    b, t, u = np.array([shape(batch) for batch in real.values()]).T
    cuts = [cut for batch in real.values() for cut in batch]
    assert result.audio == pytest.approx(1 - sum(c.duration for c in cuts) / (b * t).sum())
    assert result.tokens == pytest.approx(
        1 - sum(len(c.supervisions[0].text) for c in cuts) / (b * u).sum()
    )
    assert result.steps == sum(place[::2] == (0, 0) for place in real)
    assert result.waiting == pytest.approx(
        1 - (b * t).sum() / (3 * (b * t).reshape(-1, 3).max(1).sum())
    )
    assert result.batch_size["median"] == np.quantile(b, 0.5, method="inverted_cdf")
    assert result.budget_use["max"] == pytest.approx((b * t).max() / 80, abs=1e-4)
    assert result.over_budget == pytest.approx((b * t > 80).mean())
    pairs = [
        {
            p
            for (e, *_), batch in real.items()
            if e == epoch
            for p in itertools.combinations(sorted(c.id for c in batch), 2)
        }
        for epoch in (0, 1)
    ]
    assert result.mates == pytest.approx(len(pairs[0] & pairs[1]) / len(pairs[0]))
    assert result.to_frame()["utterances"].sum() == 500
    assert result.scalars()["padding/audio"] == result.audio
    assert asrdata.padding(source, sampler=config, jobs=1).to_dict() == result.to_dict()


@pytest.mark.parametrize("kind", ["bucketing", "dynamic"])
def test_lhotses_six_criteria_on_real_lengths(shared, kind):
    sources = sorted((shared / "data/lengths").glob("*.jsonl"))
    cuts = asrdata.read_cuts(sources, trust_manifest=True)
    if kind == "bucketing":
        sampler = DynamicBucketingSampler(cuts, max_duration=200, num_buckets=30, shuffle=True)
    else:
        sampler = DynamicCutSampler(cuts, max_duration=200, shuffle=True)
    batches, values = lhotse.dataset.find_pessimistic_batches(sampler)
    result = asrdata.pessimistic(sources, sampler={"kind": kind, "batch_duration": 200})
    assert result.rows.utterances > 16_000
    assert len(values) == 6
    for name, value in values.items():
        assert result.batches[name].value == value
        assert list(result.batches[name].ids) == list(batches[name].ids)


def test_supervisions_count_apart_from_cuts():
    cuts = asrdata.read_cuts(write_lengths("m.json", durations(60)), trust_manifest=True).to_eager()
    for number, cut in enumerate(cuts):
        part = lhotse.fastcopy(cut.supervisions[0], duration=cut.duration / 5)
        cut.supervisions = [part] * (number % 4)
    cuts.to_file("cuts.jsonl.gz")
    _, values = lhotse.dataset.find_pessimistic_batches(DynamicCutSampler(cuts, max_duration=60))
    result = asrdata.pessimistic(
        "cuts.jsonl.gz", sampler={"kind": "dynamic", "batch_duration": 60, "shuffle": False}
    )
    assert {name: result.batches[name].value for name in values} == pytest.approx(values)


def test_the_bound_holds_for_every_seed():
    source = write_lengths("m.json", durations(300))
    result = asrdata.pessimistic(
        source, sampler={"batch_duration": 70, "num_buckets": 4, "epochs": 200}
    )
    assert len(result.bounds) == 4
    assert (
        70
        < result.batches["padded_duration"].value
        <= max(b.padded_duration for b in result.bounds)
    )


def test_slowing_down_after_sampling_lengthens_the_worst_batch():
    source = write_lengths("m.json", durations(100))
    plain, slow = (
        asrdata.pessimistic(source, sampler={"min_speed": s}).scalars("") for s in (None, 0.9)
    )
    assert slow["padded_attention"] == pytest.approx(plain["padded_attention"] / 0.81)
    assert slow["padded_tokens"] == plain["padded_tokens"]


@pytest.mark.parametrize("with_audio", [True, False])
def test_saved_batches_reload_with_the_same_ids(with_audio):
    write_rows("m.json", [row(f"{n % 2}/a.wav", 1 + n / 10) for n in range(12)])
    for folder in "01" * with_audio:
        write_audio(f"{folder}/a.wav", 3.0)
    result = asrdata.pessimistic(
        "m.json", output="worst", sampler={"batch_duration": 7, "num_buckets": 2}
    )
    assert len(result.files) == 22
    for name, worst in result.batches.items():
        cuts = CutSet.from_file(f"worst/cuts_{name}.jsonl.gz")
        assert (
            [c.id for c in cuts]
            == [r["id"] for r in read_rows(f"worst/{name}.json")]
            == list(worst.ids)
        )
        assert not with_audio or all(c.load_audio().shape[1] == c.num_samples for c in cuts)


def test_nine_rows_on_four_ranks_have_equal_steps_and_listed_duplicates():
    sampler = {"kind": "dynamic", "batch_size": 2, "world_size": 4, "shuffle": False}
    source = write_lengths("m.json", [1.0] * 9)
    result = asrdata.padding(source, sampler=sampler)
    assert result.steps_by_epoch == ((2, 2, 2, 2),)
    assert (result.duplicated.rows, result.duplicated.first_ids) == (3, ("u8",))
    dropping = asrdata.padding(source, sampler={**sampler, "drop_last": True})
    assert dropping.dropped.first_ids == ("u8",)
    assert "misses up to 1 row" in dropping.warnings[0]
    with pytest.raises(AsrDataError, match="yields no batch"):
        asrdata.padding(source, sampler={**sampler, "drop_last": True, "world_size": 6})


def test_healthy_data_gets_no_warning():
    assert warned(write_lengths("m.json", durations(25_000))) == ""


def test_warnings_name_the_setting_to_change():
    mixed = write_lengths("mixed.json", durations(20_000))
    ordered = write_lengths("sorted.json", np.sort(durations(20_000)))
    assert "sorted by duration" in warned(ordered, buffer_size=1000, num_buckets=3)
    assert "not like the rest" in warned(ordered)
    assert (
        asrdata.padding(ordered, sampler={"kind": "dynamic", "buffer_size": 1000}).order_correlation
        > 0.9
    )
    assert "Raise --buffer-size" in warned(mixed, buffer_size=200)
    assert asrdata.padding(mixed, sampler={"buffer_size": 200}).underfilled_batches > 100
    assert "fit no bucket" in warned(mixed, bins=[5, 10], bucket_batch_sizes=[8, 4])
    assert "B = 3,000" in warned(write_lengths("short.json", [0.2] * 9000))
    assert "--num-buckets 4" in warned(write_lengths("tiny.json", [1, 2, 3, 4]))
