"""The cache saves time, and never changes a result."""

import copy
import gzip
import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.data.table import opening, read_table
from asrdata.data.table.scanning import Scanner
from asrdata.errors import UsageError
from tests.helpers import (
    durations,
    python,
    row,
    write_audio,
    write_lengths,
    write_rows,
    write_tables,
)

CACHE = Path("cache")


@pytest.fixture(autouse=True)
def readings(in_empty_folder, monkeypatch):
    """Cache even the smallest corpus, and list each time that one is really read."""
    monkeypatch.setenv("ASRDATA_CACHE_DIR", os.path.abspath(CACHE))
    monkeypatch.setattr(opening, "MIN_CACHED_BYTES", 0)
    write_rows("m.json", [row("a.wav", 1.5), row("a.wav", 2.5, "é", other="x y z"), "{"])
    seen, scan_corpus = [], Scanner.scan_corpus

    def note_and_scan(*arguments):
        seen.append(arguments)
        return scan_corpus(*arguments)

    monkeypatch.setattr(Scanner, "scan_corpus", note_and_scan)
    return seen


def read(source="m.json", random_access=False, **reading):
    corpus = open_inputs(source, None, {"skip_bad": True, **reading}).corpus
    return read_table(corpus, lists_characters=True, random_access=random_access)


def describe(table):
    rows = np.arange(len(table))
    return (
        table.seconds.tolist(),
        table.tokens.tolist(),
        table.characters,
        table.find_origins(rows),
        [utterance.row for utterance in table.fetch_utterances(rows)],
        table.copy_ledger().warnings(),
    )


def edit_in_secret(path, old, new):
    """Change a file, and keep its inode, its size and its time of modification."""
    status = os.stat(path)
    content = Path(path).read_bytes()
    assert old in content and len(old) == len(new)
    with open(path, "r+b") as file:
        file.write(content.replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_the_second_reading_maps_the_same_table(readings):
    expected = describe(read(cache=False))
    assert not CACHE.exists()
    assert describe(read()) == expected
    table = read()
    assert describe(table) == expected
    assert describe(pickle.loads(pickle.dumps(table))) == expected
    assert len(readings) == 2
    assert [path.suffix for path in CACHE.iterdir()] == [".table"]


def test_an_edit_that_keeps_the_size_and_the_time_misses():
    for old, new in ("1.5", "3.5"), ("3.5", "4.5"), ("4.5", "5.5"):
        assert read().seconds[0] == float(old)
        edit_in_secret("m.json", old.encode(), new.encode())


def test_a_file_that_changes_while_it_is_read_is_not_cached(monkeypatch):
    scan_corpus = Scanner.scan_corpus

    def scan_and_edit(*arguments):
        columns = scan_corpus(*arguments)
        edit_in_secret("m.json", b"1.5", b"3.5")
        return columns

    monkeypatch.setattr(Scanner, "scan_corpus", scan_and_edit)
    read()
    assert not list(CACHE.iterdir())


def test_other_options_and_an_edited_tokenizer_miss():
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split("o", "removed")
    tokenizer.save("tokenizer.json")
    assert read().tokens.tolist() == [10, 1]
    assert read(tokenizer="words").tokens.tolist() == [2, 1]
    assert read(text_field="other").tokens.tolist() == [5]
    assert read(tokenizer="tokenizer.json").tokens.tolist() == [3, 1]
    edit_in_secret("tokenizer.json", b'"o"', b'"m"')
    assert read(tokenizer="tokenizer.json").tokens.tolist() == [2, 1]


def test_what_comes_from_other_files_is_never_stale():
    write_rows("header.json", [{"audio_filepath": "a.wav", "text": "a"}])
    write_rows("text.json", [{"audio_filepath": "a.wav", "duration": 1, "text_filepath": "a.txt"}])
    for size in 1, 2:
        write_audio("a.wav", size)
        Path("a.txt").write_text("x" * size)
        write_tables("kaldi", wav=["u a.wav"], text=["u " + "x" * size], utt2dur=[f"u {size}"])
        assert read("header.json").seconds.tolist() == [size]
        assert read("text.json").tokens.tolist() == [size]
        assert (
            read("kaldi", random_access=True).fetch_utterances(np.array([0]))[0].text == "x" * size
        )


def test_a_shar_folder_misses_when_a_field_beside_its_cuts_changes(readings):
    write_audio("a.wav")
    asrdata.convert(
        write_rows("two.json", [row(), row()]), output="shar", to="shar", shards=1, cache=False
    )
    readings.clear()
    assert [len(read("shar")), len(read("shar")), len(readings)] == [2, 2, 1]
    write_rows("shar/_skipme.000000.jsonl", [{"cut_id": "a", "_skipme": True}])
    assert len(read("shar")) == 1


DAMAGES = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[:-70],
    "longer": lambda content: content + b"\n",
    "one number": lambda content: content.replace(np.float64(2.5).tobytes(), bytes(8)),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_made_again(damage):
    expected = describe(read())
    (entry,) = CACHE.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(DAMAGES[damage](whole))
    assert entry.read_bytes() != whole
    assert describe(read()) == expected
    assert entry.read_bytes() == whole


def test_an_entry_under_the_name_of_another_is_not_used():
    expected = describe(read())
    (first,) = CACHE.iterdir()
    read(tokenizer="words")
    (second,) = set(CACHE.iterdir()) - {first}
    second.replace(first)
    assert describe(read()) == expected


def test_a_cache_that_cannot_be_made_costs_only_time():
    CACHE.write_text("a file")
    Path("m.gz").write_bytes(gzip.compress(Path("m.json").read_bytes()))
    assert describe(read("m.gz", random_access=True)) == describe(read("m.gz", cache=False))


def test_a_disk_that_fills_leaves_no_entry_and_no_error():
    write_lengths("large.json", durations(12_000))
    assert os.path.getsize("large.json") > 1 << 20
    program = (
        "import resource; from asrdata.api.inputs import open_inputs;"
        "from asrdata.data.table import read_table;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000));"
        "print(len(read_table(open_inputs('large.json', None, {}).corpus)))"
    )
    assert python("-c", program).stdout == "12000\n"
    assert not list(CACHE.iterdir())


def test_the_least_recently_used_entry_makes_room(monkeypatch, readings):
    for name in "abc":
        shutil.copy("m.json", name)
    read("a")
    (entry,) = CACHE.iterdir()
    (CACHE / "notes.table").write_bytes(bytes(10_000))
    monkeypatch.setenv("ASRDATA_CACHE_GB", str(2.5 * entry.stat().st_size / 1e9))
    for name in "baca":
        read(name)
    assert len(readings) == 3
    assert asrdata.cache().entries == 2
    assert (CACHE / "notes.table").exists()
    monkeypatch.setenv("ASRDATA_CACHE_GB", "0")
    read("b")
    assert asrdata.cache().entries == 2


def test_ranks_that_start_together_read_once(readings):
    together = threading.Barrier(4)

    def start_rank(_):
        together.wait()
        return describe(read())

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(start_rank, range(4)))
    assert results == [results[0]] * 4
    assert len(readings) == 1
    assert len(list(CACHE.iterdir())) == 1


def test_a_table_in_use_survives_clearing_the_cache():
    Path("m.gz").write_bytes(gzip.compress(Path("m.json").read_bytes()))
    table = read("m.gz", random_access=True)
    expected = describe(table)
    assert asrdata.cache().entries == 2
    asrdata.cache(clear=True)
    os.remove("m.gz")
    assert describe(table) == expected
    assert describe(copy.deepcopy(table)) == expected


def test_the_commands_show_clear_and_bypass_the_cache(cli):
    write_lengths("m.json", durations(60))
    expected = cli("padding", "m.json", "--json", "--no-cache").json
    assert cli("cache", "--json").json["entries"] == 0
    assert cli("padding", "m.json", "--json").json == expected
    assert "holds 1 entry" in cli("cache").out
    (entry,) = CACHE.iterdir()
    size = entry.stat().st_size
    (CACHE / "asrdata-notes.table").write_text("mine")
    cleared = cli("cache", "--clear", "--json").json
    assert (cleared["entries"], cleared["freed_bytes"]) == (0, size)
    assert os.listdir(CACHE) == ["asrdata-notes.table"]


@pytest.mark.parametrize("size", ["much", "-1", "nan", "1e30"])
def test_a_wrong_bound_is_refused(monkeypatch, size):
    monkeypatch.setenv("ASRDATA_CACHE_GB", size)
    with pytest.raises(UsageError, match="ASRDATA_CACHE_GB"):
        read()
