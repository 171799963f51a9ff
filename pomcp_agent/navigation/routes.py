"""The cost of driving from anywhere to each of a few destinations."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.errors import ModelError
from pomcp_agent.native.jit import shared
from pomcp_agent.native.struct import Floats, Plain, Singles, Words
from pomcp_agent.navigation.floor import Floor, blend, clearance_at, to_cells, to_metres, wrapped
from pomcp_agent.navigation.marching import FAR, march

GOALS, _DESTINATIONS = 24, 36
_SPACING, _MAX_CELLS = 0.1, 1_000_000
_ELBOW_ROOM = 0.5  # metres beyond the radius, within which driving is dearer
NEAR_ENOUGH, _FRINGE_PRICE = 0.2, 12.0
_ARRIVING = 0.35
_STEPS_PER_METRE, _STEPS_PER_RADIAN = 1.5, 1.3


class Routes(Plain):
    """On a grid of its own. The first destinations are the goals: the given one, or drawn ones."""

    spacing: float
    width: int
    height: int
    goals: int
    goal_heading: float  # NaN if any will do
    prices: Singles  # (height * width): of crossing a cell; FAR where the robot cannot be
    costs: Singles  # (destinations * height * width): metres, counted dearer near walls
    lengths: Singles  # (goals * height * width): metres by the shortest path
    xs: Floats  # (destinations)
    ys: Floats
    starts: Words  # the cells from which the destinations can be reached


@shared
def crowded_price(crowding: Any) -> Any:
    """Of a metre, from a crowding of 0 in the open to 1 where the robot just fits."""
    return 1 + 2 * crowding**2 + 6 * crowding**8


def _field(prices: Any, reachable: NDArray[np.bool_], source: int, fringe: Any = None) -> Singles:
    """`fringe` lists cells too near a wall, the reachable cell beside each, and what it adds."""
    field, heap = np.full(prices.size, FAR, np.float32), np.empty(4 * prices.size + 2, np.int64)
    settled = (~reachable).ravel().view(np.uint8)
    march(prices.astype(np.float32).ravel(), prices.shape[1], source, 0.0, field, settled, heap)
    if fringe:
        field[fringe[0]] = field[fringe[1]] + fringe[2]
    return field


def _goal_cell(floor: Floor, radius: float, goal: Floats, spacing: float, regions: Words) -> int:
    u, v = to_cells(floor, *goal[:2])
    named = f"the goal ({goal[0]:g}, {goal[1]:g})"
    if (room := clearance_at(floor, u, v)) <= 0:
        raise ModelError(f"{named} lies in a wall, in unknown space or off the map")
    rows, columns = regions.nonzero()
    gaps = np.hypot(
        *(
            np.array([columns, rows]).T * spacing
            + spacing / 2
            - np.array([u, v]) * floor.resolution
        ).T
    )
    if room < radius or gaps.min() > spacing:
        raise ModelError(
            f"{named} is out of reach: it is {room:.2f} m from a wall, "
            f"and the robot's radius is {radius:g} m"
        )
    return int(rows[gaps.argmin()] * regions.shape[1] + columns[gaps.argmin()])


def plan_routes(floor: Floor, radius: float, goal: Floats | None, start: Floats | None) -> Routes:
    from scipy import ndimage  # slow to import

    area = floor.width * floor.height * floor.resolution**2
    spacing = max(min(_SPACING, max(radius / 2, floor.resolution)), math.sqrt(area / _MAX_CELLS))
    room = floor.sampled(spacing)
    inner = np.pad(np.ones(np.subtract(room.shape, 2), bool), 1)
    regions, count = ndimage.label((room >= radius) & inner)
    if not count:
        raise ModelError(f"a robot of radius {radius:g} m fits nowhere on the map")
    given = [] if goal is None else [_goal_cell(floor, radius, goal, spacing, regions)]
    region = regions.flat[given[0]] if given else 1 + np.bincount(regions.ravel())[1:].argmax()
    if start is not None:
        column, row = (
            int(part * floor.resolution / spacing) for part in to_cells(floor, *start[:2])
        )
        near = regions[max(row - 1, 0) : max(row + 2, 0), max(column - 1, 0) : max(column + 2, 0)]
        named = f"the start ({start[0]:g}, {start[1]:g})"
        if clearance_at(floor, *to_cells(floor, *start[:2])) < radius or not near.any():
            raise ModelError(f"{named} is in a wall, too near one, or off the map")
        if given and region not in near:
            raise ModelError(f"the goal is out of reach from {named}")
        region = region if given else near.max()
    reachable = regions == region
    starts = np.flatnonzero(reachable)
    goals = given or np.random.default_rng(0).choice(starts, GOALS).tolist()
    # A fringe of cells too near the walls gets costs too, which push a robot back out.
    apart, beside = ndimage.distance_transform_edt(~reachable, return_indices=True)
    edge = np.flatnonzero((apart > 0) & (apart < 3))
    beside = np.ravel_multi_index(tuple(beside.reshape(2, -1)[:, edge]), room.shape)
    fringe = edge, beside, _FRINGE_PRICE * spacing * apart.flat[edge]
    crowding = np.clip(1 - (room - radius) / _ELBOW_ROOM, 0, 1)
    prices = crowded_price(crowding) * spacing
    sources, costs = list(goals), []
    for cell in goals:  # getting near is enough, so a goal by a wall must not seem dear
        row, column = divmod(cell, room.shape[1])
        reach, eased = math.ceil(NEAR_ENOUGH / spacing), np.array(prices)
        square = np.s_[
            max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1
        ]
        eased[square] = spacing
        costs.append(_field(eased, reachable, cell, fringe))
    roomy = starts[crowding.flat[starts] <= max(0.2, crowding.flat[starts].min())]
    nearest = np.min([field[roomy] for field in costs], axis=0)
    while len(sources) < _DESTINATIONS:  # the far corners, from which new things can be seen
        sources.append(int(roomy[nearest.argmax()]))
        costs.append(_field(prices, reachable, sources[-1], fringe))
        nearest = np.minimum(nearest, costs[-1][roomy])
    rows, columns = np.divmod(sources, room.shape[1])
    centres = (np.array([columns, rows]) + 0.5) * spacing * floor.per_metre
    xs, ys = np.array(to_metres(floor, *centres))
    if goal is not None:
        xs[0], ys[0] = goal[:2]
    even = np.full_like(room, spacing)
    return Routes(
        spacing=spacing,
        width=room.shape[1],
        height=room.shape[0],
        goals=len(goals),
        goal_heading=goal[2] if goal is not None and len(goal) == 3 else math.nan,
        prices=np.where(reachable, prices, FAR).astype(np.float32).ravel(),
        costs=np.concatenate(costs),
        lengths=np.concatenate([_field(even, reachable, goal) for goal in goals]),
        xs=xs,
        ys=ys,
        starts=starts,
    )


@shared
def cost_and_way(
    floor: Floor, routes: Routes, destination: int, x: float, y: float
) -> tuple[float, float]:
    """The cost from a place, and the heading in which it falls fastest."""
    (u, v), scale = to_cells(floor, x, y), floor.resolution / routes.spacing
    first = destination * routes.width * routes.height
    cost, across, up = blend(routes.costs, first, routes.width, routes.height, u * scale, v * scale)
    return cost, math.atan2(-up, -across) + floor.yaw


@shared
def steps_for(routes: Routes, destination: int, cost: float, way: float, heading: float) -> float:
    """Roughly how many actions it takes to get there."""
    turning = abs(wrapped(way - heading)) * min(cost, 1.0)
    if destination == 0 and not math.isnan(routes.goal_heading):
        # Far off, the last turn counts as the largest, so that coming near never seems a loss.
        arrived = min(max((_ARRIVING - cost) / (_ARRIVING - NEAR_ENOUGH), 0.0), 1.0)
        last = abs(wrapped(routes.goal_heading - heading))
        turning += arrived * (last - turning) + (1 - arrived) * math.pi
    return _STEPS_PER_METRE * cost + _STEPS_PER_RADIAN * turning


@shared
def steps_to(
    floor: Floor, routes: Routes, destination: int, x: float, y: float, heading: float
) -> float:
    cost, way = cost_and_way(floor, routes, destination, x, y)
    return steps_for(routes, destination, cost, way, heading)
