"""The commands and their flags. The work is imported on use, so that `--help` is instant."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from pomcp_agent.errors import PomcpError

app = typer.Typer(
    help="Plan in real time for a robot that cannot see its own state.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


World = Annotated[
    str,
    typer.Argument(
        help="A bundled world (battleship, doors, doors-small, lasertag, lightdark, localization, "
        "objectsearch, plant, pocman, rocksample, subhunt, tag, tiger, vdptag), a world, launch or "
        "ROS map .yaml, a .pomdp or .pomdpx file, or file.py:Class.",
        show_default=False,
    ),
]
Params = Annotated[
    list[str] | None,
    _option("A parameter of the world; repeatable.", "--param", "-p", metavar="NAME=VALUE"),
]
Plot = Annotated[Path | None, _option("Draw an episode's last step.", metavar="FILE")]
Gif = Annotated[Path | None, _option("Animate an episode.", metavar="FILE")]
Json = Annotated[bool, _option("Print JSON.", "--json")]
Compile = Annotated[
    bool | None, _option("Uncompiled, the model can be debugged.", "--compile/--no-compile")
]


@app.command()
def run(
    world: World,
    budget: Annotated[
        str | None, _option("Time for each tick. Default: 10ms.", metavar="TIME")
    ] = None,
    simulations: Annotated[int | None, _option("Most simulations a tick. Alone: no clock.")] = None,
    episodes: Annotated[int | None, _option("Default: 10, or 1 with a picture.")] = None,
    seed: Annotated[int | None, _option("Default: drawn, and reported.")] = None,
    rate: Annotated[str | None, _option("Ticks a second. Default: flat out.", metavar="HZ")] = None,
    max_steps: Annotated[int | None, _option("End each episode by this step.")] = None,
    planner: Annotated[str | None, _option("pomcp, or a baseline: most-likely, qmdp.")] = None,
    guide: Annotated[
        str | None, _option("auto, none, solve, heuristic, prior, or a saved policy or prior.")
    ] = None,
    prepare: Annotated[
        str | None, _option("For deriving values, at most. Default: 10s.", metavar="TIME")
    ] = None,
    policy: Annotated[
        str | None, _option("Follow a saved policy, with no search.", metavar="FILE")
    ] = None,
    preset: Annotated[str | None, _option("default or textbook.")] = None,
    belief: Annotated[str | None, _option("auto, exact, gaussian or particles.")] = None,
    particles: Annotated[int | None, _option("Default: as many as the budget allows.")] = None,
    threads: Annotated[int | None, _option("For the search. Default: 1.")] = None,
    compile: Compile = None,
    param: Params = None,
    trace: Annotated[bool, _option("Print each step to stderr.", "--trace")] = False,
    live: Annotated[bool, _option("Watch in a window. Default rate: 5.", "--live")] = False,
    record: Annotated[Path | None, _option("Save every step.", metavar="FILE")] = None,
    plot: Plot = None,
    gif: Gif = None,
    json: Json = False,
) -> None:
    """Run an agent in a simulated world, and report its return and timing."""
    flags = {name: value for name, value in locals().items() if name not in ("world", "param")}
    from pomcp_agent.cli.run import Outputs, run_world

    outputs = Outputs(**{name: flags.pop(name) for name in Outputs.__annotations__})
    raise typer.Exit(run_world(world, param or [], flags, outputs))


@app.command()
def prepare(
    world: World,
    time: Annotated[str | None, _option("At most. Default: 10s.", metavar="TIME")] = None,
    param: Params = None,
    json: Json = False,
) -> None:
    """Derive values from a world's rules now, so that agents find them in the cache."""
    from pomcp_agent.cli.prepare import prepare_world

    prepare_world(world, param or [], time, json)


@app.command()
def replay(
    record: Annotated[Path, typer.Argument(help="From `run --record`.", show_default=False)],
    episode: Annotated[int, typer.Option(help="The episode to draw, or to start from.")] = 0,
    plot: Plot = None,
    gif: Gif = None,
    follow: Annotated[bool, _option("Show a growing record's newest step.", "--follow")] = False,
    world: Annotated[str | None, _option("Default: the recorded one, unless it is Python.")] = None,
    param: Params = None,
) -> None:
    """Show a recorded run in a window, or draw it."""
    from pomcp_agent.cli.replay import replay_record

    replay_record(record, world, param or [], episode, plot, gif, follow)


@app.command()
def localize(
    map: Annotated[Path, typer.Argument(help="A ROS map .yaml.", show_default=False)],
    bag: Annotated[Path, typer.Argument(help="A ROS 1 or 2 bag.", show_default=False)],
    out: Annotated[Path | None, _option("A pose for each scan, as TUM.", metavar="FILE")] = None,
    start: Annotated[str | None, _option("Default: it finds itself.", metavar="X,Y,YAW")] = None,
    reference: Annotated[Path | None, _option("True poses, as TUM.", metavar="FILE")] = None,
    plot: Annotated[Path | None, _option("Draw the path and scans.", metavar="FILE")] = None,
    gif: Annotated[Path | None, _option("Animate them.", metavar="FILE")] = None,
    scan: Annotated[str | None, _option("If several fit.", metavar="TOPIC")] = None,
    odom: Annotated[str | None, _option("If several fit.", metavar="TOPIC")] = None,
    base: Annotated[str | None, _option("Default: the odometry's.", metavar="FRAME")] = None,
    mount: Annotated[str | None, _option("Default: from tf.", metavar="X,Y,YAW")] = None,
    seed: int = 0,
    json: Json = False,
) -> None:
    """Localize a robot on a map from a recorded bag. It needs no ROS."""
    from pomcp_agent.cli.localize import localize_bag

    options = {"start": start, "scan": scan, "odom": odom, "base": base, "mount": mount}
    localize_bag(map, bag, {**options, "seed": seed}, reference, out, plot, gif, json)


@app.command()
def info(world: World, param: Params = None, json: Json = False) -> None:
    """Show what a world holds."""
    from pomcp_agent.cli.inspect import show_info

    show_info(world, param or [], json)


@app.command()
def check(world: World, compile: Compile = None, param: Params = None, json: Json = False) -> None:
    """Look for mistakes in a model. Exits with 1 if it finds any."""
    from pomcp_agent.cli.inspect import check_world

    raise typer.Exit(check_world(world, param or [], compile is not False, json))


@app.command()
def solve(
    world: World,
    method: Annotated[str | None, _option("sarsop (default), pbvi, exact or qmdp.")] = None,
    time: Annotated[str | None, _option("For solving alone. Default: 60s.", metavar="TIME")] = None,
    horizon: Annotated[int | None, _option("Steps. Default: the model's own.")] = None,
    precision: Annotated[float | None, _option("The gap to stop at. Default: 0.001.")] = None,
    memory: Annotated[str | None, _option("Default: 2GiB.", metavar="SIZE")] = None,
    out: Annotated[Path | None, _option("Save the policy.", metavar="FILE")] = None,
    plot: Annotated[Path | None, _option("Draw the bounds and vectors.", metavar="FILE")] = None,
    param: Params = None,
    json: Json = False,
) -> None:
    """Solve a finite model offline, and bound its value. Ctrl-C keeps the best policy so far."""
    from pomcp_agent.cli.solve import solve_world

    flags: dict[str, Any] = {"method": method, "time": time, "horizon": horizon}
    flags |= {"precision": precision, "memory": memory}
    raise typer.Exit(solve_world(world, param or [], flags, out, plot, json))


@app.command()
def convert(
    world: World,
    out: Annotated[Path, typer.Argument(help="The .pomdp file to write.", show_default=False)],
    param: Params = None,
    json: Json = False,
) -> None:
    """Write a finite model, or a class with few reachable states, as a .pomdp file."""
    from pomcp_agent.cli.solve import convert_world

    convert_world(world, param or [], out, json)


@app.command()
def bench(
    suite: Annotated[Path, typer.Argument(help="A suite .yaml.", show_default=False)],
    out: Annotated[Path | None, _option("Default: SUITE-results.", metavar="FOLDER")] = None,
    episodes: Annotated[int | None, _option("Default: the suite's own.")] = None,
    seed: Annotated[int | None, _option("Default: the suite's own.")] = None,
    workers: Annotated[int | None, _option("Local processes. Default: one a core.")] = None,
    scheduler: Annotated[str | None, _option("Run on Dask.", metavar="ADDRESS")] = None,
    json: Json = False,
) -> None:
    """Compare planners on worlds at several budgets. A rerun resumes where the last one stopped."""
    from pomcp_agent.cli.bench import run_suite

    overrides = {"episodes": episodes, "seed": seed}
    raise typer.Exit(run_suite(suite, out, overrides, workers, scheduler, json))


Core = Annotated[str | None, _option("gru (default), lstm or ssm.")]


@app.command()
def train(
    world: World,
    time: Annotated[str | None, _option("Default: 5m.", metavar="TIME")] = None,
    out: Annotated[Path | None, _option("Default: WORLD.safetensors.", metavar="FILE")] = None,
    method: Annotated[str | None, _option("search (default), or from reward: drqn, r2d2.")] = None,
    core: Core = None,
    width: Annotated[
        int | None, _option("Units, a multiple of 32. Default: 64; from reward, 32.")
    ] = None,
    budget: Annotated[
        str | None, _option("At which it is judged. Default: 1ms.", metavar="TIME")
    ] = None,
    simulations: Annotated[int | None, _option("For each move. Default: 200.")] = None,
    teacher: Annotated[str | None, _option("A guide to imitate, such as auto.")] = None,
    seed: Annotated[int | None, _option("For the weights and the episodes.")] = None,
    device: Annotated[str | None, _option("For torch: cpu (default), cuda, mps.")] = None,
    plot: Annotated[Path | None, _option("Draw the learning curve.", metavar="FILE")] = None,
    param: Params = None,
    json: Json = False,
) -> None:
    """Learn a recurrent prior that guides the search. Ctrl-C keeps the newest one."""
    others = ("world", "out", "plot", "param", "json")
    flags = {
        name: value for name, value in dict(locals()).items() if name not in (*others, "others")
    }
    from pomcp_agent.cli.train import train_world

    raise typer.Exit(train_world(world, param or [], flags, out, plot, json))


@app.command()
def lab(
    out: Annotated[Path, typer.Option(help="The report.", metavar="FILE")] = Path("lab.html"),
    accuracy: Annotated[float, typer.Option(help="Of listening.")] = 0.85,
    time: Annotated[str, typer.Option(help="To train each agent.", metavar="TIME")] = "30s",
    seeds: Annotated[int, typer.Option(help="Agents to train with each core.")] = 1,
    seed: Annotated[int, typer.Option(help="The first of them.")] = 0,
    core: Annotated[list[str] | None, _option("gru (default), lstm or ssm; repeatable.")] = None,
    sweep: Annotated[bool, _option("Also vary the accuracy.", "--sweep")] = False,
    doors: Annotated[bool, _option("Also compare on growing door worlds.", "--doors")] = False,
    json: Json = False,
) -> None:
    """Solve Tiger by a threshold, a solver and a recurrent agent, and write a report."""
    from pomcp_agent.cli.lab import run_lab

    chosen = range(seed, seed + seeds), core or ["gru"]
    raise typer.Exit(run_lab(out, accuracy, time, *chosen, sweep, doors, json))


def main() -> None:
    try:
        app(prog_name="pomcp")
    except PomcpError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
