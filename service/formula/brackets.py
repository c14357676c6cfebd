"""Read square brackets: an index after an array, and elsewhere a list or a group."""

import re

from service.errors import shorten
from service.formula import functions, structure
from service.formula.cursor import Cursor
from service.formula.graph import Node, walk
from service.formula.lexer import OPERAND_ENDS, OPERAND_STARTS, Token

Slice = tuple[int | None, int | None, int | None]


def looks_like_index(cursor: Cursor) -> bool:
    return cursor.ahead("[", "number", "]") or cursor.ahead("[", "name", "]")


def index(cursor: Cursor, first: Token, value: Node) -> Node:
    if not value.shape:
        name = shorten(cursor.text.source[first.start : cursor.tokens[cursor.at - 1].stop])
        detail = f"{name} is one number here. Give it a list of numbers to index it, or write {name}*(...) to multiply."
        cursor.fail(detail, cursor.token, "shape")
    opening = cursor.advance()
    parts = [_part(cursor)]
    while cursor.accept(","):
        parts.append(_part(cursor))
    cursor.close("]", opening)
    return cursor.build(first, opening, structure.select, value, parts)


def _part(cursor: Cursor) -> int | Slice | Node | None:
    first = cursor.token
    if first.text in ("None", "newaxis"):
        cursor.advance()
        return None
    start = None if first.kind == ":" else cursor.expression()
    if start and cursor.token.kind != ":":
        return integer(cursor, first, start) if start.op == "constant" else _data_index(cursor, first, start)
    limits = [integer(cursor, first, start) if start else None]
    while len(limits) < 3 and cursor.accept(":"):
        omitted = cursor.token.kind in (":", ",", "]")
        limits.append(None if omitted else integer(cursor, cursor.token, cursor.expression()))
    limits.append(None)
    return limits[0], limits[1], limits[2]


def _data_index(cursor: Cursor, first: Token, value: Node) -> Node:
    for node in walk([value]):
        if node.op == "input" and node.param in cursor.inputs.variables:
            detail = f"An index cannot depend on the variable {shorten(node.param)}. Send the index in data."
            cursor.fail(detail, first, "shape")
    if functions.is_condition(value):
        cursor.fail("A condition cannot pick elements. Multiply by it, as in sum(a*(t > 0)).", first, "ambiguous")
    return value


def integer(cursor: Cursor, first: Token, value: Node) -> int:
    if value.op != "constant" or not value.param.is_integer():
        cursor.fail("This must be a whole number, written in the formula.", first, "shape")
    return int(value.param)


def listed(cursor: Cursor) -> Node:
    """[a, b], [[a, b], [c, d]], or as in MATLAB [a; b] and [a, b; c, d]. A lone [a + b] only groups."""
    start = cursor.at
    opening = cursor.advance()
    rows: list[list[Node]] = [[]]
    while True:
        rows[-1].append(_item(cursor))
        if cursor.token.kind not in (",", ";") or (cursor.advance() and cursor.token.kind == "]"):
            break
        if cursor.tokens[cursor.at - 1].kind == ";":
            rows.append([])
    cursor.close("]", opening)
    items = rows[0]
    if len(rows) > 1:
        flat = all(len(row) == 1 for row in rows)
        items = [row[0] if flat else cursor.build(opening, opening, functions.make_list, row) for row in rows]
    elif len(items) == 1 and _only_groups(cursor, start, items[0]):
        return items[0]
    return cursor.build(opening, opening, functions.make_list, items)


def _only_groups(cursor: Cursor, start: int, item: Node) -> bool:
    """Otherwise it is a row of [[1], [2]], or the one row of [[1, 2]]."""
    tokens = cursor.tokens
    is_row = tokens[start - 1].kind in ("[", ",") and cursor.token.kind in ("]", ",") and not item.shape
    holds_row = tokens[start + 1].kind == "[" and tokens[cursor.at - 2].kind == "]" and len(item.shape) == 1
    return not is_row and not holds_row


def _item(cursor: Cursor) -> Node:
    """MATLAB splits [a b] and [a -b] at the space, so neither may pass for one item."""
    tokens, at = cursor.tokens, cursor.at
    while tokens[at].kind not in (",", ";", "]", "end"):
        at = cursor.bracket_ends.get(at, at)
        token, following = tokens[at], tokens[at + 1]
        if token.kind in OPERAND_ENDS and token.stop < following.start:
            signed = following.kind in ("+", "-") and following.stop == tokens[at + 2].start
            if signed or following.kind in OPERAND_STARTS:
                detail = "In square brackets, this space may split two items. Write a comma, or group with (...)."
                cursor.fail(detail, following, "ambiguous")
        at += 1
    if re.fullmatch("0[0-9]{2}", cursor.token.text) and tokens[cursor.at - 1].kind == ",":
        cursor.fail("Write thousands without a comma, as in 10000.", cursor.token, "ambiguous")
    return cursor.expression()
