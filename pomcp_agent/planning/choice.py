"""Builds the planner that a configuration asks for."""

from pomcp_agent.model.runtime import Runtime
from pomcp_agent.planning.guide import Guide
from pomcp_agent.planning.parallel import RootParallelPlanner
from pomcp_agent.planning.particle.planner import ParticlePlanner
from pomcp_agent.planning.pomcp.planner import PomcpPlanner
from pomcp_agent.planning.protocol import BeliefSource, Planner, SearchConfig


def make_planner(
    runtime: Runtime, belief: BeliefSource, guide: Guide | None, config: SearchConfig
) -> Planner:
    kind = ParticlePlanner if getattr(guide, "carries_particles", False) else PomcpPlanner
    planners = [kind(runtime, belief, guide, config) for _ in range(config.threads)]
    planners[0].entry()  # loads the kernel
    return planners[0] if config.threads == 1 else RootParallelPlanner(planners)
