"""The lifecycle node. docs/ros.md lists its topics and parameters."""

from pomcp_agent.interop.ros.node.lifecycle import PlannerNode, main, main_as_amcl
from pomcp_agent.interop.ros.node.links import LATCHED, pose_message

__all__ = ["LATCHED", "PlannerNode", "main", "main_as_amcl", "pose_message"]
