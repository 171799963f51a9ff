"""Estimates of an episode's expected return that leave out most of its luck.

For any V, the return has the same mean as E V(start) + sum of discount^t (Q(now, action) - V(now)),
where Q is the expected reward plus the discounted V of what follows.
"""

import abc
import math
from typing import Any

import numpy as np

from pomcp_agent.agent.base import BaseAgent
from pomcp_agent.guides.presolve import solved_guide_if_useful
from pomcp_agent.loop.results import Results
from pomcp_agent.loop.runner import episode_seed, run
from pomcp_agent.loop.simulator import Simulator
from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.model.contract import Model, simulated
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.model.sparse import Matrix
from pomcp_agent.model.tables import TableModel
from pomcp_agent.native.clock import NEVER
from pomcp_agent.native.jit import kernel
from pomcp_agent.native.rng import Stream, stream_seed
from pomcp_agent.native.struct import Floats, Words
from pomcp_agent.native.words import address_of
from pomcp_agent.offline.alpha import AlphaPolicy

_STEP_DRAWS, _START_DRAWS = 32, 2048
_MAX_CELLS = 30_000_000


class Variate(abc.ABC):
    name: str

    @abc.abstractmethod
    def begin(self, seed: int) -> None: ...

    @abc.abstractmethod
    def step(self, simulator: Simulator, action: int, observation: Any) -> None: ...

    @abc.abstractmethod
    def finish(self, simulator: Simulator) -> float: ...


@kernel
def _start_value(call: Call, scratch: Words) -> float:
    total = 0.0
    for _ in range(_START_DRAWS):
        model.initial(call, address_of(scratch, 0))
        total += model.state_value(call, address_of(scratch, 0))
    return total / _START_DRAWS


@kernel
def _value(call: Call, scratch: Words) -> float:
    return model.state_value(call, address_of(scratch, 0))


@kernel
def _action_value(call: Call, scratch: Words, action: int) -> float:
    state, words, total = address_of(scratch, 0), call.state_words, 0.0
    for _ in range(_STEP_DRAWS):
        model.step(call, state, action, address_of(scratch, words), address_of(scratch, 2 * words))
        total += call.reward + (0.0 if call.done else call.discount * call.value)
    return total / _STEP_DRAWS


class ByState(Variate):
    """V is `state_value` at the true state. Fresh draws stand in for the expectations."""

    name = "state values"

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._connection = runtime, Connection(runtime, 0)
        self._connection.call.with_value = True
        self._scratch = np.zeros(2 * runtime.state.words + runtime.observation.words + 1, np.int64)

    def _run(self, function: Any, *arguments: Any) -> float:
        return float(
            self._connection.run(function, self._connection.call, self._scratch, *arguments)
        )

    def _value(self, state: Any) -> float:
        self._runtime.state.write(self._scratch.ctypes.data, state)
        return self._run(_value)

    def begin(self, seed: int) -> None:
        call = self._connection.call
        call.rng.state = stream_seed(seed, Stream.ANALYSIS)
        call.steps_left = self._runtime.declaration.horizon or NEVER
        self._total, self._weight = self._run(_start_value), 1.0

    def step(self, simulator: Simulator, action: int, observation: Any) -> None:
        call, before = self._connection.call, self._value(simulator.previous_state)
        call.steps_left -= 1
        self._total += self._weight * (self._run(_action_value, action) - before)
        self._weight *= call.discount

    def finish(self, simulator: Simulator) -> float:
        return self._total - (
            0 if simulator.terminal else self._weight * self._value(simulator.state)
        )


class ByBelief(Variate):
    """V comes from alpha-vectors at the exact belief, and the expectations are exact."""

    name = "alpha-vectors"

    def __init__(self, tables: TableModel, vectors: Floats) -> None:
        size, self._tables = tables.state_count, tables
        self._vectors = np.ascontiguousarray(vectors.T * ~tables.is_terminal[:, None])
        dynamics = Matrix.of(tables.dynamics).to_scipy(size)
        sensing = Matrix.of(tables.sensing).to_scipy(len(tables.observations))
        parts = [slice(action * size, (action + 1) * size) for action in range(len(tables.actions))]
        self._dynamics = [dynamics[part].T.tocsr() for part in parts]
        self._sensing = [sensing[part].toarray() for part in parts]
        self._start: Any = np.bincount(tables.start.columns, tables.start.probabilities, size)
        self._first = np.ones((size, 1))
        if tables.initial_observation is not None:
            self._first = (
                Matrix.of(tables.first_sensing).to_scipy(len(tables.observations)).toarray()
            )

    def _observe(self, predicted: Floats, sensor: Floats, observation: int) -> float:
        """Moves on to the next belief. Returns the expected V, less the V that came about."""
        states = np.flatnonzero(predicted * ~self._tables.is_terminal)
        joint = sensor[states] * predicted[states, None]
        possible, values = joint.any(axis=0), np.zeros(sensor.shape[1])
        values[possible] = (joint[:, possible].T @ self._vectors[states]).max(axis=1)
        self._belief, chance = np.zeros(len(predicted)), joint[:, observation].sum() or 1.0
        self._belief[states], self._value = (
            joint[:, observation] / chance,
            values[observation] / chance,
        )
        return float(values.sum())

    def begin(self, seed: int) -> None:
        self._total, self._weight = 0.0, 1.0

    def step(self, simulator: Simulator, action: int, observation: Any) -> None:
        if simulator.steps == 1:
            self._total = self._observe(self._start, self._first, simulator.first_observation or 0)
        tables, before = self._tables, self._value
        reward = self._belief @ np.nan_to_num(tables.usable_rewards[action], neginf=0.0)
        future = self._observe(
            self._dynamics[action] @ self._belief, self._sensing[action], observation
        )
        self._total += self._weight * (reward + tables.discount * future - before)
        self._weight *= tables.discount

    def finish(self, simulator: Simulator) -> float:
        return float(self._total - (0 if simulator.terminal else self._weight * self._value))


def _vectors(policy: AlphaPolicy) -> Floats:
    """Vectors of different groups never meet in a belief, so they can share a row."""
    groups = [group for group in policy.groups if len(group.actions)]
    parts = (
        groups[:-1] if len(groups) > 1 and len(groups[-1].states) == len(policy.floor) else groups
    )
    rows = np.tile(policy.floor, (max(len(group.actions) for group in parts), 1))
    for states, vectors, _ in parts:
        rows[:, states] = vectors[np.arange(len(rows)) % len(vectors)]
    return np.vstack([rows, groups[-1].vectors]) if parts is not groups else rows


def play_episode(
    agent: BaseAgent,
    simulator: Simulator,
    variate: Variate | None,
    seed: int,
    number: int,
    max_steps: int | None = None,
) -> tuple[Results, float]:
    """One of a seed's episodes, and the estimate of its return: NaN if it was interrupted."""
    if variate:
        variate.begin(episode_seed(seed, number))
    watch = (lambda made, seen, _: variate.step(simulator, made.action, seen)) if variate else None
    results = run(
        agent, simulator, seed=seed, first_episode=number, max_steps=max_steps, on_step=watch
    )
    if results.interrupted:
        return results, math.nan
    return results, variate.finish(simulator) if variate else results.mean_return


def variate_for(world: Model, compile: bool = True) -> Variate | None:
    runtime = Runtime(simulated(world), compile)
    if isinstance(world, TableModel) and world.horizon is None:
        small = world.state_count * len(world.actions) * len(world.observations) < _MAX_CELLS
        if small and (guide := solved_guide_if_useful(runtime, timed=False)):
            tallest = max(len(group.actions) for group in guide.policy.groups)
            if tallest * world.state_count < _MAX_CELLS:
                return ByBelief(world, guide.scale * _vectors(guide.policy))
    return ByState(runtime) if runtime.has("state_value") else None
