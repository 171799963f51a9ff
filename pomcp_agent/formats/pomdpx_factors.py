"""The variables of a POMDPX file, and the tables that relate them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pomcp_agent.errors import unknown_name
from pomcp_agent.formats.overwrites import ANY, Overwrites
from pomcp_agent.formats.pomdp_grammar import LIMITS
from pomcp_agent.formats.pomdp_tokens import is_number
from pomcp_agent.formats.xml_file import Element
from pomcp_agent.model.tables import MAX_ENTRIES, TOLERANCE
from pomcp_agent.native.struct import Floats, Words

Assignment = dict[str, Words]  # for each variable, its value in each of many cases


@dataclass(frozen=True)
class Variable:
    name: str
    values: tuple[str, ...]

    @cached_property
    def indices(self) -> dict[str, int]:
        return {value: index for index, value in enumerate(self.values)} | {"*": ANY, "-": ANY}


def read_values(element: Element, prefix: str) -> tuple[str, ...]:
    element.allow("ValueEnum", "NumValues")
    listed, counted = element.optional("ValueEnum"), element.optional("NumValues")
    if counted and not listed:
        counted.attributes["NumValues"] = " ".join(counted.words())
        count = counted.whole_number("NumValues", 1, LIMITS["states"])
        return tuple(f"{prefix}{index}" for index in range(count))
    if counted or not listed or not listed.words():
        raise element.error(f"<{element.tag}> needs either <ValueEnum> with names, or <NumValues>")
    if len({*listed.words(), "*", "-"}) < len(listed.words()) + 2:
        raise listed.error("a value is listed twice, or is named * or -")
    return tuple(listed.words())


def _numbers(element: Element, count: int) -> list[float]:
    words = element.words()
    for word in set(words):
        if not is_number(word[word[0] in "+-" :]) or abs(float(word)) == math.inf:
            raise element.error(f"expected a number, found {word[:40]!r}")
    if len(words) != count:
        raise element.error(f"this entry needs {count:,} numbers, but has {len(words):,}")
    values = list(map(float, words))
    if element.tag == "ProbTable" and not 0 <= min(values) <= max(values) <= 1 + TOLERANCE:
        raise element.error("a probability must lie from 0 to 1")
    return values


class Factor:
    """A <CondProb> over its parents and its variable, or a <Func> over its parents."""

    def __init__(
        self, element: Element, defined: Mapping[str, Variable], parents: Mapping[str, Variable]
    ) -> None:
        self.element, self._is_chance = element, element.tag == "CondProb"
        element.allow("Var", "Parent", "Parameter")
        parameter = element.one("Parameter")
        if (kind := parameter.attributes.get("type", "TBL").strip()) != "TBL":
            cause = "decision diagrams (the DAG form)" if kind == "DD" else f"the type {kind!r}"
            raise parameter.error(f'{cause} cannot be read; write tables, with type="TBL"')
        named = self._look_up(element.one("Var"), defined)
        if len(named) != 1:
            raise element.one("Var").error("a table defines exactly one variable")
        self.variable, self.parents = named[0], self._look_up(element.one("Parent"), parents)
        self._axes = [*self.parents, *named[: self._is_chance]]
        shape = tuple(len(axis.values) for axis in self._axes) or (1,)
        if math.prod(shape) >= 1 << 63 or len(shape) > 32:
            raise element.error("this table has too many parents; the limit is 2^63 cells")
        self._table = Overwrites(shape)
        parameter.allow("Entry")
        for entry in parameter.children:
            self._read_entry(entry)

    @staticmethod
    def _look_up(element: Element, known: Mapping[str, Variable]) -> list[Variable]:
        whole = " ".join(element.words())  # the format's own example has a space in a name
        names = [whole] if whole in known else [n for n in element.words() if n != "null"]
        for name in names:
            if name not in known:
                raise element.error(unknown_name(f"<{element.tag}> for this table", name, known))
        if len(set(names)) < len(names):
            raise element.error("a variable is named twice")
        return [known[name] for name in names]

    def _read_entry(self, entry: Element) -> None:
        tag, table = "ProbTable" if self._is_chance else "ValueTable", self._table
        entry.allow("Instance", tag)
        instance, numbers = entry.one("Instance"), entry.one(tag)
        words = instance.words() if self._axes else []
        if len(words) != len(self._axes):
            expected = " ".join(axis.name for axis in self._axes)
            raise instance.error(f"expected a value for each of {expected}; found {len(words)}")
        cell = []
        for word, axis in zip(words, self._axes, strict=True):
            if word not in axis.indices:
                raise instance.error(unknown_name(f"value of {axis.name}", word, axis.values))
            cell.append(axis.indices[word])
        stepping = [axis for axis, word in enumerate(words) if word == "-"]
        shape, keyword = [table.shape[axis] for axis in stepping], numbers.words()[:2]
        if keyword == ["uniform"] and self._is_chance:
            table.put(cell, 1 / table.shape[-1], entry.line)
        elif keyword == ["identity"] and self._is_chance:
            if len(shape) != 2 or shape[0] != shape[1]:
                raise numbers.error("`identity` needs two `-` for variables of equal size")
            diagonal = dict.fromkeys(stepping, np.arange(shape[0]))
            table.put_block(cell, diagonal, np.ones(shape[0]), entry.line)
        elif stepping:
            values = np.array(_numbers(numbers, math.prod(shape)))
            places = dict(zip(stepping, values.reshape(shape).nonzero(), strict=True))
            table.put_block(cell, places, values[values != 0], entry.line)
        else:
            table.put(cell or [0], _numbers(numbers, 1)[0], entry.line)
        if len(table) > MAX_ENTRIES:
            raise entry.error(f"the table has over {MAX_ENTRIES:,} entries, which is the limit")

    def value(self, cases: Assignment, count: int) -> Floats:
        cells = [cases[parent.name] for parent in self.parents] or [np.zeros(count, np.int64)]
        return self._table(*cells)

    def _check_size(self, count: int) -> None:
        if count > MAX_ENTRIES:
            raise self.element.error(f"this makes {count:,} entries; the limit is {MAX_ENTRIES:,}")

    def branch(self, cases: Assignment, count: int, strict: bool) -> tuple[Words, Words, Floats]:
        """Split each case by this variable: the case, the value and the chance of each branch.

        Unless `strict`, a case that the table says nothing about has no branch.
        """
        self._check_size(self._table.candidate_count())
        (*given, values), chances = self._table.nonzero()
        keys, wanted = np.zeros(len(values), np.int64), np.zeros(count, np.int64)
        for parent, column in zip(self.parents, given, strict=True):
            keys = keys * len(parent.values) + column
            wanted = wanted * len(parent.values) + cases[parent.name]
        first = np.searchsorted(keys, wanted)
        lengths = np.searchsorted(keys, wanted, side="right") - first
        self._check_size(int(lengths.sum()))
        case = np.repeat(np.arange(count), lengths)
        entry = np.arange(len(case)) + (first + lengths - np.cumsum(lengths))[case]
        totals = np.bincount(case, chances[entry], count)
        for wrong in np.flatnonzero((abs(totals - 1) > TOLERANCE) & (strict | (totals > 0)))[:1]:
            cell = tuple(int(cases[parent.name][wrong]) for parent in self.parents)
            stated = [f"{p.name}={p.values[i]}" for p, i in zip(self.parents, cell, strict=True)]
            place = Element(
                self.element.path, self._table.last_origin(cell) or self.element.line, "", {}
            )
            raise place.error(
                f"the probabilities of {self.variable.name} given {', '.join(stated) or 'nothing'} "
                f"total {totals[wrong]:.8g}, not 1"
            )
        return case, values[entry], chances[entry] / totals[case]
