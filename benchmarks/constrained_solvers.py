"""IPOPT and SLSQP at their default settings, each from the text of a problem whose variables are numbers."""

import casadi
import numpy as np
import scipy.optimize

from benchmarks.notation import NUMPY, compile_formula, vocabulary
from benchmarks.problems.problem import Outcome, Problem

CASADI = vocabulary(casadi) | {"abs": casadi.fabs, "where": casadi.if_else, "pi": np.pi, "e": np.e}
QUIET = {"print_time": False, "show_eval_warnings": False, "ipopt.print_level": 0, "ipopt.sb": "yes"}


def _symbols(problem: Problem) -> tuple[casadi.SX, casadi.SX, casadi.SX, np.ndarray]:
    """The variables, the function, the rows, and which of those are equations."""
    x, rows = casadi.SX.sym("x", len(problem.start)), problem.rows()
    function, *values = (
        casadi.SX(compile_formula(text, CASADI)(problem.layout.split(x))) for text in (problem.function, *rows)
    )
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
    """With exact first derivatives, from CasADi."""
    x, function, rows, equal = _symbols(problem)

    def compiled(expression: casadi.SX, flat: bool):
        evaluate = casadi.Function("part", [x], [expression])
        return lambda at: evaluate(at).full().ravel() if flat else evaluate(at).full()

    parts = {"eq": rows[np.flatnonzero(equal).tolist(), :], "ineq": rows[np.flatnonzero(~equal).tolist(), :]}
    constraints = [
        {"type": kind, "fun": compiled(part, True), "jac": compiled(casadi.jacobian(part, x), False)}
        for kind, part in parts.items()
        if part.numel()
    ]
    return _slsqp(problem, compiled(function, True), constraints, compiled(casadi.gradient(function, x), True))


def slsqp_by_differences(problem: Problem) -> Outcome:
    """As it is most often called, and the quickest to set up."""
    constraints = []
    for kind, wanted in (("eq", True), ("ineq", False)):
        if texts := [text for text, equal in problem.rows().items() if equal == wanted]:
            rows = compile_formula(f"({', '.join(texts)},)", NUMPY)
            constraints.append({"type": kind, "fun": lambda x, rows=rows, split=problem.layout.split: rows(split(x))})
    return _slsqp(problem, problem.in_numpy(problem.function), constraints, None)


def _slsqp(problem: Problem, function, constraints: list[dict], gradient) -> Outcome:
    bounds = problem.flat_bounds() if problem.bounds else None
    result = scipy.optimize.minimize(
        function, problem.flat_start(), method="SLSQP", jac=gradient, bounds=bounds, constraints=constraints
    )
    return Outcome(result.success, result.message, float(result.fun), problem.layout.split(result.x))
