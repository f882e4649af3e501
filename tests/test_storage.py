"""All of the users' files are reached through one module, and their text through one function."""

import ast
import gzip
import json
import lzma
import os
from pathlib import Path

import pytest

import asrdata
from asrdata.data.ledger import BadRowsError
from asrdata.errors import UsageError
from asrdata.runtime import storage
from asrdata.runtime.textfiles import open_text
from tests.helpers import ROOT, row, write_audio, write_rows, write_tables

# These work on files that asrdata makes: outputs, caches, downloads, and its own streams.
WRITERS = (
    "runtime/storage.py",
    "runtime/outputs/",
    "runtime/checkpoint.py",
    "runtime/jit.py",
    "runtime/parcels.py",
    "runtime/spool.py",
    "data/cache.py",
    "data/columnar/row_groups.py",
    "live/hf_datasets.py",
    "data/table/row_text.py",
    "corpora/archives.py",
    "corpora/download.py",
    "cli/main.py",
    "cli/output.py",
)
FILE_FUNCTIONS = {"open", "io.open", "np.fromfile", "glob.glob"}
FILE_FUNCTIONS |= {f"os.{name}" for name in ("open", "stat", "fstat", "listdir", "scandir", "walk")}
FILE_FUNCTIONS |= {
    f"os.path.{name}"
    for name in ("exists", "lexists", "isfile", "isdir", "getsize", "getmtime", "realpath")
}
PATH_METHODS = {"open", "stat", "exists", "is_file", "is_dir", "iterdir", "glob", "rglob"}
PATH_METHODS |= {"read_bytes", "read_text"}


def find_file_access(code):
    """Yield each expression in the code that opens, lists or examines a file by itself."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in FILE_FUNCTIONS:
            yield ast.unparse(node)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "io.FileIO":
            yield ast.unparse(node)
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in PATH_METHODS:
            owner = ast.unparse(node.func.value)
            is_ours = owner in ("storage", "matrices", "entry") or "outputs" in owner
            takes_a_stream = any(keyword.arg == "fileobj" for keyword in node.keywords)
            takes_a_stream |= any(ast.unparse(given).endswith("stream") for given in node.args[:1])
            if not is_ours and not takes_a_stream:
                yield ast.unparse(node)


def test_only_the_storage_module_touches_the_users_files():
    examples = "open(p); filter(os.path.isfile, ps); p.is_dir(); tarfile.open(p); storage.exists(p)"
    assert len(list(find_file_access(examples))) == 4
    package = ROOT / "asrdata"
    names = [path.relative_to(package).as_posix() for path in package.rglob("*.py")]
    assert len(names) > 200
    found = [
        f"{name}: {call}"
        for name in names
        if not name.startswith(WRITERS)
        for call in find_file_access((package / name).read_text("utf-8"))
    ]
    assert found == []


def test_a_fingerprint_shows_an_edit_that_keeps_the_size_and_the_time():
    Path("a").write_text("old")
    before = storage.take_fingerprint("a")
    Path("b").write_text("new")
    os.utime("b", ns=(before.modified_ns, before.modified_ns))
    os.replace("b", "a")
    after = storage.take_fingerprint("a")
    assert after.size_and_time == before.size_and_time
    assert after != before


CALLS_WITH_A_FILE = {
    "source": lambda path: asrdata.padding(path),
    "config": lambda path: asrdata.padding("m.json", config=path),
    "profile": lambda path: asrdata.padding("m.json", sampler={"memory_profile": path}),
    "statistics": lambda path: asrdata.stats([path], merge=True),
    "transcripts": lambda path: asrdata.prepare("folder", "audio", output="o", transcripts=path),
    "tokenizer": lambda path: asrdata.padding("m.json", tokenizer=path),
}


@pytest.fixture
def fifo():
    """A FIFO that holds a few bytes, so that a reader which wrongly opens it does not hang."""
    os.mkfifo("fifo")
    descriptor = os.open("fifo", os.O_RDWR)
    os.write(descriptor, b"x" * 4096)
    yield "fifo"
    os.close(descriptor)


@pytest.mark.parametrize("role", CALLS_WITH_A_FILE)
def test_a_fifo_is_refused_as_any_input(fifo, role):
    write_audio("audio/a.wav", 0.1)
    write_rows("m.json", [row("audio/a.wav", 0.1)])
    with pytest.raises(UsageError, match=r"fifo.* (not a regular|no) file"):
        CALLS_WITH_A_FILE[role](fifo)


def test_a_fifo_is_refused_as_a_kaldi_table(fifo):
    write_tables("dir", wav=["a a.wav"], utt2dur=["a 1"])
    os.link(fifo, "dir/text")
    with pytest.raises(UsageError, match="dir/text is not a regular file"):
        asrdata.padding("dir")


def test_a_fifo_is_refused_as_stored_features(fifo):
    write_tables("dir", feats=[f"a {fifo}", f"b {fifo}:12"])
    cut = {"id": "c", "start": 0, "duration": 1, "channel": 0, "type": "MonoCut"}
    arrays = [
        {"storage_type": "numpy_files", "storage_path": ".", "storage_key": fifo},
        {"storage_type": "lilcom_chunky", "storage_path": fifo, "storage_key": "0,1"},
        {"storage_type": "kaldiio", "storage_path": fifo, "storage_key": "c"},
    ]
    shape = {"type": "fbank", "num_frames": 100, "num_features": 80, "frame_shift": 0.01}
    span = {"start": 0, "duration": 1, "sampling_rate": 16_000, "channels": 0}
    arrays = [{**array, **shape, **span} for array in arrays]
    write_rows("cuts.jsonl", [{**cut, "id": str(n), "features": a} for n, a in enumerate(arrays)])
    problems = asrdata.check(["dir", "cuts.jsonl"]).problems
    errors = [problem.message for problem in problems if problem.severity == "error"]
    assert [message.endswith("not a regular file") for message in errors] == [True] * 5


TEXT = "BZh91 один\nb два\n"
# How the file is saved: its bytes, its traits, and where its text starts if one can seek to it.
SAVED = {
    "plain": (TEXT.encode(), (), 0),
    "bom": (TEXT.encode("utf-8-sig"), ("a byte-order mark",), 3),
    "cr": (TEXT.replace("\n", "\r").encode(), ("CR line ends",), None),
    "utf-16": (TEXT.encode("utf-16"), ("UTF-16",), None),
    "utf-16-be": (TEXT.encode("utf-16-be"), ("UTF-16",), None),
    "gzip": (gzip.compress(TEXT.encode()), ("gzip",), None),
    "gzip of utf-16": (gzip.compress(TEXT.encode("utf-16")), ("gzip", "UTF-16"), None),
    "xz": (lzma.compress(TEXT.encode()), ("xz or zstd",), None),
}


@pytest.mark.parametrize("way", SAVED)
def test_text_is_told_by_its_content_and_never_by_its_name(way):
    content, traits, offset = SAVED[way]
    for name in "text", "text.gz", "text.zst":
        Path(name).write_bytes(content)
        with open_text(name, chunk_bytes=32) as text:
            assert b"".join(text.chunks) == TEXT.encode()
            assert text.traits == traits
            assert text.file_offset == offset


def test_a_cut_utf16_file_is_an_error_at_its_last_line():
    Path("m.json").write_bytes((f"{json.dumps(row())}\n" * 3).encode("utf-16")[:-5])
    with pytest.raises(BadRowsError, match=r"m\.json:3: the UTF-16 is broken"):
        asrdata.padding("m.json", skip_bad=True)


@pytest.mark.parametrize("start", [b"\0\0\0 ftypM4A ", bytes(8)])
def test_binary_data_is_not_taken_for_utf16(start):
    Path("m.json").write_bytes(start + json.dumps(row()).encode())
    with pytest.raises(UsageError, match="holds binary data"):
        asrdata.padding("m.json")


def test_a_packed_config_is_limited_by_its_unpacked_size():
    Path("c.yaml").write_bytes(gzip.compress(b"# comment\n" * 2_000_000, 1))
    with pytest.raises(UsageError, match="the size in bytes"):
        asrdata.padding(config="c.yaml")
