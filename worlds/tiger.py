"""Tiger (Kaelbling, Littman and Cassandra, 1998), as tables."""

import numpy as np

import pomcp_agent as pa


def tiger(accuracy: float = 0.85, discount: float = 0.95) -> pa.TableModel:
    """Listen, or open one of two doors. Opening hides the tiger anew."""
    anew = np.full((2, 2), 0.5)
    hearing = [[accuracy, 1 - accuracy], [1 - accuracy, accuracy]]
    return pa.TableModel(
        states=("tiger-left", "tiger-right"),
        actions=("listen", "open-left", "open-right"),
        observations=("hear-left", "hear-right"),
        transitions=[np.eye(2), anew, anew],
        sensor=[hearing, anew, anew],
        rewards=[[-1, -1], [-100, 10], [10, -100]],
        discount=discount,
        max_steps=90,
    )
