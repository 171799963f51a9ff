"""Saves and loads policies: alpha-vectors as SARSOP does, and the other kinds as YAML."""

import json
import os
from pathlib import Path
from typing import Any

import yaml

from pomcp_agent.errors import FormatError, PomcpError, unknown_name
from pomcp_agent.formats.alpha_file import read_alpha, write_alpha
from pomcp_agent.formats.saving import replacing
from pomcp_agent.formats.xml_file import starts_like_xml
from pomcp_agent.formats.yaml_file import FORMAT_VERSION, read_yaml
from pomcp_agent.model.contract import Model
from pomcp_agent.model.tables import TableModel
from pomcp_agent.offline.alpha import AlphaPolicy, ThresholdPolicy
from pomcp_agent.offline.machines import ControllerPolicy, MemoryPolicy

Policy = AlphaPolicy | ThresholdPolicy | MemoryPolicy | ControllerPolicy
_KEYS = {
    "threshold": ("states", "thresholds", "actions"),
    "memory": ("length", "rules", "default", "forget_after"),
    "controller": ("nodes",),
}


def _fields(policy: Policy) -> dict[str, Any]:
    """Mappings become lists of pairs, since YAML keys are read as text and an index is not."""
    if isinstance(policy, ThresholdPolicy):
        return {"policy": "threshold", **vars(policy)}
    if isinstance(policy, MemoryPolicy):
        return {"policy": "memory", **vars(policy), "rules": list(policy.rules.items())}
    if isinstance(policy, ControllerPolicy):
        nodes = [(name, node[0], list(node[1].items())) for name, node in policy.nodes.items()]
        return {"policy": "controller", "nodes": nodes}
    raise PomcpError(f"expected a policy, not {policy!r}")


def save_policy(policy: Policy, path: str | os.PathLike[str], model: Model | None = None) -> None:
    """Give the `model` of a POMDPX file, and vectors are split by its fully observed variables."""
    if isinstance(policy, AlphaPolicy):
        write_alpha(policy, Path(path), model if isinstance(model, TableModel) else None)
        return
    plain = json.loads(json.dumps(_fields(policy), default=lambda value: value.tolist()))
    text = yaml.safe_dump(
        {"version": FORMAT_VERSION} | plain, sort_keys=False, default_flow_style=None
    )
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _build(kind: str, fields: dict[str, Any]) -> Policy:
    if kind == "threshold":
        return ThresholdPolicy(**fields)
    if kind == "memory":
        rules = {tuple(window): action for window, action in fields.pop("rules", ())}
        return MemoryPolicy(rules=rules, **fields)
    return ControllerPolicy({name: (a, dict(links)) for name, a, links in fields.get("nodes", ())})


def load_policy(path: str | os.PathLike[str], model: Model | None = None) -> Policy:
    """Vectors that are split by fully observed variables need their `model`."""
    file = Path(path).expanduser()
    if starts_like_xml(file):
        return read_alpha(file, model if isinstance(model, TableModel) else None)
    document = read_yaml(file)
    kind = str(document.get("policy"))
    if kind not in _KEYS:
        raise document.error("policy", unknown_name("kind of `policy:`", kind, _KEYS))
    document.allow("key", ("version", "policy", *_KEYS[kind]))
    try:
        return _build(kind, {key: document[key] for key in _KEYS[kind] if key in document})
    except (TypeError, ValueError) as error:
        raise FormatError(f"{file}: not a valid {kind} policy: {error}") from None
