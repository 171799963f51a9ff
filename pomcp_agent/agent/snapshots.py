"""What an agent carries over a restart or a change of model."""

import hashlib
from typing import Any

from pomcp_agent.belief.base import Belief
from pomcp_agent.errors import PomcpError, differences
from pomcp_agent.formats.belief_file import Snapshot
from pomcp_agent.model import probes
from pomcp_agent.model.runtime import Runtime
from pomcp_agent.model.tables import TableModel
from pomcp_agent.planning.protocol import Planner


def _world(runtime: Runtime) -> dict[str, Any]:
    names = runtime.model.states if isinstance(runtime.model, TableModel) else ()
    return {
        "model": runtime.declaration.name,
        "state": repr(runtime.state),
        "states": f"{len(names)} names, {hashlib.sha256(repr(names).encode()).hexdigest()[:8]}",
        "actions": " ".join(runtime.declaration.actions.names),
    }


def take(belief: Belief, planner: Planner, guide: str, last_action: int | None) -> Snapshot:
    belief.catch_up()
    return Snapshot(
        _world(belief.runtime),
        *belief.rows(),
        belief.notes(),
        last_action,
        planner.steps_left,
        guide,
        planner.memory,
    )


def with_layout(snapshot: Snapshot, runtime: Runtime) -> Snapshot:
    asked, outcomes = probes.take(runtime.for_search)
    return snapshot._replace(parameters=runtime.parameters(), probes=asked, outcomes=outcomes)


def check_world(snapshot: Snapshot, runtime: Runtime) -> None:
    if found := differences(snapshot.world, _world(runtime)):
        raise PomcpError(f"the belief is of another world: {found}")
    if snapshot.probes is None or snapshot.outcomes is None:
        return
    changed = differences(snapshot.parameters or {}, runtime.parameters())
    if changed and (
        found := probes.compare(runtime.for_search, snapshot.probes, snapshot.outcomes)
    ):
        raise PomcpError(f"the belief is of another layout: {found}; {changed}")


def restore(snapshot: Snapshot, belief: Belief, planner: Planner, guide: str) -> int | None:
    """Returns the last action."""
    check_world(snapshot, belief.runtime)
    actions, last = belief.runtime.declaration.actions, snapshot.last_action
    last = None if last is None else actions.index(last)
    belief.resume(snapshot.states, snapshot.weights, snapshot.notes)
    planner.resume(snapshot.steps_left, snapshot.memory[: None if snapshot.guide == guide else 0])
    return last
