"""The `sarsop` and `pbvi` methods: set the bounds up, and drive the kernels from Python."""

import math
from collections.abc import Iterator

import numpy as np

from pomcp_agent.native.clock import now
from pomcp_agent.native.simd import LANES
from pomcp_agent.offline import lower as below
from pomcp_agent.offline import points as point_sets
from pomcp_agent.offline import trials as trial_kernels
from pomcp_agent.offline.alpha import AlphaPolicy, Group
from pomcp_agent.offline.blocks import find_blocks
from pomcp_agent.offline.initial import Initial
from pomcp_agent.offline.lower import Lower
from pomcp_agent.offline.points import Points
from pomcp_agent.offline.problem import Problem, too_large
from pomcp_agent.offline.solver import Bounds, Limits, OutOfRoom, Solver
from pomcp_agent.offline.trials import Trials
from pomcp_agent.offline.upper import Upper
from pomcp_agent.offline.vectors import add_many
from pomcp_agent.offline.workspace import Workspace

_INITIAL_WORK = 300_000_000
_SHORTEST_SLICE_NS, _LONGEST_SLICE_NS = 500_000, 50_000_000
_SWEEPS_PER_EXPANSION = 20


class _PointBased(Solver):
    def __init__(self, problem: Problem, limits: Limits, lower_share: float) -> None:
        super().__init__(problem := problem.unrolled(), limits)
        self._began = now()
        self.space = space = Workspace(problem, limits.memory // 16)
        blocks = find_blocks(space)
        cells = int(lower_share * limits.memory) // below.BYTES_PER_CELL
        first_pages = -(-problem.actions // LANES) * LANES
        needed = first_pages * (len(blocks.members) + blocks.whole + 1)
        if needed > cells:
            raise too_large(
                f"its {problem.states:,} states need {needed * limits.memory / cells / 2**20:,.0f} "
                f"MiB to begin with, and the memory limit is {limits.memory / 2**20:,.0f} MiB"
            )
        initial = Initial(problem, min(_INITIAL_WORK, limits.work // 12), limits.deadline)
        floor = initial.floor()
        self.informed = initial.informed(space)
        self.lower = Lower(space, blocks, cells, floor, self.informed.max(axis=0))
        blind, actions = initial.blind(floor), np.arange(problem.actions, dtype=np.int32)
        if not problem.allowed.all():
            blind, actions = (
                np.vstack((blind, floor)),
                np.append(actions, np.int32(below.ANY_LEGAL)),
            )
        for block, members in enumerate(blocks.split()):
            add_many(self.lower.vectors, block, actions, np.ascontiguousarray(blind[:, members]))

    def _slice_end(self) -> int:
        length = min(max((now() - self._began) // 16, _SHORTEST_SLICE_NS), _LONGEST_SLICE_NS)
        return min(now() + length, self.limits.deadline)

    def policy(self) -> AlphaPolicy:
        vectors = self.lower.vectors
        blocks = enumerate(vectors.blocks.split())
        groups = [Group(members, *vectors.of_block(block)) for block, members in blocks]
        return AlphaPolicy.of_groups(groups, self.lower.floor, self.problem.horizon or 1)


class Sarsop(_PointBased):
    def __init__(self, problem: Problem, limits: Limits) -> None:
        super().__init__(problem, limits, lower_share=0.6)
        upper = Upper(self.space, self.lower.blocks, limits.memory // 3, self.informed)
        self.trials = Trials(self.lower, upper, limits.precision)
        trial_kernels.measure(self.trials)

    def run(self) -> Iterator[None]:
        trials = self.trials
        while trials.highest - trials.lowest > trials.precision:
            if self.lower.vectors.store.full or trials.upper.store.full:
                raise OutOfRoom
            if self.space.work >= self.limits.work:
                return
            trial_kernels.run_trials(trials, self.limits.work, self._slice_end())
            yield

    def bounds(self) -> Bounds:
        return self.trials.lowest, max(self.trials.lowest, self.trials.highest)


class Pbvi(_PointBased):
    """Alternates sweeps over a set of beliefs with doubling the set."""

    def __init__(self, problem: Problem, limits: Limits) -> None:
        super().__init__(problem, limits, lower_share=0.85)
        self._points = Points(self.lower, self.informed, limits.memory // 16)
        point_sets.add_roots(self._points)

    def _visit_all(self, growing: bool) -> Iterator[None]:
        points = self._points
        points.waiting, points.gain = points.count, 0.0
        while points.waiting:
            if self.lower.vectors.store.full:
                raise OutOfRoom
            point_sets.visit(points, growing, self._slice_end())
            yield

    def run(self) -> Iterator[None]:
        points, problem = self._points, self.problem
        steps = problem.horizon or 1 / (1 - problem.discount)
        self.lower.tolerance = 0.1 * self.limits.precision / steps
        while True:
            points.gain, sweeps = math.inf, 0
            while points.gain > 0 and sweeps < _SWEEPS_PER_EXPANSION:
                yield from self._visit_all(growing=False)
                sweeps += 1
            settled, before = points.gain == 0, points.count
            yield from self._visit_all(growing=True)
            if settled and points.count == before:
                if points.full:
                    raise OutOfRoom
                return

    def bounds(self) -> Bounds:
        return point_sets.start_value(self._points), None
