import re

import pytest
from models import Corridor, Faulty, Scanner, Tiger, WeightedTiger

import pomcp_agent as pa
from pomcp_agent.loading import WORLDS


def messages(model):
    return "\n".join(problem.message for problem in pa.check(model))


@pytest.mark.parametrize("name", WORLDS)
def test_bundled_worlds_are_clean(name):
    assert pa.check(pa.load(name)) == []


@pytest.mark.parametrize("model", [Tiger(), WeightedTiger(), Corridor(), Scanner()])
def test_right_models_are_clean(model):
    assert pa.check(model) == []


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            WeightedTiger(right=0.8, wrong=0.2),
            r"'listen' from state \d.*'hear-\w+'.*0\.[18]\d+.*says 0\.[28]00",
        ),
        (WeightedTiger(right=1.0), r"'listen', next state \d.*total 1\.15.*'hear-\w+' 1"),
        (WeightedTiger(right=1.0, wrong=0.0), r"'listen' from state \d.*'hear-\w+'.*impossible"),
        (Faulty(0), r"step\(state=3, action='go'\).*NaN"),
        (Faulty(1), r"step\(state=3, action='go'\).*out of bounds"),
        (Faulty(4), r"log_likelihood.*NaN"),
    ],
)
def test_mistakes_are_named_with_action_state_and_observation(model, message):
    assert re.search(message, messages(model))


def test_a_misspelled_member_is_found():
    class Misspelled(Tiger):
        def log_likelyhood(self, action, next_state, observation):
            return 0.0

    assert "did you mean `log_likelihood`" in messages(Misspelled())
