"""A belief update over pomdp-py's own objects that never runs out of particles."""

import contextlib
import copy
import random
from collections.abc import Callable
from typing import Any

import pomdp_py

_MAX_PASSES = 12


def _successors(agent: Any, states: list[Any], action: Any) -> list[tuple[Any, Any]]:
    return [pomdp_py.sample_generative_model(agent, state, action)[:2] for state in states]


def _explaining(
    agent: Any, states: list[Any], action: Any, observation: Any, wanted: int
) -> tuple[list[Any], list[float] | None]:
    """Successors that gave the observation, or else weighted ones that could have."""
    fitting: list[Any] = []
    for _ in range(_MAX_PASSES):
        outcomes = _successors(agent, states, action)
        fitting += [state for state, seen in outcomes if seen == observation]
        if len(fitting) >= wanted:
            break
    if not fitting and agent.observation_model is not None:
        with contextlib.suppress(NotImplementedError):
            weights = [
                agent.observation_model.probability(observation, s, action) for s, _ in outcomes
            ]
            if sum(weights) > 0:
                return [state for state, _ in outcomes], weights
    return fitting, None


class Tracker:
    """Keeps a reserve that follows the actions alone, for when no particle fits."""

    def __init__(self, agent: Any, rng: random.Random) -> None:
        self._agent, self._rng = agent, rng
        self._reserve = list(agent.belief.particles)
        self._count = len(getattr(agent.init_belief, "particles", self._reserve))

    def update(
        self,
        action: Any,
        observation: Any,
        found: list[Any],
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        """`found` are successors that the search already saw giving the observation."""
        agent, states, weights = self._agent, self._agent.belief.particles, None
        before = agent.history[:-1]  # callers update the history first
        reserve = [
            s for s in self._reserve if action in agent.valid_actions(state=s, history=before)
        ]
        if len(found) < self._count:
            more, chances = _explaining(
                agent, states, action, observation, self._count - len(found)
            )
            found, weights = (
                (found + (more if chances is None else []), None) if found else (more, chances)
            )
        if not found:
            found, weights = _explaining(agent, reserve, action, observation, 1)
        found = found or [state for state, _ in _successors(agent, states, action)]
        kept = [] if weights else self._rng.sample(found, min(len(found), self._count))
        copies = self._rng.choices(found, weights, k=self._count - len(kept))
        if transform:
            copies = [transform(copy.deepcopy(state)) for state in copies]
        agent.set_belief(pomdp_py.Particles(kept + copies))
        self._reserve = [state for state, _ in _successors(agent, reserve, action)]
        self._reserve += self._rng.choices(found, weights, k=self._count - len(self._reserve))
