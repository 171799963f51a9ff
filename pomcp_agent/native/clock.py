"""Deadlines inside compiled code, on the clock of `time.perf_counter_ns`."""

import ctypes
import sys
import time
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types

from pomcp_agent.native.jit import inline, primitive
from pomcp_agent.native.layout import I64
from pomcp_agent.native.struct import Struct

NEVER = 1 << 62
_READ_INTERVAL_NS = 3000  # a read costs about 30 ns, so this keeps the clock near 1% of the time

# CPython exports its own portable clock, which needs no GIL.
_RETURNS_BY_POINTER = sys.version_info >= (3, 13)
_CLOCK = "PyTime_PerfCounterRaw" if _RETURNS_BY_POINTER else "_PyTime_GetPerfCounter"
binding.add_symbol("pomcp_clock", ctypes.cast(ctypes.pythonapi[_CLOCK], ctypes.c_void_p).value)


def _emit_now(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    if not _RETURNS_BY_POINTER:
        kind = ir.FunctionType(I64, [])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "pomcp_clock"), [])
    kind = ir.FunctionType(ir.IntType(32), [I64.as_pointer()])
    result = cgutils.alloca_once(builder, I64)
    builder.call(cgutils.get_or_insert_function(builder.module, kind, "pomcp_clock"), [result])
    return builder.load(result)


@primitive(types.int64, _emit_now)
def now() -> int:
    return time.perf_counter_ns()


class DeadlineTimer(Struct):
    """Counts model steps, and reads the clock as often as their measured cost requires."""

    deadline: int
    expired: bool
    halted: bool  # set by another thread, to end the work early
    credit: int  # steps left until the next read
    stride: int  # steps between reads
    max_stride: int
    last_read: int
    spent: int  # steps, up to that read
    longest_stretch: float  # ns between reads, lately
    min_margin: float  # ns to leave for a step that is known to be slow
    max_margin: float

    def __init__(self) -> None:
        super().__init__(max_stride=1024)


@inline
def begin(timer: DeadlineTimer, deadline: int) -> None:
    timer.deadline = deadline
    timer.last_read = now()
    timer.credit, timer.stride, timer.spent = 1, 1, 0
    timer.longest_stretch *= 0.9
    timer.max_margin = 0.25 * (deadline - timer.last_read)
    timer.expired = timer.last_read + timer.min_margin >= deadline or timer.halted


@inline
def spend(timer: DeadlineTimer, steps: int) -> bool:
    """Account for model steps, and say whether it is time to stop."""
    timer.credit -= steps
    if timer.credit <= 0:
        moment = now()
        stretch = moment - timer.last_read + 1
        fitting = (timer.stride - timer.credit) * _READ_INTERVAL_NS // stretch
        timer.spent += timer.stride - timer.credit
        timer.credit = timer.stride = max(1, min(fitting, 2 * timer.stride, timer.max_stride))
        timer.last_read = moment
        # One long stretch is usually the operating system; only repeats widen the margin far.
        longest = timer.longest_stretch
        timer.longest_stretch = max(longest, min(stretch, 2 * longest + _READ_INTERVAL_NS))
        margin = max(timer.min_margin, min(timer.longest_stretch, timer.max_margin))
        timer.expired = moment + margin >= timer.deadline or timer.halted
    return timer.expired


def steps_spent(timer: DeadlineTimer) -> int:
    return timer.spent + timer.stride - timer.credit
