"""The weighted particle filter, sized to the budget."""

import time

import numpy as np

from pomcp_agent.belief.accumulator import ParticleAccumulator
from pomcp_agent.belief.base import Belief, start_deadline
from pomcp_agent.belief.particle_kernel import Particles, update
from pomcp_agent.belief.weighted_states import publish
from pomcp_agent.errors import ModelError, PomcpError
from pomcp_agent.model.call import NO_ACTION
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.clock import NEVER, DeadlineTimer
from pomcp_agent.native.layout import WORD
from pomcp_agent.native.struct import Floats, Words, allocate

MAX_BYTES = 4 << 30
_DEFAULT_BYTES = 64 << 20
_MIN_WINDOW_NS = 60_000  # however short the budget, do not reduce the belief to a few particles
_MIN_DRAWS = 32
_MAX_RESERVE = 512


def default_capacity(runtime: Runtime, budget: float | None) -> int:
    """As many particles as a very cheap model moves in a quarter of the budget."""
    wanted = 4096 if budget is None else int(min(max(budget * 1e7, 1024), 65_536))
    affordable = _DEFAULT_BYTES // (2 * WORD * runtime.state.words)
    return min(wanted if runtime.compiled else 512, affordable)


class ParticleBelief(Belief):
    kind = "particles"

    def __init__(
        self, runtime: Runtime, capacity: int, budget: float | None, seed: int | None
    ) -> None:
        words, actions = runtime.state.words, len(runtime.declaration.actions)
        if not (runtime.observation.discrete or runtime.has("log_likelihood")):
            raise ModelError(
                f"{runtime.declaration.name} has real-valued observations, which never repeat; "
                "give it log_likelihood(action, next_state, observation)"
            )
        if capacity * (2 * WORD * words + 100) > MAX_BYTES:
            raise PomcpError(f"{capacity:,} particles would take over {MAX_BYTES >> 30} GiB")
        super().__init__(runtime, capacity, seed)
        self.capacity = capacity
        self._budget = budget
        self._draw_ns = 0.0
        self._particles = Particles(
            call=self._connection.call,
            timer=DeadlineTimer(),
            support=self.support,
            pool=ParticleAccumulator(capacity, words, actions),
            log_weights=allocate(capacity, np.float64),
            roots=allocate(capacity, np.float64),
            parents=allocate(capacity + 1, np.int32),
            draw_log_weights=allocate(capacity, np.float64),
            reserve=allocate(min(capacity // 16 + 1, _MAX_RESERVE) * words, np.int64),
            spare=allocate(words, np.int64),
            simulated=allocate(runtime.observation.words + 1, np.int64),
            evidence=self.evidence,
        )

    def _start(self, observed: bool) -> bool:
        deadline = start_deadline(self._budget)
        arguments = (self._particles, NO_ACTION, observed, self.capacity, deadline)
        return bool(self._connection.run(update, *arguments))

    def _advance(self, action: int, observed: bool, deadline: int) -> bool:
        began, draws = time.perf_counter_ns(), self.capacity
        if deadline != NEVER:
            window = max(deadline - began, _MIN_WINDOW_NS)
            deadline = began + window
            if self._draw_ns:
                draws = min(draws, max(_MIN_DRAWS, int(0.4 * window / self._draw_ns)))
        recovered = self._connection.run(update, self._particles, action, observed, draws, deadline)
        measured = (time.perf_counter_ns() - began) / self._particles.attempts
        # Follow the cost of a draw, but not as far as one interrupted tick would take it.
        known = self._draw_ns or measured
        self._draw_ns = min(max(measured, 0.9 * known), 1.5 * known)
        return bool(recovered)

    def _replace(self, states: Words, weights: Floats) -> None:
        particles, support = self._particles, self.support
        particles.incomplete = len(states) > self.capacity
        states, weights = self._thinned(states, weights, self.capacity, self._sampler.random())
        count = support.count = len(states)
        support.states[: states.size], support.weights[:count] = states.ravel(), weights
        particles.log_weights[:count], particles.roots[:count] = np.log(weights), np.sqrt(weights)
        particles.reserve_count = len(particles.reserve) // support.words
        particles.reserve[:] = self._sampler.choice(
            states, particles.reserve_count, p=weights
        ).ravel()
        self._connection.run(publish, support, self._connection.call, True)
