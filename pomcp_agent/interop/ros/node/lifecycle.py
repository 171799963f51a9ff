"""The node's lifecycle, its diagnostics, and the program that runs it."""

import signal
import threading
import traceback
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.signals import SignalHandlerOptions

from pomcp_agent.errors import PomcpError
from pomcp_agent.formats.quantities import parse_seconds
from pomcp_agent.interop.ros.node import driving, localization
from pomcp_agent.interop.ros.node.bond import Bond
from pomcp_agent.interop.ros.node.generic import GenericMode
from pomcp_agent.interop.ros.node.links import STEADY, Links

PARAMETERS = {
    "autostart": False,
    "budget": 0.02,
    "world": "",
    "localize_only": False,
    "bond_heartbeat_period": 0.1,
    **localization.PARAMETERS,
    **driving.PARAMETERS,
}
_AS_AMCL = {"localize_only": True, "base_frame_id": "base_footprint"}
_REPORT_SECONDS = 0.5


class PlannerNode(LifecycleNode):
    def __init__(self, as_amcl: bool = False, **options: Any) -> None:
        super().__init__("amcl" if as_amcl else "pomcp", **options)
        for name, default in (PARAMETERS | (_AS_AMCL if as_amcl else {})).items():
            self.declare_parameter(name, default, ParameterDescriptor(dynamic_typing=True))
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.create_timer(_REPORT_SECONDS, self._report, clock=STEADY)
        self._links = Links(self, self._on_fault)
        self._forget()

    @property
    def running(self) -> bool:
        return self.active and not self.fault

    def _forget(self) -> None:
        self._links.close()
        self.mode: Any = None
        self.active, self.fault = False, ""

    def _on_fault(self, error: Exception) -> None:
        """Any error stops the robot until the node is activated anew."""
        self.fault = f"{type(error).__name__}: {error}"
        self.halt()
        story = self.fault if isinstance(error, PomcpError) else traceback.format_exc()
        self.get_logger().error(story, throttle_duration_sec=5)

    def halt(self) -> None:
        if self.mode:
            self.mode.halt()

    def on_configure(self, state: Any) -> Any:
        settings = {name: self.get_parameter(name).value for name in PARAMETERS}
        mode: Any = (
            localization.LocalizationMode if settings["localize_only"] else driving.DrivingMode
        )
        try:
            settings["budget"] = parse_seconds(settings["budget"])
            self._bond = Bond(self._links, settings["bond_heartbeat_period"])
            self.mode = (GenericMode if settings["world"] else mode)(self._links, settings)
        except (PomcpError, TypeError) as error:
            self._forget()
            self.get_logger().error(str(error))
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: Any) -> Any:
        self.active, self.fault = True, ""
        self._bond.start()
        self._links.guarded(self.mode.activate)()
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: Any) -> Any:
        self.halt()
        self.active = False
        self._bond.end()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: Any) -> Any:
        moving = self.active
        self.halt()
        threading.Event().wait(2 * driving.COMMAND_SECONDS * moving)  # lets the stop leave
        self._forget()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def _report(self) -> None:
        status = DiagnosticStatus(name=f"{self.get_name()}: planner", level=DiagnosticStatus.OK)
        if self.fault:
            status.level, status.message = DiagnosticStatus.ERROR, self.fault
        elif not self.active:
            status.message = "inactive"
        elif warning := self.mode.warning:
            status.level, status.message = DiagnosticStatus.WARN, warning
            self.get_logger().warning(warning, throttle_duration_sec=10)
        else:
            status.message = self.mode.status
        report = DiagnosticArray(status=[status])
        report.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(report)


def main(as_amcl: bool = False) -> None:
    # rclpy's own handlers would shut the context down before the last command could be sent.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node, executor, stopping = PlannerNode(as_amcl), SingleThreadedExecutor(), threading.Event()
    executor.add_node(node)
    for name in {"SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"} & signal.Signals.__members__.keys():
        signal.signal(signal.Signals[name], lambda *_: stopping.set())
    try:
        if node.get_parameter("autostart").value:
            if node.trigger_configure() != TransitionCallbackReturn.SUCCESS:
                raise SystemExit(2)
            node.trigger_activate()
        while not stopping.is_set():
            executor.spin_once(timeout_sec=driving.COMMAND_SECONDS)
    finally:
        node.on_cleanup(None)
        node.destroy_node()
        rclpy.try_shutdown()


def main_as_amcl() -> None:
    main(as_amcl=True)
