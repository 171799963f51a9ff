"""Expert iteration: workers search with the newest network, while this process fits the next."""

import contextlib
import dataclasses
import itertools
import os
import secrets
import time as clock
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import loky
import numpy as np

from pomcp_agent.agent.base import check_budget
from pomcp_agent.bench.processes import process_pool
from pomcp_agent.bench.report import mean_and_error
from pomcp_agent.bench.suite import Entry
from pomcp_agent.errors import PomcpError, check_count, import_extra
from pomcp_agent.formats.saving import keep_earlier
from pomcp_agent.guides.prior import Prior
from pomcp_agent.learn.data_collection import collect, evaluate
from pomcp_agent.learn.inputs import Encoder
from pomcp_agent.model.contract import Model
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.rng import Stream, stream_seed

MIXES = (("value", "bias"), ("value",), ("bias",), ("rollouts",), ("rollouts", "bias"))
# Shares of the time: until the network guides the search, until it is fixed, and to choose a mix.
_ALONE, _STUDY, _CHOICE = 0.1, 0.78, 0.1
_ROUND_SECONDS = 2.0


class Point(NamedTuple):
    seconds: float
    steps: int  # of data so far
    mean_return: float  # while collecting, with few simulations and some random actions
    loss: float | None


@dataclass
class Training:
    """`gain` is the paired difference from `guide="none"` at the same budget, on fresh seeds."""

    prior: Prior
    curve: list[Point]
    interrupted: bool = False
    mixes: dict[str, float] = field(default_factory=dict)
    with_prior: float | None = None
    without_prior: float | None = None
    gain: float | None = None
    gain_stderr: float | None = None
    gain_ci95: float | None = None
    episodes: int = 0

    @property
    def helped(self) -> bool:
        return bool(self.gain and self.gain_ci95 is not None and self.gain > self.gain_ci95)


@contextlib.contextmanager
def one_torch_thread() -> Iterator[None]:
    """These networks are too small to gain from more, and the other cores have work."""
    torch = import_extra("torch", "learn")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _compare(
    pool: Any, entry: Entry, result: Training, budget: float, seconds: float, seed: int
) -> None:
    """Half the time chooses among the uses, and the rest judges the choice on other seeds."""
    cores = loky.cpu_count()
    each = seconds / 2 / -(-len(MIXES) // cores)
    trials = [
        pool.submit(evaluate, entry, result.prior.using(*mix), budget, each, seed) for mix in MIXES
    ]
    returns = [future.result() for future in trials]
    # A poor mix plays few, long episodes, so each is compared with the first on those they share.
    shared = [np.subtract(r[: len(returns[0])], returns[0][: len(r)]) for r in returns]
    errors = [mean_and_error(gaps.tolist())[1] or 0.0 for gaps in shared]
    result.mixes = {"+".join(mix): float(np.mean(r)) for mix, r in zip(MIXES, returns, strict=True)}
    best = np.argmax([gaps.mean() - error for gaps, error in zip(shared, errors, strict=True)])
    result.prior = result.prior.using(*MIXES[best])
    each = seconds / 2 / (1 if cores > 1 else 2)
    trials = [
        pool.submit(evaluate, entry, guide, budget, each, seed + 1)
        for guide in (result.prior, "none")
    ]
    pairs = np.array(list(zip(*(future.result() for future in trials), strict=False)))
    result.with_prior, result.without_prior = pairs.mean(axis=0).tolist()
    result.gain, result.gain_stderr, result.gain_ci95 = mean_and_error(
        (pairs[:, 0] - pairs[:, 1]).tolist()
    )
    result.episodes = len(pairs)


def train(
    model: Model | Entry,
    *,
    time: float = 300.0,
    out: str | os.PathLike[str] | None = None,
    core: str = "gru",
    width: int = 64,
    budget: float = 0.001,
    simulations: int = 200,
    teacher: Any = "none",
    seed: int | None = None,
    device: str = "cpu",
    on_progress: Callable[[Point], None] | None = None,
) -> Training:
    """Learn a prior in about `time` seconds. `out` is rewritten, whole, after every round.

    `teacher` is a guide whose searches are imitated. The prior is judged at `budget`.
    """
    import_extra("torch", "learn")
    from pomcp_agent.learn.imitation import Imitator
    from pomcp_agent.learn.network import new_network

    if not (check_budget(budget) > 0 and time > 0):
        raise PomcpError("time and budget must be above zero")
    check_count("simulations", simulations)
    if out:
        keep_earlier(out)
    entry = model if isinstance(model, Entry) else Entry("world", model)
    seed = secrets.randbelow(10**6) if seed is None else seed
    seeds = itertools.count(stream_seed(seed, Stream.SAMPLES) >> 32)
    network = new_network(Encoder(Runtime(entry.world())), core, width, seed, device)
    result, cores = Training(network.export(), []), loky.cpu_count()
    pause = min(_ROUND_SECONDS, time / 30)
    with one_torch_thread(), process_pool(cores) as pool:
        pool.submit(collect, entry, teacher, simulations, 0, 0).result()  # compiles, off the clock
        began = clock.monotonic()

        def assign() -> Any:
            ready = teacher == "none" and result.curve and clock.monotonic() - began > _ALONE * time
            guide = result.prior if ready else teacher
            return pool.submit(collect, entry, guide, simulations, pause, next(seeds))

        first = [assign() for _ in range(cores)]
        imitator = Imitator(
            network, [trajectory for job in first for trajectory in job.result()], seed
        )
        jobs, losses = [assign() for _ in range(max(cores - 1, 1))], []
        try:
            while clock.monotonic() - began < _STUDY * time or not result.curve:
                losses.append(imitator.study((clock.monotonic() - began) / (_STUDY * time)))
                if not all(job.done() for job in jobs):
                    continue
                trajectories = [trajectory for job in jobs for trajectory in job.result()]
                result.prior = imitator.prior()
                jobs = [assign() for _ in jobs]
                imitator.add(trajectories)
                earned = float(np.mean([trajectory.earned for trajectory in trajectories]))
                result.curve.append(
                    Point(clock.monotonic() - began, imitator.steps, earned, float(np.mean(losses)))
                )
                losses.clear()
                if out:
                    result.prior.save(out)
                if on_progress:
                    on_progress(result.curve[-1])
            result.prior = imitator.prior()
            left = max(began + 0.98 * time - clock.monotonic() - pause, time * _CHOICE)
            _compare(pool, entry, result, budget, left, next(seeds))
        except KeyboardInterrupt:
            result.interrupted = True
    notes = {
        "seed": seed,
        "time": time,
        "budget": budget,
        "gain": result.gain,
        "gain_stderr": result.gain_stderr,
    }
    result.prior = dataclasses.replace(result.prior, notes=notes)
    if out and result.curve:
        result.prior.save(out)
    return result
