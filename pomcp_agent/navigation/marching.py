"""Fast marching on a grid, and its heap of cells."""

import math

from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.struct import Flags, Singles, Words

FAR = 10_000.0
CELL_MASK = 0xFFFFFF


@inline
def heap_entry(cost: float, cell: int) -> int:
    return int(cost * 1e4) << 24 | cell


@inline
def pop(heap: Words, count: int) -> int:
    least, count, hole = heap[0], count - 1, 0
    entry = heap[count]
    while 2 * hole + 1 < count:
        child = 2 * hole + 1
        child += heap[child + 1] < heap[child]
        if heap[child] >= entry:
            break
        heap[hole], hole = heap[child], child
    heap[hole] = entry
    return int(least)


@inline
def push(heap: Words, hole: int, entry: int) -> None:
    while hole and heap[(hole - 1) >> 1] > entry:
        heap[hole], hole = heap[(hole - 1) >> 1], (hole - 1) >> 1
    heap[hole] = entry


@kernel
def march(
    prices: Singles,
    width: int,
    source: int,
    first: float,
    costs: Singles,
    settled: Flags,
    heap: Words,
) -> None:
    """Sethian's fast marching. `settled` enters set for the cells that cannot be crossed."""
    costs[source], heap[0], count = first, source, 1
    while count:
        cell, count = pop(heap, count) & CELL_MASK, count - 1
        if settled[cell]:
            continue
        settled[cell] = 1
        for near in (cell - 1, cell + 1, cell - width, cell + width):
            if settled[near]:
                continue
            across = min(costs[near - 1], costs[near + 1])
            along, price = min(costs[near - width], costs[near + width]), prices[near]
            gap, cost = abs(across - along), min(across, along) + price
            if gap < price:
                cost = 0.5 * (across + along + math.sqrt(2 * price * price - gap * gap))
            if cost < costs[near] - 1e-4:
                costs[near] = cost
                push(heap, count, heap_entry(cost, near))
                count += 1
