"""Slow, plain computations on dense tables, as independent truth."""

import numpy as np
from scipy import sparse

import pomcp_agent as pa


def matrices(rows, count, width):
    whole = sparse.csr_array(
        (rows.probabilities, rows.columns, rows.offsets), shape=(len(rows.offsets) - 1, width)
    )
    height = whole.shape[0] // count
    return [whole[index * height : (index + 1) * height] for index in range(count)]


def tables(model):
    """(start, transitions, sensor, rewards)"""
    size, actions = model.state_count, len(model.actions)
    return (
        matrices(model.start, 1, size)[0].toarray()[0],
        matrices(model.dynamics, actions, size),
        [m.toarray() for m in matrices(model.sensing, actions, len(model.observations))],
        model.expected_rewards,
    )


def expectimax(model, steps):
    """The optimal value of a few steps from the start."""
    start, transitions, sensor, rewards = tables(model)

    def value(belief, left):
        totals = rewards @ belief
        for action in range(len(rewards) if left > 1 else 0):
            joint = (belief @ transitions[action])[:, None] * sensor[action]
            children = joint.T[joint.sum(axis=0) > 0]
            totals[action] += model.discount * sum(value(child, left - 1) for child in children)
        return totals.max()

    return value(start, steps)


def random_model(seed, states=4, actions=3, observations=3, density=0.7, **options):
    rng = np.random.default_rng(seed)

    def stochastic(*shape):
        table = rng.random(shape) * (rng.random(shape) < density)
        np.put_along_axis(table, rng.integers(shape[-1], size=(*shape[:-1], 1)), 1.0, axis=-1)
        return table / table.sum(axis=-1, keepdims=True)

    arguments = {
        "start": stochastic(states),
        "transitions": stochastic(actions, states, states),
        "sensor": stochastic(actions, states, observations),
        "rewards": rng.normal(size=(actions, states)),
        "discount": 0.9,
    } | options
    model = pa.TableModel(states=states, actions=actions, observations=observations, **arguments)
    return model, arguments


def bayes(arguments, belief, action, observation):
    joint = belief @ arguments["transitions"][action] * arguments["sensor"][action][:, observation]
    return joint / joint.sum()
