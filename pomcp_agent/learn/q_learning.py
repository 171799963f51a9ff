"""A recurrent Q-learner that sees only observations and rewards."""

import copy
import os
import secrets
import time as clock
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from pomcp_agent.errors import PomcpError, unknown_name
from pomcp_agent.formats.saving import keep_earlier
from pomcp_agent.learn.inputs import Encoder
from pomcp_agent.learn.network import Network, new_network
from pomcp_agent.learn.training import Point, Training, one_torch_thread
from pomcp_agent.loop.vector_simulator import VectorSimulator
from pomcp_agent.model.contract import Model
from pomcp_agent.model.runtime import Runtime


class Preset(NamedTuple):
    stored_state: bool  # a sequence starts from the state that the actor had, and not from zero
    burn_in: int
    steps: int  # of reward before the bootstrap
    double: bool
    priority: float  # the exponent; 0 is uniform replay


PRESETS = {"drqn": Preset(False, 0, 1, False, 0.0), "r2d2": Preset(True, 4, 3, True, 0.6)}
_ACTORS, _LENGTH, _CAPACITY, _BATCH = 256, 20, 16_384, 128
_UPDATES, _TARGET_RATE, _RATE = 6, 0.15, 4e-3
_EXAMS, _EXAMINED = 12, 2048
_SHARPNESS = 1e4  # makes the exported preferences greedy


class Actors:
    """Many episodes at once, each with its own memory."""

    def __init__(self, network: Network, count: int, seed: int) -> None:
        self.network, self.worlds = network, VectorSimulator(network.encoder.runtime, count, seed)
        self.memory = np.zeros((count, network.core.size), np.float32)
        self.actions, self._rng = np.full(count, -1), np.random.default_rng(seed)

    def inputs(self) -> tuple[Any, ...]:
        return self.actions, *self.network.encoder.encode(
            self.worlds.observations, self.worlds.observed
        )

    @torch.no_grad()
    def remember(self) -> Any:
        """Take in the last step. Returns the action values."""
        output = self.network(*(part[:, None] for part in self.inputs()), self.memory)
        self.memory = output.state.cpu().numpy()
        return output.policy[:, 0].cpu().numpy()

    def act(self, actions: Any) -> None:
        self.actions = actions
        self.worlds.step(actions)

    def step(self, epsilon: Any) -> Any:
        """Returns which actions were greedy."""
        legal = self.worlds.legal.astype(bool)
        best = np.where(legal, self.remember(), -np.inf).argmax(axis=1)
        drawn = (self._rng.random(legal.shape) * legal).argmax(axis=1)
        self.act(np.where(self._rng.random(len(best)) < epsilon, drawn, best))
        return self.actions == best

    def sequences(self, epsilon: Any) -> dict[str, Any]:
        """Step t holds the inputs before action t. An actor whose episode ends idles to the end."""
        worlds, rows, memory = self.worlds, [], self.memory.copy()
        # Lengths vary, so that no step of an episode always falls in the burn-in.
        length = int(self._rng.integers(_LENGTH - 5, _LENGTH + 1))
        for step in range(_LENGTH + 1):
            row = [
                *self.inputs(),
                worlds.legal.astype(bool),
                ~worlds.ended & (step < length),
                worlds.terminal.copy(),
            ]
            greedy = self.step(epsilon) if step < length else ~worlds.ended
            rows.append((*row, worlds.rewards.astype(np.float32), greedy))
        names = ("actions", "rows", "numbers", "legal", "going", "terminal", "rewards", "greedy")
        columns = {
            name: np.stack(part, 1)
            for name, part in zip(names, zip(*rows, strict=True), strict=True)
        }
        fresh = columns["actions"][:, 0] < 0
        self.memory[worlds.ended], self.actions[worlds.ended] = 0, -1
        worlds.restart(worlds.ended)
        return columns | {"memory": memory, "fresh": fresh}


def greedy_returns(network: Network, episodes: int, seed: int, steps: int | None = None) -> Any:
    actors, returns = Actors(network, episodes, seed), np.zeros(episodes)
    declared = network.encoder.runtime.declaration
    actors.worlds.max_steps = steps or declared.episode_steps
    for step in range(actors.worlds.max_steps):
        actors.step(0.0)
        returns += declared.discount**step * actors.worlds.rewards
        if actors.worlds.ended.all():
            break
    return returns


class _Learner:
    def __init__(self, network: Network, preset: Preset, seed: int) -> None:
        self.network, self._target, self._preset = network, copy.deepcopy(network), preset
        self._optimiser = torch.optim.Adam(network.parameters(), _RATE, fused=True)
        self._rng, self._priorities, self.added = (
            np.random.default_rng(seed),
            np.zeros(_CAPACITY),
            0,
        )
        self._replay: dict[str, Any] = {}
        self.steps = 0

    def add(self, sequences: dict[str, Any]) -> None:
        self.steps += int(sequences["going"].sum())
        slots = (self.added + np.arange(_ACTORS)) % _CAPACITY
        for name, column in sequences.items():
            if name not in self._replay:
                self._replay[name] = np.zeros((_CAPACITY, *column.shape[1:]), column.dtype)
            self._replay[name][slots] = column
        self._priorities[slots], self.added = self._priorities.max() or 1.0, self.added + _ACTORS

    def _targets(self, batch: dict[str, Any], online: Any, target: Any) -> Any:
        """Returns over several steps, cut short where the actor explored."""
        encoder, tensor = self.network.encoder, self.network.tensor
        chooser = (online if self._preset.double else target).masked_fill(
            ~tensor(batch["legal"]), -1e9
        )
        values = (
            target.gather(2, chooser.argmax(2, keepdim=True))[..., 0] * ~tensor(batch["terminal"])
        )[:, 1:]
        rewards = tensor(batch["rewards"][:, :-1]) / encoder.reward_size
        onward = tensor(batch["greedy"] & batch["going"])[:, 1:-1]
        returns = rewards + encoder.runtime.declaration.discount * values
        for _ in range(self._preset.steps - 1):
            ahead = torch.cat(
                (torch.where(onward, returns[:, 1:], values[:, :-1]), values[:, -1:]), 1
            )
            returns = rewards + encoder.runtime.declaration.discount * ahead
        return returns

    def learn(self, progress: float) -> float:
        preset, tensor, held = self._preset, self.network.tensor, min(self.added, _CAPACITY)
        chances = self._priorities[:held] ** preset.priority
        slots = self._rng.choice(held, _BATCH, p=(chances := chances / chances.sum()))
        batch = {name: column[slots] for name, column in self._replay.items()}
        inputs = (
            batch["actions"],
            batch["rows"],
            batch["numbers"],
            batch["memory"] * preset.stored_state,
        )
        online = self.network(*inputs).policy
        with torch.no_grad():
            returns = self._targets(batch, online, self._target(*inputs).policy)
        taken = tensor(batch["actions"][:, 1:, None].clip(0))
        counted = batch["going"][:, :-1] & (
            batch["fresh"][:, None] | (np.arange(_LENGTH) >= preset.burn_in)
        )
        errors = (online[:, :-1].gather(2, taken)[..., 0] - returns) * tensor(counted)
        # Squared errors, fully corrected for the priorities: other losses misjudge disasters.
        loss = (errors.square().mean(1) / tensor((held * chances[slots]).astype(np.float32))).mean()
        self._optimiser.param_groups[0]["lr"] = _RATE * max((1 - progress) ** 2, 0.01)
        self._optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 5.0, foreach=True)
        self._optimiser.step()
        sizes = errors.detach().abs().cpu().numpy()
        self._priorities[slots] = 0.9 * sizes.max(axis=1) + 0.1 * sizes.mean(axis=1) + 0.02
        with torch.no_grad():
            for slow, fast in zip(
                self._target.parameters(), self.network.parameters(), strict=True
            ):
                slow.lerp_(fast, _TARGET_RATE)
        return float(loss.detach())


def fit_q(
    network: Network, preset: str, seconds: float, seed: int, on_exam: Callable[[Point, bool], None]
) -> bool:
    """Leaves the weights that did best on held-out episodes. Returns whether Ctrl-C ended it."""
    if preset not in PRESETS:
        raise PomcpError(unknown_name("method", preset, PRESETS))
    learner, actors = _Learner(network, PRESETS[preset], seed), Actors(network, _ACTORS, seed)
    epsilon, began = 0.5 ** np.linspace(1, 5, _ACTORS), clock.monotonic()
    best, weights, exams = -np.inf, copy.deepcopy(network.state_dict()), 0
    try:
        while exams < _EXAMS:
            progress = (clock.monotonic() - began) / seconds
            learner.add(actors.sequences(np.maximum(epsilon, 1 - 10 * progress)))
            loss = float(np.mean([learner.learn(min(progress, 1)) for _ in range(_UPDATES)]))
            if progress * _EXAMS >= exams + 1:
                exams, score = (
                    int(progress * _EXAMS),
                    float(greedy_returns(network, _EXAMINED, seed + 1).mean()),
                )
                if improved := score >= best:
                    best, weights = score, copy.deepcopy(network.state_dict())
                on_exam(Point(clock.monotonic() - began, learner.steps, score, loss), improved)
    except KeyboardInterrupt:
        return True
    finally:
        network.load_state_dict(weights)
    return False


def train_q(
    model: Model,
    method: str = "r2d2",
    *,
    time: float = 300.0,
    out: str | os.PathLike[str] | None = None,
    core: str = "gru",
    width: int = 32,
    seed: int | None = None,
    device: str = "cpu",
    on_progress: Callable[[Point], None] | None = None,
) -> Training:
    """The result acts with no search, as `PolicyAgent(model, result.prior)`."""
    if not time > 0:
        raise PomcpError("time must be above zero")
    if out:
        keep_earlier(out)
    seed = secrets.randbelow(10**6) if seed is None else seed
    network = new_network(Encoder(Runtime(model)), core, width, seed, device)
    result = Training(network.export().using("bias"), [])

    def on_exam(point: Point, improved: bool) -> None:
        result.curve.append(point)
        if improved:
            result.prior = network.export(sharpness=_SHARPNESS).using("bias")
            if out:
                result.prior.save(out)
        if on_progress:
            on_progress(point)

    with one_torch_thread():
        result.interrupted = fit_q(network, method, time, seed, on_exam)
        result.with_prior = float(greedy_returns(network, _EXAMINED, seed + 2).mean())
    result.episodes = _EXAMINED
    return result
