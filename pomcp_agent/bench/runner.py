"""Shares a suite's episodes between workers, and keeps a journal from which a run can resume."""

import collections
import contextlib
import hashlib
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from importlib import metadata
from pathlib import Path
from typing import Any

import cloudpickle
import filelock
import loky

from pomcp_agent.bench.report import Report
from pomcp_agent.bench.suite import Cell, Entry, Suite
from pomcp_agent.bench.worker import Batch, play
from pomcp_agent.errors import PomcpError, check_count, import_extra
from pomcp_agent.formats.json_lines import Line, LineReader, LineWriter
from pomcp_agent.model.runtime import Runtime

JOURNAL, KIND = "episodes.jsonl", "pomcp-bench"
_BATCH_SECONDS, _MAX_BATCH = 1.5, 200
_SINGLE_THREADED = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _identity(value: Any) -> Any:
    """Files count by their content, so that an edited planner or policy is run afresh."""
    if isinstance(value, str):
        file, _, name = value.rpartition(":") if ".py:" in value else (value, "", "")
        return (Path(file).read_bytes(), name) if os.path.isfile(file) else value
    return value if isinstance(value, int | float | None) else cloudpickle.dumps(value)


def _planner_key(planner: Entry) -> str:
    options = sorted((name, _identity(value)) for name, value in planner.options.items())
    return _digest(planner.name, _identity(planner.source), options)


def _start_worker(parent: int) -> None:
    """Ctrl-C is the parent's to handle, and a worker must not outlive a killed parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def process_pool(count: int) -> Iterator[Any]:
    pool = loky.ProcessPoolExecutor(
        count, env=_SINGLE_THREADED, initializer=_start_worker, initargs=(os.getpid(),)
    )
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


@contextlib.contextmanager
def _executor(workers: int | None, scheduler: str | None, timed: bool) -> Iterator[tuple[Any, int]]:
    """Something with `submit`, and how many batches to have under way."""
    if scheduler is not None:
        distributed = import_extra("distributed", "cluster")
        try:
            client = distributed.Client(scheduler, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise PomcpError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
        with client:
            yield client.get_executor(pure=False), 2 * max(sum(client.nthreads().values()), 4)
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
        self.world_keys = {
            world.name: _digest(world.name, Runtime(world.world()).fingerprint)
            for world in suite.worlds
        }
        planner_keys = {planner.name: _planner_key(planner) for planner in suite.planners}
        shared = (version, suite.seed, suite.max_steps)
        self.cells: dict[str, Cell] = {
            _digest(
                self.world_keys[c.world.name], planner_keys[c.planner.name], c.budget, shared
            ): c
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
                    world_key = self.world_keys[cell.world.name]
                    yield Batch(
                        key, world_key, cell, self.suite.seed, episodes, self.suite.max_steps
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
    timed = any(budget.seconds for budget in run.suite.budgets)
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
        except loky.BrokenProcessPool:
            raise PomcpError(
                "a worker process died; run again with the same folder to resume"
            ) from None
    report = Report.of(
        run.suite, [(run.cells[k], done) for k, done in run.done.items()], interrupted
    )
    if out:
        report.save(folder)
    return report
