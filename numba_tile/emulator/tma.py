"""Twins of TMA's loads and stores.

The data moves at once. But the accesses belong to an asynchronous agent, which a warp's clock
covers only after the matching wait, so touching the memory any sooner is a race.
"""

import ctypes
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..language.core.numbers import convert
from ..language.dtypes import bfloat16, float16, float32, tfloat32
from ..primitives.copies import MBARRIER_BYTES
from ..primitives.tensor_map import TensorMap
from .barriers import find_mbarrier, peer_block
from .clocks import Stream
from .history import ASYNC_PROXY, GLOBAL, HAPPENED, LINE_BYTES, ORDERED, READS, SHARED, WRITES
from .machine import Block, Call, lanes_in

BOX_ALIGNMENT = 128
_SUMMANDS = {str(dtype).upper(): dtype.numpy for dtype in (float16, bfloat16, float32)}


def swizzled(addresses: np.ndarray, swizzle: int) -> np.ndarray:
    """Xors the number of a 128-byte row into the number of the 16-byte line within it."""
    if not swizzle:
        return addresses
    return addresses ^ (addresses >> 7) % (swizzle // LINE_BYTES) * LINE_BYTES


class Box:
    """One box of an array. Here axes go outermost first, and the innermost counts bytes."""

    def __init__(self, call: Call, map_address: int, corner: Sequence[int]) -> None:
        self._call = call
        self._map = tensor_map = _find_tensor_map(call, map_address)
        self.corner = self._in_bytes(np.array(corner).astype(np.int32).tolist())
        if self.corner[-1] % LINE_BYTES:
            raise call.fault(
                f"Misaligned box: it starts {self.corner[-1]} bytes into a row,"
                f" which is no multiple of {LINE_BYTES}"
            )
        self.shape = self._in_bytes(tensor_map.box)
        self.row_bytes = tensor_map.shape[0] * tensor_map.itemsize
        self.size, self.element_type = math.prod(self.shape), tensor_map.element_type
        self._strides = [*reversed(tensor_map.byte_strides), 1]
        firsts = [max(start, 0) for start in self.corner]
        ends = [
            min(start + size, limit)
            for start, size, limit in zip(self.corner, self.shape, self._in_bytes(tensor_map.shape))
        ]
        self._extents = [max(end - first, 0) for first, end in zip(firsts, ends)]
        offset = sum(map(math.prod, zip(firsts, self._strides)))
        self._address = (tensor_map.address + offset) % 2**64
        # The part of the box that lies inside the array.
        self.inside = tuple(
            slice(first - start, first - start + extent)
            for first, start, extent in zip(firsts, self.corner, self._extents)
        )

    def _in_bytes(self, innermost_first: Sequence[int]) -> list[int]:
        return [*reversed(innermost_first[1:]), innermost_first[0] * self._map.itemsize]

    def shared_lines(self, address: int) -> np.ndarray:
        if address % BOX_ALIGNMENT:
            raise self._call.fault(
                f"Misaligned box: its shared address is no multiple of {BOX_ALIGNMENT}"
            )
        return swizzled(np.arange(address, address + self.size, LINE_BYTES), self._map.swizzle)

    def access_array(self, kind: int, **agent: Any) -> np.ndarray:
        """Checks an access to the part inside the array, and returns a view of that memory."""
        if 0 in self._extents:
            return np.empty(self._extents, np.uint8)
        *outer, width = self._extents
        rows = np.array([self._address])
        for extent, stride in zip(outer, self._strides):
            rows = (rows[:, None] + stride * np.arange(extent)).ravel()
        ragged = width % LINE_BYTES
        lines = rows[:, None] + np.arange(0, width - ragged, LINE_BYTES)
        self._call.access(GLOBAL, kind, lines, **agent)
        if ragged:
            self._call.access(GLOBAL, kind, rows + width - ragged, ragged, **agent)
        span = ctypes.c_uint8 * (int(rows.max()) + width - self._address)
        memory = memoryview(span.from_address(self._address))
        return np.ndarray(self._extents, np.uint8, memory, strides=self._strides)


def _find_tensor_map(call: Call, address: int) -> TensorMap:
    tensor_map = call.warp.block.cluster.launch.tensor_maps.get(address)
    if tensor_map is None:
        raise call.fault(f"There is no tensor map at {address:#x}")
    if len(tensor_map.shape) != call.site.options["rank"]:
        raise call.fault(
            f"The tensor map has rank {len(tensor_map.shape)}, not {call.site.options['rank']}"
        )
    return tensor_map


def find_flaw(tensor_map: TensorMap) -> str | None:
    """What keeps TMA from using this map, if anything."""
    rank, row_bytes = len(tensor_map.shape), tensor_map.box[0] * tensor_map.itemsize
    if not 1 <= rank <= 5 or not len(tensor_map.box) == len(tensor_map.byte_strides) + 1 == rank:
        return "it needs 1 to 5 axes, a box with as many, and one stride fewer"
    if min(tensor_map.shape) < 1 or not all(1 <= size <= 256 for size in tensor_map.box):
        return "no axis may be empty, nor longer than 256 in the box"
    if any(
        value % LINE_BYTES or value < 0
        for value in (tensor_map.address, row_bytes, *tensor_map.byte_strides)
    ):
        return f"its address, strides and box's rows must be multiples of {LINE_BYTES} bytes"
    if tensor_map.swizzle not in (0, 32, 64, 128) or tensor_map.swizzle not in (0, row_bytes):
        return "a swizzle must be 32, 64 or 128 bytes, and as wide as the box"
    return None


def tensor_load(call: Call) -> None:
    rank, multicast = call.site.options["rank"], call.site.options["multicast"]
    for single, (shared, mbarrier, map_address, *corner) in call.each_lane():
        box = Box(single, map_address, corner[:rank])
        peers = [
            peer_block(single, peer) for peer in lanes_in(corner[rank] if multicast else 0).tolist()
        ]
        for block in peers or [call.warp.block]:
            shift = block.shared_base - call.warp.block.shared_base
            _load_box(single, box, block, shared + shift, mbarrier + shift)


def _load_box(call: Call, box: Box, block: Block, shared: int, mbarrier_address: int) -> None:
    mbarrier = find_mbarrier(call, block, mbarrier_address)
    loader: dict[str, Any] = {"agent": mbarrier.agent, "block": block}
    call.access(SHARED, WRITES | ORDERED, mbarrier_address, MBARRIER_BYTES, **loader)
    data = np.full(box.shape, call.site.options["poison"], np.uint8)
    data[box.inside] = box.access_array(READS, **loader)
    if box.element_type == "TFLOAT32":
        data = convert(data.view(np.float32), tfloat32).view(np.uint8)
    lines = box.shared_lines(shared)
    call.access(SHARED, WRITES | ASYNC_PROXY, lines, **loader)
    block.write_lines(lines, data.reshape(-1, LINE_BYTES))
    mbarrier.deliver(box.size, call.warp.clocks.tick())


class Stores:
    """A warp's TMA stores, lane by lane."""

    def __init__(self) -> None:
        self.commit_times: dict[int, list[int]] = defaultdict(list)
        self.latest: dict[int, tuple[int, Call]] = {}  # when it was issued, and by what


def tensor_store(call: Call) -> None:
    for single, (shared, map_address, *corner) in call.each_lane():
        box = Box(single, map_address, corner)
        if min(box.corner) < 0:
            raise single.fault("The box of a tensor_store can't start before the array does")
        if box.row_bytes % LINE_BYTES:
            raise single.fault("A tensor_store writes past rows that aren't whole 16-byte chunks")
        lines = box.shared_lines(shared)
        single.access(SHARED, READS | ASYNC_PROXY, lines, stream=Stream.TENSOR_STORE_READ)
        data = call.warp.block.read_lines(lines).reshape(box.shape)
        if call.site.options["adds"]:
            target = box.access_array(WRITES | ORDERED, stream=Stream.TENSOR_STORE_WRITE)
            _add(target, data[box.inside], _SUMMANDS[box.element_type])
        else:
            box.access_array(WRITES, stream=Stream.TENSOR_STORE_WRITE)[...] = data[box.inside]
        lane = single.lanes.bit_length() - 1
        call.warp.state(Stores).latest[lane] = call.warp.clocks.tick(), single


def _add(target: np.ndarray, update: np.ndarray, dtype: np.dtype) -> None:
    old, added = (np.ascontiguousarray(data).view(dtype) for data in (target, update))
    with np.errstate(all="ignore"):
        target[...] = (old + added).view(np.uint8)


def tensor_store_commit(call: Call) -> None:
    stores, time = call.warp.state(Stores), call.warp.clocks.tick()
    for lane in lanes_in(call.lanes).tolist():
        stores.commit_times[lane].append(time)


def tensor_store_wait(call: Call) -> None:
    warp, pending = call.warp, call.site.options["pending"]
    streams = [Stream.TENSOR_STORE_READ]
    if call.site.options["written"]:
        streams.append(Stream.TENSOR_STORE_WRITE)
    for lane in lanes_in(call.lanes).tolist():
        times = warp.state(Stores).commit_times[lane]
        if len(times) > pending:
            for stream in streams:
                agent = warp.agent(stream) + lane
                warp.clock[HAPPENED, agent] = max(warp.clock[HAPPENED, agent], times[-1 - pending])


def require_stores_finished(block: Block) -> None:
    """The next block gets this one's shared memory, whether TMA has finished reading it or not."""
    for warp in block.warps:
        for lane, (time, call) in warp.state(Stores).latest.items():
            if warp.clock[HAPPENED, warp.agent(Stream.TENSOR_STORE_READ) + lane] < time:
                raise call.fault("The block exited without waiting for a tensor_store")
