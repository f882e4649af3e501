"""A full, read-only or damaged cache of compiled code costs only time."""

import contextlib
import importlib.util
import resource
import sys
from pathlib import Path

import numba
import pytest
from filelock import FileLock, Timeout

from asrdata.runtime.jit import compiled, compiling_in_turn
from tests.helpers import python, row, write_rows


@pytest.fixture(autouse=True)
def cache_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    numba.config.reload_config()
    yield
    monkeypatch.delenv("NUMBA_CACHE_DIR")
    numba.config.reload_config()


def compile_adder(amount=1):
    """Make a compiled function as a new process would, knowing only what is on the disk."""
    source = f"def add(number):\n    return number + {amount}\n"
    path = Path("adder.py").absolute()
    if not path.exists() or path.read_text() != source:
        path.write_text(source)
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("adder", path))
    sys.modules["adder"] = module  # Numba imports it when it loads cached code.
    exec(compile(source, path, "exec"), vars(module))
    return compiled(module.add)


def is_cached():
    add = compile_adder()
    assert add(1) == 2
    return bool(add.stats.cache_hits)


@contextlib.contextmanager
def limit_file_size(most_bytes):
    """A limit on the size of files fails a write as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_padding_runs_with_a_full_disk_under_the_cache():
    write_rows("m.json", [row()])
    code = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100));"
        "from asrdata.cli.main import main; main()"
    )
    ran = python("-c", code, "padding", "m.json", "--batch-size", "4", "--no-shuffle")
    assert ran.returncode == 0, ran.stderr
    assert "Audio padding" in ran.stdout


def test_a_disk_that_fills_after_the_index_leaves_no_older_code_in_use():
    assert compile_adder(1)(1) == 2
    (index,) = Path("cache").rglob("*.nbi")
    old_index, edited = index.read_bytes(), compile_adder(100)
    with limit_file_size(len(old_index) + 200):
        assert edited(1) == 101
    assert index.read_bytes() != old_index
    assert compile_adder(100)(1) == 101


def test_a_change_in_a_called_functions_file_is_noticed():
    """Cached code holds copies of what it calls, and an upgrade may change only those."""
    header = "from asrdata.runtime.jit import compiled, inlined\n"
    Path("outer.py").write_text(f"{header}from inner import f\n@compiled\ndef g(): return f()")
    for number in "1", "22":
        Path("inner.py").write_text(f"{header}@inlined\ndef f(): return {number}")
        ran = python("-c", "import outer; print(outer.g())")
        assert ran.stdout.strip() == number, ran.stderr


FORKING_PROGRAM = """
import faulthandler, os, threading, time
from asrdata.runtime.jit import compiled, compiling_in_turn
from adder import add

def compile_for_a_while():
    with compiling_in_turn(function):
        has_turn.set()
        time.sleep(0.2)
        function(1)

faulthandler.dump_traceback_later(60, exit=True)
function, has_turn = compiled(add), threading.Event()
threading.Thread(target=compile_for_a_while).start()
has_turn.wait()
if child := os.fork():
    os.waitpid(child, 0)
else:
    with compiling_in_turn(function):
        print(function(1), len(function.stats.cache_hits), flush=True)
    os._exit(0)
"""


def test_a_process_can_fork_while_another_thread_has_the_turn_to_compile():
    compile_adder()
    ran = python("-c", FORKING_PROGRAM)
    assert ran.stdout.split() == ["2", "1"], ran.stderr


def test_processes_take_turns_only_until_the_code_is_cached():
    def takes_turn():
        add = compile_adder()
        with compiling_in_turn(add):
            assert add(1) == 2
            try:
                with FileLock(Path(add.stats.cache_path, "compiling.lock"), timeout=0):
                    return False
            except Timeout:
                return True

    assert [takes_turn(), takes_turn()] == [True, False]


def flip_a_bit_of_machine_code(content):
    damaged = bytearray(content)
    damaged[len(content) // 10] ^= 1
    return bytes(damaged)


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("nbi", lambda content: b""),
        ("nbi", lambda content: content[:-20]),
        ("nbc", lambda content: content[:-20]),
        ("nbc", lambda content: bytes(len(content))),
        ("nbc", flip_a_bit_of_machine_code),
    ],
    ids=["empty index", "short index", "short code", "zeroed code", "one bit of code"],
)
def test_a_damaged_cache_is_replaced(suffix, damage):
    assert not is_cached()
    (path,) = Path("cache").rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert not is_cached()
    assert is_cached()


def test_a_cache_that_cannot_be_opened_is_done_without():
    """A file in the folder's place refuses even root, which permissions do not."""
    add = compile_adder()
    folder = Path(add.stats.cache_path)
    folder.rmdir()
    folder.touch()
    assert add(1) == 2
