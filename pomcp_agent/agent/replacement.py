"""Prepares for a new model on another thread, while the agent goes on with what it has."""

import contextlib
import dataclasses
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pomcp_agent.guides.choice import automatic_guide, unless_outgrown
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.planning.choice import make_planner
from pomcp_agent.planning.guide import Guide
from pomcp_agent.planning.protocol import BeliefSource, Planner, SearchConfig
from pomcp_agent.values.effort import Report
from pomcp_agent.values.rare_outcomes import rare_ranges

_QUICK = 1 / 16  # of the time
Built = tuple[Any, Planner]  # what `agent.guide` reports, and the planner


class _Cancelled(BaseException):
    pass


class _Shared:
    ready: Built | None = None
    error: Exception | None = None
    cancelled = False


def _work(shared: _Shared, build: Callable[[Report], Iterator[Built]]) -> None:
    def report(progress: float) -> None:
        if shared.cancelled:
            raise _Cancelled

    try:
        with contextlib.suppress(_Cancelled):
            for built in build(report):
                shared.ready = built
                report(1.0)
    except Exception as error:
        shared.error = error


class Replacement:
    """`build` yields ever better planners. Dropping this object ends the work."""

    def __init__(self, build: Callable[[Report], Iterator[Built]]) -> None:
        self._shared = _Shared()
        self._taken: list[Planner] = []
        self._thread = threading.Thread(
            target=_work, args=(self._shared, build), name="pomcp preparation", daemon=True
        )
        self.cancel = weakref.finalize(self, setattr, self._shared, "cancelled", True)
        self._thread.start()

    @property
    def pending(self) -> bool:
        return self._thread.is_alive()

    def take(self, replaced: Planner) -> Built | None:
        """The planner that it replaces is kept, since freeing an arena would delay a tick."""
        if error := self._shared.error:
            self._shared.error = None
            raise error
        built = self._shared.ready
        if built is None or built[1] is replaced:
            return None
        self._taken.append(replaced)
        return built


def better_planners(
    runtime: Runtime,
    belief: BeliefSource,
    config: SearchConfig,
    settled: tuple[Any, Guide | None] | None,
    seconds: float,
    report: Report,
) -> Iterator[Built]:
    """Unless the guide is `settled`, a quick preparation comes before the full one."""
    ranges, known = rare_ranges(runtime.for_search), config.rare_ranges
    config = dataclasses.replace(config, rare_ranges=ranges)
    if settled and not np.array_equal(ranges, known):
        yield settled[0], make_planner(runtime.for_search, belief, settled[1], config)
    for share in () if settled else (_QUICK, 1.0):
        name, guide = automatic_guide(runtime, share * seconds, True, report)
        name, guide = unless_outgrown(name, guide, config.budget, config.simulations)
        yield name, make_planner(runtime.for_search, belief, guide, config)
        if name == "solve" or not seconds:
            return
