"""A few states that are moved through every step at once, while the true filter is behind."""

import math

from pomcp_agent.belief.evidence import goes_on, log_fit, matches
from pomcp_agent.belief.weighted_states import WeightedStates, locate, publish, state_at
from pomcp_agent.model.call import Call
from pomcp_agent.native.jit import as_bool, kernel
from pomcp_agent.native.struct import Words
from pomcp_agent.native.words import address_of, copy_words

MOST_STATES = 64
# So few states may all miss the observation. They still tell what the actions did.
_MISMATCH = -30.0


@kernel
def draw_stand_in(stand_in: WeightedStates, posterior: WeightedStates, count: int) -> None:
    stand_in.count = count
    for index in range(count):
        source = state_at(posterior, locate(posterior, (index + 0.5) / count))
        copy_words(state_at(stand_in, index), source, posterior.words)
        stand_in.weights[index] = 1.0


@kernel
def advance_stand_in(
    stand_in: WeightedStates, call: Call, action: int, evidence: int, scratch: Words
) -> bool:
    """States that cannot take the step are dropped, unless all are. Returns whether any could."""
    after, simulated = address_of(scratch, 0), address_of(scratch, stand_in.words)
    weights, kept, best = stand_in.weights, 0, -math.inf
    for index in range(stand_in.count):
        if goes_on(call, state_at(stand_in, index), action, after, simulated):
            fit = log_fit(call, action, after, evidence)
            fit = fit if matches(call, action, simulated, evidence) else _MISMATCH
            copy_words(state_at(stand_in, kept), after, stand_in.words)
            weights[kept] = math.log(weights[index]) + max(fit, -1e9)
            best, kept = max(best, weights[kept]), kept + 1
    for index in range(kept):
        weights[index] = math.exp(max(weights[index] - best, _MISMATCH))
    stand_in.count = kept or stand_in.count
    publish(stand_in, call, as_bool(True))
    return kept > 0
