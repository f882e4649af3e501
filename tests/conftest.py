import gc
import json
import os
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

import asrdata
from asrdata.cli.main import main
from tests.helpers import ROOT
from tests.remote.loopback import confine_clients

# The tests already fill the cores, and idle OpenMP threads would spin on them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# This comes before the tests import libraries that read their variables only once.
confine_clients()

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The demo and the warm parent are slow to make, so the tests that share one go together."""
    for item in items:
        if "demo" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("demo"))
        elif "warm_steps" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("warm"))


def pytest_collection_finish():
    gc.freeze()  # See `small_heap`.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test, and no process that it starts, touches the user's cache."""
    os.environ["ASRDATA_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("ASRDATA_CACHE_GB", None)


@pytest.fixture(autouse=True)
def small_heap():
    """Hide the millions of objects of imported modules and earlier tests from the collector.

    Each full collection would walk them all, and so would `oom` in its search for optimizers.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    folder = (ROOT / os.environ.get("ASRDATA_TEST_DATA", "../shared")).resolve()
    if not (folder / "data").is_dir():
        pytest.skip("no real data: set ASRDATA_TEST_DATA (see docs/development.md)")
    return folder


@pytest.fixture(scope="session")
def librispeech(shared, tmp_path_factory):
    """The folder of the prepared LibriSpeech sample."""
    folder = tmp_path_factory.mktemp("librispeech")
    asrdata.prepare("librispeech", shared / "data/LibriSpeech", output=folder)
    return folder


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    return asrdata.demo(output=tmp_path_factory.mktemp("demo"))


@pytest.fixture(scope="session")
def demo_folder(demo):
    return Path(demo.report.output).parent


@pytest.fixture
def warm_steps(monkeypatch):
    """Spare each process that `oom` starts the seconds that it takes to import torch."""
    from tests.warm_processes import start_step, step_process

    monkeypatch.setattr(step_process, "subprocess", SimpleNamespace(Popen=start_step))


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        ran = Ran(stop.value.code, *capsys.readouterr())
        assert "bug in asrdata" not in ran.err
        return ran

    return run
