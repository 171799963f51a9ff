"""Shares a suite's episodes between workers, and keeps a journal from which a run can resume."""

import collections
import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent import futures
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import loky

from pomcp_agent.bench.keys import digest, planner_key, world_key
from pomcp_agent.bench.processes import process_pool
from pomcp_agent.bench.report import Report
from pomcp_agent.bench.suite import Cell, Suite
from pomcp_agent.bench.worker import Batch, play
from pomcp_agent.errors import PomcpError, check_count, import_extra
from pomcp_agent.formats.json_lines import Line, LineReader, LineWriter

JOURNAL, KIND = "episodes.jsonl", "pomcp-bench"
_BATCH_SECONDS, _MAX_BATCH, _CLUSTER_SECONDS = 1.5, 200, 120


@contextlib.contextmanager
def _executor(workers: int | None, scheduler: str | None, timed: bool) -> Iterator[tuple[Any, int]]:
    """Something with `submit`, and how many batches to have under way."""
    if scheduler is not None:
        distributed = import_extra("distributed", "cluster")
        try:
            client = distributed.Client(scheduler, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise PomcpError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
        try:
            with client:
                client.wait_for_workers(1, _CLUSTER_SECONDS)
                yield client.get_executor(pure=False), 2 * max(sum(client.nthreads().values()), 4)
        except (OSError, futures.CancelledError, distributed.KilledWorker) as error:
            raise PomcpError(f"the cluster failed, and a rerun will resume: {error!r}") from error
        return
    cores = loky.cpu_count()
    count = min(
        check_count("workers", cores if workers is None else workers), cores if timed else 512
    )
    with process_pool(count) as pool:
        yield pool, count + 1


@contextlib.contextmanager
def _journal(folder: Path) -> Iterator[tuple[list[Line], LineWriter]]:
    path = folder / JOURNAL
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(folder / ".lock", blocking=False))
        except filelock.Timeout:
            raise PomcpError(f"{folder}: another benchmark is writing here") from None
        except OSError as error:
            raise PomcpError(f"{folder}: cannot be written: {error.strerror}") from None
        if not path.exists():
            yield [], stack.enter_context(LineWriter.creating(path, KIND, {}))
            return
        lines = list(reader := LineReader(path, KIND))
        yield lines, stack.enter_context(LineWriter.appending(path, reader.whole_bytes))


class _Run:
    def __init__(self, suite: Suite) -> None:
        self.suite, version = suite, metadata.version("pomcp-agent")
        self.world_keys = {world.name: world_key(world, suite.compiled) for world in suite.worlds}
        planner_keys = {planner.name: planner_key(planner) for planner in suite.planners}
        shared = (version, suite.seed, suite.max_steps)
        self.cells: dict[str, Cell] = {
            digest(self.world_keys[c.world.name], planner_keys[c.planner.name], c.budget, shared): c
            for c in suite.cells()
        }
        self.done: dict[str, dict[int, Line]] = {key: {} for key in self.cells}

    def add(self, line: Line) -> bool:
        known = self.done.get(line.get("key", ""))
        if known is None or line["episode"] in known or line["episode"] >= self.suite.episodes:
            return False
        known[line["episode"]] = line
        return True

    def batches(self) -> Iterator[Batch]:
        """One episode of each cell comes first: it finds mistakes early, and times the rest."""
        waiting = {
            key: collections.deque(n for n in range(self.suite.episodes) if n not in done)
            for key, done in self.done.items()
        }
        for probing in (True, False):
            for key, numbers in waiting.items():
                while numbers:
                    sample = next(iter(self.done[key].values()), None)
                    seconds = sample["seconds"] + 1e-3 if sample else _BATCH_SECONDS
                    size = max(min(int(_BATCH_SECONDS / seconds), _MAX_BATCH, len(numbers) // 2), 1)
                    cell, episodes = self.cells[key], [numbers.popleft() for _ in range(size)]
                    stage = self.world_keys[cell.world.name]
                    yield Batch(
                        key,
                        stage,
                        cell,
                        self.suite.seed,
                        episodes,
                        self.suite.max_steps,
                        self.suite.compiled,
                    )
                    if probing:
                        break


def _finished(executor: Any, most: int, batches: Iterator[Batch]) -> Iterator[Line]:
    running: set[futures.Future[list[Line]]] = set()
    while True:
        while len(running) < most and (batch := next(batches, None)):
            running.add(executor.submit(play, batch))
        if not running:
            return
        ended, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
        for future in sorted(ended, key=lambda future: future.exception() is not None):
            yield from future.result()


def benchmark(
    suite: Suite | str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Report:
    """Run the episodes that the folder `out` does not hold yet. Ctrl-C reports those so far."""
    run = _Run(suite if isinstance(suite, Suite) else Suite.read(suite))
    total, interrupted = len(run.cells) * run.suite.episodes, False
    timed = any(cell.budget.seconds for cell in run.suite.cells())
    with contextlib.ExitStack() as stack:
        folder = Path(out or stack.enter_context(tempfile.TemporaryDirectory())).expanduser()
        earlier, journal = stack.enter_context(_journal(folder))
        count = sum(map(run.add, earlier))
        try:
            with _executor(workers, scheduler, timed) as (executor, most):
                for line in _finished(executor, most, run.batches()):
                    if run.add(line):
                        journal.write(line)
                        count += 1
                    if on_progress:
                        on_progress(count, total)
        except KeyboardInterrupt:
            interrupted = True
    report = Report.of(
        run.suite, [(run.cells[k], done) for k, done in run.done.items()], interrupted
    )
    if out:
        report.save(folder)
    return report
