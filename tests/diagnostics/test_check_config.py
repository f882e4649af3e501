"""`check` and `report` with a NeMo config. The peer tests hold the same runs against NeMo."""

import tarfile
from pathlib import Path

import pytest
import yaml

import asrdata
from tests.diagnostics.cut_damage import make_cut
from tests.helpers import read_rows, row, write_audio, write_rows
from tests.nemo_runs import INTERVAL, LAUNCHES, LHOTSE, MFCC, MODULES, STEPS, WAV2VEC, write_run
from tests.tokenizer_files import write_aggregate

pytestmark = pytest.mark.filterwarnings("ignore::asrdata.AsrDataWarning")

TOO_MANY = "fox " * 20


@pytest.fixture
def config():
    return write_run()


def list_problems(*sources, **arguments):
    return [(p.kind, p.line) for p in asrdata.check(*sources, **arguments).problems]


def list_essential_gaps(result):
    return [gap.subject for gap in result.unchecked if gap.is_essential]


def write_texts(*texts, **fields):
    write_rows("train.json", [row(f"{n}.wav", text=t, **fields) for n, t in enumerate(texts)])


def test_a_run_that_is_not_ready(config, cli):
    write_texts("the lazy dog", "THE LAZY DOG", TOO_MANY, "the \x07 dog")
    config["model"]["validation_ds"]["manifest_filepath"] = "train.json"
    config["model"]["test_ds"]["manifest_filepath"] = "gone.json"
    Path("run.yaml").write_text(yaml.dump(config))
    ran = cli("report", "--config", "run.yaml", "-o", "r.html", "--json")
    assert ran.json["verdict"] == "Fix the data before training: 7 errors."
    found = {(each["kind"], each["line"]) for each in ran.json["check"]["problems"]}
    assert found == {
        *(("held_out_overlap", line) for line in range(1, 5)),
        *[("mostly_unknown", 2), ("unalignable", 3), ("control_codes", 4)],
        ("held_out_unreadable", None),
    }


@pytest.mark.parametrize("name", LAUNCHES)
def test_a_launch_line_that_nemo_refuses_is_an_error_with_its_remedy(config, name):
    overrides, words = LAUNCHES[name]
    problems = asrdata.check(config=config, overrides=overrides).problems
    errors = [problem.message for problem in problems if problem.severity == "error"]
    assert len(errors) == (words is not None), errors
    assert all(words in error for error in errors)


@pytest.mark.parametrize("name", ["ddp", "no_steps", "two_warmups", "no_shuffle", "semi_sorted"])
def test_the_fix_of_a_refusal_makes_the_run_ready(config, name):
    overrides, _ = LAUNCHES[name]
    refusal = asrdata.report(config=config, overrides=overrides, output="r.html").causes[0]
    assert refusal.code == "nemo_refuses"
    assert asrdata.report(config=config, overrides=[*overrides, refusal.fix], output="r.html").ready


def test_the_verdict_is_ready_only_where_that_is_earned(config, cli):
    def judge(*overrides, **arguments):
        return asrdata.report(config=config, overrides=overrides, output="r.html", **arguments)

    ready = judge()
    assert (ready.verdict, ready.level) == ("Ready to train: nothing to change.", "ok")
    assert [gap.subject for gap in ready.unchecked] == ["decoding (--decode)", "memory"]
    shuffled = judge("model.train_ds.shuffle=true")
    assert shuffled.verdict == "Ready to train, going by simulated batches: nothing to change."
    unopened = judge("model.tokenizer.dir=elsewhere", audio="none")
    assert unopened.verdict == (
        "No errors found, but not checked: the audio, the vocabulary, alignment."
    )
    assert unopened.level == "warning"
    refused = judge(*LAUNCHES["blend"][0])
    assert (refused.verdict, refused.level) == ("NeMo would refuse this run: 1 error.", "error")
    assert sum("blend tarred and plain" in change for change in refused.changes) == 1


def test_report_refuses_an_interval_of_validation_that_no_epoch_reaches(config):
    def list_refusals(interval, **sampler):
        result = asrdata.padding(config=config, overrides=[interval], sampler=sampler)
        return [warning for warning in result.warnings if warning.code == "nemo_refuses"]

    refused = asrdata.report(config=config, overrides=[INTERVAL], output="r.html")
    assert refused.verdict == "NeMo would refuse this run."
    assert "an epoch's 2 batches" in refused.changes[0]
    # Scanning fewer steps does not shorten the real epoch.
    for sampler in {}, {"steps": 1}:
        assert list_refusals("++trainer.val_check_interval=2", **sampler) == []


@pytest.mark.parametrize(
    "override",
    [
        "model.validation_ds.manifest_filepath=beside.json",
        "++model.train_ds={use_lhotse:true,input_cfg:blend.yaml}",
        "++model.train_ds={use_lhotse:true,input_cfg:conf/outer.yaml}",
    ],
)
def test_nemo_does_not_look_for_data_beside_the_config(config, override):
    Path("conf").mkdir()
    Path("conf/run.yaml").write_text(yaml.dump(config))
    write_rows("conf/beside.json", [row(str(Path("5.wav").absolute()), text="a quick dog")])
    Path("conf/blend.yaml").write_text("- {type: nemo, manifest_filepath: train.json}")
    Path("conf/outer.yaml").write_text("- {type: group, input_cfg: blend.yaml}")
    (problem,) = asrdata.check(config="conf/run.yaml", overrides=[override, STEPS]).problems
    assert problem.kind == "nemo_refuses"
    assert "only in the working folder" in problem.message


def test_first_weights_that_are_not_here_are_an_essential_gap(config):
    for start in "gone.nemo", {"encoder": {"path": "gone.nemo"}}:
        result = asrdata.check(config={**config, "init_from_nemo_model": start})
        assert list_essential_gaps(result) == ["the first weights"]
    both = {**config, "init_from_nemo_model": None, "init_from_pretrained_model": "parakeet"}
    assert list_problems(config=both) == [("nemo_refuses", None)]


def test_a_run_that_must_resume_needs_a_checkpoint(config):
    config["exp_manager"] = {"exp_dir": None, "name": "run", "resume_if_exists": True}
    assert list_problems(config=config) == [("nemo_refuses", None)]
    new_run = ["++exp_manager.resume_ignore_no_checkpoint=true"]
    assert list_problems(config=config, overrides=new_run) == []
    Path("nemo_experiments/run/checkpoints").mkdir(parents=True)
    Path("nemo_experiments/run/checkpoints/run--epoch=3-last.ckpt").touch()
    assert list_problems(config=config) == []
    config["exp_manager"] = {"resume_from_checkpoint": "gone.ckpt"}
    assert list_essential_gaps(asrdata.check(config=config)) == ["the checkpoint to resume from"]


def test_the_labels_of_a_classifier_are_no_alphabet(config):
    del config["model"]["tokenizer"]
    config["model"]["labels"] = ["0", "1"]
    config["model"]["decoder"]["_target_"] = f"{MODULES}.ConvASRDecoderClassification"
    result = asrdata.check(config=config)
    assert result.passed
    assert "the rows' classes" in list_essential_gaps(result)


def test_the_manifest_beside_a_hugging_face_dataset_is_a_placeholder(config):
    for key in "train_ds", "validation_ds":
        config["model"][key] |= {"manifest_filepath": "unused", "hf_data_cfg": {"path": "corpus"}}
    with pytest.raises(asrdata.AsrDataError, match="Hugging Face dataset"):
        asrdata.check(config=config)
    assert list_essential_gaps(asrdata.check("train.json", config=config)) == ["validation_ds"]


def test_a_blend_without_its_config_is_not_called_ready(config):
    entries = [
        {"type": "nemo", "manifest_filepath": "train.json"},
        {"type": "nemo_tarred", "manifest_filepath": "tarred.json"}
        | {"tarred_audio_filepaths": "audio_0.tar"},
    ]
    Path("blend.yaml").write_text(yaml.dump(entries))
    result = asrdata.report("blend.yaml", output="r.html", sampler={"batch_size": 2})
    assert result.verdict == "No errors found, but one of NeMo's loaders would fail on this data."


def test_the_loss_decides_whether_a_long_transcript_is_a_problem(config):
    write_texts("the dog", TOO_MANY)
    model = config["model"]
    assert list_problems(config=config) == [("unalignable", 2)]
    assert asrdata.check(config=config).settings["subsampling"] == 8
    assert list_problems(config=config, subsampling=1) == []
    model["joint"] = {"_target_": f"{MODULES}.RNNTJoint"}
    assert list_problems(config=config) == []
    model["aux_ctc"] = {"ctc_loss_weight": 0.3}
    assert list_problems(config=config) == [("unalignable_for_ctc", 2)]


def test_audio_that_the_loader_pads_has_more_frames(config):
    write_texts(TOO_MANY)
    padded = [*LHOTSE, STEPS, "++model.train_ds.pad_min_duration=10"]
    assert list_problems(config=config, overrides=padded) == []


@pytest.mark.parametrize(
    "override",
    [
        "model.encoder._target_=my.Encoder",
        "model.encoder.subsampling=vggnet",
        "model.encoder.subsampling_factor=1000000000000",
        "model.encoder.subsampling_factor=many",
        "model.decoder._target_=my.Decoder",
        "model.preprocessor._target_=my.Preprocessor",
    ],
)
def test_a_model_that_we_do_not_know_leaves_alignment_unchecked(config, override):
    write_texts(TOO_MANY)
    result = asrdata.check(config=config, overrides=[override])
    assert result.problems == ()
    assert list_essential_gaps(result) == ["alignment"]


@pytest.mark.parametrize(("preprocessor", "frames"), [(WAV2VEC, 7), (MFCC, 13)])
def test_a_preprocessor_that_we_cannot_compute_stops_only_statistics(config, preprocessor, frames):
    write_texts("fox", TOO_MANY)
    config["model"]["preprocessor"] = preprocessor
    (problem,) = asrdata.report(config=config, output="r.html").check.problems
    assert (problem.line, problem.message.split()[-1]) == (2, str(frames))
    with pytest.raises(asrdata.UsageError, match="not a log-mel preprocessor"):
        asrdata.report(config=config, output="r.html", stats=True)


def test_unknown_tokens_are_an_error_where_they_are_most_of_the_text(config):
    write_texts("the dog", "the lazy dog 7", "ДА НЕТ")
    assert list_problems(config=config) == [("unknown_tokens", 2), ("mostly_unknown", 3)]


def test_a_character_model_trains_on_what_its_labels_leave(config):
    write_texts("a dog", "A DOG", "a dog on top!!!!!!!")
    del config["model"]["tokenizer"]
    config["model"]["labels"] = list("adgnopt ")
    unknown = [("unknown_characters", line) for line in (2, 3)]
    assert list_problems(config=config) == [("mostly_unknown", 2), *unknown]
    config["model"]["train_ds"]["normalize_transcripts"] = True
    assert list_problems(config=config) == unknown[1:]


@pytest.mark.parametrize("has_tokenizer", [True, False])
def test_a_prompt_needs_its_fields_in_every_set(config, has_tokenizer):
    fields = {"source_lang": "en", "target_lang": "en", "lang": "en"}
    write_rows(
        "train.json", [row("0.wav", text="fox", **fields), row("1.wav", text="a", lang="en")]
    )
    write_rows("dev.json", [row("4.wav", text="dog", target_lang="en", lang="en")])
    model = config["model"]
    model |= {"prompt_format": "canary2", "transf_decoder": {"pretrained": False}}
    model["tokenizer"] = write_aggregate(is_canary=True) if has_tokenizer else {"dir": "gone"}
    del model["test_ds"]
    overrides = [*LHOTSE, STEPS, "++model.validation_ds.use_lhotse=true"]
    problems = asrdata.check(config=config, overrides=overrides).problems
    assert [(p.kind, p.place) for p in problems] == [
        ("untokenizable", "train.json:2"),
        ("untokenizable", "dev.json:1"),
    ]
    assert all("source_lang" in problem.message for problem in problems)
    refusals = [p for p in asrdata.check(config=config).problems if p.kind == "nemo_refuses"]
    assert ["needs the Lhotse loader" in problem.message for problem in refusals] == [True] * 2


def test_every_validation_manifest_is_compared_and_none_loses_rows_to_fix(config):
    write_rows("leak.json", [row("0.wav"), "{broken", row("5.wav", text=TOO_MANY)])
    config["model"]["validation_ds"]["manifest_filepath"] = ["dev.json", "leak.json"]
    result = asrdata.check(config=config, fix="fixed.json")
    assert [(p.kind, p.place) for p in result.problems] == [
        ("held_out_overlap", "train.json:1"),
        ("bad_json", "leak.json:2"),
    ]
    assert (result.rows, result.usable) == (4, 3)
    assert [each["source"] for each in read_rows("fixed.rejected.jsonl")] == ["train.json"]


def test_an_empty_validation_set_is_an_error(config):
    write_rows("dev.json", [])
    assert list_problems(config=config) == [("held_out_unreadable", None)]


def test_a_config_can_check_or_make_its_own_validation_set(config):
    result = asrdata.check("dev.json", config=config)
    assert result.problems == ()
    assert [warning.code for warning in result.warnings] == ["sources_held_out"]
    write_rows("raw.json", read_rows("dev.json"))
    assert asrdata.check("raw.json", config=config, fix="dev.json").usable == 2


def test_values_that_a_later_launch_line_may_give_are_not_errors(config):
    config["model"]["train_ds"]["manifest_filepath"] = "???"
    config["model"]["validation_ds"]["manifest_filepath"] = "???"
    result = asrdata.check("train.json", config=config)
    assert result.passed
    (gap,) = (gap for gap in result.unchecked if gap.is_essential)
    assert gap.reason == "Add to the command: model.validation_ds.manifest_filepath=..."


def test_a_saved_model_lends_its_encoder_but_not_its_data(config):
    model = {**config["model"], "labels": list("abcdefghijklmnopqrstuvwxyz ")}
    del model["tokenizer"]
    model["validation_ds"] = {"manifest_filepath": "/long/gone.json"}
    Path("model_config.yaml").write_text(yaml.dump(model))
    with tarfile.open("saved.nemo", "w") as archive:
        archive.add("model_config.yaml")
    write_texts("a dog", TOO_MANY)
    assert list_problems("train.json", config="saved.nemo") == [("unalignable", 2)]
    fine_tuning = {"init_from_nemo_model": "saved.nemo", "model": {"train_ds": model["train_ds"]}}
    assert list_problems(config=fine_tuning) == [("unalignable", 2)]
    fine_tuning["init_from_nemo_model"] = "elsewhere.nemo"
    assert list_essential_gaps(asrdata.check(config=fine_tuning)) == ["the vocabulary", "alignment"]


def test_nemo_needs_a_cuts_audio_whatever_its_features(config):
    from lhotse import Fbank, NumpyFilesWriter

    with NumpyFilesWriter(Path("features").absolute()) as storage:
        cut = make_cut("cut.wav", 1.0, seed=9).compute_and_store_features(Fbank(), storage)
    cut.supervisions[0].text = "the fox"
    write_rows("cuts.jsonl", [cut.to_dict()])
    Path("cut.wav").unlink()
    assert list_problems("cuts.jsonl", config=config) == [("missing_audio", 1)]
    result = asrdata.report("cuts.jsonl", output="r.html", stats=True)
    assert result.check.passed
    assert result.stats.mean.shape == (80,)


def test_joiners_are_not_control_codes():
    write_audio("a.wav")
    write_rows("m.json", [row(text=text) for text in ("می\u200cروم", "a\tb", "\ufeffa", "a\x9b")])
    problems = list_problems("m.json")
    assert [line for kind, line in problems if kind == "control_codes"] == [2, 3, 4]


def judge(config, *overrides, **arguments):
    return asrdata.report(config=config, overrides=overrides, output="r.html", **arguments)


def test_an_unknown_number_of_ranks_is_an_essential_gap(config):
    result = judge(config, "trainer.devices=-1")
    assert result.verdict == "No errors found, but not checked: the number of ranks."
    assert judge(config, "trainer.devices=-1", sampler={"world_size": 2}).ready


def test_a_fault_of_a_held_out_set_does_not_count_among_the_training_rows(config):
    (cause,) = judge(config, "model.validation_ds.manifest_filepath=lost.json").causes
    assert cause.title == "Audio files that are missing: 1 held-out row."


def test_errors_of_the_data_are_counted_apart_from_refusals_and_told_once(config):
    write_rows("train.json", [*read_rows("train.json"), "{"])
    result = judge(config, *LHOTSE)
    assert result.verdict == "NeMo would refuse this run: 1 error, and the data has 1 other error."
    assert [cause.code for cause in result.causes] == ["nemo_refuses", "bad_json"]
