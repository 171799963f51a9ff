"""The weighted particle filter. docs/planner.md explains the method."""

import numpy as np

from pomcp_agent.belief import propagation
from pomcp_agent.belief.accumulator import ParticleAccumulator
from pomcp_agent.belief.base import Belief
from pomcp_agent.belief.evidence import Step
from pomcp_agent.belief.history import TRACE, UNTRACED, History, most_initial_draws
from pomcp_agent.belief.pace import MOST_SHARE, USUAL_SHARE, Allowance, start_deadline
from pomcp_agent.belief.particles import PARENT, VARIES, Particles, adopt_pool
from pomcp_agent.belief.propagation import BELIEF, NEARBY, PRIOR, RESERVE
from pomcp_agent.belief.renewal import Renewal
from pomcp_agent.belief.stand_in import MOST_STATES
from pomcp_agent.belief.weighted_states import publish
from pomcp_agent.errors import ModelError, PomcpError
from pomcp_agent.model.call import NO_ACTION
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.clock import NEVER, DeadlineTimer, now
from pomcp_agent.native.layout import WORD
from pomcp_agent.native.rng import Rng, Stream, stream_seed
from pomcp_agent.native.struct import Floats, Words, allocate

MAX_BYTES = 4 << 30
_DEFAULT_BYTES = 64 << 20
_NEEDED = 4096  # draws, where the states cannot all be listed
_CHECKS, _LEAST_DRAWS = 64, 256  # beyond one for each state, and in all, for such an action
_SLACK = 1.3  # resampling adds noise, so a little more time is worth sparing it
_MAX_RESERVE = 128
_PATIENCE = 3  # whole ticks that a step may take, before it goes on with the draws that it has
_ADOPTING_SHARE = 0.3  # of the time for the draws, that goes to making them the posterior
_REPAIR, _IGNORE, _BLIND_RESERVE = range(PRIOR + 1, PRIOR + 4)
_MISFITS = 4  # in a row, before a belief that may merely have lost states starts from the prior


def default_capacity(runtime: Runtime, budget: float | None) -> int:
    """As many particles as a very cheap model moves in a quarter of the budget."""
    wanted = _NEEDED if budget is None else int(min(max(budget * 1e7, _NEEDED), 65_536))
    affordable = _DEFAULT_BYTES // (2 * WORD * runtime.state.words)
    return min(wanted if runtime.compiled else 512, affordable)


class ParticleBelief(Belief):
    kind = "particles"

    def __init__(self, runtime: Runtime, capacity: int, budget: float | None) -> None:
        words, actions = runtime.state.words, len(runtime.declaration.actions)
        if not (runtime.observation.discrete or runtime.has("log_likelihood")):
            raise ModelError(
                f"{runtime.declaration.name} has real-valued observations, which never repeat; "
                "give it log_likelihood(action, next_state, observation)"
            )
        if capacity * (2 * WORD * words + 120) > MAX_BYTES:
            raise PomcpError(f"{capacity:,} particles would take over {MAX_BYTES >> 30} GiB")
        super().__init__(runtime, capacity, budget)
        self.capacity, self._run = capacity, self._connection.run
        call, spare = self._connection.call, allocate(words, np.int64)
        draws = self._run(most_initial_draws, call, spare, 32 if runtime.compiled else 4)
        self._particles = Particles(
            call=call,
            rng=Rng(),
            timer=DeadlineTimer(),
            posterior=self._posterior,
            traces=allocate(capacity, TRACE),
            pool=ParticleAccumulator(capacity, words, actions),
            history=History(capacity, runtime.observation.words, draws),
            agreements=np.zeros(actions, np.int64),
            constants=np.zeros(words, np.int32),
            reserve=allocate(min(capacity // 16 + 1, _MAX_RESERVE) * words, np.int64),
            spare=spare,
            simulated=allocate(runtime.observation.words + 1, np.int64),
            parents=allocate(capacity, PARENT),
            draws=allocate(capacity + 1, np.int32),
        )
        self._renewal = Renewal(self._particles, self._connection, self._cost)

    def seed(self, seed: int | None) -> None:
        super().seed(seed)
        self._particles.rng.state = stream_seed(seed, Stream.FILTER)
        if self._budget is None:  # so that the seed alone fixes what follows
            self._particles.agreements.fill(0)

    def _start(self, step: Step) -> None:
        particles, history = self._particles, self._particles.history
        history.salt, history.serial = int(self._sampler.integers(1 << 62)), 0
        history.replayable, history.node_count = True, 1
        particles.steps, particles.incomplete, self._misfits = 0, False, 0
        deadline = start_deadline(self._budget)
        for evidence in (self._address_of(step), 0):
            self._run(propagation.begin_step, particles, NO_ACTION, evidence, PRIOR, self.capacity)
            if not self._run(propagation.gather, particles, deadline, deadline):
                particles.incomplete = True
            if particles.pool.count:
                break
            self.recovered, deadline = True, start_deadline(self._budget)
        self._draws = self.capacity if deadline == NEVER else particles.survivors
        self._adopt()
        self._renewal.restart()
        if particles.evidence:
            self._renewal.renew(self._draws, Allowance(deadline, deadline, NEVER))

    def _count_draws(self, step: Step, allowance: Allowance) -> int:
        """The usual share of the budget pays for them, and more of it if the belief needs that."""
        particles, count = self._particles, self._posterior.count
        window, grace = allowance.window, allowance.grace
        agreements = particles.agreements[step.action]
        weighed = step.observation is None or particles.call.has_likelihood
        wanted, needed = self._cost.affordable(window, USUAL_SHARE), _NEEDED
        if not particles.incomplete:
            listed = count + _CHECKS
            needed = (
                listed if weighed and agreements != VARIES else max(min(16 * count, needed), listed)
            )
        if wanted < count < _SLACK * wanted:
            wanted = count
        if weighed and agreements >= propagation.SURE:
            neighbours = count // 12 * particles.incomplete  # so that they displace no state
            enough = max(count + _CHECKS + neighbours, _LEAST_DRAWS)
            wanted, needed = min(wanted, enough), min(needed, enough)
        needed, most = min(needed, self.capacity), self._cost.affordable(window, MOST_SHARE)
        if agreements != VARIES and window != NEVER:
            # Thinning a list loses little, and less than falling behind in a short tick does.
            fitting = max(MOST_SHARE * (window - 1.5 * grace), 0.95 * grace)
            most = min(most, self._cost.affordable(int(fitting), 1.0))
        self.degraded = most < min(needed, count)
        return max(min(max(wanted, needed), most, self.capacity), 2 if self.capacity > 1 else 1)

    def _begin(self, step: Step, allowance: Allowance, strained: bool) -> None:
        began, particles = now(), self._particles
        self._step, self._draws = step, self._count_draws(step, allowance)
        # The prior forgets even what the actions did, on which legal actions may rest.
        patient = particles.incomplete and particles.call.has_legal and self._misfits < _MISFITS
        last = [_IGNORE, _BLIND_RESERVE, PRIOR] if patient else [PRIOR, _IGNORE, _BLIND_RESERVE]
        sources = [*[NEARBY] * particles.call.has_perturb, RESERVE, *last]
        self._fallbacks, self._source = [_REPAIR] * (not strained) + sources, BELIEF
        self._ticks = particles.attempts = 0
        self._open(BELIEF, self._address_of(step))
        self._busy = now() - began

    def _open(self, source: int, evidence: int) -> None:
        action = self._step.action
        self._run(propagation.begin_step, self._particles, action, evidence, source, self._draws)

    def _gather(self, allowance: Allowance) -> bool:
        particles, began = self._particles, now()
        adopting = min(_ADOPTING_SHARE * self._cost.ns * self._draws, 0.2 * allowance.window)
        deadline = max(allowance.deadline - int(adopting), (began + allowance.deadline) // 2)
        deadline = NEVER if allowance.deadline == NEVER else deadline
        if self._draws * self._cost.ns < allowance.grace and not self._ticks:
            deadline = max(deadline, began + 2 * allowance.grace)
        done = self._run(propagation.gather, particles, deadline, allowance.spare)
        self._busy += now() - began
        if not done:
            self._ticks += allowance.deadline - began > allowance.window // 2
            enough = self._ticks > 0 and particles.incomplete and particles.drawn >= _NEEDED
            if self._ticks < _PATIENCE and not enough:
                return False
            self._cost.replace(self._busy / max(particles.attempts, 1))
            self.degraded, particles.incomplete = not enough, True
        return True

    def _fall_back(self, allowance: Allowance) -> None:
        """No particle fits. Each source forgets more of the history than the one before."""
        self._source, self.recovered, self._ticks = self._fallbacks.pop(0), True, _PATIENCE - 1
        if self._source == _REPAIR:
            self._renewal.begin_repair(allowance)
        elif self._source in (_IGNORE, _BLIND_RESERVE):
            self._open(BELIEF if self._source == _IGNORE else RESERVE, 0)
        else:
            self._open(self._source, self._address_of(self._step))

    def _work(self, allowance: Allowance) -> bool:
        particles = self._particles
        while True:
            repairing = self._source == _REPAIR
            if not (self._renewal.repair(allowance) if repairing else self._gather(allowance)):
                return False
            if particles.pool.count:
                break
            if not self._fallbacks:  # no state can even take the action
                particles.history.replayable = False
                return True
            self._fall_back(allowance)
        self._misfits = self._misfits + 1 if self._source == _IGNORE else 0
        if self._source in (NEARBY, RESERVE, PRIOR, _BLIND_RESERVE):
            particles.history.replayable, particles.incomplete = False, True
        began = now()
        self._adopt()
        self._cost.measure(self._busy + now() - began, particles.attempts)
        if particles.incomplete:
            self._renewal.renew(self._draws, allowance)
        return True

    def _adopt(self) -> None:
        particles = self._particles
        self._run(adopt_pool, particles, 0)
        self._run(propagation.advance_reserve, particles, self._draws // 32 + 1)
        particles.steps += 1

    def _widen_stand_in(self) -> None:
        """Half of it comes from the reserve, which has followed the actions alone."""
        super()._widen_stand_in()
        size = min(self._particles.reserve_count, MOST_STATES // 2) * self._posterior.words
        self._stand_in.states[:size] = self._particles.reserve[:size]

    def load_kernels(self) -> None:
        self._renewal.load_kernels()
        super().load_kernels()

    def _replace(self, states: Words, weights: Floats) -> None:
        particles, posterior = self._particles, self._posterior
        particles.incomplete = len(states) > self.capacity or self._renewal.are_drawn(states)
        states, weights = self._thinned(states, weights, self.capacity, self._sampler.random())
        count = posterior.count = len(states)
        posterior.states[: states.size], posterior.weights[:count] = states.ravel(), weights
        particles.history.replayable, particles.traces[:count] = False, (-1, UNTRACED)
        particles.reserve_count = len(particles.reserve) // posterior.words
        reserve = self._sampler.choice(states, particles.reserve_count, p=weights)
        particles.reserve[:] = reserve.ravel()
        self._run(publish, posterior, self._connection.call, True)
