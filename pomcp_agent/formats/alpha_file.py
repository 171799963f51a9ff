"""Alpha-vectors in SARSOP's `.policy` format.

A vector belongs to one value of the fully observed variables (`obsValue`) and spans the hidden
ones. Our `horizon` attribute makes the steps left one more observed variable, the slowest.
"""

from pathlib import Path

import numpy as np

from pomcp_agent.errors import PomcpError
from pomcp_agent.formats.saving import replacing
from pomcp_agent.formats.xml_file import Element, read_xml
from pomcp_agent.model.tables import TableModel
from pomcp_agent.native.struct import Floats, Indices
from pomcp_agent.offline.alpha import AlphaPolicy, Group
from pomcp_agent.offline.problem import MAX_STATES

FORMAT_VERSION = "0.1"
MAX_BYTES = 2 << 30
_MAX_VALUES = 250_000_000


def _members(size: int, layers: int, tables: TableModel | None) -> Indices:
    """(observed values, hidden values): the states."""
    visible = None if tables is None else tables.visible_part
    order = np.arange(size) if visible is None else np.argsort(visible, kind="stable")
    count = 1 if visible is None else visible.max() + 1
    stacked = order + size * np.arange(layers)[:, None]
    return stacked.reshape(layers * count, -1).astype(np.int32)


def write_alpha(policy: AlphaPolicy, path: Path, tables: TableModel | None) -> None:
    if tables is not None and tables.state_count != policy.state_count:
        raise PomcpError(
            f"the policy has {policy.state_count} states, the model {tables.state_count}"
        )
    members = _members(policy.state_count, policy.layers, tables)
    count, length = members.shape
    part_of = np.argsort(members.ravel()) // length
    pieces = [(part, g) for g in policy.groups for part in np.unique(part_of[g.states]).tolist()]
    total = sum(len(group.actions) for _, group in pieces)
    if total * length > _MAX_VALUES:
        raise PomcpError(f"{path}: {total:,} vectors of {length:,} are over {_MAX_VALUES:,} values")
    horizon = f' horizon="{policy.layers}"' if policy.layers > 1 else ""
    with replacing(path) as draft, draft.open("w", encoding="ascii") as file:
        file.write(
            '<?xml version="1.0" encoding="ISO-8859-1"?>\n'
            f'<Policy version="{FORMAT_VERSION}" type="value" model="unknown"{horizon}>\n'
            f'<AlphaVector vectorLength="{length}" numObsValue="{count}" numVectors="{total}">\n'
        )
        for part, group in sorted(pieces, key=lambda piece: piece[0]):
            _, wanted, own = np.intersect1d(members[part], group.states, True, return_indices=True)
            texts = np.array(
                [repr(value) for value in policy.floor[members[part]].tolist()], object
            )
            for action, row in zip(group.actions.tolist(), group.vectors, strict=True):
                texts[wanted] = [repr(value) for value in row[own].tolist()]
                values = " ".join(texts.tolist())
                file.write(f'<Vector action="{action}" obsValue="{part}">{values} </Vector>\n')
        file.write("</AlphaVector>\n</Policy>\n")


def _read_vector(element: Element, length: int) -> Floats:
    try:
        if element.tag == "Vector":
            row = np.array(element.words(), np.float64)
        else:
            row = np.zeros(length)
            for index, value in (entry.words() for entry in element.children):
                row[np.ravel_multi_index([int(index)], [length])] = float(value)
    except (ValueError, TypeError) as error:
        raise element.error(f"this vector cannot be read: {error}") from None
    if len(row) != length or not np.isfinite(row).all():
        raise element.error(f"expected {length:,} finite numbers, found {np.isfinite(row).sum():,}")
    return row


def read_alpha(path: Path, tables: TableModel | None) -> AlphaPolicy:
    root = read_xml(path, MAX_BYTES, "Policy")
    if (version := root.attributes.get("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise root.error(f"version {version!r} is unknown; this release reads {FORMAT_VERSION}")
    body = root.one("AlphaVector")
    body.allow("Vector", "SparseVector")
    length = body.whole_number("vectorLength", 1, MAX_STATES)
    count = body.whole_number("numObsValue", 1, MAX_STATES // length)
    layers = root.whole_number("horizon", 1, count) if "horizon" in root.attributes else 1
    if len(body.children) * length > _MAX_VALUES:
        raise body.error(f"the vectors hold over {_MAX_VALUES:,} values, which is the limit")
    size = count * length // layers
    if tables is not None and tables.state_count != size:
        raise body.error(
            f"the policy has {size:,} states, but the model has {tables.state_count:,}"
        )
    members = _members(size, layers, tables if count > layers else None)
    if members.shape != (count, length):
        raise body.error(
            "the policy needs the POMDPX model whose observed variables it is split by"
        )
    parts: list[list[Element]] = [[] for _ in range(count)]
    for element in body.children:
        parts[element.whole_number("obsValue", 0, count - 1)].append(element)
    groups, floor = [], np.zeros(count * length)
    for part, (states, elements) in enumerate(zip(members, parts, strict=True)):
        if not elements:
            raise body.error(f"there is no vector for obsValue {part}")
        rows = np.array([_read_vector(element, length) for element in elements])
        actions = [element.whole_number("action", -1, 1 << 30) for element in elements]
        groups.append(Group(states, rows, np.array(actions, np.int32)))
        floor[states] = rows.min(axis=0)
    return AlphaPolicy.of_groups(groups, floor, layers)
