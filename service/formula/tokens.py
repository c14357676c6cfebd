"""Split a formula into tokens, reading what people type or paste. Positions are those of the text as sent."""

import functools
import re
import unicodedata
from dataclasses import dataclass

from service.errors import RequestError, shorten
from service.formula.texts import Text
from service.limits import enforce


@dataclass(slots=True)
class Token:
    # "number", "name", "library" (a name behind np. or the like), "superscript", "end", or the symbol itself.
    kind: str
    text: str
    start: int
    stop: int


_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺"
_FROM_SUPERSCRIPT = str.maketrans(_SUPERSCRIPTS, "0123456789-+")
_LOOK_ALIKES = {
    **dict.fromkeys("−–—‐‑‒", "-"),
    **dict.fromkeys("÷∕⁄", "/"),
    **dict.fromkeys("⋅∙•✕⨯", "×"),
    **dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", " "),
    **dict.fromkeys("\u2028\u2029\x85", "\n"),
    "·": "×",
    "∗": "*",
    "ˆ": "^",
}
_SYNONYMS = {"**": "^", "≤": "<=", "≥": ">=", "≠": "!="}
_BRACKETS = {"(": 1, "[": 1, ")": -1, "]": -1}
# Stands in for characters such as ˣ and ½, which must not pass for letters.
_UNREADABLE = "\x00"

_LETTER = rf"[^\W\dπ{_SUPERSCRIPTS}]"
_NAME = rf"{_LETTER}(?:{_LETTER}|[0-9\u0300-\u036f])*"
_DIGITS = r"[0-9]+(?:_[0-9]{3})*"
_TOKEN = re.compile(
    rf"""[^\S\r\n]*(?:
      (?P<symbol>\*\*|[<>=!]=|[-+*^@()\[\],:;=~<>×≤≥≠]|/(?!/)|\.(?![0-9]))
    | (?P<number>(?:{_DIGITS}\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<library>(?:np|numpy|jnp|torch|math|Math)\.(?:linalg\.)?{_NAME})
    | (?P<name>{_NAME}|π)
    | (?P<superscript>[⁻⁺]?[{_SUPERSCRIPTS[:10]}]+)
    | (?P<line>[\r\n]|\#[^\r\n]*|\Z)
    | (?P<stray>.))""",
    re.VERBOSE,
)
_REMEDIES = {
    "|": "Write abs(x) for |x|, or maximum(a, b) for a or b.",
    "&": "Multiply conditions: (a > 0)*(b > 0).",
    "%": "Write x - n*floor(x/n) for a remainder, or 0.05 for 5%.",
    "/": "Write floor(a/b) for a//b.",
    "!": "There is no factorial; != means 'not equal'.",
    "√": "Write sqrt(x).",
    "{": "Group with round brackets.",
    "\\": "LaTeX is not read; write it as in a program, such as sin(x)/2.",
    "?": "Write where(condition, a, b).",
    "'": "Send the function itself to /derivative, with order for a higher derivative.",
    "°": "Angles are in radians; write x*pi/180.",
    _UNREADABLE: "Write it with ^ or /.",
}
# A line that ends in one of these goes on.
_UNFINISHED = frozenset(["+", "-", "*", "/", "^", "@", "×", "=", "~", "<", ">", "<=", ">=", "==", "!=", ";"])


@functools.lru_cache(maxsize=4096)
def _plain(character: str) -> str:
    """One character for one, so that positions hold."""
    if character in _SUPERSCRIPTS:
        return character
    plain = _LOOK_ALIKES.get(character) or unicodedata.normalize("NFKC", character)
    if len(plain) > 1 or unicodedata.decomposition(character).startswith(("<super>", "<circle>")):
        return _UNREADABLE
    return _LOOK_ALIKES.get(plain, plain)


def plain_name(name: str) -> str:
    """A name as the tokens spell it."""
    return name if name.isascii() else unicodedata.normalize("NFC", "".join(map(_plain, name)))


def tokenize(text: Text) -> list[Token]:
    """The tokens, with ";" between statements and "end" last."""
    try:
        return _split(text.source)
    except RequestError as error:
        text.claim(error)
        raise


def last_statement(tokens: list[Token]) -> int:
    """Where it starts."""
    return next((at + 1 for at in range(len(tokens) - 1, -1, -1) if tokens[at].kind == ";"), 0)


def _split(source: str) -> list[Token]:
    enforce("max_formula_length", len(source), "/function", "Move long lists of numbers into data.")
    text = source if source.isascii() else "".join(map(_plain, source))
    tokens: list[Token] = []
    depth = 0
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup or ""
        word = match[kind]
        start, stop = match.span(kind)
        if kind == "symbol":
            kind = word = _SYNONYMS.get(word, word)
            if word in _BRACKETS:
                depth += _BRACKETS[word]
                enforce("max_nesting", depth, "/function", "Name the inner parts: u = ...; f(u).", start)
        elif kind in ("name", "number"):
            word = word if text is source else plain_name(word)
        elif kind == "library":
            word = word.rpartition(".")[2]
        elif kind == "superscript":
            word = word.translate(_FROM_SUPERSCRIPT)
        elif kind == "line":
            if depth > 0 or not tokens or tokens[-1].kind in _UNFINISHED:
                continue
            kind = ";"
        elif kind == "stray":
            remedy = _REMEDIES.get(word if source[start] != _UNREADABLE else "", "Remove it.")
            detail = f"{shorten(source[start])!r} has no meaning in a formula. {remedy}"
            raise RequestError("syntax", detail, position=start)
        if kind != ";" or (tokens and tokens[-1].kind != ";"):
            tokens.append(Token(kind, word, start, stop))
    if tokens and tokens[-1].kind == ";":
        tokens.pop()
    tokens.append(Token("end", "", len(source), len(source)))
    return tokens
