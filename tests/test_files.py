import functools
import gzip
import os
from pathlib import Path

import pytest

import asrdata
from asrdata.errors import AsrDataError, UsageError
from asrdata.runtime.outputs import atomic_outputs
from asrdata.runtime.parallel import map_tasks
from tests.helpers import snapshot, write_audio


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


JOURNAL = Path("out/.asrdata-publishing")


def publish_into_folder(files, is_ours=lambda path: False):
    with atomic_outputs() as outputs:
        outputs.claim_folder("out", is_ours)
        for name in files:
            outputs.write(f"out/{name}", b"new")


def break_off(monkeypatch, method, name, publish):
    """Publish until `Path.<method>` is called for the file of this name."""
    real = getattr(Path, method)

    def stop(path, *others, **settings):
        if name in (path.name, *(Path(other).name for other in others)):
            raise KeyboardInterrupt
        return real(path, *others, **settings)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, method, stop)
        publish()
    assert JOURNAL.exists()


def test_a_run_that_is_up_to_date_removes_the_journal_of_a_killed_one(monkeypatch):
    write_audio("recordings/a.wav")
    prepare = functools.partial(asrdata.prepare, "folder", "recordings", output="out")
    break_off(monkeypatch, "unlink", JOURNAL.name, prepare)
    assert prepare().parts[0].up_to_date
    assert not JOURNAL.exists()


@pytest.mark.parametrize("meanwhile", [[], ["other.txt"]])
@pytest.mark.parametrize("first", ["a.txt", "audio/a.txt"])
def test_a_journal_stays_while_it_alone_tells_that_a_file_is_ours(monkeypatch, first, meanwhile):
    files = [first, "b.txt"]
    break_off(monkeypatch, "replace", "b.txt", lambda: publish_into_folder(files))
    publish_into_folder(meanwhile)
    publish_into_folder(files)
    assert Path("out/b.txt").exists()
    assert not JOURNAL.exists()


def test_a_journal_goes_once_the_user_has_changed_its_files(monkeypatch):
    break_off(monkeypatch, "unlink", JOURNAL.name, lambda: publish_into_folder(["a.txt"]))
    Path("out/a.txt").write_text("the user's own")
    publish_into_folder([])
    assert not JOURNAL.exists()
