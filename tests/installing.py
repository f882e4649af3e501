"""For tests that build the package or install it."""

import os
import shutil
import subprocess

from tests.helpers import ROOT


def without_pythonpath():
    """Return our environment variables, less the one that would hide an installed asrdata."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, **environment):
    """Run a command that must succeed, and return what it printed."""
    done = subprocess.run(
        list(map(str, command)),
        env={**without_pythonpath(), **environment},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def copy_sources(folder):
    """Copy what the package is built from, so that no earlier build's files get into it."""
    shutil.copytree(
        ROOT / "asrdata", folder / "asrdata", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in "setup.cfg", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE":
        shutil.copy(ROOT / name, folder)
    return folder
