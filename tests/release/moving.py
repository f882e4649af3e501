"""Moves samples between folders, since the release writes absolute paths into its outputs.

In the repository, `PLACEHOLDER` stands for the folder that the release ran in. A test puts its own
folder there, and so has the files that the release would have written in that folder.
"""

import gzip
import hashlib
import json
import os
import shutil
from pathlib import Path

from tests.release.corpus import SAMPLES

PLACEHOLDER = "/WORKING_FOLDER"
# Beside an unfinished run: each text that the release took a digest of, in order, one on a line.
DIGESTED = "digested.jsonl"


def restore_outputs():
    """Put all finished outputs of the release into the working directory."""
    shutil.copytree(SAMPLES / "outputs", ".", dirs_exist_ok=True)
    move_paths(Path(), {PLACEHOLDER: os.getcwd()})


def restore_unfinished_run(name):
    """Put an unfinished run into the folder `out` of the working directory."""
    shutil.copytree(SAMPLES / "unfinished" / name, ".", dirs_exist_ok=True)
    move_unfinished_run(Path(), PLACEHOLDER, os.getcwd())


def read_content(path):
    content = path.read_bytes()
    return gzip.decompress(content) if path.suffix == ".gz" else content


def move_paths(folder, replacements):
    """Replace each old text with its new one, in every file under `folder`."""
    for path in folder.rglob("*"):
        if path.is_file():
            content = read_content(path)
            moved = replace_all(content, replacements)
            if moved != content:
                path.write_bytes(gzip.compress(moved, mtime=0) if path.suffix == ".gz" else moved)


def move_unfinished_run(folder, old, new):
    """Move paths, and with them the digests and file sizes in the checkpoint that cover paths."""
    replacements = {old: new}
    # A later text may hold the digest of an earlier one.
    for text in (folder / DIGESTED).read_bytes().splitlines():
        replacements[take_digest(text)] = take_digest(replace_all(text, replacements))
    move_paths(folder, replacements)

    (checkpoint,) = folder.glob("out/.asrdata-resume-*/checkpoint.json")
    content = json.loads(checkpoint.read_bytes())
    for name in content["sizes"]:
        content["sizes"][name] = (checkpoint.parent / "growing" / name).stat().st_size
    checkpoint.write_text(json.dumps(content, separators=(",", ":")))


def replace_all(content, replacements):
    for old, new in replacements.items():
        content = content.replace(old.encode(), new.encode())
    return content


def take_digest(text):
    return hashlib.blake2b(text, digest_size=16).hexdigest()
