"""A drop-in for `pomdp_py.POMCP`, and our worlds as pomdp-py problems."""

from pomcp_agent.errors import import_extra

import_extra("pomdp_py", "pomdp-py")

from pomcp_agent.interop.pomdp_py.export import as_problem  # noqa: E402
from pomcp_agent.interop.pomdp_py.planner import POMCP  # noqa: E402

__all__ = ["POMCP", "as_problem"]
