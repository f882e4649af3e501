"""Against the next Lhotse, which restores a sampler only when it is iterated."""

import pytest

from tests.helpers import ROOT, python

pytestmark = pytest.mark.peer


def test_the_drop_ins_pass_their_tests_on_lhotse_2(peer_releases):
    environment = {"PYTHONPATH": str(peer_releases / "lhotse-2.0.0a7")}
    version = "import importlib.metadata as m; print(m.version('lhotse'))"
    assert python("-c", version, env=environment).stdout == "2.0.0a7\n"
    tests = ROOT / "tests/diagnostics/test_drop_ins.py"
    ran = python("-m", "pytest", "-q", "-p", "no:cacheprovider", tests, env=environment)
    assert ran.returncode == 0, ran.stdout[-3000:]
