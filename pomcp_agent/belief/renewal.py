"""Decides when the particles are renewed, how, and for how long."""

import numpy as np

from pomcp_agent.belief import replay, shrinkage
from pomcp_agent.belief.pace import USUAL_SHARE, Allowance, StateCost
from pomcp_agent.belief.particles import VARIES, Particles
from pomcp_agent.belief.weighted_states import measure_effective_size
from pomcp_agent.model.runtime import Connection
from pomcp_agent.native.clock import NEVER, now
from pomcp_agent.native.flat import real_words
from pomcp_agent.native.jit import load
from pomcp_agent.native.struct import Words

_STARVED = 256  # an effective sample size
_FEW_CONSTANTS = 2048  # an effective number of them
_NOISY_REACH = 16  # steps; with noisy dynamics, a longer trace pins its constants down
_LEAST_MOVES = 256  # replays that a tick must afford, or else the constants are spread instead
# Model steps for each draw of the update, where there is no clock.
_EFFORT, _STARVED_EFFORT = 2, 16
_LEAST_APPETITE, _WORTHWHILE = 1 / 16, 0.05
_REPAIR_STEPS, _REPAIR_TICKS = 2_000_000, 24


class Renewal:
    def __init__(self, particles: Particles, connection: Connection, cost: StateCost) -> None:
        self._particles, self._run, self._cost = particles, connection.run, cost
        self._compiled = connection.runtime.compiled
        self._reals = real_words(connection.runtime.state)
        self._replay = replay.Replay(particles)
        self._shrinkage = shrinkage.Shrinkage(particles, self._reals)
        self._constants: Words | None = None

    def are_drawn(self, states: Words) -> bool:
        """Whether these look like a sample of real numbers, and not a list of all that can be."""
        return len(self._continuous(states)) > 0

    def _continuous(self, states: Words) -> Words:
        columns = np.sort(states[:256, self._reals], axis=0)
        distinct = 1 + (np.diff(columns, axis=0) != 0).sum(axis=0)
        return self._reals[distinct > max(0.9 * len(columns), 64)]

    def restart(self) -> None:
        """The first time, the belief must hold the prior."""
        particles, posterior = self._particles, self._particles.posterior
        if self._constants is None:
            states = posterior.states[: posterior.count * posterior.words]
            states = states.reshape(posterior.count, -1)
            self._constants, numbers = self._continuous(states), states.view(np.float64)
            self._shrinkage.lows, self._shrinkage.highs = numbers.min(axis=0), numbers.max(axis=0)
        particles.constant_count = len(self._constants)
        particles.constants[: particles.constant_count] = self._constants
        self._replay.tried.fill(0)
        self._replay.accepted.fill(0)
        self._appetite = 1.0  # the share of the spare time that replay has earned lately

    def load_kernels(self) -> None:
        for kernel, arguments in (
            (replay.renew, (self._replay, 0, 0)),
            (replay.repair, (self._replay, 0)),
            (measure_effective_size, (self._particles.posterior,)),
        ):
            load(kernel, *arguments)
        if len(self._reals):
            load(shrinkage.distinct_constants, self._shrinkage)
            load(shrinkage.spread_constants, self._shrinkage, 0.0, 0, True, 0)

    def renew(self, draws: int, allowance: Allowance) -> None:
        """The pool must still hold the posterior."""
        particles, history = self._particles, self._particles.history
        if not (history.replayable or particles.constant_count) or now() > allowance.deadline:
            return
        draws = max(
            draws, min(self._cost.affordable(allowance.window, USUAL_SHARE), len(particles.traces))
        )
        if not particles.constant_count:
            size = measure_effective_size(particles.posterior)
            if size < (_STARVED if len(self._reals) else NEVER):
                self._replay_history(draws, allowance, size)
            return
        size = shrinkage.distinct_constants(self._shrinkage)
        noisy = (particles.agreements == VARIES).any()
        reach = _NOISY_REACH if noisy else max(draws // _LEAST_MOVES, _NOISY_REACH)
        if history.replayable and history.steps <= reach:
            if size < draws / 2:
                self._replay_history(draws, allowance, 0.0)
        elif size < min(draws / 4, _FEW_CONSTANTS):
            arguments = size, draws, not noisy, self._until(allowance, True)
            self._run(shrinkage.spread_constants, self._shrinkage, *arguments)

    @staticmethod
    def _until(allowance: Allowance, urgent: bool) -> int:
        if urgent and allowance.deadline != NEVER:
            extended = max(allowance.spare, now() + int(USUAL_SHARE * allowance.window))
            return min(extended, allowance.deadline - allowance.window // 8)
        return allowance.spare

    def _replay_history(self, draws: int, allowance: Allowance, size: float) -> None:
        starved = size < min(_STARVED, draws / 16)
        until, began, effort = self._until(allowance, starved), now(), NEVER
        if allowance.window == NEVER or until == NEVER:
            effort = _STARVED_EFFORT if starved and self._compiled else _EFFORT
            effort = int(self._appetite * effort * draws)
        elif until <= began:
            return
        else:
            until = began + int(self._appetite * (until - began))
        missing = self._run(replay.renew, self._replay, effort, until)
        factor = 4.0 if missing > _WORTHWHILE else 0.5
        self._appetite = min(max(factor * self._appetite, _LEAST_APPETITE), 1.0)

    def begin_repair(self, allowance: Allowance) -> None:
        """A belief that has lost no state has already tried all that the history allows."""
        particles = self._particles
        effort = _REPAIR_STEPS if self._compiled else _REPAIR_STEPS // 200
        effort = min(effort, self._cost.affordable(allowance.window, _REPAIR_TICKS))
        self._replay.effort = effort * (particles.incomplete and particles.history.replayable)
        self._replay.moves, self._replay.restarts, self._appetite = 0, 0, 1.0

    def repair(self, allowance: Allowance) -> bool:
        return bool(self._run(replay.repair, self._replay, allowance.deadline))
