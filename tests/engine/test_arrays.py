"""Array formulas against the same text run by NumPy and SciPy."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from scipy import special

from service.endpoints.binding import CACHE

RANDOM = np.random.default_rng(0)
DATA = {"A": RANDOM.normal(size=(4, 3)), "t": RANDOM.uniform(1, 2, 3), "k": np.array(1.5)}
DATA |= {"g": np.array([2, 0, 2, 1]), "h": np.array([1, 1, 1, 0]), "i": np.array(1)}
SHAPES = {"v": (3,), "W": (3, 2), "b": ()}
FORMULAS = {
    "sum((v[1:] - v[:-1])**2) + v[-1]*sum(v[::2]) + sum(v[::-1]*t)": lambda v, t, **_: (
        np.sum(np.diff(v) ** 2) + v[2] * (v[0] + v[2]) + v[::-1] @ t
    ),
    "W[0, 1]*sum(W[:, 0]**2) + sum(W[1])": lambda W, **_: W[0, 1] * np.sum(W[:, 0] ** 2) + np.sum(W[1]),
    "mean(tanh(A @ W + b)**2)": lambda A, W, b, **_: np.mean(np.tanh(A @ W + b) ** 2),
    "sum(sin(W.T @ W)) + sum(sin(v @ W)) + sum((W.T @ v)**2)": lambda W, v, **_: (
        np.sum(np.sin(W.T @ W)) + np.sum(np.sin(v @ W)) + np.sum((W.T @ v) ** 2)
    ),
    "sum(sin(W.T @ A.T)) + sum((t @ W)**2) + sum((W.T @ t)**3) + sum(sin(v @ A.T))": lambda W, A, t, v, **_: (
        np.sum(np.sin(A @ W)) + np.sum((t @ W) ** 2) + np.sum((t @ W) ** 3) + np.sum(np.sin(A @ v))
    ),
    "dot(v, v)*dot(t, v) + dot(v, t)*k": lambda v, t, k, **_: (v @ v + k) * (t @ v),
    "prod(v) + sum(prod(W, axis=0)) + sum(prod(W, axis=1)**2) + prod(W)": lambda v, W, **_: (
        v.prod() + W.prod(0).sum() + (W.prod(1) ** 2).sum() + W.prod()
    ),
    "max(v)*min(W) + sum(max(W, axis=1)*v)": lambda v, W, **_: v.max() * W.min() + W.max(1) @ v,
    "norm(v) + norm(W) + sum(norm(W, axis=-1)*t)": lambda v, W, t, **_: (
        np.linalg.norm(v) + np.linalg.norm(W) + np.linalg.norm(W, axis=1) @ t
    ),
    "logsumexp(v) + sum(logsumexp(W, axis=1)*v) + log(sum(exp(W)))": lambda v, W, **_: (
        special.logsumexp(v) + special.logsumexp(W, axis=1) @ v + special.logsumexp(W)
    ),
    "sum(t*softmax(v)) + log(softmax(W, axis=0))[1, 1] + log(softmax(v)[2])": lambda v, W, t, **_: (
        t @ special.softmax(v) + special.log_softmax(W, axis=0)[1, 1] + special.log_softmax(v)[2]
    ),
    "sum((W - mean(W, axis=1, keepdims=True)*b)**2*v[:, None])": lambda W, b, v, **_: np.sum(
        (W - W.mean(1, keepdims=True) * b) ** 2 * v[:, None]
    ),
    "sum(sin(v[:, None]*v[None, :] + b)) + sum(W + b) + sum(t + b**2)": lambda v, b, W, t, **_: (
        np.sum(np.sin(np.outer(v, v) + b)) + np.sum(W + b) + np.sum(t + b**2)
    ),
    "sum(where(v > 0, v*log(v), b*v)) + sum(clip(W, -0.5, b)**2)": lambda v, b, W, **_: (
        np.sum(np.where(v > 0, v * np.log(np.abs(v)), b * v)) + np.sum(np.minimum(np.maximum(W, -0.5), b) ** 2)
    ),
    "sum(v[g]**3*A[:, 0]) + v[i]*b + sum(v[[0, 2]]**2)*v[len(v) - 1]": lambda v, g, A, b, **_: (
        v[g] ** 3 @ A[:, 0] + v[1] * b + (v[0] ** 2 + v[2] ** 2) * v[2]
    ),
    "sum(sin(W[g])) + sum(W[g, h]**3) + sum(cos(W[:, h] @ A)) + sum(W[g, 1]*W[0, h])": lambda W, g, h, A, **_: (
        np.sin(W[g]).sum() + (W[g, h] ** 3).sum() + np.cos(W[:, h] @ A).sum() + W[g, 1] @ W[0, h]
    ),
    "sum(W[g[:, None], h]**3) + sum(W[i]**2) + sum(log(softmax(W, axis=1)[g, h]))": lambda W, g, h, **_: (
        (W[g[:, None], h] ** 3).sum() + W[1] @ W[1] + special.log_softmax(W, axis=1)[g, h].sum()
    ),
    "sum(t*cumsum(v)**2) + sum(sin(cumsum(W, axis=1))) + sum(cos(cumsum(W, axis=0)))": lambda v, W, t, **_: (
        t @ v.cumsum() ** 2 + np.sin(W.cumsum(1)).sum() + np.cos(W.cumsum(0)).sum()
    ),
    "sum(diff(v)**3)/len(W) + sum(sin(diff(W, axis=0))) + sum(diff(W, axis=1)**2)": lambda v, W, **_: (
        (np.diff(v) ** 3).sum() / 3 + np.sin(np.diff(W, axis=0)).sum() + (np.diff(W) ** 2).sum()
    ),
    "[b*v[0], 2, sin(b)] @ v + sum(sin([v, t*b] @ W)) + norm(concat(v, b, 1))": lambda v, b, t, W, **_: (
        np.array([b * v[0], 2, np.sin(b)]) @ v + np.sin(np.array([v, t * b]) @ W).sum() + np.sqrt(v @ v + b * b + 1)
    ),
    "sum(sin(W @ [[b], [2]])) + sum(([[b, 1]]*W)**2)": lambda W, b, **_: (
        np.sin(W @ [b, 2]).sum() + ((W * [b, 1]) ** 2).sum()
    ),
    # A square matrix, where an axis that is printed wrongly would still fit.
    "sum(max(W @ W.T/v, axis=1)) + sum(norm(W @ W.T + v, axis=1))": lambda W, v, **_: (
        (W @ W.T / v).max(1).sum() + np.linalg.norm(W @ W.T + v, axis=1).sum()
    ),
}
POINTS = RANDOM.normal(size=(9, 10))
SENT = {name: value.tolist() for name, value in DATA.items()}


def named(x):
    return {"v": x[:3], "W": x[3:9].reshape(3, 2), "b": x[9]}


def as_point(x):
    return {name: value.tolist() for name, value in named(x).items()}


def flat(point):
    return np.concatenate([np.ravel(point[name]) for name in SHAPES])


def differences(function, x, h):
    return np.array([(function(x + h * axis) - function(x - h * axis)) / (2 * h) for axis in np.eye(len(x))])


@pytest.mark.parametrize("text", FORMULAS)
def test_derivatives_match_differences_of_numpy(service, text):
    def reference(x):
        return FORMULAS[text](**named(x), **DATA)

    x = POINTS[0]
    answer = service.gradient(text, as_point(x), data=SENT, include=["hessian"])
    assert answer["value"] == pytest.approx(reference(x), rel=1e-13)
    np.testing.assert_allclose(flat(answer["gradient"]), differences(reference, x, 1e-6), atol=1e-7)
    hessian = differences(lambda near: differences(reference, near, 1e-4), x, 1e-4)
    np.testing.assert_allclose(answer["hessian"], hessian, atol=1e-4)


@pytest.mark.parametrize("text", FORMULAS)
def test_a_batch_matches_its_points_one_by_one(service, text):
    points = list(map(as_point, POINTS))
    together = service.ask("/gradient", text, points=points, data=SENT, include=["hessian"])
    for i, point in enumerate(points):
        alone = service.gradient(text, point, data=SENT, include=["hessian"])
        np.testing.assert_allclose(flat(together["gradient"][i]), flat(alone["gradient"]), atol=1e-12)
        np.testing.assert_allclose(together["hessian"][i], alone["hessian"], atol=1e-11)


@pytest.mark.parametrize("text", [text for text in FORMULAS if "where" not in text])
def test_printed_gradients_parse_back(service, text):
    point = as_point(POINTS[1])
    answer = service.gradient(text, point, data=SENT, include=["formulas"])
    assert service.gradient(answer["formulas"]["function"], point, data=SENT)["value"] == answer["value"]
    for name, printed in answer["formulas"]["gradient"].items():
        *definitions, result = printed.split("; ")
        weights = RANDOM.normal(size=SHAPES[name])
        weighted = "; ".join([*definitions, f"sum(weights*({result}))"])
        got = service.gradient(weighted, point, data={**SENT, "weights": weights.tolist()})["value"]
        assert got == pytest.approx(np.sum(weights * answer["gradient"][name]), abs=1e-12)


@pytest.mark.parametrize(
    ("index", "words"),
    [
        ([0, 3], "0 to 2, but g holds 3 in element [1]"),
        ([-1, 0], "holds -1"),
        ([0, 0.5], "0.5"),
        ([1, 3], "counts from 1"),
    ],
)
def test_each_request_has_its_indices_checked(service, index, words):
    assert service.gradient("sum(a[g])", [1, 2, 4], data={"g": [2, 2]})["gradient"] == [0, 0, 2]
    error = service.refusal("/gradient", "sum(a[g])", at=[1, 2, 4], data={"g": index})
    assert (error["code"], error["pointer"]) == ("bad_index", "/data/g")
    assert words in error["detail"]


def test_a_descent_fits_one_level_for_each_group(service):
    data = {"g": [1, 2, 1, 3, 2], "y": [1, 5, 3, 7, 6]}
    assert service.descent("sum((y - a[g - 1])^2)", [0, 0, 0], data=data)["x"] == pytest.approx([2, 5.5, 7])


def test_many_threads_get_right_answers_for_one_formula(server):
    # A body this long runs in a slot's thread, and a short one on the event loop.
    def ask(case):
        t = np.linspace(0, 1, 4000 if case % 3 else 50)
        body = {"function": "sum(sin(a*t + b)*t + a*b)", "at": {"a": case, "b": 1}, "data": {"t": t.tolist()}}
        answer = client.post("/gradient", json=body).json()
        return answer["gradient"]["a"], np.sum(np.cos(case * t + 1) * t * t + 1)

    with httpx.Client(base_url=server) as client, ThreadPoolExecutor(12) as threads:
        got, expected = zip(*threads.map(ask, range(300)), strict=True)
    assert got == pytest.approx(expected)


def test_the_cache_holds_programs_within_its_size_and_never_answers(service, monkeypatch):
    monkeypatch.setattr(CACHE, "capacity", 200_000)
    for i in range(60):
        for a in (2, 3):
            assert service.derivative(f"a*x + {i}", 1, data={"a": a})["derivative"] == a
    assert 0 < CACHE.used <= 200_000


@pytest.mark.parametrize("count", [1, 2, 127, 128])
def test_flat_points_are_answered_in_order(service, count):
    x, y = points = np.random.default_rng(0).normal(size=(2, count))
    answer = service.ask("/gradient", "x*y + y", points=points.T.tolist(), include=["hessian"])
    np.testing.assert_array_equal(answer["gradient"], np.column_stack([y, x + 1]))
    assert answer["hessian"] == [[[0, 1], [1, 0]]] * count


@pytest.mark.parametrize(
    ("points", "pointer"),
    [([[1, 2], [3]], "/points/1"), ([[1, 2], [3, True]], "/points/1/1"), ([[1, 2], 3], "/points/1"), ([], "/points")],
)
def test_a_bad_point_among_flat_ones_is_pointed_at(service, points, pointer):
    assert service.refusal("/gradient", "x*y", points=points)["pointer"] == pointer
