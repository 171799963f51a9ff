"""What one step of a model costs, as a number that is the same in every run."""

import math
import sys
from types import FrameType
from typing import Any

import numpy as np

from pomcp_agent.model import call as model
from pomcp_agent.model.call import RANDOM_POLICY, Call
from pomcp_agent.model.compile.diagnosis import blame
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.native.clock import now
from pomcp_agent.native.jit import kernel
from pomcp_agent.native.rng import Rng
from pomcp_agent.native.struct import Words
from pomcp_agent.native.words import address_of

_STEPS, _MOST_LINES = 32, 5000
_CALL_NS, _LINE_NS, _DRAW_NS, _WORD_NS = 15.0, 2.0, 3.0, 0.25
_TRUSTED = 8  # times the estimate, up to which the clock is ignored
_TIMED_NS = 300_000


def _counted_ns(runtime: Runtime) -> tuple[float, int]:
    """From the lines that plain Python runs in a few random steps, whose count is also returned."""
    world: Any = runtime.model
    rng, counted, actions = Rng(state=1), 0.0, len(runtime.declaration.actions)

    def count(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal counted
        if frame.f_globals.get("__name__", "").startswith(("numpy", "pomcp_agent.native")):
            counted += _DRAW_NS * (frame.f_code.co_name == "_next_bits")
            return None
        counted += _LINE_NS * (event == "line")
        return count

    tracer, steps, state, done = sys.gettrace(), 0, None, True
    while steps < _STEPS and counted < _MOST_LINES * _LINE_NS:
        state = world.initial(rng) if done else state
        options = np.roll(np.arange(actions), rng.integers(actions)).tolist()
        action = next(a for a in options if not runtime.has("legal") or world.legal(state, a))
        sys.settrace(count)
        try:
            state, _, _, done = world.step(state, action, rng)
        finally:
            sys.settrace(tracer)
        steps += 1
    return counted / steps, steps


@kernel
def _least_ns(call: Call, scratch: Words, steps: int) -> float:
    """The fastest of a few rollouts, since a pause only ever adds time."""
    least, spent, call.policy = math.inf, 0, RANDOM_POLICY
    for turn in range(32):
        model.initial(call, address_of(scratch, 0))
        began = now()
        taken = model.roll_out(call, address_of(scratch, 0), steps)
        least, spent = min(least, (now() - began) / taken), spent + now() - began
        if turn > 1 and spent > _TIMED_NS:
            break
    return least


def step_ns(runtime: Runtime) -> float:
    """Where one line hides much work, the clock corrects the count, by a power of 4."""
    with blame(runtime.declaration.name):
        counted, steps = _counted_ns(runtime)
    counted += _CALL_NS + _WORD_NS * (runtime.state.words + runtime.observation.words)
    connection, scratch = Connection(runtime, 0), np.zeros(runtime.state.words, np.int64)
    ratio = connection.run(_least_ns, connection.call, scratch, min(steps, 8)) / counted
    return counted * (4.0 ** math.ceil(math.log(ratio, 4)) if ratio > _TRUSTED else 1.0)
