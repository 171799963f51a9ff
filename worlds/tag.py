"""Tag (Pineau, Gordon and Thrun, 2003): find and tag an opponent that runs away."""

import itertools
from collections.abc import Iterator

import numpy as np

import pomcp_agent as pa

Cell = tuple[int, int]
CELLS = [(x, y) for y in range(5) for x in (range(10) if y < 2 else range(5, 8))]
MOVES = {"north": (0, 1), "south": (0, -1), "east": (1, 0), "west": (-1, 0)}


def _moved(cell: Cell, move: Cell) -> Cell:
    target = (cell[0] + move[0], cell[1] + move[1])
    return target if target in CELLS else cell


def _flight(robot: Cell, opponent: Cell) -> Iterator[tuple[Cell, float]]:
    yield opponent, 0.2
    for axis, sign in itertools.product((0, 1), (1, -1)):
        lead = sign * (opponent[axis] - robot[axis])
        if lead >= 0:
            yield _moved(opponent, (0, sign) if axis else (sign, 0)), 0.4 if lead else 0.2


def _name(robot: Cell, opponent: Cell | None) -> str:
    other = "tagged" if opponent is None else f"opponent-{opponent[0]}-{opponent[1]}"
    return f"robot-{robot[0]}-{robot[1]}-{other}"


def _outcomes() -> Iterator[tuple[str, str, str, float, float]]:
    for robot, opponent in itertools.product(CELLS, CELLS):
        state = _name(robot, opponent)
        if robot == opponent:
            yield state, "tag", _name(robot, None), 10.0, 1.0
        for fled, chance in _flight(robot, opponent):
            for action, move in MOVES.items():
                yield state, action, _name(_moved(robot, move), fled), -1.0, chance
            if robot != opponent:
                yield state, "tag", _name(robot, fled), -10.0, chance


def tag() -> pa.TableModel:
    """The robot sees its own cell, or only that the opponent is in it too."""
    pairs = list(itertools.product(CELLS, [*CELLS, None]))
    seen = [len(CELLS) if robot == opponent else CELLS.index(robot) for robot, opponent in pairs]
    free = np.array([opponent is not None for _, opponent in pairs])
    return pa.TableModel(
        states=[_name(*pair) for pair in pairs],
        actions=(*MOVES, "tag"),
        observations=[*(f"at-{x}-{y}" for x, y in CELLS), "same-cell"],
        start=free / free.sum(),
        outcomes=_outcomes(),
        sensor=[np.eye(len(CELLS) + 1)[seen]] * (len(MOVES) + 1),
        goals=[_name(robot, None) for robot in CELLS],
        discount=0.95,
        max_steps=90,
    )
