"""Arrange a graph as loops: everything of one shape that can be computed together shares a pass over memory."""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from service.arrays import Shape
from service.formula import structure
from service.formula.graph import Node
from service.formula.operations import OPERATIONS, where
from service.formula.structure import reduce, reshape, spread
from service.kernels.assembler import Operands
from service.kernels.fusion import schedule
from service.kernels.native.library import UnsupportedError

# These only read their argument's memory in another order.
VIEWS = frozenset({"index", "reshape", "transpose"})
# How each reduction combines two numbers, and the number that changes nothing.
REDUCTIONS = {"sum": ("add", 0.0), "max": ("maximum", -math.inf), "min": ("minimum", math.inf)}
# Beyond this many columns, BLAS on a whole batch is quicker than a product written out in lanes.
MAX_LANE_PRODUCT = 16


def is_elementwise(node: Node) -> bool:
    return node.op in OPERATIONS or node.op in ("broadcast", "output")


@dataclass
class Program:
    """A graph with only the operations that have machine code."""

    outputs: list[Node] = field(default_factory=list)
    # Inputs that stand for array work on the data alone, which is done once for a request.
    invariants: dict[Node, Node] = field(default_factory=dict)
    # Inputs that hold 0, 1, 2 and so on.
    counters: list[Node] = field(default_factory=list)

    @functools.cached_property
    def operands(self) -> Operands:
        return schedule(self.outputs)


def simplify(outputs: Sequence[Node], operands: Operands, data: Collection[Node], in_lanes: bool) -> Program:
    """`operands` is the schedule of the lowered `outputs`. `data` are the inputs that no call changes."""
    graph, program = outputs[0].graph, Program()
    fixed = set(data)
    hoisted: set[Node] = set()
    new: dict[Node, Node] = {}
    for node, args in operands.items():
        if node.op == "constant" or (args and fixed.issuperset(args)):
            fixed.add(node)
            arrays = node.shape or any(arg.shape for arg in args)
            if not hoisted.isdisjoint(args) or (arrays and node.op not in VIEWS and node.op != "broadcast"):
                hoisted.add(node)
                new[node] = graph.input(f"<invariant {node.index}>", node.shape)
                program.invariants[new[node]] = node
                continue
        new[node] = _rewrite(node, tuple([new[arg] for arg in args]), program, in_lanes) if args else node
    program.outputs = [graph.lower(new[node]) for node in outputs]
    program.invariants = {given: node for given, node in program.invariants.items() if given in program.operands}
    return program


def _rewrite(node: Node, args: tuple[Node, ...], program: Program, in_lanes: bool) -> Node:
    graph, op = node.graph, node.op
    if op in OPERATIONS:
        return node if args == node.args else graph.apply(op, *args)
    if op == "norm":
        return _norm(args[0], node.param)
    if op == "argmax_mask":
        return _argmax_mask(args[0], node.param, program)
    if op == "matmul" and (in_lanes or not node.shape or args[1].shape[0] == 1):
        return _product(*args)
    if op in VIEWS or op in REDUCTIONS or op in ("broadcast", "scatter", "matmul"):
        return graph.node(op, args, node.shape, node.param)
    raise UnsupportedError


def _norm(a: Node, axes: Shape) -> Node:
    """Scaled by the largest element, so that the squares stay in the range of a float."""
    peak = reduce("max", a.call("abs"), axes)
    scale = where(peak.call("gt", 0), where(peak.call("eq", math.inf), 1, peak), 1)
    return reduce("sum", (a / spread(scale, a.shape, axes)) ** 2, axes).call("sqrt").call("mul", scale)


def _argmax_mask(a: Node, axes: Shape, program: Program) -> Node:
    """As in NumPy, the first NaN counts as the largest."""
    position = a.graph.input("<counter>", tuple(length if axis in axes else 1 for axis, length in enumerate(a.shape)))
    program.counters.append(position)
    peak = spread(reduce("max", a, axes), a.shape, axes)
    first = reduce("min", where(a.call("eq", peak), position, where(a.call("ne", a), position, math.inf)), axes)
    return structure.broadcast(position, a.shape).call("eq", spread(first, a.shape, axes))


def _product(a: Node, b: Node) -> Node:
    """A matrix product as element-wise work and a sum."""
    if len(a.shape) == len(b.shape) == 2:
        if b.shape[0] > 1:
            raise UnsupportedError
        return a.call("mul", b)
    if any(len(matrix.shape) == 2 and min(matrix.shape) > MAX_LANE_PRODUCT for matrix in (a, b)):
        raise UnsupportedError
    if len(b.shape) == 2:
        return reduce("sum", reshape(a, (a.size, 1)).call("mul", b), (0,))
    return reduce("sum", a.call("mul", b), (len(a.shape) - 1,))


@dataclass
class Loop:
    shape: Shape
    nodes: list[Node]  # element-wise ones and reductions, or one matrix product


def _loop_shape(node: Node, args: Sequence[Node]) -> Shape:
    return node.shape if is_elementwise(node) else args[0].shape


def arrange(operands: Operands) -> list[Loop]:
    """In the order to run them. At each level the scalars come first, so that its arrays can read them."""
    if not any(node.shape for node in operands):
        return [Loop((), [node for node, args in operands.items() if args])]
    levels: dict[Node, int] = {}
    ready: dict[Node, int] = {}  # the first level at which another loop can read a node
    readers: dict[Node, list[Node]] = {}  # those that could share a node's loop
    pinned: set[Node] = set()  # read by some that could not
    for node, args in operands.items():
        if not args or node.op in VIEWS:
            ready[node] = ready[args[0]] if args else 0
            pinned.update(args)
            continue
        shape, level = _loop_shape(node, args), 0
        for arg in args:
            if arg in readers and arg.shape == shape and node.op != "matmul":
                readers[arg].append(node)
                level = max(level, levels[arg])
            else:
                pinned.add(arg)
                level = max(level, ready[arg])
        levels[node] = level
        ready[node] = level + bool(shape or not is_elementwise(node))
        if is_elementwise(node):
            readers[node] = []
    # An array that waits for its first reader need not be stored.
    for node in reversed(readers):
        if node.shape and readers[node] and node not in pinned:
            levels[node] = min([levels[reader] for reader in readers[node]])
    loops: dict[tuple[int, Shape, Node | None], Loop] = {}
    for node, level in levels.items():
        shape = _loop_shape(node, operands[node])
        loops.setdefault((level, shape, node if node.op == "matmul" else None), Loop(shape, [])).nodes.append(node)
    return [loops[key] for key in sorted(loops, key=lambda key: (key[0], bool(key[1])))]
