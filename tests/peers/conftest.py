"""The peers that `make test-peers` installs."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.installing import copy_sources, run, without_pythonpath


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker installs into NeMo's environment, and runs all the tests that use it."""
    for item in items:
        if "nemo_environment" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("nemo"))


def require_setting(name):
    """Return a variable of `make test-peers`. Without it the test skips, but in CI it fails."""
    if not os.environ.get(name):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{name} is not set: run make test-peers")
    return os.environ[name]


@pytest.fixture(scope="session")
def peer_releases(pytestconfig):
    """The folder that holds `lhotse-2.0.0a7` and the like, each to be put on a Python's path."""
    return pytestconfig.invocation_params.dir / require_setting("TEST_ENVS")


@dataclass(frozen=True)
class NemoEnvironment:
    python: Path
    packages_before: set[str]  # the lines of `pip freeze`, before asrdata was installed
    packages_after: set[str]


@pytest.fixture(scope="session")
def nemo_environment(tmp_path_factory):
    """NeMo's environment, after installing this checkout into it as a user would."""
    program = shutil.which(require_setting("NEMO_PYTHON"))
    assert program, "NEMO_PYTHON does not name a program"
    python = Path(program).absolute()
    freeze = python, "-m", "pip", "freeze", "--all"
    # An environment that make built is used again, so an earlier run may have done the harm.
    as_built = python.parents[1] / "packages-as-built.txt"
    before = as_built.read_text() if as_built.exists() else run(*freeze)
    run(python, "-m", "pip", "install", copy_sources(tmp_path_factory.mktemp("sources")))
    return NemoEnvironment(python, set(before.splitlines()), set(run(*freeze).splitlines()))


@pytest.fixture(scope="session")
def nemo(nemo_environment, tmp_path_factory):
    """A function that runs jobs of nemo_side.py, all in one process: NeMo is slow to import."""
    log_path = tmp_path_factory.mktemp("nemo") / "log.txt"
    with (
        log_path.open("w") as log,
        subprocess.Popen(
            [nemo_environment.python, Path(__file__).with_name("nemo_side.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=without_pythonpath(),
            text=True,
        ) as process,
    ):

        def run_jobs(*jobs):
            assert process.poll() is None, log_path.read_text()[-3000:]
            print(json.dumps({"folder": os.getcwd(), "jobs": jobs}), file=process.stdin, flush=True)
            line = process.stdout.readline()
            assert line, log_path.read_text()[-3000:]
            answer = json.loads(line)
            assert "error" not in answer, answer["error"]
            return answer["results"]

        yield run_jobs
