"""The manual and the deployment files agree with what the code declares."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from service import __version__
from service.api.server import KEEP_ALIVE_SECONDS
from service.limits import Limits
from service.settings import Settings

ROOT = Path(__file__).parents[2]
COMPOSE = (ROOT / "docker-compose.yml").read_text()


def row(name, field):
    default = f"{field.default:,}" if isinstance(field.default, int | float) else "none"
    default = str(field.default).lower() if isinstance(field.default, bool) else default
    return f"| `DESCENT_{name.upper()}` | {default} | {field.description} |"


def test_the_manual_lists_every_setting_and_limit():
    manual = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8")
    declared = [row(*item) for model in (Settings, Limits) for item in model.model_fields.items()]
    assert re.findall(r"^\| `DESCENT_.*", manual, re.MULTILINE) == declared


def test_compose_publishes_on_loopback_only():
    services = yaml.safe_load(COMPOSE)["services"].values()
    assert {port.split(":")[0] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}


def test_nginx_closes_an_idle_connection_before_the_service_does():
    (seconds,) = re.findall(r"keepalive_timeout (\d+)s", (ROOT / "deploy" / "nginx.conf").read_text())
    assert int(seconds) < KEEP_ALIVE_SECONDS


@pytest.mark.parametrize("lock", ["requirements.lock", "requirements-dev.lock"])
def test_a_lock_file_holds_only_pins(lock):
    lines = [line for line in (ROOT / lock).read_text().splitlines() if not line.startswith("#")]
    assert lines
    assert [line for line in lines if not re.fullmatch(r"[\w-]+==[\w.]+( ; [^/]+)?", line)] == []


def test_the_bodies_that_nginx_keeps_fit_its_disk():
    configuration = (ROOT / "deploy" / "nginx.conf").read_text()
    (count,), (size,) = (re.findall(rf"{name} ([1-9]\d*)", configuration) for name in ("spooled", "max_body_size"))
    (disk,) = re.findall(r"size=(\d+)m", yaml.safe_load(COMPOSE)["services"]["proxy"]["tmpfs"][0])
    assert int(count) * int(size) < int(disk)


def test_kubernetes_names_this_version():
    assert f"descent-service:{__version__}\n" in (ROOT / "deploy" / "kubernetes.yaml").read_text()


def test_the_images_health_check_ignores_a_proxy(server):
    (command,) = re.findall(r"CMD (\[.*\])", (ROOT / "Dockerfile").read_text())
    port = str(urlsplit(server).port)
    environment = os.environ | {"http_proxy": f"unusable://127.0.0.1:{port}", "no_proxy": "", "NO_PROXY": ""}
    check = subprocess.run([sys.executable, "-c", json.loads(command)[-1].replace("8000", port)], env=environment)
    assert check.returncode == 0
