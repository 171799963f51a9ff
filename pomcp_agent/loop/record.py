"""A run as JSON Lines: a header, then a line for each step and for each episode's end."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pomcp_agent.agent.base import BaseAgent
from pomcp_agent.agent.decision import Decision
from pomcp_agent.formats.json_lines import LineWriter, read_lines
from pomcp_agent.loop.results import Episode
from pomcp_agent.loop.simulator import Simulator

KIND = "pomcp-record"
_MAX_STATES, _MAX_NUMBERS = 200, 2000  # of the belief, in one line
_DIGITS = 4


def _plain(value: Any) -> Any:
    """Tuples become objects, and arrays lists. What is not finite becomes null."""
    if isinstance(value, tuple):
        names = getattr(value, "_fields", None) or map(str, range(len(value)))
        return dict(zip(names, map(_plain, value), strict=True))
    array = np.asarray(value)
    if array.dtype.kind != "f":
        return (array.astype(np.int8) if array.dtype == bool else array).tolist()
    size = np.abs(array[np.isfinite(array)]).max(initial=0.0)
    rounded = array.round(_DIGITS) if 1 <= size < 1e15 else array
    return np.where(np.isfinite(array), rounded, np.array(None)).tolist()


class Recorder:
    """`source` names the world and its parameters, so that a replay can draw it."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        source: dict[str, Any] | None = None,
        on_open: Callable[[], None] | None = None,
    ) -> None:
        self._path, self._source, self._on_open = Path(path).expanduser(), source, on_open

    @contextlib.contextmanager
    def watching(self, agent: BaseAgent, robot: Any) -> Iterator["Recorder"]:
        declared, self._agent = agent.declaration, agent
        self._simulator = robot if isinstance(robot, Simulator) else None
        self._episode = self._steps = 0
        self._states = min(max(_MAX_NUMBERS // agent.belief.support.words, 8), _MAX_STATES)
        header = {
            "model": declared.name,
            "source": self._source,
            "actions": declared.actions.names,
            "budget": agent.budget,
            "discount": declared.discount,
        }
        agent.belief.entropy()  # its kernel must be loaded before the clock runs
        with LineWriter.creating(self._path, KIND, header) as self._lines:
            if self._on_open:
                self._on_open()
            yield self

    def _write(self, observation: Any, reward: float, fields: dict[str, Any]) -> None:
        place = {"episode": self._episode, "step": self._steps}
        self._lines.write(
            place | {"observation": _plain(observation), "reward": _plain(reward)} | fields
        )

    def step(self, decision: Decision, observation: Any, reward: float) -> None:
        """The observation and reward are those that came before the decision."""
        belief, simulator = self._agent.belief, self._simulator
        states, weights = belief.digest(self._states)
        fields = _plain(decision) | {
            "state": simulator and _plain(simulator.previous_state),
            "belief": _plain(states),
            "weights": weights.round(_DIGITS + 2).tolist(),
            "entropy": round(belief.entropy(), _DIGITS),
        }
        if overlay := belief.overlay():
            fields["overlay"] = {name: points.round(2).tolist() for name, points in overlay.items()}
        self._write(observation, reward, fields)
        self._steps += 1

    def end(self, episode: Episode, observation: Any, reward: float) -> None:
        state = self._simulator and _plain(self._simulator.state)
        self._write(observation, reward, {"state": state, "end": _plain(episode)})
        self._episode, self._steps = self._episode + 1, 0


def read_record(path: str | os.PathLike[str]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The header and the lines, up to the last whole one."""
    return read_lines(Path(path).expanduser(), KIND)
