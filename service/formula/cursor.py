"""A place in one text's tokens, with the names in scope there. The parser's parts all read through it."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from service.errors import RequestError, shorten
from service.formula import remedies
from service.formula.graph import Graph, Node, ShapeError
from service.formula.lexer import Token, closing
from service.formula.texts import Spans, Text


@dataclass
class Inputs:
    """What the texts of a request share."""

    graph: Graph
    variables: dict[str, Node]
    data: dict[str, Node]
    spans: Spans = field(default_factory=dict)


class Cursor(ABC):
    def __init__(self, text: Text, tokens: list[Token], inputs: Inputs, scope: MutableMapping[str, Node]):
        self.text = text
        self.tokens = tokens
        self.inputs = inputs
        self.graph = inputs.graph
        self.scope = scope
        self.used: set[str] = set()  # by the present statement
        self.at = 0
        self.token = tokens[0]
        self.tower = 0  # how many exponents deep

    @abstractmethod
    def expression(self) -> Node: ...

    @functools.cached_property
    def bracket_ends(self) -> dict[int, int]:
        return closing(self.tokens)

    def advance(self, count: int = 1) -> Token:
        taken = self.token
        self.at += count
        self.token = self.tokens[self.at]
        return taken

    def accept(self, kind: str) -> bool:
        return self.token.kind == kind and bool(self.advance())

    def ahead(self, *kinds: str) -> bool:
        """Whether the next tokens, from the present one, are of these kinds."""
        return [token.kind for token in self.tokens[self.at : self.at + len(kinds)]] == list(kinds)

    def fail(self, detail: str, token: Token, code: str = "syntax") -> NoReturn:
        raise RequestError(code, detail, position=token.start)

    def unexpected(self, wanted: str) -> NoReturn:
        token = self.token
        if token.kind == "end":
            self.fail(f"The formula ends where {wanted} should follow.", token)
        found = shorten(self.text.source[token.start : token.stop] or token.text)
        self.fail(f"Found {found!r} where {wanted} should be.{remedies.FOR_UNEXPECTED.get(token.kind, '')}", token)

    def close(self, kind: str, opening: Token) -> None:
        if self.token.kind == "end":
            self.fail(f"This {opening.text} is never closed. Add a {kind}.", opening)
        if not self.accept(kind):
            self.unexpected(kind)

    def build(self, first: Token, at: Token, make: Callable[..., Node], *args: Any) -> Node:
        """Make a node for the text from `first` up to here; a fault is reported at `at`."""
        stop = self.tokens[self.at - 1].stop
        try:
            node = make(*args)
        except ShapeError as error:
            self.fail(f"In {shorten(self.text.source[first.start : stop])}: {error}.", at, "shape")
        self.inputs.spans.setdefault(node, (self.text, first.start, stop))
        return node
