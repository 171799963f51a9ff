"""All that an agent knows of a planner."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.belief.weighted_states import WeightedStates
from pomcp_agent.model.rare_draws import NO_RANGES
from pomcp_agent.native.clock import DeadlineTimer
from pomcp_agent.native.jit import as_bool, inline, kernel
from pomcp_agent.native.lock import acquire, release
from pomcp_agent.native.struct import Floats, Struct, Words, allocate

PRESETS = ("default", "textbook")


@dataclass(frozen=True)
class SearchConfig:
    preset: str = "default"
    budget: float | None = None  # seconds that a search may usually take
    simulations: int | None = None
    arena_seconds: float | None = None  # of search that the tree has room for, if not `budget`
    steps: int | None = None  # of the model, that a search may usually take, if not by `budget`
    threads: int = 1
    rare_ranges: NDArray[Any] = field(default_factory=NO_RANGES.copy)
    # For the textbook preset. Those left out come from the model.
    depth: int = 90
    exploration: float | None = None
    discount: float | None = None

    @property
    def textbook(self) -> bool:
        return self.preset == "textbook"


class SearchLimits(Struct):
    """When one run of a search kernel stops."""

    simulations: int
    deadline: int
    resume: bool  # go on with the last search, and count from its simulations
    timer: DeadlineTimer


class SearchResult(Struct):
    action: int
    values: Floats  # (actions), NaN where untried
    visits: Words  # (actions)
    simulations: int
    depth: int
    fallback: bool  # no simulation informed the action
    on_detour: bool  # the action begins a long way to information, whatever the values say
    baseline: float  # the belief's mean `state_value`, if the search measures returns from it
    lock: int  # unless 0, the result is kept fresh during a search, and written under this lock

    def __init__(self, actions: int) -> None:
        super().__init__(values=allocate(actions, np.float64), visits=allocate(actions, np.int64))


@inline
def begin_writing(result: SearchResult, wait: bool) -> bool:
    return not result.lock or acquire(result.lock, wait)


@inline
def end_writing(result: SearchResult) -> None:
    if result.lock:
        release(result.lock)


@kernel
def copy_result(source: SearchResult, target: SearchResult) -> None:
    """A consistent copy, even while another thread searches."""
    begin_writing(source, as_bool(True))
    for action in range(len(source.values)):
        target.values[action], target.visits[action] = source.values[action], source.visits[action]
    target.action, target.fallback = source.action, source.fallback
    target.simulations, target.depth = source.simulations, source.depth
    target.baseline, target.on_detour = source.baseline, source.on_detour
    end_writing(source)


class BeliefSource(Protocol):
    """What a planner needs of a belief."""

    support: WeightedStates
    evidence: int  # the address of the latest observation


class Planner(Protocol):
    result: SearchResult
    limits: SearchLimits
    has_preference: bool  # its guide names an action even before any simulation

    @property
    def steps_left(self) -> int:
        """Before the model's horizon."""

    @property
    def memory(self) -> Words:
        """The guide's memory of the real history."""

    def seed(self, seed: int | None) -> None: ...

    def reset(self, observed: bool) -> None:
        """Start an episode, from the belief's prior or its first observation."""

    def follow(self, action: int, observed: bool, keep_subtree: bool) -> None:
        """Move past the step that the belief has just taken in."""

    def forget(self) -> None:
        """Drop what was planned from a belief that has since been replaced."""

    def resume(self, steps_left: int, memory: Words) -> None:
        """Take up an episode that another planner began. `memory` may be empty."""

    def plan(self, simulations: int, deadline: int, resume: bool = False) -> None:
        """Search until either limit is reached, and fill in `result`."""

    def format_tree(self, depth: int, width: int) -> str: ...

    def close(self) -> None: ...


class CompiledPlanner(Planner, Protocol):
    """A planner whose search other compiled code can start, with no help from Python."""

    trusted_share: float  # of the most visits, that an action needs for its value to decide

    def entry(self) -> tuple[int, int]:
        """The addresses of a kernel that searches within `limits`, and of its one argument."""

    def run(self, function: Any, *arguments: Any) -> None:
        """Call a kernel that searches, and explain any failure of the model or the guide."""
