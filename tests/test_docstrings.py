"""`help()` explains every public name, its examples run, and results print briefly."""

import dataclasses
import doctest
import inspect
import re
import shutil
import typing
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
import torch

import asrdata
import asrdata.kaldi
from asrdata.cli.commands import commands
from asrdata.config.reading import ReadOptions
from tests.helpers import python, row, write_rows
from tests.release.corpus import make_noise, write_training_corpus, write_wav

CALLBACKS = ["PaddingCallback", "TrainerPaddingCallback"]
PUBLIC = {name: getattr(asrdata, name) for name in [*asrdata.__all__, *CALLBACKS]}
PUBLIC |= {f"kaldi.{name}": getattr(asrdata.kaldi, name) for name in asrdata.kaldi.__all__}
MEMBERS = {
    f"{name}.{member}": getattr(owner, member)
    for name, owner in PUBLIC.items()
    if inspect.isclass(owner)
    for member, value in vars(owner).items()
    if not member.startswith("_") and hasattr(value, "__get__")
    if member not in getattr(owner, "_fields", ())
}
METHODS = {name: member for name, member in MEMBERS.items() if inspect.isroutine(member)}
METHODS = {name: method for name, method in METHODS.items() if callable(method)}
CALLABLES = PUBLIC | METHODS
# Lightning calls these.
CALLED_BY_OTHERS = (
    *("on_train_batch_start", "on_train_epoch_end"),
    *("on_train_begin", "on_step_end", "on_epoch_end", "on_train_end"),
)
CHAIN_EXAMPLE = (
    "key <Nnet3ChainEg> <NumInputs> 1 <NnetIo> input <I1V> 7 "
    + " ".join(f"<I1> 0 {t} 0" for t in range(-2, 5))
    + " [\n1\n2\n3\n4\n5\n6\n7 ]\n</NnetIo> <NumOutputs> 1 <NnetChainSup> output <I1V> 1 "
    "<I1> 0 0 0 <Supervision> <Weight> 1 <NumSequences> 1 <FramesPerSeq> 1 <LabelDim> 9 "
    "<End2End> F \n0\t1\t4\t4\n1\n\n</Supervision> </NnetChainSup> </Nnet3ChainEg> "
)


def read_sections(value):
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(value) or "", flags=re.MULTILINE)
    return {"Summary": parts[0], **dict(zip(parts[1::2], parts[2::2], strict=True))}


def list_explained_names(section):
    """List the names of the entries that have an explanation below them."""
    heads = re.findall(r"^(\S.*?)(?: : .*)?\n    \S", section, flags=re.MULTILINE)
    return {name.lstrip("*") for head in heads for name in head.split(", ")}


def list_arguments(value):
    if typing.is_typeddict(value):
        return set(value.__annotations__)
    if inspect.isclass(value) and not {"__init__", "__new__"} & vars(value).keys():
        return set()
    names = inspect.signature(value).parameters
    return {name for name in names if name != "self" and not name.startswith("_")}


@pytest.mark.parametrize("name", CALLABLES)
def test_the_arguments_that_are_explained_are_those_that_are_taken(name):
    sections, arguments = read_sections(CALLABLES[name]), list_arguments(CALLABLES[name])
    explained = list_explained_names(sections.get("Parameters", ""))
    assert explained <= arguments
    assert arguments <= explained | list_explained_names(sections.get("Attributes", ""))


def test_every_public_name_says_what_it_is_and_gives():
    assert len(PUBLIC) >= 50
    assert len(METHODS) >= 50
    assert [name for name, value in (PUBLIC | MEMBERS).items() if not inspect.getdoc(value)] == []
    for name, function in CALLABLES.items():
        if inspect.isroutine(function) and function.__annotations__["return"] is not None:
            sections = read_sections(function)
            assert sections.keys() & {"Returns", "Raises"} or "Return " in sections["Summary"], name


def test_every_public_name_has_an_example():
    assert [name for name, value in PUBLIC.items() if "Examples" not in read_sections(value)] == []
    for name, method in METHODS.items():
        owner, _, member = name.rpartition(".")
        is_in_owners_example = f".{member}(" in read_sections(PUBLIC[owner])["Examples"]
        has_example = is_in_owners_example or "Examples" in read_sections(method)
        assert has_example or member in CALLED_BY_OTHERS, name


def test_whatever_takes_the_reading_options_explains_each():
    options = {field.name for field in dataclasses.fields(ReadOptions)}
    assert list_arguments(asrdata.ReadKwargs) >= options
    readers = [value for value in PUBLIC.values() if "reading" in list_arguments(value)]
    assert len(readers) >= 13
    for reader in readers:
        annotation = inspect.signature(reader).parameters["reading"].annotation
        assert typing.get_args(annotation) == (asrdata.ReadKwargs,)
        sections = read_sections(reader)
        for option in list_arguments(asrdata.ReadKwargs):
            assert option in list_explained_names(sections["Other Parameters"])
            assert f"`{option}`" in sections["Parameters"], reader  # This is what an editor shows.


@pytest.mark.parametrize(
    ("command", "argument"),
    [
        ("check", "loss"),
        ("convert", "to"),
        ("features", "format"),
        ("oom", "model"),
        ("prepare", "recipe"),
        ("stats", "estimator"),
        ("stats", "by"),
    ],
)
def test_an_editor_offers_only_choices_that_the_command_has(command, argument):
    annotation = inspect.signature(PUBLIC[command]).parameters[argument].annotation
    literal = next(
        kind
        for kind in (annotation, *typing.get_args(annotation))
        if typing.get_origin(kind) is typing.Literal
    )
    option = next(option for option in commands.commands[command].params if option.name == argument)
    # `--model` also takes any hf:NAME, so it lists its choices only in its help.
    choices = getattr(option.type, "choices", None) or option.metavar.strip("[]").split("|")
    assert set(typing.get_args(literal)) <= set(choices)


def test_the_package_lists_its_names_without_importing_them_or_needing_lightning():
    code = (
        "import sys, asrdata; names = dir(asrdata); "
        "print('padding' in names, 'PaddingCallback' in names + asrdata.__all__, "
        "'numpy' in sys.modules)"
    )
    assert python("-c", code).stdout.split() == ["True", "False", "False"]


@pytest.fixture(scope="module")
def example_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_training_corpus()
        for number in range(3):
            write_wav(f"recordings/{number}.wav", make_noise(0.5, 100 + number))
            Path(f"recordings/{number}.txt").write_text(f"held out {'abc'[number]}")
        write_rows("dev.json", [row(f"recordings/{n}.wav", 0.5, "held out") for n in range(3)])
        write_rows("damaged.json", [row(), "{"])
        Path("egs.ark").write_text(CHAIN_EXAMPLE)
        with asrdata.kaldi.Writer("ark,scp:feats.ark,feats.scp") as writer:
            writer["utt1"] = np.ones((100, 80), np.float32)
    return folder


def run_examples(name):
    names = {"asrdata": asrdata, "np": np, "torch": torch}
    text = inspect.getdoc(CALLABLES[name])
    examples = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    output = []
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples, out=output.append)
    assert outcome.attempted > 0
    assert outcome.failed == 0, "".join(output)


# All results inherit the example of `to_dict`, so it runs once.
WITH_EXAMPLES = {read_sections(value).get("Examples"): name for name, value in CALLABLES.items()}
OF_THE_DEMO = ["demo", "DemoResult"]


@pytest.mark.parametrize(
    "name", [name for text, name in WITH_EXAMPLES.items() if text and name not in OF_THE_DEMO]
)
def test_an_example_runs(example_folder, name):
    shutil.copytree(example_folder, ".", dirs_exist_ok=True)
    run_examples(name)


@pytest.mark.parametrize("name", OF_THE_DEMO)
def test_an_example_of_the_demo_holds_for_the_demo_that_all_tests_share(demo, monkeypatch, name):
    signature = inspect.signature(asrdata.demo)
    monkeypatch.setattr(asrdata, "demo", lambda **arguments: signature.bind(**arguments) and demo)
    run_examples(name)


def list_nested_values(value):
    if dataclasses.is_dataclass(value):
        yield value
        inner = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, Mapping):
        inner = value.values()
    else:
        inner = value if isinstance(value, tuple | list) else ()
    for item in inner:
        yield from list_nested_values(item)


def test_results_and_the_values_in_them_print_briefly(demo, demo_folder, example_folder):
    manifest = demo_folder / "dev-synthetic.json"
    loader = asrdata.make_dataloader({"manifest_filepath": str(manifest), "batch_size": 8})
    roots = [
        demo,
        demo.stats.pooled,
        asrdata.cache(),
        asrdata.Featurizer().with_statistics(demo.stats).config,
        asrdata.check(manifest, labels="abc", audio="none").groups,
        asrdata.features(example_folder / "dev.json", output="stored"),
        asrdata.compare(example_folder / "dev.json", a="nemo", b="nemo-2.4"),
        next(iter(loader)),
        asrdata.ChainDataset(example_folder / "egs.ark")[0],
    ]
    values = list(list_nested_values(roots))
    kinds = {type(value).__name__ for value in values}
    assert kinds >= {name for name in PUBLIC if name.endswith("Result")}
    assert len(kinds) >= 35
    assert {type(value).__name__ for value in values if len(repr(value)) > 450} == set()
    assert {type(value).__name__ for value in values if "\n" in repr(value)} == set()
    assert repr(demo.convert) == f"<ConvertResult: {demo.convert}>"
