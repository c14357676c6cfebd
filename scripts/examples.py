"""Record the answers that /docs shows, and redraw docs/images.

Run `.venv/bin/python -m scripts.examples`, and then `scripts/openapi`.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.server import HOST, serve
from service.api.page import STATIC
from service.api.reference import ANSWERS, TOPICS

DOCS = Path(__file__).parent.parent / "docs"
PRESETS = {preset["name"]: preset["request"] for preset in json.loads((STATIC / "presets.json").read_text())}
FIGURES = {
    "bowl": ("/descent", PRESETS["Bowl, rate 0.1"]),
    "can": ("/descent", PRESETS["Cheapest can"]),
    "optimizers": ("/descent", PRESETS["Four optimizers"]),
    "tangent": ("/derivative", PRESETS["Tangent"]),
    "measurements": ("/fit", {"model": "signal = a*exp(-k*time) + c", "data": (DOCS / "measurements.csv").read_text()}),
    "fit": (
        "/descent",
        {
            "function": "sum((y - a*exp(-b*t))**2)",
            "init_x": {"a": 1, "b": 1},
            "data": {"t": list(range(9)), "y": [5.1, 3.3, 2.5, 1.4, 1.2, 0.6, 0.5, 0.4, 0.1]},
        },
    ),
}
# The manual's own examples write the other images.
WRITES_IMAGE = re.compile(r"```(sh|python)\n([^`]*\.png[^`]*)```")
RUNNERS = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}


def record_answers(server):
    def answer(path, request):
        reply = server.post(path, json.dumps(request).encode())
        assert reply.code == 200, reply.excerpt()
        return json.loads(reply.body, parse_float=lambda text: float(f"{float(text):.6g}"))

    topics = [
        f'"{path}": {{\n'
        + ",\n".join(f'  "{title}": {json.dumps(answer(path, request))}' for title, request in topic.examples.items())
        for path, topic in TOPICS.items()
    ]
    ANSWERS.write_text("{" + "\n},\n".join(topics) + "\n}}\n")


def redraw(address):
    for name, (path, request) in FIGURES.items():
        command = ["curl", "-sSf", address + path, "-H", "Accept: image/png", "-d", json.dumps(request)]
        (DOCS / "images" / f"{name}.png").write_bytes(subprocess.check_output(command))
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "docs").symlink_to(DOCS)
        for page in DOCS.glob("*.md"):
            for language, code in WRITES_IMAGE.findall(page.read_text(encoding="utf-8")):
                command = [*RUNNERS[language], code.replace("localhost:8000", address)]
                subprocess.run(command, cwd=folder, check=True, capture_output=True)
        for image in Path(folder).glob("*.png"):
            if (shown := DOCS / "images" / image.name).exists():
                shown.write_bytes(image.read_bytes())


if __name__ == "__main__":
    with serve() as running:
        record_answers(running)
        redraw(f"{HOST}:{running.connection.port}")
