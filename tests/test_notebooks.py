from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize(
    ("name", "last_words"),
    [("normalization_statistics", "frames equal the offline ones"), ("batch_diagnostics", "fit")],
)
def test_a_notebook_runs_on_the_demo_corpus(demo_folder, name, last_words):
    Path("data").mkdir()
    Path("data/demo").symlink_to(demo_folder)
    notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    nbclient.NotebookClient(notebook, timeout=300, startup_timeout=180).execute()
    assert last_words in cells[-1].outputs[-1].text
