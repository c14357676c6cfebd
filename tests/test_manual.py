"""The examples in the README and the manual run, and their tables match the declarations."""

import json
import re
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from typing import get_args

import pytest

from service.endpoints import requests
from service.formula.functions import FUNCTIONS
from service.solvers.rules import RULES
from service.verdict.endings import Status

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block that calls the service, and the block straight after it, if any, with what it prints.
EXAMPLE = re.compile(r"```(sh|python|js)\n([^`]*localhost:8000/[^`]*)```\n(?:```(json|text)\n([^`]*)```)?")
RUNNERS = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"], "js": ["node", "--input-type=module", "-e"]}
EXAMPLES = [
    pytest.param(*match.groups(), id=f"{page.stem}-{number}")
    for page in PAGES
    for number, match in enumerate(EXAMPLE.finditer(page.read_text(encoding="utf-8")))
    if match[1] != "sh" or match[2].startswith("curl")
]


def manual(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def abridged(actual, shown):
    """`actual` with only the fields and digits that the manual shows. "..." stands for more items."""
    if isinstance(shown, dict) and isinstance(actual, dict):
        return {key: abridged(actual.get(key), value) for key, value in shown.items()}
    if isinstance(shown, list) and isinstance(actual, list):
        if shown[-1:] == ["..."]:
            actual = [*actual[: len(shown) - 1], "..."]
        return [abridged(*pair) for pair in zip(actual, shown, strict=True)]
    if isinstance(shown, Decimal) and isinstance(actual, float):
        return Decimal(actual).quantize(shown)
    return actual


@pytest.mark.parametrize(("language", "code", "kind", "shown"), EXAMPLES)
def test_examples(server, tmp_path, language, code, kind, shown):
    if not shutil.which("curl" if language == "sh" else RUNNERS[language][0]):
        pytest.skip(f"nothing here runs this {language} example")
    code = code.replace("localhost:8000", server.removeprefix("http://"))
    if language == "sh" and not shown:
        code = code.replace("curl ", "curl --fail ")
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    run = subprocess.run([*RUNNERS[language], code], capture_output=True, encoding="utf-8", cwd=tmp_path, timeout=60)
    assert run.returncode == 0, run.stderr
    if kind == "json":
        expected = json.loads(shown.replace(", ...]", ', "..."]'), parse_float=Decimal)
        assert abridged(json.loads(run.stdout), expected) == expected
    elif kind == "text":
        assert run.stdout.splitlines() == shown.splitlines()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_function_is_listed():
    table = manual("formulas.md").partition("## Functions")[2].partition("\n\nReductions")[0]
    assert set(re.findall(r"`(\w+)`", table)) == set(FUNCTIONS)


def test_typed_forms_are_read_as_listed(client):
    def value(text):
        return client.post("/derivative", json={"function": text, "at": 0.7}).json()["value"]

    table = manual("formulas.md").partition("## As people type")[2].partition("## Refused")[0]
    rows = [re.findall(r"`([^`]+)`", row) for row in table.splitlines() if row.startswith("| `")]
    assert rows
    for *typed, clean in rows:
        assert [value(text) for text in typed] == [value(clean)] * len(typed)


def test_every_field_is_listed():
    models = (requests.DerivativeRequest, requests.GradientRequest, requests.DescentRequest)
    listed = set(re.findall(r"^\| `(\w+)` \|", manual("api.md"), re.MULTILINE))
    assert {field for model in models for field in model.model_fields} <= listed


def test_optimizers_and_statuses_are_listed_with_their_defaults():
    page = manual("optimizers.md")
    assert set(get_args(requests.Optimizer)) == {*RULES, "auto"}
    for name, rule in RULES.items():
        options = ", ".join(f"`{option}` {value:g}" for option, value in rule.options.items())
        assert f"| `{name}` | {rule.lr:g} | {options} |".replace("  ", " ") in page
    assert [status for status in get_args(Status) if f"| `{status}` |" not in page] == []
