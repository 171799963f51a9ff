"""A guide whose memory is the belief itself, and whose advice comes from alpha-vectors."""

import math

import numpy as np

from pomcp_agent.belief.weighted_states import state_at
from pomcp_agent.errors import PomcpError
from pomcp_agent.model import call as model
from pomcp_agent.model.call import NO_ACTION, Call
from pomcp_agent.model.runtime import Connection, Runtime
from pomcp_agent.model.tables import TableModel
from pomcp_agent.native.clock import NEVER
from pomcp_agent.native.jit import as_int, entry_of, inline, kernel
from pomcp_agent.native.simd import LANES
from pomcp_agent.native.struct import Floats, Struct, Words, struct_at
from pomcp_agent.native.value_index import ValueIndex, candidate, look_up
from pomcp_agent.native.words import floats_at, mask_words, word_at, words_at
from pomcp_agent.offline import workspace
from pomcp_agent.offline.alpha import AlphaPolicy
from pomcp_agent.offline.blocks import Blocks, find_block
from pomcp_agent.offline.problem import Problem
from pomcp_agent.offline.tabulate import SampledModel
from pomcp_agent.offline.vectors import Vectors, add_many, best_at
from pomcp_agent.offline.workspace import Workspace
from pomcp_agent.planning import guide as guides
from pomcp_agent.planning.guide import BuiltInGuide, GuideCall

# A memory is these words, then `room` states and `room` weights.
_COUNT, _STEPS_LEFT, _ACTION, _VALUE, _HEADER = range(5)
_AT_ROOT = -1  # in place of a count: the belief lies at the bottom of the workspace
_MAX_ROOM = 256
_REWARD_VISITS = 16_384  # sampled tables have had about as many draws
# How a state of the world is given a number in the tables.
_SAME, _INDEXED, _HYPOTHESIS = range(3)


class _Tracker(Struct):
    call: Call
    space: Workspace
    vectors: Vectors
    numbering: int
    mask: Words
    states: ValueIndex
    observations: ValueIndex
    layers: int
    scale: float
    room: int
    threshold: float
    root_end: int
    masses: Floats  # (blocks), zero between calls


_tracker_at = struct_at(_Tracker)


@inline
def _number(tracker: _Tracker, state: int) -> int:
    if tracker.numbering == _INDEXED:
        mask_words(candidate(tracker.states), state, tracker.mask)
        return look_up(tracker.states, candidate(tracker.states) if len(tracker.mask) else state)
    if tracker.numbering == _HYPOTHESIS:
        label = model.hypothesis(tracker.call, state)
        return label if 0 <= label < tracker.space.size else -1
    return word_at(state, 0)


@inline
def _recall(tracker: _Tracker, memory: int) -> tuple[int, int]:
    """The remembered belief, as a stretch of the workspace."""
    space, count, start = tracker.space, word_at(memory, _COUNT), tracker.root_end
    if count == _AT_ROOT:
        return space.bottom, start
    states, weights = words_at(memory), floats_at(memory)
    for index in range(count):
        space.states[start + index] = states[_HEADER + index]
        space.weights[start + index] = weights[_HEADER + tracker.room + index]
    return start, start + count


@inline
def _best_in_heaviest_block(tracker: _Tracker, start: int, end: int) -> tuple[float, int]:
    """For a belief that straddles blocks. The other states count as the heaviest block does."""
    space, blocks, heaviest = tracker.space, tracker.vectors.blocks, 0
    for entry in range(start, end):
        block = blocks.block_of[space.states[entry]]
        tracker.masses[block] += space.weights[entry]
        heaviest = block if tracker.masses[block] > tracker.masses[heaviest] else heaviest
    mass, kept = tracker.masses[heaviest], start
    for entry in range(start, end):
        block = blocks.block_of[space.states[entry]]
        tracker.masses[block] = 0.0
        space.states[kept], space.weights[kept] = space.states[entry], space.weights[entry] / mass
        kept += block == heaviest
    value, slot, _ = best_at(tracker.vectors, start, kept, tracker.threshold)
    return value, slot


@inline
def _advise(tracker: _Tracker, end: int, memory: int, steps_left: int) -> None:
    """Consult the vectors on the normalised belief at the front of the workspace."""
    space, vectors, blocks = tracker.space, tracker.vectors, tracker.vectors.blocks
    if tracker.layers > 1:
        offset = (min(max(steps_left, 1), tracker.layers) - 1) * space.size
        for entry in range(end):
            space.states[entry] += offset
    start = as_int(0)
    if vectors.store.chains[find_block(blocks, space, start, end)].count:
        value, slot, _ = best_at(vectors, start, end, tracker.threshold)
    else:
        value, slot = _best_in_heaviest_block(tracker, start, end)
    words_at(memory)[_STEPS_LEFT], words_at(memory)[_ACTION] = steps_left, vectors.actions[slot]
    floats_at(memory)[_VALUE] = value * tracker.scale


@inline
def _remember(tracker: _Tracker, end: int, memory: int) -> None:
    """Store the belief at the front. One that does not fit is thinned by systematic sampling."""
    space, room, count, position = tracker.space, tracker.room, 0, 0.5
    states, weights, total = words_at(memory), floats_at(memory), 0.0
    for entry in range(end):
        weight = space.weights[entry]
        if end > room and weight * (room - 1) < 1.0:
            position += weight * (room - 1)
            weight, position = math.floor(position) / (room - 1), position % 1.0
        if weight > 0 and count < room:
            states[_HEADER + count], weights[_HEADER + room + count] = space.states[entry], weight
            total += weight
            count += 1
    for index in range(count):
        weights[_HEADER + room + index] /= total
    states[_COUNT] = count


@inline
def _advance(tracker: _Tracker, frame: GuideCall) -> None:
    space, seen = tracker.space, word_at(frame.observation, 0)
    if tracker.numbering == _INDEXED:
        seen = look_up(tracker.observations, frame.observation)
    start, end = _recall(tracker, frame.memory)
    count = (
        0 if frame.action == NO_ACTION else workspace.observe(space, start, end, frame.action, seen)
    )
    if count == 0:  # the tables rule this step out, so trust the simulated state
        space.states[0], space.weights[0], count = max(_number(tracker, frame.state), 0), 1.0, 1
    steps_left = word_at(frame.memory, _STEPS_LEFT) - 1
    _remember(tracker, count, frame.next_memory)
    _advise(tracker, count, frame.next_memory, steps_left)


@inline
def _absorb(tracker: _Tracker, frame: GuideCall) -> None:
    space, belief, count, total = tracker.space, frame.belief, 0, 0.0
    for index in range(belief.count):
        state = _number(tracker, state_at(belief, index))
        if state >= 0 and belief.weights[index] > 0:
            space.touched[count] = state
            count += space.predicted[state] == 0.0
            space.predicted[state] += belief.weights[index]
            total += belief.weights[index]
    if count == 0:
        space.touched[0], space.predicted[0], count, total = 0, 1.0, 1, 1.0
    for index in range(count):
        state, root = space.touched[index], space.bottom + index
        space.states[index] = space.states[root] = state
        space.weights[index] = space.weights[root] = space.predicted[state] / total
        space.predicted[state] = 0.0
    tracker.root_end, words_at(frame.next_memory)[_COUNT] = space.bottom + count, _AT_ROOT
    _advise(tracker, count, frame.next_memory, frame.steps_left)


@kernel
def _serve(frame: GuideCall) -> None:
    tracker = _tracker_at(frame.subject)
    if frame.request == guides.ADVANCE:
        _advance(tracker, frame)
    elif frame.request == guides.VALUE:
        frame.value = floats_at(frame.memory)[_VALUE]
    elif frame.request == guides.REWARD:
        start, end = _recall(tracker, frame.memory)
        frame.value = workspace.dot(tracker.space, start, end, tracker.space.rewards, frame.action)
    elif frame.request == guides.PREFERENCE:
        for action in range(len(frame.preferences)):
            frame.preferences[action] = action == word_at(frame.memory, _ACTION)
    else:
        _absorb(tracker, frame)


def _stored(policy: AlphaPolicy, space: Workspace) -> Vectors:
    size, groups = len(policy.floor), policy.groups
    parts = groups[:-1] if len(groups) > 1 and len(groups[-1].states) == size else groups
    blocks = Blocks.of([group.states for group in parts])
    cells = sum((len(g.actions) + LANES) * max(len(g.states) + 1, 4) for g in groups)
    reference = policy.floor.copy()
    for states, rows, _ in groups:
        reference[states] = np.maximum(reference[states], rows.max(axis=0, initial=-math.inf))
    vectors = Vectors(space, blocks, cells, reference, policy.floor)
    for block, group in enumerate(groups):
        add_many(vectors, block, group.actions, np.ascontiguousarray(group.vectors))
    return vectors


class BeliefGuide(BuiltInGuide):
    """`scale` multiplies the vectors. Without `valued`, they only choose the action.

    With `by_hypothesis`, the tables describe a simpler world whose states are the model's
    `hypothesis` labels.
    """

    def __init__(
        self,
        policy: AlphaPolicy,
        tables: TableModel,
        *,
        scale: float = 1.0,
        valued: bool = True,
        by_hypothesis: bool = False,
    ) -> None:
        most = max(group.actions.max(initial=0) for group in policy.groups)
        if policy.state_count != tables.state_count or most >= len(tables.actions):
            raise PomcpError(
                f"the policy is for {policy.state_count:,} states and at least {most + 1} actions, "
                f"but the model has {tables.state_count:,} and {len(tables.actions)}"
            )
        self.policy, self.tables = policy, tables
        self.scale, self._valued, self._by_hypothesis = scale, valued, by_hypothesis

    def attach(self, call: GuideCall, runtime: Runtime) -> object:
        tables, policy = self.tables, self.policy
        problem = Problem.of(tables, None)
        space = Workspace(problem, 0)
        space.rewards = problem.rewards.ravel()  # the search takes only legal actions
        sampled = tables if isinstance(tables, SampledModel) else None
        nothing = np.zeros((0, 1), np.int64)
        sizes = [len(group.states) for group in policy.groups]
        largest = min(max(sizes[:-1] or sizes), tables.state_count)
        tracker = _Tracker(
            call=Connection(runtime, 0).call,
            space=space,
            vectors=(vectors := _stored(policy, space)),
            numbering=_HYPOTHESIS if self._by_hypothesis else _INDEXED if sampled else _SAME,
            mask=sampled.mask if sampled else nothing.ravel(),
            states=ValueIndex.of(sampled.reachable.states if sampled else nothing),
            observations=ValueIndex.of(sampled.reachable.observations if sampled else nothing),
            layers=policy.layers,
            scale=self.scale,
            room=min(max(largest, min(tables.state_count, 32)), _MAX_ROOM),
            threshold=1e-4 if self._valued else 0.0,
            root_end=space.bottom,
            masses=np.zeros(vectors.blocks.whole + 1),
        )
        call.entry, call.subject = entry_of(_serve, GuideCall), tracker.address
        call.memory_words, call.steps_left = _HEADER + 2 * tracker.room, NEVER
        call.has_preference = call.has_absorb = True
        call.has_value = call.has_reward = self._valued
        call.always_absorbs = not (sampled and sampled.carries_observations)
        call.drifts = (
            self._by_hypothesis
            or len(tracker.mask) > 0
            or (call.always_absorbs and tracker.room < largest)
        )
        exact = tables is runtime.model and not call.drifts
        call.reward_visits = NEVER if exact else _REWARD_VISITS
        return tracker
