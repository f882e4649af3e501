"""The manual's shell examples that need NeMo, with the other examples of their pages."""

from pathlib import Path

import pytest

from tests.manual.blocks import NEMO, PAGES, name_page, read_blocks
from tests.manual.inputs import copy_inputs, needs_demo, write_common_inputs
from tests.manual.shell import open_shell, select_blocks

pytestmark = pytest.mark.peer

NEMO_PAGES = [
    page for page in PAGES if any(block.marks.get("needs") == NEMO for block in read_blocks(page))
]


@pytest.fixture(scope="module")
def run_blocks(nemo_environment):
    with open_shell(nemo_environment.python, ["nemo.collections.asr"]) as run:
        yield run


@pytest.fixture(scope="module")
def common_inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_common_inputs()
    return folder


@pytest.mark.parametrize("page", NEMO_PAGES, ids=name_page)
def test_a_pages_shell_examples_run_beside_nemo(page, run_blocks, common_inputs, request):
    blocks = select_blocks(read_blocks(page), [NEMO])
    copy_inputs(common_inputs, page)
    if needs_demo(blocks):
        Path("data/demo").symlink_to(request.getfixturevalue("demo_folder"))
    outcomes = run_blocks(blocks)
    assert outcomes
    if wrong := [str(outcome) for outcome in outcomes if not outcome.is_as_shown]:
        pytest.fail("\n".join(wrong), pytrace=False)
