"""The mode that localizes, and drives to goals."""

import math
import time
from typing import Any

from geometry_msgs.msg import PoseStamped

from pomcp_agent.errors import PomcpError
from pomcp_agent.formats.ros_map import OccupancyMap
from pomcp_agent.interop.ros.messages import Sweep
from pomcp_agent.interop.ros.node.links import Links, installed
from pomcp_agent.interop.ros.node.localization import LocalizationMode
from pomcp_agent.interop.ros.node.navigate_to_pose import NavigateToPose
from pomcp_agent.interop.ros.node.velocity import VelocityPublisher
from pomcp_agent.interop.ros.pilot import HALT, NO_WAY, Limits, Pilot

PARAMETERS = {"enable_stamped_cmd_vel": False, **vars(Limits())}
COMMAND_SECONDS = 0.05
_LAST_STOPS = 5  # that it sends before it falls silent, in case one is lost


class DrivingMode(LocalizationMode):
    def __init__(self, links: Links, settings: dict[str, Any]) -> None:
        self._limits = Limits(**{name: settings[name] for name in vars(Limits())})
        self._heard, self._stops_left = -math.inf, 0
        super().__init__(links, settings)
        self._velocities = VelocityPublisher(links, settings["enable_stamped_cmd_vel"], self._base)
        links.subscribe(PoseStamped, "goal_pose", self._on_goal, 10)
        links.repeat(COMMAND_SECONDS, self._drive)
        actions = installed("nav2_msgs", "action")
        self._action = actions and NavigateToPose(links, actions.NavigateToPose, self, self._global)

    def _new_localizer(self, grid: OccupancyMap) -> Pilot:
        return Pilot(grid, self._robot, self._limits, self._settings["budget"])

    @property
    def status(self) -> str:
        return str(self.localizer.status) if self.localizer else "waiting for a map"

    @property
    def warning(self) -> str:
        troubled = self.status.startswith(("stopped", NO_WAY))
        unheard = "" if self._velocities.heard else "nothing listens to cmd_vel"
        return "; ".join(filter(None, (super().warning, self.status * troubled, unheard)))

    def _pause(self) -> None:
        if self.localizer:
            self.localizer.pause()
        if self._stops_left:
            self._velocities.send(HALT)

    def halt(self) -> None:
        if self.localizer:
            self.localizer.pause()
        if self._node.active:
            self._velocities.send(HALT)
        if self._action:
            self._action.abort(self._node.fault or "the node is no longer active")

    def _drive(self) -> None:
        pilot, velocity = self.localizer, HALT
        if pilot and time.monotonic() > self._heard + self._limits.timeout:
            pilot.pause()  # a simulated clock may have stopped with the scans
        if pilot and self._node.running:
            velocity = pilot.command(self._links.time_of())
        if any(velocity) or (pilot and pilot.goal and self._node.running):
            self._stops_left = _LAST_STOPS
        if self._stops_left and self._node.active:
            self._velocities.send(velocity)
            self._stops_left -= not any(velocity)

    def go_to(self, message: Any) -> str:
        """Returns why the goal was refused, if it was."""
        self._pause()
        self.localizer.drop_goal()  # even if the new one is refused
        turn = message.pose.orientation
        try:
            goal = self._in_map(message.header, message.pose)
            self.localizer.set_goal(*goal[: 3 if any((turn.x, turn.y, turn.z, turn.w)) else 2])
            self._refusal = ""
        except PomcpError as error:
            self._refuse("goal_pose", error)
        return self._refusal

    def _on_goal(self, message: Any) -> None:
        if not self._node.active:
            return
        if self._action:
            self._action.abort("another goal came")
        if self.localizer:
            self.go_to(message)
        else:
            self._waiting = [*self._waiting[-9:], (self._on_goal, message)]

    def _take_sweep(self, sweep: Sweep) -> bool:
        self._heard = time.monotonic()
        if self.localizer.must_halt_for(sweep):
            self._drive()
        updated = self.localizer.localize(sweep)
        self._drive()
        return bool(updated)
