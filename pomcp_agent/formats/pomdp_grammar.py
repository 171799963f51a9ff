"""The statements of Cassandra's `.pomdp` format. docs/formats.md gives the grammar."""

import math
import re

import numpy as np

from pomcp_agent.errors import unknown_name
from pomcp_agent.formats.overwrites import ANY, Overwrites
from pomcp_agent.formats.pomdp_tokens import END, Tokens, is_number
from pomcp_agent.model.tables import MAX_ENTRIES
from pomcp_agent.native.struct import Floats

LIMITS = {"states": 2_000_000, "actions": 100_000, "observations": 2_000_000}
_PREAMBLE = ("discount", "values", *LIMITS)
_KEYWORDS = {*_PREAMBLE, "T", "O", "R", "uniform", "identity", "reward", "cost", "start"}
_KEYWORDS |= {"include", "exclude", "reset"}
_IS_NAME = re.compile(r"[^\W\d_][\w-]*").fullmatch


def is_name(token: str) -> bool:
    return bool(_IS_NAME(token)) and token not in _KEYWORDS


class Space:
    """The states, actions or observations of a file."""

    def __init__(self, kind: str, names: list[str] | int) -> None:
        self.kind, self.names = kind, names
        self.size = names if isinstance(names, int) else len(names)
        self.known = {} if isinstance(names, int) else {name: i for i, name in enumerate(names)}

    def read(self, tokens: Tokens) -> int:
        token = tokens.items[tokens.at]
        index = self.known.get(token)
        if index is None:
            if not (token.isascii() and token.isdigit()):
                if not is_name(token):
                    raise tokens.expected(
                        f"the name or number of {'a' if self.kind == 'state' else 'an'} {self.kind}"
                    )
                names = [] if isinstance(self.names, int) else self.names
                raise tokens.error(unknown_name(self.kind, token, names))
            if len(token) > 18 or int(token) >= self.size:
                raise tokens.error(f"{self.kind} {token[:40]} is out of range 0 to {self.size - 1}")
            index = self.known[token] = int(token)
        tokens.at += 1
        return index


class Statements:
    """A parsed file. Without observations it is an MDP, and `observations` is None."""

    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.reward_sign = 1.0
        self._spaces: dict[str, Space] = {}
        self._read_preamble()
        self.states, self.actions = self._spaces["states"], self._spaces["actions"]
        self.observations = self._spaces.get("observations")
        self.start_at = tokens.at
        self.start = self._read_start()

        pair = [self.actions, self.states]
        self._axes = {"T": [*pair, self.states], "R": [*pair, self.states]}
        if self.observations:
            self._axes["O"] = [*pair, self.observations]
            self._axes["R"].append(self.observations)
        shapes = {name: tuple(axis.size for axis in axes) for name, axes in self._axes.items()}
        if shapes["T"][0] * shapes["T"][1] > MAX_ENTRIES or math.prod(shapes["R"]) >= 1 << 63:
            raise tokens.error(
                f"the model is too large: states times actions is limited to {MAX_ENTRIES:,}, "
                "and the cells of R to 2^63",
                0,
            )
        self.tables = {name: Overwrites(shape) for name, shape in shapes.items()}
        while tokens.peek() != END:
            self._read_entry()

    def _read_preamble(self) -> None:
        tokens, seen = self.tokens, set()
        while (keyword := tokens.peek()) in _PREAMBLE:
            if keyword in seen:
                raise tokens.error(f"`{keyword}` is given twice")
            seen.add(keyword)
            tokens.at += 1
            tokens.colon()
            if keyword == "discount":
                self.discount = tokens.number(probability=False)
                if not 0 <= self.discount <= 1:
                    raise tokens.error(
                        f"the discount {self.discount:g} is not from 0 to 1", tokens.at - 1
                    )
            elif keyword == "values":
                if tokens.accept("cost"):
                    self.reward_sign = -1.0
                elif not (tokens.accept("reward") or tokens.accept("rewards")):
                    raise tokens.expected("`reward` or `cost`")
            else:
                self._spaces[keyword] = self._read_space(keyword)
        for keyword in ("discount", "states", "actions"):
            if keyword not in seen:
                if tokens.peek() not in ("start", "T", "O", "R", END):
                    self._refuse_statement()
                raise tokens.error(
                    f"`{keyword}:` is missing; it must come before start, T, O and R"
                )

    def _at_name(self) -> bool:
        return is_name(self.tokens.peek()) and self.tokens.peek(1) != ":"

    def _read_space(self, keyword: str) -> Space:
        tokens, kind = self.tokens, keyword[:-1]
        if tokens.peek().isdigit() and is_number(tokens.peek()):
            count = float(tokens.peek())
            if not 1 <= count <= LIMITS[keyword]:
                raise tokens.error(
                    f"{tokens.peek()[:40]} {keyword}: the limit is from 1 to {LIMITS[keyword]:,}"
                )
            tokens.at += 1
            return Space(kind, int(count))
        names: dict[str, None] = {}
        while self._at_name():
            if tokens.peek() in names:
                raise tokens.error(f"the {kind} {tokens.peek()!r} is declared twice")
            names[tokens.peek()] = None
            tokens.at += 1
        if tokens.peek() in _KEYWORDS and tokens.peek(1) not in (":", "include", "exclude"):
            raise tokens.error(
                f"{tokens.peek()!r} is a keyword: it needs a ':' and cannot be a name"
            )
        if not names or (tokens.peek() and not _IS_NAME(tokens.peek())):
            raise tokens.expected(
                f"a count of {keyword}, or names that start with a letter "
                "and have only spaces between"
            )
        if len(names) > LIMITS[keyword]:
            raise tokens.error(f"{len(names):,} {keyword} is over the limit of {LIMITS[keyword]:,}")
        return Space(kind, list(names))

    def _read_start(self) -> Floats:
        tokens, size = self.tokens, self.states.size
        chosen = np.ones(size, bool)
        if tokens.accept("start"):
            excluding = tokens.accept("exclude")
            listing = excluding or tokens.accept("include")
            tokens.colon()
            lone_index = tokens.peek().isdigit() and not is_number(tokens.peek(1))
            if size == 1 and tokens.peek() != "0":
                lone_index = False
            if not listing and tokens.at_number() and not lone_index:
                return tokens.numbers(size, True, self.start_at)
            if listing or not tokens.accept("uniform"):
                chosen[:] = False
                chosen[self.states.read(tokens)] = True
                while self._at_name() or tokens.at_number():
                    chosen[self.states.read(tokens)] = True
                chosen ^= excluding
        if not chosen.any():
            raise tokens.error("`start exclude` leaves no state", self.start_at)
        return chosen / chosen.sum()

    def _refuse_statement(self) -> None:
        tokens = self.tokens
        token = tokens.peek()
        if token == "OO":
            raise tokens.error(
                "`OO:` (an observation that depends on the state left) "
                "is an extension of gym-pomdps, not part of the format"
            )
        if token == "O":
            raise tokens.error("an O statement needs `observations:` in the preamble")
        if token in (*_PREAMBLE, "start"):
            raise tokens.error(
                f"`{token}` is out of place: the preamble comes first, "
                "then at most one start, then T, O and R"
            )
        if tokens.at_number():
            raise tokens.error("this number is one too many for the statement before it")
        if tokens.peek(1) == ":":
            raise tokens.error(
                unknown_name("keyword", token[:40], (*_PREAMBLE, "start", "T", "O", "R"))
            )
        raise tokens.expected("a statement such as `states:` or `T:`")

    def _read_entry(self) -> None:
        tokens, origin, name = self.tokens, self.tokens.at, self.tokens.peek()
        if name not in self.tables:
            self._refuse_statement()
        items, axes, table, cell = tokens.items, self._axes[name], self.tables[name], []
        tokens.at += 1
        if items[tokens.at] != ":":
            tokens.colon()
        for axis in axes:
            if items[tokens.at] != ":":
                break
            tokens.at += 1
            cell.append(ANY if tokens.accept("*") else axis.read(tokens))
        if len(cell) == len(axes):
            # In an MDP a further field would be an observation, which must not pass for the value.
            if tokens.accept(":") and name == "R" and not self.observations:
                raise tokens.error(
                    "this R statement has an observation field, "
                    "but the preamble has no `observations:`"
                )
            table.put(cell, tokens.number(probability=name != "R"), origin)
        else:
            self._read_block(name, cell, origin)

    def _read_block(self, name: str, prefix: list[int], origin: int) -> None:
        tokens, table = self.tokens, self.tables[name]
        shape, word = table.shape[len(prefix) :], tokens.peek()
        if len(shape) > 2:
            raise tokens.error(
                "`R: action` followed by a matrix is only for an MDP; add the state", origin
            )
        fits = {
            "uniform": name != "R",
            "identity": name == "T" and len(shape) == 2,
            "reset": name == "T" and len(shape) == 1,
        }
        if not fits.get(word, True):
            where = {"uniform": "T and O", "identity": "a whole T matrix", "reset": "a row of T"}
            raise tokens.error(f"`{word}` is only for {where[word]}")
        span, axes = prefix + [ANY] * len(shape), range(len(prefix), len(table.shape))
        if tokens.accept("uniform"):
            table.put(span, 1 / shape[-1], origin)
        elif tokens.accept("identity"):
            table.put_block(
                span, dict.fromkeys(axes, np.arange(shape[0])), np.ones(shape[0]), origin
            )
        else:
            values = (
                self.start
                if tokens.accept("reset")
                else tokens.numbers(math.prod(shape), name != "R", origin)
            )
            stated = np.flatnonzero(values)
            inner = dict(zip(axes, np.unravel_index(stated, shape), strict=True))
            table.put_block(span, inner, values[stated], origin)
        if len(table) > MAX_ENTRIES:
            raise tokens.error(
                f"{name} has over {MAX_ENTRIES:,} entries, which is the limit", origin
            )
