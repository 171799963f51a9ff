"""Routes round unmapped obstacles.

A* runs from the robot, with the map's own costs to go as its heuristic, so it looks at few cells
unless the way is shut. It can be spread over ticks. The search needs a value for every pose near
the robot, so fast marching then fills a window from the point at which the newest path leaves it.
"""

import math

import numpy as np

from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.struct import Flags, Indices, Singles, Struct, Words, allocate
from pomcp_agent.navigation.floor import Floor, blend, cell_at, cell_clearance, clamped, to_cells
from pomcp_agent.navigation.marching import CELL_MASK, FAR, heap_entry, march, pop, push
from pomcp_agent.navigation.obstacles import FIRM, INFLUENCE, MARGIN, WALL_MARGIN, Obstacles
from pomcp_agent.navigation.routes import NEAR_ENOUGH, Routes, cost_and_way, crowded_price

_WINDOW = 72  # cells
_GREED = 1.1  # the heuristic's weight, which makes up for the detours of a grid
_TOLL = 0.5  # metres, for entering an obstacle; it doubles with each sighting
_SHUT_PRICE = 30.0  # for each metre in the window that the robot does not fit
_WALL_FACTOR = 30.0  # so that a shut door is always cheaper than the wall beside it
_CELL_NS, _WINDOW_NS, _SHARE = 100, 300_000, 0.3


class Router(Struct):
    floor: Floor
    routes: Routes
    obstacles: Obstacles
    radius: float
    allowance: int  # cells that A* may settle in a tick
    # The search under way.
    heap: Words
    queued: int
    spent: Singles  # (cells)
    parents: Indices
    marks: Indices  # the serial of the search that reached a cell, negated once it is settled
    serial: int
    sought: int
    # The newest path, from its destination back.
    path: Indices
    length: int
    destination: int
    to_blockage: float  # metres to the first firm obstacle on it, if any
    # The window. Its rim is never crossed.
    in_use: bool
    left: int
    bottom: int
    prices: Singles  # (_WINDOW ** 2)
    costs: Singles
    settled: Flags
    window_heap: Words

    def __init__(
        self,
        floor: Floor,
        routes: Routes,
        obstacles: Obstacles,
        radius: float,
        budget: float | None,
    ) -> None:
        cells, square = routes.width * routes.height, _WINDOW**2
        spare = 1e12 if budget is None else max(_SHARE * budget * 1e9 - _WINDOW_NS, 100_000)
        super().__init__(
            floor=floor,
            routes=routes,
            obstacles=obstacles,
            radius=float(radius),
            allowance=int(spare / _CELL_NS),
            heap=allocate(2 * cells + 16, np.int64),
            spent=allocate(cells, np.float32),
            **{name: allocate(cells, np.int32) for name in ("parents", "marks", "path")},
            **{name: allocate(square, np.float32) for name in ("prices", "costs")},
            settled=allocate(square, np.uint8),
            window_heap=allocate(4 * square + 2, np.int64),
            to_blockage=math.inf,
        )


@inline
def _from_wall(router: Router, cell: int) -> float:
    grid, floor = router.obstacles.grid, router.floor
    (row, column), scale = divmod(cell, grid.width), grid.resolution * floor.per_metre
    return cell_clearance(floor, (column + 0.5) * scale, (row + 0.5) * scale)


@inline
def _sightings(router: Router, cell: int) -> int:
    """Of the obstacle that shuts a cell, alone or with a wall; 0 if it is open."""
    grid = router.obstacles.grid
    if not grid.solid[cell]:
        return 0
    wall = _from_wall(router, cell) - router.radius
    room = grid.clearance[cell] - router.radius - MARGIN + min(wall - WALL_MARGIN, 0.0)
    return int(grid.solid[cell]) if room < 0 else 0


@inline
def _price(router: Router, cell: int) -> float:
    """Of an open cell."""
    room = router.obstacles.grid.clearance[cell] - router.radius - 0.05
    near = router.routes.spacing * crowded_price(max(1 - room / (INFLUENCE - 0.05), 0.0))
    return max(float(router.routes.prices[cell]), near)


@inline
def _to_go(router: Router, destination: int, cell: int) -> float:
    return float(router.routes.costs[destination * len(router.spent) + cell])


@inline
def _begin(router: Router, destination: int, x: float, y: float) -> None:
    """From the nearest cell in which the robot fits."""
    grid = router.obstacles.grid
    (u, v), nearest, start = to_cells(grid, x, y), 99, -1
    for up in range(-3, 4):
        for right in range(-3, 4):
            cell = cell_at(grid, u + right, v + up)
            if up * up + right * right < nearest and router.routes.prices[cell] < FAR:
                nearest, start = up * up + right * right, cell
    router.serial, router.sought, router.queued = router.serial % 2**30 + 1, destination, 0
    if start < 0:
        router.length = 0
        return
    router.spent[start], router.parents[start], router.marks[start] = 0.0, -1, router.serial
    router.heap[0], router.queued = start, 1


@inline
def _keep_path(router: Router, cell: int) -> None:
    router.length, router.destination, router.queued, shut = 0, router.sought, 0, -1
    while cell >= 0:
        router.path[router.length], router.length = cell, router.length + 1
        cell = router.parents[cell]
    # The robot may stand too near an obstacle, and need not reach the very middle of its goal.
    ends = int((MARGIN + NEAR_ENOUGH) / router.routes.spacing)
    for index in range(ends, router.length - ends):
        shut = index if _sightings(router, router.path[index]) >= FIRM else shut
    router.to_blockage = (router.length - shut) * router.routes.spacing if shut >= 0 else math.inf


@kernel
def _search(router: Router, allowance: int) -> None:
    routes, heap, marks, spent, serial = (
        router.routes,
        router.heap,
        router.marks,
        router.spent,
        router.serial,
    )
    for _ in range(allowance):
        if router.queued <= 0:
            return
        cell, router.queued = pop(heap, router.queued) & CELL_MASK, router.queued - 1
        if marks[cell] == -serial:
            continue
        marks[cell] = -serial
        if _to_go(router, router.sought, cell) == 0:
            _keep_path(router, cell)
            return
        paid = 1 << _sightings(router, cell)
        for up in range(-1, 2):
            for right in range(-1, 2):
                near = cell + up * routes.width + right
                if marks[near] == -serial or routes.prices[near] >= FAR:
                    continue
                cost = spent[cell] + _price(router, near) * (math.sqrt(2) if up and right else 1.0)
                cost += _TOLL * max((1 << _sightings(router, near)) - paid, 0)
                if (marks[near] != serial or cost < spent[near]) and router.queued < len(heap):
                    spent[near], router.parents[near], marks[near] = cost, cell, serial
                    estimate = cost + _GREED * _to_go(router, router.sought, near)
                    push(heap, router.queued, heap_entry(estimate, near))
                    router.queued += 1


@inline
def _in_window(router: Router, cell: int, rim: int) -> int:
    row, column = divmod(cell, router.routes.width)
    row, column = row - router.bottom, column - router.left
    inside = rim <= min(row, column) and max(row, column) < _WINDOW - rim
    return row * _WINDOW + column if inside else -1


@kernel
def _fill_window(router: Router, x: float, y: float) -> None:
    routes, (u, v) = router.routes, to_cells(router.obstacles.grid, x, y)
    router.left = int(clamped(u, routes.width)) - _WINDOW // 2
    router.bottom = int(clamped(v, routes.height)) - _WINDOW // 2
    index = router.length - 1
    while index >= 0 and _in_window(router, router.path[index], 2) < 0:
        index -= 1
    router.in_use = index >= 0
    if index < 0:
        return
    while index and _in_window(router, router.path[index - 1], 2) >= 0:
        index -= 1
    onward = 0.0
    for step in range(index):
        straight = abs(router.path[step] - router.path[step + 1]) in (1, routes.width)
        onward += _price(router, router.path[step]) * (1.0 if straight else math.sqrt(2))
    router.costs.fill(FAR)
    router.settled.fill(1)
    for row in range(max(router.bottom + 1, 0), min(router.bottom + _WINDOW - 1, routes.height)):
        for column in range(max(router.left + 1, 0), min(router.left + _WINDOW - 1, routes.width)):
            cell = row * routes.width + column
            own = (row - router.bottom) * _WINDOW + column - router.left
            price = _price(router, cell)
            if _to_go(router, router.destination, cell) < NEAR_ENOUGH:
                price = routes.spacing
            if routes.prices[cell] >= FAR or _sightings(router, cell):
                price = _SHUT_PRICE * routes.spacing
                price *= _WALL_FACTOR if _from_wall(router, cell) < router.radius / 2 else 1.0
            router.prices[own], router.settled[own] = price, 0
    source = _in_window(router, router.path[index], 2)
    march(router.prices, _WINDOW, source, onward, router.costs, router.settled, router.window_heap)


@kernel
def find_path(router: Router, destination: int, x: float, y: float, allowance: int) -> None:
    if router.queued <= 0 or router.sought != destination:
        _begin(router, destination, x, y)
    _search(router, allowance)


@inline
def reroute(router: Router, destination: int, x: float, y: float, anchored: bool) -> None:
    """Unless the pose is the anchor's, the obstacles must wait for the next tick."""
    in_view = anchored and router.obstacles.stamped > 0
    if destination != router.destination or not in_view:
        router.length, router.destination, router.to_blockage = 0, destination, math.inf
    router.in_use = False
    if in_view:
        find_path(router, destination, x, y, router.allowance)
        _fill_window(router, x, y)
    else:
        router.queued = 0
    router.obstacles.blocked = router.to_blockage < math.inf


@inline
def rerouted_cost_and_way(router: Router, x: float, y: float) -> tuple[float, float]:
    """Beyond the window, the cost changes as the map's own does."""
    floor, routes, grid = router.floor, router.routes, router.obstacles.grid
    if not router.in_use:
        return cost_and_way(floor, routes, router.destination, x, y)
    u, v = to_cells(grid, x, y)
    inner_u = 1.5 + clamped(u - router.left - 1.5, _WINDOW - 3.001)
    inner_v = 1.5 + clamped(v - router.bottom - 1.5, _WINDOW - 3.001)
    cost, across, up = blend(router.costs, 0, _WINDOW, _WINDOW, inner_u, inner_v)
    inner_u, inner_v = inner_u + router.left, inner_v + router.bottom
    if abs(inner_u - u) + abs(inner_v - v) < 1e-6:
        return cost, math.atan2(-up, -across) + floor.yaw
    first = router.destination * len(router.spent)
    at_rim = blend(routes.costs, first, routes.width, routes.height, inner_u, inner_v)[0]
    beyond, way = cost_and_way(floor, routes, router.destination, x, y)
    return max(cost + beyond - at_rim, beyond) if at_rim < FAR / 10 else cost, way
