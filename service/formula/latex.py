"""Respell LaTeX. Commands become operators, calls and names, and letters side by side become factors."""

import re
from collections.abc import Collection
from itertools import pairwise

from service import budget
from service.errors import RequestError
from service.formula.latex_names import Names
from service.formula.lexer import CLOSERS, NESTING, Token, closing, refuse
from service.limits import enforce

_IGNORED = frozenset(
    [
        *(size + side for size in ("big", "Big", "bigg", "Bigg") for side in ("", "l", "r")),
        *("left", "right", "displaystyle", "textstyle", "rm", "it", "quad", "qquad"),
        *",;:! ()[]",
    ]
)
_SYMBOLS = {
    **{"cdot": "×", "times": "×", "ast": "*", "div": "/", "sim": "~", "{": "(", "}": ")", "coloneqq": "="},
    **{"le": "<=", "leq": "<=", "leqslant": "<=", "ge": ">=", "geq": ">=", "geqslant": ">="},
    **{"lt": "<", "gt": ">", "ne": "!=", "neq": "!=", "lbrack": "[", "rbrack": "]", "rfloor": ")", "rceil": ")"},
}
_BARS = {"vert": 1, "lvert": 1, "rvert": 1, "mid": 1, "|": 2, "Vert": 2, "lVert": 2, "rVert": 2}
# A JSON reader turns the \f of an undoubled \frac into a control character.
_LOST_BACKSLASH = re.compile(r"\frac|\x08(?:eta|ig|egin)|\t(?:heta|imes|frac|ext\{|anh?[({\\])|\r(?:ight|ho)")
_LETTER_AND_DIGITS = re.compile(r"[^\W\d_][0-9]+")


def refuse_lost_backslash(text: str) -> None:
    if match := _LOST_BACKSLASH.search(text):
        detail = "This looks like LaTeX that lost a backslash. In JSON, write each one twice: \\\\frac."
        raise RequestError("syntax", detail, position=match.start())


def is_latex(tokens: list[Token]) -> bool:
    if len(tokens) > 2 and tokens[0].text == tokens[-2].text == "$":
        return True
    return any(a.kind == "command" or (b.kind == "{" and a.text.endswith(("^", "_"))) for a, b in pairwise(tokens))


def respell(tokens: list[Token], known: Collection[str]) -> list[Token]:
    symbols = _header(_unwrapped(_overs(_symbols(tokens[:-1]))))
    named = Names([*symbols, tokens[-1]], known).respell()
    budget.check()
    reader = _Reader(named, known)
    while reader.token.kind != "end":
        reader.item()
    return [*reader.out, tokens[-1]]


def _symbols(tokens: list[Token]) -> list[Token]:
    """Without spacing and sizing, and with the commands that stand for a symbol replaced."""
    out: list[Token] = []
    for token in tokens:
        command = token.text if token.kind == "command" else ""
        if command in _BARS or token.text == "|":
            out += [Token("foreign", "|", token.start, token.stop, latex=True)] * _BARS.get(command, 1)
        elif command in ("lfloor", "lceil"):
            out += [token.respelt("library", command[1:]), token.respelt("(")]
        elif command in _SYMBOLS:
            out.append(token.respelt(_SYMBOLS[command]))
        elif token.text == "_2" and out and out[-1].text == "|":
            continue  # the norm is the Euclidean one
        elif command not in _IGNORED and token.text != "$" and (token.kind, token.text) != (";", ""):
            out.append(token)
    return out


def _overs(tokens: list[Token]) -> list[Token]:
    """{a \\over b} as {{a}/{b}}."""
    written: dict[int, list[Token]] = {}
    ends, opened = closing(tokens), []
    for at, token in enumerate(tokens):
        if at in ends:
            opened.append(at)
        elif opened and at == ends[opened[-1]]:
            opened.pop()
        elif (token.kind, token.text) == ("command", "over") and opened and tokens[opened[-1]].kind == "{":
            first, last = opened[-1], ends[opened[-1]]
            written |= {first: [tokens[first]] * 2, at: list(map(token.respelt, "}/{")), last: [tokens[last]] * 2}
    return [new for at, token in enumerate(tokens) for new in written.get(at, [token])]


def _unwrapped(tokens: list[Token]) -> list[Token]:
    """Without the sentence's punctuation, or the braces that Wikipedia puts around it all."""
    first, stop, ends = 0, len(tokens), closing(tokens)
    while first < stop:
        if tokens[stop - 1].kind in (".", ",", ";"):
            stop -= 1
        elif tokens[first].kind == "{" and ends.get(first) == stop - 1:
            first, stop = first + 1, stop - 1
        else:
            break
    return tokens[first:stop]


def _header(tokens: list[Token]) -> list[Token]:
    """f(x; a) = and f(x | a) = list their names as f(x, a) = does."""
    end = next((at for at, token in enumerate(tokens) if token.kind == "="), 0)
    head = tokens[:end]
    if end < 4 or head[0].kind not in ("name", "command") or head[1].kind != "(" or closing(head).get(1) != end - 1:
        return tokens
    if sum(token.text == "|" for token in head) > 1:
        return tokens
    return [token.respelt(",") if token.text in (";", "|") else token for token in head] + tokens[end:]


class _Reader:
    """Rewrites the commands that take arguments. Braces come out as a group that is never a call's bracket."""

    def __init__(self, tokens: list[Token], known: Collection[str]):
        self.rest = tokens[::-1]
        self.known = known
        self.out: list[Token] = []
        self.depth = 0

    @property
    def token(self) -> Token:
        return self.rest[-1]

    def item(self) -> None:
        """Copy one token, or a whole group or command."""
        token = self.rest.pop()
        self.depth += 1
        enforce("max_nesting", self.depth - 1, "/function", "Name the inner parts: u = ...; f(u).", token.start)
        if token.kind in CLOSERS:
            self.group(token)
        elif token.kind == "command":
            self.fraction(token)
        elif token.kind == "library" and token.text == "sqrt" and self.token.kind != "(":
            self.root(token)
        elif token.kind == "library" and token.latex:
            self.call(token)
        else:
            self.out.append(token)
            if token.kind == "^":
                self.exponent()
        self.depth -= 1

    def group(self, opening: Token, kind: str = "") -> None:
        """Copy up to the closing bracket. Square ones only group, unless they index or list."""
        start, listed = len(self.out), False
        indexes = opening.kind == "[" and not kind and self.token.kind == "number" and self.rest[-2].kind == "]"
        self.out.append(opening)
        while self.token.kind != "end" and NESTING.get(self.token.kind) != -1:
            listed |= self.token.kind in (",", ":")
            self.item()
        if self.token.kind != CLOSERS[opening.kind]:
            refuse(opening, f"This {opening.text} is never closed. Add a {CLOSERS[opening.kind]}.", "syntax")
        kind = kind or ("{" if opening.kind == "[" and not listed and not indexes else opening.kind)
        self.out[start] = opening.respelt(kind)
        self.out.append(self.rest.pop().respelt(CLOSERS[kind]))

    def argument(self, command: Token, kind: str = "{") -> None:
        """A group in braces or, as in \\frac12, one digit or name."""
        token = self.token
        if token.kind == "{":
            self.group(self.rest.pop(), kind)
            return
        if token.kind not in ("name", "number"):
            refuse(command, f"\\{command.text} needs its argument in braces.", "syntax")
        if token.kind == "number" and len(token.text) > 1:
            if command.text == "sqrt" or not token.text.isdigit():
                refuse(token, "In LaTeX only the first digit is the argument. Put the number in braces.")
            self.rest[-1:] = [
                Token("number", token.text[1:], token.start + 1, token.stop),
                Token("number", token.text[0], token.start, token.start + 1),
            ]
        self.out += [token.respelt(kind), self.rest.pop(), token.respelt(CLOSERS[kind])]

    def wrap(self, start: int, first: Token, kind: str = "{") -> None:
        """Put what was written from `start` on into brackets."""
        self.out.insert(start, first.respelt(kind))
        self.out.append(self.out[-1].respelt(CLOSERS[kind]))

    def fraction(self, command: Token) -> None:
        start = len(self.out)
        self.argument(command)
        middle = len(self.out)
        self.out.append(command.respelt("/"))
        self.argument(command)
        differentials = self.out[start + 1].text == self.out[middle + 2].text == "d" and "d" not in self.known
        if differentials and self.out[middle + 3].kind == "name":
            refuse(command, "Send the function itself, without d/dx, to /derivative.", "syntax")
        whole = [token.text.isdigit() for token in self.out[max(start - 1, 0) : start + 8]]
        if whole == [True, False, True, False, False, False, True, False] and (
            start < 2 or self.out[start - 2].kind != "^"
        ):
            refuse(command, "This may be a mixed number or a product. Write + or \\cdot before the fraction.")
        self.wrap(start, command)

    def root(self, command: Token) -> None:
        start = len(self.out)
        if self.token.kind == "[":
            self.group(self.rest.pop(), "{")
        degree, self.out[start:] = self.out[start:], []
        name = {(): "sqrt", ("2",): "sqrt", ("3",): "cbrt"}.get(tuple([token.text for token in degree[1:-1]]))
        self.out += [command.respelt("library", name or "pow"), command.respelt("(")]
        self.argument(command)
        last = self.out[-1]
        if not name:
            self.out += [last.respelt(","), last.respelt("number", "1"), last.respelt("/"), *degree]
        self.out.append(last.respelt(")"))

    def exponent(self) -> None:
        """TeX raises one character, so x^2y has one reading. But e^2x and e^kt are common slips."""
        token, base = self.token, self.out[-2] if len(self.out) > 1 else self.token
        if token.kind == "name" and _LETTER_AND_DIGITS.fullmatch(token.text) and token.text not in self.known:
            refuse(token, "In LaTeX only the first character is the exponent. Put the exponent in braces.")
        if token.kind == "end" or not _starts_factor(self.rest[-2]):
            return
        apart = token.stop < self.rest[-2].start or self.rest[-2].kind != "name"
        if (token.kind == "name" and apart) or (
            token.kind == "number" and len(token.text) == 1 and (apart or base.text != "e")
        ):
            self.argument(token)

    def call(self, function: Token) -> None:
        self.out.append(function)
        if self.token.kind == "^":
            self.out.append(self.rest.pop())
            if self.token.kind == "-":
                return
            self.argument(function)
        if self.token.kind in CLOSERS:
            # Braces do not show, so \sin{x}^2 is set as sin x².
            unseen = self.token.kind == "{" and self.rest[-2].kind not in ("(", "[")
            self.group(self.rest.pop(), "(")
            if unseen and self.token.kind == "^":
                detail = f"This power may be of \\{function.text} or of its argument. Write \\{function.text}(...)."
                refuse(self.token, detail)
        else:
            self.bare_argument(function)

    def bare_argument(self, function: Token) -> None:
        """As in \\sin 2\\pi x or \\ln|x|: it must end at an operator or at another function."""
        start, first = len(self.out), self.token
        if first.kind in ("number", "name"):
            self.monomial()
        elif first.kind in ("library", "command"):
            self.item()
        elif first.text == "|":
            self.item()
            while self.token.kind != "end" and (len(self.out) == start + 1 or self.out[-1].text != "|"):
                self.item()
        else:
            refuse(function, f"Put the argument of \\{function.text} in brackets.", "syntax")
        following = self.token
        is_function = following.kind == "library" and following.text != "sqrt"
        if following.kind in ("/", "^") or (_starts_factor(following) and not is_function):
            detail = f"This may be inside the argument of \\{function.text}, or outside. Put the argument in brackets."
            refuse(following, detail)
        self.wrap(start, first, "(")

    def monomial(self) -> None:
        """A number or name, more names, and a power of the last. An e^... after them is rather a factor of its own."""
        self.item()
        while self.token.kind == "name" and self.token.text != "e":
            self.item()
        if self.token.kind == "^":
            self.item()
            if self.out[-1].kind == "^" and self.token.kind != "end":
                self.item()


def _starts_factor(token: Token) -> bool:
    return token.kind in ("name", "library", "command", *CLOSERS)
