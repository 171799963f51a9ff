"""Tiger solved three ways from one model, and the same comparison on door worlds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pomcp_agent.agent.online import Agent
from pomcp_agent.agent.policy import PolicyAgent
from pomcp_agent.errors import PomcpError
from pomcp_agent.learn.inputs import Encoder
from pomcp_agent.learn.network import Network, new_network
from pomcp_agent.learn.q_learning import Actors, fit_q, greedy_returns
from pomcp_agent.learn.training import Point, one_torch_thread
from pomcp_agent.loading import load
from pomcp_agent.loop.runner import run
from pomcp_agent.loop.simulator import Simulator
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.struct import Floats
from pomcp_agent.offline.machines import ControllerPolicy
from pomcp_agent.offline.solving import Solution, solve

ACCURACIES = (0.95, 0.85, 0.75, 0.65, 0.55)
DOOR_SIZES = (1, 2, 4, 8)
LISTEN = 0
_WIDTH, _MAX_COUNT, _PROBED, _PROBE_STEPS, _JUDGED, _DOOR_EPISODES = 32, 20, 256, 40, 10_000, 60


class Thresholds(NamedTuple):
    accuracy: float
    solution: Solution
    returns: list[float]  # of opening at a lead of 1, 2, ... growls
    best_count: int
    solver_count: int
    solver_threshold: float

    def confidence(self, count: Any) -> Any:
        return 1 / (1 + ((1 - self.accuracy) / self.accuracy) ** count)


class Probe(NamedTuple):
    r_squared: float
    truth: Floats
    guess: Floats


class Learner(NamedTuple):
    core: str
    seed: int
    mean_return: float
    stderr: float
    curve: list[Point]
    probe: Probe
    untrained: Probe


@dataclass
class Findings:
    thresholds: Thresholds
    learners: list[Learner] = field(default_factory=list)
    sweep: list[Thresholds] = field(default_factory=list)
    doors: list[dict[str, Any]] = field(default_factory=list)


def counting(lead: int) -> ControllerPolicy:
    """Listens until one side leads by so many growls."""
    nodes: dict[Any, Any] = {}
    for count in sorted(range(-lead, lead + 1), key=abs):
        links = {"hear-left": count + 1, "hear-right": count - 1}
        opening = "open-right" if count > 0 else "open-left"
        nodes[count] = ("listen", links) if abs(count) < lead else (opening, {"*": 0})
    return ControllerPolicy(nodes)


def study_thresholds(accuracy: float) -> Thresholds:
    if not 0.5 < accuracy < 1:
        raise PomcpError(f"accuracy must lie between 0.5 and 1, not {accuracy!r}")
    world = load("tiger", accuracy=accuracy)
    solution = solve(world, precision=1e-7, time=5)
    returns = [counting(lead).evaluate(world) for lead in range(1, _MAX_COUNT + 1)]
    vectors, actions = solution.policy.table()
    beliefs = np.linspace(0.5, 1, 20_001)
    threshold = beliefs[
        np.argmax(actions[(vectors @ [beliefs, 1 - beliefs]).argmax(axis=0)] != LISTEN)
    ]
    lead = math.log(threshold / (1 - threshold)) / math.log(accuracy / (1 - accuracy))
    return Thresholds(
        accuracy, solution, returns, int(np.argmax(returns)) + 1, math.ceil(lead), float(threshold)
    )


def probe(network: Network, accuracy: float, seed: int) -> Probe:
    """A linear map from the memory to the exact belief, judged on other episodes than it is fit on.

    The episodes follow one fixed policy, so that every network is asked about the same beliefs.
    """
    actors, rng = Actors(network, 2 * _PROBED, seed), np.random.default_rng(seed)
    leads, memories, beliefs = np.zeros(2 * _PROBED), [], []
    for _ in range(_PROBE_STEPS):
        actors.remember()
        beliefs.append(1 / (1 + ((1 - accuracy) / accuracy) ** leads))
        memories.append(np.c_[actors.memory[:, :_WIDTH], np.ones(len(leads))])
        opens = rng.random(len(leads)) < np.where(np.abs(leads) >= 2, 0.5, 0.03)
        actors.act(np.where(opens, 1 + (leads > 0), LISTEN))
        leads = np.where(opens, 0, leads + 1 - 2 * actors.worlds.observations[:, 0])
    (known, held), (taught, truth) = (
        [part.reshape(_PROBED * _PROBE_STEPS, -1) for part in np.split(np.swapaxes(rows, 0, 1), 2)]
        for rows in (np.array(memories), np.array(beliefs))
    )
    guess = held @ np.linalg.lstsq(known, taught, rcond=1e-4)[0]
    return Probe(float(1 - np.mean((guess - truth) ** 2) / truth.var()), truth[:, 0], guess[:, 0])


def study_learner(accuracy: float, core: str, seconds: float, seed: int) -> Learner:
    """It is judged over 180 steps, so that the return compares with the endless optimum."""
    world = load("tiger", accuracy=accuracy)
    network, curve = new_network(Encoder(Runtime(world)), core, _WIDTH, seed, "cpu"), []
    with one_torch_thread():
        untrained = probe(network, accuracy, seed + 3)
        fit_q(network, "r2d2", seconds, seed, lambda point, _: curve.append(point))
        returns = greedy_returns(network, _JUDGED, seed + 2, 180)
        error = float(returns.std() / math.sqrt(len(returns)))
        return Learner(
            core,
            seed,
            float(returns.mean()),
            error,
            curve,
            probe(network, accuracy, seed + 3),
            untrained,
        )


def study_doors(size: int, seconds: float, seed: int) -> dict[str, Any]:
    """A corridor with `size` doors on each side of an alcove."""
    wing = ".D" * size
    plan = f"G{wing}.{wing[::-1]}S\n{'#' * (2 * size + 1)}.{'#' * (2 * size + 1)}"
    world: Any = load("doors", plan=plan)
    row: dict[str, Any] = {"doors": 2 * size}
    network = new_network(Encoder(Runtime(world)), "gru", _WIDTH, seed, "cpu")
    with one_torch_thread():
        fit_q(network, "r2d2", seconds, seed, lambda *_: None)
    agents: dict[str, Callable[[], Agent]] = {
        "offline solver": lambda: PolicyAgent(world, solve(world, time=seconds), budget=0.001),
        "online search": lambda: Agent(world, budget=0.001),
        "recurrent agent": lambda: PolicyAgent(world, network.export(sharpness=1e4), budget=0.001),
    }
    for name, build in agents.items():
        try:
            results = run(build(), Simulator(world), episodes=_DOOR_EPISODES, seed=seed)
            row[name] = results.mean_return, results.stderr
        except PomcpError as error:
            if "too large to solve" not in str(error):
                raise
            row[name] = None
    return row | {"states": world.state_count}
