"""Read tokens into a graph. A formula is read as its author meant it, or refused with the place and a remedy."""

import math
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, NoReturn

from service.errors import RequestError, shorten
from service.formula import functions, remedies, structure
from service.formula.functions import FUNCTIONS, elementwise
from service.formula.graph import Graph, Node, ShapeError
from service.formula.names import CONSTANTS, FOREIGN_WORDS, header_length, observed_header_length
from service.formula.texts import Output, Spans, Text
from service.formula.tokens import Token, last_statement
from service.limits import LIMITS, enforce

# Each is (operation, whether its arguments swap).
_COMPARISONS = {
    ">": ("gt", False),
    ">=": ("ge", False),
    "<": ("gt", True),
    "<=": ("ge", True),
    "==": ("eq", False),
    "!=": ("ne", False),
}
_RELATIONS = {"<=": "<=", "<": "<=", ">=": ">=", ">": ">=", "==": "==", "=": "=="}
_FRAMES_PER_LEVEL = 20


def parse(
    texts: Sequence[tuple[Text, list[Token]]], graph: Graph, given: Mapping[str, Node]
) -> tuple[dict[str, Output], Spans]:
    """Each text's output, by pointer, and where each node was written. The first text's definitions serve them all."""
    # Only nesting recurses here, and that has a limit of its own.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + _FRAMES_PER_LEVEL * LIMITS.max_nesting))
    outputs: dict[str, Output] = {}
    spans: Spans = {}
    shared = dict(given)
    for text, tokens in texts:
        scope = ChainMap({}, shared) if outputs else shared
        try:
            outputs[text.pointer] = _Parser(text, tokens, graph, given, scope, spans).formula()
        except RequestError as error:
            text.claim(error)
            raise
    return outputs, spans


class _Parser:
    def __init__(
        self,
        text: Text,
        tokens: list[Token],
        graph: Graph,
        given: Mapping[str, Node],
        scope: MutableMapping[str, Node],
        spans: Spans,
    ):
        self.text = text
        self.source = text.source
        self.tokens = tokens
        self.graph = graph
        self.given = given
        self.scope = scope
        self.spans = spans
        self.used: set[str] = set()  # by the present statement
        self.at = 0
        self.token = tokens[0]
        self.tower = 0

    def advance(self, count: int = 1) -> Token:
        taken = self.token
        self.at += count
        self.token = self.tokens[self.at]
        return taken

    def accept(self, kind: str) -> bool:
        return self.token.kind == kind and bool(self.advance())

    def fail(self, detail: str, token: Token, code: str = "syntax") -> NoReturn:
        raise RequestError(code, detail, position=token.start)

    def unexpected(self, wanted: str) -> NoReturn:
        token = self.token
        if token.kind == "end":
            self.fail(f"The formula ends where {wanted} should follow.", token)
        remedy = {
            ",": " Decimals are written with a point: 1.5.",
            "=": " Compare with ==; to solve a = b, minimise (a - b)**2.",
            "[": " Group with round brackets, and send lists of numbers in data.",
            "number": " Write * between factors, or ^ for a power.",
        }.get(token.kind, "")
        found = shorten(self.source[token.start : token.stop])
        self.fail(f"Found {found!r} where {wanted} should be.{remedy}", token)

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
            self.fail(f"In {shorten(self.source[first.start : stop])}: {error}.", at, "shape")
        self.spans.setdefault(node, (self.text, first.start, stop))
        return node

    def formula(self) -> Output:
        if self.token.kind == "end":
            self.fail("The formula is empty. Send one such as x**2.", self.token)
        headed, name = False, None
        last = last_statement(self.tokens) if self.text.kind in ("relation", "model") else None
        while True:
            first = self.token
            if self.at == last:
                return self.relation() if self.text.kind == "relation" else self.model()
            if length := header_length(self.tokens, self.at):
                headed = bool(self.advance(length))
            previous, name = name, self.definition()
            self.used.clear()
            value = self.comparison()
            if previous and previous not in self.used and first.kind in ("+", "-"):
                detail = "This part leaves out the one before it. To carry a line on, end it with its operator."
                self.fail(detail, first, "ambiguous")
            if name:
                self.scope[name] = value
            if self.token.kind == "end":
                return Output((value,))
            if not self.accept(";"):
                self.unexpected("an operator")
            if name:
                continue
            if headed:
                self.fail("Only the result can be written as f(x) = ...; name other parts as u = ...", first)
            else:
                self.fail(
                    "This part is never used: only the last gives the result. Name it, as in u = ...; "
                    "to carry a line on, end it with its operator.",
                    first,
                )

    def relation(self) -> Output:
        first = self.token
        sides, operators = [self.sum()], []
        while self.token.kind in _RELATIONS:
            symbol = self.advance()
            sides.append(self.sum())
            operators.append(_RELATIONS[symbol.kind])
            self.build(first, symbol, elementwise, "sub", *sides[-2:])
        if self.token.kind == "!=":
            self.fail("A constraint cannot use !=. Choose one side, with <= or >=.", self.token)
        if self.token.kind != "end":
            self.unexpected("an operator")
        if not operators:
            self.fail("A constraint compares two sides with <=, >= or =, as in x + y <= 3.", first)
        return Output(tuple(sides), tuple(operators))

    def model(self) -> Output:
        first = self.token
        if length := observed_header_length(self.tokens, self.at):
            observed = self.lookup(first)
            if not observed:
                self.fail(remedies.for_unknown_name(shorten(first.text), self.scope), first, "unknown_name")
            self.advance(length - 1)
        else:
            observed = self.sum()
        if self.token.kind == "end":
            self.fail("A model ends in observed = prediction, as in y = a*x + b.", first)
        if self.token.kind not in ("=", "~", "=="):
            self.unexpected("=")
        symbol = self.advance()
        prediction = self.comparison()
        if self.token.kind != "end":
            self.unexpected("an operator")
        self.build(first, symbol, elementwise, "sub", observed, prediction)
        return Output((observed, prediction), ("==",))

    def definition(self) -> str | None:
        if self.token.kind != "name" or self.tokens[self.at + 1].kind != "=":
            return None
        if self.token.text in self.given:
            name = shorten(self.token.text)
            self.fail(f"{name} is given in the request, so it cannot be defined too. Rename one.", self.token)
        return self.advance(2).text

    def comparison(self) -> Node:
        first = self.token
        left = result = self.sum()
        chained = False
        while self.token.kind in _COMPARISONS:
            symbol = self.advance()
            op, swapped = _COMPARISONS[symbol.kind]
            right = self.sum()
            test = self.build(first, symbol, elementwise, op, *((right, left) if swapped else (left, right)))
            result = self.build(first, symbol, elementwise, "mul", result, test) if chained else test
            left, chained = right, True
        return result

    def sum(self) -> Node:
        first = self.token
        left = self.product()
        while self.token.kind in ("+", "-"):
            symbol = self.advance()
            left = self.build(first, symbol, elementwise, "add" if symbol.kind == "+" else "sub", left, self.product())
        return left

    def product(self) -> Node:
        first = self.token
        left = self.signed()
        divided = False
        while True:
            symbol = self.token
            if symbol.kind in ("*", "/", "×", "@"):
                self.advance()
            elif not self.starts_factor():
                return left
            elif divided:
                self.fail(
                    "This is ambiguous: 1/2x may mean (1/2)*x or 1/(2*x). Write one of those.", symbol, "ambiguous"
                )
            right = self.signed()
            divided = symbol.kind == "/"
            if symbol.kind == "@":
                left = self.build(first, symbol, structure.matmul, left, right)
                continue
            if left.shape and right.shape and symbol.kind not in ("*", "/"):
                detail = (
                    "This product of arrays is ambiguous. Write * for element by element, or @ for the dot product."
                )
                self.fail(detail, symbol, "ambiguous")
            left = self.build(first, symbol, elementwise, "div" if divided else "mul", left, right)

    def starts_factor(self) -> bool:
        if self.token.text in FOREIGN_WORDS and self.token.text not in self.scope:
            self.fail(
                f"A formula has no {self.token.text!r}. Write where(condition, a, b), or sum over an array.", self.token
            )
        return self.token.kind in ("name", "library", "(")

    def signed(self) -> Node:
        sign = self.token
        negative = False
        while self.token.kind in ("+", "-"):
            negative ^= self.advance().kind == "-"
        first = self.token
        value = self.atom()
        while self.token.kind in ("superscript", "[", "."):
            value = self.postfix(first, value)
        if self.token.kind == "^":
            value = self.power(first, value)
        return self.build(sign, sign, self.graph.apply, "neg", value) if negative else value

    def power(self, first: Token, base: Node) -> Node:
        symbol = self.advance()
        self.tower += 1
        enforce("max_nesting", self.tower, "/function", position=symbol.start)
        exponent = self.signed()
        self.tower -= 1
        # A bracket closes the exponent: e^(2x)sin(x) has one reading.
        if self.starts_factor() and self.tokens[self.at - 1].kind != ")":
            self.fail("This is ambiguous: e^2x may mean e^(2*x) or e^2*x. Write one of those.", self.token, "ambiguous")
        return self.build(first, symbol, elementwise, "pow", base, exponent)

    def postfix(self, first: Token, value: Node) -> Node:
        symbol = self.advance()
        if symbol.kind == "superscript":
            return self.build(first, symbol, elementwise, "pow", value, self.number(symbol))
        if symbol.kind == "[":
            return self.build(first, symbol, structure.index, value, self.key(symbol))
        if self.token.text != "T":
            self.fail("Only .T can follow a value. Call functions as in sum(x), and multiply with *.", symbol)
        self.advance()
        return structure.transpose(value)

    def atom(self) -> Node:
        token = self.token
        if token.kind == "number":
            self.advance()
            if token.text == "0" and self.token.start == token.stop and self.token.text.startswith(("x", "X")):
                self.fail("Numbers are decimal. For a product, write 0*x.", token, "ambiguous")
            return self.number(token)
        if token.kind == "(":
            self.advance()
            value = self.comparison()
            self.close(")", token)
            return value
        if token.kind not in ("name", "library"):
            self.unexpected("a number, a name or a bracket")
        self.advance()
        value_of_name = self.lookup(token)
        if self.token.kind != "(":
            if not value_of_name:
                self.fail(remedies.for_unknown_name(shorten(token.text), self.scope), token, "unknown_name")
            return value_of_name
        if not value_of_name:
            return self.call(token)
        if value_of_name.shape or token.text in FUNCTIONS:
            name = shorten(token.text)
            remedy = f"{name}[...] to index it" if value_of_name.shape else "rename it to call the function"
            self.fail(f"{name} is a value here. Write {name}*(...) to multiply, or {remedy}.", token, "ambiguous")
        if token.text == "PI" and self.tokens[self.at + 1].kind == ")":
            self.advance(2)
        return value_of_name

    def number(self, token: Token) -> Node:
        value = float(token.text)
        if math.isinf(value):
            self.fail(f"{shorten(token.text)} is too large: numbers end at 1.8e308.", token, "not_finite")
        return self.graph.constant(value)

    def lookup(self, token: Token) -> Node | None:
        if token.kind == "name" and token.text in self.scope:
            self.used.add(token.text)
            return self.scope[token.text]
        constant = CONSTANTS.get(token.text.lower() if token.kind == "library" else token.text)
        return None if constant is None else self.graph.constant(constant)

    def call(self, token: Token) -> Node:
        name = token.text.lower()
        if token.text in remedies.SPREADSHEET_TRAPS:
            self.fail(remedies.SPREADSHEET_TRAPS[token.text], token, "ambiguous")
        if name not in FUNCTIONS:
            self.fail(remedies.for_unknown_function(shorten(token.text), self.scope), token, "unknown_function")
        function = FUNCTIONS[name]
        args, options = self.arguments(token, function.options)
        if (
            len(args) > 1
            and "axis" in function.options
            and name != "norm"
            and (function.most == 1 or self.is_numpy(token))
        ):
            pairwise = f", or {name}imum(a, b) to compare two values" if function.most > 1 else ""
            self.fail(f"{name} takes one array here. Write axis=... for an axis{pairwise}.", token, "ambiguous")
        if not function.fewest <= len(args) <= function.most:
            count = function.fewest if len(args) < function.fewest else function.most
            detail = f"{name} takes {count} argument{'s' * (count > 1)}, not {len(args)}."
            self.fail(detail + remedies.FOR_EXTRA_ARGUMENTS.get(name, ""), token, "arguments")
        return self.build(token, token, functions.call, name, args, options)

    def is_numpy(self, token: Token) -> bool:
        return token.kind == "library" and self.source[token.start] not in "mMｍＭ"

    def arguments(self, name: Token, allowed: tuple[str, ...]) -> tuple[list[Node], dict[str, Any]]:
        opening = self.advance()
        args: list[Node] = []
        options: dict[str, Any] = {}
        while self.token.kind not in (")", "end"):
            if self.token.kind == "name" and self.tokens[self.at + 1].kind == "=":
                option = self.advance(2)
                if option.text not in allowed:
                    detail = f"{name.text} has no option {shorten(option.text)}. To compare, write ==."
                    self.fail(detail, option, "arguments")
                options[option.text] = self.option_value()
            else:
                args.append(self.comparison())
            if not self.accept(","):
                break
        self.close(")", opening)
        return args, options

    def option_value(self) -> int | None:
        if self.token.text.lower() in ("true", "false", "none"):
            return {"true": 1, "false": 0}.get(self.advance().text.lower())
        return self.integer()

    def integer(self) -> int:
        first = self.token
        value = self.sum()
        if value.op != "constant" or not value.param.is_integer():
            self.fail("An index or axis must be a whole number, written in the formula.", first, "shape")
        return int(value.param)

    def key(self, opening: Token) -> structure.Key:
        parts = [self.key_part()]
        while self.accept(","):
            parts.append(self.key_part())
        self.close("]", opening)
        return tuple(parts)

    def key_part(self) -> int | tuple[int | None, int | None, int | None] | None:
        if self.token.text in ("None", "newaxis"):
            self.advance()
            return None
        limits = [None if self.token.kind == ":" else self.integer()]
        while len(limits) < 3 and self.accept(":"):
            limits.append(None if self.token.kind in (":", ",", "]") else self.integer())
        start, stop, step = [*limits, None, None][:3]
        return start if len(limits) == 1 else (start, stop, step)
