"""The examples of /docs show what the service really answers."""

import json
from typing import get_args
from unittest.mock import ANY

import pytest

from service.api.endpoint import ENDPOINTS
from service.api.reference import ANSWERS, STATUSES, TOPICS
from service.verdict.endings import Status

# These follow the solver's path, which rounding can change.
INCIDENTAL = {"steps", "count"}


def alike(shown):
    if isinstance(shown, dict):
        return {key: ANY if key in INCIDENTAL else alike(item) for key, item in shown.items()}
    if isinstance(shown, list):
        return list(map(alike, shown))
    return pytest.approx(shown, rel=1e-5, abs=1e-6) if isinstance(shown, float) else shown


@pytest.mark.parametrize(("path", "title"), [(path, title) for path in ENDPOINTS for title in TOPICS[path].examples])
def test_an_example_has_the_answer_that_is_shown(client, path, title):
    reply = client.post(path, json=TOPICS[path].examples[title])
    assert reply.json() == alike(json.loads(ANSWERS.read_text())[path][title]), "Run scripts/examples.py"
    ENDPOINTS[path].answer_model.model_validate_json(reply.content, strict=True)


def test_every_status_is_explained():
    assert set(STATUSES) == set(get_args(Status))
