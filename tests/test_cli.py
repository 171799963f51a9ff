import json
from pathlib import Path

import pytest

import pomcp_agent as pa
from pomcp_agent.formats.quantities import parse_seconds

TESTS = Path(__file__).parent
WORLD = """
    model: doors
    params:
      sensor_error: 1e-3
      plan: |
        #####
        #G..#
        #####
"""


def output_of(finished):
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def test_run_reports_and_repeats(pomcp, write):
    arguments = ("run", write("my world.yaml", WORLD), "--simulations", 200, "--episodes", 3)
    first, again = (output_of(pomcp(*arguments, "--seed", 1, "--json")) for _ in range(2))
    assert first["returns"] == again["returns"]
    assert first["mean_return"] == pytest.approx(sum(first["returns"]) / 3)
    assert (first["episodes"], first["success_rate"]) == (3, 1)
    assert 0 < first["tick_ms"]["p50"] <= first["tick_ms"]["p99"] <= first["tick_ms"]["max"]


def test_flags_override_a_launch_file(pomcp):
    launch = TESTS.parent / "launch" / "doors.yaml"
    report = output_of(pomcp("run", launch, "--episodes", 1, "--max-steps", 3, "--json"))
    assert (report["episodes"], report["rate"], report["budget_ms"]) == (1, 100, pytest.approx(9))


def test_info_counts(pomcp):
    report = output_of(pomcp("info", "rocksample", "-p", "size=11", "--json"))
    counts = [report[key] for key in ("states", "actions", "observations", "discount")]
    assert counts == [247_808, 16, 3, 0.95]


def test_check_exits_with_1_on_problems(pomcp):
    world = f"{TESTS / 'models.py'}:WeightedTiger"
    assert output_of(pomcp("check", world, "--json"))["problems"] == []
    finished = pomcp("check", world, "-p", "right=1.0")
    assert finished.returncode == 1
    assert "total 1.15" in finished.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "dors"], "did you mean 'doors'"),
        (["run", "tiger", "--budget", "10"], "write 10ms or 10s"),
        (["run", "tiger", "--episodes", "0"], "--episodes"),
        (["info", "missing.pomdp"], "missing.pomdp"),
    ],
)
def test_bad_input_exits_with_2_and_no_traceback(pomcp, arguments, message):
    finished = pomcp(*arguments)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert message in finished.stderr
    assert "Traceback" not in finished.stderr


@pytest.mark.parametrize("text", ["10ms", "10 ms", "0.01", "1e-2", "10000us", "10MS"])
def test_times_as_people_type_them(text):
    assert parse_seconds(text) == pytest.approx(0.01)


def test_a_world_file_as_windows_saves_it(write):
    path = write("WORLD.YAML", "# café\n" + WORLD.replace("\n    ", "\n"))
    clean = pa.load(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert pa.load(path) == clean
    assert clean.sensor_error == 0.001


def test_paths_in_a_world_file_are_relative_to_it(write):
    write("robot/tiger.py", (TESTS / "models.py").read_text())
    path = write("robot/world.yaml", "model: tiger.py:Tiger\nparams: {accuracy: 0.7}")
    assert pa.load(path).accuracy == 0.7
    assert pa.load(path, accuracy=0.6).accuracy == 0.6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: tiger\nparms: {}", r":2: unknown key 'parms'; did you mean 'params'"),
        ("model: tiger\nparams:\n  acuracy: 0.7", r":3: .*did you mean 'accuracy'"),
        ("model: tiger\nparams:\n  accuracy: 0,7", r":3: accuracy must be a number"),
        ("model: tiger\nmodel: tag", r":2: the key 'model' was already given on line 1"),
        ("model: tiger\nversion: 2", r":2: version 2 is unknown"),
        ("model: doors\nparams:\n  plan: G.?", r":3: plan row 1, column 3"),
        ("model: [tiger", r":1: not valid YAML"),
        ("model: !!python/object/apply:os.getcwd []", r":1: not valid YAML"),
        ("a: " + "[" * 500, r":1: .*nested"),
    ],
)
def test_mistakes_in_a_world_file_name_the_line(write, text, message):
    with pytest.raises(pa.FormatError, match=rf"world\.yaml{message}"):
        pa.load(write("world.yaml", text))
