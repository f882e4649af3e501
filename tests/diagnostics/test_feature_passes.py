"""What `features` and `compare` import, and that their short cuts change nothing."""

import io
from pathlib import Path

import numpy as np
import pytest

import asrdata
from tests.helpers import python, read_rows, row, write_audio, write_rows

WITHOUT_TORCH = """
import sys, asrdata
for format in "npy", "ark", "lhotse":
    asrdata.features("m.json", output=format, format=format)
asrdata.compare("m.json", a="nemo", b="lhotse-fbank")
asrdata.report("m.json", output="report.html", stats=True)
for to in "tarred", "shar":
    asrdata.convert("m.json", output=to, to=to)
print(sorted({"torch", "lhotse"} & set(sys.modules)))
"""


@pytest.fixture(autouse=True)
def corpus():
    write_audio("a.wav", 1.0)
    write_rows("m.json", [row("a.wav", 1.0), row("a.wav", 0.5, offset=0.2)])


def test_the_usual_passes_import_no_torch():
    ran = python("-c", WITHOUT_TORCH)
    assert ran.stdout == "[]\n", ran.stderr


@pytest.mark.parametrize("featurizer", [{}, {"dtype": "float16"}, {"n_mfcc": 13}])
def test_an_array_has_the_bytes_that_numpy_saves(featurizer):
    rows = read_rows(asrdata.features("m.json", output="out", featurizer=featurizer).manifest)
    assert len(rows) == 2
    for stored in rows:
        saved = io.BytesIO()
        np.save(saved, np.load(stored["feature_file"]))
        assert Path(stored["feature_file"]).read_bytes() == saved.getvalue()


def test_lhotse_finds_our_extractor_by_the_stored_type():
    cuts = read_rows(asrdata.features("m.json", output="out", format="lhotse").manifest)
    assert {cut["features"]["type"] for cut in cuts} == {asrdata.Featurizer.name}
