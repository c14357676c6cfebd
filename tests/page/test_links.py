"""Links, Back, and what becomes of typed text."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from service.api.reference import TOPICS

# Each is an address that the playground of release 0.1.0 made, with the request that it sent.
OLD_LINKS = json.loads(Path(__file__).with_name("links_v1.json").read_text(encoding="utf-8"))


def comparable(request):
    return {key: value for key, value in request.items() if key != "view"} | {
        "include": sorted(request.get("include", []))
    }


@pytest.mark.parametrize("old", OLD_LINKS, ids=lambda old: old["name"])
def test_a_link_of_version_1_opens_the_same_request(playground, old):
    playground.open(old["link"])
    ((endpoint, sent),) = playground.posts()
    assert (endpoint, comparable(playground.request())) == (old["endpoint"], comparable(old["request"]))
    assert old["request"].get("view", {}).items() <= sent["view"].items()
    assert playground.is_drawn()

    link = playground.page.url.partition("#")[2]
    playground.page.goto("about:blank")
    playground.open("#" + link)
    assert playground.posts() == [[endpoint, sent]]


def test_a_link_with_broken_json_keeps_its_text(playground):
    playground.open(endpoint="descent", function="x^2", point="1", lr="0.1", more='{"bounds": ')
    assert [playground.field(name).input_value() for name in ("lr", "more")] == ["0.1", '{"bounds": ']


@pytest.mark.parametrize("path", [path for path, topic in TOPICS.items() if topic.in_playground])
def test_the_reference_links_to_each_example(playground, page, path):
    page.goto(playground.address + "/docs")
    page.locator(f".opblock-summary-path >> text={path}").click()
    examples = TOPICS[path].examples
    links = {title: page.get_by_role("link", name=title, exact=True).evaluate("a => a.hash") for title in examples}
    for title, link in links.items():
        page.goto("about:blank")
        playground.open(link)
        assert playground.request() == examples[title]
        assert playground.is_drawn()


def test_a_link_that_is_spelt_differently_adds_no_entry_that_would_trap_back(playground, page):
    page.goto(playground.address + "/docs")
    page.wait_for_selector(".opblock")
    entries = page.evaluate("history.length")
    playground.open("#endpoint=descent&function=x*x%2By*y&point=1,2")
    assert page.evaluate("history.length") == entries + 1


def test_the_address_holds_the_form(playground, page):
    playground.open()
    playground.press("Four optimizers")
    command = playground.text("#curl")
    page.reload()
    expect(page.locator("#curl")).to_have_text(command)


def test_back_restores_what_a_preset_replaced(playground, page):
    playground.open()
    playground.fill(function="(x - k)^2", point="0", data="k = 5")
    playground.press("Tangent")
    page.evaluate("history.back()")
    expect(playground.field("data")).to_have_value("k = 5")
    playground.settle()
    assert playground.column("Result", "Value")[1] == "5"


def test_back_restores_a_file(playground, page, tmp_path):
    playground.open(job="fit")
    for slope in (2, 3):
        file = tmp_path / f"{slope}.csv"
        file.write_text(f"x,y\n0,0\n1,{slope}\n")
        playground.field("file").set_input_files(file)
        playground.press("Run")
    page.evaluate("history.back()")
    expect(page.locator("#curl")).to_contain_text("2.csv")
    playground.settle()
    assert playground.column("Parameters", "Value")[0] == "2"


def test_a_table_outlasts_the_presets_of_other_forms(playground):
    playground.open(job="fit", table="x,y\n1,2\n2,4")
    playground.press("Tangent")
    playground.choose("Fit")
    assert playground.field("table").input_value() == "x,y\n1,2\n2,4"


def test_the_suggested_rate_keeps_edits(playground):
    playground.open()
    playground.press("Bowl, rate 1")
    playground.fill(function="(x0 - 1)^2 + x1^2")
    playground.press("Run with rate 0.5")
    assert playground.column("Result", "Value") == ["0", "1", "0"]


def test_the_suggested_rate_of_one_run_changes_only_that_run(playground):
    playground.open(job="descent", function="x^2", point="3", lr="0.25", step_num="100", runs="as above\nrate 10")
    playground.press("Run with rate 0.5")
    assert playground.column("Runs", "Rate") == ["0.25", "0.5"]


@pytest.mark.parametrize("old", [False, True], ids=["preset", "old link"])
@pytest.mark.parametrize(("name", "field", "key"), [("Two minima", "point", "x"), ("Four optimizers", "lr", "Rate")])
def test_an_edit_is_used_by_a_comparison(playground, old, name, field, key):
    playground.open(next(link["link"] for link in OLD_LINKS if link["name"] == name) if old else "")
    if not old:
        playground.press(name)
    playground.run(**{field: "0.125"})
    assert playground.column("History" if field == "point" else "Runs", key)[0] == "0.125"
    playground.choose("Gradient")
    playground.press("Run")
    assert (playground.text("#error"), set(playground.request())) == ("", {"function", "at"})


def test_each_form_has_its_own_other_fields(playground):
    playground.open(job="minimise", function="x^2", point="1", more='{"tolerance": 0.01}')
    playground.choose("Derivative")
    playground.press("Run")
    assert playground.request() == {"function": "x^2", "at": 1}
    playground.choose("Minimise or solve")
    assert playground.field("more").input_value() == '{"tolerance": 0.01}'
