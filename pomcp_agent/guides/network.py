"""The forward pass of a prior, inside the search. learn/network.py is its twin in torch."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pomcp_agent.guides.prior import GATES, Prior
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.flat import numbers_in
from pomcp_agent.native.jit import entry_of, inline, kernel, vectorised
from pomcp_agent.native.simd import add_product
from pomcp_agent.native.struct import Singles, Struct, Words, aligned, struct_at
from pomcp_agent.native.words import address_of, number_at, singles_at, word_at
from pomcp_agent.planning import guide as guides
from pomcp_agent.planning.guide import BuiltInGuide, GuideCall

_GRU, _LSTM, _SSM = range(3)
MAX_DEVIATIONS = 8.0  # real-valued inputs are clipped here


class Network(Struct):
    core: int
    width: int
    gates: int
    listed: bool  # observations are indices
    offsets: Words  # (numbers): where each number of an unlisted observation lies, and its type
    kinds: Words
    by_action: Singles
    by_observation: Singles
    by_number: Singles
    number_mean: Singles
    number_scale: Singles
    recurrent: Singles
    recurrent_bias: Singles
    readout: Singles
    readout_bias: Singles
    policy: Singles
    policy_bias: Singles
    value: Singles
    numbers: Singles  # scratch from here on
    inputs: Singles
    echoes: Singles
    features: Singles


_network_at = struct_at(Network)


@vectorised
def _tanh(x: Any) -> Any:
    """Lambert's continued fraction, within 1e-5. Unlike the library's, it runs in vector lanes."""
    single = np.float32
    x = min(max(x, single(-6.3)), single(6.3))
    square = x * x
    above = (((square + single(990)) * square + single(135135)) * square + single(4729725)) * square
    below = (
        ((single(45) * square + single(13860)) * square + single(945945)) * square
        + single(16216200)
    ) * square
    return x * (above + single(34459425)) / (below + single(34459425))


@vectorised
def _sigmoid(x: Any) -> Any:
    return np.float32(0.5) + np.float32(0.5) * _tanh(np.float32(0.5) * x)


@vectorised
def _gather_inputs(net: Network, action: int, observation: int) -> None:
    gates, inputs = np.uint64(net.gates), net.inputs
    row = len(net.by_observation) // net.gates - 1
    if observation:
        row = word_at(observation, 0) if net.listed else 0
    first = singles_at(
        address_of(net.by_action, (action if action >= 0 else len(net.policy_bias)) * net.gates)
    )
    second = singles_at(address_of(net.by_observation, row * net.gates))
    for gate in range(gates):
        inputs[gate] = first[gate] + second[gate]


@inline
def _add_numbers(net: Network, observation: int) -> None:
    for index in range(len(net.offsets)):
        number = number_at(observation + net.offsets[index], net.kinds[index])
        scaled = (number - net.number_mean[index]) * net.number_scale[index]
        net.numbers[index] = (
            min(max(scaled, -MAX_DEVIATIONS), MAX_DEVIATIONS) if scaled == scaled else 0.0
        )
    add_product(net.inputs, net.inputs, net.by_number, address_of(net.numbers, 0), len(net.offsets))


@vectorised
def _update(net: Network, old: int, new: int) -> None:
    """Through `echoes`, since the two memories may be one."""
    width, inputs, echoes, before = np.uint64(net.width), net.inputs, net.echoes, singles_at(old)
    size = width
    if net.core == _GRU:
        for unit in range(width):
            reset = _sigmoid(inputs[unit] + echoes[unit])
            kept = _sigmoid(inputs[width + unit] + echoes[width + unit])
            fresh = _tanh(inputs[width + width + unit] + reset * echoes[width + width + unit])
            net.features[unit] = fresh + kept * (before[unit] - fresh)
    elif net.core == _LSTM:
        size = width + width
        for gate in range(np.uint64(net.gates)):
            inputs[gate] += echoes[gate]
        for unit in range(width):
            cell = _sigmoid(inputs[width + unit]) * before[width + unit]
            net.features[width + unit] = cell + _sigmoid(inputs[unit]) * _tanh(inputs[size + unit])
        for unit in range(width):
            net.features[unit] = _sigmoid(inputs[size + width + unit]) * _tanh(
                net.features[width + unit]
            )
    else:
        half = np.uint64(net.width // 2)
        for unit in range(half):
            real, imaginary = net.recurrent[unit], net.recurrent[half + unit]
            net.features[unit] = (
                real * before[unit] - imaginary * before[half + unit] + inputs[unit]
            )
            net.features[half + unit] = (
                real * before[half + unit] + imaginary * before[unit] + inputs[half + unit]
            )
    after = singles_at(new)
    for unit in range(size):
        after[unit] = net.features[unit]


@kernel
def advance(net: Network, old: int, action: int, observation: int, new: int) -> None:
    """Memories and the observation are addresses; an observation of 0 is none."""
    _gather_inputs(net, action, observation)
    if observation and not net.listed:
        _add_numbers(net, observation)
    if net.core != _SSM:
        add_product(net.echoes, net.recurrent_bias, net.recurrent, old, net.width)
    _update(net, old, new)


@vectorised
def _head(net: Network, weights: Singles, first: int) -> float:
    total, row = np.float32(0), singles_at(address_of(weights, first))
    for unit in range(np.uint64(net.width)):
        total += max(net.features[unit], np.float32(0)) * row[unit]
    return float(total)


@kernel
def _serve(frame: GuideCall) -> None:
    net = _network_at(frame.subject)
    if frame.request == guides.ADVANCE:
        advance(net, frame.memory, frame.action, frame.observation, frame.next_memory)
        return
    add_product(net.features, net.readout_bias, net.readout, frame.memory, net.width)
    if frame.request == guides.VALUE:
        frame.value = _head(net, net.value, 0) + net.value[net.width]
        return
    weights, top = frame.preferences, -math.inf
    for action in range(len(weights)):
        weights[action] = _head(net, net.policy, action * net.width) + net.policy_bias[action]
        top = max(top, weights[action])
    for action in range(len(weights)):
        # Far below the top it falls slowly, so that the best legal action still stands out.
        gap = top - weights[action]
        weights[action] = math.exp(-min(gap, 30.0)) / max(gap - 29.0, 1.0)


def network_of(prior: Prior, runtime: Runtime) -> Network:
    prior.check(runtime)
    gates, listed = GATES[prior.core] * prior.width, runtime.declaration.observations is not None
    offsets, kinds = (
        np.array([] if listed else numbers_in(runtime.observation), np.int64).reshape(-1, 2).T
    )
    scratch = {
        "numbers": len(offsets),
        "inputs": gates,
        "echoes": gates,
        "features": 2 * prior.width,
    }
    tensors = {
        name: prior.tensors[name] for name in Network.__annotations__.keys() & prior.tensors.keys()
    }
    tensors |= {name: np.zeros(size, np.float32) for name, size in scratch.items()}
    return Network(
        core=list(GATES).index(prior.core),
        width=prior.width,
        gates=gates,
        listed=listed,
        offsets=offsets.copy(),
        kinds=kinds.copy(),
        **{name: aligned(tensor.astype(np.float32).ravel()) for name, tensor in tensors.items()},
    )


@dataclass(frozen=True)
class PriorGuide(BuiltInGuide):
    prior: Prior
    world: Runtime  # the search may run on its coarse stand-in

    def attach(self, call: GuideCall, runtime: Runtime) -> object:
        net, uses = network_of(self.prior, self.world), self.prior.uses
        call.entry, call.subject = entry_of(_serve, GuideCall), net.address
        call.memory_words = net.width if net.core == _LSTM else net.width // 2
        call.has_value, call.has_preference = (
            "value" in uses,
            bool({"bias", "rollouts"} & set(uses)),
        )
        call.rolls_out, call.biases = "rollouts" in uses, "bias" in uses
        call.value_is_gain = call.advances_blind = True
        return net
