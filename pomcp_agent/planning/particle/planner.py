"""Sets the particle search up for a model. The tree that it falls back on keeps the episode."""

import math

import numpy as np

from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.novelty import Novelty
from pomcp_agent.native.struct import allocate
from pomcp_agent.planning.guide import Guide
from pomcp_agent.planning.particle.detours import Detours
from pomcp_agent.planning.particle.particles import ParticleSet
from pomcp_agent.planning.particle.race import MOST_ROUNDS
from pomcp_agent.planning.particle.search import ParticleSearch, search_until
from pomcp_agent.planning.particle.state import Race, Rollouts
from pomcp_agent.planning.pomcp.planner import PomcpPlanner
from pomcp_agent.planning.protocol import BeliefSource, SearchConfig, SearchLimits, SearchResult

_FEWEST, _USUAL, _MOST = 4, 32, 256  # particles in a rollout
_DEPTH = 10
_PARTICLE_NS = 60  # beyond two steps of the model, for weighing and valuing a particle
_MEDIAN_DRAWS = 256
_LEAST_STAKE, _LEAST_DEVIATION = 0.1, 0.02  # of the reward scale


def _particle_count(config: SearchConfig, step_ns: float) -> int:
    """It grows as the root of the effort, and so does the number of rollouts."""
    if config.steps is None and (config.simulations is not None or not config.budget):
        return _USUAL
    steps = config.steps or 1e9 * (config.budget or 0) / (2 * step_ns + _PARTICLE_NS)
    return int(min(max(math.sqrt(steps) / 5, _FEWEST), _MOST))


class ParticlePlanner(PomcpPlanner):
    def __init__(
        self, runtime: Runtime, belief: BeliefSource, guide: Guide | None, config: SearchConfig
    ) -> None:
        super().__init__(runtime, belief, guide, config)
        tree, actions, words = self.search, len(self.result.visits), runtime.state.words
        count = _particle_count(config, self.calibration.step_ns)
        self.result, self.limits = SearchResult(actions), SearchLimits(timer=tree.timer)
        novelty = Novelty(runtime.state, tree.guide.cell_sizes, 1 << 16)
        self._detours = Detours(novelty, words, 4 * count, tree.max_depth)
        self._detours.least_stake = _LEAST_STAKE * self.calibration.reward_scale
        rollouts = Rollouts(
            particles=ParticleSet(tree.call, tree.guide, tree.rare, 4 * count),
            belief=belief.support,
            timer=tree.timer,
            count=count,
            compared_words=runtime.observation.words * runtime.observation.discrete,
            depth=1 if tree.guide.looks_ahead else _DEPTH,
            looks_ahead=tree.guide.looks_ahead,
            least_deviation=_LEAST_DEVIATION * self.calibration.reward_scale or 1.0,
            max_depth=tree.max_depth,
            medians=np.full(_MEDIAN_DRAWS, -(1 << 63)),
            truth=allocate(words + runtime.observation.words + 1, np.int64),
        )
        race = Race(
            order=allocate(actions, np.int64),
            advantages=allocate(actions, np.float64),
            scores=allocate(actions, np.float64),
            counts=allocate(actions, np.int64),
            totals=allocate(actions * (MOST_ROUNDS + 1), np.float64),
        )
        self._frame = ParticleSearch(
            rollouts=rollouts,
            race=race,
            detours=self._detours,
            limits=self.limits,
            result=self.result,
            root_samples=4 * count,
            tree=tree,
            tree_entry=self.entry()[0],
        )
        self._search_until, self.has_preference = search_until, True
        self.trusted_share = 0.5
        tree.timer.min_margin *= 2 * count

    def reset(self, observed: bool) -> None:
        super().reset(observed)
        self._detours.forget()

    def forget(self) -> None:
        super().forget()
        self._detours.forget()

    def follow(self, action: int, observed: bool, keep_subtree: bool) -> None:
        super().follow(action, observed, keep_subtree)
        self._detours.stepped = True

    def format_tree(self, depth: int, width: int) -> str:
        result, detours = self.result, self._detours
        names = self._connection.runtime.declaration.actions.names
        tried = np.argsort(-result.visits, kind="stable")[
            : min(width, np.count_nonzero(result.visits))
        ]
        lines = [
            f"{names[a]}: value {result.values[a]:.4g}, {result.visits[a]} visits" for a in tried
        ]
        if detours.followed:
            plan = ", ".join(names[action] for action in detours.plan[: detours.length])
            lines.insert(0, f"a detour for information: {plan}")
        return "\n".join(lines)
