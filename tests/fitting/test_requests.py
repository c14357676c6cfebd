"""How /fit tells columns from parameters, and what it refuses."""

import pytest

DATA = {"time": [0, 1, 2, 3], "y": [1, 3, 5, 7], "dose": [1, 1, 2, 3], "site": list("aabb")}
LINE = "y = a + b*time"


def test_letter_case_is_ignored_where_the_model_would_be_incomplete(fit):
    answer = fit("Y = a + b*Time", DATA)
    assert (answer["parameters"], answer["columns"]) == (pytest.approx({"a": 1, "b": 2}), ["y", "time"])
    assert [note["code"] for note in answer["notes"]] == ["letter_case"]


def test_a_start_marks_a_name_as_a_parameter(fit):
    assert fit("y = Dose + b*time", DATA, start={"Dose": 1})["parameters"] == pytest.approx({"Dose": 1, "b": 2})


def test_a_lone_number_is_a_constant(fit):
    assert fit("y = a + g*b*time", DATA | {"g": 4})["parameters"] == pytest.approx({"a": 1, "b": 0.5})


@pytest.mark.parametrize(
    ("model", "fields", "pointer", "words"),
    [
        (None, {}, "/model", "either a model"),
        (LINE, {"log_likelihood": "a*y"}, "/model", "either a model"),
        ("y = a + b*t", {}, "/model", "time, y, dose, site"),
        ("y/dose = a + b*t", {}, "/model", "time, y, dose, site"),
        ("z = a + b*time", {}, "/model", "z is no column"),
        ("y - a = b*time", {}, "/model", "a is no column"),
        ("u = y - a; u = b*time", {}, "/model", "only data"),
        ("y = a*time + Dose", {}, "/model", "unused column dose"),
        ("y = a*dose + b*tmie", {}, "/model", "unused column time"),
        ("y = 2*time", {}, "/model", "no parameter"),
        ("y = p[0] + p[1]*time", {}, "/model", "length from start"),
        ("y = a*sum(time)", {}, "/model", "for each of 4 rows"),
        ("log(time) = a*y", {}, "/model", "row 0"),
        ("y = a*log(time)", {}, "/model", "log(time) is undefined"),
        (LINE, {"start": {"c": 1}}, "/start", "Those are a, b"),
        (LINE, {"sigma": "time"}, "/sigma", "row 0"),
        (LINE, {"sigma": "a"}, "/sigma", "only data"),
        (LINE, {"sigma": "sd"}, "/sigma", "no such column"),
        (LINE, {"weights": "1 - time"}, "/weights", "row 2"),
        (LINE, {"weights": 0}, "/weights", "Every row"),
        (LINE, {"sigma": 1, "weights": 1}, "/weights", "not both"),
        (LINE, {"by": "place"}, "/by", "no column place"),
        (LINE, {"by": "time"}, "/by", "as many rows"),
        (LINE, {"shared": ["b"]}, "/shared", "by"),
        ("y = a + b*(time - mean(time))", {"by": "site", "shared": ["b"]}, "/shared", "each row by itself"),
        (LINE, {"derived": {"r": "a/c"}}, "/derived/r", "no such column or parameter"),
        (LINE, {"predict": {"t": [1]}}, "/predict", "none of the model's columns"),
        ("y = a*dose + b*time", {"predict": {"time": [1]}}, "/predict", "lacks dose"),
        ("y = a*cumsum(time)", {"predict": {"time": [1]}}, "/predict", "depends on the other rows"),
        (LINE, {"loss": "huber", "include": ["profile"]}, "/include", "no likelihood"),
        (None, {"log_likelihood": "-(y - m)^2", "sigma": 1}, "/sigma", "no residuals"),
    ],
)
def test_refusals_name_the_cause(fit, model, fields, pointer, words):
    error = fit.refusal(model, DATA, **fields)
    assert (error["pointer"], words in error["detail"]) == (pointer, True), error


def test_columns_must_be_equally_long(fit):
    assert "time has 4 rows, and y has 2" in fit.refusal(LINE, DATA | {"y": [1, 2]})["detail"]


@pytest.mark.parametrize("naming", [{"start": {"e": 1}}, {"bounds": {"e": [0, None]}}])
def test_e_is_a_parameter_if_the_request_names_it(fit, naming):
    answer = fit("y = d + e*time", DATA, **naming)
    assert (answer["parameters"], answer["notes"]) == (pytest.approx({"d": 1, "e": 2}), [])


@pytest.mark.parametrize(("model", "noted"), [("y = d + e*time", True), ("y = d*e^(k*time)", False)])
def test_a_note_tells_when_a_bare_e_was_the_constant(fit, model, noted):
    assert ("constant" in [note["code"] for note in fit(model, DATA)["notes"]]) == noted


def test_a_row_outside_the_domain_is_counted_as_in_the_table(fit):
    error = fit.refusal("y = a + b*log(x)", {"x": [5, 1, 0, 2, 3], "y": [None, 1, 2, 3, 4]})
    assert "log(x) is undefined in row 2" in error["detail"]


def test_a_list_of_sigmas_is_pointed_to_the_data(fit):
    error = fit.refusal(LINE, DATA, sigma=[1, 1, 2, 2])
    assert (error["pointer"], "as a column" in error["detail"]) == ("/sigma", True)
