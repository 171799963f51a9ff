"""Paces a loop at a fixed rate."""

import time

_SPIN_NS = 200_000  # sleep wakes late, so the last of the wait is spent watching the clock


class Metronome:
    """Beats on a fixed grid. After an overrun it starts a new one, and does not catch up."""

    def __init__(self, rate: float) -> None:
        self._period = int(1e9 / rate)
        self.restart()

    def restart(self) -> None:
        self._beat = time.perf_counter_ns() + self._period

    def wait(self) -> bool:
        """Return at the next beat, or at once and with False if it has passed."""
        remaining = self._beat - time.perf_counter_ns()
        if remaining < 0:
            self.restart()
            return False
        if remaining > _SPIN_NS:
            time.sleep((remaining - _SPIN_NS) / 1e9)
        while time.perf_counter_ns() < self._beat:
            pass
        self._beat += self._period
        return True

    def seconds_left(self) -> float:
        return (self._beat - time.perf_counter_ns()) / 1e9
