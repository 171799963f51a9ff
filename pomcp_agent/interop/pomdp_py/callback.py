"""Lets the compiled search call a pomdp-py problem's own Python."""

import collections
import ctypes
import random
from typing import Any

import pomdp_py

from pomcp_agent.errors import PomcpError
from pomcp_agent.interop.pomdp_py.tables import is_uniform
from pomcp_agent.model.call import LEGAL, STEP, Call
from pomcp_agent.model.compile.program import Program
from pomcp_agent.model.contract import Declaration, Names
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.layout import Scalar

_CURRENT = -1  # a state's word is a particle's index, or this for the one being simulated
_word = ctypes.c_int64.from_address
_OPTIONS = "options, which last several steps, are not supported; use pomdp_py.POMCP for them"


class MoreActions(Exception):
    """The search met more actions than it has room for."""


class Callback(Runtime):
    """Simulations run one at a time, so only the present state and history are kept."""

    def __init__(self, agent: Any, policy: Any, prior: Any, room: int, discount: float) -> None:
        self.compiled, self.state, self.observation = False, Scalar("int64"), Scalar("int64")
        names = Names.declared("action", room)
        self.declaration = Declaration("the problem", names, None, discount, None, None, ("legal",))
        forms = (self.state, self.observation)
        self.program = Program(None, None, Call, forms, lambda *_: forms, lambda *_: self._serve)
        self.agent, self.room, self._prior, self._discount = agent, room, prior, discount
        self._policy = None if is_uniform(policy) else policy
        self.actions: dict[Any, int] = {}
        self.observations: dict[Any, int] = {}
        self._listed: list[Any] = []
        self.guide_call: Any = None
        self.defaults = (0, 0.0)

    def begin(self) -> None:
        self.particles, self._past = self.agent.belief.particles, self.agent.history
        self.successors: dict[tuple[int, int], list[Any]] = collections.defaultdict(list)

    def number(self, action: Any) -> int:
        index = self.actions.get(action)
        if index is None:
            if len(self._listed) == self.room:
                raise MoreActions
            index = self.actions[action] = len(self._listed)
            self._listed.append(action)
        return index

    def _serve(self, call: Any) -> None:
        request, origin = call.request, _word(call.state).value
        if origin != _CURRENT:
            self._state, self._history = self.particles[origin], self._past
        if request == STEP:
            action = self._listed[index := call.action]
            self._state, seen, call.reward, steps = pomdp_py.sample_generative_model(
                self.agent, self._state, action
            )
            if steps != 1:
                raise PomcpError(_OPTIONS)
            self._history += ((action, seen),)
            number = self.observations.setdefault(seen, len(self.observations))
            _word(call.observation).value, _word(call.next_state).value = number, _CURRENT
            call.allowed = True
            if origin != _CURRENT:
                self.successors[index, number].append(self._state)
        elif request == LEGAL:
            self._list_actions(call.legal)
        else:
            self._roll_out(call)

    def _list_actions(self, legal: Any) -> None:
        legal.fill(0)
        for action in self.agent.valid_actions(state=self._state, history=self._history):
            legal[self.number(action)] = 1
        if self._prior is not None:
            counts, values = self.guide_call.prior_visits, self.guide_call.prior_values
            counts[:], values[:] = self.defaults
            for action, count, value in self._prior.get_preferred_actions(
                self._state, self._history
            ):
                index = self.number(action)
                legal[index], counts[index], values[index] = 1, count, value

    def _roll_out(self, call: Any) -> None:
        agent, policy, state, history = self.agent, self._policy, self._state, self._history
        total, weight, discount, generate = (
            call.reward,
            call.weight,
            self._discount,
            pomdp_py.sample_generative_model,
        )
        for _ in range(call.steps):
            if policy is None:
                action = random.choice(list(agent.valid_actions(state=state, history=history)))
            else:
                action = policy.rollout(state, history)
            state, seen, reward, _ = generate(agent, state, action)
            history += ((action, seen),)
            total += weight * reward
            weight *= discount
        self._state, self._history, call.reward, call.weight = state, history, total, weight
