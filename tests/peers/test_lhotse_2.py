"""Against the next Lhotse, which restores a sampler only when it is iterated."""

import pytest

from tests.helpers import ROOT, python

pytestmark = pytest.mark.peer

TESTS = (
    "diagnostics/test_drop_ins.py",
    "training/test_live_samplers.py",
    "training/test_cut_sets_as_sources.py",
)


def test_the_drop_ins_and_live_objects_pass_their_tests_on_lhotse_2(peer_releases):
    environment = {"PYTHONPATH": str(peer_releases / "lhotse-2.0.0a7")}
    version = "import importlib.metadata as m; print(m.version('lhotse'))"
    assert python("-c", version, env=environment).stdout == "2.0.0a7\n"
    tests = [ROOT / "tests" / name for name in TESTS]
    ran = python("-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, env=environment)
    assert ran.returncode == 0, ran.stdout[-3000:]
