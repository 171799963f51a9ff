"""An agent that searches all the time, on its own thread."""

import collections
import copy
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Self

from pomcp_agent.agent.decision import Decision
from pomcp_agent.agent.online import DEFAULT_BUDGET, Agent
from pomcp_agent.errors import PomcpError
from pomcp_agent.model.contract import Model
from pomcp_agent.native.clock import NEVER
from pomcp_agent.native.lock import new_lock
from pomcp_agent.planning.protocol import SearchConfig, SearchResult, copy_result

_ARENA_SECONDS = 0.25


class _BackgroundPlanner(Agent):
    """Its ticks only take evidence in and open the search. `keep_searching` goes on from there."""

    def _search_config(self, threads: int) -> SearchConfig:
        """The search has no deadline, so no budget shortens its rollouts."""
        return SearchConfig(self.preset, None, self.simulations, arena_seconds=_ARENA_SECONDS)

    def _decide(self, began: int, budget: float | None) -> Decision:
        result = self.planner.result
        result.lock = result.lock or new_lock(result, held=False)
        self._plan(min(self._most_simulations, 4 * len(self._actions)), NEVER)
        self._opening = self._report(result, began)
        self._began = began
        return self._opening

    def so_far(self) -> Decision:
        copy_result(self.planner.result, result := SearchResult(len(self._actions)))
        return self._report(result, self._began)._replace(recovered=self._opening.recovered)

    def keep_searching(self) -> None:
        while self.belief.backlog and not self.planner.limits.timer.halted:
            self.belief.recovered |= self._opening.recovered
            self.act()
        self.planner.plan(self._most_simulations, NEVER, resume=True)


class _Mailbox:
    """What the two threads share. The search holds no reference to its owner, so it can end."""

    def __init__(self, agent: _BackgroundPlanner) -> None:
        self.agent, self.changed = agent, threading.Condition()
        self.requests: collections.deque[Callable[[], Any]] = collections.deque()
        self.ready = self.closed = self.failed = False
        self.error: BaseException | None = None
        self.process = os.getpid()
        self.thread = threading.Thread(target=self._work, name="pomcp background", daemon=True)

    def ask(self, request: Callable[[], Any]) -> None:
        with self.changed:
            self.requests.append(request)
            self.failed = False
            self.ready, self.agent.planner.limits.timer.halted = False, True
            self.changed.notify_all()

    def _work(self) -> None:
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.requests or self.closed)
                if not self.requests:
                    return
                request, self.agent.planner.limits.timer.halted = self.requests.popleft(), False
            try:
                request()
                with self.changed:
                    self.ready = not (self.requests or self.closed)
                    self.agent.planner.limits.timer.halted = not self.ready
                    self.changed.notify_all()
                if self.ready:
                    self.agent.keep_searching()
            except BaseException as error:
                with self.changed:
                    self.error, self.ready = self.error or error, False
                    self.failed = not self.requests
                    self.changed.notify_all()

    def close(self) -> None:
        self.closed = True
        if self.process != os.getpid():
            return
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
        self._mailbox = _Mailbox(agent := _BackgroundPlanner(model, budget=budget, **settings))
        self._last_action: int | None = None
        agent.so_far()  # compiles now, and not in the first call of `best`
        self._mailbox.thread.start()
        self._close = weakref.finalize(self, self._mailbox.close)
        self._mailbox.ask(agent.act)

    def _checked(self) -> _Mailbox:
        mailbox = self._mailbox
        if mailbox.process != os.getpid():
            raise PomcpError(
                "a background agent's thread does not survive a fork; build one in this process"
            )
        if mailbox.error:
            error, mailbox.error = mailbox.error, None
            raise error
        if mailbox.closed:
            raise PomcpError("the background agent has been closed")
        return mailbox

    def _retried(self) -> _Mailbox:
        """Once an error has been raised, the search starts again from the belief that it has."""
        if (mailbox := self._checked()).failed:
            mailbox.ask(mailbox.agent.act)
        return mailbox

    def reset(self, observation: Any = None) -> None:
        self._last_action, observation = None, copy.deepcopy(observation)
        self.apply(lambda agent: agent.reset(observation))

    def observe(
        self, observation: Any, *, action: int | str | None = None, control: Any = None
    ) -> None:
        """`action` defaults to the last one that `best` or `wait` returned."""
        mailbox = self._checked()
        if action is None and self._last_action is None and control is None:
            raise PomcpError("no action has been taken yet; call wait() first, or pass action=...")
        taken = (
            self._last_action if action is None else mailbox.agent.declaration.actions.index(action)
        )
        self._last_action, (observation, control) = taken, copy.deepcopy((observation, control))
        mailbox.ask(lambda: mailbox.agent.step(observation, action=taken, control=control))

    def apply(self, change: Callable[[Agent], Any]) -> None:
        """Run a function on the inner agent, in turn with the observations."""
        mailbox, taken = self._checked(), self._last_action

        def request() -> None:
            mailbox.agent._last_action = taken  # and not what it would have done itself
            change(mailbox.agent)
            mailbox.agent.act()

        mailbox.ask(request)

    def best(self) -> Decision | None:
        """The best action so far, or None until the newest observation has been taken in."""
        mailbox = self._retried()
        decision = mailbox.agent.so_far() if mailbox.ready else None
        if decision is None or not mailbox.ready:
            return None
        self._last_action = decision.action
        return decision

    def wait(self, timeout: float | None = None) -> Decision | None:
        """Like `best`, once the newest observation has been taken in. None if it timed out."""
        mailbox = self._retried()
        with mailbox.changed:
            mailbox.changed.wait_for(
                lambda: mailbox.ready or mailbox.error or mailbox.closed, timeout
            )
        return self.best()

    def close(self) -> None:
        """Finishes what was asked, ends the thread, and raises any error not yet seen."""
        self._close()
        if self._mailbox.error:
            self._checked()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()
