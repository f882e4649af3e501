"""Run the notebooks, and store them with their outputs: `python -m notebooks.refresh`."""

import os
import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat

FOLDER = Path(__file__).resolve().parent
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
# A kernel would add its Python's version, which is no part of the notebook.
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def run_notebook(path: Path, folder: Path) -> nbformat.NotebookNode:
    """Run a notebook in a folder, with this checkout's code, and return it with its outputs."""
    notebook = nbformat.read(path, as_version=4)
    client = nbclient.NotebookClient(
        notebook, timeout=300, startup_timeout=180, record_timing=False, coalesce_streams=True
    )
    variables = {
        "PYTHONPATH": str(FOLDER.parent),
        "CUDA_VISIBLE_DEVICES": "",  # The outputs are then the same with and without a GPU.
        "PYTHONWARNINGS": "ignore:IProgress not found",  # tqdm's, where ipywidgets is missing
    }
    client.execute(cwd=str(folder), env={**os.environ, **variables})
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        cell.metadata.clear()
    return notebook


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for path in NOTEBOOKS:
            text = nbformat.writes(run_notebook(path, Path(folder)))
            for local in folder, str(FOLDER.parent), sys.prefix:
                if local in text:
                    sys.exit(f"{path.name} was not stored, since an output names {local}.")
            path.write_text(f"{text}\n", "utf-8")
            print(f"Stored {path.name} ({path.stat().st_size / 1000:.0f} KB)")


if __name__ == "__main__":
    main()
