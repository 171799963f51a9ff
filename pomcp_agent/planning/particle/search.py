"""One search: look for a detour, race the actions, try the detour, and then grow the tree."""

import math

from pomcp_agent.native.calls import call_native
from pomcp_agent.native.clock import NEVER, begin, now
from pomcp_agent.native.jit import as_bool, as_int, inline, kernel
from pomcp_agent.native.rng import draw, scramble
from pomcp_agent.native.struct import Struct
from pomcp_agent.planning.particle.detours import Detours, find_detour, go_on
from pomcp_agent.planning.particle.race import MOST_ROUNDS, begin_race, run_round, total_of, winner
from pomcp_agent.planning.particle.rollout import long_rollout
from pomcp_agent.planning.particle.state import Race, Rollouts
from pomcp_agent.planning.pomcp.state import Search
from pomcp_agent.planning.protocol import (
    SearchLimits,
    SearchResult,
    begin_writing,
    copy_result,
    end_writing,
)

# When each stage ends at the latest, as a share of the search.
_FINDING, _FIRST_RACING = 0.35, 0.25
_STEPS_A_SIMULATION = 64  # for finding, where simulations are counted
_FIRST_ROUNDS, _MOST_TRIALS, _LONGEST_PAUSE = 16, 64, 16
_KEPT_EVIDENCE = 0.7
_TO_BEGIN, _TO_GO_ON = 1.0, -1.0  # standard errors of the detour's gain
_MOST_OPEN = 0.05  # of the tree's simulations may end on a leaf value, once it decides


class ParticleSearch(Struct):
    rollouts: Rollouts
    race: Race
    detours: Detours
    limits: SearchLimits
    result: SearchResult
    root_samples: int
    tree: Search
    tree_entry: int


@inline
def _moment(began: int, deadline: int, share: float) -> int:
    return deadline if deadline == NEVER else began + int(share * (deadline - began))


@inline
def _gain_in_errors(detours: Detours) -> float:
    mean = detours.gains / (detours.trials + 1e-9)
    variance = max(detours.squares / (detours.trials + 1e-9) - mean**2, 0.0)
    # As if one more trial had been off by a tenth of the stake, so that one is never enough.
    variance += (0.1 * detours.stake) ** 2 / (detours.trials + 1e-9)
    return mean / math.sqrt(variance / (detours.trials + 1e-9) + 1e-300)


@inline
def _try_detour(search: ParticleSearch, rival: int) -> None:
    rollouts, detours = search.rollouts, search.detours
    usual = search.race.order[rival : rival + 1]
    for turn in range(_MOST_TRIALS):
        if rollouts.finished >= search.limits.simulations:
            break
        gain = long_rollout(rollouts, detours.plan[: detours.length], as_int(turn))
        gain -= long_rollout(rollouts, usual, as_int(turn))
        if rollouts.timer.expired:
            break
        detours.trials, detours.gains = detours.trials + 1, detours.gains + gain
        detours.squares, rollouts.finished = detours.squares + gain**2, rollouts.finished + 1
    detours.followed = _gain_in_errors(detours) > (_TO_GO_ON if detours.followed else _TO_BEGIN)


@inline
def _consider_detour(search: ParticleSearch) -> None:
    """Each time that none is promising, twice as many searches pass before the next look."""
    rollouts, race, detours, limits = search.rollouts, search.race, search.detours, search.limits
    detours.trials *= _KEPT_EVIDENCE
    detours.gains *= _KEPT_EVIDENCE
    detours.squares *= _KEPT_EVIDENCE
    detours.pause -= 1
    if detours.pause >= 0 or race.entrants == 1:
        detours.followed = False
        return
    began, steps = now(), _STEPS_A_SIMULATION * min(limits.simulations, 1 << 20)
    if detours.followed and detours.stepped and detours.length == 1:
        detours.followed, detours.trials, detours.gains, detours.squares = False, 0.0, 0.0, 0.0
    if not (detours.followed and (not detours.stepped or go_on(detours, rollouts))):
        find_detour(detours, rollouts, steps, _moment(began, limits.deadline, _FINDING))
    detours.stepped = False
    end, limit = _moment(began, limits.deadline, _FIRST_RACING), limits.simulations // 2
    while detours.length and race.rounds < _FIRST_ROUNDS and rollouts.finished < limit:
        if now() > end or rollouts.timer.expired:
            break
        run_round(race, rollouts, limit)
    if detours.length == 0:
        detours.followed = False
    else:
        _try_detour(search, 0)
    if detours.followed or (detours.length and detours.gains > 0):
        detours.next_pause = 0
    else:
        detours.pause = detours.next_pause
        detours.next_pause = min(2 * detours.next_pause + 1, _LONGEST_PAUSE)


@inline
def _decide(search: ParticleSearch, wait: bool) -> None:
    race, result, detours = search.race, search.result, search.detours
    if not begin_writing(result, wait):
        return
    best = winner(race)
    level = race.baseline - race.scores[best]
    level += total_of(race, best, race.counts[best]) / max(race.counts[best], 1)
    for action in range(len(race.counts)):
        result.visits[action] = race.counts[action]
        result.values[action] = level + race.scores[action] if race.counts[action] else math.nan
    result.action, result.baseline, result.on_detour = best, race.baseline, detours.followed
    result.simulations, result.fallback = search.rollouts.finished, search.rollouts.finished == 0
    result.depth = search.rollouts.depth * (not result.fallback)
    if detours.followed:
        result.action, result.depth = detours.plan[0], max(result.depth, detours.length)
    end_writing(result)


@inline
def _grow_tree(search: ParticleSearch) -> None:
    """Rollouts improve on QMDP by one step only. The tree is slower, but right in the limit."""
    tree, limits, result = search.tree, search.limits, search.result
    tree.limits.simulations = limits.simulations - search.rollouts.finished
    tree.limits.deadline = limits.deadline
    call_native(search.tree_entry, tree)
    tree.limits.resume = True
    begin_writing(result, as_bool(True))
    if tree.open_leaves < _MOST_OPEN * tree.simulations:
        copy_result(tree.result, result)
    result.simulations = search.rollouts.finished + tree.simulations
    end_writing(result)


@kernel
def search_until(search: ParticleSearch) -> None:
    rollouts, race, limits = search.rollouts, search.race, search.limits
    if not limits.resume:
        begin(rollouts.timer, limits.deadline)
        rng = rollouts.particles.call.rng
        rollouts.quantile, rollouts.seed = draw(rng), scramble(rng.state)
        rollouts.particles.rng.state = ~rollouts.seed
        rollouts.finished, rollouts.steps_left = 0, search.tree.steps_left
        search.tree.limits.resume = False
        begin_race(
            race, rollouts, rollouts.count if rollouts.timer.expired else search.root_samples
        )
        if not (rollouts.timer.expired or rollouts.looks_ahead):
            _consider_detour(search)
    while rollouts.finished < limits.simulations and not rollouts.timer.expired:
        if race.rounds == MOST_ROUNDS:
            _decide(search, as_bool(True))
            _grow_tree(search)
            return
        run_round(race, rollouts, limits.simulations)
        if search.result.lock:
            _decide(search, as_bool(False))
    _decide(search, as_bool(True))
