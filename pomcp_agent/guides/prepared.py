"""A guide that gives each state's value and each action's advantage, as if it were visible."""

import numpy as np

from pomcp_agent.errors import PomcpError
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.jit import as_int, entry_of, inline, kernel
from pomcp_agent.native.struct import Floats, Singles, Struct, Words, struct_at
from pomcp_agent.native.value_index import ValueIndex, candidate, look_up
from pomcp_agent.native.words import address_of, copy_words, hash_words, mask_words
from pomcp_agent.planning.guide import BuiltInGuide, GuideCall
from pomcp_agent.values.enumeration import NO_MASK, ValueTable
from pomcp_agent.values.features import Features
from pomcp_agent.values.network import FittedValues, ValueNetwork, evaluate

_REMEMBERED_BYTES = 1 << 20
_LOOKUP_NS, _NETWORK_NS, _FEATURE_NS = 40, 100, 4


class _Listed(Struct):
    states: ValueIndex
    rows: Singles  # the last is for a state that was never met
    mask: Words
    key: Words  # a state and the steps left, if there is a horizon


class _Fitted(Struct):
    network: ValueNetwork
    scale: float
    words: int
    key: Words
    # The search meets the same states again and again, so the latest are remembered.
    hashes: Words
    rows: Singles


_listed_at, _fitted_at = struct_at(_Listed), struct_at(_Fitted)


@inline
def _key_of(frame: GuideCall, key: Words) -> int:
    if not len(key):
        return frame.state
    copy_words(address_of(key, 0), frame.state, len(key) - 1)
    key[len(key) - 1] = frame.steps_left
    return address_of(key, 0)


@kernel
def _serve_listed(frame: GuideCall) -> None:
    listed = _listed_at(frame.subject)
    masked = candidate(listed.states)
    mask_words(masked, frame.state, listed.mask)
    row = look_up(listed.states, masked if len(listed.mask) else _key_of(frame, listed.key))
    row = row if row >= 0 else listed.states.count
    frame.values = address_of(listed.rows, row * (1 + len(frame.preferences)))


@kernel
def _serve_fitted(frame: GuideCall) -> None:
    fitted, width = _fitted_at(frame.subject), 1 + len(frame.preferences)
    key, outputs = _key_of(frame, fitted.key), width if frame.carries_particles else as_int(1)
    hashed = hash_words(key, fitted.words) | 1
    slot = hashed >> 1 & (len(fitted.hashes) - 1)
    if fitted.hashes[slot] != hashed:
        evaluate(fitted.network, key, outputs)
        fitted.hashes[slot] = hashed
        for output in range(outputs):
            fitted.rows[slot * outputs + output] = fitted.scale * fitted.network.outputs[output]
    frame.values = address_of(fitted.rows, slot * outputs)


class PreparedGuide(BuiltInGuide):
    """`search` is "tree", "particle" or "lookahead". `mask` is that of an abstraction, if any."""

    def __init__(
        self,
        runtime: Runtime,
        values: ValueTable | FittedValues,
        step_sizes: Floats,
        search: str,
        mask: Words = NO_MASK,
    ) -> None:
        self.values, self.step_sizes, self.search, self.mask = values, step_sizes, search, mask
        self.carries_particles, self._fingerprint = search != "tree", runtime.fingerprint

    @property
    def name(self) -> str:
        exact = isinstance(self.values, ValueTable) and self.values.exact
        return f"{'exact' if exact else 'fitted'} values, {self.search} search"

    @property
    def value_ns(self) -> float:
        """About what one state's value costs."""
        if isinstance(self.values, ValueTable):
            return _LOOKUP_NS
        return _NETWORK_NS + _FEATURE_NS * len(Features(self.values.encoding).active)

    def __repr__(self) -> str:
        return self.name

    def attach(self, call: GuideCall, runtime: Runtime) -> object:
        if runtime.fingerprint != self._fingerprint:
            raise PomcpError(
                f"this guide was prepared for other code or parameters than this "
                f"{runtime.declaration.name} has; prepare again, or use guide='auto'"
            )
        values, actions = self.values, len(runtime.declaration.actions)
        timed, words = bool(runtime.declaration.horizon), runtime.state.words
        key = np.zeros(timed * (words + 1), np.int64)
        call.has_state_values, call.carries_particles = True, self.carries_particles
        call.cell_sizes, call.mask = self.step_sizes, self.mask
        call.looks_ahead = self.search == "lookahead"
        served: Struct
        if isinstance(values, ValueTable):
            rows = np.append(
                values.values, np.r_[values.values[:, 0].mean(), np.zeros(actions)].astype("f4")
            )
            states = ValueIndex.of(values.states)
            served = _Listed(states=states, rows=rows, mask=values.mask, key=key)
            call.entry, call.advantages_are_exact = entry_of(_serve_listed, GuideCall), True
        else:
            width = 1 + actions * self.carries_particles
            slots = 1 << max(_REMEMBERED_BYTES // (8 + 4 * width), 1).bit_length() - 1
            served = _Fitted(
                network=values.network(actions),
                scale=values.scale,
                words=words + timed,
                key=key,
                hashes=np.zeros(slots, np.int64),
                rows=np.zeros(slots * width, np.float32),
            )
            call.entry = entry_of(_serve_fitted, GuideCall)
        call.subject = served.address
        return served
