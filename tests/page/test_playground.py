"""The playground and /docs, in a browser."""

import json
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from benchmarks.server import HOST, serve
from service.api.page import STATIC

PRESETS = json.loads((STATIC / "presets.json").read_text())
MARKUP = "<img src=x onerror=document.title='run'><b>bold</b>"


def settle(page):
    """Wait for the request that the last action began."""
    expect(page.locator("#progress")).to_be_empty()


def visit(page, server, **state):
    page.goto(f"{server}/#{urlencode(state)}" if state else server)
    page.wait_for_selector("nav button")
    settle(page)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    settle(page)


def is_drawn(page):
    figure = page.locator("#figure")
    return figure.is_visible() and figure.evaluate("image => image.decode().then(() => image.naturalWidth > 300)")


def run_copied_line(page):
    press(page, "Copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    line = page.evaluate("navigator.clipboard.readText()")
    return json.loads(subprocess.run(["sh", "-c", line], capture_output=True, check=True).stdout)


@pytest.mark.parametrize("preset", PRESETS, ids=lambda preset: preset["name"])
def test_a_preset_draws_and_its_curl_line_gives_its_answer(page, server, client, preset):
    visit(page, server)
    press(page, preset["name"])
    assert is_drawn(page)
    assert preset["request"]["function"] in page.get_attribute("#figure", "alt")
    assert run_copied_line(page) == client.post("/" + preset["endpoint"], json=preset["request"]).json()


def test_the_curl_line_survives_quotes(page, server, client):
    function = 'x\' + "y" $HOME `id` \\ !'
    visit(page, server, endpoint="derivative", function=function, point="1")
    with page.expect_request("**/derivative") as sent:
        press(page, "Run")
    line = page.inner_text("#curl")
    words = subprocess.run(["sh", "-c", "printf '%s\\n' " + line], capture_output=True, text=True, check=True).stdout
    assert json.loads(words.splitlines()[-1]) == sent.value.post_data_json == {"function": function, "at": 1}
    assert run_copied_line(page) == client.post("/derivative", json={"function": function, "at": 1}).json()


@pytest.mark.parametrize(("function", "word"), [("x**2 + sinn(x)", "sinn"), ("𠮷 * 𠮷 + $", "$"), ("x +", " ")])
def test_a_mistake_is_underlined_until_it_is_edited(page, server, function, word):
    visit(page, server, function=function, point="1")
    assert page.text_content("#mirror mark") == word
    assert page.inner_text("#error")
    page.fill("#function", "x")
    expect(page.locator("#mirror mark")).to_have_count(0)


@pytest.mark.parametrize("field", ["function", "point", "lr", "more"])
def test_markup_stays_text(page, server, field):
    typed = json.dumps({MARKUP: 1}) if field == "more" else MARKUP
    visit(page, server, **{"function": "x**2", "point": "1", field: typed})
    expect(page.locator(f"[name={field}]")).to_have_attribute("aria-invalid", "true")
    assert "<img" in page.text_content("main")
    assert page.locator("main b, main img:not(#figure)").count() == 0


@pytest.mark.parametrize(
    ("typed", "point"),
    [
        (".5, −2", [0.5, -2]),
        ("(1, 2)", [1, 2]),
        ("x = 1, y = 2e3", {"x": 1, "y": 2000}),
        ('{"x": [1]}', {"x": [1]}),
        ("1,0,0.5,100", [1, 0, 0.5, 100]),
        ("[1,200]", [1, 200]),
    ],
)
def test_a_point_is_read_as_people_write_it(page, server, typed, point):
    with page.expect_request("**/gradient") as sent:
        visit(page, server, endpoint="gradient", function="x", point=typed)
    assert sent.value.post_data_json["at"] == point


@pytest.mark.parametrize(
    ("field", "typed", "cause"),
    [
        ("point", "1,000", "comma in “1,000”"),
        ("point", "x = -12,500.5", "comma in “12,500”"),
        ("point", "[0,05]", "comma in “0,05”"),
        ("more", '{"lr": 1e999}', "too large"),
        ("more", '{"bounds": {"x": [-1e999, 1]}}', "too large"),
    ],
)
def test_a_number_that_would_be_sent_as_another_is_refused(page, server, field, typed, cause):
    visit(page, server, **{"function": "x**2", "point": "1", field: typed})
    expect(page.locator(f"[name={field}]")).to_have_attribute("aria-invalid", "true")
    assert cause in page.inner_text("#error")


def test_the_suggested_rate_is_one_click(page, server):
    visit(page, server, function="x**2", point="3", lr="10", step_num="100")
    expect(page.locator(".status")).to_have_text("diverged")
    page.get_by_role("button", name="Run with rate").click()
    expect(page.locator(".status")).to_have_text("converged")


def test_the_url_holds_the_state(page, server):
    visit(page, server)
    press(page, "Four optimizers")
    command = page.inner_text("#curl")
    page.reload()
    expect(page.locator("#curl")).to_have_text(command)
    page.go_back()
    expect(page.locator("[name=lr]")).to_have_value("0.1")


def test_a_long_run_shows_progress_and_can_be_stopped(page, server):
    state = {"function": "sum(sin(x*t))", "point": "1", "lr": "1e-12", "step_num": "1e7"}
    page.goto(f"{server}/#" + urlencode(state | {"more": json.dumps({"data": {"t": [1] * 3000}})}))
    expect(page.locator("#progress")).to_contain_text("Step ")
    press(page, "Stop")
    assert (page.text_content("#error"), page.text_content("#verdict")) == ("", "")


def test_it_works_by_keyboard_alone(page, server):
    visit(page, server)
    for _ in range(len(PRESETS) + 3):
        page.keyboard.press("Tab")
    page.keyboard.press("ControlOrMeta+A")
    page.keyboard.type("(x0 - 7)**2 + x1**2\n")
    expect(page.locator("#numbers dl")).to_contain_text("[7, ")


def test_it_fits_a_phone(page, server):
    page.set_viewport_size({"width": 340, "height": 700})
    visit(page, server)
    press(page, "Curve fit")
    assert is_drawn(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_the_history_downloads(page, server):
    visit(page, server)
    with page.expect_download() as download:
        press(page, "CSV")
    assert Path(download.value.path()).read_text().startswith("step,x0,x1,value,gradient_norm")


def test_a_key_unlocks_the_page_and_stays_out_of_links(page, monkeypatch):
    key = "open-sesame"
    monkeypatch.setenv("DESCENT_API_KEY", key)
    with serve() as running:
        running.connection.close()
        visit(page, f"http://{HOST}:{running.connection.port}")
        page.get_by_label("API key").fill(key)
        press(page, "Run")
        assert is_drawn(page)
        assert key not in page.url + page.inner_text("#curl")
        assert run_copied_line(page)["status"] == "converged"


@pytest.mark.parametrize(("path", "landmark"), [("/", "#figure"), ("/docs", ".opblock-summary-path >> text=/descent")])
def test_a_page_loads_everything_from_the_service(page, server, path, landmark):
    addresses, complaints = [], []
    page.on("request", lambda request: addresses.append(request.url.removeprefix("blob:")))
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.goto(server + path)
    expect(page.locator(landmark)).to_be_visible()
    assert [address for address in addresses if not address.startswith((server, "data:"))] == complaints == []
