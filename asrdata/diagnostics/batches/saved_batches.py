"""Writing the worst batches out, so that a training step can be tried on them."""

import functools
import itertools
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from asrdata.audio.headers import read_info
from asrdata.data import lhotse_objects
from asrdata.data.formats.cuts import make_stated_cut
from asrdata.data.formats.json_lines import encode_line, read_our_first_row
from asrdata.data.formats.nemo import make_trusted_row
from asrdata.data.ledger import escape_control_codes
from asrdata.data.utterance import Row, Utterance
from asrdata.diagnostics.batches.run import Run
from asrdata.errors import Notice, RowError
from asrdata.runtime.outputs import Outputs
from asrdata.sampling.epoch import RowNumbers


def save_batches(
    run: Run, batches: Mapping[str, RowNumbers], folder: Path, outputs: Outputs
) -> tuple[list[str], list[Notice]]:
    """Write `cuts_<name>.jsonl.gz` and `<name>.json` for each. Returns the files and warnings."""
    read_header = functools.cache(read_info)
    absolute_folder = os.path.abspath(outputs.absolute(folder))

    def as_cut(utterance: Utterance, speed: float) -> Row:
        cut, _ = make_stated_cut(utterance, read_header)
        return cut if speed == 1 else lhotse_objects.to_object(cut).perturb_speed(speed).to_dict()

    def as_row(utterance: Utterance, _speed: float) -> Row:
        return {**make_trusted_row(utterance, absolute_folder), "id": utterance.id}

    files, warnings = [], []
    utterances = iter(run.supply.fetch_utterances(np.concatenate(list(batches.values()))))
    for name, rows in batches.items():
        speeds = run.pool.speeds_of(rows).tolist()
        members = list(zip(itertools.islice(utterances, len(rows)), speeds, strict=True))
        for path, form in zip(batch_paths(name, folder), (as_cut, as_row), strict=True):
            try:
                content = b"".join(encode_line(form(*member)) for member in members)
            except RowError as error:
                outputs.supersede([path])
                warnings.append(
                    Notice(
                        "batch_not_saved",
                        f"Not saved as {path.suffix}: {escape_control_codes(error.message)}.",
                    )
                )
            else:
                outputs.write(path, content)
                files.append(str(path))
    return files, list(dict.fromkeys(warnings))


def is_own_batch(path: Path) -> bool:
    """Whether a file holds the cuts or the rows of a batch that we saved."""
    row = read_our_first_row(path)
    return "id" in row and ("type" if path.suffix == ".gz" else "audio_filepath") in row


def batch_paths(name: str, folder: Path) -> tuple[Path, Path]:
    """For the cuts, and for the manifest."""
    safe = "".join(c if c.isalnum() or c in "-_" else "_" for c in name)
    return folder / f"cuts_{safe}.jsonl.gz", folder / f"{safe}.json"
