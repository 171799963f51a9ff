"""Sets POMCP up for a model, and drives it from Python."""

import math
from typing import Any

import numpy as np

from pomcp_agent.model.call import NO_ACTION, RANDOM_POLICY
from pomcp_agent.model.compile.program import take_raised
from pomcp_agent.model.rare_draws import RareDraws
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.clock import NEVER, DeadlineTimer
from pomcp_agent.native.jit import entry_of
from pomcp_agent.native.layout import WORD
from pomcp_agent.native.rng import Stream, stream_seed
from pomcp_agent.native.struct import Struct, Words, allocate
from pomcp_agent.planning import guide as guides
from pomcp_agent.planning.calibration import Calibration, calibrate
from pomcp_agent.planning.guide import Guide, GuideCall, GuideConnection
from pomcp_agent.planning.pomcp import backup, leaf, observation_clustering, sampling, selection
from pomcp_agent.planning.pomcp.correction import HeuristicCorrection
from pomcp_agent.planning.pomcp.printing import format_tree
from pomcp_agent.planning.pomcp.root import follow
from pomcp_agent.planning.pomcp.simulation import Parts, build_search
from pomcp_agent.planning.pomcp.state import PATH_STEP, Search
from pomcp_agent.planning.pomcp.tree import EDGE, NODE, Tree
from pomcp_agent.planning.protocol import BeliefSource, SearchConfig, SearchLimits, SearchResult

MAX_TREE_BYTES = 256 << 20
_MAX_DEPTH = 250
_SIMULATION_SECONDS, _WORD_SECONDS = 250e-9, 4e-9  # the least that one takes, with a guide's memory
_SLICE = 1 << 16  # simulations between returns to Python, which is where Ctrl-C is noticed
# Chosen together on many worlds. Rollouts are noisier than other leaves, and need more exploring.
_EXPLORATION, _ROLLOUT_EXPLORATION = 0.5, 1.0
_ROLLOUTS = (leaf.rollout, leaf.guided_rollout)


def _make_tree(simulations: int, actions: int, memory_words: int) -> Tree:
    """Room for one search and for the subtree that the last one left."""
    nodes = 2 * simulations + 1024
    bytes_per_node = NODE.itemsize + WORD * (memory_words + 1)
    nodes = min(nodes, MAX_TREE_BYTES // 2 // bytes_per_node)
    blocks = min(nodes // 2, (MAX_TREE_BYTES - nodes * bytes_per_node) // (actions * EDGE.itemsize))
    return Tree(nodes, max(blocks, 2), actions, memory_words)


def _choose_leaf(guide: GuideCall, has_state_value: bool) -> leaf.Leaf:
    if guide.has_value and not (guide.value_is_gain and has_state_value):
        return leaf.guide_value
    if has_state_value and not guide.rolls_out:
        return leaf.corrected_state_value
    guided = guide.rolls_out or (guide.has_preference and not guide.value_is_gain)
    return leaf.guided_rollout if guided else leaf.rollout


def choose_parts(runtime: Runtime, guide: GuideCall, config: SearchConfig) -> Parts:
    if config.textbook:
        return Parts(selection.UCB1, sampling.INDEPENDENT, backup.MEAN, _choose_leaf(guide, False))
    return Parts(
        selection.VARIANCE_UCB,
        sampling.WITH_RARE_DRAWS if len(config.rare_ranges) else sampling.COMMON_RANDOM_NUMBERS,
        backup.MEAN_TO_MAX,
        _choose_leaf(guide, runtime.has("state_value") or bool(guide.has_state_values)),
    )


class PomcpPlanner:
    def __init__(
        self, runtime: Runtime, belief: BeliefSource, guide: Guide | None, config: SearchConfig
    ) -> None:
        declaration = runtime.declaration
        self._belief, self._horizon = belief, declaration.horizon or NEVER
        self._connection = Connection(runtime, 0)
        self._guide = GuideConnection(guide, runtime, belief.support)
        self.has_preference = bool(self._guide.call.has_preference)
        self._parts = choose_parts(runtime, self._guide.call, config)
        self._search_until: Any = build_search(self._parts)
        self.trusted_share = 0.0 if config.textbook else 1.0
        call, actions = self._connection.call, len(declaration.actions)
        memory_words, clusters = self._guide.call.memory_words, not runtime.observation.discrete
        node_words = memory_words + clusters * observation_clustering.words_needed(call.state_words)
        fastest = _SIMULATION_SECONDS + _WORD_SECONDS * memory_words if runtime.compiled else 5e-6
        seconds = config.budget if config.arena_seconds is None else config.arena_seconds
        expected = min(
            config.simulations or NEVER, NEVER if seconds is None else int(seconds / fastest)
        )
        depth = min(max(declaration.effective_horizon, 2), _MAX_DEPTH)
        depth = max(config.depth, 1) if config.textbook else depth
        self.result, self.limits = SearchResult(actions), SearchLimits(timer=DeadlineTimer())
        self.search = Search(
            call=call,
            guide=self._guide.call,
            support=belief.support,
            tree=(tree := _make_tree(expected, actions, node_words)),
            reward_errors=allocate(len(tree.edges) * self._guide.call.has_reward, np.float64),
            clusters=clusters,
            rare=RareDraws(call, config.rare_ranges),
            timer=self.limits.timer,
            limits=self.limits,
            result=self.result,
            max_depth=depth,
            steps_left=self._horizon,
            path=allocate(depth, PATH_STEP),
            state=allocate(runtime.state.words, np.int64),
            observation=allocate(runtime.observation.words + 1, np.int64),
            memory=allocate(memory_words + 1, np.int64),
            root_memory=allocate(memory_words + 1, np.int64),
            blank_memory=np.append(self._guide.initial_memory, 0),
            correction=HeuristicCorrection(
                runtime.has("hypothesis"), self._guide.call.mask, call.state_words
            ),
            draws=allocate(actions, np.int64),
        )
        self._frame: Struct = self.search
        if config.exploration is None:
            effort = min(max(100 * expected, 5000), 200_000 if runtime.compiled else 5000)
            steps, timed = min(depth, self._horizon), config.simulations is None
            self.calibration = calibrate(self._connection, steps, effort, timed)
            self._fit_to(self.calibration, config)
        else:
            self._per_unit, self.search.exploration = 1.0, config.exploration
        if config.textbook:
            call.policy = RANDOM_POLICY
            call.discount = call.discount if config.discount is None else config.discount

    def _fit_to(self, found: Calibration, config: SearchConfig) -> None:
        search, rolls_out = self.search, self._parts.leaf in _ROLLOUTS
        scale = search.guide.reward_scale or found.reward_scale
        self._per_unit = 1 / scale if scale else 0.0
        search.shaped = self._parts.leaf is leaf.corrected_state_value
        search.call.with_value = search.shaped and not search.guide.has_state_values
        search.timer.min_margin = 1.25 * found.slowest_step_ns
        search.timer.max_stride = int(min(max(10_000 / (found.slowest_step_ns + 1), 1), 1024))
        search.call.policy, search.correction.blind_value = found.blind_policy, found.blind_value
        search.exploration = _ROLLOUT_EXPLORATION if rolls_out else _EXPLORATION
        if config.textbook:
            search.exploration = found.reward_range * self._per_unit or 1.0
        elif config.budget and rolls_out:
            # With slow steps or many actions, share the time between depth and simulations.
            steps = 1e9 * config.budget / (found.step_ns + 1) / search.call.action_count
            search.max_depth = min(search.max_depth, max(int(2 * math.sqrt(steps)), 1))

    @property
    def steps_left(self) -> int:
        return self.search.steps_left

    @property
    def memory(self) -> Words:
        return self.search.root_memory

    def entry(self) -> tuple[int, int]:
        return entry_of(self._search_until, type(self._frame)), self._frame.address

    def run(self, function: Any, *arguments: Any) -> None:
        try:
            self._connection.run(function, *arguments)
        except BaseException as error:
            follow(self.search, NO_ACTION, 0, False, False)  # the tree may be half updated
            if self._guide.call.request == guides.IDLE or not isinstance(error, Exception):
                raise
            cause = take_raised(self._guide.call, error)
            raise self._guide.explain(cause) from cause

    def seed(self, seed: int | None) -> None:
        self._connection.call.rng.state = stream_seed(seed, Stream.SEARCH)

    def reset(self, observed: bool) -> None:
        search = self.search
        search.root_memory[:] = search.blank_memory
        search.correction.forget()
        search.steps_left, search.per_unit, search.last_depth = self._horizon, self._per_unit, 0
        self.run(follow, search, NO_ACTION, self._belief.evidence if observed else 0, False, True)

    def forget(self) -> None:
        self.run(follow, self.search, NO_ACTION, 0, False, False)

    def follow(self, action: int, observed: bool, keep_subtree: bool) -> None:
        search, observation = self.search, self._belief.evidence if observed else 0
        search.steps_left = max(1, search.steps_left - 1)
        self.run(follow, search, action, observation, keep_subtree, True)

    def resume(self, steps_left: int, memory: Words) -> None:
        self.search.steps_left = min(steps_left, self._horizon)
        if len(memory) == len(self.search.root_memory) and not self.search.guide.has_absorb:
            self.search.root_memory[:] = memory

    def plan(self, simulations: int, deadline: int, resume: bool = False) -> None:
        limits, result = self.limits, self.result
        limits.deadline, limits.resume = deadline, resume
        limits.simulations = target = min(simulations, resume * result.simulations + _SLICE)
        self.run(self._search_until, self._frame)
        while result.simulations == target < simulations:
            limits.simulations = target = min(simulations, target + _SLICE)
            limits.resume = True
            self.run(self._search_until, self._frame)

    def format_tree(self, depth: int, width: int) -> str:
        return format_tree(self.search, self._connection.runtime, depth, width)

    def close(self) -> None:
        """One planner has no thread to end."""
