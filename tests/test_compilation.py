import enum
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytest
from models import Faulty, Tiger
from numba.core import event

import pomcp_agent as pa

MODEL = """
    import pomcp_agent as pa
    import helpers
    from helpers import BONUS

    class Paid(pa.Model):
        actions = ("work",)
        discount = 0.9

        def initial(self, rng):
            return 0

        def step(self, state, action, rng):
            return state, 0, helpers.wage() + BONUS + helpers.TABLE[1] + {own}, False
"""
HELPERS = """
    import numpy as np
    from deeper import rate

    BONUS = {bonus}
    TABLE = np.array([0, {table}])

    def wage():
        return {wage} + rate()
"""
PAY = """
import sys, pomcp_agent as pa
print(pa.Simulator(pa.load(sys.argv[1] + ":Paid")).step(0)[1])
"""


def write_payroll(write, own=1, bonus=10, table=100, wage=1000, rate=10_000):
    write("deeper.py", f"def rate():\n    return {rate}\n")
    write("helpers.py", HELPERS.format(bonus=bonus, table=table, wage=wage))
    return write("paid.py", MODEL.format(own=own))


def test_no_edit_in_any_file_is_answered_with_stale_code(write):
    numbers = {"own": 1, "bonus": 10, "table": 100, "wage": 1000, "rate": 10_000}
    for edited in (None, *numbers):
        if edited:
            numbers[edited] *= 2
        world = pa.load(f"{write_payroll(write, **numbers)}:Paid")
        assert pa.Simulator(world).step(0)[1] == sum(numbers.values())


def test_a_new_process_sees_an_edit_and_survives_a_damaged_cache(write, tmp_path, monkeypatch):
    monkeypatch.setenv("POMCP_CACHE_DIR", str(tmp_path / "cache"))

    def pay(**numbers):
        command = [sys.executable, "-c", PAY, write_payroll(write, **numbers)]
        return float(subprocess.run(command, capture_output=True, check=True).stdout)

    def entries():
        return {path: path.stat().st_ino for path in (tmp_path / "cache").iterdir()}

    assert pay() == 11_111
    first = entries()
    assert pay() == 11_111
    assert entries() == first
    assert pay(rate=20_000) == 21_111
    for path in entries():
        path.write_bytes(path.read_bytes()[:-9])
    assert pay() == 11_111


def test_neither_a_new_parameter_value_nor_a_tick_compiles():
    pa.Agent(Tiger(), simulations=10, guide="none")
    world = pa.load("doors-small")
    agent, robot = pa.Agent(world, budget=0.001), pa.Simulator(world)
    with event.install_recorder("numba:run_pass") as recorder:
        pa.Agent(Tiger(accuracy=0.6), simulations=10, guide="none").act()
    assert recorder.buffer == []
    with event.install_recorder("numba:compiler_lock") as recorder:  # loading takes it too
        pa.run(agent, robot, episodes=3, max_steps=10)
        agent.step(255), agent.step(None), agent.belief.set([robot.state]), agent.act()
    assert recorder.buffer == []


UNCOMPILABLE = """
    import json
    import pomcp_agent as pa

    class Odd(pa.Model):
        actions = ("go",)
        observations = ("seen",)
        discount = 0.9

        def initial(self, rng):
            return 0

        def step(self, state, action, rng):
            reward = json.loads("1.5")
            return state, 0, reward, True
"""


def test_a_model_that_cannot_compile_is_shown_its_line_and_runs_uncompiled(write):
    world = pa.load(f"{write('odd.py', UNCOMPILABLE)}:Odd")
    with pytest.raises(pa.ModelError, match=r"(?s)odd\.py:13\n.*json\.loads.*compile=False"):
        pa.Agent(world)
    assert pa.Agent(world, simulations=5, compile=False).act().values == pytest.approx([1.5])


class Heading(enum.IntEnum):
    LEFT = 0
    RIGHT = 1


class Cart(NamedTuple):
    position: float
    visits: np.ndarray


def clamp(number, limit=3.0):
    return max(-limit, min(limit, number))


@dataclass(frozen=True)
class Everything(pa.Model):
    """Uses each kind of state, parameter, helper and draw."""

    gains: np.ndarray = field(default_factory=lambda: np.array([-1.0, 1.0]))
    sides: tuple = (2, 3)

    actions = ("left", "right")
    discount = 0.9

    @cached_property
    def squares(self):
        return self.gains**2

    def initial(self, rng):
        return Cart(0, np.zeros(2, np.int32))  # the position widens to a float

    def push(self, action, rng):
        return self.gains[action] + rng.normal(0.0, 0.1) + rng.uniform(-0.1, 0.1)

    def step(self, state, action, rng):
        state.visits[action] += rng.integers(1, self.sides[1])
        after = state._replace(position=clamp(state.position + self.push(action, rng)))
        reading = (after.position > 0, rng.choice(3, p=np.array([0.2, 0.3, 0.5])))
        return after, reading, self.squares[action] * (action == Heading.RIGHT), False


def test_compiled_and_uncompiled_give_the_same_run():
    def trace(compile):
        robot = pa.Simulator(Everything(), seed=1, compile=compile)
        agent = pa.Agent(Everything(), simulations=10, seed=2, particles=50, compile=compile)
        decision, seen = agent.act(), []
        for _ in range(5):
            outcome = robot.step(decision.action)
            decision = agent.step(outcome[0])
            seen.append((outcome, robot.state.position, robot.state.visits.tolist()))
        return seen

    compiled = trace(True)
    assert compiled == trace(False)
    assert compiled[0][1] != int(compiled[0][1])


def test_step_changes_only_its_own_copy_of_an_array_state():
    agent = pa.Agent(Everything(), simulations=200, seed=0)
    agent.act()
    assert all(state.visits.tolist() == [0, 0] for state in agent.belief.sample(20))


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (0, r"Faulty\.step\(state=3, action='go'\).*NaN"),
        (1, r"Faulty\.step\(state=3, action='go'\).*out of bounds"),
        (2, r"Faulty\.step\(state=3, action='go'\).*not an index"),
        (3, r"Faulty\.step\(state=3, action='go'\).*division by zero"),
        (4, r"Faulty\.log_likelihood\(.*state=3.*NaN"),
    ],
)
def test_a_fault_at_run_time_names_the_method_and_inputs(fault, message, compile):
    with pytest.raises(pa.ModelError, match=message):
        agent = pa.Agent(Faulty(fault), simulations=20, compile=compile)
        for _ in range(4):
            agent.step("nothing", action="go")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"discount": 1}, "needs a `horizon`"),
        ({"discount": 95}, "from 0 to 1"),
        ({"actions": "listen"}, "tuple of names"),
        ({"actions": ("a", "a")}, "declared twice"),
        ({"step": lambda self, state, action, rng: (state, 0, 0.0)}, "must return"),
        ({"initial": lambda self, rng: {"x": 1}}, "is a dict"),
        ({"initial": lambda self, rng: np.random.randint(2)}, "global random generator"),
        ({"initial": lambda self, rng: np.zeros(10**5)}, "the limit is"),
    ],
)
def test_a_broken_contract_is_explained(members, message):
    with pytest.raises(pa.ModelError, match=message):
        pa.Agent(type("Variant", (Tiger,), members)())
