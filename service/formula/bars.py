"""Respell |x| as abs(x) and ||x|| as norm(x), where the bars pair in one way only."""

from service import budget
from service.formula.lexer import NESTING, OPERAND_ENDS, OPERAND_STARTS, Token, refuse
from service.formula.names import is_function

# Bars nested deeper than this are not looked for, which keeps the search linear.
MAX_DEPTH = 8
_COMPARISONS = frozenset(["<", "<=", ">", ">=", "==", "!="])
_OR = "Write abs(x) for |x|, or maximum(a, b) for a or b."

# Whether each bar so far opens, the latest first.
Roles = tuple[bool, "Roles"] | None


def respell(tokens: list[Token]) -> list[Token]:
    partners: dict[int, int] = {}
    # Bars pair only within the same brackets.
    levels: list[list[int]] = [[]]
    for at, token in enumerate(tokens):
        if token.text == "|":
            levels[-1].append(at)
        elif NESTING.get(token.kind) == 1:
            levels.append([])
        elif token.kind in NESTING and len(levels) > 1:
            partners |= _pair(tokens, levels.pop())
        elif token.kind in (",", ";", "=") or token.kind in _COMPARISONS:
            partners |= _pair(tokens, levels[-1])
            levels[-1] = []
    for bars in levels:
        partners |= _pair(tokens, bars)
    return _rewrite(tokens, partners) if partners else tokens


def _rewrite(tokens: list[Token], partners: dict[int, int]) -> list[Token]:
    written: dict[int, list[Token]] = {}
    for opening, closing in sorted(partners.items()):
        if opening in written:
            continue
        doubled = partners.get(opening + 1) == closing - 1
        if doubled:
            written[opening + 1] = written[closing - 1] = []
        # In ln|x| the bars are the call's brackets too; ln|x|^2 has two readings, and is left to be refused.
        called = is_function(tokens[opening - 1].text) and tokens[closing + 1].kind not in ("^", "superscript")
        left, right = tokens[opening].respelt("("), tokens[closing].respelt(")")
        # As a library's name, it calls the function even if a variable is named abs.
        written[opening] = [left] * called + [left.respelt("library", "norm" if doubled else "abs"), left]
        written[closing] = [right] * (1 + called)
    return [new for at, token in enumerate(tokens) for new in written.get(at, [token])]


def _pair(tokens: list[Token], bars: list[int]) -> dict[int, int]:
    """Each opening bar's closing one."""
    if not bars:
        return {}
    # By the depth and whether the last bar opened: up to two ways to get there.
    ways: dict[tuple[int, bool], list[Roles]] = {(0, False): [None]}
    for at in bars:
        budget.check()
        reached: dict[tuple[int, bool], list[Roles]] = {}
        for (depth, opened), paths in ways.items():
            for opens in _possible_roles(tokens, at, depth, opened):
                found = reached.setdefault((depth + (1 if opens else -1), opens), [])
                found += [(opens, path) for path in paths][: 2 - len(found)]
        ways = reached
    complete = ways.get((0, False), [])
    if len(complete) > 1:
        refuse(tokens[bars[0]], "These bars pair in more than one way. Write abs(...).")
    if not complete:
        refuse(tokens[bars[0]], f"These bars do not pair. {_OR}", "syntax")
    closers: list[int] = []
    partners, roles = {}, complete[0]
    for at in reversed(bars):
        opens, roles = roles or (True, None)
        if opens:
            partners[at] = closers.pop()
        else:
            closers.append(at)
    return partners


def _possible_roles(tokens: list[Token], at: int, depth: int, last_opened: bool) -> list[bool]:
    """True if the bar may open, and False if it may close."""
    before, bar, after = tokens[at - 1], tokens[at], tokens[at + 1]
    follows_operand = not last_opened if before.text == "|" else before.kind in OPERAND_ENDS
    if not follows_operand:
        return [True] * (depth < MAX_DEPTH)
    # After an operand, a bar opens only as a factor: 2|x|. With a space on each side, it is more likely "or";
    # and in |x| - 2|y| nobody means |-2| as a factor.
    spaced = before.stop < bar.start and bar.stop < after.start and not bar.latex
    starts = after.kind in OPERAND_STARTS or after.text == "|" or (after.kind in ("+", "-") and not depth)
    is_condition = before.kind == ")" and after.kind == "(" and _closes_condition(tokens, at - 1)
    return [False] * (depth > 0) + [True] * (starts and not spaced and not is_condition and depth < MAX_DEPTH)


def _closes_condition(tokens: list[Token], at: int) -> bool:
    depth = 0
    for token in map(tokens.__getitem__, range(at, -1, -1)):
        depth += NESTING.get(token.kind, 0)
        if not depth or token.kind in _COMPARISONS:
            break
    return depth != 0
