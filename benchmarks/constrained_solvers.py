"""IPOPT and SLSQP at their default settings, each from the text of a problem whose variables are numbers."""

import math
from collections.abc import Callable
from typing import Any

import casadi
import numpy as np
import scipy.optimize

from benchmarks.notation import NUMPY, compile_formula, vocabulary
from benchmarks.problems.problem import Outcome, Problem

CASADI = vocabulary(casadi) | {"abs": casadi.fabs, "where": casadi.if_else, "pi": np.pi, "e": np.e}
FLOATS = NUMPY | vocabulary(math)
QUIET = {"print_time": False, "show_eval_warnings": False, "ipopt.print_level": 0, "ipopt.sb": "yes"}


def _symbols(problem: Problem) -> tuple[casadi.SX, casadi.SX, casadi.SX, np.ndarray]:
    """The variables, the function, the rows, and which of those are equations."""
    x, rows = casadi.SX.sym("x", len(problem.start)), problem.rows()
    symbols = dict(zip(problem.start, casadi.vertsplit(x), strict=True))
    function, *values = (casadi.SX(compile_formula(text, CASADI)(symbols)) for text in (problem.function, *rows))
    return x, function, casadi.vertcat(*values), np.array(list(rows.values()))


def ipopt(problem: Problem) -> Outcome:
    """With exact first and second derivatives, from CasADi."""
    x, function, rows, equal = _symbols(problem)
    solver = casadi.nlpsol("solver", "ipopt", {"x": x, "f": function, "g": rows}, QUIET)
    low, high = np.array(problem.flat_bounds(), float).T
    sides = {"lbx": np.nan_to_num(low, nan=-np.inf), "ubx": np.nan_to_num(high, nan=np.inf)}
    found = solver(x0=problem.flat_start(), lbg=0, ubg=np.where(equal, 0, np.inf), **sides)
    statistics, end = solver.stats(), problem.layout.split(found["x"].full().ravel())
    return Outcome(statistics["success"], statistics["return_status"], float(found["f"]), end)


def slsqp(problem: Problem) -> Outcome:
    """With exact first derivatives, from CasADi. One call into a buffer gives all the values and slopes."""
    x, function, rows, equal = _symbols(problem)
    values, point = casadi.vertcat(function, rows), np.full(len(problem.start), np.nan)
    table = casadi.densify(casadi.horzcat(values, casadi.jacobian(values, x)))
    buffer, evaluate = casadi.Function("table", [x], [table.T]).buffer()
    result = np.empty(table.shape)
    buffer.set_arg(0, memoryview(point))
    buffer.set_res(0, memoryview(result))

    def part(rows: int | np.ndarray, columns: int | slice) -> Callable[[np.ndarray], np.ndarray]:
        def read(at: np.ndarray) -> np.ndarray:
            if at.tobytes() != point.tobytes():
                point[:] = at
                evaluate()
            return result[rows, columns].copy()

        return read

    kinds = {"eq": 1 + np.flatnonzero(equal), "ineq": 1 + np.flatnonzero(~equal)}
    constraints = [
        {"type": kind, "fun": part(rows, 0), "jac": part(rows, slice(1, None))}
        for kind, rows in kinds.items()
        if rows.size
    ]
    return _slsqp(problem, part(0, 0), constraints, part(0, slice(1, None)))


def slsqp_by_differences(problem: Problem) -> Outcome:
    """As it is most often called, and the quickest to set up. Python's floats are faster than NumPy's."""

    def compiled(text: str) -> Callable[[np.ndarray], Any]:
        formula, names = compile_formula(text, FLOATS), problem.start

        def evaluate(x: np.ndarray) -> Any:
            try:
                return formula(zip(names, x.tolist(), strict=True))
            except (ArithmeticError, ValueError):
                return problem.in_numpy(text)(x)

        return evaluate

    rows = problem.rows()
    constraints = [
        {"type": kind, "fun": compiled(f"({', '.join(texts)},)")}
        for kind, wanted in (("eq", True), ("ineq", False))
        if (texts := [text for text, equal in rows.items() if equal == wanted])
    ]
    return _slsqp(problem, compiled(problem.function), constraints, None)


def _slsqp(problem: Problem, function, constraints: list[dict], gradient) -> Outcome:
    bounds = problem.flat_bounds() if problem.bounds else None
    result = scipy.optimize.minimize(
        function, problem.flat_start(), method="SLSQP", jac=gradient, bounds=bounds, constraints=constraints
    )
    return Outcome(result.success, result.message, float(result.fun), problem.layout.split(result.x))


PEERS = {"IPOPT": ipopt, "SLSQP": slsqp, "SLSQP by differences": slsqp_by_differences}
