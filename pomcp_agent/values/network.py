"""A small network from a state's features to its value, and to each action's advantage."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.native.jit import as_int, inline, vectorised
from pomcp_agent.native.rows import lowest_bit, positives, row_operations
from pomcp_agent.native.struct import Indices, Singles, Struct
from pomcp_agent.native.words import address_of
from pomcp_agent.values.features import Encoding, Features, encode, feature_count

WIDE, NARROW = 128, 64  # the hidden layers
add_wide_rows, add_to_wide_rows, _ = row_operations(WIDE)
add_narrow_rows, add_to_narrow_rows, dot_narrow_rows = row_operations(NARROW)


class FittedValues(NamedTuple):
    encoding: Encoding
    weights: Singles  # rows of WIDE for the features, then of NARROW for the units and the outputs
    scale: float  # of the outputs

    def network(self, actions: int) -> "ValueNetwork":
        return ValueNetwork(self.encoding, aligned(self.weights), actions)


def aligned(values: Any) -> Singles:
    """A copy that begins on a cache line, as each of its rows then does."""
    block = np.zeros(len(values) + 16, np.float32)
    start = -block.ctypes.data % 64 // 4
    block[start : start + len(values)] = values
    return block[start : start + len(values)]


def initial_weights(rules: NDArray[Any], actions: int) -> Singles:
    """As in He and others (2015), but a feature that is rarely met starts near 0."""
    rng = np.random.default_rng(0)
    spreads = np.repeat(np.where(rules["count"] > 64, 0.1, 1.0), rules["count"])
    first = rng.normal(size=(feature_count(rules), WIDE)) * np.r_[1, spreads][:, None]
    second = rng.normal(0, (2 / WIDE) ** 0.5, (WIDE + 1, NARROW))
    heads = rng.normal(0, 0.01, (1 + actions, NARROW))
    return aligned(
        np.r_[0.5 * first.ravel() / (len(rules) + 1) ** 0.5, second.ravel(), heads.ravel()]
    )


class ValueNetwork(Struct):
    """One evaluation's worth of room. The weights may be shared."""

    features: Features
    weights: Singles
    second: int  # where the weights of the second layer begin. Its last row is a bias
    heads: int
    feature_count: int  # active
    wide: Singles  # (WIDE)
    units: Indices  # (WIDE + 1): the active ones
    levels: Singles  # (WIDE + 1)
    unit_count: int
    narrow: Singles  # (NARROW); the last is always 1, for a bias
    all_heads: Indices  # (1 + actions)
    outputs: Singles  # (1 + actions)

    def __init__(self, encoding: Encoding, weights: Singles, actions: int) -> None:
        rules = encoding.rules
        super().__init__(
            features=Features(encoding),
            weights=weights,
            second=feature_count(rules) * WIDE,
            heads=feature_count(rules) * WIDE + (WIDE + 1) * NARROW,
            wide=aligned(np.zeros(WIDE)),
            units=np.zeros(WIDE + 1, np.int32),
            levels=np.zeros(WIDE + 1, np.float32),
            narrow=aligned(np.zeros(NARROW)),
            all_heads=np.arange(1 + actions, dtype=np.int32),
            outputs=np.zeros(1 + actions, np.float32),
        )


@vectorised
def _rectify(narrow: Singles) -> None:
    for unit in range(NARROW):
        narrow[unit] = narrow[unit] if narrow[unit] > 0 else np.float32(0)
    narrow[NARROW - 1] = 1.0


@inline
def evaluate(network: ValueNetwork, state: int, outputs: int) -> None:
    """Fill in so many outputs: the value, and then the advantages."""
    features, wide, narrow = network.features, network.wide, network.narrow
    units, levels, weights = network.units, network.levels, network.weights
    network.feature_count = encode(features, state)
    wide[:WIDE].fill(0)
    chosen, amounts = address_of(features.active, 0), address_of(features.amounts, 0)
    add_wide_rows(
        address_of(wide, 0), address_of(weights, 0), chosen, amounts, network.feature_count
    )
    count = np.uint64(0)
    for first in range(0, WIDE, 64):
        active = positives(address_of(wide, first))
        while active:
            unit = np.uint64(first + lowest_bit(active))
            units[count], levels[count] = unit, wide[unit]
            active, count = active & active - 1, count + np.uint64(1)
    units[count], levels[count], network.unit_count = WIDE, 1.0, as_int(count) + 1
    narrow[:NARROW].fill(0)
    chosen, amounts, hidden = address_of(units, 0), address_of(levels, 0), address_of(narrow, 0)
    add_narrow_rows(
        hidden, address_of(weights, network.second), chosen, amounts, network.unit_count
    )
    _rectify(narrow)
    chosen, amounts = address_of(network.all_heads, 0), address_of(network.outputs, 0)
    dot_narrow_rows(hidden, address_of(weights, network.heads), chosen, amounts, outputs)
