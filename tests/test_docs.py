"""The manual's examples run as they are shown, and its links lead somewhere."""

import contextlib
import dataclasses
import re
import shlex
import socket
from pathlib import Path

import click
import pytest

import asrdata
from asrdata.cli.commands import commands
from asrdata.config.reading import ReadOptions
from asrdata.data.problem_kinds import KINDS
from tests.manual.blocks import (
    FENCED,
    PAGES,
    REAL_DATA,
    find_blocks,
    is_output_shown,
    name_page,
    read_blocks,
)
from tests.manual.inputs import copy_inputs, needs_demo, write_common_inputs
from tests.manual.shell import open_shell, select_blocks

# One worker then writes the inputs and imports torch for all pages, and has the demo for them.
pytestmark = pytest.mark.xdist_group("demo")

BLOCKS = {page: read_blocks(page) for page in PAGES}
SHELL_BLOCKS = [block for blocks in BLOCKS.values() for block in blocks if block.is_shell]
SHELL_PAGES = [page for page in PAGES if select_blocks(BLOCKS[page], [REAL_DATA])]
PYTHON_EXAMPLES = {
    f"{name_page(page)}-{number}": (page, block)
    for page in PAGES
    for number, block in enumerate(block for block in BLOCKS[page] if block.language == "python")
}


@pytest.fixture(scope="module")
def common_inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_common_inputs()
    return folder


@pytest.fixture(scope="module")
def run_blocks():
    with open_shell() as run:
        yield run


@pytest.fixture
def write_inputs(common_inputs, request):
    """A function that gives the current folder what some blocks of a page need."""

    def write(page, blocks, shared=None):
        copy_inputs(common_inputs, page, shared)
        if needs_demo(blocks):
            Path("data/demo").symlink_to(request.getfixturevalue("demo_folder"))

    return write


@pytest.fixture
def real_data(request):
    """The folder of real data, or None where there is none."""
    with contextlib.suppress(pytest.skip.Exception):
        return request.getfixturevalue("shared")


@pytest.fixture
def run_example(write_inputs):
    def run(name):
        page, block = PYTHON_EXAMPLES[name]
        write_inputs(page, [block])
        names = {}
        exec(block.text, names)
        return names

    return run


def test_the_readmes_ten_lines_give_padded_batches(run_example):
    _, block = PYTHON_EXAMPLES["readme-0"]
    assert len(block.text.splitlines()) == 10
    names = run_example("readme-0")
    features, lengths = names["features"], names["lengths"]
    assert features.shape == (len(lengths), lengths.max(), 80)
    assert lengths.tolist() == (names["batch"]["audio_lens"] // 160).tolist()
    assert sum(len(batch["audio"]) for batch in names["loader"]) == 240


@pytest.mark.parametrize("name", [name for name in PYTHON_EXAMPLES if name != "readme-0"])
def test_a_python_example_runs(run_example, name):
    assert len(run_example(name)) > 2


@pytest.mark.parametrize("page", SHELL_PAGES, ids=name_page)
def test_a_pages_shell_examples_run_as_shown(page, write_inputs, run_blocks, real_data):
    blocks = select_blocks(BLOCKS[page], [REAL_DATA] if real_data else [])
    write_inputs(page, blocks, real_data)
    outcomes = run_blocks(blocks)
    assert len(outcomes) == sum(len(block.commands) for block in blocks if block.is_shell)
    if wrong := [str(outcome) for outcome in outcomes if not outcome.is_as_shown]:
        pytest.fail("\n".join(wrong), pytrace=False)


def test_most_shell_examples_run_and_no_fence_hides_one():
    running = [block for block in SHELL_BLOCKS if block.can_run([])]
    exempt = [block for block in SHELL_BLOCKS if "not run" in block.marks]
    assert len(running) >= 70
    assert sum(len(block.commands) for block in running) >= 100
    assert len(exempt) <= 22
    assert len(PYTHON_EXAMPLES) >= 20
    languages = {block.language for blocks in BLOCKS.values() for block in blocks}
    assert languages <= {"sh", "console", "python", "py", "yaml", "json", "csv", "text", ""}


def test_the_python_examples_that_do_not_run_here_still_compile():
    fragments = [block for blocks in BLOCKS.values() for block in blocks if block.language == "py"]
    assert len(fragments) >= 5
    for block in fragments:
        compile(block.text, block.place, "exec")


def list_asrdata_calls(command):
    """List the arguments of each call of asrdata in a shell command."""
    lexer = shlex.shlex(command.replace("\\\n", " "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    calls = [[]]
    for word in lexer:
        if set(word) <= set(lexer.punctuation_chars):
            calls.append([])
        else:
            calls[-1].append(word)
    return [call[call.index("asrdata") + 1 :] for call in calls if is_asrdata_call(call)]


def is_asrdata_call(words):
    return "asrdata" in words and not {"pip", "git", "cd"} & set(words[: words.index("asrdata")])


def parse_command_line(arguments):
    """Parse a command line as the program does, without running the command."""
    with contextlib.suppress(click.exceptions.Exit):  # after --help or --version
        context = commands.make_context("asrdata", list(arguments))
        name, command, rest = commands.resolve_command(context, list(arguments))
        command.make_context(name, rest, parent=context)


def test_the_shell_examples_that_do_not_run_here_are_still_parsed():
    calls = [
        (block.place, call)
        for block in SHELL_BLOCKS
        if not block.can_run([])
        for command in block.commands
        for call in list_asrdata_calls(command.text)
    ]
    for place, call in calls:
        print(place, call)  # The last one is shown with a failure.
        parse_command_line(call)
    assert len(calls) >= 20


@pytest.mark.parametrize(
    "line",
    [
        "asrdata check a.json --decoed",
        "asrdata chekc a.json",
        "cd run && X=1 srun asrdata padding a.json \\\n    --world-size many | tail  # a comment",
    ],
)
def test_a_wrong_call_is_noticed_without_running_it(line):
    (call,) = list_asrdata_calls(line)
    with pytest.raises(click.UsageError):
        parse_command_line(call)


def test_a_wrong_exit_code_or_output_is_noticed(run_blocks):
    page = """
<!-- file: conf/name.txt -->
```text
it's $HOME
```
```console
$ cat conf/name.txt
it's $HOME
$ echo one \\
      two
one three
$ asrdata check gone.json
error: …
$ echo $?
2
```
<!-- exits: 2 0 -->
```sh
asrdata check gone.json | cat  # A pipe does not hide a failure.
make test
```
"""
    outcomes = run_blocks(find_blocks(page, "page"))
    assert [outcome.is_as_shown for outcome in outcomes] == [True, False, False, True, True, False]
    assert "may not run make test" in outcomes[-1].output


@pytest.mark.parametrize(
    ("shown", "is_right"),
    [
        ("a  1\nb 2.5\nc 3", True),
        ("a …\n…", True),
        ("…\nb 2.5\n…\nc 3\n…", True),
        ("a 1\nb 2.5", False),
        ("a …\nc 3", False),
        ("…\nb 2.4\n…", False),
        ("…\nc 3\n…\na 1\n…", False),
        ("", False),
    ],
)
def test_an_ellipsis_stands_only_for_what_is_cut(shown, is_right):
    assert is_output_shown(shown, "a      1\n\nb 2.5\nc 3\n") == is_right


def test_an_example_reaches_no_server(run_blocks):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        connect = f"import socket; socket.socket().connect({server.getsockname()})"
        (outcome,) = run_blocks(find_blocks(f'```sh\npython -c "{connect}"\n```', "page"))
        assert "may not use the network" in outcome.output
        with pytest.raises(BlockingIOError):
            server.accept()


def keys_of(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_of, value.values()))
    return set().union(*map(keys_of, value)) if isinstance(value, list) else set()


def test_the_manual_names_every_field_kind_and_key(demo):
    words = set(re.findall(r"[\w-]+", " ".join(page.read_text("utf-8") for page in PAGES)))
    settings = asrdata.SamplerConfig, asrdata.FeaturizerConfig, ReadOptions
    fields = {field.name for kind in settings for field in dataclasses.fields(kind)}
    keys = {key for key in keys_of(demo.to_dict()) if not re.search(r"-synthetic|frontier_\d", key)}
    assert len(keys) > 100
    assert (fields | keys | set(KINDS) | set(asrdata.__all__)) - words == set()


def read_prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def list_anchors(page):
    """List the anchors that GitHub gives a page's headings. It numbers those that repeat."""
    names = []
    for heading in re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE):
        text = re.sub(r"\]\(.*?\)", "", heading).lower()
        names.append(re.sub(r"[^\w -]", "", text).replace(" ", "-"))
    repeats = [names[:number].count(name) for number, name in enumerate(names)]
    return [f"{name}-{n}" if n else name for name, n in zip(names, repeats, strict=True)]


def test_links_lead_to_files_and_headings():
    links = [
        (page, path, anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page))
    ]
    assert len(links) > 300
    assert sum(bool(anchor) for _, _, anchor in links) > 150
    broken = []
    for page, path, anchor in links:
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken.append(f"{name_page(page)}: {path}#{anchor}")
    assert not broken, "\n".join(broken)
