"""Split a formula into tokens, reading what people type or paste. Positions are those of the text as sent."""

import functools
import re
import unicodedata
from dataclasses import dataclass
from itertools import pairwise
from typing import NoReturn

from service.errors import RequestError
from service.limits import enforce


@dataclass(slots=True)
class Token:
    # "number", "name", "library" (a name behind np. or the like), "superscript", "end", or the symbol itself.
    # Until they are respelt, also "command" (LaTeX's), "cell" ($A$1) and "foreign" (any other sign).
    kind: str
    text: str
    start: int
    stop: int
    matlab: bool = False  # an operator that MATLAB would apply to whole matrices
    latex: bool = False  # a bar or function of LaTeX, where spaces mean nothing and brackets are optional

    def respelt(self, kind: str, text: str | None = None) -> "Token":
        """Another token in this one's place."""
        return Token(kind, kind if text is None else text, self.start, self.stop)


CLOSERS = {"(": ")", "[": "]", "{": "}"}
NESTING = dict.fromkeys(CLOSERS, 1) | dict.fromkeys(CLOSERS.values(), -1)
OPERAND_STARTS = frozenset(["name", "library", "number", *CLOSERS])
OPERAND_ENDS = frozenset(["name", "library", "number", "superscript", *CLOSERS.values()])

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺"
_FROM_SUPERSCRIPT = str.maketrans(_SUPERSCRIPTS, "0123456789-+")
_LOOK_ALIKES = {
    **dict.fromkeys("−–—‐‑‒", "-"),
    **dict.fromkeys("÷∕⁄", "/"),
    **dict.fromkeys("⋅∙•✕⨯", "×"),
    **dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\u2061\u2062\ufeff", " "),
    **dict.fromkeys("\u2028\u2029\x85", "\n"),
    "·": "×",
    "∗": "*",
    "ˆ": "^",
    "∣": "|",
    "⩽": "≤",
    "⩾": "≥",
}
_SYNONYMS = {"**": "^", "≤": "<=", "≥": ">=", "≠": "!=", "√": "sqrt", "normppf": "norminv"}
# Stands in for characters such as ˣ and ½, which must not pass for letters.
UNREADABLE = "\x00"

_LETTER = rf"[^\W\dπ{_SUPERSCRIPTS}]"
_NAME = rf"{_LETTER}(?:{_LETTER}|[0-9\u0300-\u036f])*"
_DIGITS = r"[0-9]+(?:_[0-9]{3})*"
_LIBRARY = r"(?:np|numpy|jnp|torch|math|Math|sympy|(?:scipy\.|sp\.)?special)\.(?:linalg\.)?"
_TOKEN = re.compile(
    rf"""[^\S\r\n]*(?:
      (?P<symbol>\*\*|[<>=!]=|[-+*^@()\[\],;=>×≤≥≠]|[:~](?!=)|<(?![->])|/(?!/)|\.(?![0-9*/^]|\.\.))
    | (?P<number>(?:{_DIGITS}(?:\.(?![/^]|\*(?!\*))[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<library>{_LIBRARY}{_NAME}|(?:(?:scipy\.)?stats\.)?norm\.(?:cdf|pdf|ppf)\b|√)
    | (?P<cell>(?:\$[A-Z]{{1,3}}\$?|[A-Z]{{1,3}}\$)[0-9]+)
    | (?P<name>(?:log\.p|lower\.tail)(?=\s*=)|{_NAME}|π)
    | (?P<superscript>[⁻⁺]?[{_SUPERSCRIPTS[:10]}]+)
    | (?P<continued>(?:\.\.\.|\\)[^\S\r\n]*(?:\r\n?|\n))
    | (?P<line>[\r\n]|\#[^\r\n]*|\Z)
    | (?P<command>\\(?:[A-Za-z]+|.))
    | (?P<foreign>\.[*/^]|%\*%|[:~]=|<[->]|.))""",
    re.VERBOSE,
)
# A line that ends in one of these goes on.
_UNFINISHED = frozenset([*"+-*/^@×=~<>", "<=", ">=", "==", "!=", ".*", "./", ".^", "<-", "%*%"])


@functools.lru_cache(maxsize=4096)
def _plain(character: str) -> str:
    """One character for one, so that positions hold."""
    if character in _SUPERSCRIPTS:
        return character
    plain = _LOOK_ALIKES.get(character) or unicodedata.normalize("NFKC", character)
    if len(plain) > 1 or unicodedata.decomposition(character).startswith(("<super>", "<circle>")):
        return UNREADABLE
    return _LOOK_ALIKES.get(plain, plain)


def plain_name(name: str) -> str:
    """A name as the tokens spell it."""
    return name if name.isascii() else unicodedata.normalize("NFC", "".join(map(_plain, name)))


def plain_text(source: str) -> str:
    return source if source.isascii() else "".join(map(_plain, source))


def split(text: str) -> tuple[list[Token], bool]:
    """The tokens of a plain text, with ";" between statements and "end" last; and whether any needs respelling."""
    tokens: list[Token] = []
    depth = 0
    foreign = False
    is_ascii = text.isascii()
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup or ""
        word = match[kind]
        start, stop = match.span(kind)
        if kind == "symbol":
            kind = word = _SYNONYMS.get(word, word)
            if word in NESTING:
                depth += NESTING[word]
                enforce("max_nesting", depth, "/function", "Name the inner parts: u = ...; f(u).", start)
        elif kind in ("name", "number"):
            word = word if is_ascii else plain_name(word)
        elif kind == "library":
            word = word.rpartition(".")[2] if "norm." not in word else "norm" + word[-3:]
            word = _SYNONYMS.get(word, word)
        elif kind == "superscript":
            word = word.translate(_FROM_SUPERSCRIPT)
        elif kind in ("line", "continued"):
            if kind == "continued" or depth > 0 or not tokens or tokens[-1].text in _UNFINISHED:
                continue
            kind, word = ";", ""
        else:
            foreign = True
            if word in "‖∥":
                word = "|"
                tokens.append(Token(kind, word, start, stop))
            kind, word = word if word in NESTING else kind, word[1:] if kind == "command" else word
        if kind != ";" or (tokens and tokens[-1].kind != ";"):
            tokens.append(Token(kind, word, start, stop))
    if tokens and tokens[-1].kind == ";":
        tokens.pop()
    tokens.append(Token("end", "", len(text), len(text)))
    return tokens, foreign


def last_statement(tokens: list[Token]) -> int:
    """Where it starts."""
    depth = 0
    for at in range(len(tokens) - 1, -1, -1):
        depth += NESTING.get(tokens[at].kind, 0)
        if tokens[at].kind == ";" and not depth:
            return at + 1
    return 0


def closing(tokens: list[Token]) -> dict[int, int]:
    """For each opening bracket that is closed, where."""
    ends, opened = {}, []
    for at, token in enumerate(tokens):
        if token.kind in CLOSERS:
            opened.append(at)
        elif token.kind in NESTING and opened:
            ends[opened.pop()] = at
    return ends


def operand_end(tokens: list[Token], at: int, ends: dict[int, int]) -> int:
    """Just past the number, name, call or bracket that starts at `at`, perhaps with a sign. `ends` is `closing`'s."""
    at += tokens[at].kind in ("+", "-")
    at += tokens[at].kind in ("name", "library", "number")
    return ends.get(at, at - 1) + 1


def joined(*tokens: Token) -> bool:
    """Whether no space parts them."""
    return all(first.stop == second.start for first, second in pairwise(tokens))


def refuse(token: Token, detail: str, code: str = "ambiguous") -> NoReturn:
    raise RequestError(code, detail, position=token.start)
