"""The episode so far, and the random numbers with which each particle lived through it.

A particle's trace is a tape of the draws of `initial`, and a seed for each step. Seeds that made a
difference lie in a tree that relatives share. The others follow from the tape's first word.
"""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from pomcp_agent.model import call as model
from pomcp_agent.model.call import Call
from pomcp_agent.native.jit import inline, kernel
from pomcp_agent.native.layout import WORD
from pomcp_agent.native.rng import bits_of_draw, draws_since, scramble
from pomcp_agent.native.struct import Flags, Indices, Struct, Words, allocate
from pomcp_agent.native.words import address_of, copy_words, words_at

MAX_STEPS, MAX_TAPE = 4096, 4096
_LOG_BYTES, _TAPE_BYTES = 4 << 20, 8 << 20
_SEEDS_EACH, _MAX_SEEDS = 128, 2 << 20
UNTRACED = -1  # in place of a node
# `tape` is a slot of `History.tapes`, or minus the serial number of the seed that `initial` had.
TRACE = np.dtype([("tape", "i4"), ("node", "i4")])
_SEED_NODE = np.dtype([("parent", "i4"), ("step", "i4"), ("serial", "i4")])


class History(Struct):
    replayable: bool  # the log holds the whole episode, and the particles descend from `initial`
    steps: int  # in the log, the start and the step in hand among them
    actions: Indices  # (most steps)
    observed: Flags  # (most steps)
    observation_words: int
    observations: Words  # (most steps * observation words)
    salt: int
    serial: int
    nodes: Annotated[NDArray[Any], _SEED_NODE]  # 0 is the root
    node_count: int
    tape_words: int
    tapes: Words  # (slots * tape words)
    in_use: Flags  # (slots)
    next_slot: int

    def __init__(self, capacity: int, observation_words: int, draws: int) -> None:
        """`draws` is the most that `initial` was seen to take."""
        steps = min(MAX_STEPS, _LOG_BYTES // (WORD * observation_words + 1) + 2)
        tape_words = 1 + min(draws + draws // 2 + 1, MAX_TAPE)
        slots = min(capacity + 1, _TAPE_BYTES // (WORD * tape_words))
        super().__init__(
            actions=allocate(steps, np.int32),
            observed=allocate(steps, np.uint8),
            observation_words=observation_words,
            observations=allocate(steps * observation_words + 1, np.int64),
            nodes=allocate(min(_SEEDS_EACH * capacity + steps, _MAX_SEEDS), _SEED_NODE),
            tape_words=tape_words,
            tapes=allocate(slots * tape_words, np.int64),
            in_use=allocate(slots, np.uint8),
        )


@kernel
def most_initial_draws(call: Call, scratch: Words, tries: int) -> int:
    most = 0
    for _ in range(tries):
        seed = call.rng.state
        model.initial(call, address_of(scratch, 0))
        most = max(most, draws_since(call.rng, seed))
    return most


@inline
def write_step(history: History, step: int, action: int, evidence: int) -> None:
    history.replayable &= step < len(history.actions)
    history.steps, words = step + 1, history.observation_words
    if history.replayable:
        history.actions[step], history.observed[step] = action, evidence != 0
        if evidence:
            copy_words(address_of(history.observations, step * words), evidence, words)


@inline
def evidence_at(history: History, step: int) -> int:
    address = address_of(history.observations, step * history.observation_words)
    return address if history.observed[step] else 0


@inline
def new_serial(history: History) -> int:
    history.serial = history.serial + 1 if history.serial < 2**31 - 1 else 1
    return history.serial


@inline
def seed_of(history: History, serial: int) -> int:
    return scramble(history.salt + serial)


@inline
def add_seed(history: History, parent: int, step: int, serial: int) -> int:
    """The new node. Once the tree is full, nothing can be replayed."""
    history.replayable &= history.node_count < len(history.nodes)
    if parent == UNTRACED or not history.replayable:
        return UNTRACED
    node = history.nodes[history.node_count]
    node.parent, node.step, node.serial = parent, step, serial
    history.node_count += 1
    return history.node_count - 1


@inline
def read_serials(history: History, node: int, serials: Indices) -> None:
    """For each step, the serial number of its seed, or 0."""
    serials[: history.steps].fill(0)
    while node > 0:
        serials[history.nodes[node].step] = history.nodes[node].serial
        node = history.nodes[node].parent


@inline
def read_tape(history: History, tape: int, target: int) -> None:
    words = history.tape_words
    if tape >= 0:
        copy_words(target, address_of(history.tapes, tape * words), words)
        return
    seed = words_at(target)[0] = seed_of(history, -tape)
    for number in range(words - 1):
        words_at(target)[1 + number] = bits_of_draw(seed, number)


@inline
def free_other_tapes(history: History, traces: NDArray[Any]) -> None:
    history.in_use.fill(0)
    history.next_slot = 0
    for trace in traces:
        if trace.tape >= 0:
            history.in_use[trace.tape] = True


@inline
def store_tape(history: History, source: int) -> int:
    """Its slot, or -1 if none is free."""
    while history.next_slot < len(history.in_use):
        slot = history.next_slot
        history.next_slot += 1
        if not history.in_use[slot]:
            words = history.tape_words
            copy_words(address_of(history.tapes, slot * words), source, words)
            return slot
    return -1


@inline
def play_initial(history: History, call: Call, tape: int, target: int) -> int:
    """Run `initial` on the tape at an address. Returns how many of the tape's draws it took."""
    rng, seed = call.rng, words_at(tape)[0]
    rng.state, rng.tape, rng.taped = seed, tape + WORD, history.tape_words - 1
    model.initial(call, target)
    rng.taped = 0
    return min(draws_since(rng, seed), history.tape_words - 1)


@inline
def step_seed(history: History, tape: int, step: int, serial: int) -> int:
    return seed_of(history, serial) if serial else scramble(words_at(tape)[0] + step + 1)
