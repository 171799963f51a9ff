"""Generic mode: any world, with an action for each observation."""

from typing import Any

from std_msgs.msg import Float64MultiArray, Int32, String
from std_srvs.srv import Trigger

from pomcp_agent.agent.decision import Decision
from pomcp_agent.agent.online import Agent
from pomcp_agent.interop.ros.node.links import Links
from pomcp_agent.loading import load
from pomcp_agent.native.flat import value_from


class GenericMode:
    status, warning = "planning", ""

    def __init__(self, links: Links, settings: dict[str, Any]) -> None:
        self._node, self._agent = (
            links.node,
            Agent(load(settings["world"]), budget=settings["budget"]),
        )
        self._indices = links.advertise(Int32, "action", 10)
        self._names = links.advertise(String, "action_name", 10)
        kind = Int32 if self._agent.declaration.observations else Float64MultiArray
        links.subscribe(kind, "observation", self._on_observation, 10)
        links.serve(Trigger, "~/reset", self._on_reset)

    def _announce(self, decision: Decision) -> None:
        self._indices.publish(Int32(data=decision.action))
        self._names.publish(String(data=decision.name))

    def activate(self) -> None:
        self._starting = "initial_observation" in self._agent.declaration.methods
        if not self._starting:
            self._agent.reset()
            self._announce(self._agent.act())

    def halt(self) -> None:
        """An action is sent only in answer to an observation."""

    def _on_reset(self, request: Any, response: Any) -> None:
        if self._node.active:
            self._node.fault = ""
            self.activate()
            response.success = True

    def _on_observation(self, message: Any) -> None:
        if self._node.running:
            agent, listed = self._agent, isinstance(message, Int32)
            seen = message.data if listed else value_from(agent.observation_layout, message.data)
            if self._starting:
                agent.reset(seen)
            self._announce(agent.act() if self._starting else agent.step(seen))
            self._starting = False
