import numpy as np
import pytest
from corpus import model_file
from models import Tiger

import pomcp_agent as pa
from pomcp_agent.bench.variates import variate_for

# Each is the optimal policy for Tiger: open once one side leads by two growls.
THRESHOLD = pa.ThresholdPolicy("tiger-left", [0.1, 0.9], ["open-left", "listen", "open-right"])
CONTROLLER = pa.ControllerPolicy(
    {
        "even": ("listen", {"hear-left": "left", "hear-right": "right"}),
        "left": ("listen", {"hear-left": "sure-left", "hear-right": "even"}),
        "right": ("listen", {"hear-right": "sure-right", "hear-left": "even"}),
        "sure-left": ("open-right", {"*": "even"}),
        "sure-right": ("open-left", {"*": "even"}),
    }
)
# This one trusts a single growl.
MEMORY = pa.MemoryPolicy(
    1, {"hear-left": "open-right", "hear-right": "open-left"}, "listen", ["open-left", "open-right"]
)
TIGER = pa.load("tiger")


def returns(agent, world=TIGER, episodes=20):
    return pa.run(agent, pa.Simulator(world), episodes=episodes, seed=4).returns


def test_exact_evaluation():
    assert CONTROLLER.evaluate(TIGER) == pytest.approx(19.3714, abs=1e-3)
    opening = 0.85 * 10 - 0.15 * 100
    assert MEMORY.evaluate(TIGER) == pytest.approx((-1 + 0.95 * opening) / (1 - 0.95**2))


def test_three_forms_of_the_optimal_policy_act_alike():
    first, *others = (
        returns(pa.PolicyAgent(TIGER, policy))
        for policy in (THRESHOLD, CONTROLLER, pa.solve(TIGER))
    )
    assert others == [first, first]


def test_a_memory_policy_earns_its_exact_value_in_the_loop():
    earned = np.array(returns(pa.PolicyAgent(TIGER, MEMORY), episodes=300))
    assert abs(earned.mean() - MEMORY.evaluate(TIGER)) < 4 * earned.std() / 300**0.5


@pytest.mark.parametrize("kind", ["threshold", "memory", "controller", "vectors", "horizon"])
def test_a_saved_policy_acts_the_same(kind, tmp_path):
    policy = {"threshold": THRESHOLD, "memory": MEMORY, "controller": CONTROLLER}.get(kind)
    policy = policy or pa.solve(TIGER, horizon=4 if kind == "horizon" else None).policy
    pa.save_policy(policy, path := tmp_path / "saved policy")
    assert returns(pa.PolicyAgent(TIGER, path)) == returns(pa.PolicyAgent(TIGER, policy))


def test_a_policy_in_sarsops_own_layout_is_read(write):
    text = """
    <?xml version="1.0" encoding="ISO-8859-1"?>
    <Policy version="0.1" type="value" model="tiger.pomdp">
    <AlphaVector vectorLength="2" numObsValue="1" numVectors="2">
    <Vector action="1" obsValue="0">-81.5 28.4 </Vector>
    <Vector action="0" obsValue="0">19.3 19.3 </Vector>
    </AlphaVector> </Policy>
    """
    policy = pa.load_policy(write("out.policy", text))
    assert (policy.action([0.5, 0.5]), policy.action([0, 1]), policy.value([0, 1])) == (0, 1, 28.4)


def test_vectors_split_by_observed_variables_keep_their_values(tmp_path):
    model = pa.load(model_file("rockSample-3_1.pomdpx"))
    solution = pa.solve(model)
    pa.save_policy(solution.policy, path := tmp_path / "rock.policy", model)
    start = np.bincount(model.start.columns, model.start.probabilities, model.state_count)
    assert 'numObsValue="3"' in path.read_text()
    assert pa.load_policy(path, model).value(start) == pytest.approx(12.8719, abs=1e-3)


@pytest.mark.parametrize("policy", [THRESHOLD, CONTROLLER, MEMORY, "solve"])
def test_any_policy_guides_the_search(policy):
    agent = pa.Agent(TIGER, simulations=3000, seed=0, guide=policy)
    assert agent.act().name == "listen"
    for _ in range(4):
        agent.observe("hear-left", action="listen")
    assert agent.act().name == "open-right"


@pytest.mark.parametrize("scale", [0.001, 1.0, 1000.0])
def test_a_bare_class_plays_optimally_by_default(scale):
    world = Tiger(scale=scale)
    agent = pa.Agent(world, simulations=300)
    assert agent.guide == "solve"
    simulator, variate = pa.Simulator(world), variate_for(TIGER)
    returns = []
    for seed in range(10):
        variate.begin(seed)
        pa.run(
            agent,
            simulator,
            seed=seed,
            max_steps=200,
            on_step=lambda made, seen, _: variate.step(simulator, made.action, seen),
        )
        returns.append(variate.finish(simulator))
    assert np.mean(returns) > 19.0  # the expected return of those choices, at a scale of 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pa.ThresholdPolicy([0], [0.9, 0.1], [0, 1, 2]), "must rise"),
        (lambda: pa.ControllerPolicy({"a": (0, {"*": "b"})}), "unknown node 'b'"),
        (lambda: pa.ControllerPolicy({"a": (0, {0: "a"})}).evaluate(TIGER), "'hear-right'"),
        (lambda: pa.PolicyAgent(TIGER, pa.AlphaPolicy([[1, 2, 3]], [0])), "for 3 states"),
    ],
)
def test_a_bad_policy_is_explained(build, message):
    with pytest.raises(pa.PomcpError, match=message):
        build()
