"""Running, messages, downloads and layout."""

import json
import re

import pytest
from playwright.sync_api import expect

from benchmarks.server import HOST, serve

MARKUP = "<img src=x onerror=document.title='run'><b>bold</b>"
BOWL = {"job": "descent", "function": "x**2", "point": "1", "lr": "0.1"}
SLOW = BOWL | {"function": "sum(sin(x*t))", "lr": "1e-12", "step_num": "1e7", "data": f"t = {[1] * 1000}"}


def test_numbers_figure_and_downloads_come_from_one_run(playground):
    playground.open(**SLOW, more='{"time_limit": 0.5}')
    answer = json.loads(playground.download("JSON")[1])
    assert answer["status"] == "time_limit"
    assert f"after {answer['steps']:,} steps" in playground.download("SVG")[1].decode()
    assert playground.download("PNG")[1].startswith(b"\x89PNG")
    steps = [row["Step"] for row in playground.download_table("History")]
    assert steps == playground.column("History", "Step") == list(map(str, answer["history"]["step"]))
    assert len(playground.posts()) == 1


def test_a_long_history_is_fetched_only_as_far_as_it_is_shown(playground):
    playground.open(**BOWL | {"lr": "1e-6", "step_num": "400000"})
    steps = playground.column("History", "Step")
    assert (len(steps), steps[:2], steps[-1]) == (1001, ["0", "1"], "400000")
    assert len(playground.download("JSON")[1]) < 100_000


def test_a_refused_request_leaves_nothing_to_save(playground, page):
    playground.open(**BOWL)
    assert playground.download("SVG")[0] == "descent-x-2.svg"
    playground.run(function="x +")
    expect(page.locator("#results > *")).to_have_count(0)


def test_a_stopped_run_says_so(playground, page):
    playground.open(**BOWL)
    playground.fill(**{name: SLOW[name] for name in ("function", "lr", "step_num", "data")})
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.locator("#progress")).to_contain_text("Step ")
    playground.press("Stop")
    assert (playground.text("#error"), playground.text("#results")) == ("", "Stopped.")


def test_the_curl_line_of_a_long_table_runs(playground):
    playground.open(job="fit", table="t,y\n" + "".join(f"{t / 7},{3 * t / 7 + 1}\n" for t in range(10_000)))
    assert json.loads(playground.run_command())["rows"] == 10_000


def test_the_curl_line_survives_quotes(playground, client):
    request = {"function": 'x # \' + "y" $HOME `id` \\ !', "at": 1, "include": ["formulas"]}
    playground.open(job="derivative", function=request["function"], point="1", formulas="on")
    assert json.loads(playground.run_command()) == client.post("/derivative", json=request).json()
    playground.press("Copy")
    expect(playground.page.locator("#copy")).to_have_text("Copied")


@pytest.mark.parametrize(("function", "word"), [("x**2 + sinn(x)", "sinn"), ("𠮷 * 𠮷 + $", "$"), ("x +", " ")])
def test_a_mistake_is_underlined_until_it_is_edited(playground, page, function, word):
    playground.open(function=function, point="1")
    assert page.text_content(".mirror mark") == word
    playground.fill(function="x")
    expect(page.locator(".mirror mark")).to_have_count(0)


@pytest.mark.parametrize("field", ["function", "point", "lr", "runs", "bounds", "data", "more"])
def test_markup_stays_text(playground, page, field):
    playground.open(**BOWL | {field: json.dumps({MARKUP: 1}) if field == "more" else MARKUP})
    expect(playground.field(field)).to_have_attribute("aria-invalid", "true")
    assert page.locator("main img, main b:text('bold')").count() == 0


@pytest.mark.parametrize(
    ("field", "typed", "message"),
    [
        ("point", "1,000", "Start: The comma in “1,000”"),
        ("point", "x = -12,500.5", "comma in “12,500”"),
        ("point", "[0,05]", "comma in “0,05”"),
        ("point", "x = 0,5", "Name every value"),
        ("point", "3 -4", "“3 -4” is not a number"),
        ("point", "[1, 2; 3, 4]", "“2; 3” is not a number"),
        ("point", "x/2", "“x/2” is not a number"),
        ("point", "", "Start: Enter a start."),
        ("lr", "-1", "Rate: Input should be greater than 0."),
        ("step_num", "1.5", "Steps: Enter a whole number here."),
        ("bounds", "x + y <= 3", "is not a bound on one variable"),
        ("bounds", "0 <= x <= 0,5", "“5” is not a bound"),
        ("bounds", "0 <= x >= 1", "is not a bound"),
        ("bounds", "-5 <= x, y <= 5", "could bound each name on both sides, or on one"),
        ("bounds", "0 < x, y, z < pi", "could bound each name on both sides, or on one"),
        ("runs", "as above\nrate 0", "Runs to compare: Line 2. "),
        ("more", '{"tolerance": 1e999}', "too large"),
        ("more", '{"lr": 0.5}', "also given in the form"),
    ],
)
def test_a_refusal_names_its_field_and_cause(playground, field, typed, message):
    playground.open(**BOWL | {field: typed})
    expect(playground.field(field)).to_have_attribute("aria-invalid", "true")
    assert message in playground.text("#error")


@pytest.mark.parametrize(
    "state",
    [
        BOWL | {"lr": "10"},
        BOWL | {"lr": "1e-10"},
        BOWL | {"step_num": "2"},
        BOWL | {"optimizer": "auto"},
        BOWL | {"function": "sqrt(x)", "lr": "5"},
        BOWL | {"function": "log(x)", "point": "-1"},
        BOWL | {"function": "a*b"},
        SLOW | {"more": '{"time_limit": 0.1}'},
        {"job": "minimise", "point": "1"},
        {"job": "gradient", "function": "x"},
        {"job": "fit", "table": "1,2"},
    ],
)
def test_messages_use_the_words_of_the_form(playground, page, state):
    playground.open(**state)
    message = " ".join(page.locator("#error, #verdict, #columns").all_text_contents())
    assert len(message) > 15
    assert not re.search(r'\b(lr|step_num|init_x|[Ss]end|curl|optimizer auto)\b|\{"', message)


def test_a_figure_uses_the_words_of_the_form(playground):
    playground.open(**BOWL, step_num="2", runs="as above\nrate 0.2")
    figure = playground.download("SVG")[1].decode()
    assert "gd, rate 0.2: max steps" in figure
    assert "max_steps" not in figure


def test_a_variable_that_is_named_like_a_field_keeps_its_name(playground):
    playground.open(**BOWL | {"function": "x + lr", "point": "x = 1"})
    assert "lr has no value" in playground.text("#error")


def test_it_works_by_keyboard_alone(playground, page):
    playground.open()
    for _ in range(page.locator("nav button").count() + 3):
        page.keyboard.press("Tab")
    page.keyboard.press("ControlOrMeta+A")
    page.keyboard.type("(x - 7)**2 + y**2\n")
    playground.settle()
    assert playground.column("Result", "Value")[1] == "7"


@pytest.mark.parametrize("preset", ["Four optimizers", "Four minima", "Curve fit", "Cheapest can", "Tangent"])
def test_a_phone_shows_the_answer_and_its_values(playground, page, preset):
    page.set_viewport_size({"width": 375, "height": 667})
    playground.open()
    playground.press(preset)
    for cell in page.locator("#results table").first.locator("td:not(:empty)").all():
        expect(cell).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_key_unlocks_the_page_and_stays_out_of_links(playground, page, monkeypatch):
    key = "open-sesame"
    monkeypatch.setenv("DESCENT_API_KEY", key)
    with serve() as running:
        running.connection.close()
        playground.address = f"http://{HOST}:{running.connection.port}"
        playground.open()
        for typed, message in [("", "needs its key"), (f"{key}”", "cannot hold the character ”"), ("other", "refused")]:
            page.fill("#key", typed)
            playground.press("Run")
            assert message in playground.text("#error")
        page.fill("#key", key)
        playground.press("Run")
        assert playground.is_drawn()
        assert key not in page.url + playground.text("#curl") + json.dumps(page.evaluate("history.state"))
        assert json.loads(playground.run_command())["status"] == "converged"


@pytest.mark.parametrize(("path", "landmark"), [("/", "#figure"), ("/docs", ".opblock-summary-path >> text=/descent")])
def test_a_page_loads_everything_from_the_service(page, server, path, landmark):
    addresses, complaints = [], []
    page.on("request", lambda request: addresses.append(request.url.removeprefix("blob:")))
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.goto(server + path)
    expect(page.locator(landmark)).to_be_visible()
    assert [address for address in addresses if not address.startswith((server, "data:"))] == complaints == []
