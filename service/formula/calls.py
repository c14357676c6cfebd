"""Read a call of a function, and refuse those that other tools read differently."""

import math
import re
from typing import Any

from service.errors import shorten
from service.formula import brackets, functions, remedies
from service.formula.cursor import Cursor
from service.formula.functions import FUNCTIONS, Function
from service.formula.graph import Node
from service.formula.lexer import CLOSERS, Token, joined
from service.formula.stable import elementwise

_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},([0-9]{3})(?:\.[0-9]*)?")


def call(cursor: Cursor, token: Token) -> Node:
    """The cursor is at the opening bracket."""
    name = token.text.lower()
    if name in remedies.AMBIGUOUS_FUNCTIONS:
        cursor.fail(remedies.AMBIGUOUS_FUNCTIONS[name], token, "ambiguous")
    if name not in FUNCTIONS:
        cursor.fail(remedies.for_unknown_function(shorten(token.text), cursor.scope), token, "unknown_function")
    # A model's parameters are not declared, and a rate of decay is often called gamma.
    before = [earlier.text for earlier in cursor.tokens[max(cursor.at - 4, 0) : cursor.at]]
    if cursor.text.kind == "model" and before == ["exp", "(", "-", "gamma"] and token.kind == "name":
        cursor.fail("Write gamma*(...) for a parameter, or Gamma(...) for the function.", token, "ambiguous")
    function = FUNCTIONS[name]
    square = cursor.token.kind == "["
    args, options, commas = _arguments(cursor, token, function)
    # A spreadsheet's SUM(a, b) adds its arguments, where NumPy's second is an axis.
    gathers = token.text in ("SUM", "AVERAGE", "PRODUCT") and not any(arg.shape for arg in args)
    # With three or more, the call would be as valid with one comma fewer.
    _refuse_thousands(cursor, commas, gathers or (function.most == math.inf and len(args) > 2 and name != "concat"))
    if gathers and len(args) > 1:
        args = [cursor.build(token, token, functions.make_list, args)]
    if square and len(args) > 1:
        cursor.fail(f"Write the arguments of {name} in round brackets.", token)
    _refuse_other_readings(cursor, token, args)
    if not function.fewest <= len(args) <= function.most:
        count = function.fewest if len(args) < function.fewest else function.most
        detail = f"{name} takes {count} argument{'s' * (count > 1)}, not {len(args)}."
        cursor.fail(detail + remedies.FOR_ARGUMENTS.get(name, ""), token, "arguments")
    return cursor.build(token, token, functions.call, name, args, options)


def _refuse_other_readings(cursor: Cursor, token: Token, args: list[Node]) -> None:
    name = token.text.lower()
    if token.text == "ATAN2" or (token.text == "LOG" and len(args) == 1):
        cursor.fail(remedies.SPREADSHEET_TRAPS[token.text], token, "ambiguous")
    if len(args) < 2:
        return
    if token.text != "LOG" and name == "log" and args[0].op == "constant" != args[1].op:
        detail = "The base comes first in some tools, and last in others. Write log(x)/log(base)."
        cursor.fail(detail, token, "ambiguous")
    function = FUNCTIONS[name]
    numpy = token.kind == "library" and not token.latex and cursor.text.source[token.start] not in "mMｍＭ"
    if "axis" in function.options and name not in remedies.FOR_ARGUMENTS and (function.most == 1 or numpy):
        other = (
            f"{name}imum(a, b) to compare two values" if function.most > 1 else f"{name}([a, b]) for several numbers"
        )
        cursor.fail(f"{name} takes one array here. Write axis=... for an axis, or {other}.", token, "ambiguous")


def powered_call(cursor: Cursor, token: Token) -> Node:
    """sin^2(x), sin^{2}(x) or sin²(x). Any other exponent may mean an inverse or a derivative."""
    if cursor.ahead("superscript", "("):
        exponent = cursor.advance().text
    elif cursor.ahead("^", "number", "(") or cursor.ahead("^", "{", "number", "}", "("):
        braced = cursor.ahead("^", "{")
        exponent = cursor.tokens[cursor.at + 1 + braced].text
        cursor.advance(2 + 2 * braced)
    else:
        exponent = ""
    if not re.fullmatch("[1-9][0-9]?", exponent):
        cursor.fail(remedies.for_powered_function(token.text), token, "ambiguous")
    value = call(cursor, token)
    return cursor.build(token, token, elementwise, "pow", value, cursor.graph.constant(int(exponent)))


def _arguments(cursor: Cursor, name: Token, function: Function) -> tuple[list[Node], dict[str, Any], list[int]]:
    """The arguments, the options, and where the commas between them are among the tokens."""
    opening = cursor.advance()
    args: list[Node] = []
    options: dict[str, Any] = {}
    commas = []
    while cursor.token.kind not in (CLOSERS[opening.kind], "end"):
        named = cursor.token.kind == "name" and cursor.tokens[cursor.at + 1].kind == "="
        if named and function.keywords.get(cursor.token.text) == len(args):
            cursor.advance(2)
            args.append(cursor.expression())
        elif named and cursor.token.text in ("sd", "scale") and function.keywords.get("mean") == len(args):
            cursor.advance(2)
            args += [cursor.graph.constant(0), cursor.expression()]
        elif named:
            option = cursor.advance(2)
            if option.text not in function.options:
                detail = f"{name.text} has no option {shorten(option.text)} here."
                cursor.fail(f"{detail} Give arguments in order; to compare, write ==.", option, "arguments")
            options[option.text] = _option_value(cursor)
        else:
            args.append(cursor.expression())
        if not cursor.accept(","):
            break
        commas.append(cursor.at - 1)
    cursor.close(CLOSERS[opening.kind], opening)
    return args, options, commas


def _option_value(cursor: Cursor) -> int | None:
    if cursor.token.text.lower() in ("true", "false", "none"):
        return {"true": 1, "false": 0}.get(cursor.advance().text.lower())
    return brackets.integer(cursor, cursor.token, cursor.expression())


def _refuse_thousands(cursor: Cursor, commas: list[int], any_count: bool) -> None:
    for at in commas:
        tokens = cursor.tokens[at - 1 : at + 2]
        if tokens[0].kind == tokens[2].kind == "number" and joined(*tokens):
            match = _THOUSANDS.fullmatch("".join([token.text for token in tokens]))
            if match and (any_count or match[1].startswith("0")):
                detail = f"{shorten(match[0])} may be one number or two. Leave the comma out, or put a space after it."
                cursor.fail(detail, tokens[0], "ambiguous")
