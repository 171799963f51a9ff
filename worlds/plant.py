"""A plant that may be poisonous: test it, eat it or destroy it."""

import numpy as np

import pomcp_agent as pa


def plant(accuracy: float = 0.85, nutritious: float = 0.5, discount: float = 0.95) -> pa.TableModel:
    """Eating or destroying brings the next plant, which is nutritious with the given chance."""
    prior = [nutritious, 1 - nutritious]
    testing = [[accuracy, 1 - accuracy], [1 - accuracy, accuracy]]
    uninformative = np.full((2, 2), 0.5)
    return pa.TableModel(
        states=("nutritious", "poisonous"),
        actions=("test", "eat", "destroy"),
        observations=("N", "P"),
        start=prior,
        transitions=[np.eye(2), [prior, prior], [prior, prior]],
        sensor=[testing, uninformative, uninformative],
        rewards=[[-1, -1], [10, -20], [0, 0]],
        discount=discount,
        max_steps=90,
    )
