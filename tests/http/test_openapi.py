"""The OpenAPI document is current, and real answers keep to it."""

import copy
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from service.api.endpoint import ENDPOINTS

FILE = Path(__file__).parents[2] / "openapi" / "openapi.json"
DOCUMENT = json.loads(FILE.read_text())
EXAMPLES = os.environ.get("SCHEMATHESIS_EXAMPLES", "40")
FORMULAS = ["sum(x**2)", "sum(abs(x))", "sum(log(x))", "sum(1/x)", "sum(exp(x))", "sum((sin(x) - 2)**2)", "max(x)", "1"]
VECTORS = ["x**2", "abs(x)", "[sum(log(x)), max(x)]", "cumsum(1/x)"]
COLUMN = {"type": "array", "minItems": 6, "maxItems": 6, "items": {"type": "number"}}
REAL_FIT = {
    "model": {"enum": ["y = a*t + b", "y = a*exp(-b*t) + c", "log(y) = a*t^b", "y = a*sin(b*t)", "y = a*t/(b + t)"]},
    "data": {
        "type": "object",
        "properties": {"t": COLUMN, "y": COLUMN},
        "required": ["t", "y"],
        "additionalProperties": False,
    },
    "sigma": {"enum": [None, 0.1, "abs(y)"]},
    "derived": {"enum": [{}, {"ratio": "a/b"}]},
    "predict": {"enum": [None, {"t": [0, -1, 1e300]}]},
}
UNLIKELY_AT_RANDOM = [
    *["data", "bounds", "starts", "options", "points", "view", "constraints", "track", "state", "batch_data"],
    *["log_likelihood", "start", "weights", "by", "shared"],
]
BOWL = {"function": "x**2 + 2*y**2", "init_x": [1, 2]}
LINE = {"function": "sum((y - a*t - b)**2)", "data": {"t": [1, 2, 3], "y": [2, 4, 7]}, "init_x": {"a": 1, "b": 0}}
EXTRAS = {"include": ["formulas", "hessian"]}


def test_the_file_is_current(client):
    assert client.get("/openapi.json").json() == DOCUMENT, "Run scripts/openapi"


@pytest.mark.parametrize(("path", "media_type"), [(p, m) for p, e in ENDPOINTS.items() for m in e.renderers])
def test_each_example_is_answered_in_each_documented_form(client, path, media_type):
    operation = DOCUMENT["paths"][path]["post"]
    example = next(iter(operation["requestBody"]["content"]["application/json"]["examples"].values()))["value"]
    reply = client.post(path, json=example, headers={"Accept": media_type})
    assert (reply.status_code, reply.headers["content-type"].partition(";")[0]) == (200, media_type)
    assert media_type in operation["responses"]["200"]["content"]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/derivative", {"function": "x**3", "at": 2, "order": 2, "include": ["formulas"]}),
        ("/derivative", {"function": "abs(x)", "at": 0}),
        ("/derivative", {"function": "log(x)", "at": [-1, 1], "method": "central"}),
        ("/gradient", {"function": "x**2", "at": 3, **EXTRAS}),
        ("/gradient", {"function": "abs(x)*y", "at": [0, 1], **EXTRAS}),
        ("/gradient", {"function": "a*sum(W**2)", "at": {"a": 1, "W": [[1, 2], [3, 4]]}, **EXTRAS}),
        ("/gradient", {"function": "log(x*y)", "points": [{"x": 1, "y": 2}, {"x": -1, "y": 2}], **EXTRAS}),
        ("/descent", BOWL | {"lr": 10, "step_num": 1000, "include": ["formulas"]}),
        ("/descent", BOWL | {"history_every": 0, "runs": [{"lr": 0.1}, {"optimizer": "adam"}, {}]}),
        ("/descent", BOWL | {"starts": 4, "bounds": {"x": [-2, 2], "y": [1, 3]}}),
        ("/descent", LINE | {"include": ["fit"]}),
        ("/descent", LINE | {"include": ["fit"], "function": "sum((y - a*b*t)**2)"}),
        ("/descent", {"function": "sqrt(x)", "init_x": 1, "lr": 5}),
    ],
)
def test_answers_keep_to_their_models(client, path, fields):
    reply = client.post(path, json=fields)
    answer = ENDPOINTS[path].answer_model.model_validate_json(reply.content, strict=True)
    assert answer.model_dump(exclude_unset=True) == reply.json()


def run_schemathesis(file, url, folder, *more):
    # A request can fit the schema and still be no formula, so acceptance is not checked.
    options = "--checks all --exclude-checks positive_data_acceptance --seed 1 --no-color"
    command = [sys.executable, "-m", "schemathesis.cli", "run", file, "--url", url, *options.split(), *more]
    return subprocess.run([*command, "--max-examples", EXAMPLES], cwd=folder, capture_output=True, text=True)


def test_generated_requests_get_documented_replies(server, tmp_path):
    run = run_schemathesis(FILE, server, tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr


def test_generated_requests_with_real_formulas_get_documented_replies(server, tmp_path):
    """Random text is seldom a formula or a name, so the test above seldom gets past the parser."""
    narrowed = copy.deepcopy(DOCUMENT)
    schemas = narrowed["components"]["schemas"]
    schemas["Point"] = schemas["Values"]
    del narrowed["paths"]["/table"]
    for path in narrowed["paths"].keys() & ENDPOINTS.keys():
        endpoint = ENDPOINTS[path]
        schema = schemas[endpoint.request_model.__name__]
        for name in UNLIKELY_AT_RANDOM:
            schema["properties"].pop(name, None)
        given = REAL_FIT if path == "/fit" else {"function": {"enum": VECTORS if path == "/jacobian" else FORMULAS}}
        schema["properties"] |= given | {"time_limit": {"const": 0.05}}
        needed = {"function", "model", "data", "time_limit", "at", "init_x"}
        schema["required"] = sorted(needed & schema["properties"].keys())
        narrowed["paths"][path]["post"]["requestBody"]["content"].pop("multipart/form-data", None)
    (tmp_path / "narrowed.json").write_text(json.dumps(narrowed))
    run = run_schemathesis("narrowed.json", server, tmp_path, "--mode", "positive", "--phases", "fuzzing")
    assert run.returncode == 0, run.stdout + run.stderr
