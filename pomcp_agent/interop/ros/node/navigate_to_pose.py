"""Nav2's action `navigate_to_pose`, one goal at a time."""

from typing import Any

import numpy as np
from rclpy.action import ActionServer, CancelResponse, GoalResponse
from rclpy.duration import Duration
from rclpy.task import Future

from pomcp_agent.interop.ros.node.links import Links, pose_message
from pomcp_agent.interop.ros.pilot import NO_WAY, REACHED

_FEEDBACK_SECONDS = 0.1
_PATIENCE = 30.0  # seconds for which it may stand stopped, before the goal is aborted
_CANCELLED = "cancelled"


class NavigateToPose:
    def __init__(self, links: Links, kind: Any, mode: Any, frame: str) -> None:
        self._links, self._kind, self._mode, self._frame = links, kind, mode, frame
        self._handle: Any = None
        self._outcomes: dict[bytes, Any] = {}
        server = ActionServer(
            links.node,
            kind,
            "navigate_to_pose",
            self._execute,
            goal_callback=self._consider,
            handle_accepted_callback=links.guarded(self._begin),
            cancel_callback=lambda handle: CancelResponse.ACCEPT,
        )
        links.callback(server.destroy)
        links.repeat(_FEEDBACK_SECONDS, self._watch)

    def _consider(self, request: Any) -> Any:
        ready = self._links.node.running and self._mode.localizer
        return GoalResponse.ACCEPT if ready else GoalResponse.REJECT

    def _begin(self, handle: Any) -> None:
        self.abort("another goal came")
        self._outcome = Future(executor=self._links.node.executor)
        self._outcomes[bytes(handle.goal_id.uuid)] = self._outcome
        self._handle, self._began = handle, self._links.time_of()
        self._moved = self._began
        handle.execute()
        if refusal := self._mode.go_to(handle.request.pose):
            self.abort(refusal)

    async def _execute(self, handle: Any) -> Any:
        outcome, result = await self._outcomes[bytes(handle.goal_id.uuid)], self._kind.Result()
        del self._outcomes[bytes(handle.goal_id.uuid)]
        if outcome == REACHED:
            handle.succeed()
        elif outcome == _CANCELLED:
            handle.canceled()
        else:
            handle.abort()
            if hasattr(result, "error_msg"):  # since Jazzy
                result.error_msg = outcome
        return result

    def abort(self, outcome: str) -> None:
        """End the goal under way, if any."""
        if self._handle:
            self._handle = None
            self._outcome.set_result(outcome)
            if self._mode.localizer and self._mode.localizer.goal:
                self._mode.localizer.drop_goal()

    def _watch(self) -> None:
        pilot, now = self._mode.localizer, self._links.time_of()
        if not self._handle:
            return
        if not self._mode.status.startswith(("stopped", NO_WAY)):
            self._moved = now
        if self._handle.is_cancel_requested:
            self.abort(_CANCELLED)
        elif not (pilot and pilot.goal) or now > self._moved + _PATIENCE:
            self.abort(self._mode.status)
        else:
            feedback = self._kind.Feedback()
            metres = np.hypot(*np.diff(pilot.belief.route(), axis=0).T).sum()
            feedback.current_pose.header.frame_id = self._frame
            feedback.current_pose.header.stamp = self._links.node.get_clock().now().to_msg()
            feedback.current_pose.pose = pose_message(*pilot.estimate().pose)
            feedback.navigation_time = Duration(seconds=now - self._began).to_msg()
            left = Duration(seconds=metres / pilot.limits.max_speed)
            feedback.estimated_time_remaining, feedback.distance_remaining = (
                left.to_msg(),
                float(metres),
            )
            self._handle.publish_feedback(feedback)
