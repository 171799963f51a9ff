"""Things that scans show and the map does not, as points that last until they are seen to be gone.

The points lie in the map as it would be if the robot were at one of its places, the anchor.
"""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.native.jit import inline, kernel, vectorised
from pomcp_agent.native.struct import Flags, Floats, Struct, Words, allocate
from pomcp_agent.navigation.body import Pose, carried
from pomcp_agent.navigation.floor import Floor, cell_at, to_cells, wrapped
from pomcp_agent.navigation.scan import SHORT, Scan

MAX_POINTS = 2048
CONFIRMED, FIRM, _MOST = 2.0, 9.0, 14.0  # sightings
MARGIN = 0.11  # metres that a route keeps from a point, beyond the robot's radius
WALL_MARGIN, INFLUENCE = 0.1, 0.55
ANCHOR_SHARE = 0.15  # of the heaviest place's weight, below which the anchor moves there
_SECTORS, _WIDEST_GAP, _AVERAGING = 512, 0.45, 0.3
_SIGHT, _NEAR, _APART, _SAME_THING = 6.0, 2.0, 0.09, 0.17  # metres
_TENTATIVE_SCANS, _WEAK, _WEAK_METRES, _SCANS_PER_DOUBT = 3, 5.0, 8.0, 60
POINT = np.dtype(
    [("x", "f8"), ("y", "f8"), ("sightings", "f8"), ("seen_at", "f8"), ("unseen_scans", "f8")]
)


class Obstacles(Struct):
    count: int
    points: Annotated[NDArray[Any], POINT]  # (MAX_POINTS)
    odometer: float
    blocked: bool  # no route avoids them, so old ones are worth another look
    x: float  # the anchor's pose
    y: float
    heading: float
    anchor: int  # and its number among the places
    wanted_anchor: int  # the place whose route the robot follows
    episode: int
    # For planning: the distance to confirmed points, and in `solid` the sightings of those near.
    grid: Floor
    stamped: int
    stamps: Words  # (MAX_POINTS): the cells round which the grid is not blank
    frames: Floats  # (places * 4): x, y, cosine and sine, which carry a place onto the anchor
    before: Words  # (_SECTORS): the nearest usable beam on each side of a bearing
    after: Words
    claimed: Flags  # (beams): it ends at a known point

    def __init__(self, grid: Floor, frames: Floats, beams: int) -> None:
        super().__init__(
            points=allocate(MAX_POINTS, POINT),
            grid=grid,
            stamps=allocate(MAX_POINTS, np.int64),
            frames=frames,
            before=allocate(_SECTORS, np.int64),
            after=allocate(_SECTORS, np.int64),
            claimed=allocate(beams, np.uint8),
        )
        self.budget: float | None = None  # of the agent
        self.routers: list[Any] = []  # one for each of its threads


@inline
def carry(obstacles: Obstacles, source: Pose, target: Pose) -> None:
    for point in obstacles.points[: obstacles.count]:
        point.x, point.y, _ = carried((point.x, point.y, 0.0), source, target)


@inline
def _sector(bearing: float) -> int:
    return int(bearing * (_SECTORS / math.tau) + 64 * _SECTORS) % _SECTORS


@inline
def _index_beams(obstacles: Obstacles, scan: Scan) -> None:
    before, after, last = obstacles.before, obstacles.after, 0
    after.fill(-1)
    for beam, distance in enumerate(scan.ranges):
        if distance > 0:
            after[_sector(scan.angles[beam])] = beam
    for sector in range(_SECTORS):
        last = after[sector] if after[sector] >= 0 else last
    for sector in range(_SECTORS):
        before[sector] = last
        last = after[sector] if after[sector] >= 0 else last
    for sector in range(_SECTORS - 1, -1, -1):
        last = after[sector] if after[sector] >= 0 else last
    for sector in range(_SECTORS - 1, -1, -1):
        last = after[sector] = after[sector] if after[sector] >= 0 else last


@inline
def _from_end(scan: Scan, beam: int, ahead: float, left: float) -> float:
    distance = scan.ranges[beam]
    gap = math.hypot(distance * scan.cosines[beam] - ahead, distance * scan.sines[beam] - left)
    return gap if distance < scan.body.max_range else math.inf


@inline
def _revisit(obstacles: Obstacles, scan: Scan, point: Any, ahead: float, left: float) -> None:
    """Judge a point by the beams on either side of it."""
    distance, sector = math.hypot(ahead, left) + 1e-9, _sector(math.atan2(left, ahead))
    first, second = obstacles.before[sector], obstacles.after[sector]
    gap = abs(wrapped(scan.angles[second] - scan.angles[first]))
    ends = _from_end(scan, first, ahead, left), _from_end(scan, second, ahead, left)
    obstacles.claimed[first] |= ends[0] < _APART
    obstacles.claimed[second] |= ends[1] < _APART
    nearer, farther = (
        min(scan.ranges[first], scan.ranges[second]),
        max(scan.ranges[first], scan.ranges[second]),
    )
    between = gap < _WIDEST_GAP and max(distance - nearer, farther - distance) < _SAME_THING
    if min(ends) < _SAME_THING or between:
        point.sightings, point.unseen_scans = min(point.sightings + 1, _MOST), 0
        point.seen_at = obstacles.odometer
        # Without this, the noisiest returns would thicken every obstacle.
        measured = (
            (nearer + farther) / 2
            if between
            else scan.ranges[first if ends[0] < ends[1] else second]
        )
        share = _AVERAGING * (measured / distance - 1)
        cos, sin = math.cos(obstacles.heading), math.sin(obstacles.heading)
        point.x += share * (cos * ahead - sin * left)
        point.y += share * (sin * ahead + cos * left)
    elif gap < _WIDEST_GAP and nearer > distance + _SAME_THING and gap * distance < 0.7:
        # Missing returns are weak evidence, and one outlier must not wipe out a firm point.
        weight = 1.0 if nearer < scan.body.max_range else (scan.silence_weight / 0.6) ** 2
        point.sightings -= weight * (point.sightings / 2 + 1)


@inline
def _is_forgotten(obstacles: Obstacles, point: Any) -> bool:
    """A thing that was only glimpsed, such as a passer-by, is not kept for long."""
    if point.sightings < CONFIRMED:
        return bool(point.sightings <= 0 or point.unseen_scans > _TENTATIVE_SCANS)
    return bool(point.sightings < _WEAK and obstacles.odometer - point.seen_at > _WEAK_METRES)


@inline
def _has_neighbour(obstacles: Obstacles, scan: Scan, beam: int) -> bool:
    """An outlier stands alone."""
    distance, sector, found = scan.ranges[beam], _sector(scan.angles[beam]), False
    for other in (obstacles.before[sector], obstacles.after[(sector + 1) % _SECTORS]):
        gap = _from_end(scan, other, distance * scan.cosines[beam], distance * scan.sines[beam])
        found |= other != beam and scan.kinds[other] == SHORT and gap < 0.2 + 0.1 * distance
    return found


@inline
def _vacancy(obstacles: Obstacles) -> int:
    if obstacles.count < MAX_POINTS:
        obstacles.count += 1
        return obstacles.count - 1
    oldest, points = 0, obstacles.points
    for index in range(MAX_POINTS):
        oldest = index if points[index].unseen_scans > points[oldest].unseen_scans else oldest
    return oldest


@kernel
def take_scan(obstacles: Obstacles, scan: Scan) -> None:
    """The scan must be classified at the anchor."""
    body, cos, sin, kept = scan.body, math.cos(obstacles.heading), math.sin(obstacles.heading), 0
    _index_beams(obstacles, scan)
    obstacles.claimed.fill(0)
    for point in obstacles.points[: obstacles.count]:
        east, north = point.x - obstacles.x, point.y - obstacles.y
        point.unseen_scans += 1
        if east * east + north * north < body.max_range**2:
            ahead, left = cos * east + sin * north, cos * north - sin * east
            _revisit(obstacles, scan, point, ahead - body.mount_x, left - body.mount_y)
        if obstacles.blocked and point.unseen_scans % _SCANS_PER_DOUBT == _SCANS_PER_DOUBT - 1:
            point.sightings -= point.sightings >= FIRM
        underfoot = east * east + north * north < (0.7 * body.radius) ** 2
        if not (underfoot or _is_forgotten(obstacles, point)):
            obstacles.points[kept] = point
            kept += 1
    obstacles.count, last_ahead, last_left = kept, math.inf, 0.0
    for beam, distance in enumerate(scan.ranges):
        if scan.kinds[beam] != SHORT or distance > _SIGHT or obstacles.claimed[beam]:
            continue
        ahead = body.mount_x + distance * scan.cosines[beam]
        left = body.mount_y + distance * scan.sines[beam]
        own_body = math.hypot(ahead, left) < 0.8 * body.radius
        if not own_body and math.hypot(ahead - last_ahead, left - last_left) > _APART:
            point, last_ahead, last_left = obstacles.points[_vacancy(obstacles)], ahead, left
            point.x = obstacles.x + cos * ahead - sin * left
            point.y = obstacles.y + sin * ahead + cos * left
            point.sightings = CONFIRMED if _has_neighbour(obstacles, scan, beam) else 1.0
            point.seen_at, point.unseen_scans = obstacles.odometer, 0


@inline
def _square(grid: Floor, cell: int, reach: int) -> tuple[int, int, int, int]:
    row, column = divmod(cell, grid.width)
    top, right = min(row + reach + 1, grid.height), min(column + reach + 1, grid.width)
    return max(row - reach, 0), top, max(column - reach, 0), right


@vectorised
def _stamp_row(
    grid: Floor, cells: tuple[int, int], u: float, dv: float, near: float, level: int
) -> None:
    single, clearance, solid = np.float32, grid.clearance, grid.solid
    for offset in range(np.uint64(cells[1] - cells[0])):
        cell, du = np.uint64(cells[0]) + offset, single(np.int32(offset)) - single(u)
        gap = np.sqrt(du * du + single(dv * dv)) * single(grid.resolution)
        clearance[cell] = min(clearance[cell], gap)
        solid[cell] = max(solid[cell], np.uint8(level if gap < single(near) else 0))


@kernel
def stamp(obstacles: Obstacles, radius: float) -> None:
    grid, blank = obstacles.grid, radius + INFLUENCE
    reach = math.ceil(blank * grid.per_metre)
    for cell in obstacles.stamps[: obstacles.stamped]:
        bottom, top, left, right = _square(grid, cell, reach)
        for first in range(bottom * grid.width, top * grid.width, grid.width):
            grid.clearance[first + left : first + right].fill(blank)
            grid.solid[first + left : first + right].fill(0)
    obstacles.stamped = 0
    for point in obstacles.points[: obstacles.count]:
        # What is new and far off has likely moved on before the robot gets there.
        near = math.hypot(point.x - obstacles.x, point.y - obstacles.y) < _NEAR
        if point.sightings >= (CONFIRMED if near else _WEAK):
            u, v = to_cells(grid, point.x, point.y)
            cell = obstacles.stamps[obstacles.stamped] = cell_at(grid, u, v)
            obstacles.stamped += 1
            bottom, top, left, right = _square(grid, cell, reach)
            shut, level = radius + MARGIN + WALL_MARGIN, int(min(point.sightings, FIRM))
            for row in range(bottom, top):
                cells = (row * grid.width + left, row * grid.width + right)
                _stamp_row(grid, cells, u - left - 0.5, row + 0.5 - v, shut, level)


@inline
def _is_close(radius: float, metres: float, ahead: float, left: float) -> bool:
    """The margin grows with the distance, as do the robot's swerve and the gap between beams."""
    near = radius + 0.06 + 0.1 * min(ahead, metres)
    return ahead > 0 and max(ahead - metres, 0.0) ** 2 + left * left < near * near


@inline
def is_in_the_way(obstacles: Obstacles, scan: Scan, metres: float) -> bool:
    """Whether driving so far ahead would pass near a confirmed point, or a short beam's end."""
    body, cos, sin = scan.body, math.cos(obstacles.heading), math.sin(obstacles.heading)
    found = False
    for point in obstacles.points[: obstacles.count]:
        east, north = point.x - obstacles.x, point.y - obstacles.y
        close = _is_close(body.radius, metres, cos * east + sin * north, cos * north - sin * east)
        found |= close and point.sightings >= CONFIRMED
    for beam, distance in enumerate(scan.ranges):
        ahead = body.mount_x + distance * scan.cosines[beam]
        left = body.mount_y + distance * scan.sines[beam]
        foreign = scan.kinds[beam] == SHORT and math.hypot(ahead, left) > 0.8 * body.radius
        found |= scan.hits > 0 and foreign and _is_close(body.radius, metres, ahead, left)
    return found
