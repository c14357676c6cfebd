"""The sparse Jacobians of large programs, and the limits on factoring them."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import splu

from service.endpoints.binding import bind_texts
from service.formula.differentiate import gradient
from service.formula.texts import Text
from service.kernels.jacobians import SparseJacobian
from service.limits import LIMITS
from service.problem.fill import factor_work

RANDOM = np.random.default_rng(0)
DATA = {"A": RANDOM.normal(size=(3, 5)), "g": np.array([4.0, 0, 0, 2, 4, 1])}
POINT = {"x": RANDOM.uniform(1, 2, 5), "s": np.array(0.7), "M": RANDOM.normal(size=(5, 2))}


@pytest.mark.parametrize(
    "text",
    [
        "s*x[::-1]/x + exp(x[0])",
        "A @ x^2 + s",
        "(x @ M)*(M.T @ sin(x))",
        "A @ M*s",
        "(M.T @ M) @ M.T",
        "M*x[:, None] + sum(M^2, axis=0)",
        "max(M, axis=1)*norm(x) + min(x)",
        "where(x > 1.5, sqrt(x - 1.5), s*x)",
        "cumsum(x^2)*diff(x)[0]",
        "x[g]^3",
        "M[g]^2*s",
        "[x[1]*s, 2, prod(x)]",
        "softmax(M, axis=1)",
    ],
)
def test_sparse_derivatives_match_differences(text):
    x = np.concatenate(list(POINT.values()), axis=None)
    texts = [Text(f"u = {text}; sum(u^2)"), Text("u", "/u", "expression")]
    with np.errstate(all="ignore"), bind_texts(texts, DATA, POINT, "/at") as evaluator:
        compiled = evaluator.compiled
        outputs = [compiled.outputs["/u"].value, *gradient(compiled.root, compiled.variables, guarded=True)]
        values = evaluator.routine("outputs", lambda: outputs)
        differences = [(values(x + step) - values(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))]
        found = SparseJacobian(evaluator, "outputs", outputs, compiled.variables)(x).toarray()
    np.testing.assert_allclose(found.T, differences, rtol=1e-5, atol=1e-5)


def _chain(size):
    return sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(size, size))


@pytest.mark.parametrize(
    "couplings",
    [
        _chain(3000),
        sparse.kronsum(_chain(50), _chain(50)),
        sparse.block_array([[_chain(2000), np.ones((2000, 3))], [np.ones((3, 2000)), None]]),
        sparse.random_array((1200, 1200), density=0.005, rng=0),
        sparse.csr_array(np.ones((200, 200))),
    ],
    ids=["chain", "grid", "arrow", "random", "full"],
)
def test_the_work_of_a_factorisation_is_estimated_within_tenfold(couplings):
    matrix = sparse.csc_array(couplings + couplings.T + 1e4 * sparse.eye_array(couplings.shape[0]))
    factor = splu(matrix, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).L
    assert 0.5 < factor_work(matrix) / np.square(np.diff(factor.indptr).astype(float)).sum() < 10


@pytest.mark.parametrize("limit", ["max_factor_work", "max_matrix_entries"])
def test_constraints_past_a_limit_are_refused_and_corners_go_on_without_matrices(service, monkeypatch, limit):
    monkeypatch.setattr(LIMITS, limit, 10_000)
    start = {"x": [1] * 300}
    error = service.refusal("/descent", "sum(x^2)", init_x=start, constraints=["cumsum(x) >= 1"])
    assert (error["code"], limit in error["detail"]) == ("limit_exceeded", True)
    answer = service.descent("sum(x)^2/300 + sum((x - 9)^2) + sum(abs(x))", start, history_every=0)
    assert answer["x"]["x"] == pytest.approx([4.25] * 300)
