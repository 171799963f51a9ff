"""Everything that the particle search reads and writes."""

from pomcp_agent.belief.weighted_states import WeightedStates
from pomcp_agent.native.clock import DeadlineTimer
from pomcp_agent.native.struct import Floats, Struct, Words
from pomcp_agent.planning.particle.particles import ParticleSet


class Rollouts(Struct):
    particles: ParticleSet
    belief: WeightedStates
    timer: DeadlineTimer
    count: int  # of the particles in one
    depth: int  # of a short one
    max_depth: int
    steps_left: int  # before the horizon
    seed: int
    quantile: float
    finished: int  # in this search
    medians: Words  # a tape of draws that are all 1/2
    truth: Words  # a state, and an observation
    # For the lookahead: the spread of the belief's values.
    looks_ahead: bool
    mean_value: float
    deviation: float
    least_deviation: float
    mean_weight: float
    compared_words: int  # of an observation: none of a real one, which always differs


class Race(Struct):
    """Compares the root's actions."""

    entrants: int
    rounds: int
    order: Words  # (actions): the entrants, best first
    advantages: Floats  # (actions): as if the state were visible
    scores: Floats  # (actions): the estimated return less the leader's
    counts: Words  # (actions)
    totals: Floats  # (actions * (most rounds + 1)): of each one's first n rollouts
    baseline: float
