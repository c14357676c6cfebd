"""Several texts in one graph: expressions, relations and models."""

import numpy as np
import pytest

from service.endpoints.binding import bind_texts
from service.errors import RequestError
from service.formula.names import outline
from service.formula.texts import Text
from service.formula.tokens import tokenize
from service.kernels.faults import find_fault

DATA = {"t": np.array([1.0, 2.0]), "y": np.array([3.0, 7.0])}


def sides(texts, point, data=None):
    with bind_texts(texts, data or {}, point, "/at") as evaluator:
        output = evaluator.compiled.outputs[texts[-1].pointer]
        x = np.concatenate(list(point.values()), axis=None) if isinstance(point, dict) else point.ravel()
        return evaluator.routine("sides", lambda: output.sides)(x).tolist(), output.operators


def relation(source):
    return Text(source, "/constraints/0", "relation")


def test_a_further_text_reads_the_definitions_and_the_named_result():
    texts = [Text("r = y - a*t; loss = sum(r^2)"), Text("r + loss", "/track/r", "expression")]
    assert sides(texts, np.array(1.0), DATA) == ([31, 34], ())


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x = 2*y", ([1, 4], ("==",))),
        ("0 < x + y <= 5", ([0, 3, 5], ("<=", "<="))),
        ("u = x*y; abs(u) = y", ([2, 2], ("==",))),
        ("y ≥ x", ([2, 1], (">=",))),
    ],
)
def test_a_relation_gives_its_sides_with_no_function(source, expected):
    assert sides([relation(source)], np.array([1.0, 2.0])) == expected


@pytest.mark.parametrize(("source", "position"), [("x - 1", 0), ("x != 1", 2), ("x <= q", 5), ("x <= 1 ?", 7)])
def test_an_error_points_into_its_own_text(source, position):
    with pytest.raises(RequestError) as caught:
        sides([Text("x^2"), relation(source)], {"x": np.array(1.0)})
    assert (caught.value.pointer, caught.value.position) == ("/constraints/0", position)


def test_a_fault_points_into_the_text_that_wrote_it():
    with bind_texts([Text("x^2"), relation("1 <= log(x)")], {}, np.array(1.0), "/at") as evaluator:
        fault = find_fault(evaluator, np.array([-1.0]), evaluator.compiled.outputs["/constraints/0"].value)
    assert (fault.pointer, fault.position) == ("/constraints/0", 5)


@pytest.mark.parametrize("source", ["y = b*t + a", "y ~ b*t + a", "y(t) = b*t + a", "u = b*t; abs(y) = u + a"])
def test_a_model_gives_its_sides_and_free_names(source):
    text = Text(source, "/model", "model")
    found = outline([(text, tokenize(text))], DATA)
    assert (found.free, found.observed) == (["b", "a"], ["y"])
    assert sides([text], {"b": np.array(2.0), "a": np.array(1.0)}, DATA)[0] == [3, 7, 3, 5]


def test_in_a_model_a_usual_coefficient_before_a_bracket_is_a_parameter():
    text = Text(r"y = \frac{L}{1+e^{-k(t-t_0)}} + H(t - 1)", "/model", "model")
    assert outline([(text, tokenize(text, DATA))], DATA).free == ["L", "k", "t_0"]
