"""Graph to text that the parser accepts."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from service import budget
from service.formula.functions import LIST, is_condition
from service.formula.graph import Node, walk
from service.formula.operations import OPERATIONS
from service.formula.structure import Key

COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(6)
_PRECEDENCE = {"add": SUM, "sub": SUM, "mul": PRODUCT, "div": PRODUCT, "pow": POWER}
_NAMED_NUMBERS = {
    **{factor * math.pi: f"{factor}*pi" for factor in range(2, 13)},
    **{math.log(number): f"log({number})" for number in range(2, 11)},
    math.pi: "pi",
    math.e: "e",
}

# Past these, a part gets a name: the text then grows with the graph, and nests no deeper than the parser reads.
LONGEST_REPEAT = 40
LONGEST_PART = 2000
DEEPEST_PART = 100

Text = tuple[str, int]  # with the precedence of its outermost operator


def to_text(root: Node) -> str:
    parts = _printed_parts(root)
    uses = Counter(arg for args in parts.values() for arg in args)
    taken = {node.param for node in root.graph.nodes.values() if node.op == "input"}
    names = (name for number in range(1, len(parts) + len(taken) + 1) if (name := f"u{number}") not in taken)
    definitions = []
    texts: dict[Node, Text] = {}
    depths: dict[Node, int] = {}
    for node, args in parts.items():
        budget.check()
        text, precedence = _format(node, [texts[arg] for arg in args], taken)
        depths[node] = max((depths[arg] for arg in args), default=0) + ("(" in text or "[" in text or "**" in text)
        longest = LONGEST_REPEAT if uses[node] > 1 else LONGEST_PART
        if args and node is not root and (len(text) > longest or depths[node] > DEEPEST_PART):
            name = next(names)
            definitions.append(f"{name} = {text}")
            text, precedence, depths[node] = name, ATOM, 0
        texts[node] = (text, precedence)
    return "; ".join([*definitions, texts[root][0]])


def _printed_parts(root: Node) -> dict[Node, tuple[Node, ...]]:
    """Each node that is printed, after the nodes that its text contains."""
    needed = {root}
    parts = {}
    spellings = root.graph.spellings
    roots = [root, *(arg for _, args, _ in spellings.values() for arg in args)]
    for node in reversed(walk(roots)):
        if node in needed:
            parts[node] = tuple(spellings[node][1]) if node in spellings else node.args
            needed.update(parts[node])
    return dict(reversed(parts.items()))


def _within(text: Text, precedence: int) -> str:
    return text[0] if text[1] >= precedence else f"({text[0]})"


def _number(value: float, taken: set[str]) -> Text:
    if name := _NAMED_NUMBERS.get(value):
        word = name.rpartition("*")[2].partition("(")[0]
        return name.replace(word, f"np.{word}") if word in taken else name, PRODUCT if "*" in name else ATOM
    text = repr(value).removesuffix(".0").replace("e+", "e")
    return text, SIGN if text.startswith("-") else ATOM


def _call(name: str, args: list[str], taken: set[str], options: dict[str, Any] | None = None) -> Text:
    settings = [
        f"{option}={bool(value) if option == 'keepdims' else value}"
        for option, value in (options or {}).items()
        if value is not None
    ]
    # A variable may have taken the function's name.
    return f"{'np.' * (name in taken)}{name}({', '.join(args + settings)})", ATOM


def _key(key: Key) -> str:
    def part(item: Any) -> str:
        if not isinstance(item, tuple):
            return str(item)
        return ":".join("" if limit is None else str(limit) for limit in item[: 2 if item[2] is None else 3])

    return f"[{', '.join(map(part, key))}]"


def _list(items: list[str], first: Node, taken: set[str]) -> Text:
    # Square brackets around one item would only group.
    if len(items) == 1:
        return _call("reshape", [*items, "1", *map(str, first.shape)], taken)
    return f"[{', '.join(items)}]", ATOM


def _oriented(nodes: Sequence[Node], texts: list[Text]) -> list[Text]:
    """Beside a column of its length, the parser takes a vector or a row only with its axes written out."""
    columns = {node.shape[0] for node in nodes if node.shape[1:] == (1,) and node.size > 1}
    if not columns:
        return texts
    keys = {shape: key for n in columns for shape, key in (((n,), "[None, :]"), ((1, n), "[:, :]"))}
    return [
        (_within(text, ATOM) + keys[node.shape], ATOM)
        if node.shape in keys and (node.op != "index" or len(node.shape) == 1)
        else text
        for node, text in zip(nodes, texts, strict=True)
    ]


def _format(node: Node, args: list[Text], taken: set[str]) -> Text:
    if node in node.graph.spellings:
        name, parts, options = node.graph.spellings[node]
        plain = [text for text, _ in _oriented(parts, args)]
        return _list(plain, parts[0], taken) if name == LIST else _call(name, plain, taken, options)
    if node.op == "constant":
        return _number(node.param, taken)
    if node.op == "input":
        return node.param, ATOM
    if node.op == "neg":
        return "-" + _within(args[0], PRODUCT if args[0][1] != SIGN else ATOM), min(SIGN, max(args[0][1], PRODUCT))
    if node.op not in OPERATIONS:
        return _format_structure(node, args, taken)
    symbol = OPERATIONS[node.op].symbol
    args = _oriented(node.args, args)
    # A bare e^... would be refused beside data of that name.
    if not symbol or (node.op == "pow" and args[0][0] == "e" and node.args[0].shape):
        return _call(node.op, [text for text, _ in args], taken)
    precedence = _PRECEDENCE.get(node.op, COMPARISON)
    left = _within(args[0], precedence if precedence in (SUM, PRODUCT) else precedence + 1)
    right = _within(args[1], ATOM if args[1][0].startswith("-") and precedence != COMPARISON else precedence + 1)
    return (f"{left} {symbol} {right}" if precedence < PRODUCT else left + symbol + right), precedence


def _format_structure(node: Node, args: list[Text], taken: set[str]) -> Text:
    first = args[0][0]
    lengths = [str(length) for length in node.shape]
    zeros = _call("zeros", lengths, taken)
    looked_up = f"[{', '.join([text for text, _ in args[1:]])}]"
    match node.op:
        case "indices":
            # A bare condition is refused as an index.
            return (f"0 + ({first})", SUM) if is_condition(node.args[0]) else args[0]
        case "take":
            return _within(args[0], ATOM) + looked_up, ATOM
        case "accumulate":
            return _call("scatter", [first, zeros[0] + looked_up], taken)
        case "index":
            return _within(args[0], ATOM) + _key(node.param), ATOM
        case "transpose":
            return _within(args[0], ATOM) + ".T", ATOM
        case "matmul":
            return f"{_within(args[0], PRODUCT)} @ {_within(args[1], POWER)}", PRODUCT
        case "broadcast":
            return zeros if first == "0" else (f"{_within(args[0], SUM)} + {zeros[0]}", SUM)
        case "reshape":
            return _call("reshape", [first, *lengths], taken)
        case "scatter":
            return _call("scatter", [first, zeros[0] + _key(node.param)], taken)
    return _call(
        node.op, [first], taken, {"axis": node.param[0] if len(node.param) < len(node.args[0].shape) else None}
    )
