"""The search tree as text."""

import math
from collections.abc import Iterator

from pomcp_agent.model.runtime import Runtime
from pomcp_agent.native.rng import unscramble
from pomcp_agent.planning.pomcp.state import Search
from pomcp_agent.planning.pomcp.tree import NONE, Tree


def children_of(tree: Tree, first: int) -> list[int]:
    found, waiting = [], [first]
    while waiting:
        if (index := waiting.pop()) != NONE:
            found.append(index)
            waiting += [tree.nodes[index]["left"], tree.nodes[index]["right"]]
    return sorted(found, key=lambda index: -tree.nodes[index]["visits"])


def format_tree(search: Search, runtime: Runtime, depth: int, width: int) -> str:
    tree, declaration = search.tree, runtime.declaration
    unit = 1 / search.per_unit if search.per_unit else 0.0
    # With a control variate, values below the root are relative to the state values there.
    deep_label = "gain" if search.shaped else "value"

    def lines(index: int, level: int) -> Iterator[str]:
        first = tree.nodes[index]["edges"]
        if first == NONE or level == depth:
            return
        edges, indent = tree.edges[first : first + tree.actions], "    " * level
        for action in sorted(range(tree.actions), key=lambda action: -edges[action]["visits"])[
            :width
        ]:
            edge = edges[action]
            if not edge["visits"] or edge["estimate"] == -math.inf:
                continue
            label, value = deep_label, unit * edge["total"] / edge["visits"]
            if level == 0:
                label, value = "value", value + search.result.baseline
            name = declaration.actions.names[action]
            yield f"{indent}{name}: {label} {value:.4g}, {edge['visits']} visits"
            for child in children_of(tree, edge["child"])[:width]:
                node, names = tree.nodes[child], declaration.observations
                seen = names.names[unscramble(int(node["key"]))] if names else "an observation"
                yield f"{indent}  -> {seen}: {node['visits']} visits"
                yield from lines(child, level + 1)

    return "\n".join(lines(tree.root, 0))
