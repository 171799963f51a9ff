"""Finds the vectors that are best at some belief, with as few linear programs as possible.

Known beliefs confirm most of the useful vectors, and mixtures of two of those dismiss most of the
rest. What remains goes to HiGHS, many candidates to one program.
"""

from collections.abc import Generator

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.native.clock import now
from pomcp_agent.native.jit import kernel
from pomcp_agent.native.struct import Floats, Words

_MAX_PROBES = 512
_PROGRAM_ENTRIES = 20_000
_CHUNK_ENTRIES = 2_000_000


@kernel
def _dismiss(
    rows: Floats, winners: Floats, rivals: Words, slack: float, beaten: NDArray[np.bool_]
) -> None:
    """Mark each row that lies under a mixture of its rival and some other winner."""
    for index in range(len(rows)):
        rival = winners[rivals[index]]
        for other in range(len(winners)):
            least, most = 0.0, 1.0
            for state in range(rows.shape[1]):
                lead = rows[index, state] - rival[state] - slack
                slope = winners[other, state] - rival[state]
                if slope > 0:
                    least = max(least, lead / slope)
                elif slope < 0:
                    most = min(most, lead / slope)
                elif lead > 0:
                    most = -1.0
                if least > most:
                    break
            if least <= most:
                beaten[index] = True
                break


def _witnesses(candidates: Floats, winners: Floats, deadline: int) -> Floats | None:
    """For each candidate, the belief where it gains most on the winners. None if time ran out."""
    from scipy import optimize, sparse

    count, size = candidates.shape
    leads = winners[None] - candidates[:, None]
    leads /= np.abs(leads).max(axis=(1, 2), keepdims=True)
    blocks = np.concatenate((leads, np.ones((count, len(winners), 1))), axis=2)
    found = optimize.linprog(
        np.tile(np.append(np.zeros(size), -1.0), count),
        A_ub=sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1))).tocsr(),
        b_ub=np.zeros(count * len(winners)),
        A_eq=sparse.kron(sparse.eye_array(count), [np.append(np.ones(size), 0.0)]),
        b_eq=np.ones(count),
        bounds=np.tile([[0, 1]] * size + [[-2, 2]], (count, 1)),
        options={
            "time_limit": max((deadline - now()) / 1e9, 0.0),
            "presolve": False,
            "primal_feasibility_tolerance": 1e-9,
            "dual_feasibility_tolerance": 1e-9,
        },
    )
    if found.status == 1:
        return None
    if not found.success:
        raise ArithmeticError(f"HiGHS failed: {found.message}")
    beliefs = np.maximum(found.x.reshape(count, size + 1)[:, :size], 0)
    return beliefs / beliefs.sum(axis=1, keepdims=True)


class Pruner:
    """Loses at most `slack` anywhere. It remembers its witnesses, which serve later sets too."""

    def __init__(self, size: int, slack: float, deadline: int) -> None:
        self._slack, self._deadline = slack, deadline
        self._probes = np.full((1, size), 1 / size)

    def _confirm(self, rows: Floats, kept: list[int], waiting: Words, probes: Floats) -> None:
        """Add the best waiting vector at each probe where it leads."""
        best, leaders = np.full(len(probes), -np.inf), np.zeros(len(probes), np.int64)
        for chunk in np.array_split(waiting, 1 + len(waiting) * len(probes) // _CHUNK_ENTRIES):
            values = rows[chunk] @ probes.T
            leaders = np.where(values.max(axis=0) > best, chunk[values.argmax(axis=0)], leaders)
            best = np.maximum(best, values.max(axis=0))
        held = (rows[kept] @ probes.T).max(axis=0, initial=-np.inf)
        while (gaps := best - held).max() > self._slack:
            kept.append(int(leaders[gaps.argmax()]))
            held = np.maximum(held, probes @ rows[kept[-1]])

    def _undominated(self, rows: Floats, kept: list[int], waiting: Words) -> Words:
        winners, beaten = rows[kept], np.zeros(len(waiting), np.bool_)
        values, step = winners @ self._probes.T, 1 + _CHUNK_ENTRIES // _MAX_PROBES
        for first in range(0, len(waiting), step):
            chunk = rows[waiting[first : first + step]]
            closest = (chunk @ self._probes.T - values.max(axis=0)).argmax(axis=1)
            rivals = values.argmax(axis=0)[closest]
            _dismiss(chunk, winners, rivals, self._slack, beaten[first : first + step])
        return waiting[~beaten & ~np.isin(waiting, kept)]

    def prune(self, rows: Floats) -> Generator[None, None, Words]:
        """Yields between pieces of work, and returns the indices to keep."""
        rows, kept, waiting = np.ascontiguousarray(rows), list[int](), np.arange(len(rows))
        self._confirm(rows, kept, waiting, self._probes)
        while len(waiting := self._undominated(rows, kept, waiting)):
            yield
            count = max(1, _PROGRAM_ENTRIES // (len(kept) * rows.shape[1]))
            batch = waiting[:: -(-len(waiting) // count)]
            beliefs = _witnesses(rows[batch], rows[kept], self._deadline)
            if beliefs is None:
                continue
            leads = (rows[batch] * beliefs).sum(axis=1) - (rows[kept] @ beliefs.T).max(axis=0)
            known = len(kept)
            self._confirm(rows, kept, waiting, beliefs)
            waiting = np.setdiff1d(waiting, batch[leads <= self._slack] if kept[known:] else batch)
            _, distinct = np.unique(beliefs.round(9), axis=0, return_index=True)
            self._probes = np.concatenate((beliefs[distinct], self._probes))[:_MAX_PROBES]
        return np.array(kept)
