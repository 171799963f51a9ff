"""An agent that searches all the time, on its own thread."""

import collections
import copy
import threading
import weakref
from collections.abc import Callable
from typing import Any, Self

from pomcp_agent.agent import DEFAULT_BUDGET, Agent
from pomcp_agent.decision import Decision
from pomcp_agent.errors import PomcpError
from pomcp_agent.model.contract import Model
from pomcp_agent.native.clock import NEVER

_ARENA_SECONDS = 0.25


class _Thinker(Agent):
    """Its ticks only take evidence in and open the search. `ponder` goes on from there."""

    _least_arena_seconds = _ARENA_SECONDS

    def _decide(self, began: int, budget: float | None) -> Decision:
        self.began, self.search.publishing = began, True
        self._plan(min(self._most_simulations, 4 * len(self._actions)), NEVER)
        self.recovered = self._recovered
        return self.so_far()

    def so_far(self) -> Decision:
        return self._report(self.began)._replace(recovered=self.recovered)

    def ponder(self) -> None:
        self._planner.plan(self._most_simulations, NEVER, resume=True)  # type: ignore[call-arg]


class _Desk:
    """What the two threads share. The search holds no reference to its owner, so it can end."""

    def __init__(self, agent: _Thinker) -> None:
        self.agent, self.changed = agent, threading.Condition()
        self.requests: collections.deque[Callable[[], Any]] = collections.deque()
        self.ready = self.closed = self.failed = False
        self.error: BaseException | None = None
        self.thread = threading.Thread(target=self._work, name="pomcp background", daemon=True)

    def ask(self, request: Callable[[], Any]) -> None:
        with self.changed:
            self.requests.append(request)
            self.failed = False
            self.ready, self.agent.search.pacer.halted = False, True
            self.changed.notify_all()

    def _work(self) -> None:
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.requests or self.closed)
                if not self.requests:
                    return
                request, self.agent.search.pacer.halted = self.requests.popleft(), False
            try:
                request()
                with self.changed:
                    self.ready = not (self.requests or self.closed)
                    self.agent.search.pacer.halted = not self.ready
                    self.changed.notify_all()
                if self.ready:
                    self.agent.ponder()
            except BaseException as error:
                with self.changed:
                    self.error, self.ready = self.error or error, False
                    self.failed = not self.requests
                    self.changed.notify_all()

    def close(self) -> None:
        self.closed = True
        self.ask(lambda: None)
        if self.thread is not threading.current_thread():
            self.thread.join()


class BackgroundAgent:
    """No call waits for the search, except `wait`. An error in it is raised by the next call.

    It takes `Agent`'s keywords. `budget` bounds a belief update; `simulations`, each search.
    """

    def __init__(self, model: Model, *, budget: float = DEFAULT_BUDGET, **settings: Any) -> None:
        if settings.get("threads", 1) != 1:
            raise PomcpError("a background search has one thread")
        self._desk = _Desk(agent := _Thinker(model, budget=budget, **settings))
        self._last_action: int | None = None
        self._desk.thread.start()
        self._close = weakref.finalize(self, self._desk.close)
        self._desk.ask(agent.act)

    def _checked(self) -> _Desk:
        desk = self._desk
        if desk.error:
            error, desk.error = desk.error, None
            raise error
        if desk.closed:
            raise PomcpError("the background agent has been closed")
        return desk

    def _retried(self) -> _Desk:
        """Once an error has been raised, the search starts again from the belief that it has."""
        if (desk := self._checked()).failed:
            desk.ask(desk.agent.act)
        return desk

    def reset(self, observation: Any = None) -> None:
        self._last_action, observation = None, copy.deepcopy(observation)
        self.apply(lambda agent: agent.reset(observation))

    def observe(
        self, observation: Any, *, action: int | str | None = None, control: Any = None
    ) -> None:
        """`action` defaults to the last one that `best` or `wait` returned."""
        desk = self._checked()
        if action is None and self._last_action is None and control is None:
            raise PomcpError("no action has been taken yet; call wait() first, or pass action=...")
        taken = (
            self._last_action if action is None else desk.agent.declaration.actions.index(action)
        )
        self._last_action, (observation, control) = taken, copy.deepcopy((observation, control))
        desk.ask(lambda: desk.agent.step(observation, action=taken, control=control))

    def apply(self, change: Callable[[Agent], Any]) -> None:
        """Run a function on the inner agent, in turn with the observations."""
        desk, taken = self._checked(), self._last_action

        def request() -> None:
            desk.agent._last_action = taken  # and not what it would have done itself
            change(desk.agent)
            desk.agent.act()

        desk.ask(request)

    def best(self) -> Decision | None:
        """The best action so far, or None until the newest observation has been taken in."""
        desk = self._retried()
        decision = desk.agent.so_far() if desk.ready else None
        if decision is None or not desk.ready:
            return None
        self._last_action = decision.action
        return decision

    def wait(self, timeout: float | None = None) -> Decision | None:
        """Like `best`, once the newest observation has been taken in. None if it timed out."""
        desk = self._retried()
        with desk.changed:
            desk.changed.wait_for(lambda: desk.ready or desk.error or desk.closed, timeout)
        return self.best()

    def close(self) -> None:
        """Finishes what was asked, ends the thread, and raises any error not yet seen."""
        self._close()
        if self._desk.error:
            self._checked()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()
