"""A launch line means to us what it means to Hydra."""

import json
import os
from pathlib import Path

import hydra
import pytest
from omegaconf import OmegaConf

import asrdata
from asrdata.cli.commands import commands
from asrdata.config.nemo.references import to_plain_values
from asrdata.config.nemo.training_config import load_config
from asrdata.errors import UsageError
from tests.helpers import durations, row, write_audio, write_lengths, write_rows

CONFIGS = {
    "base": """
model:
  sample_rate: 16000
  train_ds: {manifest_filepath: m.json, batch_size: 4, shuffle: true, max_duration: 20}
trainer: {devices: 2}
""",
    "run": """
defaults: [base, {model/train_ds: lhotse}, _self_, {optional experiment: null}]
model:
  train_ds: {sample_rate: '${model.sample_rate}'}
""",
    "model/train_ds/lhotse": "{use_lhotse: true, batch_duration: 200, batch_size: null}",
    "model/train_ds/small": "{batch_size: 2}",
    "experiment/large": "# @package _global_\ntrainer: {devices: 8}",
    "stock": """
data: ???
model:
  train_ds: {manifest_filepath: '???', batch_size: 16, shuffle: false}
  validation_ds: {manifest_filepath: '${data}/dev.json'}
trainer: {devices: -1}
""",
}
TRAIN = "model.train_ds.manifest_filepath=m.json"


@pytest.fixture(autouse=True)
def configs(in_empty_folder):
    write_lengths("m.json", durations(200))
    for name, text in CONFIGS.items():
        write_rows(f"conf/{name}.yaml", [text])


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["model/train_ds=small", "model.sample_rate=8000"],
        ["experiment=large", "~model.train_ds.max_duration", "+trainer.max_steps=1e3"],
        ["~model/train_ds", "++model.train_ds.shuffle=False", "++model.train_ds.a=[[1,2],[3,4]]"],
        ["model.train_ds.manifest_filepath='a.json,b.json'", "+model.train_ds={seed:3}"],
        ["+n=3", "model.train_ds.batch_size=${n}", "hydra.run.dir=.", "hydra/job_logging=stdout"],
    ],
)
def test_defaults_groups_and_overrides_compose_as_in_hydra(overrides):
    with hydra.initialize_config_dir(os.path.abspath("conf"), version_base="1.3"):
        expected = OmegaConf.to_container(hydra.compose("run", overrides), resolve=True)
        # Inside a script that Hydra runs, too.
        assert to_plain_values(load_config("conf/run.yaml", overrides).root) == expected


@pytest.mark.parametrize(
    "text",
    [
        "${oc.env:BATCH}",
        "${oc.env:UNSET,null}",
        "${oc.env:UNSET,'a, b'}",
        "${oc.decode:${oc.env:BATCH}}",
        "${oc.decode:'[1, 2.5, ${sizes.small}]'}",
        "${oc.select:nowhere,${sizes.large}}",
        "${oc.select:open,7}",
        "${sizes.${choice}}",
        "${alias.small}",
        "${list[1]} and ${list.0}",
        "${..choice}/${.other}",
        r"\${choice}",
        "${oc.dict.keys:sizes}",
        "${oc.dict.values:sizes}",
        "${oc.create:{a: 1}}",
    ],
)
def test_references_resolve_as_in_omegaconf(text, monkeypatch):
    monkeypatch.setenv("BATCH", "24")
    document = {
        "sizes": {"small": 8, "large": 64},
        "alias": "${sizes}",
        "choice": "large",
        "list": [1, "${choice}"],
        "open": "???",
        "train_ds": {"value": text, "other": 1.5},
    }
    expected = OmegaConf.to_container(OmegaConf.create(document).train_ds, resolve=True)
    assert to_plain_values(load_config(document).train_ds) == expected


def test_nemos_resolvers_work_and_are_not_registered():
    train_ds = {"batch_size": "${sum:${multiply:2,${n}},1}"}
    assert load_config({"n": 3, "train_ds": train_ds}, ["n=4"]).train_ds["batch_size"] == 9
    assert not OmegaConf.has_resolver("sum")


def test_the_launch_line_changes_the_result(cli):
    line = TRAIN, "trainer.devices=4", "++model.train_ds.use_lhotse=true"
    result = cli("padding", "--config", "conf/stock.yaml", *line, "--json").json
    assert result["settings"]["sampler"]["world_size"] == 4
    assert result["settings"]["sampler"]["kind"] == "dynamic"
    for options in (
        ["--config-path=conf", "--config-name=stock"],
        ["-cp", "conf", "-cn", "stock.yaml"],
    ):
        assert cli("padding", *options, *line, "--json").json == result
    in_python = asrdata.padding(config="conf/stock.yaml", overrides=list(line))
    assert json.loads(json.dumps(in_python.to_dict())) == result


def test_every_command_with_sources_takes_the_launch_line(cli):
    names = [
        name
        for name, command in commands.commands.items()
        if any(parameter.name == "config" for parameter in command.params)
    ]
    assert len(names) >= 10
    needed = {"compare": ["--a=nemo", "--b=nemo"], "oom": ["--model=conformer-ctc"]}
    needed |= dict.fromkeys(["convert", "features", "report"], ("-o", "out"))
    for name in names:
        ran = cli(name, "--config=conf/stock.yaml", f"{TRAIN}.gone", *needed.get(name, []))
        assert "Cannot open m.json.gone" in ran.err, name


def test_an_existing_file_is_a_source_whatever_its_name(cli):
    write_lengths("lang=en/part_0.json", durations(7))
    for source in "lang=en/part_0.json", "lang=en/part_{0..0}.json":
        assert cli("padding", "--config", "conf/stock.yaml", source, "--json").json["rows"] == 7


def test_overrides_apply_to_mappings_and_omegaconf_objects():
    document = {"n": 10, "train_ds": {"manifest_filepath": "m.json", "batch_size": "${n}"}}
    for config in document, OmegaConf.create(document):
        assert asrdata.padding(config=config, overrides=["n=50"]).steps == 4
        assert config["n"] == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Add to the command: model.train_ds.manifest_filepath=..."),
        (["model.train_ds.manifest_filepath=${data}/m.json"], "Add to the command: data=..."),
        ([TRAIN, "model.train_ds.batch_size=???"], "command: model.train_ds.batch_size=..."),
        (
            ["+model.train_ds.input_cfg=[{type:nemo,manifest_filepath:'${data}'}]"],
            "Add to the command: data=...",
        ),
        ([TRAIN, "model.train_ds.use_lhotse=true"], "use +model.train_ds.use_lhotse=true"),
        ([TRAIN, "+trainer.devices=2"], "An item is already at 'trainer.devices'"),
        ([TRAIN, "~trainer.precision"], "'trainer.precision' does not exist"),
        ([TRAIN, "trainer.devices=0,1"], "Ambiguous value for argument 'trainer.devices=0,1'"),
        ([TRAIN, "trainer.devices=[0"], "cannot parse the override 'trainer.devices=[0'"),
        ([TRAIN, "+experiment=huge"], "Could not find 'experiment/huge'"),
        ([TRAIN, "hydra.searchpath=[pkg://this]"], "imports nothing that a config names"),
        ([TRAIN, "model.train_ds.batch_size=${eval:1}"], "only the training job has the resolver"),
        ([TRAIN, "model.train_ds.batch_size=${oc.env:UNSET}"], "'UNSET' not found"),
        ([TRAIN, "model.train_ds.batch_size=${multiply:a,2}"], "multiply takes numbers"),
    ],
)
def test_a_wrong_launch_line_says_what_to_change(cli, arguments, message):
    ran = cli("padding", "--config", "conf/stock.yaml", *arguments)
    assert ran.code == 2
    assert message in ran.err


def test_overrides_need_a_config_and_a_list(cli):
    assert "give the --config" in cli("padding", "m.json", "trainer.devices=2").err
    assert "starts at the working folder" in cli("padding", "-cp", "../conf", "-cn", "stock").err
    with pytest.raises(UsageError, match="must be a list"):
        asrdata.padding(config="conf/stock.yaml", overrides=TRAIN)


def test_nothing_in_a_config_is_run_and_a_launcher_plugin_is_not_needed():
    Path("conf/sweep.yaml").write_text(
        "defaults: [base, _self_, {override hydra/launcher: nemo_launcher}]\n"
        "hydra: {launcher: {num_gpus: 8}, callbacks: {a: {_target_: os.mkdir, path: ran}}}\n"
        "model: {encoder: {_target_: os.mkdir, path: ran}}\n"
    )
    assert asrdata.padding(config="conf/sweep.yaml").settings.sampler.world_size == 2
    assert not Path("ran").exists()


def test_no_output_replaces_a_file_of_the_defaults(cli):
    write_audio("a.wav")
    write_rows("m.json", [row()] * 4)
    ran = cli("padding", "--config", "conf/run.yaml", "--csv", "conf/base.yaml")
    assert ran.code == 2
    assert "sample_rate" in Path("conf/base.yaml").read_text()


def test_a_key_that_appears_twice_is_refused_as_nemo_refuses_it():
    Path("twice.yaml").write_text("train_ds:\n  batch_size: 2\n  batch_size: 4\n")
    with pytest.raises(UsageError, match=r"twice.yaml:3: .*duplicate key batch_size"):
        asrdata.padding("m.json", config="twice.yaml")


def test_the_data_of_a_speechlm2_config_goes_through_the_lhotse_loader():
    train_ds = {"manifest_filepath": "m.json", "batch_size": 10}
    result = asrdata.padding(
        config={"model": {"pretrained_llm": "x"}, "data": {"train_ds": train_ds}}
    )
    assert result.settings.sampler.kind == "dynamic"
    assert result.steps == 20
