"""POST /jacobian, against Jacobians that are known in closed form."""

import sys

import numpy as np
import pytest
from scipy import special

from service.calculus import precise
from service.endpoints.jacobian import JacobianAnswer
from service.formula.graph import Graph
from service.formula.layout import Layout
from service.formula.operations import OPERATIONS
from service.kernels.compiled import Compiled

T = np.array([0.0, 1.0, 2.5, 4.0])


def ask(service, function, at, **fields):
    answer = service.ask("/jacobian", function, at=at, **fields)
    JacobianAnswer.model_validate(answer)
    return answer


@pytest.mark.parametrize(("method", "tolerance"), [("exact", 1e-14), ("central", 1e-7)])
def test_polar_coordinates(service, method, tolerance):
    answer = ask(service, "[r*cos(p), r*sin(p), 2]", {"r": 3, "p": 0.5}, method=method)
    c, s = np.cos(0.5), np.sin(0.5)
    assert (answer["variables"], answer["notes"]) == (["r", "p"], [])
    np.testing.assert_allclose(answer["value"], [3 * c, 3 * s, 2])
    np.testing.assert_allclose(answer["jacobian"], [[c, -3 * s], [s, 3 * c], [0, 0]], rtol=tolerance)


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        ("softmax(x)", T, np.diag(special.softmax(T)) - np.outer(special.softmax(T), special.softmax(T))),
        ("cumsum(x)", T, np.tri(4)),
        ("concat(diff(x), sum(x))", T, np.vstack([np.diff(np.eye(4), axis=0), np.ones(4)])),
        ("f(a, k) = a*exp(-k*t)", [2, 0.5], np.column_stack([np.exp(-T / 2), -2 * T * np.exp(-T / 2)])),
        ("W @ t[1:3]", np.ones((2, 2)), np.kron(np.eye(2), T[1:3])),
        ("[[x], [x*y]]", [2, 3], [[1, 0], [3, 2]]),
        ("[x^2]", 3, [[6]]),
        ("t + 0*x", 3, np.zeros((4, 1))),
    ],
)
def test_a_row_for_each_output(service, function, at, expected):
    answer = ask(service, function, np.array(at).tolist(), data={"t": T.tolist()})
    np.testing.assert_allclose(answer["jacobian"], expected, atol=1e-15)


def test_an_item_of_a_list_keeps_its_digits_beside_a_hole(service):
    assert ask(service, "[(exp(x) - 1)/x, x]", -1e-12)["jacobian"] == [[pytest.approx(0.5)], [1]]


def test_a_corner_spoils_only_its_entry(service):
    answer = ask(service, "[x + y, abs(x) + y]", [0, 1])
    assert answer["jacobian"] == [[1, 1], [None, 1]]
    assert [(note["code"], note["index"]) for note in answer["notes"]] == [("corner", 1)]


def test_formulas_take_the_form_of_the_point(service):
    formulas = ask(service, "[x*y, x^2]", [1, 2], include=["formulas"])["formulas"]
    assert formulas == {"function": "[x*y, x**2]", "jacobian": [["y", "x"], ["2*x", "0"]]}


def test_formulas_of_a_vector_give_its_rows(service):
    answer = ask(service, "cumsum(x)*x", [1, 2, 4], include=["formulas"])
    rows = [ask(service, text, {"x": [1, 2, 4]})["value"] for text in answer["formulas"]["jacobian"]]
    assert rows == answer["jacobian"] == [[2, 0, 0], [2, 5, 0], [4, 4, 11]]


@pytest.mark.parametrize(
    ("function", "at", "words"),
    [
        ("[x, 1 + log(x)]", -1, "log(x) is undefined"),
        ("W*W", [[1, 2], [3, 4]], "reshape(..., 4)"),
        ("x^2", [1] * 2000, "max_answer_size"),
    ],
    ids=["undefined", "matrix", "too large"],
)
def test_refusals(service, function, at, words):
    assert words in service.refusal("/jacobian", function, at=at)["detail"]


@pytest.mark.parametrize("name", ["x{}", "x[{}]"])
def test_a_row_at_a_root_takes_only_its_own_variables_through_mpmath(service, monkeypatch, name):
    widths, evaluate = [], precise.evaluate
    monkeypatch.setattr(
        precise, "evaluate", lambda tape, *rest: widths.append(len(tape.outputs)) or evaluate(tape, *rest)
    )
    names = [name.format(i) for i in range(30)]
    equations = [f"{a}^2*{b} - 1" for a, b in zip(names, [*names[1:], names[0]], strict=True)]
    answer = ask(service, f"[{', '.join(equations)}]", [1] * 30)
    np.testing.assert_array_equal(answer["jacobian"], 2 * np.eye(30) + np.roll(np.eye(30), 1, axis=1))
    assert max(widths) == 3


def test_a_formula_with_a_memo_of_itself_for_each_row_is_freed():
    x = Graph(OPERATIONS).input("x")
    compiled = Compiled("x", x, [x], [], Layout(["x"], [()], "whole"), {})
    for row in range(sys.getrecursionlimit()):
        compiled.memo(row, lambda: compiled)
    compiled.clear()
    assert x.graph.nodes == {}
