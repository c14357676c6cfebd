"""From a text to the tokens of the one grammar. What other notations write differently is respelt here."""

import sys
from collections.abc import Collection, Sequence
from itertools import pairwise

from service.errors import RequestError
from service.formula import bars, latex, programs, remedies, spreadsheet
from service.formula.lexer import NESTING, Token, plain_name, plain_text, split
from service.formula.texts import Text
from service.limits import LIMITS, enforce

__all__ = ["plain_name", "tokenize", "tokenize_all"]

_FRAMES_PER_LEVEL = 30


def tokenize(text: Text, known: Collection[str] = ()) -> list[Token]:
    """The tokens, with ";" between statements and "end" last. `known` holds the names that the request gives."""
    # Only nesting recurses in reading a formula, and that has a limit of its own.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + _FRAMES_PER_LEVEL * LIMITS.max_nesting))
    try:
        return _tokenize(text, known)
    except RequestError as error:
        text.claim(error)
        raise


def tokenize_all(texts: Sequence[Text], known: set[str]) -> list[tuple[Text, list[Token]]]:
    """Texts that are parsed together, so that the later ones know what the first defines."""
    first = tokenize(texts[0], known)
    if len(texts) > 1:
        known = known | {name.text for name, following in pairwise(first) if following.kind == "="}
    return [(texts[0], first), *((text, tokenize(text, known)) for text in texts[1:])]


def _tokenize(text: Text, known: Collection[str]) -> list[Token]:
    enforce("max_formula_length", len(text.source), "/function", "Move long lists of numbers into data.")
    plain = plain_text(text.source)
    if not plain.isprintable():
        latex.refuse_lost_backslash(plain)
    tokens, foreign = split(plain)
    if foreign or programs.SIGNS.search(plain) or spreadsheet.SIGNS.search(plain):
        tokens = programs.respell(tokens, text, known)
        if latex.is_latex(tokens):
            tokens = latex.respell(tokens, known)
        elif spreadsheet.is_spreadsheet(tokens):
            tokens = spreadsheet.respell(tokens)
        tokens = bars.respell(tokens)
        _check(tokens, text)
    return tokens


def _check(tokens: list[Token], text: Text) -> None:
    depth = 0
    for token in tokens:
        if token.kind in ("foreign", "cell"):
            detail = remedies.for_foreign(token.text, text.source[token.start : token.stop], text.kind)
            raise RequestError("syntax", detail, position=token.start)
        if token.kind in NESTING:
            depth += NESTING[token.kind]
            enforce("max_nesting", depth, "/function", "Name the inner parts: u = ...; f(u).", token.start)
