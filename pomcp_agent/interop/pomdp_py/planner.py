"""`pomdp_py.POMCP`'s interface on the compiled search."""

import collections
import logging
import math
import random
import time
import weakref
from typing import Any

import numpy as np
import pomdp_py
import tqdm

from pomcp_agent.belief.weighted_states import WeightedStates, publish
from pomcp_agent.interop.pomdp_py import tree
from pomcp_agent.interop.pomdp_py.callback import Callback, MoreActions
from pomcp_agent.interop.pomdp_py.particles import Tracker
from pomcp_agent.interop.pomdp_py.tables import NotEnumerable, Tables
from pomcp_agent.model.call import LEGAL
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.clock import NEVER
from pomcp_agent.planning.pomcp.planner import PomcpPlanner
from pomcp_agent.planning.protocol import SearchConfig

_PROGRESS_SLICES = 10
_MAX_OBSERVATIONS = 200_000  # remembered by callback, before the tree starts afresh
_logger = logging.getLogger("pomcp_agent")


class _Session:
    """The search for one agent. It stands in for the belief that a planner expects."""

    def __init__(self, owner: "POMCP", agent: Any, source: Tables | Callback) -> None:
        self.agent, self.source = agent, source
        runtime = source if isinstance(source, Callback) else Runtime(source.model)
        size = len(source.states) if isinstance(source, Tables) else len(agent.belief)
        self.support = WeightedStates(size, 1, len(runtime.declaration.actions))
        self._evidence, self._connection = np.zeros(1, np.int64), Connection(runtime, 0)
        self.evidence: int = self._evidence.ctypes.data
        self._loaded: Any = (None, 0)
        guide = source.guide if isinstance(source, Tables) else None
        seconds, count = (
            (None, owner.num_sims) if owner.num_sims > 0 else (owner.planning_time, None)
        )
        config = SearchConfig(
            "textbook",
            seconds,
            count,
            depth=owner.max_depth,
            exploration=owner.exploration_const,
            discount=owner.discount_factor,
        )
        self.planner = PomcpPlanner(runtime, self, guide, config)
        self.planner.seed(random.getrandbits(62))
        frame, defaults = self.planner.search.guide, (owner.num_visits_init, owner.value_init)
        frame.prior_visits[:], frame.prior_values[:] = defaults
        if isinstance(source, Callback):
            source.guide_call, source.defaults = frame, defaults
        self.tree: Any = None

    def load_belief(self) -> None:
        belief, source, support = self.agent.belief, self.source, self.support
        if isinstance(source, Callback):
            source.begin()
            support.count, support.states[:], support.weights[:] = (
                len(belief),
                range(len(belief)),
                1,
            )
            support.allowed[:] = self._connection.ask(LEGAL, support.states.ctypes.data).legal
        elif self._loaded[0] is belief and self._loaded[1] == len(belief):
            return
        else:
            counts, self._loaded = collections.Counter(belief.particles), (belief, len(belief))
            if not counts.keys() <= source.states.keys():
                raise NotEnumerable("its belief holds a state that it does not list")
            support.count = len(counts)
            support.states[: len(counts)] = [source.states[state] for state in counts]
            support.weights[: len(counts)] = list(counts.values())
        self._connection.run(publish, support, self._connection.call, isinstance(source, Tables))

    def show_tree(self) -> None:
        source, nodes = self.source, self.planner.search.tree
        self.tree = self.agent.tree = tree.LazyTree(
            self.agent.history,
            lambda root: tree.fill(root, nodes, list(source.actions), list(source.observations)),
        )

    def release_tree(self) -> bool:
        """Build a tree that the user has kept, before the arena changes. Is it still the root?"""
        current = self.tree is not None and getattr(self.agent, "tree", None) is self.tree
        if self.tree is not None:
            kept, self.tree = weakref.ref(self.tree), None
            self.agent.tree = None
            getattr(kept(), "children", None)
        return current

    def follow(self, action: Any, observation: Any) -> list[Any]:
        """Moves the root, and returns the successors that the search saw on the way."""
        source = self.source
        index, seen = source.actions.get(action), source.observations.get(observation)
        if index is None or seen is None or len(source.observations) > _MAX_OBSERVATIONS:
            self.planner.forget()
            if isinstance(source, Callback):
                source.observations.clear()
            return []
        self._evidence[0] = seen
        self.planner.follow(index, True, True)
        if isinstance(source, Callback) and source.particles is self.agent.belief.particles:
            return source.successors[index, seen]
        return []


class POMCP(pomdp_py.POMCP):
    """After `plan`, `mode` is "tables" or "callback", and `reason` says why it is not "tables"."""

    def __init__(
        self,
        max_depth: int = 5,
        planning_time: float = -1.0,
        num_sims: int = -1,
        discount_factor: float = 0.9,
        exploration_const: float = math.sqrt(2),
        num_visits_init: int = 0,
        value_init: float = 0,
        rollout_policy: Any = None,
        action_prior: Any = None,
        show_progress: bool = False,
        pbar_update_interval: int = 5,
    ) -> None:
        self.planning_time = 1.0 if num_sims < 0 and planning_time < 0 else max(planning_time, 0)
        self.num_sims, self.exploration_const = num_sims, exploration_const
        super().__init__(
            max_depth=max_depth,
            discount_factor=discount_factor,
            num_visits_init=num_visits_init,
            value_init=value_init,
            rollout_policy=rollout_policy or pomdp_py.RandomRollout(),
            action_prior=action_prior,
        )
        self._shows_progress = show_progress
        self.mode: str | None = None
        self.reason = ""
        self.clear_agent()

    @property
    def last_num_sims(self) -> int:
        return self._simulations

    @property
    def last_planning_time(self) -> float:
        return self._seconds

    def clear_agent(self) -> None:
        self._session: _Session | None = None
        self._tracked: Any = (None, None)
        self._models: tuple[Any, ...] = ()
        self._simulations, self._seconds = -1, -1.0

    def set_rollout_policy(self, rollout_policy: Any) -> None:
        super().set_rollout_policy(rollout_policy)
        self._session = None

    def _by_callback(self, agent: Any, room: int) -> _Session:
        self.mode = "callback"
        source = Callback(agent, self.rollout_policy, self.action_prior, room, self.discount_factor)
        return _Session(self, agent, source)

    def _open(self, agent: Any) -> _Session:
        try:
            if self.action_prior is not None:
                raise NotEnumerable("it has an action prior")
            session = _Session(self, agent, Tables(agent, self.rollout_policy))
            session.load_belief()
            self.mode, self.reason = "tables", ""
        except NotEnumerable as reason:
            actions = agent.valid_actions(state=agent.belief.particles[0], history=agent.history)
            session, self.reason = self._by_callback(agent, len(list(actions)) + 4), str(reason)
        _logger.info("POMCP runs by %s%s", self.mode, self.reason and f", since {self.reason}")
        return session

    def plan(self, agent: Any) -> Any:
        if not isinstance(agent.belief, pomdp_py.Particles):
            raise TypeError("POMCP needs the agent's belief to be pomdp_py.Particles")
        models = (agent, agent.transition_model, agent.observation_model, agent.reward_model)
        if self._session is None or list(map(id, models)) != list(map(id, self._models)):
            self._session, self._models = self._open(agent), models
        session = self._session
        if isinstance(session.source, Callback) and len(agent.belief) != len(
            session.support.weights
        ):
            session = self._by_callback(agent, session.source.room)
        while True:
            self._session = session
            try:
                return self._search_with(session)
            except (MoreActions, NotEnumerable) as cause:
                self.reason = str(cause) or self.reason
                session = self._by_callback(agent, 2 * len(session.support.allowed))

    def _search_with(self, session: _Session) -> Any:
        began, planner, slices = time.perf_counter_ns(), session.planner, 1
        session.load_belief()
        if not session.release_tree():
            planner.reset(False)
        turns: Any = (1,)
        if self._shows_progress:
            turns = tqdm.tqdm(range(1, (slices := _PROGRESS_SLICES) + 1))
        self._simulations = 0
        for turn in turns:
            if self.num_sims > 0:
                planner.plan(self.num_sims * turn // slices - self._simulations, NEVER)
            else:
                planner.plan(NEVER, began + int(1e9 * self.planning_time * turn / slices))
            self._simulations += planner.result.simulations
        session.show_tree()
        self._seconds = (time.perf_counter_ns() - began) / 1e9
        return list(session.source.actions)[planner.result.action]

    def update(
        self, agent: Any, real_action: Any, real_observation: Any, state_transform_func: Any = None
    ) -> None:
        """Sets the agent's belief, whether or not the search met the observation."""
        if not isinstance(agent.belief, pomdp_py.Particles):
            raise TypeError("POMCP needs the agent's belief to be pomdp_py.Particles")
        tracker, belief = self._tracked
        if belief is not agent.belief:
            tracker = Tracker(agent, random.Random(random.random()))
        session, found = self._session, []
        if session and session.agent is agent and session.release_tree():
            found = session.follow(real_action, real_observation)
            session.show_tree()
        tracker.update(real_action, real_observation, found, state_transform_func)
        self._tracked = tracker, agent.belief
