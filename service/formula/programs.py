"""Respell what R, MATLAB and Python write differently: a function's head, assignment, and array operators."""

import re
from collections.abc import Collection
from itertools import pairwise

from service.formula.lexer import OPERAND_STARTS, Token, closing, last_statement, operand_end, refuse
from service.formula.texts import Text

# A formula without one of these, or a foreign token, needs no closer look.
SIGNS = re.compile(r"@\s*\(|lambda|def|function|return")
_DOTTED = (".*", "./", ".^")
_PLAIN = {".*": "*", "./": "/", ".^": "^", "%*%": "@", "~=": "!=", "<>": "!=", ":=": "="}


def respell(tokens: list[Token], text: Text, known: Collection[str]) -> list[Token]:
    tokens, assigned = _arrows(tokens, text, known)
    tokens, keyword = _head(tokens)
    last = last_statement(tokens)
    if tokens[last].text == "return" and "return" not in known and (keyword or tokens[last + 1].kind in OPERAND_STARTS):
        del tokens[last]
    if assigned or keyword == "function":
        _refuse_indices(tokens)
    # In 2.*x the dot may be the number's own.
    if keyword == "@" or any(b.text in _DOTTED and not a.text.isdigit() for a, b in pairwise(tokens)):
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
