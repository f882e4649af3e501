import warnings

import pytest
import yaml

import asrdata
from asrdata.errors import UsageError
from tests.helpers import durations, row, write_lengths, write_rows

CASES = {
    "by duration": {"sampler": {"batch_duration": 100, "num_buckets": 8}},
    "by tokens": {"sampler": {"num_buckets": 5}, "budget": "B*T*U <= 30000", "token_buckets": 3},
}


@pytest.fixture(autouse=True)
def manifest(in_empty_folder):
    write_lengths("m.json", durations(1500))


@pytest.mark.parametrize("case", CASES)
def test_both_snippets_give_the_measured_batches_and_lose_no_row(case):
    result = asrdata.tune("m.json", tokenizer="chars", max_duration=20, **CASES[case])
    names = {"cuts": asrdata.read_cuts("m.json", trust_manifest=True)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec(result.lhotse_snippet, names)
        batches = [list(batch) for batch in names["sampler"]]
    assert (len(batches), sum(map(len, batches))) == (
        result.after.steps,
        (durations(1500) <= 20).sum(),
    )
    for batch in batches:
        padded = len(batch) * max(cut.duration for cut in batch)
        tokens = max(len(cut.supervisions[0].text) for cut in batch)
        assert padded <= 100 if case == "by duration" else padded * tokens <= 30_000
    config = {"train_ds": yaml.safe_load(result.nemo_snippet)}
    pasted = asrdata.padding("m.json", config=config, tokenizer="chars")
    assert (pasted.settings.method, pasted.audio, pasted.dropped.rows) == (
        "replay",
        result.after.audio,
        0,
    )


def test_the_command_shows_the_gain_the_trade_and_the_outliers(cli):
    write_lengths("m.json", [*durations(1500), 95.0])
    options = "m.json", "--batch-duration", 100, "--num-buckets", 10
    result = cli("tune", *options, "--json").json
    assert len(result["bucket_duration_bins"]) == len(result["bucket_batch_size"]) == 10
    assert result["bucket_duration_bins"][-1] > 95.0
    assert result["before"] == cli("padding", *options, "--json").json
    assert result["after"]["padding"]["audio"] < result["before"]["padding"]["audio"]
    assert (
        result["after"]["largest_padded_seconds"]
        <= 100
        < result["before"]["largest_padded_seconds"]
    )
    paddings = [point["audio"] for point in result["trade_offs"]]
    assert paddings == sorted(paddings, reverse=True)
    assert 5 <= result["recommended_buckets"] <= 50
    assert (result["outliers"][0]["row"]["line"], result["savings"][0]["rows_lost"]) == (1501, 1)
    shown = cli("tune", *options, "-o", "tuned").out
    assert all(
        text in shown
        for text in ("recommended", "m.json:1501", "bucket_batch_size: [", "trade_offs.svg")
    )


def test_a_fixed_batch_size_is_tuned_to_the_memory_that_it_takes_now():
    result = asrdata.tune("m.json", sampler={"batch_size": 8})
    assert result.after.largest_padded_seconds <= result.before.largest_padded_seconds + 1
    assert result.after.steps < result.before.steps / 2


def test_tarred_data_gets_a_seed_for_each_worker_and_token_buckets_need_a_tokenizer():
    write_rows("tarred_audio_manifest.json", [row(f"{n}.wav", n + 1.0) for n in range(9)])
    assert yaml.safe_load(asrdata.tune(".").nemo_snippet)["shard_seed"] == "randomized"
    with pytest.raises(UsageError, match="the model's tokenizer"):
        asrdata.tune("m.json", token_buckets=2)


@pytest.mark.parametrize(("buffer_size", "warns"), [(300, True), (1500, False)])
def test_a_loss_of_randomness_is_named_and_its_remedy_works(buffer_size, warns):
    write_lengths("m.json", 36 - durations(1500))  # Mostly long, as LibriSpeech is.
    sampler = {"batch_duration": 200, "num_buckets": 8, "buffer_size": buffer_size}
    result = asrdata.tune("m.json", sampler=sampler)
    assert ("Raise --buffer-size to 1,500" in " ".join(result.warnings)) == warns
    assert (result.after.mates > 0.05) == warns


def test_more_buckets_than_the_rows_can_fill_are_warned_of():
    result = asrdata.tune(write_lengths("few.json", durations(100)))
    assert f"with --num-buckets {result.recommended_buckets}." in " ".join(result.warnings)


@pytest.mark.parametrize(
    ("fields", "budget", "most_seconds"),
    [
        ({"batch_duration": 100}, "B*T <= 1000", 100),
        ({"batch_duration": 600.0}, "B*T <= 1000", 600),
        ({}, "B*T <= 1000", 1000),
        ({"batch_duration": 100, "budget": "B <= 64"}, None, 100),
    ],
)
def test_a_dict_and_an_equal_config_are_tuned_alike(fields, budget, most_seconds):
    write_lengths("m.json", durations(400))
    fields = {**fields, "num_buckets": 2}
    from_dict = asrdata.tune("m.json", sampler=fields, budget=budget)
    from_config = asrdata.tune("m.json", sampler=asrdata.SamplerConfig(**fields), budget=budget)
    assert from_config.to_dict() == from_dict.to_dict()
    assert 0.8 * most_seconds < from_config.after.largest_padded_seconds <= most_seconds
