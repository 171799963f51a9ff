"""Weighs places against each other, and against the chance that the robot is at none of them.

The likelihood field is so sharp that sampling noise would soon favour one of two identical rooms.
Places are judged more coarsely, by the beams that plainly disagree with the map. A short beam may
have hit an unmapped thing, so it never speaks against a place that has been tracked.
"""

import math
from typing import Any

from pomcp_agent.native.jit import inline, kernel, shared
from pomcp_agent.native.struct import Struct
from pomcp_agent.navigation.motion import travel
from pomcp_agent.navigation.pose_particles import (
    REST,
    PoseParticles,
    are_neighbours,
    heaviest_place,
    is_near,
    reweigh,
)
from pomcp_agent.navigation.tracking import Tracker

SWEEPS = 3  # of the map, each with another scan, since one may miss the true place
NEGLIGIBLE = 1e-4
FIRST_SILENCES = 0.1
# Misses are counted as if a scan had 60 beams.
_PER_MISS, _FORGIVEN, _NEAR_WEIGHT = 2.0, 0.8, 0.3
_HEALING, _NEW_VIEW_METRES, _SAME_VIEW = 0.05, 0.15, 0.15
# A challenger needs this lead in misses. It enters with this weight, which may grow so fast.
_LEAD, _ENTRY, _GROWTH = 4.0, 0.02, 8.0
_CHALLENGE_SCANS = 6
_TRACKED, _STILL_TRACKED = 1000.0, 4.0  # odds over the runner-up
_LEAST_ELSEWHERE, _MOST_ELSEWHERE = 1e-3, 20.0
_USUAL_SURPRISE, _DOUBT = 0.4, 2.5  # deviations
_RATE = 0.05


class Evidence(Struct):
    tracker: Tracker
    lost: bool  # a new place is as credible as those that the belief holds
    sweeps: int  # through the whole map, since it was lost
    tracking: bool  # one place has won
    doubtful: bool  # the scan speaks against every weighty place
    suspicion: float
    challenge: int  # scans for which a new place may still take over
    fewest_misses: float
    usual_misses: float  # contradictions, as a share of the beams, while the robot is not lost
    usual_variance: float  # of their count
    usual_silences: float  # a share of the returns that the map leads it to expect
    elsewhere: float  # the odds that the robot is at no place held, judging by the fit


@inline
def misses(place: Any) -> float:
    near_shorts = place.shorts - place.far_shorts  # one thing nearby cuts many beams
    return float(place.contradictions + place.far_shorts + _NEAR_WEIGHT * near_shorts)


@inline
def _per_sixty(evidence: Evidence, count: float) -> float:
    return count / max(evidence.tracker.scan.usable / 60, 1.0)


@inline
def _odds(evidence: Evidence, extra_misses: float) -> float:
    return math.exp(-min(_PER_MISS * max(_per_sixty(evidence, extra_misses) - _FORGIVEN, 0.0), 100))


@inline
def _surprise(evidence: Evidence, place: Any) -> float:
    """By how many deviations its contradictions exceed the usual ones."""
    usual = _per_sixty(evidence, evidence.usual_misses * evidence.tracker.scan.usable)
    return float(_per_sixty(evidence, place.contradictions) - usual) / math.sqrt(
        max(usual + 1, evidence.usual_variance)
    )


@inline
def _is_starved(evidence: Evidence, place: Any) -> bool:
    """Few returns fit, and most of those that are too far off for a crowd fall short too."""
    scan = evidence.tracker.scan
    far = place.far_shorts > max(0.1 * scan.hits, 0.6 * scan.far_hits)
    return bool(far and place.fits < 0.4 * scan.hits)


@inline
def _surprise_or_starvation(evidence: Evidence, place: Any) -> float:
    return max(_surprise(evidence, place), 4.0 if _is_starved(evidence, place) else -math.inf)


@inline
def _lead(evidence: Evidence, rival: Any, tracked: Any) -> float:
    """Explaining short beams only adds to a lead that the rival has without them.

    The exception is a scan of which the tracked place explains next to nothing.
    """
    lead = misses(tracked) - misses(rival)
    if _is_starved(evidence, tracked) and rival.fits > 0.8 * evidence.tracker.scan.hits:
        return lead
    return min(lead, 2 * float(tracked.contradictions - rival.contradictions))


@inline
def drop_negligible(poses: PoseParticles) -> None:
    """Multiply each weight by `scratch`, and scale them so that the heaviest is 1."""
    most = 0.0
    for place in poses.places[: poses.place_count]:
        most = max(most, place.weight * place.scratch)
    for place in poses.places[: poses.place_count]:
        place.scratch *= (place.weight * place.scratch >= NEGLIGIBLE * most) / most
        place.scratch = 1.0 if abs(place.scratch - 1) < 1e-6 else place.scratch
    reweigh(poses)


@kernel
def judge(evidence: Evidence) -> bool:
    """Weigh the places by the latest scan. Returns whether a challenger took over."""
    tracker, poses = evidence.tracker, evidence.tracker.poses
    if tracker.dropped > 0.01:
        evidence.lost, evidence.sweeps = True, 0
    leader, places = heaviest_place(poses), poses.places[: poses.place_count]
    tracked, fewest, runner_up = places[leader], math.inf, 0.0
    for place in places:
        fewest = min(fewest, misses(place))
        runner_up = runner_up if are_neighbours(place, tracked) else max(runner_up, place.weight)
    odds = _STILL_TRACKED if evidence.tracking else _TRACKED
    protected = evidence.tracking = not evidence.lost and tracked.weight > odds * runner_up
    # Scans from one spot repeat the same evidence.
    novelty = min(_SAME_VIEW + travel(tracker.motion) / _NEW_VIEW_METRES, 1.0)
    winner = leader
    # Page's cumulative sum: a few contradictions count if they persist.
    surprise = _surprise_or_starvation(evidence, tracked)
    rise = novelty * (surprise - _USUAL_SURPRISE)
    evidence.suspicion = min(max(evidence.suspicion + rise, 0.0), 2 * _DOUBT)
    # Near returns fit many places, and may be people, so they win a challenger little.
    growth = _GROWTH ** (0.4 + 2 * tracker.scan.mass / max(tracker.scan.hits, 1))
    for place in places:
        ratio = tracked.weight / place.weight
        if protected:
            lead = _lead(evidence, place, tracked)
            gain = 1 / _odds(evidence, lead) if evidence.suspicion > 0 else 1.0
            place.scratch = min(gain, growth) * _odds(evidence, -lead) ** novelty
            if evidence.challenge and gain == 1 and not are_neighbours(place, tracked):
                place.scratch /= _GROWTH**novelty
        else:
            healed = ratio**_HEALING if ratio < 0.01 / NEGLIGIBLE else 1.0
            place.scratch = (_odds(evidence, misses(place) - fewest) * healed) ** novelty
    for number, place in enumerate(places):
        if place.weight * place.scratch > places[winner].weight * places[winner].scratch:
            winner = number
    displaced = evidence.challenge > 0 and not (
        evidence.lost or are_neighbours(places[winner], tracked)
    )
    if displaced:
        evidence.lost, evidence.sweeps = True, 0
    evidence.challenge = 0 if displaced else max(evidence.challenge - 1, 0)
    best = places[winner]
    evidence.suspicion *= winner == leader
    doubt = max(_surprise_or_starvation(evidence, best), evidence.suspicion * (best.shorts > _LEAD))
    evidence.doubtful = doubt > _DOUBT
    evidence.fewest_misses = fewest
    drop_negligible(poses)
    return displaced


@inline
def admit(evidence: Evidence, found: Any) -> float:
    """The weight of a newly found place, or 0. A better fit of a place replaces it."""
    poses, missed = evidence.tracker.poses, misses(found)
    gain = max(evidence.fewest_misses - missed, 0.0)
    weight = _odds(evidence, missed - evidence.fewest_misses)
    if not evidence.lost:
        tracked = poses.places[heaviest_place(poses)]
        lead = min(_lead(evidence, found, tracked), found.fits - tracked.fits + tracked.silences)
        credible = _surprise(evidence, found) < 2 and found.fits > 0.6 * evidence.tracker.scan.hits
        weight *= _ENTRY * (credible and _per_sixty(evidence, lead) >= _LEAD)
    if weight < NEGLIGIBLE:
        return 0.0
    for place in poses.places[: poses.place_count]:
        behind = misses(place) - evidence.fewest_misses
        place.scratch = 1.0
        if evidence.lost or place.weight <= _ENTRY:
            place.scratch = _odds(evidence, behind + gain) / _odds(evidence, behind)
        if is_near(place, found.x, found.y, found.heading, 1.0):
            if place.weight > 0.5 * weight and misses(place) <= missed:
                return 0.0
            place.scratch, weight = 0.0, max(weight, place.weight)
    evidence.fewest_misses -= gain
    evidence.challenge = 0 if evidence.lost else _CHALLENGE_SCANS
    reweigh(poses)
    return weight


@inline
def conclude(evidence: Evidence) -> None:
    """Learn what a true place's fit is like, and judge the best place by that."""
    scan, poses = evidence.tracker.scan, evidence.tracker.poses
    best = poses.places[heaviest_place(poses)]
    surprise = _surprise_or_starvation(evidence, best)
    odds = evidence.elsewhere * math.exp(min(max(1.5 * (surprise - 2), -2.0), 4.0))
    evidence.elsewhere = min(max(odds, _LEAST_ELSEWHERE), _MOST_ELSEWHERE)
    if best.fits > 0.5 * scan.hits > 0 and not evidence.challenge:
        silences = best.silences / (best.silences + scan.hits)
        evidence.usual_silences += 2 * _RATE * (silences - evidence.usual_silences)
        share = min(best.contradictions / scan.usable, 2 * evidence.usual_misses + 0.05)
        excess = _per_sixty(evidence, best.contradictions - evidence.usual_misses * scan.usable)
        evidence.usual_variance += _RATE * (min(excess**2, 100.0) - evidence.usual_variance)
        evidence.usual_misses += _RATE * (share - evidence.usual_misses)
    scan.silence_weight = silence_weight(evidence.usual_silences)


@shared
def silence_weight(usual_silences: float) -> float:
    """A missing return says little where they are common, as among dark or shiny surfaces."""
    return min(max(-0.2 * math.log(usual_silences + 1e-3), 0.1), 0.6)


@inline
def share_of(poses: PoseParticles, place: Any) -> float:
    total = poses.places[REST].weight
    for other in poses.places[: poses.place_count]:
        total += other.weight
    return float(place.weight / total)


@inline
def probability(evidence: Evidence, place: Any) -> float:
    unsearched = 3.0 * 0.05**evidence.sweeps if evidence.lost else 0.0
    return share_of(evidence.tracker.poses, place) / (1 + evidence.elsewhere + unsearched)
