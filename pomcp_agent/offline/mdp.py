"""Solvers for a finite model whose state is taken to be visible."""

import math
from typing import NamedTuple

import numpy as np

from pomcp_agent.errors import PomcpError, check_count
from pomcp_agent.model.contract import Model
from pomcp_agent.model.values import sweep
from pomcp_agent.native.struct import Floats, Words
from pomcp_agent.offline.problem import MAX_ENTRIES, Problem, too_large
from pomcp_agent.offline.tabulate import tabulate

_MAX_SWEEPS = 10_000_000


class MdpSolution(NamedTuple):
    values: Floats  # (states); from backward induction, (horizon + 1, states) by steps left
    policy: Words  # (states); from backward induction, row k is for k + 1 steps left
    iterations: int


def _problem(model: Model, discounted: bool) -> Problem:
    tables = tabulate(model)
    if discounted and tables.discount == 1:
        raise PomcpError("a discount of 1 needs a horizon: use backward_induction")
    return Problem.of(tables, tables.horizon)


def value_iteration(
    model: Model, *, precision: float = 1e-9, sweeps: int | None = None
) -> MdpSolution:
    """Synchronous sweeps from zero, until the values are within `precision` or for `sweeps`."""
    problem = _problem(model, discounted=sweeps is None)
    rows, discount = problem.dynamics, problem.discount
    tables = (rows.offsets, rows.columns, rows.probabilities, problem.penalised_rewards, discount)
    old, new, done, change = np.zeros(problem.states), np.zeros(problem.states), 0, math.inf
    enough = -1.0 if sweeps is not None else max(precision * (1 - discount), 1e-15 * problem.unit)
    while change > enough and done < (_MAX_SWEEPS if sweeps is None else sweeps):
        change = sweep(*tables, old, new)
        old, new, done = new, old, done + 1
    return MdpSolution(old, problem.action_values(old).argmax(axis=0), done)


def policy_iteration(model: Model) -> MdpSolution:
    """Alternates an exact sparse evaluation with greedy improvement."""
    from scipy import sparse
    from scipy.sparse import linalg

    problem = _problem(model, discounted=True)
    states, dynamics = np.arange(problem.states), problem.dynamics.to_scipy(problem.states)
    policy, done = problem.penalised_rewards.argmax(axis=0), 0
    while True:
        step = problem.discount * dynamics[policy * problem.states + states]
        system = (sparse.eye_array(problem.states) - step).tocsc()
        values = np.atleast_1d(linalg.spsolve(system, problem.rewards[policy, states]))
        options, done = problem.action_values(values), done + 1
        held = options[policy, states]
        better = options.max(axis=0) > held + 1e-12 * max(problem.unit, np.abs(held).max())
        if not better.any():
            return MdpSolution(values, policy, done)
        policy = np.where(better, options.argmax(axis=0), policy)


def backward_induction(model: Model, horizon: int | None = None) -> MdpSolution:
    """For the model's own horizon, or the given one."""
    problem = _problem(model, discounted=False)
    steps = check_count("horizon", problem.horizon if horizon is None else horizon)
    if steps * problem.states > MAX_ENTRIES:
        raise too_large(f"{problem.states:,} states by {steps:,} steps is over {MAX_ENTRIES:,}")
    values = np.zeros((steps + 1, problem.states))
    policy = np.zeros((steps, problem.states), np.int64)
    for left in range(steps):
        options = problem.action_values(values[left])
        values[left + 1], policy[left] = options.max(axis=0), options.argmax(axis=0)
    return MdpSolution(values, policy, steps)
