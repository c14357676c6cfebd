"""Respell a spreadsheet's formula, and refuse what a spreadsheet computes differently from mathematics."""

import re
from itertools import accumulate

from service.formula import remedies
from service.formula.functions import FUNCTIONS
from service.formula.lexer import NESTING, OPERAND_ENDS, OPERAND_STARTS, Token, closing, joined, operand_end, refuse

# A formula without one of these needs no closer look.
SIGNS = re.compile(r"\A\s*=|[A-Z][A-Z0-9]\s*\(")
_CELL = re.compile(r"[A-Z]{1,3}[0-9]{1,7}")
_OWN_FUNCTIONS = frozenset(["IF", "POWER", "PI", "AVERAGE"])
_DOTTED = {
    "NORM.S.DIST": "normsdist",
    "NORM.S.INV": "norminv",
    "NORM.DIST": "normdist",
    "NORM.INV": "norminv",
    "GAMMALN.PRECISE": "gammaln",
    "ERF.PRECISE": "erf",
    "ERFC.PRECISE": "erfc",
}


def is_spreadsheet(tokens: list[Token]) -> bool:
    """Capitals alone do not show it, since Fortran and calculators use them too."""
    if tokens[0].kind == "=" or any(token.kind == "cell" for token in tokens):
        return True
    if any(token.kind == "^" and token.stop - token.start == len("**") for token in tokens):
        return False
    words = [_word(tokens, at) for at, token in enumerate(tokens) if token.kind == "name" and token.text.isupper()]
    called = {word.text for word, after in words if tokens[after].kind == "("}
    if not called.isdisjoint([*_OWN_FUNCTIONS, *_DOTTED.values()]):
        return True
    has_cell = any(_CELL.fullmatch(word.text) and word.text not in called for word, _ in words)
    return has_cell and any(name.lower() in FUNCTIONS for name in called)


def respell(tokens: list[Token]) -> list[Token]:
    tokens = _semicolons(tokens[tokens[0].kind == "=" :])
    out: list[Token] = []
    depth = at = 0
    while at < len(tokens):
        token, at = _word(tokens, at)
        depth += NESTING.get(token.kind, 0)
        if (
            token.text == "%"
            and out
            and out[-1].text.replace(".", "").isdigit()
            and tokens[at].kind not in OPERAND_STARTS
        ):
            out[-1] = Token("number", out[-1].text + "e-2", out[-1].start, token.stop)
            continue
        if token.text == "!" and _CELL.fullmatch(tokens[at].text.replace("$", "")):
            refuse(token, "Leave out the sheet's name and the !, and name the cell alone.", "syntax")
        if token.kind == ":" and out and _CELL.fullmatch(out[-1].text):
            refuse(
                out[-1], "A range of cells has no values here. Send them as a list in data, and use its name.", "syntax"
            )
        out.append(token.respelt("==") if token.kind == "=" and depth else token)
    _refuse_traps(out)
    return out


def _word(tokens: list[Token], at: int) -> tuple[Token, int]:
    """The token that starts here, and where the next one does."""
    token = tokens[at]
    if token.kind == "cell":
        return token.respelt("name", token.text.replace("$", "")), at + 1
    if token.text in ("TRUE", "FALSE"):
        return token.respelt("number", str(int(token.text == "TRUE"))), at + 1
    if token.kind == "name" and tokens[at + 1].kind == ".":
        for length in (5, 3):
            parts = tokens[at : at + length]
            if name := _DOTTED.get("".join([part.text or " " for part in parts]).upper()):
                return Token("name", name, token.start, parts[-1].stop), at + length
    return token, at + 1


def _semicolons(tokens: list[Token]) -> list[Token]:
    """Where ; splits arguments, the comma is the decimal sign."""
    depths = accumulate(NESTING.get(token.kind, 0) for token in tokens)
    splitting = {at for at, depth in enumerate(depths) if depth > 0 and tokens[at].kind == ";"}
    if not splitting:
        return tokens
    out: list[Token] = []
    for at, token in enumerate(tokens):
        if len(out) > 1 and _is_decimal(out[-2], out[-1], token):
            out[-2:] = [Token("number", f"{out[-2].text}.{token.text}", out[-2].start, token.stop)]
        else:
            out.append(token.respelt(",", ";") if at in splitting else token)
    return out


def _is_decimal(whole: Token, comma: Token, fraction: Token) -> bool:
    digits = whole.text.isdigit() and fraction.kind == "number" and "." not in fraction.text
    return digits and comma.text == "," and joined(whole, comma, fraction)


def _refuse_traps(tokens: list[Token]) -> None:
    ends = closing(tokens)
    for at, token in enumerate(tokens[:-1]):
        unary = token.kind == "-" and (at == 0 or tokens[at - 1].kind not in OPERAND_ENDS)
        if unary and tokens[operand_end(tokens, at + 1, ends)].kind == "^":
            refuse(token, "A spreadsheet reads -A1^2 as (-A1)^2, and mathematics as -(A1^2). Write one of those.")
        if token.kind == "^" and tokens[operand_end(tokens, at + 1, ends)].kind == "^":
            refuse(token, "A spreadsheet reads a^b^c as (a^b)^c, and mathematics as a^(b^c). Write one of those.")
        if token.text.upper() in remedies.SPREADSHEET_TRAPS and tokens[at + 1].kind == "(":
            # The parser knows these traps by their capitals.
            token.text = token.text.upper()
