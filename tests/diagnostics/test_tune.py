import warnings
from pathlib import Path

import pytest
import torch
import yaml
from lhotse.dataset import DynamicBucketingSampler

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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES)
def test_the_printed_sampler_resumes_from_a_checkpoint(case):
    snippet = asrdata.tune("m.json", tokenizer="chars", **CASES[case]).lhotse_snippet

    def make_sampler():
        names = {"cuts": asrdata.read_cuts("m.json", trust_manifest=True)}
        exec(snippet, names)
        return names["sampler"]

    first, resumed = make_sampler(), make_sampler()
    first.set_epoch(2)
    unbroken = []
    for step, batch in enumerate(first, 1):
        unbroken.append([cut.id for cut in batch])
        if step == 7:
            torch.save(first.state_dict(), "state.pt")
    resumed.load_state_dict(torch.load("state.pt", weights_only=True))
    assert len(unbroken) > 14
    assert [[cut.id for cut in batch] for batch in resumed] == unbroken[7:]


def test_the_number_of_buckets_suits_the_corpus():
    few = write_lengths("few.json", durations(300))
    small, large = asrdata.tune(few), asrdata.tune("m.json", sampler={"batch_duration": 30})
    assert len(small.bucket_batch_size) == small.num_buckets == small.recommended_buckets <= 5
    assert small.after.steps <= small.before.steps
    assert large.num_buckets >= 20
    assert asrdata.tune(few, sampler=asrdata.SamplerConfig()).to_dict() == small.to_dict()
    too_many = asrdata.tune(few, sampler={"num_buckets": 30})
    assert f"with --num-buckets {too_many.recommended_buckets}." in " ".join(too_many.warnings)


def test_drop_last_shows_in_the_table_and_steers_the_recommendation(cli):
    options = "m.json", "--batch-duration", 100, "--drop-last", "--world-size", 4
    result = cli("tune", *options, "--json").json
    points = {point["num_buckets"]: point for point in result["trade_offs"]}
    own_dropped = result["before"]["dropped"]["rows"]
    assert points[100]["dropped"] > 2 * own_dropped
    assert "rows" in points[100]["costs"]
    assert result["after"]["dropped"]["rows"] == points[result["num_buckets"]]["dropped"]
    assert result["after"]["dropped"]["rows"] <= own_dropped + 15
    assert "costs rows" in cli("tune", *options).out


def test_a_count_at_which_drop_last_leaves_no_batch_is_left_out():
    result = asrdata.tune("m.json", sampler={"drop_last": True, "num_buckets": 5, "world_size": 4})
    assert 5 <= result.trade_offs[-1].num_buckets < 100


def test_every_cost_of_the_advice_is_a_warning():
    cuts = asrdata.read_cuts("m.json", trust_manifest=True)
    codes = {"rows": "fewer_rows", "steps": "more_steps", "randomness": "less_random"}
    seen = set()
    for drop_last, count in (True, 100), (False, 100), (False, 5):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            own = DynamicBucketingSampler(
                cuts, max_duration=100, num_buckets=5, shuffle=True, drop_last=drop_last
            )
        result = asrdata.tune(own, sampler={"num_buckets": count})
        (point,) = (point for point in result.trade_offs if point.num_buckets == count)
        warned = {warning.code for warning in result.warnings} & set(codes.values())
        assert warned == {codes[cost] for cost in point.costs}
        assert result.before.steps == sum(1 for _ in own)
        seen |= warned
    assert seen == set(codes.values())


def test_a_cutset_is_tuned_as_its_manifest_is():
    sampler = {"batch_duration": 100}
    from_cuts = asrdata.tune(asrdata.read_cuts("m.json", trust_manifest=True), sampler=sampler)
    assert from_cuts.lhotse_snippet == asrdata.tune("m.json", sampler=sampler).lhotse_snippet


def test_a_planned_sampler_is_told_that_it_is_better():
    result = asrdata.tune(asrdata.PlannedSampler("m.json", batch_duration=100, num_buckets=100))
    assert not result.improves
    assert "already_better" in [warning.code for warning in result.warnings]


def test_the_files_are_replaced_only_while_they_are_unchanged():
    for _ in range(2):
        result = asrdata.tune("m.json", output="out")
    assert yaml.safe_load(Path("out/nemo.yaml").read_text()) == yaml.safe_load(result.nemo_yaml)
    edited = Path("out/nemo.yaml")
    edited.write_text(edited.read_text().replace("shuffle: true", "shuffle: false"))
    with pytest.raises(UsageError, match=r"nemo\.yaml"):
        asrdata.tune("m.json", output="out")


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


@pytest.mark.filterwarnings("ignore")
def test_the_advice_keeps_the_filter_on_tokens_that_it_was_tuned_with():
    result = asrdata.tune("m.json", max_tokens=150, budget="B*T*U <= 30000")
    assert "nemo_has_no_token_filter" in [warning.code for warning in result.warnings]
    names = {"cuts": asrdata.read_cuts("m.json", trust_manifest=True)}
    exec(result.lhotse_snippet, names)
    tokens = [len(cut.supervisions[0].text) for batch in names["sampler"] for cut in batch]
    assert len(tokens) == result.after.rows.utterances < 1500
    assert max(tokens) <= 150
