"""`pomcp solve` and `pomcp convert`."""

from pathlib import Path
from typing import Any

from pomcp_agent.cli.launch import open_launch
from pomcp_agent.cli.terminal import (
    INTERRUPTED,
    parse_params,
    print_json,
    print_rows,
    read_flags,
    status_line,
)
from pomcp_agent.errors import PomcpError
from pomcp_agent.formats.policy_file import save_policy
from pomcp_agent.formats.pomdp_writer import save_pomdp
from pomcp_agent.formats.quantities import parse_bytes, parse_seconds
from pomcp_agent.formats.saving import check_writable
from pomcp_agent.offline.solving import Progress, Solution, solve

_LOG_SECONDS = 2.0


def _shown(bound: float | None) -> str:
    return "none" if bound is None else f"{bound:.7g}"


def _report(world: str, solution: Solution, as_json: bool) -> None:
    facts = {
        "world": world,
        "method": solution.method,
        "lower": solution.lower,
        "upper": solution.upper,
        "horizon": solution.horizon,
        "states": solution.tables.state_count,
        "sampled": solution.sampled,
        "vectors": len(solution.policy),
        "seconds": solution.seconds,
        "stop_reason": solution.stop_reason,
    }
    if as_json:
        print_json(facts)
        return
    facts |= {
        "lower": _shown(solution.lower),
        "upper": _shown(solution.upper),
        "horizon": solution.horizon or "none",
        "sampled": f"yes; the bounds allow for a standard error of {solution.sampling_error:.2g}"
        if solution.sampled
        else "no",
        "seconds": f"{solution.seconds:.3f}",
    }
    print_rows({label.replace("_", " "): value for label, value in facts.items()})


def solve_world(
    world: str,
    pairs: list[str],
    flags: dict[str, Any],
    out: Path | None,
    plot: Path | None,
    as_json: bool,
) -> int:
    options = read_flags(flags, {"time": parse_seconds, "memory": parse_bytes})
    if out:
        check_writable(out)
    if plot:
        from pomcp_agent.plots.solution import solution_figure
        from pomcp_agent.plots.style import check_picture_path, save_figure

        check_picture_path(plot)
    with status_line(_LOG_SECONDS) as update:

        def show(progress: Progress) -> None:
            seconds, lower, upper = progress
            update(f"{seconds:6.1f} s  lower {_shown(lower)}  upper {_shown(upper)}")

        model = open_launch(world, parse_params(pairs)).model
        solution = solve(model, on_progress=show, **options)
    if out:
        save_policy(solution.policy, out, solution.tables)
    if plot:
        save_figure(solution_figure(solution), plot)
    _report(world, solution, as_json)
    return INTERRUPTED if solution.stop_reason == "interrupted" else 0


def convert_world(world: str, pairs: list[str], out: Path, as_json: bool) -> None:
    if out.suffix.lower() != ".pomdp":
        raise PomcpError(f"{out}: only .pomdp files can be written")
    check_writable(out)
    notes = save_pomdp(open_launch(world, parse_params(pairs)).model, out)
    if as_json:
        print_json({"world": world, "out": str(out), "notes": notes})
    else:
        print(f"Wrote {out}.", *notes)
