"""Looks for mistakes in a model by running it."""

import difflib
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pomcp_agent.errors import ModelError
from pomcp_agent.model import call as requests
from pomcp_agent.model import sampling
from pomcp_agent.model.contract import METHODS, Model, provides
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.rng import Stream, stream_seed
from pomcp_agent.native.struct import Floats, Words

_CALLED = (*METHODS, "guide", "sketch", "coarse", "draw")
_MEMBERS = (*_CALLED, "observations", "horizon", "max_steps", "bounds_check")
_MAX_PAIRS, _SECONDS = 400, 2.0
_MAX_REPORTED = 5  # of each kind
_TOTAL_TOLERANCE = 1e-4
_FALSE_ALARM = 1e-10  # for each comparison of a frequency with a probability
_OWN_GROUP = 50  # next states drawn less often are tested together


class Problem(NamedTuple):
    kind: str
    message: str


def _misspelled(model: Model) -> Iterator[Problem]:
    for name in dir(model):
        for member in difflib.get_close_matches(name, _MEMBERS, n=1, cutoff=0.85):
            method = callable(getattr(type(model), name, None))
            if not hasattr(model, member) and method == (member in _CALLED):
                cause = "is not part of the model contract and is ignored"
                yield Problem("name", f"`{name}` {cause}; did you mean `{member}`?")


def _distinct(rows: Words) -> tuple[Words, Words]:
    """The distinct rows, and which of them each row is."""
    rows = np.ascontiguousarray(rows)
    keys = rows.view(np.dtype((np.void, rows.shape[1] * rows.itemsize))).ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return rows[first], inverse


class _Trial:
    def __init__(self, runtime: Runtime, seed: int, effort: int) -> None:
        self.runtime, self.effort = runtime, effort
        self.connection = Connection(runtime, stream_seed(seed, Stream.ANALYSIS))
        self.chooser = np.random.default_rng(seed)

    def _run(self, kernel: Any, *arguments: Any) -> Any:
        return self.connection.run(kernel, self.connection.call, *arguments)

    def _show(self, state: Words) -> str:
        return self.runtime.show_state(self.runtime.state.read(state.ctypes.data))

    def random_walk(self) -> Words:
        """Distinct states that random walks reach. Every method is called on the way."""
        runtime = self.runtime
        count = min(self.effort // 10, (64 << 20) // (8 * runtime.state.words))
        states = np.zeros((count, runtime.state.words), np.int64)
        scratch = np.zeros(runtime.state.words + runtime.observation.words + 1, np.int64)
        present = np.array([runtime.has(method) for method in METHODS])
        self._run(sampling.random_walk, states, scratch, present, runtime.declaration.episode_steps)
        return _distinct(states)[0]

    def pairs(self, states: Words) -> list[tuple[Words, int]]:
        """Legal (state, action) pairs, with an equal share for each action."""
        by_action: list[list[tuple[Words, int]]] = [
            [] for _ in range(self.connection.call.action_count)
        ]
        for state in states[self.chooser.permutation(len(states))[: 5 * _MAX_PAIRS]]:
            legal = self.connection.ask(requests.LEGAL, state.ctypes.data).legal
            for action in np.flatnonzero(legal).tolist():
                by_action[action].append((state, action))
        share = max(1, _MAX_PAIRS // len(by_action))
        return [pair for pairs in by_action for pair in self._some(pairs, share)]

    def _some(self, items: list[Any], count: int) -> list[Any]:
        return [items[index] for index in sorted(self.chooser.permutation(len(items))[:count])]

    def compare(self, state: Words, action: int, draws: int) -> Iterator[Problem]:
        """What `step` observes from one state, against what `log_likelihood` says it should."""
        runtime = self.runtime
        after = np.zeros((draws, runtime.state.words), np.int64)
        seen = np.zeros((draws, runtime.observation.words), np.int64)
        fits = np.zeros(draws)
        count = self._run(sampling.repeat_step, state.ctypes.data, action, after, seen, fits)
        after, seen = after[:count], seen[:count]
        taken = f"action {runtime.declaration.actions.names[action]!r}"
        for index in np.flatnonzero(fits[:count] == -np.inf)[:1]:
            shown = runtime.show_observation(runtime.observation.read(seen[index].ctypes.data))
            yield Problem(
                "likelihood",
                f"{taken} from state {self._show(state)}: step gave observation {shown} in state "
                f"{self._show(after[index])}, where log_likelihood calls it impossible",
            )
        if not count or not runtime.observation.discrete:
            return
        listed = runtime.declaration.observations
        candidates, which = (
            (np.arange(len(listed))[:, None], seen[:, 0]) if listed else _distinct(seen)
        )
        affordable = max(1, 50 * draws // len(candidates))
        reached, group = _distinct(after)
        if len(reached) > affordable:
            (reached, group), which = _distinct(after[:affordable]), which[:affordable]
        table = np.zeros((len(reached), len(candidates)))
        self._run(sampling.tabulate_likelihood, action, reached, candidates, table)
        totals = table.sum(axis=1)
        wrong = totals - 1 > _TOTAL_TOLERANCE if not listed else abs(totals - 1) > _TOTAL_TOLERANCE
        for index in np.flatnonzero(wrong)[:1]:
            parts = ", ".join(
                f"{self._show_observation(candidates[column])} {table[index, column]:.4g}"
                for column in np.argsort(-table[index])[:4]
            )
            yield Problem(
                "total",
                f"{taken}, next state {self._show(reached[index])}: the observation probabilities "
                f"from log_likelihood total {totals[index]:.5g}, not 1 (largest: {parts})",
            )
            return
        yield from self._test_frequencies(
            f"{taken} from state {self._show(state)}", reached, group, candidates, which, table
        )

    def _show_observation(self, words: Words) -> str:
        return self.runtime.show_observation(self.runtime.observation.read(words.ctypes.data))

    def _test_frequencies(
        self,
        origin: str,
        reached: Words,
        group: Words,
        candidates: Words,
        which: Words,
        table: Floats,
    ) -> Iterator[Problem]:
        counts = np.zeros_like(table)
        np.add.at(counts, (group, which), 1)
        sizes = counts.sum(axis=1)
        for members in [*np.flatnonzero(sizes >= _OWN_GROUP)[:, None], np.arange(len(sizes))]:
            size, observed = int(sizes[members].sum()), counts[members].sum(axis=0)
            stated = np.minimum(sizes[members] @ table[members] / size, 1)
            # Binomial tails also bound those of a sum over unequal probabilities.
            tails = np.minimum(
                special.bdtr(observed, size, stated), special.bdtrc(observed - 1, size, stated)
            )
            if tails.min() < _FALSE_ALARM:
                worst = int(tails.argmin())
                arrival = (
                    f", next state {self._show(reached[members[0]])}" if len(members) == 1 else ""
                )
                yield Problem(
                    "likelihood",
                    f"{origin}{arrival}: step gives observation "
                    f"{self._show_observation(candidates[worst])} "
                    f"with probability {observed[worst] / size:.3f} ({size:,} draws), "
                    f"but log_likelihood says {stated[worst]:.3f}",
                )
                return


def _affordable_effort(runtime: Runtime, seed: int) -> int:
    """In steps. It is a power of ten, so that timing noise seldom changes what a seed finds."""
    trial = _Trial(runtime, seed, 1000)
    trial.random_walk()
    began = time.perf_counter()
    trial.random_walk()
    steps = _SECONDS * 100 / (time.perf_counter() - began)
    return int(10 ** min(max(round(math.log10(steps)), 4), 6))


def _problems(model: Model, seed: int, compile: bool) -> Iterator[Problem]:
    yield from _misspelled(model)
    runtime = Runtime(model, compile)
    if not (runtime.observation.discrete or provides(model, "log_likelihood")):
        yield Problem(
            "likelihood",
            "real-valued observations need log_likelihood(action, next_state, observation)",
        )
    trial = _Trial(runtime, seed, _affordable_effort(runtime, seed))
    states = trial.random_walk()
    if runtime.has("log_likelihood"):
        pairs = trial.pairs(states)
        draws = min(
            max(trial.effort // len(pairs), 100), 50_000, (64 << 20) // (8 * runtime.state.words)
        )
        for state, action in pairs:
            yield from trial.compare(state, action, draws)


def check(model: Model, *, seed: int = 0, compile: bool = True) -> list[Problem]:
    """The mistakes in a model, up to a few of each kind. Each has a `kind` and a `message`."""
    found: list[Problem] = []
    try:
        for problem in _problems(model, seed, compile):
            if problem not in found and sum(p.kind == problem.kind for p in found) < _MAX_REPORTED:
                found.append(problem)
    except ModelError as error:
        found.append(Problem("error", str(error)))
    return found
