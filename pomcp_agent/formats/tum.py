"""Trajectories in the TUM benchmark's form: a line of `stamp x y z qx qy qz qw` for each pose."""

import math
import os
from pathlib import Path

import numpy as np

from pomcp_agent.errors import FormatError
from pomcp_agent.formats.saving import replacing
from pomcp_agent.formats.text import read_text
from pomcp_agent.native.struct import Floats

MAX_BYTES = 256 << 20


def save_tum(path: str | os.PathLike[str], nanoseconds: list[int], poses: Floats) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        for stamp, (x, y, yaw) in zip(nanoseconds, poses.tolist(), strict=True):
            turn = f"{math.sin(yaw / 2):.6f} {math.cos(yaw / 2):.6f}"
            file.write(f"{stamp // 10**9}.{stamp % 10**9:09} {x:.4f} {y:.4f} 0 0 0 {turn}\n")


def load_tum(path: str | os.PathLike[str]) -> tuple[Floats, Floats]:
    """The stamps in order, and rows of x, y and yaw."""
    rows = []
    for number, line in enumerate(read_text(Path(path).expanduser(), MAX_BYTES).splitlines(), 1):
        if not (words := line.partition("#")[0].replace(",", " ").split()):
            continue
        try:
            rows.append(list(map(float, words)))
            if len(words) != 8 or not math.isfinite(sum(rows[-1])):
                raise ValueError
        except ValueError:
            raise FormatError(
                f"{path}:{number}: expected 8 numbers, stamp x y z qx qy qz qw, not {line[:80]!r}"
            ) from None
    if not rows:
        raise FormatError(f"{path}: it holds no pose")
    times, x, y, _, a, b, c, w = np.array(sorted(rows)).T
    return times, np.column_stack(
        (x, y, np.arctan2(2 * (w * c + a * b), w * w + a * a - b * b - c * c))
    )
