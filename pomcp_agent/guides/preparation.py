"""Derives values from a model's rules, checks by play which guide is best, and keeps the answer."""

import numbers
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.errors import PomcpError
from pomcp_agent.guides.belief import BeliefGuide
from pomcp_agent.guides.play_check import best_by_play
from pomcp_agent.guides.prepared import PreparedGuide
from pomcp_agent.guides.presolve import sketched_guide
from pomcp_agent.model.contract import provides
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native import cache
from pomcp_agent.offline.abstract_tables import abstract_tables
from pomcp_agent.offline.mdp import value_iteration
from pomcp_agent.planning.guide import Guide
from pomcp_agent.values.abstraction import find_abstraction
from pomcp_agent.values.effort import Effort, Report
from pomcp_agent.values.enumeration import NO_MASK, ValueTable, enumerate_values
from pomcp_agent.values.exploration import Explored, explore
from pomcp_agent.values.fitting import fit_values
from pomcp_agent.values.network import FittedValues
from pomcp_agent.values.projection import projected_values
from pomcp_agent.values.rare_outcomes import rare_ranges

DEFAULT_SECONDS, MAX_SECONDS = 10.0, 86_400.0
MAX_ACTIONS, MAX_STATE_WORDS = 1024, 8192
_MANY_ACTIONS = 32
_NEGLIGIBLE, _CLOSE = 0.01, 0.05  # of the variance of the values
_MANY_RULES = 128  # make a network so slow and noisy that even a rough table is better
_MOST_DISAGREEMENT = 0.75  # of their deviation
_EXPLORING, _FITTING = 0.05, 0.65  # shares of the effort left
_ENOUGH, _MOST_ATTEMPTS = 0.5, 3  # for work that the clock cut short


class Prepared(NamedTuple):
    name: str  # of the guide that won
    guide: Guide | None  # if it was derived here


class _Best(NamedTuple):
    """The fullest preparation in the cache."""

    seconds: float
    completed: float  # the share of its work that the clock allowed
    attempts: int


def check_seconds(name: str, seconds: Any) -> float:
    if isinstance(seconds, numbers.Real) and 0 <= float(seconds) <= MAX_SECONDS:
        return float(seconds)
    raise PomcpError(
        f"{name} must be a number of seconds from 0 to {MAX_SECONDS:g}, not {seconds!r}"
    )


def is_worth_preparing(runtime: Runtime) -> bool:
    """A world with a filter of its own, such as a map, brings its own values."""
    return (
        runtime.compiled
        and not provides(runtime.model, "own_belief")
        and 1 < len(runtime.declaration.actions) <= MAX_ACTIONS
        and runtime.state.words <= MAX_STATE_WORDS
    )


def _solved_abstraction(
    runtime: Runtime, explored: Explored, fitted: FittedValues, table: ValueTable, effort: Effort
) -> BeliefGuide | None:
    """Only if the abstraction keeps enough of the rules to give about the same values."""
    if not explored.observations_repeat or runtime.declaration.horizon:
        return None
    if not (tables := abstract_tables(runtime, explored, fitted, table, effort)):
        return None
    own, wanted = value_iteration(tables).values[: len(table.states)], table.values[:, 0]
    if np.abs(own - wanted).mean() > _MOST_DISAGREEMENT * wanted.std():
        return None
    return sketched_guide(tables, False, effort)


def _searches(
    explored: Explored, actions: int, values: ValueTable | FittedValues
) -> tuple[str, ...]:
    """A tree branches on actions and observations, so it suits few that often repeat."""
    if not explored.observations_repeat:
        return "particle", "tree", "lookahead"
    seeks_places = isinstance(values, FittedValues) and len(values.encoding.distances) > 0
    if actions > _MANY_ACTIONS or seeks_places:
        return "lookahead", "tree", "particle"
    return "tree", "lookahead", "particle"


def _candidates(runtime: Runtime, ranges: NDArray[Any], effort: Effort) -> dict[str, Guide | None]:
    """The likeliest to be best comes first."""
    explored = explore(runtime, effort, _EXPLORING)
    given = runtime, explored, ranges, effort
    values = enumerate_values(*given) or projected_values(*given) or fit_values(*given, _FITTING)
    found: dict[str, Guide | None] = {}
    for_tree, mask = values, NO_MASK
    if isinstance(values, FittedValues) and (
        abstraction := find_abstraction(runtime, explored, values, effort)
    ):
        table, mask = abstraction.table, abstraction.table.mask
        slow = len(values.encoding.rules) > _MANY_RULES
        for_tree = table if slow or abstraction.unexplained < _NEGLIGIBLE else values
        close = abstraction.unexplained < _CLOSE
        if close and (solved := _solved_abstraction(runtime, explored, values, table, effort)):
            found["solved abstraction, tree search"] = solved
    for search in _searches(explored, len(runtime.declaration.actions), values):
        own = values if search == "particle" else for_tree
        guide = PreparedGuide(runtime, own, explored.step_sizes, search, mask)
        found[guide.name] = guide
    return found


def _derive(runtime: Runtime, own: Guide | None, effort: Effort) -> Prepared:
    with effort.compiling():
        ranges = rare_ranges(runtime)
    prepared = _candidates(runtime, ranges, effort)
    written: dict[str, Guide | None] = {"heuristic": own, "none": None} if own else {"none": None}
    trusted = own or runtime.has("state_value")
    guides = {**written, **prepared} if trusted else {**prepared, **written}
    name = best_by_play(runtime, guides, ranges, effort)
    return Prepared(name, prepared.get(name))


def _key(runtime: Runtime, *more: object) -> str:
    return f"prepared {runtime.fingerprint} {cache.source_digest(__name__)} {more}"


def cached(runtime: Runtime, seconds: float, timed: bool) -> Prepared | None:
    """Without a clock, only what this very work would give. With one, anything as good."""
    best = cache.load(_key(runtime)) if timed else _Best(seconds, 1.0, 0)
    if best is None:
        return None
    enough = best.seconds * best.completed >= _ENOUGH * seconds
    if not (enough or (best.attempts >= _MOST_ATTEMPTS and best.seconds >= seconds)):
        return None
    found: Prepared | None = cache.load(_key(runtime, best.seconds, best.completed == 1))
    return found


def derive(
    runtime: Runtime, own: Guide | None, seconds: float, timed: bool, report: Report, late: float
) -> Prepared:
    effort = Effort(runtime, seconds, timed, report, late)
    found = _derive(runtime, own, effort)
    before = cache.load(_key(runtime)) or _Best(0.0, 1.0, 0)
    best, complete = _Best(seconds, effort.completed, before.attempts + 1), effort.completed == 1
    lost = cache.load(_key(runtime, before.seconds, before.completed == 1)) is None
    better = lost or seconds * effort.completed >= before.seconds * before.completed
    if better or complete:
        cache.save(_key(runtime, seconds, complete), found)
    cache.save(_key(runtime), best if better else before._replace(attempts=best.attempts))
    return found
