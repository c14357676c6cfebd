"""Evaluate formula text with another library's functions, sharing no code with the service.

The benchmarks keep to the part of the formula language that is also Python, so Python compiles it.
"""

import ast
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

# No attributes, strings or lambdas: the text can reach only the names that it is handed.
ARITHMETIC = (
    *(ast.Module, ast.Assign, ast.Name, ast.Constant, ast.Call, ast.keyword, ast.Subscript, ast.Slice),
    *(ast.Tuple, ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop, ast.expr_context),
)
FUNCTIONS = (
    *("sin", "cos", "tanh", "atan", "exp", "log", "log1p", "sqrt", "abs", "hypot", "maximum", "where"),
    *("tan", "asin", "acos", "atan2", "sinh", "cosh"),
    *("sum", "mean", "prod", "max", "dot", "pi", "e"),
)


def vocabulary(library: object) -> dict[str, Any]:
    return {name: getattr(library, name) for name in FUNCTIONS if hasattr(library, name)}


def compile_formula(text: str, functions: Mapping[str, Any]) -> Callable[[Mapping[str, Any]], Any]:
    definitions, separator, result = text.rpartition(";")
    tree = ast.parse(f"{definitions}{separator}_result = {result}")
    if not all(isinstance(node, ARITHMETIC) for node in ast.walk(tree)):
        raise ValueError(f"not plain arithmetic: {text}")
    code = compile(tree, "<formula>", "exec")
    scope = {**functions, "__builtins__": {}}

    def evaluate(values: Mapping[str, Any]) -> Any:
        names = dict(values)
        exec(code, scope, names)  # noqa: S102 (checked above to be plain arithmetic)
        return names["_result"]

    return evaluate


NUMPY = vocabulary(np)
