import csv
import json
import socket
import subprocess
import sys

import numpy as np
import pytest
from truth import random_model

import pomcp_agent as pa
from pomcp_agent.bench.variates import ByState, variate_for
from pomcp_agent.model.runtime import Runtime

SUITE = pa.Suite(["tiger", "rocksample"], ["pomcp", "qmdp"], ["30 sims"], episodes=12, max_steps=20)


def figures(report):
    keys = ("world", "planner", "episodes", "mean_return", "plain_return", "versus_first")
    return [[row[key] for key in keys] for row in report.rows]


@pytest.fixture(scope="module")
def expected():
    return figures(pa.benchmark(SUITE, workers=1))


# The rule is far from the visible optimum, so state values widen its spread a little.
@pytest.mark.parametrize(("kind", "spread"), [("state", 2.0), ("belief", 1.0)])
@pytest.mark.parametrize("options", [{}, {"terminal": [3], "first_sensor": np.full((4, 3), 1 / 3)}])
def test_control_variates_keep_the_exact_mean(kind, spread, options):
    world, tables = random_model(2, start=[0.5, 0.3, 0.2, 0], **options)
    rule = pa.MemoryPolicy(1, {0: 1, 1: 2}, 0)
    truth = rule.evaluate(pa.TableModel(states=4, actions=3, observations=3, horizon=12, **tables))
    variate = ByState(Runtime(world)) if kind == "state" else variate_for(world)
    agent, simulator, plain, narrowed = pa.PolicyAgent(world, rule), pa.Simulator(world), [], []
    for seed in range(600):
        variate.begin(seed)
        results = pa.run(
            agent,
            simulator,
            seed=seed,
            max_steps=12,
            on_step=lambda made, seen, _: variate.step(simulator, made.action, seen),
        )
        plain.append(results.mean_return)
        narrowed.append(variate.finish(simulator))
    assert abs(np.mean(narrowed) - truth) < 4 * np.std(narrowed) / 600**0.5
    assert np.std(narrowed) < spread * np.std(plain)


def test_an_interrupted_run_resumes_on_other_workers_with_the_same_results(expected, tmp_path):
    def interrupt(done, total):
        if done == 20:
            raise KeyboardInterrupt

    assert pa.benchmark(SUITE, out=tmp_path, workers=3, on_progress=interrupt).interrupted
    journal = tmp_path / "episodes.jsonl"
    journal.write_bytes(journal.read_bytes()[:-9])
    assert figures(pa.benchmark(SUITE, out=tmp_path, workers=2)) == expected
    assert len(journal.read_text().splitlines()) == 1 + 4 * 12


def test_the_command_takes_own_planners_and_peers_and_writes_text_as_text(pomcp, write, tmp_path):
    pytest.importorskip("pomdp_py")
    mine = """
    class Deaf:
        def __init__(self, world, says): self.says = says
        def reset(self, observation): pass
        def act(self): return self.says
        def step(self, observation): return self.says
    """
    write("suites/mine.py", mine)
    suite = """
    worlds: [tiger]
    planners:
      - {planner: "mine.py:Deaf", says: listen, name: "=cmd()"}
      - pomdp-py-pomcp
      - {planner: pomdp-py-pouct, max_depth: 3}
      - {planner: policy, policy: solve}
    budgets: [1 ms]
    episodes: 3
    max_steps: 10
    """
    finished = pomcp("bench", write("suites/s.yaml", suite), "--json")
    rows = json.loads(finished.stdout)["results"]
    assert rows[0]["plain_return"] == pytest.approx(-(1 - 0.95**10) / 0.05)
    assert [row["episodes"] for row in rows] == [3] * 4 and rows[1]["simulations_per_second"] > 0
    table = list(csv.DictReader((tmp_path / "s-results/results.csv").read_text().splitlines()))
    assert table[0]["planner"] == "'=cmd()" and (tmp_path / "s-results/returns.png").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("worlds: [tiger]\nbudgets: [10]", "s.yaml:2: .*needs a unit"),
        ("worlds: [tiger]\nplaners: []", "s.yaml:2: .*did you mean 'planners'"),
        ("worlds: [tiger, tiger]", "s.yaml:1: .*twice"),
        ("worlds: [tiger]\nplanners: [{gide: none}]", "did you mean 'guide'"),
    ],
)
def test_mistakes_in_a_suite_are_named(write, text, message):
    with pytest.raises(pa.PomcpError, match=message):
        pa.benchmark(write("s.yaml", text), workers=1)


def test_a_world_may_have_budgets_of_its_own():
    suite = pa.Suite([{"world": "tiger", "budgets": ["5 sims"]}, "plant"], ["qmdp"], ["1ms", "2ms"])
    assert [str(cell.budget) for cell in suite.cells()] == ["5 sims", "1 ms", "2 ms"]


@pytest.mark.isolated
@pytest.mark.skipif(
    len(socket.if_nameindex()) > 1, reason="servers run only where there is just loopback"
)
def test_dask_survives_a_killed_worker(expected, tmp_path):
    distributed = pytest.importorskip("distributed")
    local = ["--host", "127.0.0.1", "--no-dashboard"]
    options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    with distributed.LocalCluster(scheduler_kwargs={"dashboard": False}, **options) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += [*local, "--no-nanny", "--nthreads", "1", "--local-directory", tmp_path]
        workers = [subprocess.Popen(command) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, 60)
            report = pa.benchmark(
                SUITE,
                scheduler=cluster.scheduler_address,
                on_progress=lambda done, _: done == 5 and workers[0].kill(),
            )
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert figures(report) == expected


def test_a_loaded_class_reaches_the_workers_and_an_edited_guide_is_run_afresh(write, tmp_path):
    text = """
    import pomcp_agent as pa
    class Liking(pa.Guide):
        def preference(self, memory, state, action): return float(action == 0)
    class Choice(pa.Model):
        actions, observations, discount = 2, 1, 0.5
        def initial(self, rng): return 0
        def step(self, state, action, rng): return 0, 0, float(action), True
        def guide(self): return Liking()
    """
    for liked in (0, 1):
        world = pa.load(f"{write('choice.py', text.replace('== 0', f'== {liked}'))}:Choice")
        suite = pa.Suite([world], [{"policy": "heuristic"}], ["1 sims"], episodes=2)
        assert pa.benchmark(suite, out=tmp_path / "out", workers=1).rows[0]["mean_return"] == liked
