"""A robot that knows neither its cell nor its heading, in a building whose doors move."""

import textwrap
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import pomcp_agent as pa

SYMBOLS = "#.DGS"
WALL, FLOOR, DOOR, GOAL, STAIRWELL = range(5)
FORWARD, LEFT, RIGHT, WAIT = range(4)
LOOKS = ("floor", "wall", "open", "closed")
SEES_FLOOR, SEES_WALL, SEES_OPEN, SEES_CLOSED = range(4)
SIDE_TURNS = (0, 3, 1, 2)  # quarter turns clockwise to the front, left, right and back
MAX_CELLS, MAX_DOORS = 250_000, 10_000
MAX_SKETCH_POSES = 4000
SHADES = np.array([(70, 76, 86), (250, 250, 250), (150, 105, 60), (0, 158, 115), (213, 60, 40)])
OPEN_SHADE = (240, 226, 205)


class State(NamedTuple):
    cell: int  # row * width + column, in the plan with a wall added all round
    heading: int  # 0 to 3: up, right, down, left
    open: NDArray[np.bool_]  # for each door, in reading order


def read_plan(plan: Any) -> NDArray[np.int8]:
    """The grid of a plan, with a wall added all round."""
    if not isinstance(plan, str) or not plan.strip():
        raise pa.ModelError(
            "plan must be a block of text; in YAML, write `plan: |` and indent the rows"
        )
    rows = [
        row.rstrip() for row in textwrap.dedent(plan.replace("\r", "")).strip("\n").splitlines()
    ]
    width = max(map(len, rows))
    if len(rows) * width > MAX_CELLS:
        raise pa.ModelError(f"the plan has {len(rows) * width:,} cells; the limit is {MAX_CELLS:,}")
    grid = np.full((len(rows) + 2, width + 2), WALL, np.int8)
    for number, row in enumerate(rows, 1):
        for column, symbol in enumerate(row, 1):
            if symbol not in SYMBOLS:
                hint = "; in YAML, write `plan: |` to keep the rows apart" if len(rows) == 1 else ""
                raise pa.ModelError(
                    f"plan row {number}, column {column}: {symbol!r} is none of "
                    f"# wall, . floor, D door, G goal, S stairwell{hint}"
                )
            grid[number, column] = SYMBOLS.index(symbol)
        if len(row) != len(rows[0]):
            raise pa.ModelError(
                f"plan row {number} has {len(row)} cells, but row 1 has {len(rows[0])}"
            )
    for kind, name in ((GOAL, "goal (G)"), (FLOOR, "floor (.) to start on")):
        if kind not in grid:
            raise pa.ModelError(f"the plan has no {name}")
    if (doors := np.count_nonzero(grid == DOOR)) > MAX_DOORS:
        raise pa.ModelError(f"the plan has {doors:,} doors; the limit is {MAX_DOORS:,}")
    return grid


@dataclass(frozen=True)
class Doors(pa.Model):
    plan: str
    move_failure: float = 0.1
    turn_failure: float = 0.05
    door_open: float = 0.5
    door_change: float = 0.1
    sensor_error: float = 0.1
    step_cost: float = 1.0
    goal_reward: float = 100.0
    stairwell_cost: float = 500.0
    discount: float = 0.98
    max_steps: int = 300

    prior = Path(__file__).with_suffix(".safetensors")  # for the default plan
    actions = ("forward", "left", "right", "wait")
    # Front, left, right and behind: the digits of the index in base 4, front first.
    observations = tuple(
        "-".join(LOOKS[index >> shift & 3] for shift in (6, 4, 2, 0)) for index in range(256)
    )

    def __post_init__(self) -> None:
        for name in ("move_failure", "turn_failure", "door_open", "door_change", "sensor_error"):
            chance = getattr(self, name)
            if not isinstance(chance, int | float) or not 0 <= chance <= 1:
                raise pa.ModelError(f"{name} must be a probability from 0 to 1, not {chance!r}")
        if not np.isfinite(self._steps_to_goal[self.floor_cells]).any():
            raise pa.ModelError("the goal cannot be reached from any floor cell of the plan")

    @cached_property
    def grid(self) -> NDArray[np.int8]:
        return read_plan(self.plan)

    @cached_property
    def kinds(self) -> NDArray[np.int8]:
        return self.grid.ravel()

    @cached_property
    def ahead(self) -> NDArray[np.int64]:
        """What each heading adds to a cell's number."""
        width = self.grid.shape[1]
        return np.array([-width, 1, width, -1])

    @cached_property
    def floor_cells(self) -> NDArray[np.int64]:
        return np.flatnonzero(self.kinds == FLOOR)

    @cached_property
    def door_at(self) -> NDArray[np.int64]:
        """Each cell's door number, or -1."""
        return np.where(self.kinds == DOOR, np.cumsum(self.kinds == DOOR) - 1, -1)

    @cached_property
    def place_of(self) -> NDArray[np.int64]:
        """Each cell's number among those that are not walls."""
        return np.cumsum(self.kinds != WALL) - 1

    @cached_property
    def door_count(self) -> int:
        return int(np.count_nonzero(self.kinds == DOOR))

    @property
    def state_count(self) -> int:
        """Poses times door settings. The door that the robot stands in is open."""
        settings = 2**self.door_count
        return 4 * (
            int(np.count_nonzero(self.kinds != WALL)) * settings - self.door_count * settings // 2
        )

    @cached_property
    def log_likelihoods(self) -> NDArray[np.float64]:
        """By the number of sides that are misread."""
        wrong = np.arange(5)
        with np.errstate(divide="ignore"):
            return np.log((self.sensor_error / 3) ** wrong * (1 - self.sensor_error) ** (4 - wrong))

    @cached_property
    def _steps_to_goal(self) -> NDArray[np.float64]:
        steps, frontier = (
            np.where(self.kinds == GOAL, 0.0, np.inf),
            np.flatnonzero(self.kinds == GOAL),
        )
        while len(frontier):
            near = np.unique(frontier[:, None] + self.ahead)
            near = near[np.isin(self.kinds[near], (FLOOR, DOOR)) & np.isinf(steps[near])]
            steps[near], frontier = steps[frontier[0]] + 1, near
        return steps

    @cached_property
    def pose_values(self) -> NDArray[np.float64]:
        """(cells, headings, 2): the return from a known pose, with the way ahead closed or open.

        Any other door is taken to be open with an even chance when the robot comes to face it.
        """
        cells = np.flatnonzero(np.isin(self.kinds, (FLOOR, DOOR)))
        front = cells[:, None] + self.ahead
        is_door, is_wall = self.kinds[front] == DOOR, self.kinds[front] == WALL
        change, discount = self.door_change * is_door, self.discount
        ending = np.select(
            [self.kinds == GOAL, self.kinds == STAIRWELL],
            [self.goal_reward, -self.stairwell_cost],
            np.nan,
        )[front]
        values = np.zeros((len(self.kinds), 4, 2))
        values[cells] = -self.step_cost / max(1 - discount, 1 / self.max_steps)
        for _ in range(4 * self.max_steps):
            closed, opened = values[cells, :, 0], values[cells, :, 1]
            arrival = -self.step_cost + discount * values.mean(axis=2)
            entering = np.where(np.isnan(ending), arrival[front, np.arange(4)], ending)
            turning = np.maximum(
                np.roll(arrival[cells], 1, axis=1), np.roll(arrival[cells], -1, axis=1)
            )
            new = np.empty((len(cells), 4, 2))
            for is_open, now, other in ((0, closed, opened), (1, opened, closed)):
                staying = -self.step_cost + discount * (now + change * (other - now))
                blocked = is_wall | (is_door & (not is_open))
                moving = np.where(
                    blocked, staying, entering + self.move_failure * (staying - entering)
                )
                turned = turning + self.turn_failure * (staying - turning)
                new[:, :, is_open] = np.maximum(np.maximum(moving, turned), staying)
            settled = np.abs(new - values[cells]).max() < 1e-6 * abs(self.goal_reward)
            values[cells] = new
            if settled:
                break
        return values

    def look(self, state: State, cell: int) -> int:
        door = self.door_at[cell]
        if door >= 0:
            return SEES_OPEN if state.open[door] else SEES_CLOSED
        return SEES_WALL if self.kinds[cell] == WALL else SEES_FLOOR

    def clear_view(self, state: State) -> int:
        """The observation of a perfect sensor."""
        view = 0
        for turn in SIDE_TURNS:
            view = 4 * view + self.look(state, state.cell + self.ahead[(state.heading + turn) & 3])
        return view

    def initial(self, rng: pa.Rng) -> State:
        doors = np.empty(self.door_count, np.bool_)
        for door in range(len(doors)):
            doors[door] = rng.random() < self.door_open
        return State(rng.choice(self.floor_cells), rng.integers(4), doors)

    def initial_observation(self, state: State, rng: pa.Rng) -> int:
        reading = self.clear_view(state)
        for side in range(4):
            if rng.random() < self.sensor_error:
                reading ^= rng.integers(1, 4) << 2 * side
        return reading

    def step(self, state: State, action: int, rng: pa.Rng) -> tuple[State, int, float, bool]:
        cell, heading, doors = state
        if action == FORWARD:
            look = self.look(state, cell + self.ahead[heading])
            if look in (SEES_FLOOR, SEES_OPEN) and rng.random() >= self.move_failure:
                cell += self.ahead[heading]
        elif action != WAIT and rng.random() >= self.turn_failure:
            heading = (heading + (1 if action == RIGHT else 3)) & 3
        for door in range(len(doors)):
            doors[door] ^= rng.random() < self.door_change
        if self.door_at[cell] >= 0:
            doors[self.door_at[cell]] = True
        after, kind = State(cell, heading, doors), self.kinds[cell]
        reward = (
            self.goal_reward
            if kind == GOAL
            else -self.stairwell_cost
            if kind == STAIRWELL
            else -self.step_cost
        )
        return after, self.initial_observation(after, rng), reward, kind in (GOAL, STAIRWELL)

    def log_likelihood(self, action: int, next_state: State, observation: int) -> float:
        differing = self.clear_view(next_state) ^ observation
        wrong = 0
        for side in range(4):
            wrong += differing >> 2 * side & 3 != 0
        return self.log_likelihoods[wrong]

    def state_value(self, state: State) -> float:
        closed = self.look(state, state.cell + self.ahead[state.heading]) == SEES_CLOSED
        return self.pose_values[state.cell, state.heading, 0 if closed else 1]

    def perturb(self, state: State, rng: pa.Rng) -> State:
        """Any pose is near: the robot may have mistaken one corridor for another."""
        return State(rng.choice(self.floor_cells), rng.integers(4), state.open)

    def hypothesis(self, state: State) -> int:
        return 4 * self.place_of[state.cell] + state.heading

    def success(self, state: State) -> bool:
        return self.kinds[state.cell] == GOAL

    def sketch(self) -> pa.TableModel | None:
        """The same building with poses for states. A door is only slow to pass."""
        cell = np.repeat(np.flatnonzero(self.kinds != WALL), 4)
        if len(cell) > MAX_SKETCH_POSES:
            return None
        pose, kind = np.arange(len(cell)), self.kinds[cell]
        heading, moving, turning = pose % 4, 1 - self.move_failure, 1 - self.turn_failure
        front = cell + self.ahead[heading]
        passing = moving * self.door_change / (self.door_change + 0.5 * moving or 1.0)
        moves = [
            (
                4 * self.place_of[front].clip(0) + heading,
                np.choose(self.kinds[front], (0.0, moving, passing, moving, moving)),
            ),
            (pose - heading + (heading + 3) % 4, np.full(len(pose), turning)),
            (pose - heading + (heading + 1) % 4, np.full(len(pose), turning)),
            (pose, np.ones(len(pose))),
        ]
        looks = np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0.5, 0.5], *[[1, 0, 0, 0]] * 2])
        looks = looks * (1 - 4 * self.sensor_error / 3) + self.sensor_error / 3
        sides = [looks[self.kinds[cell + self.ahead[(heading + turn) % 4]]] for turn in SIDE_TURNS]
        sensor = np.einsum("pa,pb,pc,pd->pabcd", *sides).reshape(len(pose), -1)
        pay = np.choose(kind, (*[-self.step_cost] * 3, self.goal_reward, -self.stairwell_cost))
        return pa.TableModel(
            states=len(pose),
            actions=self.actions,
            observations=self.observations,
            start=(kind == FLOOR) / np.count_nonzero(kind == FLOOR),
            outcomes=[
                (state, action, after, pay[after], chance)
                for action, (reached, chances) in enumerate(moves)
                for state, (target, luck) in enumerate(zip(reached, chances, strict=True))
                for after, chance in ((target, luck), (state, 1 - luck))
            ],
            sensor=[sensor] * len(moves),
            first_sensor=sensor,
            terminal=np.flatnonzero(kind >= GOAL).tolist(),
            discount=self.discount,
        )

    def draw(self, ax: Any, trail: list[Any], belief: Any, weights: NDArray[np.float64]) -> None:
        """The plan, a blue wedge for each likely pose, and the true robot in orange."""
        width, picture = self.grid.shape[1], SHADES[self.grid]
        if trail:
            picture.reshape(-1, 3)[np.flatnonzero(self.kinds == DOOR)[trail[-1].open == 1]] = (
                OPEN_SHADE
            )
        ax.imshow(picture.astype(np.uint8))
        ax.set(xlim=(0.5, width - 1.5), ylim=(len(self.grid) - 1.5, 0.5))
        ax.set_axis_off()
        for cell in np.flatnonzero(self.kinds >= GOAL):
            style = {"ha": "center", "va": "center", "color": "white", "weight": "bold"}
            ax.text(cell % width, cell // width, SYMBOLS[self.kinds[cell]], **style)
        poses, which = np.unique(4 * belief.cell + belief.heading, return_inverse=True)
        rows, columns = np.divmod(poses // 4, width)
        size = 0.45 + 0.55 * np.sqrt(
            np.bincount(which, weights) / np.bincount(which, weights).max()
        )
        turn = poses % 4 * np.pi / 2
        wedge = {"pivot": "middle", "scale_units": "x", "scale": 1.15, "units": "x", "width": 0.1}
        wedge |= {"headwidth": 8, "headlength": 9, "headaxislength": 7}
        ax.quiver(
            columns,
            rows,
            size * np.sin(turn),
            size * np.cos(turn),
            color="#0072B2",
            alpha=size,
            **wedge,
        )
        if trail:
            rows, columns = np.divmod([state.cell for state in trail], width)
            ax.plot(columns, rows, color="#E69F00", linewidth=1.5, zorder=0.5)
            ax.plot(
                columns[-1],
                rows[-1],
                "o",
                ms=min(420 / width, 30),
                mfc="none",
                mec="#E69F00",
                mew=2.5,
            )
        legend = (
            "blue: belief    orange: true robot    brown: closed door    G: goal    S: stairwell"
        )
        ax.text(0.5, -0.03, legend, transform=ax.transAxes, ha="center", va="top", fontsize=9)
