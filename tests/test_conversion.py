import numpy as np
import pytest
from corpus import for_each_file, model_file
from hypothesis import given
from hypothesis import strategies as st
from truth import expectimax, random_model, tables

import pomcp_agent as pa

LAMP = """<?xml version="1.0" encoding="ISO-8859-1"?>
<pomdpx version="1.0"><Discount>0.9</Discount><!-- caf\xe9 -->
<Variable>
<StateVar vnamePrev="room0" vnameCurr="room1" fullyObs="true"><NumValues>2</NumValues></StateVar>
<StateVar vnamePrev="lamp0" vnameCurr="lamp1"><ValueEnum>off on</ValueEnum></StateVar>
<ObsVar vname="eye"><ValueEnum>dark light</ValueEnum></ObsVar>
<ActionVar vname="do"><ValueEnum>stay walk</ValueEnum></ActionVar>
<RewardVar vname="pay"/><RewardVar vname="toll"/>
</Variable>
<InitialStateBelief>
<CondProb><Var>room0</Var><Parent>null</Parent><Parameter type="TBL">
<Entry><Instance>-</Instance><ProbTable>1 0</ProbTable></Entry></Parameter></CondProb>
<CondProb><Var>lamp0</Var><Parent>null</Parent><Parameter>
<Entry><Instance>-</Instance><ProbTable>uniform</ProbTable></Entry></Parameter></CondProb>
</InitialStateBelief>
<StateTransitionFunction>
<CondProb><Var>room1</Var><Parent>do room0</Parent><Parameter>
<Entry><Instance>* - -</Instance><ProbTable>identity</ProbTable></Entry>
<Entry><Instance>walk - -</Instance><ProbTable>0.2 0.8 1 0</ProbTable></Entry>
</Parameter></CondProb>
<CondProb><Var>lamp1</Var><Parent>lamp0</Parent><Parameter>
<Entry><Instance>- -</Instance><ProbTable>identity</ProbTable></Entry></Parameter></CondProb>
</StateTransitionFunction>
<ObsFunction><CondProb><Var>eye</Var><Parent>do lamp1</Parent><Parameter>
<Entry><Instance>* - -</Instance><ProbTable>0.9 0.1 0.3 0.7</ProbTable></Entry>
</Parameter></CondProb></ObsFunction>
<RewardFunction>
<Func><Var>pay</Var><Parent>room1 lamp0</Parent><Parameter>
<Entry><Instance>s1 -</Instance><ValueTable>-5 5</ValueTable></Entry></Parameter></Func>
<Func><Var>toll</Var><Parent>do</Parent><Parameter>
<Entry><Instance>walk</Instance><ValueTable>-1</ValueTable></Entry></Parameter></Func>
</RewardFunction></pomdpx>
"""


@pytest.fixture
def read_xml(tmp_path):
    def read(text):
        (path := tmp_path / "lamp.pomdp").write_bytes(text.encode("latin-1"))
        return pa.load(path)

    return read


def assert_same(first, second):
    for member in ("states", "actions", "observations", "discount", "horizon", "max_steps"):
        assert getattr(first, member) == getattr(second, member)
    for member in ("allowed", "is_terminal", "is_goal", "usable_rewards"):
        np.testing.assert_allclose(getattr(first, member), getattr(second, member), atol=1e-12)
    (start, moves, sensor, _), (other_start, other_moves, other_sensor, _) = map(
        tables, (first, second)
    )
    np.testing.assert_allclose(start, other_start)
    for action, usable in enumerate(np.isfinite(first.usable_rewards)):
        assert abs(moves[action][usable] - other_moves[action][usable]).sum() < 1e-9
        stated = sensor[action].any(axis=1)
        np.testing.assert_allclose(sensor[action][stated], other_sensor[action][stated])


def test_pomdpx_factors_multiply_and_rewards_add(read_xml):
    model = read_xml(LAMP)
    start, transitions, sensor, rewards = tables(model)
    assert list(start) == [0.5, 0.5, 0, 0]
    assert transitions[1].toarray() == pytest.approx(np.kron([[0.2, 0.8], [1, 0]], np.eye(2)))
    assert sensor[0] == pytest.approx(np.kron(np.eye(2), [[0.9, 0.1], [0.3, 0.7]]))
    assert rewards == pytest.approx(np.array([[0, 0, -5, 5], [-5, 3, -1, -1]]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('type="TBL"', 'type="DD"', ":11: .*DAG"),
        ("0.2 0.8 1 0", "0.2 0.8 1", ":19: "),
        ("0.9 0.1 0.3", "0.9 0.2 0.3", "total 1.1"),
        ("walk - -", "wlak - -", ":19: .*did you mean 'walk'"),
        ("</RewardFunction>", "", ":32: "),
        ("<pomdpx ", '<!DOCTYPE a [<!ENTITY b "c">]><pomdpx ', "DOCTYPE"),
        ("<NumValues>2<", "<NumValues>10000000000<", "1 to 2,000,000"),
    ],
)
def test_pomdpx_mistakes_are_named(read_xml, old, new, message):
    with pytest.raises(pa.FormatError, match=message):
        read_xml(LAMP.replace(old, new))


@given(st.data())
def test_damaged_pomdpx_loads_or_gives_a_format_error(read_xml, data):
    words = LAMP.replace(">", "> ").replace("<", " <").strip().split(" ")
    spots = st.integers(0, len(words) - 1)
    words[data.draw(spots)] = data.draw(st.sampled_from(["", "nan", "-1", "1e999", *words]))
    try:
        assert read_xml(" ".join(words)).state_count > 0
    except pa.FormatError as error:
        assert "lamp.pomdp" in str(error)


def test_tiger_is_the_same_in_both_formats():
    values = [expectimax(pa.load(model_file(name)), 3) for name in ("Tiger.pomdpx", "Tiger.pomdp")]
    assert values == pytest.approx([2.3098] * 2)


@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.booleans())
def test_a_write_then_a_read_gives_the_same_model(tmp_path, seed, ends, restricted, by_reading):
    rng, options = np.random.default_rng(seed), {}
    if ends:
        options |= {
            "goals": [1],
            "terminal": [2],
            "horizon": 7,
            "first_sensor": np.eye(4, 3)[[0, 1, 2, 0]],
        }
    if restricted:
        options["legal"] = np.eye(4, 3)[[0, 1, 2, 0]] + (rng.random((4, 3)) < 0.5)
    if by_reading:
        paid = rng.normal(size=(3, 4, 4, 3)) * 10.0 ** rng.integers(-9, 3)
        options["rewards"] = lambda action, state, after, seen: paid[action, state, after, seen]
    model, _ = random_model(seed, **options)
    pa.save_pomdp(model, tmp_path / "out.pomdp")
    assert_same(model, pa.load(tmp_path / "out.pomdp"))


@for_each_file(
    lambda row: (
        row["discount"] != "NA"
        and int(row["states"]) < 300
        and "DD" not in row["file"]
        and "not valid" not in row["note"]
    )
)
def test_public_files_survive_a_write(row, tmp_path):
    pa.save_pomdp(model := pa.load(model_file(row["file"])), tmp_path / "out.pomdp")
    assert_same(model, pa.load(tmp_path / "out.pomdp"))


def test_convert_says_that_a_class_model_is_sampled(pomcp, tmp_path):
    assert "sampled, not exact" in pomcp("convert", "doors-small", "small.pomdp").stdout
    assert pa.load(tmp_path / "small.pomdp").actions == ("forward", "left", "right", "wait")
