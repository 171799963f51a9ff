"""Fits the network to the planner's trajectories."""

import collections

import numpy as np
import torch
from torch import nn

from pomcp_agent.guides.prior import Prior
from pomcp_agent.learn.data_collection import Trajectory
from pomcp_agent.learn.network import Network
from pomcp_agent.native.flat import numbers_of
from pomcp_agent.native.struct import Singles

_KEPT_STEPS, _BATCH_STEPS = 120_000, 2400
_RATE = 6e-3
_MAX_CLASSES, _MAX_FACTS, _PROBED_STEPS = 4096, 128, 600


class Imitator:
    """Besides policy and value, it learns to guess the hidden state, which shapes its memory."""

    def __init__(self, network: Network, first: list[Trajectory], seed: int) -> None:
        self.network, self._rng = network, np.random.default_rng(seed)
        self._trajectories: collections.deque[tuple[np.ndarray, ...]] = collections.deque()
        self._held = self.steps = 0
        gains = np.concatenate([trajectory.gains for trajectory in first])
        self._mean, self._scale = (
            float(gains.mean()),
            float(gains.std()) or network.encoder.reward_size,
        )
        labels = np.concatenate([trajectory.hypotheses for trajectory in first])
        self._classes = int(labels.max()) * 9 // 8 + 1 if 0 < labels.max() < _MAX_CLASSES else 0
        facts = self._all_facts(np.concatenate([trajectory.states for trajectory in first]))
        self._facts = np.flatnonzero(facts.std(axis=0) > 1e-6)[: 0 if self._classes else _MAX_FACTS]
        self._fact_mean, self._fact_spread = facts.mean(axis=0), facts.std(axis=0)
        self._probe = nn.Linear(network.width, self._classes or max(len(self._facts), 1))
        for parameter in self._probe.parameters():
            nn.init.zeros_(parameter)
        self._probe.to(network.by_action.device)
        self._parameters = [*network.parameters(), *self._probe.parameters()]
        self._optimiser = torch.optim.AdamW(self._parameters, _RATE, weight_decay=0.02, fused=True)
        self.add(first)

    def _all_facts(self, states: np.ndarray) -> Singles:
        """The numbers in a state, and the low bits of the whole ones, which are often flags."""
        numbers = np.nan_to_num(numbers_of(self.network.encoder.runtime.state, states))[
            :, :_MAX_FACTS
        ]
        if not self.network.encoder.runtime.state.discrete:
            return numbers.astype(np.float32)
        bits = numbers.astype(np.int64)[:, :, None] >> np.arange(32) & 1
        return np.hstack((numbers, bits.reshape(len(states), -1))).astype(np.float32)

    def add(self, trajectories: list[Trajectory]) -> None:
        for trajectory in trajectories:
            rows, numbers = self.network.encoder.encode(
                trajectory.observations, trajectory.observed
            )
            hidden = trajectory.hypotheses % max(self._classes, 1)
            if not self._classes:
                facts = self._all_facts(trajectory.states) - self._fact_mean
                hidden = facts[:, self._facts] / self._fact_spread[self._facts]
            gains = (trajectory.gains - self._mean) / self._scale
            sharpened = trajectory.visits**2 / np.maximum(
                (trajectory.visits**2).sum(axis=1, keepdims=True), 1e-9
            )
            self._trajectories.append((trajectory.actions, rows, numbers, sharpened, gains, hidden))
            self._held, self.steps = self._held + len(rows), self.steps + len(rows)
        while self._held > _KEPT_STEPS and len(self._trajectories) > 1:
            self._held -= len(self._trajectories.popleft()[0])

    def _batches(self) -> list[list[tuple[np.ndarray, ...]]]:
        """A few batches, each of episodes of like length, so that little of it is padding."""
        size = max(_BATCH_STEPS * len(self._trajectories) // self._held, 8)
        drawn = [
            self._trajectories[index]
            for index in self._rng.integers(len(self._trajectories), size=4 * size)
        ]
        drawn.sort(key=lambda trajectory: len(trajectory[0]))
        return [drawn[start : start + size] for start in size * self._rng.permutation(4)]

    def study(self, progress: float) -> float:
        """A few gradient steps. Returns the mean loss. The rate falls as `progress` goes to 1."""
        self._optimiser.param_groups[0]["lr"] = _RATE * max(min(1.0, 1.6 * (1 - progress)), 0.03)
        return float(np.mean([self._learn(batch) for batch in self._batches()]))

    def _learn(self, batch: list[tuple[np.ndarray, ...]]) -> float:
        lengths = np.array([len(trajectory[0]) for trajectory in batch])
        real, tensor = np.arange(lengths.max()) < lengths[:, None], self.network.tensor
        *inputs, visits, gains, hidden = (
            np.concatenate(parts) for parts in zip(*batch, strict=True)
        )
        padded = [np.zeros((*real.shape, *column.shape[1:]), column.dtype) for column in inputs]
        for target, column in zip(padded, inputs, strict=True):
            target[real] = column
        output, kept = self.network(*padded), tensor(np.flatnonzero(real))
        policy, value, memory = (part.flatten(0, 1).index_select(0, kept) for part in output[:3])
        loss = nn.functional.cross_entropy(policy, tensor(visits))
        loss = loss + 2 * nn.functional.huber_loss(value, tensor(gains), delta=3.0)
        some = self._rng.integers(len(gains), size=_PROBED_STEPS)
        guess, truth = self._probe(memory.index_select(0, tensor(some))), tensor(hidden[some])
        if self._classes:
            loss = loss + 0.5 * nn.functional.cross_entropy(3 * guess, truth)
        elif len(self._facts):
            loss = loss + 2 * nn.functional.mse_loss(guess, truth)
        self._optimiser.zero_grad()
        (loss * len(gains) / _BATCH_STEPS).backward()
        nn.utils.clip_grad_norm_(self._parameters, 2.0, foreach=True)
        self._optimiser.step()
        return float(loss.detach())

    def prior(self) -> Prior:
        return self.network.export(self._scale, self._mean)
