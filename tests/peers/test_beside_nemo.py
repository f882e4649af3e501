"""Installing asrdata into NeMo's environment changes nothing that was there."""

import json

import pytest

from tests.installing import run

pytestmark = pytest.mark.peer


def test_no_package_is_replaced_or_removed(nemo_environment):
    others = {line for line in nemo_environment.packages_before if not line.startswith("asrdata")}
    assert len(others) > 50
    assert others - nemo_environment.packages_after == set()


def test_nothing_that_is_built_for_one_torch_arrives(nemo_environment):
    added = nemo_environment.packages_after - nemo_environment.packages_before
    assert any(line.startswith("asrdata") for line in added)
    assert [line for line in added if line.startswith(("torch", "nvidia", "triton"))] == []


def test_nemo_still_imports(nemo):
    assert nemo(["import_module", "nemo.collections.asr"]) == ["nemo.collections.asr"]


def test_the_demo_runs(nemo_environment):
    result = json.loads(run(nemo_environment.python, "-m", "asrdata", "demo", "--json"))
    assert result["oom"]["fits"]
    has_torchaudio = any(line.startswith("torchaudio") for line in nemo_environment.packages_after)
    assert has_torchaudio or "plain torch" in result["warnings"][0]
