import gzip
import os
from pathlib import Path

import pytest

from asrdata.errors import AsrDataError, UsageError
from asrdata.runtime.outputs import atomic_outputs
from asrdata.runtime.parallel import map_tasks
from tests.helpers import snapshot


def test_outputs_appear_together_at_the_end():
    with atomic_outputs() as outputs:
        outputs.write("out/a.txt", b"a")
        outputs.write("out/b.gz", b"b")
        assert not Path("out/a.txt").exists()
    assert sorted(os.listdir("out")) == ["a.txt", "b.gz"]
    assert gzip.decompress(Path("out/b.gz").read_bytes()) == b"b"


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failure_leaves_everything_as_it_was(failure):
    Path("old.txt").write_text("old")
    Path("stale.txt").write_text("stale")
    before = snapshot(".")
    with pytest.raises((KeyboardInterrupt, AsrDataError)), atomic_outputs() as outputs:
        outputs.claim_folder(".", is_ours=lambda path: True)
        outputs.write("old.txt", b"new")
        outputs.write("new/folder/file", b"new")
        outputs.supersede([Path("stale.txt")])
        raise failure
    assert snapshot(".") == before
    assert not Path("new").exists()


def test_an_input_or_a_special_file_is_never_replaced():
    Path("in.json").write_text("{}")
    Path("link.json").symlink_to("in.json")
    os.mkfifo("fifo")
    for name, cause in ("link.json", "is an input"), ("fifo", "not a regular file"):
        with pytest.raises(UsageError, match=cause), atomic_outputs(["in.json"]) as outputs:
            outputs.write(name, b"")


def test_the_map_keeps_order_and_reads_only_a_little_ahead():
    taken = []
    shards = (taken.append(number) or number for number in range(100))
    results = map_tasks(lambda number: number * 2, shards, jobs=3)
    assert next(results) == 0
    assert len(taken) <= 7
    assert list(results) == list(range(2, 200, 2))
