"""The notebooks run, and are stored with small outputs that can be read without running them."""

import re
from pathlib import Path

import nbformat
import pytest

from notebooks.refresh import METADATA, NOTEBOOKS, run_notebook

LAST_WORDS = {
    "batch_diagnostics": "Peak memory of the worst batches",
    "normalization_statistics": "frames equal the offline ones",
}
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def list_code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def list_output_kinds(notebook):
    """List, for each cell, the stream or the richest type of each of its outputs."""
    return [
        [min(output.data) if "data" in output else output.get("name") for output in cell.outputs]
        for cell in list_code_cells(notebook)
    ]


def test_every_notebook_is_tested():
    assert [path.stem for path in NOTEBOOKS] == list(LAST_WORDS)


@each_notebook
def test_a_notebook_runs_and_gives_the_kinds_of_output_that_are_stored(demo_folder, path):
    Path("data").mkdir()
    Path("data/demo").symlink_to(demo_folder)
    ran = run_notebook(path, Path.cwd())
    assert LAST_WORDS[path.stem] in str(list_code_cells(ran)[-1].outputs[-1])
    stored = nbformat.read(path, as_version=4)
    assert list_output_kinds(ran) == list_output_kinds(stored), "Run `make notebooks`."


@each_notebook
def test_a_notebook_is_stored_with_small_and_clean_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert path.stat().st_size < 150_000

    counts = [cell.execution_count for cell in list_code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    kinds = {kind for of_cell in list_output_kinds(notebook) for kind in of_cell}
    assert {"text/html", "image/svg+xml"} <= kinds
    assert kinds <= {"text/html", "image/svg+xml", "text/plain", "stdout"}  # no error, no stderr

    assert notebook.metadata == METADATA
    assert not any(cell.metadata for cell in notebook.cells)
    assert re.findall(r"/(?:tmp|home|root|Users|var)/\S*", path.read_text("utf-8")) == []
