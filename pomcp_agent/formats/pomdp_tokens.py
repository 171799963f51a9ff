"""The token stream of a `.pomdp` file."""

import itertools
import math
import re
from pathlib import Path

import numpy as np

from pomcp_agent.errors import FormatError
from pomcp_agent.native.struct import Floats

_COMMENT = re.compile(r"#[^\n]*")
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
# Anything that is no token of the format, such as `0,5` or `1.2.3`, stays whole so as to be named.
_TOKEN = re.compile(rf"[:*+-]|(?>{_NUMBER})(?![^\s:*+-])|[^\s:*]+")
_IS_NUMBER = re.compile(_NUMBER).fullmatch
END = ""


def is_number(token: str) -> bool:
    return _IS_NUMBER(token) is not None


class Tokens:
    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text = path, _COMMENT.sub("", text)
        self.items: list[str] = [*_TOKEN.findall(self._text), END, END]
        self.at = 0
        self._numbers: dict[str, float] = {}  # files repeat a few numbers many times

    def error(self, cause: str, at: int | None = None) -> FormatError:
        """Lines are counted only here, so that reading a valid file does not pay for them."""
        tokens = itertools.islice(_TOKEN.finditer(self._text), self.at if at is None else at, None)
        offset = next((found.start() for found in tokens), len(self._text.rstrip()))
        line = self._text.count("\n", 0, offset) + 1
        return FormatError(f"{self._path}:{line}: {cause}")

    def expected(self, what: str) -> FormatError:
        token = self.peek()
        return self.error(
            f"expected {what}, found {repr(token[:40]) if token else 'the end of the file'}"
        )

    def peek(self, ahead: int = 0) -> str:
        return self.items[self.at + ahead]

    def accept(self, token: str) -> bool:
        found = self.items[self.at] == token
        self.at += found
        return found

    def colon(self) -> None:
        if not self.accept(":"):
            raise self.expected(f"':' after {self.items[self.at - 1]!r}")

    def at_number(self) -> bool:
        return self.peek() in ("+", "-") or is_number(self.peek())

    def number(self, probability: bool) -> float:
        token, sign = self.items[self.at], 1.0
        if token in ("+", "-"):
            if probability:
                raise self.error("a probability cannot have a sign")
            self.at += 1
            token, sign = self.items[self.at], -1.0 if token == "-" else 1.0
        value = self._numbers.get(token)
        if value is None:
            if not is_number(token):
                raise self.expected("a probability" if probability else "a number")
            value = self._numbers[token] = float(token)
            if value == math.inf:
                raise self.error(f"the number {token[:40]} is too large")
        if probability and value > 1 + 1e-5:
            raise self.error(f"the probability {token} is greater than 1")
        self.at += 1
        return sign * value

    def numbers(self, count: int, probability: bool, statement: int) -> Floats:
        """Exactly `count` numbers, for the statement that begins at the token `statement`."""
        values: list[float] = []
        while self.items[self.at] in self._numbers or self.at_number():
            values.append(self.number(probability))
        if len(values) < count and self.peek() and self.peek(1) not in (":", "include", "exclude"):
            raise self.expected("a probability" if probability else "a number")
        if len(values) != count:
            keyword = self.items[statement]
            raise self.error(
                f"this {keyword} statement needs {count:,} numbers, but has {len(values):,}",
                statement,
            )
        return np.array(values)
