"""What counts as an observation and as a parameter in the `fit` of /descent."""

import numpy as np
import pytest
from scipy.optimize import curve_fit

T = np.array([0.0, 1, 2, 4, 8, 12])
Y = np.array([0.0, 3.2, 5.1, 6.6, 8.1, 8.4])
SQUARES = "sum((y - V*t/(K + t))^2)"


def saturation(t, v, k):
    return v * t / (k + t)


def expected_errors(model, t, y):
    return np.sqrt(curve_fit(model, t, y, xtol=1e-14, ftol=1e-14)[1].diagonal())


def descend(client, function, data=None, **fields):
    request = {"function": function, "init_x": {"V": 8, "K": 2}, "include": ["fit"], **fields}
    return client.post("/descent", json=request | {"data": {"t": T.tolist(), "y": Y.tolist(), **(data or {})}}).json()


def errors(answer):
    return list(answer["fit"]["standard_errors"].values())


def test_a_blank_at_the_origin_is_an_observation(client):
    assert errors(descend(client, SQUARES)) == pytest.approx(expected_errors(saturation, T, Y), rel=1e-5)


@pytest.mark.parametrize(
    "function", ["sum(w*(y - m)^2)", "sum((w*(y - m))^2)", "sum((w*y - w*m)^2)", "sum(where(w, y - m, 0)^2)"]
)
def test_a_row_of_weight_zero_is_no_observation(client, function):
    answer = descend(client, f"m = V*t/(K + t); {function}", {"w": [1, 1, 1, 1, 1, 0]})
    assert errors(answer) == pytest.approx(expected_errors(saturation, T[:5], Y[:5]), rel=1e-5)


@pytest.mark.parametrize("penalty", ["1e-9*(V^2 + K^2)", "small*(V - 9)^2", "small*sum((d*K)^2)"])
def test_a_penalty_is_no_observation(client, penalty):
    answer = descend(client, f"{SQUARES} + {penalty}", {"small": 1e-9, "d": [1, 2]})
    assert errors(answer) == pytest.approx(expected_errors(saturation, T, Y), rel=1e-5)
    assert [note["code"] for note in answer["notes"]] == ["penalty"]


def test_squares_written_one_by_one_are_observations(client):
    answer = descend(client, " + ".join(f"({y} - V*{t}/(K + {t}))^2" for t, y in zip(T, Y, strict=True)))
    assert errors(answer) == pytest.approx(expected_errors(saturation, T, Y), rel=1e-5)


def test_a_pinned_variable_is_a_constant(client):
    answer = descend(client, SQUARES, bounds={"K": [2, 2]})
    assert errors(answer) == pytest.approx([*expected_errors(lambda t, v: saturation(t, v, 2), T, Y), 0], rel=1e-5)
    assert (answer["fit"]["degrees_of_freedom"], answer["notes"]) == (5, [])
