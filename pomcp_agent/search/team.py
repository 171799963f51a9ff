"""Searches on several threads. Each has its own tree, and their root statistics are pooled.

Helpers sleep inside compiled code, so a tick never waits for the GIL, and nothing is shared while
they search.
"""

import math
import threading
import weakref
from collections.abc import Sequence

import numpy as np

from pomcp_agent.native.clock import NEVER
from pomcp_agent.native.gate import closed_gate, open_gate, pass_gate
from pomcp_agent.native.jit import as_bool, kernel
from pomcp_agent.native.struct import Struct
from pomcp_agent.search.kernel import search_until
from pomcp_agent.search.planner import Planner
from pomcp_agent.search.state import Search

_POOLING_NS = 2000


class _Errand(Struct):
    search: Search
    start: int
    done: int
    simulations: int
    deadline: int
    outstanding: bool
    dismissed: bool


@kernel
def _run_errands(search: Search, errand: _Errand) -> None:
    while pass_gate(errand.start, as_bool(True)) and not errand.dismissed:
        search_until(search, errand.simulations, errand.deadline, as_bool(False))
        open_gate(errand.done)


@kernel
def _send(errand: _Errand, simulations: int, deadline: int) -> None:
    errand.simulations, errand.deadline, errand.outstanding = simulations, deadline, True
    open_gate(errand.start)


@kernel
def _collect(search: Search, errand: _Errand) -> None:
    timed, other = errand.deadline != NEVER, errand.search
    sent, errand.outstanding = errand.outstanding, False
    if not sent or (timed and pass_gate(errand.start, as_bool(False))):
        return  # it never got a core, so there is nothing to wait for
    while not pass_gate(errand.done, not timed):
        pass
    best = -math.inf
    for action in range(len(search.visits)):
        own, more = search.visits[action], other.visits[action]
        if more:
            total = more * other.values[action] + (own * search.values[action] if own else 0.0)
            search.visits[action], search.values[action] = own + more, total / (own + more)
        merit = search.values[action] if search.textbook else float(own + more)
        if own + more and merit > best:
            best, search.action, search.fallback = merit, action, False
    search.simulations += other.simulations
    search.depth = max(search.depth, other.depth)


class _Helper:
    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.errand = _Errand(
            search=planner.search, start=closed_gate(self), done=closed_gate(self)
        )
        self.error: BaseException | None = None
        self._thread = threading.Thread(target=self._work, name="pomcp search", daemon=True)
        self.errand.dismissed = True  # one empty round compiles the kernel now
        open_gate(self.errand.start)
        planner.run(_run_errands, self.errand)
        self.errand.dismissed = False
        self._thread.start()

    def _work(self) -> None:
        while not self.errand.dismissed:
            try:
                self.planner.run(_run_errands, self.errand)
            except BaseException as error:
                self.error = error
                open_gate(self.errand.done)

    def dismiss(self) -> None:
        self.errand.dismissed = True
        open_gate(self.errand.start)
        if self._thread is not threading.current_thread():
            self._thread.join()


def _dismiss(helpers: list[_Helper]) -> None:
    while helpers:
        helpers.pop().dismiss()


class Team:
    """Stands in for its first planner."""

    def __init__(self, planners: Sequence[Planner]) -> None:
        self._planners, self.search = planners, planners[0].search
        self._helpers = [_Helper(planner) for planner in planners[1:]]
        self.close = weakref.finalize(self, _dismiss, self._helpers)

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

    def resume(self, steps_left: int, memory: np.typing.NDArray[np.int64]) -> None:
        for planner in self._planners:
            planner.resume(steps_left, memory)

    def follow(self, action: int, observed: bool, keep_subtree: bool) -> None:
        for planner in self._planners:
            planner.follow(action, observed, keep_subtree)

    def plan(self, simulations: int, deadline: int) -> None:
        share, helpers = simulations // (len(self._helpers) + 1), self._helpers
        deadline -= _POOLING_NS * len(helpers) * (deadline != NEVER)
        try:
            for helper in helpers:
                _send(helper.errand, share, deadline)
            self._planners[0].plan(simulations - share * len(helpers), deadline)
            for helper in helpers:
                _collect(self.search, helper.errand)
        except BaseException:
            for helper in helpers:
                helper.errand.search.pacer.halted = True
                _collect(self.search, helper.errand)
                helper.errand.search.pacer.halted, helper.error = False, None
            raise
        for helper in helpers:
            if error := helper.error:
                for each in helpers:
                    each.error = None
                raise error
