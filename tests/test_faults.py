import os
import subprocess
import sys

import numpy as np
import pytest

import pomcp_agent as pa

SCRIPT = """
import pomcp_agent as pa
class Coin(pa.Model):
    actions, observations, discount = 1, 2, 0.5
    def initial(self, rng): return 0
    def step(self, state, action, rng): return 0, 1, 3.0, True
print(pa.Simulator(Coin()).step(0))
"""


def launch(cache):
    environment = os.environ | {"POMCP_CACHE_DIR": str(cache)}
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT], env=environment, stdout=subprocess.PIPE, text=True
    )


def test_processes_share_a_cold_cache_and_do_without_one_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    running = [launch(tmp_path / "cache") for _ in range(3)] + [launch(tmp_path / "file" / "cache")]
    assert [process.communicate()[0] for process in running] == ["(1, 3.0, True)\n"] * 4


@pytest.mark.parametrize("kind", ["pomdp", "policy", "belief", "prior"])
def test_a_full_disk_leaves_the_earlier_file_whole(kind, tmp_path):
    resource = pytest.importorskip("resource")
    world, path = pa.load("tiger"), tmp_path / "saved"
    agent, policy = pa.Agent(world), pa.solve(world).policy
    save = {
        "pomdp": lambda: pa.save_pomdp(world, path),
        "policy": lambda: pa.save_policy(policy, path),
        "belief": lambda: agent.save_belief(path),
        "prior": lambda: pa.load_prior(pa.load("doors").prior).save(path),
    }[kind]
    path.write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        with pytest.raises(pa.PomcpError, match="saved: cannot be written"):
            save()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_a_subclass_does_not_inherit_the_dropping_of_bounds_checks():
    class Careless(pa.TableModel):
        def step(self, state, action, rng):
            return min(state + 1, 2), 0, self.reward[1000 * state], False

    world = Careless(
        states=3,
        actions=1,
        transitions=[np.eye(3)],
        rewards=[[0] * 3],
        start=[1, 0, 0],
        discount=0.9,
    )
    simulator = pa.Simulator(world)
    simulator.step(0)
    with pytest.raises(pa.ModelError, match="out of bounds"):
        simulator.step(0)
