import dataclasses
import re
from pathlib import Path

import pytest

import asrdata
from asrdata.config.reading import ReadOptions
from asrdata.data.ledger import KINDS
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("recipes/*/*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    )
}


@pytest.fixture
def run_example(demo_folder):
    Path("data").mkdir()
    Path("data/demo").symlink_to(demo_folder)

    def run(name):
        names = {}
        exec(EXAMPLES[name], names)
        return names

    return run


def test_the_readmes_ten_lines_give_padded_batches(run_example):
    assert len(EXAMPLES["README.md-0"].splitlines()) == 10
    names = run_example("README.md-0")
    features, lengths = names["features"], names["lengths"]
    assert features.shape == (len(lengths), lengths.max(), 80)
    assert lengths.tolist() == (names["batch"]["audio_lens"] // 160).tolist()
    assert sum(len(batch["audio"]) for batch in names["loader"]) == 240


@pytest.mark.parametrize("name", [name for name in EXAMPLES if not name.startswith("README")])
def test_the_manuals_examples_run(run_example, name):
    assert len(run_example(name)) > 2


def keys_of(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_of, value.values()))
    return set().union(*map(keys_of, value)) if isinstance(value, list) else set()


def test_the_manual_names_every_field_kind_and_key(demo):
    words = set(re.findall(r"[\w-]+", " ".join(page.read_text("utf-8") for page in PAGES)))
    settings = asrdata.SamplerConfig, asrdata.FeaturizerConfig, ReadOptions
    fields = {field.name for kind in settings for field in dataclasses.fields(kind)}
    keys = {key for key in keys_of(demo.to_dict()) if not re.search(r"-synthetic|frontier_\d", key)}
    assert len(keys) > 100
    assert (fields | keys | set(KINDS) | set(asrdata.__all__)) - words == set()


def test_links_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    ]
    assert len(links) > 15
    assert [link for page, link in links if not (page.parent / link).exists()] == []
