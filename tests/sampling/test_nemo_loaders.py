"""What the keys of NeMo's loaders do to a run. tests/peers holds the same against the real NeMo."""

import importlib.util
import json
import pickle
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.config.nemo import keys
from asrdata.config.nemo.loader_refusals import find_refusals
from asrdata.diagnostics.batches.run import read_run
from tests.helpers import ROOT, durations, read_rows, row, write_audio, write_lengths, write_rows

LHOTSE = {"use_lhotse": True, "manifest_filepath": "m.json", "batch_size": 4, "shard_seed": 0}
CLASSIC = {"manifest_filepath": "m.json", "batch_size": 4, "shuffle": False}


@pytest.fixture(autouse=True)
def manifests(in_empty_folder):
    write_lengths("m.json", durations(400))
    write_lengths("n.json", durations(100, 1), "v")


def open_run(train_ds, root=None, **sampler):
    inputs = open_inputs(None, {"train_ds": train_ds, **(root or {})}, {"tokenizer": "chars"})
    return read_run(inputs.corpus, *inputs.choose_sampler(sampler))


def list_ids(run):
    return [origin.id for origin in run.supply.find_origins(run.schedule.epoch(0).rows)]


def count_by_manifest(run):
    return Counter(name[0] for name in list_ids(run))


def list_codes(run):
    return [warning.code for warning in run.warnings]


def blend(*weights):
    files = zip(("m.json", "n.json"), weights, strict=True)
    return [{"type": "nemo", "manifest_filepath": path, "weight": w} for path, w in files]


@pytest.mark.parametrize(
    ("train_ds", "key"),
    [
        (LHOTSE | {"key_of_a_later_nemo": False}, "key_of_a_later_nemo"),
        (LHOTSE | {"use_multimodal_sampling": True}, "use_multimodal_sampling"),
        (LHOTSE | {"input_cfg": [blend(1, 1)[0] | {"shuffle": False}]}, "input_cfg.shuffle"),
        (LHOTSE | {"input_cfg": [blend(1, 1)[0] | {"new": 1}]}, "input_cfg.new"),
        (CLASSIC | {"is_code_switched": True}, "is_code_switched"),
        (CLASSIC | {"augmentor": {"speed": {"prob": 0.5}}}, "augmentor.speed"),
        (CLASSIC | {"text_field": "audio_filepath"}, "text_field"),
    ],
)
def test_an_unmodelled_key_makes_a_simulation_and_the_warning_offers_nemo(train_ds, key):
    run = open_run(train_ds)
    assert run.settings.method == "simulation"
    assert key in run.settings.method_note
    (warning,) = [warning for warning in run.warnings if warning.code == f"unmodelled_{key}"]
    assert "--engine nemo" in warning


@pytest.mark.parametrize(
    "train_ds",
    [
        LHOTSE | {"trim_silence": True, "rir_enabled": True, "slice_length": None, "unknown": None},
        LHOTSE | {"batch_size": "4", "max_duration": "inf", "shuffle": "false"},
        CLASSIC | {"augmentor": {"gain": {"prob": 1}, "speed": {"prob": 0}}, "max_utts": 0},
    ],
)
def test_harmless_keys_and_those_of_the_other_loader_leave_a_replay(train_ds):
    run = open_run(train_ds)
    assert run.settings.method == "replay"
    assert run.warnings == ()


def test_a_hugging_face_dataset_is_not_taken_for_the_manifest():
    train_ds = CLASSIC | {"hf_data_cfg": {"path": "librispeech_asr"}}
    assert "and not the manifest" in open_run(train_ds).warnings[0]
    with pytest.raises(asrdata.UsageError, match="Hugging Face"):
        open_run(train_ds | {"manifest_filepath": None})


def test_entries_without_audio_rows_are_refused_by_their_type():
    with pytest.raises(asrdata.UsageError, match="of type txt"):
        open_run(LHOTSE | {"input_cfg": [{"type": "txt", "paths": "a.txt"}]})
    wrapped = {"type": "lhotse_as_conversation", "manifest_filepath": "m.json"}
    assert "lhotse_as_conversation" in open_run(LHOTSE | {"input_cfg": [wrapped]}).warnings[0]


def test_the_manual_classifies_every_key_as_the_code_does():
    page = (ROOT / "docs/nemo-loaders.md").read_text().partition("## Every key")[2]
    tables = keys.LHOTSE_KEYS, keys.CLASSIC_KEYS, keys.AUGMENTOR_KEYS, keys.ENTRY_KEYS
    sections = page.split("\n### ")[1:]
    assert len(sections) == len(tables)
    for section, table in zip(sections, tables, strict=True):
        stated = {
            key: treatment
            for treatment in keys.Treatment
            for line in re.findall(rf"^\| {treatment.value} \|.*", section, re.MULTILINE)
            for key in re.findall(r"`(\w+)`", line)
        }
        assert stated == table


def test_a_config_that_nemo_refuses_is_no_replay():
    run = open_run(LHOTSE | {"manifest_filepath": "m.json,n.json"})
    assert run.settings.method_note.startswith("NeMo would not run this")
    assert "nemo_refuses" in list_codes(run)
    bucketed = LHOTSE | {"use_bucketing": True, "concurrent_bucketing": False}
    assert open_run(bucketed | {"num_buckets": 400}).settings.method == "replay"
    for count in 1, 401:
        assert "NeMo fails" in open_run(bucketed | {"num_buckets": count}).settings.method_note


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"type": "group", "manifest_filepath": "m.json"}, "needs an input_cfg"),
        ({"type": "nemo", "input_cfg": blend(1, 1)}, "Write type: group"),
        (blend(1, 1)[0] | {"input_cfg": blend(1, 1)}, "input_cfg in type: nemo"),
    ],
)
def test_an_entry_whose_keys_do_not_suit_its_type_is_no_replay(entry, reason):
    assert reason in open_run(LHOTSE | {"input_cfg": [entry]}).settings.method_note


@pytest.mark.parametrize("is_fused", [False, True])
def test_an_endless_stream_in_the_workers_goes_on_across_epochs(is_fused):
    section = LHOTSE | {"input_cfg": blend(3, 1), "force_iterable_dataset": True}
    if is_fused:
        section = {"use_lhotse": True, "multi_config": True, "seed": 0, "one": section}
    section |= {"shard_seed": "trng", "shuffle": False, "num_workers": 2}
    whole = open_run(section, world_size=2, steps=21).schedule.epoch(0)
    schedule = open_run(section, world_size=2, steps=7, epochs=3).schedule
    for number in 0, 1, 2, 1, 1, 2, 0:
        epoch = schedule.epoch(number)
        assert epoch.rows.tolist() == whole.slice(14 * number, 14 * number + 14).rows.tolist()
        assert epoch.steps.tolist() == whole.steps[:14].tolist()


def test_a_blend_of_tarred_and_plain_data_is_found_in_an_included_file():
    tarred = {"type": "nemo_tarred", "manifest_filepath": "t.json", "tarred_audio_filepaths": "t"}
    Path("group.yaml").write_text(yaml.safe_dump([tarred]))
    entries = [{"type": "group", "input_cfg": "group.yaml"}, blend(1, 1)[0]]
    (refusal,) = find_refusals(LHOTSE | {"input_cfg": entries})
    assert "tarred and plain" in refusal
    assert find_refusals(LHOTSE | {"input_cfg": entries, "force_iterable_dataset": True}) == []


@pytest.mark.parametrize("train_ds", [LHOTSE, CLASSIC])
def test_a_max_duration_of_0_gives_no_batches(train_ds):
    config = {"train_ds": train_ds | {"max_duration": 0}}
    with pytest.raises(asrdata.AsrDataError, match="NeMo makes no batch"):
        asrdata.padding(config=config)
    assert asrdata.padding(config=config, max_duration=99).rows.utterances == 400


def test_most_models_shuffle_where_the_key_is_absent():
    assert open_run(LHOTSE).config.shuffle
    assert open_run({"manifest_filepath": "m.json", "batch_size": 4}).config.shuffle
    assert not open_run(LHOTSE, {"transf_decoder": {}}).config.shuffle
    prompted = {"model_defaults": {"initialize_prompt_feature": True}}
    assert not open_run(LHOTSE, prompted).config.shuffle


@pytest.mark.parametrize("fields", [{"text": None}, {"input_ids": [1, 2]}])
def test_rows_whose_tokens_nemo_counts_otherwise_matter_only_under_a_limit(fields):
    write_rows("m.json", [row("a.wav"), row("b.wav") | fields])
    assert open_run(LHOTSE).settings.method == "replay"
    assert "limit on tokens" in open_run(LHOTSE | {"max_tps": 99}).settings.method_note


@pytest.mark.parametrize("trainer", [{"devices": 2}, {"devices": 1, "strategy": "ddp"}])
def test_lightning_shuffles_the_classic_loader_under_ddp(trainer):
    run = open_run(CLASSIC, {"trainer": trainer})
    assert list_ids(run) == list_ids(open_run(CLASSIC | {"shuffle": True}, {"trainer": trainer}))
    assert run.settings.method == "simulation"
    assert list_codes(run) == ["shuffled_by_trainer"]


def test_without_lightnings_sampler_every_rank_gets_every_row():
    run = open_run(CLASSIC, {"trainer": {"devices": 2, "use_distributed_sampler": False}})
    assert set(Counter(list_ids(run)).values()) == {2}
    assert list_codes(run) == ["unsharded_ranks"]


def test_semi_sorted_batches_pad_less_and_their_ranks_miss_rows():
    def measure(world_size, **changes):
        config = {"train_ds": CLASSIC | {"use_semi_sorted_batching": True, **changes}}
        return asrdata.padding(config=config, sampler={"world_size": world_size})

    assert measure(1, randomization_factor=0).audio < 0.03 < measure(1).audio < 0.2
    assert measure(1).dropped.rows == 0
    for world_size in 4, 20:
        assert 0.2 < measure(world_size).dropped.rows / 400 < 0.45


def test_max_utts_counts_the_rows_that_pass_the_filters():
    run = open_run(CLASSIC | {"max_utts": 10, "max_duration": 5})
    assert run.schedule.epoch(0).rows.tolist() == np.flatnonzero(durations(400) <= 5)[:10].tolist()
    assert run.rows.left_out.keys() == {"max_duration", "max_utts"}


def test_rows_are_truncated_then_cut_into_windows_then_padded_then_filtered():
    write_lengths("m.json", [1.0, 9.0, 30.0])
    forms = {"truncate_duration": 11, "cut_into_windows_duration": 4, "pad_min_duration": 2}
    run = open_run(LHOTSE | forms | {"shuffle": False, "min_duration": 2, "max_duration": 4})
    assert list_ids(run) == ["u0", "u1", "u1-1", "u1-2", "u2", "u2-1", "u2-2"]
    assert run.pool.seconds[run.schedule.epoch(0).rows].tolist() == [2, 4, 4, 2, 4, 4, 3]
    assert run.settings.method == "replay"
    assert "crops 6 examples" in run.warnings[0]


def test_windows_beyond_the_limit_are_refused_at_once():
    write_rows("m.json", [row(duration=9_000_000)])
    with pytest.raises(asrdata.UsageError, match="rows that a loader adds"):
        open_run(LHOTSE | {"cut_into_windows_duration": 0.001})


@pytest.mark.parametrize("source", ["m.json", "cuts.jsonl"])
def test_a_saved_batch_has_the_texts_and_the_spans_that_are_sampled(source):
    write_audio("a.wav", 3.0)
    write_rows("m.json", [row("a.wav", 3.0, "one", alt_text={"x": {"text": "eins", "lang": "de"}})])
    asrdata.convert("m.json", output="cuts.jsonl", to="cuts")
    config = {"train_ds": LHOTSE | {"shuffle": False, "cut_into_windows_duration": 2}}
    asrdata.pessimistic(source, config=config, output="worst")
    saved = read_rows("worst/padded_duration.json")
    assert [(one["text"], one.get("offset", 0), one["duration"]) for one in saved] == [
        (text, *span) for text in ("one", "eins") for span in ((0, 2), (2, 1))
    ]
    assert len({one["id"] for one in saved}) == 4
    cuts = asrdata.read_cuts("worst/cuts_padded_duration.jsonl.gz")
    assert [cut.load_audio().shape[1] for cut in cuts] == [32_000, 16_000] * 2


def test_each_alt_text_is_a_further_example_with_tokens_of_its_own():
    texts = {lang: {"text": "y" * count, "lang": lang} for lang, count in (("de", 2), ("fr", 30))}
    write_rows("m.json", [row(f"u{n}.wav", 1.0, "x", alt_text=texts) for n in range(240)])
    assert len(list_ids(open_run(LHOTSE))) == 720
    assert list_ids(open_run(LHOTSE | {"shuffle": False, "max_tps": 9}))[:3] == [
        "u0",
        "u0_alt1",
        "u1",
    ]
    assert len(list_ids(open_run(CLASSIC))) == 240


def test_a_status_removes_a_row_unless_padding_hides_it():
    statuses = [(1.0, "fail"), (3.0, "fail"), (3.0, "pass")]
    write_rows(
        "m.json", [row(f"u{n}.wav", s, validation_status=v) for n, (s, v) in enumerate(statuses)]
    )
    in_order = LHOTSE | {"shuffle": False}
    assert list_ids(open_run(in_order)) == ["u2"]
    assert open_run(in_order).rows.left_out["validation_status"].rows == 2
    assert list_ids(open_run(in_order | {"keep": "fail"})) == ["u0", "u1"]
    assert list_ids(open_run(in_order | {"pad_min_duration": 2})) == ["u0", "u2"]
    assert open_run(in_order | {"noise_path": "n.json"}).settings.method == "simulation"


def test_filters_that_do_nothing_are_named():
    run = open_run(LHOTSE | {"max_tokens": 5, "max_tps": 1}, {"labels": ["x"]})
    assert len(list_ids(run)) == 400
    assert list_codes(run) == ["text_filters_idle", "tps_filters_idle"]


def test_rounded_durations_are_no_replay_if_the_audio_shows_it():
    write_audio("a.wav", 1.2345)
    write_rows("m.json", [row("a.wav", 1.2345)])
    assert open_run(LHOTSE).settings.method == "replay"
    write_rows("m.json", [row("a.wav", 1.23)])
    assert "states 1.23 s, and NeMo measures 1.2345 s" in open_run(LHOTSE).settings.method_note
    assert open_run(CLASSIC).settings.method == "replay"


@pytest.mark.parametrize(("temperature", "share"), [(None, 0.9), (0, 0.5), ([0.5], 0.75), (999, 1)])
def test_a_temperature_raises_the_weights_to_its_power(temperature, share):
    mixed = LHOTSE | {"input_cfg": blend(9, 1), "reweight_temperature": temperature}
    assert count_by_manifest(open_run(mixed, steps=1000))["u"] / 4000 == pytest.approx(
        share, abs=0.03
    )


def test_temperatures_have_to_match_the_levels():
    with pytest.raises(asrdata.UsageError, match="has 2 values, and input_cfg has 1"):
        open_run(LHOTSE | {"input_cfg": blend(9, 1), "reweight_temperature": [1, 0]})


def test_one_open_stream_reads_a_dataset_to_its_end():
    mixed = LHOTSE | {"input_cfg": blend(1, 1), "max_open_streams": 1, "shuffle": False}
    passes = re.findall(
        r"u{400}|v{100}", "".join(n[0] for n in list_ids(open_run(mixed, steps=900)))
    )
    assert len(set(passes)) == 2
    assert sum(map(len, passes)) > 3600 - 400


def multi_config(**changes):
    return {
        "use_lhotse": True,
        "multi_config": True,
        "seed": 0,
        "shard_seed": 0,
        "shuffle": False,
        "short": {"manifest_filepath": "m.json", "batch_size": 8, "max_duration": 5},
        "long": {"manifest_filepath": "n.json", "batch_size": 2, "truncate_duration": 3},
        **changes,
    }


def test_the_sub_configs_of_a_multi_config_take_turns_or_are_joined():
    run = open_run(multi_config())
    assert run.settings.method == "replay"
    assert run.schedule.epoch(0).sizes[:4].tolist() == [8, 2, 8, 2]
    assert count_by_manifest(run) == {"u": np.count_nonzero(durations(400) <= 5), "v": 100}
    assert run.pool.seconds[run.schedule.epoch(0).rows].max() <= 5
    assert open_run(multi_config(sampler_fusion="zip")).schedule.epoch(0).sizes[0] == 10
    assert open_run(multi_config(), batch_size=3).schedule.epoch(0).sizes[:2].tolist() == [3, 3]
    assert list_ids(open_run(multi_config(), shuffle=True)) != list_ids(run)


def test_concatenation_in_a_sub_config_is_not_modelled():
    joined = {"manifest_filepath": "n.json", "batch_size": 2, "concatenate_samples": True}
    assert "concatenate_samples" in open_run(multi_config(long=joined)).settings.method_note


def test_a_multi_config_ignores_the_keys_beside_its_sub_configs():
    run = open_run(multi_config(max_duration=1))
    assert count_by_manifest(run)["v"] == 100
    assert "multi_config_keys_ignored" in list_codes(run)


def test_a_result_with_a_multi_config_is_plain_data():
    Path("run.yaml").write_text(yaml.safe_dump({"train_ds": multi_config()}))
    result = asrdata.pessimistic(config="run.yaml")
    assert pickle.loads(pickle.dumps(result.settings)) == result.settings
    assert "m.json" not in json.dumps(result.to_dict()["settings"]["sampler"])


@pytest.mark.skipif(importlib.util.find_spec("nemo") is not None, reason="NeMo is installed")
def test_the_engine_says_that_it_needs_nemo_and_a_config():
    with pytest.raises(asrdata.UsageError, match="needs NeMo"):
        open_run(LHOTSE, engine="nemo")
    with pytest.raises(asrdata.UsageError, match="Give --config"):
        asrdata.padding("m.json", sampler={"engine": "nemo"})


def test_our_loader_names_the_keys_that_it_ignores_and_keeps_its_order():
    ignored = {"truncate_duration": 1, "max_utts": 8, "lowpass_enabled": True, "unknown": 1}
    train_ds = LHOTSE | ignored | {"labels": ["x"], "max_duration": 0}
    with pytest.warns(asrdata.AsrDataWarning) as caught:
        loader = asrdata.make_dataloader(train_ds)
    assert {str(warning.message) for warning in caught} == {
        f"train_ds.{key} is not applied." for key in ignored
    }
    result = asrdata.padding(loader)
    assert result.rows.hours == pytest.approx(durations(400).sum() / 3600)
    assert result.order_correlation == pytest.approx(1)


@pytest.mark.parametrize("are_alike", [False, True])
def test_a_state_that_was_saved_without_the_temperature_goes_on_without_it(are_alike):
    if are_alike:  # as translations of one corpus are, whose rows any weights group alike
        write_lengths("n.json", durations(400), "v")
    train_ds = {"input_cfg": blend(9, 1), "batch_duration": 90, "shuffle": True, "labels": ["x"]}
    with pytest.warns(asrdata.AsrDataWarning):
        released = asrdata.make_dataloader(train_ds)
        tempered = asrdata.make_dataloader(train_ds | {"reweight_temperature": 0})
    share = asrdata.padding(released).exposure[0].share_of_rows
    assert asrdata.padding(tempered).exposure[0].share_of_rows != share
    tempered.load_state_dict(released.state_dict())
    assert asrdata.padding(tempered).exposure[0].share_of_rows == share
