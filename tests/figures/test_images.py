"""Figures as a client gets them."""

import gc
import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from matplotlib.backends.backend_agg import RendererAgg
from PIL import Image

SVG, PNG = "image/svg+xml", "image/png"
BOWL = {"function": "x0**2 + x1**2", "init_x": [-3, 4], "lr": 0.1, "step_num": 100}

AWKWARD = [
    ("/derivative", {"function": "5", "at": 0}),
    ("/derivative", {"function": "x", "at": 1.7e308}),
    ("/derivative", {"function": "x**2", "at": 5e-324}),
    ("/derivative", {"function": "log(x)", "at": [-1, -2]}),
    ("/derivative", {"function": "tan(x)", "at": 1, "view": {"x": [-1.7e308, 1.7e308], "y": [0, 5e-324]}}),
    ("/gradient", {"function": "0*x + 0*y", "at": [0, 0]}),
    ("/gradient", {"function": "1e308*(x - y)", "at": [1, 1]}),
    ("/gradient", {"function": "sqrt(-x**2 - y**2)", "at": [0, 0]}),
    ("/gradient", {"function": "log(a) + b + c", "points": [{"a": -1, "b": 0, "c": 0}]}),
    ("/gradient", {"function": "sin(1e5*x*y)", "at": [1, 1], "view": {"x": [0, 9], "y": [0, 9]}}),
    ("/descent", {"function": "1e300*(x**2 + y**2)", "init_x": [1, 2], "lr": 1}),
    ("/descent", {"function": "-x - y", "init_x": [0, 0]}),
    ("/descent", {"function": "log(x) + log(y)", "init_x": [1, 2], "lr": 5}),
    ("/descent", {"function": "7", "init_x": 0, "step_num": 0, "view": {"width": 320, "height": 320}}),
    ("/descent", {"function": "x*y", "init_x": [1, 1], "starts": 5, "bounds": {"x": [1, 1], "y": [1, 1]}}),
    ("/descent", {**BOWL, "lr": 1, "step_num": 1_000_000}),
    ("/descent", {**BOWL, "runs": [{"lr": (i + 1) / 5000} for i in range(10_000)], "method": "central"}),
    ("/descent", {**BOWL, "function": "sum(x**2)", "init_x": [1] * 1_000_000, "step_num": 2}),
]


def figure(client, path, request, media_type=SVG):
    reply = client.post(path, json=request, headers={"Accept": media_type})
    assert (reply.status_code, reply.headers["content-type"]) == (200, media_type), reply.text
    return reply.content


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@pytest.mark.parametrize(("path", "request_"), AWKWARD)
def test_awkward_requests_are_drawn(client, path, request_):
    svg = figure(client, path, request_)
    assert request_["function"] in texts(svg)
    assert len(svg) < 2_000_000
    assert Image.open(io.BytesIO(figure(client, path, request_, PNG))).format == "PNG"


def test_view_sets_the_size(client):
    png = figure(client, "/descent", BOWL | {"view": {"width": 400, "height": 700, "scale": 2}}, PNG)
    assert Image.open(io.BytesIO(png)).size == (800, 1400)


@pytest.mark.parametrize("view", [{"x": [2, 1]}, {"y": [1]}, {"width": 10**6}, {"scale": True}, {"colour": "red"}])
def test_a_bad_view_is_refused(client, view):
    reply = client.post("/descent", json=BOWL | {"view": view}, headers={"Accept": SVG})
    assert (reply.status_code, reply.json()["errors"][0]["pointer"]) == (422, f"/view/{next(iter(view))}")


def test_a_mistake_gets_the_same_problem_as_in_json(client):
    request = BOWL | {"function": "x0 + $x1$"}
    as_figure, as_json = (client.post("/descent", json=request, headers={"Accept": t}) for t in (PNG, "*/*"))
    assert (as_figure.status_code, as_figure.json()) == (422, as_json.json())


def test_formulas_and_names_stay_text(client):
    function = "(_a<b_1)*_a^2 + (b_1>_a)*b_1^2"
    assert {function, "_a", "b_1"} <= set(
        texts(figure(client, "/gradient", {"function": function, "at": {"_a": 1, "b_1": 2}}))
    )


def test_a_formula_of_several_lines_makes_one_title(client):
    request = {"function": "r = x -\t1\nr**2", "at": 0}
    assert "r = x - 1; r**2" in texts(figure(client, "/derivative", request))


@pytest.mark.parametrize("name", ["速度", "क", "ก"])
def test_letters_that_the_font_lacks_are_drawn_quietly(client, caplog, name):
    request = {"function": f"{name}**2", "at": {name: 1}}
    assert name in texts(figure(client, "/derivative", request))
    assert figure(client, "/derivative", request, PNG)
    assert not [record for record in caplog.records if record.name.startswith("matplotlib")]


def test_a_run_that_used_all_its_time_is_still_drawn(client):
    shown = texts(figure(client, "/descent", BOWL | {"lr": 1e-9, "step_num": 10**7, "time_limit": 0.01}))
    assert any(text.startswith("time limit after") for text in shown)


@pytest.mark.parametrize("media_type", [SVG, PNG])
def test_figures_drawn_at_once_equal_those_drawn_alone(client, media_type):
    def draw(lr):
        return figure(client, "/descent", BOWL | {"lr": lr}, media_type)

    rates = [0.1, 1, 10, 0.3] * 2
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(draw, rates)) == list(map(draw, rates[:4])) * 2


def test_pixel_buffers_do_not_wait_for_the_garbage_collector(client):
    gc.collect()
    gc.disable()
    try:
        figure(client, "/descent", BOWL, PNG)
        assert not [kept for kept in gc.get_objects() if type(kept) is RendererAgg]
    finally:
        gc.enable()


def test_matplotlib_loads_on_first_use_without_pyplot_or_a_home(tmp_path):
    script = """
import sys
from service.api.endpoint import ENDPOINTS
from service.budget import Budget
print("matplotlib" in sys.modules)
endpoint = ENDPOINTS["/derivative"]
Budget().run(lambda: endpoint.render(endpoint.read(b'{"function": "x", "at": 1}'), "image/png"))
print("matplotlib" in sys.modules, "matplotlib.pyplot" in sys.modules)
"""
    # Nothing can be written under a file, even by root.
    home = tmp_path / "home"
    home.touch()
    environment = os.environ | {"HOME": str(home), "MPLCONFIGDIR": str(tmp_path / "matplotlib")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["False", "True", "False"]
    assert str(home) not in done.stderr


def test_loading_matplotlib_is_not_charged_to_the_time_limit():
    script = """
import sys, time
from service.api.endpoint import ENDPOINTS
from service.budget import Budget

class Slow:
    def find_spec(self, name, *_):
        time.sleep(0.6 * (name == "matplotlib"))

sys.meta_path.insert(0, Slow())
endpoint = ENDPOINTS["/derivative"]
request = endpoint.read(b'{"function": "x**2", "at": 1, "time_limit": 0.5}')
Budget().run(lambda: endpoint.render(request, "image/png"))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
