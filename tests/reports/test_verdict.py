"""The causes of a report. Each fix is pasted into the real command, and must do what it says."""

import gzip
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml

import asrdata
from asrdata.diagnostics.verdict.outliers import find_longest_usual
from tests.helpers import (
    durations,
    read_rows,
    row,
    whisper_tiny,
    write_audio,
    write_lengths,
    write_rows,
)

SENTENCE = "THE QUICK BROWN FOX JUMPS OVER THE LAZY DOG AND RUNS FAR AWAY INTO THE WOODS " * 8


def make_rows(count=2000):
    return [
        row(f"u{number}.wav", float(seconds), SENTENCE[: 4 + int(14 * seconds)].strip())
        for number, seconds in enumerate(durations(count).clip(1, 20))
    ]


@pytest.fixture
def messy():
    rows = make_rows()
    for each in rows[1000:1030]:
        each["text"] = each["text"].lower() + ", 1984 [noise]"
    for each in rows[1500:1510]:
        each["text"] = ""
    rows[700]["duration"] = 274.3
    rows[500] = json.dumps(rows[500])[:30]
    return write_rows("m.json", rows)


def report(*sources, audio="none", **arguments):
    return asrdata.report(*sources, output="r.html", audio=audio, **arguments)


def find_cause(result, code):
    (cause,) = (cause for cause in result.causes if cause.code == code)
    return cause


def list_codes(result):
    return [cause.code for cause in result.causes]


def write_config(**train_ds):
    section = {"manifest_filepath": "m.json", "use_lhotse": True, "shuffle": True, "shard_seed": 0}
    section |= {"batch_duration": 200, "use_bucketing": True, "num_buckets": 5, **train_ds}
    trainer = {"devices": 2, "use_distributed_sampler": False}
    Path("run.yaml").write_text(yaml.dump({"model": {"train_ds": section}, "trainer": trainer}))
    return "run.yaml"


def test_messy_data_gives_each_cause_once_and_the_worst_first(messy):
    result = report(messy)
    assert list_codes(result) == ["bad_json", "long_rows", "unusual_case", "empty_text"]
    bad_line, long_row, other_case, _ = result.causes
    assert [blame.place for blame in bad_line.blamed] == ["m.json:501"]
    assert [blame.place for blame in long_row.blamed] == ["m.json:701"]
    assert long_row.fix == "--max-duration 20"
    assert "token_rate" in long_row.evidence
    assert other_case.rows == 30
    assert other_case.blamed[0].line == 1001
    assert "30 under unusual_digits" in other_case.evidence
    assert Path("r.html").exists()


def test_the_effect_of_max_duration_is_what_the_option_then_does(messy, cli):
    before = report(messy, sampler={"num_buckets": 5})
    cause = find_cause(before, "long_rows")
    options = "--no-audio", "--num-buckets", "5", "--json", *cause.fix.split()
    after = cli("report", messy, "-o", "r.html", *options).json
    largest = before.padding.largest_padded_seconds, after["padding"]["largest_padded_seconds"]
    assert largest[0] > 2 * largest[1]
    assert cause.effect == (
        "It leaves out 1 row (0.08 h), and the largest batch falls from "
        f"{largest[0]:,.0f} s to {largest[1]:,.0f} s."
    )
    assert "long_rows" not in [each["code"] for each in after["causes"]]


@pytest.mark.parametrize(
    ("code", "rows"), [("bad_json", 1999), ("unusual_case", 1969), ("empty_text", 1959)]
)
def test_a_repair_writes_the_manifest_that_it_promises(messy, cli, code, rows):
    cause = find_cause(report(messy), code)
    cli(*shlex.split(cause.fix)[1:])
    assert cause.effect.endswith(f"the new manifest has {rows:,} rows.")
    assert len(read_rows("m.fixed.json")) == rows
    assert len(read_rows("m.fixed.rejected.jsonl")) == 2000 - rows
    assert code not in list_codes(report("m.fixed.json"))


def test_a_repair_includes_those_above_it(messy, cli):
    rows = Path(messy).read_text().splitlines()
    write_rows(messy, [*rows, row("wordy.wav", 9.0, SENTENCE * 5)])
    last = find_cause(report(messy), "empty_text")
    cli(*shlex.split(last.fix)[1:])
    assert last.effect.endswith(f"the new manifest has {len(read_rows('m.fixed.json')):,} rows.")
    assert list_codes(report("m.fixed.json")) == ["long_rows"]


def test_a_repair_has_no_limit_that_no_cause_explains():
    rows = make_rows()
    rows[10]["text"], rows[20]["text"] = SENTENCE * 5, ""
    result = report(write_rows("m.json", rows), subsampling="conformer")
    assert list_codes(result) == ["unalignable", "empty_text"]
    assert "--max-tokens" not in result.causes[1].fix


def test_a_long_command_is_printed_once(messy, cli):
    out = cli("report", messy, "--no-audio", "-o", "r.html", "--remap", f"/{'x' * 200}=/y").out
    assert out.count("asrdata check m.json") == 1
    assert "the command of cause 1, followed by --drop unusual_case --drop empty_text" in out
    assert Path("r.html").read_text().count("<summary>Run the command of cause 1") == 2


def test_a_report_checks_against_a_held_out_set_and_an_encoder(cli):
    rows = make_rows(50)
    rows[7]["text"] = SENTENCE
    write_rows("dev.json", rows[:1])
    options = "--no-audio", "--against", "dev.json", "--subsampling", "conformer", "--json"
    found = cli("report", write_rows("m.json", rows), "-o", "r.html", *options).json
    assert {"held_out_overlap", "unalignable"} <= {cause["code"] for cause in found["causes"]}
    cli(*shlex.split(found["causes"][0]["fix"])[1:])
    assert len(read_rows("m.fixed.json")) == 48
    assert cli("report", "m.json", "-o", "dev.json", *options).code == 2


def test_rows_too_long_for_whisper_get_a_filter_where_no_manifest_can_be_written():
    write_rows("m.json", [*make_rows(20), row("long.wav", 41.0, SENTENCE)])
    cuts = asrdata.read_cuts("m.json", trust_manifest=True, sample_rate=16_000)
    cause = find_cause(report(cuts, featurizer="whisper", sampler={"batch_size": 4}), "too_long")
    assert cause.fix == "max_duration=30.0"
    assert cause.effect.startswith("It leaves out 1 row")


def test_a_fix_repeats_the_options_and_quotes_the_users_words(cli):
    rows = [{**each, "words": each.pop("text")} for each in make_rows(50)]
    name = write_rows("a b;$(x).json", [*rows, "{"])
    result = report(name, text_field="words", remap={"/old": "/new"}, featurizer="dali")
    words = shlex.split(find_cause(result, "bad_json").fix)
    assert words[2:5] == [name, "--text-field", "words"]
    cli(*words[1:])
    assert read_rows("a b;$(x).fixed.json")[0]["text"].startswith("THE")


def test_dropped_rows_are_listed_as_they_were_written():
    write_rows("m.json", [row("a.wav"), row("b.wav", text=""), "{", row("a.wav", text="again")])
    kinds = ["empty_text", "duplicate_audio"]
    result = asrdata.check("m.json", audio="none", fix="f.json", drop=kinds)
    assert result.warnings[-1] == "--drop left out 2 of the 3 usable rows, so f.json has 1 row."
    rejected = read_rows("f.rejected.jsonl")
    assert [each["line"] for each in rejected] == [2, 3, 4]
    assert rejected[2]["row"] == row("a.wav", text="again")
    assert rejected[2]["reasons"][0]["kind"] == "duplicate_audio"
    assert len(read_rows("f.json")) == 1


def test_dropping_every_row_writes_nothing():
    write_rows("m.json", [row(text="")])
    with pytest.raises(asrdata.AsrDataError, match="every usable row"):
        asrdata.check("m.json", audio="none", fix="f.json", drop="empty_text")
    assert not Path("f.json").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({"drop": "empty_text"}, "Give --fix"), ({"drop": "empty", "fix": "f"}, "Did you mean")],
)
def test_a_wrong_drop_is_refused(arguments, words):
    with pytest.raises(asrdata.UsageError, match=words):
        asrdata.check(write_rows("m.json", [row()]), **arguments)


def test_with_a_config_the_fix_is_an_override_of_the_launch_line(messy):
    cause = find_cause(report(config=write_config()), "long_rows")
    assert cause.fix == "++model.train_ds.max_duration=20"
    after = report(config="run.yaml", overrides=[cause.fix])
    assert "long_rows" not in list_codes(after)
    assert cause.effect.endswith(f"to {after.padding.largest_padded_seconds:,.0f} s.")


def test_a_filter_that_only_the_report_has_does_not_make_the_launch_line_ready(messy):
    cause = find_cause(report(config=write_config(), max_duration=20), "not_in_launch_line")
    assert cause.blocks
    assert cause.fix == "++model.train_ds.max_duration=20"


def test_with_a_live_sampler_the_fix_is_a_line_of_python():
    from lhotse.dataset import DynamicCutSampler

    write_rows("m.json", [*make_rows(200), row("long.wav", 274.3, SENTENCE)])
    cuts = asrdata.read_cuts("m.json", trust_manifest=True, sample_rate=16_000)
    cause = find_cause(report(DynamicCutSampler(cuts, max_cuts=8)), "long_rows")
    names = {"cuts": cuts}
    exec(cause.fix, names)
    after = report(DynamicCutSampler(names["cuts"], max_cuts=8))
    assert after.padding.rows.utterances == 200
    assert cause.effect.endswith(f"to {after.padding.largest_padded_seconds:,.0f} s.")


@pytest.mark.parametrize("sampler", [{"batch_size": 16}, {"kind": "dynamic", "world_size": 2}])
def test_the_effect_of_tuning_is_what_tune_then_gives(cli, sampler):
    result = report(write_rows("m.json", make_rows()), sampler=sampler)
    cause = find_cause(result, "high_padding")
    tuned = cli(*shlex.split(cause.fix)[1:], "--json").json
    assert tuned["after"]["padding"]["audio"] == result.tuning.after.audio
    assert f"from {result.padding.audio:.1%} to {result.tuning.after.audio:.1%}" in cause.effect
    assert cause.blamed == ()
    assert sum(each.fix == cause.fix for each in result.causes) == 1


@pytest.mark.parametrize(
    ("code", "train_ds"),
    [
        ("ranks_disagree", {"shard_seed": "trng"}),
        ("rows_missed", {"drop_last": True}),
        ("starved_buffer", {"bucket_buffer_size": 100, "shuffle_buffer_size": 50}),
    ],
)
def test_a_warning_is_gone_with_its_fix(code, train_ds):
    write_rows("m.json", make_rows())
    cause = find_cause(report(config=write_config(**train_ds)), code)
    assert cause.effect
    assert code not in list_codes(report(config="run.yaml", overrides=shlex.split(cause.fix)))


@pytest.mark.parametrize(
    ("code", "train_ds", "told_with_it"),
    [
        ("ranks_disagree", {"shard_seed": "trng"}, "rows_missed"),
        ("high_padding", {"use_bucketing": False}, "buckets_unused"),
    ],
)
def test_a_consequence_is_evidence_and_no_cause_of_its_own(code, train_ds, told_with_it):
    write_rows("m.json", make_rows(500))
    result = report(config=write_config(**train_ds))
    (warning,) = (each for each in result.warnings if each.code == told_with_it)
    assert told_with_it not in list_codes(result)
    assert warning.partition(". ")[0] in find_cause(result, code).evidence


@pytest.mark.parametrize(
    ("code", "train_ds", "fields"),
    [
        ("ranks_disagree", {"shard_seed": "trng"}, {}),
        ("cropped_transcripts", {"truncate_duration": 5}, {}),
        ("too_many_buckets", {"num_buckets": 400}, {}),
        ("empty_text", {}, {"text": ""}),
        ("nemo_drops", {}, {"_skipme": "false"}),
    ],
)
def test_a_run_that_would_hang_or_learn_from_other_data_is_barred(code, train_ds, fields):
    write_rows("m.json", [each | fields for each in make_rows(300)])
    assert find_cause(report(config=write_config(**train_ds)), code).blocks


def test_a_character_model_cannot_have_bins_of_tokens():
    write_rows("m.json", make_rows(50))
    config = write_config(bucket_duration_bins=[[20, 300]], bucket_batch_size=[8])
    labels = f"++model.labels={sorted(set(SENTENCE))}"
    result = report(config=config, overrides=[labels], tokenizer="chars")
    assert find_cause(result, "token_bins_without_tokenizer").blocks


def test_tuning_is_measured_and_pasted_without_bad_rows_and_outliers(messy, cli):
    result = report(messy, sampler={"batch_size": 16})
    tuned = cli(*shlex.split(find_cause(result, "high_padding").fix)[1:], "--json").json
    assert tuned["after"]["padding"]["audio"] == result.tuning.after.audio
    assert result.tuning.after.largest_padded_seconds <= 16 * 20


def test_a_cap_on_rows_keeps_the_sampler_that_it_was_measured_with(cli):
    write_lengths("m.json", np.linspace(0.2, 0.3, 3000))
    cause = find_cause(report("m.json", sampler={"bins": [0.25]}), "huge_batches")
    assert cause.fix == "--batch-size 512 --batch-duration 600"


def test_a_few_rows_beyond_the_bins_are_left_out_and_get_no_bucket(messy):
    config = write_config(bucket_duration_bins=[10, 20], bucket_batch_size=[20, 10])
    cause = find_cause(report(config=config), "beyond_bins")
    assert "beyond_bins" not in list_codes(report(config=config, overrides=[cause.fix]))


def test_a_multi_config_gets_the_limit_in_each_sub_config_that_lacks_one(messy):
    part = {"input_cfg": [{"type": "nemo", "manifest_filepath": "m.json"}], "batch_size": 8}
    section = {"use_lhotse": True, "multi_config": True, "seed": 0, "shard_seed": 0}
    section |= {"shuffle": True, "force_finite": True, "a": part, "b": {**part, "max_duration": 9}}
    Path("run.yaml").write_text(yaml.dump({"model": {"train_ds": section}}))
    cause = find_cause(report(config="run.yaml"), "long_rows")
    assert cause.fix == "++model.train_ds.a.max_duration=20"
    after = report(config="run.yaml", overrides=[cause.fix])
    assert cause.effect.endswith(f"to {after.padding.largest_padded_seconds:,.0f} s.")
    assert "not_in_launch_line" in list_codes(report(config="run.yaml", max_duration=20))


def test_smaller_batches_that_only_the_report_has_do_not_make_the_launch_line_ready():
    write_rows("m.json", make_rows(300))
    result = report(config=write_config(), sampler={"batch_duration": 100})
    assert find_cause(result, "not_in_launch_line").fix == "++model.train_ds.batch_duration=100"
    same = report(config="run.yaml", sampler={"batch_duration": 200})
    assert "not_in_launch_line" not in list_codes(same)


def test_no_repair_is_offered_for_a_fault_that_it_would_keep():
    write_rows("m.json", [row(audio_filepath=["a.wav", "b.wav"]), row("c.wav")])
    assert find_cause(report("m.json"), "nemo_fails").fix is None


def test_a_transcript_far_longer_than_the_rest_is_to_blame_and_not_its_batch(cli):
    rows = make_rows()
    rows[10]["text"] = SENTENCE * 5
    cause = find_cause(report(write_rows("m.json", rows)), "long_transcripts")
    assert [blame.line for blame in cause.blamed] == [11]
    cli(*shlex.split(cause.fix)[1:])
    assert report("m.fixed.json").causes == ()


@pytest.mark.parametrize(
    ("longest", "usual"),
    [([], None), ([25], None), ([274], 20), ([900, 274, 70], 20), ([100] * 50, None)],
)
def test_outliers_are_a_few_rows_beyond_a_gap(longest, usual):
    assert find_longest_usual(np.array([*np.linspace(1, 20, 1000), *longest])) == usual


def test_a_long_tail_without_a_gap_has_outliers_too():
    lengths = np.array([*np.linspace(1, 20, 10_000), *(20 * 1.3 ** np.arange(8))])
    assert find_longest_usual(lengths) == pytest.approx(20, abs=0.01)


def test_real_clean_lengths_have_no_cause(shared):
    manifests = sorted(shared.glob("data/lengths/librispeech_*.json*"))
    assert len(manifests) >= 4
    for manifest in manifests:
        assert [cause.title for cause in report(manifest).causes if cause.blocks] == []


@pytest.mark.parametrize(
    ("rows", "arguments", "code"),
    [
        ([row(duration="x"), "{", "{"], {}, "bad_json"),
        ([row("gone.wav")], {"audio": "headers", "stats": True}, "missing_audio"),
        ([row(duration=50)], {"max_duration": 20}, "nothing_usable"),
        ([row()], {"sampler": {"batch_size": 4, "drop_last": True}}, "run_fails"),
    ],
)
def test_data_that_gives_no_batch_still_gives_a_page(rows, arguments, code):
    result = report(write_rows("m.json", rows), **arguments)
    assert list_codes(result)[0] == code
    assert not result.ready
    assert result.level == "error"
    assert result.verdict in Path("r.html").read_text()


def test_a_file_that_breaks_off_is_a_cause_without_a_repair():
    whole = gzip.compress(Path(write_lengths("m.json", durations(5000))).read_bytes())
    Path("cut.json.gz").write_bytes(whole[: len(whole) // 2])
    result = report("cut.json.gz")
    assert result.causes[0].code == "unreadable_file"
    assert result.causes[0].fix is None
    assert "the batches" in [gap.subject for gap in result.unchecked]


@pytest.fixture
def sound():
    for number in range(8):
        write_audio(f"{number}.wav", seed=number)
    return write_rows("m.json", [row(f"{number}.wav") for number in range(8)])


def test_strict_fails_unless_the_run_is_ready(sound, cli):
    command = "report", sound, "-o", "r.html", "--batch-size", "2"
    assert cli(*command, "--strict").code == 0
    assert cli(*command, "--strict", "--no-audio").code == 1
    Path("3.wav").unlink()
    assert cli(*command).code == 0
    ran = cli(*command, "--strict")
    assert ran.code == 1
    assert (ran.out + ran.err).count("m.json:4") == 1
    assert ran.out.splitlines()[-2].startswith("Not checked:")


def test_a_dangerous_outlier_bars_the_run():
    rows = make_rows()
    rows[3] = row("long.wav", 274.3, (SENTENCE * 7)[:3800])
    result = report(write_rows("m.json", rows))
    assert result.verdict == "No errors found, but 1 thing to change before training."


def make_step(device):
    import torch

    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.1)

    def step(batch):
        scratch = torch.zeros(len(batch.features), 1 << 20)  # 4 MiB for each row
        (weight * scratch.sum()).backward()
        optimizer.step()

    return step


def run_oom(memory_limit, **arguments):
    arguments = {"sampler": {"batch_size": 4}, "device": "cpu", **arguments}
    return asrdata.oom("m.json", step=make_step, memory_limit=memory_limit, **arguments)


def test_a_saved_oom_result_counts_only_for_the_run_that_it_tried(sound, cli):
    content = json.dumps(run_oom("1GiB").to_dict())
    Path("oom.json").write_text(content, "utf-16")  # as PowerShell's > writes it

    def judge(*options):
        return cli("report", sound, "-o", "r.html", "--oom", "oom.json", "--json", *options).json

    same = judge("--batch-size", "4")
    assert same["ready"]
    assert same["oom"]["applies"]
    assert "memory" not in [gap["subject"] for gap in same["unchecked"]]
    assert judge("--batch-size", "2")["ready"]
    for options in [("--batch-size", "8"), ("--batch-size", "4", "--tokenizer", "words")]:
        assert judge(*options)["verdict"] == "No errors found, but not checked: memory."
    write_rows("m.json", read_rows("m.json")[:-1])
    assert not judge("--batch-size", "4")["ready"]


def explain_refusal(saved, *sources, **arguments):
    result = report(*sources, oom=saved, **arguments)
    reasons = [gap.reason for gap in result.unchecked if gap.subject == "memory"]
    assert result.oom.applies == (not reasons)
    return "".join(reasons)


def test_a_saved_oom_result_must_be_of_the_configs_training(sound):
    train_ds = {"manifest_filepath": sound, "batch_size": 4, "shuffle": True}
    train_ds["augmentor"] = {"speed": {"prob": 0.5, "sr": 16_000, "resample_type": "fft"}}
    model = {"train_ds": train_ds, "preprocessor": {"features": 80}}
    Path("run.yaml").write_text(yaml.dump({"model": model, "trainer": {"devices": 1}}))
    saved = asrdata.oom(config="run.yaml", step=make_step, device="cpu", memory_limit="1GiB")
    for override, words in [
        ("++trainer.precision=bf16-mixed", "precision 32"),
        ("++trainer.accumulate_grad_batches=4", "accumulates gradients"),
        ("model.preprocessor.features=128", "features=80"),
        ("++model.train_ds.augmentor.speed.max_speed_rate=1.5", "none so large"),
    ]:
        assert words in explain_refusal(saved, config="run.yaml", overrides=[override])
    assert not explain_refusal(saved, config="run.yaml")


def test_a_saved_oom_result_must_accumulate_gradients_also_without_a_config(sound):
    sampler = {"batch_size": 4, "gradient_accumulation_steps": 8}
    assert "accumulates gradients" in explain_refusal(run_oom("1GiB"), sound, sampler=sampler)


def test_a_saved_oom_result_must_have_whispers_fixed_padding(sound):
    arguments = {"sampler": {"batch_size": 4}, "featurizer": "whisper"}
    assert not explain_refusal(run_oom("1GiB", featurizer="whisper"), sound, **arguments)
    assert explain_refusal(run_oom("1GiB"), sound, **arguments)


def test_a_saved_oom_result_brings_the_tokenizer_of_its_model(sound):
    name = whisper_tiny()
    content = run_oom("1GiB", tokenizer=name).to_dict()
    content["probing"] |= {"step": f"hf:{name}", "featurizer": None}
    Path("oom.json").write_text(json.dumps(content))
    assert not explain_refusal("oom.json", sound, sampler={"batch_size": 4}, featurizer="whisper")


def test_a_saved_oom_result_counts_for_the_live_sampler_that_it_tried(sound):
    from lhotse.dataset import DynamicCutSampler

    def make_sampler(size):
        return DynamicCutSampler(asrdata.read_cuts(sound), max_cuts=size, shuffle=True)

    saved = asrdata.oom(make_sampler(4), step=make_step, device="cpu", memory_limit="1GiB")
    assert not explain_refusal(saved, make_sampler(4))
    assert "none so large" in explain_refusal(saved, make_sampler(5))


def test_a_run_that_does_not_fit_gets_the_setting_that_did(sound):
    failed = run_oom("14MiB")
    result = report(sound, audio="headers", sampler={"batch_size": 4}, oom=failed)
    assert result.verdict == "This run would run out of memory."
    smaller = failed.recommendation.sampler
    assert result.causes[0].fix == f"--batch-size {smaller['batch_size']}"
    after = report(sound, audio="headers", sampler=smaller, oom=failed)
    assert after.verdict == "No errors found, but not checked: memory."


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{", "is not JSON"),
        ("", "is empty"),
        ("[]", "is not a result of oom"),
        ('{"error": "The step failed."}', "that failed: The step failed"),
        ('{"format_version": 1, "bucket_batch_size": [4]}', "without --search"),
        ('{"schema_version": 2}', "Upgrade asrdata"),
    ],
)
def test_a_file_that_is_no_oom_result_is_refused(sound, content, words):
    Path("oom.json").write_text(content)
    with pytest.raises(asrdata.UsageError, match=words):
        report(sound, oom="oom.json")
