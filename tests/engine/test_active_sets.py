"""The short ways of a small constrained run: pivots in place of PIQP, and Newton's steps in place of both."""

from unittest.mock import Mock

import numpy as np
import pytest
from pytest import approx

from service.problem.program import Program
from service.solvers.sqp import quadratic
from service.solvers.sqp.subproblem import Subproblem


def forbid(monkeypatch, owner, name):
    def fail(*_, **__):
        raise AssertionError(f"{name} was needed")

    monkeypatch.setattr(owner, name, fail)


def random_subproblem(seed):
    """Linear for an even seed."""
    random = np.random.default_rng(seed)
    root, rows, jacobian = random.normal(size=(3, 3)), random.normal(size=3), random.normal(size=(3, 3))
    hessian = root @ root.T * (seed % 2) + 1e-9 * np.eye(3)
    box = -random.uniform(0, 1, 3), random.uniform(0, 1, 3)
    return Subproblem(random.normal(size=3), hessian, rows, jacobian, np.array([True, False, False]), 3, *box, 72)


def test_pivots_solve_most_small_subproblems_as_the_interior_point_method_does(monkeypatch):
    monkeypatch.setattr(quadratic, "solve", counted := Mock(wraps=quadratic.solve))
    for model in map(random_subproblem, range(100)):
        step, expected = model.solve(2.0, None), model.interior_point(2.0)
        assert step.move == approx(expected.move, abs=1e-6)
        assert step.multipliers == approx(expected.multipliers, abs=1e-6)
        assert step.broken.tolist() == expected.broken.tolist()
    assert counted.call_count <= 100 + 10


def test_a_near_start_needs_no_subproblem_and_no_rounding_bound(service, monkeypatch):
    forbid(monkeypatch, Subproblem, "solve")
    forbid(monkeypatch, Program, "rounding_errors")
    answer = service.descent("(x - 3)^2 + (y - 4)^2", [0.7, 0.7], constraints=["x^2 + y^2 == 1"])
    assert (answer["status"], answer["x"]) == ("converged", approx([0.6, 0.8], rel=1e-14))
    assert answer["constraints"][0]["multiplier"] == approx(-4)


@pytest.mark.parametrize(
    ("function", "start", "constraints", "bounds", "least"),
    [
        ("cos(x) + (y - 1)^2", [6, 1.5], ["y == 1"], {}, -1),  # to a maximum
        ("(x - 1)^2 + (y - 1)^2", [0.4, 0.4], ["x + y >= 1"], {}, 0),  # to a row that does not bind
        ("(x - 2)^2 + (y - 2)^2", [1.2, 1.2], ["x + y <= 3"], {}, 0.5),  # past one that does
        ("(x - 2)^2 + (y - 2)^2", [1.2, 1.2], ["x == y"], {"x": [0, 1.5]}, 0.5),  # past a bound
        ("(x - y)^2 + exp(y) - e*y", [0.8, 0.7], ["x + y <= 9"], {"x": [0.8, 5]}, 0),  # along one that lets go
    ],
)
def test_newton_steps_that_lead_to_no_minimum_leave_no_trace(service, function, start, constraints, bounds, least):
    start = dict(zip("xy", start, strict=True))
    answer = service.descent(function, start, constraints=constraints, bounds=bounds)
    history = answer["history"]
    assert (answer["status"], answer["value"]) == ("converged", approx(least, abs=1e-12))
    merits = np.array(history["value"]) + 100 * np.array(history["violation"])
    assert (np.diff(merits) <= 1e-12).all()
