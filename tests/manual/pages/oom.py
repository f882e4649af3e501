"""The inputs of docs/oom.md."""

import shutil

from tests.helpers import ROOT


def write_inputs():
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("__pycache__"))
