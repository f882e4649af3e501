"""A replay of torch's caching allocator for CUDA.

The allocator takes segments from the driver, and cuts blocks from them. A freed block stays in
its segment, so the allocator holds more than the tensors need. The sizes are those of
c10/core/AllocatorConfig.h.
"""

import bisect
import collections
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

_MIB = 2**20
_BLOCK_ROUNDING = 512
_LARGEST_SMALL_BLOCK = _MIB  # Small blocks have a pool of their own.
_SMALL_SEGMENT = 2 * _MIB
_SHARED_SEGMENT = 20 * _MIB
_SMALLEST_UNSHARED_BLOCK = 10 * _MIB
_SEGMENT_ROUNDING = 2 * _MIB
_ADDRESS_SPACE = _SHARED_SEGMENT << 40  # of an expandable segment

_MOST_REPLAYS = 4

# An owner takes a number of bytes or, if the number is negative, frees them.
Events = Sequence[tuple[Hashable, int]]


def find_least_reserved(events: Events, expandable_segments: bool = False) -> int:
    """Find the fewest bytes with which the allocator can serve the events.

    It gives unused segments back only when the device is full, so its peak on a large device says
    little about a small one. The limit starts at nothing, and rises whenever it has to.
    """
    if expandable_segments:
        return _ExpandingAllocator().replay(events)
    limit = 0
    for _ in range(_MOST_REPLAYS):
        reserved = SegmentAllocator(limit).replay(events)
        if reserved <= limit:
            break
        limit = reserved
    return reserved


@dataclass(slots=True, eq=False)
class _Block:
    address: int
    size: int
    is_small: bool
    is_free: bool = True
    before: "_Block | None" = None  # its neighbours in the segment
    after: "_Block | None" = None


class SegmentAllocator:
    """The allocator with its default settings. Where that would refuse, this exceeds the limit."""

    def __init__(self, limit_bytes: float = 0) -> None:
        self._limit = limit_bytes
        self._reserved = self._peak_reserved = self._next_address = 0
        # The free small and large blocks, sorted by size and then by address.
        self._pools: dict[bool, list[tuple[int, int, _Block]]] = {True: [], False: []}

    def replay(self, events: Events) -> int:
        """Serve the events, and return the most bytes that were reserved."""
        blocks = {}
        for owner, change in events:
            if change > 0:
                blocks[owner] = self._allocate(_round_up(change, _BLOCK_ROUNDING))
                self._peak_reserved = max(self._peak_reserved, self._reserved)
            elif change < 0:
                self._free(blocks.pop(owner))
        return self._peak_reserved

    def _allocate(self, size: int) -> _Block:
        is_small = size <= _LARGEST_SMALL_BLOCK
        pool = self._pools[is_small]
        best_fit = bisect.bisect_left(pool, (size,))
        block = pool.pop(best_fit)[2] if best_fit < len(pool) else self._add_segment(size, is_small)
        if self._is_worth_keeping(block.size - size, is_small):
            self._put_in_pool(_split_block(block, size))
        block.is_free = False
        return block

    def _free(self, block: _Block) -> None:
        block.is_free = True
        if block.after and block.after.is_free:
            self._take_from_pool(block.after)
            _join_blocks(block, block.after)
        if (before := block.before) and before.is_free:
            self._take_from_pool(before)
            _join_blocks(before, block)
            block = before
        self._put_in_pool(block)

    def _is_worth_keeping(self, rest_bytes: int, is_small: bool) -> bool:
        """Tell whether the rest of a block that is too large becomes a free block."""
        return rest_bytes > (0 if is_small else _LARGEST_SMALL_BLOCK)

    def _add_segment(self, block_size: int, is_small: bool) -> _Block:
        size = _choose_segment_size(block_size)
        if self._reserved + size > max(self._limit, self._peak_reserved):
            self._release_unused_segments()
        self._reserved += size
        self._next_address += size
        return _Block(self._next_address - size, size, is_small)

    def _release_unused_segments(self) -> None:
        free_blocks = [block for pool in self._pools.values() for _, _, block in pool]
        for block in free_blocks:
            if not (block.before or block.after):
                self._take_from_pool(block)
                self._reserved -= block.size

    def _put_in_pool(self, block: _Block) -> None:
        bisect.insort(self._pools[block.is_small], (block.size, block.address, block))

    def _take_from_pool(self, block: _Block) -> None:
        pool = self._pools[block.is_small]
        del pool[bisect.bisect_left(pool, (block.size, block.address))]


class _ExpandingAllocator(SegmentAllocator):
    """The allocator with `expandable_segments`, which needs only the pages that blocks lie on."""

    def __init__(self) -> None:
        super().__init__()
        # How many live blocks start or end on a page, by its pool and number.
        self._edges: collections.Counter[tuple[bool, int]] = collections.Counter()

    def _allocate(self, size: int) -> _Block:
        block = super()._allocate(size)
        self._count_pages(block, 1)
        return block

    def _free(self, block: _Block) -> None:
        self._count_pages(block, -1)
        super()._free(block)

    def _is_worth_keeping(self, rest_bytes: int, is_small: bool) -> bool:
        return rest_bytes > 0

    def _add_segment(self, block_size: int, is_small: bool) -> _Block:
        return _Block(0, _ADDRESS_SPACE, is_small)

    def _count_pages(self, block: _Block, change: int) -> None:
        page_size = _SMALL_SEGMENT if block.is_small else _SHARED_SEGMENT
        first, last = block.address // page_size, (block.address + block.size - 1) // page_size
        self._reserved += change * max(last - first - 1, 0) * page_size
        for page in {(block.is_small, first), (block.is_small, last)}:
            was_used = self._edges[page] > 0
            self._edges[page] += change
            if was_used != (self._edges[page] > 0):
                self._reserved += change * page_size


def _choose_segment_size(block_size: int) -> int:
    if block_size <= _LARGEST_SMALL_BLOCK:
        return _SMALL_SEGMENT
    if block_size < _SMALLEST_UNSHARED_BLOCK:
        return _SHARED_SEGMENT
    return _round_up(block_size, _SEGMENT_ROUNDING)


def _split_block(block: _Block, size: int) -> _Block:
    """Cut a block down to a size, and return the rest."""
    rest = _Block(block.address + size, block.size - size, block.is_small)
    rest.before, rest.after = block, block.after
    if block.after:
        block.after.before = rest
    block.size, block.after = size, rest
    return rest


def _join_blocks(first: _Block, second: _Block) -> None:
    first.size += second.size
    first.after = second.after
    if second.after:
        second.after.before = first


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
