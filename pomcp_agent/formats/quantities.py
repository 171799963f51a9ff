"""Times and rates as people type them."""

import re
from typing import Any

from pomcp_agent.errors import PomcpError

_QUANTITY = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(\S*)\s*")
_SECONDS = {
    "": 1.0,
    "s": 1.0,
    "ms": 1e-3,
    "us": 1e-6,
    "µs": 1e-6,
    "μs": 1e-6,
    "m": 60.0,
    "min": 60.0,
    "h": 3600.0,
}
_BYTES = {
    f"{prefix}{suffix}": float((1024 if suffix == "ib" else 1000) ** power)
    for power, prefix in enumerate("kmgt", 1)
    for suffix in ("", "b", "ib")
}
_HERTZ = {"": 1.0, "hz": 1.0, "khz": 1e3}


def _parse(given: Any, units: dict[str, float], examples: str) -> float:
    found = _QUANTITY.fullmatch(str(given).lower())
    if not found or found[2] not in units:
        raise PomcpError(f"cannot read {given!r}; write it like {examples}")
    return float(found[1]) * units[found[2]]


def parse_seconds(given: Any) -> float:
    """A bare number is seconds. From 1 up it could as well be milliseconds, and is refused."""
    seconds = _parse(given, _SECONDS, "10ms, 500us or 0.01")
    if seconds >= 1 and str(given).strip()[-1] in "0123456789.":
        raise PomcpError(f"{given} needs a unit; write {given}ms or {given}s")
    return seconds


def parse_bytes(given: Any) -> int:
    return int(min(_parse(given, _BYTES, "500MB or 2GiB"), 1 << 62))


def parse_hertz(given: Any) -> float:
    return _parse(given, _HERTZ, "100 or 100Hz")
