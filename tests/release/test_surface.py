"""A program that was written against the release keeps working: its surface may only grow."""

import collections.abc
import json
import operator
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lhotse import CutSet
from lhotse.dataset.sampling.base import CutSampler
from lhotse.features.base import FeatureExtractor

import asrdata
from tests.helpers import write_rows
from tests.release import surface
from tests.release.corpus import read_sample, run_command

ARGUMENTS = read_sample("arguments.json")
OPTIONS = read_sample("options.json")
JSON_KEYS = read_sample("json_keys.json")
PRESETS = read_sample("presets.json")

# None asks torch.distributed, and without it still means rank 0 of 1.
CORRECTED_DEFAULTS = {"make_dataloader": {"rank": "None", "world_size": "None"}}
READING_DEFAULTS = {
    "min_duration": None,
    "max_duration": None,
    "skip_bad": False,
    "tokenizer": "chars",
    "text_field": "text",
    "lang_field": "lang",
    "remap": {},
    "tarred": None,
    "tar_index": None,
    "file_root": None,
    "sample_rate": None,
    "channel": None,
    "allow_pipes": False,
}
SAMPLER = {"batch_duration": 4, "num_buckets": 3}
TRAIN_DS = {"manifest_filepath": "a.json", "batch_size": 5}
# Each function but oom that takes the reading options, with the other arguments of a small call.
READERS = {
    "convert": ("a.json", {"output": "cuts.jsonl"}),
    "check": ("a.json", {"labels": "abc"}),
    "padding": ("a.json", {"sampler": SAMPLER}),
    "pessimistic": ("a.json", {"sampler": SAMPLER}),
    "tune": ("a.json", {"sampler": SAMPLER}),
    "stats": ("a.json", {}),
    "features": ("tiny.json", {"output": "stored"}),
    "compare": ("tiny.json", {"a": "nemo", "b": "nemo-2.4"}),
    "report": ("a.json", {"output": "report.html", "sampler": SAMPLER}),
    "read_cuts": ("a.json", {}),
    "PlannedSampler": ("a.json", SAMPLER),
    "make_dataloader": (TRAIN_DS, {}),
}
ATTRIBUTES = {
    "convert": "output to shards sources rows.rows rows.utterances rows.hours rows.left_out",
    "check": "rows usable hours passed sample_rates problems shards files",
    "padding": "audio tokens steps steps_by_epoch batch_size budget_use buckets waiting mates "
    "dropped duplicated passed scalars",
    "pessimistic": "batches bounds batches_seen files scalars",
    "tune": "bucket_duration_bins bucket_batch_size before.audio after.audio trade_offs outliers "
    "savings recommended_buckets nemo_snippet lhotse_snippet files",
    "stats": "mean std pooled.mean pooled.std utterance.mean utterance.std frames estimator groups "
    "standard_errors featurizer files",
    "features": "output manifest format compressed frames featurizer",
    "compare": "mean_error max_error worst_row frame_differences differing_settings passed",
    "report": "output verdict changes check.problems padding.audio pessimistic.batches stats",
    "read_cuts": "is_lazy",
    "PlannedSampler": "num_cuts remaining_cuts remaining_duration rank world_size epoch",
    "make_dataloader": "labels set_epoch state_dict load_state_dict __len__",
}
COLUMNS = {
    "check": "kind severity source line message",
    "padding": "bucket edge utterances shortest_seconds longest_seconds batches mean_size "
    "max_size audio tokens",
    "pessimistic": "criterion value epoch step rank size longest_seconds longest_tokens",
    "tune": "",
    "stats": "pooled_mean pooled_std utterance_mean utterance_std",
    "compare": "",
}


@pytest.fixture(scope="module")
def inputs_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        surface.write_command_inputs()
    return folder


@pytest.fixture
def inputs(inputs_folder):
    shutil.copytree(inputs_folder, ".", dirs_exist_ok=True)


def require_attributes(value, names):
    operator.attrgetter(*names.split())(value)


def call_reader(name, **reading):
    source, arguments = READERS[name]
    return getattr(asrdata, name)(source, **arguments, **reading)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_public_name_takes_the_arguments_that_it_took(name):
    released, today = ARGUMENTS[name], surface.describe_arguments(surface.find_public(name))
    assert today["positional"][: len(released["positional"])] == released["positional"]
    assert set(today["keywords"]) >= set(released["keywords"])
    assert set(today["required"]) <= set(released["required"])
    for argument, default in released["defaults"].items():
        corrected = CORRECTED_DEFAULTS.get(name, {}).get(argument, default)
        assert today["defaults"][argument] in (default, corrected), argument


def test_a_star_import_gives_the_names_that_it_gave():
    names = {name for name in ARGUMENTS if "." not in name} - {"PaddingCallback"}
    kaldi_names = {name.split(".")[1] for name in ARGUMENTS if name.startswith("kaldi.")}
    assert len(names) == 25
    assert set(asrdata.__all__) >= names
    assert len(kaldi_names) == 6
    assert set(asrdata.kaldi.__all__) >= kaldi_names
    assert isinstance(asrdata.__version__, str)


@pytest.mark.parametrize(
    ("name", "base"),
    [
        ("AsrDataError", Exception),
        ("AsrDataWarning", UserWarning),
        ("ChainDataset", torch.utils.data.Dataset),
        ("Featurizer", torch.nn.Module),
        ("Featurizer", FeatureExtractor),
        ("PlannedSampler", CutSampler),
        ("kaldi.RandomAccessReader", collections.abc.Mapping),
    ],
)
def test_a_class_keeps_its_base(name, base):
    assert issubclass(surface.find_public(name), base)


@pytest.mark.parametrize("name", READERS)
def test_a_function_takes_the_reading_options_and_gives_what_it_gave(inputs, name):
    with pytest.raises((asrdata.AsrDataError, TypeError), match="no_such_option"):
        call_reader(name, no_such_option=1)
    result = call_reader(name, **READING_DEFAULTS)
    require_attributes(result, ATTRIBUTES[name])
    if name in surface.COMMANDS:
        assert "\n" not in str(result)
        assert result.to_dict()["warnings"] == list(result.warnings)
    if name in COLUMNS:
        assert set(result.to_frame().columns) >= set(COLUMNS[name].split())


@pytest.mark.parametrize("name", ["check", "padding", "convert"])
def test_the_reading_options_keep_their_defaults(inputs, name):
    assert call_reader(name).to_dict() == call_reader(name, **READING_DEFAULTS).to_dict()


def test_the_parts_of_results_keep_their_attributes(inputs):
    place = "epoch step rank ids size longest_seconds longest_tokens"
    worst = call_reader("pessimistic")
    require_attributes(worst.batches["padded_lattice"], f"{place} value longest_row.line")
    assert "pessimistic/padded_lattice" in worst.scalars()
    assert {"padding/audio", "padding/tokens"} <= call_reader("padding").scalars().keys()
    require_attributes(call_reader("check").problems[0], "kind severity source line message")
    prepared = asrdata.prepare("folder", "tiny", output="prepared")
    require_attributes(prepared.parts[0], "name manifest cuts utterances hours")
    assert len(prepared.to_frame()) == 1


def test_a_criterion_gets_the_arrays_that_it_got(inputs):
    names = (
        "size longest_seconds longest_tokens total_seconds total_tokens padded_seconds "
        "padded_tokens longest_supervised_seconds total_supervised_seconds supervisions"
    )
    criteria = {name: operator.attrgetter(name) for name in names.split()}
    result = asrdata.pessimistic("a.json", sampler=SAMPLER, criteria=criteria)
    assert result.batches.keys() >= criteria.keys()


def test_a_loaders_batch_keeps_its_form(inputs):
    loader = asrdata.make_dataloader(TRAIN_DS, featurizer={"features": 4})
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert sum(len(batch.ids) for batch in loader) == 24
    batch = next(iter(loader)).to("cpu", non_blocking=False)
    audio, audio_lengths, tokens, token_lengths = batch
    assert audio is batch.audio
    assert audio_lengths is batch.audio_lengths
    assert tokens is batch.tokens
    assert token_lengths is batch.token_lengths
    assert batch.features.shape == (5, batch.feature_lengths.max(), 4)
    assert isinstance(batch.cuts, CutSet)


def test_a_featurizer_keeps_its_attributes():
    featurizer = asrdata.Featurizer.from_preset("kaldi-fbank")
    assert featurizer.name == "asrdata"
    require_attributes(featurizer, "config.sample_rate device frame_shift")
    stream = featurizer.stream()
    assert len(stream.feed(chunk=torch.zeros(800))) + len(stream.finish()) == 3


def test_kaldis_values_keep_their_attributes():
    assert asrdata.kaldi.Wave(np.zeros((1, 8000), "float32"), 16_000).duration == 0.5
    indexes = " ".join(f"<I1> 0 {t} 0" for t in range(-2, 5))
    Path("egs.ark").write_text(
        f"key <Nnet3ChainEg> <NumInputs> 1 <NnetIo> input <I1V> 7 {indexes} [\n1\n2\n3\n4\n5\n6\n"
        "7 ]\n</NnetIo> <NumOutputs> 1 <NnetChainSup> output <I1V> 1 <I1> 0 0 0 <Supervision> "
        "<Weight> 1 <NumSequences> 1 <FramesPerSeq> 1 <LabelDim> 9 <End2End> F \n"
        "0\t1\t4\t4\n1\n\n</Supervision> </NnetChainSup> </Nnet3ChainEg> "
    )
    _, example = asrdata.ChainDataset("egs.ark")[0]
    require_attributes(example.inputs["input"], "features indexes")
    require_attributes(
        example.outputs["output"],
        "indexes weight num_sequences frames_per_sequence label_dim deriv_weights end_to_end "
        "alignment_pdfs",
    )
    graph = example.outputs["output"].graphs[0]
    require_attributes(graph, "start sources targets labels weights final_weights")


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_keeps_its_fields(name):
    defaults = asrdata.FeaturizerConfig().to_dict()
    released = {field: defaults[field] for field in ARGUMENTS["FeaturizerConfig"]["keywords"]}
    released.update(PRESETS[name])
    assert asrdata.Featurizer.from_preset(name).config.to_dict().items() >= released.items()


@pytest.mark.parametrize("command", OPTIONS)
def test_a_command_keeps_its_options(command):
    options = surface.describe_options(command)
    assert len(OPTIONS[command]) >= 10
    assert options.keys() >= OPTIONS[command].keys()
    for flag, released in OPTIONS[command].items():
        today = options[flag]
        assert today["takes_value"] == released["takes_value"], flag
        assert set(today.get("choices", ())) >= set(released.get("choices", ())), flag
        if "default" in released:
            assert today.get("default") == released["default"], flag


@pytest.mark.parametrize("recipe", ["librispeech", "an4", "aishell", "folder"])
def test_prepare_keeps_its_recipes(recipe):
    ran = run_command(f"prepare {recipe} no-such-corpus -o out")
    assert ran.code == 2
    assert "no-such-corpus" in ran.err


def test_the_program_keeps_its_own_options():
    assert run_command("--version").out == f"asrdata {asrdata.__version__}\n"
    assert "Traceback" in run_command("--debug padding gone.json").err


def test_options_that_repeat_still_do(inputs):
    write_rows("moved.json", [{"audio_filepath": "/old/u0.wav", "text": "a"}])
    ran = run_command(
        "check moved.json --remap /old=train --remap /other=tiny --against tiny.json "
        "--against b.json --set features=4 --set dither=0 --json"
    )
    assert ran.json["usable"] == 1
    assert ran.json["settings"]["against"] == ["tiny.json", "b.json"]


def list_lost_keys(name, content):
    keys = surface.list_json_keys(json.loads(json.dumps(content)))
    return [key for key in JSON_KEYS[name]["keys"] if key not in keys]


@pytest.mark.parametrize("name", [name for name in surface.JSON_CALLS if name != "oom"])
def test_a_command_prints_the_keys_that_it_printed(inputs, name):
    ran = run_command(f"{surface.JSON_CALLS[name]} --json")
    assert ran.code == JSON_KEYS[name]["code"], ran.err
    assert list_lost_keys(name, ran.json) == []
    assert ran.json["schema_version"] == 1


def test_oom_takes_the_reading_options_and_gives_what_it_printed(inputs):
    """The command would start a process for the step, which takes longer than all other calls."""
    result = asrdata.oom(
        "train.json",
        sampler=SAMPLER,
        step=surface.make_step,
        device="cpu",
        memory_limit="300KiB",
        frontier=1,
        output="oom",
        **READING_DEFAULTS,
    )
    assert list_lost_keys("oom", result.to_dict()) == []
    require_attributes(result, "fits batches recommendation search device files warnings")
    require_attributes(
        result.batches["padded_duration"],
        "epoch step rank ids size longest_seconds longest_tokens fits verdict peak_bytes",
    )
    assert len(result.to_frame()) == len(result.batches)


def test_a_search_gives_the_keys_that_it_gave(inputs):
    assert list_lost_keys("oom --search", surface.search_batch_sizes().to_dict()) == []


def test_the_demo_gives_the_keys_that_it_gave(demo):
    steps = "prepare convert pessimistic tune oom stats report"
    keys = f"schema_version warnings synthetic batch_shape {steps}"
    assert demo.to_dict().keys() >= set(keys.split())
    require_attributes(demo, steps)
