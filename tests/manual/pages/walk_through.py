from pathlib import Path

from tests.helpers import ROOT


def write_inputs():
    Path("examples").symlink_to(ROOT / "examples")
