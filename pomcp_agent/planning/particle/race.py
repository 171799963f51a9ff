"""Shares short rollouts among the root's actions, and ranks them on equal scenarios.

After r rounds the action in place k has had r min(1, s / k) rollouts: the shares of successive
rejects (Audibert, Bubeck and Munos, 2010), but with no action dropped for good. Its score is

    (sum over n turns of (its return - the leader's) + m (its advantage - the leader's)) / (n + m).
"""

from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.planning.particle import particles as sets
from pomcp_agent.planning.particle.lookahead import look_ahead, measure_spread
from pomcp_agent.planning.particle.rollout import short_rollout
from pomcp_agent.planning.particle.state import Race, Rollouts

MOST_ROUNDS = 256
_SHARE, _PRIOR_TURNS = 2.5, 1.0  # s and m


@inline
def total_of(race: Race, action: int, turns: int) -> float:
    return race.totals[action * (MOST_ROUNDS + 1) + turns]


@inline
def _rank(race: Race) -> None:
    order, scores, leader = race.order, race.scores, race.order[0]
    for place in range(race.entrants):
        action = order[place]
        turns = min(race.counts[action], race.counts[leader])
        score = total_of(race, action, turns) - total_of(race, leader, turns)
        score += _PRIOR_TURNS * (race.advantages[action] - race.advantages[leader])
        scores[action], slot = score / (turns + _PRIOR_TURNS), place
        while slot and scores[action] > scores[order[slot - 1]]:
            order[slot], slot = order[slot - 1], slot - 1
        order[slot] = action


@kernel
def begin_race(race: Race, rollouts: Rollouts, samples: int) -> None:
    particles = rollouts.particles
    sets.draw_from(particles, rollouts.belief, samples, rollouts.steps_left)
    sets.appraise(particles)
    if rollouts.looks_ahead:
        measure_spread(rollouts)
    race.baseline, race.entrants, race.rounds = particles.value, 0, 0
    for action in range(len(race.order)):
        race.counts[action], race.advantages[action] = 0, max(particles.advantages[action], -1e20)
        race.order[race.entrants] = action
        race.entrants += rollouts.belief.allowed[action] != 0
    _rank(race)


@inline
def _try(rollouts: Rollouts, action: int, turn: int) -> float:
    if rollouts.looks_ahead:
        return look_ahead(rollouts, action, turn)
    return short_rollout(rollouts, action, turn)


@kernel
def run_round(race: Race, rollouts: Rollouts, limit: int) -> None:
    """A round that the clock or the limit on rollouts cuts short is taken up by the next call."""
    for place in range(race.entrants):
        action = race.order[place]
        due = min(race.rounds + 1, int((race.rounds + 1) * _SHARE / (place + 1) + 0.5))
        for turn in range(race.counts[action], due):
            gain = _try(rollouts, action, turn) if rollouts.finished < limit else 0.0
            if rollouts.finished >= limit or rollouts.timer.expired:
                _rank(race)
                return
            race.totals[action * (MOST_ROUNDS + 1) + turn + 1] = total_of(race, action, turn) + gain
            race.counts[action], rollouts.finished = turn + 1, rollouts.finished + 1
    race.rounds += 1
    _rank(race)


@inline
def winner(race: Race) -> int:
    """The best of those that have had at least half as many rollouts as there were rounds."""
    for place in range(race.entrants):
        if 2 * race.counts[race.order[place]] >= race.rounds:
            return race.order[place]
    return race.order[0]
