"""pomdp-py's own planners, for benchmarks."""

import random
from types import SimpleNamespace
from typing import Any

import pomdp_py

from pomcp_agent.interop.pomdp_py.export import Dynamics, agent_for
from pomcp_agent.interop.pomdp_py.particles import Tracker
from pomcp_agent.model.contract import Model
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.rng import Stream, stream_seed

_CALIBRATION_STEPS = 2000


class Peer:
    """The budget covers its search alone, and it gets a belief update that cannot fail.

    By default the exploration constant is the range of the rewards.
    """

    def __init__(
        self,
        model: Model,
        kind: str,
        budget: float | None,
        simulations: int | None,
        seed: int,
        max_depth: int = 20,
        exploration: float | None = None,
        particles: int = 200,
    ) -> None:
        self._dynamics, self._particles = Dynamics(Runtime(model), 0), particles
        self._kind = getattr(pomdp_py, kind.upper())
        self._settings = {
            "max_depth": max_depth,
            "planning_time": budget or -1,
            "num_sims": simulations or -1,
            "discount_factor": self._dynamics.runtime.declaration.discount,
            "exploration_const": self._reward_range() if exploration is None else exploration,
        }
        self.seed(seed)

    def _reward_range(self) -> float:
        self.seed(0)
        agent, rewards = agent_for(self._dynamics, 1, None), {0.0}
        for step in range(_CALIBRATION_STEPS):
            if step % 40 == 0:
                state = self._dynamics.initial()
            state = self._dynamics.sample(state, agent.policy_model.rollout(state))
            rewards.add(state.reward)
        return max(rewards) - min(rewards)

    def seed(self, seed: int) -> None:
        random.seed(seed)  # pomdp-py draws from nothing else; benchmarks run in their own processes
        self._dynamics.connection.call.rng.state = stream_seed(seed, Stream.SEARCH)

    def reset(self, observation: Any) -> None:
        first = None if observation is None else self._dynamics.observation(observation)
        self._agent = agent_for(self._dynamics, self._particles, first)
        self._planner = self._kind(rollout_policy=self._agent.policy_model, **self._settings)
        self._tracker = Tracker(self._agent, random.Random(random.random()))

    def act(self) -> Any:
        self._action = self._planner.plan(self._agent)
        return SimpleNamespace(action=self._action.key, simulations=self._planner.last_num_sims)

    def step(self, observation: Any) -> Any:
        agent, seen = self._agent, self._dynamics.observation(observation)
        agent.update_history(self._action, seen)
        child = agent.tree[self._action][seen]
        found = [s for s in getattr(child, "belief", ()) if not s.terminal]
        self._tracker.update(self._action, seen, found)
        going = [state for state in agent.belief if not state.terminal]
        agent.set_belief(pomdp_py.Particles(going) if going else agent.belief)
        # The subtree's root may list actions that are illegal in the new belief.
        legal = set(agent.valid_actions(state=agent.sample_belief()))
        agent.tree = None
        if child is not None and set(child.children) == legal:
            agent.tree = pomdp_py.RootVNode.from_vnode(child, agent.history)
        return self.act()
