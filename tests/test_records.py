import json

import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from models import Corridor
from PIL import Image

import pomcp_agent as pa
from pomcp_agent.cli.replay import has_screen
from pomcp_agent.loop.record import read_record


@pytest.fixture
def record(tmp_path):
    agent, path = pa.Agent(Corridor(), simulations=200, guide="none"), tmp_path / "run.jsonl"
    pa.run(agent, pa.Simulator(Corridor()), episodes=2, record=path)
    return path


@pytest.fixture(autouse=True)
def no_window(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.mark.parametrize("toolkit", [None, "tk"])
def test_a_screen_is_known_by_the_canvas_that_pyplot_opens(toolkit, monkeypatch):
    pyplot.switch_backend("agg")
    monkeypatch.setattr(FigureCanvasAgg, "required_interactive_framework", toolkit)
    assert has_screen() == bool(toolkit)


def test_a_record_holds_each_step(record):
    header, lines = read_record(record)
    assert (header["version"], header["actions"]) == (1, ["back", "ahead", "stay"])
    assert [line["state"] for line in lines] == [0, 1, 2, 3, 4, 5] * 2
    assert [line["belief"] for line in lines[:5]] == [[0], [1], [2], [3], [4]]
    assert (lines[5]["reward"], lines[5]["end"]["success"]) == (10, True)


def test_a_record_cut_anywhere_reads_up_to_its_last_whole_step(record):
    content, (_, whole) = record.read_bytes(), read_record(record)
    for size in range(content.index(b"\n") + 1, len(content), 37):
        record.write_bytes(content[:size])
        assert read_record(record)[1] == whole[: content[: size + 1].count(b"\n") - 1]


@pytest.mark.parametrize("world", ["doors", "localization", "rocksample", "lightdark"])
def test_run_and_replay_draw(world, pomcp, tmp_path):
    flags = ["--simulations", 50, "--guide", "none", "--max-steps", 2, "--record", "r.jsonl"]
    assert pomcp("run", world, *flags, "--plot", "a.png").returncode == 0
    assert pomcp("replay", "r.jsonl", "--gif", "b.gif", "--plot", "b.png").stderr == ""
    assert (tmp_path / "a.png").read_bytes() == (tmp_path / "b.png").read_bytes()
    with Image.open(tmp_path / "b.gif") as animation:
        assert animation.n_frames >= 2


@pytest.mark.parametrize(
    "name", ["lasertag", "subhunt", "vdptag", "pocman", "battleship", "objectsearch"]
)
def test_a_world_draws_its_own_picture(name):
    world, pictures = pa.load(name), []
    agent, robot = pa.Agent(world, simulations=1, guide="none", seed=0), pa.Simulator(world)
    for seed in (0, 1):
        robot.seed(seed)
        agent.reset(robot.reset())
        canvas = FigureCanvasAgg(Figure())
        world.draw(canvas.figure.add_subplot(), [robot.state], *agent.belief.digest(50))
        canvas.draw()
        pictures.append(bytes(canvas.buffer_rgba()))
    assert pictures[0] != pictures[1]


def test_a_record_runs_no_python_file(record, pomcp, write, tmp_path):
    write("trap.py", "open('sprung', 'w')")
    header, rest = record.read_text().split("\n", 1)
    source = {"source": {"world": "trap.py:Model", "params": []}}
    record.write_text(f"{json.dumps(json.loads(header) | source)}\n{rest}")
    assert pomcp("replay", record, "--plot", "a.png").returncode == 0
    assert not (tmp_path / "sprung").exists()


def test_a_damaged_line_is_named(record, pomcp):
    record.write_text(record.read_text().replace('"step":2', "step", 1))
    assert "run.jsonl:4: not a JSON object" in pomcp("replay", record, "--plot", "a.png").stderr
