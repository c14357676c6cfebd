"""Decide which nodes share a numexpr program, and in what order the pieces run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from service import budget
from service.formula.graph import Node
from service.formula.operations import OPERATIONS
from service.kernels.assembler import ENCODERS, MAX_INPUTS, MAX_LANES, Operands

# From this length on, NumPy's vectorised exp, log and the like repay a call of their own.
LONG_ARRAY = 128
# Element-operations in one program: it cannot be interrupted, so this bounds how late a deadline is seen.
MAX_PROGRAM_WORK = 20_000_000
_EXPANDING = frozenset(op for op, row in OPERATIONS.items() if row.expand)


class Varies(IntEnum):
    NEVER = 0  # depends on data alone, so it is computed once for a request
    BY_CALL = 1
    BY_BATCH = 2  # has the batch axis


class Batch(IntEnum):
    """The length of the batch, as far as it changes a plan."""

    SHORT = auto()  # or none at all
    LONG = auto()


@dataclass
class Piece:
    """Nodes that one call computes."""

    nodes: list[Node]
    outputs: list[Node]
    fused: bool
    level: int = 0


def schedule(outputs: Sequence[Node]) -> dict[Node, tuple[Node, ...]]:
    """Each lowered node that the (lowered) outputs need, with its lowered arguments, and after them."""
    lower = outputs[0].graph.lower
    done: dict[Node, tuple[Node, ...]] = {}
    stack = [(node, node.args) for node in reversed(outputs)]
    while stack:
        node, args = stack[-1]
        for arg in args:
            if arg in done:
                continue
            if not arg.args:
                done[arg] = ()
            elif arg.op in _EXPANDING and lower(arg) is not arg:
                stack[-1] = node, tuple(map(lower, args))
                break
            else:
                stack.append((arg, arg.args))
                break
        else:
            done[node] = args
            stack.pop()
            if not len(done) % 256:
                budget.check()
    return done


def partition(operands: Operands, outputs: Sequence[Node], varies: Mapping[Node, Varies], batch: Batch) -> list[Piece]:
    """The calls to make, in order."""
    levels: dict[Node, int] = {}
    # What must agree between a node and its argument if they are to share a program; None if it cannot fuse.
    kinds: dict[Node, object] = {}
    scalars: dict[tuple[int, Varies], list[Node]] = {}
    others = []
    for node, args in operands.items():
        if not args:
            kinds[node], levels[node] = None, 0
            continue
        how = varies[node]
        long = (batch is Batch.LONG and how == Varies.BY_BATCH) or (node.shape and node.size >= LONG_ARRAY)
        fusable = node.op in ENCODERS and not (long and OPERATIONS[node.op].vectorised)
        kind = kinds[node] = (node.shape, how) if fusable else None
        level = levels[node] = max([levels[arg] + (kind is None or kinds[arg] != kind) for arg in args])
        if fusable and not node.shape and how != Varies.BY_BATCH:
            scalars.setdefault((level, how), []).append(node)
        else:
            others.append(node)
    budget.check()
    owners: dict[Node, Piece] = {}
    pieces = [piece for (level, _), nodes in scalars.items() for piece in _lanes(nodes, level, operands, owners)]
    # For each node, the one piece that reads it; None if there are several, or it is an output.
    readers: dict[Node, Piece | None] = dict.fromkeys(outputs)
    for node, piece in owners.items():
        for arg in operands[node]:
            readers[arg] = piece if readers.get(arg, piece) is piece else None
    trees = _trees(others, operands, kinds, readers, levels)
    for piece in pieces:
        piece.outputs = [node for node in piece.nodes if readers[node] is not piece]
    budget.check()
    return sorted(pieces + trees, key=lambda piece: piece.level)


def _lanes(nodes: Iterable[Node], level: int, operands: Operands, owners: dict[Node, Piece]) -> list[Piece]:
    """Scalars cost a call far more than an operation, so a program takes as many as it can hold."""
    pieces = [Piece([], [], True, level)]
    inputs: set[Node] = set()
    for node in nodes:
        if len(pieces[-1].nodes) == MAX_LANES or len(inputs) > MAX_INPUTS - 4:
            pieces.append(Piece([], [], True, level))
            inputs = set()
        piece = owners[node] = pieces[-1]
        piece.nodes.append(node)
        for arg in operands[node]:
            if owners.get(arg) is not piece:
                inputs.add(arg)
    return pieces


def _trees(
    nodes: list[Node],
    operands: Operands,
    kinds: Mapping[Node, object],
    readers: dict[Node, Piece | None],
    levels: Mapping[Node, int],
) -> list[Piece]:
    """An array joins the program of its only reader; a shared one is computed once, by a call of its own."""
    pieces = []
    room: dict[int, int] = {}
    for node in reversed(nodes):
        piece, args = readers[node], operands[node]
        if piece and piece.fused and kinds[node] == kinds[piece.nodes[0]] and room[id(piece)] >= len(args):
            piece.nodes.append(node)
        else:
            piece = Piece([node], [node], kinds[node] is not None, levels[node])
            room[id(piece)] = min(MAX_INPUTS, MAX_PROGRAM_WORK // node.size)
            pieces.append(piece)
        room[id(piece)] -= len(args)
        for arg in args:
            readers[arg] = piece if readers.get(arg, piece) is piece else None
    for piece in pieces:
        piece.nodes.reverse()
    return pieces[::-1]
