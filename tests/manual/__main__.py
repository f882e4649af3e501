"""`python -m tests.manual docs/check.md` prints what the shell examples of pages really print.

With NEMO_PYTHON set to a Python that has NeMo, it also runs the examples that need NeMo.
"""

import os
import sys
import tempfile
from pathlib import Path

import asrdata
from tests.helpers import ROOT
from tests.manual.blocks import NEMO, REAL_DATA, read_blocks
from tests.manual.inputs import copy_inputs, needs_demo, write_common_inputs
from tests.manual.shell import open_shell, select_blocks
from tests.remote.loopback import confine_clients


def enter_new_folder(path):
    path.mkdir()
    os.chdir(path)


def print_examples(pages, scratch):
    shared = (ROOT / os.environ.get("ASRDATA_TEST_DATA", "../shared")).resolve()
    has_real_data = (shared / "data").is_dir()
    available = [REAL_DATA] if has_real_data else []
    nemo_python = os.environ.get("NEMO_PYTHON")
    if nemo_python:
        available.append(NEMO)
    enter_new_folder(scratch / "common")
    write_common_inputs()
    with open_shell(nemo_python or sys.executable) as run_blocks:
        for number, page in enumerate(pages):
            enter_new_folder(scratch / str(number))
            copy_inputs(scratch / "common", page, shared if has_real_data else None)
            blocks = select_blocks(read_blocks(page), available)
            if needs_demo(blocks):
                asrdata.demo(output="data/demo")
            for outcome in run_blocks(blocks):
                print(outcome, flush=True)


confine_clients()
with tempfile.TemporaryDirectory() as folder:
    print_examples([Path(name).resolve() for name in sys.argv[1:]], Path(folder))
