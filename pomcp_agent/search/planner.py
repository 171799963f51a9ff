"""Sets a search up for a model, and drives it from Python."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from pomcp_agent.belief.support import Support
from pomcp_agent.model.call import NO_ACTION, RANDOM_POLICY
from pomcp_agent.model.program import take_raised
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.clock import NEVER, Pacer
from pomcp_agent.native.layout import WORD
from pomcp_agent.native.rng import Stream, stream_seed
from pomcp_agent.native.struct import Words, allocate
from pomcp_agent.search import guide as guides
from pomcp_agent.search import kernel, state
from pomcp_agent.search.guide import Guide, GuideConnection
from pomcp_agent.search.lessons import Lessons
from pomcp_agent.search.state import Search
from pomcp_agent.search.survey import Survey, survey
from pomcp_agent.search.tree import EDGE, NODE, Tree

PRESETS = ("default", "textbook")
MAX_TREE_BYTES = 256 << 20
_MAX_DEPTH = 250
_SIMULATION_SECONDS, _WORD_SECONDS = 250e-9, 4e-9  # the least that one takes, with a guide's memory
_SLICE = 1 << 16  # simulations between returns to Python, which is where Ctrl-C is noticed
# Chosen together on many worlds. Rollouts are noisier than other leaves, and need more exploring.
_EXPLORATION, _ROLLOUT_EXPLORATION, _GREED = 0.5, 1.0, 0.5
_SHRINK = 8.0
_ROLLED = (state.ROLLOUT, state.GUIDED_ROLLOUT)


def _make_tree(simulations: int, actions: int, memory_words: int) -> Tree:
    """Room for one search and for the subtree that the last one left."""
    nodes = 2 * simulations + 1024
    bytes_per_node = NODE.itemsize + WORD * (memory_words + 1)
    nodes = min(nodes, MAX_TREE_BYTES // 2 // bytes_per_node)
    blocks = min(nodes // 2, (MAX_TREE_BYTES - nodes * bytes_per_node) // (actions * EDGE.itemsize))
    return Tree(nodes, max(blocks, 2), actions, memory_words)


class Textbook(NamedTuple):
    """Settings for the 2010 algorithm. Those left out come from the model."""

    depth: int = 90
    exploration: float | None = None
    discount: float | None = None


class Source(Protocol):
    """What the search needs of a belief."""

    support: Support
    evidence: int


class Planner:
    def __init__(
        self,
        runtime: Runtime,
        belief: Source,
        guide: Guide | None,
        textbook: Textbook | None,
        budget: float | None,
        simulations: int | None,
    ) -> None:
        """The belief must hold the prior, unless `textbook` gives the exploration constant."""
        declaration = runtime.declaration
        self._belief, self._horizon = belief, declaration.horizon or NEVER
        self._connection = Connection(runtime, 0)
        self._guide = GuideConnection(guide, runtime, belief.support)
        call, actions = self._connection.call, len(declaration.actions)
        memory_words, by_likelihood = (
            self._guide.call.memory_words,
            not runtime.observation.discrete,
        )
        fastest = _SIMULATION_SECONDS + _WORD_SECONDS * memory_words if runtime.compiled else 5e-6
        expected = min(simulations or NEVER, NEVER if budget is None else int(budget / fastest))
        depth = (
            min(max(declaration.effective_horizon, 2), _MAX_DEPTH)
            if textbook is None
            else max(textbook.depth, 1)
        )
        self.search = Search(
            call=call,
            guide=self._guide.call,
            support=belief.support,
            tree=_make_tree(expected, actions, memory_words + by_likelihood * runtime.state.words),
            by_likelihood=by_likelihood,
            pacer=Pacer(),
            textbook=textbook is not None,
            leaf=self._leaf_kind(runtime, textbook is not None),
            max_depth=depth,
            steps_left=self._horizon,
            path=allocate(depth, state.STRIDE),
            state=allocate(runtime.state.words, np.int64),
            observation=allocate(runtime.observation.words + 1, np.int64),
            memory=allocate(memory_words + 1, np.int64),
            root_memory=allocate(memory_words + 1, np.int64),
            blank_memory=np.append(self._guide.initial_memory, 0),
            lessons=Lessons(runtime.has("hypothesis")),
            draws=allocate(actions, np.int64),
            values=allocate(actions, np.float64),
            visits=allocate(actions, np.int64),
        )
        if textbook is None or textbook.exploration is None:
            effort = min(max(100 * expected, 5000), 200_000 if runtime.compiled else 5000)
            self._fit_to(survey(self.search, self._connection, effort, timed=simulations is None))
            if budget and textbook is None and self.search.leaf in _ROLLED:
                self._shorten_rollouts(budget)
        else:
            self._per_unit, self.search.exploration = 1.0, textbook.exploration
        if textbook is not None:
            call.policy = RANDOM_POLICY
            call.discount = call.discount if textbook.discount is None else textbook.discount

    def _fit_to(self, found: Survey) -> None:
        search, unit = self.search, max(-found.lowest_reward, found.highest_reward)
        self._per_unit = 1 / unit if unit else 0.0
        search.call.with_value = search.leaf == state.STATE_VALUE
        search.pacer.min_margin = 1.25 * found.slowest_step_ns
        search.pacer.max_stride = int(min(max(10_000 / (found.slowest_step_ns + 1), 1), 1024))
        search.call.policy, search.lessons.floor = found.blind_policy, found.blind_value
        search.exploration = _ROLLOUT_EXPLORATION if search.leaf in _ROLLED else _EXPLORATION
        self._step_ns = found.step_ns
        search.greed, search.shrink = _GREED, _SHRINK
        if search.textbook:
            search.exploration = (
                found.highest_reward - found.lowest_reward
            ) * self._per_unit or 1.0

    def _shorten_rollouts(self, budget: float) -> None:
        """With slow steps or many actions, share the time between depth and simulations."""
        search = self.search
        steps = 1e9 * budget / (self._step_ns + 1) / search.call.action_count
        search.max_depth = min(search.max_depth, max(int(2 * math.sqrt(steps)), 1))

    def _leaf_kind(self, runtime: Runtime, textbook: bool) -> int:
        guide, valued = self._guide.call, runtime.has("state_value") and not textbook
        if guide.has_value and not (guide.value_is_gain and valued):
            return state.GUIDE_VALUE
        if valued and not guide.rolls_out:
            return state.STATE_VALUE
        guided = guide.rolls_out or (guide.has_preference and not guide.value_is_gain)
        return state.GUIDED_ROLLOUT if guided else state.ROLLOUT

    def run(self, function: Any, *arguments: Any) -> None:
        try:
            self._connection.run(function, self.search, *arguments)
        except BaseException as error:
            kernel.follow(self.search, NO_ACTION, 0, False, False)  # the tree may be half updated
            if self._guide.call.request == guides.IDLE or not isinstance(error, Exception):
                raise
            cause = take_raised(self._guide.call, error)
            raise self._guide.explain(cause) from cause

    def seed(self, seed: int | None) -> None:
        self._connection.call.rng.state = stream_seed(seed, Stream.SEARCH)

    def reset(self, observed: bool) -> None:
        search = self.search
        search.root_memory[:] = search.blank_memory
        search.lessons.forget()
        search.steps_left, search.per_unit = self._horizon, self._per_unit
        self.run(kernel.follow, NO_ACTION, self._belief.evidence if observed else 0, False, True)

    def forget(self) -> None:
        self.run(kernel.follow, NO_ACTION, 0, False, False)

    def follow(self, action: int, observed: bool, keep_subtree: bool) -> None:
        """Move past the step that the belief has just taken in."""
        self.search.steps_left = max(1, self.search.steps_left - 1)
        self.run(
            kernel.follow, action, self._belief.evidence if observed else 0, keep_subtree, True
        )

    def resume(self, steps_left: int, memory: Words) -> None:
        """Take up an episode that another planner began. `memory` may be empty."""
        self.search.steps_left = min(steps_left, self._horizon)
        if len(memory) == len(self.search.root_memory) and not self.search.guide.has_absorb:
            self.search.root_memory[:] = memory

    def plan(self, simulations: int, deadline: int, resume: bool = False) -> None:
        target = min(simulations, resume * self.search.simulations + _SLICE)
        self.run(kernel.search_until, target, deadline, resume)
        while self.search.simulations == target < simulations:
            target = min(simulations, target + _SLICE)
            self.run(kernel.search_until, target, deadline, True)

    def close(self) -> None:
        """One planner has no thread to end."""
