"""Tables for a class model with few reachable states, estimated by running it."""

import math
from typing import Any

import numpy as np

from pomcp_agent.model import sampling
from pomcp_agent.model.contract import Model
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.model.tables import Entries, TableModel
from pomcp_agent.native import cache
from pomcp_agent.native.struct import Floats, Words
from pomcp_agent.offline.problem import too_large
from pomcp_agent.offline.reachability import START, SUCCEEDED, Reachability, sample_reachable
from pomcp_agent.values.enumeration import NO_MASK

MAX_PAIRS = 500_000  # of a state and an action
_SECONDS = 60.0
_MAX_LIKELIHOODS = 20_000_000


def _totals(keys: Words, amounts: Floats) -> Floats:
    """For each amount, the total of those that share its key."""
    inverse = np.unique(keys, return_inverse=True)[1]
    return np.bincount(inverse, amounts)[inverse].astype(np.float64)


def _frequencies(rows: Words, columns: Words, counts: Floats) -> tuple[Entries, Words]:
    """Merged entries whose rows total 1, and the entry that each given one went to."""
    width = columns.max(initial=0) + 1
    cells, inverse = np.unique(rows * width + columns, return_inverse=True)
    merged = np.bincount(inverse, counts).astype(np.float64)
    return Entries(cells // width, cells % width, merged / _totals(cells // width, merged)), inverse


def _depends_on_origin(origin: Words, arrival: Words, seen: Words, counts: Floats) -> bool:
    """A chi-squared test of whether the state left tells anything about the observation."""
    if not len(counts):
        return False
    arrival = np.unique(arrival, return_inverse=True)[1]
    by_origin, by_seen = arrival * (origin.max() + 1) + origin, arrival * (seen.max() + 1) + seen
    expected = _totals(by_origin, counts) * _totals(by_seen, counts) / _totals(arrival, counts)
    origins, readings = (
        np.bincount(arrival[np.unique(keys, return_index=True)[1]]) for keys in (by_origin, by_seen)
    )
    freedom = (origins - 1) @ (readings - 1)
    excess = (counts**2 / expected).sum() - counts.sum() - freedom
    return bool(excess > 30 + 8 * math.sqrt(2 * freedom) + 0.1 * freedom)


class SampledModel(TableModel):
    """Its first states are the class's own, and its last two, if any, end the episode.

    Where an observation depends on the state left, the states between carry it along. With a
    `mask`, one state stands for all of the class's that agree in those bits.
    """

    def __init__(self, runtime: Runtime, reachable: Reachability, mask: Words = NO_MASK) -> None:
        self.reachable, self.mask, declared = reachable, mask, runtime.declaration
        own, actions = reachable.legal.shape
        row, after, seen = reachable.outcomes.T
        origin, action = np.divmod(row, actions)
        going = (row != START) & (after >= 0)
        self.carries_observations = (
            not runtime.has("log_likelihood") and not len(mask)
        ) and _depends_on_origin(
            origin[going], (after * actions + action)[going], seen[going], reachable.counts[going]
        )
        base, target, width = np.arange(own), after.copy(), len(reachable.observations)
        names = [runtime.show_state(runtime.state.read(s.ctypes.data)) for s in reachable.states]
        if self.carries_observations:
            pairs, inverse = np.unique((after * width + seen)[going], return_inverse=True)
            base, target[going] = np.append(base, pairs // width), own + inverse
            names += [f"{names[pair // width]} seeing {pair % width}" for pair in pairs]
        if len(set(names)) < len(names):
            names = [f"{index} {name}" for index, name in enumerate(names)]
        endings = ["ended", "succeeded"] if (after < 0).any() else []
        target[after < 0] = len(names) + (after[after < 0] == SUCCEEDED)
        size = len(names) + len(endings)

        # Every copy of a state takes the outcomes that were counted for the state.
        stepped = np.flatnonzero(row != START)
        stepped = stepped[np.argsort(origin[stepped], kind="stable")]
        lengths = np.bincount(origin[stepped], minlength=own)
        source = np.repeat(np.arange(len(base)), lengths[base])
        shifts = np.cumsum(lengths[base]) - np.cumsum(lengths)[base]
        used = stepped[np.arange(len(source)) - shifts[source]]
        counts = reachable.counts[used]
        moves, inverse = _frequencies(action[used] * size + source, target[used], counts)
        means = np.bincount(inverse, reachable.rewards[used]) / np.bincount(inverse, counts)
        first = row == START
        arrivals = (action * size + target)[~first]
        sensor = _frequencies(arrivals, seen[~first], reachable.counts[~first])[0]
        first_sensor = _frequencies(after[first], seen[first], reachable.counts[first])[0]
        start = np.bincount(after[first], reachable.counts[first], size)
        legal = np.vstack((reachable.legal[base], np.ones((len(endings), actions), bool)))
        listed, stated = declared.observations, self._stated_sensor(runtime, sensor, size)
        self.has_exact_sensor = stated is not sensor
        self.own_states, self.targets = base, target  # for each state, and for each outcome
        super().__init__(
            states=[*names, *endings],
            actions=declared.actions.names,
            observations=listed.names if listed else max(width, 1),
            discount=declared.discount,
            horizon=declared.horizon,
            max_steps=declared.max_steps,
            start=start / start.sum(),
            transitions=moves,
            rewards=lambda action, state, after: means,
            sensor=stated,
            first_sensor=first_sensor if runtime.has("initial_observation") else None,
            terminal=endings,
            goals=endings[1:] if runtime.has("success") else (),
            legal=None if legal.all() else legal,
        )

    def _stated_sensor(self, runtime: Runtime, counted: Entries, size: int) -> Entries:
        """The model's own likelihood, where it has one and it is affordable."""
        reachable, (own, actions) = self.reachable, self.reachable.legal.shape
        cells = own * actions * len(reachable.observations)
        if not runtime.has("log_likelihood") or len(self.mask) or cells > _MAX_LIKELIHOODS:
            return counted
        connection, ending = Connection(runtime, 0), counted.rows % size >= own
        parts: list[Any] = [[part[ending] for part in counted]]
        reached = np.unique(counted.rows[~ending])
        for action in range(actions):
            rows = reached[reached // size == action]
            table = np.zeros((len(rows), len(reachable.observations)))
            states, run = reachable.states[rows % size], connection.run
            run(
                sampling.tabulate_likelihood,
                connection.call,
                action,
                states,
                reachable.observations,
                table,
            )
            if not (table.sum(axis=1) > 0).all():
                return counted
            where, columns = table.nonzero()
            parts.append((rows[where], columns, table[where, columns] / table.sum(axis=1)[where]))
        return Entries(*map(np.concatenate, zip(*parts, strict=True)))


def try_tabulating(runtime: Runtime, max_pairs: int, seconds: float) -> TableModel | str:
    """The model's tables, or the reason why there are none."""
    if isinstance(runtime.model, TableModel):
        return runtime.model
    if not runtime.observation.discrete:
        return "its observations are real numbers"
    max_states = max_pairs // len(runtime.declaration.actions)
    key = f"reachable {runtime.fingerprint} {cache.source_digest(__name__)}"
    reachable = cache.load(key)
    if reachable is None:
        reachable = sample_reachable(runtime, max_states, seconds)
        if isinstance(reachable, str):
            return reachable
        if not reachable.hurried:
            cache.save(key, reachable)
    if len(reachable.states) > max_states:
        return f"it has {len(reachable.states):,} reachable states"
    return SampledModel(runtime, reachable)


def tables_for(runtime: Runtime) -> TableModel:
    tables = try_tabulating(runtime, MAX_PAIRS, _SECONDS)
    if isinstance(tables, str):
        raise too_large(tables)
    return tables


def tabulate(model: Model) -> TableModel:
    """A finite model as it is, or sampled tables for a class model with few reachable states."""
    return model if isinstance(model, TableModel) else tables_for(Runtime(model))
