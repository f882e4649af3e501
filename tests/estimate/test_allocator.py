import itertools
import math
import re
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from asrdata.diagnostics.oom.estimate import allocator
from asrdata.diagnostics.oom.estimate.allocator import SegmentAllocator, find_least_reserved

MIB = 2**20


def make_events(*steps):
    """A size in MiB is allocated. A name frees what the step at that place has allocated."""
    return [
        (int(step), -math.ceil(steps[int(step)] * MIB))
        if isinstance(step, str)
        else (place, math.ceil(step * MIB))
        for place, step in enumerate(steps)
    ]


@pytest.mark.parametrize(
    ("steps", "reserved_mib"),
    [
        ((1e-6,), 2),
        ((1, 1, 1), 4),
        ((1.5,), 20),
        ((9, 9), 20),
        ((10.5,), 12),
        ((0.5, 1.5), 22),  # The two pools share nothing.
        ((19.5, 1.5), 40),  # A rest of up to 1 MiB is not split off.
        ((100, "0", 30, 30, 40), 100),
        ((100, "0", 30, 30, 40, "2", "4", "3", 100), 100),  # Neighbours join.
        ((100, "0", 30, 30, 40, "2", "4", 70), 170),  # A live block keeps them apart.
        ((100, 40, "0", "1", 30, 100), 140),  # The best fit is taken, and not the first.
    ],
)
def test_blocks_are_cut_from_segments(steps, reserved_mib):
    assert SegmentAllocator(math.inf).replay(make_events(*steps)) == reserved_mib * MIB


def test_unused_segments_are_given_back_only_when_the_device_is_full():
    events = make_events(100, "0", 200)
    assert SegmentAllocator(math.inf).replay(events) == 300 * MIB
    assert find_least_reserved(events) == 200 * MIB


def test_expandable_segments_give_back_the_pages_between_live_blocks():
    events = make_events(1000, "0", 480, 40, 480, "2", "4", 900)
    assert find_least_reserved(events) == 1900 * MIB
    assert find_least_reserved(events, expandable_segments=True) == 1000 * MIB


@given(st.lists(st.tuples(st.integers(1, 50 * MIB), st.integers(1, 9)), min_size=1), st.booleans())
def test_it_reserves_at_least_what_is_alive_and_at_most_a_segment_for_each(tensors, expandable):
    starts = [(start, start, size) for start, (size, _) in enumerate(tensors)]
    ends = [(start + life, start, -size) for start, (size, life) in enumerate(tensors)]
    events = [event[1:] for event in sorted(starts + ends)]
    alive = max(itertools.accumulate(change for _, change in events))
    reserved = find_least_reserved(events, expandable)
    assert alive <= reserved <= sum(size + 20 * MIB for size, _ in tensors)


def test_the_sizes_are_those_of_torchs_header():
    header = Path(torch.__file__).with_name("include") / "c10/core/AllocatorConfig.h"
    if not header.exists():
        pytest.skip("this torch does not publish them")
    sizes = dict(re.findall(r"constexpr size_t (\w+) = (\d+);", header.read_text()))
    ours = {
        "kMinBlockSize": allocator._BLOCK_ROUNDING,
        "kSmallSize": allocator._LARGEST_SMALL_BLOCK,
        "kSmallBuffer": allocator._SMALL_SEGMENT,
        "kMinLargeAlloc": allocator._SMALLEST_UNSHARED_BLOCK,
        "kRoundLarge": allocator._SEGMENT_ROUNDING,
    }
    assert {name: int(sizes[name]) for name in ours} == ours
