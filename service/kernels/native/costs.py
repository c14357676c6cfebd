"""What a kernel costs to make and to run: estimates from shapes alone, so that a request always takes one back end."""

from collections.abc import Sequence
from typing import NamedTuple

from service.formula.graph import Node
from service.formula.operations import OPERATIONS
from service.kernels.assembler import Operands
from service.kernels.native.library import C_FUNCTIONS
from service.kernels.native.loops import REDUCTIONS, VIEWS
from service.kernels.native.writer import INLINE

# Neither making a kernel nor one of its repeats can be interrupted. These keep each under about half a second at worst.
MAX_OPERATIONS, MAX_SECONDS = 2000, 0.01
# Measured inside a request: making a kernel as threaded code, and compiling it; once, and for each operation.
BUILD_SECONDS, BUILD_OPERATION_SECONDS = 3.5e-4, 8e-6
COMPILE_SECONDS, COMPILE_OPERATION_SECONDS = 1.5e-3, 3e-5
# Measured, for one number in a vector: arithmetic, a function of the C library, any other, and a term of a product.
ARITHMETIC_SECONDS, FUNCTION_SECONDS, SPECIAL_SECONDS, PRODUCT_SECONDS = 1e-10, 1.5e-9, 2e-7, 5e-11
# What an operation costs however few its numbers are.
INSTRUCTION_SECONDS = 1e-9
# What machine code saves over numexpr on an element-wise result, and how many of those a function counts as.
SAVED_SECONDS, FUNCTION_ELEMENTS = 4e-10, 5
# A narrower batch would leave most lanes idle.
MIN_LANES = 4
# Longer arrays fill the vectors by themselves, and several points of them would not fit the processor's cache.
MAX_LANE_ARRAY = 256


class Cost(NamedTuple):
    operations: int
    elements: int  # element-wise results
    seconds: float  # of one point, in machine code
    widest: int  # numbers in the largest result
    products: int  # terms of matrix products

    @property
    def build_seconds(self) -> float:
        return BUILD_SECONDS + self.operations * BUILD_OPERATION_SECONDS

    @property
    def compile_seconds(self) -> float:
        return COMPILE_SECONDS + self.operations * COMPILE_OPERATION_SECONDS

    @property
    def fits(self) -> bool:
        return self.operations <= MAX_OPERATIONS and self.seconds <= MAX_SECONDS


def estimate(operands: Operands, outputs: int, data: Sequence[Node]) -> Cost:
    """Work on the data alone is left out."""
    fixed = set(data)
    operations, elements, seconds, widest, products = outputs, 0, 0.0, 1, 0
    for node, args in operands.items():
        operations += bool(args)
        if node.op == "constant" or (args and fixed.issuperset(args)):
            fixed.add(node)
        elif args and node.op not in VIEWS:
            size = node.size
            widest = max(widest, size, args[0].size if node.op in REDUCTIONS else 0)
            if node.op == "matmul":
                products += size * args[1].shape[0]
            elif node.op in INLINE or node.op not in OPERATIONS:
                seconds += max(size, args[0].size) * ARITHMETIC_SECONDS
            else:
                seconds += size * (FUNCTION_SECONDS if node.op in C_FUNCTIONS else SPECIAL_SECONDS)
            elements += size * (FUNCTION_ELEMENTS if node.op in C_FUNCTIONS else 1)
    return Cost(operations, elements, seconds + products * PRODUCT_SECONDS, widest, products)
