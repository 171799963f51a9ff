"""Plays a batch of one cell's episodes, in whichever process it is sent to."""

import contextlib
import getpass
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import loky

from pomcp_agent.bench.planners import build_planner, knowledge_of
from pomcp_agent.bench.suite import Cell
from pomcp_agent.bench.variates import play_episode, variate_for
from pomcp_agent.errors import PomcpError, check_count
from pomcp_agent.loop.simulator import Simulator

_ONE_AT_A_TIME = threading.Lock()  # threads of one worker would share the interpreter's lock
_KEPT = 2  # a world and a planner
_built: dict[str, Any] = {}


class Batch(NamedTuple):
    key: str
    world_key: str
    cell: Cell
    seed: int
    episodes: list[int]
    max_steps: int | None
    compiled: bool


@contextlib.contextmanager
def _cores(wanted: int) -> Iterator[None]:
    """Some of as many locks as this machine has cores, whatever processes ask."""
    stem, count = Path(tempfile.gettempdir(), f"pomcp-{getpass.getuser()}"), loky.cpu_count()
    with contextlib.ExitStack() as held:
        free = [
            filelock.FileLock(f"{stem}-core-{core}.lock", blocking=False) for core in range(count)
        ]
        with filelock.FileLock(f"{stem}-queue.lock"):  # or two could each hold half their need
            while count - len(free) < min(wanted, count):
                try:
                    held.enter_context(free[0])
                    del free[0]
                except filelock.Timeout:
                    free.append(free.pop(0))
                    time.sleep(0.005)
        yield


def _kept(key: str, build: Any) -> Any:
    _built[key] = _built.pop(key) if key in _built else build()
    while len(_built) > _KEPT:
        del _built[next(iter(_built))]
    return _built[key]


def _play(batch: Batch) -> Iterator[dict[str, Any]]:
    def stage() -> Any:
        world = batch.cell.world.world()
        return world, Simulator(world, compile=batch.compiled), variate_for(world, batch.compiled)

    world, simulator, variate = _kept(batch.world_key, stage)
    planner = _kept(batch.key, lambda: build_planner(batch.cell.planner, world, batch.cell.budget))
    for number in batch.episodes:
        results, estimate = play_episode(
            planner, simulator, variate, batch.seed, number, batch.max_steps
        )
        if results.interrupted:
            return
        episode = results.episodes[0]
        yield {
            "key": batch.key,
            "episode": number,
            "return": episode.discounted_return,
            "estimate": estimate,
            "variate": variate.name if variate else "none",
            "knowledge": knowledge_of(planner),
            "steps": episode.steps,
            "success": episode.success,
            "simulations": results.simulations,
            "missed": results.missed_deadlines,
            "seconds": results.ticks.seconds,
            "ticks": results.ticks.sparse(),
        }


def play(batch: Batch) -> list[dict[str, Any]]:
    timed, threads = (
        batch.cell.budget.seconds is not None,
        batch.cell.planner.options.get("threads", 1),
    )
    try:
        with (
            _ONE_AT_A_TIME,
            _cores(check_count("threads", threads)) if timed else contextlib.nullcontext(),
        ):
            return list(_play(batch))
    except PomcpError as error:
        raise PomcpError(f"{batch.cell.planner.name} on {batch.cell.world.name}: {error}") from None
