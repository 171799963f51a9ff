import numpy as np
import pytest
from corpus import for_each_file, model_file
from hypothesis import given
from hypothesis import strategies as st
from truth import expectimax, tables

import pomcp_agent as pa

HEAD = "discount: 0.9\nvalues: reward\nstates: a b c\nactions: go stay\nobservations: x y\n"
BODY = "T: * uniform\nO: * uniform\n"


@pytest.fixture
def read(write):
    return lambda text: pa.load(write("model.pomdp", text))


@for_each_file(lambda row: row["V1"] != "NA")
def test_public_files_load_run_and_have_their_known_values(row):
    model = pa.load(model_file(row["file"]))
    sizes = (model.state_count, len(model.actions), len(model.observations), model.discount)
    assert sizes == tuple(float(row[k]) for k in ("states", "actions", "observations", "discount"))
    for steps in (1, 2, 3):
        if row[f"V{steps}"] != "NA":
            known = float(row[f"V{steps}"])
            assert expectimax(model, steps) == pytest.approx(known, rel=2e-5, abs=1e-6)
    agent = pa.Agent(model, simulations=50, guide="none")
    assert pa.run(agent, pa.Simulator(model), max_steps=10, seed=0).recoveries == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ejs4.POMDP", r"ejs4.POMDP:\d+: `discount:` is missing"),
        ("floatreset.v0.pomdp", r":\d+: `OO:`"),
    ],
)
def test_invalid_public_files_name_the_line_and_cause(name, message):
    with pytest.raises(pa.FormatError, match=message):
        pa.load(model_file(name))


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("", [1 / 3] * 3),
        ("start: uniform", [1 / 3] * 3),
        ("start: 0.2 .3\n 5e-1", [0.2, 0.3, 0.5]),
        ("start: b", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: a c", [0.5, 0, 0.5]),
        ("start include: a 1", [0.5, 0.5, 0]),
        ("start exclude: a", [0, 0.5, 0.5]),
    ],
)
def test_start_forms(read, start, expected):
    assert tables(read(f"{HEAD}{start}\n{BODY}"))[0] == pytest.approx(expected)


def test_identity_reset_costs_and_rewards_by_observation(read):
    model = read(
        HEAD.replace("reward", "cost")
        + "start: 0.5 0.5 0\nR: go : * : b : y 8\nT:stay identity T:go:* reset O:*:* 0.75 0.25"
    )
    _, transitions, _, rewards = tables(model)
    assert transitions[0].toarray().tolist() == [[0.5, 0.5, 0]] * 3
    assert transitions[1].toarray().tolist() == np.eye(3).tolist()
    assert rewards.tolist() == [[-1] * 3, [0] * 3]


def test_an_mdp_observes_its_state(read):
    model = read("discount: 0.5 states: 2 actions: 1 T: 0 0 1 1 0 R: 0 1 2 3 4")
    robot = pa.Simulator(model, seed=0)
    first = robot.reset()
    assert robot.step(0)[:2] == (1 - first, (2, 3)[first])


def field(size):
    return st.one_of(st.just("*"), st.integers(0, size - 1))


@st.composite
def reward_statements(draw):
    sizes = (2, 3, 3, 2)
    prefix = [draw(field(size)) for size in sizes[: draw(st.integers(2, 4))]]
    count = int(np.prod(sizes[len(prefix) :]))
    numbers = draw(st.lists(st.integers(-2, 2), min_size=count, max_size=count))
    return prefix, np.reshape(numbers, sizes[len(prefix) :])


@given(st.lists(reward_statements(), max_size=6), st.sampled_from([" ", "\n", "\t", " # é\r\n"]))
def test_later_statements_overwrite_earlier_ones_in_any_layout(read, statements, space):
    dense, tokens = np.zeros((2, 3, 3, 2)), []
    for prefix, numbers in statements:
        dense[tuple(slice(None) if index == "*" else index for index in prefix)] = numbers
        tokens += ["R", *(f":{space}{index}" for index in prefix), *map(str, numbers.ravel())]
    model = read(HEAD + space.join(tokens) + "\n" + BODY)
    assert model.expected_rewards == pytest.approx(dense.mean(axis=(2, 3)))


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("T: go : a : b 0.5", r":8: .*'go' in state 'a' total 1\.16"),
        ("T: og uniform", r":8: unknown action 'og'"),
        ("T: go : 3 uniform", r":8: state 3 is out of range"),
        ("T: go : a 0.5 0.5", r":8: .*needs 3 numbers, but has 2"),
        ("O: go : a : x -0.5", r":8: a probability cannot have a sign"),
        ("\nR: go : a : a : x 0,5", r":9: expected a number, found '0,5'"),
        ("O: go identity", r":8: `identity` is only for"),
        ("start: a", r":8: `start` is out of place"),
        ("R: go :", r":8: .*the end of the file"),
    ],
)
def test_mistakes_name_the_line_and_cause(read, tail, message):
    with pytest.raises(pa.FormatError, match=rf"model\.pomdp{message}"):
        read(HEAD + BODY + tail)


@pytest.mark.parametrize("states", [10**10, 100_000])
def test_a_huge_model_is_refused_before_it_is_built(read, states):
    with pytest.raises(pa.FormatError, match="limit"):
        read(f"discount: 0.9 states: {states} actions: 1 observations: 1 {BODY}")


@given(st.data())
def test_damaged_files_load_or_give_a_format_error(read, data):
    tokens = (HEAD + "start: 1 0 0\n" + BODY + "R: go : a : * : * -1").split()
    for _ in range(data.draw(st.integers(1, 3))):
        replacement = data.draw(st.sampled_from([*tokens, "", "1e999", "²", "reset", "\f"]))
        tokens[data.draw(st.integers(0, len(tokens) - 1))] = replacement
    try:
        model = read(" ".join(tokens))
    except pa.FormatError as error:
        assert "model.pomdp:1: " in str(error)
    else:
        assert tables(model)[0].sum() == pytest.approx(1)
