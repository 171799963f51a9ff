"""`pomcp train`."""

from pathlib import Path
from typing import Any

from pomcp_agent.bench.suite import Entry
from pomcp_agent.cli.launch import open_launch
from pomcp_agent.cli.terminal import (
    INTERRUPTED,
    parse_params,
    print_json,
    print_rows,
    read_flags,
    status_line,
)
from pomcp_agent.errors import PomcpError, import_extra
from pomcp_agent.formats.quantities import parse_seconds
from pomcp_agent.learn.training import Point, Training, train

_LOG_SECONDS = 10.0


def _verdict(result: Training) -> dict[str, str]:
    if result.with_prior is None:
        return {}
    if result.gain is None:
        return {
            "return": f"{result.with_prior:.4g}, with no search ({result.episodes} fresh episodes)"
        }
    return {
        "uses": ", ".join(f"{mix} {score:.4g}" for mix, score in result.mixes.items()),
        "return": f"{result.with_prior:.4g} with the prior, {result.without_prior:.4g} without",
        "gain": f"{result.gain:+.3g} +/- {result.gain_stderr:.2g} (standard error, "
        f"{result.episodes} paired fresh episodes)",
        "verdict": "the prior helps" if result.helped else "the prior did not clearly help",
    }


def train_world(
    world: str,
    pairs: list[str],
    flags: dict[str, Any],
    out: Path | None,
    plot: Path | None,
    as_json: bool,
) -> int:
    import_extra("torch", "learn")
    from pomcp_agent.learn.q_learning import train_q
    from pomcp_agent.plots.learning import curve_figure
    from pomcp_agent.plots.style import check_picture_path, save_figure

    options = read_flags(flags, {"time": parse_seconds, "budget": parse_seconds})
    if plot:
        check_picture_path(plot)
    out = out or Path(f"{Path(world.rpartition(':')[2]).stem}.safetensors")
    with status_line(_LOG_SECONDS) as update:

        def show(point: Point) -> None:
            line = f"{point.seconds:4.0f} s  {point.steps:,} steps  return {point.mean_return:.4g}"
            update(f"{line}  loss {point.loss:.3g}")

        params = parse_params(pairs)
        if (method := options.pop("method", "search")) == "search":
            entry = Entry(world, lambda: open_launch(world, params).model)
            result = train(entry, out=out, on_progress=show, **options)
        else:
            for name in options.keys() & {"budget", "simulations", "teacher"}:
                raise PomcpError(f"{method} does not search, so it takes no --{name}")
            result = train_q(
                open_launch(world, params).model, method, out=out, on_progress=show, **options
            )
    if plot and result.curve:
        save_figure(curve_figure({method: result.curve}), plot)
    saved = str(out) if result.curve else None
    if as_json:
        facts = vars(result) | {"prior": saved, "uses": result.prior.uses, "helped": result.helped}
        print_json(facts | {"curve": [point._asdict() for point in result.curve]})
    else:
        print_rows(
            {"saved": f"{saved}: {result.prior}" if saved else "nothing yet"} | _verdict(result)
        )
    return INTERRUPTED if result.interrupted else 0
