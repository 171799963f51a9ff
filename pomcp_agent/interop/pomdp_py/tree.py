"""The search tree as pomdp-py's nodes, built when it is first looked at."""

import math
from collections.abc import Callable
from typing import Any

import pomdp_py

from pomcp_agent.native.rng import unscramble
from pomcp_agent.planning.pomcp.printing import children_of
from pomcp_agent.planning.pomcp.tree import NONE, Tree


def fill(root: Any, tree: Tree, actions: list[Any], observations: list[Any]) -> None:
    waiting = [(root, tree.root)]
    while waiting:
        vnode, index = waiting.pop()
        first, vnode.num_visits = tree.nodes[index]["edges"], int(tree.nodes[index]["visits"])
        for number, action in enumerate(actions):
            edge = tree.edges[first + number]
            if first == NONE:
                vnode[action] = pomdp_py.QNode(0, 0)
            elif edge["estimate"] > -math.inf:
                vnode[action] = qnode = pomdp_py.QNode(int(edge["visits"]), edge["estimate"])
                for child in children_of(tree, edge["child"]):
                    seen = observations[unscramble(int(tree.nodes[child]["key"]))]
                    qnode[seen] = below = pomdp_py.VNode(0)
                    waiting.append((below, child))


class LazyTree(pomdp_py.RootVNode):
    def __init__(self, history: Any, build: Callable[[Any], None]) -> None:
        self._build: Callable[[Any], None] | None = None
        super().__init__(0, history)
        self._build = build

    def _ready(self) -> Any:
        build, self._build = self._build, None
        if build:
            build(self)
        return super()

    def __getattribute__(self, name: str) -> Any:
        if name in ("children", "num_visits", "value", "argmax", "print_children_value"):
            self._ready()
        return super().__getattribute__(name)

    def __getitem__(self, action: Any) -> Any:
        return self._ready().__getitem__(action)

    def __contains__(self, action: Any) -> bool:
        return bool(self._ready().__contains__(action))

    def __str__(self) -> str:
        return str(self._ready().__str__())
