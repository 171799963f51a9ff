"""Policies that keep no belief: finite-state controllers, and rules over recent observations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pomcp_agent.errors import PomcpError, unknown_name
from pomcp_agent.model.contract import Declaration, Model, Names
from pomcp_agent.native.struct import Floats, Words
from pomcp_agent.offline.problem import MAX_ENTRIES, Problem
from pomcp_agent.offline.tabulate import tabulate

Name = int | str
ANY_OBSERVATION = "*"
MAX_LINKS = 2_000_000


class Machine(NamedTuple):
    """A controller in one model's indices. It starts in node 0."""

    actions: Words  # (nodes)
    successors: Words  # (nodes, observations)

    def values(self, problem: Problem) -> Floats:
        """(nodes, states): the exact return, from one sparse linear system."""
        from scipy import sparse
        from scipy.sparse import linalg

        size, nodes = problem.states, len(self.actions)
        if nodes * max(len(problem.dynamics.columns), size) // problem.actions > MAX_ENTRIES:
            raise PomcpError(f"{nodes:,} nodes by {size:,} states are too many to evaluate exactly")
        rows = []
        for action, successors in zip(self.actions, self.successors, strict=True):
            seen = problem.sensing_of(action).tocoo()
            onward = (seen.data, (seen.row, successors[seen.col] * size + seen.row))
            rows.append(
                problem.dynamics_of(action) @ sparse.csr_array(onward, (size, nodes * size))
            )
        step = problem.discount * sparse.vstack(rows, format="csr")
        rewards = problem.penalised_rewards[self.actions].ravel()
        if problem.horizon is None:
            values = linalg.spsolve((sparse.eye_array(len(rewards)) - step).tocsc(), rewards)
        else:
            values = rewards
            for _ in range(problem.horizon - 1):
                values = rewards + step @ values
        return np.reshape(values, (nodes, size))


def _observations(declaration: Declaration) -> Names:
    if declaration.observations is None:
        raise PomcpError(f"this policy needs a list of `observations`; {declaration.name} has none")
    return declaration.observations


class _Finite:
    def machine(self, declaration: Declaration) -> Machine:
        raise NotImplementedError

    def evaluate(self, model: Model) -> float:
        """The exact expected return from the start."""
        tables = tabulate(model)
        problem, machine = Problem.of(tables, tables.horizon), self.machine(tables.declaration)
        roots, values = problem.roots, machine.values(problem)
        nodes = np.zeros(len(roots.offsets) - 1, np.int64)
        if problem.first_observations is not None:
            nodes = machine.successors[0, problem.first_observations]
        value = float(values[nodes[roots.row_of_entries()], roots.columns] @ roots.probabilities)
        if value < problem.value_range[0] - 1e-6 * problem.value_span:
            raise PomcpError("the policy can take an action in a state where it is not legal")
        return value


@dataclass(frozen=True)
class ControllerPolicy(_Finite):
    """A finite-state controller: {node: (action, {observation: next node})}.

    It starts in the first node. The observation "*" stands for all that are not listed.
    """

    nodes: Mapping[Name, tuple[Name, Mapping[Name, Name]]]

    def __post_init__(self) -> None:
        if not isinstance(self.nodes, Mapping) or not self.nodes:
            raise PomcpError("a controller is a mapping with at least one node")
        for name, node in self.nodes.items():
            if not (
                isinstance(node, tuple | list) and len(node) == 2 and hasattr(node[1], "items")
            ):
                raise PomcpError(f"the node {name!r} must be (action, {{observation: next node}})")
            for target in node[1].values():
                if target not in self.nodes:
                    raise PomcpError(unknown_name("node", target, map(str, self.nodes)))

    def machine(self, declaration: Declaration) -> Machine:
        observations = _observations(declaration)
        number = {name: index for index, name in enumerate(self.nodes)}
        successors = np.full((len(number), len(observations)), -1)
        for (name, (_, links)), row in zip(self.nodes.items(), successors, strict=True):
            for seen in sorted(links, key=lambda seen: seen != ANY_OBSERVATION):
                columns = slice(None) if seen == ANY_OBSERVATION else observations.index(seen)
                row[columns] = number[links[seen]]
            if row.min() < 0:
                missing = observations.names[row.argmin()]
                raise PomcpError(f"the node {name!r} has no next node for {missing!r}")
        actions = [declaration.actions.index(action) for action, _ in self.nodes.values()]
        return Machine(np.array(actions), successors)


@dataclass(frozen=True)
class MemoryPolicy(_Finite):
    """Looks the last `length` observations up in `rules`, oldest first, or takes `default`.

    The memory is shorter at the start, and is emptied after the actions in `forget_after`.
    """

    length: int
    rules: Mapping[Any, Name]
    default: Name
    forget_after: Sequence[Name] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.length, int) or self.length < 0:
            raise PomcpError(f"length must be a whole number from 0 up, not {self.length!r}")
        rules = {k if isinstance(k, tuple) else (k,): action for k, action in self.rules.items()}
        object.__setattr__(self, "rules", rules)
        for window in rules:
            if len(window) > self.length:
                raise PomcpError(f"the rule for {window!r} is longer than the memory")

    def machine(self, declaration: Declaration) -> Machine:
        observations, index_of = _observations(declaration), declaration.actions.index
        rules = {tuple(map(observations.index, k)): index_of(a) for k, a in self.rules.items()}
        default, forgetting = index_of(self.default), set(map(index_of, self.forget_after))
        windows: list[tuple[int, ...]] = [()]
        number, actions, successors = {windows[0]: 0}, [], []
        for window in windows:
            if len(windows) * len(observations) > MAX_LINKS:
                raise PomcpError(f"a memory of {self.length} needs over {MAX_LINKS:,} links")
            actions.append(rules.get(window, default))
            for seen in range(len(observations)):
                keeps = self.length and actions[-1] not in forgetting
                following = (*window, seen)[-self.length :] if keeps else ()
                if number.setdefault(following, len(windows)) == len(windows):
                    windows.append(following)
                successors.append(number[following])
        return Machine(np.array(actions), np.reshape(successors, (len(actions), -1)))
