"""Adding a corpus takes one new file and one line of registration."""

import json
from pathlib import Path

import pytest

import asrdata
from asrdata.corpora.recipe import load_recipe
from asrdata.corpora.registry import RECIPE_MODULES
from tests.helpers import ROOT, python, write_audio

NEW_FILE = """
from asrdata.corpora.parts import Transcript, find_files, index_by_stem, pair_recordings
from asrdata.corpora.recipe import Recipe

def scan(request):
    audio = index_by_stem(find_files(request.corpus))
    texts = [Transcript(stem, stem.replace("_", " "), path, 1) for stem, path in audio.items()]
    return [pair_recordings("train", audio, texts)]

RECIPE = Recipe(scan=scan)
"""
PROGRAM = """
from asrdata.corpora.registry import RECIPE_MODULES
RECIPE_MODULES["yesno"] = "yesno"
from asrdata.cli.main import main
main()
"""


def test_a_registered_corpus_is_offered_and_prepared():
    Path("yesno.py").write_text(NEW_FILE)
    write_audio("waves/yes_no.wav")
    assert "yesno" in python("-c", PROGRAM, "prepare", "--help").stdout
    ran = python("-c", PROGRAM, "prepare", "yesno", "waves", "-o", "out")
    assert ran.returncode == 0, ran.stderr
    assert json.loads(Path("out/train.json").read_text())["text"] == "yes no"


@pytest.mark.parametrize("name", RECIPE_MODULES)
def test_every_corpus_of_ours_has_a_recipe_and_a_config(name):
    assert callable(load_recipe(name).scan)
    assert (ROOT / "recipes" / name / "config.yaml").is_file()


def test_warnings_keep_their_codes_when_a_part_is_up_to_date():
    write_audio("waves/a.wav")
    write_audio("waves/b.wav")
    Path("waves/a.txt").write_text("a")
    for is_second_run in False, True:
        result = asrdata.prepare("folder", "waves", output="out")
        assert result.parts[0].up_to_date == is_second_run
        assert [warning.code for warning in result.warnings] == ["without_text"]
