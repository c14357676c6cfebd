"""The OpenAPI document is current, and real answers keep to it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from service.api.endpoint import ENDPOINTS

FILE = Path(__file__).parents[2] / "openapi" / "openapi.json"
DOCUMENT = json.loads(FILE.read_text())
BOWL = {"function": "x**2 + 2*y**2", "init_x": [1, 2]}
LINE = {"function": "sum((y - a*t - b)**2)", "data": {"t": [1, 2, 3], "y": [2, 4, 7]}, "init_x": {"a": 1, "b": 0}}
EXTRAS = {"include": ["formulas", "hessian"]}


def test_the_file_is_current(client):
    assert client.get("/openapi.json").json() == DOCUMENT, "Run scripts/openapi"


@pytest.mark.parametrize(("path", "media_type"), [(p, m) for p, e in ENDPOINTS.items() for m in e.renderers])
def test_each_example_is_answered_in_each_documented_form(client, path, media_type):
    operation = DOCUMENT["paths"][path]["post"]
    example = operation["requestBody"]["content"]["application/json"]["example"]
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


def test_generated_requests_get_documented_replies(server, tmp_path):
    # A request can fit the schema and still be no formula, so acceptance is not checked.
    options = "--checks all --exclude-checks positive_data_acceptance --seed 1 --max-examples 40 --no-color"
    command = [sys.executable, "-m", "schemathesis.cli", "run", FILE, "--url", server, *options.split()]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr
