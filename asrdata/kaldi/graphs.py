"""The acceptors in chain supervisions: OpenFst's `compact_acceptor`, or its text form."""

import struct
from dataclasses import dataclass

import numpy as np

from asrdata.kaldi import primitives
from asrdata.kaldi.cursor import Array, Cursor
from asrdata.reprs import ShortRepr

_MAGIC = struct.pack("<i", 2125659606)
_TYPES = b"".join(
    struct.pack("<i", len(name)) + name for name in (b"compact_acceptor", b"standard")
)
_HEADER = struct.Struct("<iiQqqq")  # version, flags, properties, start, states, arcs
_ELEMENT = np.dtype([("label", "<i4"), ("weight", "<f4"), ("target", "<i4")])
_FINAL = -1  # the label of an element that holds a state's final weight


@dataclass(frozen=True, eq=False, repr=False)
class Graph(ShortRepr):
    """An acceptor, as arrays with one entry for each arc, in the order of their source states.

    A label is a pdf-id plus 1, and a weight is a cost.
    """

    start: int
    sources: Array
    targets: Array
    labels: Array
    weights: Array
    final_weights: Array  # for each state; infinite unless it is final


def read_graph(cursor: Cursor, binary: bool) -> Graph:
    position = cursor.position
    read = _read_binary_graph if binary else _read_text_graph
    start, states, sources, elements = read(cursor)
    is_arc = elements["label"] != _FINAL
    arcs = elements[is_arc]
    named_states = np.concatenate([sources, arcs["target"], [start]])
    if named_states.min() < 0 or named_states.max() >= states:
        raise cursor.error(f"the graph names a state beyond its {states:,}", at=position)
    final_weights = np.full(states, np.inf, np.float32)
    final_weights[sources[~is_arc]] = elements["weight"][~is_arc]
    targets, labels, weights = (arcs[name].copy() for name in ("target", "label", "weight"))
    return Graph(start, sources[is_arc].astype(np.int32), targets, labels, weights, final_weights)


def _read_binary_graph(cursor: Cursor) -> tuple[int, int, Array, Array]:
    """Read the start state, the number of states, each element's state, and the elements."""
    if not cursor.accept(_MAGIC + _TYPES):
        raise cursor.make_mismatch_error("an OpenFst compact_acceptor")
    position = cursor.position
    _, flags, _, start, states, _ = _HEADER.unpack(cursor.take(_HEADER.size, "the graph's header"))
    if flags or states < 1:
        raise cursor.error(f"the graph has {states:,} states and the flags {flags}", at=position)
    firsts = cursor.array("<u4", states + 1, f"a graph of {states:,} states").astype(np.int64)
    if firsts[0] or (np.diff(firsts) < 0).any():
        raise cursor.error("the graph's states are out of order", at=position)
    elements = cursor.array(_ELEMENT, int(firsts[-1]), f"a graph of {firsts[-1]:,} arcs")
    return start, states, np.repeat(np.arange(states), np.diff(firsts)), elements


def _read_text_graph(cursor: Cursor) -> tuple[int, int, Array, Array]:
    """Read lines of `source target label label [weight]` or `state [weight]`, to an empty one."""
    primitives.skip_space(cursor)
    integers, weights = [], []
    while words := primitives.read_line(cursor).split():
        if len(words) not in (1, 2, 4, 5):
            raise cursor.error("the line that ends here is neither an arc nor a final state")
        integers += words[:3] if len(words) > 2 else [words[0], words[0], b"%d" % _FINAL]
        weights.append(words[-1] if len(words) in (2, 5) else b"0")
    sources, targets, labels = primitives.parse_numbers(cursor, integers, np.int32).reshape(-1, 3).T
    elements = np.empty(len(sources), _ELEMENT)
    elements["label"], elements["target"] = labels, targets
    elements["weight"] = primitives.parse_numbers(cursor, weights, np.float32)
    # Every state takes part in a line, which bounds what a damaged number can make us allocate.
    states = min(int(max(sources.max(), targets.max())) + 1, 2 * len(sources))
    order = np.argsort(sources, kind="stable")
    return int(sources[0]), states, sources[order], elements[order]
