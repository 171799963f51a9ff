"""Root parallelism (Chaslot, Winands and van den Herik, 2008): a tree for each thread.

Workers sleep inside compiled code, so a tick never waits for the GIL, and nothing is shared while
they search.
"""

import math
import os
import threading
import weakref
from collections.abc import Sequence

import numpy as np

from pomcp_agent.native.calls import call_native
from pomcp_agent.native.clock import NEVER, now
from pomcp_agent.native.jit import as_bool, kernel
from pomcp_agent.native.lock import acquire, new_lock, release
from pomcp_agent.native.struct import Struct, Words
from pomcp_agent.planning.protocol import CompiledPlanner, SearchLimits, SearchResult

_MERGING_NS = 2000
# A worker that has a core stops within microseconds of the deadline, sooner than a sleeping thread
# would wake. One that takes longer may be waiting for this very core.
_SPIN_NS = 50_000


class _Task(Struct):
    entry: int
    frame: int
    limits: SearchLimits
    result: SearchResult
    start: int  # a lock that is released to start a search
    done: int  # a lock that the worker releases after each
    outstanding: bool
    closed: bool


@kernel
def _serve_tasks(task: _Task) -> None:
    while acquire(task.start, as_bool(True)) and not task.closed:
        call_native(task.entry, task.frame)
        release(task.done)


@kernel
def _start(task: _Task, simulations: int, deadline: int) -> None:
    task.limits.simulations, task.limits.deadline, task.limits.resume = simulations, deadline, False
    task.outstanding = True
    release(task.start)


@kernel
def _merge(result: SearchResult, task: _Task, trusted_share: float) -> None:
    """Wait for a worker, and add its root statistics to the result."""
    started, task.outstanding = task.outstanding, False
    if not started or (task.limits.deadline != NEVER and acquire(task.start, as_bool(False))):
        return  # it never got a core, so there is nothing to wait for
    spin_until = now() + _SPIN_NS
    while not acquire(task.done, now() > spin_until):
        pass
    other, best, most = task.result, -math.inf, 1
    for action in range(len(result.visits)):
        own, more = result.visits[action], other.visits[action]
        if more:
            total = more * other.values[action] + (own * result.values[action] if own else 0.0)
            result.visits[action], result.values[action] = own + more, total / (own + more)
        most = max(most, own + more)
    for action in range(0 if result.on_detour else len(result.visits)):
        if result.visits[action] >= max(trusted_share * most, 1) and result.values[action] > best:
            best, result.action, result.fallback = result.values[action], action, False
    result.simulations += other.simulations
    result.depth = max(result.depth, other.depth)


class _Worker:
    def __init__(self, planner: CompiledPlanner) -> None:
        entry, frame = planner.entry()
        self._planner, self.process = planner, os.getpid()
        self.task = _Task(entry=entry, frame=frame, limits=planner.limits, result=planner.result)
        self.task.start, self.task.done = new_lock(self, held=False), new_lock(self, held=True)
        self.error: BaseException | None = None
        self.task.closed = True  # one empty round compiles the kernel now
        planner.run(_serve_tasks, self.task)
        self.task.closed = False
        self._thread = threading.Thread(target=self._work, name="pomcp search", daemon=True)
        self._thread.start()

    def _work(self) -> None:
        while not self.task.closed:
            try:
                self._planner.run(_serve_tasks, self.task)
            except BaseException as error:
                self.error = error
                release(self.task.done)

    def close(self) -> None:
        if self.process == os.getpid():
            self.task.closed = True
            release(self.task.start)
            if self._thread is not threading.current_thread():
                self._thread.join()


def _close(workers: list[_Worker]) -> None:
    while workers:
        workers.pop().close()


class RootParallelPlanner:
    """The calling thread runs the first planner, whose tree and memory stand for them all."""

    def __init__(self, planners: Sequence[CompiledPlanner]) -> None:
        self._planners, self._first = planners, planners[0]
        self.result, self.limits = self._first.result, self._first.limits
        self.has_preference = self._first.has_preference
        self._workers = [_Worker(planner) for planner in planners[1:]]
        self._close = weakref.finalize(self, _close, self._workers)

    @property
    def steps_left(self) -> int:
        return self._first.steps_left

    @property
    def memory(self) -> Words:
        return self._first.memory

    def seed(self, seed: int | None) -> None:
        others = np.random.SeedSequence(seed).generate_state(len(self._planners) - 1).tolist()
        for planner, own in zip(self._planners, [seed, *others], strict=True):
            planner.seed(own)

    def reset(self, observed: bool) -> None:
        for planner in self._planners:
            planner.reset(observed)

    def forget(self) -> None:
        for planner in self._planners:
            planner.forget()

    def resume(self, steps_left: int, memory: Words) -> None:
        for planner in self._planners:
            planner.resume(steps_left, memory)

    def follow(self, action: int, observed: bool, keep_subtree: bool) -> None:
        for planner in self._planners:
            planner.follow(action, observed, keep_subtree)

    def plan(self, simulations: int, deadline: int, resume: bool = False) -> None:
        assert not resume, "the first planner's result holds the workers' simulations too"
        workers = self._workers
        if workers and workers[0].process != os.getpid():  # threads do not survive a fork
            workers[:] = map(_Worker, self._planners[1:])
        share = simulations // (len(workers) + 1)
        deadline -= _MERGING_NS * len(workers) * (deadline != NEVER)
        try:
            for worker in workers:
                _start(worker.task, share, deadline)
            self._first.plan(simulations - share * len(workers), deadline)
            for worker in workers:
                _merge(self.result, worker.task, self._first.trusted_share)
        except BaseException:
            for worker in workers:
                worker.task.limits.timer.halted = True
                _merge(self.result, worker.task, self._first.trusted_share)
                worker.task.limits.timer.halted, worker.error = False, None
            raise
        for worker in workers:
            if error := worker.error:
                for each in workers:
                    each.error = None
                raise error

    def format_tree(self, depth: int, width: int) -> str:
        return self._first.format_tree(depth, width)

    def close(self) -> None:
        self._close()
