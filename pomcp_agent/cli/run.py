"""`pomcp run`."""

import contextlib
import functools
import itertools
import secrets
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pomcp_agent.agent.base import BaseAgent
from pomcp_agent.agent.baselines import Baseline
from pomcp_agent.agent.decision import Decision
from pomcp_agent.agent.online import DEFAULT_BUDGET, Agent
from pomcp_agent.agent.policy import PolicyAgent
from pomcp_agent.cli.launch import AGENT_KEYS, Launch, open_launch
from pomcp_agent.cli.terminal import (
    INTERRUPTED,
    Bar,
    parse_params,
    preparation_status,
    print_json,
    print_rows,
    progress_console,
)
from pomcp_agent.errors import PomcpError
from pomcp_agent.loop.record import Recorder
from pomcp_agent.loop.results import Results
from pomcp_agent.loop.runner import run
from pomcp_agent.loop.simulator import Simulator
from pomcp_agent.values.effort import Report

_DEFAULT_EPISODES = 10
_PERIOD_SHARE = 0.8
_WATCHABLE_RATE, _LAST_LOOK_SECONDS = 5.0, 2.0


def _make_agent(launch: Launch, report: Report) -> BaseAgent:
    settings = {name: value for name, value in launch.settings.items() if name in AGENT_KEYS}
    if not settings.keys() & {"budget", "simulations"}:
        rate = launch.settings.get("rate")
        settings["budget"] = _PERIOD_SHARE / rate if rate else DEFAULT_BUDGET
    planner = settings.pop("planner", "pomcp")
    policy = settings.pop("policy", None)
    if policy and planner != "pomcp":
        raise PomcpError("give either a `policy` or a `planner`")
    if planner == "pomcp" and not policy:
        return Agent(launch.model, on_progress=report, **settings)
    for name in settings.keys() & {"simulations", "threads", "guide", "prepare", "preset"}:
        raise PomcpError(f"a baseline or a policy does not search, so it takes no `{name}`")
    if policy:
        return PolicyAgent(launch.model, policy, **settings)
    return Baseline(launch.model, planner, **settings)


def _print_step(agent: BaseAgent, decision: Decision, observation: Any, reward: float) -> None:
    names = agent.declaration.observations
    seen = names.names[observation] if names else observation
    notes = "".join(f" ({flag})" for flag in ("fallback", "recovered") if getattr(decision, flag))
    with np.printoptions(precision=3, threshold=8):
        progress_console.out(
            f"{decision.name} (value {decision.values[decision.action]:.4g}, "
            f"{decision.simulations:,} simulations) -> {seen}, reward {reward:g}{notes}"
        )


def _print_summary(head: dict[str, Any], results: Results) -> None:
    summary = results.summary()
    limits = [f"{head['budget_ms']:g} ms"] if head["budget_ms"] is not None else []
    limits += [f"{head['simulations']:,} simulations"] if head["simulations"] else []
    pace = f" at {head['rate']:g} Hz" if head["rate"] else ""
    rows = {
        "world": f"{head['world']} (seed {head['seed']})",
        "planner": f"{head['planner']}, {' or '.join(limits)} a tick{pace}, belief {head['belief']}"
        + (f", guide {head['guide']}" if head["guide"] else ""),
        "episodes": f"{summary['episodes']}" + (" (interrupted)" if results.interrupted else ""),
    }
    if results.episodes:
        error = (
            "" if summary["stderr"] is None else f" +/- {summary['stderr']:.3g} (standard error)"
        )
        rows["return"] = f"{results.mean_return:.4g}{error}"
        rows["steps"] = f"{summary['mean_steps']:.1f} an episode"
    if results.success_rate is not None:
        rows["goal"] = f"reached in {results.success_rate:.1%} of episodes"
    if results.ticks.count:
        rows["tick"] = "median {p50:.3f} ms, 99% {p99:.3f} ms, longest {max:.3f} ms".format(
            **summary["tick_ms"]
        )
        rows["simulations"] = f"{summary['simulations_per_tick']:,.0f} a tick"
        rows["missed deadlines"] = f"{results.missed_deadlines:,} of {results.ticks.count:,}"
    troubles = ("fallbacks", "recoveries", "backlogged", "degraded")
    rows |= {name: f"{summary[name]:,}" for name in troubles if summary[name]}
    print_rows(rows)


@dataclass(frozen=True)
class Outputs:
    json: bool
    trace: bool
    live: bool
    record: Path | None
    plot: Path | None
    gif: Path | None

    @property
    def pictured(self) -> bool:
        return bool(self.live or self.plot or self.gif)


def _play(world: str, launch: Launch, recorder: Recorder | None, outputs: Outputs) -> Results:
    settings, finished = launch.settings, itertools.count(1)
    with preparation_status() as report:
        agent = _make_agent(launch, report)
        simulator = Simulator(launch.model, compile=settings.get("compile", True))
    episodes = settings.get("episodes", 1 if outputs.pictured else _DEFAULT_EPISODES)
    rate = settings.get("rate", _WATCHABLE_RATE if outputs.live else None)
    seed = settings.get("seed", secrets.randbelow(10**6))
    with Bar(world, "episodes") as bar:
        bar.show(0, episodes)
        results = run(
            agent,
            simulator,
            episodes=episodes,
            rate=rate,
            max_steps=settings.get("max_steps"),
            seed=seed,
            record=recorder,
            on_step=functools.partial(_print_step, agent) if outputs.trace else None,
            on_episode=lambda _: bar.show(next(finished), episodes),
        )
    head = {
        "world": world,
        "planner": "policy" if "policy" in settings else settings.get("planner", "pomcp"),
        "budget_ms": None if agent.budget is None else 1e3 * agent.budget,
        "simulations": settings.get("simulations"),
        "rate": rate,
        "belief": agent.belief.kind,
        "guide": str(agent.guide) if isinstance(agent, Agent) else None,
        "seed": seed,
    }
    if outputs.json:
        print_json(head | results.summary())
    else:
        _print_summary(head, results)
    return results


def run_world(world: str, pairs: list[str], flags: dict[str, Any], outputs: Outputs) -> int:
    if outputs.pictured:
        from pomcp_agent.cli import replay  # matplotlib is slow to import

        replay.check_outputs(outputs.plot, outputs.gif, outputs.live)
    launch, recorder = open_launch(world, parse_params(pairs)), None
    launch.override(flags)
    with contextlib.ExitStack() as stack:
        if outputs.record or outputs.pictured:
            path = outputs.record or Path(stack.enter_context(tempfile.TemporaryDirectory()), "run")
            place = str(Path(world).absolute()) if Path(world).is_file() else world
            opened = (
                stack.enter_context(replay.watching_live(path, world, pairs))
                if outputs.live
                else None
            )
            recorder = Recorder(path, {"world": place, "params": pairs}, opened)
        results = _play(world, launch, recorder, outputs)
        if outputs.plot or outputs.gif:
            replay.save_pictures(path, launch.model, 0, outputs.plot, outputs.gif)
        if outputs.live and not results.interrupted:
            time.sleep(_LAST_LOOK_SECONDS)
    return INTERRUPTED if results.interrupted else 0
