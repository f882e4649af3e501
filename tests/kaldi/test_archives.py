import gc
import io
import os
import pickle
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from asrdata import AsrDataError, AsrDataWarning, Featurizer
from asrdata.kaldi import RandomAccessReader, SequentialReader, Wave, Writer, read_matrix
from tests.helpers import noise, python, write_audio

MATRIX = np.arange(60, dtype=np.float32).reshape(12, 5)
KEYS = ["19-198-0000", "7367-86737-0000"]


@pytest.fixture
def golden(shared):
    return shared / "golden/kaldi"


def write(specifier, values, **options):
    with Writer(specifier, **options) as writer:
        for key, value in values.items():
            writer[key] = value


def read(specifier, **options):
    with SequentialReader(specifier, **options) as reader:
        return dict(reader)


def test_kaldis_binary_and_text_archives_and_their_scps_agree(golden):
    mfcc = read(golden / "mfcc.ark")
    assert {key: value.shape for key, value in mfcc.items()} == {
        KEYS[0]: (195, 13),
        KEYS[1]: (148, 13),
    }
    for name in "mfcc.scp", "mfcc.txt.ark", "mfcc.txt.scp":
        with RandomAccessReader(golden / name) as by_key:
            for table in read(golden / name), by_key:
                assert list(table) == KEYS
                for key in KEYS:
                    np.testing.assert_allclose(table[key], mfcc[key], rtol=1e-6)


@pytest.mark.parametrize("method", range(1, 8))
def test_compression_is_kaldis_to_the_byte_in_both_directions(golden, method):
    write("ark:decoded.ark", read(golden / f"method{method}.ark"))
    assert Path("decoded.ark").read_bytes() == (golden / f"method{method}.decoded.ark").read_bytes()
    write("ark:packed.ark", read(golden / "mfcc.ark"), compression=method)
    assert Path("packed.ark").read_bytes() == (golden / f"method{method}.ark").read_bytes()


@pytest.mark.parametrize("name", ["mfcc", "wav", "per-utterance.cmvn", "mfcc.normalized"])
def test_what_kaldi_wrote_is_written_again_to_the_byte(golden, name):
    write(f"ark,scp:{name}.ark,{name}.scp", read(golden / f"{name}.ark"))
    assert Path(f"{name}.ark").read_bytes() == (golden / f"{name}.ark").read_bytes()
    if name in ("mfcc", "wav"):
        assert Path(f"{name}.scp").read_bytes() == (golden / f"{name}.scp").read_bytes()


def test_mfccs_of_the_wave_archive_are_kaldis(golden):
    waves, mfcc = read(golden / "wav.scp"), read(golden / "mfcc.ark")
    assert [(wave.rate, wave.duration) for wave in waves.values()] == [
        (16_000, 1.965),
        (16_000, 24_037 / 16_000),
    ]
    ours = [Featurizer.from_preset("kaldi-mfcc")(waves[key].samples)[0][0] for key in KEYS]
    assert sum(map(len, ours)) == 343
    assert np.abs(np.vstack(ours) - np.vstack(list(mfcc.values()))).max() < 2e-3


def test_kaldis_cmvn_files_normalize_as_kaldi_did(golden):
    sums, squares = binary = read_matrix(golden / "global.cmvn")
    np.testing.assert_allclose(read_matrix(golden / "global.cmvn.txt"), binary, rtol=1e-6)
    mean = sums[:-1] / sums[-1]
    std = np.sqrt(squares[:-1] / sums[-1] - mean**2)
    plain, normalized = (
        np.vstack(list(read(golden / n).values())) for n in ("mfcc.ark", "mfcc.normalized.ark")
    )
    np.testing.assert_allclose((plain - mean) / std, normalized, atol=1e-4)


SHAPES = arrays.array_shapes(min_dims=1, max_dims=2, max_side=12)
VALUES = st.one_of(
    arrays.arrays(st.sampled_from([np.float32, np.float64]), SHAPES),
    arrays.arrays(np.int32, st.integers(0, 9)),
)
TABLES = st.dictionaries(st.text("aZ0-_é[:|", min_size=1, max_size=5), VALUES, max_size=4)


@given(TABLES, st.sampled_from(["ark,scp", "ark,t,scp"]), st.booleans())
def test_round_trips_lose_nothing(values, form, mmap):
    write(f"{form}:a.ark,a.scp", values)
    options = {"mmap": mmap, "text_dtype": np.float64}
    for name in "ark:a.ark", "scp:a.scp":
        for table in read(name, **options), dict(RandomAccessReader(name, **options)):
            assert list(table) == list(values)
            for key, value in values.items():
                assert ",t" in form or table[key].dtype == value.dtype
                np.testing.assert_array_equal(table[key].astype(value.dtype), value, strict=True)


@given(
    arrays.arrays(
        np.float32,
        arrays.array_shapes(min_dims=2, max_dims=2, max_side=20),
        elements=st.floats(-50, 50, width=32),
    ),
    st.sampled_from([(1, 1 / 60), (2, 1 / 60), (3, 1 / 60_000), (5, 1 / 250)]),
)
def test_compression_stays_within_a_step(matrix, method_and_step):
    method, step = method_and_step
    write("a.ark", {"a": matrix}, compression=method)
    assert np.abs(read("a.ark")["a"] - matrix).max() <= step * max(np.ptp(matrix), 60)


@pytest.fixture
def mixed():
    """An archive of every kind of value, and where each entry ends."""
    values = {"plain": MATRIX, "ints": [1, 2, 3], "wave": Wave(noise(0.002).T, 16_000), "v": [0.5]}
    parts = []
    for key, value, method in [
        *((k, v, None) for k, v in values.items()),
        ("cm", MATRIX, 2),
        ("cm2", MATRIX, 3),
    ]:
        write("part.ark", {key: value}, compression=method)
        parts.append(Path("part.ark").read_bytes())
    return b"".join(parts), np.cumsum(list(map(len, parts))).tolist()


def test_an_archive_cut_anywhere_inside_an_entry_names_file_key_and_byte(mixed):
    content, ends = mixed
    sizes = [size for size in range(1, len(content)) if size not in ends]
    assert len(sizes) > 600
    for size in sizes:
        Path("cut.ark").write_bytes(content[:size])
        for reader in read, RandomAccessReader:
            with pytest.raises(AsrDataError, match=r"cut.ark, key '\w+', byte \d+: "):
                reader("ark:cut.ark")


@given(
    st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=4),
    st.booleans(),
)
def test_damage_gives_our_error_or_values_and_never_much_memory(mixed, changes, mmap):
    content = bytearray(mixed[0])
    for position, byte in changes:
        content[position % len(content)] = byte
    Path("bad.ark").write_bytes(content)
    tracemalloc.start()
    try:
        assert read("ark:bad.ark", mmap=mmap)
    except AsrDataError as error:
        assert "bad.ark" in str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1 << 20


@pytest.mark.parametrize("specifier", ["ark:huge.ark", "ark:cat huge.ark |"])
def test_a_header_that_claims_too_much_is_refused(specifier):
    Path("huge.ark").write_bytes(
        b"k \0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**20) + bytes(9)
    )
    with pytest.raises(AsrDataError, match=r"key 'k', byte 17: .* but 9 are left"):
        read(specifier, allow_pipes=True)


def test_ranges_include_their_ends():
    write("a.ark", {"k": MATRIX})
    write("packed.ark", {"k": MATRIX}, compression=3)
    ranges = {
        "[3:5]": MATRIX[3:6],
        "[0:1,2:4]": MATRIX[:2, 2:],
        "[:,1:1]": MATRIX[:, 1:2],
        "[10:13]": MATRIX[10:],
    }
    for name in "a.ark", "packed.ark":
        for written, expected in ranges.items():
            Path("a.scp").write_text(f"k {name}:2{written}\n")
            matrix = read("a.scp")["k"]
            assert matrix.shape == expected.shape
            assert matrix.dtype == expected.dtype
            np.testing.assert_allclose(matrix, expected, atol=1e-3)
    with pytest.raises(AsrDataError, match="rows 3 to 40 of 12"):
        read_matrix("a.ark:2[3:40]")


def test_mapped_arrays_reach_torch_without_a_copy_and_outlive_their_reader():
    write("a.ark", {"k": MATRIX})
    before = Path("a.ark").read_bytes()
    with RandomAccessReader("a.ark", mmap=True) as reader:
        assert ("k" in reader, "other" in reader) == (True, False)
        matrix = reader["k"]
        assert np.shares_memory(matrix, reader["k"])
        assert np.array_equal(pickle.loads(pickle.dumps(reader))["k"], MATRIX)
    with pytest.raises(AsrDataError, match="closed"):
        reader["k"]
    del reader
    gc.collect()
    tensor = torch.from_dlpack(matrix)
    assert tensor.data_ptr() == matrix.ctypes.data
    tensor += 1
    assert np.array_equal(matrix, MATRIX + 1)
    assert Path("a.ark").read_bytes() == before


def test_commands_run_only_on_request_and_must_succeed():
    write("ark:| gzip > a.gz", {"k": MATRIX}, allow_pipes=True)
    assert np.array_equal(RandomAccessReader("ark:gunzip -c a.gz |", allow_pipes=True)["k"], MATRIX)
    Path("a.scp").write_text("k touch ran |\n")
    for attempt in (
        lambda: read("a.scp"),
        lambda: read("ark:touch ran |"),
        lambda: write("ark:| touch ran", {}),
    ):
        with pytest.raises(AsrDataError, match="allow_pipes"):
            attempt()
    assert not Path("ran").exists()
    with pytest.raises(AsrDataError, match="exit status 1"):
        read("ark:false | cat |", allow_pipes=True)


def test_flac_and_sph2pipe_lines_are_read_without_their_programs():
    mono, stereo = write_audio("a b.flac"), write_audio("c.sph", channels=2, format="NIST")
    Path("wav.scp").write_text(
        "a flac -c -d -s 'a b.flac' |\nc /x/sph2pipe -f wav -p -c 2 c.sph |\n"
    )
    waves = read("scp:wav.scp")
    assert np.array_equal(waves["a"].samples, mono)
    assert np.array_equal(waves["c"].samples, stereo[1:])


def test_a_written_wave_is_a_wav_file():
    write("a.ark", {"k": Wave(noise(0.1, channels=2).T, 8000)})
    samples, rate = soundfile.read(io.BytesIO(Path("a.ark").read_bytes()[2:]), dtype="float32")
    assert rate == 8000
    assert np.array_equal(samples, noise(0.1, channels=2))


def test_standard_input_and_output():
    write("a.ark", {"k": [3, 4]})
    code = (
        "import os; from asrdata.kaldi import *; os.dup2(os.open('a.ark', os.O_RDONLY), 0)\n"
        "with Writer('ark,t:-') as w: w['copy'] = dict(SequentialReader('-'))['k']"
    )
    assert python("-c", code).stdout == "copy 3 4 \n"


def test_duplicate_keys_are_located():
    write("ark,scp:a.ark,a.scp", {"k": MATRIX})
    for name in "a.ark", "a.scp":
        Path(name).write_bytes(Path(name).read_bytes() * 2)
    with pytest.raises(AsrDataError, match=r"a.scp:2: .* also on line 1"):
        read("a.scp")
    with pytest.raises(AsrDataError, match=r"key 'k', byte 259: .* also at byte 2"):
        RandomAccessReader("a.ark")
    with pytest.warns(AsrDataWarning, match="also at byte 2"):
        assert len(list(SequentialReader("a.ark"))) == 2


@pytest.mark.parametrize(
    ("key", "value"), [("k", MATRIX), ("a b", MATRIX), ("x", "text"), ("x", [2**40])]
)
def test_a_refused_entry_leaves_no_archive(key, value):
    with pytest.raises(AsrDataError), Writer("ark,scp:a.ark,a.scp") as writer:
        writer["k"] = MATRIX
        writer[key] = value
    assert os.listdir() == []


@pytest.mark.parametrize(
    "specifier", ["a.txt", "ark:", "ark,x:a", "scp,ark:a,b", "ark,scp:a", "ark,p:a", "scp:a"]
)
def test_a_wrong_specifier_says_what_to_write(specifier):
    with pytest.raises(AsrDataError, match=r"Write ark:FILE|Leave it out"):
        Writer(specifier)
