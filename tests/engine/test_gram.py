"""Hessians of linear predictors, which are computed in another order."""

import numpy as np
import pytest
from scipy import special

from service.endpoints.binding import bind_texts
from service.formula import gram
from service.formula.graph import walk
from service.formula.texts import Text
from service.kernels.evaluator import directions
from service.kernels.objective import Objective

ROWS = 600
RANDOM = np.random.default_rng(0)
DATA = {"X": RANDOM.normal(size=(ROWS, 4)), "Z": RANDOM.normal(size=(ROWS, 3)), "y": RANDOM.random(ROWS)}
POINT = {"w": RANDOM.normal(0, 0.3, 4), "v": RANDOM.normal(0, 0.3, 3), "b": np.array(0.4)}
X0 = np.concatenate(list(POINT.values()), axis=None)


def hessians(formula):
    """The Hessian; the same from plain products; and whether any long vector still depends on the direction."""
    with np.errstate(all="ignore"), bind_texts([Text(formula, "/function")], DATA, POINT, "/at") as evaluator:
        objective = Objective(evaluator)
        found = objective.second_order(X0)[2], objective.hessian_product(X0, np.eye(len(X0)))
        order = walk(objective.plain._column_nodes())
        moving = gram.depending_on(order, directions(evaluator.compiled).values())
        return *found, any(node.size >= ROWS for node in moving)


def test_a_logistic_hessian_is_the_weighted_gram_matrix():
    found, _, long = hessians("z = X @ w - Z @ v + b; sum(log(1 + exp(z)) - y*z)")
    design = np.column_stack([DATA["X"], -DATA["Z"], np.ones(ROWS)])
    p = special.expit(design @ X0)
    np.testing.assert_allclose(found, design.T * (p * (1 - p)) @ design, rtol=1e-12, atol=1e-12)
    assert not long


@pytest.mark.parametrize(
    ("formula", "reordered"),
    [
        ("mean(exp(X @ w + b) - y*(X @ w + b)) + sum(w**4) + v @ v", True),
        ("sum((y - X @ w)**2/exp(Z @ v) + Z @ v)/b", True),
        ("log(sum(exp(-(X @ tanh(w))*b))) + y @ sin(Z @ v)", True),
        ("sum(cos(X @ w - mean(X @ w)))*sum(v)", True),
        ("sum(sin(cumsum(X @ w)/100)) + b*sum(cos(Z @ v))", False),
        ("z = X @ w; sum(tanh(z[1:] - z[:-1]*b))", False),
        ("sum(where(y > 0.5, exp(X @ w), sqrt(0.5 - y + (Z @ v)**2)))", True),
        ("sum(sin(w @ X.T + b))", False),
    ],
)
def test_reordering_keeps_the_hessian(formula, reordered):
    found, plain, long = hessians(formula)
    np.testing.assert_allclose(found, plain, rtol=0, atol=1e-13 * np.abs(plain).max())
    assert long != reordered
