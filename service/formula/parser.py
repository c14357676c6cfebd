"""Read an expression into a graph. It is read as its author meant it, or refused with the place and a remedy."""

import math
from typing import NoReturn

from service.errors import shorten
from service.formula import brackets, calls, remedies, structure
from service.formula.cursor import Cursor
from service.formula.functions import FUNCTIONS
from service.formula.graph import Node
from service.formula.lexer import Token
from service.formula.names import CONSTANTS, FOREIGN_WORDS, is_function, outline
from service.formula.stable import elementwise
from service.limits import enforce

# Each is (operation, whether its arguments swap).
COMPARISONS = {
    ">": ("gt", False),
    ">=": ("ge", False),
    "<": ("gt", True),
    "<=": ("ge", True),
    "==": ("eq", False),
    "!=": ("ne", False),
}


class Parser(Cursor):
    """One method for each level of precedence, from the loosest."""

    def expression(self) -> Node:
        first = self.token
        left = result = self.sum()
        chained = False
        while self.token.kind in COMPARISONS:
            symbol = self.advance()
            op, swapped = COMPARISONS[symbol.kind]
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
            if right.shape and left.shape:
                self.check_array_product(symbol)
            left = self.build(first, symbol, elementwise, "div" if divided else "mul", left, right)

    def check_array_product(self, symbol: Token) -> None:
        if symbol.matlab:
            detail = (
                f"In MATLAB, {symbol.kind} of arrays is a matrix operation. Write .{symbol.kind} for element by element"
            )
            self.fail(detail + (", or @ for the matrix product." if symbol.kind == "*" else "."), symbol, "ambiguous")
        if symbol.kind not in ("*", "/"):
            detail = "This product of arrays is ambiguous. Write * for element by element, or @ for the dot product."
            self.fail(detail, symbol, "ambiguous")

    def starts_factor(self) -> bool:
        if self.token.text in FOREIGN_WORDS and self.token.text not in self.scope:
            self.fail(remedies.for_foreign_word(self.token.text, self.text.kind), self.token)
        return self.token.kind in ("name", "library", "(", "{", "[")

    def signed(self) -> Node:
        sign = self.token
        negative = False
        while self.token.kind in ("+", "-"):
            negative ^= self.advance().kind == "-"
        first = self.token
        value = self.atom()
        while self.token.kind in ("superscript", ".") or (self.token.kind == "[" and self.is_indexed(value)):
            value = self.postfix(first, value)
        if self.token.kind == "^":
            value = self.power(first, value)
        return self.build(sign, sign, self.graph.apply, "neg", value) if negative else value

    def is_indexed(self, value: Node) -> bool:
        """Otherwise the square bracket opens a factor, as in 2[x + 1] or (x + 1)[x - 1]."""
        return bool(value.shape) or self.tokens[self.at - 1].kind == "name" or brackets.looks_like_index(self)

    def power(self, first: Token, base: Node) -> Node:
        bare_e = first.text == "e" and self.tokens[self.at - 1] is first
        symbol = self.advance()
        self.tower += 1
        enforce("max_nesting", self.tower, "/function", position=symbol.start)
        exponent = self.signed()
        self.tower -= 1
        # A bracket closes the exponent: e^(2x)sin(x) has one reading.
        if self.starts_factor() and self.token.kind != "[" and self.tokens[self.at - 1].kind not in (")", "}", "]"):
            self.fail("This is ambiguous: e^2x may mean e^(2*x) or e^2*x. Write one of those.", self.token, "ambiguous")
        if (
            bare_e
            and base.shape
            and base is self.inputs.data.get("e")
            and not (exponent.equals(2) or exponent.equals(-2))
        ):
            detail = (
                "e is an array in data, so e^... is ambiguous. Write exp(...), or pow(e, ...) for a power of the data."
            )
            self.fail(detail, first, "ambiguous")
        if symbol.matlab and (len(base.shape) == 2 or len(exponent.shape) == 2):
            self.check_array_product(symbol)
        return self.build(first, symbol, elementwise, "pow", base, exponent)

    def postfix(self, first: Token, value: Node) -> Node:
        if self.token.kind == "[":
            return brackets.index(self, first, value)
        symbol = self.advance()
        if symbol.kind == "superscript":
            return self.build(first, symbol, elementwise, "pow", value, self.number(symbol))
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
        if token.kind in ("name", "library"):
            return self.named(self.advance())
        if token.kind in ("(", "{"):
            self.advance()
            value = self.expression()
            self.close(")" if token.kind == "(" else "}", token)
            return value
        if token.kind != "[":
            self.unexpected("a number, a name or a bracket")
        return brackets.listed(self)

    def named(self, token: Token) -> Node:
        value = self.lookup(token)
        if not value:
            if self.token.kind == "(" or (self.token.kind in ("[", "{") and is_function(token.text)):
                return calls.call(self, token)
            if self.token.kind in ("^", "superscript") and is_function(token.text):
                return calls.powered_call(self, token)
            self.refuse_unknown(token)
        if self.token.kind == "(":
            self.check_factor(token, value)
        return value

    def check_factor(self, token: Token, value: Node) -> None:
        """A name before a round bracket multiplies it, unless it may as well be called or indexed."""
        name = shorten(token.text)
        if value.shape:
            detail = f"{name} is a value here. Write {name}*(...) to multiply, or {name}[...] to index it, from 0."
            self.fail(detail, token, "ambiguous")
        if token.text == "gamma" or (token.text in FUNCTIONS and is_function(token.text)):
            detail = f"{name} is a value here. Write {name}*(...) to multiply, or rename it to call the function."
            self.fail(detail, token, "ambiguous")
        if self.ahead("(", "number", ")") and (number := self.tokens[self.at + 1].text).isdigit():
            detail = (
                f"{name}({shorten(number)}) may be a product or an element. Write {name}*{shorten(number)}, "
                f"or send a list for {name} and write {name}[0] for its first element."
            )
            self.fail(detail, token, "ambiguous")
        if token.text.upper() == "PI" and self.ahead("(", ")"):
            self.advance(2)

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

    def refuse_unknown(self, token: Token) -> NoReturn:
        if is_function(token.text):
            self.fail(f"{token.text} is a function. Write {token.text}(x).", token, "unknown_name")
        if token.text == "T" and self.text.source[: token.start].endswith(("^", "^{")):
            self.fail(f"T has no value. {remedies.FOR_FOREIGN['top']}", token, "unknown_name")
        found = outline([(self.text, self.tokens)], self.scope)
        if token.text in found.defined:
            detail = f"{shorten(token.text)} is read before it is defined. {remedies.TO_STATE_AN_EQUATION}"
            self.fail(detail, token, "unknown_name")
        self.fail(remedies.for_unknown_names(token.text, found.free, self.scope), token, "unknown_name")
