"""The `sarsop` method: sets the bounds and trials up, and drives them from Python."""

import numpy as np

from pomcp_agent.native.rng import Rng
from pomcp_agent.offline import lower as below
from pomcp_agent.offline import trials as trial_kernels
from pomcp_agent.offline.blocks import find_blocks
from pomcp_agent.offline.initial import Initial
from pomcp_agent.offline.lower import Lower
from pomcp_agent.offline.trials import LEVEL, MAX_DEPTH, Trials
from pomcp_agent.offline.upper import Upper
from pomcp_agent.offline.workspace import Workspace

KNOBS = dict(k1=2.0, k2=0.05, k3=0.1, k4=1e-3, k5=1e-3)


def make(problem, precision, deadline, memory=2 << 30):
    problem = problem.unrolled()
    space = Workspace(problem)
    blocks = find_blocks(space)
    initial = Initial(problem, 300_000_000, deadline)
    floor = initial.floor()
    upper = Upper(space, blocks, memory // 3, initial.informed(space))
    lower = Lower(
        space, blocks, 2 * memory // 3 // below.BYTES_PER_CELL, floor, upper.corners.copy()
    )
    for action, vector in enumerate(initial.blind(floor)):
        below.add_everywhere(lower, action, vector)
    if not problem.allowed.all():
        below.add_everywhere(lower, -1, floor)
    trials = Trials(
        space=space,
        lower=lower,
        upper=upper,
        rng=Rng(state=1),
        precision=precision,
        root_bounds=np.tile([-np.inf, np.inf], len(problem.roots.offsets) - 1),
        path=np.zeros(MAX_DEPTH, LEVEL),
        ceilings=np.zeros(problem.actions),
        depth=-1,
        **KNOBS,
    )
    trial_kernels.measure(trials)
    return trials
