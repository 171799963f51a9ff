"""`pomcp localize`."""

from pathlib import Path
from typing import Any

import numpy as np

from pomcp_agent.cli.terminal import Bar, flag, print_json, print_rows
from pomcp_agent.errors import PomcpError
from pomcp_agent.formats.ros_map import image_of
from pomcp_agent.formats.saving import check_writable, protect_inputs
from pomcp_agent.formats.tum import load_tum
from pomcp_agent.interop.ros.replay import Trajectory, localize


def _pose(name: str, text: str | None) -> list[float] | None:
    with flag(name):
        try:
            return None if text is None else [float(n) for n in text.strip("[]() ").split(",")]
        except ValueError:
            raise PomcpError(f"expected X,Y,YAW in metres and radians, not {text!r}") from None


def _facts(found: Trajectory, reference: Path | None) -> dict[str, Any]:
    facts: dict[str, Any] = found.sources | {
        "scans": len(found.stamps),
        "recoveries": found.recoveries,
        "last_pose": found.poses[-1].round(3).tolist(),
        "last_probability": round(float(found.probabilities[-1]), 3),
        "median_ms": round(1e3 * float(np.median(found.seconds)), 3),
    }
    if reference:
        metres, radians = (part[np.isfinite(part)] for part in found.errors(reference).T)
        facts["compared"] = len(metres)
        for name, errors in (("error_m", metres), ("error_rad", radians)):
            facts[f"median_{name}"] = round(float(np.median(errors)), 4)
            facts[f"worst_{name}"] = round(float(errors.max()), 4)
    return facts


def localize_bag(
    map: Path,
    bag: Path,
    options: dict[str, Any],
    reference: Path | None,
    out: Path | None,
    plot: Path | None,
    gif: Path | None,
    as_json: bool,
) -> None:
    options |= {name: _pose(name, options[name]) for name in ("start", "mount")}
    outputs = [path for path in (out, plot, gif) if path]
    protect_inputs(outputs, [map, image_of(map), bag, reference])
    for path in outputs:
        check_writable(path)
    if plot or gif:
        from pomcp_agent.plots import style, trajectory  # slow to import

        if plot:
            style.check_picture_path(plot)
    truth = load_tum(reference)[1] if reference else None
    with Bar(bag.name, "scans") as bar:
        found = localize(map, bag, on_progress=bar.show, **options)
    if out:
        found.save(out)
    if plot or gif:
        trajectory.save_pictures(found.map, found.poses, found.scans, truth, plot, gif)
    facts = _facts(found, reference)
    print_json(facts) if as_json else print_rows({k.replace("_", " "): v for k, v in facts.items()})
