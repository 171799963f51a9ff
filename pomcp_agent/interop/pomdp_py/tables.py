"""Turns a pomdp-py problem that lists its states into tables, if nothing is lost by that."""

import collections
import pickle
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
import pomdp_py

from pomcp_agent.model.tables import TableModel
from pomcp_agent.native.struct import Floats
from pomcp_agent.planning.guide import Guide

_MAX_CALLS = 2_000_000
_DRAWS, _ALL_DRAWS, _CHECKS = 1000, 100_000, 3


class NotEnumerable(Exception):
    """The message says why."""


class _Unreadable(tuple[Any, ...]):
    """A history for code that must not depend on it."""

    def _refuse(self, *arguments: Any) -> Any:
        raise NotEnumerable("its policy reads the history")

    __len__ = __iter__ = __getitem__ = __contains__ = __reversed__ = __add__ = _refuse
    __eq__ = __ne__ = __hash__ = _refuse


def is_uniform(policy: Any) -> bool:
    return type(policy).rollout is pomdp_py.RandomRollout.rollout


@dataclass(frozen=True)
class _Rollouts(Guide):
    chances: Floats  # (states, actions)

    def preference(self, memory: Any, state: int, action: int) -> float:
        return self.chances[state, action]


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _numbered(values: Any) -> dict[Any, int]:
    return {value: index for index, value in enumerate(dict.fromkeys(values))}


class Tables:
    def __init__(self, agent: Any, policy: Any) -> None:
        try:
            self._read(agent, policy)
        except (NotImplementedError, AttributeError, TypeError):
            raise NotEnumerable(
                "it does not list its states, observations and probabilities"
            ) from None
        except NotEnumerable:
            raise
        except Exception as error:  # pomdp-py's own search never makes these calls
            raise NotEnumerable(f"its tables cannot be read: {error!r}") from None

    def _read(self, agent: Any, policy: Any) -> None:
        self.states, self.observations = (
            _numbered(agent.all_states),
            _numbered(agent.all_observations),
        )
        size = len(self.states)
        if size * size > _MAX_CALLS:
            raise NotEnumerable(f"it has {size:,} states")
        legal = [
            list(agent.policy_model.get_all_actions(state=s, history=_Unreadable()))
            for s in self.states
        ]
        self.actions = _numbered(action for actions in legal for action in actions)
        if size * len(self.actions) * (size + len(self.observations)) > _MAX_CALLS:
            raise NotEnumerable(f"it has {size:,} states and {len(self.actions):,} actions")
        if any(isinstance(action, pomdp_py.Option) for action in self.actions):
            raise NotEnumerable("it has options")
        moves, senses = agent.transition_model.probability, agent.observation_model.probability
        transitions = np.array(
            [[[moves(t, s, a) for t in self.states] for s in self.states] for a in self.actions]
        )
        sensor = np.array(
            [
                [[senses(o, t, a) for o in self.observations] for t in self.states]
                for a in self.actions
            ]
        )
        self.allowed = np.array(
            [[action in actions for action in self.actions] for actions in legal]
        )
        self.model = TableModel(
            states=size,
            actions=len(self.actions),
            observations=len(self.observations),
            transitions=transitions,
            sensor=sensor,
            rewards=self._rewards(agent, transitions, sensor),
            legal=None if self.allowed.all() else self.allowed,
            discount=0.5,  # the search is given the planner's own
        )
        self.guide = None if is_uniform(policy) else self._rollouts(policy)

    def _rewards(self, agent: Any, transitions: Floats, sensor: Floats) -> Floats:
        """Also checks `sample`, which is all that pomdp-py's search uses, against `probability`."""
        states, actions, rewards = (
            list(self.states),
            list(self.actions),
            np.zeros(transitions.shape),
        )
        entries, before = (
            np.argwhere(transitions * self.allowed.T[:, :, None]).tolist(),
            _generators(),
        )
        draws = range(max(min(_ALL_DRAWS // len(entries), _DRAWS), _CHECKS))
        for a, s, t in entries:
            paid = {agent.reward_model.sample(states[s], actions[a], states[t]) for _ in draws}
            rewards[a, s, t] = paid.pop() if len(paid) == 1 else np.nan
        if np.isnan(rewards).any() or _generators() != before:
            raise NotEnumerable("its rewards are random")
        for s, a in np.argwhere(self.allowed).tolist() * _CHECKS:
            after, seen, *_ = pomdp_py.sample_generative_model(agent, states[s], actions[a])
            if (
                not transitions[a, s, self.states[after]]
                * sensor[a, self.states[after], self.observations[seen]]
            ):
                raise NotEnumerable("its `sample` and `probability` disagree")
        return rewards

    def _rollouts(self, policy: Any) -> Guide | None:
        """The policy's measured frequencies, or None if they cannot be told from uniform."""
        draws = min(_DRAWS, _ALL_DRAWS // len(self.states))
        counts = np.zeros(self.allowed.shape)
        for state, row in zip(self.states, counts, strict=True):
            taken = collections.Counter(policy.rollout(state, _Unreadable()) for _ in range(draws))
            row[[self.actions[action] for action in taken]] = list(taken.values())
        even = draws * self.allowed / self.allowed.sum(axis=1, keepdims=True)
        return None if (np.abs(counts - even) <= 5 * np.sqrt(even)).all() else _Rollouts(counts)
