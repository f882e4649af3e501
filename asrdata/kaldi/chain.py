"""nnet3 chain examples ("egs"), in binary and in text."""

from dataclasses import dataclass

import numpy as np

from asrdata.kaldi import matrices
from asrdata.kaldi.cursor import Array, Cursor
from asrdata.kaldi.graphs import Graph, read_graph
from asrdata.kaldi.primitives import (
    accept_token,
    expect_token,
    parse_numbers,
    read_between_brackets,
    read_count,
    read_float,
    read_integer,
    read_word,
    skip_space,
)
from asrdata.reprs import ShortRepr

_WHOLE_INDEX = 127  # In binary, this byte precedes n, t and x. Any other is a step in t.


@dataclass(frozen=True, eq=False, repr=False)
class ChainInput(ShortRepr):
    """The features of one input node, with the sequence and frame of each row."""

    indexes: Array  # (rows, 3): the sequence n, the frame t, and Kaldi's spare x
    features: Array  # (rows, bins)


@dataclass(frozen=True, eq=False, repr=False)
class ChainSupervision(ShortRepr):
    """What one output node is trained towards: the graphs of its merged sequences."""

    indexes: Array  # (frames_per_sequence × num_sequences, 3), ordered by time
    weight: float
    num_sequences: int
    frames_per_sequence: int  # after subsampling
    label_dim: int
    graphs: tuple[Graph, ...]  # one through all sequences, or if `end_to_end`, one for each
    end_to_end: bool
    alignment_pdfs: Array  # empty unless the example is unconstrained
    deriv_weights: Array  # for each index; empty stands for ones


@dataclass(frozen=True, eq=False, repr=False)
class ChainExample(ShortRepr):
    """One of nnet3's chain examples, as the readers give it.

    Attributes
    ----------
    inputs : dict of str to ChainInput
        "input", and perhaps "ivector". Each has `features`, and `indexes` as rows of (n, t, x).
    outputs : dict of str to ChainSupervision
        Usually just "output", with its `graphs`, `weight`, `num_sequences` and more.

    Examples
    --------
    >>> with asrdata.kaldi.SequentialReader("ark:egs.ark") as reader:
    ...     key, example = next(reader)
    >>> example.outputs["output"].num_sequences
    1
    """

    inputs: dict[str, ChainInput]
    outputs: dict[str, ChainSupervision]


def read_chain_example(cursor: Cursor, binary: bool) -> ChainExample:
    expect_token(cursor, "<Nnet3ChainEg>", binary)
    input_count = _read_count_after(cursor, "<NumInputs>", binary)
    inputs = dict(_read_input(cursor, binary) for _ in range(input_count))
    output_count = _read_count_after(cursor, "<NumOutputs>", binary)
    outputs = dict(_read_output(cursor, binary) for _ in range(output_count))
    expect_token(cursor, "</Nnet3ChainEg>", binary)
    return ChainExample(inputs, outputs)


def _read_count_after(cursor: Cursor, token: str, binary: bool) -> int:
    expect_token(cursor, token, binary)
    return read_count(cursor, binary, token)


def _read_name_after(cursor: Cursor, token: str, binary: bool) -> str:
    expect_token(cursor, token, binary)
    return read_word(cursor, binary, "a name").decode(errors="surrogateescape")


def _read_input(cursor: Cursor, binary: bool) -> tuple[str, ChainInput]:
    name = _read_name_after(cursor, "<NnetIo>", binary)
    indexes = _read_indexes(cursor, binary)
    features = matrices.as_matrix(matrices.read_floats(cursor, binary))
    if len(features) != len(indexes):
        raise cursor.error(f"{name} has {len(features):,} rows for {len(indexes):,} indexes")
    expect_token(cursor, "</NnetIo>", binary)
    return name, ChainInput(indexes, features)


def _read_output(cursor: Cursor, binary: bool) -> tuple[str, ChainSupervision]:
    name = _read_name_after(cursor, "<NnetChainSup>", binary)
    indexes = _read_indexes(cursor, binary)
    expect_token(cursor, "<Supervision>", binary)
    expect_token(cursor, "<Weight>", binary)
    weight = read_float(cursor, binary, "the weight")
    sequences = _read_count_after(cursor, "<NumSequences>", binary)
    frames = _read_count_after(cursor, "<FramesPerSeq>", binary)
    label_dim = _read_count_after(cursor, "<LabelDim>", binary)
    if not 0 < sequences * frames == len(indexes):
        cause = f"{sequences:,} sequences of {frames:,} frames have {len(indexes):,} indexes"
        raise cursor.error(cause)
    end_to_end = accept_token(cursor, "<End2End>", binary) and _read_flag(cursor, binary)
    if end_to_end:
        expect_token(cursor, "<Fsts>", binary)
        graphs = tuple(read_graph(cursor, binary) for _ in range(sequences))
        expect_token(cursor, "</Fsts>", binary)
    else:
        graphs = (read_graph(cursor, binary),)
    pdfs = np.empty(0, np.int32)
    if accept_token(cursor, "<AlignmentPdfs>", binary):
        pdfs = _read_packed_integers(cursor, binary, "<i4")
    expect_token(cursor, "</Supervision>", binary)
    weights = _read_deriv_weights(cursor, binary)
    expect_token(cursor, "</NnetChainSup>", binary)
    return name, ChainSupervision(
        indexes=indexes,
        weight=weight,
        num_sequences=sequences,
        frames_per_sequence=frames,
        label_dim=label_dim,
        graphs=graphs,
        end_to_end=end_to_end,
        alignment_pdfs=pdfs,
        deriv_weights=weights,
    )


def _read_indexes(cursor: Cursor, binary: bool) -> Array:
    count = _read_count_after(cursor, "<I1V>", binary)
    cursor.require(count, f"a list of {count:,} indexes")
    runs, last, left = [np.empty((0, 3), np.int32)], np.zeros(3, np.int32), count
    while left:
        steps = cursor.peek(min(left, 1024)).partition(bytes([_WHOLE_INDEX]))[0] if binary else b""
        if steps:
            run = np.tile(last, (len(steps), 1))
            run[:, 1] += cursor.array(np.int8, len(steps), "the indexes").cumsum(dtype=np.int32)
        else:
            if not binary:
                expect_token(cursor, "<I1>", binary)
            elif not cursor.accept(bytes([_WHOLE_INDEX])):
                raise cursor.make_mismatch_error("an index")
            run = np.array([[read_integer(cursor, binary, "an index") for _ in "ntx"]], np.int32)
        runs.append(run)
        last, left = run[-1], left - len(run)
    return np.concatenate(runs)


def _read_flag(cursor: Cursor, binary: bool) -> bool:
    if not binary:
        skip_space(cursor)
    if not (is_set := cursor.accept(b"T")) and not cursor.accept(b"F"):
        raise cursor.make_mismatch_error("T or F")
    return is_set


def _read_packed_integers(cursor: Cursor, binary: bool, dtype: str) -> Array:
    """Read a vector whose integers follow one byte for their size, unlike those of a table."""
    if not binary:
        return parse_numbers(cursor, read_between_brackets(cursor).split(), dtype)
    if not cursor.accept(bytes([np.dtype(dtype).itemsize])):
        raise cursor.make_mismatch_error("a vector of integers")
    count = int.from_bytes(cursor.take(4, "the length"), "little", signed=True)
    return cursor.array(dtype, count, f"a vector of {count:,} integers")


def _read_deriv_weights(cursor: Cursor, binary: bool) -> Array:
    if accept_token(cursor, "<DW2>", binary):
        return matrices.read_floats(cursor, binary)
    if not accept_token(cursor, "<DW>", binary):
        return np.empty(0, np.float32)
    if not binary:
        return matrices.read_text(cursor)
    # Older examples hold a byte for each weight.
    return _read_packed_integers(cursor, binary, "u1") / np.float32(255)
