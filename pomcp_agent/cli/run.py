"""`pomcp run`."""

import secrets
import time
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from pomcp_agent.agent import DEFAULT_BUDGET, Agent, PolicyAgent
from pomcp_agent.baselines import Baseline
from pomcp_agent.cli.launch import AGENT_KEYS, Launch, open_launch
from pomcp_agent.cli.terminal import (
    INTERRUPTED,
    parse_params,
    print_json,
    print_rows,
    progress_console,
)
from pomcp_agent.controller import Controller
from pomcp_agent.decision import Decision
from pomcp_agent.errors import PomcpError
from pomcp_agent.loop.results import Episode, Results
from pomcp_agent.loop.runner import run
from pomcp_agent.loop.simulator import Simulator

_DEFAULT_EPISODES = 10
_PERIOD_SHARE = 0.8
_REDRAW_SECONDS = 0.1


def _make_agent(launch: Launch) -> Controller:
    settings = {name: value for name, value in launch.settings.items() if name in AGENT_KEYS}
    if not settings.keys() & {"budget", "simulations"}:
        rate = launch.settings.get("rate")
        settings["budget"] = _PERIOD_SHARE / rate if rate else DEFAULT_BUDGET
    planner = settings.pop("planner", "pomcp")
    policy = settings.pop("policy", None)
    if policy and planner != "pomcp":
        raise PomcpError("give either a `policy` or a `planner`")
    if planner == "pomcp" and not policy:
        return Agent(launch.model, **settings)
    for name in settings.keys() & {"simulations", "guide", "preset"}:
        raise PomcpError(f"a baseline or a policy does not search, so it takes no `{name}`")
    if policy:
        return PolicyAgent(launch.model, policy, **settings)
    return Baseline(launch.model, planner, **settings)


class _Display:
    """Draws between episodes, from the loop's own thread: a drawing thread would delay ticks."""

    def __init__(self, world: str, episodes: int, names: tuple[str, ...] | None) -> None:
        columns = (BarColumn(), MofNCompleteColumn(), TextColumn("episodes"), TimeRemainingColumn())
        self.progress = Progress(
            TextColumn("{task.description}", markup=False),
            *columns,
            console=progress_console,
            auto_refresh=False,
            transient=True,
            disable=not progress_console.is_terminal,
        )
        self._task, self._drawn, self._names = (
            self.progress.add_task(world, total=episodes),
            0.0,
            names,
        )

    def episode(self, episode: Episode) -> None:
        self.progress.advance(self._task)
        if time.monotonic() > self._drawn + _REDRAW_SECONDS:
            self.progress.refresh()
            self._drawn = time.monotonic()

    def step(self, decision: Decision, observation: Any, reward: float) -> None:
        seen = self._names[observation] if self._names else observation
        notes = "".join(
            f" ({flag})" for flag in ("fallback", "recovered") if getattr(decision, flag)
        )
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
    rows |= {name: f"{summary[name]:,}" for name in ("fallbacks", "recoveries") if summary[name]}
    print_rows(rows)


def run_world(
    world: str, pairs: list[str], flags: dict[str, Any], trace: bool, as_json: bool
) -> int:
    with progress_console.status("Loading; a first run also compiles"):
        launch = open_launch(world, parse_params(pairs))
        launch.override(flags)
        settings = launch.settings
        agent = _make_agent(launch)
        simulator = Simulator(launch.model, compile=settings.get("compile", True))
    episodes, seed = (
        settings.get("episodes", _DEFAULT_EPISODES),
        settings.get("seed", secrets.randbelow(10**6)),
    )
    names = agent.declaration.observations
    display = _Display(world, episodes, names.names if names else None)
    with display.progress:
        results = run(
            agent,
            simulator,
            episodes=episodes,
            rate=settings.get("rate"),
            max_steps=settings.get("max_steps"),
            seed=seed,
            on_step=display.step if trace else None,
            on_episode=display.episode,
        )
    head = {
        "world": world,
        "planner": "policy" if "policy" in settings else settings.get("planner", "pomcp"),
        "budget_ms": None if agent.budget is None else 1e3 * agent.budget,
        "simulations": settings.get("simulations"),
        "rate": settings.get("rate"),
        "belief": agent.belief.kind,
        "guide": str(agent.guide) if isinstance(agent, Agent) else None,
        "seed": seed,
    }
    if as_json:
        print_json(head | results.summary())
    else:
        _print_summary(head, results)
    return INTERRUPTED if results.interrupted else 0
