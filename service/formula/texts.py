"""The texts of a request, and what each is read as. All of them go into one graph."""

from typing import Literal, NamedTuple

from service.errors import RequestError
from service.formula.graph import Node

# What the last statement is. "function": one number. "objective": one that is no comparison, to minimise.
# "expression": a number or an array. "relation": sides joined by <=, >= or =. "model": observed = prediction.
Kind = Literal["function", "objective", "expression", "relation", "model"]


class Text(NamedTuple):
    source: str
    pointer: str = "/function"
    kind: Kind = "function"

    def claim(self, error: RequestError) -> None:
        """Point an error that arose while reading this text at it."""
        if error.pointer == "/function":
            error.pointer = self.pointer


class Output(NamedTuple):
    """A text's last statement: one side, or several with "<=", ">=" or "==" between each pair."""

    sides: tuple[Node, ...]
    operators: tuple[str, ...] = ()

    @property
    def value(self) -> Node:
        """That of an expression, or a model's prediction."""
        return self.sides[-1]


# The text that each node was first written in, with the start and stop of its place there.
Spans = dict[Node, tuple[Text, int, int]]
