"""The manual's shell examples that need NeMo, with the other examples of their pages."""

import pytest

from tests.manual.blocks import NEMO, PAGES, name_page, read_blocks
from tests.manual.inputs import copy_inputs, write_common_inputs
from tests.manual.shell import open_shell, select_blocks

pytestmark = pytest.mark.peer

NEMO_PAGES = [
    page for page in PAGES if any(block.marks.get("needs") == NEMO for block in read_blocks(page))
]


@pytest.fixture(scope="module")
def run_blocks(nemo_environment):
    with open_shell(nemo_environment.python, ["nemo.collections.asr"]) as run:
        yield run


@pytest.mark.parametrize("page", NEMO_PAGES, ids=name_page)
def test_a_pages_shell_examples_run_beside_nemo(page, run_blocks, tmp_path_factory, monkeypatch):
    common = tmp_path_factory.mktemp("inputs")
    with monkeypatch.context() as patch:
        patch.chdir(common)
        write_common_inputs()
    copy_inputs(common, page)
    outcomes = run_blocks(select_blocks(read_blocks(page), [NEMO]))
    assert outcomes
    if wrong := [str(outcome) for outcome in outcomes if not outcome.is_as_shown]:
        pytest.fail("\n".join(wrong), pytrace=False)
