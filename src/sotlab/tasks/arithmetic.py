"""A parser for whole numbers, + - * / and brackets, in exact fractions. Nothing is executed."""

import operator
import re
from dataclasses import dataclass
from fractions import Fraction

MAX_CHARS = 1000
MAX_DEPTH = 50
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
# Decimals, ** and // are single tokens, so that an error names them whole.
_TOKEN = re.compile(r"[0-9]+(?:\.[0-9]+)?|\*\*|//|\S")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class BadExpression(ValueError):
    """The text is not arithmetic that this parser allows."""


@dataclass(frozen=True)
class Evaluation:
    """An expression's value, and the numbers that it uses."""

    value: Fraction
    numbers: tuple[int, ...]


def evaluate(expression: str) -> Evaluation:
    """An expression's exact value and its numbers. Raises `BadExpression` for any other text."""
    if len(expression) > MAX_CHARS:
        raise BadExpression(f"the expression is longer than {MAX_CHARS} characters")
    parser = _Parser(_TOKEN.findall(expression))
    try:
        value = parser.sum(depth=0)
    except ZeroDivisionError:
        raise BadExpression("division by zero") from None
    if parser.peek():
        raise _unexpected(parser.peek())
    return Evaluation(value, tuple(parser.numbers))


def _unexpected(token: str) -> BadExpression:
    return BadExpression(f"unexpected {token!r}" if token else "the expression is incomplete")


class _Parser:
    """Recursive descent: a sum of products of factors, where a factor may be a bracketed sum."""

    def __init__(self, tokens: list[str]) -> None:
        self._tokens = tokens[::-1]
        self.numbers: list[int] = []

    def peek(self) -> str:
        return self._tokens[-1] if self._tokens else ""

    def take(self) -> str:
        return self._tokens.pop() if self._tokens else ""

    def sum(self, depth: int) -> Fraction:
        negated = self.peek() == "-" and self.take()
        value = -self.product(depth) if negated else self.product(depth)
        while self.peek() in ("+", "-"):
            value = OPERATORS[self.take()](value, self.product(depth))
        return value

    def product(self, depth: int) -> Fraction:
        value = self.factor(depth)
        while self.peek() in ("*", "/", "("):
            sign = "*" if self.peek() == "(" else self.take()  # 2(3 + 4) is a product.
            value = OPERATORS[sign](value, self.factor(depth))
        return value

    def factor(self, depth: int) -> Fraction:
        token = self.take()
        if token.isascii() and token.isdigit():
            self.numbers.append(int(token))
            return Fraction(self.numbers[-1])
        if token not in _CLOSERS:
            raise _unexpected(token)
        if depth >= MAX_DEPTH:
            raise BadExpression(f"brackets nest deeper than {MAX_DEPTH}")
        value = self.sum(depth + 1)
        if (closer := self.take()) != _CLOSERS[token]:
            raise _unexpected(closer)
        return value
