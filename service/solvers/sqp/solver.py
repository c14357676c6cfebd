"""Sequential quadratic programming as a solver for the one loop, and as a method of `auto`."""

import math
from collections.abc import Generator, Iterator
from typing import TypeVar

import numpy as np

from service import budget
from service.arrays import Array
from service.errors import RequestError
from service.problem import matrices
from service.problem.problem import Point, Problem
from service.problem.program import Program, convex_corners
from service.problem.scaling import Linearisation
from service.solvers.history import Thinning
from service.solvers.iterate import Iteration, Run
from service.solvers.sqp import method, working_set
from service.solvers.stream import Stream
from service.tolerances import RESOLUTION
from service.verdict import kkt
from service.verdict.assess import Judge
from service.verdict.trace import Stop

# A Hessian with more entries in a row counts as dense.
MAX_ROW_ENTRIES = 30

R = TypeVar("R")


def minimise(
    problem: Problem, start: Array, max_steps: int, thinning: Thinning, judge: Judge, may_restart: bool
) -> Run:
    """With `may_restart`, a run that reaches no minimum tries other starts."""
    solver = Constrained(problem, start, may_restart)
    iteration = Iteration(solver, max_steps, thinning)
    stop = iteration.run().stop[0]
    (run,) = iteration.results(judge)
    if solver.evidence and stop == Stop.REST:
        run.outcome = solver.evidence.outcome
    if problem.constraints and not (run.outcome and not run.outcome.unmet.any()):
        with budget.closing():
            run.violation = float(np.nan_to_num(problem.constraints.violation(run.x), nan=np.inf))
    return run


class Constrained(Stream):
    def __init__(self, problem: Problem, start: Array, may_restart: bool):
        super().__init__(problem.objective, self._run(problem.exact, start, may_restart))
        self.evidence: kkt.Evidence | None = None  # once it is at rest

    def _run(self, problem: Problem, start: Array, may_restart: bool) -> Iterator[Point]:
        program = Program(problem)
        sample = program.sample(start)
        # Large matrices may take longer than a request with no time left has, and it still answers from its start.
        at = None if program.is_sparse else Linearisation.at(program, sample)
        yield _point(program, at) if at else problem.evaluate(start)
        self.evidence = yield from descend(program, at or Linearisation.at(program, sample), may_restart)


def past_corners(problem: Problem, point: Point) -> Generator[Point, None, bool]:
    """Descend a function whose corners are convex. True if multipliers prove a minimum."""
    if not math.isfinite(point.value) or not convex_corners(problem)[1]:
        return False
    program = Program(problem)
    # Corners that cannot be lifted hold the steps up, which only a small problem can afford.
    if program.is_sparse and program.is_rough:
        return False
    try:
        start = Linearisation.at(program, program.sample(point.x))
        start, is_proven = yield from _as_points(program, working_set.descend(program, start))
        return is_proven or (yield from descend(program, start, may_restart=False)).is_proven
    except RequestError:
        # Its matrices are past a limit, and other methods need none.
        return False


def sparse_quadratic(problem: Problem, point: Point) -> Generator[Point, None, bool]:
    """Descend a large quadratic, if its Hessian is sparse and positive definite. True if that proves a minimum.

    Methods that use only gradients move one link along a chain with each step, so they cannot finish a long one.
    """
    if any(node.op == "matmul" for node in problem.objective.compiled.nodes):
        return False
    program = Program(problem)
    try:
        hessian, start = program.hessian(point.x, np.empty(0)), Linearisation.at(program, program.sample(point.x))
        if hessian.nnz > MAX_ROW_ENTRIES * program.size:
            return False
        program.factor_work(hessian, start.jacobian)
        if not matrices.is_positive_definite(hessian, -RESOLUTION * np.abs(hessian.diagonal())):
            return False
        return (yield from descend(program, start, may_restart=False)).is_proven
    except RequestError:
        # Its matrices are past a limit.
        return False


def descend(program: Program, start: Linearisation, may_restart: bool) -> Generator[Point, None, kkt.Evidence]:
    return _as_points(program, method.solve(program, start, may_restart))


def _as_points(program: Program, steps: Generator[Linearisation, None, R]) -> Generator[Point, None, R]:
    try:
        while True:
            yield _point(program, next(steps))
    except StopIteration as stop:
        result: R = stop.value
        return result


def _point(program: Program, at: Linearisation) -> Point:
    """In the user's variables, with the gradient of the function as it was written."""
    if program.size > program.own_size or program.met_singularity:
        return program.problem.evaluate(at.sample.x[: program.own_size])
    return Point(at.sample.x, at.sample.value, at.gradient)
