"""The short offline solve that guides the search of a finite model by default."""

import contextlib
import dataclasses
import hashlib

import numpy as np

from pomcp_agent.errors import PomcpError
from pomcp_agent.guides.belief import BeliefGuide
from pomcp_agent.guides.sketch import sketch_of, with_sharp_sensor
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.model.tables import TableModel
from pomcp_agent.model.values import reward_scale
from pomcp_agent.native import cache
from pomcp_agent.native.clock import NEVER, now
from pomcp_agent.offline.alpha import AlphaPolicy
from pomcp_agent.offline.point_based import Sarsop
from pomcp_agent.offline.problem import Problem
from pomcp_agent.offline.solver import Limits, OutOfRoom
from pomcp_agent.offline.solving import load_kernels
from pomcp_agent.offline.tabulate import SampledModel, tables_for, try_tabulating
from pomcp_agent.values.effort import Effort

_WORK = 1_200_000_000
_SOLVING_NS, _EFFORT_SHARE = 1_700_000_000, 0.9
_MEMORY = 768 << 20
_PRECISION = 1e-4  # of the reward scale
_MAX_PAIRS, _MAX_STATES, _MAX_ENTRIES = 20_000, 200_000, 4_000_000
_SAMPLING_SECONDS, _PATIENT_SAMPLING_SECONDS = 0.7, 10.0
_MIN_BACKUPS = 300  # after fewer, the vectors know less than the visible values do


def _digest(problem: Problem) -> str:
    hashed = hashlib.sha256(repr((problem.discount, problem.horizon, problem.states)).encode())
    for matrix in (problem.dynamics, problem.sensing, problem.roots):
        for array in (matrix.offsets, matrix.columns, matrix.probabilities):
            hashed.update(array.data)
    hashed.update(problem.rewards.data)
    hashed.update(problem.allowed.data)
    return hashed.hexdigest()


def presolve(
    tables: TableModel, timed: bool, effort: Effort | None = None
) -> tuple[AlphaPolicy, float, bool]:
    """A policy, the factor for its values, and whether the solve got far enough to be trusted.

    Work is counted, not timed, so the result repeats. Only a `timed` solve lets the clock end it,
    and such a result is not cached. An `effort` sets both limits, and is charged.
    """
    problem = Problem.of(tables, tables.horizon)
    # Rounded, so that every scale of reward gives the very same problem.
    scale = reward_scale(problem.rewards) or 1.0
    rewards = (problem.rewards / scale).astype(np.float32).astype(np.float64)
    problem = dataclasses.replace(problem, rewards=rewards)
    share = min(_EFFORT_SHARE * effort.work_left / _SOLVING_NS, 1.0) if effort else 1.0
    key = f"presolve {_digest(problem)} {share} {cache.source_digest(__name__)}"
    saved = cache.load(key)
    if saved is None:
        with effort.compiling() if effort else contextlib.nullcontext():
            load_kernels("sarsop")
        deadline = now() + _SOLVING_NS if timed else NEVER
        deadline = effort.deadline_for(_EFFORT_SHARE) if effort else deadline
        solver = Sarsop(problem, Limits(_PRECISION, deadline, _MEMORY, int(share * _WORK)))
        with contextlib.suppress(OutOfRoom):
            for _ in solver.run():
                if now() >= deadline:
                    break
        trials = solver.trials
        trusted = trials.backups >= _MIN_BACKUPS or trials.highest - trials.lowest <= _PRECISION
        saved = solver.policy(), trusted
        if now() < deadline:
            cache.save(key, saved)
        if effort:
            effort.check_deadline(deadline)
    if effort:
        effort.spend(share * _SOLVING_NS)
    return saved[0], scale, saved[1]


def sketched_guide(
    sketch: TableModel, timed: bool, effort: Effort | None = None
) -> BeliefGuide | None:
    policy, scale, trusted = presolve(with_sharp_sensor(sketch), timed, effort)
    if len(policy.groups) > 1:  # the solver never met the beliefs that span its groups
        policy = AlphaPolicy.of_groups(policy.groups[:-1], policy.floor, policy.layers)
    written = not isinstance(sketch, SampledModel)
    return BeliefGuide(policy, sketch, scale=scale, by_hypothesis=written) if trusted else None


def solved_guide(runtime: Runtime, timed: bool) -> BeliefGuide:
    if guide := solved_guide_if_useful(runtime, timed):
        return guide
    tables = tables_for(runtime)
    policy, scale, _ = presolve(tables, timed)
    return BeliefGuide(policy, tables, scale=scale)


def solved_guide_if_useful(runtime: Runtime, timed: bool) -> BeliefGuide | None:
    if not runtime.compiled:
        return None
    seconds = _SAMPLING_SECONDS if timed else _PATIENT_SAMPLING_SECONDS
    tables = try_tabulating(runtime, _MAX_PAIRS, seconds)
    if isinstance(tables, str):
        sketch = sketch_of(runtime)
        return sketched_guide(sketch, timed) if sketch else None
    layers, entries = (
        tables.horizon or 1,
        len(tables.dynamics.columns) + len(tables.sensing.columns),
    )
    if layers * tables.state_count > _MAX_STATES or layers * entries > _MAX_ENTRIES:
        return None
    try:
        policy, scale, trusted = presolve(tables, timed)
    except PomcpError:  # too large for the memory of a presolve
        return None
    return BeliefGuide(policy, tables, scale=scale) if trusted else None
