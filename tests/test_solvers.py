import itertools

import numpy as np
import pytest
from corpus import for_each_file, model_file
from hypothesis import given
from hypothesis import strategies as st
from models import Corridor, Scanner, Tiger
from scipy import sparse
from truth import expectimax, random_model

import pomcp_agent as pa

METHODS = ("sarsop", "pbvi", "exact", "qmdp")


def four_cells():
    right, left = np.eye(5, k=1), np.eye(5, k=-1)
    right[4, 4] = left[0, 0] = 1
    rewards = [[-1, -1, -1, 9, 0], [-1] * 5]
    return pa.TableModel(
        states=5, actions=2, transitions=[right, left], rewards=rewards, terminal=[4], discount=0.9
    )


def ring(size):
    step = sparse.eye_array(size, k=1) + sparse.eye_array(size, k=1 - size)
    parity = sparse.csr_array((np.ones(size), (np.arange(size), np.arange(size) % 2)))
    return pa.TableModel(
        states=size,
        actions=1,
        observations=2,
        transitions=[step],
        sensor=[parity],
        rewards=np.ones((1, size)),
        discount=0.5,
    )


@pytest.mark.parametrize("solver", [pa.value_iteration, pa.policy_iteration])
def test_the_corridor_has_its_known_values(solver):
    solved = solver(four_cells())
    assert solved.values[:4] == pytest.approx([3.85, 5.39, 7.10, 9.00], abs=0.005)
    assert list(solved.policy[:4]) == [0] * 4


def test_three_sweeps_are_three_steps_of_backward_induction():
    assert pa.value_iteration(four_cells(), sweeps=3).values[0] == pytest.approx(-2.71)
    assert pa.backward_induction(four_cells(), 3).values[3, 0] == pytest.approx(-2.71)


@given(st.integers(0, 10**6))
def test_mdp_solvers_find_the_best_of_all_policies(seed):
    model, tables = random_model(seed, states=3, actions=2)
    states, best = np.arange(3), np.full(3, -np.inf)
    for policy in itertools.product(range(2), repeat=3):
        system = np.eye(3) - 0.9 * tables["transitions"][policy, states]
        best = np.maximum(best, np.linalg.solve(system, tables["rewards"][policy, states]))
    assert pa.value_iteration(model).values == pytest.approx(best)
    assert pa.policy_iteration(model).values == pytest.approx(best)


@pytest.mark.parametrize(
    ("method", "lower", "upper"),
    [("sarsop", 19.37, 19.37), ("exact", 19.37, 19.37), ("pbvi", 19.37, None), ("qmdp", None, 189)],
)
def test_tiger(method, lower, upper):
    solution = pa.solve(pa.load("tiger"), method)
    assert (solution.lower, solution.upper) == pytest.approx((lower, upper), abs=0.003)
    assert [solution.policy.action([p, 1 - p]) for p in (0.01, 0.5, 0.99)] == [1, 0, 2]


def within(low, high):
    return pytest.approx((low + high) / 2, abs=(high - low) / 2 + 1e-5)


@given(
    st.integers(0, 10**6), st.integers(1, 4), st.sampled_from([0.9, 1.0]), st.sampled_from(METHODS)
)
def test_finite_horizons_agree_with_expectimax(seed, horizon, discount, method):
    model, _ = random_model(seed, discount=discount, horizon=horizon)
    solution, truth = pa.solve(model, method, precision=1e-5), expectimax(model, horizon)
    assert (solution.lower, solution.upper) == {
        "sarsop": (within(truth - 1e-4, truth), within(truth, truth + 1e-4)),
        "exact": (within(truth - 1e-4, truth), within(truth, truth + 1e-4)),
        "pbvi": (within(truth - 0.05, truth), None),
        "qmdp": (None, within(truth, truth + 20 * horizon)),
    }[method]


def has_bounds(row):
    return row["lower"] != "NA" and "DD" not in row["file"]


def solve_within_sarsops_bounds(row, time):
    solution = pa.solve(pa.load(model_file(row["file"])), time=time)
    lower, upper = float(row["lower"]), float(row["upper"])
    slack = 1e-4 * max(abs(lower), abs(upper))
    assert solution.lower <= min(upper + slack, solution.upper + 1e-9)
    assert solution.upper >= lower - slack
    return solution


@for_each_file(lambda row: has_bounds(row) and not row["note"].startswith("converged"))
def test_bounds_overlap_sarsops(row):
    solve_within_sarsops_bounds(row, 0.2)


@for_each_file(lambda row: has_bounds(row) and row["note"].startswith("converged"))
def test_bounds_meet_where_sarsops_do(row):
    solution = solve_within_sarsops_bounds(row, 30)
    assert solution.upper - solution.lower <= 1e-3


@for_each_file(lambda row: row["lower"] == "NA" and row["V3"] != "NA")
@pytest.mark.parametrize("method", ["exact", "sarsop"])
def test_costs_and_a_discount_of_one(row, method):
    solution = pa.solve(pa.load(model_file(row["file"])), method, horizon=3, precision=1e-5)
    assert [solution.lower, solution.upper] == pytest.approx([float(row["V3"])] * 2, rel=1e-4)


@pytest.mark.parametrize("method", ["sarsop", "pbvi", "exact"])
def test_ctrl_c_keeps_the_policy_so_far(method):
    def interrupt(progress):
        raise KeyboardInterrupt

    model, _ = random_model(3, states=8, discount=0.99)
    solution = pa.solve(model, method, on_progress=interrupt, precision=1e-9)
    assert solution.stop_reason == "interrupted"
    assert solution.policy.action(np.full(8, 1 / 8)) in range(3)


@pytest.mark.parametrize(("limit", "reason"), [({"time": 0.05}, "time"), ({"memory": 1}, "memory")])
def test_a_limit_leaves_valid_bounds_that_only_tighten(limit, reason):
    model, _ = random_model(5, states=40, observations=6, density=0.1, discount=0.98)
    solution = pa.solve(model, precision=1e-9, **limit)
    _, lower, upper = np.array(solution.history).T
    assert solution.stop_reason == reason
    assert (np.diff(lower) >= -1e-6).all() and (np.diff(upper) <= 1e-6).all()
    assert lower[-1] < upper[-1]


def test_a_class_model_is_solved_from_sampled_tables():
    solution = pa.solve(Tiger())
    assert solution.sampled and solution.lower == pytest.approx(19.37, abs=0.5)
    assert not pa.solve(pa.load("tiger")).sampled


@pytest.mark.parametrize("method", METHODS)
def test_solvers_respect_legal_actions_and_terminal_states(method):
    solution = pa.solve(Corridor(), method)
    known = [bound for bound in (solution.lower, solution.upper) if bound is not None]
    assert known == pytest.approx([10 * 0.9**4 - (1 - 0.9**4) / 0.1] * len(known), abs=2e-3)


def test_100000_sparse_states_are_solved():
    solution = pa.solve(ring(100_000))
    assert (solution.lower, solution.upper) == pytest.approx((2, 2), abs=1e-3)


@pytest.mark.parametrize(
    ("model", "horizon"), [(pa.load("doors"), None), (Scanner(), None), (ring(1000), 5000)]
)
def test_a_model_too_large_to_solve_is_pointed_to_the_planner(model, horizon):
    with pytest.raises(pa.PomcpError, match="online"):
        pa.solve(model, horizon=horizon)


def test_the_solve_command_saves_a_policy_and_a_picture(pomcp, tmp_path):
    solved = pomcp("solve", "tiger", "--out", "t.policy", "--plot", "t.png", "--json")
    assert '"lower": 19.37' in solved.stdout
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")
    assert pa.load_policy(tmp_path / "t.policy").value([0.5, 0.5]) == pytest.approx(19.37, abs=0.01)
