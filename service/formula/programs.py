"""Respell what R, MATLAB and Python write differently: a function's head, assignment, vectors and their operators."""

import re
from collections.abc import Collection
from itertools import pairwise

from service.errors import shorten
from service.formula.lexer import (
    CLOSERS,
    NESTING,
    OPERAND_STARTS,
    Token,
    closing,
    joined,
    last_statement,
    operand_end,
    refuse,
)
from service.formula.texts import Text

# A formula without one of these, or a foreign token, needs no closer look.
SIGNS = re.compile(r"@\s*\(|lambda|def|function|return|\bc\(|[.0-9][dD][-+]?[0-9]")
_FORTRAN_NUMBER = re.compile(r"[0-9]*\.[0-9]*[dD][-+]?[0-9]+(?![\w.])")
_DOTTED = (".*", "./", ".^")
_PLAIN = {".*": "*", "./": "/", ".^": "^", "%*%": "@", "~=": "!=", "<>": "!=", ":=": "="}


def respell(tokens: list[Token], text: Text, known: Collection[str]) -> list[Token]:
    tokens, assigned = _arrows(tokens, text, known)
    _refuse_fortran_numbers(tokens, text, known)
    tokens, keyword = _head(tokens)
    last = last_statement(tokens)
    if tokens[last].text == "return" and "return" not in known and (keyword or tokens[last + 1].kind in OPERAND_STARTS):
        del tokens[last]
    vectors = [] if "c" in known else _vectors(tokens)
    for at in vectors:
        tokens[at] = tokens[at].respelt("library", "concat")
    if assigned or vectors or keyword == "function":
        _refuse_indices(tokens)
        tokens = [b for a, b in pairwise([tokens[-1], *tokens]) if "L" in known or not _is_integer_mark(a, b)]
    # In NumPy's 2.*x and 1./x, the dot is the number's own.
    dotted = (b.text == ".^" or (b.text in _DOTTED and not a.text.isdigit()) for a, b in pairwise(tokens))
    if keyword == "@" or any(dotted):
        _mark_matlab(tokens)
    return [token.respelt(_PLAIN[token.text]) if token.text in _PLAIN else token for token in tokens]


def _arrows(tokens: list[Token], text: Text, known: Collection[str]) -> tuple[list[Token], bool]:
    """Each <- as R's assignment or as "less than minus", and whether any assigns."""
    out: list[Token] = []
    assigned = False
    last = last_statement(tokens)
    for at, token in enumerate(tokens):
        if token.text != "<-":
            out.append(token)
            continue
        leads = at > 0 and tokens[at - 1].kind == "name" and (at == 1 or tokens[at - 2].kind in (";", "{"))
        spaced = token.stop < tokens[at + 1].start
        if leads and at > last and text.kind == "relation":
            if spaced:
                refuse(token, "In a constraint, write = for an equation, or < -1 to compare with a negative number.")
            leads = False
        elif leads and at > last and not spaced and text.kind != "model":
            leads = tokens[at - 1].text not in known and any(later.kind == "name" for later in tokens[at:])
        assigned |= leads
        compared = [Token("<", "<", token.start, token.start + 1), Token("-", "-", token.start + 1, token.stop)]
        out += [token.respelt("=")] if leads else compared
    return out, assigned


def _head(tokens: list[Token]) -> tuple[list[Token], str]:
    """`lambda x:`, `def f(x):`, `function(x)` or `@(x)` as `f(x) =`, and the keyword that was found."""
    named = len(tokens) > 2 and tokens[0].kind == "name" and tokens[1].kind == "="
    start = 2 if named else 0
    keyword = tokens[start]
    # What stands between the keyword and the names, and after the names.
    forms = {"lambda": ([], [":"]), "def": (["name", "("], [")", ":"]), "function": (["("], [")"]), "@": (["("], [")"])}
    if keyword.text not in forms:
        return tokens, ""
    before, after = forms[keyword.text]
    first = stop = start + 1 + len(before)
    while stop < len(tokens) and tokens[stop].kind == ("," if (stop - first) % 2 else "name"):
        stop += 1
    found = [token.kind for token in tokens[start + 1 : first] + tokens[stop : stop + len(after)]]
    if found != before + after or (stop - first) % 2 == 0 or tokens[stop + len(after)].kind in ("=", "end"):
        return tokens, ""
    # This name can be no function's or variable's.
    head = [
        keyword.respelt("name", "f'"),
        keyword.respelt("("),
        *tokens[first:stop],
        keyword.respelt(")"),
        keyword.respelt("="),
    ]
    return head + _body(tokens[stop + len(after) :]), keyword.text


def _body(tokens: list[Token]) -> list[Token]:
    """Without R's braces around it."""
    *body, end = tokens
    if body[0].kind == "{" and closing(body).get(0) == len(body) - 1:
        body = body[1:-1]
    while body and body[0].kind == ";":
        del body[0]
    while body and body[-1].kind == ";":
        del body[-1]
    return [*body, end]


def _refuse_fortran_numbers(tokens: list[Token], text: Text, known: Collection[str]) -> None:
    """Else the D0 of 1.5D0 would become a variable, or a model's parameter."""
    defined = {name.text for name, following in pairwise(tokens) if following.kind == "="}
    for number, name in pairwise(tokens):
        match = number.kind == "number" and _FORTRAN_NUMBER.match(text.source, number.start)
        if match and name.text not in known and name.text not in defined:
            written = shorten(match[0])
            plain = written.lower().replace("d", "e")
            refuse(number, f"{written} may be Fortran's number or a product. Write {plain}, or * before the letter.")


def _vectors(tokens: list[Token]) -> list[int]:
    """Where R's c(a, b) stands. Without a comma, it may be a product; before =, it heads a function."""
    found: dict[int, int] = {}
    opened = []
    for at, token in enumerate(tokens):
        if token.kind in CLOSERS:
            opened.append(at)
        elif token.kind in NESTING and opened:
            start = opened.pop()
            if tokens[at + 1].kind == "=":
                found.pop(start, None)
        elif token.kind == "," and opened and (tokens[opened[-1] - 1].text, tokens[opened[-1]].kind) == ("c", "("):
            found[opened[-1]] = opened[-1] - 1
    return list(found.values())


def _is_integer_mark(number: Token, letter: Token) -> bool:
    """As in R's 2L."""
    return letter.text == "L" and number.text.isdigit() and joined(number, letter)


def _refuse_indices(tokens: list[Token]) -> None:
    for before, token in pairwise(tokens):
        if token.kind == "[" and before.kind in ("name", ")"):
            refuse(
                token,
                "R counts indices from 1, and formulas count from 0. Write it with = and x[0] for the first element.",
            )


def _mark_matlab(tokens: list[Token]) -> None:
    ends = closing(tokens)
    for at, token in enumerate(tokens):
        token.matlab = token.kind in ("*", "/", "^")
        if token.text in ("^", ".^") and tokens[operand_end(tokens, at + 1, ends)].text in ("^", ".^"):
            refuse(token, "MATLAB reads a^b^c as (a^b)^c, and mathematics as a^(b^c). Write one of those.")
