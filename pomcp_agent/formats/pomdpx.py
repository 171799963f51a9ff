"""Reads a POMDPX file into a finite model, by multiplying its factors out."""

import graphlib
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np

from pomcp_agent.errors import FormatError, ModelError
from pomcp_agent.formats.pomdp import MAX_BYTES, file_horizon
from pomcp_agent.formats.pomdp_grammar import LIMITS
from pomcp_agent.formats.pomdp_tokens import is_number
from pomcp_agent.formats.pomdpx_factors import Assignment, Factor, Variable, read_values
from pomcp_agent.formats.xml_file import Element, read_xml
from pomcp_agent.model.tables import MAX_ENTRIES, Entries, TableModel
from pomcp_agent.native.struct import Floats, Words

_SECTIONS = ("InitialStateBelief", "StateTransitionFunction", "ObsFunction", "RewardFunction")
Variables = list[Variable]


def _size(variables: Variables) -> int:
    return math.prod(len(variable.values) for variable in variables)


def _by_name(*groups: Variables) -> dict[str, Variable]:
    return {variable.name: variable for group in groups for variable in group}


def _names(variables: Variables) -> list[str]:
    combinations = itertools.product(*(variable.values for variable in variables))
    return [",".join(values) or "none" for values in combinations]


def _split(variables: Variables, joint: Words) -> Assignment:
    """The first variable changes slowest."""
    cases = {}
    for variable in reversed(variables):
        joint, cases[variable.name] = np.divmod(joint, len(variable.values))
    return cases


def _join(variables: Variables, cases: Assignment, count: int) -> Words:
    joint = np.zeros(count, np.int64)
    for variable in variables:
        joint = joint * len(variable.values) + cases[variable.name]
    return joint


class _File:
    def __init__(self, root: Element) -> None:
        root.allow("Description", "Discount", "Variable", *_SECTIONS)
        self.root, declared = root, root.one("Variable")
        declared.allow("StateVar", "ObsVar", "ActionVar", "RewardVar")
        self.before, self.after, self.visible = Variables(), Variables(), Variables()
        for element in declared.all("StateVar"):
            values = read_values(element, "s")
            self.before.append(Variable(element.attribute("vnamePrev"), values))
            self.after.append(Variable(element.attribute("vnameCurr"), values))
            flag = element.attributes.get("fullyObs", "false").strip().lower()
            if flag not in ("true", "false", "1", "0"):
                raise element.error(f"fullyObs must be true or false, not {flag!r}")
            self.visible += self.after[-1:] if flag in ("true", "1") else []
        self.actions, self.sensed = (
            [Variable(e.attribute("vname"), read_values(e, prefix)) for e in declared.all(tag)]
            for tag, prefix in (("ActionVar", "a"), ("ObsVar", "o"))
        )
        self.payoffs = [Variable(e.attribute("vname"), ()) for e in declared.all("RewardVar")]
        self.seen = self.visible + self.sensed
        groups = (self.before, self.after, self.actions, self.sensed, self.payoffs)
        if len(_by_name(*groups)) < sum(map(len, groups)):
            raise declared.error("two variables have the same name")
        if not (self.before and self.actions):
            raise declared.error("<Variable> needs a <StateVar> and an <ActionVar>")
        self.states = _size(self.before)
        sizes = {"states": self.states, "actions": _size(self.actions)}
        sizes |= {"observations": _size(self.seen), "pairs": self.states * sizes["actions"]}
        for kind, limit in (LIMITS | {"pairs": MAX_ENTRIES}).items():
            if sizes[kind] > limit:
                what = "pairs of a state and an action" if kind == "pairs" else kind
                raise declared.error(f"this makes {sizes[kind]:,} {what}; the limit is {limit:,}")

    def discount(self) -> float:
        text = " ".join((element := self.root.one("Discount")).words())
        if not is_number(text) or float(text) > 1:
            raise element.error(f"the discount must be a number from 0 to 1, not {text[:40]!r}")
        return float(text)

    def multiply(
        self, tag: str, given: Variables, defined: Variables, strict: bool = True
    ) -> tuple[Words, Assignment, Floats]:
        """A section's joint law: the row of `given`, all values, and the chance of each entry."""
        section = self.root.one(tag) if defined else self.root.optional(tag)
        factors: dict[str, Factor] = {}
        if section:
            section.allow("CondProb")
            for element in section.children:
                factor = Factor(element, _by_name(defined), _by_name(given, defined))
                if factors.setdefault(factor.variable.name, factor) is not factor:
                    raise element.error(f"{factor.variable.name} already has a table")
            for name in _by_name(defined).keys() - factors.keys():
                raise section.error(f"<{tag}> has no table for {name}")
        needs = {n: [p.name for p in f.parents if p.name in factors] for n, f in factors.items()}
        try:
            order = list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1]
            raise factors[cycle[0]].element.error(f"a cycle: {' -> '.join(cycle)}") from None
        rows = np.arange(_size(given))
        cases, chances = _split(given, rows), np.ones(len(rows))
        for name in order:
            case, values, weights = factors[name].branch(cases, len(rows), strict)
            if len(case) != len(rows) or not strict:
                rows, chances = rows[case], chances[case]
                cases = {other: column[case] for other, column in cases.items()}
            cases[name], chances = values, chances * weights
        return rows, cases, chances

    def start(self) -> Floats:
        if self.root.optional("InitialStateBelief") is None and self.visible == self.after:
            return np.full(self.states, 1 / self.states)
        rows, cases, chances = self.multiply("InitialStateBelief", [], self.before)
        return np.bincount(_join(self.before, cases, len(rows)), chances, self.states).astype(float)

    def rewards(self) -> Any:
        section, known = self.root.one("RewardFunction"), (self.actions, self.before, self.after)
        section.allow("Func")
        parents = _by_name(*known, self.sensed)
        terms = [Factor(element, _by_name(self.payoffs), parents) for element in section.children]
        used = {parent.name for term in terms for parent in term.parents}

        def total(*indices: Words) -> Floats:
            cases, count = Assignment(), len(indices[0])
            for variables, joint in zip((*known, self.seen), indices, strict=False):
                cases |= _split(variables, joint) if used & _by_name(variables).keys() else {}
            return sum((term.value(cases, count) for term in terms), np.zeros(count))

        if used & _by_name(self.sensed).keys():
            return lambda action, state, after, seen: total(action, state, after, seen)
        return lambda action, state, after: total(action, state, after)


def read_pomdpx(path: Path, horizon: int | None = None, max_steps: int | None = None) -> TableModel:
    """Fully observed variables join the observation, and are also seen before the first action."""
    file = _File(read_xml(path, MAX_BYTES, "pomdpx"))
    discount, start, states = file.discount(), file.start(), np.arange(file.states)
    rows, cases, chances = file.multiply(_SECTIONS[1], file.actions + file.before, file.after)
    transitions = Entries(rows, _join(file.after, cases, len(rows)), chances)
    rows, cases, chances = file.multiply(
        _SECTIONS[2], file.actions + file.after, file.sensed, False
    )
    sensor = Entries(rows, _join(file.seen, cases, len(rows)), chances)
    visible = _join(file.visible, _split(file.after, states), file.states)
    first_sensor = Entries(states, visible * _size(file.sensed), np.ones(file.states))
    try:
        model = TableModel(
            states=_names(file.before),
            actions=_names(file.actions),
            observations=_names(file.seen),
            discount=discount,
            start=start,
            transitions=transitions,
            sensor=sensor,
            first_sensor=first_sensor if file.visible else None,
            rewards=file.rewards(),
            horizon=file_horizon(discount, horizon),
            max_steps=max_steps,
        )
    except ModelError as error:
        section = file.root.optional("ObsFunction") if "observation" in str(error) else None
        raise FormatError(f"{path}:{(section or file.root).line}: {error}") from None
    model.visible_part = visible
    return model
